//! Background work for topics: retention, forgetting producers, and moving messages from the log to files.
//!
//! Each commit works out when retention is next due for the partitions that it touched. Only the earliest such time
//! is kept, so idle topics cost nothing until one of them has something to delete.

use super::definition::{TopicId, micros};
use super::partition::{Block, Partition, Place};
use super::reader::TopicReader;
use super::staging::Packer;
use super::state::{Event, TopicEdit, TopicState, Topics, Touched};
use crate::accounts::Permit;
use crate::state::{Change, State};
use crate::store::Shared;
use itertools::Itertools;
use parking_lot::{Mutex, RwLock};
use std::cmp::Reverse;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering};
use std::time::{Duration, Instant};
use weir_types::{ErrorKind, Result, bail};

/// A producer without a cursor is forgotten once it has been idle so long, and its messages are gone.
const PRODUCER_LIFE: Duration = Duration::from_secs(14 * 24 * 3600);
const PRODUCER_SWEEP_PERIOD: Duration = Duration::from_secs(3600);
/// Passes of retention are at least this far apart, or the second after one has failed.
const RETENTION_REST: Duration = Duration::from_secs(1);
const RETENTION_RETRY: Duration = Duration::from_secs(10);

type Watcher = Box<dyn Fn(Event) + Send + Sync>;

#[derive(Default)]
pub struct Upkeep {
    pub watchers: RwLock<Vec<Watcher>>,
    retention_due: AtomicI64,
    sweep_due: AtomicI64,
    /// Some partition may hold enough in the log for a file.
    has_long_tail: AtomicBool,
    packing: Mutex<()>,
}

impl TopicState {
    /// When retention may delete a partition's first message. Very late if a consumer holds it.
    fn retention_due(&self, index: u32) -> i64 {
        let Some(partition) = self.partitions.get(&index).filter(|partition| !partition.is_empty()) else {
            return i64::MAX;
        };
        let is_too_large = self.ends_over_size(partition).next().is_some();
        let period = if is_too_large { 0 } else { micros(self.topic.retention_period) };
        let holds = self.holds(index).filter(|(committed, _)| *committed <= partition.extent.start);
        partition.extent.first_time.saturating_add(holds.map(|(_, hold)| hold).fold(period, i64::max))
    }

    /// The committed offset of each consumer that keeps unread messages, and for how long it does.
    fn holds(&self, index: u32) -> impl Iterator<Item = (u64, i64)> {
        let holding = self.topic.consumers.iter().filter(|consumer| consumer.hold() > 0);
        holding.map(move |consumer| (self.committed(consumer.id, index), consumer.hold()))
    }

    /// Where each block ends that does not fit the limit of size, oldest first. The newest block always stays.
    fn ends_over_size(&self, partition: &Partition) -> impl Iterator<Item = u64> {
        let mut excess = partition.bytes.saturating_sub(self.topic.retention_bytes.unwrap_or(u64::MAX));
        let blocks = partition.blocks.values().take(partition.blocks.len().saturating_sub(1));
        blocks.map_while(move |block| {
            let rest = excess.saturating_sub(block.place.bytes());
            (std::mem::replace(&mut excess, rest) > 0).then(|| block.end())
        })
    }
}

impl Shared {
    /// Tells the watchers of a commit, and says whether the background thread should hear of it too.
    pub fn announce(&self, state: &State, touched: &[Touched]) -> bool {
        let upkeep = &self.upkeep;
        let changed_catalog = state.catalog_commit == state.commit;
        if touched.is_empty() && !changed_catalog {
            return false;
        }
        let events = changed_catalog.then_some(Event::Catalog).into_iter();
        for event in events.chain(touched.iter().filter_map(|touched| touched.event)).dedup() {
            upkeep.watchers.read().iter().for_each(|watcher| watcher(event));
        }
        let mut due = if changed_catalog && !state.topics.by_id.is_empty() { 0 } else { i64::MAX };
        let mut has_long_tail = false;
        for Touched { topic, partition, .. } in touched {
            if let Some(topic) = state.topics.by_id.get(topic) {
                due = due.min(topic.retention_due(*partition));
                has_long_tail |= topic.partitions.get(partition).is_some_and(|partition| self.is_long(partition));
            }
        }
        let is_newly_long = has_long_tail && !upkeep.has_long_tail.swap(true, Ordering::SeqCst);
        let is_sooner = upkeep.retention_due.fetch_min(due, Ordering::SeqCst) > due;
        is_newly_long || is_sooner || (!touched.is_empty() && self.is_packing_due(&state.topics))
    }

    /// Applies retention if it is due and has rested, and says how long that can now wait.
    pub fn retain_if_due(self: &Arc<Self>, rests_until: &mut Instant) -> Duration {
        let Upkeep { retention_due, sweep_due, .. } = &self.upkeep;
        let due = || retention_due.load(Ordering::SeqCst).min(sweep_due.load(Ordering::Relaxed));
        let now = self.now();
        if due() <= now && *rests_until <= Instant::now() {
            let mut outcome = self.retain(now);
            if sweep_due.load(Ordering::Relaxed) <= now {
                sweep_due.store(now + micros(PRODUCER_SWEEP_PERIOD), Ordering::Relaxed);
                outcome = outcome.and(self.forget_producers(now));
            }
            *rests_until = Instant::now() + if outcome.is_ok() { RETENTION_REST } else { RETENTION_RETRY };
            outcome.unwrap_or_else(|error| tracing::warn!("cannot delete expired messages: {error}"));
        }
        let until_due = Duration::from_micros(due().saturating_sub(self.now()).max(0) as u64);
        until_due.max(rests_until.saturating_duration_since(Instant::now()))
    }

    /// A partition that fails does not keep the others from their turn.
    pub fn retain(self: &Arc<Self>, now: i64) -> Result<()> {
        let next_due = &self.upkeep.retention_due;
        next_due.store(i64::MAX, Ordering::SeqCst);
        let (latest, mut trims, mut outcome) = (self.latest(), Vec::new(), Ok(()));
        for state in latest.topics.by_id.values() {
            for &partition in state.partitions.keys() {
                let due = state.retention_due(partition);
                if due <= now {
                    match (TopicReader { shared: self.clone(), state: state.clone(), permit: Permit::UNLIMITED })
                        .trim(partition, now)
                    {
                        Ok((start, first_time)) => {
                            trims.push((state, partition, TopicEdit::Trim { partition, start, first_time }));
                            continue;
                        }
                        Err(error) => outcome = Err(error),
                    }
                }
                next_due.fetch_min(due, Ordering::SeqCst);
            }
        }
        if trims.is_empty() {
            return outcome;
        }
        // A consumer that has since been rewound, or made important, must find its messages.
        let validate = |newest: &State| {
            for (state, partition, _) in &trims {
                let Some(newest) = newest.topics.by_id.get(&state.topic.id) else { continue };
                let mut holds = state.holds(*partition).zip(newest.holds(*partition));
                if newest.topic.version != state.topic.version || holds.any(|(then, now)| now.0 < then.0) {
                    bail!(Aborted, "`{}` changed during retention", state.topic.path);
                }
            }
            Ok(())
        };
        let changes = trims.iter().map(|(state, _, trim)| Change::Topic(state.topic.id, trim.clone())).collect();
        let committed = self.commit(changes, Vec::new(), validate).inspect_err(|_| next_due.store(0, Ordering::SeqCst));
        drop(trims);
        drop(latest);
        match committed {
            Err(error) if error.kind == ErrorKind::Aborted => outcome,
            committed => committed?.wait().and(outcome),
        }
    }

    pub fn forget_producers(self: &Arc<Self>, now: i64) -> Result<()> {
        let mut changes = Vec::new();
        for (&id, state) in &self.latest().topics.by_id {
            let idle = state.producers.iter().filter(|(_, producer)| {
                let partition = state.partitions.get(&producer.partition).filter(|partition| !partition.is_empty());
                let oldest = partition.map_or(i64::MAX, |partition| partition.extent.first_time);
                producer.cursor.is_none() && producer.last_write_time < oldest.min(now - micros(PRODUCER_LIFE))
            });
            let idle = idle.map(|(id, producer)| (id.clone(), (**producer).clone())).collect_vec();
            changes.extend((!idle.is_empty()).then_some(Change::Topic(id, TopicEdit::Forget(idle))));
        }
        if changes.is_empty() { Ok(()) } else { self.commit(changes, Vec::new(), |_| Ok(()))?.wait() }
    }

    fn is_long(&self, partition: &Partition) -> bool {
        partition.tail_bytes > self.options.segment_bytes / 8
    }

    /// The memory for messages that only the log holds.
    fn tail_budget(&self) -> usize {
        self.options.memtable_bytes / 4
    }

    pub fn is_packing_due(&self, topics: &Topics) -> bool {
        topics.tail_bytes > self.tail_budget() / 2
    }

    pub fn has_packing_to_do(&self, topics: &Topics) -> bool {
        self.upkeep.has_long_tail.load(Ordering::SeqCst) || self.is_packing_due(topics)
    }

    /// Holds a writer back, packing for it, while the tails are over their budget.
    pub fn make_room_for_messages(self: &Arc<Self>) -> Result<()> {
        if self.latest().topics.tail_bytes > self.tail_budget() { self.pack_due() } else { Ok(()) }
    }

    pub fn pack_due(self: &Arc<Self>) -> Result<()> {
        self.upkeep.has_long_tail.store(false, Ordering::SeqCst);
        self.pack(self.options.segment_bytes / 8)
    }

    /// Moves to a file each tail of over `most_bytes`, and the longest others if memory is short.
    pub fn pack(self: &Arc<Self>, most_bytes: usize) -> Result<()> {
        let packing = self.upkeep.packing.lock();
        let topics = self.latest().topics.clone();
        let mut excess = if self.is_packing_due(&topics) { topics.tail_bytes - self.tail_budget() / 4 } else { 0 };
        let partitions = topics.by_id.iter().flat_map(|(&id, state)| state.partitions.iter().map(move |of| (id, of)));
        let tails = partitions.filter(|(_, (_, partition))| partition.tail_bytes > 0);
        let mut changes = Vec::new();
        for (id, (&index, partition)) in tails.sorted_by_key(|(_, (_, partition))| Reverse(partition.tail_bytes)) {
            if excess == 0 && partition.tail_bytes <= most_bytes {
                break;
            }
            excess = excess.saturating_sub(partition.tail_bytes);
            changes.push(self.pack_partition(id, index, partition)?);
        }
        drop(topics);
        if changes.is_empty() {
            return Ok(());
        }
        let committed = self.commit(changes, Vec::new(), |_| Ok(()))?;
        drop(packing);
        committed.wait()
    }

    fn pack_partition(&self, id: TopicId, index: u32, partition: &Partition) -> Result<Change> {
        // Small files before the tail are taken along while their sizes are alike, so a slow topic has few files
        // and each message is written a few times at most.
        let (mut taken, mut bytes, mut unseen) = (Vec::new(), 0, partition.tail_bytes);
        for block in partition.blocks.values().rev() {
            let size = block.plain_bytes.max(block.place.bytes());
            let records = match (&block.place, &block.stamp) {
                (Place::Log(stored), _) => {
                    unseen -= block.tail_bytes();
                    block.records(stored)?[0].to_bytes()?.into()
                }
                _ if unseen > 0 => continue,
                (_, None) if size <= 2 * bytes && size + bytes <= self.block_bytes() as u64 => {
                    let Ok(records) = self.reader.block_bytes(block) else { break };
                    records
                }
                _ => break,
            };
            bytes += block.plain_bytes.max(records.len() as u64);
            taken.push(Block { place: Place::Log(records), stamp: None, ..**block });
        }
        let mut packer = Packer::new(self);
        taken.into_iter().rev().try_for_each(|block| packer.push_block(block))?;
        Ok(Change::Topic(id, TopicEdit::Pack(index, packer.finish()?)))
    }
}

impl TopicReader {
    /// Where retention lets the partition start at `now`, and when that message was written.
    fn trim(&self, index: u32, now: i64) -> Result<(u64, i64)> {
        let younger_than = |period: i64| self.offset_at(index, now.saturating_sub(period).saturating_add(1));
        let by_size = self.state.ends_over_size(self.partition(index)?).last().unwrap_or(0);
        let mut start = younger_than(micros(self.topic().retention_period))?.max(by_size);
        for (committed, hold) in self.state.holds(index) {
            if committed < start {
                start = start.min(committed.max(younger_than(hold)?));
            }
        }
        Ok((start, self.time_at(index, start)?.unwrap_or_default()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Append, Messages, Options, Store};
    use weir_files::SimDisk;
    use weir_types::topic::Codec;

    #[test]
    fn a_message_that_comes_during_retention_keeps_its_time() {
        let clock = Arc::new(AtomicI64::new(1));
        let options = Options { clock: Some(clock.clone()), background: false, ..Options::with_memory(64 << 20) };
        let store = Store::open(Arc::new(SimDisk::new()), std::path::Path::new("/db"), options).unwrap();
        let mut transaction = store.begin();
        let topic = transaction.create_topic("q", &[]).unwrap();
        transaction.commit().unwrap().wait().unwrap();
        let append = || {
            let (mut transaction, messages) = (store.begin(), Messages::from_bodies(["body"]).unwrap());
            let staged = store.stage_messages(&topic, &messages, Codec::Raw).unwrap();
            transaction
                .append(topic.id, Append { producer: "p".into(), partition: Some(0), ..Append::default() }, staged)
                .unwrap();
            transaction.commit().unwrap().wait().unwrap();
        };
        append();
        let (period, reader) = (micros(topic.retention_period), store.begin().topic_reader(topic.id).unwrap());
        clock.store(2 * period, Ordering::Relaxed);
        let (start, first_time) = reader.trim(0, 2 * period).unwrap();
        append();
        let trim = Change::Topic(topic.id, TopicEdit::Trim { partition: 0, start, first_time });
        reader.shared.commit(vec![trim], Vec::new(), |_| Ok(())).unwrap().wait().unwrap();
        assert_eq!((start, reader.shared.latest().topics.by_id[&topic.id].retention_due(0)), (1, 3 * period));
    }
}
