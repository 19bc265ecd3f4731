//! Columns of values from text. The usual spellings are read by a loop for each type; any other is left to the rules.

use super::arithmetic::bit_cast;
use super::cast::from_counts;
use super::datum::{Cells, collect, collect_bools};
use super::views::{Strings, Text, padded};
use arrow::array::{ArrayRef, BinaryViewArray};
use arrow::datatypes::{Float64Type, Int64Type};
use std::sync::Arc;
use weir_types::text::{self, MICROS_PER_DAY, MICROS_PER_SECOND, Value};
use weir_types::{Result, YqlType};
use weir_yql::TypeClass;

/// Rows of text.
pub trait Plain<'t> {
    /// A row's text, if its value may be read from that alone, as CAST would read it.
    fn text(&mut self, row: usize) -> Option<Text<'t>>;
}

impl<'t> Plain<'t> for &'t Cells<BinaryViewArray> {
    #[inline(always)]
    fn text(&mut self, row: usize) -> Option<Text<'t>> {
        Cells::text(self, row)
    }
}

/// `plain` gives parts of `source`, which for a type of text are valid UTF-8. Where it gives none, or an unusual one,
/// `rules` gives the value.
pub fn read<'t>(
    ty: &YqlType,
    (source, rows): (&BinaryViewArray, usize),
    mut plain: impl Plain<'t>,
    rules: &mut dyn FnMut(usize) -> Option<Value<'t>>,
) -> Result<ArrayRef> {
    let range = ty.range().map_or(0..=0, |range| *range.start() as i64..=*range.end().min(&i64::MAX.into()) as i64);
    // The bits of a Uint64 pass as those of an Int64.
    let mut count = |row| if let Value::Integer(count) = rules(row)? { Some(count as i64) } else { None };
    Ok(match ty {
        _ if ty.is_integer() => {
            let integers = collect::<Int64Type>(rows, |row| match plain.text(row) {
                Some(text)
                    if let Some(count) = integer(text)
                        && range.contains(&count) =>
                {
                    Some(count)
                }
                _ => count(row),
            });
            bit_cast(&(Arc::new(integers) as ArrayRef), &ty.arrow_type())?
        }
        _ if ty.is_time() && !ty.is_zoned() => {
            let unit = ty.unit_micros().unwrap_or(1);
            let counts = collect(rows, |row| match plain.text(row) {
                Some(text)
                    if let Some(count) = time(text.bytes(), unit)
                        && range.contains(&count) =>
                {
                    Some(count)
                }
                _ => count(row),
            });
            from_counts(&counts, ty)?
        }
        YqlType::Double => Arc::new(collect::<Float64Type>(rows, |row| match plain.text(row) {
            Some(text) if let Ok(real) = text::parse_float(text.bytes()) => Some(real),
            _ => rules(row).and_then(|value| if let Value::Float(real) = value { Some(real) } else { None }),
        })),
        YqlType::Bool => Arc::new(collect_bools(rows, |row| match plain.text(row) {
            Some(text) if let word @ (b"true" | b"false") = text.bytes() => Some(word.len() == 4),
            _ => rules(row).map(|value| value == Value::Bool(true)),
        })),
        YqlType::String | YqlType::Utf8 | YqlType::Json => {
            let mut strings = Strings::sharing(source, rows);
            for row in 0..rows {
                match plain.text(row) {
                    Some(text) => strings.push_part(text),
                    None if let Some(Value::Bytes(bytes)) = rules(row) => strings.push(Some(&bytes)),
                    None => strings.push(None),
                }
            }
            strings.finish(&ty.arrow_type())?
        }
        _ => text::array_of(ty, &mut (0..rows).map(rules))?,
    })
}

/// From one to eight digits at the start of a text, all at once.
#[inline(always)]
fn digits(text: &[u8], count: usize) -> Option<i64> {
    const EACH: u64 = u64::MAX / 0xff;
    let values = (u64::from_le_bytes(padded(text)) ^ (EACH * u64::from(b'0'))) << (64 - 8 * count);
    let are_digits = (values | values.wrapping_add(EACH * 0x76)) & (EACH * 0x80) == 0;
    let pairs = values.wrapping_mul(1 + (10 << 8)) >> 8 & 0x00ff_00ff_00ff_00ff;
    let fours = pairs.wrapping_mul(1 + (100 << 16)) >> 16 & 0x0000_ffff_0000_ffff;
    are_digits.then_some((fours.wrapping_mul(1 + (10_000 << 32)) >> 32) as i64)
}

#[inline(always)]
fn integer(text: Text) -> Option<i64> {
    let is_negative = text.bytes().first() == Some(&b'-');
    let Text { rest, length, .. } = text.part(usize::from(is_negative)..text.length);
    let size = match length {
        1..=8 => digits(rest, length)?,
        9..=16 => digits(rest, length - 8)? * 100_000_000 + digits(&rest[length - 8..], 8)?,
        _ => return None,
    };
    Some(if is_negative { -size } else { size })
}

/// `YYYY-MM-DD`, then perhaps `Thh:mm:ss`, a fraction and `Z`, as a whole count of steps of `unit` microseconds.
#[inline(always)]
fn time(text: &[u8], unit: i64) -> Option<i64> {
    let (&[y0, y1, y2, y3, b'-', m0, m1, b'-', d0, d1], rest) = text.split_first_chunk()? else { return None };
    let date = digits(&[y0, y1, y2, y3, m0, m1, d0, d1], 8)? as u32;
    let days = i64::from(text::days_from_civil((date / 10_000) as i32, date / 100 % 100, date % 100)?);
    let (clock, fraction) = match *rest.strip_suffix(b"Z").unwrap_or(rest) {
        [] => return Some(days * if unit == MICROS_PER_DAY { 1 } else { MICROS_PER_DAY / unit }),
        [b'T' | b' ', h0, h1, b':', m0, m1, b':', s0, s1, ref fraction @ ..] => {
            (digits(&[b'0', b'0', h0, h1, m0, m1, s0, s1], 8)?, fraction)
        }
        _ => return None,
    };
    let (hour, minute, second) = (clock / 10_000, clock / 100 % 100, clock % 100);
    let seconds =
        (hour < 24 && minute < 60 && second < 60).then_some(((days * 24 + hour) * 60 + minute) * 60 + second)?;
    match (unit, fraction) {
        (MICROS_PER_SECOND, []) => Some(seconds),
        (1, []) => Some(seconds * MICROS_PER_SECOND),
        (1, [b'.', given @ ..]) if (1..=6).contains(&given.len()) => {
            let micros =
                given.iter().try_fold(0, |micros, digit| Some(micros * 10 + char::from(*digit).to_digit(10)?))?;
            Some(seconds * MICROS_PER_SECOND + i64::from(micros * 10u32.pow(6 - given.len() as u32)))
        }
        _ => None,
    }
}
