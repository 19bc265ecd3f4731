//! Where the objects begin and end when lines do not say. This is a serial scan, which JSON lines do not need.

use crate::input::convert::quote;
use serde::de::IgnoredAny;
use std::ops::Range;
use weir_types::{Result, bail};

pub(crate) enum Framing {
    Lines,
    Documents(Documents),
}

impl Framing {
    /// Documents are an array of objects, or objects of which the first is not just one line. `None` asks for more.
    pub fn detect(head: &[u8], is_all: bool) -> Option<Self> {
        let head = head.trim_ascii_start();
        let next_on_line = |rest: &[u8]| rest.iter().copied().find(|byte| !b" \t\r".contains(byte));
        let is_documents = match head {
            [b'[', rest @ ..] => rest.trim_ascii_start().first().map(|next| matches!(next, b'{' | b']')),
            [b'{', rest @ ..] if next_on_line(rest) == Some(b'\n') => Some(true),
            [b'{', ..] => {
                // The parser takes a number that is cut off for a wrong one.
                let head = &head[..=head.iter().rposition(|byte| !b"0123456789+-.eE".contains(byte))?];
                let mut values = serde_json::Deserializer::from_slice(head).into_iter::<IgnoredAny>();
                match values.next().map(|first| first.map(|_| head.split_at(values.byte_offset()))) {
                    Some(Ok((first, _))) if first.contains(&b'\n') => Some(true),
                    Some(Ok((_, rest))) => next_on_line(rest).map(|next| next == b'{'),
                    Some(Err(error)) if error.is_eof() => None,
                    _ => Some(false),
                }
            }
            _ => head.first().map(|_| false),
        };
        let is_documents = is_documents.or(is_all.then_some(false))?;
        Some(if is_documents { Self::Documents(Documents::Outside) } else { Self::Lines })
    }
}

/// The place between objects that the scan has reached.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Documents {
    Outside,
    BeforeItem,
    AfterItem,
}

impl Documents {
    /// Appends the complete objects at the start of `data`, and returns how many bytes are used up.
    /// It stops before a mistake, and fails only if that is the first thing in `data`.
    pub fn frame(&mut self, data: &[u8], objects: &mut Vec<Range<u32>>) -> Result<usize> {
        let mut at = 0;
        while let Some(&byte) = data.get(at) {
            *self = match (*self, byte) {
                (same, b' ' | b'\t' | b'\r' | b'\n') => same,
                (Self::Outside, b'[') | (Self::AfterItem, b',') => Self::BeforeItem,
                (Self::BeforeItem | Self::AfterItem, b']') => Self::Outside,
                (place @ (Self::Outside | Self::BeforeItem), b'{') => {
                    let Some(end) = object_end(data, at) else { break };
                    objects.push(at as u32..end as u32);
                    at = end - 1;
                    if place == Self::Outside { place } else { Self::AfterItem }
                }
                _ if at > 0 => break,
                (place, _) => {
                    let expected = if place == Self::AfterItem { "`,` or `]`" } else { "a JSON object" };
                    let line = data.split(|&byte| byte == b'\n').next().unwrap_or_default();
                    bail!(BadRequest, "expected {expected}, got {}", quote(line));
                }
            };
            at += 1;
        }
        Ok(at)
    }
}

fn object_end(data: &[u8], mut at: usize) -> Option<usize> {
    let mut depth = 0usize;
    loop {
        match *data.get(at)? {
            b'{' | b'[' => depth += 1,
            b'}' | b']' if depth == 1 => return Some(at + 1),
            b'}' | b']' => depth -= 1,
            b'"' => loop {
                at += 1 + memchr::memchr2(b'"', b'\\', data.get(at + 1..)?)?;
                if data[at] == b'"' {
                    break;
                }
                at += 1;
            },
            _ => {}
        }
        at += 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_head_of_a_document_passes_for_lines() {
        let document = b"{\"a\": [-2.5e+3, true, false, null, \"\\u00e9\\n\"],\n \"b\": 1}\n";
        for end in 0..=document.len() {
            assert!(!matches!(Framing::detect(&document[..end], false), Some(Framing::Lines)), "{end} bytes");
        }
    }
}
