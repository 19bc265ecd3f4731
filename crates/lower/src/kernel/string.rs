//! Kernels on strings of bytes.

use super::datum::as_bytes;
use super::like::{self, Matcher};
use super::nested::span;
use super::views::{self, Strings};
use super::{Call, check_length};
use arrow::array::{Array, ArrayRef, AsArray, UInt32Array};
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD, URL_SAFE};
use itertools::Itertools;
use memchr::memmem;
use std::{iter, sync::Arc};
use weir_types::{Result, error};
use weir_yql::StringFn::{self, *};
use weir_yql::{compile_pattern, unescape_c};

const HEX_DIGITS: &[u8; 16] = b"0123456789ABCDEF";

pub fn run(call: &Call, function: StringFn) -> Result<ArrayRef> {
    let texts = call.args[0].bytes();
    let second = call.args.get(1).unwrap_or(&call.args[0]).bytes();
    match function {
        Concat => {
            let parts = call.args.iter().map(super::Datum::bytes).collect_vec();
            call.each_string(|row, out| parts.iter().try_for_each(|part| append(call, out, part.get(row)?)))
        }
        Length => {
            let texts = as_bytes(&call.array(0)?);
            Ok(Arc::new(UInt32Array::new(texts.lengths().collect(), texts.nulls().cloned())))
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
        Contains => {
            like::test(call, |part, _| Ok(Matcher::Texts(vec![], vec![memmem::Finder::new(part).into_owned()], vec![])))
        }
        Like { case_sensitive } => like::test(call, |pattern, escape| Matcher::like(pattern, escape, case_sensitive)),
        Matches(kind) => like::test(call, |pattern, _| compile_pattern(pattern, kind, true).map(Matcher::Regex)),
        ByteAt => {
            let positions = call.args[1].integers()?;
            call.each_integer(|row| texts.get(row)?.get(positions.get(row)? as usize).map(|byte| (*byte).into()))
        }
        Upper => rewrite(call, |text, out| change_case(text, out, u8::to_ascii_uppercase, str::to_uppercase)),
        Lower => rewrite(call, |text, out| change_case(text, out, u8::to_ascii_lowercase, str::to_lowercase)),
        AsciiToUpper => rewrite(call, |text, out| out.extend(text.iter().map(u8::to_ascii_uppercase))),
        AsciiToLower => rewrite(call, |text, out| out.extend(text.iter().map(u8::to_ascii_lowercase))),
        Strip => call.each_slice(|row| texts.get(row).map(<[u8]>::trim_ascii)),
        Collapse => rewrite(call, |text, out| {
            let spaced = text.iter().map(|byte| if byte.is_ascii_whitespace() { b' ' } else { *byte });
            out.extend(spaced.dedup_by(|a, b| (*a, *b) == (b' ', b' ')));
        }),
        ReplaceAll | ReplaceFirst | ReplaceLast => {
            let replacements = call.args[2].bytes();
            call.each_string(|row, out| {
                let (mut rest, old, new) = (texts.get(row)?, second.get(row)?, replacements.get(row)?);
                while let Some(at) = find(rest, old, None, function == ReplaceLast).filter(|_| !old.is_empty()) {
                    out.extend_from_slice(&rest[..at]);
                    append(call, out, new)?;
                    rest = &rest[at + old.len()..];
                    if function != ReplaceAll {
                        break;
                    }
                }
                append(call, out, rest)
            })
        }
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
        HexEncode => rewrite(call, |text, out| out.extend(text.iter().flat_map(|byte| hex(*byte)))),
        HexDecode => call.each_string(|row, out| {
            texts.get(row)?.chunks(2).try_for_each(|pair| unhex(pair).map(|byte| out.push(byte)))
        }),
        CgiEscape => rewrite(call, |text, out| percent_encode(text, b"-_.~*!$/@", out)),
        CgiUnescape => rewrite(call, percent_decode),
        EscapeC => rewrite(call, |text, out| {
            text.iter().for_each(|byte| match byte {
                b'\'' => out.push(*byte),
                b' '..=b'~' | b'\n' | b'\r' | b'\t' => out.extend(byte.escape_ascii()),
                _ => out.extend(b"\\x".iter().copied().chain(hex(*byte))),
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

fn change_case(text: &[u8], out: &mut Vec<u8>, ascii: impl Fn(&u8) -> u8, unicode: fn(&str) -> String) {
    if text.is_ascii() {
        return out.extend(text.iter().map(ascii));
    }
    for chunk in text.utf8_chunks() {
        out.extend_from_slice(unicode(chunk.valid()).as_bytes());
        out.extend_from_slice(chunk.invalid());
    }
}

/// SplitToList. `unit` gives the length of the byte or character that a text starts with.
pub fn split(call: &Call, unit: impl Fn(&[u8]) -> usize) -> Result<ArrayRef> {
    let (texts, separators, limits) = (call.args[0].bytes(), call.args[1].bytes(), call.args[4].integers()?);
    let (is_whole, skips_empty) = (call.args[2].bools(), call.args[3].bools());
    let mut padded_text = Vec::new();
    call.each_list(|row, items| {
        let (separator, is_whole, skips_empty) = (separators.get(row)?, is_whole.get(row)?, skips_empty.get(row)?);
        let Some(mut rest) = texts.get(row) else { return Some(()) };
        let next_cut = |text: &[u8]| match is_whole {
            true => find(text, separator, None, false).map(|at| (at, separator.len())),
            false => iter::successors(Some(0), |at| Some(at + unit(&text[*at..])))
                .take_while(|at| *at < text.len())
                .map(|at| (at, unit(&text[at..])))
                .find(|(at, length)| memmem::find(separator, &text[*at..at + length]).is_some()),
        };
        let mut cuts = limits.get(row).filter(|limit| *limit > 0).unwrap_or(i64::MAX);
        if let ([byte], i64::MAX) = (separator, cuts) {
            padded_text.clear();
            padded_text.extend_from_slice(rest);
            split_at_byte(&mut padded_text, *byte, skips_empty, items);
            return Some(());
        }
        while let Some((at, length)) = next_cut(rest).filter(|_| cuts > 0 && !separator.is_empty()) {
            if at > 0 || !skips_empty {
                items.push_start(rest, at);
                cuts -= 1;
            }
            rest = &rest[at + length..];
        }
        if !(rest.is_empty() && skips_empty) {
            items.push(Some(rest));
        }
        Some(())
    })
}

/// Finds the separators of 64 bytes at a time. The text gains a last separator, and padding that allows whole reads.
fn split_at_byte(text: &mut Vec<u8>, separator: u8, skips_empty: bool, items: &mut Strings) {
    let (end, mut start) = (text.len() + 1, 0);
    text.push(separator);
    text.extend_from_slice(&[!separator; 64]);
    for block in (0..end).step_by(64) {
        let quarters = text[block..block + 64].as_chunks().0.iter().rev();
        let mut found =
            quarters.fold(0u64, |found, quarter| found << 16 | u64::from(views::matches(*quarter, separator)));
        while found != 0 {
            let at = block + found.trailing_zeros() as usize;
            if at > start || !skips_empty {
                items.push_start(&text[start..], at - start);
            }
            (start, found) = (at + 1, found & (found - 1));
        }
    }
}

pub fn hex(byte: u8) -> [u8; 2] {
    [HEX_DIGITS[usize::from(byte >> 4)], HEX_DIGITS[usize::from(byte & 15)]]
}

pub fn unhex(pair: &[u8]) -> Option<u8> {
    let [high, low] = <[u8; 2]>::try_from(pair).ok()?.map(|digit| char::from(digit).to_digit(16));
    Some((high? << 4 | low?) as u8)
}

/// Letters, digits and the `safe` bytes stay, and a space becomes `+`.
pub fn percent_encode(text: &[u8], safe: &[u8], out: &mut Vec<u8>) {
    text.iter().for_each(|byte| match byte {
        b' ' => out.push(b'+'),
        _ if byte.is_ascii_alphanumeric() || safe.contains(byte) => out.push(*byte),
        _ => out.extend([b'%'].into_iter().chain(hex(*byte))),
    });
}

pub fn percent_decode(mut text: &[u8], out: &mut Vec<u8>) {
    while let [byte, rest @ ..] = text {
        let escaped = rest.get(..2).filter(|_| *byte == b'%').and_then(unhex);
        out.push(escaped.unwrap_or(if *byte == b'+' { b' ' } else { *byte }));
        text = &rest[if escaped.is_some() { 2 } else { 0 }..];
    }
}
