//! The log: the one file whose contents decide what is committed.
//!
//! It is `"WEIRLOG\0" | version: u32 | crc: u32`, then frames. The first frame is the manifest, a
//! checkpoint of the whole state; each later one is a commit. A checkpoint replaces the file by rename.
//!
//! A frame is `length: u64 | synced: u64 | payload crc: u32 | header crc: u32 | payload`, little-endian.
//! `synced` is how much of the file was known to be durable when the frame was written, and an empty
//! frame follows each sync just to say so. A bad frame that a later one calls durable is damage and is
//! reported; any other is a torn tail and is dropped. The header crc covers the frame's offset, so no
//! stored value can pass for a frame.

mod mark;
mod recovery;

use crate::check::Damage;
use crate::files::{failed, remove};
use crate::state::{Change, State};
use mark::Mark;
use serde::{Deserialize, Serialize};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use weir_files::{Disk, DiskFile};
use weir_types::{Result, bail, error};

const MAGIC: &[u8; 8] = b"WEIRLOG\0";
const VERSION: u32 = 1;
/// The same format, for a database whose segments are with a keeper. A Weir that knows of none refuses it.
const KEPT_VERSION: u32 = 0x1_0001;
const FILE_HEADER_BYTES: usize = 16;
const FRAME_HEADER_BYTES: usize = 24;
const NAME: &str = "log";
const NEXT_NAME: &str = "log.next";
/// A file that only holds space, so that a full disk still has room for the commit that frees some.
const RESERVE_NAME: &str = "reserve";
const RESERVE_BYTES: usize = 64 << 10;

#[derive(Serialize, Deserialize)]
struct Manifest {
    commit: u64,
    next_id: u64,
    changes: Vec<Change>,
}

pub struct Log {
    disk: Arc<dyn Disk>,
    directory: PathBuf,
    /// `None` when the file's contents are in doubt. Only a checkpoint can follow then.
    file: Option<Arc<dyn DiskFile>>,
    len: u64,
    synced: u64,
    /// Where the commits start, or where a checkpoint last failed.
    checkpointed: u64,
    has_reserve: bool,
    version: u32,
    pub mark: Mark,
    /// What opening it found, until a check has reported that.
    damage: Option<Damage>,
}

/// A sync that runs while commits go on being appended.
pub struct PendingSync {
    file: Arc<dyn DiskFile>,
    len: u64,
}

impl PendingSync {
    pub fn run(&self) -> io::Result<()> {
        self.file.sync()
    }
}

impl Log {
    fn unopened(disk: Arc<dyn Disk>, directory: &Path) -> Self {
        Self {
            disk,
            directory: directory.into(),
            file: None,
            len: 0,
            synced: 0,
            checkpointed: 0,
            has_reserve: false,
            version: VERSION,
            mark: Mark::default(),
            damage: None,
        }
    }

    pub fn create(disk: Arc<dyn Disk>, directory: &Path) -> Result<Self> {
        let mut log = Self::unopened(disk, directory);
        log.checkpoint(&State::default())?;
        log.mark = Mark::create(&*log.disk, directory, 0);
        Ok(log)
    }

    fn path(&self) -> PathBuf {
        self.directory.join(NAME)
    }

    pub fn has_local_segments(&self) -> bool {
        self.version != KEPT_VERSION
    }

    /// Records, durably, that the segments are no longer in the directory.
    pub fn leave_local_segments(&mut self, state: &State) -> Result<()> {
        if std::mem::replace(&mut self.version, KEPT_VERSION) == KEPT_VERSION { Ok(()) } else { self.checkpoint(state) }
    }

    pub fn is_in_doubt(&self) -> bool {
        self.file.is_none()
    }

    /// Whether the commits take more than `slack_bytes` beyond what the manifest does.
    pub fn has_outgrown(&self, slack_bytes: usize) -> bool {
        self.len > 2 * self.checkpointed + slack_bytes as u64
    }

    /// Sets the reserve aside, if it is not already and the disk has room.
    pub fn keep_reserve(&mut self) {
        if self.has_reserve {
            return;
        }
        let path = self.directory.join(RESERVE_NAME);
        self.has_reserve = self.disk.open(&path).is_ok()
            || self.disk.create(&path).and_then(|file| file.write_at(0, &vec![0; RESERVE_BYTES])).is_ok();
        if !self.has_reserve {
            self.spend_reserve();
        }
    }

    /// Whether there was a reserve to give up.
    pub fn spend_reserve(&mut self) -> bool {
        self.has_reserve = false;
        self.disk.remove(&self.directory.join(RESERVE_NAME)).is_ok()
    }

    /// Appends a frame made by [`frame`]. On failure the log is as before, or else in doubt.
    pub fn append(&mut self, frame: &mut [u8]) -> Result<()> {
        let Some(file) = &self.file else { bail!(Internal, "the log needs a checkpoint") };
        seal(frame, self.len, self.synced);
        if let Err(error) = file.write_at(self.len, frame) {
            if file.truncate(self.len).is_err() {
                self.file = None;
            }
            return Err(failed("write", &self.path())(error));
        }
        self.len += frame.len() as u64;
        Ok(())
    }

    pub fn start_sync(&self) -> Option<PendingSync> {
        self.file.clone().map(|file| PendingSync { file, len: self.len })
    }

    /// After a failed sync the system may have dropped the unwritten pages, so trying again proves nothing.
    pub fn finish_sync(&mut self, sync: PendingSync, succeeded: bool) {
        if !self.file.as_ref().is_some_and(|file| Arc::ptr_eq(file, &sync.file)) {
            return;
        }
        if succeeded {
            self.synced = sync.len;
            _ = self.append(&mut [0; FRAME_HEADER_BYTES]);
        } else {
            self.file = None;
        }
    }

    /// Replaces the log with one whose manifest is `state`, which makes that state durable.
    pub fn checkpoint(&mut self, state: &State) -> Result<()> {
        self.checkpointed = self.len;
        let (file, len) = self.write_checkpoint(state, NEXT_NAME, |file| file.sync())?;
        self.file = None;
        let (next, path) = (self.directory.join(NEXT_NAME), self.path());
        let renamed = self.disk.rename(&next, &path).and_then(|()| self.disk.sync_directory(&self.directory));
        renamed.map_err(failed("replace", &path))?;
        (self.file, self.len, self.synced, self.checkpointed) = (Some(file), len, len, len);
        Ok(())
    }

    /// Gives the file and its length, or leaves none.
    fn write_checkpoint(
        &self,
        state: &State,
        name: &str,
        finish: impl FnOnce(&dyn DiskFile) -> io::Result<()>,
    ) -> Result<(Arc<dyn DiskFile>, u64)> {
        let manifest = Manifest { commit: state.commit, next_id: state.next_id, changes: state.to_changes() };
        let (mut frame, path) = (frame(&manifest)?, self.directory.join(name));
        seal(&mut frame, FILE_HEADER_BYTES as u64, 0);
        let written = self.disk.create(&path).and_then(|file| {
            file.write_at(0, &file_header(self.version))?;
            file.write_at(FILE_HEADER_BYTES as u64, &frame)?;
            finish(&*file).map(|()| (file, (FILE_HEADER_BYTES + frame.len()) as u64))
        });
        written.inspect_err(|_| _ = self.disk.remove(&path)).map_err(failed("write", &path))
    }
}

fn file_header(version: u32) -> Vec<u8> {
    let mut header = [&MAGIC[..], &version.to_le_bytes()].concat();
    header.extend(crc32fast::hash(&header).to_le_bytes());
    header
}

/// A frame that lacks only what depends on its place in the file.
pub fn frame(payload: &impl Serialize) -> Result<Vec<u8>> {
    let frame = postcard::to_extend(payload, vec![0; FRAME_HEADER_BYTES]);
    let mut frame = frame.map_err(|error| error!(Internal, "cannot encode a log record: {error}"))?;
    let (header, payload) = frame.split_at_mut(FRAME_HEADER_BYTES);
    header[..8].copy_from_slice(&(payload.len() as u64).to_le_bytes());
    header[16..20].copy_from_slice(&crc32fast::hash(payload).to_le_bytes());
    Ok(frame)
}

fn seal(frame: &mut [u8], offset: u64, synced: u64) {
    frame[8..16].copy_from_slice(&synced.to_le_bytes());
    let crc = header_crc(frame, offset);
    frame[20..24].copy_from_slice(&crc);
}

fn header_crc(frame: &[u8], offset: u64) -> [u8; 4] {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(&offset.to_le_bytes());
    hasher.update(&frame[..20]);
    hasher.finalize().to_le_bytes()
}

/// The payload and `synced` of the intact frame at `offset`, if there is one.
fn frame_at(bytes: &[u8], offset: usize) -> Option<(&[u8], u64)> {
    let (header, rest) = bytes.get(offset..)?.split_at_checked(FRAME_HEADER_BYTES)?;
    let word = |at: usize| header[at..].first_chunk().map(|bytes| u64::from_le_bytes(*bytes));
    let payload = rest.get(..usize::try_from(word(0)?).ok()?)?;
    let is_intact =
        header[20..] == header_crc(header, offset as u64) && header[16..20] == crc32fast::hash(payload).to_le_bytes();
    is_intact.then_some((payload, word(8)?))
}
