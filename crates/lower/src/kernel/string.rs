//! Kernels on strings of bytes.

use super::datum::as_bytes;
use super::like::{self, Matcher};
use super::nested::{span, with_nulls};
use super::views::{Strings, Text};
use super::{Call, check_length, push_written};
use arrow::array::{Array, ArrayRef, AsArray, UInt32Array};
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD, URL_SAFE};
use itertools::Itertools;
use memchr::memmem;
use std::{iter, sync::Arc};
use weir_types::{Result, error};
use weir_yql::StringFn::{self, *};
use weir_yql::{compile_pattern, split_field, unescape_c};

pub fn run(call: &Call, function: StringFn) -> Result<ArrayRef> {
    let texts = call.args[0].bytes();
    let second = call.args.get(1).unwrap_or(&call.args[0]).bytes();
    match function {
        Concat => {
            let parts = call.args.iter().map(super::Datum::padded_bytes).collect::<Result<Vec<_>>>()?;
            call.each_string(|row, out| parts.iter().try_for_each(|part| append_text(call, out, part.text(row)?)))
        }
        Length => {
            let texts = as_bytes(&call.array(0)?);
            Ok(Arc::new(UInt32Array::new(
                texts.views().iter().map(|view| *view as u32).collect_vec().into(),
                texts.nulls().cloned(),
            )))
        }
        Substring => {
            let (starts, lengths) = (call.args[1].integers()?, call.args[2].integers()?);
            call.each_slice(|row| {
                let rest = texts.get(row)?.get(starts.get(row).unwrap_or(0) as usize..).unwrap_or_default();
                Some(lengths.get(row).and_then(|length| rest.get(..length as usize)).unwrap_or(rest))
            })
        }
        Find | RFind => {
            let starts = call.args[2].integers()?;
            call.each_integer(|row| {
                Some(find(
                    texts.get(row)?,
                    second.get(row)?,
                    starts.get(row).map(|start| start as usize),
                    function == RFind,
                )? as i64)
            })
        }
        StartsWith => call.each_bool(|row| Some(texts.get(row)?.starts_with(second.get(row)?))),
        EndsWith => call.each_bool(|row| Some(texts.get(row)?.ends_with(second.get(row)?))),
        Contains => like::test(call, |part, _| Ok(Matcher::contains(part))),
        AnyValueContains => like::test(call, |part, _| Ok(Matcher::AnyValue(None, Matcher::contains(part).into()))),
        AnyValueLike { case_sensitive } => like::test(call, |pattern, escape| {
            let (field, pattern) = split_field(pattern);
            Ok(Matcher::AnyValue(field.map(Vec::from), Matcher::like(pattern, escape, case_sensitive)?.into()))
        }),
        Like { case_sensitive } => like::test(call, |pattern, escape| Matcher::like(pattern, escape, case_sensitive)),
        Matches(kind) => like::test(call, |pattern, _| compile_pattern(pattern, kind, true).map(Matcher::Regex)),
        ByteAt => {
            let positions = call.args[1].integers()?;
            call.each_integer(|row| texts.get(row)?.get(positions.get(row)? as usize).map(|byte| (*byte).into()))
        }
        Upper => change_case(call, u8::to_ascii_uppercase, Some(str::to_uppercase)),
        Lower => change_case(call, u8::to_ascii_lowercase, Some(str::to_lowercase)),
        AsciiToUpper => change_case(call, u8::to_ascii_uppercase, None),
        AsciiToLower => change_case(call, u8::to_ascii_lowercase, None),
        Strip => call.each_slice(|row| texts.get(row).map(<[u8]>::trim_ascii)),
        Collapse => rewrite(call, |text, out| {
            let spaced = text.iter().map(|byte| if byte.is_ascii_whitespace() { b' ' } else { *byte });
            out.extend(spaced.dedup_by(|a, b| (*a, *b) == (b' ', b' ')));
        }),
        ReplaceAll | ReplaceFirst | ReplaceLast => replace(call, function),
        RemoveAll => call.each_string(|row, out| {
            let unwanted = second.get(row)?;
            texts.get(row).map(|text| out.extend(text.iter().filter(|byte| !unwanted.contains(byte))))
        }),
        Reverse => rewrite(call, |text, out| out.extend(text.iter().rev())),
        LeftPad | RightPad => {
            let (lengths, fills) = (call.args[1].integers()?, call.args[2].bytes());
            call.each_string(|row, out| {
                let (text, length) = (texts.get(row)?, lengths.get(row)? as usize);
                let fill = call.check(
                    fills.get(row)?.iter().exactly_one().map_err(|_| error!(Query, "the fill must be one byte")),
                )?;
                call.check(check_length(length))?;
                out.extend_from_slice(text);
                let at = if function == LeftPad { 0 } else { text.len() };
                out.splice(at..at, iter::repeat_n(*fill, length.saturating_sub(text.len())));
                Some(())
            })
        }
        Split => split(call, |text| text.len().min(1)),
        Join => {
            let (lists, mask) = (call.args[0].array.as_list::<i32>(), call.args[0].mask());
            let items = as_bytes(lists.values());
            call.each_string(|row, out| {
                let separator = second.get(row).filter(|_| lists.is_valid(row & mask))?;
                Itertools::intersperse(span(lists, row & mask).map(|item| items.value(item)), separator)
                    .try_for_each(|part| append(call, out, part))
            })
        }
        Base64Encode => rewrite(call, |text, out| out.extend(STANDARD.encode(text).bytes())),
        Base64EncodeUrl => rewrite(call, |text, out| out.extend(URL_SAFE.encode(text).replace('=', ",").bytes())),
        Base64Decode => call.each_string(|row, out| {
            let digits = texts
                .get(row)?
                .iter()
                .map(|byte| b"-_,".iter().position(|own| own == byte).map_or(*byte, |at| b"+/="[at]));
            let digits = digits.collect_vec();
            STANDARD
                .decode_vec(&digits, out)
                .or_else(|_| STANDARD_NO_PAD.decode(&digits).map(|bytes| *out = bytes))
                .ok()
        }),
        HexEncode => rewrite(call, |text, out| out.extend(hex::encode_upper(text).bytes())),
        HexDecode => call.each_string(|row, out| hex::decode(texts.get(row)?).map(|bytes| out.extend(bytes)).ok()),
        CgiEscape => rewrite(call, |text, out| percent_encode(text, b"-_.~*!$/@", out)),
        CgiUnescape => rewrite_some(call, |_, text, out| {
            Some(memchr::memchr2(b'%', b'+', text.bytes()).map(|_| percent_decode(text.bytes(), out)).is_some())
        }),
        EscapeC => rewrite(call, |text, out| {
            text.iter().for_each(|byte| match byte {
                b'\'' => out.push(*byte),
                b' '..=b'~' | b'\n' | b'\r' | b'\t' => out.extend(byte.escape_ascii()),
                _ => out.extend(format!("\\x{byte:02X}").bytes()),
            })
        }),
        UnescapeC => rewrite(call, unescape_c),
    }
}

/// A string from the first argument alone.
pub fn rewrite(call: &Call, write: impl Fn(&[u8], &mut Vec<u8>)) -> Result<ArrayRef> {
    let texts = call.args[0].bytes();
    call.each_string(|row, out| texts.get(row).map(|text| write(text, out)))
}

#[inline]
pub fn append(call: &Call, out: &mut Vec<u8>, part: &[u8]) -> Option<()> {
    call.check(check_length(out.len() + part.len())).map(|()| out.extend_from_slice(part))
}

/// The first match at or after `from`, or the last one at or before it.
pub fn find(text: &[u8], part: &[u8], from: Option<usize>, last: bool) -> Option<usize> {
    if last {
        return memmem::rfind(
            &text[..from.map_or(text.len(), |from| text.len().min(from.saturating_add(part.len())))],
            part,
        );
    }
    let (from, rest) = (from.unwrap_or(0), text.get(from.unwrap_or(0)..)?);
    Some(from + if let [byte] = part { memchr::memchr(*byte, rest) } else { memmem::find(rest, part) }?)
}

/// `unicode` is for the valid runs of a text that is not all ASCII.
fn change_case(call: &Call, ascii: impl Fn(&u8) -> u8, unicode: Option<fn(&str) -> String>) -> Result<ArrayRef> {
    let texts = as_bytes(&call.array(0)?);
    if let Some(changed) = Strings::mapped(&texts, |bytes| unicode.is_none() || bytes.is_ascii(), |byte| ascii(&byte)) {
        return with_nulls(changed.finish(call.layout)?, texts.nulls());
    }
    rewrite(call, |text, out| match unicode.filter(|_| !text.is_ascii()) {
        None => out.extend(text.iter().map(&ascii)),
        Some(unicode) => text.utf8_chunks().for_each(|chunk| {
            out.extend_from_slice(unicode(chunk.valid()).as_bytes());
            out.extend_from_slice(chunk.invalid());
        }),
    })
}

/// The first argument, but for the rows where `write` says that it has written another string.
#[inline(always)]
fn rewrite_some(call: &Call, mut write: impl FnMut(usize, Text, &mut Vec<u8>) -> Option<bool>) -> Result<ArrayRef> {
    let (texts, mut out) = (call.args[0].bytes(), Vec::new());
    let mut strings = Strings::sharing(&texts.array, call.rows);
    for row in 0..call.rows {
        out.clear();
        match texts.text(row).and_then(|text| Some((text, write(row, text, &mut out)?))) {
            None => strings.push(None),
            Some((text, false)) => strings.push_part(text),
            Some((_, true)) => push_written(&mut strings, &mut out)?,
        }
    }
    strings.finish(call.layout)
}

/// Finds a string that is seldom another from one row to the next.
#[derive(Default)]
struct Needle<'a>(Option<memmem::Finder<'a>>);

impl<'a> Needle<'a> {
    /// Calls `visit` with the start of each match. An empty needle has none.
    #[inline(always)]
    fn each_match(&mut self, text: Text, needle: &'a [u8], visit: impl FnMut(usize)) {
        match needle {
            [] => {}
            [byte] => text.each_position(*byte, visit),
            _ => {
                self.0.take_if(|finder| !std::ptr::eq(finder.needle(), needle));
                let finder = self.0.get_or_insert_with(|| memmem::Finder::new(needle));
                let next = |from: usize| finder.find(&text.bytes()[from..]).map(|at| from + at);
                iter::successors(next(0), |at| next(at + needle.len())).for_each(visit);
            }
        }
    }
}

fn replace(call: &Call, which: StringFn) -> Result<ArrayRef> {
    let (olds, news) = (call.args[1].bytes(), call.args[2].padded_bytes()?);
    let mut needle = Needle::default();
    rewrite_some(call, |row, text, out| {
        let (old, new, mut copied) = (olds.get(row)?, news.text(row)?, 0);
        let mut replace_at = |at: usize| {
            text.part(copied..at).append_to(out);
            append_text(call, out, new);
            copied = at + old.len();
        };
        match which {
            ReplaceAll => needle.each_match(text, old, replace_at),
            _ => find(text.bytes(), old, None, which == ReplaceLast)
                .filter(|_| !old.is_empty())
                .into_iter()
                .for_each(&mut replace_at),
        }
        Some((copied > 0).then(|| text.part(copied..text.length).append_to(out)).is_some())
    })
}

#[inline(always)]
fn append_text(call: &Call, out: &mut Vec<u8>, part: Text) -> Option<()> {
    call.check(check_length(out.len() + part.length)).map(|()| part.append_to(out))
}

/// SplitToList. `unit` gives the length of the byte or character that a text starts with.
pub fn split(call: &Call, unit: impl Fn(&[u8]) -> usize) -> Result<ArrayRef> {
    let (texts, separators, limits) = (call.args[0].bytes(), call.args[1].bytes(), call.args[4].integers()?);
    let (is_whole, skips_empty) = (call.args[2].bools(), call.args[3].bools());
    let options = |row| {
        let limit = limits.get(row).filter(|limit| *limit > 0).unwrap_or(i64::MAX);
        Some((separators.get(row)?, is_whole.get(row)?, skips_empty.get(row)?, limit))
    };
    let (fixed, mut needle) = (call.args[1..].iter().all(|arg| arg.is_scalar).then(|| options(0)), Needle::default());
    call.each_list(|row, items| {
        let (separator, is_whole, skips_empty, mut cuts) = fixed.unwrap_or_else(|| options(row))?;
        let Some(text) = texts.text(row) else { return Some(()) };
        let mut start = 0;
        let mut cut = |at: usize, length: usize| {
            if cuts > 0 {
                if at > start || !skips_empty {
                    items.push_part(text.part(start..at));
                }
                (start, cuts) = (at + length, cuts - 1);
            }
        };
        if is_whole {
            needle.each_match(text, separator, |at| cut(at, separator.len()));
        } else {
            let letter =
                |at: usize| (at < text.length).then(|| (at, &text.bytes()[at..at + unit(&text.bytes()[at..])]));
            let letters = iter::successors(letter(0), |(at, own)| letter(at + own.len()));
            let is_separator = |letter: &[u8]| separator.windows(letter.len()).any(|own| own.iter().eq(letter));
            letters.filter(|(_, letter)| is_separator(letter)).for_each(|(at, letter)| cut(at, letter.len()));
        }
        if start < text.length || !skips_empty {
            items.push_part(text.part(start..text.length));
        }
        Some(())
    })
}

/// Letters, digits and the `safe` bytes stay, and a space becomes `+`.
pub fn percent_encode(text: &[u8], safe: &[u8], out: &mut Vec<u8>) {
    text.iter().for_each(|byte| match byte {
        b' ' => out.push(b'+'),
        _ if byte.is_ascii_alphanumeric() || safe.contains(byte) => out.push(*byte),
        _ => out.extend(percent_encoding::percent_encode_byte(*byte).bytes()),
    });
}

pub fn percent_decode(text: &[u8], out: &mut Vec<u8>) {
    for part in text.split(|&byte| byte == b'+') {
        out.extend(percent_encoding::percent_decode(part).chain([b' ']));
    }
    out.pop();
}
