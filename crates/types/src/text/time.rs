//! The calendar, time zones, and ISO 8601 times and intervals read from text.
//!
//! The calendar is Gregorian throughout. As in YQL there is no year 0: the year before 1 is -1.

use super::Invalid;
use super::number::{split_digits, split_sign};
use chrono::{DateTime, Offset, TimeZone};
use chrono_tz::Tz;

pub const SECONDS_PER_DAY: i64 = 86_400;
pub const MICROS_PER_SECOND: i64 = 1_000_000;
pub const MICROS_PER_DAY: i64 = SECONDS_PER_DAY * MICROS_PER_SECOND;

/// Days in 400 years, after which the calendar repeats.
const DAYS_PER_ERA: u64 = 146_097;
/// Counting from this many eras before year 0 keeps every 32-bit day number positive.
const ERAS_BACK: i64 = 15_000;
/// Days from the first of March of that year to 1970-01-01.
const EPOCH_DAY: i64 = 719_468 + ERAS_BACK * DAYS_PER_ERA as i64;

/// Days since 1970-01-01, if the date exists and its year has at most six digits.
#[inline]
pub fn days_from_civil(year: i32, month: u32, day: u32) -> Option<i32> {
    if year == 0 || year.unsigned_abs() > 999_999 || !(1..=12).contains(&month) || day == 0 {
        return None;
    }
    let year = (i64::from(year + i32::from(year < 0)) + ERAS_BACK * 400) as u32;
    if day > [31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31][month as usize - 1] {
        let leap = year.is_multiple_of(4) && (!year.is_multiple_of(100) || year.is_multiple_of(400));
        if !(leap && month == 2 && day == 29) {
            return None;
        }
    }
    // Years start in March here, which puts the leap day last.
    let year = year - u32::from(month < 3);
    let day_of_year = [306, 337, 0, 31, 61, 92, 122, 153, 184, 214, 245, 275][month as usize - 1] + day - 1;
    let days = i64::from(year) * 365 + i64::from(year / 4 - year / 100 + year / 400 + day_of_year);
    Some((days - EPOCH_DAY) as i32)
}

/// The year, month and day of a day number.
#[inline]
pub fn civil_from_days(days: i32) -> (i32, u32, u32) {
    let quarter_days = 4 * (i64::from(days) + EPOCH_DAY) as u64 + 3;
    let century = quarter_days / DAYS_PER_ERA;
    let in_century = (quarter_days % DAYS_PER_ERA) as u32 | 3;
    let day_of_year = in_century % 1461 / 4;
    let months_from_march = (5 * day_of_year + 2) / 153;
    let day = day_of_year - (153 * months_from_march + 2) / 5 + 1;
    let next_year = u32::from(months_from_march >= 10);
    let year = (century as i64 * 100 + i64::from(in_century / 1461 + next_year) - ERAS_BACK * 400) as i32;
    (year - i32::from(year <= 0), months_from_march + 3 - 12 * next_year, day)
}

/// A date, perhaps with a time of day and an offset from UTC, as written.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Moment {
    pub days: i32,
    /// Microseconds since midnight.
    pub time_of_day: Option<i64>,
    /// Seconds east of UTC.
    pub offset: Option<i32>,
}

impl Moment {
    /// Microseconds since 1970 in UTC, which is also the zone of a moment that names none.
    pub fn micros(&self) -> Result<i64, Invalid> {
        let within_day = self.time_of_day.unwrap_or(0) - i64::from(self.offset.unwrap_or(0)) * MICROS_PER_SECOND;
        let micros = i128::from(self.days) * i128::from(MICROS_PER_DAY) + i128::from(within_day);
        micros.try_into().map_err(|_| Invalid::OutOfRange)
    }
}

/// Reads `[-]Y-M-D`, then optionally `T` or a space and `hh:mm[:ss[.fraction]]`, then optionally `Z` or
/// `±hh[[:]mm]`. The compact `YYYYMMDD` and `hhmm[ss]` also pass. Digits below a microsecond are cut.
pub fn parse_moment(text: &[u8]) -> Option<Moment> {
    let (negative, text) = split_sign(text);
    let mut text = Cursor(text);
    let (year, month, day) = match split_digits(text.0).0.len() {
        8 if !negative => (text.number(4, 4)?, text.number(2, 2)?, text.number(2, 2)?),
        _ => (text.number(1, 6)?, text.after(b'-')?.number(1, 2)?, text.after(b'-')?.number(1, 2)?),
    };
    let days = days_from_civil(if negative { -(year as i32) } else { year as i32 }, month, day)?;
    let time_of_day = match text.0 {
        [b'T' | b't' | b' ', rest @ ..] => {
            text.0 = rest;
            Some(text.time_of_day()?)
        }
        _ => None,
    };
    let offset = match text.0 {
        [] => None,
        [b'Z' | b'z'] => Some(0),
        [sign @ (b'+' | b'-'), rest @ ..] if time_of_day.is_some() => {
            text.0 = rest;
            let hours = text.number(2, 2)?;
            let minutes = if text.eat(b':') || !text.0.is_empty() { text.number(2, 2)? } else { 0 };
            if !text.0.is_empty() || hours > 23 || minutes > 59 {
                return None;
            }
            Some((hours * 3600 + minutes * 60) as i32 * if *sign == b'-' { -1 } else { 1 })
        }
        _ => return None,
    };
    Some(Moment { days, time_of_day, offset })
}

/// Reads `[-]P[nW][nD][T[nH][nM][n[.fraction]S]]` as microseconds.
pub fn parse_interval(text: &[u8]) -> Option<i128> {
    let (negative, text) = split_sign(text);
    let mut text = Cursor(text.strip_prefix(b"P")?);
    let mut units = &[(b'W', 7 * SECONDS_PER_DAY), (b'D', SECONDS_PER_DAY)][..];
    let (mut micros, mut in_time) = (0, false);
    loop {
        if !in_time && text.eat(b'T') {
            (units, in_time) = (&[(b'H', 3600), (b'M', 60), (b'S', 1)], true);
        }
        let (digits, rest) = split_digits(text.0);
        let count: u64 = str::from_utf8(digits).ok()?.parse().ok()?;
        text.0 = rest;
        let fraction = if text.eat(b'.') { Some(text.fraction()?) } else { None };
        let unit = units.iter().position(|(letter, _)| text.eat(*letter))?;
        if fraction.is_some() && units[unit].0 != b'S' {
            return None;
        }
        micros += i128::from(count) * i128::from(units[unit].1 * MICROS_PER_SECOND) + i128::from(fraction.unwrap_or(0));
        units = &units[unit + 1..];
        if text.0.is_empty() {
            return Some(if negative { -micros } else { micros });
        }
    }
}

/// An IANA zone such as `Europe/Oslo`.
pub fn parse_zone(name: &[u8]) -> Option<Tz> {
    str::from_utf8(name).ok()?.parse().ok()
}

/// The instant at which clocks in `zone` show `local_micros`: the earlier one if they show it twice,
/// and none if they skip it.
pub fn local_to_utc(zone: Tz, local_micros: i64) -> Option<i64> {
    let local = DateTime::from_timestamp_micros(local_micros)?.naive_utc();
    Some(zone.from_local_datetime(&local).earliest()?.timestamp_micros())
}

/// As [`local_to_utc`], but a time that the clocks skipped is read with the offset of the day before.
pub fn any_local_to_utc(zone: Tz, local_micros: i64) -> Option<i64> {
    let by_day_before = || Some(local_to_utc(zone, local_micros.checked_sub(MICROS_PER_DAY)?)? + MICROS_PER_DAY);
    local_to_utc(zone, local_micros).or_else(by_day_before)
}

/// What a TzDate holds: the UTC day in which its midnight falls. A day that shares that with the next one has none.
pub fn zoned_day(zone: Tz, midnight_micros: i64) -> Option<i64> {
    let day_of = |midnight| Some(any_local_to_utc(zone, midnight)?.div_euclid(MICROS_PER_DAY));
    day_of(midnight_micros).filter(|&day| day_of(midnight_micros + MICROS_PER_DAY) != Some(day))
}

/// What clocks in `zone` show at an instant.
pub fn utc_to_local(zone: Tz, utc_micros: i64) -> i64 {
    let offset = DateTime::from_timestamp_micros(utc_micros)
        .map_or(0, |instant| zone.offset_from_utc_datetime(&instant.naive_utc()).fix().local_minus_utc());
    utc_micros + i64::from(offset) * MICROS_PER_SECOND
}

struct Cursor<'a>(&'a [u8]);

impl Cursor<'_> {
    fn eat(&mut self, byte: u8) -> bool {
        let found = self.0.first() == Some(&byte);
        self.0 = &self.0[usize::from(found)..];
        found
    }

    fn after(&mut self, byte: u8) -> Option<&mut Self> {
        self.eat(byte).then_some(self)
    }

    fn number(&mut self, min_digits: usize, max_digits: usize) -> Option<u32> {
        let count = self.0.iter().take(max_digits).take_while(|byte| byte.is_ascii_digit()).count();
        let (digits, rest) = self.0.split_at(count);
        self.0 = rest;
        (count >= min_digits).then(|| digits.iter().fold(0, |number, digit| number * 10 + u32::from(digit - b'0')))
    }

    fn fraction(&mut self) -> Option<i64> {
        let before = self.0.len();
        let micros = self.number(1, 6)? * 10u32.pow(6 - (before - self.0.len()) as u32);
        self.0 = split_digits(self.0).1;
        Some(micros.into())
    }

    fn time_of_day(&mut self) -> Option<i64> {
        let compact = matches!(split_digits(self.0).0.len(), 4 | 6);
        let hour = self.number(1, 2)?;
        let minute = if compact || self.eat(b':') { self.number(2, 2)? } else { return None };
        let has_seconds = if compact { self.0.first().is_some_and(u8::is_ascii_digit) } else { self.eat(b':') };
        let second = if has_seconds { self.number(2, 2)? } else { 0 };
        let fraction = if has_seconds && (self.eat(b'.') || self.eat(b',')) { self.fraction()? } else { 0 };
        (hour < 24 && minute < 60 && second < 60)
            .then(|| i64::from(hour * 3600 + minute * 60 + second) * MICROS_PER_SECOND + fraction)
    }
}
