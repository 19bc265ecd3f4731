//! What the start of a CSV input says about the rest: its line end, delimiter, title rows and column names.

use super::Dialect;
use super::own_columns::OwnColumns;
use crate::input::Task;
use crate::input::cell::{Cell, Kind};
use crate::input::convert::{Doubts, Rules};
use crate::input::names::Names;
use crate::{Escapes, InputFormat, ReadOptions, Target};
use std::collections::HashSet;
use weir_types::{Result, YqlType, bail};

/// A header is looked for in this many rows, and the delimiter and types that reveal one are judged by as many.
const HEAD_ROWS: usize = 100;
const DELIMITERS: [u8; 4] = *b",;\t|";

pub(crate) struct Layout {
    pub dialect: Dialect,
    /// The name of each field. A header may leave some empty.
    pub names: Vec<String>,
    pub has_header: bool,
    /// Where the names came from, for messages.
    pub width_source: &'static str,
    /// Bytes above the header, and bytes up to the first row of data.
    pub title_bytes: usize,
    pub head_bytes: usize,
    /// A guess about the first row that the user should hear of.
    pub note: Option<&'static str>,
}

impl Layout {
    pub(super) fn headless(dialect: Dialect, names: Vec<String>, width_source: &'static str) -> Self {
        Self { dialect, names, has_header: false, width_source, title_bytes: 0, head_bytes: 0, note: None }
    }
}

/// The line end of the records, if enough of `head` has come to tell. A first CR is a character if the next lines end in LF.
pub(crate) fn find_newline(head: &[u8], is_all: bool) -> Option<u8> {
    let (mut quoted, mut has_return, mut has_feed) = (false, false, false);
    for at in memchr::memchr3_iter(b'"', b'\r', b'\n', head) {
        match (head[at], head.get(at + 1)) {
            (b'"', _) => quoted = !quoted,
            _ if quoted => {}
            (b'\n', _) if !has_return => return Some(b'\n'),
            (_, Some(b'\r' | b'\n')) | (b'\n', None) => {}
            (b'\n', _) if has_feed => return Some(b'\n'),
            (b'\n', _) => has_feed = true,
            (_, None) if !is_all => {}
            _ if has_return => return Some(b'\r'),
            _ => has_return = true,
        }
    }
    is_all.then_some(if has_return && !has_feed { b'\r' } else { b'\n' })
}

/// The start of an input, after the rows that the user asked to skip.
pub(crate) struct Head<'a> {
    pub bytes: &'a [u8],
    /// No more is coming, or no more should be waited for.
    pub is_all: bool,
    pub newline: u8,
    pub options: &'a ReadOptions,
}

pub(super) struct Row {
    pub start: usize,
    pub end: usize,
    pub cells: Vec<Cell>,
}

impl Head<'_> {
    /// The dialect that the flags alone give.
    pub fn dialect(&self) -> Dialect {
        let own = if self.options.format == InputFormat::Tsv { b'\t' } else { b',' };
        let backslash = self.options.escapes == Some(Escapes::Backslash);
        Dialect {
            delimiter: self.options.delimiter_byte().unwrap_or(own),
            newline: self.newline,
            padded: false,
            backslash,
        }
    }

    /// The layout, or `None` if more of the input must be seen or it has no rows.
    pub(in crate::input) fn layout(&self, task: &Task) -> Result<Option<Layout>> {
        let dialect = self.dialect();
        if let Some(columns) = &self.options.columns {
            let delimiter = Some(char::from(dialect.delimiter)).filter(|&own| columns.contains(own)).unwrap_or(',');
            let names = columns.split(delimiter).map(|name| name.trim().to_owned()).collect();
            let given = Layout::headless(dialect, names, "--columns");
            if !self.options.header {
                return Ok(Some(given));
            }
            return Ok(self.rows(dialect).next().map(|row| Layout { has_header: true, head_bytes: row.end, ..given }));
        }
        match task.table {
            Some(target) if self.options.header => {
                let layout = self.header_of(target);
                layout.iter().try_for_each(|layout| self.check_titles(layout, target, &task.rules))?;
                Ok(layout)
            }
            Some(target) => {
                let names = target.columns.iter().map(|column| column.name.clone()).collect();
                Ok(Some(Layout::headless(dialect, names, "the table")))
            }
            None if self.has_enough() => OwnColumns::new(self, &task.rules).layout(task.key),
            None => Ok(None),
        }
    }

    /// The first row that names the table's columns and nothing else; failing that, the one that names most.
    fn header_of(&self, target: &Target) -> Option<Layout> {
        let names = Names::new(target);
        let mut best: Option<((bool, usize, bool), Layout)> = None;
        let mut rows: Vec<_> =
            self.dialects().flat_map(|dialect| self.rows(dialect).map(move |row| (dialect, row))).collect();
        rows.sort_by_key(|(_, row)| row.start);
        for (dialect, row) in &rows {
            let layout = self.header_at(*dialect, row);
            let found: HashSet<_> = layout.names.iter().filter_map(|name| names.find(name)).collect();
            let is_pure = layout.names.iter().all(|name| name.trim().is_empty() || names.find(name).is_some());
            let is_complete = !found.is_empty() && target.required.iter().all(|column| found.contains(column));
            // One name could as well be a title, or a value in the first column.
            let is_sure = found.len() >= target.columns.len().min(2);
            if is_complete && is_sure && (is_pure || row.start == 0) {
                return Some(layout);
            }
            let fits_next = || {
                let next = rows.iter().find(|(other, next)| other == dialect && next.start >= row.end);
                next.is_none_or(|(_, next)| next.cells.len() == row.cells.len())
            };
            let score = (is_sure, found.len(), !found.is_empty() && fits_next());
            if best.as_ref().is_none_or(|(best, _)| score > *best) {
                best = Some((score, layout));
            }
        }
        best.map(|(_, layout)| layout).filter(|_| self.has_enough())
    }

    /// Refuses to skip rows that could be stored, as when `sort` has moved the header below them. Any two words
    /// fit two columns of text, so it takes more than one row of those. A blank row sets titles apart.
    fn check_titles(&self, layout: &Layout, target: &Target, rules: &Rules) -> Result<()> {
        let (names, width) = (Names::new(target), layout.names.len());
        let types: Vec<_> =
            layout.names.iter().map(|name| Some(target.columns[names.find(name)?].ty.required())).collect();
        let is_typed = types.iter().flatten().any(|ty| !matches!(ty, YqlType::Utf8 | YqlType::String | YqlType::Yson));
        let filled = |row: &Row| row.cells.iter().filter(|cell| !cell.raw(self.bytes).trim_ascii().is_empty()).count();
        let fits = |(cell, ty): (&Cell, &Option<&YqlType>)| {
            let mut scratch = Vec::new();
            let text = cell.text(self.bytes, &mut scratch).unwrap_or(cell.raw(self.bytes));
            self.options.null_values.iter().any(|marker| marker.as_bytes() == text)
                || ty.is_none_or(|ty| rules.value(ty, text, Kind::Bare, &mut Doubts::default()).is_ok())
        };
        let is_data =
            |row: &&Row| row.cells.len() == width && 2 * filled(row) > width && row.cells.iter().zip(&types).all(fits);
        let above: Vec<_> = self.rows(layout.dialect).take_while(|row| row.end <= layout.title_bytes).collect();
        let mut next_start = layout.title_bytes;
        let touches = |row: &&Row| std::mem::replace(&mut next_start, row.start) == row.end && filled(row) > 0;
        let records = above.iter().rev().take_while(touches).filter(is_data).count();
        if records > usize::from(!is_typed) && (is_typed || width > 1) {
            let lines = memchr::memchr_iter(self.newline, &self.bytes[..layout.title_bytes]).count();
            let lines = self.options.skip_rows + lines as u64;
            bail!(
                BadRequest,
                "the rows above the header look like data; move the header to the top, or pass --skip-rows {lines}"
            );
        }
        Ok(())
    }

    pub(super) fn header_at(&self, dialect: Dialect, row: &Row) -> Layout {
        let starts_with_space = |cell: &Cell| cell.kind() == Kind::Bare && cell.raw(self.bytes).starts_with(b" ");
        let padded =
            row.cells.len() > 1 && row.cells[1..].iter().all(starts_with_space) && !starts_with_space(&row.cells[0]);
        let dialect = Dialect { padded, ..dialect };
        let mut cells = Vec::new();
        let end = dialect.split_record(self.bytes, row.start, &mut cells).map_or(row.end, |newline| newline + 1);
        let name = |cell: &Cell| {
            let mut scratch = Vec::new();
            String::from_utf8_lossy(cell.text(self.bytes, &mut scratch).unwrap_or(cell.raw(self.bytes))).into_owned()
        };
        let names = cells.iter().map(name).collect();
        Layout {
            has_header: true,
            title_bytes: row.start,
            head_bytes: end,
            ..Layout::headless(dialect, names, "the header")
        }
    }

    /// The format's own delimiter, and the usual others unless the user named one.
    pub(super) fn dialects(&self) -> impl Iterator<Item = Dialect> {
        let own = self.dialect();
        let is_open = self.options.delimiter.is_none();
        let others = DELIMITERS.into_iter().filter(move |&delimiter| is_open && delimiter != own.delimiter);
        std::iter::once(own).chain(others.map(move |delimiter| Dialect { delimiter, ..own }))
    }

    fn has_enough(&self) -> bool {
        self.is_all || self.rows(self.dialect()).count() == HEAD_ROWS
    }

    /// The first complete rows, without blank lines.
    pub(super) fn rows(&self, dialect: Dialect) -> impl Iterator<Item = Row> {
        let mut start = 0;
        let next = move || {
            let mut cells = Vec::new();
            let end = dialect.split_record(self.bytes, start, &mut cells)? + 1;
            Some(Row { start: std::mem::replace(&mut start, end), end, cells })
        };
        let is_blank = move |row: &Row| row.cells.len() == 1 && self.bytes[row.start..row.end].trim_ascii().is_empty();
        std::iter::from_fn(next).filter(move |row| !is_blank(row)).take(HEAD_ROWS)
    }
}
