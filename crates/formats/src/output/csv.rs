//! The dialect of standard CSV that is written: its separator and quote, and which values need quoting.

use super::escape::View;
use crate::scan::{Block, copy_plain, equal};
use memchr::memmem;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct CsvStyle {
    /// Not empty, and without the quote or a line break.
    pub separator: String,
    /// An ASCII character. With `None`, every value is written as it is.
    pub quote: Option<u8>,
    pub header: bool,
    /// The positions of columns whose values come with their quotes, and are written as they are.
    pub quoted_by_hand: Vec<usize>,
    /// For a spreadsheet: lines end in CRLF, and no text can be taken for a formula or a number.
    pub spreadsheet: bool,
}

impl Default for CsvStyle {
    fn default() -> Self {
        Self { separator: ",".into(), quote: Some(b'"'), header: false, quoted_by_hand: Vec::new(), spreadsheet: false }
    }
}

/// How the values of one column are protected.
#[derive(Clone, Copy)]
pub(super) struct Quoting<'a> {
    separator: &'a [u8],
    quote: Option<u8>,
    /// The separator's first byte and the quote, ready for the vector search.
    marks: [u8; 2],
}

impl<'a> Quoting<'a> {
    pub const NONE: Self = Self { separator: b"", quote: None, marks: [b'\n'; 2] };
    pub const USUAL: Self = Self { separator: b",", quote: Some(b'"'), marks: *b",\"" };

    pub fn of(style: &'a CsvStyle) -> Self {
        let separator = style.separator.as_bytes();
        let quoting = |(&first, quote)| Self { separator, quote: Some(quote), marks: [first, quote] };
        separator.first().zip(style.quote).map_or(Self::NONE, quoting)
    }

    /// Whether a number or a time could hold the separator or the quote.
    pub fn concerns_numbers(&self) -> bool {
        self.marks.iter().any(|mark| mark.is_ascii_alphanumeric() || b"+-.:".contains(mark))
    }

    /// Marks every byte that may call for quotes.
    #[inline(always)]
    pub fn suspects(&self, block: Block) -> Block {
        equal(block, self.marks[0]) | equal(block, self.marks[1]) | equal(block, b'\n') | equal(block, b'\r')
    }

    /// Quoted only if it must be, or if it is empty and would otherwise be NULL.
    pub fn push(&self, out: &mut Vec<u8>, text: View) {
        let (View(padded, len), start) = (text, out.len());
        if self.quote.is_none() {
            return out.extend_from_slice(text.bytes());
        }
        if len > 0 && copy_plain(out, padded, 0, len, |block| self.suspects(block)) == len {
            return;
        }
        out.truncate(start);
        if self.separator.len() > 1 && len > 0 && !self.holds_special(text.bytes()) {
            return out.extend_from_slice(text.bytes());
        }
        self.push_quoted(out, text);
    }

    pub fn push_quoted(&self, out: &mut Vec<u8>, text: View) {
        let View(padded, len) = text;
        let Some(quote) = self.quote else { return out.extend_from_slice(text.bytes()) };
        out.push(quote);
        let is_quote = |block| equal(block, quote);
        let mut at = copy_plain(out, padded, 0, len, is_quote);
        while at < len {
            out.extend_from_slice(&[quote; 2]);
            at = copy_plain(out, padded, at + 1, len, is_quote);
        }
        out.push(quote);
    }

    /// A long separator can also begin in the value's tail, and end in the separator that follows.
    fn holds_special(&self, text: &[u8]) -> bool {
        let overlaps = |tail: usize| {
            let (start, rest) = self.separator.split_at(tail);
            text.ends_with(start) && self.separator.starts_with(rest)
        };
        memchr::memchr3(self.marks[1], b'\n', b'\r', text).is_some()
            || memmem::find(text, self.separator).is_some()
            || (1..self.separator.len()).any(overlaps)
    }
}
