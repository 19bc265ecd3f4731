//! The spellings that programs write, read eight bytes at a time. `None` only means "ask the fallback".
//!
//! A cell's kind is not looked at: one that needs unescaping has a quote or a backslash, which no number has.

use crate::input::cell::Cell;
use crate::scan::window;
use weir_types::text::{SECONDS_PER_DAY, days_from_civil};

const fn each_byte(byte: u8) -> u64 {
    u64::from_le_bytes([byte; 8])
}

const POWERS: [u128; 39] = {
    let mut powers = [1; 39];
    let mut index = 1;
    while index < powers.len() {
        powers[index] = powers[index - 1] * 10;
        index += 1;
    }
    powers
};

const FLOAT_POWERS: [f64; 16] = [1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15];

#[inline(always)]
fn word(data: &[u8], at: usize) -> u64 {
    u64::from_le_bytes(*window(data, at))
}

/// The top bit of each byte that is above 9. Bits after the first may be wrong.
#[inline(always)]
fn above_nine(values: u64) -> u64 {
    (values.wrapping_add(each_byte(0x76)) | values) & each_byte(0x80)
}

/// The number that the first `count` bytes of `text` spell, for a count of 1 to 8.
#[inline(always)]
fn word_digits(text: u64, count: usize) -> Option<u64> {
    let values = (text ^ each_byte(b'0')) << (64 - 8 * count);
    let twos = (values.wrapping_mul(1 + (10 << 8)) >> 8) & 0x00FF_00FF_00FF_00FF;
    let fours = (twos.wrapping_mul(1 + (100 << 16)) >> 16) & 0x0000_FFFF_0000_FFFF;
    (above_nine(values) == 0).then_some(fours.wrapping_mul(1 + (10_000 << 32)) >> 32)
}

#[inline(always)]
pub(crate) fn digits(data: &[u8], start: usize, len: usize) -> Option<u64> {
    let part = |at, count| word_digits(word(data, start + at), count);
    if len.wrapping_sub(1) < 8 {
        part(0, len)
    } else if (9..=16).contains(&len) {
        Some(part(0, len - 8)? * 100_000_000 + part(len - 8, 8)?)
    } else if (17..=20).contains(&len) {
        let low = part(len - 16, 8)? * 100_000_000 + part(len - 8, 8)?;
        part(0, len - 16)?.checked_mul(POWERS[16] as u64)?.checked_add(low)
    } else {
        None
    }
}

/// Whether there is a minus, and the start and length of what follows. An empty cell gives a huge length.
#[inline(always)]
fn unsigned(data: &[u8], cell: Cell) -> (bool, usize, usize) {
    let negative = data[cell.start()] == b'-';
    (negative, cell.start() + usize::from(negative), cell.len().wrapping_sub(negative.into()))
}

#[inline(always)]
pub(crate) fn integer(data: &[u8], cell: Cell) -> Option<i64> {
    let (negative, start, len) = unsigned(data, cell);
    let magnitude = i64::try_from(digits(data, start, len)?).ok()?;
    Some(std::hint::select_unpredictable(negative, -magnitude, magnitude))
}

#[inline(always)]
pub(crate) fn boolean(data: &[u8], cell: Cell) -> Option<u8> {
    let len = cell.len();
    let text = word(data, cell.start()) & ((1 << (8 * len.min(6))) - 1);
    let is = |spelling: &[u8; 8], count| (text == u64::from_le_bytes(*spelling)) & (len == count);
    let yes = is(b"true\0\0\0\0", 4) | is(b"True\0\0\0\0", 4) | is(b"1\0\0\0\0\0\0\0", 1);
    let no = is(b"false\0\0\0", 5) | is(b"False\0\0\0", 5) | is(b"0\0\0\0\0\0\0\0", 1);
    (u8::from(yes) + u8::from(no) == 1).then_some(yes.into())
}

/// Reads numbers of up to 15 digits with no exponent. Those digits and any power of ten up to 10^15 are exact
/// in a double, so one division gives the nearest value.
pub(crate) struct ShortDecimals {
    pub point: u8,
    /// Whether a number such as `1.234` was read.
    pub could_be_thousands: bool,
}

impl ShortDecimals {
    /// The sign, the digits as an integer, and how many of them follow the point.
    #[inline(always)]
    pub fn read(&mut self, data: &[u8], cell: Cell) -> Option<(bool, u64, usize)> {
        let (negative, start, len) = unsigned(data, cell);
        if len.wrapping_sub(1) >= 15 {
            return None;
        }
        let text = word(data, start);
        let mut whole = (above_nine(text ^ each_byte(b'0')).trailing_zeros() / 8) as usize;
        if whole == 8 {
            whole += (above_nine(word(data, start + 8) ^ each_byte(b'0')).trailing_zeros() / 8) as usize;
        }
        if whole >= len {
            return Some((negative, digits(data, start, len)?, 0));
        }
        if data[start + whole] != self.point || whole == 0 {
            return None;
        }
        let fraction = len - whole - 1;
        self.could_be_thousands |= (fraction == 3) & (whole <= 3) & (text as u8 != b'0');
        let number = if len <= 8 {
            let before_point = (1 << (8 * whole)) - 1;
            word_digits(text & before_point | (text >> 8) & !before_point, len - 1)?
        } else {
            digits(data, start, whole)? * POWERS[fraction] as u64 + digits(data, start + whole + 1, fraction)?
        };
        Some((negative, number, fraction))
    }

    #[inline(always)]
    pub fn double(&mut self, data: &[u8], cell: Cell) -> Option<f64> {
        let (negative, number, fraction) = self.read(data, cell)?;
        Some(f64::from_bits((number as i64 as f64 / FLOAT_POWERS[fraction]).to_bits() | u64::from(negative) << 63))
    }

    #[inline(always)]
    pub fn float(&mut self, data: &[u8], cell: Cell) -> Option<f32> {
        let (negative, number, fraction) = self.read(data, cell)?;
        let exact = number < 1 << f32::MANTISSA_DIGITS && fraction <= 10;
        let magnitude = number as i32 as f32 / FLOAT_POWERS[fraction] as f32;
        exact.then_some(f32::from_bits(magnitude.to_bits() | u32::from(negative) << 31))
    }

    /// A Decimal's stored integer, if its magnitude is below `limit`.
    #[inline(always)]
    pub fn decimal(&mut self, data: &[u8], cell: Cell, scale: u8, limit: u128) -> Option<i128> {
        let (negative, number, fraction) = self.read(data, cell)?;
        let factor = u64::try_from(*POWERS.get(usize::from(scale).checked_sub(fraction)?)?).ok()?;
        let magnitude = u128::from(number) * u128::from(factor);
        (magnitude < limit).then(|| if negative { -(magnitude as i128) } else { magnitude as i128 })
    }
}

/// A float with many digits or an exponent.
#[inline(never)]
pub(crate) fn long_float<F: fast_float2::FastFloat + Into<f64>>(data: &[u8], cell: Cell) -> Option<F> {
    fast_float2::parse(cell.raw(data)).ok().filter(|&value: &F| value.into().is_finite())
}

/// Matches eight bytes against a pattern in which `0` is any digit. In the result, each byte holds the
/// two-digit number that starts there.
#[inline(always)]
fn digit_pairs(text: u64, pattern: &[u8; 8]) -> Option<[u8; 8]> {
    let fixed = u64::from_le_bytes(pattern.map(|byte| if byte == b'0' { 0 } else { 0xFF }));
    let values = text ^ u64::from_le_bytes(*pattern);
    (above_nine(values) | values & fixed == 0).then(|| (values * 10 + (values >> 8)).to_le_bytes())
}

#[inline(always)]
fn days(data: &[u8], start: usize) -> Option<i32> {
    let [century, _, year, _, _, month, ..] = digit_pairs(word(data, start), b"0000-00-")?;
    let [.., day, _] = digit_pairs(word(data, start + 2), b"00-00-00")?;
    days_from_civil(i32::from(century) * 100 + i32::from(year), month.into(), day.into())
}

/// `YYYY-MM-DD`
#[inline(always)]
pub(crate) fn date(data: &[u8], cell: Cell) -> Option<i32> {
    if cell.len() == 10 { days(data, cell.start()) } else { None }
}

/// `YYYY-MM-DD hh:mm:ss[.ffffff][zone]` as seconds and microseconds. With no zone, only if `utc` is meant.
#[inline(always)]
pub(crate) fn instant(data: &[u8], cell: Cell, utc: bool) -> Option<(i64, i64)> {
    let (start, len) = (cell.start(), cell.len());
    if len < 19 || !matches!(data[start + 10], b'T' | b' ') {
        return None;
    }
    let [hour, _, _, minute, _, _, second, _] = digit_pairs(word(data, start + 11), b"00:00:00")?;
    if hour > 23 || minute > 59 || second > 59 {
        return None;
    }
    let time_of_day = i64::from(hour) * 3600 + i64::from(minute) * 60 + i64::from(second);
    let seconds = i64::from(days(data, start)?) * SECONDS_PER_DAY + time_of_day;
    let (mut used, mut micros) = (19, 0);
    if len > 20 && data[start + 19] == b'.' {
        let text = word(data, start + 20);
        let count = ((above_nine(text ^ each_byte(b'0')).trailing_zeros() / 8) as usize).min(len - 20);
        if !(1..=6).contains(&count) {
            return None;
        }
        (used, micros) = (20 + count, (word_digits(text, count)? * POWERS[6 - count] as u64) as i64);
    }
    let in_utc = match &data[start + used..start + len] {
        [] => utc,
        b"Z" | b"+00" | b"+00:00" => true,
        _ => false,
    };
    in_utc.then_some((seconds, micros))
}

/// A time as a count of its steps. Five digits may be a spreadsheet's date, and eight may be `YYYYMMDD`.
#[inline(never)]
pub(crate) fn time_count(data: &[u8], cell: Cell) -> Option<i64> {
    if matches!(cell.len(), 5 | 8) { None } else { integer(data, cell) }
}
