//! Columns of numbers, times, Bool and Uuid.

use crate::meaning::Meaning;
use crate::{Counter, Random, below, skewed};
use arrow::array::ArrayRef;
use std::ops::Range;
use weir_types::text::{MICROS_PER_DAY, MICROS_PER_SECOND, Value, array_of};
use weir_types::{Result, YqlType};

/// Times fall in the two years from 2024-01-01.
pub const FIRST_DAY: u64 = 19_723;
pub const DAYS: u64 = 731;

/// How many different values [`column`] and its counterpart for text can give a counter.
pub fn capacity(ty: &YqlType) -> u64 {
    match (ty, ty.range()) {
        (YqlType::Bool, _) => 2,
        (YqlType::Float, _) => 1 << f32::MANTISSA_DIGITS,
        (_, Some(range)) => (range.end() - first_counted(ty) + 1).try_into().unwrap_or(u64::MAX),
        (_, None) => 1 << f64::MANTISSA_DIGITS,
    }
}

fn is_moment(ty: &YqlType) -> bool {
    ty.unit_micros().is_some() && !matches!(ty, YqlType::Interval | YqlType::Interval64)
}

fn first_counted(ty: &YqlType) -> i128 {
    let unit = ty.unit_micros().filter(|_| is_moment(ty));
    unit.map_or(1, |unit| i128::from(FIRST_DAY) * i128::from(MICROS_PER_DAY / unit))
}

/// In hundredths.
pub fn quantity(meaning: Meaning, row: u64, random: &mut Random) -> i64 {
    let whole = match meaning {
        Meaning::Latitude => return below(random, 13_000) as i64 - 6_000,
        Meaning::Longitude => return below(random, 36_000) as i64 - 18_000,
        Meaning::Money => return 100 + skewed(random, 100_000) as i64,
        Meaning::Unknown => return below(random, 1_000_000) as i64,
        Meaning::Identifier => 1 + below(random, 1_000_000),
        Meaning::Phone => 13_000_000_000 + below(random, 6_000_000_000),
        Meaning::Age => 18 + skewed(random, 70),
        Meaning::Year => 2025 - skewed(random, 60),
        Meaning::Count => 1 + skewed(random, 20),
        Meaning::Day | Meaning::Moment => FIRST_DAY * 86_400 + row + below(random, 60),
        Meaning::OneOf(choices) => skewed(random, choices.len() as u64),
        _ => below(random, 10_000),
    };
    whole as i64 * 100
}

pub fn column(
    ty: &YqlType,
    meaning: Meaning,
    counter: Option<Counter>,
    rows: Range<u64>,
    random: &mut Random,
) -> Result<ArrayRef> {
    let (range, first) = (ty.range().unwrap_or(0..=0), first_counted(ty));
    let (unit, is_moment) = (ty.unit_micros().map(|unit| unit as u64), is_moment(ty));
    let mut value = |row: u64| match (ty, counter.map(|counter| counter.at(row))) {
        (YqlType::Bool, count) => Value::Bool(count.unwrap_or_else(|| below(random, 2)) == 1),
        (YqlType::Uuid, _) => Value::Bytes(uuid(row, random).into()),
        (YqlType::Float | YqlType::Double, Some(count)) => Value::Float(count as f64),
        (YqlType::Float | YqlType::Double, None) => Value::Float(quantity(meaning, row, random) as f64 / 100.0),
        (_, Some(count)) => Value::Integer(first + i128::from(count)),
        (_, None) => {
            let number = match (ty, unit) {
                (_, Some(unit)) if is_moment => first + i128::from(below(random, DAYS * MICROS_PER_DAY as u64 / unit)),
                (_, Some(_)) => i128::from(skewed(random, 7200)) * i128::from(MICROS_PER_SECOND),
                (YqlType::Decimal { scale, .. }, _) => {
                    i128::from(quantity(meaning, row, random)).saturating_mul(10i128.pow((*scale).into())) / 100
                }
                _ => (quantity(meaning, row, random) / 100).into(),
            };
            Value::Integer(if range.contains(&number) { number } else { number.rem_euclid(range.end() + 1) })
        }
    };
    array_of(ty, &mut rows.map(|row| Some(value(row))))
}

/// Of version 4. Its last bytes are the row's number, scrambled, so that no two are equal.
fn uuid(row: u64, random: &mut Random) -> Vec<u8> {
    let high = below(random, u64::MAX) & !0xF000 | 0x4000;
    let low = (row + 1).wrapping_mul(0x9E37_79B9_7F4A_7C15) & (u64::MAX >> 2) | 1 << 63;
    [high.to_be_bytes(), low.to_be_bytes()].concat()
}
