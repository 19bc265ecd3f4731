//! A topic's settings, partitions and consumers, as they are shown.

use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::time::Duration;
use weir_store::{Consumer, Topic, Transaction};
use weir_types::Result;
use weir_types::topic::{ChangefeedMode, Codec};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct TopicDescription {
    pub name: String,
    pub changefeed_mode: Option<ChangefeedMode>,
    pub retention_period: Duration,
    pub retention_bytes: Option<u64>,
    pub write_bytes_per_second: Option<u64>,
    pub write_burst_bytes: Option<u64>,
    pub codecs: Vec<Codec>,
    /// Those that are only recorded.
    pub settings: BTreeMap<String, String>,
    pub partitions: Vec<TopicPartition>,
    pub consumers: Vec<ConsumerDescription>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct TopicPartition {
    pub start_offset: u64,
    pub end_offset: u64,
    pub bytes: u64,
    /// In microseconds.
    pub last_write_time: Option<i64>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ConsumerDescription {
    pub name: String,
    pub is_important: bool,
    /// In microseconds.
    pub read_from: i64,
    pub availability_period: Option<Duration>,
    pub codecs: Vec<Codec>,
    pub transfer: Option<String>,
    /// For each partition.
    pub positions: Vec<ConsumerPosition>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ConsumerPosition {
    pub committed_offset: u64,
    /// Messages that are left to read.
    pub lag: u64,
    /// Messages that retention took before they were read.
    pub expired: u64,
}

pub fn describe_topic(transaction: &mut Transaction, topic: &Topic) -> Result<TopicDescription> {
    let reader = transaction.topic_reader(topic.id)?;
    let partition = |partition| {
        reader.statistics(partition).map(|own| TopicPartition {
            start_offset: own.start_offset,
            end_offset: own.end_offset,
            bytes: own.bytes,
            last_write_time: own.last_write_time,
        })
    };
    let consumer = |consumer: &Consumer| {
        let position = |partition| {
            let own = reader.position(&consumer.name, partition)?;
            Ok(ConsumerPosition { committed_offset: own.committed, lag: own.lag, expired: own.expired })
        };
        Ok(ConsumerDescription {
            name: consumer.name.clone(),
            is_important: consumer.is_important,
            read_from: consumer.read_from,
            availability_period: consumer.availability_period,
            codecs: consumer.codecs.clone(),
            transfer: consumer.transfer.clone(),
            positions: (0..topic.partitions).map(position).collect::<Result<_>>()?,
        })
    };
    Ok(TopicDescription {
        name: topic.name().into(),
        changefeed_mode: topic.feed.as_ref().map(|feed| feed.mode),
        retention_period: topic.retention_period,
        retention_bytes: topic.retention_bytes,
        write_bytes_per_second: topic.write_bytes_per_second,
        write_burst_bytes: topic.write_burst_bytes,
        codecs: topic.codecs.clone(),
        settings: topic.settings.clone(),
        partitions: (0..topic.partitions).map(partition).collect::<Result<_>>()?,
        consumers: topic.consumers.iter().map(consumer).collect::<Result<_>>()?,
    })
}
