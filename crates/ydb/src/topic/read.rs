//! StreamRead. A partition session is a lease of the engine's subscription.

use super::describe::LOCATION;
use super::settings::{count, micros, micros_to_wire, period};
use super::stream::{Replies, Requests, check_token, update_token};
use super::{range_to_wire, ranges};
use crate::call::Call;
use futures::future::BoxFuture;
use futures::stream::FuturesOrdered;
use futures::{FutureExt, StreamExt, TryFutureExt};
use weir_engine::topics::{
    Delivery, Envelope, MessageBatch, ReaderEvent, ReaderRequest, Selector, Subscribe, Subscription, Turn,
    is_reserved_attribute,
};
use weir_types::{Result, bail, error};
use weir_wire::Outcome;
use weir_wire::proto::topic::UpdateTokenResponse;
use weir_wire::proto::topic::stream_read_message::commit_offset_response::PartitionCommittedOffset;
use weir_wire::proto::topic::stream_read_message::from_client::ClientMessage;
use weir_wire::proto::topic::stream_read_message::from_server::ServerMessage;
use weir_wire::proto::topic::stream_read_message::init_request::TopicReadSettings;
use weir_wire::proto::topic::stream_read_message::{self as messages, FromClient, FromServer};
use weir_wire::topic::{BatchHeader, Delivered, Frame, ReadResponse};

const MAX_HELD: usize = 64;

type Held = FuturesOrdered<BoxFuture<'static, Result<Vec<Frame>>>>;

pub async fn serve(call: Call, mut requests: Requests, replies: Replies) -> Outcome<()> {
    let Some(ClientMessage::InitRequest(init)) = requests.first(&call).await?.read::<FromClient>()?.client_message
    else {
        return Err(error!(BadRequest, "the stream must start with an init_request").into());
    };
    let subscription = call.run(|session| session.subscribe(options(init)?)).await?;
    let opened = messages::InitResponse { session_id: subscription.id.clone() };
    replies.send(&reply(ServerMessage::InitResponse(opened))).await?;
    let mut held = Held::new();
    let outcome = converse(call, subscription, requests, &replies, &mut held).await;
    while let Some(frames) = held.next().await {
        replies.send_all(frames?).await?;
    }
    outcome
}

/// Messages leave at once. All other news waits in `held` for a sync, which so delays no reading.
async fn converse(
    mut call: Call,
    mut subscription: Subscription,
    mut requests: Requests,
    replies: &Replies,
    held: &mut Held,
) -> Outcome<()> {
    loop {
        let frames = tokio::select! {
            biased;
            Some(frames) = held.next() => {
                replies.send_all(frames?).await?;
                continue;
            }
            group = requests.group(&call), if held.len() < MAX_HELD => match group? {
                Some(frames) => frames,
                None => return Ok(()),
            },
            () = subscription.due(), if held.len() < MAX_HELD => Vec::new(),
        };
        let mut asked = Vec::new();
        for frame in frames {
            match frame.read::<FromClient>()?.client_message {
                Some(ClientMessage::UpdateTokenRequest(update)) => {
                    update_token(&mut call, &update.token)?;
                    replies.send(&reply(ServerMessage::UpdateTokenResponse(UpdateTokenResponse {}))).await?;
                }
                message => translate(message, &mut asked)?,
            }
        }
        check_token(&call)?;
        let turn = call.run(move |session| {
            let Turn { messages, events, durability } = subscription.turn(session, asked)?;
            Ok((subscription, messages.as_ref().map(read_response), events, durability))
        });
        let (messages, events, durability);
        (subscription, messages, events, durability) = turn.await?;
        if !events.is_empty() {
            held.push_back(durability.durable().map_ok(|()| events.into_iter().map(frame).collect()).boxed());
        }
        if let Some(messages) = messages {
            replies.send_all(vec![messages]).await?;
        }
    }
}

fn options(init: messages::InitRequest) -> Result<Subscribe> {
    if init.direct_read {
        bail!(Unsupported, "direct_read is not supported; this server has all the partitions itself");
    }
    let selector = |TopicReadSettings { path, partition_ids, max_lag, read_from }| {
        Ok(Selector {
            path,
            partitions: partition_ids.into_iter().map(|own| count("a partition id", own)).collect::<Result<_>>()?,
            from_time: read_from.as_ref().map(micros),
            max_lag: max_lag.map(|lag| period("max_lag", &lag)).transpose()?.filter(|lag| !lag.is_zero()),
        })
    };
    Ok(Subscribe {
        consumer: Some(init.consumer).filter(|name| !name.is_empty()),
        reader_name: init.reader_name,
        topics: init.topics_read_settings.into_iter().map(selector).collect::<Result<_>>()?,
        in_flight_bytes: Some(init.partition_max_in_flight_bytes).filter(|&bytes| bytes > 0),
    })
}

fn translate(message: Option<ClientMessage>, asked: &mut Vec<ReaderRequest>) -> Result<()> {
    let lease = |id| count("partition_session_id", id);
    let offset = |name, offset: Option<i64>| offset.map(|offset| count(name, offset)).transpose();
    match message {
        Some(ClientMessage::ReadRequest(own)) => {
            asked.push(ReaderRequest::Credit(count("bytes_size", own.bytes_size)?))
        }
        Some(ClientMessage::CommitOffsetRequest(request)) => {
            for own in request.commit_offsets {
                asked.push(ReaderRequest::Commit {
                    lease: lease(own.partition_session_id)?,
                    ranges: ranges(&own.offsets)?,
                });
            }
        }
        Some(ClientMessage::StartPartitionSessionResponse(own)) => asked.push(ReaderRequest::Start {
            lease: lease(own.partition_session_id)?,
            read_offset: offset("read_offset", own.read_offset)?,
            commit_offset: offset("commit_offset", own.commit_offset)?,
        }),
        Some(ClientMessage::StopPartitionSessionResponse(own)) => {
            asked.push(ReaderRequest::Return { lease: lease(own.partition_session_id)? });
        }
        Some(ClientMessage::PartitionSessionStatusRequest(own)) => {
            asked.push(ReaderRequest::Status { lease: lease(own.partition_session_id)? });
        }
        _ => bail!(BadRequest, "the stream got a request that is empty, a second init_request, or for direct reading"),
    }
    Ok(())
}

fn frame(event: ReaderEvent) -> Frame {
    Frame::of(&reply(match event {
        ReaderEvent::Offer { lease, path, partition, committed, offsets } => {
            let session =
                messages::PartitionSession { partition_session_id: lease as i64, path, partition_id: partition.into() };
            ServerMessage::StartPartitionSessionRequest(messages::StartPartitionSessionRequest {
                partition_session: Some(session),
                committed_offset: committed as i64,
                partition_offsets: range_to_wire(offsets),
                partition_location: Some(LOCATION),
            })
        }
        ReaderEvent::Recall { lease, committed, is_graceful } => {
            ServerMessage::StopPartitionSessionRequest(messages::StopPartitionSessionRequest {
                partition_session_id: lease as i64,
                graceful: is_graceful,
                committed_offset: committed as i64,
                last_direct_read_id: 0,
            })
        }
        ReaderEvent::Committed(offsets) => {
            let committed = |(lease, offset)| PartitionCommittedOffset {
                partition_session_id: lease as i64,
                committed_offset: offset as i64,
            };
            let partitions_committed_offsets = offsets.into_iter().map(committed).collect();
            ServerMessage::CommitOffsetResponse(messages::CommitOffsetResponse { partitions_committed_offsets })
        }
        ReaderEvent::Status { lease, committed, read_offset, offsets, watermark } => {
            ServerMessage::PartitionSessionStatusResponse(messages::PartitionSessionStatusResponse {
                partition_session_id: lease as i64,
                partition_offsets: range_to_wire(offsets),
                committed_offset: committed as i64,
                write_time_high_watermark: Some(micros_to_wire(watermark)),
                read_offset: read_offset as i64,
            })
        }
    }))
}

fn read_response(Delivery { batches, bytes }: &Delivery) -> Frame {
    ReadResponse::encode(*bytes, |mut response| {
        for (lease, batches) in batches {
            response.partition(*lease, |mut data| batches.iter().for_each(|batch| put(&mut data, batch)));
        }
    })
}

/// As one batch for each run of messages that share a codec and session metadata.
fn put(data: &mut ReadResponse<'_>, batch: &MessageBatch) {
    let (messages, producer, mut index) = (&batch.messages, &*batch.producer, 0);
    while index < messages.len() {
        let (envelope, _) = Envelope::open(messages.attributes(index));
        let header = BatchHeader {
            producer,
            session_metadata: &envelope.session,
            codec: envelope.codec,
            written_at: batch.write_time,
        };
        let is_plain = envelope == Envelope::default();
        data.batch(&header, |mut run| {
            while index < messages.len() {
                let (attributes, data, mut uncompressed_size) =
                    (messages.attributes(index), messages.body(index), None);
                if !is_plain || !attributes.is_empty() {
                    let (own, size) = Envelope::open(attributes);
                    if own != envelope {
                        break;
                    }
                    uncompressed_size = size;
                }
                let message = Delivered {
                    offset: batch.offset + index as u64,
                    seq_no: batch.seq_no(index),
                    created_at: batch.create_time(index),
                    data,
                    uncompressed_size: uncompressed_size.unwrap_or(data.len() as u64),
                    group: producer,
                };
                run.message(&message, attributes.iter().filter(|(name, _)| !is_reserved_attribute(name)));
                index += 1;
            }
        });
    }
}

fn reply(message: ServerMessage) -> FromServer {
    FromServer { server_message: Some(message), ..FromServer::default() }
}
