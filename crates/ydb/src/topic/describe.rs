//! DescribeTopic, DescribeConsumer and DescribePartition. Statistics are sent whole, since some SDKs need each part.

use super::settings::{Recorded, count, micros_to_wire, period_to_wire};
use crate::NODE_ID;
use std::time::Duration;
use weir_engine::Session;
use weir_engine::topics::{ConsumerActivity, PartitionActivity, TopicDescription, Windows};
use weir_types::{Result, error};
use weir_wire::proto::topic::describe_consumer_result::{self, PartitionConsumerStats};
use weir_wire::proto::topic::describe_topic_result::{PartitionInfo, TopicStats};
use weir_wire::proto::topic::*;
use weir_wire::protobuf;

pub const LOCATION: PartitionLocation = PartitionLocation { node_id: NODE_ID as i32, generation: 1 };

struct Inspected {
    topic: TopicDescription,
    /// Empty without statistics.
    activity: Vec<PartitionActivity>,
    location: Option<PartitionLocation>,
}

pub fn topic(session: &Session<'_>, request: DescribeTopicRequest) -> Result<DescribeTopicResult> {
    let found = Inspected::at(session, &request.path, request.include_stats, request.include_location)?;
    let Inspected { topic, activity, .. } = &found;
    let statistics = TopicStats {
        store_size_bytes: topic.partitions.iter().map(|own| own.bytes as i64).sum(),
        min_last_write_time: earliest(topic.partitions.iter().map(|own| own.last_write_time)),
        max_write_time_lag: longest(activity.iter().map(|own| own.write_lag)),
        bytes_written: total(activity.iter().map(|own| own.bytes_written)),
    };
    Ok(DescribeTopicResult {
        self_: Some(crate::scheme::entry(session, &request.path)?),
        partitions: (0..topic.partitions.len()).map(|index| found.partition(index)).collect(),
        consumers: (0..topic.consumers.len()).map(|index| found.consumer(index)).collect(),
        topic_stats: request.include_stats.then_some(statistics),
        ..Recorded(topic).topic()
    })
}

pub fn partition(session: &Session<'_>, request: DescribePartitionRequest) -> Result<DescribePartitionResult> {
    let found = Inspected::at(session, &request.path, request.include_stats, request.include_location)?;
    let index =
        Some(count("partition_id", request.partition_id)?).filter(|&index| index < found.topic.partitions.len());
    let missing = || error!(BadRequest, "topic `{}` has no partition {}", request.path, request.partition_id);
    Ok(DescribePartitionResult { partition: Some(found.partition(index.ok_or_else(missing)?)) })
}

pub fn consumer(session: &Session<'_>, request: DescribeConsumerRequest) -> Result<DescribeConsumerResult> {
    let found = Inspected::at(session, &request.path, request.include_stats, request.include_location)?;
    let missing = || error!(Scheme, "topic `{}` has no consumer `{}`", request.path, request.consumer);
    let consumer = found.topic.consumers.iter().position(|own| own.name == request.consumer).ok_or_else(missing)?;
    let partition = |index: usize| describe_consumer_result::PartitionInfo {
        partition_id: index as i64,
        active: true,
        partition_stats: found.statistics(index),
        partition_consumer_stats: found.consumer_statistics(consumer, index),
        partition_location: found.location,
        ..Default::default()
    };
    let mut entry = crate::scheme::entry(session, &request.path)?;
    entry.name = format!("{}/{}", entry.name, request.consumer);
    Ok(DescribeConsumerResult {
        self_: Some(entry),
        consumer: Some(found.consumer(consumer)),
        partitions: (0..found.topic.partitions.len()).map(partition).collect(),
    })
}

impl Inspected {
    fn at(session: &Session<'_>, path: &str, with_statistics: bool, with_location: bool) -> Result<Self> {
        let (topic, activity) = session.inspect_topic(path, with_statistics)?;
        Ok(Self { topic, activity, location: with_location.then_some(LOCATION) })
    }

    fn partition(&self, index: usize) -> PartitionInfo {
        PartitionInfo {
            partition_id: index as i64,
            active: true,
            partition_stats: self.statistics(index),
            partition_location: self.location,
            key_range: Recorded(&self.topic).key_range(index),
            ..PartitionInfo::default()
        }
    }

    #[allow(deprecated)]
    fn statistics(&self, index: usize) -> Option<PartitionStats> {
        let (own, activity) = (&self.topic.partitions[index], self.activity.get(index)?);
        Some(PartitionStats {
            partition_offsets: Some(OffsetsRange { start: own.start_offset as i64, end: own.end_offset as i64 }),
            store_size_bytes: own.bytes as i64,
            last_write_time: earliest([own.last_write_time]),
            max_write_time_lag: longest([activity.write_lag]),
            bytes_written: total([activity.bytes_written]),
            partition_node_id: LOCATION.node_id,
        })
    }

    fn consumer(&self, index: usize) -> Consumer {
        let each = || self.activity.iter().map(|partition| &partition.consumers[index]);
        let statistics = consumer::ConsumerStats {
            min_partitions_last_read_time: earliest(each().map(|own| own.last_read_time)),
            max_read_time_lag: longest(each().map(|own| own.read_lag)),
            max_write_time_lag: longest(self.activity.iter().map(|own| own.write_lag)),
            max_committed_time_lag: longest(each().map(|own| own.commit_lag)),
            bytes_read: total(each().map(|own| own.bytes_read)),
        };
        let consumer_stats = (!self.activity.is_empty()).then_some(statistics);
        Consumer { consumer_stats, ..Recorded(&self.topic).consumer(&self.topic.consumers[index]) }
    }

    fn consumer_statistics(&self, consumer: usize, partition: usize) -> Option<PartitionConsumerStats> {
        let activity = self.activity.get(partition)?;
        let ConsumerActivity { read_offset, last_read_time, bytes_read, read_lag, commit_lag, holder } =
            activity.consumers[consumer].clone();
        Some(PartitionConsumerStats {
            last_read_offset: read_offset as i64,
            committed_offset: self.topic.consumers[consumer].positions[partition].committed_offset as i64,
            partition_read_session_create_time: earliest([holder.as_ref().map(|holder| holder.since)]),
            last_read_time: earliest([last_read_time]),
            max_read_time_lag: longest([read_lag]),
            max_write_time_lag: longest([activity.write_lag]),
            max_committed_time_lag: longest([commit_lag]),
            bytes_read: total([bytes_read]),
            connection_node_id: holder.as_ref().map_or(0, |_| LOCATION.node_id),
            read_session_id: holder.as_ref().map(|holder| holder.id.clone()).unwrap_or_default(),
            reader_name: holder.map(|holder| holder.name).unwrap_or_default(),
        })
    }
}

/// What has never happened is at the start of 1970.
fn earliest(times: impl IntoIterator<Item = Option<i64>>) -> Option<protobuf::Timestamp> {
    Some(micros_to_wire(times.into_iter().min().flatten().unwrap_or(0)))
}

fn longest(lags: impl IntoIterator<Item = Duration>) -> Option<protobuf::Duration> {
    Some(period_to_wire(lags.into_iter().max().unwrap_or_default()))
}

fn total(all: impl IntoIterator<Item = Windows>) -> Option<MultipleWindowsStat> {
    let [per_minute, per_hour, per_day] =
        all.into_iter().fold([0; 3], |sums, own| std::array::from_fn(|at| sums[at] + own[at] as i64));
    Some(MultipleWindowsStat { per_minute, per_hour, per_day })
}
