//! Holding the writers of a partition to its topic's write speed, if it has one.

use parking_lot::Mutex;
use std::collections::HashMap;
use std::time::{Duration, Instant};
use weir_store::{Topic, TopicId};

/// For each partition in debt, when what it was given will have been paid for.
#[derive(Default)]
pub struct Quotas(Mutex<HashMap<(TopicId, u32), Instant>>);

impl Quotas {
    /// Charges for a write, and says how long it must wait. Unless the topic says otherwise, a burst is a second's worth.
    pub fn charge(&self, topic: &Topic, partition: u32, bytes: usize) -> Duration {
        let Some(speed) = topic.write_bytes_per_second else { return Duration::ZERO };
        let time_for = |bytes: u64| Duration::from_secs_f64((bytes as f64 / speed.max(1) as f64).min(u32::MAX.into()));
        let (mut debts, now) = (self.0.lock(), Instant::now());
        debts.retain(|_, paid_at| *paid_at > now);
        let paid_at = debts.entry((topic.id, partition)).or_insert(now);
        *paid_at += time_for(bytes as u64);
        (*paid_at - now).saturating_sub(time_for(topic.write_burst_bytes.unwrap_or(speed)))
    }
}
