//! Running a stage of the primary's plan on this node, and reaching the stages of other nodes.

use super::codec::{self, Codec};
use super::guard::{Lease, arrived, causes, departing, own_error};
use super::{Cluster, Side};
use crate::Caller;
use arrow::array::RecordBatch;
use async_trait::async_trait;
use datafusion::common::{DataFusionError, Result, internal_datafusion_err};
use datafusion::execution::{SessionState, TaskContext};
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use datafusion_distributed::grpc::{BoxCloneSyncChannel, create_worker_client};
use datafusion_distributed::{
    ChannelResolver, CoordinatorToWorkerMsg, DistributedExt, ExecuteTaskRequest, GetWorkerInfoRequest,
    GetWorkerInfoResponse, MaybeEncoded, SetPlanRequest, Worker, WorkerChannel, WorkerPlanRewriteEvent,
    WorkerPlanRewriteEventResponse, WorkerQueryContext, WorkerToCoordinatorMsg,
};
use futures::future::BoxFuture;
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt, TryStreamExt};
use http::{HeaderMap, HeaderName};
use http_body_util::{BodyStream, StreamBody};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock, Weak};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;
use tonic::body::Body;
use tower::ServiceExt;
use url::Url;
use weir_cluster::{Address, Request, Response, Shares};
use weir_lower::to_datafusion;
use weir_types::{Error, error};

/// Each worker has its own way to the primary.
pub static PRIMARY_URL: LazyLock<Url> = LazyLock::new(|| "weir://primary".parse().expect("it is a URL"));
const MEMORY_HEADER: HeaderName = HeaderName::from_static("weir-query-memory");
const LEASE_HEADER: HeaderName = HeaderName::from_static("weir-lease");
/// The call that brings a task's plan. Its request lasts as long as the query.
const PLAN_PATH: &str = "/worker.WorkerService/CoordinatorChannel";

/// A worker's ends in its name.
pub fn urls(shares: &Shares) -> Result<Vec<Url>> {
    let workers = shares.nodes[1..].iter().map(|node| format!("{}#{}", node.profile.address, node.name()).parse());
    let urls = [Ok(PRIMARY_URL.clone())].into_iter().chain(workers).collect::<Result<_, url::ParseError>>();
    urls.map_err(|cause| internal_datafusion_err!("a node's address is no URL: {cause}"))
}

/// `lease` is for the primary's own tasks.
pub fn headers(lease: &Lease, query_memory_bytes: Option<usize>) -> HeaderMap {
    let memory = query_memory_bytes.map(|bytes| (MEMORY_HEADER, bytes.into()));
    memory.into_iter().chain([(LEASE_HEADER, lease.number.into())]).collect()
}

pub fn runner(cluster: &Weak<Cluster>) -> Worker {
    let cluster = cluster.clone();
    Worker::from_session_builder(move |task| {
        let state = cluster.upgrade().ok_or_else(Error::cancelled).and_then(|cluster| cluster.session_for(task));
        std::future::ready(state.map_err(|error| departing(to_datafusion(error))))
    })
}

impl Cluster {
    fn session_for(
        self: Arc<Self>,
        WorkerQueryContext { mut builder, headers }: WorkerQueryContext,
    ) -> Result<SessionState, Error> {
        self.done.tasks.fetch_add(1, Relaxed);
        let (engine, mut caller) = (self.engine()?, Caller::clone(&self.caller));
        let number = |name| headers.get(name)?.to_str().ok()?.parse::<u64>().ok();
        caller.query_memory_bytes = number(MEMORY_HEADER).map(|bytes| bytes as usize);
        let (cluster, lease) = (self.clone(), number(LEASE_HEADER).unwrap_or_default());
        let guarded = move |WorkerPlanRewriteEvent { plan, .. }: WorkerPlanRewriteEvent| {
            cluster.leases.guarded(lease, plan).map(WorkerPlanRewriteEventResponse::new)
        };
        let session = engine.session(Default::default(), caller);
        let (own, config) = (session.planner()?, builder.config().get_or_insert_default());
        config.options_mut().execution = own.config_options().execution.clone();
        config.set_extension(self.clone());
        config.set_extension(session.reading());
        builder.scalar_functions().get_or_insert_default().extend(weir_sql::kernels());
        Ok((builder.with_runtime_env(own.runtime_env().clone()))
            .with_distributed_user_codec(Codec::default())
            .with_distributed_channel_resolver(Peers { cluster: self, unsent: None })
            .with_distributed_worker_plan_rewrite_handler(guarded)
            .build())
    }

    /// On the engine's threads, where whatever it starts then runs too.
    pub(super) fn run_stage(self: &Arc<Self>, mut request: Request) -> BoxFuture<'static, Response> {
        if request.uri().path() == PLAN_PATH {
            let lease = Lease::new(self);
            request.headers_mut().insert(LEASE_HEADER, lease.number.into());
            request = request.map(|body| watched(body, lease));
        }
        let answer = self.threads.runtime.spawn(self.stages.clone().into_worker_server().oneshot(request));
        let failed = |panic| tonic::Status::internal(format!("{panic}")).into_http();
        AbortOnDropHandle::new(answer).map(move |answer| answer.map_or_else(failed, |Ok(answer)| answer)).boxed()
    }
}

/// Holds the lease until the body ends. The engine's threads may all be busy with the very plan that it has to stop.
fn watched(body: Body, lease: Lease) -> Body {
    let (frames, received) = futures::channel::mpsc::unbounded();
    tokio::spawn(BodyStream::new(body).map(Ok).forward(frames).map(move |_| drop(lease)));
    Body::new(StreamBody::new(received))
}

pub struct Peers {
    pub cluster: Arc<Cluster>,
    /// On the primary, hears of each stage that could not be sent.
    pub unsent: Option<mpsc::UnboundedSender<Error>>,
}

#[async_trait]
impl ChannelResolver for Peers {
    async fn get_worker_client_for_url(&self, url: &Url) -> Result<Box<dyn WorkerChannel>> {
        let (name, address) = match (&self.cluster.side, url.fragment()) {
            (Side::Worker(worker), None) => ("the primary".into(), worker.primary.clone()),
            (_, name) => {
                let address = Address { authority: url.authority().into(), is_secure: url.scheme() == "grpcs" };
                (format!("node {}", name.unwrap_or_default()), address)
            }
        };
        let client = create_worker_client(BoxCloneSyncChannel::new(self.cluster.links.channel(&address)));
        Ok(Box::new(Peer { client, name: name.into(), unsent: self.unsent.clone() }))
    }
}

struct Peer {
    client: Box<dyn WorkerChannel>,
    name: Arc<str>,
    unsent: Option<mpsc::UnboundedSender<Error>>,
}

/// Tells a failure of the connection from one of the query.
fn blame(node: &Arc<str>) -> impl Fn(DataFusionError) -> DataFusionError + use<> {
    let node = node.clone();
    move |error| {
        let status = causes(&error).find_map(|cause| cause.downcast_ref::<tonic::Status>());
        let broken = status.map(|status| error!(Unavailable, "the connection to {node} broke: {}", status.message()));
        broken.map_or(error, to_datafusion)
    }
}

#[async_trait]
impl WorkerChannel for Peer {
    async fn coordinator_channel(
        &mut self,
        headers: HeaderMap,
        mut request: SetPlanRequest,
        messages: BoxStream<'static, CoordinatorToWorkerMsg>,
        metrics: ExecutionPlanMetricsSet,
        context: &Arc<TaskContext>,
    ) -> Result<BoxStream<'static, Result<WorkerToCoordinatorMsg>>> {
        let send = async {
            if let MaybeEncoded::Decoded(plan) = request.plan {
                request.plan = MaybeEncoded::Encoded(codec::encode(plan)?);
            }
            self.client.coordinator_channel(headers, request, messages, metrics, context).await
        };
        let replies = send.await.map_err(blame(&self.name)).map_err(arrived).inspect_err(|error| {
            let other = || error!(Internal, "cannot give {} its part of the query: {error}", self.name);
            self.unsent.iter().for_each(|unsent| _ = unsent.send(own_error(error).cloned().unwrap_or_else(other)));
        });
        Ok(replies?.map_err(blame(&self.name)).boxed())
    }

    async fn execute_task(
        &mut self,
        headers: HeaderMap,
        request: ExecuteTaskRequest,
        metrics: ExecutionPlanMetricsSet,
        context: &Arc<TaskContext>,
    ) -> Result<Vec<BoxStream<'static, Result<RecordBatch>>>> {
        // Partitions that share a call also share its buffer and its end, so a merge of them could wait for ever.
        let mut streams = Vec::new();
        for partition in request.target_partition_start..request.target_partition_end {
            let request = ExecuteTaskRequest {
                task_key: request.task_key,
                target_partition_start: partition,
                target_partition_end: partition + 1,
                producer_head: request.producer_head.clone(),
            };
            let own = self.client.execute_task(headers.clone(), request, metrics.clone(), context);
            streams.extend(own.await.map_err(blame(&self.name))?);
        }
        Ok(streams.into_iter().map(|batches| batches.map_err(blame(&self.name)).boxed()).collect())
    }

    async fn get_worker_info(&mut self, request: GetWorkerInfoRequest) -> Result<GetWorkerInfoResponse> {
        self.client.get_worker_info(request).await
    }
}
