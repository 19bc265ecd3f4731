//! Which files have parts in the cache, and who is to be told when those leave.
//!
//! Entries belong to one version of one file, as one set of credentials has read it. Each carries a [`Charge`], which
//! is dropped with it, so what is known here is what the cache holds. A charge can be dropped under the cache's lock,
//! so the cache is never called under a lock of this module.

use crate::visit::Reading;
use foldhash::{HashMap, HashSet};
use itertools::Itertools;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use std::any::Any;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant, SystemTime};
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use weir_buckets::Version;
use weir_files::{Cache, CacheKey, FIRST_FOREIGN_FILE, Part};

/// A listing shows that an object is unchanged, but not that it may still be read.
const PROOF_LASTS: Duration = Duration::from_secs(60);

pub struct Lake {
    pub(crate) cache: Arc<Cache>,
    files: Mutex<HashMap<FileId, Weak<Held>>>,
    next_id: AtomicU64,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum FileId {
    Local(Arc<Path>),
    /// With the identity of the endpoint and credentials.
    Object(Arc<str>, u64),
}

/// One version of a file.
pub(crate) struct Held {
    lake: Weak<Lake>,
    id: u64,
    file: FileId,
    pub version: Version,
    record: Mutex<Record>,
}

struct Record {
    parts: HashSet<Part>,
    bytes: usize,
    /// How many entries have left the cache.
    losses: u64,
    warming_visits: usize,
    /// Whether all that the last visit needed is still there.
    is_whole: bool,
    is_replaced: bool,
    uses: u64,
    used_at: SystemTime,
    read_at: Instant,
    /// Those that have been told that it is warm, each with its name for the file.
    watches: Vec<(CacheWatch, Arc<str>)>,
}

struct Entry<T> {
    value: T,
    _charge: Charge,
}

struct Charge {
    held: Arc<Held>,
    part: Part,
    bytes: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum CacheState {
    /// A query is reading from the file.
    WarmingUp,
    /// All that the last query needed of it is in the cache.
    Warm,
    /// Some or all of that has left the cache, or the file has been replaced.
    Shutdown,
}

impl CacheState {
    pub fn name(self) -> &'static str {
        match self {
            Self::WarmingUp => "warmingUp",
            Self::Warm => "warm",
            Self::Shutdown => "shutdown",
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct CacheEvent {
    /// The file's URL or path, as the query named it.
    pub key: Arc<str>,
    pub state: CacheState,
}

/// What a visit did to a file. A [`CacheWatch`] makes an event of it.
pub struct Change {
    pub(crate) name: Arc<str>,
    pub(crate) held: Arc<Held>,
    pub(crate) state: CacheState,
}

/// One listener's knowledge of which files are warm. Clones share it.
#[derive(Debug, Clone)]
pub struct CacheWatch(UnboundedSender<CacheEvent>);

impl CacheWatch {
    /// The receiver gets one `Shutdown` for each `Warm` that the watch has been told, when its time comes.
    pub fn new() -> (Self, UnboundedReceiver<CacheEvent>) {
        let (sender, receiver) = mpsc::unbounded_channel();
        (Self(sender), receiver)
    }

    /// The event to deliver now, unless the listener knows already.
    pub fn tell(&self, Change { name, held, state }: Change) -> Option<CacheEvent> {
        let mut record = held.record.lock();
        record.watches.retain(|(watch, _)| !watch.0.is_closed());
        let known = record.watches.iter().position(|(watch, own)| watch.0.same_channel(&self.0) && *own == name);
        let state = match (state, known) {
            (CacheState::WarmingUp, known) => {
                known.map(|at| record.watches.swap_remove(at));
                state
            }
            (_, Some(_)) => return None,
            _ if record.is_whole => {
                record.watches.push((self.clone(), name.clone()));
                CacheState::Warm
            }
            _ => CacheState::Shutdown,
        };
        Some(CacheEvent { key: name, state })
    }
}

pub struct FileStatus {
    pub key: String,
    pub state: CacheState,
    pub version: String,
    pub file_bytes: u64,
    pub cached_bytes: u64,
    pub cached_columns: u64,
    pub uses: u64,
    pub used_at: SystemTime,
}

impl Lake {
    pub fn new(cache: Arc<Cache>) -> Arc<Self> {
        Arc::new(Self { cache, files: Mutex::default(), next_id: FIRST_FOREIGN_FILE.into() })
    }

    /// The version that was seen last.
    pub(crate) fn known(&self, file: &FileId) -> Option<Arc<Held>> {
        self.files.lock().get(file)?.upgrade()
    }

    /// Takes note that this version has just been found readable, and drops what is kept of any other.
    pub(crate) fn hold(self: &Arc<Self>, file: &FileId, version: Version) -> Arc<Held> {
        let mut files = self.files.lock();
        let known = files.get(file).and_then(Weak::upgrade);
        if let Some(held) = known.as_ref().filter(|held| held.version == version) {
            drop(files);
            held.record.lock().read_at = Instant::now();
            return held.clone();
        }
        let record = Mutex::new(Record {
            parts: HashSet::default(),
            bytes: 0,
            losses: 0,
            warming_visits: 0,
            is_whole: false,
            is_replaced: false,
            uses: 0,
            used_at: SystemTime::now(),
            read_at: Instant::now(),
            watches: Vec::new(),
        });
        let (lake, id) = (Arc::downgrade(self), self.next_id.fetch_add(1, Relaxed));
        let held = Arc::new(Held { lake, id, file: file.clone(), version, record });
        files.insert(file.clone(), Arc::downgrade(&held));
        drop(files);
        known.inspect(|old| self.empty(old));
        held
    }

    /// Drops what is kept of a file that is gone, or may no longer be read.
    pub(crate) fn forget(&self, file: &FileId) {
        let removed = self.files.lock().remove(file);
        removed.and_then(|held| held.upgrade()).inspect(|held| self.empty(held));
    }

    fn empty(&self, held: &Held) {
        let parts = {
            let mut record = held.record.lock();
            record.is_replaced = true;
            record.lose();
            record.parts.iter().copied().collect_vec()
        };
        parts.into_iter().for_each(|part| self.cache.remove(CacheKey { file: held.id, part }));
    }

    pub(crate) fn get<T: Any + Send + Sync + Clone>(&self, held: &Held, part: Part) -> Option<T> {
        Some(self.cache.get::<Entry<T>>(CacheKey { file: held.id, part })?.value.clone())
    }

    pub(crate) fn keep<T: Any + Send + Sync>(&self, held: &Arc<Held>, part: Part, value: T, bytes: usize) {
        if held.record.lock().is_replaced {
            return;
        }
        self.cache.insert_new(CacheKey { file: held.id, part }, bytes, || {
            let mut record = held.record.lock();
            record.parts.insert(part);
            record.bytes += bytes;
            Entry { value, _charge: Charge { held: held.clone(), part, bytes } }
        });
    }
}

impl Reading {
    /// The files in the cache that this caller may reach, and that its own credentials have read.
    pub fn status(&self) -> Vec<FileStatus> {
        let all = self.lake.files.lock().values().cloned().collect_vec();
        let status = |held: Arc<Held>| {
            let key = match &held.file {
                FileId::Local(path) => self.reach.locate(path).ok().map(|_| path.display().to_string())?,
                FileId::Object(url, identity) => {
                    (self.may_read(url) && self.aws().ok()?.identity == *identity).then(|| url.to_string())?
                }
            };
            let record = held.record.lock();
            let column = |part: &Part| if let Part::Block { column, .. } = part { Some(*column) } else { None };
            (record.bytes > 0 || record.warming_visits > 0).then(|| FileStatus {
                key,
                state: record.state(),
                version: held.version.etag.clone(),
                file_bytes: held.version.bytes,
                cached_bytes: record.bytes as u64,
                cached_columns: record.parts.iter().filter_map(column).unique().count() as u64,
                uses: record.uses,
                used_at: record.used_at,
            })
        };
        all.iter()
            .filter_map(Weak::upgrade)
            .filter_map(status)
            .sorted_by(|left, right| left.key.cmp(&right.key))
            .collect()
    }
}

impl Held {
    pub fn was_read_lately(&self) -> bool {
        self.record.lock().read_at.elapsed() < PROOF_LASTS
    }

    /// Gives the number of losses so far.
    pub fn note_use(&self) -> u64 {
        let mut record = self.record.lock();
        (record.uses, record.used_at) = (record.uses + 1, SystemTime::now());
        record.losses
    }

    pub fn start_warming(&self) {
        self.record.lock().warming_visits += 1;
    }

    /// Ends a visit that began after so many losses.
    pub fn settle(&self, losses: u64, was_warming: bool) -> CacheState {
        let mut record = self.record.lock();
        record.warming_visits -= usize::from(was_warming);
        record.is_whole |= record.losses == losses && record.bytes > 0 && !record.is_replaced;
        if record.is_whole { CacheState::Warm } else { CacheState::Shutdown }
    }
}

impl Record {
    fn state(&self) -> CacheState {
        match (self.warming_visits, self.is_whole) {
            (1.., _) => CacheState::WarmingUp,
            (0, true) => CacheState::Warm,
            (0, false) => CacheState::Shutdown,
        }
    }

    fn lose(&mut self) {
        (self.losses, self.is_whole) = (self.losses + 1, false);
        for (watch, key) in self.watches.drain(..) {
            // The listener may have left.
            let _ = watch.0.send(CacheEvent { key, state: CacheState::Shutdown });
        }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        let mut record = self.held.record.lock();
        record.parts.remove(&self.part);
        record.bytes -= self.bytes;
        record.lose();
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        let Some(lake) = self.lake.upgrade() else { return };
        let mut files = lake.files.lock();
        if files.get(&self.file).is_some_and(|known| known.strong_count() == 0) {
            files.remove(&self.file);
        }
    }
}
