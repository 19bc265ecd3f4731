//! The formats with a line for each row: JSON objects, JSON cells, and standard CSV.

use super::cell::{Cells, NotText, Strings, object_key};
use super::csv::{CsvStyle, Quoting};
use super::escape::View;
use super::slots::{Block, Glue, SLOT_BYTES};
use super::{OutputFormat, check_width, spreadsheet};
use crate::BinaryStrings;
use crate::input::starts_like_a_signature;
use arrow::array::RecordBatch;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use weir_types::{Column, Result, YqlType, bail};

/// In the array forms this comes before every row, and the writer drops the first.
pub(super) const BETWEEN_ITEMS: &[u8] = b",\n";

/// Turns batches into lines, on any number of threads.
pub struct LineEncoder {
    columns: Vec<Column>,
    /// `None` if the cells are JSON.
    csv: Option<CsvStyle>,
    strings: Strings,
    /// The option that makes bytes base64, as the caller's user spells it.
    base64_option: &'static str,
    /// Set if numbers are spelt for a reader that has only doubles, or for one that keeps every digit.
    for_doubles: Option<bool>,
    opening: Vec<u8>,
    glue: Glue,
    /// From the latest piece, to size the next one's buffer.
    row_bytes: AtomicUsize,
}

impl LineEncoder {
    pub(super) fn of_results(format: OutputFormat, columns: &[Column]) -> Self {
        use OutputFormat::*;
        let base64 = matches!(format, JsonBase64 | JsonBase64Array);
        let strings = if base64 { BinaryStrings::Base64 } else { BinaryStrings::Unicode };
        let (mut glue, mut opening) = (object_glue(columns), Vec::new());
        match format {
            Rfc4180 => {
                let style = CsvStyle { header: true, ..CsvStyle::default() };
                return Self::csv(columns, style, strings, "--format json-base64");
            }
            Csv => glue = separated(columns, b",", b"\n"),
            Tsv => glue = separated(columns, b"\t", b"\n"),
            JsonUnicodeArray | JsonBase64Array => {
                opening.push(b'[');
                glue[columns.len()].pop();
                glue[0].splice(..0, BETWEEN_ITEMS.iter().copied());
            }
            _ => {}
        }
        Self { opening, ..Self::new(columns, glue, strings, "--format json-base64") }
    }

    /// An object on each line.
    pub fn json(columns: &[Column], strings: BinaryStrings, base64_option: &'static str) -> Self {
        Self::new(columns, object_glue(columns), strings, base64_option)
    }

    /// Objects, each followed by a comma, in which decimals are numbers.
    pub fn json_items(columns: &[Column], strings: BinaryStrings, base64_option: &'static str) -> Self {
        let mut glue = object_glue(columns);
        glue[columns.len()].pop();
        glue[columns.len()].push(b',');
        Self { for_doubles: Some(false), ..Self::new(columns, glue, strings, base64_option) }
    }

    /// Values, each followed by a comma. Decimals are strings, and so may be integers that a double would round.
    pub fn json_values(column: &Column, strings: BinaryStrings, base64_option: &'static str) -> Self {
        let columns = std::slice::from_ref(column);
        Self { for_doubles: Some(true), ..Self::new(columns, separated(columns, b"", b","), strings, base64_option) }
    }

    /// Standard CSV.
    pub fn csv(columns: &[Column], style: CsvStyle, strings: BinaryStrings, base64_option: &'static str) -> Self {
        let glue = separated(columns, style.separator.as_bytes(), line_end(&style));
        let mut opening = Vec::new();
        if style.header {
            for (column, before) in columns.iter().zip(&glue) {
                opening.extend_from_slice(before);
                let name = &mut column.name.clone().into_bytes();
                // A reader would take the space for a part of the separator, in the rows too.
                match name.starts_with(b" ") && !style.spreadsheet {
                    true => Quoting::of(&style).push_quoted(&mut opening, View(name, name.len())),
                    false => push_carefully(&mut opening, &style, Quoting::of(&style), &YqlType::Utf8, name),
                }
            }
            opening.extend_from_slice(line_end(&style));
        }
        Self { opening, csv: Some(style), ..Self::new(columns, glue, strings, base64_option) }
    }

    fn new(columns: &[Column], glue: Vec<Vec<u8>>, strings: BinaryStrings, base64_option: &'static str) -> Self {
        Self {
            columns: columns.to_vec(),
            csv: None,
            strings: if strings == BinaryStrings::Base64 { Strings::Base64 } else { Strings::Unicode },
            base64_option,
            for_doubles: None,
            opening: Vec::new(),
            glue: Glue::new(glue),
            row_bytes: 0.into(),
        }
    }

    /// What comes before the first row.
    pub fn opening(&self) -> &[u8] {
        &self.opening
    }

    /// The batches have one array for each column, in the layout of its type.
    pub fn encode(&self, batches: &[RecordBatch]) -> Result<Vec<u8>> {
        check_width(&self.columns, batches)?;
        let rows: usize = batches.iter().map(RecordBatch::num_rows).sum();
        let expected_bytes = (rows * self.row_bytes.load(Relaxed)).min(64 << 20);
        let mut out =
            Vec::with_capacity(expected_bytes + expected_bytes / 8 + self.block_rows(&[], rows) * self.glue.row_room());
        for batch in batches {
            let arrays = self.columns.iter().zip(batch.columns());
            let cells = arrays.map(|(column, array)| Cells::new(&column.ty, array, self.strings));
            let mut cells = cells.collect::<Result<Vec<_>>>()?;
            if let Some(for_doubles) = self.for_doubles {
                cells.iter_mut().for_each(|cells| cells.respell_numbers(for_doubles));
            }
            let pushed = match &self.csv {
                Some(style) => self.push_csv(&mut out, style, &cells, batch.num_rows()),
                None => {
                    self.push_rows::<true>(&mut out, &cells, &vec![Quoting::USUAL; cells.len()], 0..batch.num_rows())
                }
            };
            if let Err(index) = pushed {
                let (name, option) = (&self.columns[index].name, self.base64_option);
                bail!(BadRequest, "column `{name}` holds bytes that are not UTF-8 text; use {option}");
            }
        }
        self.row_bytes.store(out.len().div_ceil(rows.max(1)), Relaxed);
        Ok(out)
    }

    /// Fails with the index of a column that is not text, as does [`Self::push_rows`].
    fn push_csv(&self, out: &mut Vec<u8>, style: &CsvStyle, cells: &[Cells], rows: usize) -> Result<(), usize> {
        let quoting = |at| if style.quoted_by_hand.contains(&at) { Quoting::NONE } else { Quoting::of(style) };
        let quotings: Vec<_> = (0..cells.len()).map(quoting).collect();
        let is_unusual = style.spreadsheet || Quoting::of(style).concerns_numbers();
        // Any piece may be the first of a file.
        let careful_rows = if is_unusual { rows } else { rows.min(out.is_empty().into()) };
        let mut cell = Vec::new();
        for row in 0..careful_rows {
            for (at, cells) in cells.iter().enumerate() {
                out.extend_from_slice(if at == 0 { b"" } else { style.separator.as_bytes() });
                cell.clear();
                if cells.push_csv(&mut cell, row, &Quoting::NONE).map_err(|NotText| at)? {
                    push_carefully(out, style, quotings[at], &self.columns[at].ty, &mut cell);
                }
            }
            out.extend_from_slice(line_end(style));
        }
        self.push_rows::<false>(out, cells, &quotings, careful_rows..rows)
    }

    /// An even count and the spare slot make the columns' distance no power of two, which suits the cache.
    /// Mostly NULLs need a larger block to be worth a visit to each column.
    fn block_rows(&self, cells: &[Cells], rows: usize) -> usize {
        let slots =
            if cells.iter().filter(|own| own.sparse_nulls().is_some()).count() > cells.len() / 2 { 8192 } else { 512 };
        (slots / self.columns.len().max(1)).clamp(16, 128).min(rows).next_multiple_of(2).max(2)
    }

    fn push_rows<const JSON: bool>(
        &self,
        out: &mut Vec<u8>,
        cells: &[Cells],
        quotings: &[Quoting],
        rows: Range<usize>,
    ) -> Result<(), usize> {
        let block_rows = self.block_rows(cells, rows.len());
        let column_bytes = (block_rows + 1) * SLOT_BYTES;
        let mut slots = vec![0; cells.len() * column_bytes];
        for first in rows.clone().step_by(block_rows) {
            let block = first..rows.end.min(first + block_rows);
            let mut lens = 0;
            for ((cells, slots), quoting) in cells.iter().zip(slots.chunks_mut(column_bytes)).zip(quotings) {
                cells.fill::<JSON>(slots, &mut lens, block.clone(), *quoting);
            }
            let mut push_deferred = |out: &mut Vec<u8>, column: usize, row: usize| {
                let pushed = if JSON {
                    cells[column].push_json(out, first + row)
                } else {
                    cells[column].push_csv(out, first + row, &quotings[column]).map(drop)
                };
                pushed.map_err(|NotText| column)
            };
            self.glue.join(out, Block { slots: &slots, column_bytes, rows: block.len(), lens }, &mut push_deferred)?;
        }
        Ok(())
    }
}

/// Pushes a field with the checks that are too slow, or too rarely needed, for the usual path.
fn push_carefully(out: &mut Vec<u8>, style: &CsvStyle, quoting: Quoting, ty: &YqlType, cell: &mut Vec<u8>) {
    if style.spreadsheet && spreadsheet::respell(ty, cell) || out.is_empty() && starts_like_a_signature(cell) {
        quoting.push_quoted(out, View(cell, cell.len()));
    } else {
        quoting.push(out, View(cell, cell.len()));
    }
}

fn line_end(style: &CsvStyle) -> &'static [u8] {
    if style.spreadsheet { b"\r\n" } else { b"\n" }
}

/// What comes before each cell, and then what ends the row.
fn separated(columns: &[Column], separator: &[u8], line_end: &[u8]) -> Vec<Vec<u8>> {
    (0..columns.len()).map(|index| separator.repeat(index.min(1))).chain([line_end.to_vec()]).collect()
}

/// The same for a JSON object.
fn object_glue(columns: &[Column]) -> Vec<Vec<u8>> {
    let closing: &[u8] = if columns.is_empty() { b"{}\n" } else { b"}\n" };
    columns
        .iter()
        .enumerate()
        .map(|(index, column)| object_key(index, &column.name))
        .chain([closing.to_vec()])
        .collect()
}
