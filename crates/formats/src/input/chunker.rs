//! A reader's bytes, gathered into large buffers that are handed out whole and come back for reuse.

use super::MAX_RECORD_BYTES;
use super::cell::PADDING;
use super::decode::Reader;
use arrow::buffer::Buffer;
use bytes::Bytes;
use parking_lot::Mutex;
use std::io::ErrorKind;
use std::sync::Arc;
use std::time::{Duration, Instant};
use weir_types::Result;

/// How long one call may keep reading a slow stream before its caller gets to look at timers.
const TICK: Duration = Duration::from_millis(100);

/// Buffers that no batch points into any more. Fresh ones would cost a page fault for every 4 KB.
#[derive(Clone, Default)]
pub(super) struct Pool(Arc<Mutex<Vec<Vec<u8>>>>);

struct Pooled {
    bytes: Vec<u8>,
    pool: Pool,
}

impl Pool {
    /// Room for `len` bytes, a line end that the input may lack, and padding.
    fn take(&self, len: usize) -> Pooled {
        let len = len + 1 + PADDING;
        let reused = self.0.lock().pop().filter(|bytes| (len..=8 * len).contains(&bytes.len()));
        Pooled { bytes: reused.unwrap_or_else(|| vec![0; len]), pool: self.clone() }
    }
}

impl AsRef<[u8]> for Pooled {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for Pooled {
    fn drop(&mut self) {
        self.pool.0.lock().push(std::mem::take(&mut self.bytes));
    }
}

pub(super) struct Chunker<'a> {
    reader: Reader<'a>,
    buffer: Pooled,
    filled: usize,
    /// How much to gather: `chunk_bytes`, or more while a long record is being waited for.
    wanted: usize,
    chunk_bytes: usize,
    /// How the reader ended, once it has.
    pub ending: Option<Result<()>>,
}

impl<'a> Chunker<'a> {
    pub fn new(reader: Reader<'a>, chunk_bytes: usize, pool: &Pool) -> Self {
        Self { reader, buffer: pool.take(chunk_bytes), filled: 0, wanted: chunk_bytes, chunk_bytes, ending: None }
    }

    pub fn pending(&self) -> &[u8] {
        &self.buffer.bytes[..self.filled]
    }

    pub fn is_full(&self) -> bool {
        self.filled >= self.wanted
    }

    /// Reads until the buffer is full, the input ends, or a tick has passed.
    pub fn fill(&mut self) {
        let started = Instant::now();
        while self.ending.is_none() && !self.is_full() && started.elapsed() < TICK {
            match self.reader.read(&mut self.buffer.bytes[self.filled..self.wanted]) {
                Ok(0) => self.ending = Some(Ok(())),
                Ok(count) => self.filled += count,
                Err(error) if error.kind() == ErrorKind::WouldBlock => return,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => self.ending = Some(Err(error.into())),
            }
        }
    }

    /// Ends the last line, if the input has ended without doing so.
    pub fn end_line(&mut self, newline: u8) {
        if self.ending == Some(Ok(())) && self.pending().last().is_some_and(|&last| last != newline) {
            // An editor may have ended a file of CRs in its own way.
            self.filled -= self.pending().iter().rev().take_while(|&&byte| byte == b'\n').count();
            self.buffer.bytes[self.filled] = newline;
            self.filled += 1;
        }
    }

    /// Makes room for a longer record, unless the limit is reached.
    pub fn grow(&mut self) -> bool {
        let can_grow = self.wanted < MAX_RECORD_BYTES;
        if can_grow {
            self.wanted = (2 * self.wanted).min(MAX_RECORD_BYTES);
            self.move_to_new_buffer(0);
        }
        can_grow
    }

    pub fn discard(&mut self, len: usize) {
        self.buffer.bytes.copy_within(len..self.filled, 0);
        self.filled -= len;
    }

    /// Takes the first `len` pending bytes, followed by padding.
    pub fn cut(&mut self, len: usize) -> Buffer {
        // A batch keeps its whole buffer alive, so a small piece is copied out.
        if len < self.chunk_bytes / 4 {
            let copy = [&self.pending()[..len], &[0; PADDING]].concat();
            self.discard(len);
            return Buffer::from_vec(copy);
        }
        self.wanted = self.chunk_bytes.max(self.filled - len);
        let mut full = self.move_to_new_buffer(len);
        full.bytes[len..len + PADDING].fill(0);
        Bytes::from_owner(full).slice(..len + PADDING).into()
    }

    /// Moves the pending bytes from `from` on, and returns the old buffer.
    fn move_to_new_buffer(&mut self, from: usize) -> Pooled {
        let mut new = self.buffer.pool.take(self.wanted);
        new.bytes[..self.filled - from].copy_from_slice(&self.pending()[from..]);
        self.filled -= from;
        std::mem::replace(&mut self.buffer, new)
    }
}
