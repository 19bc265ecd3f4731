//! Primitive values as text: what typed literals, CAST, import and output share.
//!
//! Whatever [`Formatter`] prints, [`parse`] reads back as the same value. Nothing is wrapped or
//! clamped. These are YQL's own spellings; the ones people type in files are added by the importer.

mod formatter;
mod json;
mod json_scanner;
mod number;
mod print;
mod time;
mod value;

pub use formatter::Formatter;
pub use json::{is_json, normalize_json};
pub use json_scanner::JsonScanner;
pub use number::{DECIMAL_INF, DECIMAL_NAN, Digits, parse_decimal, parse_float};
pub use print::{
    Out, push_date, push_datetime, push_decimal, push_float, push_i64, push_interval, push_timestamp, push_u64,
    push_uuid,
};
pub use time::{
    MICROS_PER_DAY, MICROS_PER_SECOND, Moment, SECONDS_PER_DAY, any_local_to_utc, civil_from_days, days_from_civil,
    local_to_utc, parse_interval, parse_moment, parse_zone, utc_to_local, zoned_day,
};
pub use value::{Value, array_of, parse, parse_array, parse_literal};

/// Why a text is not a value of a type.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Invalid {
    Malformed,
    OutOfRange,
}
