//! Transfers: a topic's messages become a table's rows, exactly once.
//!
//! Rows, dead letters and the consumer's offsets commit together, and that commit fails if the transfer was altered
//! meanwhile. So a transfer keeps nothing in memory that matters: any turn can be thrown away and run again.

mod backlog;
mod batching;
mod dead_letters;
mod program;
mod runner;
mod scheduler;
mod writes;

pub(crate) use scheduler::Scheduler;

use crate::Session;
use crate::catalog::existing_transfer;
use serde::{Deserialize, Serialize};
use std::time::Duration;
use weir_store::{Transaction, Transfer};
use weir_types::access::Rights;
use weir_types::topic::TransferChange;
use weir_types::{Result, bail, error};
use weir_yql::normalize_path;

const DEFAULT_BATCH_BYTES: u64 = 8 << 20;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct TransferDescription {
    pub name: String,
    pub state: TransferState,
    pub source: String,
    pub target: String,
    pub consumer: String,
    pub lambda: String,
    pub batch_size_bytes: u64,
    /// `None` commits as soon as it has caught up.
    pub flush_interval: Option<Duration>,
    pub directory: Option<String>,
    pub dead_letter_table: Option<String>,
    pub dead_letters: u64,
    /// Messages that it has yet to take.
    pub lag: u64,
    /// What stopped it or, if it is running, what it is waiting out.
    pub error: Option<String>,
    /// The partition and offset of the message that stopped it.
    pub stopped_at: Option<(u32, u64)>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum TransferState {
    Running,
    Paused,
    Error,
}

impl TransferDescription {
    /// The error, with the place of its message.
    pub fn failure(&self) -> Option<String> {
        let place = self.stopped_at.map(|(partition, offset)| format!("partition {partition}, offset {offset}: "));
        Some(place.unwrap_or_default() + self.error.as_ref()?)
    }
}

pub fn create(
    transaction: &mut Transaction,
    path: &str,
    source: &str,
    target: &str,
    changes: &[TransferChange],
) -> Result<()> {
    let source = crate::catalog::existing_topic(transaction, source)?;
    let transfer = transaction.create_transfer(path, source.id, target, changes)?;
    complete(transaction, &transfer)
}

pub fn alter(transaction: &mut Transaction, path: &str, changes: &[TransferChange]) -> Result<()> {
    let transfer = transaction.alter_transfer(existing_transfer(transaction, path)?.id, changes)?;
    // A broken transfer can always be paused.
    if matches!(changes, [TransferChange::Paused(true)]) { Ok(()) } else { complete(transaction, &transfer) }
}

/// Gives the transfer its dead-letter table, and checks that it can run.
fn complete(transaction: &mut Transaction, transfer: &Transfer) -> Result<()> {
    dead_letters::create_if_missing(transaction, transfer)?;
    program::Program::new(transaction, transfer)?;
    let mut written = [&transfer.target].into_iter().chain(&transfer.dead_letter_table);
    written.try_for_each(|path| transaction.require(path, Rights::UPDATE_ROW))
}

impl Session<'_> {
    pub fn drop_transfer(&self, path: &str) -> Result<()> {
        self.change_catalog(path, |transaction, path| {
            transaction.drop_transfer(existing_transfer(transaction, path)?.id)
        })
    }

    /// Returns once the transfer has taken every message that is in its topic now. It fails if the transfer will not.
    pub fn wait_for_transfer(&self, path: &str, timeout: Option<Duration>) -> Result<()> {
        let (path, mut turns) = (normalize_path("", path)?, self.engine.transfers.turns.subscribe());
        let (started, mut ends) = (std::time::Instant::now(), Vec::new());
        while !self.read_catalog(|transaction| self.has_reached(transaction, &path, &mut ends))? {
            let patience = timeout.map_or(Duration::MAX, |timeout| timeout.saturating_sub(started.elapsed()));
            let turned = async { tokio::time::timeout(patience, turns.changed()).await };
            if self.engine.runtime.block_on(self.cancel.guard(turned))?.is_err() {
                bail!(Timeout, "transfer `{path}` has not caught up within --timeout");
            }
        }
        Ok(())
    }

    /// The first call fills in `ends`.
    fn has_reached(&self, transaction: &mut Transaction, path: &str, ends: &mut Vec<u64>) -> Result<bool> {
        let transfer = existing_transfer(transaction, path)?;
        let reader = transaction.topic_reader(transfer.source)?;
        if ends.is_empty() {
            let end = |partition| Ok(reader.statistics(partition)?.end_offset);
            *ends = (0..reader.topic().partitions).map(end).collect::<Result<_>>()?;
        }
        for (partition, &end) in (0..).zip(&*ends) {
            if reader.position(&transfer.consumer, partition)?.next < end {
                let description = describe_transfer(&self.engine.transfers, transaction, &transfer)?;
                return match (description.state, description.failure().unwrap_or_default()) {
                    (TransferState::Running, _) => Ok(false),
                    (TransferState::Paused, _) => Err(error!(Precondition, "transfer `{path}` is paused")),
                    (TransferState::Error, cause) => {
                        Err(error!(Precondition, "transfer `{path}` has stopped: {cause}"))
                    }
                };
            }
        }
        Ok(true)
    }
}

pub fn describe_transfer(
    scheduler: &Scheduler,
    transaction: &mut Transaction,
    transfer: &Transfer,
) -> Result<TransferDescription> {
    let (status, reader) = (transaction.transfer_status(transfer.id)?, transaction.topic_reader(transfer.source)?);
    let lag = |partition| reader.position(&transfer.consumer, partition).map(|position| position.lag);
    // The error of a message may quote it.
    let is_hidden = status.failure.as_ref().is_some_and(|failure| failure.at.is_some())
        && !transaction.may(&reader.topic().path, Rights::SELECT_ROW);
    let shown = |message| if is_hidden { "the reason takes SELECT ROW on the topic to see".into() } else { message };
    Ok(TransferDescription {
        name: crate::scheme::last_name(&transfer.path).into(),
        state: match (transfer.is_paused, &status.failure) {
            (true, _) => TransferState::Paused,
            (false, Some(_)) => TransferState::Error,
            (false, None) => TransferState::Running,
        },
        source: reader.topic().path.clone(),
        target: transfer.target.clone(),
        consumer: transfer.consumer.clone(),
        lambda: transfer.lambda.clone(),
        batch_size_bytes: transfer.batch_size_bytes.unwrap_or(DEFAULT_BATCH_BYTES),
        flush_interval: transfer.flush_interval,
        directory: transfer.directory.clone(),
        dead_letter_table: transfer.dead_letter_table.clone(),
        dead_letters: status.dead_letters,
        lag: (0..reader.topic().partitions).map(lag).sum::<Result<_>>()?,
        stopped_at: status.failure.as_ref().and_then(|failure| failure.at),
        error: status.failure.map(|failure| shown(failure.message)).or_else(|| scheduler.hindrance(transfer.id)),
    })
}
