//! This node's part in a cluster.
//!
//! The primary plans every statement. `spread` has `datafusion-distributed` cut a large plan into stages, whose leaves
//! are the `units` and `parts` of each node; `stages` runs them on any node, and `codec` carries them there. `export`
//! has every node write its own rows. A worker's engine has no tables of its own, only copies of segments.

mod codec;
mod export;
mod guard;
mod parts;
mod spread;
mod stages;
mod status;
mod subqueries;
mod units;

pub(crate) use export::ClusterExport;
pub(crate) use parts::PartScan;
pub(crate) use spread::{Divisible, Division, NEWS_TIME, Spread, Spreader, deal, least_partitions, planner_within};
pub(crate) use status::{columns as node_columns, rows as node_rows};
pub(crate) use subqueries::has_subqueries;
pub(crate) use units::UnitScan;

use crate::lake::KeysCall;
use crate::query::Workers;
use crate::{Allowances, Caller, CallerContext, Cancel, Engine};
use futures::FutureExt;
use futures::future::BoxFuture;
use std::net::IpAddr;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use tokio_util::sync::CancellationToken;
use weir_cluster::{
    Address, Call, Credentials, Links, Primary, Profile, Report, Request, Response, Work, Worker, answer,
};
use weir_depot::{Depot, Keep, SegmentHome, SegmentName};
use weir_files::OsDisk;
use weir_store::{Principal, Reader};
use weir_types::{Error, Result, bail};

/// The name of a node that was given none.
pub(crate) const LONE_NODE: &str = "local";

pub struct Membership {
    pub credentials: Credentials,
    pub name: Option<String>,
    pub address: Address,
    pub role: NodeRole,
    /// What the primary's plans may use here.
    pub allowances: Allowances,
    pub context: CallerContext,
}

#[derive(Clone)]
pub enum NodeRole {
    /// A scan that decodes fewer bytes than this is not shared out.
    Primary {
        min_shared_bytes: u64,
    },
    Worker {
        primary: Address,
        copies: PathBuf,
        budget_bytes: Option<u64>,
    },
}

pub struct Cluster {
    engine: Weak<Engine>,
    pub(crate) name: String,
    links: Arc<Links>,
    side: Side,
    /// What plans run as.
    pub(crate) caller: Caller,
    reader: Reader,
    threads: Workers,
    stages: datafusion_distributed::Worker,
    leases: guard::Leases,
    feeds: export::Feeds,
    pub(crate) done: Done,
}

enum Side {
    Primary { primary: Arc<Primary>, min_shared_bytes: u64 },
    Worker(Arc<Worker>),
}

/// The counts of [`Work`].
#[derive(Default)]
pub(crate) struct Done {
    tasks: AtomicU64,
    rows: AtomicU64,
    pub keys: AtomicU64,
}

pub(crate) fn host_name() -> String {
    sysinfo::System::host_name().unwrap_or_else(|| "localhost".into())
}

impl Engine {
    /// Connections to other nodes run on the present runtime.
    pub fn join(self: &Arc<Self>, membership: Membership) -> Result<Arc<Cluster>> {
        let Membership { credentials, name, address, role, allowances, context } = membership;
        let (links, open_paths, engine) = (Links::new(credentials), allowances.prefixes(), Arc::downgrade(self));
        let directory = context.directory.clone().unwrap_or_default().into();
        let caller = Caller::remote(Principal::Administrator, context.into(), allowances.into(), None);
        let s3_endpoint = self.session(Default::default(), caller.clone()).reading().s3_endpoint();
        let name = name
            .unwrap_or_else(|| if matches!(role, NodeRole::Worker { .. }) { host_name() } else { LONE_NODE.into() });
        let profile =
            Profile { name: name.clone(), host: host_name(), address, cores: self.cores, open_paths, s3_endpoint };
        let (side, reader) = match role {
            NodeRole::Primary { min_shared_bytes } => {
                let primary = Primary::start(links.clone(), profile, Box::new(OwnDatabase(engine.clone())));
                (Side::Primary { primary, min_shared_bytes }, self.store.reader().clone())
            }
            NodeRole::Worker { primary, copies, budget_bytes } => {
                let budget = budget_bytes.unwrap_or_else(|| weir_depot::default_budget(&copies));
                let open = |origin| Depot::open(Arc::new(OsDisk), &copies, budget, Keep::Share, origin);
                let worker = Worker::new(links.clone(), profile, primary, directory, open)?;
                let reader = self.store.reader().clone().with_segments(worker.depot.clone());
                (Side::Worker(worker), reader)
            }
        };
        let (threads, (leases, feeds, done)) = (Workers::of(self), Default::default());
        let cluster = Arc::new_cyclic(|own| Cluster {
            engine,
            name,
            links,
            side,
            caller,
            reader,
            threads,
            stages: stages::runner(own),
            leases,
            feeds,
            done,
        });
        Ok(self.cluster.get_or_init(|| cluster).clone())
    }

    /// Returns once every worker that is there has deleted its copies of the segments that are gone.
    pub(crate) fn wait_for_workers(&self, cancel: &Cancel) -> Result<()> {
        let Some(Side::Primary { primary, .. }) = self.cluster.get().map(|cluster| &cluster.side) else {
            return Ok(());
        };
        self.runtime.block_on(cancel.guard(primary.shares_taken()))
    }

    /// Fails on a worker, which has no database of its own.
    pub fn require_primary(&self) -> Result<()> {
        let Some(Side::Worker(worker)) = self.cluster.get().map(|cluster| &cluster.side) else { return Ok(()) };
        bail!(BadRequest, "this is a worker of a cluster; its primary is at {}", worker.primary)
    }
}

impl Cluster {
    /// A worker stays in the cluster until `leaving`, and then until nothing uses it. It fails if it is refused.
    pub async fn stay(&self, leaving: &CancellationToken) -> Result<()> {
        match &self.side {
            Side::Worker(worker) => worker.clone().run(|| self.work(), leaving).await,
            Side::Primary { .. } => leaving.cancelled().map(Ok).await,
        }
    }

    /// Serves a node that has connected, once it has shown the key.
    pub async fn serve(self: Arc<Self>, stream: impl weir_auth::Stream, binding: &[u8], from: IpAddr) -> Result<()> {
        self.links.serve(stream, binding, |request| self.route(request, from)).await
    }

    fn route(self: &Arc<Self>, request: Request, from: IpAddr) -> BoxFuture<'static, Response> {
        let own = self.clone();
        let routed = match (&self.side, request.uri().path()) {
            (Side::Primary { primary, .. }, _) => primary.route(request, from),
            (_, export::ExportCall::PATH) => Ok(answer::<export::ExportCall, _>(request, |talk| own.take_part(talk))),
            (_, parts::OpenCall::PATH) => Ok(answer::<parts::OpenCall, _>(request, |talk| own.try_parts(talk))),
            (_, KeysCall::PATH) => Ok(answer::<KeysCall, _>(request, |talk| own.run_keys(talk))),
            (Side::Worker(worker), _) => worker.route(request),
        };
        routed.unwrap_or_else(|request| self.run_stage(*request))
    }

    pub(crate) fn engine(&self) -> Result<Arc<Engine>> {
        self.engine.upgrade().ok_or_else(Error::cancelled)
    }

    fn work(&self) -> Work {
        let [tasks, rows, keys] = [&self.done.tasks, &self.done.rows, &self.done.keys].map(|own| own.load(Relaxed));
        Work { tasks, rows, keys }
    }
}

struct OwnDatabase(Weak<Engine>);

impl weir_cluster::Database for OwnDatabase {
    fn segments(&self) -> Vec<Vec<SegmentName>> {
        self.0.upgrade().map(|engine| engine.store.segments()).unwrap_or_default()
    }

    fn read(&self, segment: SegmentName, ranges: &[Range<u64>]) -> Result<Vec<Vec<u8>>> {
        // The worker has the checksums.
        self.0.upgrade().ok_or_else(Error::cancelled)?.store.reader().segments().read(segment, ranges, &|_| Ok(()))
    }

    fn home(&self) -> Option<SegmentHome> {
        Some(self.0.upgrade()?.keeper.as_ref()?.home().clone())
    }

    fn hold(&self, share: &[SegmentName]) -> Report {
        let Some(engine) = self.0.upgrade() else { return Report::default() };
        let held = engine.keeper.as_ref().map(|keeper| {
            keeper.depot().hold(share);
            keeper.depot().held()
        });
        let (segments, bytes) = (share.len() as u64, share.iter().map(SegmentName::file_bytes).sum());
        let held = held.unwrap_or(weir_depot::Held { segments, bytes, ..Default::default() });
        Report { held, work: engine.cluster.get().map(|own| own.work()).unwrap_or_default(), ..Report::default() }
    }
}
