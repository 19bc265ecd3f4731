//! All topics and transfers at one commit, and the edits that lead from one state to the next.
//!
//! An edit says what was asked. Applying it, in the order of the log, is what assigns offsets, drops repeats and
//! refuses a stale offset or cursor. So a write needs no lock but the log's.

use super::definition::{Topic, TopicId};
use super::partition::{Block, Extent, FileUses, Partition, Piece, Stamp, TopicFile};
use super::transfer::{Transfer, TransferEdit, TransferId, TransferStatus};
use crate::catalog::{Table, TableId};
use crate::state::Change;
use imbl::OrdMap;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use std::ops::Range;
use std::sync::{Arc, OnceLock};
use weir_types::{Cause, Result, bail, error};

/// Who writes some messages, and where.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Append {
    pub producer: String,
    /// By default the one that the producer has, or else one chosen by its id.
    pub partition: Option<u32>,
    /// By default the one after the producer's last. Messages numbered up to its last are dropped as repeats.
    pub first_seq_no: Option<u64>,
    pub cursor: Option<CursorMove>,
    /// Nothing is kept of the producer, so no repeat is noticed. Messages are by default numbered by their offsets.
    pub is_transient: bool,
}

/// The commit aborts unless the producer's cursor is `from`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct CursorMove {
    pub from: Option<Vec<u8>>,
    pub to: Vec<u8>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Producer {
    pub partition: u32,
    pub last_seq_no: u64,
    /// The store does not read it.
    pub cursor: Option<Vec<u8>>,
    pub last_write_time: i64,
}

/// What became of an append.
#[derive(Debug, Clone, PartialEq)]
pub struct Written {
    pub partition: u32,
    pub offsets: Range<u64>,
    /// How many of the first messages were dropped.
    pub repeats: u64,
    pub last_seq_no: u64,
}

#[derive(Debug, Clone, Default)]
pub struct Receipt(Arc<Slip>);

#[derive(Debug, Default)]
struct Slip {
    written: OnceLock<Written>,
    most_repeats: OnceLock<u64>,
}

impl Receipt {
    /// It is set, and means something, once the transaction has committed.
    pub fn written(&self) -> Option<Written> {
        self.0.written.get().cloned()
    }

    /// Makes the commit abort rather than drop more messages than this as repeats.
    pub fn limit_repeats(&self, most: u64) {
        _ = self.0.most_repeats.set(most);
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Event {
    /// A partition has grown.
    Messages(TopicId, u32),
    /// A consumer's offset in a partition was set, and not merely advanced.
    Offset(TopicId, u32),
    /// A path or a definition has changed, or a transfer has failed.
    Catalog,
}

/// A partition that an edit changed.
pub struct Touched {
    pub topic: TopicId,
    pub partition: u32,
    pub event: Option<Event>,
}

/// Stored like [`Change`].
#[derive(Clone, Serialize, Deserialize)]
pub enum TopicEdit {
    Create(Arc<Topic>),
    /// Must have the next version.
    Define(Arc<Topic>),
    Drop,
    Append(Box<Appended>),
    Offset {
        consumer: u64,
        partition: u32,
        from: Option<u64>,
        to: u64,
    },
    /// Fills a partition that was never written.
    Restore(u32, Extent, Vec<Block>),
    Producers(Vec<(String, Producer)>),
    /// Blocks that hold the same messages as those they replace.
    Pack(u32, Vec<Block>),
    Trim {
        partition: u32,
        start: u64,
        first_time: i64,
    },
    /// Each is forgotten unless it has changed.
    Forget(Vec<(String, Producer)>),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Appended {
    pub append: Append,
    /// Set as the commit begins.
    pub time: i64,
    /// Those that the messages carry, if they do.
    pub seq_nos: Option<Vec<u64>>,
    pub pieces: Vec<Piece>,
    #[serde(skip)]
    pub receipt: Receipt,
}

impl TopicEdit {
    /// An append of the store's own.
    pub fn unattributed(partition: u32, pieces: Vec<Piece>) -> Self {
        let append = Append { partition: Some(partition), is_transient: true, ..Append::default() };
        Self::Append(Box::new(Appended { append, time: 0, seq_nos: None, pieces, receipt: Receipt::default() }))
    }

    pub fn changes_catalog(&self) -> bool {
        matches!(self, Self::Create(_) | Self::Define(_) | Self::Drop)
    }

    pub fn files(&self) -> impl Iterator<Item = &Arc<TopicFile>> {
        let (pieces, blocks): (&[Piece], &[Block]) = match self {
            Self::Append(appended) => (&appended.pieces, &[]),
            Self::Restore(.., blocks) | Self::Pack(_, blocks) => (&[], blocks),
            _ => (&[], &[]),
        };
        let places = pieces.iter().map(|piece| &piece.place).chain(blocks.iter().map(|block| &block.place));
        places.filter_map(|place| place.file()).dedup_by(|left, right| left.id == right.id)
    }
}

#[derive(Clone, Default)]
pub struct Topics {
    pub by_id: OrdMap<TopicId, Arc<TopicState>>,
    pub transfers: OrdMap<TransferId, (Arc<Transfer>, TransferStatus)>,
    feeds: OrdMap<TableId, Arc<[TopicId]>>,
    pub files: FileUses,
    pub tail_bytes: usize,
}

#[derive(Clone)]
pub struct TopicState {
    pub topic: Arc<Topic>,
    /// Those that were ever written.
    pub partitions: OrdMap<u32, Arc<Partition>>,
    /// By consumer and partition. One that is absent is 0.
    offsets: OrdMap<(u64, u32), u64>,
    pub producers: OrdMap<String, Arc<Producer>>,
}

impl Topics {
    pub fn feeds_of(&self, table: TableId) -> Vec<Arc<Topic>> {
        let ids = self.feeds.get(&table).map_or(&[][..], |ids| ids);
        ids.iter().map(|id| self.by_id[id].topic.clone()).collect()
    }

    fn set_feeds(&mut self, table: TableId, change: impl FnOnce(&mut Vec<TopicId>)) {
        let mut ids = self.feeds.remove(&table).map_or(Vec::new(), |ids| ids.to_vec());
        change(&mut ids);
        self.feeds.extend((!ids.is_empty()).then(|| (table, Arc::<[TopicId]>::from(ids))));
    }

    /// Gives the table's changefeeds their paths under its own.
    pub fn follow(&mut self, table: &Table) {
        for topic in self.feeds_of(table.id) {
            let path = format!("{}/{}", table.path, topic.name());
            if topic.path != path {
                Arc::make_mut(&mut Arc::make_mut(&mut self.by_id[&topic.id]).topic).path = path;
            }
        }
    }

    pub fn drop_feeds_of(&mut self, table: TableId) -> Result<()> {
        self.feeds_of(table).iter().try_for_each(|topic| self.remove(topic))
    }

    fn add(&mut self, topic: Arc<Topic>) -> Result<()> {
        if let Some(feed) = &topic.feed {
            if self.feeds_of(feed.table).iter().any(|other| other.name() == feed.name) {
                bail!(Aborted, "changefeed `{}` was added while this transaction ran; retry", topic.path);
            }
            self.set_feeds(feed.table, |ids| ids.push(topic.id));
        }
        let (partitions, offsets, producers) = Default::default();
        self.by_id.insert(topic.id, Arc::new(TopicState { topic, partitions, offsets, producers }));
        Ok(())
    }

    fn remove(&mut self, topic: &Topic) -> Result<()> {
        topic.check_unread()?;
        if let Some(feed) = &topic.feed {
            self.set_feeds(feed.table, |ids| ids.retain(|id| *id != topic.id));
        }
        for partition in self.by_id.remove(&topic.id).iter().flat_map(|state| state.partitions.values()) {
            self.tail_bytes -= partition.tail_bytes;
            partition.blocks.values().for_each(|block| self.files.release(block));
        }
        Ok(())
    }

    pub fn apply(&mut self, id: TopicId, edit: TopicEdit, commit: u64) -> Result<Option<Touched>> {
        let state = match (&edit, self.by_id.get_mut(&id)) {
            (TopicEdit::Create(topic) | TopicEdit::Define(topic), _) if topic.partitions == 0 => {
                bail!(Damaged, "topic `{}` has no partitions", topic.path)
            }
            (TopicEdit::Create(topic), _) => return self.add(topic.clone()).map(|()| None),
            (TopicEdit::Drop, Some(state)) => {
                let topic = state.topic.clone();
                return self.remove(&topic).map(|()| None);
            }
            (TopicEdit::Pack(..) | TopicEdit::Trim { .. } | TopicEdit::Forget(_), None) => return Ok(None),
            (_, None) => bail!(Aborted, "the topic was dropped while this transaction used it"),
            (_, Some(state)) => Arc::make_mut(state),
        };
        let index = match &edit {
            TopicEdit::Append(appended) => state.partition_of(&appended.append)?,
            TopicEdit::Restore(index, ..) | TopicEdit::Pack(index, _) | TopicEdit::Trim { partition: index, .. } => {
                *index
            }
            _ => return state.apply(edit),
        };
        state.topic.check_partition(index)?;
        let TopicState { topic, partitions, producers, .. } = state;
        let (partition, files) = (Arc::make_mut(partitions.entry(index).or_default()), &mut self.files);
        let end = partition.extent.end;
        self.tail_bytes -= partition.tail_bytes;
        match edit {
            TopicEdit::Append(appended) => appended.apply(index, partition, producers, files, commit)?,
            TopicEdit::Restore(..) if end > 0 => {
                bail!(Precondition, "partition {index} of `{}` has been written, so it cannot be restored", topic.path)
            }
            TopicEdit::Restore(_, extent, blocks) => {
                partition.extent = extent;
                blocks.into_iter().for_each(|block| partition.insert(block, commit, files));
            }
            TopicEdit::Pack(_, blocks) => {
                let start = partition.extent.start;
                let retained = blocks.into_iter().filter(|block| block.end() > start);
                retained.for_each(|block| partition.insert(block, commit, files));
            }
            TopicEdit::Trim { start, first_time, .. } if start > partition.extent.start => {
                partition.remove(0, start, files);
                // An append may have come since the trim found the partition empty.
                let first_time = first_time.max(partition.blocks_from(start).next().map_or(0, |own| own.first_time));
                partition.extent = Extent { start, first_time, ..partition.extent };
            }
            _ => {}
        }
        self.tail_bytes += partition.tail_bytes;
        let event = (partition.extent.end > end).then_some(Event::Messages(id, index));
        Ok(Some(Touched { topic: id, partition: index, event }))
    }

    /// The changes that build this state from nothing.
    pub fn to_changes(&self) -> impl Iterator<Item = Change> {
        let topics =
            self.by_id.iter().flat_map(|(&id, state)| state.to_edits().map(move |edit| Change::Topic(id, edit)));
        topics.chain(self.transfers.iter().map(|(&id, (transfer, status))| {
            Change::Transfer(id, TransferEdit::Create(transfer.clone(), status.clone()))
        }))
    }
}

impl TopicState {
    pub fn committed(&self, consumer: u64, partition: u32) -> u64 {
        self.offsets.get(&(consumer, partition)).copied().unwrap_or(0)
    }

    fn partition_of(&self, Append { producer, partition, is_transient, .. }: &Append) -> Result<u32> {
        let known = self.producers.get(producer).filter(|_| !is_transient).map(|known| known.partition);
        match (known, *partition) {
            (Some(own), Some(asked)) if own != asked => bail!(
                BadRequest,
                "producer `{producer}` writes to partition {own} of `{}`, so it cannot write to partition {asked}",
                self.topic.path
            ),
            (known, asked) => Ok(known.or(asked).unwrap_or_else(|| self.topic.partition_for(producer.as_bytes()))),
        }
    }

    /// For the edits that change no partition's blocks.
    fn apply(&mut self, edit: TopicEdit) -> Result<Option<Touched>> {
        match edit {
            TopicEdit::Define(topic) => self.define(topic)?,
            TopicEdit::Offset { consumer, partition, from, to } => {
                self.move_offset(consumer, partition, from, to)?;
                let event = from.is_none().then_some(Event::Offset(self.topic.id, partition));
                return Ok(Some(Touched { topic: self.topic.id, partition, event }));
            }
            TopicEdit::Producers(producers) => {
                self.producers.extend(producers.into_iter().map(|(id, producer)| (id, Arc::new(producer))));
            }
            TopicEdit::Forget(producers) => {
                for (id, producer) in producers {
                    if self.producers.get(&id).is_some_and(|now| **now == producer) {
                        self.producers.remove(&id);
                    }
                }
            }
            _ => unreachable!("the edit changes a partition"),
        }
        Ok(None)
    }

    fn define(&mut self, topic: Arc<Topic>) -> Result<()> {
        let old = std::mem::replace(&mut self.topic, topic.clone());
        if topic.version != old.version + 1 {
            bail!(Aborted, "topic `{}` was altered while this transaction used it; retry", old.path);
        }
        for gone in old.consumers.iter().filter(|consumer| topic.consumer_with(consumer.id).is_none()) {
            let keys = self.offsets.range((gone.id, 0)..(gone.id + 1, 0)).map(|(key, _)| *key).collect_vec();
            keys.iter().for_each(|key| _ = self.offsets.remove(key));
        }
        // A new consumer has not missed what had already expired.
        for new in topic.consumers.iter().filter(|consumer| old.consumer_with(consumer.id).is_none()) {
            let trimmed = self.partitions.iter().filter(|(_, partition)| partition.extent.start > 0);
            self.offsets.extend(trimmed.map(|(&index, partition)| ((new.id, index), partition.extent.start)));
        }
        Ok(())
    }

    fn move_offset(&mut self, consumer: u64, partition: u32, from: Option<u64>, to: u64) -> Result<()> {
        let path = &self.topic.path;
        let dropped = || error!(Aborted, "a consumer of `{path}` was dropped while this transaction used it");
        let name = &self.topic.consumer_with(consumer).ok_or_else(dropped)?.name;
        let end = self.partitions.get(&partition).map_or(0, |partition| partition.extent.end);
        let committed = self.committed(consumer, partition);
        if let Some(from) = from.filter(|&from| from != committed) {
            let moved = error!(
                Aborted,
                "consumer `{name}` was moved from offset {from} to {committed} in partition {partition} of `{path}`"
            );
            return Err(moved.because(Cause::OffsetGap));
        } else if to > end {
            bail!(BadRequest, "offset {to} is past the end of partition {partition} of `{path}`, which is {end}");
        }
        self.offsets.insert((consumer, partition), to);
        Ok(())
    }

    fn to_edits(&self) -> impl Iterator<Item = TopicEdit> {
        let partitions = self.partitions.iter().map(|(&index, partition)| {
            let blocks = partition.blocks.values().map(|block| Block::clone(block)).collect();
            TopicEdit::Restore(index, partition.extent, blocks)
        });
        let offsets = self.offsets.iter().map(|(&(consumer, partition), &to)| TopicEdit::Offset {
            consumer,
            partition,
            from: None,
            to,
        });
        let producers = self.producers.iter().map(|(id, producer)| (id.clone(), Producer::clone(producer))).collect();
        [TopicEdit::Create(self.topic.clone()), TopicEdit::Producers(producers)]
            .into_iter()
            .chain(partitions)
            .chain(offsets)
    }
}

impl Appended {
    fn apply(
        self,
        index: u32,
        partition: &mut Partition,
        producers: &mut OrdMap<String, Arc<Producer>>,
        files: &mut FileUses,
        commit: u64,
    ) -> Result<()> {
        let Self { append, time, seq_nos, pieces, receipt } = self;
        let Append { producer: id, first_seq_no, cursor, is_transient, .. } = append;
        let known = producers.get(&id).filter(|_| !is_transient);
        let mut producer = known.map_or_else(Producer::default, |known| Producer::clone(known));
        if let Some(CursorMove { from, to }) = cursor
            && producer.cursor.replace(to) != from
        {
            bail!(Aborted, "another writer has moved the cursor of producer `{id}`");
        }

        let (start, last) = (partition.extent.end, producer.last_seq_no);
        let count: u64 = pieces.iter().map(|piece| piece.count).sum();
        let before = first_seq_no.map_or(if is_transient { start } else { last }, |first| first.saturating_sub(1));
        let (repeats, reached) = match &seq_nos {
            Some(all) => (all.partition_point(|&seq_no| seq_no <= last) as u64, all.last().copied()),
            None => (last.saturating_sub(before).min(count), before.checked_add(count)),
        };
        if receipt.0.most_repeats.get().is_some_and(|&most| repeats > most) {
            bail!(Aborted, "another writer took producer `{id}` to number {last} while this transaction ran; retry");
        } else if count > 0 {
            let spent = || error!(BadRequest, "the sequence numbers of producer `{id}` would pass {}", u64::MAX);
            producer.last_seq_no = last.max(reached.ok_or_else(spent)?);
        }

        let time = time.max(partition.extent.last_time.unwrap_or(time));
        let (name, mut passed): (Arc<str>, u64) = (id.as_str().into(), 0);
        for Piece { count, plain_bytes, place } in pieces {
            let first_kept = passed.max(repeats);
            passed += count;
            if first_kept < passed {
                let stamp = Stamp { producer: name.clone(), first_seq_no: before.saturating_add(first_kept + 1) };
                let Extent { start, end: offset, first_time, .. } = partition.extent;
                let (count, stamp) = (passed - first_kept, Some(stamp));
                let block =
                    Block { offset, count, first_time: time, last_time: time, plain_bytes, place, stamp, commit };
                let first_time = if partition.is_empty() { time } else { first_time };
                partition.extent = Extent { start, end: block.end(), first_time, last_time: Some(time) };
                partition.insert(block, commit, files);
            }
        }
        let offsets = start..partition.extent.end;
        _ = receipt.0.written.set(Written { partition: index, offsets, repeats, last_seq_no: producer.last_seq_no });
        if !is_transient {
            producers.insert(id, Arc::new(Producer { partition: index, last_write_time: time, ..producer }));
        }
        Ok(())
    }
}
