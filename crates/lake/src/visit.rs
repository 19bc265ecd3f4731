//! One caller's statement, and one run of it: what it may reach, what it has read, and which files it has touched.

use crate::warm::{CacheState, Change, Held, Lake};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use weir_buckets::{Address, Aws, Bucket};
use weir_types::Result;

/// Enough for the footer of most files.
pub(crate) const MIN_TAIL_BYTES: u64 = 64 << 10;
/// Reading this much takes about as long as a second request.
const MAX_TAIL_BYTES: u64 = 1 << 20;

/// What a caller may read, and with which credentials.
pub trait Reach: Send + Sync {
    /// The full path, if the caller may read there.
    fn locate(&self, path: &Path) -> Result<PathBuf>;
    fn check_bucket(&self, url: &str) -> Result<()>;
    /// Whether the caller may reach any bucket at all, and so may ask a catalog where tables are.
    fn check_catalog(&self) -> Result<()>;
    fn aws(&self) -> Result<Arc<Aws>>;
}

/// What the runs of one statement share.
pub struct Reading {
    pub(crate) lake: Arc<Lake>,
    pub(crate) reach: Box<dyn Reach>,
    aws: OnceLock<Result<Arc<Aws>>>,
    /// How much of an object's end to ask for. It grows to what earlier runs needed, so later ones ask only once.
    tail_bytes: AtomicU64,
}

impl Reading {
    pub fn new(lake: Arc<Lake>, reach: impl Reach + 'static) -> Arc<Self> {
        Arc::new(Self { lake, reach: Box::new(reach), aws: OnceLock::new(), tail_bytes: MIN_TAIL_BYTES.into() })
    }

    /// `on_warming` hears of each file that has to be read.
    pub fn visit(self: &Arc<Self>, on_warming: Option<Box<dyn Fn(Change) + Send + Sync>>) -> Arc<Visit> {
        Arc::new(Visit { reading: self.clone(), on_warming, usage: Mutex::default(), touched: Mutex::default() })
    }

    pub(crate) fn aws(&self) -> Result<&Arc<Aws>> {
        self.aws.get_or_init(|| self.reach.aws()).as_ref().map_err(Clone::clone)
    }

    /// For questions that name no URL.
    pub fn catalog(&self) -> Result<&Arc<Aws>> {
        self.reach.check_catalog().and_then(|()| self.aws())
    }

    /// The server that `s3://` means, unless it is Amazon's.
    pub fn s3_endpoint(&self) -> Option<String> {
        self.aws().ok()?.s3_endpoint().map(Into::into)
    }

    /// The bucket of a URL that the caller may read.
    pub fn bucket(&self, address: &Address) -> Result<Bucket> {
        self.reach.check_bucket(&address.to_string())?;
        Ok(self.aws()?.bucket(address))
    }

    pub fn may_read(&self, url: &str) -> bool {
        self.reach.check_bucket(url).is_ok()
    }

    pub(crate) fn tail_bytes(&self) -> u64 {
        self.tail_bytes.load(Relaxed)
    }

    pub(crate) fn note_needed_tail(&self, bytes: u64) {
        if bytes <= MAX_TAIL_BYTES {
            self.tail_bytes.fetch_max(bytes + bytes / 8, Relaxed);
        }
    }
}

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Usage {
    pub files: u64,
    /// To S3 and Glue, without retries.
    pub requests: u64,
    pub read_bytes: u64,
    /// A block is up to 8,192 values of one column.
    pub cached_blocks: u64,
    pub decoded_blocks: u64,
    /// Those that pruning left.
    pub scanned_rows: u64,
}

impl std::ops::AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        self.files += other.files;
        self.requests += other.requests;
        self.read_bytes += other.read_bytes;
        self.cached_blocks += other.cached_blocks;
        self.decoded_blocks += other.decoded_blocks;
        self.scanned_rows += other.scanned_rows;
    }
}

pub struct Visit {
    pub reading: Arc<Reading>,
    on_warming: Option<Box<dyn Fn(Change) + Send + Sync>>,
    pub usage: Mutex<Usage>,
    touched: Mutex<Touched>,
}

#[derive(Default)]
struct Touched {
    files: Vec<Touch>,
    kept_tail_bytes: usize,
    is_over: bool,
}

struct Touch {
    name: Arc<str>,
    held: Arc<Held>,
    /// How many of the file's entries had left the cache when the visit came to it.
    losses: u64,
    is_warming: bool,
}

impl Visit {
    /// Gives the file's number within this visit.
    pub(crate) fn touch(&self, name: &Arc<str>, held: &Arc<Held>) -> usize {
        self.usage.lock().files += 1;
        let (losses, files) = (held.note_use(), &mut self.touched.lock().files);
        files.push(Touch { name: name.clone(), held: held.clone(), losses, is_warming: false });
        files.len() - 1
    }

    pub(crate) fn note_miss(&self, number: usize) {
        let mut touched = self.touched.lock();
        if !touched.is_over
            && let Some(touch) = touched.files.get_mut(number).filter(|touch| !touch.is_warming)
        {
            touch.is_warming = true;
            touch.held.start_warming();
            if let Some(tell) = &self.on_warming {
                tell(Change { name: touch.name.clone(), held: touch.held.clone(), state: CacheState::WarmingUp });
            }
        }
    }

    /// Whether there is room to keep so many bytes of a file's end until the file is scanned.
    pub(crate) fn may_keep_tail(&self, bytes: usize) -> bool {
        let kept = &mut self.touched.lock().kept_tail_bytes;
        *kept += bytes;
        *kept <= self.reading.lake.cache.capacity_bytes() / 8
    }

    /// Ends the visit, and gives the state in which it leaves each file.
    pub fn finish(&self) -> Vec<Change> {
        let touched = std::mem::replace(&mut *self.touched.lock(), Touched { is_over: true, ..Touched::default() });
        let settle =
            |Touch { name, held, losses, is_warming }| Change { state: held.settle(losses, is_warming), name, held };
        touched.files.into_iter().map(settle).collect()
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        self.finish();
    }
}
