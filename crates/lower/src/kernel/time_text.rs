//! Times to and from text, by a format.

use super::Call;
use super::time::{MONTHS, assemble, from_locals, locals};
use arrow::array::ArrayRef;
use chrono::{DateTime, NaiveDateTime};
use weir_types::text::{self, MICROS_PER_SECOND as SECOND};
use weir_types::{Error, Result, error};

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

/// A format whose codes all give pairs of digits, so that each is at a fixed place.
struct Template {
    text: Vec<u8>,
    /// A place in the text, and which pair goes there: century, year, month, day, hour, minute or second.
    holes: Vec<(usize, usize)>,
}

impl Template {
    fn new(format: &[u8]) -> Option<Self> {
        let (mut template, mut format) = (Self { text: Vec::new(), holes: Vec::new() }, format.iter());
        while let Some(byte) = format.next() {
            if *byte != b'%' {
                template.text.push(*byte);
                continue;
            }
            let code = format.next()?;
            let pair = 1 + b"YmdHMS".iter().position(|known| known == code)?;
            for pair in if *code == b'Y' { 0 } else { pair }..=pair {
                template.holes.push((template.text.len(), pair));
                template.text.extend(b"00");
            }
        }
        Some(template)
    }

    #[inline(always)]
    fn fill(&self, pairs: [u8; 7], out: &mut Vec<u8>) {
        out.extend_from_slice(&self.text);
        let digits = pairs.map(|pair| [b'0' + pair / 10, b'0' + pair % 10]);
        self.holes.iter().for_each(|(at, pair)| out[*at..at + 2].copy_from_slice(&digits[*pair]));
    }
}

pub fn format(call: &Call) -> Result<ArrayRef> {
    let (mut times, formats) = (locals(&call.args[0], call.arg_type(0))?, call.args[1].bytes());
    let template = formats.get(0).filter(|_| call.args[1].is_scalar).and_then(Template::new);
    let shows_seconds = template.iter().flat_map(|template| &template.holes).any(|(_, pair)| *pair == 6);
    call.each_string(|row, out| {
        let (time, mut format) = (times(row)?, formats.get(row)?.iter());
        let ((year, month, day), seconds, micros) =
            (time.date(), time.time_of_day() / SECOND, time.time_of_day() % SECOND);
        if let Some(template) =
            template.as_ref().filter(|_| (0..10_000).contains(&year) && (micros == 0 || !shows_seconds))
        {
            let (year, seconds) = (year as u32, seconds as u32);
            template.fill(
                [year / 100, year % 100, month, day, seconds / 3600, seconds / 60 % 60, seconds % 60]
                    .map(|pair| pair as u8),
                out,
            );
            return Some(());
        }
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
                    let minutes = time.offset.unwrap_or(0) / SECOND / 60;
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
    from_locals(call.rows, call.ty, |row| {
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
