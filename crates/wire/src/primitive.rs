//! How each primitive type is held in a `Value`, and which of its values are valid.

use crate::proto::Value as Wire;
use crate::proto::value::Value as Held;
use weir_types::text::{self, DECIMAL_INF, DECIMAL_NAN, Invalid, Value};
use weir_types::{Error, Result, YqlType, error};

/// The fields of a `Value`, by their numbers.
#[derive(Clone, Copy, PartialEq)]
pub enum Slot {
    Bool = 1,
    Int32 = 2,
    Uint32 = 3,
    Int64 = 4,
    Uint64 = 5,
    Float = 6,
    Double = 7,
    Bytes = 8,
    Text = 9,
    /// With `high_128`.
    Low128 = 15,
}

impl Slot {
    pub fn of(ty: &YqlType) -> Self {
        use YqlType::*;
        match ty {
            Bool => Self::Bool,
            Int8 | Int16 | Int32 | Date32 => Self::Int32,
            Uint8 | Uint16 | Uint32 | Date | Datetime => Self::Uint32,
            Int64 | Datetime64 | Timestamp64 | Interval | Interval64 => Self::Int64,
            Uint64 | Timestamp => Self::Uint64,
            Float => Self::Float,
            Double => Self::Double,
            String | Yson => Self::Bytes,
            Decimal { .. } | Uuid => Self::Low128,
            _ => Self::Text,
        }
    }

    pub fn zero(self) -> Held {
        match self {
            Self::Bool => Held::BoolValue(false),
            Self::Int32 => Held::Int32Value(0),
            Self::Uint32 => Held::Uint32Value(0),
            Self::Int64 => Held::Int64Value(0),
            Self::Uint64 => Held::Uint64Value(0),
            Self::Float => Held::FloatValue(0.0),
            Self::Double => Held::DoubleValue(0.0),
            Self::Bytes => Held::BytesValue(Vec::new()),
            Self::Text => Held::TextValue(String::new()),
            Self::Low128 => Held::Low128(0),
        }
    }
}

/// Between a Uuid's bytes as it is written and as YDB holds them. It is its own inverse.
pub fn swap_uuid(bytes: &[u8]) -> [u8; 16] {
    [3, 2, 1, 0, 5, 4, 7, 6, 8, 9, 10, 11, 12, 13, 14, 15].map(|at| bytes[at])
}

/// Tells whether an integer is a value of an integer, time or Decimal type.
pub fn checker(ty: &YqlType) -> impl Fn(i128) -> Result<i128> {
    let (range, is_decimal) = (ty.range().unwrap_or(0..=0), matches!(ty, YqlType::Decimal { .. }));
    move |count| match range.contains(&count) || is_decimal && [DECIMAL_INF, -DECIMAL_INF, DECIMAL_NAN].contains(&count)
    {
        true => Ok(count),
        false => Err(error!(BadRequest, "the stored number {count} is out of range for {ty}")),
    }
}

pub fn parse<'a>(ty: &YqlType, text: &'a str) -> Result<Value<'a>> {
    text::parse(ty, text.as_bytes()).map_err(|invalid| refusal(ty, text, invalid))
}

fn refusal(ty: &YqlType, text: &str, invalid: Invalid) -> Error {
    let start: String = text.chars().take(100).collect();
    match invalid {
        Invalid::Malformed => error!(BadRequest, "{start:?} is not a valid {ty}"),
        Invalid::OutOfRange => error!(BadRequest, "{start:?} is out of range for {ty}"),
    }
}

/// Reads values of a primitive type.
pub fn reader<'a>(ty: &YqlType) -> impl Fn(&'a Wire) -> Result<Value<'a>> {
    let (slot, checked) = (Slot::of(ty), checker(ty));
    move |value| {
        let integer = |count: i128| checked(count).map(Value::Integer);
        match (slot, &value.value) {
            (Slot::Bool, Some(Held::BoolValue(flag))) => Ok(Value::Bool(*flag)),
            (Slot::Int32, Some(Held::Int32Value(count))) => integer((*count).into()),
            (Slot::Uint32, Some(Held::Uint32Value(count))) => integer((*count).into()),
            (Slot::Int64, Some(Held::Int64Value(count))) => integer((*count).into()),
            (Slot::Uint64, Some(Held::Uint64Value(count))) => integer((*count).into()),
            (Slot::Float, Some(Held::FloatValue(number))) => Ok(Value::Float((*number).into())),
            (Slot::Double, Some(Held::DoubleValue(number))) => Ok(Value::Float(*number)),
            (Slot::Bytes, Some(Held::BytesValue(bytes))) => Ok(Value::Bytes(bytes.into())),
            (Slot::Text, Some(Held::TextValue(text))) if *ty == YqlType::Utf8 => {
                Ok(Value::Bytes(text.as_bytes().into()))
            }
            (Slot::Text, Some(Held::TextValue(text))) => parse(ty, text),
            (Slot::Low128, Some(Held::Low128(low))) => {
                let bits = u128::from(value.high_128) << 64 | u128::from(*low);
                match ty {
                    YqlType::Uuid => Ok(Value::Bytes(swap_uuid(&bits.to_le_bytes()).to_vec().into())),
                    _ => integer(bits as i128),
                }
            }
            (_, Some(Held::NullFlagValue(_))) => Err(error!(BadRequest, "a value of {ty} cannot be NULL")),
            _ => Err(error!(BadRequest, "a value is not held in the field for {ty}")),
        }
    }
}
