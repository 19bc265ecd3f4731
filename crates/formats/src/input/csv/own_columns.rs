//! The layout of a CSV input that no table describes.
//!
//! A row that is taken for a title or a header is not stored. So that takes evidence, and the import tells of it.

use super::header::{Head, Layout, Row};
use crate::input::cell::{Cell, PADDING, mark_nulls};
use crate::input::convert::Rules;
use crate::input::shape::Shape;
use std::collections::HashSet;
use weir_types::{Result, YqlType, bail};

pub(super) struct OwnColumns<'a> {
    head: &'a Head<'a>,
    /// The head's bytes, with padding.
    data: Vec<u8>,
    rules: &'a Rules,
}

impl<'a> OwnColumns<'a> {
    pub fn new(head: &'a Head<'a>, rules: &'a Rules) -> Self {
        let end = head.dialects().filter_map(|dialect| Some(head.rows(dialect).last()?.end)).max().unwrap_or(0);
        Self { head, data: [&head.bytes[..end], &[0; PADDING]].concat(), rules }
    }

    /// `key` has the names of columns that the user expects to find.
    pub fn layout(&self, key: &[String]) -> Result<Option<Layout>> {
        let options = self.head.options;
        let tables = self.head.dialects().map(|dialect| (dialect, self.head.rows(dialect).collect::<Vec<_>>()));
        // The delimiter is the one that gives most rows the same width, and the format's own in a tie.
        let scored = tables.enumerate().filter_map(|(index, (dialect, rows))| {
            let count = |width| rows.iter().filter(|row| row.cells.len() == width).count();
            let width = rows.iter().rev().map(|row| row.cells.len()).max_by_key(|&width| count(width))?;
            let titles = if options.header && width > 1 { self.titles(&rows, width, index == 0) } else { 0 };
            // A delimiter that the first row lacks is a character of the values in a single column.
            let agreeing = if width > 1 && (rows[titles].cells.len() > 1 || index == 0) { count(width) } else { 0 };
            Some((std::cmp::Reverse(agreeing), dialect, rows, titles))
        });
        let Some((_, dialect, rows, titles)) = scored.min_by_key(|(score, ..)| *score) else { return Ok(None) };
        let (first, below) = (&rows[titles], &rows[titles + 1..]);
        let mut layout = self.head.header_at(dialect, first);
        let is_named = |wanted: &String| layout.names.iter().any(|name| name.trim() == wanted);
        let is_told = options.header || !options.gen_columns && !key.is_empty() && key.iter().all(is_named);
        if !is_told {
            let is_header = layout.names.iter().all(|name| is_identifier(name.trim())) && self.heads(first, below);
            if is_header && !options.gen_columns {
                layout.note = Some("the first row was taken for a header; if it is data, pass --gen-columns");
            } else {
                layout = Layout::headless(dialect, vec![String::new(); first.cells.len()], "the first row");
                layout.note = (!options.gen_columns && self.is_wordy(first))
                    .then_some("the first row was read as data; if it is a header, pass --header");
            }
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

    /// How many rows are above the header. They leave the last column empty, and something tells them from it:
    /// a blank row, names over typed values or, with the delimiter that is expected, phrases alone on their lines.
    fn titles(&self, rows: &[Row], width: usize, is_expected: bool) -> usize {
        let starts_with_word = |row: &Row| !self.is_typed(&mut [row.cells[0]]);
        let is_wide = |row: &Row| row.cells.len() >= width && self.filled(row) > 1;
        let is_thin =
            |row: &Row| row.cells.len() < width || row.cells.len() == width && self.is_empty(row.cells[width - 1]);
        if is_wide(&rows[0]) {
            return 0;
        }
        let announces = |row: &Row| {
            let text = row.cells[0].raw(&self.data).trim_ascii();
            self.filled(row) == 1 && text.contains(&b' ') && (is_expected || row.cells.len() > 1)
                || text.starts_with(b"sep=")
        };
        let is_header = |&at: &usize| {
            let (above, row) = (&rows[at - 1], &rows[at]);
            let is_set_apart = above.end < row.start || self.filled(above) == 0;
            let is_told_apart = is_set_apart
                || rows[..at].iter().all(announces)
                || rows[..at].iter().all(starts_with_word) && self.heads(row, &rows[at + 1..]);
            is_wide(row) && starts_with_word(row) && is_told_apart
        };
        let most = rows.iter().take_while(|row| is_thin(row)).count();
        let candidates: Vec<_> = (1..rows.len().min(most + 1)).filter(is_header).collect();
        candidates.iter().find(|&&at| self.is_wordy(&rows[at])).or(candidates.first()).copied().unwrap_or(0)
    }

    /// Whether the row is all words, of which one does not fit the type of the values below it.
    fn heads(&self, row: &Row, below: &[Row]) -> bool {
        let misfits = |(field, cell): (usize, &Cell)| {
            let name = cell.raw(&self.data).trim_ascii();
            let spelled = self.head.options.null_values.iter().map(String::as_str).chain(["", "nan", "inf"]);
            let mut cells: Vec<_> = below.iter().filter_map(|row| row.cells.get(field).copied()).collect();
            !spelled.into_iter().any(|value| value.as_bytes().eq_ignore_ascii_case(name)) && self.is_typed(&mut cells)
        };
        self.is_wordy(row) && row.cells.iter().enumerate().any(misfits)
    }

    /// Whether no field is a number, a boolean or a date.
    fn is_wordy(&self, row: &Row) -> bool {
        row.cells.iter().all(|&cell| !self.is_typed(&mut [cell]))
    }

    fn is_typed(&self, cells: &mut [Cell]) -> bool {
        let mut shape = Shape::default();
        mark_nulls(cells, &self.data, &self.head.options.null_values);
        shape.absorb(cells, &self.data, self.rules);
        shape.ty(false) != YqlType::Utf8
    }

    fn is_empty(&self, cell: Cell) -> bool {
        cell.raw(&self.data).trim_ascii().is_empty()
    }

    fn filled(&self, row: &Row) -> usize {
        row.cells.iter().filter(|&&cell| !self.is_empty(cell)).count()
    }
}

fn is_identifier(name: &str) -> bool {
    name.starts_with(|first: char| first.is_alphabetic() || first == '_')
        && name.chars().all(|character| character.is_alphanumeric() || character == '_')
}
