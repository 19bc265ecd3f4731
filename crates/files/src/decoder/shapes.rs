//! The types that the library expects of the fields of Parquet's Thrift structs.
//!
//! Every field that it reads must be here, so a new version of it needs a look at which fields it has learnt.

use super::thrift::Shape::{self, *};

const EMPTY: Shape = Struct(&[]);
const INTEGERS: Shape = List(&Integer);

/// The version, the schema, a count of rows, row groups, keys and values, the writer, and the columns' orders.
pub const FOOTER: Shape = Struct(&[
    Integer,
    List(&Noted(Note::Node, &SCHEMA_NODE)),
    Integer,
    List(&ROW_GROUP),
    List(&Struct(&[Bytes, Bytes])),
    Bytes,
    List(&Struct(&[EMPTY])),
]);

/// What a footer tells of its schema.
#[derive(Clone, Copy)]
pub enum Note {
    Node,
    NameBytes,
    Children,
}

#[rustfmt::skip]
const SCHEMA_NODE: Shape = Struct(&[
    Integer, Integer, Integer, Noted(Note::NameBytes, &Bytes), Noted(Note::Children, &Integer),
    Integer, Integer, Integer, Integer, LOGICAL_TYPE,
]);

#[rustfmt::skip]
const LOGICAL_TYPE: Shape = Struct(&[
    EMPTY, EMPTY, EMPTY, EMPTY, DECIMAL,
    EMPTY, TIME, TIME, Unread, WHOLE_NUMBER,
    EMPTY, EMPTY, EMPTY, EMPTY, EMPTY,
    VARIANT, GEOMETRY, GEOGRAPHY,
]);
const DECIMAL: Shape = Struct(&[Integer, Integer]);
const TIME: Shape = Struct(&[Boolean, Struct(&[EMPTY; 3])]);
const WHOLE_NUMBER: Shape = Struct(&[Byte, Boolean]);
const VARIANT: Shape = Struct(&[Byte]);
const GEOMETRY: Shape = Struct(&[Bytes]);
const GEOGRAPHY: Shape = Struct(&[Bytes, Integer]);

const ROW_GROUP: Shape = Struct(&[List(&CHUNK), Integer, Integer, List(&SORTING_COLUMN), Integer, Unread, Integer]);
const SORTING_COLUMN: Shape = Struct(&[Integer, Boolean, Boolean]);
const CHUNK: Shape = Struct(&[Bytes, Integer, COLUMN, Integer, Integer, Integer, Integer]);

/// Dremio put a list where Parquet later put the length of a Bloom filter.
#[rustfmt::skip]
const COLUMN: Shape = Struct(&[
    Integer, INTEGERS, Unread, Integer, Integer,
    Integer, Integer, Unread, Integer, Integer,
    Integer, STATISTICS, List(&ENCODING_COUNT), Integer, IntegerOrEnd,
    SIZES, EXTENT,
]);
const STATISTICS: Shape = Struct(&[Bytes, Bytes, Integer, Integer, Bytes, Bytes, Boolean, Boolean]);
const ENCODING_COUNT: Shape = Struct(&[Integer; 3]);
const SIZES: Shape = Struct(&[Integer, INTEGERS, INTEGERS]);
const EXTENT: Shape = Struct(&[Struct(&[Double; 8]), INTEGERS]);

pub const COLUMN_INDEX: Shape =
    Struct(&[List(&Boolean), List(&Bytes), List(&Bytes), Integer, INTEGERS, INTEGERS, INTEGERS]);
pub const OFFSET_INDEX: Shape = Struct(&[List(&PAGE_LOCATION), INTEGERS]);
const PAGE_LOCATION: Shape = Struct(&[Integer; 3]);

pub const PAGE_HEADER: Shape =
    Struct(&[Integer, Integer, Integer, Integer, DATA_PAGE, EMPTY, DICTIONARY_PAGE, DATA_PAGE_V2]);
const DATA_PAGE: Shape = Struct(&[Integer; 4]);
const DICTIONARY_PAGE: Shape = Struct(&[Integer, Integer, Boolean]);
const DATA_PAGE_V2: Shape = Struct(&[Integer, Integer, Integer, Integer, Integer, Integer, Boolean]);
