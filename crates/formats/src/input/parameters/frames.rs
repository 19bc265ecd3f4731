//! Cutting an input into frames as it arrives: lines, CSV records, or the whole of it.

use super::datum::Misfit;
use super::{MAX_PARAMETER_BYTES, ParameterFormat, ParameterOptions};
use crate::Source;
use crate::input::cell::{Kind, PADDING};
use crate::input::csv::Dialect;
use crate::input::decode::{Opened, as_utf8};
use std::io::{self, Read};
use weir_types::{Result, bail, error};

const READ_BYTES: usize = 256 << 10;

pub(super) struct Frames {
    reader: Box<dyn Read + Send>,
    /// Its first `filled` bytes are input, of which those before `start` are used up.
    buffer: Vec<u8>,
    start: usize,
    filled: usize,
    /// How far past `start` no frame ends.
    searched: usize,
    next_line: u64,
    is_at_end: bool,
    format: ParameterFormat,
    newline_delimited: bool,
    sets: usize,
}

pub(super) struct Frame<'a> {
    /// Without its line end.
    pub bytes: &'a [u8],
    pub line: u64,
    pub is_whole_input: bool,
    dialect: Option<Dialect>,
}

/// The unescaped text of a CSV field, and whether it was quoted.
pub(super) type Field = (Vec<u8>, Kind);

impl Frames {
    pub fn new(source: Source, options: &ParameterOptions) -> Result<Self> {
        let ParameterOptions { format, newline_delimited, .. } = *options;
        let bytes = Opened::new(source)?.into_reader();
        let reader = if format == ParameterFormat::Raw { bytes } else { as_utf8(bytes, None) };
        let (buffer, start, filled, searched, is_at_end, sets) = Default::default();
        Ok(Self { reader, buffer, start, filled, searched, next_line: 1, is_at_end, format, newline_delimited, sets })
    }

    pub fn is_unframed(&self) -> bool {
        !self.newline_delimited
    }

    /// Counts a set of values, and gives the number so far.
    pub fn count_set(&mut self) -> usize {
        self.sets += 1;
        self.sets
    }

    /// Whether no more input will arrive. Frames may still be waiting.
    pub fn has_ended(&self) -> bool {
        self.is_at_end
    }

    /// Reads once. A stream that has nothing for a while gives nothing.
    pub fn fill(&mut self) -> Result<()> {
        if self.start > 0 {
            self.buffer.copy_within(self.start..self.filled, 0);
            self.filled -= std::mem::take(&mut self.start);
        }
        if self.filled > MAX_PARAMETER_BYTES {
            bail!(BadRequest, "one set of parameters is over the limit of {} MiB", MAX_PARAMETER_BYTES >> 20);
        }
        if self.filled + READ_BYTES > self.buffer.capacity().max(MAX_PARAMETER_BYTES / 8) {
            // Only the pages in use cost memory, whereas each doubling would leave a copy behind.
            self.buffer.reserve_exact(MAX_PARAMETER_BYTES + READ_BYTES - self.buffer.len());
        }
        self.buffer.resize(self.buffer.len().max(self.filled + READ_BYTES), 0);
        match self.reader.read(&mut self.buffer[self.filled..][..READ_BYTES]) {
            Ok(0) => self.is_at_end = true,
            Ok(length) => self.filled += length,
            Err(error) if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) => {}
            Err(error) => return Err(error.into()),
        }
        Ok(())
    }

    /// The next frame that has arrived whole.
    pub fn next(&mut self) -> Option<Frame<'_>> {
        if self.is_unframed() && !self.is_at_end {
            return None;
        }
        let line = self.next_line;
        let dialect = self.format.delimiter().map(|delimiter| Dialect {
            delimiter,
            newline: b'\n',
            padded: false,
            backslash: false,
        });
        let rest = &self.buffer[self.start..self.filled];
        let is_whole_input = self.is_unframed() && line == 1 && (dialect.is_none() || rest.is_empty());
        let line_end = || memchr::memchr(b'\n', &rest[self.searched..]).map(|found| self.searched + found);
        let newline = match dialect {
            _ if is_whole_input => None,
            Some(dialect) => line_end().and_then(|_| dialect.split_record(rest, 0, &mut Vec::new())),
            None => line_end(),
        };
        let bytes = match newline {
            Some(newline) => &rest[..newline],
            None if self.is_at_end && (is_whole_input || !rest.is_empty()) => rest,
            None => {
                self.searched = rest.len();
                return None;
            }
        };
        (self.start, self.searched) = (self.filled.min(self.start + bytes.len() + 1), 0);
        self.next_line += 1 + dialect.map_or(0, |_| memchr::memchr_iter(b'\n', bytes).count() as u64);
        Some(Frame { bytes, line, is_whole_input, dialect })
    }
}

impl Frame<'_> {
    pub fn fields(&self) -> Result<Vec<Field>, Misfit> {
        let (record, mut cells) = ([self.bytes, b"\n", &[0; PADDING]].concat(), Vec::new());
        let dialect = self.dialect.expect("only CSV and TSV have fields");
        dialect.split_record(&record, 0, &mut cells).ok_or_else(|| Misfit::new("a quoted field is not closed"))?;
        let field = |cell: &crate::input::cell::Cell| {
            let mut text = Vec::new();
            cell.push_text(&record, &mut text)
                .map_err(|_| Misfit::new("a quote inside a quoted field must be doubled"))?;
            Ok((text, if cell.kind() == Kind::Bare { Kind::Bare } else { Kind::Quoted }))
        };
        cells.iter().map(field).collect()
    }

    pub fn only_field(&self) -> Result<Field, Misfit> {
        let [field] = <[Field; 1]>::try_from(self.fields()?)
            .map_err(|fields| Misfit::new(format!("expected 1 field, got {}", fields.len())))?;
        Ok(field)
    }

    pub fn names(&self) -> Result<Vec<String>> {
        if self.bytes.trim_ascii().contains(&b'\r') {
            bail!(BadRequest, "lines must end in LF or CRLF, not in CR alone");
        }
        let fields = self.fields().map_err(|misfit| misfit.into_error(None))?;
        let name = |(text, _): Field| {
            Ok(String::from_utf8(text).map_err(|_| error!(BadRequest, "the header is not UTF-8"))?.trim().into())
        };
        fields.into_iter().map(name).collect()
    }
}
