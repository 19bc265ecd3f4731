//! The one cache of what was decoded from files, bounded in bytes.
//!
//! A key stands for one version of a file, so no entry is ever stale: what is no longer asked for ages out. An entry
//! used only once is the first to go, so a long scan does not push out what is in regular use.

use foldhash::HashSet;
use parking_lot::Mutex;
use quick_cache::sync::DefaultLifecycle;
use quick_cache::{OptionsBuilder, Weighter};
use std::any::Any;
use std::convert::Infallible;
use std::sync::Arc;
use weir_types::Result;

const ENTRY_OVERHEAD_BYTES: usize = 256;
/// An entry larger than its shard is not kept, and a block of long texts may take hundreds of megabytes.
const MIN_SHARD_BYTES: usize = 512 << 20;
const TYPICAL_ENTRY_BYTES: usize = 64 << 10;
/// A sweep visits every entry, so it waits until enough segments have gone to share that cost.
const SWEPT_ENTRIES_PER_SEGMENT: usize = 1 << 14;
/// The files of segments' keys are below this.
pub const FIRST_FOREIGN_FILE: u64 = 1 << 63;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct CacheKey {
    /// Stands for one version of one file.
    pub file: u64,
    pub part: Part,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Part {
    Footer,
    CodedFooter,
    Index,
    Block {
        column: u32,
        block: u32,
    },
    CodedBlock {
        column: u32,
        block: u32,
    },
    Page {
        column: u32,
        page: u32,
    },
    Keys {
        block: u32,
    },
    KeyFilter,
    Attachment,
    /// Only says that a scan has been made. The key's file stands for its table and columns.
    VastScan,
}

type Entry = (Arc<dyn Any + Send + Sync>, usize);

#[derive(Clone)]
struct ByBytes;

impl Weighter<CacheKey, Entry> for ByBytes {
    fn weight(&self, _: &CacheKey, (_, bytes): &Entry) -> u64 {
        (bytes + ENTRY_OVERHEAD_BYTES) as u64
    }
}

pub struct Cache {
    entries: quick_cache::sync::Cache<CacheKey, Entry, ByBytes, foldhash::fast::RandomState>,
    /// Segments that are gone, and may still have entries.
    removed: Mutex<HashSet<u32>>,
}

impl Cache {
    pub fn new(capacity_bytes: usize) -> Self {
        let options = OptionsBuilder::new()
            .shards(1 << (capacity_bytes / MIN_SHARD_BYTES).clamp(1, 32).ilog2())
            .estimated_items_capacity((capacity_bytes / TYPICAL_ENTRY_BYTES).max(1024))
            .weight_capacity(capacity_bytes as u64)
            .build()
            .expect("both capacities are given");
        let entries =
            quick_cache::sync::Cache::with_options(options, ByBytes, Default::default(), DefaultLifecycle::default());
        Self { entries, removed: Mutex::default() }
    }

    pub fn capacity_bytes(&self) -> usize {
        self.entries.capacity() as usize
    }

    pub fn used_bytes(&self) -> usize {
        self.entries.weight() as usize
    }

    pub fn get<T: Any + Send + Sync>(&self, key: CacheKey) -> Option<Arc<T>> {
        self.entries.get(&key)?.0.downcast().ok()
    }

    pub fn insert<T: Any + Send + Sync>(&self, key: CacheKey, value: Arc<T>, bytes: usize) {
        self.entries.insert(key, (value, bytes));
    }

    /// Leaves alone an entry that is there already.
    pub fn insert_new<T: Any + Send + Sync>(&self, key: CacheKey, bytes: usize, make: impl FnOnce() -> T) {
        let Ok(_) = self.entries.get_or_insert_with(&key, || Ok::<Entry, Infallible>((Arc::new(make()), bytes)));
    }

    pub fn remove(&self, key: CacheKey) {
        self.entries.remove(&key);
    }

    /// Frees what is kept of segments that are gone. Otherwise their memory would wait for the cache to fill up, and new
    /// blocks would then have to be used twice to take their place.
    pub fn forget_segments(&self, ids: impl IntoIterator<Item = u64>) {
        let mut removed = self.removed.lock();
        removed.extend(ids.into_iter().map(|id| id as u32));
        if removed.len() * SWEPT_ENTRIES_PER_SEGMENT > self.entries.len() {
            let removed = std::mem::take(&mut *removed);
            // A segment's keys have its id in their low half. Another that shares that half is only read again.
            self.entries.retain(|key, _| key.file >= FIRST_FOREIGN_FILE || !removed.contains(&(key.file as u32)));
        }
    }

    /// `load` gives the value and the memory it takes.
    pub fn get_or_load<T: Any + Send + Sync>(
        &self,
        key: CacheKey,
        load: impl FnOnce() -> Result<(T, usize)>,
    ) -> Result<Arc<T>> {
        if let Some(value) = self.get(key) {
            return Ok(value);
        }
        let (value, bytes) = load()?;
        let value = Arc::new(value);
        self.insert(key, value.clone(), bytes);
        Ok(value)
    }
}
