//! `DESCRIBE`, in DuckDB's columns and with its names of types.

use arrow::array::{ArrayRef, RecordBatch, StringViewArray};
use arrow::datatypes::{DataType, TimeUnit};
use itertools::Itertools;
use std::sync::Arc;
use weir_types::Result;

pub fn description<'a>(names: &[String], types: impl Iterator<Item = &'a DataType>) -> Result<RecordBatch> {
    let same = |text: Option<&str>| names.iter().map(|_| text).collect();
    let columns: [(_, StringViewArray); _] = [
        ("column_name", names.iter().map(Some).collect()),
        ("column_type", types.map(type_name).map(Some).collect()),
        ("null", same(Some("YES"))),
        ("key", same(None)),
        ("default", same(None)),
        ("extra", same(None)),
    ];
    Ok(RecordBatch::try_from_iter(columns.map(|(name, values)| (name, Arc::new(values) as ArrayRef)))?)
}

pub fn type_name(ty: &DataType) -> String {
    use DataType::*;
    let name = match ty {
        Null => "\"NULL\"",
        Boolean => "BOOLEAN",
        Int8 => "TINYINT",
        Int16 => "SMALLINT",
        Int32 => "INTEGER",
        Int64 => "BIGINT",
        UInt8 => "UTINYINT",
        UInt16 => "USMALLINT",
        UInt32 => "UINTEGER",
        UInt64 => "UBIGINT",
        Float16 | Float32 => "FLOAT",
        Float64 => "DOUBLE",
        Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => "BLOB",
        Date32 | Date64 => "DATE",
        Time32(_) | Time64(_) => "TIME",
        Timestamp(_, Some(_)) => "TIMESTAMP WITH TIME ZONE",
        Timestamp(TimeUnit::Nanosecond, None) => "TIMESTAMP_NS",
        Timestamp(..) => "TIMESTAMP",
        Duration(_) | Interval(_) => "INTERVAL",
        Decimal32(digits, scale) | Decimal64(digits, scale) | Decimal128(digits, scale) | Decimal256(digits, scale) => {
            return format!("DECIMAL({digits},{scale})");
        }
        List(item) | LargeList(item) | FixedSizeList(item, _) => return type_name(item.data_type()) + "[]",
        Struct(members) => {
            let members = members.iter().map(|own| format!("{} {}", own.name(), type_name(own.data_type())));
            return format!("STRUCT({})", members.format(", "));
        }
        Map(entries, _) if let Struct(pair) = entries.data_type() => {
            return format!("MAP({})", pair.iter().map(|own| type_name(own.data_type())).format(", "));
        }
        Dictionary(_, values) => return type_name(values),
        _ => "VARCHAR",
    };
    name.into()
}
