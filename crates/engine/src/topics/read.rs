//! Reading a topic. A message is committed only after the sink has said that it is written out.

use super::audience::{Holder, Seat};
use super::{check_reader, chosen_partitions};
use crate::Session;
use crate::catalog::existing_topic;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::time::{Duration, Instant};
use weir_store::{Batch, Durability, Topic, TopicId, TopicReader, Transaction};
use weir_types::{ErrorKind, Result, bail, error};
use weir_yql::normalize_path;

const READ_BYTES: usize = 4 << 20;
/// How often a waiting reader looks whether its output is still wanted, and how the others in its group are doing.
const CHECK_INTERVAL: Duration = Duration::from_millis(250);
/// How long a read to the present end waits for another reader that does not get on.
const OTHERS_PATIENCE: Duration = Duration::from_secs(10);

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TopicRead {
    pub topic: String,
    /// Its offsets are where the read starts.
    pub consumer: Option<String>,
    /// Only a reader that commits shares the consumer's partitions with others.
    pub commits: bool,
    /// Empty for all.
    pub partitions: Vec<u32>,
    /// In microseconds.
    pub from_time: Option<i64>,
    pub from_offset: Option<u64>,
    pub limit: Option<u64>,
    pub end: ReadEnd,
    /// Gives the sink all the messages at the end, in one call.
    pub at_once: bool,
}

/// What ends a read, besides its limit.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum ReadEnd {
    Silence(Duration),
    /// Waits for a first message however long it takes.
    SilenceAfterFirst(Duration),
    /// The last message that was there when the read began.
    PresentEnd,
    Never,
}

pub trait MessageSink {
    /// Writes the messages out. It counts in `written` those that are out whole, even if it then fails.
    fn write(&mut self, batches: &[Batch], written: &mut usize) -> Result<()>;

    /// Comes before the first message of a partition that this read will commit.
    fn note_start(&mut self, partition: u32, offset: u64) -> Result<()>;

    fn note_expired(&mut self, partition: u32, messages: u64) -> Result<()>;

    /// Fails if nobody is left to take messages.
    fn check_open(&mut self) -> Result<()>;
}

struct Reading<'a> {
    session: &'a Session<'a>,
    options: &'a TopicRead,
    sink: &'a mut dyn MessageSink,
    topic: TopicId,
    seat: Seat,
    held: Vec<u32>,
    places: BTreeMap<u32, Place>,
    /// By partition, for [`ReadEnd::PresentEnd`].
    ends: Option<BTreeMap<u32, u64>>,
    /// The offsets of the partitions that others have yet to read that far, and since when they have been there.
    awaited: (Vec<(u32, u64)>, Instant),
    /// Counts reads, so that each partition has its turn to go first.
    rounds: usize,
    unsent: Vec<Batch>,
    taken: u64,
    unsynced: Option<Durability>,
}

struct Place {
    /// The consumer's offset as this reader last saw it. If it is another now, someone else has moved it.
    committed: u64,
    next: u64,
    has_started: bool,
    /// Whether the time to start from may still be ahead of the partition's messages.
    is_early: bool,
}

impl Session<'_> {
    pub fn read_topic(&self, options: &TopicRead, sink: &mut dyn MessageSink) -> Result<()> {
        let path = normalize_path("", &options.topic)?;
        let (topic, ends) = self.read_catalog(|transaction| {
            let topic = existing_topic(transaction, &path)?;
            options.check(transaction, &topic)?;
            let reader = transaction.topic_reader(topic.id)?;
            let end = |partition| Ok((partition, reader.statistics(partition)?.end_offset));
            Ok((topic.id, chosen_partitions(&topic, &options.partitions)?.into_iter().map(end).collect::<Result<_>>()?))
        })?;
        let group = options.consumer.clone().filter(|_| options.commits);
        let mut reading = Reading {
            session: self,
            options,
            sink,
            topic,
            seat: self.engine.audiences.join(topic, group, options.partitions.clone(), Holder::new("weir topic read")),
            held: Vec::new(),
            places: BTreeMap::new(),
            ends: (options.end == ReadEnd::PresentEnd).then_some(ends),
            awaited: (Vec::new(), Instant::now()),
            rounds: 0,
            unsent: Vec::new(),
            taken: 0,
            unsynced: None,
        };
        let outcome = reading.run().and_then(|()| if options.at_once { reading.send() } else { Ok(()) });
        reading.sync().and(outcome)
    }
}

impl TopicRead {
    fn check(&self, transaction: &Transaction, topic: &Topic) -> Result<()> {
        check_reader(transaction, topic, self.consumer.as_deref(), self.commits)
    }
}

impl Reading<'_> {
    fn run(&mut self) -> Result<()> {
        let mut heard_at = Instant::now();
        while self.options.limit != Some(self.taken) {
            self.session.cancel.check()?;
            self.seat.changed.mark_unchanged();
            let (reader, before) = (self.snapshot()?, self.taken);
            self.fetch(&reader)?;
            if self.taken > before {
                if !self.options.at_once {
                    self.send()?;
                }
                heard_at = Instant::now();
                continue;
            }
            let end = self.options.end;
            let patience = match end {
                ReadEnd::PresentEnd if self.is_at_present_end(&reader)? => Duration::ZERO,
                ReadEnd::Silence(time) => time.saturating_sub(heard_at.elapsed()),
                ReadEnd::SilenceAfterFirst(time) if self.taken > 0 => time.saturating_sub(heard_at.elapsed()),
                _ => Duration::MAX,
            };
            if patience.is_zero() {
                break;
            }
            drop(reader);
            self.sync()?;
            let changed =
                async { tokio::time::timeout(patience.min(CHECK_INTERVAL), self.seat.changed.changed()).await };
            if self.session.engine.runtime.block_on(self.session.cancel.guard(changed))?.is_err() {
                self.sink.check_open()?;
            }
        }
        Ok(())
    }

    /// Claims partitions first, so that the snapshot has all that their last holder committed.
    fn snapshot(&mut self) -> Result<TopicReader> {
        let dropped = || error!(Scheme, "topic `{}` was dropped during the read", self.options.topic);
        if self.unsent.is_empty() {
            self.held =
                self.seat.claim(self.session.begin().topic_by_id(self.topic).ok_or_else(dropped)?.partitions, &[]);
        }
        let transaction = self.session.begin();
        self.options.check(&transaction, &*transaction.topic_by_id(self.topic).ok_or_else(dropped)?)?;
        transaction.topic_reader(self.topic)
    }

    /// Adds up to a read's worth of messages to those unsent.
    fn fetch(&mut self, reader: &TopicReader) -> Result<()> {
        self.rounds += 1;
        let mut room = READ_BYTES;
        for index in 0..self.held.len() {
            let partition = self.held[(self.rounds + index) % self.held.len()];
            let mut next = self.next_offset(reader, partition)?;
            let wanted = self.options.limit.map_or(u64::MAX, |limit| limit - self.taken);
            let end = self.ends.as_ref().map_or(u64::MAX, |ends| ends.get(&partition).copied().unwrap_or(0));
            let end = end.min(next.saturating_add(wanted));
            if next >= end {
                continue;
            }
            for batch in reader.read(partition, next, room)?.into_iter().take_while(|batch| batch.offset < end) {
                let batch = batch.slice(0..(batch.end_offset().min(end) - batch.offset) as usize);
                (next, room) = (batch.end_offset(), room.saturating_sub(batch.messages.lines().len()));
                self.taken += batch.messages.len() as u64;
                self.seat.note_read(&batch);
                self.unsent.push(batch);
            }
            self.places.entry(partition).and_modify(|place| place.next = next);
            if room == 0 {
                break;
            }
        }
        Ok(())
    }

    fn next_offset(&mut self, reader: &TopicReader, partition: u32) -> Result<u64> {
        let TopicRead { consumer, commits, from_time, from_offset, .. } = self.options;
        let position = consumer.as_ref().map(|consumer| reader.position(consumer, partition)).transpose()?;
        let start = reader.statistics(partition)?.start_offset;
        let (committed, resumed, mut expired) =
            position.map_or((0, start, 0), |own| (own.committed, own.next, own.expired));
        let place = match self.places.get_mut(&partition) {
            Some(place) if place.committed == committed || !commits => {
                expired = start.saturating_sub(place.next);
                place
            }
            known => {
                let has_started = known.as_ref().is_some_and(|place| place.has_started);
                let next =
                    from_offset.filter(|_| known.is_none()).inspect(|&offset| expired = start.saturating_sub(offset));
                let place = Place { committed, next: next.unwrap_or(resumed), has_started, is_early: true };
                self.places.entry(partition).insert_entry(place).into_mut()
            }
        };
        if place.is_early {
            let own = reader.topic().consumers.iter().find(|own| Some(&own.name) == consumer.as_ref());
            let time = own.map(|own| own.read_from).filter(|&time| time > 0 && from_offset.is_none()).max(*from_time);
            place.next = place.next.max(time.map_or(Ok(0), |time| reader.offset_at(partition, time))?);
            place.is_early = place.next >= reader.statistics(partition)?.end_offset;
        }
        place.next = place.next.max(start);
        let next = place.next;
        if expired > 0 {
            self.sink.note_expired(partition, expired)?;
            // Or each later read would warn of the same messages.
            if let Some(consumer) = consumer.as_ref().filter(|_| *commits) {
                self.commit(consumer, partition, start)?;
            }
        }
        Ok(next)
    }

    /// Whether each partition has been read that far, here or by another reader of the consumer.
    fn is_at_present_end(&mut self, reader: &TopicReader) -> Result<bool> {
        let Some(consumer) = self.options.consumer.as_ref().filter(|_| self.unsent.is_empty()) else { return Ok(true) };
        let mut unread = Vec::new();
        for (&partition, &end) in self.ends.iter().flatten().filter(|(own, _)| self.held.binary_search(own).is_err()) {
            let next = reader.position(consumer, partition)?.next;
            unread.extend((next < end).then_some((partition, next)));
        }
        let Some(&(partition, _)) = unread.first() else { return Ok(true) };
        if self.awaited.0 != unread {
            self.awaited = (unread, Instant::now());
        } else if self.awaited.1.elapsed() > OTHERS_PATIENCE {
            bail!(
                Precondition,
                "another reader of `{consumer}` holds partition {partition}, and has committed nothing for {} s; \
                stop it, or pass --commit false",
                OTHERS_PATIENCE.as_secs()
            );
        }
        Ok(false)
    }

    fn send(&mut self) -> Result<()> {
        let (batches, mut written) = (std::mem::take(&mut self.unsent), 0);
        let Some(consumer) = self.options.consumer.as_ref().filter(|_| self.options.commits) else {
            return self.sink.write(&batches, &mut written);
        };
        for batch in &batches {
            let place = self.places.get_mut(&batch.partition).expect("what was read has a place");
            if !std::mem::replace(&mut place.has_started, true) {
                self.sink.note_start(batch.partition, place.committed)?;
            }
        }
        let outcome = self.sink.write(&batches, &mut written);
        let mut reached = BTreeMap::new();
        for batch in &batches {
            let count = written.min(batch.messages.len());
            reached.extend((count > 0).then_some((batch.partition, batch.offset + count as u64)));
            written -= count;
        }
        reached.into_iter().try_for_each(|(partition, offset)| self.commit(consumer, partition, offset)).and(outcome)
    }

    /// Reading what was committed before leaves the consumer where it is, and so does a move by someone else.
    fn commit(&mut self, consumer: &str, partition: u32, offset: u64) -> Result<()> {
        let place = self.places.get_mut(&partition).expect("what was read has a place");
        if offset <= place.committed {
            return Ok(());
        }
        let mut transaction = self.session.begin();
        transaction.topic_by_id(self.topic).map_or(Ok(()), |topic| self.options.check(&transaction, &topic))?;
        let moved = transaction.commit_offset(self.topic, consumer, partition, place.committed, offset);
        match moved.and_then(|()| transaction.commit()) {
            Ok(commit) => (place.committed, self.unsynced) = (offset, Some(commit)),
            Err(error) if error.kind == ErrorKind::Aborted => {}
            Err(error) => return Err(error.context("messages were written out, but cannot be committed")),
        }
        Ok(())
    }

    fn sync(&mut self) -> Result<()> {
        self.unsynced.take().map_or(Ok(()), |commit| commit.wait())
    }
}
