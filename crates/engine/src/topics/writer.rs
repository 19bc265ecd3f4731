//! A producer that numbers its own messages, and is told what became of each.
//!
//! Messages are staged as [`Part`]s on any thread, and appended in order. A producer has one writer at a time: a
//! newer one ends the older, whose numbers would otherwise make the newer's messages pass for repeats.

use super::{MAX_STREAMED_BYTES, envelope};
use crate::catalog::existing_topic;
use crate::{Pending, Session};
use parking_lot::{Mutex, MutexGuard};
use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;
use weir_store::{Append, Attributes, Messages, Staged, Topic, TopicId};
use weir_types::topic::Codec;
use weir_types::{ErrorKind, Result, bail, error};
use weir_yql::normalize_path;

const PART_BYTES: usize = 8 << 20;
/// What a message takes in a part besides its body and attributes.
const MESSAGE_OVERHEAD_BYTES: usize = 48;
/// What one stager may unpack.
const MAX_STAGED_BYTES: usize = 1 << 30;
/// What a Timestamp can hold.
const CREATE_TIMES: std::ops::Range<i64> = 0..49_673 * 86_400_000_000;
const MAX_METADATA_ITEMS: usize = 1000;
const MAX_METADATA_BYTES: usize = 64 << 10;

/// The generation of a producer's newest writer. It is locked while that appends.
type Newest = Mutex<u64>;

/// Those that have a writer.
#[derive(Default)]
pub struct Producers(Mutex<HashMap<(TopicId, String), Weak<Newest>>>);

pub struct WriterOptions {
    pub topic: String,
    /// If it is empty, no repeat is noticed.
    pub producer: String,
    pub partition: Option<u32>,
    /// Readers get it with each message.
    pub session_metadata: Vec<(String, String)>,
}

pub struct TopicWriter {
    pub(super) id: u64,
    pub(super) topic: Arc<Topic>,
    pub producer: String,
    pub partition: u32,
    /// When it was opened.
    pub last_seq_no: u64,
    session_metadata: Vec<(String, String)>,
    newest: Arc<Newest>,
    generation: u64,
    /// Only numbers up to this can be repeats. Higher ones that the producer has used are another writer's.
    pub(super) highest_seq_no: AtomicU64,
}

pub struct Incoming<'a> {
    pub seq_no: u64,
    /// In microseconds.
    pub create_time: i64,
    pub codec: Codec,
    /// As the codec made it.
    pub body: &'a [u8],
    pub uncompressed_size: u64,
    pub attributes: Attributes,
}

/// Staged messages whose numbers rise.
pub struct Part {
    pub(super) staged: Staged,
    pub(super) seq_nos: Vec<u64>,
    pub(super) bytes: usize,
}

/// What became of a part: its first messages were repeats, and the others were written.
#[derive(Debug)]
pub struct Acks {
    pub seq_nos: Vec<u64>,
    pub repeats: usize,
    /// Of the first that was written. In a transaction they have none yet.
    pub offset: Option<u64>,
}

/// Gathers messages into parts.
pub struct Stager<'a> {
    session: &'a Session<'a>,
    writer: &'a TopicWriter,
    topic: Arc<Topic>,
    parts: Vec<Part>,
    staged_bytes: usize,
    expected_bytes: usize,
    open: Gathered,
}

#[derive(Default)]
struct Gathered {
    codec: Codec,
    data: Vec<u8>,
    ends: Vec<u32>,
    seq_nos: Vec<u64>,
    create_times: Vec<i64>,
    /// As far as the last message that has any.
    attributes: Vec<Attributes>,
    bytes: usize,
}

impl TopicWriter {
    /// Empty if all are allowed.
    pub fn codecs(&self) -> &[Codec] {
        &self.topic.codecs
    }

    /// No newer writer can open while the guard lasts.
    pub(super) fn as_newest(&self) -> Result<MutexGuard<'_, u64>> {
        Some(self.newest.lock()).filter(|newest| **newest == self.generation).ok_or_else(|| self.taken_over())
    }

    fn taken_over(&self) -> weir_types::Error {
        let Self { producer, topic, .. } = self;
        error!(
            BadRequest,
            "a newer writer has taken over producer `{producer}` of `{}`; give each its own id", topic.path
        )
    }

    /// Numbers that follow each other are not stored one by one.
    pub(super) fn append_for(&self, seq_nos: &[u64]) -> Append {
        Append {
            producer: self.producer.clone(),
            partition: Some(self.partition),
            first_seq_no: seq_nos.first().copied().filter(|&first| first > 0),
            cursor: None,
            is_transient: self.producer.is_empty(),
        }
    }
}

impl Session<'_> {
    pub fn open_writer(&self, options: WriterOptions) -> Result<TopicWriter> {
        let WriterOptions { topic, producer, partition, session_metadata } = options;
        check_metadata(session_metadata.iter().map(|(name, value)| name.len() + value.len()))?;
        let topic = existing_topic(&self.begin(), &normalize_path("", &topic)?)?;
        let newest = match producer.is_empty() {
            true => Arc::default(),
            false => self.engine.audiences.producers.newest(topic.id, &producer),
        };
        let mut newest_generation = newest.lock();
        let mut transaction = self.begin();
        let reader = transaction.topic_reader(topic.id)?;
        let known = reader.producer(&producer).filter(|_| !producer.is_empty());
        let partition = match (&known, partition) {
            (Some(known), Some(asked)) if known.partition != asked => bail!(
                BadRequest,
                "producer `{producer}` writes to partition {} of `{}`, so it cannot write to partition {asked}",
                known.partition,
                topic.path
            ),
            (_, Some(asked)) => asked,
            _ if producer.is_empty() => rand::random_range(0..topic.partitions),
            _ => reader.partition_of(&producer),
        };
        // An append that is never committed meets the checks that the real ones will.
        let nothing = self.engine.store.stage_messages(
            &topic,
            &Messages::default(),
            topic.codecs.first().copied().unwrap_or_default(),
        )?;
        let trial = Append { producer: producer.clone(), partition: Some(partition), ..Append::default() };
        transaction.append(topic.id, trial, nothing)?;
        *newest_generation += 1;
        let generation = *newest_generation;
        drop(newest_generation);
        transaction.durability().wait()?;
        let last_seq_no = known.map_or(0, |known| known.last_seq_no);
        Ok(TopicWriter {
            id: rand::random(),
            topic,
            producer,
            partition,
            last_seq_no,
            session_metadata,
            newest,
            generation,
            highest_seq_no: last_seq_no.into(),
        })
    }

    /// `expected_bytes` is a hint of how much it will be given.
    pub fn stager<'a>(&'a self, writer: &'a TopicWriter, expected_bytes: usize) -> Result<Stager<'a>> {
        let Some(topic) = self.begin().topic_by_id(writer.topic.id) else {
            bail!(Scheme, "topic `{}` was dropped during the write", writer.topic.path);
        };
        let (parts, open) = Default::default();
        Ok(Stager { session: self, writer, topic, parts, staged_bytes: 0, expected_bytes, open })
    }

    /// The parts commit together. Gives with their acks the time spent waiting for the quota.
    pub fn append(&self, writer: &TopicWriter, parts: Vec<Part>) -> Result<(Vec<Acks>, Pending, Duration)> {
        let waited = self.wait_for_quota(&writer.topic, writer.partition, parts.iter().map(|part| part.bytes).sum())?;
        let _newest = writer.as_newest()?;
        let (mut transaction, mut receipts) = (self.begin(), Vec::new());
        let mut highest = writer.highest_seq_no.load(Relaxed);
        for Part { staged, seq_nos, .. } in parts {
            let receipt = transaction.append(writer.topic.id, writer.append_for(&seq_nos), staged)?;
            receipt.limit_repeats(seq_nos.partition_point(|&own| own <= highest) as u64);
            highest = seq_nos.last().map_or(highest, |&last| last.max(highest));
            receipts.push((receipt, seq_nos));
        }
        // An SDK that tried again would send the same numbers, and then they would pass for repeats.
        let commit = transaction.commit().map_err(|error| match error.kind {
            ErrorKind::Aborted if self.begin().topic_by_id(writer.topic.id).is_some() => writer.taken_over(),
            _ => error,
        })?;
        writer.highest_seq_no.fetch_max(highest, Relaxed);
        let acks = receipts.into_iter().map(|(receipt, seq_nos)| {
            let written = receipt.written().expect("the append is committed");
            Acks { seq_nos, repeats: written.repeats as usize, offset: Some(written.offsets.start) }
        });
        Ok((acks.collect(), Pending(commit), waited))
    }
}

impl Producers {
    fn newest(&self, topic: TopicId, producer: &str) -> Arc<Newest> {
        let mut all = self.0.lock();
        all.retain(|_, newest| newest.strong_count() > 0);
        let known = all.entry((topic, producer.into())).or_default();
        let newest = known.upgrade().unwrap_or_default();
        *known = Arc::downgrade(&newest);
        newest
    }
}

impl Stager<'_> {
    #[inline]
    pub fn push(&mut self, message: Incoming<'_>) -> Result<()> {
        let seq_no = message.seq_no;
        // Without numbers, which only a writer with no producer may leave out, all are 0.
        let follows = |last: &u64| if *last == 0 { seq_no == 0 } else { seq_no > *last };
        let open = &self.open;
        if open.bytes >= PART_BYTES || message.codec != open.codec || !open.seq_nos.last().is_none_or(follows) {
            self.close_part()?;
        }
        self.add(message).map_err(|error| error.context(format!("message {seq_no}")))
    }

    #[inline]
    fn add(&mut self, message: Incoming<'_>) -> Result<()> {
        let Incoming { seq_no, create_time, codec, body, uncompressed_size, mut attributes } = message;
        if !CREATE_TIMES.contains(&create_time) {
            bail!(BadRequest, "its time of creation must be from 1970 to 2105");
        }
        let open = &mut self.open;
        if open.ends.is_empty() {
            self.topic.check_codec(codec)?;
            if seq_no == 0 && !self.writer.producer.is_empty() {
                bail!(BadRequest, "sequence numbers must be at least 1");
            }
            open.codec = codec;
            open.data.reserve(self.expected_bytes.saturating_sub(self.staged_bytes).min(PART_BYTES));
        }
        let start = open.data.len();
        match codec {
            Codec::Raw if body.len() <= MAX_STREAMED_BYTES => open.data.extend_from_slice(body),
            _ => Messages::inflate(codec, body, MAX_STREAMED_BYTES, &mut open.data)?,
        }
        open.data.push(b'\n');
        open.bytes += open.data.len() - start + MESSAGE_OVERHEAD_BYTES;
        if !attributes.is_empty() || codec.is_opaque() || !self.writer.session_metadata.is_empty() {
            let sizes = |attributes: &Attributes| {
                attributes.iter().map(|(name, value)| name.len() + value.len()).collect::<Vec<_>>()
            };
            check_metadata(sizes(&attributes).into_iter())?;
            envelope::refuse_reserved(&attributes)?;
            envelope::seal(&mut attributes, codec, uncompressed_size, &self.writer.session_metadata);
            open.bytes += sizes(&attributes).iter().map(|size| size + MESSAGE_OVERHEAD_BYTES).sum::<usize>();
            open.attributes.resize(open.ends.len(), Vec::new());
            open.attributes.push(attributes);
        }
        open.ends.push(open.data.len() as u32);
        open.seq_nos.push(seq_no);
        open.create_times.push(create_time);
        Ok(())
    }

    fn close_part(&mut self) -> Result<()> {
        let Gathered { codec, data, mut ends, seq_nos, create_times, mut attributes, bytes } =
            std::mem::take(&mut self.open);
        let (Some(&first), Some(&last)) = (seq_nos.first(), seq_nos.last()) else { return Ok(()) };
        self.session.cancel.check()?;
        self.staged_bytes += bytes;
        if self.staged_bytes > MAX_STAGED_BYTES {
            bail!(BadRequest, "one request may hold at most 1 GiB of messages, uncompressed; divide it");
        }
        ends.insert(0, 0);
        let bytes = data.len();
        let mut messages = Messages::from_parts(data.into(), ends)?.with_create_times(create_times)?;
        if !attributes.is_empty() {
            attributes.resize(seq_nos.len(), Vec::new());
            messages = messages.with_attributes(attributes)?;
        }
        if last - first >= seq_nos.len() as u64 {
            messages = messages.with_seq_nos(seq_nos.clone())?;
        }
        let staged = self.session.engine.store.stage_messages(&self.topic, &messages, codec)?;
        self.parts.push(Part { staged, seq_nos, bytes });
        Ok(())
    }

    /// The parts of the messages since the last call.
    pub fn finish(&mut self) -> Result<Vec<Part>> {
        self.close_part().map(|()| std::mem::take(&mut self.parts))
    }
}

fn check_metadata(sizes: impl ExactSizeIterator<Item = usize>) -> Result<()> {
    if sizes.len() > MAX_METADATA_ITEMS || sizes.sum::<usize>() > MAX_METADATA_BYTES {
        bail!(BadRequest, "metadata may have at most {MAX_METADATA_ITEMS} items, of {MAX_METADATA_BYTES} bytes in all");
    }
    Ok(())
}
