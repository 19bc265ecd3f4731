//! Fields as splitters hand them to converters: a place in the input, and how the text there is quoted.

use super::convert::Problem;
use crate::scan::{copy_plain, equal};
use std::ops::Range;

/// Zeros that follow the data that cells point into, so that a whole block can be read from any position.
pub(super) const PADDING: usize = 64;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd)]
#[repr(u8)]
pub(crate) enum Kind {
    /// An unquoted CSV field.
    Bare,
    /// The inside of a quoted CSV field that needs no unescaping.
    Quoted,
    /// The inside of a JSON string that needs no unescaping.
    String,
    /// A JSON object or array, known to be well formed.
    Nested,
    /// What should be a JSON number or boolean.
    Literal,
    /// A whole quoted CSV field, with more quotes inside it.
    Doubled,
    /// The inside of a JSON string with backslashes.
    Escaped,
    /// A field whose quotes do not pair up.
    Broken,
    Null,
}

/// The start in the low half, then the length, then the kind in the top four bits.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Cell(u64);

impl Cell {
    /// A NULL that is nowhere in the input.
    pub const MISSING: Self = Self::new(Kind::Null, 0, 0);
    pub const MAX_BYTES: usize = (1 << 28) - 1;

    #[inline(always)]
    pub const fn new(kind: Kind, start: usize, end: usize) -> Self {
        Self(start as u64 | ((end - start) as u64) << 32 | (kind as u64) << 60)
    }

    #[inline(always)]
    pub fn start(self) -> usize {
        self.0 as u32 as usize
    }

    #[inline(always)]
    pub fn len(self) -> usize {
        (self.0 >> 32) as usize & Self::MAX_BYTES
    }

    #[inline(always)]
    pub fn kind(self) -> Kind {
        use Kind::*;
        [Bare, Quoted, String, Nested, Literal, Doubled, Escaped, Broken]
            .get((self.0 >> 60) as usize)
            .copied()
            .unwrap_or(Null)
    }

    /// Whether the bytes are the text of a value, which an empty unquoted field is not.
    #[inline(always)]
    pub fn is_verbatim(self) -> bool {
        (1..(Kind::Literal as u64) << 28).contains(&(self.0 >> 32))
    }

    #[inline(always)]
    pub fn raw(self, data: &[u8]) -> &[u8] {
        &data[self.start()..self.start() + self.len()]
    }

    /// The text that the cell stands for, in `scratch` if it has to be unescaped.
    pub fn text<'a>(self, data: &'a [u8], scratch: &'a mut Vec<u8>) -> Result<&'a [u8], Problem> {
        if self.kind() < Kind::Doubled {
            return Ok(self.raw(data));
        }
        scratch.clear();
        self.push_text(data, scratch)?;
        Ok(scratch)
    }

    pub fn push_text(self, data: &[u8], out: &mut Vec<u8>) -> Result<(), Problem> {
        match self.kind() {
            Kind::Doubled => undouble(&data[self.start()..], self.len(), out),
            Kind::Escaped => unescape(&data[self.start()..], self.len(), out).ok_or(Problem::Escape),
            Kind::Broken => Err(Problem::Quotes),
            _ => {
                out.extend_from_slice(self.raw(data));
                Ok(())
            }
        }
    }
}

fn undouble(text: &[u8], len: usize, out: &mut Vec<u8>) -> Result<(), Problem> {
    let mut at = 1;
    loop {
        at = copy_plain(out, text, at, len, |block| equal(block, b'"'));
        match &text[at..len] {
            [b'"', b'"', ..] => out.push(b'"'),
            [b'"', rest @ ..] if rest.iter().all(|&byte| byte == b' ') => return Ok(()),
            _ => return Err(Problem::Quotes),
        }
        at += 2;
    }
}

fn unescape(text: &[u8], len: usize, out: &mut Vec<u8>) -> Option<()> {
    let code_unit = |at: usize| {
        let digits = text[..len].get(at..at + 6)?.strip_prefix(br"\u")?;
        digits.iter().try_fold(0, |unit, &digit| Some(unit << 4 | char::from(digit).to_digit(16)? as u16))
    };
    let mut at = 0;
    loop {
        at = copy_plain(out, text, at, len, |block| equal(block, b'\\'));
        if at == len {
            return Some(());
        }
        let byte = match *text[..len].get(at + 1)? {
            b'n' => b'\n',
            b't' => b'\t',
            b'r' => b'\r',
            b'b' => 0x08,
            b'f' => 0x0C,
            same @ (b'"' | b'\\' | b'/') => same,
            _ => {
                let character = char::decode_utf16([at, at + 6].into_iter().map_while(code_unit)).next()?.ok()?;
                out.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
                at += 6 * character.len_utf16();
                continue;
            }
        };
        out.push(byte);
        at += 2;
    }
}

/// As many records as keep their bytes and their index in the processor's cache.
#[derive(Default)]
pub(super) struct Run {
    pub start: usize,
    pub end: usize,
    /// The records that have cells, without their line ends.
    pub records: Vec<Range<u32>>,
    /// The records that could not be split, and why.
    pub malformed: Vec<(Range<u32>, String)>,
}

/// Finds the records and fields of one piece of input, a run at a time.
pub(super) trait Splitter {
    /// Replaces `run` with the records that follow it.
    fn advance(&mut self, run: &mut Run);

    /// The names of the fields met so far.
    fn names(&self) -> &[String];

    /// One field of each record in the run.
    fn cells(&mut self, field: usize) -> &mut [Cell];
}

/// Turns the cells whose text is one of the `markers` into NULLs.
pub(super) fn mark_nulls(cells: &mut [Cell], data: &[u8], markers: &[String]) {
    let mut scratch = Vec::new();
    for marker in markers.iter().map(String::as_bytes) {
        let first = marker.first().copied();
        for cell in cells.iter_mut() {
            let may_match = cell.len() == marker.len() && first.is_none_or(|first| data[cell.start()] == first);
            let may_hide = cell.kind() >= Kind::Doubled && cell.len() <= 6 * marker.len() + 2;
            if (may_match || may_hide) && cell.text(data, &mut scratch) == Ok(marker) {
                *cell = Cell::MISSING;
            }
        }
    }
}
