//! Results as bytes, in two steps: an [`Encoder`] turns batches into pieces on any number of threads, and a
//! [`Writer`] puts the pieces in order. Memory does not grow with the result.

pub(crate) mod cell;
mod csv;
pub(crate) mod escape;
mod fitted;
mod lines;
mod parquet;
mod pretty;
mod slots;
mod spreadsheet;

pub use csv::CsvStyle;
pub use fitted::{FittedTable, Screen};
pub use lines::LineEncoder;
pub use parquet::{ParquetCodec, ParquetEncoder, ParquetFile, RowGroup};

use arrow::array::RecordBatch;
use serde::{Deserialize, Serialize};
use std::io::Write;
use weir_types::{Column, Result, bail};

/// The values of `--format`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum OutputFormat {
    #[default]
    Pretty,
    JsonUnicode,
    JsonUnicodeArray,
    JsonBase64,
    JsonBase64Array,
    Csv,
    Tsv,
    Rfc4180,
    Parquet,
}

impl OutputFormat {
    /// Every format with its name on the command line.
    pub const NAMED: [(&str, Self); 9] = [
        ("pretty", Self::Pretty),
        ("json-unicode", Self::JsonUnicode),
        ("json-unicode-array", Self::JsonUnicodeArray),
        ("json-base64", Self::JsonBase64),
        ("json-base64-array", Self::JsonBase64Array),
        ("csv", Self::Csv),
        ("tsv", Self::Tsv),
        ("rfc4180", Self::Rfc4180),
        ("parquet", Self::Parquet),
    ];

    /// How many rows to gather for one call of [`Encoder::encode`], memory allowing. A Parquet piece is a row group.
    pub fn rows_per_piece(self) -> usize {
        if self == Self::Parquet { 128 * 1024 } else { 1 }
    }

    fn is_array(self) -> bool {
        matches!(self, Self::JsonUnicodeArray | Self::JsonBase64Array)
    }
}

/// Encodes the rows of one result set.
pub struct Encoder {
    columns: Vec<Column>,
    form: Form,
}

enum Form {
    Lines(LineEncoder),
    Pretty,
    Parquet(ParquetEncoder),
}

/// Encoded rows, ready to be written.
pub struct Piece(Encoded);

enum Encoded {
    Lines(Vec<u8>),
    Pretty(Vec<pretty::Row>),
    Parquet(RowGroup),
}

impl Encoder {
    pub fn new(format: OutputFormat, columns: &[Column]) -> Result<Self> {
        let form = match format {
            OutputFormat::Pretty => Form::Pretty,
            OutputFormat::Parquet => Form::Parquet(ParquetEncoder::new(columns, ParquetCodec::Zstd)?),
            _ => Form::Lines(LineEncoder::of_results(format, columns)),
        };
        Ok(Self { columns: columns.to_vec(), form })
    }

    /// The batches have one array for each column, in the layout of its type.
    pub fn encode(&self, batches: &[RecordBatch]) -> Result<Piece> {
        check_width(&self.columns, batches)?;
        Ok(Piece(match &self.form {
            Form::Lines(lines) => Encoded::Lines(lines.encode(batches)?),
            Form::Pretty => Encoded::Pretty(pretty::encode(&self.columns, batches)?),
            Form::Parquet(groups) => Encoded::Parquet(groups.encode(batches)?),
        }))
    }
}

fn check_width(columns: &[Column], batches: &[RecordBatch]) -> Result<()> {
    if batches.iter().any(|batch| batch.num_columns() != columns.len()) {
        bail!(Internal, "a batch does not have the columns of its result set");
    }
    Ok(())
}

/// Writes result sets one after another: [`begin`](Self::begin), any number of pieces, [`end`](Self::end).
/// It does no buffering of its own, and writes a whole piece at a time.
pub struct Writer<W> {
    out: W,
    format: OutputFormat,
    terminal_width: Option<usize>,
    result_sets: usize,
    open: Option<Open>,
}

enum Open {
    Lines { has_rows: bool },
    Pretty(pretty::Table),
    Parquet(ParquetFile),
}

/// One result set of a few rows.
pub fn encoded(
    format: OutputFormat,
    columns: &[Column],
    rows: RecordBatch,
    terminal_width: Option<usize>,
) -> Result<Vec<u8>> {
    let (encoder, mut writer) = (Encoder::new(format, columns)?, Writer::new(Vec::new(), format, terminal_width));
    writer.begin(&encoder)?;
    writer.write(encoder.encode(&[rows])?)?;
    writer.end().map(|()| writer.into_inner())
}

impl<W: Write> Writer<W> {
    /// With a `terminal_width`, `pretty` wraps its cells to fit.
    pub fn new(out: W, format: OutputFormat, terminal_width: Option<usize>) -> Self {
        Self { out, format, terminal_width, result_sets: 0, open: None }
    }

    /// `encoder` is of this writer's format.
    pub fn begin(&mut self, encoder: &Encoder) -> Result<()> {
        self.result_sets += 1;
        self.open = Some(match &encoder.form {
            Form::Lines(lines) => {
                self.out.write_all(lines.opening())?;
                Open::Lines { has_rows: false }
            }
            Form::Pretty => Open::Pretty(pretty::Table::new(&encoder.columns, self.terminal_width)),
            Form::Parquet(_) if self.result_sets > 1 => {
                bail!(BadRequest, "a Parquet file holds one result set, and this query has more; run them one by one")
            }
            Form::Parquet(groups) => Open::Parquet(groups.start_file()),
        });
        Ok(())
    }

    pub fn write(&mut self, piece: Piece) -> Result<()> {
        match (&mut self.open, piece.0) {
            (Some(Open::Lines { .. }), Encoded::Lines(bytes)) if bytes.is_empty() => Ok(()),
            (Some(Open::Lines { has_rows }), Encoded::Lines(bytes)) => {
                let first_of_array = self.format.is_array() && !std::mem::replace(has_rows, true);
                Ok(self.out.write_all(&bytes[if first_of_array { lines::BETWEEN_ITEMS.len() } else { 0 }..])?)
            }
            (Some(Open::Pretty(table)), Encoded::Pretty(rows)) => Ok(table.write(rows, &mut self.out)?),
            (Some(Open::Parquet(file)), Encoded::Parquet(group)) => file.write(group, &mut self.out),
            _ => bail!(Internal, "a piece does not belong to the open result set"),
        }
    }

    /// Closes the result set and flushes.
    pub fn end(&mut self) -> Result<()> {
        match self.open.take() {
            Some(Open::Lines { .. }) if self.format.is_array() => self.out.write_all(b"]\n")?,
            Some(Open::Pretty(table)) => table.finish(&mut self.out)?,
            Some(Open::Parquet(file)) => file.finish(&mut self.out)?,
            _ => {}
        }
        Ok(self.out.flush()?)
    }

    pub fn get_mut(&mut self) -> &mut W {
        &mut self.out
    }

    pub fn into_inner(self) -> W {
        self.out
    }
}
