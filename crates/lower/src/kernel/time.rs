//! Kernels on dates and times. Each reads a time as it shows on the clock of its zone, or in UTC.

use super::cast::{from_counts, with_zones};
use super::{Call, Datum, nested, time_text};
use arrow::array::{Array, ArrayRef, Int64Array, StringViewArray, UInt8Array};
use arrow::datatypes::Int64Type;
use chrono_tz::Tz;
use std::sync::Arc;
use weir_types::text::{self, MICROS_PER_DAY as DAY, MICROS_PER_SECOND as SECOND, civil_from_days, days_from_civil};
use weir_types::{Result, YqlType};
use weir_yql::{Period, TimeFn, TimePart, TypeClass};

#[rustfmt::skip]
pub const MONTHS: [&str; 12] = [
    "January", "February", "March", "April", "May", "June", "July", "August", "September", "October", "November", "December",
];
const WEEKDAYS: [&str; 7] = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"];

/// What a clock shows, and where the clock is; no zone is UTC.
#[derive(Clone, Copy)]
pub struct Local {
    pub micros: i64,
    pub zone: Option<Tz>,
    /// How far the clock is ahead of UTC, if it was read from an instant. It settles a time that a clock shows twice.
    pub offset: Option<i64>,
}

impl Local {
    pub fn utc(micros: i64) -> Self {
        Self { micros, zone: None, offset: Some(0) }
    }

    fn days(self) -> i32 {
        self.micros.div_euclid(DAY) as i32
    }

    pub fn time_of_day(self) -> i64 {
        self.micros.rem_euclid(DAY)
    }

    #[inline]
    pub fn date(self) -> (i32, u32, u32) {
        civil_from_days(self.days())
    }

    /// From 0, which is Monday.
    fn weekday(self) -> i32 {
        (self.days() + 3).rem_euclid(7)
    }

    fn at(self, days: i32, time_of_day: i64) -> Option<Self> {
        Some(Self { micros: i64::from(days).checked_mul(DAY)?.checked_add(time_of_day)?, ..self })
    }

    #[inline]
    pub fn instant(self) -> Option<i64> {
        let Some(zone) = self.zone else { return Some(self.micros) };
        let same_offset =
            self.offset.map(|offset| self.micros - offset).filter(|utc| text::utc_to_local(zone, *utc) == self.micros);
        same_offset.or_else(|| text::any_local_to_utc(zone, self.micros))
    }

    pub fn zone_name(self) -> &'static str {
        self.zone.map_or("GMT", Tz::name)
    }

    #[inline(always)]
    fn part(self, part: TimePart) -> Option<i64> {
        let day_of_year = |time: Self| Some(time.days() - days_from_civil(time.date().0, 1, 1)?);
        Some(match part {
            TimePart::Year => self.date().0.into(),
            TimePart::Month => self.date().1.into(),
            TimePart::DayOfMonth => self.date().2.into(),
            TimePart::DayOfYear => (day_of_year(self)? + 1).into(),
            TimePart::DayOfWeek => (self.weekday() + 1).into(),
            TimePart::WeekOfYear => ((day_of_year(self)? - self.weekday() + 6) / 7 + 1).into(),
            TimePart::IsoWeek => (day_of_year(self.at(self.days() - self.weekday() + 3, 0)?)? / 7 + 1).into(),
            TimePart::Hour => self.time_of_day() / (3600 * SECOND),
            TimePart::Minute => self.time_of_day() / (60 * SECOND) % 60,
            TimePart::Second => self.time_of_day() / SECOND % 60,
            TimePart::Millisecond => self.time_of_day() % SECOND / 1000,
            TimePart::Microsecond => self.time_of_day() % SECOND,
        })
    }

    #[inline(always)]
    fn start_of(self, period: Period) -> Option<Self> {
        let days = match period {
            Period::Day => self.days(),
            Period::Week => self.days() - self.weekday(),
            Period::Months(months) => {
                let (year, month, _) = self.date();
                days_from_civil(year, month - (month - 1) % months, 1)?
            }
        };
        Self { offset: None, ..self }.at(days, 0)
    }

    /// On the clock. If that skipped the time, it is the first one after the gap.
    fn back_by(self, micros: i64) -> Option<Self> {
        let mut start = Self { micros: self.micros - micros, ..self };
        if let Some(zone) = self.zone
            && text::utc_to_local(zone, start.instant()?) != start.micros
        {
            let (mut before, mut after) = (start.instant()? - DAY, start.instant()?);
            while after - before > 1 {
                let middle = before.midpoint(after);
                *if text::utc_to_local(zone, middle) < start.micros { &mut before } else { &mut after } = middle;
            }
            start.micros = text::utc_to_local(zone, after);
        }
        Some(start)
    }

    fn shift(self, months: i64) -> Option<Self> {
        // There is no year 0.
        let (year, month, day) = self.date();
        let total = i64::from(year + i32::from(year < 0)) * 12 + i64::from(month - 1) + months;
        let (year, month) = (i32::try_from(total.div_euclid(12)).ok()?, total.rem_euclid(12) as u32 + 1);
        let days =
            (day.min(28)..=day).rev().find_map(|day| days_from_civil(year - i32::from(year <= 0), month, day))?;
        self.at(days, self.time_of_day())
    }
}

/// Reads the rows of a time of any type.
pub fn locals(times: &Datum, ty: &YqlType) -> Result<impl FnMut(usize) -> Option<Local> + use<>> {
    let (counts, unit) = (times.integers()?, ty.unit_micros().unwrap_or(1));
    let zones = ty.is_zoned().then(|| nested::member(&times.array, 1)).transpose()?;
    let (zones, mut last) = (zones.map(|array| Datum { array, ..*times }.bytes()), Tz::GMT);
    Ok(move |row| {
        let micros = counts.get(row)?.checked_mul(unit)?;
        let Some(zones) = &zones else { return Some(Local::utc(micros)) };
        if zones.get(row)? != last.name().as_bytes() {
            last = text::parse_zone(zones.get(row)?)?;
        }
        if unit == DAY {
            // A TzDate holds the UTC day in which its midnight falls.
            let midnight = text::utc_to_local(last, micros + DAY - 1).div_euclid(DAY) * DAY;
            return Some(Local { micros: midnight, zone: Some(last), offset: None });
        }
        let local = text::utc_to_local(last, micros);
        Some(Local { micros: local, zone: Some(last), offset: Some(local - micros) })
    })
}

/// Times as an array of `ty`. A TzDate is the day on the clock, and a Date the day in UTC.
pub fn from_locals(rows: usize, ty: &YqlType, mut row: impl FnMut(usize) -> Option<Local>) -> Result<ArrayRef> {
    let unit = ty.unit_micros().unwrap_or(1);
    let count = |time: Local| match (unit, ty.is_zoned()) {
        (1, _) => time.instant(),
        (DAY, false) => Some(time.instant()?.div_euclid(DAY)),
        (DAY, true) => text::zoned_day(time.zone.unwrap_or(Tz::GMT), time.start_of(Period::Day)?.micros),
        _ => Some(time.instant()?.div_euclid(SECOND)),
    };

    if !ty.is_zoned() {
        return from_counts(&super::datum::collect(rows, |index| count(row(index)?)), ty);
    }
    let (counts, zones): (Vec<_>, Vec<_>) =
        (0..rows).map(row).map(|time| (time.and_then(count), time.map(Local::zone_name))).unzip();
    with_zones(&Int64Array::from(counts), ty, Arc::new(StringViewArray::from(zones)))
}

/// A number for each time of the first argument, as the result's type. It exists for every time that is not NULL.
#[inline(always)]
fn count_each(call: &Call, count: impl Fn(Local) -> Option<i64>) -> Result<ArrayRef> {
    let ty = call.arg_type(0);
    if ty.is_zoned() {
        let mut times = locals(&call.args[0], ty)?;
        return call.each_integer(|row| count(times(row)?));
    }
    let (counts, unit) = (super::datum::counts(&call.array(0)?)?, ty.unit_micros().unwrap_or(1));
    from_counts(&counts.unary(|own| count(Local::utc(own.wrapping_mul(unit))).unwrap_or(i64::MIN)), call.ty)
}

/// The days since 1970 of times with no zone. What lies under a NULL may be anything, and counts as some day.
pub fn days(times: &Int64Array, ty: &YqlType) -> Vec<i32> {
    let counts = times.values().iter();
    match ty.unit_micros() {
        Some(DAY) => counts.map(|days| *days as i32).collect(),
        // In 32 bits, the division is done for several rows at once.
        Some(SECOND) if !ty.is_wide() => counts.map(|seconds| (*seconds as u32 / 86_400) as i32).collect(),
        Some(SECOND) => counts.map(|seconds| seconds.div_euclid(86_400) as i32).collect(),
        _ if !ty.is_wide() => counts.map(|micros| (*micros as u64 / DAY as u64) as i32).collect(),
        _ => counts.map(|micros| micros.div_euclid(DAY) as i32).collect(),
    }
}

/// `value` of each day. Where the days are close together, as they mostly are, it is computed once for each.
#[inline(always)]
pub fn by_day<T: Copy>(days: &[i32], value: impl Fn(Local) -> T) -> Vec<T> {
    let of = |day: i32| value(Local::utc(i64::from(day).wrapping_mul(DAY)));
    let (first, last) = days.iter().fold((i32::MAX, i32::MIN), |(first, last), day| (first.min(*day), last.max(*day)));
    if last.abs_diff(first) as usize >= days.len() / 2 {
        return days.iter().map(|day| of(*day)).collect();
    }
    let values: Vec<_> = (first..=last).map(of).collect();
    days.iter().map(|day| values[(day - first) as usize]).collect()
}

/// As [`count_each`], for a number that depends only on the date.
#[inline(always)]
fn count_days(call: &Call, count: impl Fn(Local) -> Option<i64>) -> Result<ArrayRef> {
    if call.arg_type(0).is_zoned() {
        return count_each(call, count);
    }
    let times = super::datum::counts(&call.array(0)?)?;
    let (days, nulls) = (days(&times, call.arg_type(0)), times.nulls().cloned());
    if *call.ty == YqlType::Uint8 {
        return Ok(Arc::new(UInt8Array::new(by_day(&days, |day| count(day).unwrap_or(0) as u8).into(), nulls)));
    }
    from_counts(&Int64Array::new(by_day(&days, |day| count(day).unwrap_or(i64::MIN)).into(), nulls), call.ty)
}

pub fn make(array: &ArrayRef, from: &YqlType, to: &YqlType) -> Result<ArrayRef> {
    match from.is_zoned() {
        true => from_locals(array.len(), to, locals(&Datum::rows(array.clone()), from)?),
        false => super::cast(array, from, to),
    }
}

pub fn run(call: &Call, function: TimeFn) -> Result<ArrayRef> {
    let times = || locals(&call.args[0], call.arg_type(0));
    let name = |name: fn(Local) -> &'static str| {
        times().and_then(|mut times| call.each_slice(|row| Some(name(times(row)?).as_bytes())))
    };
    let with_number = |change: &dyn Fn(Local, i64) -> Option<Local>| {
        let (mut times, numbers) = (times()?, call.args[1].integers()?);
        from_locals(call.rows, call.ty, |row| change(times(row)?, numbers.get(row)?))
    };
    let counts = || Ok::<_, weir_types::Error>(Datum::rows(call.array(0)?).integers()?.array);
    match function {
        TimeFn::Make => make(&call.array(0)?, call.arg_type(0), call.ty),
        TimeFn::AddTimezone => {
            let names = call.args[1].bytes();
            let zone = |row| Some(text::parse_zone(names.get(row)?)?.name());
            let first = zone(0);
            let zones = (0..call.rows).map(|row| if call.args[1].is_scalar { first } else { zone(row) });
            with_zones(&counts()?, call.ty, Arc::new(zones.collect::<StringViewArray>()))
        }
        TimeFn::Get(part) => {
            // A loop for each part of the clock, so that it computes nothing else.
            macro_rules! by_part {
                ($($part:ident)+) => { match part { $(TimePart::$part => count_each(call, |time| time.part(TimePart::$part)),)+ _ => count_days(call, |day| day.part(part)) } };
            }
            by_part!(Hour Minute Second Millisecond Microsecond)
        }
        TimeFn::MonthName => name(|time| MONTHS[time.date().1 as usize - 1]),
        TimeFn::DayName => name(|time| WEEKDAYS[time.weekday() as usize]),
        TimeFn::ZoneName => name(Local::zone_name),
        TimeFn::StartOf(period) if !call.ty.is_zoned() => count_days(call, |day| Some(day.start_of(period)?.micros)),
        TimeFn::StartOf(period) => {
            times().and_then(|mut times| from_locals(call.rows, call.ty, |row| times(row)?.start_of(period)))
        }
        TimeFn::StartOfInterval => with_number(&|time, step| match step.checked_abs()? {
            0 => Some(time),
            step => time.back_by(time.time_of_day() % step),
        }),
        TimeFn::Shift(months) => with_number(&|time, steps| time.shift(steps * i64::from(months))),
        TimeFn::Update => update(call),
        TimeFn::Format => time_text::format(call),
        TimeFn::Parse => time_text::parse(call),
        TimeFn::ParseIso8601 | TimeFn::ParseRfc822 => {
            let (texts, parse) =
                (call.args[0].bytes(), if function == TimeFn::ParseIso8601 { time_text::iso } else { time_text::mail });
            from_locals(call.rows, call.ty, |row| parse(texts.get(row)?).map(Local::utc))
        }
        TimeFn::FromCount(unit) => from_counts(&counts()?.unary(|count| count.saturating_mul(unit)), call.ty),
        TimeFn::ToCount(unit) if call.arg_type(0).unit_micros() == Some(unit) => from_counts(&counts()?, call.ty),
        TimeFn::ToCount(unit) => {
            let (own, is_interval) = (call.arg_type(0).unit_micros().unwrap_or(1), call.arg_type(0).is_interval());
            let convert =
                |count: i64| if is_interval { count / unit } else { count.wrapping_mul(own).div_euclid(unit) };
            from_counts(&counts()?.unary::<_, Int64Type>(convert), call.ty)
        }
    }
}

/// The time with these parts, if there is one: year, month, day, hour, minute, second and microsecond.
#[inline]
pub fn assemble(parts: [i64; 7], zone: Option<Tz>) -> Option<Local> {
    let [year, month, day, hour, minute, second, micros] = parts;
    let in_range =
        [(hour, 24), (minute, 60), (second, 60), (micros, SECOND)].iter().all(|(part, end)| (0..*end).contains(part));
    let days =
        days_from_civil(year.try_into().ok()?, month.try_into().ok()?, day.try_into().ok()?).filter(|_| in_range)?;
    Local { micros: 0, zone, offset: None }.at(days, ((hour * 60 + minute) * 60 + second) * SECOND + micros)
}

fn update(call: &Call) -> Result<ArrayRef> {
    use TimePart::*;
    let (mut times, zones) = (locals(&call.args[0], call.arg_type(0))?, call.args[8].bytes());
    let given = call.args[1..8].iter().map(Datum::integers).collect::<Result<Vec<_>>>()?;
    from_locals(call.rows, call.ty, |row| {
        let (time, mut parts) = (times(row)?, [0; 7]);
        for (index, part) in [Year, Month, DayOfMonth, Hour, Minute, Second, Microsecond].into_iter().enumerate() {
            parts[index] = given[index].get(row).or_else(|| time.part(part))?;
        }
        let new = assemble(parts, zones.get(row).map_or(Some(time.zone), |name| text::parse_zone(name).map(Some))?)?;
        Some(Local { offset: time.offset.filter(|_| new.zone == time.zone), ..new })
    })
}
