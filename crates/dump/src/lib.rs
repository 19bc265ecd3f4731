//! Backups: one snapshot of a database as a directory of Parquet files, and back again in one commit.
//!
//! `manifest` is the stored format, and names nothing of the store's. `tables` and `topics` translate each way, and
//! `data` reads and writes the files, with `copied` for those that are whole segments.
//! A dump takes its name only when it is whole and synced, and every byte that a
//! restore uses is checked first.

mod access;
mod copied;
mod data;
mod manifest;
mod restore;
mod save;
mod tables;
mod topics;
mod view_tables;

pub use restore::restore;
pub use save::dump;

use serde::{Deserialize, Serialize};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use weir_export::Threads;
use weir_formats::Progress;
use weir_store::Store;
use weir_types::{Error, Result};

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DumpOptions {
    /// A directory, whose contents are dumped, or one object.
    pub path: String,
    /// Regular expressions, searched for in each path both with and without `/local/`.
    pub exclude: Vec<String>,
    /// Rows, messages, offsets and counters.
    pub with_data: bool,
    pub ordered: bool,
    /// And groups. The hashes of passwords come with them.
    pub with_users: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RestoreOptions {
    /// The directory that takes the dump's contents.
    pub path: String,
    pub with_data: bool,
    pub with_indexes: bool,
    pub dry_run: bool,
    /// Without it, a table that exists keeps its definition and has its rows replaced by key.
    pub replace: bool,
    pub verify_existence: bool,
    pub with_permissions: bool,
    pub with_users: bool,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct DumpSummary {
    /// Tables, views, topics and transfers.
    pub objects: usize,
    pub rows: u64,
    pub messages: u64,
    pub bytes: u64,
    /// What was left out or left alone, for the user to read.
    pub notes: Vec<String>,
}

#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub store: &'a Store,
    pub threads: Threads,
    /// About what the rows of one file take in memory.
    pub job_bytes: usize,
    pub cancel: &'a AtomicBool,
    pub progress: &'a Progress,
}

impl Context<'_> {
    fn check_cancel(&self) -> Result<()> {
        if self.cancel.load(Relaxed) { Err(Error::cancelled()) } else { Ok(()) }
    }

    fn count(&self, file: &manifest::File) {
        self.progress.rows.fetch_add(file.rows, Relaxed);
        self.progress.bytes.fetch_add(file.bytes, Relaxed);
    }
}

/// `path` from the directory `root`, if it is that or lies in it. The database's root is the empty path.
fn relative<'a>(root: &str, path: &'a str) -> Option<&'a str> {
    let rest = path.strip_prefix(root)?;
    if root.is_empty() || rest.is_empty() { Some(rest) } else { rest.strip_prefix('/') }
}

fn joined(root: &str, path: &str) -> String {
    if root.is_empty() || path.is_empty() { [root, path].concat() } else { format!("{root}/{path}") }
}
