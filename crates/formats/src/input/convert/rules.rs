//! Any spelling of a value, under the user's flags. Nothing is wrapped, clamped or guessed.

use super::numbers::{plain_number, survives_as_float};
use super::times::{Zone, clock_span};
use super::{Doubts, Problem};
use crate::input::cell::Kind;
use crate::{BinaryStrings, DateOrder, ReadOptions};
use base64::prelude::{BASE64_STANDARD, Engine};
use weir_types::text::{self, Digits, Invalid, Value};
use weir_types::{Result, YqlType};

#[derive(Clone)]
pub(crate) struct Rules {
    pub allow_rounding: bool,
    pub base64: bool,
    pub decimal_separator: Option<u8>,
    pub date_order: Option<DateOrder>,
    pub zone: Option<Zone>,
    /// The text is a printed number, whose digits a float must keep; typed text becomes the nearest float.
    pub exact_floats: bool,
    /// Fields are split at semicolons, as they are where `12.000` is twelve thousand.
    pub semicolons: bool,
}

const TRUE: [&str; 6] = ["true", "t", "yes", "y", "on", "1"];
const FALSE: [&str; 6] = ["false", "f", "no", "n", "off", "0"];

impl Rules {
    pub fn new(options: &ReadOptions) -> Result<Self> {
        Ok(Self {
            allow_rounding: options.allow_rounding,
            base64: options.binary_strings == BinaryStrings::Base64,
            decimal_separator: options.decimal_separator.map(|separator| separator as u8),
            date_order: options.date_order,
            zone: options.timezone.as_deref().map(Zone::parse).transpose()?,
            exact_floats: false,
            semicolons: false,
        })
    }

    /// The value of an unescaped cell in a column of the primitive type `ty`; `None` is NULL.
    pub fn value<'a>(
        &self,
        ty: &YqlType,
        bytes: &'a [u8],
        kind: Kind,
        doubts: &mut Doubts,
    ) -> Result<Option<Value<'a>>, Problem> {
        use YqlType::*;
        // Python's `json` module writes NaN and Infinity bare.
        let is_float_name =
            matches!(ty, Float | Double | Decimal { .. }) && matches!(bytes, b"NaN" | b"Infinity" | b"-Infinity");
        if kind == Kind::Literal && !is_float_name && !text::is_json(bytes) {
            return Err(Problem::NotJson);
        }
        match ty {
            String | Yson if self.base64 => {
                return Ok(Some(Value::Bytes(BASE64_STANDARD.decode(bytes).map_err(|_| Problem::NotBase64)?.into())));
            }
            String | Yson => return Ok(Some(Value::Bytes(bytes.into()))),
            _ => {}
        }
        let whole = simdutf8::basic::from_utf8(bytes).map_err(|_| Problem::NotUtf8)?;
        let text = whole.trim();
        Ok(Some(match ty {
            Utf8 => Value::Bytes(bytes.into()),
            _ if text.is_empty() && matches!(kind, Kind::Bare | Kind::Quoted) => return Ok(None),
            Json | JsonDocument => text::parse(ty, bytes).map_err(|invalid| match invalid {
                Invalid::Malformed => Problem::NotJson,
                Invalid::OutOfRange => Problem::OutOfRange,
            })?,
            Uuid => owned(text::parse(ty, text.as_bytes())?),
            Bool if TRUE.iter().any(|spelling| spelling.eq_ignore_ascii_case(text)) => Value::Bool(true),
            Bool if FALSE.iter().any(|spelling| spelling.eq_ignore_ascii_case(text)) => Value::Bool(false),
            Bool => return Err(Problem::Malformed),
            Date | Datetime | Timestamp | Date32 | Datetime64 | Timestamp64 => self.time(ty, text, kind, doubts)?,
            Interval | Interval64 if text.contains('P') => text::parse(ty, text.as_bytes())?,
            Interval | Interval64 if text.contains([':', 'd']) => {
                in_range(ty, clock_span(text).ok_or(Problem::Malformed)?)?
            }
            _ if kind == Kind::Literal => self.number(ty, bytes)?,
            _ => {
                let mut seen = Doubts::default();
                let plain = plain_number(text, self.decimal_separator, &mut seen)?;
                let is_integer = ty.range().is_some() && !matches!(ty, Decimal { .. });
                if seen.could_be_thousands && self.semicolons && is_integer {
                    return Err(Problem::AmbiguousNumber);
                }
                let value = self.number(ty, plain.as_bytes())?;
                doubts.merge(seen);
                value
            }
        }))
    }

    /// A number in the notation of programs. For a time type, it is a count of steps.
    pub(super) fn number(&self, ty: &YqlType, text: &[u8]) -> Result<Value<'static>, Problem> {
        let (value, exact) = match *ty {
            YqlType::Float | YqlType::Double => match text::parse(ty, text)? {
                Value::Float(value) if self.exact_floats => (Value::Float(value), converts_exactly(text, value, ty)),
                other => (owned(other), true),
            },
            YqlType::DyNumber => (owned(text::parse(ty, text)?), true),
            YqlType::Decimal { precision, scale } => {
                let (count, exact) = text::parse_decimal(text, precision, scale)?;
                (Value::Integer(count), exact)
            }
            _ => {
                let (count, exact) = Digits::parse(text).ok_or(Problem::Malformed)?.scaled(0)?;
                (in_range(ty, count)?, exact)
            }
        };
        if exact || self.allow_rounding { Ok(value) } else { Err(Problem::Inexact) }
    }
}

/// Whether a printed number is `value` itself, or at least comes back with the same digits.
fn converts_exactly(text: &[u8], value: f64, ty: &YqlType) -> bool {
    Digits::parse(text).is_none_or(|digits| {
        let is_same = match digits.scaled(0) {
            Ok((integer, true)) => value as i128 == integer,
            _ => *ty == YqlType::Float && text::parse_float(text) == Ok(value),
        };
        is_same || survives_as_float(&digits, value, ty)
    })
}

pub(super) fn in_range(ty: &YqlType, count: i128) -> Result<Value<'static>, Problem> {
    if ty.range().ok_or(Problem::Malformed)?.contains(&count) {
        Ok(Value::Integer(count))
    } else {
        Err(Problem::OutOfRange)
    }
}

pub(crate) fn owned(value: Value<'_>) -> Value<'static> {
    match value {
        Value::Bool(value) => Value::Bool(value),
        Value::Integer(count) => Value::Integer(count),
        Value::Float(value) => Value::Float(value),
        Value::Bytes(bytes) => Value::Bytes(bytes.into_owned().into()),
        Value::Zoned(count, zone) => Value::Zoned(count, zone),
    }
}
