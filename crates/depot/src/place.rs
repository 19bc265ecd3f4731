//! What tells a directory from a copy of it, which has the same contents.

use serde::{Deserialize, Serialize};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;
use weir_types::{Error, Result};

/// Device numbers change from one boot to the next, so they are no part of it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Place {
    /// A digest of the machine's id, where it has one.
    pub machine: Option<u32>,
    pub inode: u64,
    pub created: Option<SystemTime>,
    pub path: String,
}

impl Place {
    pub fn of(directory: &Path) -> Result<Self> {
        let found = fs::canonicalize(directory).and_then(|path| Ok((fs::metadata(&path)?, path)));
        let (metadata, path): (_, PathBuf) = found.map_err(|error| Error::io(directory.display(), error))?;
        let machine = fs::read("/etc/machine-id").ok().filter(|id| !id.is_empty()).map(|id| crc32fast::hash(&id));
        let path = path.to_string_lossy().into();
        Ok(Self { machine, inode: metadata.ino(), created: metadata.created().ok(), path })
    }

    /// Whether this is the directory that was at `earlier`, perhaps renamed since.
    pub fn continues(&self, earlier: &Self) -> bool {
        // A file system's snapshot keeps the inode, and is told by the original still being where it was.
        let is_snapshot = || {
            let both = fs::metadata(&earlier.path).ok().zip(fs::metadata(&self.path).ok());
            both.is_some_and(|(there, here)| there.ino() == here.ino() && there.dev() != here.dev())
        };
        (self.machine, self.inode, self.created) == (earlier.machine, earlier.inode, earlier.created) && !is_snapshot()
    }
}
