//! Rows as the bytes of a file: formatted, in the target's charset, and compressed. Any thread can do it.
//!
//! Each piece of text is a whole gzip member or zstd frame, so pieces join by being written one after another.

mod charset;
mod compress;

use crate::options::{Compression, Format};
use crate::spec::ExportSpec;
use arrow::array::{AsArray, RecordBatch};
use charset::Charset;
use weir_formats::{BinaryStrings, LineEncoder, ParquetCodec, ParquetEncoder, ParquetFile, RowGroup};
use weir_types::{Column, Error, Result, YqlType, bail, error};

const BYTE_ORDER_MARK: &str = "\u{FEFF}";
/// What the counts in a Parquet footer may grow by.
const FOOTER_SLACK_BYTES: u64 = 16;

pub struct Renderer {
    form: Form,
    opening: Vec<u8>,
    empty_file_bytes: u64,
    /// The most that one piece may take.
    room: u64,
}

enum Form {
    Text(Box<Text>),
    Parquet(ParquetEncoder),
}

struct Text {
    columns: Vec<Column>,
    lines: LineEncoder,
    /// `None` leaves the bytes as they are.
    from: Option<Charset>,
    to: Option<Charset>,
    from_option: String,
    compression: Compression,
}

pub struct Piece {
    pub rows: usize,
    pub body: Body,
}

pub enum Body {
    Text(Vec<u8>),
    Parquet(RowGroup),
}

impl Piece {
    /// The most that it adds to a file.
    pub fn file_bytes(&self) -> u64 {
        match &self.body {
            Body::Text(text) => text.len() as u64,
            Body::Parquet(group) => group.file_bytes() as u64,
        }
    }
}

impl Renderer {
    pub fn new(spec: &ExportSpec) -> Result<Self> {
        let columns: Vec<_> = spec.shape.written.iter().map(|&at| spec.shape.columns[at].clone()).collect();
        let (form, opening, empty_file_bytes) = if spec.options.format == Format::Parquet {
            let codec = match spec.compression() {
                Compression::None => ParquetCodec::None,
                Compression::Gzip => ParquetCodec::Gzip,
                Compression::Zstd => ParquetCodec::Zstd,
                Compression::Snappy => ParquetCodec::Snappy,
            };
            let (encoder, mut empty) = (ParquetEncoder::new(&columns, codec)?, Vec::new());
            encoder.start_file().finish(&mut empty)?;
            (Form::Parquet(encoder), Vec::new(), empty.len() as u64 + FOOTER_SLACK_BYTES)
        } else {
            let text = Text::new(spec, columns)?;
            let is_marked = spec.options.excel || text.to.as_ref().is_some_and(Charset::needs_mark);
            let mark = if is_marked { BYTE_ORDER_MARK } else { "" };
            let opening = text.finish([mark.as_bytes(), text.lines.opening()].concat(), &[])?;
            let bytes = opening.len() as u64;
            (Form::Text(text.into()), opening, bytes)
        };
        let room = spec.options.max_file_bytes.map_or(u64::MAX, |most| most.saturating_sub(empty_file_bytes));
        if room == 0 {
            let option = spec.options.spelling.option("maxfilesize");
            bail!(BadRequest, "{option} is too small: a file with no rows takes {empty_file_bytes} bytes");
        }
        Ok(Self { form, opening, empty_file_bytes, room })
    }

    /// What each file starts with.
    pub fn opening(&self) -> &[u8] {
        &self.opening
    }

    pub fn empty_file_bytes(&self) -> u64 {
        self.empty_file_bytes
    }

    pub fn start_parquet(&self) -> Option<ParquetFile> {
        if let Form::Parquet(encoder) = &self.form { Some(encoder.start_file()) } else { None }
    }

    /// One piece, or as many as it takes for each to fit a file. A single row is a piece whatever its size.
    pub fn render(&self, batches: &[RecordBatch]) -> Result<Vec<Piece>> {
        let rows = batches.iter().map(RecordBatch::num_rows).sum();
        let body = match &self.form {
            Form::Text(text) => Body::Text(text.render(batches)?),
            Form::Parquet(encoder) => Body::Parquet(encoder.encode(batches)?),
        };
        let piece = Piece { rows, body };
        if piece.file_bytes() <= self.room || rows == 1 {
            return Ok(vec![piece]);
        }
        let shares = (piece.file_bytes() * 9 / 8).div_ceil(self.room) as usize;
        let (share_rows, mut pieces) = (rows.div_ceil(shares), Vec::new());
        let whole = arrow::compute::concat_batches(batches[0].schema_ref(), batches)?;
        for first in (0..rows).step_by(share_rows) {
            pieces.extend(self.render(&[whole.slice(first, share_rows.min(rows - first))])?);
        }
        Ok(pieces)
    }
}

impl Text {
    fn new(spec: &ExportSpec, columns: Vec<Column>) -> Result<Self> {
        let (options, name) = (&spec.options, |parameter| spec.options.spelling.option(parameter));
        let (strings, base64_option) = (options.binary_strings, options.spelling.base64());
        let lines = match options.format {
            Format::Json => LineEncoder::json(&columns, strings, base64_option),
            _ => LineEncoder::csv(&columns, spec.csv_style()?, strings, base64_option),
        };
        let charset = |label: &Option<String>, parameter| {
            label.as_deref().map(Charset::named).transpose().map_err(|error| error.context(name(parameter)))
        };
        let (from, to) = (charset(&options.from_charset, "fromcharset")?, charset(&options.to_charset, "tocharset")?);
        let from = from.filter(|from| !from.is_utf8());
        let has_bytes = strings == BinaryStrings::Unicode && columns.iter().any(is_bytes);
        if from.is_some() && !has_bytes {
            bail!(
                BadRequest,
                "{} says what String values are in, and none is written as text; Utf8 is always UTF-8",
                name("fromcharset")
            );
        } else if options.excel && to.as_ref().is_some_and(|to| !to.has_mark()) {
            bail!(
                BadRequest,
                "{} writes a byte order mark, so {} must be UTF-8 or UTF-16",
                name("excel"),
                name("tocharset")
            );
        }
        let from_option = match options.spelling {
            crate::Spelling::Parameters => format!("{} or {base64_option}", name("fromcharset")),
            crate::Spelling::Flags => base64_option.into(),
        };
        Ok(Self { columns, lines, from, to, from_option, compression: spec.compression() })
    }

    fn render(&self, batches: &[RecordBatch]) -> Result<Vec<u8>> {
        let Some(from) = &self.from else { return self.finish(self.lines.encode(batches)?, batches) };
        let decoded = |batch: &RecordBatch| {
            let mut arrays = batch.columns().to_vec();
            for (array, column) in arrays.iter_mut().zip(&self.columns).filter(|(_, column)| is_bytes(column)) {
                *array = from.decode(array).map_err(|error| error.context(format_args!("column `{}`", column.name)))?;
            }
            Ok(RecordBatch::try_new(batch.schema(), arrays)?)
        };
        let batches = batches.iter().map(decoded).collect::<Result<Vec<_>>>()?;
        self.finish(self.lines.encode(&batches)?, &batches)
    }

    /// `batches` are what the lines were made of, for the sake of errors.
    fn finish(&self, mut lines: Vec<u8>, batches: &[RecordBatch]) -> Result<Vec<u8>> {
        if let Some(to) = &self.to {
            let text = simdutf8::basic::from_utf8(&lines).map_err(|_| {
                let place = self.column_with(batches, |value| std::str::from_utf8(value).is_err());
                error!(BadRequest, "{place} holds bytes that are not UTF-8 text; use {}", self.from_option)
            })?;
            lines = to.encode(text).map_err(|letter| self.lacking(to, letter, batches))?;
        }
        compress::whole(self.compression, lines)
    }

    fn lacking(&self, to: &Charset, letter: char, batches: &[RecordBatch]) -> Error {
        let place = self.column_with(batches, |value| String::from_utf8_lossy(value).contains(letter));
        error!(BadRequest, "{place} has {letter:?} (U+{:04X}), which {to} lacks", u32::from(letter))
    }

    fn column_with(&self, batches: &[RecordBatch], test: impl Fn(&[u8]) -> bool) -> String {
        let has_it = |at: usize, batch: &RecordBatch| match batch.column(at).as_string_view_opt() {
            Some(texts) => texts.iter().flatten().any(|text| test(text.as_bytes())),
            None => batch.column(at).as_binary_view_opt().is_some_and(|values| values.iter().flatten().any(&test)),
        };
        let found = (0..self.columns.len()).find(|&at| batches.iter().any(|batch| has_it(at, batch)));
        found.map_or("the output".into(), |at| format!("column `{}`", self.columns[at].name))
    }
}

fn is_bytes(column: &Column) -> bool {
    *column.ty.required() == YqlType::String
}
