//! StreamWrite. Requests are staged on several threads at once, committed in order, and acknowledged once durable.

use super::settings::{codecs_to_wire, count, period_to_wire};
use super::stream::{Replies, Requests, check_token, update_token};
use super::work_of;
use crate::call::Call;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;
use weir_engine::Session;
use weir_engine::topics::{Acks, Incoming, Part, TopicWriter, WriterOptions, micros_now};
use weir_types::{Error, Result, bail, error};
use weir_wire::Outcome;
use weir_wire::proto::topic::stream_write_message::from_client::ClientMessage;
use weir_wire::proto::topic::stream_write_message::from_server::ServerMessage;
use weir_wire::proto::topic::stream_write_message::init_request::Partitioning;
use weir_wire::proto::topic::stream_write_message::write_response::WriteStatistics;
use weir_wire::proto::topic::stream_write_message::{FromClient, FromServer, InitRequest, InitResponse};
use weir_wire::proto::topic::{TransactionIdentity, UpdateTokenResponse};
use weir_wire::topic::{Frame, WriteRequest, codec_from_wire, encode_acks};

/// Besides the group that is being committed.
const STAGED_GROUPS: usize = 2;

/// A group of requests, in their order.
enum Item {
    Parts(Option<TransactionIdentity>, Vec<Part>),
    Token(String),
}

type Staging = AbortOnDropHandle<Outcome<(Vec<Item>, Instant)>>;

pub async fn serve(call: Call, mut requests: Requests, replies: Replies) -> Outcome<()> {
    let Some(ClientMessage::InitRequest(init)) = requests.first(&call).await?.read::<FromClient>()?.client_message
    else {
        return Err(error!(BadRequest, "the stream must start with an init_request").into());
    };
    let writer = Arc::new(call.run(|session| session.open_writer(options(init)?)).await?);
    let opened = InitResponse {
        last_seq_no: writer.last_seq_no as i64,
        session_id: uuid::Uuid::new_v4().simple().to_string(),
        partition_id: writer.partition.into(),
        supported_codecs: Some(codecs_to_wire(writer.codecs())),
    };
    replies.send(&reply(ServerMessage::InitResponse(opened))).await?;

    let (staged, queue) = mpsc::channel(STAGED_GROUPS);
    let receiving = async {
        let staged = staged;
        // Requests gather while there is no room, and then share a commit.
        while let Ok(room) = staged.reserve().await {
            let Some(frames) = requests.group(&call).await? else { break };
            let (call, writer, received_at) = (call.clone(), writer.clone(), Instant::now());
            let staging =
                async move { call.run(move |session| Ok((stage(session, &writer, &frames)?, received_at))).await };
            room.send(AbortOnDropHandle::new(tokio::spawn(staging)));
        }
        Ok(())
    };
    let mut committing = std::pin::pin!(commit(call.clone(), &writer, queue, &replies));
    tokio::select! {
        // What was received before the end is still acknowledged.
        received = receiving => committing.await.and(received),
        committed = &mut committing => committed,
    }
}

fn options(init: InitRequest) -> Result<WriterOptions> {
    let InitRequest { path, mut producer_id, write_session_meta, partitioning, .. } = init;
    let partition = match partitioning {
        Some(Partitioning::PartitionId(partition)) => Some(partition),
        Some(Partitioning::PartitionWithGeneration(place)) => Some(place.partition_id),
        Some(Partitioning::MessageGroupId(group)) if producer_id.is_empty() => {
            producer_id = group;
            None
        }
        Some(Partitioning::MessageGroupId(group)) if group != producer_id && !group.is_empty() => {
            bail!(BadRequest, "message_group_id must be the same as producer_id")
        }
        _ => None,
    };
    let mut session_metadata: Vec<_> = write_session_meta.into_iter().collect();
    session_metadata.sort();
    let partition = partition.map(|partition| count("partition_id", partition)).transpose()?;
    Ok(WriterOptions { topic: path, producer: producer_id, partition, session_metadata })
}

fn stage(session: &Session<'_>, writer: &TopicWriter, frames: &[Frame]) -> Result<Vec<Item>> {
    let mut stager = session.stager(writer, frames.iter().map(|frame| frame.0.len()).sum())?;
    let (mut items, mut transaction, now) = (Vec::new(), None, micros_now());
    for frame in frames {
        let Some(request) = WriteRequest::in_frame(frame)? else {
            let Some(ClientMessage::UpdateTokenRequest(update)) = frame.read::<FromClient>()?.client_message else {
                bail!(BadRequest, "after init_request a stream takes only write_request and update_token_request");
            };
            items.extend([Item::Parts(transaction.take(), stager.finish()?), Item::Token(update.token)]);
            continue;
        };
        if request.transaction != transaction {
            items.push(Item::Parts(std::mem::replace(&mut transaction, request.transaction.clone()), stager.finish()?));
        }
        let codec = codec_from_wire(request.codec)?;
        request.try_for_each(|message| {
            if message.group.is_some_and(|group| !group.is_empty() && group != writer.producer)
                || message.partition.is_some_and(|partition| partition != i64::from(writer.partition))
            {
                bail!(BadRequest, "message {} names another group or partition than its stream", message.seq_no);
            }
            stager.push(Incoming {
                seq_no: count("seq_no", message.seq_no)?,
                create_time: message.created_at.unwrap_or(now),
                codec,
                body: message.data,
                uncompressed_size: message.uncompressed_size.max(0) as u64,
                attributes: message.metadata,
            })
        })?;
    }
    items.push(Item::Parts(transaction, stager.finish()?));
    Ok(items)
}

async fn commit(
    mut call: Call,
    writer: &Arc<TopicWriter>,
    mut queue: mpsc::Receiver<Staging>,
    replies: &Replies,
) -> Outcome<()> {
    while let Some(staging) = queue.recv().await {
        let (items, received_at) = staging.await.map_err(Error::internal)??;
        for item in items {
            let (partition, writer, queued) = (writer.partition, writer.clone(), received_at.elapsed());
            let (acks, durability, held) = match item {
                Item::Parts(_, parts) if parts.is_empty() => continue,
                Item::Parts(None, parts) => {
                    check_token(&call)?;
                    let (acks, commit, held) = call.run(move |session| session.append(&writer, parts)).await?;
                    (acks, Some(commit), held)
                }
                Item::Parts(Some(transaction), parts) => {
                    check_token(&call)?;
                    let work = work_of(&call, &transaction)?;
                    let (acks, held) = call.run(move |session| session.append_with(&work, &writer, parts)).await?;
                    (acks, None, held)
                }
                Item::Token(token) => {
                    update_token(&mut call, &token)?;
                    replies.send(&reply(ServerMessage::UpdateTokenResponse(UpdateTokenResponse {}))).await?;
                    continue;
                }
            };
            let frames = move || {
                let times = statistics(queued, held, received_at.elapsed().saturating_sub(queued + held));
                let frame = |Acks { seq_nos, repeats, offset }: &Acks| {
                    encode_acks(seq_nos, *repeats, *offset, partition, &times)
                };
                acks.iter().map(frame).collect()
            };
            replies.send_after(durability, frames).await?;
        }
    }
    Ok(())
}

fn statistics(queued: Duration, held: Duration, persisting: Duration) -> WriteStatistics {
    let time = |time| Some(period_to_wire(time));
    WriteStatistics {
        persisting_time: time(persisting),
        min_queue_wait_time: time(queued),
        max_queue_wait_time: time(queued),
        partition_quota_wait_time: time(held),
        topic_quota_wait_time: time(Duration::ZERO),
    }
}

fn reply(message: ServerMessage) -> FromServer {
    FromServer { server_message: Some(message), ..FromServer::default() }
}
