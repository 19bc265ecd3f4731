//! A reader whose client is offered partitions, is sent as much as it has room for, and commits when it likes.
//!
//! It runs in turns, and holds no thread or snapshot between them. A consumer moves only over offsets that the client
//! has committed without a gap. A partition goes to another reader once this client has given it back, so the two
//! never handle it at once, unless the client keeps the other waiting too long.

use super::audience::{Holder, Seat};
use super::lease::Lease;
use super::{MAX_STREAMED_BYTES, check_reader, chosen_partitions, micros_now};
use crate::catalog::existing_topic;
use crate::{Pending, Session};
use itertools::Itertools;
use std::collections::{BTreeMap, HashSet};
use std::ops::Range;
use std::time::{Duration, Instant};
use weir_store::{Batch, TopicId, TopicReader, Transaction};
use weir_types::{Result, bail, error};
use weir_yql::normalize_path;

/// Some clients take no reply of over 4 MiB.
const TURN_BYTES: u64 = 7 << 19;
/// Less, so that what is read is usually all sent, and no block is read twice.
const READ_BYTES: u64 = 2 << 20;
/// What a message, one of its attributes, or a batch is charged besides its bytes.
const OVERHEAD_BYTES: u64 = 40;
const RECALL_PATIENCE: Duration = Duration::from_secs(30);
/// How often it looks at what nothing announces: a client that is late, or offsets that a transaction committed.
const CHECK_INTERVAL: Duration = Duration::from_millis(250);
const MAX_TOPICS: usize = 1000;

pub struct Subscribe {
    /// Without one, each topic needs its partitions named, and nothing can be committed.
    pub consumer: Option<String>,
    pub reader_name: String,
    pub topics: Vec<Selector>,
    /// A partition pauses while so many of its bytes are sent and not committed.
    pub in_flight_bytes: Option<u64>,
}

pub struct Selector {
    pub path: String,
    /// Empty for all.
    pub partitions: Vec<u32>,
    /// Messages written before this time, in microseconds, are passed over.
    pub from_time: Option<i64>,
    /// So are those that are older than this.
    pub max_lag: Option<Duration>,
}

/// A lease is a partition for as long as this reader has it. Requests about one that has ended are void.
#[derive(Debug)]
pub enum ReaderRequest {
    /// The client has room for so many more bytes.
    Credit(u64),
    Start {
        lease: u64,
        read_offset: Option<u64>,
        commit_offset: Option<u64>,
    },
    Return {
        lease: u64,
    },
    Commit {
        lease: u64,
        ranges: Vec<Range<u64>>,
    },
    Status {
        lease: u64,
    },
}

#[derive(Debug)]
pub enum ReaderEvent {
    Offer {
        lease: u64,
        path: String,
        partition: u32,
        committed: u64,
        offsets: Range<u64>,
    },
    /// Unless it is graceful, the lease has ended already.
    Recall {
        lease: u64,
        committed: u64,
        is_graceful: bool,
    },
    /// By lease.
    Committed(Vec<(u64, u64)>),
    /// No message that is yet to be sent was written before `watermark`.
    Status {
        lease: u64,
        committed: u64,
        read_offset: u64,
        offsets: Range<u64>,
        watermark: i64,
    },
}

pub struct Delivery {
    /// By lease.
    pub batches: Vec<(u64, Vec<Batch>)>,
    /// What they take of the client's room.
    pub bytes: u64,
}

pub struct Turn {
    /// They must leave before the events of any later turn.
    pub messages: Option<Delivery>,
    pub events: Vec<ReaderEvent>,
    /// The events may be sent once this is durable.
    pub durability: Pending,
}

pub struct Subscription {
    pub id: String,
    consumer: Option<String>,
    in_flight_bytes: Option<u64>,
    sources: Vec<Source>,
    leases: BTreeMap<u64, Lease>,
    last_lease: u64,
    /// Where the last turn stopped reading, so that each partition has its turn to go first.
    last_read: u64,
    room: i64,
    is_due: bool,
}

struct Source {
    selector: Selector,
    topic: TopicId,
    seat: Seat,
}

impl Session<'_> {
    pub fn subscribe(&self, options: Subscribe) -> Result<Subscription> {
        let Subscribe { consumer, reader_name, topics, in_flight_bytes } = options;
        if !(1..=MAX_TOPICS).contains(&topics.len()) {
            bail!(BadRequest, "a reader needs from 1 to {MAX_TOPICS} topics");
        } else if consumer.is_none() && in_flight_bytes.is_some() {
            bail!(BadRequest, "a reader without a consumer commits nothing, so it cannot limit its bytes in flight");
        }
        let (transaction, holder, mut seen) = (self.begin(), Holder::new(&reader_name), HashSet::new());
        let checked = |selector: Selector| {
            let topic = existing_topic(&transaction, &normalize_path("", &selector.path)?)?;
            check_reader(&transaction, &topic, consumer.as_deref(), true)?;
            chosen_partitions(&topic, &selector.partitions)?;
            if consumer.is_none() && selector.partitions.is_empty() {
                bail!(BadRequest, "a reader without a consumer must name the partitions of `{}`", topic.path);
            } else if !seen.insert(topic.id) {
                bail!(BadRequest, "topic `{}` is named twice", topic.path);
            }
            Ok((selector, topic.id))
        };
        let checked: Vec<_> = topics.into_iter().map(checked).try_collect()?;
        let sources = checked.into_iter().map(|(selector, topic)| {
            let seat = self.engine.audiences.join(topic, consumer.clone(), selector.partitions.clone(), holder.clone());
            Source { selector, topic, seat }
        });
        let (sources, leases) = (sources.collect(), BTreeMap::new());
        Ok(Subscription {
            id: holder.id,
            consumer,
            in_flight_bytes,
            sources,
            leases,
            last_lease: 0,
            last_read: 0,
            room: 0,
            is_due: true,
        })
    }
}

impl Subscription {
    /// Returns when a turn may have something to tell, though the client has asked nothing.
    pub async fn due(&mut self) {
        if self.is_due {
            return;
        }
        let is_waiting = |lease: &Lease| {
            lease.recalled_at.is_some() || lease.done.iter().next().is_some() || !lease.in_flight.is_empty()
        };
        let patience = if self.leases.values().any(is_waiting) { CHECK_INTERVAL } else { Duration::MAX };
        let changes = self.sources.iter_mut().map(|source| Box::pin(source.seat.changed.changed()));
        _ = tokio::time::timeout(patience, futures::future::select_all(changes)).await;
    }

    pub fn turn(&mut self, session: &Session<'_>, requests: Vec<ReaderRequest>) -> Result<Turn> {
        self.sources.iter_mut().for_each(|source| source.seat.changed.mark_unchanged());
        if let Some(source) = self.sources.iter().find(|source| source.seat.is_interrupted()) {
            return Err(moved(source));
        }
        let (mut events, mut asked) = (Vec::new(), Vec::new());
        requests.into_iter().try_for_each(|request| self.take(request, &mut asked))?;
        self.commit(session, &mut events)?;
        let claimed = self.rebalance(session, &mut events)?;
        // This snapshot has all that the last holders of the claimed partitions committed.
        let transaction = session.begin();
        let readers = self.readers(&transaction)?;
        for (source, partition) in claimed {
            let committed = self.committed(&readers[source], partition)?;
            self.last_lease += 1;
            self.leases.insert(self.last_lease, Lease::new(source, partition, committed));
            let (path, offsets) = (self.sources[source].selector.path.clone(), extent(&readers[source], partition)?);
            events.push(ReaderEvent::Offer { lease: self.last_lease, path, partition, committed, offsets });
        }
        for (lease, own) in asked.into_iter().filter_map(|lease| Some((lease, self.leases.get(&lease)?))) {
            let (reader, &Lease { partition, committed, next, .. }) = (&readers[own.source], own);
            let (offsets, watermark) =
                (extent(reader, partition)?, reader.time_at(partition, next)?.unwrap_or_else(micros_now));
            events.push(ReaderEvent::Status { lease, committed, read_offset: next, offsets, watermark });
        }
        let messages = self.fetch(&readers)?;
        self.is_due = messages.is_some() && self.room > 0;
        Ok(Turn { messages, events, durability: Pending(transaction.durability()) })
    }

    fn take(&mut self, request: ReaderRequest, asked: &mut Vec<u64>) -> Result<()> {
        use ReaderRequest::{Commit, Credit, Return, Start, Status};
        let number = match request {
            Credit(bytes) => {
                self.room = self.room.saturating_add_unsigned(bytes);
                return Ok(());
            }
            Commit { .. } | Start { commit_offset: Some(_), .. } if self.consumer.is_none() => {
                bail!(BadRequest, "a reader without a consumer cannot commit")
            }
            Start { lease, .. } | Return { lease } | Commit { lease, .. } | Status { lease } => lease,
        };
        if !(1..=self.last_lease).contains(&number) {
            bail!(BadRequest, "this reader was never given partition session {number}");
        }
        let Some(lease) = self.leases.get_mut(&number) else { return Ok(()) };
        match request {
            Start { read_offset, commit_offset, .. } => lease.start(read_offset, commit_offset)?,
            Return { .. } if lease.recalled_at.is_none() => {
                bail!(BadRequest, "nobody asked for partition session {number} to stop")
            }
            Return { .. } => lease.is_returned = true,
            Commit { ranges, .. } => ranges.into_iter().try_for_each(|range| lease.commit(range))?,
            Status { .. } | Credit(_) => asked.push(number),
        }
        Ok(())
    }

    fn readers(&self, transaction: &Transaction) -> Result<Vec<TopicReader>> {
        let reader = |Source { selector, topic, .. }: &Source| {
            let dropped = || error!(Scheme, "topic `{}` was dropped during the read", selector.path);
            check_reader(
                transaction,
                &*transaction.topic_by_id(*topic).ok_or_else(dropped)?,
                self.consumer.as_deref(),
                true,
            )?;
            transaction.topic_reader(*topic)
        };
        self.sources.iter().map(reader).collect()
    }

    fn committed(&self, reader: &TopicReader, partition: u32) -> Result<u64> {
        self.consumer.as_ref().map_or(Ok(0), |consumer| Ok(reader.position(consumer, partition)?.committed))
    }

    fn commit(&mut self, session: &Session<'_>, events: &mut Vec<ReaderEvent>) -> Result<()> {
        let Some(consumer) = &self.consumer else { return Ok(()) };
        let (offsets, _) = session.commit_offsets(|transaction| {
            let readers = self.readers(transaction)?;
            let reached = |lease: &Lease| {
                let (source, committed) =
                    (&self.sources[lease.source], self.committed(&readers[lease.source], lease.partition)?);
                let reached = lease.done.reach(committed);
                if committed < lease.committed {
                    return Err(moved(source));
                } else if reached > committed {
                    transaction.commit_offset(source.topic, consumer, lease.partition, committed, reached)?;
                }
                Ok(reached)
            };
            self.leases.values().map(reached).collect::<Result<Vec<_>>>()
        })?;
        let leases = self.leases.iter_mut().zip(offsets);
        let news = leases
            .filter_map(|((&number, lease), offset)| lease.advance(offset).then_some((number, offset)))
            .collect_vec();
        events.extend((!news.is_empty()).then_some(ReaderEvent::Committed(news)));
        Ok(())
    }

    /// Recalls what is now another's share. Gives the partitions that it has gained, by source.
    fn rebalance(&mut self, session: &Session<'_>, events: &mut Vec<ReaderEvent>) -> Result<Vec<(usize, u32)>> {
        self.leases.retain(|&lease, own| {
            let is_late = !own.is_returned && own.recalled_at.is_some_and(|time| time.elapsed() > RECALL_PATIENCE);
            events.extend(is_late.then_some(ReaderEvent::Recall {
                lease,
                committed: own.committed,
                is_graceful: false,
            }));
            !own.is_returned && !is_late
        });
        let (transaction, mut gained) = (session.begin(), Vec::new());
        let mut by_source = self.leases.iter_mut().into_group_map_by(|(_, lease)| lease.source);
        for (index, source) in self.sources.iter().enumerate() {
            let leases = by_source.remove(&index).unwrap_or_default();
            let held = leases.iter().map(|(_, lease)| lease.partition).sorted().collect_vec();
            let share = source.seat.claim(transaction.topic_by_id(source.topic).map_or(0, |own| own.partitions), &held);
            for (&lease, own) in leases {
                if own.recalled_at.is_none() && share.binary_search(&own.partition).is_err() {
                    own.recalled_at = Some(Instant::now());
                    events.push(ReaderEvent::Recall { lease, committed: own.committed, is_graceful: true });
                }
            }
            gained.extend(share.into_iter().filter(|own| held.binary_search(own).is_err()).map(|own| (index, own)));
        }
        Ok(gained)
    }

    fn fetch(&mut self, readers: &[TopicReader]) -> Result<Option<Delivery>> {
        let (room, mut spent, mut found) = ((self.room.max(0) as u64).min(TURN_BYTES), 0, Vec::new());
        let order = self.leases.range(self.last_read + 1..).chain(self.leases.range(..=self.last_read));
        for number in order.map(|(&number, _)| number).collect_vec() {
            let lease = self.leases.get_mut(&number).expect("it was just listed");
            let in_flight: u64 = lease.in_flight.iter().map(|(_, bytes)| bytes).sum();
            let allowed = self.in_flight_bytes.map_or(u64::MAX, |most| most.saturating_sub(in_flight));
            let mut left = allowed.min(room.saturating_sub(spent));
            if left == 0 || spent >= READ_BYTES || !lease.has_started || lease.recalled_at.is_some() {
                continue;
            }
            let (source, reader) = (&self.sources[lease.source], &readers[lease.source]);
            let mut batches = Vec::new();
            for batch in reader.read(
                lease.partition,
                source.first_wanted(reader, self.consumer.as_deref(), lease)?,
                left.min(READ_BYTES - spent) as usize,
            )? {
                let (count, bytes) = fitting(&batch, left, spent == 0)
                    .map_err(|error| error.context(format!("topic `{}`", source.selector.path)))?;
                if count == 0 {
                    break;
                }
                let (is_whole, batch) = (count == batch.messages.len(), batch.slice(0..count));
                (left, spent, lease.next) = (left.saturating_sub(bytes), spent + bytes, batch.end_offset());
                lease.in_flight.extend(self.in_flight_bytes.map(|_| (lease.next, bytes)));
                source.seat.note_read(&batch);
                batches.push(batch);
                if !is_whole {
                    break;
                }
            }
            found.extend((!batches.is_empty()).then_some((number, batches)));
        }
        self.room -= spent as i64;
        let Some((first, _)) = found.first() else { return Ok(None) };
        self.last_read = *first;
        Ok(Some(Delivery { batches: found, bytes: spent }))
    }
}

impl Source {
    fn first_wanted(&self, reader: &TopicReader, consumer: Option<&str>, lease: &Lease) -> Result<u64> {
        let Selector { from_time, max_lag, .. } = self.selector;
        let fresh = max_lag.map(|lag| micros_now().saturating_sub(lag.as_micros().try_into().unwrap_or(i64::MAX)));
        let timely = from_time.max(fresh).map_or(Ok(0), |time| reader.offset_at(lease.partition, time))?;
        let position = consumer.map(|consumer| reader.position(consumer, lease.partition)).transpose()?;
        Ok(lease.next.max(timely).max(position.map_or(0, |position| position.next)))
    }
}

/// Its client may hold messages from the old place, and drops those only when it connects again.
fn moved(source: &Source) -> weir_types::Error {
    error!(Aborted, "the consumer was moved in `{}`; read again from its new offset", source.selector.path)
}

fn extent(reader: &TopicReader, partition: u32) -> Result<Range<u64>> {
    reader.statistics(partition).map(|own| own.start_offset..own.end_offset)
}

/// How many of the first messages fit in `room`, and their charge. The first of a turn may overdraw it.
fn fitting(batch: &Batch, room: u64, is_first: bool) -> Result<(usize, u64)> {
    let mut bytes = OVERHEAD_BYTES + batch.producer.len() as u64;
    for (index, body) in batch.messages.bodies().enumerate() {
        let attributes = batch
            .messages
            .attributes(index)
            .iter()
            .map(|(name, value)| (name.len() + value.len()) as u64 + OVERHEAD_BYTES);
        // Each message names its group, which is its producer.
        let own = (body.len() + batch.producer.len()) as u64 + OVERHEAD_BYTES + attributes.sum::<u64>();
        if bytes + own > room && (index > 0 || !is_first) {
            return Ok((index, bytes));
        } else if own > MAX_STREAMED_BYTES as u64 + (1 << 20) / 2 {
            bail!(
                BadRequest,
                "the message at offset {} of partition {} is larger than the {} MiB that an SDK can be sent; take it with `weir topic read`",
                batch.offset,
                batch.partition,
                MAX_STREAMED_BYTES >> 20
            );
        }
        bytes += own;
    }
    Ok((batch.messages.len(), bytes))
}
