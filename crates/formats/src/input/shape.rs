//! The narrowest type that keeps every value of a column as it was written.
//!
//! Shapes only grow, and merge in any order, so pieces can be surveyed in parallel.

use super::cell::{Cell, Kind};
use super::convert::{Doubts, Problem, Rules, fast, is_printed_double, plain_number, survives_as_float};
use crate::{InputFormat, ReadOptions, Target};
use foldhash::HashMap;
use std::ops::RangeInclusive;
use std::sync::LazyLock;
use weir_types::text::{self, Digits, MICROS_PER_SECOND, SECONDS_PER_DAY};
use weir_types::{Column, Result, YqlType, bail};

const MAX_PRECISION: i64 = 35;

/// What the values of a column were. Each constant is a bit of `seen`.
#[derive(Debug, Clone, Default)]
pub(super) struct Shape {
    seen: u32,
    whole_digits: i64,
    scale: i64,
    /// The type that a Parquet schema gave.
    declared: Option<YqlType>,
}

const TEXT: u32 = 1;
const BOOL: u32 = 1 << 1;
const NESTED: u32 = 1 << 2;
const NUMBER: u32 = 1 << 3;
/// `nan` or `inf`: a number among numbers, and otherwise a word.
const NOT_FINITE: u32 = 1 << 4;
const NOT_INT64: u32 = 1 << 5;
const NOT_UINT64: u32 = 1 << 6;
const NOT_DOUBLE: u32 = 1 << 7;
const FRACTION: u32 = 1 << 8;
const DATE: u32 = 1 << 9;
const TIME_OF_DAY: u32 = 1 << 10;
/// Before 1970 or after 2105.
const FAR: u32 = 1 << 11;
/// A JSON string, which a Json column would take for JSON text.
const STRING: u32 = 1 << 12;
/// A point that may mark thousands, as in `12.000`, and one that cannot.
const DOUBTFUL_POINT: u32 = 1 << 13;
const DECIMAL_POINT: u32 = 1 << 14;
/// A sign of a locale in which points mark thousands: a decimal comma, or semicolons between fields.
const COMMA_LOCALE: u32 = 1 << 15;
/// A number with a shorter spelling, such as `1.10`. As a key it could take the place of another row.
const LONGHAND: u32 = 1 << 16;
/// What the first text was: a date or a number in a spelling that a flag would settle, or anything else.
const SPELLED_DATE: u32 = 1 << 17;
const SPELLED_NUMBER: u32 = 1 << 18;
const PROSE: u32 = 1 << 19;
/// Prose that starts as a label or a spreadsheet's error does.
const LABEL: u32 = 1 << 20;
/// Or a word that other programs write for no value. This is the bit of the first, and the rest follow.
const NULL_WORD: u32 = 1 << 21;
const NULL_WORDS: [&str; 9] = ["NA", "N/A", "n/a", "#N/A", "NULL", "null", "None", r"\N", "-"];

impl Shape {
    pub fn declared(ty: YqlType) -> Self {
        Self { declared: Some(ty), ..Self::default() }
    }

    /// The shape of a column with no values yet.
    pub fn empty(semicolons: bool) -> Self {
        Self { seen: if semicolons { COMMA_LOCALE } else { 0 }, ..Self::default() }
    }

    /// Of a directory's value. As with a key, two spellings of one number are two values, and so is no text at all.
    pub fn of_directory(cell: Cell, data: &[u8], rules: &Rules) -> Self {
        let mut shape = Self::default();
        shape.absorb(&[cell], data, rules);
        let is_text = shape.seen & LONGHAND != 0 || cell != Cell::MISSING && cell.raw(data).is_empty();
        if is_text { Self { seen: TEXT | PROSE, ..shape } } else { shape }
    }

    /// Whether no value can change the type any more.
    pub fn is_text(&self) -> bool {
        self.seen & TEXT != 0
    }

    /// `data` is what the cells point into, with its padding.
    pub fn absorb(&mut self, cells: &[Cell], data: &[u8], rules: &Rules) {
        for cell in cells {
            if self.is_text() {
                return;
            }
            if let Some(seen) = self.usual(*cell, data, rules) {
                self.seen |= seen;
                continue;
            }
            let text = cell.raw(data);
            let seen = match cell.kind() {
                Kind::Null => Some(0),
                Kind::Bare | Kind::Quoted if text.is_empty() => Some(0),
                Kind::Nested => Some(NESTED),
                Kind::Literal => self.number(text).or_else(|| word(text)),
                Kind::String => {
                    word(text).filter(|&seen| seen != BOOL).or_else(|| time(text, rules)).map(|seen| seen | STRING)
                }
                Kind::Bare | Kind::Quoted => {
                    self.written_number(text, rules).or_else(|| time(text, rules)).or_else(|| word(text))
                }
                Kind::Doubled | Kind::Escaped | Kind::Broken => None,
            };
            self.seen |= seen.unwrap_or_else(|| TEXT | kind_of_text(text, rules));
        }
    }

    /// Short numbers and ISO times, recognised by the converters' fast paths.
    #[inline(always)]
    fn usual(&mut self, cell: Cell, data: &[u8], rules: &Rules) -> Option<u32> {
        if self.seen & DATE != 0 {
            let day = fast::date(data, cell)
                .filter(|_| rules.zone.is_none())
                .map(|days| (i64::from(days) * SECONDS_PER_DAY, 0));
            let (seconds, time_of_day) =
                day.or_else(|| Some((fast::instant(data, cell, rules.zone.is_none())?.0, TIME_OF_DAY)))?;
            let string = if cell.kind() == Kind::String { STRING } else { 0 };
            return Some(time_of_day | string | if is_near(seconds) { 0 } else { FAR });
        }
        let mut short = fast::ShortDecimals { point: b'.', could_be_thousands: false };
        let (negative, number, fraction) = short.read(data, cell)?;
        let digits = &cell.raw(data)[negative.into()..];
        let is_odd = matches!(digits, [b'0', b'0'..=b'9', ..] | [.., b'.']) || negative && number == 0;
        if is_odd || cell.kind() == Kind::String || rules.decimal_separator.is_some() {
            return None;
        }
        self.whole_digits = self.whole_digits.max((digits.len() - fraction - fraction.min(1)) as i64);
        self.scale = self.scale.max(fraction as i64);
        let point =
            if short.could_be_thousands && cell.kind() != Kind::Literal { DOUBTFUL_POINT } else { DECIMAL_POINT };
        let longhand = if digits.ends_with(b"0") { LONGHAND } else { 0 };
        Some(
            NUMBER | if fraction > 0 { FRACTION | point | longhand } else { 0 } | if negative { NOT_UINT64 } else { 0 },
        )
    }

    /// Thousands and decimal commas count only once the user has said how to read them.
    #[inline]
    fn written_number(&mut self, text: &[u8], rules: &Rules) -> Option<u32> {
        if rules.decimal_separator.is_none() {
            return self.number(text);
        }
        let plain = plain_number(str::from_utf8(text).ok()?, rules.decimal_separator, &mut Doubts::default());
        self.number(plain.ok()?.as_bytes())
    }

    fn number(&mut self, text: &[u8]) -> Option<u32> {
        let digits = Digits::parse(text)?;
        // A plus or a leading zero marks a code, such as a phone number or a postcode.
        if text[0] == b'+' || matches!(digits.whole, [b'0', _, ..]) || text.ends_with(b".") {
            return None;
        }
        let (whole, fraction) = (digits.whole.len() as i64, digits.fraction.len() as i64);
        self.whole_digits = self.whole_digits.max(whole + digits.exponent);
        self.scale = self.scale.max(fraction - digits.exponent);
        let is_integer = digits.whole.len() + usize::from(digits.negative) == text.len() && text != b"-0";
        let is_shortest = is_integer || digits.exponent == 0 && whole > 0 && !text.ends_with(b"0");
        let mut seen = NUMBER
            | if is_shortest { 0 } else { LONGHAND }
            | if is_integer { 0 } else { FRACTION | DECIMAL_POINT }
            | if digits.negative { NOT_UINT64 } else { 0 };
        if whole + fraction <= 15 && digits.exponent == 0 {
            return Some(seen);
        }
        if is_integer {
            let value = str::from_utf8(text).ok()?.parse::<i128>().unwrap_or(i128::MAX);
            seen |= if i64::try_from(value).is_ok() { 0 } else { NOT_INT64 };
            seen |= if u64::try_from(value).is_ok() { 0 } else { NOT_UINT64 };
            return Some(seen | if value.unsigned_abs() > 1 << f64::MANTISSA_DIGITS { NOT_DOUBLE } else { 0 });
        }
        let survives = |value| survives_as_float(&digits, value, &YqlType::Double) || is_printed_double(&digits, value);
        Some(
            seen | if self.seen & NOT_DOUBLE == 0 && text::parse_float(text).is_ok_and(survives) {
                0
            } else {
                NOT_DOUBLE
            },
        )
    }

    pub fn merge(&mut self, other: &Self) {
        self.seen |= other.seen;
        self.whole_digits = self.whole_digits.max(other.whole_digits);
        self.scale = self.scale.max(other.scale);
        self.declared = match (self.declared.take(), other.declared.clone()) {
            (Some(one), Some(other)) => Some(common_type(one, other)),
            (one, other) => one.or(other),
        };
    }

    /// A key column cannot be a Double or Json.
    pub fn ty(&self, is_key: bool) -> YqlType {
        let has = |bits| self.seen & bits != 0;
        let choose = |condition, yes, no| if condition { yes } else { no };
        match self.seen & (TEXT | BOOL | NESTED | NUMBER | DATE) {
            _ if self.declared.is_some() => self.declared.clone().unwrap_or(YqlType::Utf8),
            NUMBER if !has(FRACTION | NOT_FINITE | NOT_INT64) => YqlType::Int64,
            NUMBER if !has(FRACTION | NOT_FINITE | NOT_UINT64) => YqlType::Uint64,
            NUMBER if !has(NOT_DOUBLE) && !is_key => YqlType::Double,
            NUMBER if is_key && has(LONGHAND) => YqlType::Utf8,
            NUMBER => decimal(self.whole_digits, self.scale),
            _ if has(TEXT | NOT_FINITE) => YqlType::Utf8,
            BOOL => YqlType::Bool,
            DATE if has(TIME_OF_DAY) => choose(has(FAR), YqlType::Timestamp64, YqlType::Timestamp),
            DATE => choose(has(FAR), YqlType::Date32, YqlType::Date),
            _ => choose(has(NESTED) && !has(STRING) && !is_key, YqlType::Json, YqlType::Utf8),
        }
    }
}

fn kind_of_text(text: &[u8], rules: &Rules) -> u32 {
    let (Ok(text), mut doubts) = (str::from_utf8(text), Doubts::default()) else { return PROSE };
    if let Some(at) = NULL_WORDS.iter().position(|word| *word == text) {
        return NULL_WORD << at;
    }
    match plain_number(text, None, &mut doubts) {
        Ok(_) if doubts.decimal_comma.is_some() => SPELLED_NUMBER | COMMA_LOCALE,
        Ok(plain) if text.contains([',', '.']) && plain != text => SPELLED_NUMBER,
        Err(Problem::AmbiguousNumber) => SPELLED_NUMBER,
        _ if text.as_bytes().get(4) == Some(&b'-') || text.bytes().all(|byte| byte.is_ascii_digit()) => PROSE,
        _ if matches!(rules.moment(text), Ok(_) | Err(Problem::AmbiguousDate)) => SPELLED_DATE,
        _ if text.starts_with(|first: char| first.is_alphabetic() || first == '#') => PROSE | LABEL,
        _ => PROSE,
    }
}

fn word(text: &[u8]) -> Option<u32> {
    let among = |words: &[&str]| words.iter().any(|word| word.as_bytes().eq_ignore_ascii_case(text));
    among(&["true", "false"])
        .then_some(BOOL)
        .or_else(|| among(&["nan", "inf", "-inf", "infinity", "-infinity"]).then_some(NOT_FINITE))
}

/// ISO dates and times, and other spellings once the user has said how to read them.
fn time(text: &[u8], rules: &Rules) -> Option<u32> {
    let moment = match text {
        [_, _, _, _, b'-', _, _, b'-', _, _, ..] if text[0].is_ascii_digit() => text::parse_moment(text),
        _ => None,
    };
    let spelled = || rules.moment(str::from_utf8(text).ok()?).ok().filter(|_| !text.iter().all(u8::is_ascii_digit));
    let moment = moment.or_else(|| rules.date_order.and_then(|_| spelled()))?;
    let fraction = text.rsplit(|byte| b".,".contains(byte)).next().filter(|fraction| fraction.len() < text.len());
    if fraction.is_some_and(|digits| {
        digits.iter().take_while(|byte| byte.is_ascii_digit()).skip(6).any(|&digit| digit != b'0')
    }) {
        return None;
    }
    // A date is checked both ways, since it becomes a time in the user's zone if its column has times.
    let instants = [moment.micros().ok()?, rules.place(moment).ok()?];
    let is_near = instants.iter().all(|micros| is_near(micros.div_euclid(MICROS_PER_SECOND)));
    Some(DATE | if moment.time_of_day.is_some() { TIME_OF_DAY } else { 0 } | if is_near { 0 } else { FAR })
}

#[inline(always)]
fn is_near(seconds: i64) -> bool {
    static RANGE: LazyLock<Option<RangeInclusive<i128>>> = LazyLock::new(|| YqlType::Datetime.range());
    RANGE.as_ref().is_some_and(|range| range.contains(&seconds.into()))
}

fn decimal(whole_digits: i64, scale: i64) -> YqlType {
    if whole_digits + scale <= MAX_PRECISION {
        YqlType::Decimal { precision: MAX_PRECISION as u8, scale: scale as u8 }
    } else {
        YqlType::Utf8
    }
}

/// A type that holds the values of two Parquet columns of one name.
fn common_type(one: YqlType, other: YqlType) -> YqlType {
    use YqlType::*;
    let digits = |ty: &YqlType| match *ty {
        Decimal { precision, scale } => Some((i64::from(precision - scale), i64::from(scale))),
        Int8 | Int16 | Int32 | Int64 | Uint8 | Uint16 | Uint32 | Uint64 => Some((20, 0)),
        _ => None,
    };
    let both = |types: &[YqlType]| types.contains(&one) && types.contains(&other);
    let families = [
        &[Int8, Int16, Int32, Uint8, Uint16, Uint32, Int64][..],
        &[Uint8, Uint16, Uint32, Uint64],
        &[Int8, Int16, Int32, Uint8, Uint16, Uint32, Float, Double],
        &[Date, Date32],
        &[Date, Timestamp],
        &[Date, Date32, Timestamp, Timestamp64],
        &[Interval, Interval64],
        // Microseconds that no time type reaches.
        &[Timestamp, Timestamp64, Interval, Interval64, Int64],
    ];
    match (digits(&one), digits(&other), families.iter().find(|family| both(family))) {
        _ if one == other || other == Null => one,
        _ if one == Null => other,
        (_, _, Some([.., widest])) => widest.clone(),
        (Some(one), Some(other), _) => decimal(one.0.max(other.0), one.1.max(other.1)),
        _ if one == String || other == String => String,
        _ => Utf8,
    }
}

/// The shapes of an input's columns, in the order in which their names first appear.
#[derive(Debug, Clone, Default)]
pub(super) struct Shapes(pub Vec<(String, Shape)>);

impl Shapes {
    pub fn merge(&mut self, other: &Self) {
        let known: HashMap<_, _> = self.0.iter().enumerate().map(|(index, (name, _))| (name.clone(), index)).collect();
        for (name, shape) in &other.0 {
            match known.get(name) {
                Some(&index) => self.0[index].1.merge(shape),
                None => self.0.push((name.clone(), shape.clone())),
            }
        }
    }

    /// Names the flags that would give columns of text a better type.
    pub fn notes(&self, options: &ReadOptions) -> impl Iterator<Item = String> {
        let advice = [
            (SPELLED_DATE, options.date_order.is_none(), "dates, pass --date-order dmy or mdy"),
            (SPELLED_NUMBER, options.decimal_separator.is_none(), "numbers, pass --decimal-separator , or ."),
        ];
        let spellings = advice.into_iter().filter_map(|(kind, is_open, advice)| {
            let (name, _) = self.0.iter().find(|(_, shape)| is_open && shape.seen & (kind | PROSE) == kind)?;
            Some(format!("column `{name}` was kept as text; if it holds {advice}"))
        });
        let takes_null_values = options.format != InputFormat::Json;
        let words = NULL_WORDS.iter().zip(0..).filter(move |_| takes_null_values).filter_map(|(word, at)| {
            let is_spoilt =
                |seen| seen & (NULL_WORD << at | PROSE) == NULL_WORD << at && seen & (NUMBER | DATE | BOOL) != 0;
            let (name, _) = self.0.iter().find(|(_, shape)| is_spoilt(shape.seen))?;
            Some(format!(
                "column `{name}` was kept as text; if `{word}` stands for no value, pass --null-value '{word}'"
            ))
        });
        let is_mixed = |seen| takes_null_values && seen & LABEL != 0 && seen & (NUMBER | DATE) != 0;
        let mixed = self.0.iter().find(|(_, shape)| is_mixed(shape.seen)).map(|(name, _)| {
            format!("column `{name}` was kept as text, since it has words below numbers or dates, as a total's row has")
        });
        spellings.chain(words).chain(mixed)
    }

    /// Columns of the `key` are NOT NULL, and the others are optional.
    pub fn target(&self, key: &[String]) -> Result<Target> {
        if self.0.is_empty() {
            bail!(BadRequest, "the input has no columns to make a table from");
        }
        let mut required = Vec::new();
        for name in key {
            match self.0.iter().position(|(own, _)| own == name) {
                Some(index) if required.contains(&index) => bail!(BadRequest, "--primary-key names `{name}` twice"),
                Some(index) => required.push(index),
                None => {
                    let names: Vec<_> = self.0.iter().map(|(name, _)| name.as_str()).collect();
                    bail!(
                        BadRequest,
                        "--primary-key names `{name}`, but the input's columns are `{}`",
                        names.join("`, `")
                    );
                }
            }
        }
        let is_comma_locale = self.0.iter().any(|(_, shape)| shape.seen & COMMA_LOCALE != 0);
        let column = |(name, shape): &(String, Shape)| {
            let is_ambiguous = is_comma_locale && shape.seen & (DOUBTFUL_POINT | DECIMAL_POINT) == DOUBTFUL_POINT;
            let ty = Some(shape.ty(key.contains(name)))
                .filter(|ty| *ty != YqlType::Null && !is_ambiguous)
                .unwrap_or(YqlType::Utf8);
            Column::new(name, if key.contains(name) { ty } else { ty.nullable() })
        };
        Ok(Target { columns: self.0.iter().map(column).collect(), required, defaulted: Vec::new() })
    }
}
