//! One transfer's turns: take chunks of its backlog, make and stage their rows on every core, and commit in order.

use super::DEFAULT_BATCH_BYTES;
use super::backlog::{Backlog, Chunk};
use super::batching::Batching;
use super::program::Program;
use super::writes::{Prepared, commit, prepare};
use crate::topics::micros_now;
use crate::{Session, threads};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;
use weir_store::{Durability, Transaction, Transfer, TransferFailure, TransferId};
use weir_types::{Error, ErrorKind, Result, error};

/// Fewer messages than this are not worth more threads.
const FEW_MESSAGES: u64 = 1024;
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

/// Whether the same messages would fail in the same way again.
fn is_about_data(error: &Error) -> bool {
    use ErrorKind::*;
    matches!(error.kind, BadRequest | Query | Scheme | Precondition | Unsupported)
}

/// The cause is left out, since it may quote a message.
fn log_stop(transfer: &Transfer) {
    tracing::error!(transfer = transfer.path, "a transfer has stopped; `weir status` says why");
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
        let due_bytes = match self.due_bytes(&backlog, transfer.flush_interval, batch_bytes)? {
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
        let mut batching =
            Batching { batch_bytes, chunk_bytes: share.chunk_bytes, due_bytes, messages_left: window, taken_bytes: 0 };
        let (mut batch, mut alone, refused) = (Vec::new(), None, AtomicUsize::new(0));
        let note_refusal = |messages: usize, error: Error| {
            refused.fetch_max(if is_about_data(&error) { messages } else { 0 }, Relaxed);
            error
        };
        let take = |_: &_| {
            session.cancel.check()?;
            let taken = batching.take(&mut backlog, must_yield)?;
            Ok(taken.inspect(|(chunk, _)| alone = (window == 1).then(|| chunk.clone())))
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
                let rejected = Prepared::rejected(&program, &chunk, error)?;
                self.unsynced = Some(commit(session, &program, vec![rejected])?);
            }
            (Err(error), messages @ 1.., _) if is_about_data(&error) => {
                // The same partition goes first again, or the commits of others would keep widening the window.
                (self.window, self.rounds) = (Some(messages.min(window).div_ceil(2)), self.rounds - 1);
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
