//! Single values appended to a buffer, with no allocation and no dynamic formatting.

use super::{DECIMAL_INF, DECIMAL_NAN, Digits, MICROS_PER_SECOND, SECONDS_PER_DAY, civil_from_days};

const ZEROS: u64 = u64::from_le_bytes(*b"00000000");
const EIGHT_DIGITS: u64 = 100_000_000;

/// Where text is printed.
pub trait Out {
    /// Appends the first `count` of `bytes`, of which there are at most 32. A copy of fixed size is a few moves,
    /// where one of varying size is a call.
    fn put<const N: usize>(&mut self, bytes: &[u8; N], count: usize);

    fn put_slice(&mut self, bytes: &[u8]);

    #[inline(always)]
    fn put_all<const N: usize>(&mut self, bytes: &[u8; N]) {
        self.put(bytes, N);
    }
}

impl Out for Vec<u8> {
    #[inline(always)]
    fn put<const N: usize>(&mut self, bytes: &[u8; N], count: usize) {
        let end = self.len() + count;
        self.extend_from_slice(bytes);
        self.truncate(end);
    }

    #[inline(always)]
    fn put_slice(&mut self, bytes: &[u8]) {
        self.extend_from_slice(bytes);
    }
}

/// The four digits of each number below 10^4, one to a byte, the first in the lowest.
static FOUR_DIGITS: [u32; 10_000] = {
    let mut table = [0; 10_000];
    let mut number = 0;
    while number < 10_000 {
        table[number as usize] =
            (number / 1000) | (number / 100 % 10) << 8 | (number / 10 % 10) << 16 | (number % 10) << 24;
        number += 1;
    }
    table
};

/// The same for a number below 10^8.
#[inline(always)]
fn spread_digits(number: u64) -> u64 {
    let (high, low) = (number as u32 / 10_000, number as u32 % 10_000);
    u64::from(FOUR_DIGITS[high as usize]) | u64::from(FOUR_DIGITS[low as usize]) << 32
}

/// The same for a number below 100.
#[inline(always)]
fn pair(number: usize) -> u64 {
    u64::from(FOUR_DIGITS[number] >> 16)
}

#[inline(always)]
fn eight_digits(number: u64) -> [u8; 8] {
    (spread_digits(number) | ZEROS).to_le_bytes()
}

#[inline(always)]
fn push_short(out: &mut impl Out, number: u64) {
    let digits = spread_digits(number);
    let zeros = (digits | 1 << 56).trailing_zeros() / 8;
    out.put(&((digits | ZEROS) >> (zeros * 8)).to_le_bytes(), 8 - zeros as usize);
}

#[inline(always)]
pub fn push_u64(out: &mut impl Out, number: u64) {
    if number < EIGHT_DIGITS {
        return push_short(out, number);
    }
    let high = number / EIGHT_DIGITS;
    if high < EIGHT_DIGITS {
        push_short(out, high);
    } else {
        push_short(out, high / EIGHT_DIGITS);
        out.put_all(&eight_digits(high % EIGHT_DIGITS));
    }
    out.put_all(&eight_digits(number % EIGHT_DIGITS));
}

#[inline(always)]
pub fn push_i64(out: &mut impl Out, number: i64) {
    out.put(b"-", usize::from(number < 0));
    push_u64(out, number.unsigned_abs());
}

/// Appends a point and eight digits without their trailing zeros, or nothing for zero.
#[inline(always)]
fn push_fraction(out: &mut impl Out, fraction: u64) {
    let digits = spread_digits(fraction);
    out.put(b".", usize::from(fraction != 0));
    out.put(&(digits | ZEROS).to_le_bytes(), 8 - (digits.swap_bytes().trailing_zeros() / 8) as usize);
}

/// The shortest digits that read back as the same float: `1`, `0.25`, `1e+21`, `1e-11`, `nan`, `-inf`.
#[inline(always)]
pub fn push_float<F: zmij::Float + Into<f64>>(out: &mut impl Out, value: F) {
    let wide: f64 = value.into();
    // No two decimals of up to 15 digits share a double, so one that reads back is the shortest.
    if size_of::<F>() == 8 && wide.abs() < 1e9 {
        // Adding 2^52 rounds to an integer and leaves it in the low bits.
        const ROUNDER: f64 = (1u64 << 52) as f64;
        let rounded = wide.abs() * 1e6 + ROUNDER;
        let millionths = rounded.to_bits() - ROUNDER.to_bits();
        if (rounded - ROUNDER) / 1e6 == wide.abs() {
            out.put(b"-", usize::from(wide.is_sign_negative()));
            let (whole, fraction) = (millionths / 1_000_000, (millionths % 1_000_000) as usize);
            push_u64(out, whole);
            let digits = (pair(fraction / 10_000) | u64::from(FOUR_DIGITS[fraction % 10_000]) << 16) << 8;
            let zeros = digits.swap_bytes().trailing_zeros() as usize / 8;
            return out.put(&(digits | u64::from_le_bytes(*b".0000000")).to_le_bytes(), 8 - zeros);
        }
    }

    if !wide.is_finite() {
        return out.put_slice(special_name(wide.is_nan(), wide < 0.0));
    }
    let mut buffer = zmij::Buffer::new();
    let text = buffer.format_finite(value).as_bytes();
    if (1e-4..1e12).contains(&wide.abs()) || wide == 0.0 {
        return out.put_slice(text.strip_suffix(b".0").unwrap_or(text));
    }
    out.put_slice(&lay_out_extreme(text));
}

/// Moves the point or the exponent of a very large or small float to where YQL has it.
#[cold]
fn lay_out_extreme(text: &[u8]) -> Vec<u8> {
    let mut laid_out = Vec::with_capacity(32);
    let out = &mut laid_out;
    let number = Digits::parse(text).expect("a finite float prints as a number");
    let (mut digits, power) = number.significant();
    out.put(b"-", usize::from(number.negative));
    let plain = (-9..=21).contains(&power);
    let whole_digits = if plain { power } else { 1 };
    out.put(b"0", usize::from(whole_digits <= 0));
    out.extend((0..whole_digits).map(|_| digits.next().unwrap_or(b'0')));
    out.put(b".", usize::from(digits.clone().next().is_some()));
    out.extend((whole_digits..0).map(|_| b'0').chain(digits));
    if !plain {
        out.put(b"e+", 1 + usize::from(power > 0));
        push_i64(out, power - 1);
    }
    laid_out
}

fn special_name(nan: bool, negative: bool) -> &'static [u8] {
    match (nan, negative) {
        (true, _) => b"nan",
        (_, true) => b"-inf",
        _ => b"inf",
    }
}

/// A Decimal's stored integer, with no trailing zeros: `12.5`, `3`, `inf`.
#[inline(always)]
pub fn push_decimal(out: &mut impl Out, value: i128, scale: u8) {
    let magnitude = value.unsigned_abs();
    if magnitude >= DECIMAL_INF as u128 {
        return out.put_slice(special_name(value == DECIMAL_NAN, value < 0));
    }
    out.put(b"-", usize::from(value < 0));
    if let (Ok(small), 0..=8) = (u64::try_from(magnitude), scale) {
        const POWERS: [u64; 9] = [1, 10, 100, 1_000, 10_000, 100_000, 1_000_000, 10_000_000, EIGHT_DIGITS];
        let one = POWERS[usize::from(scale)];
        push_u64(out, small / one);
        return push_fraction(out, small % one * POWERS[8 - usize::from(scale)]);
    }
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(magnitude).as_bytes();
    let (whole, fraction) = digits.split_at(digits.len().saturating_sub(scale.into()));
    out.put_slice(if whole.is_empty() { b"0" } else { whole });
    if let Some(last) = fraction.iter().rposition(|&digit| digit != b'0') {
        out.put_all(b".");
        (fraction.len()..scale.into()).for_each(|_| out.put_all(b"0"));
        out.put_slice(&fraction[..=last]);
    }
}

/// `2024-05-06`
#[inline(always)]
pub fn push_date(out: &mut impl Out, days: i32) {
    let (year, month, day) = civil_from_days(days);
    let mut last_four = year as u32;
    if last_four > 9999 {
        out.put(b"-", usize::from(year < 0));
        if year.abs() > 9999 {
            push_u64(out, u64::from(year.unsigned_abs() / 10_000));
        }
        last_four = year.unsigned_abs() % 10_000;
    }
    let digits = u64::from(FOUR_DIGITS[last_four as usize]) | pair(month as usize) << 40;
    out.put_all(&(digits | u64::from_le_bytes(*b"0000-00-")).to_le_bytes());
    out.put_all(&((pair(day as usize) | ZEROS) as u16).to_le_bytes());
}

/// `2024-05-06T07:08:09`, with no zone.
#[inline(always)]
pub fn push_datetime(out: &mut impl Out, seconds: i64) {
    let days = seconds.div_euclid(SECONDS_PER_DAY);
    push_date(out, days as i32);
    let second = seconds.wrapping_sub(days.wrapping_mul(SECONDS_PER_DAY)) as u32;
    let (minute, hour) = (second / 60, second / 3600);
    let digits =
        pair(hour as usize) | pair((minute - hour * 60) as usize) << 24 | pair((second - minute * 60) as usize) << 48;
    out.put_all(b"T");
    out.put_all(&(digits | u64::from_le_bytes(*b"00:00:00")).to_le_bytes());
}

/// `2024-05-06T07:08:09.000000`, with no zone.
#[inline(always)]
pub fn push_timestamp(out: &mut impl Out, micros: i64) {
    push_datetime(out, micros.div_euclid(MICROS_PER_SECOND));
    let digits = spread_digits(micros.rem_euclid(MICROS_PER_SECOND) as u64) >> 8;
    out.put(&(digits | u64::from_le_bytes(*b".0000000")).to_le_bytes(), 7);
}

/// `-P1DT2H3M4.5S`
pub fn push_interval(out: &mut Vec<u8>, micros: i64) {
    let (seconds, fraction) = (micros.unsigned_abs() / 1_000_000, micros.unsigned_abs() % 1_000_000);
    let push_part = |out: &mut Vec<u8>, count: u64, unit: u8| {
        if count != 0 {
            push_u64(out, count);
            out.push(unit);
        }
    };
    out.put_slice(if micros < 0 { b"-P" } else { b"P" });
    push_part(out, seconds / 86_400, b'D');
    if seconds % 86_400 != 0 || fraction != 0 || micros == 0 {
        out.push(b'T');
    }
    push_part(out, seconds / 3600 % 24, b'H');
    push_part(out, seconds / 60 % 60, b'M');
    if seconds % 60 != 0 || fraction != 0 || micros == 0 {
        push_u64(out, seconds % 60);
        push_fraction(out, fraction * 100);
        out.push(b'S');
    }
}

/// The 16 bytes are in the order in which they are printed.
pub fn push_uuid(out: &mut Vec<u8>, bytes: &[u8; 16]) {
    out.put_slice(uuid::Uuid::from_bytes_ref(bytes).hyphenated().encode_lower(&mut [0; 36]).as_bytes());
}
