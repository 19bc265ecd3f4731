//! One CSV or JSON input, cut into pieces of whole records.

use super::chunker::Chunker;
use super::csv::{Head, Layout, find_newline};
use super::json::{Documents, Framing};
use super::records::{Records, Syntax};
use super::{InputFormat, MAX_RECORD_BYTES, Task};
use std::sync::Arc;
use weir_types::{Result, bail};

/// A header is not looked for beyond this, once a whole row has come.
const HEAD_BYTES: usize = 1 << 20;

pub(super) struct TextInput<'a> {
    chunker: Chunker<'a>,
    state: State,
    /// Lines dropped since the last piece.
    pub skipped_lines: u64,
    /// Lines above the header that the user did not ask to skip.
    pub title_lines: u64,
    has_piece: bool,
}

enum State {
    Starting { rows_to_skip: u64 },
    Csv(Arc<Layout>),
    Json(Framing),
}

impl<'a> TextInput<'a> {
    pub fn new(chunker: Chunker<'a>, task: &Task) -> Self {
        let state = State::Starting { rows_to_skip: task.options.skip_rows };
        Self { chunker, state, skipped_lines: 0, title_lines: 0, has_piece: false }
    }

    /// Whether the last piece has been taken.
    pub fn is_done(&self) -> bool {
        let is_in_array = matches!(self.state, State::Json(Framing::Documents(place)) if place != Documents::Outside);
        self.chunker.ending == Some(Ok(())) && self.chunker.pending().is_empty() && !is_in_array
    }

    /// Reads for a tick at most, and returns a piece if one is ready. With `flush`, it reads nothing and returns
    /// whatever whole records it has. An error is about the line after the last piece.
    pub fn next(&mut self, task: &Task, flush: bool) -> Result<Option<Records>> {
        if !flush {
            self.chunker.fill();
        }
        let (is_full, has_ended) = (self.chunker.is_full(), self.chunker.ending.is_some());
        if !(flush || is_full || has_ended) {
            return Ok(None);
        }
        let pending_bytes = self.chunker.pending().len();
        if let State::Starting { rows_to_skip } = self.state {
            let has_head = has_ended || pending_bytes >= HEAD_BYTES;
            // A flush settles for less, but not half a CRLF, and not when a second pass must find the same columns.
            let is_all = has_head || flush && task.table.is_some() && !self.chunker.pending().ends_with(b"\r");
            match task.options.format {
                InputFormat::Json => {
                    let framing = Framing::detect(self.chunker.pending(), has_head);
                    framing.into_iter().for_each(|framing| self.state = State::Json(framing));
                }
                _ => self.start_csv(task, rows_to_skip, is_all)?,
            }
        }
        if let Some(records) = self.cut()? {
            return Ok(Some(records));
        }
        let is_stuck = self.chunker.pending().len() >= pending_bytes;
        match self.chunker.ending.clone() {
            Some(Err(error)) => Err(error),
            Some(Ok(())) if self.is_done() => Ok(None),
            Some(Ok(())) if task.options.format == InputFormat::Json => bail!(BadRequest, "the JSON is cut off"),
            Some(Ok(())) => bail!(BadRequest, "the input ends inside a quoted field{}", escapes_hint(task)),
            None if is_full && is_stuck && !self.chunker.grow() => {
                let hint = if task.options.format == InputFormat::Json { "" } else { "; is a quote left open?" };
                bail!(BadRequest, "the record is longer than the limit of {} MB{hint}", MAX_RECORD_BYTES >> 20)
            }
            None => Ok(None),
        }
    }

    fn start_csv(&mut self, task: &Task, mut rows_to_skip: u64, is_all: bool) -> Result<()> {
        let Some(newline) = find_newline(self.chunker.pending(), is_all) else { return Ok(()) };
        self.chunker.end_line(newline);
        let head = Head { bytes: self.chunker.pending(), is_all, newline, options: task.options };
        let (mut skipped, mut cells) = (0, Vec::new());
        while rows_to_skip > 0
            && let Some(end) = head.dialect().split_record(head.bytes, skipped, &mut cells)
        {
            cells.clear();
            (skipped, rows_to_skip) = (end + 1, rows_to_skip - 1);
        }
        let lines = |bytes: &[u8]| memchr::memchr_iter(newline, bytes).count() as u64;
        let rest = Head { bytes: &head.bytes[skipped..], ..head };
        self.skipped_lines += lines(&head.bytes[..skipped]);
        self.state = State::Starting { rows_to_skip };
        if let Some(layout) = if rows_to_skip == 0 { rest.layout(task)? } else { None } {
            let title = &rest.bytes[..layout.title_bytes];
            self.title_lines = if title.trim_ascii().is_empty() { 0 } else { lines(title) };
            self.skipped_lines += lines(&rest.bytes[..layout.head_bytes]);
            skipped += layout.head_bytes;
            self.state = State::Csv(Arc::new(layout));
        } else if self.chunker.ending.is_some() && rest.bytes.trim_ascii().is_empty() {
            skipped = head.bytes.len();
        }
        self.chunker.discard(skipped);
        Ok(())
    }

    fn cut(&mut self) -> Result<Option<Records>> {
        let (len, syntax) = match &mut self.state {
            State::Starting { .. } => return Ok(None),
            State::Csv(layout) => {
                self.chunker.end_line(layout.dialect.newline);
                (layout.dialect.complete_records(self.chunker.pending()), Syntax::Csv(layout.clone()))
            }
            State::Json(Framing::Lines) => {
                self.chunker.end_line(b'\n');
                (memchr::memrchr(b'\n', self.chunker.pending()).map_or(0, |newline| newline + 1), Syntax::Json(None))
            }
            State::Json(Framing::Documents(documents)) => {
                let mut objects = Vec::new();
                (documents.frame(self.chunker.pending(), &mut objects)?, Syntax::Json(Some(objects)))
            }
        };
        // A header with no rows still gives a piece, so that its names are checked.
        if len == 0 && self.has_piece {
            return Ok(None);
        }
        let is_first = !std::mem::replace(&mut self.has_piece, true);
        Ok(Some(Records { data: self.chunker.cut(len), syntax, is_first }))
    }
}

fn escapes_hint(task: &Task) -> &'static str {
    let may_be_printed = !task.options.header && task.options.escapes.is_none();
    if may_be_printed { r#"; if it writes a quote as \", pass --escapes backslash"# } else { "" }
}
