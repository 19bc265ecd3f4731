//! What a transfer is. The engine runs it; the store makes sure that only its latest version can commit.

use super::definition::TopicId;
use super::state::Topics;
use serde::{Deserialize, Serialize};
use std::sync::Arc;
use std::time::{Duration, SystemTime};
use weir_types::topic::TransferChange;
use weir_types::{Result, bail};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TransferId(pub u64);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Transfer {
    pub id: TransferId,
    pub path: String,
    pub created: SystemTime,
    /// Raised by each alteration.
    pub version: u64,
    pub source: TopicId,
    /// The path of a table.
    pub target: String,
    pub consumer: String,
    /// Whether the consumer came with the transfer, and goes with it.
    pub owns_consumer: bool,
    /// The store does not read this, nor the settings below.
    pub lambda: String,
    pub batch_size_bytes: Option<u64>,
    pub flush_interval: Option<Duration>,
    pub is_paused: bool,
    pub directory: Option<String>,
    pub dead_letter_table: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct TransferStatus {
    /// What has stopped it, until it is next altered.
    pub failure: Option<TransferFailure>,
    pub dead_letters: u64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct TransferFailure {
    pub message: String,
    /// The partition and offset of the message at fault.
    pub at: Option<(u32, u64)>,
}

/// Stored like [`crate::state::Change`].
#[derive(Clone, Serialize, Deserialize)]
pub enum TransferEdit {
    Create(Arc<Transfer>, TransferStatus),
    /// Must have the next version.
    Define(Arc<Transfer>),
    Drop,
    Advance {
        version: u64,
        dead_letters: u64,
    },
    Fail {
        version: u64,
        failure: TransferFailure,
    },
}

impl TransferEdit {
    pub fn changes_catalog(&self) -> bool {
        !matches!(self, Self::Advance { .. })
    }
}

impl Transfer {
    /// Unless a change names a consumer, it has none yet.
    pub(crate) fn define(path: &str, source: TopicId, target: &str, changes: &[TransferChange]) -> Result<Self> {
        let transfer = Self {
            id: TransferId(0),
            path: path.into(),
            created: SystemTime::now().max(SystemTime::UNIX_EPOCH),
            version: 0,
            source,
            target: target.into(),
            consumer: String::new(),
            owns_consumer: true,
            lambda: String::new(),
            batch_size_bytes: None,
            flush_interval: None,
            is_paused: false,
            directory: None,
            dead_letter_table: None,
        };
        transfer.altered(changes)
    }

    pub(crate) fn altered(&self, changes: &[TransferChange]) -> Result<Self> {
        let mut transfer = Self { version: self.version + 1, ..self.clone() };
        for change in changes.iter().cloned() {
            match change {
                TransferChange::Lambda(lambda) => transfer.lambda = lambda,
                TransferChange::BatchSizeBytes(bytes) => transfer.batch_size_bytes = Some(bytes),
                TransferChange::FlushInterval(interval) => transfer.flush_interval = Some(interval),
                TransferChange::Consumer(_) if self.version > 0 => {
                    bail!(BadRequest, "the consumer of transfer `{}` cannot be changed", self.path)
                }
                TransferChange::Consumer(name) => (transfer.consumer, transfer.owns_consumer) = (name, false),
                TransferChange::Paused(is_paused) => transfer.is_paused = is_paused,
                TransferChange::Directory(path) => transfer.directory = Some(path),
                TransferChange::DeadLetterTable(path) => transfer.dead_letter_table = path,
            }
        }
        Ok(transfer)
    }
}

impl Topics {
    pub fn apply_to_transfer(&mut self, id: TransferId, edit: TransferEdit) -> Result<()> {
        if let TransferEdit::Create(transfer, status) = edit {
            self.transfers.insert(id, (transfer, status));
            return Ok(());
        }
        let Some((transfer, status)) = self.transfers.get_mut(&id) else {
            bail!(Aborted, "the transfer was dropped while this transaction used it");
        };
        let is_current = |version: u64| version == transfer.version && status.failure.is_none();
        match edit {
            TransferEdit::Drop => drop(self.transfers.remove(&id)),
            TransferEdit::Define(altered) if altered.version == transfer.version + 1 => {
                (*transfer, status.failure) = (altered, None);
            }
            TransferEdit::Advance { version, dead_letters } if is_current(version) => {
                status.dead_letters += dead_letters
            }
            TransferEdit::Fail { version, failure } if is_current(version) => status.failure = Some(failure),
            _ => {
                bail!(Aborted, "transfer `{}` was altered or stopped while this transaction ran; retry", transfer.path)
            }
        }
        Ok(())
    }
}
