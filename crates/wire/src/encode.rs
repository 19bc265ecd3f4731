//! Arrays to the bytes of a `ResultSet`.

use crate::arrow_out::{ArrowCompression, ArrowEncoder};
use crate::primitive::{Slot, swap_uuid};
use crate::proto::{self, TypedValue, result_set::Format};
use crate::{columns_to_wire, type_to_wire};
use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::buffer::NullBuffer;
use prost::Message;
use prost::encoding::{WireType, encode_key, encode_varint};
use weir_types::text::Formatter;
use weir_types::{Column, Error, Result, YqlType};

/// Field numbers: of a `ResultSet`, of a `Value`, and of a `ValuePair`.
const ROWS: u32 = 2;
const TRUNCATED: u32 = 3;
const NULL_FLAG: u32 = 10;
const NESTED: u32 = 11;
const ITEMS: u32 = 12;
const PAIRS: u32 = 13;
const HIGH_128: u32 = 16;
const KEY: u32 = 1;
const PAYLOAD: u32 = 2;

#[derive(Debug, Clone, Copy, Default)]
pub enum ResultFormat {
    #[default]
    Value,
    Arrow(ArrowCompression),
}

/// Encodes the parts of one result set.
pub struct ResultSetEncoder {
    columns: Vec<Column>,
    /// The fields that describe the columns.
    schema: Vec<u8>,
    arrow: Option<ArrowEncoder>,
}

impl ResultSetEncoder {
    pub fn new(columns: &[Column], format: ResultFormat) -> Result<Self> {
        let arrow = match format {
            ResultFormat::Value => None,
            ResultFormat::Arrow(compression) => Some(ArrowEncoder::new(columns, compression)?),
        };
        let arrow_format_meta = arrow.as_ref().map(ArrowEncoder::schema).transpose()?;
        let arrow_format_meta = arrow_format_meta.map(|schema| proto::formats::ArrowFormatMeta { schema });
        let schema = proto::ResultSet { columns: columns_to_wire(columns), arrow_format_meta, ..Default::default() };
        Ok(Self { columns: columns.to_vec(), schema: schema.encode_to_vec(), arrow })
    }

    /// What makes a part of [`Self::parts`] name its columns, when it is put before or after it.
    pub fn schema(&self) -> &[u8] {
        &self.schema
    }

    /// The rows, as at least one `ResultSet` without columns. Only a single row makes one longer than `limit_bytes`.
    pub fn parts(&self, batches: &[RecordBatch], limit_bytes: usize) -> Result<Vec<Vec<u8>>> {
        if let Some(arrow) = &self.arrow {
            let part = |data| proto::ResultSet { format: Format::Arrow.into(), data, ..Default::default() };
            return Ok(arrow.parts(batches, limit_bytes)?.into_iter().map(|data| part(data).encode_to_vec()).collect());
        }
        let start = proto::ResultSet { format: Format::Value.into(), ..Default::default() }.encode_to_vec();
        let (mut parts, mut part) = (Vec::new(), Vec::with_capacity(256));
        part.extend(&start);
        for batch in batches {
            let writers =
                self.columns.iter().zip(batch.columns()).map(|(column, array)| Writer::new(&column.ty, array));
            let row = Writer::Items(writers.collect::<Result<_>>()?);
            for number in 0..batch.num_rows() {
                let before = part.len();
                row.field(&mut part, ROWS, number);
                if part.len() > limit_bytes && before > start.len() {
                    let next = [&start, &part[before..]].concat();
                    part.truncate(before);
                    parts.push(std::mem::replace(&mut part, next));
                }
            }
        }
        parts.push(part);
        Ok(parts)
    }

    /// The rows as one `ResultSet`, with its columns.
    pub fn whole(&self, batches: &[RecordBatch], is_truncated: bool) -> Result<Vec<u8>> {
        let mut set = self.parts(batches, usize::MAX)?.swap_remove(0);
        set.extend(&self.schema);
        if is_truncated {
            prost::encoding::bool::encode(TRUNCATED, &true, &mut set);
        }
        Ok(set)
    }
}

/// The first row of an array.
pub fn typed_value(ty: &YqlType, array: &ArrayRef) -> Result<TypedValue> {
    typed(ty, &Writer::new(ty, array)?)
}

/// The first rows of the arrays, as a tuple of optional values. That is how YDB gives the start of a key.
pub fn typed_tuple(columns: &[Column], arrays: &[ArrayRef]) -> Result<TypedValue> {
    let types: Vec<_> = columns.iter().take(arrays.len()).map(|column| column.ty.clone().nullable()).collect();
    let items = types.iter().zip(arrays).map(|(ty, array)| Writer::new(ty, array)).collect::<Result<_>>()?;
    typed(&YqlType::Tuple(types), &Writer::Items(items))
}

fn typed(ty: &YqlType, writer: &Writer<'_>) -> Result<TypedValue> {
    let mut bytes = Vec::new();
    writer.write(&mut bytes, 0);
    let value = proto::Value::decode(&*bytes).map_err(Error::internal)?;
    Ok(TypedValue { r#type: Some(type_to_wire(ty)), value: Some(value) })
}

/// An array, ready to give the `Value` of any row.
enum Writer<'a> {
    Primitive(Slot, Formatter<'a>),
    Optional(Option<NullBuffer>, Box<Self>),
    List(&'a [i32], Box<Self>),
    Dict(&'a [i32], Box<[Self; 2]>),
    Items(Vec<Self>),
    Null,
    Empty,
}

impl<'a> Writer<'a> {
    fn new(ty: &YqlType, array: &'a ArrayRef) -> Result<Self> {
        let parts = |types: &mut dyn Iterator<Item = &YqlType>| {
            types.zip(array.as_struct().columns()).map(|(ty, part)| Self::new(ty, part)).collect::<Result<_>>()
        };
        Ok(match ty {
            YqlType::Optional(item) => {
                let items = if item.is_nullable() { array.as_struct().column(0) } else { array };
                Self::Optional(array.logical_nulls(), Self::new(item, items)?.into())
            }
            YqlType::List(item) => {
                let lists = array.as_list();
                Self::List(lists.value_offsets(), Self::new(item, lists.values())?.into())
            }
            YqlType::Dict(key, payload) => {
                let (offsets, pairs) = (array.as_list().value_offsets(), array.as_list::<i32>().values().as_struct());
                Self::Dict(offsets, [Self::new(key, pairs.column(0))?, Self::new(payload, pairs.column(1))?].into())
            }
            YqlType::Tuple(items) => Self::Items(parts(&mut items.iter())?),
            YqlType::Struct(members) => Self::Items(parts(&mut members.iter().map(|member| &member.ty))?),
            YqlType::Null => Self::Null,
            YqlType::Void | YqlType::EmptyList | YqlType::EmptyDict => Self::Empty,
            primitive => Self::Primitive(Slot::of(primitive), Formatter::new(primitive, array)?),
        })
    }

    fn field(&self, out: &mut Vec<u8>, number: u32, row: usize) {
        delimited(out, number, |out| self.write(out, row));
    }

    /// Whether the row is NULL at this level of `?` or a deeper one.
    fn holds_null(&self, row: usize) -> bool {
        match self {
            Self::Optional(nulls, item) => {
                nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) || item.holds_null(row)
            }
            other => matches!(other, Self::Null),
        }
    }

    fn write(&self, out: &mut Vec<u8>, row: usize) {
        let rows_of = |offsets: &[i32]| offsets[row] as usize..offsets[row + 1] as usize;
        match self {
            Self::Primitive(slot, values) => write_primitive(out, *slot, values, row),
            Self::Optional(Some(nulls), _) if nulls.is_null(row) => Self::Null.write(out, row),
            Self::Optional(_, item) if item.holds_null(row) => item.field(out, NESTED, row),
            Self::Optional(_, item) => item.write(out, row),
            Self::List(offsets, items) => rows_of(offsets).for_each(|item| items.field(out, ITEMS, item)),
            Self::Dict(offsets, parts) => rows_of(offsets).for_each(|pair| {
                delimited(out, PAIRS, |out| {
                    parts[0].field(out, KEY, pair);
                    parts[1].field(out, PAYLOAD, pair);
                });
            }),
            Self::Items(items) => items.iter().for_each(|item| item.field(out, ITEMS, row)),
            Self::Null => out.extend([(NULL_FLAG << 3) as u8, 0]),
            Self::Empty => {}
        }
    }
}

fn write_primitive(out: &mut Vec<u8>, slot: Slot, values: &Formatter<'_>, row: usize) {
    let key = |wire_type: WireType| (slot as u8) << 3 | wire_type as u8;
    let mut fixed = |bits: u64| match slot {
        Slot::Int32 | Slot::Uint32 | Slot::Float => {
            out.push(key(WireType::ThirtyTwoBit));
            out.extend((bits as u32).to_le_bytes());
        }
        _ => {
            out.push(key(WireType::SixtyFourBit));
            out.extend(bits.to_le_bytes());
        }
    };
    let wide = match values {
        Formatter::Int8(values) => return fixed(values[row] as u64),
        Formatter::Int16(values) => return fixed(values[row] as u64),
        Formatter::Int32(values) | Formatter::Date(values) => return fixed(values[row] as u64),
        Formatter::Int64(values)
        | Formatter::Datetime(values)
        | Formatter::Timestamp(values)
        | Formatter::Interval(values) => {
            return fixed(values[row] as u64);
        }
        Formatter::Uint8(values) => return fixed(values[row].into()),
        Formatter::Uint16(values) => return fixed(values[row].into()),
        Formatter::Uint32(values) => return fixed(values[row].into()),
        Formatter::Uint64(values) => return fixed(values[row]),
        Formatter::Float(values) => return fixed(values[row].to_bits().into()),
        Formatter::Double(values) => return fixed(values[row].to_bits()),
        Formatter::Bool(values) => return out.extend([key(WireType::Varint), values.value(row).into()]),
        Formatter::Bytes(_) | Formatter::Text(_) | Formatter::Zoned(..) => {
            return delimited(out, slot as u32, |out| values.push(out, row));
        }
        Formatter::Decimal(values, _) => values[row] as u128,
        Formatter::Uuid(values) => u128::from_le_bytes(swap_uuid(values.value(row))),
    };
    fixed(wide as u64);
    encode_key(HIGH_128, WireType::SixtyFourBit, out);
    out.extend(((wide >> 64) as u64).to_le_bytes());
}

/// Most values are short, so one byte is left for the length, and a long value is moved to make more room.
#[inline]
fn delimited(out: &mut Vec<u8>, number: u32, write: impl FnOnce(&mut Vec<u8>)) {
    out.extend([(number << 3) as u8 | WireType::LengthDelimited as u8, 0]);
    let start = out.len();
    write(out);
    match out.len() - start {
        length @ ..0x80 => out[start - 1] = length as u8,
        length => {
            let (mut digits, count) = ([0; 10], prost::length_delimiter_len(length));
            encode_varint(length as u64, &mut &mut digits[..]);
            out.resize(start + length + count - 1, 0);
            out.copy_within(start..start + length, start + count - 1);
            out[start - 1..][..count].copy_from_slice(&digits[..count]);
        }
    }
}
