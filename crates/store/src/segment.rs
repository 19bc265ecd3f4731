//! Segments: what the log says about each, and the life of its file.
//!
//! A file is deleted when the last reference to its segment goes, unless the log names it.
//! So a rolled-back write cleans up after itself, and a running scan outlives a compaction.

use crate::catalog::ColumnId;
use crate::key::{Key, KeyRange, Keys};
use crate::state::State;
use arrow::array::ArrayRef;
use itertools::Itertools;
use parking_lot::RwLock;
use roaring::RoaringBitmap;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle};
use weir_files::{BLOCK_ROWS, Disk, SegmentLayout, segment_id_of, segment_path, write_segment};
use weir_types::{Error, Result};

pub const DIRECTORY: &str = "segments";
const FILE_THREADS: usize = 2;
/// Each waiting sync holds a file open.
const WAITING_FILE_JOBS: usize = 32;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct SegmentId(pub u64);

/// An immutable file of rows with ascending, distinct keys.
#[derive(Clone, Serialize, Deserialize)]
pub struct Segment {
    pub id: SegmentId,
    pub layout: SegmentLayout,
    /// The size of the rows in memory.
    pub plain_bytes: u64,
    /// The first key of each block.
    pub fences: Vec<Key>,
    pub last_key: Key,
    /// Set if the file has no key column, because its rows are numbered consecutively from here.
    pub first_row_number: Option<u64>,
    /// Columns added since the file was written, and the cell that every row has in each.
    pub fills: Vec<(ColumnId, Arc<[u8]>)>,
    /// Reads by key that it could not answer, since it last had a filter built.
    #[serde(skip)]
    pub vain_searches: Arc<AtomicUsize>,
    #[serde(skip)]
    file: OnceLock<Arc<SegmentFile>>,
}

struct SegmentFile {
    disk: Arc<dyn Disk>,
    path: PathBuf,
    is_logged: AtomicBool,
    synced: Arc<OnceLock<Result<()>>>,
}

impl Segment {
    pub fn rows(&self) -> usize {
        self.layout.rows as usize
    }

    pub fn blocks(&self) -> usize {
        self.rows().div_ceil(BLOCK_ROWS)
    }

    pub fn block_rows(&self, block: usize) -> Range<u32> {
        (block * BLOCK_ROWS) as u32..((block + 1) * BLOCK_ROWS).min(self.rows()) as u32
    }

    pub fn first_key(&self) -> &Key {
        &self.fences[0]
    }

    pub fn key_range(&self) -> KeyRange {
        KeyRange::spanning(self.first_key(), &self.last_key)
    }

    /// The block that would hold `key`.
    pub fn block_of(&self, key: &[u8]) -> usize {
        self.fences.partition_point(|fence| **fence <= *key).saturating_sub(1)
    }

    pub fn number_rows_from(&mut self, first: u64) {
        let key = |row: usize| Keys::Words { words: vec![first + row as u64], width: 8 }.key(0);
        self.fences = (0..self.rows()).step_by(BLOCK_ROWS).map(key).collect();
        self.last_key = key(self.rows() - 1);
        self.first_row_number = Some(first);
    }

    pub fn fill(&self, column: ColumnId) -> Option<&[u8]> {
        self.fills.iter().find(|(id, _)| *id == column).map(|(_, cell)| &**cell)
    }

    pub fn set_logged(&self, is_logged: bool) {
        if let Some(file) = self.file.get() {
            file.is_logged.store(is_logged, Ordering::Release);
        }
    }
}

impl Drop for SegmentFile {
    fn drop(&mut self) {
        if !*self.is_logged.get_mut()
            && let Err(error) = self.disk.remove(&self.path)
        {
            tracing::debug!("cannot delete {} until the next start: {error}", self.path.display());
        }
    }
}

/// A segment as one version of a table sees it.
#[derive(Clone, Serialize, Deserialize)]
pub struct LiveSegment {
    pub segment: Arc<Segment>,
    /// Rows that were deleted or superseded.
    pub dead: Arc<RoaringBitmap>,
}

impl LiveSegment {
    pub fn new(segment: Arc<Segment>, dead: RoaringBitmap) -> Self {
        Self { segment, dead: Arc::new(dead) }
    }

    pub fn live_rows(&self) -> u64 {
        self.segment.rows() as u64 - self.dead.len()
    }

    /// The share of `bytes`, a size of the whole segment, that its live rows have.
    pub fn live_share(&self, bytes: u64) -> u64 {
        bytes * self.live_rows() / self.segment.rows() as u64
    }

    pub fn selection(&self) -> (Arc<Segment>, RoaringBitmap) {
        (self.segment.clone(), row_set(0..self.segment.rows() as u32) - &*self.dead)
    }
}

pub fn row_set(rows: Range<u32>) -> RoaringBitmap {
    let mut set = RoaringBitmap::new();
    set.insert_range(rows);
    set
}

type FileJob = Box<dyn FnOnce() + Send>;

/// The directory of segments, and the threads that sync and delete its files.
pub struct SegmentFiles {
    disk: Arc<dyn Disk>,
    directory: PathBuf,
    workers: RwLock<Option<Workers>>,
}

struct Workers {
    jobs: crossbeam_channel::Sender<FileJob>,
    threads: Vec<JoinHandle<()>>,
}

impl SegmentFiles {
    pub fn open(disk: Arc<dyn Disk>, database: &Path, background: bool) -> Result<Self> {
        let directory = database.join(DIRECTORY);
        disk.create_directory(&directory).map_err(failed("create", &directory))?;
        let start = || {
            let (jobs, waiting) = crossbeam_channel::bounded::<FileJob>(WAITING_FILE_JOBS);
            let spawn = |waiting: crossbeam_channel::Receiver<FileJob>| {
                thread::Builder::new().name("weir-files".into()).spawn(move || waiting.iter().for_each(|job| job()))
            };
            let threads = std::iter::repeat_n(waiting, FILE_THREADS).map(spawn).try_collect();
            threads.map(|threads| Workers { jobs, threads }).map_err(|error| Error::io("cannot start a thread", error))
        };
        Ok(Self { disk, directory, workers: RwLock::new(background.then(start).transpose()?) })
    }

    pub fn list(&self) -> Result<BTreeSet<SegmentId>> {
        let paths = self.disk.list(&self.directory).map_err(failed("list", &self.directory))?;
        Ok(paths.iter().filter_map(|path| segment_id_of(path)).map(SegmentId).collect())
    }

    /// Takes charge of the files that a recovered state names, and deletes the rest.
    pub fn adopt(&self, state: &State, mut on_disk: BTreeSet<SegmentId>) {
        for live in state.tables.values().flat_map(|table| table.segments.iter()) {
            on_disk.remove(&live.segment.id);
            live.segment.file.get_or_init(|| Arc::new(self.file(live.segment.id, true)));
        }
        on_disk.into_iter().for_each(|id| drop(self.file(id, false)));
    }

    fn file(&self, id: SegmentId, is_logged: bool) -> SegmentFile {
        let path = segment_path(&self.directory, id.0);
        SegmentFile { disk: self.disk.clone(), path, is_logged: is_logged.into(), synced: Arc::default() }
    }

    /// Writes a file and starts its sync. The segment is yet to be told its keys.
    pub fn write(
        &self,
        id: SegmentId,
        rows: usize,
        columns: impl Iterator<Item = Result<(u32, ArrayRef)>>,
    ) -> Result<Segment> {
        let file = self.file(id, false);
        let (path, synced) = (file.path.clone(), file.synced.clone());
        let output = file.disk.create(&path).map_err(failed("create", &path))?;
        let layout = write_segment(&*output, rows, columns).map_err(failed("write", &path))?;
        self.in_background(move || _ = synced.set(output.sync().map_err(failed("sync", &path))));
        let (fences, last_key, fills, vain_searches) = Default::default();
        Ok(Segment {
            id,
            layout,
            plain_bytes: 0,
            fences,
            last_key,
            first_row_number: None,
            fills,
            vain_searches,
            file: Arc::new(file).into(),
        })
    }

    /// Runs a job on a file thread, or here if there are none.
    pub fn in_background(&self, job: impl FnOnce() + Send + 'static) {
        match &*self.workers.read() {
            Some(workers) => workers.jobs.send(Box::new(job)).unwrap_or_else(|unsent| unsent.0()),
            None => job(),
        }
    }

    /// Finishes the waiting jobs and ends the threads.
    pub fn drain(&self) {
        let Some(Workers { jobs, threads }) = self.workers.write().take() else { return };
        drop(jobs);
        threads.into_iter().for_each(|thread| drop(thread.join()));
    }

    /// Returns once newly written segments would survive a power loss.
    pub fn wait_until_synced(&self, segments: &[&Segment]) -> Result<()> {
        if !segments.is_empty() {
            self.disk.sync_directory(&self.directory).map_err(failed("sync", &self.directory))?;
        }
        segments.iter().filter_map(|segment| segment.file.get()).try_for_each(|file| file.synced.wait().clone())
    }
}

/// Adds what was being done, and to which file, to an error.
pub fn failed<E: Into<Error>>(verb: &str, path: &Path) -> impl FnOnce(E) -> Error {
    move |error| error.into().context(format_args!("cannot {verb} {}", path.display()))
}
