//! Cutting a backlog into chunks, which threads take, and batches, which commit.

use super::backlog::{Backlog, Chunk};
use weir_types::Result;

/// What even an empty message costs in memory, with its row.
pub const MIN_MESSAGE_BYTES: usize = 32;

pub struct Batching {
    pub batch_bytes: usize,
    pub chunk_bytes: usize,
    /// No batch starts once so much has been taken.
    pub due_bytes: usize,
    pub messages_left: usize,
    /// Of the batch that has begun.
    pub taken_bytes: usize,
}

impl Batching {
    /// The next chunk, and whether it is the last of its batch.
    pub fn take(&mut self, backlog: &mut Backlog, must_yield: impl Fn() -> bool) -> Result<Option<(Chunk, bool)>> {
        if self.taken_bytes == 0 && (self.due_bytes == 0 || must_yield()) {
            return Ok(None);
        }
        let most_messages = self.messages_left.min(self.chunk_bytes / MIN_MESSAGE_BYTES);
        let Some(chunk) = backlog.take(self.room().min(self.chunk_bytes), most_messages)? else { return Ok(None) };
        // Empty messages must fill a batch too.
        self.taken_bytes += chunk.bytes.max(chunk.messages);
        self.messages_left -= chunk.messages;
        // What is left of a batch may be too little for the next message, or for a segment of its own.
        let is_full = self.room() < self.batch_bytes.min(self.chunk_bytes) / 2;
        let ends_batch = is_full || self.messages_left == 0 || backlog.messages() == 0;
        if ends_batch {
            (self.taken_bytes, self.due_bytes) = (0, self.due_bytes.saturating_sub(self.batch_bytes));
        }
        Ok(Some((chunk, ends_batch)))
    }

    fn room(&self) -> usize {
        self.batch_bytes.saturating_sub(self.taken_bytes)
    }
}
