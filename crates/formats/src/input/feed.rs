//! All the inputs as one sequence of pieces. One input is open at a time.

use super::chunker::{Chunker, Pool};
use super::decode::{Opened, as_utf8};
use super::ledger::{Failure, Outcome};
use super::parquet::{self, Slice};
use super::path_values::PathValues;
use super::records::Records;
use super::text_input::TextInput;
use super::{Input, InputFormat, Target, Task};
use arrow::array::ArrayRef;
use std::sync::Arc;
use weir_types::Result;

/// A file is not cut finer than this to give every thread a share.
const SMALLEST_SHARE_BYTES: usize = 1 << 20;

/// Takes arrays with their indexes in the target, and the rows to leave out. Returns how many rows remain.
pub(super) type Deliver<'a> = &'a mut dyn FnMut(Vec<(usize, ArrayRef)>, &[usize]) -> Result<u64>;

pub(super) struct Piece {
    /// The position among all pieces.
    pub index: u64,
    pub input: Arc<str>,
    pub starts_input: bool,
    /// Lines between the previous piece and this one.
    pub skipped_lines: u64,
    pub title_lines: u64,
    /// How much of a chunk it is, for joining small pieces.
    pub weight_bytes: usize,
    body: Result<Body, Failure>,
}

enum Body {
    Text(Records),
    Parquet(Slice),
}

impl Piece {
    pub fn survey(&self, task: &Task, max_rows: u64, outcome: &mut Outcome) -> Result<(), Failure> {
        match self.body.as_ref().map_err(Failure::clone)? {
            Body::Text(records) => records.survey(task, max_rows, outcome),
            Body::Parquet(slice) => slice.survey(task, outcome)?,
        }
        PathValues::of(&self.input, task).add_shapes(&mut outcome.shapes);
        Ok(())
    }

    pub fn load(&self, task: &Task, target: &Target, outcome: &mut Outcome, deliver: Deliver) -> Result<(), Failure> {
        let from_path = PathValues::of(&self.input, task);
        let own = &from_path.relaxed(target);
        let deliver: Deliver = &mut |mut arrays, dropped| {
            from_path.fill(target, &mut arrays)?;
            deliver(arrays, dropped)
        };
        match self.body.as_ref().map_err(Failure::clone)? {
            Body::Text(records) => records.load(task, own, outcome, deliver),
            Body::Parquet(slice) => slice.load(task, own, outcome, deliver),
        }
    }
}

pub(super) enum Step {
    Piece(Piece),
    /// Nothing is ready yet.
    Idle,
    End,
}

pub(super) type Inputs<'a> = &'a mut (dyn Iterator<Item = Result<Input>> + Send);

pub(super) struct Feed<'a> {
    task: &'a Task<'a>,
    /// `None` after the last input, or a failure.
    inputs: Option<Inputs<'a>>,
    open: Option<Open<'a>>,
    name: Arc<str>,
    starts_input: bool,
    pool: Pool,
    pub pieces: u64,
}

enum Open<'a> {
    Text(Box<TextInput<'a>>),
    Parquet(std::vec::IntoIter<Slice>),
}

impl<'a> Feed<'a> {
    pub fn new(task: &'a Task<'a>, inputs: Inputs<'a>) -> Self {
        Self {
            task,
            inputs: Some(inputs),
            open: None,
            name: "".into(),
            starts_input: true,
            pool: Pool::default(),
            pieces: 0,
        }
    }

    /// With `flush`, nothing is read, and whole records that are waiting for their chunk to fill become a piece.
    pub fn next(&mut self, flush: bool) -> Step {
        let (mut skipped_lines, mut title_lines, mut weight_bytes) = (0, 0, usize::MAX);
        let body = loop {
            match &mut self.open {
                Some(Open::Text(text)) => {
                    let records = text.next(self.task, flush).transpose();
                    let is_done = text.is_done();
                    if records.is_some() {
                        (skipped_lines, title_lines) =
                            (std::mem::take(&mut text.skipped_lines), std::mem::take(&mut text.title_lines));
                    }
                    self.open.take_if(|_| is_done);
                    match records {
                        Some(Ok(records)) => {
                            weight_bytes = if is_done { records.len() } else { usize::MAX };
                            break Ok(Body::Text(records));
                        }
                        Some(Err(error)) => break Err(Failure::at_next_line(error)),
                        None if is_done => {}
                        None => return Step::Idle,
                    }
                }
                _ if flush => return Step::Idle,
                Some(Open::Parquet(slices)) => match slices.next() {
                    Some(slice) => {
                        weight_bytes = slice.weight_bytes;
                        break Ok(Body::Parquet(slice));
                    }
                    None => self.open = None,
                },
                None => match self.inputs.as_mut().and_then(|inputs| inputs.next()) {
                    Some(Ok(input)) => match self.open(input) {
                        Ok(open) => self.open = Some(open),
                        Err(error) => break Err(Failure::in_input(error)),
                    },
                    Some(Err(error)) => break Err(error.into()),
                    None => {
                        self.inputs = None;
                        return Step::End;
                    }
                },
            }
        };
        if body.is_err() {
            (self.inputs, self.open) = (None, None);
        }
        self.pieces += 1;
        let (index, input, starts_input) = (self.pieces - 1, self.name.clone(), std::mem::take(&mut self.starts_input));
        Step::Piece(Piece { index, input, starts_input, skipped_lines, title_lines, weight_bytes, body })
    }

    fn open(&mut self, Input { name, source }: Input) -> Result<Open<'a>> {
        (self.name, self.starts_input) = (name.into(), true);
        let (task, opened) = (self.task, Opened::new(source)?);
        if task.options.format == InputFormat::Parquet {
            return Ok(Open::Parquet(parquet::slices(opened, task)?.into_iter()));
        }
        let share = opened.plain_file().map(|file| file.size().div_ceil(task.context.threads as u64) as usize + 4096);
        let chunk_bytes = task.context.chunk_bytes.min(share.unwrap_or(usize::MAX).max(SMALLEST_SHARE_BYTES));
        let reader = as_utf8(opened.decompressed(task.context.progress), task.options.named_encoding()?);
        Ok(Open::Text(Box::new(TextInput::new(Chunker::new(reader, chunk_bytes, &self.pool), task))))
    }
}
