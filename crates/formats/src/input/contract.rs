//! What a read takes from its caller, and what it gives back.

use arrow::array::RecordBatch;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64};
use weir_types::{Column, Result};

/// The longest CSV or JSON record. It keeps an unclosed quote from swallowing memory.
pub const MAX_RECORD_BYTES: usize = 64 << 20;

pub struct Input {
    /// What messages call the input.
    pub name: String,
    pub source: Source,
}

pub enum Source {
    /// A file that is opened when its turn comes and closed after it.
    Path(PathBuf),
    /// A regular file from `offset` on. [`read_inferring`](crate::read_inferring) keeps it open to the end.
    File { file: File, offset: u64 },
    /// A read may fail with `WouldBlock` once it has waited a while; it is then tried again.
    Stream(Box<dyn Read + Send>),
}

/// The columns that rows are read into.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Target {
    pub columns: Vec<Column>,
    /// Indexes of the columns that a header or a Parquet schema must have: the key and NOT NULL ones.
    pub required: Vec<usize>,
    /// Indexes of the columns that have a default. JSON may lack these even if they are NOT NULL. For each, its
    /// batches get a Bool column, with that index plus the number of columns, which is true where the key was missing.
    pub defaulted: Vec<usize>,
}

#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub threads: usize,
    /// How much input a thread takes at a time. A batch holds at most about three times as much.
    pub chunk_bytes: usize,
    /// Where input that must be read twice or out of order is kept, in files that have no name.
    pub spool_dir: &'a Path,
    pub cancel: &'a AtomicBool,
    pub progress: &'a Progress,
}

/// Counters for another thread to watch. They return to zero when a read starts over.
#[derive(Debug, Default)]
pub struct Progress {
    /// Bytes taken from the inputs, before decompression.
    pub bytes: AtomicU64,
    /// Rows given to the sink.
    pub rows: AtomicU64,
}

/// Takes what is read. An error from any method ends the read with that error.
pub trait Sink: Sync {
    /// Names the inferred columns, before any row. A second call means that they had to widen: forget every
    /// row and rejected record so far. Only [`read_inferring`](crate::read_inferring) calls it.
    fn start(&self, target: &Target) -> Result<()>;

    /// Takes rows, on many threads at once and in any order. Ordinals rise with the position in the input and
    /// have gaps. `columns` rise too, and give the target's index of each column in `batch`. Text columns
    /// share the buffer that the input was read into, which is reused once the batch is dropped.
    fn write(&self, ordinal: u64, columns: &[usize], batch: RecordBatch) -> Result<()>;

    /// No batch with a lower ordinal is still to come.
    fn reach(&self, _ordinal: u64) -> Result<()> {
        Ok(())
    }

    /// Takes a bad record. Calls come one at a time, in input order, and include the one that ends the budget.
    fn reject(&self, record: &Rejected) -> Result<()>;

    /// Everything up to some point of the input has been delivered, and nothing after it.
    fn checkpoint(&self) -> Result<()>;
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Rejected {
    pub file: String,
    /// The line on which the record starts, or a Parquet row's number, counted from 1.
    pub line: u64,
    pub reason: String,
    /// The record without its line end; a Parquet row as a JSON object.
    pub record: Vec<u8>,
}

impl Rejected {
    /// One line of a rejects file. A record that is not UTF-8 goes under `record_base64`.
    pub fn json_line(&self) -> String {
        let (key, record) = match str::from_utf8(&self.record) {
            Ok(text) => ("record", text.to_owned()),
            Err(_) => ("record_base64", BASE64_STANDARD.encode(&self.record)),
        };
        format!("{}\n", serde_json::json!({"file": self.file, "line": self.line, "reason": self.reason, key: record}))
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Summary {
    pub rows_read: u64,
    pub rows_stored: u64,
    pub rows_rejected: u64,
    /// Bytes taken from the inputs, before decompression.
    pub bytes: u64,
    /// What the user should hear of, such as lines skipped above a header.
    pub notes: Vec<String>,
}
