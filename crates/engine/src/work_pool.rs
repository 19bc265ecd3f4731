//! The memory that running queries and imports share.
//!
//! Operators that can spill take all that they are offered. DataFusion's fair pool offers them everything,
//! and then fails the merge that reads their spills. This one keeps some back for those that cannot spill.

use datafusion::common::Result;
use datafusion::execution::memory_pool::{FairSpillPool, MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation};
use std::fmt;

#[derive(Debug)]
pub struct WorkPool {
    fair: FairSpillPool,
    bytes: usize,
}

impl WorkPool {
    pub fn new(bytes: usize) -> Self {
        Self { fair: FairSpillPool::new(bytes / 4 * 3), bytes }
    }
}

impl fmt::Display for WorkPool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.fair.fmt(f)
    }
}

impl MemoryPool for WorkPool {
    fn name(&self) -> &str {
        "work"
    }

    fn register(&self, consumer: &MemoryConsumer) {
        self.fair.register(consumer);
    }

    fn unregister(&self, consumer: &MemoryConsumer) {
        self.fair.unregister(consumer);
    }

    fn grow(&self, reservation: &MemoryReservation, additional: usize) {
        self.fair.grow(reservation, additional);
    }

    fn shrink(&self, reservation: &MemoryReservation, shrink: usize) {
        self.fair.shrink(reservation, shrink);
    }

    fn try_grow(&self, reservation: &MemoryReservation, additional: usize) -> Result<()> {
        if reservation.consumer().can_spill() || self.reserved() + additional > self.bytes {
            return self.fair.try_grow(reservation, additional);
        }
        self.grow(reservation, additional);
        Ok(())
    }

    fn reserved(&self) -> usize {
        self.fair.reserved()
    }

    fn memory_limit(&self) -> MemoryLimit {
        MemoryLimit::Finite(self.bytes)
    }
}
