//! Text to one value of a primitive type, and values to an array.

use super::number::normalize_dy_number;
use super::*;
use crate::{Result, YqlType, bail, error};
use arrow::array::{
    ArrayRef, BinaryViewArray, BooleanArray, FixedSizeBinaryArray, Float32Array, Float64Array, PrimitiveArray,
    StructArray,
};
use arrow::datatypes::*;
use chrono_tz::Tz;
use std::borrow::Cow;
use std::sync::Arc;

/// A value of a primitive type, as its Arrow array holds it.
#[derive(Debug, Clone, PartialEq)]
pub enum Value<'a> {
    Bool(bool),
    /// An integer, a Decimal's stored integer, or a time's count of days, seconds or microseconds.
    Integer(i128),
    /// A Double, or a Float widened.
    Float(f64),
    /// Text, bytes, or the 16 bytes of a Uuid.
    Bytes(Cow<'a, [u8]>),
    Zoned(i128, Tz),
}

/// Reads `text` as YQL does in a typed literal or a CAST. A Decimal is rounded half to even, and a time
/// must be a whole number of its type's steps. Only primitive types, optional or not, have values.
pub fn parse<'a>(ty: &YqlType, text: &'a [u8]) -> Result<Value<'a>, Invalid> {
    use YqlType::*;
    let ty = ty.required();
    let checked =
        |count: i128| ty.range().filter(|range| range.contains(&count)).map(|_| count).ok_or(Invalid::OutOfRange);
    let steps = |micros: i64| match ty.unit_micros() {
        Some(unit) if micros % unit == 0 => checked((micros / unit).into()),
        _ => Err(Invalid::Malformed),
    };
    let utf8 = || simdutf8::basic::from_utf8(text).map_err(|_| Invalid::Malformed);
    Ok(match ty {
        Bool if text.eq_ignore_ascii_case(b"true") => Value::Bool(true),
        Bool if text.eq_ignore_ascii_case(b"false") => Value::Bool(false),
        Int8 | Int16 | Int32 | Int64 | Uint8 | Uint16 | Uint32 | Uint64 => {
            Value::Integer(checked(utf8()?.parse().map_err(|_| Invalid::Malformed)?)?)
        }
        Float => Value::Float(parse_float::<f32>(text)?.into()),
        Double => Value::Float(parse_float(text)?),
        Decimal { precision, scale } => Value::Integer(parse_decimal(text, *precision, *scale)?.0),
        DyNumber => Value::Bytes(normalize_dy_number(text)?.into()),
        String | Yson => Value::Bytes(text.into()),
        Utf8 => Value::Bytes(utf8()?.as_bytes().into()),
        Json if is_json(text) => Value::Bytes(text.into()),
        JsonDocument => Value::Bytes(normalize_json(text)?.into()),
        Uuid => {
            Value::Bytes(uuid::Uuid::try_parse_ascii(text).map_err(|_| Invalid::Malformed)?.as_bytes().to_vec().into())
        }
        Date | Datetime | Timestamp | Date32 | Datetime64 | Timestamp64 => {
            Value::Integer(steps(parse_moment(text).ok_or(Invalid::Malformed)?.micros()?)?)
        }
        Interval | Interval64 => Value::Integer(checked(parse_interval(text).ok_or(Invalid::Malformed)?)?),
        TzDate | TzDatetime | TzTimestamp => {
            let (local, zone) = utf8()?.rsplit_once(',').ok_or(Invalid::Malformed)?;
            let zone = parse_zone(zone.as_bytes()).ok_or(Invalid::Malformed)?;
            let local = parse_moment(local.as_bytes()).filter(|local| local.offset.is_none());
            let local = local.ok_or(Invalid::Malformed)?.micros()?;
            let utc = any_local_to_utc(zone, local).ok_or(Invalid::OutOfRange)?;
            let is_day = *ty == TzDate && local % MICROS_PER_DAY == 0;
            Value::Zoned(
                if is_day {
                    checked(super::zoned_day(zone, local).ok_or(Invalid::OutOfRange)?.into())
                } else {
                    steps(utc)
                }?,
                zone,
            )
        }
        _ => return Err(Invalid::Malformed),
    })
}

/// A typed literal such as `Date("2024-05-06")`, as an array of one row.
pub fn parse_literal(ty: &YqlType, text: &[u8]) -> Result<ArrayRef> {
    let value = parse(ty, text).map_err(|invalid| {
        let (text, ty) = (String::from_utf8_lossy(text), ty.required());
        match invalid {
            Invalid::Malformed => error!(Query, "{text:?} is not a valid {ty}"),
            Invalid::OutOfRange => error!(Query, "{text:?} is out of range for {ty}"),
        }
    })?;
    array_of(ty, &mut [Some(value)].into_iter())
}

/// `CAST(text AS ty)` over a column: a text that is no such value gives NULL.
pub fn parse_array<'a>(ty: &YqlType, texts: impl IntoIterator<Item = Option<&'a [u8]>>) -> Result<ArrayRef> {
    array_of(ty, &mut texts.into_iter().map(|text| parse(ty, text?).ok()))
}

/// The array of a primitive type that holds `values`, which are of that type and within its range.
pub fn array_of(ty: &YqlType, values: &mut dyn Iterator<Item = Option<Value<'_>>>) -> Result<ArrayRef> {
    macro_rules! only {
        ($pattern:pat => $inner:expr) => {
            values.map(|value| if let Some($pattern) = value { Some($inner) } else { None })
        };
    }
    let layout = ty.arrow_type();
    macro_rules! integers {
        ($arrow:ty) => {
            Arc::new(PrimitiveArray::<$arrow>::from_iter(only!(Value::Integer(n) => n as <$arrow as ArrowPrimitiveType>::Native)).with_data_type(layout))
        };
    }
    Ok(match &layout {
        DataType::Boolean => Arc::new(BooleanArray::from(only!(Value::Bool(value) => value).collect::<Vec<_>>())),
        DataType::Int8 => integers!(Int8Type),
        DataType::Int16 => integers!(Int16Type),
        DataType::Int32 => integers!(Int32Type),
        DataType::Int64 => integers!(Int64Type),
        DataType::UInt8 => integers!(UInt8Type),
        DataType::UInt16 => integers!(UInt16Type),
        DataType::UInt32 => integers!(UInt32Type),
        DataType::UInt64 => integers!(UInt64Type),
        DataType::Decimal128(..) => integers!(Decimal128Type),
        DataType::Date32 => integers!(Date32Type),
        DataType::Timestamp(TimeUnit::Second, _) => integers!(TimestampSecondType),
        DataType::Timestamp(..) => integers!(TimestampMicrosecondType),
        DataType::Duration(_) => integers!(DurationMicrosecondType),
        DataType::Float32 => Arc::new(Float32Array::from_iter(only!(Value::Float(value) => value as f32))),
        DataType::Float64 => Arc::new(Float64Array::from_iter(only!(Value::Float(value) => value))),
        DataType::BinaryView => Arc::new(BinaryViewArray::from_iter(only!(Value::Bytes(bytes) => bytes))),
        DataType::Utf8View => {
            Arc::new(BinaryViewArray::from_iter(only!(Value::Bytes(bytes) => bytes)).to_string_view()?)
        }
        DataType::FixedSizeBinary(size) => {
            Arc::new(FixedSizeBinaryArray::try_from_sparse_iter_with_size(only!(Value::Bytes(bytes) => bytes), *size)?)
        }
        DataType::Struct(fields) if ty.required().unit_micros().is_some() => {
            let pairs: Vec<_> = only!(Value::Zoned(count, zone) => (count, zone)).collect();
            let instant = match ty.required() {
                YqlType::TzDate => YqlType::Date,
                YqlType::TzDatetime => YqlType::Datetime,
                _ => YqlType::Timestamp,
            };
            let instants = array_of(&instant, &mut pairs.iter().map(|pair| Some(Value::Integer((*pair)?.0))))?;
            let zones = arrow::array::StringViewArray::from_iter(pairs.iter().map(|pair| Some((*pair)?.1.name())));
            let nulls = instants.nulls().cloned();
            Arc::new(StructArray::try_new(fields.clone(), vec![instants, Arc::new(zones)], nulls)?)
        }
        _ => bail!(Unsupported, "{ty} has no plain text form"),
    })
}
