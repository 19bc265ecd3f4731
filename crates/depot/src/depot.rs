//! Local copies of segments, within a budget.
//!
//! A copy is named by its content and is never synced. That is safe because the reader verifies every byte against
//! checksums that it has from the log: a copy that fails is dropped, and the origin is asked instead.

use crate::ledger::{Held, Keep, Ledger};
use crate::pieces::Pieces;
use parking_lot::{Condvar, Mutex, MutexGuard};
use std::collections::HashSet;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{io, slice, thread};
use weir_files::{Disk, DiskFile, SegmentName, SegmentSource, Verify};
use weir_types::{Error, Result, bail};

const COPIERS: usize = 3;
const PIECE_BYTES: u64 = 8 << 20;
const DEFAULT_MEMORY_BYTES: usize = 64 << 20;
const CHECK_PERIOD: Duration = Duration::from_millis(50);
const UNFINISHED: &str = "part";
const FIRST_RETRY: Duration = Duration::from_millis(100);
const SLOWEST_RETRY: Duration = Duration::from_secs(5);

/// The home of segments. Its calls block on threads of any kind, and time out rather than hang.
pub trait Origin: Send + Sync {
    /// Exactly these ranges. A segment that is not there is `Damaged`.
    fn read_ranges(&self, name: SegmentName, ranges: &[Range<u64>]) -> Result<Vec<Vec<u8>>>;

    /// Where a segment is, for an error message.
    fn locate(&self, name: SegmentName) -> String;
}

/// Reads a segment from its copy if there is one, and otherwise from the origin, by ranges.
/// Dropping it ends the copying, and leaves the copies for the next to open the directory.
pub struct Depot(Arc<Shared>);

struct Shared {
    disk: Arc<dyn Disk>,
    directory: PathBuf,
    origin: Arc<dyn Origin>,
    pieces: Pieces,
    ledger: Mutex<Ledger>,
    changed: Condvar,
    is_closed: AtomicBool,
}

impl Depot {
    /// The copies that it finds stay until [`Self::hold`] is called. It touches no other file in the directory.
    pub fn open(
        disk: Arc<dyn Disk>,
        directory: &Path,
        budget_bytes: u64,
        keep: Keep,
        origin: Arc<dyn Origin>,
    ) -> Result<Self> {
        let found = disk.create_directory(directory).and_then(|()| disk.list(directory));
        let mut ledger = Ledger::new(keep, budget_bytes);
        for path in found.map_err(|error| Error::io(format_args!("cannot open {}", directory.display()), error))? {
            if name_of(&path).is_some_and(|name| path.extension() == Some(UNFINISHED.as_ref()) || !ledger.adopt(name)) {
                delete(&*disk, &path);
            }
        }
        let (ledger, changed, is_closed) = (Mutex::new(ledger), Condvar::new(), false.into());
        let (directory, pieces) = (directory.into(), Pieces::default());
        let depot = Self(Arc::new(Shared { disk, directory, origin, pieces, ledger, changed, is_closed }));
        for shared in std::iter::repeat_n(depot.0.clone(), COPIERS) {
            let started = thread::Builder::new().name("weir-depot".into()).spawn(move || shared.copy_until_closed());
            started.map_err(|error| Error::io("cannot start a thread", error))?;
        }
        Ok(depot.with_memory(DEFAULT_MEMORY_BYTES))
    }

    /// Sets how much of what was read from the origin stays in memory.
    pub fn with_memory(self, bytes: usize) -> Self {
        self.0.pieces.set_capacity(bytes);
        self
    }

    /// Says which segments this node should have, in place of the last call's. Missing ones are copied in the
    /// background, in this order, as far as the budget allows.
    pub fn hold(&self, share: &[SegmentName]) {
        let unwanted = self.0.ledger.lock().hold(share);
        self.0.delete(unwanted);
    }

    pub fn held(&self) -> Held {
        self.0.ledger.lock().held()
    }

    /// Waits until nothing is left to copy, and says whether that came in time.
    pub fn settle(&self, patience: Duration) -> bool {
        let is_busy = |ledger: &mut Ledger| ledger.held().pending_segments > 0 || ledger.has_abandoned();
        !self.0.changed.wait_while_for(&mut self.0.ledger.lock(), is_busy, patience).timed_out()
    }

    /// Keeps a copy of a segment that was just made, if there is room.
    pub(crate) fn offer(&self, name: SegmentName, bytes: &[u8]) {
        let Some(unwanted) = self.0.ledger.lock().start_new(name, Instant::now()) else { return };
        self.0.delete(unwanted);
        if let Err(error) = self.0.write(name, |file| Ok(file.write_at(0, bytes)?)) {
            tracing::debug!("cannot keep a copy of segment {}: {error}", name.id);
        }
    }

    /// The segments that it has or is about to have.
    pub(crate) fn names(&self) -> Vec<SegmentName> {
        self.0.ledger.lock().names()
    }

    /// Deletes the copies of segments that no longer exist.
    pub(crate) fn forget(&self, names: Vec<SegmentName>) {
        let gone: HashSet<_> = names.iter().copied().collect();
        self.0.pieces.forget(|name| gone.contains(&name));
        let unwanted = self.0.ledger.lock().forget(names);
        self.0.delete(unwanted);
    }

    /// Returns once the copies that were given up would stay gone after a power loss.
    pub fn sync_deletions(&self, check: &dyn Fn() -> Result<()>) -> Result<()> {
        let Shared { disk, directory, ledger, changed, .. } = &*self.0;
        while changed.wait_while_for(&mut ledger.lock(), |ledger| ledger.has_abandoned(), CHECK_PERIOD).timed_out() {
            check()?;
        }
        // A deletion may have failed, or be under way on another thread.
        let deleted = disk.list(directory).and_then(|paths| {
            let is_stray = |path: &PathBuf| name_of(path).is_some_and(|name| !ledger.lock().knows(name));
            paths.into_iter().filter(is_stray).try_for_each(|path| remove(&**disk, &path))?;
            disk.sync_directory(directory)
        });
        deleted.map_err(|error| Error::io(format_args!("cannot delete copies in {}", directory.display()), error))
    }

    pub(crate) fn close(&self) {
        let _ledger = self.0.ledger.lock();
        self.0.is_closed.store(true, Ordering::Relaxed);
        self.0.changed.notify_all();
    }
}

impl Drop for Depot {
    fn drop(&mut self) {
        self.close();
    }
}

/// Half of what the disk has room for in `directory`, counting the files that are there. It need not exist yet.
pub fn default_budget(directory: &Path) -> u64 {
    let disk = directory.ancestors().chain([Path::new(".")]).find_map(|path| rustix::fs::statvfs(path).ok());
    let files = std::fs::read_dir(directory).into_iter().flatten().flatten();
    let held_bytes: u64 = files.filter_map(|file| file.metadata().ok()).map(|metadata| metadata.len()).sum();
    (disk.map_or(0, |disk| disk.f_bavail * disk.f_frsize) + held_bytes) / 2
}

impl SegmentSource for Depot {
    fn read(&self, name: SegmentName, ranges: &[Range<u64>], verify: Verify) -> Result<Vec<Vec<u8>>> {
        let (own, now) = (&*self.0, Instant::now());
        if ranges.iter().any(|range| range.start > range.end || range.end > name.file_bytes()) {
            bail!(Damaged, "it is cut short");
        }
        if own.ledger.lock().note_read(name, now) {
            let read = own.disk.read_ranges(&own.path(name), ranges).map_err(Error::from);
            match read.and_then(|buffers| verify(&buffers).map(|()| buffers)) {
                Ok(buffers) => return Ok(buffers),
                Err(error) if own.ledger.lock().note_damaged(name) => {
                    tracing::warn!("dropping the copy {}: {error}", own.path(name).display());
                    own.delete(vec![name]);
                }
                Err(_) => {}
            }
        }
        let buffers = own.pieces.read(name, ranges, |pieces| {
            let buffers = own.read_origin(name, pieces)?;
            // A query that has only been planned may never read the rest.
            if pieces != [name.tail()] {
                let bytes = buffers.iter().map(|bytes| bytes.len() as u64).sum();
                let unwanted = own.ledger.lock().note_miss(name, bytes, now);
                unwanted.into_iter().for_each(|unwanted| own.delete(unwanted));
            }
            Ok(buffers)
        })?;
        verify(&buffers).inspect_err(|_| own.pieces.forget(|other| other == name))?;
        Ok(buffers)
    }

    fn locate(&self, name: SegmentName) -> String {
        self.0.origin.locate(name)
    }

    fn is_far(&self, name: SegmentName) -> bool {
        !self.0.ledger.lock().is_held(name)
    }
}

impl Shared {
    fn path(&self, name: SegmentName) -> PathBuf {
        self.directory.join(name.to_string())
    }

    fn is_closed(&self) -> bool {
        self.is_closed.load(Ordering::Relaxed)
    }

    /// Then tells the copiers, who may have been waiting for the room.
    fn delete(&self, names: Vec<SegmentName>) {
        names.into_iter().for_each(|name| delete(&*self.disk, &self.path(name)));
        self.changed.notify_all();
    }

    fn read_origin(&self, name: SegmentName, ranges: &[Range<u64>]) -> Result<Vec<Vec<u8>>> {
        let buffers = self.origin.read_ranges(name, ranges)?;
        if !buffers.iter().map(|bytes| bytes.len() as u64).eq(ranges.iter().map(|range| range.end - range.start)) {
            bail!(Damaged, "it is cut short");
        }
        Ok(buffers)
    }

    fn copy_until_closed(&self) {
        let (mut ledger, mut retry) = (self.ledger.lock(), FIRST_RETRY);
        while !self.is_closed() {
            let Some(name) = ledger.start_next() else {
                self.changed.wait(&mut ledger);
                continue;
            };
            match MutexGuard::unlocked(&mut ledger, || self.write(name, |file| self.fetch(name, file))) {
                Ok(()) => retry = FIRST_RETRY,
                Err(error) => {
                    if retry < SLOWEST_RETRY && retry * 2 >= SLOWEST_RETRY {
                        tracing::warn!("cannot copy segment {}: {error}", self.origin.locate(name));
                    }
                    self.changed.wait_while_for(&mut ledger, |_| !self.is_closed(), retry);
                    retry = SLOWEST_RETRY.min(retry * 2);
                }
            }
        }
    }

    fn fetch(&self, name: SegmentName, file: &dyn DiskFile) -> Result<()> {
        let mut tail = Vec::new();
        for start in (0..name.file_bytes()).step_by(PIECE_BYTES as usize) {
            let piece = start..name.file_bytes().min(start + PIECE_BYTES);
            let piece = slice::from_ref(&piece);
            let bytes = match self.pieces.has_any(name) {
                true => self.pieces.read(name, piece, |pieces| self.read_origin(name, pieces)),
                false => self.read_origin(name, piece),
            }?
            .swap_remove(0);
            if self.is_closed() || self.ledger.lock().is_abandoned(name) {
                return Err(Error::cancelled());
            }
            file.write_at(start, &bytes)?;
            tail.extend_from_slice(bytes.get(name.tail().start.saturating_sub(start) as usize..).unwrap_or_default());
        }
        if !name.has_tail(&tail) {
            self.pieces.forget(|other| other == name);
            bail!(Damaged, "it is not the segment that was asked for");
        }
        Ok(())
    }

    /// Ends a copy that the ledger has started. One that was abandoned meanwhile is no failure.
    fn write(&self, name: SegmentName, fill: impl FnOnce(&dyn DiskFile) -> Result<()>) -> Result<()> {
        let (path, unfinished) = (self.path(name), self.path(name).with_extension(UNFINISHED));
        let written = self.disk.create(&unfinished).map_err(Error::from).and_then(|file| fill(&*file));
        let mut ledger = self.ledger.lock();
        let is_wanted = !ledger.is_abandoned(name) && !self.is_closed();
        let outcome = if is_wanted { written.and_then(|()| Ok(self.disk.rename(&unfinished, &path)?)) } else { Ok(()) };
        if is_wanted && outcome.is_ok() {
            ledger.note_held(name);
        } else {
            delete(&*self.disk, &unfinished);
            ledger.note_failed(name);
        }
        self.changed.notify_all();
        outcome
    }
}

/// Of a copy, finished or not.
fn name_of(path: &Path) -> Option<SegmentName> {
    let is_unfinished = path.extension()? == UNFINISHED;
    SegmentName::parse(if is_unfinished { path.with_extension("parquet") } else { path.into() }.file_name()?.to_str()?)
}

fn remove(disk: &dyn Disk, path: &Path) -> io::Result<()> {
    disk.remove(path).or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

fn delete(disk: &dyn Disk, path: &Path) {
    remove(disk, path).unwrap_or_else(|error| tracing::warn!("cannot delete {}: {error}", path.display()));
}
