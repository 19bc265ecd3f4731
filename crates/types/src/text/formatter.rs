//! The values of one array as text.

use super::*;
use crate::{Result, YqlType, bail};
use arrow::array::{
    Array, AsArray, BinaryViewArray, BooleanArray, FixedSizeBinaryArray, PrimitiveArray, StringViewArray,
};
use arrow::datatypes::*;

/// Prints values as `CAST(x AS String)` does. It holds the array by its concrete type, so that printing a
/// value costs one jump; writers that spell a type differently match on it.
pub enum Formatter<'a> {
    Bool(&'a BooleanArray),
    Int8(&'a [i8]),
    Int16(&'a [i16]),
    Int32(&'a [i32]),
    Int64(&'a [i64]),
    Uint8(&'a [u8]),
    Uint16(&'a [u16]),
    Uint32(&'a [u32]),
    Uint64(&'a [u64]),
    Float(&'a [f32]),
    Double(&'a [f64]),
    Decimal(&'a [i128], u8),
    Bytes(&'a BinaryViewArray),
    Text(&'a StringViewArray),
    Uuid(&'a FixedSizeBinaryArray),
    Date(&'a [i32]),
    Datetime(&'a [i64]),
    Timestamp(&'a [i64]),
    Interval(&'a [i64]),
    Zoned(Box<Formatter<'a>>, &'a StringViewArray),
}

impl<'a> Formatter<'a> {
    /// `ty` is a primitive type or an optional one, and `array` has its layout.
    pub fn new(ty: &YqlType, array: &'a dyn Array) -> Result<Self> {
        fn values<T: ArrowPrimitiveType>(array: &dyn Array) -> &[T::Native] {
            PrimitiveArray::<T>::values(array.as_primitive())
        }
        if !array.data_type().equals_datatype(&ty.arrow_type()) {
            bail!(Internal, "a {ty} column is held as {}", array.data_type());
        }
        let zoned = |instant| {
            let parts = array.as_struct();
            Ok(Self::Zoned(Box::new(Self::new(instant, parts.column(0))?), parts.column(1).as_string_view()))
        };
        Ok(match ty.required() {
            YqlType::Bool => Self::Bool(array.as_boolean()),
            YqlType::Int8 => Self::Int8(values::<Int8Type>(array)),
            YqlType::Int16 => Self::Int16(values::<Int16Type>(array)),
            YqlType::Int32 => Self::Int32(values::<Int32Type>(array)),
            YqlType::Int64 => Self::Int64(values::<Int64Type>(array)),
            YqlType::Uint8 => Self::Uint8(values::<UInt8Type>(array)),
            YqlType::Uint16 => Self::Uint16(values::<UInt16Type>(array)),
            YqlType::Uint32 => Self::Uint32(values::<UInt32Type>(array)),
            YqlType::Uint64 => Self::Uint64(values::<UInt64Type>(array)),
            YqlType::Float => Self::Float(values::<Float32Type>(array)),
            YqlType::Double => Self::Double(values::<Float64Type>(array)),
            YqlType::Decimal { scale, .. } => Self::Decimal(values::<Decimal128Type>(array), *scale),
            YqlType::String | YqlType::Yson => Self::Bytes(array.as_binary_view()),
            YqlType::Utf8 | YqlType::Json | YqlType::JsonDocument | YqlType::DyNumber => {
                Self::Text(array.as_string_view())
            }
            YqlType::Uuid => Self::Uuid(array.as_fixed_size_binary()),
            YqlType::Date | YqlType::Date32 => Self::Date(values::<Date32Type>(array)),
            YqlType::Datetime | YqlType::Datetime64 => Self::Datetime(values::<TimestampSecondType>(array)),
            YqlType::Timestamp | YqlType::Timestamp64 => Self::Timestamp(values::<TimestampMicrosecondType>(array)),
            YqlType::Interval | YqlType::Interval64 => Self::Interval(values::<DurationMicrosecondType>(array)),
            YqlType::TzDate => return zoned(&YqlType::Date),
            YqlType::TzDatetime => return zoned(&YqlType::Datetime),
            YqlType::TzTimestamp => return zoned(&YqlType::Timestamp),
            _ => bail!(Unsupported, "{ty} has no plain text form"),
        })
    }

    /// Appends the value in `row`, which is not NULL. Only String and Yson give text that is not UTF-8.
    pub fn push(&self, out: &mut Vec<u8>, row: usize) {
        match self {
            Self::Bool(array) => {
                let value = array.value(row);
                out.put(if value { b"true    " } else { b"false   " }, 5 - usize::from(value));
            }
            Self::Int8(values) => push_i64(out, values[row].into()),
            Self::Int16(values) => push_i64(out, values[row].into()),
            Self::Int32(values) => push_i64(out, values[row].into()),
            Self::Int64(values) => push_i64(out, values[row]),
            Self::Uint8(values) => push_u64(out, values[row].into()),
            Self::Uint16(values) => push_u64(out, values[row].into()),
            Self::Uint32(values) => push_u64(out, values[row].into()),
            Self::Uint64(values) => push_u64(out, values[row]),
            Self::Float(values) => push_float(out, values[row]),
            Self::Double(values) => push_float(out, values[row]),
            Self::Decimal(values, scale) => push_decimal(out, values[row], *scale),
            Self::Bytes(array) => out.extend_from_slice(array.value(row)),
            Self::Text(array) => out.extend_from_slice(array.value(row).as_bytes()),
            Self::Uuid(array) => push_uuid(out, array.value(row).try_into().expect("the layout was checked")),
            Self::Date(days) => push_date(out, days[row]),
            Self::Datetime(seconds) => {
                push_datetime(out, seconds[row]);
                out.push(b'Z');
            }
            Self::Timestamp(micros) => {
                push_without_zero_fraction(out, micros[row]);
                out.push(b'Z');
            }
            Self::Interval(micros) => push_interval(out, micros[row]),
            Self::Zoned(instant, zones) => instant.push_zoned(out, row, zones.value(row)),
        }
    }

    fn push_zoned(&self, out: &mut Vec<u8>, row: usize, zone_name: &str) {
        let local = |micros| parse_zone(zone_name.as_bytes()).map_or(micros, |zone| utc_to_local(zone, micros));
        match self {
            // A TzDate holds the UTC day in which its local day begins, so that day's last moment lies in it.
            Self::Date(days) => {
                let last_moment = (i64::from(days[row]) + 1) * MICROS_PER_DAY - 1;
                push_date(out, local(last_moment).div_euclid(MICROS_PER_DAY) as i32);
            }
            Self::Datetime(seconds) => push_without_zero_fraction(out, local(seconds[row] * MICROS_PER_SECOND)),
            Self::Timestamp(micros) => push_without_zero_fraction(out, local(micros[row])),
            _ => unreachable!("only times have zones"),
        }
        out.push(b',');
        out.extend_from_slice(zone_name.as_bytes());
    }
}

fn push_without_zero_fraction(out: &mut Vec<u8>, micros: i64) {
    if micros % MICROS_PER_SECOND == 0 {
        push_datetime(out, micros / MICROS_PER_SECOND);
    } else {
        push_timestamp(out, micros);
    }
}
