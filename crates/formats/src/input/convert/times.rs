//! Dates and times as people and programs write them.

use super::rules::in_range;
use super::{Doubts, Problem, Rules};
use crate::DateOrder;
use crate::input::cell::Kind;
use chrono::{Month, Weekday};
use weir_types::text::{self, MICROS_PER_DAY, MICROS_PER_SECOND, Moment, Value, days_from_civil, parse_moment};
use weir_types::{Result, YqlType, error};

const MICROS_PER_HOUR: i64 = 3600 * MICROS_PER_SECOND;

/// What spreadsheets store for the years 1982 to 2064.
const SERIAL_DATES: std::ops::Range<f64> = 30_000.0..60_000.0;
const BASIC_DATES: std::ops::Range<u32> = 19_000_000..21_000_000;

#[derive(Clone, Copy)]
pub(crate) enum Zone {
    Named(chrono_tz::Tz),
    /// Seconds east of UTC.
    Offset(i32),
}

impl Zone {
    pub fn parse(name: &str) -> Result<Self> {
        let offset = || clock_time(&format!("00:00{name}"))?.offset.map(Self::Offset);
        let named = chrono_tz::TZ_VARIANTS.iter().find(|zone| zone.name().eq_ignore_ascii_case(name));
        named.copied().map(Self::Named).or_else(offset).ok_or_else(|| {
            error!(
                BadRequest,
                "unknown --timezone `{name}`; give a name such as Europe/Oslo or an offset such as +02:00"
            )
        })
    }
}

impl Rules {
    pub(super) fn time(
        &self,
        ty: &YqlType,
        text: &str,
        kind: Kind,
        doubts: &mut Doubts,
    ) -> Result<Value<'static>, Problem> {
        let moment = match self.moment(text) {
            Ok(moment) if kind != Kind::Literal => moment,
            // It is far likelier to be a mistyped YYYYMMDD than a count.
            Err(Problem::Malformed)
                if kind != Kind::Literal && text.parse().is_ok_and(|own| BASIC_DATES.contains(&own)) =>
            {
                return Err(Problem::Malformed);
            }
            Ok(_) | Err(Problem::Malformed) => {
                if let Some(count) = text.parse().ok().filter(|count| SERIAL_DATES.contains(count)) {
                    if count.fract() != 0.0 {
                        return Err(Problem::SerialDate);
                    }
                    let note = || format!("{text} was read as a count from 1970, not as a spreadsheet's serial date");
                    doubts.odd_count.get_or_insert_with(note);
                }
                return self.number(ty, text.as_bytes());
            }
            Err(problem) => return Err(problem),
        };
        let unit = ty.unit_micros().ok_or(Problem::Malformed)?;
        // A date is the same in every zone.
        let micros = if unit == MICROS_PER_DAY { moment.micros()? } else { self.place(moment)? };
        let value = in_range(ty, micros.div_euclid(unit).into())?;
        if micros % unit == 0 || self.allow_rounding { Ok(value) } else { Err(Problem::Inexact) }
    }

    /// Microseconds since 1970, with a moment that names no zone taken to be in the user's.
    pub fn place(&self, moment: Moment) -> Result<i64, Problem> {
        match self.zone.filter(|_| moment.offset.is_none()) {
            None => Ok(moment.micros()?),
            Some(Zone::Offset(offset)) => Ok(Moment { offset: Some(offset), ..moment }.micros()?),
            Some(Zone::Named(zone)) => text::local_to_utc(zone, moment.micros()?).ok_or(Problem::SkippedTime),
        }
    }

    /// Reads ISO 8601, `31/01/2024 8:05 PM`, `2024/01/31`, `Wed, 31 Jan 2024 08:05:00 GMT` and their like.
    pub fn moment(&self, text: &str) -> Result<Moment, Problem> {
        let year_digits = text.trim_start_matches(['-', '+']).bytes().take_while(u8::is_ascii_digit).count();
        if let (4.., Some(moment)) = (year_digits, parse_moment(text.as_bytes())) {
            return Ok(moment);
        }
        let Some(colon) = text.find(':') else {
            return Ok(Moment { days: self.date(text)?, time_of_day: None, offset: None });
        };
        let hour = text[..colon].trim_end_matches(|character: char| character.is_ascii_digit()).len();
        // Web server logs put a colon between the year and the hour.
        let (date, time) = text.split_at(if colon - hour == 4 { colon + 1 } else { hour });
        let days = self.date(date.trim_end_matches(['T', ':']))?;
        Ok(Moment { days, ..clock_time(time).ok_or(Problem::Malformed)? })
    }

    fn date(&self, text: &str) -> Result<i32, Problem> {
        let is_gap = |character: char| character.is_whitespace() || "-/.,年月日".contains(character);
        let mut parts: Vec<_> = text.split(is_gap).filter(|part| !part.is_empty()).take(5).collect();
        if parts.first().is_some_and(|part| part.parse::<Weekday>().is_ok()) {
            parts.remove(0);
        }
        let (&[first, second, third], false) = (&parts[..], text.starts_with('-')) else {
            return Err(Problem::Malformed);
        };
        let number = |part: &str| {
            let digits = ["st", "nd", "rd", "th"].iter().find_map(|suffix| part.strip_suffix(suffix)).unwrap_or(part);
            digits.parse::<u32>().ok().filter(|_| !digits.starts_with('+'))
        };
        let named = |part: &str| {
            let part = if part.eq_ignore_ascii_case("sept") { "sep" } else { part };
            part.parse::<Month>().ok().map(|month| month.number_from_month())
        };
        let on = |year, month: Option<u32>, day| days_from_civil(number(year)?.try_into().ok()?, month?, number(day)?);
        if first.len() == 4 && first.bytes().all(|byte| byte.is_ascii_digit()) {
            return on(first, named(second).or(number(second)), third).ok_or(Problem::Malformed);
        }
        let either =
            |month, order| named(month).or(number(month).filter(|_| self.date_order.is_none_or(|own| own == order)));
        let day_first = on(third, either(second, DateOrder::Dmy), first);
        let month_first = on(third, either(first, DateOrder::Mdy), second);
        match (day_first, month_first) {
            (None, None) => Err(Problem::Malformed),
            _ if third.len() != 4 => Err(Problem::ShortYear),
            (Some(one), Some(other)) if one != other => Err(Problem::AmbiguousDate),
            (Some(days), _) | (_, Some(days)) => Ok(days),
        }
    }
}

/// The microseconds of `26:00:00`, `3 days` or `-1 days +23:59:59.5`, as Postgres, DuckDB and Python print them.
pub(super) fn clock_span(text: &str) -> Option<i128> {
    let (days, clock) = match text.split_once(" day") {
        Some((days, rest)) => (days.parse::<i32>().ok()?, rest.strip_prefix('s').unwrap_or(rest)),
        None => (0, text),
    };
    let whole_days = i128::from(days) * i128::from(MICROS_PER_DAY);
    let clock = clock.trim_start_matches([',', ' ']);
    let unsigned = clock.strip_prefix(['+', '-']).unwrap_or(clock);
    match unsigned.split(':').collect::<Vec<_>>()[..] {
        _ if clock.is_empty() && text.contains(" day") => Some(whole_days),
        [hours, minutes, seconds] if minutes.len() == 2 && minutes < "60" && seconds < "60" => {
            let micros = text::parse_interval(format!("PT{hours}H{minutes}M{seconds}S").as_bytes())?;
            Some(whole_days + if clock.starts_with('-') { -micros } else { micros })
        }
        _ => None,
    }
}

/// `8:05`, `08:05:09.25 pm` or `08:05:09 UTC+01:00`, on the first day of 1970.
fn clock_time(text: &str) -> Option<Moment> {
    let (clock, rest) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit() && !":.,".contains(c)).unwrap_or(text.len()));
    let rest = rest.split_whitespace().collect::<String>().replace('.', "").to_ascii_uppercase();
    let (afternoon, zone) = match rest.split_at_checked(2) {
        Some((half @ ("AM" | "PM"), zone)) => (Some(half == "PM"), zone),
        _ => (None, &*rest),
    };
    let zone = match zone.strip_prefix("UTC").or_else(|| zone.strip_prefix("GMT")) {
        Some("") => "Z",
        Some(offset) => offset,
        None => zone,
    };
    let zone = match zone.as_bytes() {
        [] | b"Z" => zone,
        // Go and JavaScript add the zone's name to its offset.
        [b'+' | b'-', _, _, _, b'0'..=b'9', ..] if !zone.ends_with("AM") && !zone.ends_with("PM") => {
            zone.trim_end_matches(|c: char| c.is_ascii_alphabetic() || "()".contains(c))
        }
        [b'+' | b'-', ..] => zone,
        _ => return None,
    };
    let mut moment = parse_moment(format!("1970-01-01T{clock}{zone}").as_bytes())?;
    if let (Some(afternoon), Some(micros)) = (afternoon, &mut moment.time_of_day) {
        if !(MICROS_PER_HOUR..13 * MICROS_PER_HOUR).contains(micros) {
            return None;
        }
        *micros = *micros % (12 * MICROS_PER_HOUR) + i64::from(afternoon) * 12 * MICROS_PER_HOUR;
    }
    Some(moment)
}
