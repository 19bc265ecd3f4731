//! Topics as callers use them: writing, reading as a consumer, and changing their settings and offsets.

mod activity;
mod audience;
mod describe;
mod envelope;
mod framing;
mod lease;
mod quota;
mod read;
mod subscription;
mod work;
mod write;
mod writer;

pub use activity::{ConsumerActivity, PartitionActivity, Windows};
pub(crate) use audience::Audiences;
pub use audience::Holder;
pub(crate) use describe::describe_topic;
pub use describe::{ConsumerDescription, ConsumerPosition, TopicDescription, TopicPartition};
pub use envelope::{Envelope, is_reserved_attribute};
pub use framing::with_base64_bodies;
pub(crate) use quota::Quotas;
pub use read::{MessageSink, ReadEnd, TopicRead};
pub use subscription::{Delivery, ReaderEvent, ReaderRequest, Selector, Subscribe, Subscription, Turn};
pub use weir_store::{Attributes, Batch as MessageBatch, Messages, message_columns};
pub use work::TopicWork;
pub use write::{FileCursor, TopicWrite, micros_now};
pub use writer::{Acks, Incoming, Part, Stager, TopicWriter, WriterOptions};

use crate::Session;
use crate::catalog::existing_topic;
use serde::{Deserialize, Serialize};
use weir_store::{Durability, Topic, Transaction};
use weir_types::access::Rights;
use weir_types::topic::TopicChange;
use weir_types::{ErrorKind, Result, bail};
use weir_yql::normalize_path;

/// The largest message that an SDK writes or reads, uncompressed. It fits their limit of 64,000,000 bytes a reply.
pub const MAX_STREAMED_BYTES: usize = 60 << 20;

/// Where a consumer is to read next.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub enum Seek {
    Offset(u64),
    /// The first message written at this time or later, in microseconds.
    Time(i64),
}

impl Session<'_> {
    pub fn create_topic(&self, path: &str, changes: &[TopicChange]) -> Result<()> {
        self.change_catalog(path, |transaction, path| transaction.create_topic(path, changes).map(drop))
    }

    /// A topic that is there already stays as it is.
    pub fn ensure_topic(&self, path: &str, changes: &[TopicChange]) -> Result<()> {
        self.change_catalog(path, |transaction, path| match transaction.topic(path) {
            Some(_) => Ok(()),
            None => transaction.create_topic(path, changes).map(drop),
        })
    }

    pub fn alter_topic(&self, path: &str, changes: &[TopicChange]) -> Result<()> {
        self.change_catalog(path, |transaction, path| {
            transaction.alter_topic(existing_topic(transaction, path)?.id, changes).map(drop)
        })
    }

    pub fn drop_topic(&self, path: &str) -> Result<()> {
        self.change_catalog(path, |transaction, path| transaction.drop_topic(existing_topic(transaction, path)?.id))
    }

    /// Moves a consumer in one partition, or in all. Its subscriptions there are interrupted, since their clients
    /// hold messages from the old place. If it is a stopped transfer's, that tries again from there.
    pub fn seek(&self, path: &str, consumer: &str, partition: Option<u32>, to: Seek) -> Result<()> {
        let path = normalize_path("", path)?;
        self.commit_offsets(|transaction| {
            let topic = existing_topic(transaction, &path)?;
            let (reader, transfer) = (transaction.topic_reader(topic.id)?, &topic.consumer(consumer)?.transfer);
            for partition in chosen_partitions(&topic, partition.as_slice())? {
                let offset = match to {
                    Seek::Offset(offset) => offset,
                    Seek::Time(time) => reader.offset_at(partition, time)?,
                };
                transaction.set_offset(topic.id, consumer, partition, offset)?;
            }
            transaction.retry_transfers(|stopped| Some(&stopped.path) == transfer.as_ref()).map(|()| topic.id)
        })
        .and_then(|(topic, commit)| {
            self.engine.audiences.interrupt(topic, consumer, partition);
            commit.wait()
        })
    }

    /// Commits up to `offset` for the subscription named `reader`, which carries on. False if it does not hold the
    /// partition.
    pub fn commit_for_reader(
        &self,
        path: &str,
        consumer: &str,
        partition: u32,
        offset: u64,
        reader: &str,
    ) -> Result<bool> {
        let path = normalize_path("", path)?;
        let ((topic, holds), commit) = self.commit_offsets(|transaction| {
            let topic = existing_topic(transaction, &path)?;
            let committed = transaction.topic_reader(topic.id)?.position(consumer, partition)?.committed;
            let holder = self.engine.audiences.holder(topic.id, consumer, partition);
            let holds = holder.is_some_and(|holder| holder.id == reader);
            if holds && offset > committed {
                transaction.commit_offset(topic.id, consumer, partition, committed, offset)?;
            }
            Ok((topic.id, holds))
        })?;
        self.engine.audiences.wake(Some(topic));
        commit.wait().map(|()| holds)
    }

    /// Runs `change` again for as long as another commit comes between.
    fn commit_offsets<T>(&self, mut change: impl FnMut(&mut Transaction) -> Result<T>) -> Result<(T, Durability)> {
        loop {
            self.cancel.check()?;
            let mut transaction = self.begin();
            let outcome = change(&mut transaction)?;
            match transaction.commit() {
                Err(error) if error.kind == ErrorKind::Aborted => {}
                committed => return Ok((outcome, committed?)),
            }
        }
    }
}

/// The partitions that were named, or all if none was.
fn chosen_partitions(topic: &Topic, named: &[u32]) -> Result<Vec<u32>> {
    named.iter().try_for_each(|&partition| topic.check_partition(partition))?;
    Ok((0..topic.partitions).filter(|partition| named.is_empty() || named.contains(partition)).collect())
}

/// The right is needed even while there is nothing to read.
fn check_reader(transaction: &Transaction, topic: &Topic, consumer: Option<&str>, commits: bool) -> Result<()> {
    transaction.require(&topic.path, Rights::SELECT_ROW)?;
    let consumer = consumer.map(|name| topic.consumer(name)).transpose()?;
    // What a reader commits under a transfer's consumer would never become rows.
    if let Some(transfer) = consumer.and_then(|consumer| consumer.transfer.as_ref()).filter(|_| commits) {
        bail!(BadRequest, "that consumer belongs to transfer `{transfer}`; read with --commit false, or add another");
    }
    Ok(())
}
