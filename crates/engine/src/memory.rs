//! How the server's memory limit is divided.

use crate::work_pool::WorkPool;
use datafusion::config::{ConfigNonZeroUsize, ExecutionOptions};
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation};
use std::sync::Arc;
use sysinfo::{MemoryRefreshKind, RefreshKind, System};

const MIB: usize = 1 << 20;
pub const MIN_MEMORY_LIMIT_BYTES: u64 = 64_000_000;

/// The store's cache, memtables and merges.
const STORE_PERCENT: usize = 40;
/// Sorts, joins, aggregations and imports. The rest is for code, batches in flight and the allocator.
const WORK_PERCENT: usize = 40;

/// How many spilled runs are merged at a time.
pub const MERGE_WIDTH: usize = 16;
const MIN_BYTES_PER_CORE: usize = 12 * MIB;
const MIN_BATCH_ROWS: usize = 128;
/// The width of rows that the size of batches allows for.
pub const ALLOWED_ROW_BYTES: usize = 1 << 10;
/// How many batches a core's memory must have room for.
const BATCHES_PER_CORE: usize = 64;

const MIN_CHUNK_BYTES: usize = MIB;
const MAX_CHUNK_BYTES: usize = 8 * MIB;
/// A chunk of input is held beside its columns, its sort keys and its encoded segment.
const CHUNK_COPIES: usize = 6;
const MAX_GATHERED_BYTES: usize = 256 * MIB;

/// Half of the machine's memory, or of the container's.
pub fn default_memory_limit_bytes() -> u64 {
    let system =
        System::new_with_specifics(RefreshKind::nothing().with_memory(MemoryRefreshKind::nothing().with_ram()));
    let total = system.cgroup_limits().map_or(system.total_memory(), |container| container.total_memory);
    (total / 2).max(MIN_MEMORY_LIMIT_BYTES)
}

pub fn limit_batches(options: &mut ExecutionOptions, batch_rows: usize) {
    if batch_rows < options.batch_size.get() {
        // A sort would join its batches, cut them up again, and fail as each piece is charged for all the strings.
        options.sort_in_place_threshold_bytes = 0;
        options.batch_size = ConfigNonZeroUsize::try_new(batch_rows).expect("it is not zero");
    }
}

/// All that a query's pool could give it.
pub fn work_bytes(context: &TaskContext) -> usize {
    if let MemoryLimit::Finite(bytes) = context.memory_pool().memory_limit() { bytes } else { usize::MAX }
}

/// In bytes.
pub fn room_for_a_batch(context: &TaskContext) -> usize {
    work_bytes(context) / context.session_config().target_partitions() / BATCHES_PER_CORE
}

pub struct Memory {
    pub store_bytes: usize,
    work_bytes: usize,
    pub work: Arc<dyn MemoryPool>,
}

/// What one import may use, for as long as this is held.
pub struct ImportShare {
    pub threads: usize,
    pub chunk_bytes: usize,
    reserved: MemoryReservation,
}

impl ImportShare {
    /// Room to sort rows into an export's partitions, while those before them are still being written.
    pub fn gather(&self) -> (usize, MemoryReservation) {
        let more = self.reserved.new_empty();
        let wanted = std::iter::successors(Some(MAX_GATHERED_BYTES), |bytes| Some(bytes / 2));
        let least = self.threads * self.chunk_bytes;
        // It leaves at least as much free as it takes.
        let granted = wanted.take_while(|&bytes| bytes > least).find(|bytes| more.try_resize(4 * bytes).is_ok());
        more.resize(2 * granted.unwrap_or(0));
        (granted.unwrap_or(least), more)
    }
}

impl Memory {
    pub fn divide(limit_bytes: u64) -> Self {
        let limit_bytes = usize::try_from(limit_bytes).unwrap_or(usize::MAX);
        let work_bytes = limit_bytes / 100 * WORK_PERCENT;
        let work = Arc::new(WorkPool::new(work_bytes, None));
        Self { store_bytes: limit_bytes / 100 * STORE_PERCENT, work_bytes, work }
    }

    /// For the messages of requests, which grow as they are decoded: a tenth of the limit.
    pub fn intake_bytes(&self) -> usize {
        self.work_bytes / WORK_PERCENT * 10
    }

    /// For segments on their way to a bucket and from it: a sixteenth of the limit, as far as that helps.
    pub fn transit_bytes(&self) -> usize {
        (self.work_bytes / WORK_PERCENT * 100 / 16).min(512 * MIB)
    }

    /// The most that is sorted without asking the pool.
    pub fn uncounted_sort_bytes(&self) -> usize {
        self.work_bytes / 16
    }

    /// A pool for one query, which takes at most this much of the shared one.
    pub fn for_query(&self, bytes: usize) -> Self {
        let work_bytes = bytes.min(self.work_bytes);
        Self { store_bytes: 0, work_bytes, work: Arc::new(WorkPool::new(work_bytes, Some(self.work.clone()))) }
    }

    /// How many cores a query can use, each with enough memory to spill in.
    pub fn query_cores(&self, cores: usize) -> usize {
        (self.work_bytes / MIN_BYTES_PER_CORE).clamp(1, cores)
    }

    pub fn core_bytes(&self, cores: usize) -> usize {
        self.work_bytes / self.query_cores(cores)
    }

    /// A spilling operator holds a batch from each run that it merges, so little memory needs small batches.
    pub fn fit(&self, options: &mut ExecutionOptions, cores: usize) {
        options.target_partitions = self.query_cores(cores);
        let share_bytes = self.core_bytes(cores);
        limit_batches(options, (share_bytes / BATCHES_PER_CORE / ALLOWED_ROW_BYTES).max(MIN_BATCH_ROWS));
        options.sort_spill_reservation_bytes = options.sort_spill_reservation_bytes.min(share_bytes / 16);
    }

    /// Takes at most half of what is free, with smaller chunks and then fewer threads. It never
    /// waits: the import may be the only reader of a query that holds the memory.
    pub fn import_share(&self, threads: usize) -> ImportShare {
        let chunks_bytes = self.work_bytes.saturating_sub(self.work.reserved()) / 2 / CHUNK_COPIES;
        let chunk_bytes = (chunks_bytes / threads).clamp(MIN_CHUNK_BYTES, MAX_CHUNK_BYTES);
        let threads = (chunks_bytes / chunk_bytes).clamp(1, threads);
        let reserved = MemoryConsumer::new("import").register(&self.work);
        reserved.grow(threads * chunk_bytes * CHUNK_COPIES);
        ImportShare { threads, chunk_bytes, reserved }
    }
}
