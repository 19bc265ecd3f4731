//! A result as a shell shows it: one line a row, no wider than the terminal, and only the ends of a long one.
//!
//! Whatever is left out is marked and counted. Nothing in a cell can drive the terminal, and memory does not grow
//! with the result.

use super::cell::{Cells, Strings};
use super::escape::push_visible;
use super::pretty::{BOTTOM, MIDDLE, TOP, rule};
use arrow::array::{Array, RecordBatch};
use serde::{Deserialize, Serialize};
use std::collections::VecDeque;
use std::ops::Range;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};
use weir_types::text::Formatter;
use weir_types::{Column, Result, YqlType, error};

/// Columns are left out before any is made narrower than this.
const NARROWEST_CUT: usize = 20;
/// The name of a type is cut to this before a column is left out.
const SHORT_TYPE: usize = 10;
const WIDTHS: Range<usize> = 16..2000;
/// A line and two blanks.
const FRAME: usize = 3;
const CUT: &str = "…";

/// The room that a result has.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Screen {
    pub width: usize,
    pub rows: usize,
    pub is_coloured: bool,
}

impl Screen {
    pub const MAX_ROWS: usize = 10_000;
}

pub struct FittedTable<'a> {
    columns: &'a [Column],
    screen: Screen,
    /// The positions of the columns that could be shown if each were as narrow as a column can be.
    kept: Vec<usize>,
    first: Vec<Row>,
    last: VecDeque<Row>,
    count: u64,
}

/// `None` is NULL.
type Row = Vec<Option<String>>;

#[derive(Clone, Copy)]
enum Style {
    Plain,
    Bold,
    Faint,
}

/// A column on the screen: its place in a [`Row`] or, for the mark of those left out, none; and its width.
type Place = (Option<usize>, usize);

impl<'a> FittedTable<'a> {
    pub fn new(columns: &'a [Column], screen: Screen) -> Self {
        let (width, rows) = (screen.width.clamp(WIDTHS.start, WIDTHS.end), screen.rows.clamp(1, Screen::MAX_ROWS));
        let kept = ends(columns.len(), width / (FRAME + 1)).collect();
        let (first, last, count) = Default::default();
        Self { columns, screen: Screen { width, rows, ..screen }, kept, first, last, count }
    }

    pub fn add(&mut self, batch: &RecordBatch) -> Result<()> {
        let (length, at_end) = (batch.num_rows(), self.screen.rows / 2);
        let taken = length.min(self.screen.rows - at_end - self.first.len());
        self.first.extend(self.rows(batch, 0..taken)?);
        self.last.extend(self.rows(batch, taken.max(length.saturating_sub(at_end))..length)?);
        self.last.drain(..self.last.len().saturating_sub(at_end));
        self.count += length as u64;
        Ok(())
    }

    fn rows(&self, batch: &RecordBatch, range: Range<usize>) -> Result<Vec<Row>> {
        let mut rows = vec![Row::new(); range.len()];
        for &position in &self.kept {
            let (column, array) = (&self.columns[position], batch.column(position));
            let (plain, cells) = (Formatter::new(&column.ty, array), Cells::new(&column.ty, array, Strings::Visible)?);
            let nulls = array.logical_nulls();
            for (row, index) in rows.iter_mut().zip(range.clone()) {
                let mut text = Vec::new();
                let is_null = nulls.as_ref().is_some_and(|nulls| nulls.is_null(index));
                match &plain {
                    _ if is_null => {}
                    Ok(plain) => plain.push(&mut text, index),
                    Err(_) => cells
                        .push_json(&mut text, index)
                        .map_err(|_| error!(Internal, "a cell of `{}` was not escaped", column.name))?,
                }
                row.push((!is_null).then(|| self.visible(&text)));
            }
        }
        Ok(rows)
    }

    /// No more of it than any line could show.
    fn visible(&self, text: &[u8]) -> String {
        let (mut visible, shown) = (Vec::new(), text.len().min(8 * self.screen.width));
        push_visible(&mut visible, &text[..shown], false);
        String::from_utf8_lossy(&visible).into_owned() + if shown < text.len() { CUT } else { "" }
    }

    pub fn finish(self) -> String {
        let heading = |text: fn(&Column) -> String| -> Row {
            self.kept.iter().map(|&at| Some(self.visible(text(&self.columns[at]).as_bytes()))).collect()
        };
        let (names, types) = (heading(|column| column.name.clone()), heading(|column| column.ty.to_string()));
        let widest = |at: usize, type_cap: usize| {
            let cells = self.first.iter().chain(&self.last).chain([&names]).map(|row| row[at].as_deref());
            // The name of a container's type can be far longer than its values.
            let of_type = types[at].as_deref().map_or(0, str::width).min(type_cap);
            cells.map(|cell| cell.unwrap_or("NULL").width()).fold(of_type, usize::max)
        };
        let [roomy, tight] = [NARROWEST_CUT, SHORT_TYPE]
            .map(|type_cap| self.places(&(0..self.kept.len()).map(|at| widest(at, type_cap)).collect::<Vec<_>>()));
        let columns_in = |places: &[Place]| places.iter().filter(|(at, _)| at.is_some()).count();
        let places = if columns_in(&tight) > columns_in(&roomy) { tight } else { roomy };
        let widths: Vec<_> = places.iter().map(|(_, width)| *width).collect();
        let line = |row: &Row, style| self.line(&places, row, style);

        let mut text = rule(&widths, TOP) + &line(&names, Style::Bold) + &line(&types, Style::Faint);
        let shown = self.first.len() + self.last.len();
        text.extend((shown > 0).then(|| rule(&widths, MIDDLE)));
        text.extend(self.first.iter().map(|row| line(row, Style::Plain)));
        text.extend((self.count > shown as u64).then(|| line(&vec![Some("⋮".into()); names.len()], Style::Faint)));
        text.extend(self.last.iter().map(|row| line(row, Style::Plain)));
        let mut counts = counted(self.count, "row", shown);
        let shown_columns = columns_in(&places);
        if shown_columns < self.columns.len() {
            counts += &format!(", {}", counted(self.columns.len() as u64, "column", shown_columns));
        }
        text + &rule(&widths, BOTTOM) + &self.styled(&counts, Style::Faint) + "\n"
    }

    /// Narrows the widest columns, and then leaves out the middle ones, until the rest fit.
    fn places(&self, needed: &[usize]) -> Vec<Place> {
        let capped = |shown: usize, cap: usize| {
            let mut places: Vec<_> = ends(needed.len(), shown).map(|at| (Some(at), needed[at].min(cap))).collect();
            if shown < self.columns.len() {
                places.insert(shown.div_ceil(2), (None, 1));
            }
            places
        };
        let fits = |places: &Vec<Place>| places.iter().map(|own| own.1 + FRAME).sum::<usize>() < self.screen.width;
        let shown = (1..=needed.len()).rev().find(|&shown| fits(&capped(shown, NARROWEST_CUT)));
        let shown = shown.unwrap_or(needed.len().min(1));
        (1..self.screen.width).rev().map(|cap| capped(shown, cap)).find(fits).unwrap_or_default()
    }

    fn line(&self, places: &[Place], row: &Row, style: Style) -> String {
        let cells = places.iter().map(|&(at, width)| {
            let (text, style) = match at.map(|at| &row[at]) {
                Some(Some(text)) => (cut(text, width), style),
                Some(None) => (cut("NULL", width), Style::Faint),
                None => (CUT.into(), Style::Faint),
            };
            let (blanks, text) = (" ".repeat(width.saturating_sub(text.width())), self.styled(&text, style));
            let is_number = at.is_some_and(|at| is_number(&self.columns[self.kept[at]].ty));
            if is_number { format!("│ {blanks}{text} ") } else { format!("│ {text}{blanks} ") }
        });
        cells.collect::<String>() + "│\n"
    }

    fn styled(&self, text: &str, style: Style) -> String {
        match style {
            Style::Bold if self.screen.is_coloured => format!("\x1b[1m{text}\x1b[0m"),
            Style::Faint if self.screen.is_coloured => format!("\x1b[2m{text}\x1b[0m"),
            _ => text.into(),
        }
    }
}

/// At most `wanted` of the numbers below `length`: the first and the last.
fn ends(length: usize, wanted: usize) -> impl Iterator<Item = usize> {
    let wanted = wanted.min(length);
    (0..wanted.div_ceil(2)).chain(length - wanted / 2..length)
}

fn cut(text: &str, width: usize) -> String {
    if text.width() <= width {
        return text.into();
    }
    let mut used = 0;
    let fits = |letter: &char| {
        used += letter.width().unwrap_or(1);
        used < width
    };
    let mut start: String = text.chars().take_while(fits).collect();
    // A selector can make a character wider than it is alone.
    while start.width() >= width && start.pop().is_some() {}
    start + CUT
}

fn counted(count: u64, noun: &str, shown: usize) -> String {
    let of_which = if count > shown as u64 { format!(" ({shown} shown)") } else { String::new() };
    format!("{count} {noun}{}{of_which}", if count == 1 { "" } else { "s" })
}

fn is_number(ty: &YqlType) -> bool {
    ty.required().arrow_type().is_numeric()
}
