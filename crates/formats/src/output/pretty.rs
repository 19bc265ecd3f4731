//! The box table. Cells are JSON text, and widths count code points or, on a terminal, its cells.
//!
//! The first rows are held back to choose the widths. Later rows that need more room start a new box,
//! so that nothing is cut and memory stays flat.

use super::cell::{Cells, Strings};
use super::escape::push_visible;
use arrow::array::RecordBatch;
use std::io::{self, Write};
use unicode_width::UnicodeWidthChar;
use weir_types::{Column, Result, error};

const ROWS_HELD_BACK: usize = 1000;
/// Wrapping leaves a column at least this wide, even if the table then overflows the terminal.
const NARROWEST_WRAP: usize = 8;
const WRITE_BYTES: usize = 64 << 10;

pub(super) type Row = Vec<String>;

pub(super) fn encode(columns: &[Column], batches: &[RecordBatch]) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for batch in batches {
        let first = rows.len();
        rows.resize_with(first + batch.num_rows(), || Row::with_capacity(columns.len()));
        for (column, array) in columns.iter().zip(batch.columns()) {
            let cells = Cells::new(&column.ty, array, Strings::Visible)?;
            for (index, row) in rows[first..].iter_mut().enumerate() {
                let mut text = Vec::new();
                let text = cells.push_json(&mut text, index).ok().and_then(|()| String::from_utf8(text).ok());
                row.push(text.ok_or_else(|| error!(Internal, "a cell of `{}` was not escaped", column.name))?);
            }
        }
    }
    Ok(rows)
}

pub(super) struct Table {
    terminal_width: Option<usize>,
    /// The header and the rows that are not printed yet.
    held: Vec<Row>,
    /// The widest cell of each column so far.
    needed: Vec<usize>,
    /// The widths of the box that is open.
    widths: Option<Vec<usize>>,
}

impl Table {
    pub fn new(columns: &[Column], terminal_width: Option<usize>) -> Self {
        let name = |column: &Column| {
            let mut name = Vec::new();
            push_visible(&mut name, column.name.as_bytes(), false);
            String::from_utf8_lossy(&name).into_owned()
        };
        let held = vec![columns.iter().map(name).collect()];
        Self { terminal_width, held, needed: vec![1; columns.len()], widths: None }
    }

    pub fn write(&mut self, rows: Vec<Row>, out: &mut impl Write) -> io::Result<()> {
        self.held.extend(rows);
        if self.widths.is_some() || self.held.len() > ROWS_HELD_BACK { self.print_held(out) } else { Ok(()) }
    }

    pub fn finish(mut self, out: &mut impl Write) -> io::Result<()> {
        self.print_held(out)?;
        out.write_all(rule(self.widths.as_deref().unwrap_or_default(), BOTTOM).as_bytes())
    }

    fn print_held(&mut self, out: &mut impl Write) -> io::Result<()> {
        let is_terminal = self.terminal_width.is_some();
        let size = |character: char| if is_terminal { character.width().unwrap_or(1) } else { 1 };
        for (column, cell) in self.held.iter().flat_map(|row| row.iter().enumerate()) {
            self.needed[column] = self.needed[column].max(cell.chars().map(size).sum());
        }
        let widths = self.fitted_widths();
        let between = rule(&widths, MIDDLE);
        let mut text = String::new();
        for row in self.held.drain(..) {
            if self.widths.as_ref() == Some(&widths) {
                text += &between;
            } else {
                text.extend(self.widths.replace(widths.clone()).map(|old| rule(&old, BOTTOM)));
                text += &rule(&widths, TOP);
            }
            push_row(&mut text, &row, &widths, size);
            if text.len() > WRITE_BYTES {
                out.write_all(text.as_bytes())?;
                text.clear();
            }
        }
        out.write_all(text.as_bytes())
    }

    /// Narrows the widest columns until the table fits the terminal.
    fn fitted_widths(&self) -> Vec<usize> {
        let Some(terminal) = self.terminal_width else { return self.needed.clone() };
        let capped = |cap: usize| self.needed.iter().map(move |&needed| needed.min(cap));
        let fits = |&cap: &usize| capped(cap).map(|width| width + 3).sum::<usize>() < terminal;
        capped((NARROWEST_WRAP..terminal).rev().find(fits).unwrap_or(NARROWEST_WRAP)).collect()
    }
}

pub(super) const TOP: [&str; 3] = ["┌", "┬", "┐"];
pub(super) const MIDDLE: [&str; 3] = ["├", "┼", "┤"];
pub(super) const BOTTOM: [&str; 3] = ["└", "┴", "┘"];

pub(super) fn rule(widths: &[usize], [left, joint, right]: [&str; 3]) -> String {
    format!("{left}{}{right}\n", widths.iter().map(|width| "─".repeat(width + 2)).collect::<Vec<_>>().join(joint))
}

fn push_row(text: &mut String, row: &Row, widths: &[usize], size: impl Fn(char) -> usize) {
    let mut rests: Vec<_> = row.iter().map(|cell| cell.chars().peekable()).collect();
    loop {
        for (rest, &width) in rests.iter_mut().zip(widths) {
            *text += "│ ";
            let mut room = width;
            while let Some(character) = rest.next_if(|&next| size(next) <= room) {
                room -= size(character);
                text.push(character);
            }
            text.extend(std::iter::repeat_n(' ', room + 1));
        }
        *text += "│\n";
        if rests.iter_mut().all(|rest| rest.peek().is_none()) {
            return;
        }
    }
}
