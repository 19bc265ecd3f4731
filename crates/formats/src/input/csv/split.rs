//! A piece of CSV as runs of records, with blank rows dropped and rows of the wrong width set aside.

use super::index::Index;
use super::{Dialect, Layout, quoted_cell, without_returns};
use crate::input::cell::{Cell, Kind, PADDING, Run, Splitter};
use std::ops::Range;

/// Which rows that have the right number of fields are blank all the same. Each kind includes those before it.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(crate) enum BlankRows {
    /// A row of NULLs can be stored, so it is data.
    None,
    /// Rows of nothing but delimiters.
    Delimiters,
    /// Also rows whose fields are spaces or `""`.
    Spaces,
}

pub(crate) struct CsvSplitter<'a> {
    layout: &'a Layout,
    data: &'a [u8],
    blank_rows: BlankRows,
    index: Index,
    /// For each record of the run, where its fields begin in the index or in `scanned`.
    firsts: Vec<u32>,
    /// The cells of the run, for the dialects that the index does not know.
    scanned: Vec<Cell>,
    column: Vec<Cell>,
}

impl<'a> CsvSplitter<'a> {
    pub fn new(layout: &'a Layout, data: &'a [u8], blank_rows: BlankRows) -> Self {
        let (index, firsts, scanned, column) = Default::default();
        Self { layout, data, blank_rows, index, firsts, scanned, column }
    }

    fn is_indexed(&self) -> bool {
        !self.layout.dialect.padded && !self.layout.dialect.backslash
    }

    /// Whether a record of `fields` fields has cells to convert.
    #[inline(always)]
    fn admit(&self, record: Range<u32>, fields: usize, run: &mut Run) -> bool {
        let first = self.data[record.start as usize];
        let may_be_blank = first <= b'"' || first == self.layout.dialect.delimiter;
        let admitted = fields == self.layout.names.len() && !may_be_blank || self.admit_unusual(&record, fields, run);
        if admitted {
            run.records.push(record);
        }
        admitted
    }

    #[inline(never)]
    fn admit_unusual(&self, record: &Range<u32>, fields: usize, run: &mut Run) -> bool {
        let (Dialect { delimiter, .. }, width) = (self.layout.dialect, self.layout.names.len());
        let start = record.start as usize;
        let text = &self.data[start..without_returns(self.data, start, record.end as usize)];
        let blank = match if fields == width { self.blank_rows } else { BlankRows::Spaces } {
            BlankRows::None => false,
            BlankRows::Delimiters => text.iter().all(|&byte| byte == delimiter),
            BlankRows::Spaces => {
                // A writer that quotes some empty fields and not others means empty texts by those.
                let all = || text.split(|&byte| byte == delimiter).map(<[u8]>::trim_ascii);
                let is_mixed = fields == width && all().any(<[u8]>::is_empty) && text.contains(&b'"');
                !is_mixed && all().all(|field| matches!(field, b"" | b"\"\""))
            }
        };
        if !blank && fields != width {
            let likelier =
                [(b',', ","), (b';', "';'"), (b'\t', r"'\t'"), (b'|', "'|'")].into_iter().find(|(other, _)| {
                    fields == 1 && !self.layout.has_header && text.split(|byte| byte == other).count() == width
                });
            let hint = likelier.map(|(_, flag)| format!("; try --delimiter {flag}")).unwrap_or_default();
            let (source, shown) = (self.layout.width_source, crate::input::convert::quote(text));
            let plural = if width == 1 { "" } else { "s" };
            let reason = format!("expected {width} field{plural}, as in {source}, got {fields} in {shown}{hint}");
            run.malformed.push((record.clone(), reason));
        }
        !blank && fields == width
    }
}

impl Splitter for CsvSplitter<'_> {
    fn advance(&mut self, run: &mut Run) {
        let (dialect, from, len) = (self.layout.dialect, run.end, self.data.len() - PADDING);
        // Wide rows get longer runs, so that each column has enough cells to pay for setting up its loop.
        let run_bytes = (self.layout.names.len() * 512).clamp(24 << 10, 128 << 10);
        let mut firsts = std::mem::take(&mut self.firsts);
        firsts.clear();
        if self.is_indexed() {
            self.index.build(dialect, self.data, from, len, run_bytes);
            let (starts, mut first) = (&self.index.starts, 0);
            for &next in &self.index.record_ends {
                if self.admit(starts[first as usize]..starts[next as usize] - 1, (next - first) as usize, run) {
                    firsts.push(first);
                }
                first = next;
            }
            run.end = starts[first as usize] as usize;
        } else {
            self.scanned.clear();
            while run.end < len.min(from + run_bytes) {
                let first = self.scanned.len();
                let Some(newline) = dialect.split_record(&self.data[..len], run.end, &mut self.scanned) else { break };
                if self.admit(run.end as u32..newline as u32, self.scanned.len() - first, run) {
                    firsts.push(first as u32);
                }
                run.end = newline + 1;
            }
        }
        assert!(run.end > from, "a piece holds whole records");
        self.firsts = firsts;
    }

    fn names(&self) -> &[String] {
        &self.layout.names
    }

    fn cells(&mut self, field: usize) -> &mut [Cell] {
        self.column.clear();
        let (data, firsts) = (self.data, self.firsts.iter().map(|&first| first as usize));
        if !self.is_indexed() {
            self.column.extend(firsts.map(|first| self.scanned[first + field]));
            return &mut self.column;
        }
        let (starts, is_last) = (&self.index.starts[field..], field + 1 == self.layout.names.len());
        let spans = firsts.map(|first| (starts[first] as usize, starts[first + 1] as usize - 1));
        let trimmed = move |(start, end)| (start, if is_last { without_returns(data, start, end) } else { end });
        if !self.index.has_quotes && !is_last {
            self.column.extend(spans.map(|(start, end)| Cell::new(Kind::Bare, start, end)));
        } else if !self.index.has_inner_quotes {
            self.column.extend(spans.map(trimmed).map(|(start, end)| {
                let quotes = usize::from(data[start] == b'"');
                Cell::new(if quotes == 1 { Kind::Quoted } else { Kind::Bare }, start + quotes, end - quotes)
            }));
        } else {
            self.column.extend(spans.map(trimmed).map(|(start, end)| match data[start] {
                b'"' => quoted_cell(data, start, end),
                _ => Cell::new(Kind::Bare, start, end),
            }));
        }
        &mut self.column
    }
}
