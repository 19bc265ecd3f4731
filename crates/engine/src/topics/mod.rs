//! Topics as callers use them: writing, reading as a consumer, and changing their settings and offsets.

mod audience;
mod describe;
mod framing;
mod quota;
mod read;
mod write;

pub(crate) use audience::Audiences;
pub(crate) use describe::describe_topic;
pub use describe::{ConsumerDescription, ConsumerPosition, TopicDescription, TopicPartition};
pub use framing::with_base64_bodies;
pub(crate) use quota::Quotas;
pub use read::{MessageSink, ReadEnd, TopicRead};
pub use weir_store::{Batch as MessageBatch, Messages, message_columns};
pub(crate) use write::micros_now;
pub use write::{FileCursor, TopicWrite};

use crate::catalog::existing_topic;
use crate::{Session, transfers};
use serde::{Deserialize, Serialize};
use weir_store::Topic;
use weir_types::topic::TopicChange;
use weir_types::{Result, bail};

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

    pub fn alter_topic(&self, path: &str, changes: &[TopicChange]) -> Result<()> {
        self.change_catalog(path, |transaction, path| {
            transaction.alter_topic(existing_topic(transaction, path)?.id, changes).map(drop)
        })
    }

    pub fn drop_topic(&self, path: &str) -> Result<()> {
        self.change_catalog(path, |transaction, path| transaction.drop_topic(existing_topic(transaction, path)?.id))
    }

    /// Moves a consumer in one partition, or in all. If it is a stopped transfer's, that tries again from there.
    pub fn seek(&self, path: &str, consumer: &str, partition: Option<u32>, to: Seek) -> Result<()> {
        self.change_catalog(path, |transaction, path| {
            let topic = existing_topic(transaction, path)?;
            let (reader, transfer) = (transaction.topic_reader(topic.id)?, &topic.consumer(consumer)?.transfer);
            for partition in chosen_partitions(&topic, partition.as_slice())? {
                let offset = match to {
                    Seek::Offset(offset) => offset,
                    Seek::Time(time) => reader.offset_at(partition, time)?,
                };
                transaction.set_offset(topic.id, consumer, partition, offset)?;
            }
            transfers::retry_stopped(transaction, |stopped| Some(&stopped.path) == transfer.as_ref())
        })
    }
}

/// The partitions that were named, or all if none was.
fn chosen_partitions(topic: &Topic, named: &[u32]) -> Result<Vec<u32>> {
    if let Some(partition) = named.iter().find(|&&partition| partition >= topic.partitions) {
        bail!(BadRequest, "topic `{}` has no partition {partition}; its last is {}", topic.path, topic.partitions - 1);
    }
    Ok((0..topic.partitions).filter(|partition| named.is_empty() || named.contains(partition)).collect())
}
