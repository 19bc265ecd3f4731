//! The formats with a line for each row: the four JSON forms, `csv`, `tsv` and `rfc4180`.

use super::OutputFormat;
use super::cell::{Cells, NotText, Strings, object_key};
use super::escape::View;
use arrow::array::RecordBatch;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use weir_types::text::push_prefix;
use weir_types::{Column, Result, bail};

/// In the array forms this comes before every row, and the writer drops the first.
pub(super) const BETWEEN_ITEMS: &[u8] = b",\n";

pub(super) struct Lines {
    format: OutputFormat,
    /// What comes before the first row.
    pub opening: Vec<u8>,
    before_cells: Vec<Fixed>,
    after_row: Fixed,
    /// From the latest piece, to size the next one's buffer.
    row_bytes: AtomicUsize,
}

/// Text that every row repeats, laid out to be copied in one move.
struct Fixed {
    block: [u8; 32],
    text: Vec<u8>,
}

impl Fixed {
    fn new(text: Vec<u8>) -> Self {
        Self { block: std::array::from_fn(|index| text.get(index).copied().unwrap_or(0)), text }
    }

    #[inline(always)]
    fn push(&self, out: &mut Vec<u8>) {
        match self.text.len() {
            len @ ..=32 => push_prefix(out, &self.block, len),
            _ => out.extend_from_slice(&self.text),
        }
    }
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
                View::Long(column.name.as_bytes(), column.name.len()).push_csv(&mut opening);
            }
            opening.push(b'\n');
        }
        let after_row = Fixed::new(before.remove(columns.len()));
        Self {
            format,
            opening,
            before_cells: before.into_iter().map(Fixed::new).collect(),
            after_row,
            row_bytes: 0.into(),
        }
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
                OutputFormat::Rfc4180 => self.push_rows::<true>(&mut out, &cells, batch.num_rows()),
                _ => self.push_rows::<false>(&mut out, &cells, batch.num_rows()),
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
    #[inline(never)]
    fn push_rows<const RFC4180: bool>(&self, out: &mut Vec<u8>, cells: &[Cells], rows: usize) -> Result<(), usize> {
        for row in 0..rows {
            for (index, (before, cells)) in self.before_cells.iter().zip(cells).enumerate() {
                before.push(out);
                if RFC4180 { cells.push_csv(out, row) } else { cells.push_json(out, row) }.map_err(|NotText| index)?;
            }
            self.after_row.push(out);
        }
        Ok(())
    }
}
