//! An export in which every node writes its own rows, in three rounds.
//!
//! 1. Each node checks that it may write there, or run a command. Until all have, nothing runs.
//! 2. The plan's [`Feed`] on each node gives that node its rows, which it writes and syncs out of sight.
//! 3. Each node gives its files their names.
//!
//! A node whose conversation ends sooner stops its command and removes its files. No round is ever repeated.

use super::spread::Attempt;
use super::{Cluster, Spreader, guard};
use crate::export::Site;
use crate::operator::{plain_operator, properties, shown_in_plans, with_input};
use crate::query::Batches;
use crate::{Cancel, Session};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Result as PlanResult, internal_datafusion_err};
use datafusion::execution::{SendableRecordBatchStream, SessionState, TaskContext};
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{ExecutionPlan, PlanProperties, execute_stream};
use datafusion_distributed::NetworkBoundaryExt;
use futures::future::{join_all, try_join_all};
use futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt, stream};
use itertools::Itertools;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use tokio::sync::oneshot;
use weir_cluster::{Call, Node, Shares, Talk, pair};
use weir_export::{ExportSpec, Exported};
use weir_lower::from_datafusion;
use weir_types::{Error, Result, bail, error};

type Plan = Arc<dyn ExecutionPlan>;

pub struct ExportCall;

#[derive(Serialize, Deserialize)]
pub enum Order {
    /// `export` is the number of the plan's feed, if the node is to get rows from one.
    Check {
        export: Option<u64>,
        spec: Box<ExportSpec>,
        s3_endpoint: Option<String>,
    },
    Write,
    Publish,
    /// Answered with an error, once the node has cleaned up.
    Abandon,
}

impl Call for ExportCall {
    const PATH: &str = "/weir.Cluster/Export";
    type Up = Order;
    /// The rows so far.
    type Down = u64;
}

/// The exports on this node that are waiting for their rows.
#[derive(Default)]
pub struct Feeds(Mutex<HashMap<u64, oneshot::Sender<Batches>>>);

pub struct ClusterExport {
    spreader: Spreader,
    shares: Arc<Shares>,
    rows: Rows,
}

enum Rows {
    OnEachNode(u64, Attempt),
    OnPrimary(Batches),
}

impl ClusterExport {
    /// The other nodes export no rows.
    pub fn from_primary(spreader: Spreader, batches: Batches) -> Self {
        Self { shares: spreader.primary.shares(), spreader, rows: Rows::OnPrimary(batches) }
    }

    /// `None` if the plan's rows all end up on one node, as after a LIMIT. Each node sorts by itself.
    pub async fn of_plan(spreader: &Spreader, planner: &SessionState, plan: Plan) -> PlanResult<Option<Self>> {
        let projections =
            std::iter::successors(Some(&plan), |step| step.is::<ProjectionExec>().then(|| step.children()[0]));
        let mut top = projections.collect_vec();
        let merges = top.last().is_some_and(|last| last.is::<SortPreservingMergeExec>() && last.fetch().is_none());
        top.truncate(if merges { top.len() } else { 0 });
        let (export, input) = (rand::random(), top.last().map_or(&plan, |merge| merge.children()[0]));
        let fed = Arc::new(CoalescePartitionsExec::new(Arc::new(Feed::new(export, input.clone()))));
        let whole = Spreader { min_bytes: 0, ..spreader.clone() }.of(fed, planner);
        let Some(mut attempt) = whole.attempt().await? else { return Ok(None) };
        if !attempt.plan.children()[0].children()[0].is_network_boundary() {
            return Ok(None);
        }
        let restore = |step: Plan| {
            let Some(feed) = step.downcast_ref::<Feed>() else { return Ok(Transformed::no(step)) };
            let input = top.iter().rev().try_fold(feed.input.clone(), |input, step| with_input(step, input))?;
            Ok(Transformed::yes(Arc::new(Feed::new(export, input)) as Plan))
        };
        let coalesced = attempt.plan.children()[0].clone().transform_up(restore)?.data;
        attempt.plan = Arc::new(datafusion_distributed::DistributedExec::new(coalesced));
        Ok(Some(Self {
            spreader: spreader.clone(),
            shares: attempt.shares.clone(),
            rows: Rows::OnEachNode(export, attempt),
        }))
    }

    pub fn plan(&self) -> Option<&Plan> {
        if let Rows::OnEachNode(_, attempt) = &self.rows { Some(&attempt.plan) } else { None }
    }

    /// Gives each node, with the rows that it exported.
    pub fn run(self, session: &Session<'_>, spec: &ExportSpec) -> Result<Vec<(Arc<Node>, u64)>> {
        let Self { spreader: Spreader { cluster, primary, .. }, shares, rows } = self;
        let site = Site::stopped_by(session, Cancel::default());
        let spec = match spec.path().filter(|path| session.caller.is_local() && !crate::export::is_url(path)) {
            Some(path) => spec.with_path(session.caller.context.resolve(path)?),
            None => spec.clone(),
        };
        let target = |node: &Arc<Node>| spec.on_node(node.name(), &node.profile.host).path().map(PathBuf::from);
        let targets = shares.nodes.iter().map(target).collect_vec();
        if let Some(path) = targets.iter().flatten().duplicates().next() {
            bail!(BadRequest, "several nodes would write {}; put ${{nodeName}} in the path", path.display());
        }
        let (export, attempt, own_rows) = match rows {
            Rows::OnEachNode(export, attempt) => (Some(export), Some(attempt), None),
            Rows::OnPrimary(batches) => (None, None, Some(batches)),
        };
        let check = Order::Check { export, spec: spec.into(), s3_endpoint: session.reading().s3_endpoint() };
        let work = async {
            let (own, other_end) = pair();
            other_end.hand_to(|talk| cluster.export_with(site, own_rows, talk));
            let mut members = vec![Member { node: shares.nodes[0].clone(), talk: own }];
            let open = |node: &Arc<Node>| {
                let (node, talk) = (node.clone(), ExportCall::open(primary.links.channel(&node.profile.address)));
                async move { Ok::<_, Error>(Member { talk: on(&node, talk).await?, node }) }
            };
            members.extend(session.cancel.guard(try_join_all(shares.nodes[1..].iter().map(open))).await??);
            // A plan that is dropped first might seem to a node to have given all its rows.
            let mut running = None;
            let write = async {
                try_join_all(members.iter_mut().map(|member| member.ask(&check))).await?;
                running = attempt.map(Attempt::start).transpose().map_err(from_datafusion)?;
                let feeding =
                    stream::iter(&mut running).flatten().try_for_each(async |_| Ok(())).map_err(from_datafusion);
                let written = try_join_all(members.iter_mut().map(|member| member.ask(&Order::Write)));
                Ok(tokio::try_join!(biased; written, feeding)?.0)
            };
            match session.cancel.guard(write).await.flatten() {
                Ok(rows) => publish(&mut members, &targets).await.map(|()| rows),
                Err(failure) => join_all(members.iter_mut().map(Member::abandon)).map(|_| Err(failure)).await,
            }
        };
        let rows = session.engine.runtime.block_on(work)?;
        Ok(shares.nodes.iter().cloned().zip(rows).collect())
    }
}

/// It cannot be cancelled, since some nodes would go ahead.
async fn publish(members: &mut [Member], targets: &[Option<PathBuf>]) -> Result<()> {
    if let Some(loss) = members.iter().find_map(|member| member.node.loss().cloned()) {
        return join_all(members.iter_mut().map(Member::abandon)).map(|_| Err(loss)).await;
    }
    let outcomes = join_all(members.iter_mut().map(|member| member.ask(&Order::Publish))).await;
    let Some(failure) = outcomes.iter().find_map(|outcome| outcome.as_ref().err()) else { return Ok(()) };
    let describe = |((member, outcome), target): ((&Member, &Result<u64>), &Option<PathBuf>)| {
        let (name, target) = (member.node.name(), target.as_ref()?.display());
        match outcome {
            Ok(_) => Some(format!("{target} on node {name}")),
            Err(error) => {
                (error.kind == weir_types::ErrorKind::Unavailable).then(|| format!("perhaps {target} on node {name}"))
            }
        }
    };
    let left = members.iter().zip(&outcomes).zip(targets).filter_map(describe).join(", ");
    // Every command has ended well by now.
    if targets[0].is_none() {
        return Ok(());
    }
    let left = if left.is_empty() { "nothing".into() } else { left };
    Err(error!(Undetermined, "{failure}\nThe export is incomplete, and has left {left}"))
}

struct Member {
    node: Arc<Node>,
    talk: Talk<Order, u64>,
}

impl Member {
    async fn ask(&mut self, order: &Order) -> Result<u64> {
        on(&self.node, self.talk.ask(order)).await
    }

    async fn abandon(&mut self) {
        while self.ask(&Order::Abandon).await.is_ok() {}
    }
}

/// Gives up when the node is lost, and names it in an error.
async fn on<T>(node: &Node, work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::select! {
        biased;
        done = work => done.map_err(|error| error.context(format_args!("node {}", node.name()))),
        loss = node.lost() => Err(loss),
    }
}

impl Cluster {
    pub(super) async fn take_part(self: Arc<Self>, talk: Talk<u64, Order>) -> Result<()> {
        let site = Site::of(&self.engine()?.session(Cancel::default(), self.caller.clone()));
        self.export_with(site, None, talk).await
    }

    async fn export_with(self: Arc<Self>, site: Site, rows: Option<Batches>, talk: Talk<u64, Order>) -> Result<()> {
        let Talk { outbox, mut inbox } = talk;
        let Order::Check { export, spec, s3_endpoint } = inbox.receive().await? else { return Err(Error::cancelled()) };
        site.check(&spec, s3_endpoint)?;
        let (feed, fed) = oneshot::channel();
        self.feeds.0.lock().extend(export.map(|export| (export, feed)));
        let _unfed = scopeguard::guard((), |()| drop(export.map(|export| self.feeds.0.lock().remove(&export))));
        let fed = stream::once(fed.map_err(|_| Error::cancelled())).try_flatten().boxed();
        let rows = rows.or(export.map(|_| fed)).unwrap_or_else(|| stream::empty().boxed());
        outbox.send(&0).await?;
        let Order::Write = inbox.receive().await? else { return Err(Error::cancelled()) };

        let (cancel, runtime) = (site.cancel.clone(), self.threads.runtime.clone());
        // Publishing looks at no signal.
        let _stop = scopeguard::guard((), |()| cancel.cancel(Error::cancelled()));
        let mut writing = std::pin::pin!(self.blocking(move || site.export_stream(&spec, rows, &runtime)));
        let exported = tokio::select! {
            exported = &mut writing => exported?,
            _ = inbox.receive() => {
                cancel.cancel(Error::cancelled());
                writing.await?
            }
        };
        let is_wanted = cancel.check().is_ok() && outbox.send(&exported.rows).await.is_ok();
        let is_wanted = is_wanted && matches!(inbox.receive().await, Ok(Order::Publish));
        let finish = move |exported: Exported| if is_wanted { exported.publish() } else { Err(Error::cancelled()) };
        self.blocking(move || finish(exported)).await?;
        outbox.send(&0).await
    }

    pub(crate) fn blocking<T: Send + 'static, Work: FnOnce() -> Result<T> + Send + 'static>(
        &self,
        work: Work,
    ) -> impl Future<Output = Result<T>> + use<T, Work> {
        self.links.runtime.spawn_blocking(work).map(|joined| joined.map_err(Error::internal)?)
    }
}

/// Hands its input to this node's export, gives no rows, and ends once the export has no more use for them.
#[derive(Clone)]
pub struct Feed {
    pub export: u64,
    input: Plan,
    properties: Arc<PlanProperties>,
}

impl Feed {
    pub fn new(export: u64, input: Plan) -> Self {
        Self { export, input, properties: properties(arrow::datatypes::Schema::empty().into(), 1) }
    }
}

shown_in_plans!(Feed, by name);

impl ExecutionPlan for Feed {
    plain_operator!("Export", input);

    fn execute(&self, _: usize, context: Arc<TaskContext>) -> PlanResult<SendableRecordBatchStream> {
        let cluster = context.session_config().get_extension::<Cluster>();
        let feed = cluster.and_then(|cluster| cluster.feeds.0.lock().remove(&self.export));
        let feed = feed.ok_or_else(|| internal_datafusion_err!("the export has ended"))?;
        let ((in_use, unused), (is_running, stopped)) = (oneshot::channel::<()>(), oneshot::channel::<()>());
        let batches =
            execute_stream(self.input.clone(), context)?.map_err(|error| from_datafusion(guard::arrived(error)));
        // If this task has been stopped, so have those that it reads, and the end of its input proves nothing.
        let end = stream::once(async move {
            let _in_use = in_use;
            stopped.now_or_never().map(|_| Err(Error::cancelled()))
        });
        let _ = feed.send(batches.chain(end.filter_map(std::future::ready)).boxed());
        let nothing = stream::once(unused.map(move |_| drop(is_running))).filter_map(async |()| None);
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), nothing)))
    }
}
