//! Running a stage of the primary's plan on this node, and reaching the stages of other nodes.
//!
//! `datafusion-distributed` carries an error of Weir's as mere text, and takes a task that has panicked for one that
//! has ended. So every stage gets a [`Guard`] at its top.

use super::codec::{self, Codec};
use super::{Cluster, Side};
use crate::Caller;
use crate::operator::{plain_operator, shown_in_plans};
use arrow::array::RecordBatch;
use async_trait::async_trait;
use datafusion::common::{DataFusionError, Result, internal_datafusion_err};
use datafusion::execution::{SendableRecordBatchStream, SessionState, TaskContext};
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::scalar_subquery::ScalarSubqueryExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use datafusion::physical_plan::{ExecutionPlan, PlanProperties};
use datafusion_distributed::grpc::{BoxCloneSyncChannel, create_worker_client};
use datafusion_distributed::{
    BroadcastExec, ChannelResolver, CoordinatorToWorkerMsg, DistributedExt, ExecuteTaskRequest, GetWorkerInfoRequest,
    GetWorkerInfoResponse, MaybeEncoded, SetPlanRequest, Worker, WorkerChannel, WorkerPlanRewriteEvent,
    WorkerPlanRewriteEventResponse, WorkerQueryContext, WorkerToCoordinatorMsg,
};
use futures::future::BoxFuture;
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt, TryStreamExt};
use http::HeaderMap;
use std::error::Error as StdError;
use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock, Weak};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;
use tower::ServiceExt;
use url::Url;
use weir_cluster::{Address, Request, Response, Shares};
use weir_lower::to_datafusion;
use weir_types::{Error, error};

/// Each worker has its own way to the primary.
pub static PRIMARY_URL: LazyLock<Url> = LazyLock::new(|| "weir://primary".parse().expect("it is a URL"));
const MEMORY_HEADER: &str = "weir-query-memory";
/// Starts the text of an error on its way, which goes on as JSON.
const ERROR_TAG: &str = "weir-error:";

/// A worker's ends in its name.
pub fn urls(shares: &Shares) -> Result<Vec<Url>> {
    let workers = shares.nodes[1..].iter().map(|node| format!("{}#{}", node.profile.address, node.name()).parse());
    let urls = [Ok(PRIMARY_URL.clone())].into_iter().chain(workers).collect::<Result<_, url::ParseError>>();
    urls.map_err(|cause| internal_datafusion_err!("a node's address is no URL: {cause}"))
}

pub fn headers(query_memory_bytes: Option<usize>) -> HeaderMap {
    query_memory_bytes.map(|bytes| (http::HeaderName::from_static(MEMORY_HEADER), bytes.into())).into_iter().collect()
}

/// Whether a step holds something that cannot be sent, so that its stage has to run on the primary.
pub fn must_stay(step: &Arc<dyn ExecutionPlan>) -> bool {
    let windows = (step.downcast_ref::<WindowAggExec>().map(WindowAggExec::window_expr))
        .or_else(|| Some(step.downcast_ref::<BoundedWindowAggExec>()?.window_expr()));
    step.is::<ScalarSubqueryExec>() || windows.is_some_and(|calls| !calls.iter().all(codec::is_known_window))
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
        caller.query_memory_bytes = headers.get(MEMORY_HEADER).and_then(|bytes| bytes.to_str().ok()?.parse().ok());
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
    pub(super) fn run_stage(&self, request: Request) -> BoxFuture<'static, Response> {
        let answer = self.threads.runtime.spawn(self.stages.clone().into_worker_server().oneshot(request));
        let failed = |panic| tonic::Status::internal(format!("{panic}")).into_http();
        AbortOnDropHandle::new(answer).map(move |answer| answer.map_or_else(failed, |Ok(answer)| answer)).boxed()
    }
}

/// Whatever divides a stage's rows among its readers has to stay at the very top.
fn guarded(WorkerPlanRewriteEvent { plan, .. }: WorkerPlanRewriteEvent) -> Result<WorkerPlanRewriteEventResponse> {
    let guard = |input: &Arc<dyn ExecutionPlan>| {
        Arc::new(Guard { input: input.clone(), properties: input.properties().clone() })
    };
    Ok(WorkerPlanRewriteEventResponse::new(match plan.is::<RepartitionExec>() || plan.is::<BroadcastExec>() {
        true => crate::operator::with_input(&plan, guard(plan.children()[0]))?,
        false => guard(&plan),
    }))
}

#[derive(Clone)]
struct Guard {
    input: Arc<dyn ExecutionPlan>,
    properties: Arc<PlanProperties>,
}

shown_in_plans!(Guard);

impl fmt::Display for Guard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Guard")
    }
}

impl ExecutionPlan for Guard {
    plain_operator!("Guard", input);

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let batches = AssertUnwindSafe(self.input.execute(partition, context).map_err(departing)?).catch_unwind();
        let panicked = |_| Err(to_datafusion(error!(Internal, "the query failed inside Weir; see the node's log")));
        let batches = batches.map(move |batch| batch.unwrap_or_else(panicked).map_err(departing));
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }
}

fn causes(error: &DataFusionError) -> impl Iterator<Item = &(dyn StdError + 'static)> {
    std::iter::successors(Some(error as &dyn StdError), |cause| (*cause).source())
}

pub fn own_error(error: &DataFusionError) -> Option<&Error> {
    causes(error).find_map(|cause| cause.downcast_ref())
}

fn departing(error: DataFusionError) -> DataFusionError {
    let text = own_error(&error).and_then(|own| serde_json::to_string(own).ok());
    text.map_or(error, |text| DataFusionError::External(format!("{ERROR_TAG}{text}").into()))
}

/// The reverse of `departing`.
pub fn arrived(error: DataFusionError) -> DataFusionError {
    let own = causes(&error).find_map(|cause| serde_json::from_str(cause.to_string().strip_prefix(ERROR_TAG)?).ok());
    own.map_or(error, to_datafusion)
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
        let streams = self.client.execute_task(headers, request, metrics, context).await.map_err(blame(&self.name))?;
        Ok(streams.into_iter().map(|batches| batches.map_err(blame(&self.name)).boxed()).collect())
    }

    async fn get_worker_info(&mut self, request: GetWorkerInfoRequest) -> Result<GetWorkerInfoResponse> {
        self.client.get_worker_info(request).await
    }
}
