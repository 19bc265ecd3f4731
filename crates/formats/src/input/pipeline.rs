//! One pass over the inputs, on every thread.
//!
//! There is no reader thread and no queue. Each thread reads its own chunk while it holds the feed, then works on
//! it alone, so memory is one chunk for each thread and a slow sink slows the reading.

use super::feed::{Feed, Inputs, Piece, Step};
use super::ledger::{Failure, Ledger, Outcome, Totals};
use super::shape::Shapes;
use super::{InputFormat, Sink, Target, Task};
use arrow::array::{ArrayRef, BooleanArray, RecordBatch};
use arrow::buffer::NullBuffer;
use arrow::compute::{concat_batches, filter_record_batch};
use parking_lot::{Condvar, Mutex};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};
use weir_types::{Column, Result, YqlType, arrow_schema, error};

/// With no commit interval, how long records of a slow stream wait for their chunk to fill.
const PATIENCE: Duration = Duration::from_secs(5);
const MAX_PIECES_JOINED: usize = 1024;
/// An ordinal is the index of a piece, then this many bits for the index of a batch within it.
const BATCH_BITS: u32 = 28;

#[derive(Clone, Copy)]
pub(super) enum Goal<'a> {
    Load(&'a Target),
    /// Survey every piece, and load for as long as the columns of the first hold.
    Infer,
}

struct Pass<'a> {
    task: &'a Task<'a>,
    goal: Goal<'a>,
    sink: &'a dyn Sink,
    intake: Mutex<Intake<'a>>,
    ledger: Mutex<Ledger<'a>>,
    settled: Condvar,
    /// When inferring, the shapes of the first piece and their columns.
    first: OnceLock<(Shapes, Target)>,
    is_outgrown: AtomicBool,
}

struct Intake<'a> {
    feed: Feed<'a>,
    /// When the wait for the next flush began.
    since: Instant,
    /// How many pieces the last checkpoint covered.
    committed: u64,
}

pub(super) fn run<'a>(task: &'a Task<'a>, inputs: Inputs<'a>, goal: Goal<'a>, sink: &'a dyn Sink) -> Result<Totals> {
    let progress = task.context.progress;
    progress.bytes.store(0, Relaxed);
    progress.rows.store(0, Relaxed);
    let pass = Pass {
        task,
        goal,
        sink,
        intake: Mutex::new(Intake { feed: Feed::new(task, inputs), since: Instant::now(), committed: 0 }),
        ledger: Mutex::new(Ledger::new(task.options)),
        settled: Condvar::new(),
        first: OnceLock::new(),
        is_outgrown: AtomicBool::new(false),
    };
    std::thread::scope(|scope| {
        for _ in 1..task.context.threads {
            // If the system has no thread to spare, the others do the work.
            _ = std::thread::Builder::new().name("import".into()).spawn_scoped(scope, || pass.work());
        }
        pass.work();
    });
    let mut totals = pass.ledger.into_inner().close()?;
    // Each piece may fit the first one's columns while all of them together do not.
    if let Some((_, target)) = pass.first.get() {
        totals.is_loaded &= totals.shapes.target(task.key).as_ref() == Ok(target);
    }
    totals.summary.bytes = progress.bytes.load(Relaxed);
    Ok(totals)
}

impl Pass<'_> {
    fn work(&self) {
        let turns = || {
            while self.take_turn()? {}
            Ok(())
        };
        let result = catch_unwind(AssertUnwindSafe(turns))
            .unwrap_or_else(|_| Err(error!(Internal, "an import thread panicked")));
        if let Err(error) = result {
            self.ledger.lock().fail(error);
            self.settled.notify_all();
        }
    }

    /// Takes a chunk's worth of pieces and deals with them. Returns whether there may be more.
    fn take_turn(&self) -> Result<bool> {
        let interval = self.task.options.commit_interval;
        let mut intake = self.intake.lock();
        let (mut pieces, mut weight_bytes) = (Vec::new(), 0usize);
        let mut flush = false;
        loop {
            self.task.check_cancelled()?;
            self.ledger.lock().check()?;
            let step = intake.feed.next(flush);
            let (has_ended, is_idle) = (matches!(step, Step::End), matches!(step, Step::Idle));
            if let Step::Piece(piece) = step {
                if let (Goal::Infer, 0) = (self.goal, piece.index) {
                    self.start(&piece)?;
                }
                weight_bytes = weight_bytes.saturating_add(piece.weight_bytes);
                pieces.push(piece);
            }
            if flush && interval.is_some() {
                // Holding the feed keeps later pieces from being delivered before the checkpoint.
                self.process(pieces)?;
                self.checkpoint(&mut intake)?;
                return Ok(true);
            }
            if flush || interval.is_none() && !is_idle {
                intake.since = Instant::now();
            }
            flush = !has_ended && intake.since.elapsed() >= interval.unwrap_or(PATIENCE);
            let is_enough = weight_bytes >= self.task.context.chunk_bytes / 2 || pieces.len() >= MAX_PIECES_JOINED;
            if has_ended || !flush && !pieces.is_empty() && (is_idle || is_enough) {
                drop(intake);
                self.process(pieces)?;
                return Ok(!has_ended);
            }
        }
    }

    fn checkpoint(&self, intake: &mut Intake) -> Result<()> {
        let mut ledger = self.ledger.lock();
        self.settled.wait_while(&mut ledger, |ledger| ledger.settled < intake.feed.pieces && ledger.check().is_ok());
        ledger.check()?;
        drop(ledger);
        if std::mem::replace(&mut intake.committed, intake.feed.pieces) < intake.feed.pieces {
            self.sink.checkpoint()?;
        }
        intake.since = Instant::now();
        Ok(())
    }

    /// Chooses the columns to begin with. If the first piece gives none, later ones may.
    fn start(&self, piece: &Piece) -> Result<()> {
        let key = self.task.key;
        let mut outcome = Outcome::new(piece);
        if let (Ok(()), Ok(target)) = (piece.survey(self.task, u64::MAX, &mut outcome), outcome.shapes.target(key)) {
            self.sink.start(&target)?;
            self.first.get_or_init(|| (outcome.shapes, target));
        }
        Ok(())
    }

    fn process(&self, pieces: Vec<Piece>) -> Result<()> {
        let mut batches = Batches {
            task: self.task,
            sink: self.sink,
            is_joining: pieces.len() > 1,
            held: Vec::new(),
            ordinal: 0,
            columns: Vec::new(),
            null_key: None,
            has_null_row: false,
        };
        let mut outcomes = Vec::new();
        for piece in pieces {
            let mut outcome = Outcome::new(&piece);
            outcome.failure = self.process_piece(&piece, &mut outcome, &mut batches).err();
            outcomes.push(outcome);
        }
        if let (Err(error), Some(last)) = (batches.flush(), outcomes.last_mut()) {
            last.failure.get_or_insert(error.into());
        }
        let mut ledger = self.ledger.lock();
        outcomes.into_iter().for_each(|outcome| ledger.enter(outcome, &|record| self.sink.reject(record)));
        self.settled.notify_all();
        let (settled, has_failed) = (ledger.settled, ledger.check().is_err());
        drop(ledger);
        if has_failed { Ok(()) } else { self.sink.reach(settled << BATCH_BITS) }
    }

    fn process_piece(&self, piece: &Piece, outcome: &mut Outcome, batches: &mut Batches) -> Result<(), Failure> {
        let target = match (self.goal, self.first.get()) {
            (Goal::Load(target), _) => target,
            (Goal::Infer, Some((shapes, target))) if piece.index == 0 => {
                outcome.shapes = shapes.clone();
                target
            }
            (Goal::Infer, first) => {
                let mut surveyed = Outcome::new(piece);
                piece.survey(self.task, u64::MAX, &mut surveyed)?;
                let still_fits = first.filter(|(shapes, target)| {
                    let mut shapes = shapes.clone();
                    shapes.merge(&surveyed.shapes);
                    shapes.target(self.task.key).as_ref() == Ok(target) && !self.is_outgrown.load(Relaxed)
                });
                let Some((_, target)) = still_fits else {
                    self.is_outgrown.store(true, Relaxed);
                    *outcome = surveyed;
                    outcome.is_put_off = true;
                    return Ok(());
                };
                outcome.shapes = surveyed.shapes;
                target
            }
        };
        let mut ordinal = piece.index << BATCH_BITS;
        piece.load(self.task, target, outcome, &mut |arrays, dropped| {
            ordinal += 1;
            batches.add(ordinal, target, arrays, dropped)
        })?;
        if std::mem::take(&mut batches.has_null_row) && batches.null_key.is_none() {
            outcome.notes.push("some rows have no value in any column, and are stored as rows of NULLs".into());
        }
        outcome.notes.extend(batches.null_key.take().map(|index| {
            let name = &target.columns[index].name;
            format!("the key column `{name}` is NULL in some rows; NULL is a key like any other, whose last row wins")
        }));
        Ok(())
    }
}

/// Hands batches to the sink, joining those of small pieces so that many small files make few large writes.
struct Batches<'a> {
    task: &'a Task<'a>,
    sink: &'a dyn Sink,
    is_joining: bool,
    held: Vec<RecordBatch>,
    /// Of the first batch held.
    ordinal: u64,
    columns: Vec<usize>,
    /// A column of the key that has had a NULL.
    null_key: Option<usize>,
    /// A spreadsheet writes an empty row as nothing but delimiters.
    has_null_row: bool,
}

fn has_null_row(columns: &[ArrayRef]) -> bool {
    let validities = || columns.iter().map(|array| array.logical_nulls().map(NullBuffer::into_inner));
    columns.len() > 1
        && columns.iter().all(|array| array.logical_null_count() > 0)
        && validities().flatten().reduce(|any, own| &any | &own).is_some_and(|any| any.count_set_bits() < any.len())
}

impl Batches<'_> {
    fn add(
        &mut self,
        ordinal: u64,
        target: &Target,
        mut arrays: Vec<(usize, ArrayRef)>,
        dropped: &[usize],
    ) -> Result<u64> {
        self.task.check_cancelled()?;
        arrays.sort_by_key(|(index, _)| *index);
        let (columns, arrays): (Vec<_>, _) = arrays.into_iter().unzip();
        let is_missing = Column::new("", YqlType::Bool);
        let schema = arrow_schema(columns.iter().map(|&index| target.columns.get(index).unwrap_or(&is_missing)));
        let mut batch = RecordBatch::try_new(schema, arrays)?;
        if !dropped.is_empty() {
            let mut kept = vec![true; batch.num_rows()];
            dropped.iter().for_each(|&row| kept[row] = false);
            batch = filter_record_batch(&batch, &BooleanArray::from(kept))?;
        }
        let rows = batch.num_rows();
        if rows == 0 {
            return Ok(0);
        }
        let has_nulls = |index| columns.binary_search(index).is_ok_and(|at| batch.column(at).null_count() > 0);
        self.null_key = self.null_key.or(target.required.iter().find(|index| has_nulls(index)).copied());
        self.has_null_row |= self.task.options.format != InputFormat::Parquet && has_null_row(batch.columns());
        let held_rows: usize = self.held.iter().map(RecordBatch::num_rows).sum();
        if columns != self.columns || (held_rows + rows) * columns.len() * size_of::<u128>() > self.task.batch_bytes() {
            self.flush()?;
        }
        if self.held.is_empty() {
            (self.ordinal, self.columns) = (ordinal, columns);
        }
        self.held.push(batch);
        if !self.is_joining {
            self.flush()?;
        }
        Ok(rows as u64)
    }

    fn flush(&mut self) -> Result<()> {
        let batch = match &std::mem::take(&mut self.held)[..] {
            [] => return Ok(()),
            [only] => only.clone(),
            several => concat_batches(several[0].schema_ref(), several)?,
        };
        let rows = batch.num_rows() as u64;
        self.sink.write(self.ordinal, &self.columns, batch)?;
        self.task.context.progress.rows.fetch_add(rows, Relaxed);
        Ok(())
    }
}
