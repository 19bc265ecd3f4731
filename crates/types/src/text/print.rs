//! Single values appended to a buffer, with no allocation and no dynamic formatting.

use super::{DECIMAL_INF, DECIMAL_NAN, Digits, MICROS_PER_SECOND, SECONDS_PER_DAY, civil_from_days};

const ZEROS: u64 = u64::from_le_bytes(*b"00000000");
const EIGHT_DIGITS: u64 = 100_000_000;

/// Appends the first `count` of `bytes`. A copy of fixed size is a few moves, where one of varying size is a call.
#[inline(always)]
pub fn push_prefix<const N: usize>(out: &mut Vec<u8>, bytes: &[u8; N], count: usize) {
    let end = out.len() + count;
    out.extend_from_slice(bytes);
    out.truncate(end);
}

/// The eight digits of a number below 10^8, one to a byte, the first in the lowest.
#[inline(always)]
fn spread_digits(number: u64) -> u64 {
    let fours = (number / 10_000) | ((number % 10_000) << 32);
    let hundreds = ((fours * 10_486) >> 20) & 0x7F_0000_007F;
    let twos = hundreds | ((fours - hundreds * 100) << 16);
    let tens = ((twos * 103) >> 10) & 0x000F_000F_000F_000F;
    tens | ((twos - tens * 10) << 8)
}

#[inline(always)]
fn eight_digits(number: u64) -> [u8; 8] {
    (spread_digits(number) | ZEROS).to_le_bytes()
}

#[inline(always)]
fn push_short(out: &mut Vec<u8>, number: u64) {
    let digits = spread_digits(number);
    let zeros = (digits | 1 << 56).trailing_zeros() / 8;
    push_prefix(out, &((digits | ZEROS) >> (zeros * 8)).to_le_bytes(), 8 - zeros as usize);
}

#[inline(always)]
pub fn push_u64(out: &mut Vec<u8>, number: u64) {
    if number < EIGHT_DIGITS {
        return push_short(out, number);
    }
    let high = number / EIGHT_DIGITS;
    if high < EIGHT_DIGITS {
        push_short(out, high);
    } else {
        push_short(out, high / EIGHT_DIGITS);
        out.extend_from_slice(&eight_digits(high % EIGHT_DIGITS));
    }
    out.extend_from_slice(&eight_digits(number % EIGHT_DIGITS));
}

#[inline(always)]
pub fn push_i64(out: &mut Vec<u8>, number: i64) {
    push_prefix(out, b"-", usize::from(number < 0));
    push_u64(out, number.unsigned_abs());
}

/// Appends a point and eight digits without their trailing zeros, or nothing for zero.
#[inline(always)]
fn push_fraction(out: &mut Vec<u8>, fraction: u64) {
    let digits = spread_digits(fraction);
    push_prefix(out, b".", usize::from(fraction != 0));
    push_prefix(out, &(digits | ZEROS).to_le_bytes(), 8 - (digits.leading_zeros() / 8) as usize);
}

/// The shortest digits that read back as the same float: `1`, `0.25`, `1e+21`, `1e-11`, `nan`, `-inf`.
#[inline(always)]
pub fn push_float<F: zmij::Float + Into<f64>>(out: &mut Vec<u8>, value: F) {
    let wide: f64 = value.into();
    // No two decimals of up to 15 digits share a double, so one that reads back is the shortest.
    if size_of::<F>() == 8 && wide.abs() < 1e9 {
        let millionths = (wide.abs() * 1e6 + 0.5) as i64;
        if millionths as f64 / 1e6 == wide.abs() {
            push_prefix(out, b"-", usize::from(wide.is_sign_negative()));
            push_u64(out, millionths as u64 / 1_000_000);
            return push_fraction(out, millionths as u64 % 1_000_000 * 100);
        }
    }
    push_any_float(out, value);
}

fn push_any_float<F: zmij::Float + Into<f64>>(out: &mut Vec<u8>, value: F) {
    let wide: f64 = value.into();
    if !wide.is_finite() {
        return out.extend_from_slice(special_name(wide.is_nan(), wide < 0.0));
    }
    let mut buffer = zmij::Buffer::new();
    let text = buffer.format_finite(value).as_bytes();
    if (1e-4..1e12).contains(&wide.abs()) || wide == 0.0 {
        return out.extend_from_slice(text.strip_suffix(b".0").unwrap_or(text));
    }
    let number = Digits::parse(text).expect("a finite float prints as a number");
    let (mut digits, power) = number.significant();
    push_prefix(out, b"-", usize::from(number.negative));
    let plain = (-9..=21).contains(&power);
    let whole_digits = if plain { power } else { 1 };
    push_prefix(out, b"0", usize::from(whole_digits <= 0));
    out.extend((0..whole_digits).map(|_| digits.next().unwrap_or(b'0')));
    push_prefix(out, b".", usize::from(digits.clone().next().is_some()));
    out.extend((whole_digits..0).map(|_| b'0').chain(digits));
    if !plain {
        push_prefix(out, b"e+", 1 + usize::from(power > 0));
        push_i64(out, power - 1);
    }
}

fn special_name(nan: bool, negative: bool) -> &'static [u8] {
    match (nan, negative) {
        (true, _) => b"nan",
        (_, true) => b"-inf",
        _ => b"inf",
    }
}

/// A Decimal's stored integer, with no trailing zeros: `12.5`, `3`, `inf`.
#[inline]
pub fn push_decimal(out: &mut Vec<u8>, value: i128, scale: u8) {
    let magnitude = value.unsigned_abs();
    if magnitude >= DECIMAL_INF as u128 {
        return out.extend_from_slice(special_name(value == DECIMAL_NAN, value < 0));
    }
    push_prefix(out, b"-", usize::from(value < 0));
    if let (Ok(small), 0..=8) = (u64::try_from(magnitude), scale) {
        const POWERS: [u64; 9] = [1, 10, 100, 1_000, 10_000, 100_000, 1_000_000, 10_000_000, EIGHT_DIGITS];
        let one = POWERS[usize::from(scale)];
        push_u64(out, small / one);
        return push_fraction(out, small % one * POWERS[8 - usize::from(scale)]);
    }
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(magnitude).as_bytes();
    let (whole, fraction) = digits.split_at(digits.len().saturating_sub(scale.into()));
    out.extend_from_slice(if whole.is_empty() { b"0" } else { whole });
    if let Some(last) = fraction.iter().rposition(|&digit| digit != b'0') {
        out.push(b'.');
        out.resize(out.len() + usize::from(scale) - fraction.len(), b'0');
        out.extend_from_slice(&fraction[..=last]);
    }
}

/// `2024-05-06`
#[inline(always)]
pub fn push_date(out: &mut Vec<u8>, days: i32) {
    let (year, month, day) = civil_from_days(days);
    if !(1..=9999).contains(&year) {
        push_prefix(out, b"-", usize::from(year < 0));
        if year.abs() > 9999 {
            push_u64(out, u64::from(year.unsigned_abs() / 10_000));
        }
    }
    let [a, b, c, d, e, f, g, h] = eight_digits(u64::from(year.unsigned_abs() % 10_000 * 10_000 + month * 100 + day));
    out.extend_from_slice(&[a, b, c, d, b'-', e, f, b'-', g, h]);
}

/// `2024-05-06T07:08:09`, with no zone.
#[inline(always)]
pub fn push_datetime(out: &mut Vec<u8>, seconds: i64) {
    push_date(out, seconds.div_euclid(SECONDS_PER_DAY) as i32);
    let second = seconds.rem_euclid(SECONDS_PER_DAY) as u32;
    let [_, _, a, b, c, d, e, f] =
        eight_digits(u64::from(second / 3600 * 10_000 + second / 60 % 60 * 100 + second % 60));
    out.extend_from_slice(&[b'T', a, b, b':', c, d, b':', e, f]);
}

/// `2024-05-06T07:08:09.000000`, with no zone.
#[inline(always)]
pub fn push_timestamp(out: &mut Vec<u8>, micros: i64) {
    push_datetime(out, micros.div_euclid(MICROS_PER_SECOND));
    let [_, _, a, b, c, d, e, f] = eight_digits(micros.rem_euclid(MICROS_PER_SECOND) as u64);
    out.extend_from_slice(&[b'.', a, b, c, d, e, f]);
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
    out.extend_from_slice(if micros < 0 { b"-P" } else { b"P" });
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
    out.extend_from_slice(uuid::Uuid::from_bytes_ref(bytes).hyphenated().encode_lower(&mut [0; 36]).as_bytes());
}
