//! Times to and from text, by a format.

use super::Call;
use super::datum::counts;
use super::nested::with_nulls;
use super::time::{MONTHS, assemble, by_day, days, from_locals, locals};
use super::views::Strings;
use arrow::array::{Array, ArrayRef};
use chrono::{DateTime, NaiveDateTime};
use weir_types::text::{self, MICROS_PER_SECOND as SECOND};
use weir_types::{Error, Result, error};
use weir_yql::TypeClass;

fn unknown_code(code: Option<&u8>) -> Error {
    let code = code.map(|code| code.escape_ascii().to_string()).unwrap_or_default();
    error!(Query, "`%{code}` is not a code of a time format; use %Y %m %d %H %M %S %Z %b %B or %%")
}

#[inline(always)]
fn push_digits<const N: usize>(out: &mut Vec<u8>, number: i64) {
    let (mut digits, mut number) = ([b'0'; N], number as u32);
    for digit in digits.iter_mut().rev() {
        (*digit, number) = (b'0' + (number % 10) as u8, number / 10);
    }
    out.extend_from_slice(&digits);
}

/// A format whose codes each give a fixed number of bytes, so that each is at a fixed place.
struct Template {
    text: Vec<u8>,
    /// Where each pair of digits goes, and which it is: century, year, month, day, hour, minute or second.
    pairs: Vec<(usize, usize)>,
    /// Where the three letters of the month go.
    month: Option<usize>,
    /// The places of the bytes that stand for themselves.
    literals: Vec<usize>,
}

impl Template {
    /// Keeps the buffer of a batch small.
    const MAX_BYTES: usize = 64;

    /// Of the second argument, if that is one format for all rows.
    fn of(call: &Call) -> Option<Self> {
        let formats = call.args[1].bytes();
        let mut format =
            formats.get(0).filter(|format| call.args[1].is_scalar && format.len() <= Self::MAX_BYTES)?.iter();
        let mut template = Self { text: Vec::new(), pairs: Vec::new(), month: None, literals: Vec::new() };
        while let Some(byte) = format.next() {
            match (*byte == b'%').then(|| format.next()) {
                None => {
                    template.literals.push(template.text.len());
                    template.text.push(*byte);
                }
                Some(Some(b'b')) if template.month.replace(template.text.len()).is_none() => {
                    template.text.extend(b"Jan")
                }
                Some(code) => {
                    let pair = 1 + b"YmdHMS".iter().position(|known| Some(known) == code)?;
                    for pair in if pair == 1 { 0 } else { pair }..=pair {
                        template.pairs.push((template.text.len(), pair));
                        template.text.extend(b"00");
                    }
                }
            }
        }
        Some(template).filter(|template| !template.text.is_empty())
    }

    fn has(&self, pair: usize) -> bool {
        self.pairs.iter().any(|(_, own)| *own == pair)
    }

    /// Fills in one place of every row at a time. `None` if some row would not have the template's width.
    fn format(&self, call: &Call) -> Result<Option<ArrayRef>> {
        const DIGITS: [[u8; 2]; 256] = {
            let (mut all, mut pair) = ([[0; 2]; 256], 0);
            while pair < 100 {
                all[pair] = [b'0' + pair as u8 / 10, b'0' + pair as u8 % 10];
                pair += 1;
            }
            all
        };
        let (ty, width) = (call.arg_type(0), self.text.len());
        if ty.is_zoned() || ty.is_wide() || call.rows > 1 << 22 {
            return Ok(None);
        }
        let times = counts(&call.array(0)?)?;
        let seconds: Vec<u32> = match ty.unit_micros() {
            Some(SECOND) => times.values().iter().map(|seconds| *seconds as u32 % 86_400).collect(),
            Some(1) if self.has(6) && times.iter().flatten().any(|micros| micros % SECOND != 0) => return Ok(None),
            Some(1) => times.values().iter().map(|micros| (*micros as u64 / SECOND as u64) as u32 % 86_400).collect(),
            _ => vec![0; call.rows],
        };
        let dates = by_day(&days(&times, ty), |day| {
            let (year, month, day) = day.date();
            [(year / 100) as u8, (year % 100) as u8, month as u8, day as u8]
        });
        let mut bytes = self.text.repeat(call.rows);
        for &(at, pair) in &self.pairs {
            let numbers: Vec<u8> = match pair {
                ..4 => dates.iter().map(|date| date[pair]).collect(),
                4 => seconds.iter().map(|seconds| (seconds / 3600) as u8).collect(),
                5 => seconds.iter().map(|seconds| (seconds / 60 % 60) as u8).collect(),
                _ => seconds.iter().map(|seconds| (seconds % 60) as u8).collect(),
            };
            let rows = bytes.chunks_exact_mut(width).zip(numbers);
            rows.for_each(|(row, number)| row[at..at + 2].copy_from_slice(&DIGITS[usize::from(number)]));
        }
        for (at, (row, date)) in self.month.into_iter().cycle().zip(bytes.chunks_exact_mut(width).zip(dates)) {
            row[at..at + 3].copy_from_slice(&MONTHS[usize::from(date[2]) - 1].as_bytes()[..3]);
        }
        with_nulls(Strings::of_width(bytes, width, call.rows).finish(call.layout)?, times.nulls()).map(Some)
    }

    /// The parts of a text that has every digit of the template, as [`assemble`] takes them.
    #[inline(always)]
    fn read(&self, text: &[u8]) -> Option<[i64; 7]> {
        let mut pairs = [19, 70, 1, 1, 0, 0, 0];
        let mut fits = text.len() == self.text.len() && self.literals.iter().all(|at| text[*at] == self.text[*at]);
        for &(at, pair) in if fits { &self.pairs } else { return None } {
            let [high, low] = [text[at], text[at + 1]].map(|digit| digit.wrapping_sub(b'0'));
            fits &= high.max(low) < 10;
            pairs[pair] = i64::from(high) * 10 + i64::from(low);
        }
        if let Some(at) = self.month {
            pairs[2] = 1 + MONTHS.iter().position(|name| name.as_bytes()[..3] == text[at..at + 3])? as i64;
        }
        fits.then_some([pairs[0] * 100 + pairs[1], pairs[2], pairs[3], pairs[4], pairs[5], pairs[6], 0])
    }
}

pub fn format(call: &Call) -> Result<ArrayRef> {
    if let Some(texts) = Template::of(call).map(|template| template.format(call)).transpose()?.flatten() {
        return Ok(texts);
    }
    let (mut times, formats) = (locals(&call.args[0], call.arg_type(0))?, call.args[1].bytes());
    call.each_string(|row, out| {
        let (time, mut format) = (times(row)?, formats.get(row)?.iter());
        let ((year, month, day), seconds, micros) =
            (time.date(), time.time_of_day() / SECOND, time.time_of_day() % SECOND);
        while let Some(byte) = format.next() {
            if *byte != b'%' {
                out.push(*byte);
                continue;
            }
            match format.next() {
                Some(b'%') => out.push(b'%'),
                Some(b'Y') if (0..10_000).contains(&year) => push_digits::<4>(out, year.into()),
                Some(b'Y') => text::push_i64(out, year.into()),
                Some(b'm') => push_digits::<2>(out, month.into()),
                Some(b'd') => push_digits::<2>(out, day.into()),
                Some(b'H') => push_digits::<2>(out, seconds / 3600),
                Some(b'M') => push_digits::<2>(out, seconds / 60 % 60),
                Some(b'S') => {
                    push_digits::<2>(out, seconds % 60);
                    if micros != 0 {
                        out.push(b'.');
                        push_digits::<6>(out, micros);
                    }
                }
                Some(b'b') => out.extend(MONTHS[month as usize - 1][..3].bytes()),
                Some(b'B') => out.extend(MONTHS[month as usize - 1].bytes()),
                Some(b'Z') => out.extend(time.zone_name().bytes()),
                Some(b'z') => {
                    let minutes = time.instant().map_or(0, |utc| time.micros - utc) / SECOND / 60;
                    out.push(if minutes < 0 { b'-' } else { b'+' });
                    push_digits::<4>(out, minutes.abs() / 60 * 100 + minutes.abs() % 60);
                }
                code => return call.check(Err(unknown_code(code))),
            }
        }
        Some(())
    })
}

/// Takes up to `most` bytes that pass the test, and at least one.
fn take<'t>(text: &mut &'t [u8], most: usize, test: impl Fn(&u8) -> bool) -> Option<&'t [u8]> {
    let length = text.iter().take(most).take_while(|byte| test(byte)).count();
    text.split_off(..length).filter(|taken| !taken.is_empty())
}

fn number<'d>(digits: impl IntoIterator<Item = &'d u8>) -> i64 {
    digits.into_iter().fold(0, |number, digit| number * 10 + i64::from(digit - b'0'))
}

pub fn parse(call: &Call) -> Result<ArrayRef> {
    let (texts, formats) = (call.args[0].bytes(), call.args[1].bytes());
    // The rules take the later of two months, and a point after the seconds as the start of their fraction.
    let is_unclear = |own: &Template| {
        own.month.is_some() && own.has(2)
            || own.pairs.iter().any(|(at, pair)| *pair == 6 && own.text.get(at + 2) == Some(&b'.'))
    };
    let template = Template::of(call).filter(|template| !is_unclear(template));
    from_locals(call.rows, call.ty, |row| {
        if let Some(parts) = template.as_ref().and_then(|template| template.read(texts.get(row)?)) {
            return assemble(parts, None);
        }
        let (mut text, mut format) = (texts.get(row)?, formats.get(row)?.iter());
        let (mut parts, mut zone) = ([1970, 1, 1, 0, 0, 0, 0], None);
        while let Some(byte) = format.next() {
            if *byte != b'%' {
                text = text.strip_prefix(&[*byte])?;
                continue;
            }
            match format.next() {
                Some(b'%') => text = text.strip_prefix(b"%")?,
                Some(code @ (b'b' | b'B')) => {
                    let name = take(&mut text, if *code == b'b' { 3 } else { 9 }, u8::is_ascii_alphabetic)?;
                    let is_named = |month: &&str| {
                        if *code == b'b' { &month[..3] } else { month }.as_bytes().eq_ignore_ascii_case(name)
                    };
                    parts[1] = MONTHS.iter().position(is_named)? as i64 + 1;
                }
                Some(b'Z') => {
                    zone = Some(text::parse_zone(take(&mut text, 64, |byte| {
                        byte.is_ascii_alphanumeric() || b"/_+-".contains(byte)
                    })?)?)
                }
                code => {
                    let part = call.check(
                        b"YmdHMS".iter().position(|known| Some(known) == code).ok_or_else(|| unknown_code(code)),
                    )?;
                    parts[part] = number(take(&mut text, if part == 0 { 4 } else { 2 }, u8::is_ascii_digit)?);
                    if let (5, [b'.', b'0'..=b'9', ..]) = (part, text) {
                        text = &text[1..];
                        parts[6] =
                            number(take(&mut text, usize::MAX, u8::is_ascii_digit)?.iter().chain(b"00000").take(6));
                    }
                }
            }
        }
        assemble(parts, zone).filter(|_| text.is_empty())
    })
}

pub fn iso(text: &[u8]) -> Option<i64> {
    text::parse_moment(text)?.micros().ok()
}

/// RFC 822, or one of the two older forms that HTTP allows.
pub fn mail(text: &[u8]) -> Option<i64> {
    let text = str::from_utf8(text).ok()?;
    let older = || {
        ["%A, %d-%b-%y %T GMT", "%a %b %e %T %Y"]
            .iter()
            .find_map(|format| NaiveDateTime::parse_from_str(text, format).ok())
    };
    Some(
        DateTime::parse_from_rfc2822(text)
            .ok()
            .map(|time| time.naive_utc())
            .or_else(older)?
            .and_utc()
            .timestamp_micros(),
    )
}
