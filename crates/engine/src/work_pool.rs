//! The memory that running queries and imports share.
//!
//! Operators that can spill take all that they are offered, so they divide only part of the pool among them.
//! The rest is kept for those that cannot.

use datafusion::common::{Result, resources_err};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation};
use parking_lot::Mutex;
use std::fmt;
use std::sync::Arc;

#[derive(Debug)]
pub struct WorkPool {
    bytes: usize,
    usage: Mutex<Usage>,
    /// Of a single query's pool, the one that all share.
    outer: Option<Arc<dyn MemoryPool>>,
}

#[derive(Debug, Default)]
struct Usage {
    spillers: usize,
    spillable_bytes: usize,
    merge_bytes: usize,
    exchange_bytes: usize,
    other_bytes: usize,
}

impl Usage {
    fn bytes_of(&mut self, consumer: &MemoryConsumer) -> &mut usize {
        match consumer {
            _ if spills(consumer) => &mut self.spillable_bytes,
            _ if is_merge(consumer) => &mut self.merge_bytes,
            _ if is_exchange(consumer) => &mut self.exchange_bytes,
            _ => &mut self.other_bytes,
        }
    }

    fn unspillable_bytes(&self, pool_bytes: usize) -> usize {
        self.other_bytes + self.merge_bytes.min(pool_bytes / 8) + self.exchange_bytes.min(pool_bytes / 4)
    }
}

/// An exchange between partitions can deadlock once it spills (DataFusion's issue 24883), so it is never
/// refused. What it holds comes out of the others' shares, but only so far that they can still run.
fn is_exchange(consumer: &MemoryConsumer) -> bool {
    consumer.can_spill() && consumer.name().starts_with("RepartitionExec")
}

/// A merge holds a few batches of a bounded number of runs, but is charged for every buffer that each of them
/// shares, many times over. So it is never refused either, and counts for only so much.
fn is_merge(consumer: &MemoryConsumer) -> bool {
    ["ExternalSorterMerge", "SortPreservingMergeExec"].iter().any(|name| consumer.name().starts_with(name))
}

fn spills(consumer: &MemoryConsumer) -> bool {
    consumer.can_spill() && !is_exchange(consumer)
}

impl WorkPool {
    pub fn new(bytes: usize, outer: Option<Arc<dyn MemoryPool>>) -> Self {
        Self { bytes, usage: Mutex::default(), outer }
    }
}

impl fmt::Display for WorkPool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} MB for {}", self.bytes / 1_000_000, if self.outer.is_some() { "one query" } else { "queries" })
    }
}

impl MemoryPool for WorkPool {
    fn name(&self) -> &str {
        "work"
    }

    fn register(&self, consumer: &MemoryConsumer) {
        self.usage.lock().spillers += usize::from(spills(consumer));
        self.outer.iter().for_each(|outer| outer.register(consumer));
    }

    fn unregister(&self, consumer: &MemoryConsumer) {
        self.usage.lock().spillers -= usize::from(spills(consumer));
        self.outer.iter().for_each(|outer| outer.unregister(consumer));
    }

    fn grow(&self, reservation: &MemoryReservation, additional: usize) {
        *self.usage.lock().bytes_of(reservation.consumer()) += additional;
        self.outer.iter().for_each(|outer| outer.grow(reservation, additional));
    }

    fn shrink(&self, reservation: &MemoryReservation, shrink: usize) {
        *self.usage.lock().bytes_of(reservation.consumer()) -= shrink;
        self.outer.iter().for_each(|outer| outer.shrink(reservation, shrink));
    }

    fn try_grow(&self, reservation: &MemoryReservation, additional: usize) -> Result<()> {
        let (consumer, mut usage) = (reservation.consumer(), self.usage.lock());
        let fits = if spills(consumer) {
            let shared_bytes =
                (self.bytes / 4 * 3).saturating_sub(usage.unspillable_bytes(self.bytes)).max(self.bytes / 4);
            // An operator must hold one batch to spill it, however much the others have taken.
            let is_first = reservation.size() == 0 && additional <= self.bytes / 2;
            is_first || reservation.size() + additional <= shared_bytes / usage.spillers
        } else {
            let is_free = usage.spillable_bytes + usage.unspillable_bytes(self.bytes) + additional <= self.bytes;
            is_free || is_exchange(consumer) || is_merge(consumer)
        };
        if !fits {
            return resources_err!("{} cannot have {} kB more, of {self}", consumer.name(), additional.div_ceil(1000));
        }
        self.outer.iter().try_for_each(|outer| outer.try_grow(reservation, additional))?;
        *usage.bytes_of(consumer) += additional;
        Ok(())
    }

    fn reserved(&self) -> usize {
        let usage = self.usage.lock();
        usage.spillable_bytes + usage.unspillable_bytes(self.bytes)
    }

    fn memory_limit(&self) -> MemoryLimit {
        MemoryLimit::Finite(self.bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_exchange_is_never_refused_and_leaves_most_of_the_pool_to_others() {
        let pool: Arc<dyn MemoryPool> = Arc::new(WorkPool::new(1000, None));
        let exchange = MemoryConsumer::new("RepartitionExec[0]").with_can_spill(true).register(&pool);
        exchange.try_grow(5000).unwrap();
        let join = MemoryConsumer::new("HashJoinInput").register(&pool);
        assert!(join.try_grow(751).is_err());
        join.try_grow(750).unwrap();
    }
}
