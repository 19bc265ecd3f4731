//! How many queries have ended, how, and after how long. Adding one takes no lock unless it failed.

use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;
use weir_types::ErrorKind;

/// In seconds. One more bucket takes the rest.
pub const DURATION_BOUNDS: [f64; 14] =
    [0.0001, 0.0003, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0, 1000.0];

#[derive(Default)]
pub struct Counters {
    successes: AtomicU64,
    failures: Mutex<BTreeMap<&'static str, u64>>,
    by_duration: [AtomicU64; DURATION_BOUNDS.len() + 1],
    total_micros: AtomicU64,
}

/// Of one interface, since the server started.
pub struct QueryCounts {
    pub running: usize,
    pub by_status: BTreeMap<&'static str, u64>,
    /// For each of [`DURATION_BOUNDS`], those that it is the first to hold. Then the rest.
    pub by_duration: Vec<u64>,
    pub total_time: Duration,
}

pub fn status(failure: Option<ErrorKind>) -> &'static str {
    failure.map_or("SUCCESS", ErrorKind::status)
}

impl Counters {
    pub fn add(&self, took: Duration, failure: Option<ErrorKind>) {
        match failure {
            None => _ = self.successes.fetch_add(1, Relaxed),
            Some(_) => *self.failures.lock().entry(status(failure)).or_default() += 1,
        }
        let seconds = took.as_secs_f64();
        self.by_duration[DURATION_BOUNDS.partition_point(|&bound| bound < seconds)].fetch_add(1, Relaxed);
        self.total_micros.fetch_add(took.as_micros() as u64, Relaxed);
    }

    pub fn read(&self, running: usize) -> QueryCounts {
        let mut by_status = self.failures.lock().clone();
        by_status.insert(status(None), self.successes.load(Relaxed));
        QueryCounts {
            running,
            by_status,
            by_duration: self.by_duration.iter().map(|count| count.load(Relaxed)).collect(),
            total_time: Duration::from_micros(self.total_micros.load(Relaxed)),
        }
    }
}
