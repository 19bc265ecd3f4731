//! Counts and latencies, and the table that shows them.

use hdrhistogram::Histogram;
use std::fmt;
use std::time::Duration;

/// Latencies to three digits, with the count of what failed.
#[derive(Clone)]
pub struct Latencies {
    micros: Histogram<u64>,
    pub retries: u64,
    pub errors: u64,
}

impl Default for Latencies {
    fn default() -> Self {
        Self { micros: Histogram::new(3).expect("three digits are in range"), retries: 0, errors: 0 }
    }
}

impl Latencies {
    pub fn record(&mut self, latency: Duration) {
        self.record_many(latency, 1);
    }

    pub fn record_many(&mut self, latency: Duration, count: u64) {
        self.micros.record_n(latency.as_micros() as u64, count).expect("the histogram grows as needed");
    }

    pub fn add(&mut self, other: &Self) {
        self.micros.add(&other.micros).expect("the histogram grows as needed");
        self.retries += other.retries;
        self.errors += other.errors;
    }

    pub fn count(&self) -> u64 {
        self.micros.len()
    }

    /// In milliseconds. 100 gives the greatest.
    pub fn percentile(&self, percent: f64) -> f64 {
        self.micros.value_at_percentile(percent) as f64 / 1000.0
    }
}

/// One line of a run's table: a window, or the total.
pub struct Report {
    pub label: String,
    pub elapsed: Duration,
    pub latencies: Latencies,
}

impl Report {
    pub const HEADER: &str = "Window\tTxs\tTxs/Sec\tRetries\tErrors\tp50(ms)\tp95(ms)\tp99(ms)\tpMax(ms)";

    pub fn rate(&self) -> f64 {
        self.latencies.count() as f64 / self.elapsed.as_secs_f64()
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { label, latencies, .. } = self;
        write!(f, "{label}\t{}\t{:.0}\t{}\t{}", latencies.count(), self.rate(), latencies.retries, latencies.errors)?;
        [50.0, 95.0, 99.0, 100.0].iter().try_for_each(|&percent| write!(f, "\t{:.2}", latencies.percentile(percent)))
    }
}
