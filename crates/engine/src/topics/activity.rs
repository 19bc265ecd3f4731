//! How much was lately written to a topic and read from it, and how far behind each consumer is in time.

use super::audience::Holder;
use super::{TopicDescription, chosen_partitions, describe_topic, micros_now};
use crate::Session;
use crate::catalog::existing_topic;
use parking_lot::Mutex;
use std::collections::{HashMap, VecDeque};
use std::time::Duration;
use weir_store::{Batch, TopicId, TopicReader};
use weir_types::Result;
use weir_yql::normalize_path;

const MINUTE: i64 = 60_000_000;
const DAY: i64 = 24 * 60 * MINUTE;
const WINDOWS: [i64; 3] = [MINUTE, 60 * MINUTE, DAY];

/// Bytes in the last minute, hour and day.
pub type Windows = [u64; 3];

#[derive(Debug, Clone)]
pub struct PartitionActivity {
    /// Only of what is retained.
    pub bytes_written: Windows,
    /// How long after its creation the last message was written.
    pub write_lag: Duration,
    /// In the order of the topic's consumers.
    pub consumers: Vec<ConsumerActivity>,
}

/// Reads are counted since the server started.
#[derive(Debug, Clone)]
pub struct ConsumerActivity {
    /// Of the first message that was not yet given to a reader.
    pub read_offset: u64,
    /// In microseconds.
    pub last_read_time: Option<i64>,
    pub bytes_read: Windows,
    /// The age of the first message that is not read.
    pub read_lag: Duration,
    /// The age of the first message that is not committed.
    pub commit_lag: Duration,
    pub holder: Option<Holder>,
}

/// By topic, consumer and partition.
#[derive(Default)]
pub struct Reads(Mutex<HashMap<(TopicId, String, u32), Progress>>);

#[derive(Default)]
struct Progress {
    offset: u64,
    /// For each minute of the last day with reads: the time of the last one, and their bytes.
    minutes: VecDeque<(i64, u64)>,
}

impl Reads {
    pub fn note(&self, topic: TopicId, consumer: &str, batch: &Batch) {
        let (now, mut bytes, mut all) = (micros_now(), batch.messages.lines().len() as u64, self.0.lock());
        let Progress { offset, minutes } = all.entry((topic, consumer.into(), batch.partition)).or_default();
        *offset = batch.end_offset();
        bytes += minutes.pop_back_if(|(time, _)| *time / MINUTE == now / MINUTE).map_or(0, |(_, earlier)| earlier);
        minutes.push_back((now, bytes));
        while minutes.pop_front_if(|(time, _)| *time < now - DAY).is_some() {}
    }

    pub fn forget_old(&self) {
        let oldest = micros_now() - DAY;
        self.0.lock().retain(|_, own| own.minutes.back().is_some_and(|(time, _)| *time >= oldest));
    }

    fn of(&self, key: (TopicId, String, u32), now: i64) -> Option<(u64, Option<i64>, Windows)> {
        let all = self.0.lock();
        let Progress { offset, minutes } = all.get(&key)?;
        let since = |window| minutes.iter().filter(|(time, _)| *time >= now - window).map(|(_, bytes)| bytes).sum();
        Some((*offset, minutes.back().map(|(time, _)| *time), WINDOWS.map(since)))
    }
}

impl Session<'_> {
    /// A topic or a changefeed, and if asked the activity of each of its partitions.
    pub fn inspect_topic(&self, path: &str, with_activity: bool) -> Result<(TopicDescription, Vec<PartitionActivity>)> {
        let path = normalize_path("", path)?;
        self.read_catalog(|transaction| {
            let topic = existing_topic(transaction, &path)?;
            let description = describe_topic(transaction, &topic)?;
            if !with_activity {
                return Ok((description, Vec::new()));
            }
            let reader = transaction.topic_reader(topic.id)?;
            let activity = chosen_partitions(&topic, &[])?.into_iter().map(|index| self.activity(&reader, index));
            Ok((description, activity.collect::<Result<_>>()?))
        })
    }

    fn activity(&self, reader: &TopicReader, partition: u32) -> Result<PartitionActivity> {
        let (topic, audiences, now) = (reader.topic(), &self.engine.audiences, micros_now());
        let span = |from: i64, to: i64| Duration::from_micros(to.saturating_sub(from).max(0) as u64);
        let age = |offset| reader.time_at(partition, offset).map(|time| span(time.unwrap_or(now), now));
        let consumer = |name: &str| {
            let (next, holder) = (reader.position(name, partition)?.next, audiences.holder(topic.id, name, partition));
            let (offset, last_read_time, bytes_read) =
                audiences.reads.of((topic.id, name.into(), partition), now).unwrap_or_default();
            // What a reader took away uncommitted is unread again.
            let read_offset = if holder.is_some() { offset.max(next) } else { next };
            let (read_lag, commit_lag) = (age(read_offset)?, age(next)?);
            Ok(ConsumerActivity { read_offset, last_read_time, bytes_read, read_lag, commit_lag, holder })
        };
        let mut bytes_written = Windows::default();
        for (bytes, window) in bytes_written.iter_mut().zip(WINDOWS) {
            *bytes = reader.bytes_since(partition, now - window)?;
        }
        // A caller may be allowed to describe a topic and not to read it.
        let last =
            reader.read(partition, reader.statistics(partition)?.end_offset.saturating_sub(1), 1).unwrap_or_default();
        Ok(PartitionActivity {
            bytes_written,
            write_lag: last.first().map_or(Duration::ZERO, |last| span(last.create_time(0), last.write_time)),
            consumers: topic.consumers.iter().map(|own| consumer(&own.name)).collect::<Result<_>>()?,
        })
    }
}
