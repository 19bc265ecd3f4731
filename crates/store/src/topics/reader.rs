//! Reading one version of a topic: by offset, by time, or as independent units.

use super::batch::Batch;
use super::definition::{Consumer, Topic};
use super::partition::{Block, Extent, Partition};
use super::state::{Producer, TopicState};
use crate::accounts::Permit;
use crate::commit::Durability;
use crate::reader::Reader;
use crate::store::Shared;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use std::fmt;
use std::ops::Range;
use std::sync::{Arc, LazyLock};
use weir_types::Result;

const UNIT_BLOCKS: u64 = 8;

/// A snapshot of a topic. It keeps the topic's files from being deleted.
#[derive(Clone)]
pub struct TopicReader {
    pub(crate) shared: Arc<Shared>,
    pub(crate) state: Arc<TopicState>,
    /// For the messages. Offsets and sizes take none.
    pub(crate) permit: Permit,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct TopicStatistics {
    pub start_offset: u64,
    pub end_offset: u64,
    /// As stored.
    pub bytes: u64,
    pub last_write_time: Option<i64>,
}

/// Where a consumer is in a partition.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Position {
    pub committed: u64,
    /// The first offset from there on that is retained, and was not written before the consumer's `read_from`.
    pub next: u64,
    /// The messages from `next` on.
    pub lag: u64,
    /// Messages that retention deleted before the consumer had read them.
    pub expired: u64,
}

/// Exactly the messages to read.
#[derive(Debug, Clone)]
pub struct TopicScan {
    /// `None` for all. One that the topic lacks has no messages.
    pub partitions: Option<Vec<u32>>,
    pub offsets: Range<u64>,
    pub write_times: Range<i64>,
}

impl Default for TopicScan {
    fn default() -> Self {
        Self { partitions: None, offsets: 0..u64::MAX, write_times: i64::MIN..i64::MAX }
    }
}

/// A share of a scan. In the process that planned it, a unit keeps its files from being deleted.
#[derive(Clone, Serialize, Deserialize)]
pub struct TopicUnit {
    partition: u32,
    offsets: Range<u64>,
    blocks: Vec<Arc<Block>>,
}

impl TopicReader {
    pub fn topic(&self) -> &Arc<Topic> {
        &self.state.topic
    }

    pub fn statistics(&self, partition: u32) -> Result<TopicStatistics> {
        let Partition { extent, bytes, .. } = *self.partition(partition)?;
        Ok(TopicStatistics {
            start_offset: extent.start,
            end_offset: extent.end,
            bytes,
            last_write_time: extent.last_time,
        })
    }

    /// Retained messages from `offset` on: at least one if there is any, and else at most `max_bytes` of them.
    /// It waits until they are durable.
    pub fn read(&self, partition: u32, offset: u64, max_bytes: usize) -> Result<Vec<Batch>> {
        self.permit.use_to_read(&self.topic().path)?;
        let source = self.partition(partition)?;
        let offsets = offset.max(source.extent.start)..u64::MAX;
        let (mut batches, mut room, mut commit) = (Vec::new(), max_bytes, 0);
        for block in source.blocks_from(offsets.start) {
            // The rest of a block that was cut would have to be read again.
            if room < max_bytes / 2 && room < block.plain_bytes as usize && block.place.file().is_some() {
                break;
            }
            let taken = batches.len();
            let has_room = self.shared.reader.visit_block(partition, block, &offsets, |batch| {
                let count = batch.messages.fitting(room).max(usize::from(batches.is_empty()));
                room = room.saturating_sub(batch.messages.plain_bytes());
                batches.extend((count > 0).then(|| batch.slice(0..count)));
                room > 0
            });
            commit = commit.max(block.commit);
            // The messages before a damaged block can still be read.
            if !has_room.or_else(|error| if taken > 0 { Ok(false) } else { Err(error) })? {
                break;
            }
        }
        Durability::new(self.shared.clone(), commit).wait().map(|()| batches)
    }

    pub fn position(&self, consumer: &str, partition: u32) -> Result<Position> {
        let consumer = self.topic().consumer(consumer)?;
        let Extent { start, end, first_time, last_time } = self.partition(partition)?.extent;
        let committed = self.state.committed(consumer.id, partition);
        let next = self.seek(partition, committed, consumer.read_from)?;
        let newest_expired = if start < end { first_time } else { last_time.unwrap_or(i64::MAX) };
        let expired = if consumer.read_from > newest_expired { 0 } else { start.saturating_sub(committed) };
        Ok(Position { committed, next, lag: end - next, expired })
    }

    pub fn committed(&self, consumer: &Consumer, partition: u32) -> u64 {
        self.state.committed(consumer.id, partition)
    }

    /// The retained offsets: one range at most, unless a check has left out damaged blocks.
    pub fn runs(&self, partition: u32) -> Result<Vec<Range<u64>>> {
        let Partition { extent, blocks, .. } = self.partition(partition)?;
        let ranges = blocks.values().map(|block| block.offset.max(extent.start)..block.end());
        Ok(ranges
            .coalesce(|run, next| if run.end == next.start { Ok(run.start..next.end) } else { Err((run, next)) })
            .collect())
    }

    /// Of the first retained message that was written at `time` or later, or else the end.
    pub fn offset_at(&self, partition: u32, time: i64) -> Result<u64> {
        self.seek(partition, 0, time)
    }

    /// The size, before compression, of the retained blocks that have a message from `time` or later.
    pub fn bytes_since(&self, partition: u32, time: i64) -> Result<u64> {
        let newest_first = self.partition(partition)?.blocks.values().rev();
        Ok(newest_first.take_while(|block| block.last_time >= time).map(|block| block.plain_bytes).sum())
    }

    pub fn producer(&self, id: &str) -> Option<Producer> {
        self.state.producers.get(id).map(|producer| Producer::clone(producer))
    }

    pub fn producers(&self) -> impl Iterator<Item = (&str, &Producer)> {
        self.state.producers.iter().map(|(id, producer)| (id.as_str(), &**producer))
    }

    /// Where its messages go, unless it names a partition.
    pub fn partition_of(&self, producer: &str) -> u32 {
        let known = self.state.producers.get(producer).map(|producer| producer.partition);
        known.unwrap_or_else(|| self.topic().partition_for(producer.as_bytes()))
    }

    /// Units that can run on any thread, in order of partition and offset. It waits until their messages are durable.
    pub fn scan(&self, scan: &TopicScan) -> Result<Vec<TopicUnit>> {
        self.permit.use_to_read(&self.topic().path)?;
        let (mut units, mut commit) = (Vec::new(), 0);
        let is_wanted = |index: &u32| scan.partitions.as_ref().is_none_or(|wanted| wanted.contains(index));
        for (&partition, source) in self.state.partitions.iter().filter(|(index, _)| is_wanted(index)) {
            let start = scan.offsets.start.max(self.offset_at(partition, scan.write_times.start)?);
            let end = scan.offsets.end.min(self.offset_at(partition, scan.write_times.end)?);
            let mut blocks = source.blocks_from(start).take_while(|block| block.offset.max(start) < end).peekable();
            while let Some(first) = blocks.peek().map(|block| block.offset) {
                let mut bytes = 0;
                let has_room = |block: &&Arc<Block>| {
                    let had_room = bytes < UNIT_BLOCKS * self.shared.block_bytes() as u64;
                    bytes += block.plain_bytes.max(block.place.bytes());
                    had_room
                };
                let blocks = blocks.peeking_take_while(has_room).cloned().collect_vec();
                commit = blocks.iter().map(|block| block.commit).fold(commit, u64::max);
                let offsets = start.max(first)..end.min(blocks[blocks.len() - 1].end());
                units.push(TopicUnit { partition, offsets, blocks });
            }
        }
        Durability::new(self.shared.clone(), commit).wait().map(|()| units)
    }

    pub(crate) fn partition(&self, index: u32) -> Result<&Partition> {
        static UNWRITTEN: LazyLock<Partition> = LazyLock::new(Partition::default);
        self.topic().check_partition(index)?;
        Ok(self.state.partitions.get(&index).map_or(&UNWRITTEN, |partition| partition))
    }

    /// The first retained offset from `offset` on that was written at `time` or later, or else the end.
    fn seek(&self, index: u32, offset: u64, time: i64) -> Result<u64> {
        let partition = self.partition(index)?;
        let offset = offset.clamp(partition.extent.start, partition.extent.end);
        if time <= partition.extent.first_time {
            return Ok(offset);
        }
        match partition.block_since(time) {
            None => Ok(partition.extent.end),
            Some(block) if block.first_time >= time || block.end() <= offset => Ok(offset.max(block.offset)),
            Some(block) => {
                let bytes = self.shared.reader.block_bytes(block)?;
                let found = block.records(&bytes)?.into_iter().find(|record| record.write_time >= time);
                Ok(offset.max(found.map_or(block.end(), |record| record.offset)))
            }
        }
    }

    /// When the message at `offset` was written, if there is one.
    pub fn time_at(&self, index: u32, offset: u64) -> Result<Option<i64>> {
        let Some(block) = self.partition(index)?.blocks_from(offset).next() else { return Ok(None) };
        if block.offset == offset || block.first_time == block.last_time {
            return Ok(Some(block.first_time));
        }
        let bytes = self.shared.reader.block_bytes(block)?;
        Ok(block.records(&bytes)?.iter().rfind(|record| record.offset <= offset).map(|record| record.write_time))
    }
}

impl TopicUnit {
    /// Exactly how many messages [`Self::read`] gives.
    pub fn rows(&self) -> u64 {
        self.offsets.end - self.offsets.start
    }

    /// On average.
    pub fn row_bytes(&self) -> u64 {
        let total = |part: fn(&Block) -> u64| self.blocks.iter().map(|block| part(block)).sum::<u64>();
        total(|block| block.plain_bytes) / total(|block| block.count).max(1)
    }

    pub fn read(&self, reader: &Reader) -> Result<Vec<Batch>> {
        let mut batches = Vec::new();
        for block in &self.blocks {
            reader.visit_block(self.partition, block, &self.offsets, |batch| {
                batches.push(batch);
                true
            })?;
        }
        Ok(batches)
    }
}

impl fmt::Debug for TopicUnit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "offsets {:?} of partition {}", self.offsets, self.partition)
    }
}
