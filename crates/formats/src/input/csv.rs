//! CSV and TSV: the grammar, read one field at a time. `index` is the same grammar 64 bytes at a time.
//!
//! A quote opens a quoted field only at the start of a field; anywhere else it is an ordinary character.

mod header;
mod index;
mod own_columns;
mod split;

pub(super) use header::{Head, Layout, find_newline};
pub(super) use split::{BlankRows, CsvSplitter};

use super::cell::{Cell, Kind};
use memchr::{memchr, memchr2, memchr3, memrchr};

/// Fields of one record past this many are not indexed. No table has as many columns.
const MAX_FIELDS: usize = 100_000;

/// Quoted fields that all end in a line break give a backward scan nothing to stop at. After this many
/// quotes of that kind, one forward scan is cheaper than many backward ones.
const MAX_BACKWARD_TOGGLES: usize = 256;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Dialect {
    pub delimiter: u8,
    /// LF, before which CRs are dropped, or CR alone.
    pub newline: u8,
    /// A space after a delimiter is part of it.
    pub padded: bool,
    /// Quoted fields are JSON strings, a bare `null` is NULL, and a record is one line.
    pub backslash: bool,
}

impl Dialect {
    /// Appends the cells of the record at `at`, and returns the position of its line end, if it has one.
    pub fn split_record(self, data: &[u8], mut at: usize, cells: &mut Vec<Cell>) -> Option<usize> {
        let limit = cells.len() + MAX_FIELDS;
        loop {
            let quoted = *data.get(at)? == b'"';
            let after_quotes = if quoted { self.closing_quote(data, at)? } else { at };
            let separator = after_quotes + memchr2(self.delimiter, self.newline, &data[after_quotes..])?;
            let is_last = data[separator] == self.newline;
            let end = if is_last { without_returns(data, at, separator) } else { separator };
            if cells.len() < limit {
                cells.push(match &data[at..end] {
                    b"null" if self.backslash => Cell::new(Kind::Null, at, at),
                    _ if !quoted => Cell::new(Kind::Bare, at, end),
                    _ if self.backslash && after_quotes + 1 != end => Cell::new(Kind::Broken, at, end),
                    field if self.backslash && field.contains(&b'\\') => Cell::new(Kind::Escaped, at + 1, end - 1),
                    _ => quoted_cell(data, at, end),
                });
            }
            if is_last {
                return Some(separator);
            }
            at = separator + 1 + usize::from(self.padded && data.get(separator + 1) == Some(&b' '));
        }
    }

    /// Where the field that opens at `open` closes. In the backslash form, a line end cuts it short.
    fn closing_quote(self, data: &[u8], open: usize) -> Option<usize> {
        let mut at = open + 1;
        loop {
            let rest = data.get(at..)?;
            at += if self.backslash { memchr3(b'"', b'\\', self.newline, rest) } else { memchr(b'"', rest) }?;
            at += match data[at..] {
                [b'\\', next, ..] => 1 + usize::from(next != self.newline),
                [b'"', b'"', ..] if !self.backslash => 2,
                _ => return Some(at),
            };
        }
    }

    /// The length of the complete records at the start of `data`.
    ///
    /// This looks only at the last few quotes. An even run of quotes changes nothing. An odd run in mid-field
    /// either closes a quoted field or is stray, so what follows it is unquoted whatever came before. Only an
    /// odd run at the start of a field depends on the past: it opens or closes.
    pub fn complete_records(self, data: &[u8]) -> usize {
        let (mut end, mut toggles) = (data.len(), 0);
        while let Some(newline) = memrchr(self.newline, &data[..end]) {
            let (mut before, mut quoted, mut last_toggle) = (newline, false, None);
            while let Some(last) = memrchr(b'"', &data[..before]).filter(|_| !self.backslash) {
                before = data[..last].iter().rposition(|&byte| byte != b'"').map_or(0, |other| other + 1);
                if (last - before) % 2 == 0 {
                    if !self.starts_field(&data[..before]) {
                        break;
                    }
                    quoted = !quoted;
                    last_toggle.get_or_insert(before);
                    toggles += 1;
                    if toggles > MAX_BACKWARD_TOGGLES {
                        return self.complete_records_forward(data);
                    }
                }
            }
            match last_toggle {
                Some(opening) if quoted => end = opening,
                _ => return newline + 1,
            }
        }
        0
    }

    fn complete_records_forward(self, data: &[u8]) -> usize {
        let (mut end, mut cells) = (0, Vec::new());
        while let Some(newline) = self.split_record(data, end, &mut cells) {
            cells.clear();
            end = newline + 1;
        }
        end
    }

    fn starts_field(self, before: &[u8]) -> bool {
        match *before {
            [] => true,
            [.., delimiter, b' '] if self.padded && delimiter == self.delimiter => true,
            [.., last] => last == self.delimiter || last == self.newline,
        }
    }

    /// Whether the first line of `record` is valid as `--format csv` prints it, and means something else there.
    pub fn differs_with_backslashes(self, record: &[u8], width: usize, null_is_null: bool) -> bool {
        let line = [record, &[self.newline]].concat();
        let mut cells = Vec::new();
        Self { backslash: true, ..self }.split_record(&line, 0, &mut cells);
        let is_json = |cell: &Cell| match cell.kind() {
            Kind::Bare => weir_types::text::is_json(cell.raw(&line)),
            _ => cell.push_text(&line, &mut Vec::new()).is_ok(),
        };
        let differs = |cell: &Cell| cell.kind() == Kind::Escaped || cell.kind() == Kind::Null && !null_is_null;
        cells.len() == width && cells.iter().any(differs) && cells.iter().all(is_json)
    }
}

/// The cell of a field that starts with a quote.
#[inline]
fn quoted_cell(data: &[u8], start: usize, end: usize) -> Cell {
    match memchr(b'"', &data[start + 1..end]) {
        Some(inner) if start + inner + 2 == end => Cell::new(Kind::Quoted, start + 1, end - 1),
        _ => Cell::new(Kind::Doubled, start, end),
    }
}

/// The end of a line's last field, without the CR of a CRLF.
#[inline(always)]
pub(super) fn without_returns(data: &[u8], start: usize, mut end: usize) -> usize {
    while end > start && data[end - 1] == b'\r' {
        end -= 1;
    }
    end
}
