//! The topic workload: producers that write as fast as they may, and consumers that read and commit it all.
//!
//! A write's latency runs from when it was due until it is acknowledged, and a read's from then until it arrives.

use crate::Latencies;
use futures::StreamExt;
use futures::channel::mpsc::{UnboundedSender, unbounded};
use http::uri::PathAndQuery;
use rand::{RngExt, distr::Alphanumeric};
use std::collections::{HashMap, VecDeque};
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, SystemTime};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};
use tonic::Streaming;
use weir_auth::{Channel, Connector};
use weir_types::{Error, Result, bail, error};
use weir_wire::messages::OperationResponse;
use weir_wire::proto::topic::stream_read_message::{
    self as reading, from_client::ClientMessage, from_server::ServerMessage,
};
use weir_wire::proto::topic::{self as wire, stream_write_message as writing};
use weir_wire::topic::{Frame, WriteRequest, last_acknowledged, read_messages};
use weir_wire::{Failure, check, unpack};

const REQUEST_BYTES: usize = 2 << 20;
/// Bodies start at different places in so much random text.
const TEXT_BYTES: usize = 256 << 10;
/// What a writer leaves unacknowledged, and a reader asks for ahead.
const WINDOW_BYTES: usize = 16 << 20;
const MESSAGE_OVERHEAD_BYTES: usize = 32;

#[derive(Debug, Clone)]
pub struct Shape {
    pub topic: String,
    /// Consumers are named this, a dash, and a number from 0.
    pub consumer_prefix: String,
}

#[derive(Debug, Clone)]
pub struct Run {
    pub producers: usize,
    pub consumers: usize,
    /// For each consumer.
    pub readers: usize,
    pub message_bytes: usize,
    /// Messages a second, over all producers.
    pub rate: Option<f64>,
    /// The run ends early once so many are written, and each consumer has read and committed as many.
    pub messages: Option<u64>,
    pub duration: Duration,
    pub window: Duration,
}

#[derive(Clone, Default)]
pub struct Flow {
    pub bytes: u64,
    pub latencies: Latencies,
}

/// One line of a run's table: the writes or the reads of a window, or of the whole run.
pub struct Line<'a> {
    pub label: &'a str,
    pub side: &'static str,
    pub elapsed: Duration,
    pub flow: &'a Flow,
}

impl Line<'_> {
    pub const HEADER: &'static str = "Window\tSide\tMsgs\tMsgs/Sec\tMB/Sec\tp50(ms)\tp95(ms)\tp99(ms)\tpMax(ms)";
}

impl fmt::Display for Line<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { label, side, elapsed, flow: Flow { bytes, latencies } } = self;
        let (count, seconds) = (latencies.count(), elapsed.as_secs_f64());
        write!(f, "{label}\t{side}\t{count}\t{:.0}\t{:.1}", count as f64 / seconds, *bytes as f64 / 1e6 / seconds)?;
        [50.0, 95.0, 99.0, 100.0].iter().try_for_each(|&percent| write!(f, "\t{:.2}", latencies.percentile(percent)))
    }
}

impl Shape {
    fn consumer(&self, number: usize) -> String {
        format!("{}-{number}", self.consumer_prefix)
    }
}

async fn call<T: prost::Message + Default>(
    connector: &Connector,
    path: &'static str,
    request: impl prost::Message + 'static,
) -> Result<T> {
    unpack(connector.connect().await?.unary::<_, OperationResponse>(path, request).await?.operation)
}

pub async fn init(connector: &Connector, shape: &Shape, partitions: u32, consumers: usize) -> Result<()> {
    let partitioning = wire::PartitioningSettings { min_active_partitions: partitions.into(), ..Default::default() };
    let request = wire::CreateTopicRequest {
        path: shape.topic.clone(),
        partitioning_settings: Some(partitioning),
        consumers: (0..consumers).map(|at| wire::Consumer { name: shape.consumer(at), ..Default::default() }).collect(),
        ..Default::default()
    };
    if describe(connector, shape).await.is_ok() {
        bail!(Scheme, "topic `{}` exists; `weir workload topic clean` drops it", shape.topic);
    }
    call(connector, "/Ydb.Topic.V1.TopicService/CreateTopic", request).await
}

pub async fn clean(connector: &Connector, shape: &Shape) -> Result<()> {
    let request = wire::DropTopicRequest { path: shape.topic.clone(), ..Default::default() };
    call(connector, "/Ydb.Topic.V1.TopicService/DropTopic", request).await
}

async fn describe(connector: &Connector, shape: &Shape) -> Result<wire::DescribeTopicResult> {
    let request = wire::DescribeTopicRequest { path: shape.topic.clone(), ..Default::default() };
    call(connector, "/Ydb.Topic.V1.TopicService/DescribeTopic", request).await
}

/// A stream on a connection of its own.
struct Stream {
    channel: Channel,
    requests: UnboundedSender<Frame>,
    replies: Streaming<Frame>,
}

impl Stream {
    /// Returns once the server has accepted `init`.
    async fn open(connector: &Connector, path: &'static str, init: Frame) -> Result<Self> {
        let (channel, (requests, queued)) = (connector.connect().await?, unbounded());
        let request = tonic::Request::new(futures::stream::iter([init]).chain(queued));
        let opened = channel
            .grpc()
            .streaming(request, PathAndQuery::from_static(path), tonic_prost::ProstCodec::default())
            .await;
        let replies = opened.map_err(|status| channel.failure(&status))?.into_inner();
        let mut stream = Self { channel, requests, replies };
        stream.receive().await.map(|_| stream)
    }

    /// A stream that has failed says so in its next reply.
    fn send(&self, frame: Frame) {
        _ = self.requests.unbounded_send(frame);
    }

    async fn receive(&mut self) -> Result<Frame> {
        let frame = self.replies.message().await.map_err(|status| self.channel.failure(&status))?;
        let frame = frame.ok_or_else(|| error!(Unavailable, "the server ended a stream"))?;
        let Failure { status, issues } = frame.read()?;
        check(status, issues)?;
        Ok(frame)
    }
}

struct Shared {
    run: Run,
    text: Vec<u8>,
    start: Instant,
    /// The same, in microseconds.
    start_time: i64,
    /// Of writes and of reads, in the present window.
    flows: [Mutex<Flow>; 2],
}

impl Shared {
    fn flow(&self, side: usize) -> MutexGuard<'_, Flow> {
        self.flows[side].lock().expect("nothing panics while it is held")
    }

    fn micros(&self, time: Instant) -> i64 {
        self.start_time + (time - self.start).as_micros() as i64
    }

    async fn write(self: Arc<Self>, mut stream: Stream, number: usize) -> Result<()> {
        let Run { producers, message_bytes, rate, messages, .. } = self.run;
        let per_request = (REQUEST_BYTES / (message_bytes + MESSAGE_OVERHEAD_BYTES)).max(1) as u64;
        let share =
            messages.map_or(u64::MAX, |all| all.saturating_add((producers - 1 - number) as u64) / producers as u64);
        let window = (WINDOW_BYTES / (message_bytes + MESSAGE_OVERHEAD_BYTES)).max(1) as u64;
        let interval = rate.map(|rate| producers as f64 / rate);
        // The last number of each request that is not acknowledged, and when it was due.
        let (mut sent, mut acknowledged, mut pending) = (0, 0, VecDeque::new());
        while acknowledged < share {
            let due = interval
                .map_or_else(Instant::now, |interval| self.start + Duration::from_secs_f64(interval * sent as f64));
            tokio::select! {
                biased;
                frame = stream.receive() => {
                    let (last, mut flow) = (last_acknowledged(&frame?)?.unwrap_or(0), self.flow(0));
                    while let Some(&(end, due)) = pending.front().filter(|_| acknowledged < last) {
                        let count = last.min(end) - acknowledged;
                        flow.latencies.record_many(Instant::now() - due, count);
                        (flow.bytes, acknowledged) = (flow.bytes + count * message_bytes as u64, acknowledged + count);
                        pending.pop_front_if(|_| end <= last);
                    }
                }
                () = async { if interval.is_some() { sleep_until(due).await } }, if sent < share && sent - acknowledged < window => {
                    let ready = interval.map_or(u64::MAX, |interval| (due.elapsed().as_secs_f64() / interval) as u64 + 1);
                    let count = ready.min(per_request).min(share - sent);
                    let body = |index: u64| &self.text[(index as usize).wrapping_mul(message_bytes + 1) % TEXT_BYTES..][..message_bytes];
                    stream.send(WriteRequest::encode(sent + 1, self.micros(due), (sent..sent + count).map(body)));
                    sent += count;
                    pending.push_back((sent, due));
                    tokio::task::yield_now().await;
                }
            }
        }
        Ok(())
    }

    /// `committed` counts the messages of all its consumer's readers.
    async fn read(self: Arc<Self>, mut stream: Stream, committed: tokio::sync::watch::Sender<u64>) -> Result<()> {
        let request = |message| Frame::of(&reading::FromClient { client_message: Some(message) });
        let credit = |bytes| request(ClientMessage::ReadRequest(reading::ReadRequest { bytes_size: bytes as i64 }));
        stream.send(credit(WINDOW_BYTES as u64));
        // By partition session: how far it is read, and how far committed.
        let (mut places, mut total) = (HashMap::<i64, (i64, i64)>::new(), committed.subscribe());
        loop {
            let frame = tokio::select! {
                frame = stream.receive() => frame?,
                _ = total.wait_for(|&count| self.run.messages.is_some_and(|wanted| count >= wanted)) => return Ok(()),
            };
            let (now, mut ends, mut runs, mut bytes) = (self.micros(Instant::now()), Vec::new(), Vec::new(), 0);
            let room = read_messages(&frame, |session, message| {
                bytes += message.data.len() as u64;
                match runs.last_mut() {
                    Some((created, count)) if *created == message.created_at => *count += 1,
                    _ => runs.push((message.created_at, 1)),
                }
                ends.pop_if(|(last, _)| *last == session as i64);
                ends.push((session as i64, message.offset as i64 + 1));
            })?;
            if let Some(room) = room {
                let mut flow = self.flow(1);
                flow.bytes += bytes;
                for (created, count) in runs {
                    flow.latencies.record_many(Duration::from_micros(now.saturating_sub(created).max(0) as u64), count);
                }
                let commit = |(partition_session_id, end)| {
                    let start = std::mem::replace(&mut places.entry(partition_session_id).or_default().0, end);
                    let offsets = vec![wire::OffsetsRange { start, end }];
                    reading::commit_offset_request::PartitionCommitOffset { partition_session_id, offsets }
                };
                let commit_offsets = ends.into_iter().map(commit).collect();
                stream
                    .send(request(ClientMessage::CommitOffsetRequest(reading::CommitOffsetRequest { commit_offsets })));
                stream.send(credit(room));
                continue;
            }
            match frame.read::<reading::FromServer>()?.server_message {
                Some(ServerMessage::StartPartitionSessionRequest(offer)) => {
                    let partition_session_id = offer.partition_session.unwrap_or_default().partition_session_id;
                    places.insert(partition_session_id, (offer.committed_offset, offer.committed_offset));
                    let response =
                        reading::StartPartitionSessionResponse { partition_session_id, ..Default::default() };
                    stream.send(request(ClientMessage::StartPartitionSessionResponse(response)));
                }
                Some(ServerMessage::StopPartitionSessionRequest(recall)) if recall.graceful => {
                    let response = reading::StopPartitionSessionResponse {
                        partition_session_id: recall.partition_session_id,
                        graceful: true,
                    };
                    stream.send(request(ClientMessage::StopPartitionSessionResponse(response)));
                }
                Some(ServerMessage::CommitOffsetResponse(response)) => {
                    for own in response.partitions_committed_offsets {
                        let before = std::mem::replace(
                            &mut places.entry(own.partition_session_id).or_default().1,
                            own.committed_offset,
                        );
                        committed.send_modify(|count| *count += (own.committed_offset - before).max(0) as u64);
                    }
                }
                _ => {}
            }
        }
    }
}

async fn open_writer(connector: &Connector, shape: &Shape, partition: usize) -> Result<Stream> {
    let init = writing::InitRequest {
        path: shape.topic.clone(),
        producer_id: format!("{:012x}", rand::random::<u64>() >> 16),
        partitioning: Some(writing::init_request::Partitioning::PartitionId(partition as i64)),
        ..Default::default()
    };
    let init = writing::FromClient { client_message: Some(writing::from_client::ClientMessage::InitRequest(init)) };
    Stream::open(connector, "/Ydb.Topic.V1.TopicService/StreamWrite", Frame::of(&init)).await
}

async fn open_reader(connector: &Connector, shape: &Shape, consumer: usize) -> Result<Stream> {
    let init = reading::InitRequest {
        topics_read_settings: vec![reading::init_request::TopicReadSettings {
            path: shape.topic.clone(),
            ..Default::default()
        }],
        consumer: shape.consumer(consumer),
        reader_name: "weir workload topic".into(),
        ..Default::default()
    };
    let init = reading::FromClient { client_message: Some(ClientMessage::InitRequest(init)) };
    Stream::open(connector, "/Ydb.Topic.V1.TopicService/StreamRead", Frame::of(&init)).await
}

/// Gives `show` the lines of each window as it ends, and then those of the total, which are marked.
pub async fn run(connector: &Connector, shape: &Shape, run: &Run, mut show: impl FnMut(&Line<'_>, bool)) -> Result<()> {
    if run.window.is_zero() || run.rate.is_some_and(|rate| !(0.001..f64::INFINITY).contains(&rate)) {
        bail!(BadRequest, "--window and the rate must be above 0");
    }
    let partitions = describe(connector, shape).await?.partitions.len().max(1);
    let readers = (0..run.consumers * run.readers).map(|at| open_reader(connector, shape, at / run.readers));
    let writers = (0..run.producers).map(|at| open_writer(connector, shape, at % partitions));
    let (readers, writers) =
        tokio::try_join!(futures::future::try_join_all(readers), futures::future::try_join_all(writers))?;

    let text_bytes = if run.producers > 0 { run.message_bytes + TEXT_BYTES } else { 0 };
    let text = rand::rng().sample_iter(Alphanumeric).take(text_bytes).collect();
    let (start, start_time) = (Instant::now(), SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as i64);
    let (shared, mut tasks) =
        (Arc::new(Shared { run: run.clone(), text, start, start_time, flows: Default::default() }), JoinSet::new());
    let counters: Vec<_> = (0..run.consumers).map(|_| tokio::sync::watch::Sender::new(0)).collect();
    for (at, stream) in readers.into_iter().enumerate() {
        tasks.spawn(shared.clone().read(stream, counters[at / run.readers].clone()));
    }
    for (at, stream) in writers.into_iter().enumerate() {
        tasks.spawn(shared.clone().write(stream, at));
    }

    let sides =
        [("write", run.producers), ("read", run.consumers)].into_iter().enumerate().filter(|(_, own)| own.1 > 0);
    let (end, mut totals, mut window_start) = (start + run.duration, <[Flow; 2]>::default(), start);
    for number in 1.. {
        let finish = async {
            while let Some(task) = tasks.join_next().await {
                task.map_err(Error::internal)??;
            }
            Ok::<_, weir_types::Error>(true)
        };
        let has_finished =
            tokio::time::timeout_at(end.min(start + run.window * number), finish).await.unwrap_or(Ok(false))?;
        let now = Instant::now();
        for (at, (side, _)) in sides.clone() {
            let flow = std::mem::take(&mut *shared.flow(at));
            totals[at].latencies.add(&flow.latencies);
            totals[at].bytes += flow.bytes;
            show(&Line { label: &number.to_string(), side, elapsed: now - window_start, flow: &flow }, false);
        }
        window_start = now;
        if has_finished || now >= end {
            break;
        }
    }
    sides.for_each(|(at, (side, _))| {
        show(&Line { label: "Total", side, elapsed: window_start - start, flow: &totals[at] }, true)
    });
    Ok(())
}
