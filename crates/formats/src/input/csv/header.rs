//! What the start of a CSV input says about the rest: its line end, delimiter, title rows and column names.

use super::Dialect;
use crate::input::cell::{Cell, Kind, PADDING, mark_nulls};
use crate::input::convert::Rules;
use crate::input::names::Names;
use crate::input::shape::Shape;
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
}

/// The line end of the first record, if enough of `head` has come to tell.
pub(crate) fn find_newline(head: &[u8], is_all: bool) -> Option<u8> {
    let mut quoted = false;
    for at in memchr::memchr3_iter(b'"', b'\r', b'\n', head) {
        match head[at] {
            b'"' => quoted = !quoted,
            _ if quoted => {}
            b'\n' => return Some(b'\n'),
            _ => {
                return match head[at..].iter().find(|&&byte| byte != b'\r') {
                    Some(b'\n') => Some(b'\n'),
                    next => (next.is_some() || is_all).then_some(b'\r'),
                };
            }
        }
    }
    is_all.then_some(b'\n')
}

/// The start of an input, after the rows that the user asked to skip.
pub(crate) struct Head<'a> {
    pub bytes: &'a [u8],
    /// No more is coming, or no more should be waited for.
    pub is_all: bool,
    pub newline: u8,
    pub options: &'a ReadOptions,
}

struct Row {
    start: usize,
    end: usize,
    cells: Vec<Cell>,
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

    /// The layout, or `None` if more of the input must be seen or it has no rows. With no `target`, the input
    /// names its own columns.
    pub fn layout(&self, target: Option<&Target>, rules: &Rules) -> Result<Option<Layout>> {
        let dialect = self.dialect();
        let headless = |names, width_source| Layout {
            dialect,
            names,
            has_header: false,
            width_source,
            title_bytes: 0,
            head_bytes: 0,
        };
        if let Some(columns) = &self.options.columns {
            let delimiter = Some(char::from(dialect.delimiter)).filter(|&own| columns.contains(own)).unwrap_or(',');
            let given = headless(columns.split(delimiter).map(|name| name.trim().to_owned()).collect(), "--columns");
            if !self.options.header {
                return Ok(Some(given));
            }
            return Ok(self.rows(dialect).next().map(|row| Layout { has_header: true, head_bytes: row.end, ..given }));
        }
        match target {
            Some(target) if self.options.header => Ok(self.header_of(target)),
            Some(target) => {
                Ok(Some(headless(target.columns.iter().map(|column| column.name.clone()).collect(), "the table")))
            }
            None => self.own_columns(rules),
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

    /// With no table to go by, the delimiter is the one that gives most rows the same width.
    fn own_columns(&self, rules: &Rules) -> Result<Option<Layout>> {
        if !self.has_enough() {
            return Ok(None);
        }
        let mut best: Option<(usize, usize, Dialect, Vec<Row>)> = None;
        for dialect in self.dialects() {
            let rows: Vec<_> = self.rows(dialect).collect();
            let count = |width| rows.iter().filter(|row| row.cells.len() == width).count();
            let Some(width) = rows.iter().rev().map(|row| row.cells.len()).max_by_key(|&width| count(width)) else {
                continue;
            };
            // A delimiter that the first rows lack is a character of the values in a single column.
            let leads = rows.iter().find(|row| !self.is_title(row)).is_none_or(|row| row.cells.len() > 1);
            let opens = rows[0].cells.len() > 1 || rows.len() > 2 && self.is_set_apart(&rows[0]);
            let agreeing = if width > 1 && leads && (opens || best.is_none()) { count(width) } else { 0 };
            if best.as_ref().is_none_or(|(most, ..)| agreeing > *most) {
                best = Some((agreeing, width, dialect, rows));
            }
        }
        let Some((_, width, dialect, rows)) = best else { return Ok(None) };
        let mut titles = rows.iter().take_while(|row| self.options.header && width > 1 && self.is_title(row)).count();
        // One word directly above the rest may be the header of one column, whose values have stray delimiters.
        if titles == 1 && rows[0].cells.len() == 1 && !self.is_set_apart(&rows[0]) {
            titles = rows[0].cells[0].raw(self.bytes).contains(&b' ').into();
        }
        let (first, below) =
            rows[if titles < rows.len() { titles } else { 0 }..].split_first().expect("a row was found");
        let mut layout = self.header_at(dialect, first);
        if !self.options.header && (self.options.gen_columns || !self.looks_like_header(&layout.names, below, rules)) {
            let names = vec![String::new(); first.cells.len()];
            layout = Layout {
                dialect,
                names,
                has_header: false,
                width_source: "the first row",
                title_bytes: 0,
                head_bytes: 0,
            };
        }
        if layout.names.iter().any(|name| name.contains(['\u{FFFD}', '\0'])) {
            bail!(BadRequest, "the header is not UTF-8; name the input's encoding, as in --encoding windows-1252");
        }
        let mut taken = HashSet::new();
        for (index, name) in layout.names.iter_mut().enumerate() {
            let base = if name.trim().is_empty() { format!("column{index}") } else { name.trim().to_owned() };
            let mut candidates = std::iter::once(base.clone()).chain((2..).map(|count| format!("{base}_{count}")));
            *name = candidates.find(|candidate| taken.insert(candidate.clone())).unwrap_or_default();
        }
        Ok(Some(layout))
    }

    /// All names are identifiers, and one would not fit the type of the values below it.
    fn looks_like_header(&self, names: &[String], below: &[Row], rules: &Rules) -> bool {
        let is_identifier = |name: &String| {
            let name = name.trim();
            name.starts_with(|first: char| first.is_alphabetic() || first == '_')
                && name.chars().all(|character| character.is_alphanumeric() || character == '_')
        };
        let data = &[&self.bytes[..below.last().map_or(0, |row| row.end)], &[0; PADDING]].concat();
        let type_of = |cells: &mut [Cell]| {
            let mut shape = Shape::default();
            mark_nulls(cells, data, &self.options.null_values);
            shape.absorb(cells, data, rules);
            shape.ty(false)
        };
        let misfits = |(field, name): (usize, &String)| {
            let mut cells: Vec<_> = below.iter().filter_map(|row| row.cells.get(field).copied()).collect();
            let is_value = self.options.null_values.contains(name)
                || ["true", "false", "nan", "inf"].iter().any(|value| value.eq_ignore_ascii_case(name));
            !is_value && type_of(&mut cells) != YqlType::Utf8
        };
        names.iter().all(is_identifier) && names.iter().enumerate().any(misfits)
    }

    /// A row with text in its first field only, or Excel's `sep=;`.
    fn is_title(&self, row: &Row) -> bool {
        row.cells[1..].iter().all(|cell| cell.raw(self.bytes).trim_ascii().is_empty())
    }

    /// Whether a blank line follows the row.
    fn is_set_apart(&self, row: &Row) -> bool {
        matches!(self.bytes.get(row.end), Some(b'\r' | b'\n'))
    }

    fn header_at(&self, dialect: Dialect, row: &Row) -> Layout {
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
        Layout { dialect, names, has_header: true, width_source: "the header", title_bytes: row.start, head_bytes: end }
    }

    /// The format's own delimiter, and the usual others unless the user named one.
    fn dialects(&self) -> impl Iterator<Item = Dialect> {
        let own = self.dialect();
        let is_open = self.options.delimiter.is_none();
        let others = DELIMITERS.into_iter().filter(move |&delimiter| is_open && delimiter != own.delimiter);
        std::iter::once(own).chain(others.map(move |delimiter| Dialect { delimiter, ..own }))
    }

    fn has_enough(&self) -> bool {
        self.is_all || self.rows(self.dialect()).count() == HEAD_ROWS
    }

    /// The first complete rows, without blank lines.
    fn rows(&self, dialect: Dialect) -> impl Iterator<Item = Row> {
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
