//! Writing an input to a topic. Pieces are staged on every core and committed in order, so what a failure
//! leaves is the start of the input.

use super::framing::{self, Pieces};
use crate::catalog::existing_topic;
use crate::{Session, threads};
use serde::{Deserialize, Serialize};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, SystemTime};
use weir_formats::Input;
use weir_store::{Append, CursorMove, Staged, Topic};
use weir_types::access::Rights;
use weir_types::topic::Codec;
use weir_types::{Error, Result, bail};
use weir_yql::normalize_path;

/// Larger pieces leave the processor's cache before they are written.
const PIECE_BYTES: usize = 4 << 20;
/// Each message has its own copy of the attributes, so pieces shrink by what that adds to a message this short.
const SHORT_MESSAGE_BYTES: usize = 32;
/// What an attribute takes in memory besides its text.
const ATTRIBUTE_BYTES: usize = 64;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TopicWrite {
    pub topic: String,
    /// `None` writes under a name that is made up, and that the topic does not remember.
    pub producer: Option<String>,
    pub partition: Option<u32>,
    /// `None` goes on from the producer's last number.
    pub first_seq_no: Option<u64>,
    /// `None` makes the whole input one message.
    pub delimiter: Option<u8>,
    pub is_base64: bool,
    pub codec: Codec,
    pub attributes: Vec<(String, String)>,
    /// With one, the whole input is one commit.
    pub cursor: Option<FileCursor>,
}

/// How far a producer has come in its source, in its own words. The write is refused unless `from` is the present one.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct FileCursor {
    pub from: Option<String>,
    pub to: String,
}

impl FileCursor {
    /// The usual name of a file's producer. Other hosts may send a server files of their own from the same path.
    pub fn producer_for(path: &Path, is_remote: bool) -> String {
        let host = is_remote.then(sysinfo::System::host_name).flatten();
        format!("{}{}", host.map(|name| name + ":").unwrap_or_default(), path.display())
    }
}

impl TopicWrite {
    /// How much input to take at once, in place of so many bytes of messages that have no attributes.
    pub fn shrunk(&self, piece_bytes: usize) -> usize {
        let added: usize = self.attributes.iter().map(|(key, text)| ATTRIBUTE_BYTES + key.len() + text.len()).sum();
        piece_bytes.div_ceil(1 + added / SHORT_MESSAGE_BYTES)
    }
}

/// A staged piece.
struct Ready {
    staged: Staged,
    messages: u64,
    bytes: usize,
    /// What is wrong with the message after these.
    ending: Result<()>,
}

impl Session<'_> {
    /// Returns once every message is durable, with the number that were dropped as repeats.
    pub fn write_topic(&self, options: &TopicWrite, input: Input) -> Result<u64> {
        let (store, path) = (&self.engine.store, normalize_path("", &options.topic)?);
        if options.codec.is_opaque() {
            bail!(BadRequest, "only an SDK can write the codec {}; use raw, gzip or zstd", options.codec.name());
        }
        super::envelope::refuse_reserved(&options.attributes)?;
        let producer = options.producer.clone().unwrap_or_else(|| format!("{:06x}", rand::random::<u32>() >> 8));
        let (topic, partition) = self.read_catalog(|transaction| {
            let topic = existing_topic(transaction, &path)?;
            transaction.require(&topic.path, Rights::UPDATE_ROW)?;
            super::chosen_partitions(&topic, options.partition.as_slice())?;
            let usual = transaction.topic_reader(topic.id)?.partition_of(&producer);
            Ok((topic, options.partition.unwrap_or(usual)))
        })?;
        let share = self.engine.memory.import_share(self.engine.cores + 2);
        let speed = topic.write_bytes_per_second.map_or(usize::MAX, |speed| speed.max(1024) as usize);
        let cut_at = options.delimiter.filter(|_| options.cursor.is_none());
        let piece_bytes = options.shrunk(share.chunk_bytes.min(PIECE_BYTES));
        let mut pieces = Pieces::new(input.source, cut_at, piece_bytes.min(speed))?;
        let attributes: Vec<_> =
            options.attributes.iter().map(|(key, text)| (key.clone(), text.clone().into())).collect();
        let (mut written, mut repeats, mut last_commit) = (0, 0, None);

        let take = |has_failed: &AtomicBool| {
            let piece =
                pieces.next(|| if has_failed.load(Relaxed) { Err(Error::cancelled()) } else { self.cancel.check() });
            Ok(piece?.map(|piece| (piece, micros_now())))
        };
        let prepare = |(piece, created): (bytes::Bytes, i64)| {
            let bytes = piece.len();
            let (mut messages, ending) = framing::messages(piece, options.delimiter, options.is_base64)?;
            let count = messages.len();
            if !attributes.is_empty() {
                messages = messages.with_attributes(vec![attributes.clone(); count])?;
            }
            if options.cursor.is_some() {
                ending.clone().map_err(|error| error.context(format!("message {}", count + 1)))?;
            }
            let staged = store.stage_messages(&topic, &messages.with_create_time(created), options.codec)?;
            Ok(Ready { staged, messages: count as u64, bytes, ending })
        };
        let finish = |ready: Ready| {
            self.wait_for_quota(&topic, partition, ready.bytes)?;
            // The protocol's numbers are signed.
            if options.first_seq_no.is_some_and(|first| first.saturating_add(written + ready.messages) > 1 << 63) {
                bail!(BadRequest, "the sequence numbers of producer `{producer}` would pass {}", i64::MAX);
            }
            let is_transient = options.producer.is_none();
            let append = Append {
                producer: producer.clone(),
                partition: Some(partition),
                first_seq_no: options.first_seq_no.or(is_transient.then_some(1)).map(|first| first + written),
                cursor: options
                    .cursor
                    .clone()
                    .map(|FileCursor { from, to }| CursorMove { from: from.map(Into::into), to: to.into() }),
                is_transient,
            };
            let mut transaction = self.begin();
            let receipt = transaction.append(topic.id, append, ready.staged)?;
            let commit = last_commit.insert(transaction.commit()?).clone();
            (written, repeats) = (written + ready.messages, repeats + receipt.written().map_or(0, |own| own.repeats));
            ready.ending.map_err(|error| error.context(format!("{}, message {}", input.name, written + 1)))?;
            Ok(commit)
        };
        let outcome = threads(if cut_at.is_some() { share.threads } else { 1 })
            .run(take, prepare, finish, |commit| commit.wait());

        last_commit.map_or(Ok(()), |commit| commit.wait())?;
        outcome.map(|()| repeats).map_err(|mut error| {
            if written > 0 {
                error.message +=
                    &format!("\nThe first {written} messages were written before this, and stay in the topic.");
            }
            error
        })
    }

    /// The cursor that a producer last wrote.
    pub fn producer_cursor(&self, topic: &str, producer: &str) -> Result<Option<String>> {
        let path = normalize_path("", topic)?;
        self.read_catalog(|transaction| {
            let reader = transaction.topic_reader(existing_topic(transaction, &path)?.id)?;
            Ok(reader
                .producer(producer)
                .and_then(|own| Some(String::from_utf8_lossy(own.cursor.as_ref()?).into_owned())))
        })
    }

    /// Gives the time that it waited. The write speed may have been altered since `topic` was looked up.
    pub(super) fn wait_for_quota(&self, topic: &Topic, partition: u32, bytes: usize) -> Result<Duration> {
        let altered = self.begin().topic_by_id(topic.id);
        let time = self.engine.quotas.charge(altered.as_deref().unwrap_or(topic), partition, bytes);
        if !time.is_zero() {
            self.engine.runtime.block_on(self.cancel.guard(async { tokio::time::sleep(time).await }))?;
        }
        Ok(time)
    }
}

pub fn micros_now() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as i64
}
