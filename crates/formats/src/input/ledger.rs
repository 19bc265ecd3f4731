//! The results of pieces, gone through in input order whatever order they finish in.

use super::convert::Doubts;
use super::feed::Piece;
use super::shape::Shapes;
use super::{InputFormat, ReadOptions, Rejected, Summary};
use std::collections::BTreeMap;
use std::sync::Arc;
use weir_types::{Error, Result, bail, error};

const MAX_NOTES: usize = 10;

/// What came of one piece. Its lines are counted from 0, since a thread does not know what came before.
pub(super) struct Outcome {
    index: u64,
    input: Arc<str>,
    starts_input: bool,
    skipped_lines: u64,
    pub lines: u64,
    pub rows_stored: u64,
    pub bad: Vec<Bad>,
    /// It comes after the bad records.
    pub failure: Option<Failure>,
    pub notes: Vec<String>,
    pub doubts: Doubts,
    pub shapes: Shapes,
    /// The piece was only surveyed, because the inferred columns had turned out too narrow.
    pub is_put_off: bool,
}

pub(super) struct Bad {
    pub line: u64,
    pub reason: String,
    pub record: Vec<u8>,
}

/// An error that no budget covers, and what its message should point at.
#[derive(Clone)]
pub(super) struct Failure(Error, Place);

#[derive(Clone, Copy)]
enum Place {
    Nowhere,
    Input,
    /// The line before the piece.
    Header,
    /// The first line that the piece did not reach.
    NextLine,
}

impl Failure {
    pub fn in_input(error: Error) -> Self {
        Self(error, Place::Input)
    }

    pub fn in_header(error: Error, has_line: bool) -> Self {
        Self(error, if has_line { Place::Header } else { Place::Input })
    }

    pub fn at_next_line(error: Error) -> Self {
        Self(error, Place::NextLine)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self(error, Place::Nowhere)
    }
}

impl Outcome {
    pub fn new(piece: &Piece) -> Self {
        let title_note = match piece.title_lines {
            0 => None,
            1 => Some("skipped 1 line above the header".to_owned()),
            lines => Some(format!("skipped {lines} lines above the header")),
        };
        Self {
            index: piece.index,
            input: piece.input.clone(),
            starts_input: piece.starts_input,
            skipped_lines: piece.skipped_lines,
            lines: 0,
            rows_stored: 0,
            bad: Vec::new(),
            failure: None,
            notes: title_note.into_iter().collect(),
            doubts: Doubts::default(),
            shapes: Shapes::default(),
            is_put_off: false,
        }
    }

    /// Whether the read must fail, whatever the other pieces hold.
    pub fn is_over_budget(&self, options: &ReadOptions) -> bool {
        self.bad.len() as u64 > options.max_errors
    }
}

/// What came of one pass over the inputs.
pub(super) struct Totals {
    pub summary: Summary,
    pub shapes: Shapes,
    /// Whether the sink has every row.
    pub is_loaded: bool,
}

pub(super) struct Ledger<'a> {
    options: &'a ReadOptions,
    early: BTreeMap<u64, Outcome>,
    /// How many pieces have been gone through.
    pub settled: u64,
    /// The number of the next line of the current input.
    line: u64,
    doubts: Doubts,
    totals: Totals,
    failure: Option<Error>,
}

impl<'a> Ledger<'a> {
    pub fn new(options: &'a ReadOptions) -> Self {
        let totals = Totals { summary: Summary::default(), shapes: Shapes::default(), is_loaded: true };
        Self { options, early: BTreeMap::new(), settled: 0, line: 1, doubts: Doubts::default(), totals, failure: None }
    }

    pub fn enter(&mut self, outcome: Outcome, reject: &dyn Fn(&Rejected) -> Result<()>) {
        self.early.insert(outcome.index, outcome);
        while self.failure.is_none()
            && let Some(outcome) = self.early.remove(&self.settled)
        {
            self.failure = self.settle(outcome, reject).err();
            self.settled += 1;
        }
    }

    pub fn fail(&mut self, error: Error) {
        self.failure.get_or_insert(error);
    }

    pub fn check(&self) -> Result<()> {
        self.failure.clone().map_or(Ok(()), Err)
    }

    pub fn close(self) -> Result<Totals> {
        self.check().map(|()| self.totals)
    }

    fn settle(&mut self, mut outcome: Outcome, reject: &dyn Fn(&Rejected) -> Result<()>) -> Result<()> {
        let (input, max_errors) = (&*outcome.input, self.options.max_errors);
        let is_parquet = self.options.format == InputFormat::Parquet;
        let at = |line: u64| if is_parquet { format!("{input}: row {line}") } else { format!("{input}:{line}") };
        if outcome.starts_input {
            (self.line, self.doubts) = (1, Doubts::default());
        }
        let first_line = self.line + outcome.skipped_lines;
        self.line = first_line + outcome.lines;
        self.totals.shapes.merge(&outcome.shapes);
        self.totals.is_loaded &= !outcome.is_put_off;
        let summary = &mut self.totals.summary;
        summary.rows_stored += outcome.rows_stored;
        summary.rows_read += outcome.rows_stored;
        outcome.notes.extend(outcome.doubts.odd_count.clone().filter(|_| self.doubts.odd_count.is_none()));
        for note in outcome.notes.iter().map(|note| format!("{input}: {note}")) {
            if summary.notes.len() < MAX_NOTES && !summary.notes.contains(&note) {
                summary.notes.push(note);
            }
        }
        for Bad { line, reason, record } in outcome.bad {
            summary.rows_read += 1;
            summary.rows_rejected += 1;
            let rejected = Rejected { file: input.to_owned(), line: first_line + line, reason, record };
            reject(&rejected)?;
            let (place, reason) = (at(rejected.line), rejected.reason);
            match summary.rows_rejected {
                count if count <= max_errors => {}
                1 => bail!(BadRequest, "{place}: {reason}"),
                count => bail!(BadRequest, "{place}: {reason} (bad record {count}, and --max-errors is {max_errors})"),
            }
        }
        self.doubts.merge(outcome.doubts);
        match (outcome.failure, &self.doubts) {
            (Some(Failure(error, Place::Nowhere)), _) => Err(error),
            (Some(Failure(error, Place::Input)), _) => Err(error.context(input)),
            (Some(Failure(error, Place::Header)), _) => Err(error.context(at(first_line - 1))),
            (Some(Failure(error, Place::NextLine)), _) => Err(error.context(at(self.line))),
            (None, Doubts { could_be_thousands: true, decimal_comma: Some(number), .. })
                if self.options.decimal_separator.is_none() =>
            {
                Err(error!(
                    BadRequest,
                    "{input}: {number:?} has a decimal comma or points between thousands, so numbers like 1.234 in the \
                    same input are ambiguous; pass --decimal-separator , if their point marks thousands"
                ))
            }
            (None, _) => Ok(()),
        }
    }
}
