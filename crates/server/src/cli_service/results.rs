//! Results in the format that the command asked for, encoded on every core.

use super::link::Link;
use crate::local::{Handle, PipeEnd};
use crate::protocol::{Output, PIECE_BYTES, Reply};
use bytes::Bytes;
use std::io::{self, Write};
use weir_engine::{Outline, RecordBatch, ResultSink, Rows};
use weir_formats::{Encoder, OutputFormat, Writer};
use weir_types::{Column, Result, YqlType, bail};

pub struct Printer<'a> {
    format: OutputFormat,
    writer: Writer<Destination<'a>>,
    reader_left: bool,
}

/// The command's standard output.
pub struct Destination<'a> {
    link: &'a Link,
    pipe: Option<PipeEnd>,
    reader_left: bool,
}

impl<'a> Printer<'a> {
    pub fn new(output: Output, link: &'a Link) -> Self {
        let destination = Destination::new(output.handle, link);
        Self {
            format: output.format,
            writer: Writer::new(destination, output.format, output.terminal_width),
            reader_left: false,
        }
    }

    fn print(&mut self, columns: &[Column], rows: Rows) -> Result<()> {
        let encoder = Encoder::new(self.format, columns)?;
        self.writer.begin(&encoder)?;
        for piece in rows.map_pieces(self.format.rows_per_piece(), move |batches| encoder.encode(batches)) {
            self.writer.write(piece?)?;
        }
        self.writer.end()
    }
}

impl ResultSink for Printer<'_> {
    fn expect(&mut self, outline: Outline) -> Result<()> {
        if self.format == OutputFormat::Parquet && outline.has_several_results {
            bail!(
                BadRequest,
                "a Parquet file holds one result set, and this command can give more; use another --format"
            );
        }
        let destination = self.writer.get_mut();
        if outline.has_changes && destination.pipe.is_none() {
            destination.link.send(Reply::KeepRunning)
        } else {
            Ok(())
        }
    }

    /// A closed pipe, as in `| head`, is no error.
    fn result_set(&mut self, columns: &[Column], rows: Rows) -> Result<()> {
        if self.is_closed() {
            return Ok(());
        }
        let printed = self.print(columns, rows);
        self.reader_left = self.writer.get_mut().reader_left;
        printed.or_else(|error| if self.reader_left { Ok(()) } else { Err(error) })
    }

    /// Only bytes that are no text can be unfit to print.
    fn check(&self, columns: &[Column], rows: &RecordBatch) -> Result<()> {
        let may_hold_bytes = |column: &Column| {
            let ty = column.ty.required();
            matches!(ty, YqlType::String | YqlType::Yson) || ty.arrow_type().is_nested()
        };
        if self.format != OutputFormat::Pretty && columns.iter().any(may_hold_bytes) {
            Encoder::new(self.format, columns)?.encode(std::slice::from_ref(rows))?;
        }
        Ok(())
    }

    fn joins_result_sets(&self) -> bool {
        use OutputFormat::*;
        matches!(self.format, JsonUnicode | JsonBase64 | Csv | Tsv)
    }

    fn is_closed(&self) -> bool {
        self.reader_left
    }
}

impl<'a> Destination<'a> {
    pub fn new(handle: Option<Handle>, link: &'a Link) -> Self {
        Self { link, pipe: link.trusted(handle).and_then(|handle| handle.open_for_writing()), reader_left: false }
    }

    /// Whether a write goes to the client's pipe, rather than to the client.
    pub fn is_direct(&self) -> bool {
        self.pipe.is_some()
    }

    pub fn reader_left(&self) -> bool {
        self.reader_left
    }

    /// Notices a pipe that was closed, without writing to it.
    pub fn check_open(&mut self) -> io::Result<()> {
        self.reader_left |= self.pipe.as_ref().is_some_and(PipeEnd::has_no_reader);
        if self.reader_left { Err(io::ErrorKind::BrokenPipe.into()) } else { Ok(()) }
    }
}

impl Write for Destination<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let Some(pipe) = &mut self.pipe else {
            let piece = &bytes[..bytes.len().min(PIECE_BYTES)];
            self.link.send(Reply::Output(Bytes::copy_from_slice(piece)))?;
            return Ok(piece.len());
        };
        loop {
            match pipe.write(bytes) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => self.link.cancel.check()?,
                written => {
                    return written.inspect_err(|error| self.reader_left = error.kind() == io::ErrorKind::BrokenPipe);
                }
            }
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
