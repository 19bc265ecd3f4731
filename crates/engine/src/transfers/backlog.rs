//! The messages that a transfer has yet to take, as of one snapshot.

use std::collections::VecDeque;
use weir_store::{Batch, TopicReader};
use weir_types::Result;

/// A read counts a byte after each message, which a batch does not. Without this a small batch would never be full.
const SLACK_BYTES: usize = 4 << 10;

pub struct Backlog {
    reader: TopicReader,
    /// The partitions that have messages left, in the order of their turns.
    places: VecDeque<Place>,
}

struct Place {
    partition: u32,
    committed: u64,
    next: u64,
    end: u64,
}

/// Messages that are turned into rows together.
#[derive(Clone, Default)]
pub struct Chunk {
    pub batches: Vec<Batch>,
    /// For each partition, the offset that the consumer must have for these messages to be its next.
    pub starts: Vec<(u32, u64)>,
    pub messages: usize,
    pub bytes: usize,
}

impl Backlog {
    /// `round` chooses the partition that goes first, so that none is starved.
    pub fn new(reader: TopicReader, consumer: &str, round: usize) -> Result<Self> {
        let mut places = VecDeque::new();
        for partition in 0..reader.topic().partitions {
            let own = reader.position(consumer, partition)?;
            let place = Place { partition, committed: own.committed, next: own.next, end: own.next + own.lag };
            places.extend((own.lag > 0).then_some(place));
        }
        places.rotate_left(round % places.len().max(1));
        Ok(Self { reader, places })
    }

    pub fn messages(&self) -> u64 {
        self.places.iter().map(|place| place.end - place.next).sum()
    }

    /// When the oldest message was written, in microseconds.
    pub fn oldest_write_time(&self) -> Result<i64> {
        let first =
            |place: &Place| Ok(self.reader.read(place.partition, place.next, 1)?.first().map(|batch| batch.write_time));
        self.places.iter().try_fold(i64::MAX, |oldest, place| {
            first(place).map(|time: Option<i64>| oldest.min(time.unwrap_or(oldest)))
        })
    }

    /// The bytes of the messages past those `counted`, which it moves on. It stops soon after `enough`.
    pub fn count_bytes(&self, counted: &mut Vec<u64>, enough: usize) -> Result<usize> {
        counted.resize(self.reader.topic().partitions as usize, 0);
        let mut bytes = 0;
        for place in &self.places {
            let next = &mut counted[place.partition as usize];
            *next = place.next.max(*next);
            while *next < place.end && bytes < enough {
                for batch in self.reader.read(place.partition, *next, 1 << 20)? {
                    (*next, bytes) = (batch.end_offset(), bytes + body_bytes(&batch));
                }
            }
        }
        Ok(bytes)
    }

    /// The next messages, within both limits. One message may be larger.
    pub fn take(&mut self, max_bytes: usize, max_messages: usize) -> Result<Option<Chunk>> {
        let (mut chunk, mut is_full) = (Chunk::default(), max_messages == 0);
        for _ in 0..self.places.len() {
            let Some(mut place) = self.places.pop_front_if(|_| !is_full) else { break };
            let start = (place.partition, place.committed);
            let room = max_bytes - chunk.bytes;
            for batch in self.reader.read(place.partition, place.next, room + room.min(SLACK_BYTES))? {
                let count = fitting(&batch, max_bytes - chunk.bytes).max(usize::from(chunk.messages == 0));
                let taken = batch.slice(0..count.min(max_messages - chunk.messages));
                (chunk.messages, chunk.bytes) =
                    (chunk.messages + taken.messages.len(), chunk.bytes + body_bytes(&taken));
                is_full = taken.end_offset() < batch.end_offset()
                    || chunk.bytes >= max_bytes
                    || chunk.messages == max_messages;
                if !taken.messages.is_empty() {
                    (place.next, place.committed) = (taken.end_offset(), taken.end_offset());
                    chunk.batches.push(taken);
                }
                if is_full {
                    break;
                }
            }
            chunk.starts.push(start);
            self.places.extend((place.next < place.end).then_some(place));
        }
        Ok((chunk.messages > 0).then_some(chunk))
    }
}

impl Chunk {
    /// The batch of the message with this index, and its place there.
    pub fn locate(&self, mut index: usize) -> (&Batch, usize) {
        for batch in &self.batches {
            match index.checked_sub(batch.messages.len()) {
                Some(later) => index = later,
                None => return (batch, index),
            }
        }
        unreachable!("the index is one of the chunk's")
    }

    /// How the consumer moves, as (partition, from, to), once so many of the messages are taken.
    pub fn moves(&self, mut messages: usize) -> Vec<(u32, u64, u64)> {
        let mut batches = self.batches.iter().peekable();
        let advance = |&(partition, from): &(u32, u64)| {
            let mut to = None;
            while let Some(batch) = batches.next_if(|batch| batch.partition == partition && messages > 0) {
                let count = messages.min(batch.messages.len());
                (to, messages) = (Some(batch.offset + count as u64), messages - count);
            }
            Some((partition, from, to?))
        };
        self.starts.iter().filter_map(advance).collect()
    }
}

fn body_bytes(batch: &Batch) -> usize {
    batch.messages.lines().len() - batch.messages.len()
}

/// How many of its first messages fit in so many bytes.
fn fitting(batch: &Batch, mut bytes: usize) -> usize {
    if body_bytes(batch) <= bytes {
        return batch.messages.len();
    }
    batch.messages.bodies().map_while(|body| bytes.checked_sub(body.len()).map(|left| bytes = left)).count()
}
