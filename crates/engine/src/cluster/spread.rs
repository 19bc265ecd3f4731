//! Sharing a plan out among the nodes, and running it until some set of them succeeds.
//!
//! A stage has either one task, on the primary, or one on every node. So task `n` always runs on node `n`, and a leaf
//! gives it what that node holds.

use super::guard::{Lease, arrived, own_error};
use super::stages::{self, PRIMARY_URL, Peers};
use super::{Cluster, Side, UnitScan, codec, export::Feed, subqueries};
use crate::lake::LakeScan;
use crate::query::{Runnable, TableScan, physical_plan};
use crate::{Cancel, Session};
use async_trait::async_trait;
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::execution::context::QueryPlanner;
use datafusion::execution::{SendableRecordBatchStream, SessionState, SessionStateBuilder, TaskContext};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::execution_plan::reset_plan_states;
use datafusion::physical_plan::limit::GlobalLimitExec;
use datafusion::physical_plan::recursive_query::RecursiveQueryExec;
use datafusion::physical_plan::scalar_subquery::ScalarSubqueryExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::prelude::SessionConfig;
use datafusion_distributed::{
    DesiredTaskCountEvent, DesiredTaskCountEventResponse as Tasks, DistributedConfig, DistributedExec, DistributedExt,
    DistributedLeafExec, RouteTasksEvent, RouteTasksEventResponse, ScaleUpLeafNodeEvent, ScaleUpLeafNodeEventResponse,
    SessionStateBuilderExt, WorkerResolver,
};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::mpsc;
use url::Url;
use weir_cluster::{Primary, Shares};
use weir_lower::to_datafusion;
use weir_types::{Error, ErrorKind};

/// How long a broken connection may come before the news that its node is lost.
pub const NEWS_TIME: Duration = Duration::from_millis(500);
/// What a node buffers from each partition of each other node.
const BUFFER_BYTES: usize = 1 << 20;

type Plan = Arc<dyn ExecutionPlan>;
type Batches = BoxStream<'static, Result<arrow::array::RecordBatch>>;

/// A leaf that reads rows which several nodes hold.
pub trait Divisible {
    /// About how much it decodes, or nothing if no worker could help.
    fn shared_bytes(&self, division: &Division) -> u64;
    /// One for each node, with as many partitions as this has.
    fn divide(&self, division: &Division) -> Vec<Plan>;
}

pub(super) fn as_divisible(plan: &Plan) -> Option<&dyn Divisible> {
    (plan.downcast_ref::<TableScan>().map(|scan| scan as &dyn Divisible))
        .or_else(|| Some(plan.downcast_ref::<UnitScan>()?))
        .or_else(|| plan.downcast_ref::<LakeScan>()?.as_divisible())
}

#[derive(Clone)]
pub struct Division {
    pub shares: Arc<Shares>,
    /// The positions of the nodes that cannot read their files of a lake. The primary reads those.
    pub declining: Vec<usize>,
}

/// Marks the settings of a plan that may be shared out.
struct ForCluster;

/// DataFusion takes a scan of one partition to give all its rows in one place, which on a cluster it does not.
pub fn least_partitions(config: &SessionConfig) -> usize {
    if config.get_extension::<ForCluster>().is_some() { config.target_partitions() } else { 1 }
}

fn for_cluster(planner: &SessionState, partitions: usize) -> Result<SessionState> {
    let mut planner = planner.clone();
    planner.config_mut().set_extension(Arc::new(ForCluster));
    planner.config_mut().options_mut().execution.target_partitions = partitions;
    // What one task learns would have to reach the others.
    planner.config_mut().options_mut().set("datafusion.optimizer.enable_dynamic_filter_pushdown", "false")?;
    Ok(planner)
}

/// The planner for a part of a plan that has these settings.
pub fn planner_within(planner: &SessionState, whole: &SessionConfig) -> Result<SessionState> {
    match whole.get_extension::<ForCluster>() {
        Some(_) => for_cluster(planner, whole.target_partitions()),
        None => Ok(planner.clone()),
    }
}

/// A join's broadcast would move a limit that is part of a gathering to its readers, and each would pick other rows.
fn with_own_limits(plan: Plan) -> Result<Plan> {
    let split = plan.transform_up(|step| {
        Ok(match step.downcast_ref::<CoalescePartitionsExec>().filter(|own| own.fetch().is_some()) {
            Some(own) => {
                let gathered = Arc::new(CoalescePartitionsExec::new(own.input().clone()));
                Transformed::yes(Arc::new(GlobalLimitExec::new(gathered, 0, own.fetch())) as _)
            }
            None => Transformed::no(step),
        })
    });
    Ok(split?.data)
}

/// Divides the items into so many hands of about equal weight, each in their order.
pub fn deal<T>(items: impl IntoIterator<Item = T>, weight: impl Fn(&T) -> u64, count: usize) -> Vec<Vec<T>> {
    let mut hands: Vec<(u64, Vec<T>)> = std::iter::repeat_with(Default::default).take(count).collect();
    for item in items {
        let hand = hands.iter_mut().min_by_key(|(total, _)| *total).expect("there is at least one");
        hand.0 += weight(&item);
        hand.1.push(item);
    }
    hands.into_iter().map(|(_, items)| items).collect()
}

/// One caller's use of the workers.
#[derive(Clone)]
pub struct Spreader {
    pub cluster: Arc<Cluster>,
    pub primary: Arc<Primary>,
    pub(super) min_bytes: u64,
    pub(super) cancel: Cancel,
    pub(super) query_memory_bytes: Option<usize>,
}

/// A plan that has all its rows to read, and so can be run again with no transaction.
pub struct Spread {
    spreader: Spreader,
    plan: Plan,
    context: Arc<TaskContext>,
}

/// A plan in stages, for one set of nodes.
pub(super) struct Attempt {
    pub plan: Plan,
    context: Arc<TaskContext>,
    cancel: Cancel,
    lease: Lease,
    pub shares: Arc<Shares>,
    /// Hears of a stage that could not be sent. Otherwise its readers would wait for it.
    unsent: mpsc::UnboundedReceiver<Error>,
}

impl Session<'_> {
    /// `None` unless there are workers.
    pub(crate) fn spreader(&self) -> Option<Spreader> {
        let cluster = self.engine.cluster.get()?;
        let Side::Primary { primary, min_shared_bytes } = &cluster.side else { return None };
        primary.has_workers().then(|| Spreader {
            cluster: cluster.clone(),
            primary: primary.clone(),
            min_bytes: *min_shared_bytes,
            cancel: self.cancel.clone(),
            query_memory_bytes: self.caller.query_memory_bytes,
        })
    }
}

impl Spreader {
    /// `alone` is the optimised plan as the primary would run it. `None` if that is the better way.
    pub async fn spread(&self, planner: &SessionState, logical: &LogicalPlan, alone: &Plan) -> Result<Option<Spread>> {
        let division = Division { shares: self.primary.last_shares(), declining: Vec::new() };
        if !alone.exists(|step| Ok(self.is_large(step, &division)))? {
            return Ok(None);
        }
        Ok(Some(self.of(self.plan(planner, logical).await?, planner)))
    }

    /// Whether it pays to share out so much decoding.
    pub fn is_worth(&self, bytes: u64) -> bool {
        bytes >= self.min_bytes
    }

    pub(super) fn is_large(&self, step: &Plan, division: &Division) -> bool {
        as_divisible(step).is_some_and(|leaf| self.is_worth(leaf.shared_bytes(division)))
    }

    /// A plan that is right whether it is cut into stages or not. It runs the subqueries.
    pub async fn plan(&self, planner: &SessionState, logical: &LogicalPlan) -> Result<Plan> {
        let logical = Box::pin(subqueries::settled(self, planner, logical)).await?;
        let cores = self.primary.last_shares().nodes.iter().map(|node| node.profile.cores).fold(2, usize::max);
        with_own_limits(physical_plan(&for_cluster(planner, cores)?, &logical).await?)
    }

    pub fn of(&self, plan: Plan, planner: &SessionState) -> Spread {
        let config = planner.config().clone().with_extension(self.cluster.clone());
        let context = TaskContext::default().with_session_config(config).with_runtime(planner.runtime_env().clone());
        Spread { spreader: self.clone(), plan, context: context.into() }
    }
}

impl Spread {
    /// In the stages that it would have now.
    pub async fn explained(&self) -> Result<Plan> {
        Ok(self.attempt().await?.map_or_else(|| self.plan.clone(), |attempt| attempt.plan))
    }

    /// `None` if all of it would run on the primary.
    pub(super) async fn attempt(&self) -> Result<Option<Attempt>> {
        // A recursion would run its stages again, and a view's subquery hands its value over within one process.
        if self.plan.exists(|step| Ok(step.is::<RecursiveQueryExec>() || step.is::<ScalarSubqueryExec>()))? {
            return Ok(None);
        }
        let Spreader { cluster, primary, query_memory_bytes, cancel, .. } = &self.spreader;
        let (shares, (failures, unsent)) = (primary.shares(), mpsc::unbounded_channel());
        let urls = stages::urls(&shares)?;
        let (count, division, lease) =
            (urls.len(), self.spreader.division_of(&self.plan, &shares).await?, Lease::new(cluster));
        let tasks = {
            let (spreader, division) = (self.spreader.clone(), division.clone());
            move |DesiredTaskCountEvent { plan, .. }: DesiredTaskCountEvent| match as_divisible(plan) {
                Some(_) => Some(Ok(Tasks::desired(if spreader.is_large(plan, &division) { count } else { 1 }))),
                None if plan.is::<Feed>() => Some(Ok(Tasks::desired(count))),
                None => codec::must_stay(plan).then(|| Ok(Tasks::maximum(1))),
            }
        };
        let divide = move |ScaleUpLeafNodeEvent { plan, task_count, .. }: ScaleUpLeafNodeEvent| {
            let leaves = as_divisible(plan).filter(|_| task_count > 1)?.divide(&division);
            assert_eq!(leaves.len(), task_count, "a stage has one task, or one on every node");
            Some(
                DistributedLeafExec::try_new(plan.clone(), leaves)
                    .map(|all| ScaleUpLeafNodeEventResponse::new(Arc::new(all))),
            )
        };
        let nodes = Nodes(urls.clone());
        let route =
            move |event: RouteTasksEvent| Some(Ok(RouteTasksEventResponse::new(urls[..event.task_count].into())));
        let mut settings = DistributedConfig::default();
        // Each side of a union would get tasks of its own, which would not be on the nodes that hold its rows.
        settings.children_isolator_unions = false;
        settings.collect_metrics = false;
        settings.worker_connection_buffer_budget_bytes = BUFFER_BYTES;
        if !shares.nodes.iter().any(|node| node.profile.address.is_secure) {
            settings.compression = "none".into();
        }
        let own = cluster.stages.to_local_worker_context(PRIMARY_URL.clone());
        let state = (SessionStateBuilder::new().with_config(self.context.session_config().clone()))
            .with_runtime_env(self.context.runtime_env())
            .with_distributed_option_extension(settings)
            .with_query_planner(Arc::new(Given(reset_plan_states(self.plan.clone())?)))
            .with_distributed_planner()
            .with_distributed_worker_resolver(nodes)
            .with_distributed_channel_resolver(Peers { cluster: cluster.clone(), unsent: Some(failures) })
            .with_distributed_local_worker_context(own)
            .with_distributed_passthrough_headers(stages::headers(&lease, *query_memory_bytes))?
            .with_distributed_desired_task_count_handler(tasks)
            .with_distributed_scale_up_leaf_node_handler(divide)
            .with_distributed_route_tasks_handler(route)
            .build();
        let plan = state.query_planner().create_physical_plan(&LogicalPlan::default(), &state).await?;
        Ok(plan.is::<DistributedExec>().then(|| Attempt {
            plan,
            context: state.task_ctx(),
            cancel: cancel.clone(),
            lease,
            shares,
            unsent,
        }))
    }

    /// Nothing runs until the first batch is asked for.
    pub fn start(self) -> SendableRecordBatchStream {
        Box::pin(RecordBatchStreamAdapter::new(self.plan.schema(), stream::once(self.first_rows()).try_flatten()))
    }

    /// Until there are rows, a failure of the cluster is followed by an attempt with fewer nodes.
    async fn first_rows(self) -> Result<Batches> {
        while let Some(attempt) = self.attempt().await? {
            let (shares, mut batches) = (attempt.shares.clone(), attempt.start()?);
            let failure = match batches.try_next().await {
                Ok(None) => return Ok(stream::empty().boxed()),
                Ok(Some(first)) => return Ok(stream::iter([Ok(first)]).chain(batches).boxed()),
                Err(failure) => failure,
            };
            drop(batches);
            match own_error(&failure) {
                // What a worker finds damaged may be only its own way to the segments.
                Some(cause @ Error { kind: ErrorKind::Unavailable | ErrorKind::Internal | ErrorKind::Damaged, .. }) => {
                    if tokio::time::timeout(NEWS_TIME, shares.loss()).await.is_err() {
                        tracing::warn!("the primary runs a query by itself: {cause}");
                        break;
                    }
                }
                // Only a plan on one node can start again with smaller batches.
                Some(cause @ Error { kind: ErrorKind::Overloaded, .. }) => {
                    tracing::warn!("the primary runs a query by itself: {cause}");
                    break;
                }
                _ => return Err(failure),
            }
        }
        Ok(Runnable::new(reset_plan_states(self.plan)?, &self.spreader.cancel)?.start(self.context)?.boxed())
    }
}

impl Attempt {
    /// No batch is empty. It fails as soon as any of the nodes is lost.
    pub fn start(self) -> Result<Batches> {
        let Self { plan, context, cancel, lease, shares, mut unsent } = self;
        let batches = Runnable::new(plan.clone(), &cancel)?.start(context)?;
        let batches = batches.try_filter(|batch| std::future::ready(batch.num_rows() > 0));
        let failure = Box::pin(async move {
            // The plan keeps the primary from deleting the segments that workers are reading.
            let _held = (plan, lease);
            tokio::select! { lost = shares.loss() => lost, Some(failure) = unsent.recv() => failure }
        });
        let next = stream::try_unfold((batches, failure), |(mut batches, mut failure)| async move {
            let batch = tokio::select! {
                biased;
                failure = &mut failure => Err(to_datafusion(failure)),
                batch = batches.try_next() => batch.map_err(arrived),
            };
            Ok(batch?.map(|batch| (batch, (batches, failure))))
        });
        Ok(next.boxed())
    }
}

#[derive(Debug)]
struct Given(Plan);

#[async_trait]
impl QueryPlanner for Given {
    async fn create_physical_plan(&self, _: &LogicalPlan, _: &dyn datafusion::catalog::Session) -> Result<Plan> {
        Ok(self.0.clone())
    }
}

struct Nodes(Vec<Url>);

impl WorkerResolver for Nodes {
    fn get_urls(&self) -> Result<Vec<Url>> {
        Ok(self.0.clone())
    }
}
