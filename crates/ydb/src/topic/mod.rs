//! The Topic service. What a write or a read means is the engine's; this turns it into YDB's messages.

mod describe;
mod read;
mod settings;
mod stream;
mod write;

use crate::call::Call;
use crate::rpc::{Answer, Reply, Request, answer};
use settings::count;
use std::ops::Range;
use weir_engine::topics::{Seek, TopicWork};
use weir_types::{Result, bail};
use weir_wire::proto::topic::*;
use weir_wire::{Failure, Outcome, StatusCode};

pub fn route(method: &str, request: Request) -> Reply {
    match method {
        "StreamWrite" => request.streaming(|call, requests| stream::replies(call, requests, write::serve)),
        "StreamRead" => request.streaming(|call, requests| stream::replies(call, requests, read::serve)),
        "CreateTopic" => request.operation(create_topic),
        "AlterTopic" => request.operation(alter_topic),
        "DropTopic" => request.operation(drop_topic),
        "DescribeTopic" => request.operation(describe_topic),
        "DescribeConsumer" => request.operation(describe_consumer),
        "DescribePartition" => request.operation(describe_partition),
        "CommitOffset" => request.operation(commit_offset),
        "UpdateOffsetsInTransaction" => request.operation(update_offsets),
        _ => request.unsupported(),
    }
}

async fn create_topic(call: Call, request: CreateTopicRequest) -> Answer {
    let (call, path) = (call.within(&request.operation_params), request.path.clone());
    call.run(move |session| session.ensure_topic(&path, &settings::creation(request)?)).await?;
    answer("Ydb.Topic.CreateTopicResult", &CreateTopicResult {})
}

async fn alter_topic(call: Call, request: AlterTopicRequest) -> Answer {
    let (call, path) = (call.within(&request.operation_params), request.path.clone());
    call.run(move |session| session.alter_topic(&path, &settings::alteration(request)?)).await?;
    answer("Ydb.Topic.AlterTopicResult", &AlterTopicResult {})
}

async fn drop_topic(call: Call, request: DropTopicRequest) -> Answer {
    call.within(&request.operation_params).run(move |session| session.drop_topic(&request.path)).await?;
    answer("Ydb.Topic.DropTopicResult", &DropTopicResult {})
}

async fn describe_topic(call: Call, request: DescribeTopicRequest) -> Answer {
    let result = call.within(&request.operation_params).run(|session| describe::topic(session, request)).await?;
    answer("Ydb.Topic.DescribeTopicResult", &result)
}

async fn describe_consumer(call: Call, request: DescribeConsumerRequest) -> Answer {
    let result = call.within(&request.operation_params).run(|session| describe::consumer(session, request)).await?;
    answer("Ydb.Topic.DescribeConsumerResult", &result)
}

async fn describe_partition(call: Call, request: DescribePartitionRequest) -> Answer {
    let result = call.within(&request.operation_params).run(|session| describe::partition(session, request)).await?;
    answer("Ydb.Topic.DescribePartitionResult", &result)
}

async fn commit_offset(call: Call, request: CommitOffsetRequest) -> Answer {
    let CommitOffsetRequest { operation_params, path, partition_id, consumer, offset, read_session_id } = request;
    let (call, partition, offset) =
        (call.within(&operation_params), count("partition_id", partition_id)?, count("offset", offset)?);
    let committed = call.run(move |session| match read_session_id.as_str() {
        "" => session.seek(&path, &consumer, Some(partition), Seek::Offset(offset)).map(|()| true),
        reader => session.commit_for_reader(&path, &consumer, partition, offset, reader),
    });
    if !committed.await? {
        return Err(Failure::new(
            StatusCode::SessionExpired,
            format!("that read session does not have partition {partition}"),
        ));
    }
    answer("Ydb.Topic.CommitOffsetResult", &CommitOffsetResult {})
}

async fn update_offsets(call: Call, request: UpdateOffsetsInTransactionRequest) -> Answer {
    let UpdateOffsetsInTransactionRequest { operation_params, tx, topics, consumer } = request;
    let (work, call) = (work_of(&call, &tx.unwrap_or_default())?, call.within(&operation_params));
    let attached = call.run(move |session| {
        for (topic, own) in topics.iter().flat_map(|topic| topic.partitions.iter().map(move |own| (topic, own))) {
            let (partition, ranges) = (count("partition_id", own.partition_id)?, ranges(&own.partition_offsets)?);
            session.commit_with(&work, &topic.path, &consumer, partition, &ranges)?;
        }
        Ok(())
    });
    attached.await?;
    answer("Ydb.Topic.UpdateOffsetsInTransactionResult", &UpdateOffsetsInTransactionResult {})
}

fn work_of(call: &Call, transaction: &TransactionIdentity) -> Outcome<TopicWork> {
    call.shared.sessions.topic_work(call, &transaction.session, &transaction.id)
}

fn ranges(ranges: &[OffsetsRange]) -> Result<Vec<Range<u64>>> {
    let range = |&OffsetsRange { start, end }: &OffsetsRange| match (0..=end).contains(&start) {
        true => Ok(start as u64..end as u64),
        false => bail!(BadRequest, "{start}..{end} is not a range of offsets"),
    };
    ranges.iter().map(range).collect()
}

fn range_to_wire(offsets: Range<u64>) -> Option<OffsetsRange> {
    Some(OffsetsRange { start: offsets.start as i64, end: offsets.end as i64 })
}
