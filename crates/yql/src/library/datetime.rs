//! Functions on dates and times.
//!
//! YDB splits a time into an opaque resource before it works on it. Here that resource is simply a timestamp.

use super::{Function, Group, Rule, Rule::*, bind, entries};
use crate::Expr;
use crate::check::{Call, Checker, TypeClass, optional_if};
use crate::syntax::{Result, fail};
use serde::{Deserialize, Serialize};
use weir_types::YqlType;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum TimeFn {
    /// A time as the result's type. Unlike a cast, it reads a TzDate as midnight in its zone.
    Make,
    AddTimezone,
    Get(TimePart),
    MonthName,
    DayName,
    ZoneName,
    StartOf(Period),
    StartOfInterval,
    /// By so many months for each step.
    Shift(i32),
    Update,
    Format,
    Parse,
    ParseIso8601,
    ParseRfc822,
    /// A count of units of so many microseconds, as a time or an interval.
    FromCount(i64),
    ToCount(i64),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum TimePart {
    Year,
    Month,
    DayOfMonth,
    DayOfYear,
    DayOfWeek,
    WeekOfYear,
    IsoWeek,
    Hour,
    Minute,
    Second,
    Millisecond,
    Microsecond,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Period {
    Months(u32),
    Week,
    Day,
}

use {TimeFn::*, TimePart::*};

const SECOND: i64 = 1_000_000;

const fn kernel(id: TimeFn) -> Rule {
    Kernel(Function::Time(id))
}

#[rustfmt::skip]
pub(super) static DATETIME: Group = Group {
    title: "DateTime",
    introduction: "A time with a zone is read on that zone's clock, and any other in UTC. Formats take `%Y %m %d %H %M %S %Z %z %b %B %%`; \
        `%S` covers fractions of a second, `%Z` is an IANA name, and `%z` is only printed.",
    entries: entries! {
        "AddTimezone" "(Time, zone) -> TzTime?" "The same instant with a zone, such as `\"Europe/Oslo\"`" => Custom(add_timezone);
        "RemoveTimezone" "(TzTime) -> Time" "The instant without its zone" => Custom(remove_timezone);
        "DateTime::Split" "(Time) -> Time" "The time as the other functions take it" => kernel(Make);
        "DateTime::MakeDate" "(Time) -> Date" "The day, in UTC" => Custom(|_, call| narrowing(call, Make));
        "DateTime::MakeDatetime" "(Time) -> Datetime" "The instant, to the second" => Custom(|_, call| narrowing(call, Make));
        "DateTime::MakeTimestamp" "(Time) -> Timestamp" "The instant" => Custom(|_, call| narrowing(call, Make));
        "DateTime::MakeDate32" "(Time) -> Date32" "As MakeDate, in the wide type" => kernel(Make);
        "DateTime::MakeDatetime64" "(Time) -> Datetime64" "As MakeDatetime, in the wide type" => kernel(Make);
        "DateTime::MakeTimestamp64" "(Time) -> Timestamp64" "As MakeTimestamp, in the wide type" => kernel(Make);
        "DateTime::MakeTzDate" "(Time) -> TzDate" "The day, with its zone. Optional for a time with a zone, as some days have no TzDate" => Custom(zoned_day);
        "DateTime::MakeTzDatetime" "(Time) -> TzDatetime" "The instant to the second, with its zone" => Custom(|_, call| narrowing(call, Make));
        "DateTime::MakeTzTimestamp" "(Time) -> TzTimestamp" "The instant, with its zone" => Custom(|_, call| narrowing(call, Make));
        "DateTime::GetYear" "(Time) -> Uint16" "The year; Int32 for a wide type" => Custom(year);
        "DateTime::GetMonth" "(Time) -> Uint8" "From 1" => kernel(Get(Month));
        "DateTime::GetMonthName" "(Time) -> String" "In English" => kernel(MonthName);
        "DateTime::GetDayOfMonth" "(Time) -> Uint8" "From 1" => kernel(Get(DayOfMonth));
        "DateTime::GetDayOfYear" "(Time) -> Uint16" "From 1" => kernel(Get(DayOfYear));
        "DateTime::GetDayOfWeek" "(Time) -> Uint8" "From 1, which is Monday" => kernel(Get(DayOfWeek));
        "DateTime::GetDayOfWeekName" "(Time) -> String" "In English" => kernel(DayName);
        "DateTime::GetWeekOfYear" "(Time) -> Uint8" "From 1, the week that holds 1 January" => kernel(Get(WeekOfYear));
        "DateTime::GetWeekOfYearIso8601" "(Time) -> Uint8" "The ISO week" => kernel(Get(IsoWeek));
        "DateTime::GetHour" "(Time) -> Uint8" "From 0" => kernel(Get(Hour));
        "DateTime::GetMinute" "(Time) -> Uint8" "From 0" => kernel(Get(Minute));
        "DateTime::GetSecond" "(Time) -> Uint8" "From 0" => kernel(Get(Second));
        "DateTime::GetMillisecondOfSecond" "(Time) -> Uint32" "From 0" => kernel(Get(Millisecond));
        "DateTime::GetMicrosecondOfSecond" "(Time) -> Uint32" "From 0" => kernel(Get(Microsecond));
        "DateTime::GetTimezoneName" "(Time) -> String" "The zone; `GMT` if there is none" => kernel(ZoneName);
        "DateTime::StartOfYear" "(Time) -> Time?" "The first instant of the year" => kernel(StartOf(Period::Months(12)));
        "DateTime::StartOfQuarter" "(Time) -> Time?" "Of the quarter" => kernel(StartOf(Period::Months(3)));
        "DateTime::StartOfMonth" "(Time) -> Time?" "Of the month" => kernel(StartOf(Period::Months(1)));
        "DateTime::StartOfWeek" "(Time) -> Time?" "Of the week, on Monday" => kernel(StartOf(Period::Week));
        "DateTime::StartOfDay" "(Time) -> Time?" "Of the day" => kernel(StartOf(Period::Day));
        "DateTime::StartOf" "(Time, Interval) -> Time?" "Rounded down to a multiple of the interval since midnight; a day or more gives midnight" => kernel(StartOfInterval);
        "DateTime::TimeOfDay" "(Time) -> Interval" "The time since the day began" => Formula("($time) -> ($time - DateTime::StartOfDay($time))");
        "DateTime::ShiftYears" "(Time, Int32) -> Time?" "So many years later. A day that the month lacks becomes its last" => kernel(Shift(12));
        "DateTime::ShiftQuarters" "(Time, Int32) -> Time?" "So many quarters later" => kernel(Shift(3));
        "DateTime::ShiftMonths" "(Time, Int32) -> Time?" "So many months later" => kernel(Shift(1));
        "DateTime::Update" "(Time, Year: Int32? = NULL, Month: Int32? = NULL, Day: Int32? = NULL, Hour: Int32? = NULL, Minute: Int32? = NULL, Second: Int32? = NULL, Microsecond: Int32? = NULL, Timezone: String? = NULL) -> Time?" "With these parts replaced; NULL if the calendar has no such time. One that the clocks skip moves on by the gap" => Custom(update);
        "DateTime::Format" "(String)(Time) -> String" "As text" => kernel(Format);
        "DateTime::Parse" "(String)(String) -> Timestamp?" "From text; a TzTimestamp if the format has `%Z`" => Custom(parse);
        "DateTime::Parse64" "(String)(String) -> Timestamp64?" "The same, reaching before 1970" => kernel(Parse);
        "DateTime::ParseIso8601" "(String) -> Timestamp?" "From text such as `2024-05-06T07:08:09+02:00`" => kernel(ParseIso8601);
        "DateTime::ParseRfc822 DateTime::ParseHttp" "(String) -> Timestamp?" "From the dates of mail and HTTP" => kernel(ParseRfc822);
        "DateTime::FromSeconds" "(Uint32) -> Timestamp?" "From seconds since 1970" => kernel(FromCount(SECOND));
        "DateTime::FromMilliseconds" "(Uint64) -> Timestamp?" "From milliseconds" => kernel(FromCount(1000));
        "DateTime::FromMicroseconds" "(Uint64) -> Timestamp?" "From microseconds" => kernel(FromCount(1));
        "DateTime::ToSeconds" "(Time | Interval) -> integer" "Seconds since 1970 as Uint32, or in the interval as Int64" => Custom(|_, call| to_count(call, SECOND));
        "DateTime::ToMilliseconds" "(Time | Interval) -> integer" "Milliseconds, as Uint64 or Int64" => Custom(|_, call| to_count(call, 1000));
        "DateTime::ToMicroseconds" "(Time | Interval) -> integer" "Microseconds, as Uint64 or Int64" => Custom(|_, call| to_count(call, 1));
        "DateTime::ToDays" "(Interval) -> Int32" "Whole days" => kernel(ToCount(86_400 * SECOND));
        "DateTime::ToHours" "(Interval) -> Int32" "Whole hours" => Custom(|_, call| narrowing(call, ToCount(3600 * SECOND)));
        "DateTime::ToMinutes" "(Interval) -> Int32" "Whole minutes" => Custom(|_, call| narrowing(call, ToCount(60 * SECOND)));
        "DateTime::IntervalFromDays" "(Int64) -> Interval?" "So many days" => kernel(FromCount(86_400 * SECOND));
        "DateTime::IntervalFromHours" "(Int64) -> Interval?" "So many hours" => kernel(FromCount(3600 * SECOND));
        "DateTime::IntervalFromMinutes" "(Int64) -> Interval?" "So many minutes" => kernel(FromCount(60 * SECOND));
        "DateTime::IntervalFromSeconds" "(Int64) -> Interval?" "So many seconds" => kernel(FromCount(SECOND));
        "DateTime::IntervalFromMilliseconds" "(Int64) -> Interval?" "So many milliseconds" => kernel(FromCount(1000));
        "DateTime::IntervalFromMicroseconds" "(Int64) -> Interval?" "So many microseconds" => kernel(FromCount(1));
    },
};

fn add_timezone(_: &mut Checker, call: &Call) -> Result<Expr> {
    let [time, zone] = call.exactly()?;
    let time = time.value_of("a Date, Datetime or Timestamp", |ty| ty.is_time() && !ty.is_wide())?;
    if let Some(name) = zone.text().ok().filter(|name| weir_types::text::parse_zone(name.as_bytes()).is_none()) {
        fail!(zone.span, "unknown time zone \"{name}\"");
    }
    let zoned = match time.ty.required().unzoned() {
        YqlType::Date => YqlType::TzDate,
        YqlType::Datetime => YqlType::TzDatetime,
        _ => YqlType::TzTimestamp,
    };
    Ok(Expr::call(AddTimezone, [time, zone.convert(&YqlType::String)?], zoned.nullable()))
}

fn remove_timezone(_: &mut Checker, call: &Call) -> Result<Expr> {
    let time = call.exactly::<1>()?[0].value_of("a time with a zone", YqlType::is_zoned)?;
    Ok(Expr::call(Function::Cast, [time.clone()], optional_if(time.ty.is_nullable(), time.ty.required().unzoned())))
}

fn year(_: &mut Checker, call: &Call) -> Result<Expr> {
    let (args, ty) = bind(call)?;
    let ty = if args[0].ty.required().is_wide() { optional_if(ty.is_nullable(), YqlType::Int32) } else { ty };
    Ok(Expr::call(Get(Year), args, ty))
}

fn update(_: &mut Checker, call: &Call) -> Result<Expr> {
    let (args, ty) = bind(call)?;
    let sets_zone = args.last().and_then(Expr::as_literal) != Some(&crate::Value::Null);
    Ok(Expr::call(Update, args, if sets_zone { YqlType::TzTimestamp.nullable() } else { ty }))
}

fn parse(_: &mut Checker, call: &Call) -> Result<Expr> {
    let (args, ty) = bind(call)?;
    let may_name_zone = call.args[1].text().map_or(true, |format| format.contains("%Z"));
    Ok(Expr::call(Parse, args, if may_name_zone { YqlType::TzTimestamp.nullable() } else { ty }))
}

fn to_count(call: &Call, unit: i64) -> Result<Expr> {
    let time = call.exactly::<1>()?[0].value_of("a time or an interval", |ty| ty.unit_micros().is_some())?;
    let ty = match time.ty.required() {
        ty if ty.is_interval() || ty.is_wide() => YqlType::Int64,
        _ if unit == SECOND => YqlType::Uint32,
        _ => YqlType::Uint64,
    };
    Ok(Expr::call(ToCount(unit), [time.clone()], optional_if(time.ty.is_nullable(), ty)))
}

/// The day's midnight may fall before 1970, or in the same UTC day as the next one.
fn zoned_day(_: &mut Checker, call: &Call) -> Result<Expr> {
    let (args, ty) = bind(call)?;
    let time = args[0].ty.required();
    let ty = if time.is_wide() || time.is_zoned() { ty.nullable() } else { ty };
    Ok(Expr::call(Make, args, ty))
}

/// The result may not hold a value of a wide type.
fn narrowing(call: &Call, id: TimeFn) -> Result<Expr> {
    let (args, ty) = bind(call)?;
    let ty = if args[0].ty.required().is_wide() { ty.nullable() } else { ty };
    Ok(Expr::call(Function::Time(id), args, ty))
}
