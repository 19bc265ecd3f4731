//! The formats with a line for each row: the four JSON forms, `csv`, `tsv` and `rfc4180`.

use super::OutputFormat;
use super::cell::{Cells, NotText, Strings, object_key};
use super::escape::View;
use super::slots::{Glue, SLOT_BYTES, Slots};

use arrow::array::RecordBatch;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use weir_types::{Column, Result, bail};

/// In the array forms this comes before every row, and the writer drops the first.
pub(super) const BETWEEN_ITEMS: &[u8] = b",\n";

pub(super) struct Lines {
    format: OutputFormat,
    /// What comes before the first row.
    pub opening: Vec<u8>,
    glue: Glue,
    /// From the latest piece, to size the next one's buffer.
    row_bytes: AtomicUsize,
}

impl Lines {
    pub fn new(format: OutputFormat, columns: &[Column]) -> Self {
        let separator: Option<&[u8]> = match format {
            OutputFormat::Csv | OutputFormat::Rfc4180 => Some(b","),
            OutputFormat::Tsv => Some(b"\t"),
            _ => None,
        };
        let before_cell = |(index, column): (usize, &Column)| match separator {
            Some(separator) => separator.repeat(index.min(1)),
            None => object_key(index, &column.name),
        };
        let mut before: Vec<_> = columns.iter().enumerate().map(before_cell).collect();
        let closing: &[u8] = if columns.is_empty() { b"{}" } else { b"}" };
        before.push(if separator.is_some() { Vec::new() } else { closing.to_vec() });
        let mut opening = Vec::new();
        if format.is_array() {
            opening.push(b'[');
            before[0].splice(..0, BETWEEN_ITEMS.iter().copied());
        } else {
            before[columns.len()].push(b'\n');
        }
        if format == OutputFormat::Rfc4180 {
            for (column, before) in columns.iter().zip(&before) {
                opening.extend_from_slice(before);
                View(column.name.as_bytes(), column.name.len()).push_csv(&mut opening);
            }
            opening.push(b'\n');
        }
        Self { format, opening, glue: Glue::new(before), row_bytes: 0.into() }
    }

    pub fn encode(&self, columns: &[Column], batches: &[RecordBatch]) -> Result<Vec<u8>> {
        let base64 = matches!(self.format, OutputFormat::JsonBase64 | OutputFormat::JsonBase64Array);
        let strings = if base64 { Strings::Base64 } else { Strings::Unicode };
        let rows: usize = batches.iter().map(RecordBatch::num_rows).sum();
        let expected_bytes = (rows * self.row_bytes.load(Relaxed)).min(64 << 20);
        let mut out = Vec::with_capacity(expected_bytes + expected_bytes / 8 + 64);
        for batch in batches {
            let cells =
                columns.iter().zip(batch.columns()).map(|(column, array)| Cells::new(&column.ty, array, strings));
            let cells = cells.collect::<Result<Vec<_>>>()?;
            let pushed = match self.format {
                OutputFormat::Rfc4180 => self.push_rows::<false>(&mut out, &cells, batch.num_rows()),
                _ => self.push_rows::<true>(&mut out, &cells, batch.num_rows()),
            };
            if let Err(index) = pushed {
                let name = &columns[index].name;
                bail!(BadRequest, "column `{name}` holds bytes that are not UTF-8 text; use --format json-base64");
            }
        }
        self.row_bytes.store(out.len().div_ceil(rows.max(1)), Relaxed);
        Ok(out)
    }

    /// Fails with the index of a column that is not text.
    fn push_rows<const JSON: bool>(&self, out: &mut Vec<u8>, cells: &[Cells], rows: usize) -> Result<(), usize> {
        // An even count and the spare slot make the columns' distance no power of two, which suits the cache.
        let block_rows = (512 / cells.len().max(1)).clamp(16, 128).min(rows).next_multiple_of(2).max(2);
        let column_bytes = (block_rows + 1) * SLOT_BYTES;
        let mut slots = vec![0; cells.len() * column_bytes];
        for first in (0..rows).step_by(block_rows) {
            let block = first..rows.min(first + block_rows);
            for (cells, slots) in cells.iter().zip(slots.chunks_mut(column_bytes)) {
                cells.fill::<JSON>(Slots(slots), block.clone());
            }
            let mut push_deferred = |out: &mut Vec<u8>, column: usize, row: usize| {
                let pushed = if JSON {
                    cells[column].push_json(out, first + row)
                } else {
                    cells[column].push_csv(out, first + row)
                };
                pushed.map_err(|NotText| column)
            };
            self.glue.join(out, &slots, column_bytes, block.len(), &mut push_deferred)?;
        }
        Ok(())
    }
}
