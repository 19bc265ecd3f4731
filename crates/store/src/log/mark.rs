//! The number of a commit that is known to be durable, kept beside the log as `commit: u64 | crc: u32`.
//!
//! A log that was cut at rest looks like one that a power loss cut, unless something else says how far it went.
//! The mark is written after the log's sync and is never synced itself, so it may be behind but is never ahead.

use std::path::Path;
use std::sync::Arc;
use weir_files::{Disk, DiskFile};

const NAME: &str = "durable";

#[derive(Default)]
pub struct Mark(Option<Arc<dyn DiskFile>>);

impl Mark {
    /// 0 if there is none, or it is torn.
    pub fn read(disk: &dyn Disk, directory: &Path) -> u64 {
        let bytes = disk.read(&directory.join(NAME)).unwrap_or_default();
        let commit = bytes.first_chunk().copied().map(u64::from_le_bytes);
        commit.filter(|&commit| bytes == encode(commit)).unwrap_or(0)
    }

    /// A database on a full disk must still open, so it may go without one.
    pub fn create(disk: &dyn Disk, directory: &Path, commit: u64) -> Self {
        let mark = Self(disk.create(&directory.join(NAME)).ok());
        mark.set(commit);
        mark
    }

    pub fn set(&self, commit: u64) {
        self.0.iter().for_each(|file| _ = file.write_at(0, &encode(commit)));
    }
}

fn encode(commit: u64) -> Vec<u8> {
    [&commit.to_le_bytes()[..], &crc32fast::hash(&commit.to_le_bytes()).to_le_bytes()].concat()
}
