//! One transfer's turns: take chunks of its backlog, make and stage their rows on every core, and commit in order.

use super::DEFAULT_BATCH_BYTES;
use super::backlog::{Backlog, Chunk};
use super::program::{Output, Program, TableRows, is_unchanged};
use crate::catalog::key_positions;
use crate::topics::micros_now;
use crate::{Session, threads};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;
use weir_store::{Durability, Loader, Table, Transaction, Transfer, TransferFailure, TransferId, WriteMode};
use weir_types::{Error, ErrorKind, Result, error};

/// Fewer messages than this are not worth more threads.
const FEW_MESSAGES: u64 = 1024;
/// A larger chunk's rows are staged as an import's are.
const BULK_BYTES: usize = 256 << 10;
/// What even an empty message costs in memory, with its row.
const MIN_MESSAGE_BYTES: usize = 32;
/// A batch ends early rather than keep more than this in memory.
const MAX_HELD_BYTES: usize = 16 << 20;
/// A window that has grown to this many messages is no limit any more.
const WIDEST_WINDOW: usize = 1 << 16;
/// How far a transfer that batches looks into its backlog, at least.
const COUNTED_BYTES: usize = 256 << 20;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Next {
    /// When the topic or the transfer changes.
    WhenWoken,
    Again,
    After(Duration),
}

pub struct Runner {
    id: TransferId,
    program: Option<Arc<Program>>,
    rounds: usize,
    /// A table may refuse rows without saying whose. Turns then take only so many messages: half as many after
    /// a refusal, and twice as many after a commit, until the message is refused alone.
    window: Option<usize>,
    waiting: Option<Waiting>,
    pub unsynced: Option<Durability>,
}

/// The messages that a transfer with a FLUSH_INTERVAL has seen, and left for later.
struct Waiting {
    since_micros: i64,
    /// For each partition, the offset up to which `bytes` counts.
    counted: Vec<u64>,
    bytes: usize,
}

/// A chunk that is ready to commit. It keeps neither its messages nor the rows that are staged.
struct Prepared {
    messages: usize,
    /// How the consumer moves, as (partition, from, to).
    moves: Vec<(u32, u64, u64)>,
    writes: Vec<Write>,
    held_bytes: usize,
    dead_letters: u64,
    stop: Option<TransferFailure>,
}

enum Write {
    Staged(Arc<Table>, Box<Loader>),
    Held(TableRows),
}

impl Prepared {
    fn new(chunk: &Chunk, output: Output, write: impl Fn(TableRows) -> Result<Write>) -> Result<Self> {
        let moves = chunk.moves(output.stop.as_ref().map_or(chunk.messages, |(index, _)| *index));
        let stop = output.stop.map(|(index, cause)| {
            let (batch, at) = chunk.locate(index);
            TransferFailure { message: cause.message, at: Some((batch.partition, batch.offset + at as u64)) }
        });
        let writes = output.tables.into_iter().map(write).collect::<Result<Vec<_>>>()?;
        let held_bytes = if writes.iter().any(|write| matches!(write, Write::Held(_))) { weight(chunk) } else { 0 };
        Ok(Self { messages: chunk.messages, moves, writes, held_bytes, dead_letters: output.dead_letters, stop })
    }
}

fn weight(chunk: &Chunk) -> usize {
    chunk.bytes.max(chunk.messages * MIN_MESSAGE_BYTES)
}

/// Whether the same messages would fail in the same way again.
fn is_about_data(error: &Error) -> bool {
    use ErrorKind::*;
    matches!(error.kind, BadRequest | Query | Scheme | Precondition | Unsupported)
}

/// The cause is left out, since it may quote a message.
fn log_stop(transfer: &Transfer) {
    tracing::error!(transfer = transfer.path, "a transfer has stopped; `weir status` says why");
}

fn write_mode(table: &Table) -> WriteMode {
    if key_positions(table).is_empty() { WriteMode::Insert } else { WriteMode::Replace }
}

impl Runner {
    pub fn new(transfer: &Transfer) -> Self {
        Self { id: transfer.id, program: None, rounds: 0, window: None, waiting: None, unsynced: None }
    }

    /// An error is one that time may cure, such as a full disk. Any other stops the transfer.
    pub fn turn(&mut self, session: &Session<'_>, must_yield: &(dyn Fn() -> bool + Sync)) -> Result<Next> {
        let mut transaction = session.begin();
        let Some(transfer) = self.active(&mut transaction)? else { return Ok(Next::WhenWoken) };
        let runner = transaction.accounts().runner_of(&transfer.path);
        let as_owner = session.engine.unattended_session(session.cancel.clone(), runner);
        drop(transaction);
        match self.take_backlog(&as_owner, as_owner.begin(), &transfer, must_yield) {
            Err(error) if error.kind == ErrorKind::Unauthorized => {
                self.fail(session, &transfer, error.context("a transfer runs with its owner's rights"))
            }
            Err(error) if error.kind == ErrorKind::Aborted => Ok(Next::Again),
            Err(error) if is_about_data(&error) || matches!(error.kind, ErrorKind::Damaged | ErrorKind::Internal) => {
                self.fail(session, &transfer, error)
            }
            outcome => outcome,
        }
    }

    pub fn stop(&mut self, session: &Session<'_>, cause: Error) -> Result<Next> {
        let transfer = self.active(&mut session.begin())?;
        transfer.map_or(Ok(Next::WhenWoken), |transfer| self.fail(session, &transfer, cause))
    }

    fn active(&self, transaction: &mut Transaction) -> Result<Option<Arc<Transfer>>> {
        let transfer = transaction.transfer_by_id(self.id).filter(|transfer| !transfer.is_paused);
        let Some(transfer) = transfer else { return Ok(None) };
        Ok(transaction.transfer_status(self.id)?.failure.is_none().then_some(transfer))
    }

    /// Stops the transfer for a cause that is no message's.
    fn fail(&mut self, session: &Session<'_>, transfer: &Transfer, cause: Error) -> Result<Next> {
        let mut transaction = session.begin();
        let failed = transaction.fail_transfer(transfer, TransferFailure { message: cause.message, at: None });
        match failed.and_then(|()| transaction.commit()) {
            Err(error) if error.kind == ErrorKind::Aborted => return Ok(Next::Again),
            committed => self.unsynced = Some(committed?),
        }
        log_stop(transfer);
        Ok(Next::WhenWoken)
    }

    fn take_backlog(
        &mut self,
        session: &Session<'_>,
        transaction: Transaction,
        transfer: &Transfer,
        must_yield: &(dyn Fn() -> bool + Sync),
    ) -> Result<Next> {
        self.rounds += 1;
        let mut backlog = Backlog::new(transaction.topic_reader(transfer.source)?, &transfer.consumer, self.rounds)?;
        let batch_bytes = transfer.batch_size_bytes.unwrap_or(DEFAULT_BATCH_BYTES) as usize;
        if backlog.messages() == 0 {
            self.waiting = None;
            return Ok(Next::WhenWoken);
        }
        let mut due_bytes = match self.due_bytes(&backlog, transfer.flush_interval, batch_bytes)? {
            Ok(bytes) => bytes,
            Err(time) => return Ok(Next::After(time)),
        };
        self.program.take_if(|program| !program.is_current(&transaction, transfer));
        let program = match &self.program {
            Some(program) => program.clone(),
            None => self.program.insert(Program::new(&transaction, transfer)?.into()).clone(),
        };
        drop(transaction);

        let (engine, window) = (session.engine, self.window.unwrap_or(usize::MAX));
        let is_small = backlog.messages().min(window as u64) <= FEW_MESSAGES;
        let share = engine.memory.import_share(if is_small { 1 } else { engine.cores + 1 });
        let (mut messages_left, mut batch_left, refused) = (window, batch_bytes, AtomicUsize::new(0));
        let (mut batch, mut alone) = (Vec::new(), None);
        let note_refusal = |messages: usize, error: Error| {
            refused.fetch_max(if is_about_data(&error) { messages } else { 0 }, Relaxed);
            error
        };
        // Gives each chunk, and whether it is the last of its batch.
        let take = |_: &_| {
            session.cancel.check()?;
            if batch_left == batch_bytes && (due_bytes == 0 || must_yield()) {
                return Ok(None);
            }
            let most_messages = messages_left.min(share.chunk_bytes / MIN_MESSAGE_BYTES);
            let Some(chunk) = backlog.take(batch_left.min(share.chunk_bytes), most_messages)? else { return Ok(None) };
            // Empty messages must fill a batch too.
            batch_left = batch_left.saturating_sub(chunk.bytes.max(chunk.messages));
            messages_left -= chunk.messages;
            // What is left of a batch may be too little for the next message, or for a segment of its own.
            let ends_batch = batch_left < batch_bytes.min(share.chunk_bytes) / 2
                || messages_left.min(backlog.messages() as usize) == 0;
            if ends_batch {
                (batch_left, due_bytes) = (batch_bytes, due_bytes.saturating_sub(batch_bytes));
            }
            alone = (window == 1).then(|| chunk.clone());
            Ok(Some((chunk, ends_batch)))
        };
        let prepare = |(chunk, ends_batch): (Chunk, bool)| {
            let messages = chunk.messages;
            Ok((prepare(session, &program, chunk).map_err(|error| note_refusal(messages, error))?, ends_batch))
        };
        let finish = |(prepared, ends_batch): (Prepared, bool)| {
            let stops = prepared.stop.is_some();
            batch.push(prepared);
            if ends_batch || stops || batch.iter().map(|prepared| prepared.held_bytes).sum::<usize>() > MAX_HELD_BYTES {
                let messages = batch.iter().map(|prepared| prepared.messages).sum();
                let committed = commit(session, &program, std::mem::take(&mut batch));
                self.unsynced = Some(committed.map_err(|error| note_refusal(messages, error))?);
                engine.transfers.turns.send_replace(());
            }
            if stops {
                log_stop(transfer);
                return Err(error!(Aborted, "the transfer has stopped"));
            }
            Ok(())
        };
        let outcome = threads(share.threads).run(take, prepare, finish, Ok);

        match (outcome, refused.into_inner(), alone) {
            (Ok(()), ..) => self.window = self.window.map(|window| 2 * window).filter(|&window| window < WIDEST_WINDOW),
            (Err(error), 1.., Some(chunk)) if is_about_data(&error) => {
                let output = program.reject(&chunk, vec![(0, error)])?;
                let rejected = Prepared::new(&chunk, output, |rows| Ok(Write::Held(rows)))?;
                self.unsynced = Some(commit(session, &program, vec![rejected])?);
            }
            (Err(error), messages @ 1.., _) if is_about_data(&error) => {
                self.window = Some(messages.min(window).div_ceil(2))
            }
            (Err(error), ..) => return Err(error),
        }
        let is_done = backlog.messages() == 0 && window == usize::MAX && self.window.is_none();
        Ok(if is_done { Next::WhenWoken } else { Next::Again })
    }

    /// How much to take now, in whole batches, or else how long the messages may still wait.
    fn due_bytes(
        &mut self,
        backlog: &Backlog,
        interval: Option<Duration>,
        batch_bytes: usize,
    ) -> Result<Result<usize, Duration>> {
        let Some(interval) = interval.filter(|_| self.window.is_none()) else { return Ok(Ok(usize::MAX)) };
        let mut waiting = match self.waiting.take() {
            Some(waiting) => waiting,
            // The clock may have been set back since.
            None => {
                Waiting { since_micros: backlog.oldest_write_time()?.min(micros_now()), counted: Vec::new(), bytes: 0 }
            }
        };
        let waited = Duration::from_micros(micros_now().abs_diff(waiting.since_micros));
        if waited >= interval {
            return Ok(Ok(usize::MAX));
        }
        waiting.bytes += backlog.count_bytes(&mut waiting.counted, batch_bytes.max(COUNTED_BYTES))?;
        if waiting.bytes >= batch_bytes {
            return Ok(Ok(waiting.bytes - waiting.bytes % batch_bytes));
        }
        self.waiting = Some(waiting);
        Ok(Err(interval - waited))
    }
}

fn prepare(session: &Session<'_>, program: &Program, chunk: Chunk) -> Result<Prepared> {
    let transaction = session.begin();
    let output = program.apply(&transaction, &chunk, &session.cancel)?;
    Prepared::new(&chunk, output, |own| {
        if weight(&chunk) < BULK_BYTES || program.draws_serials() || !is_unchanged(&transaction, &own.table) {
            return Ok(Write::Held(own));
        }
        let loader = transaction.loader(own.table.id, write_mode(&own.table))?;
        loader.stage(0, &own.columns, &own.rows).map(|()| Write::Staged(own.table, loader.into()))
    })
}

/// Rows, dead letters, offsets and any failure: all or none.
fn commit(session: &Session<'_>, program: &Program, batch: Vec<Prepared>) -> Result<Durability> {
    let (transfer, mut transaction) = (&program.transfer, session.begin());
    transaction.advance_transfer(transfer, batch.iter().map(|prepared| prepared.dead_letters).sum())?;
    let mut moves = std::collections::BTreeMap::new();
    for prepared in batch {
        for write in prepared.writes {
            let (Write::Staged(table, _) | Write::Held(TableRows { table, .. })) = &write;
            if !is_unchanged(&transaction, table) {
                return Err(error!(Aborted, "table `{}` was altered", table.path));
            }
            match write {
                Write::Staged(_, loader) => transaction.finish_load(*loader)?,
                Write::Held(own) => transaction.write(own.table.id, write_mode(&own.table), &own.columns, &own.rows)?,
            }
        }
        for (partition, from, to) in prepared.moves {
            moves.entry(partition).or_insert((from, to)).1 = to;
        }
        prepared.stop.map_or(Ok(()), |failure| transaction.fail_transfer(transfer, failure))?;
    }
    for (partition, (from, to)) in moves {
        transaction.commit_offset(transfer.source, &transfer.consumer, partition, from, to)?;
    }
    transaction.commit()
}
