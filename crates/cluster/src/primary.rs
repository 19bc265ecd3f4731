//! The primary's side: workers join, are told their shares, read segments, and leave or are lost.

use crate::links::{Links, Request, Response, SILENCE, silent};
use crate::node::{Node, Profile, Report, Share, Shares, State, Status};
use crate::talk::{Call, Talk, answer};
use bytes::Bytes;
use futures::FutureExt;
use futures::future::BoxFuture;
use itertools::Itertools;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, HashSet};
use std::net::{IpAddr, SocketAddr};
use std::ops::Range;
use std::sync::{Arc, Weak};
use std::time::Duration;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use weir_depot::{SegmentHome, SegmentName};
use weir_types::{Error, Result, bail, error};

const MAX_NODES: usize = 1024;
/// How soon a new segment starts on its way to its node.
const REVIEW_INTERVAL: Duration = Duration::from_millis(200);
const IDLE_CHECK_INTERVAL: Duration = Duration::from_millis(20);

/// What the primary needs of its database. Every call may block.
pub trait Database: Send + Sync {
    /// The segments of each table.
    fn segments(&self) -> Vec<Vec<SegmentName>>;
    fn read(&self, segment: SegmentName, ranges: &[Range<u64>]) -> Result<Vec<Vec<u8>>>;
    /// `None` if segments are on the primary's disk.
    fn home(&self) -> Option<SegmentHome>;
    /// Gives the primary its own share, and says how it is doing with that.
    fn hold(&self, share: &[SegmentName]) -> Report;
}

pub(crate) struct Join;

#[derive(Serialize, Deserialize)]
pub(crate) enum FromWorker {
    Hello(Profile),
    Report(Report),
    /// It wants no more work.
    Leaving,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum ToWorker {
    Welcome(Option<SegmentHome>),
    Hold(Share),
    /// No statement is using it any more.
    Farewell,
}

impl Call for Join {
    const PATH: &str = "/weir.Cluster/Join";
    type Up = FromWorker;
    type Down = ToWorker;
}

/// A worker answers with its name.
pub(crate) struct Probe;

impl Call for Probe {
    const PATH: &str = "/weir.Cluster/Probe";
    type Up = ();
    type Down = String;
}

pub(crate) struct Read;

impl Call for Read {
    const PATH: &str = "/weir.Cluster/Read";
    type Up = (SegmentName, Vec<Range<u64>>);
    type Down = Vec<Bytes>;
}

pub struct Primary {
    pub links: Arc<Links>,
    own: Arc<Node>,
    database: Box<dyn Database>,
    roster: Mutex<Roster>,
    shares: watch::Sender<Arc<Shares>>,
}

#[derive(Default)]
struct Roster {
    /// A lost one stays, for its status, until a node of that name joins.
    workers: BTreeMap<String, Arc<Node>>,
    numbers: BTreeMap<String, u32>,
}

impl Primary {
    pub fn start(links: Arc<Links>, profile: Profile, database: Box<dyn Database>) -> Arc<Self> {
        let own = Node::new(profile, 1);
        let shares = watch::Sender::new(Arc::new(Shares::new(vec![own.clone()], Vec::new())));
        let primary = Arc::new(Self { links, own, database, roster: Mutex::default(), shares });
        primary.links.runtime.spawn(Self::review_until_dropped(Arc::downgrade(&primary)));
        primary
    }

    async fn review_until_dropped(own: Weak<Self>) {
        while let Some(primary) = own.upgrade() {
            let _ = tokio::task::spawn_blocking(move || primary.review()).await;
            sleep(REVIEW_INTERVAL).await;
        }
    }

    fn review(&self) -> Arc<Shares> {
        let shares = self.shares();
        let Share { segments, mark } = &shares.segments[0];
        *self.own.report.lock() = Report { share: *mark, ..self.database.hold(segments) };
        shares
    }

    pub fn name(&self) -> &str {
        self.own.name()
    }

    pub fn version(&self) -> &str {
        &self.links.credentials.version
    }

    /// Cheap enough to ask before any statement.
    pub fn has_workers(&self) -> bool {
        self.shares.borrow().nodes.len() > 1
    }

    /// Of the nodes that there are now. It may lack the newest segments.
    pub fn last_shares(&self) -> Arc<Shares> {
        self.shares.borrow().clone()
    }

    /// Of the segments and the nodes that there are now.
    pub fn shares(&self) -> Arc<Shares> {
        let roster = self.roster.lock();
        let working = roster.workers.values().filter(|node| node.loss().is_none());
        let (nodes, tables) = ([&self.own].into_iter().chain(working).cloned().collect_vec(), self.database.segments());
        let last = self.last_shares();
        if last.tables == tables && last.nodes.iter().map(Arc::as_ptr).eq(nodes.iter().map(Arc::as_ptr)) {
            return last;
        }
        let shares = Arc::new(Shares::new(nodes, tables));
        self.shares.send_replace(shares.clone());
        shares
    }

    /// Returns once each worker has reported on the share that it has now or on a later one, or is gone.
    pub async fn shares_taken(&self) {
        let (mut awaited, mut marks) =
            (self.shares().nodes[1..].iter().map(|node| node.number).collect_vec(), HashSet::new());
        while !awaited.is_empty() {
            let shares = self.last_shares();
            let nodes = || shares.nodes.iter().zip(&shares.segments);
            marks.extend(nodes().map(|(node, share)| (node.number, share.mark)));
            let is_behind = |node: &Node| !marks.contains(&(node.number, node.report.lock().share));
            awaited.retain(|number| nodes().any(|(node, _)| node.number == *number && is_behind(node)));
            sleep(IDLE_CHECK_INTERVAL).await;
        }
    }

    pub fn status(&self) -> Vec<Status> {
        let shares = self.review();
        let lost = self.roster.lock().workers.values().filter(|node| node.loss().is_some()).cloned().collect_vec();
        let (none, working) = (Share::default(), shares.nodes.iter().zip(&shares.segments));
        let status = |(node, share): (&Arc<Node>, &Share)| {
            let report = *node.report.lock();
            let state = match node.loss() {
                Some(_) => State::Lost,
                None if report.share != share.mark || report.held.pending_segments > 0 => State::Copying,
                None => State::Ready,
            };
            let share_bytes = share.segments.iter().map(SegmentName::file_bytes).sum();
            Status { node: node.clone(), state, share_segments: share.segments.len() as u64, share_bytes, report }
        };
        let all = working.chain(lost.iter().map(|node| (node, &none))).unique_by(|(node, _)| node.number);
        all.map(status).sorted_by_key(|own| own.node.number).collect()
    }

    /// Gives back a request that is for another part of the node.
    pub fn route(
        self: &Arc<Self>,
        request: Request,
        from: IpAddr,
    ) -> Result<BoxFuture<'static, Response>, Box<Request>> {
        let primary = self.clone();
        Ok(match request.uri().path() {
            Join::PATH => answer::<Join, _>(request, move |talk| primary.attend(talk, from)),
            Read::PATH => answer::<Read, _>(request, |talk| primary.read(talk)),
            _ => return Err(request.into()),
        })
    }

    async fn read(self: Arc<Self>, mut talk: Talk<Vec<Bytes>, <Read as Call>::Up>) -> Result<()> {
        let (segment, ranges) = talk.inbox.receive().await?;
        let read = tokio::task::spawn_blocking(move || self.database.read(segment, &ranges));
        let buffers = read.await.map_err(Error::internal)??;
        talk.outbox.send(&buffers.into_iter().map(Bytes::from).collect()).await
    }

    async fn attend(self: Arc<Self>, mut talk: Talk<ToWorker, FromWorker>, from: IpAddr) -> Result<()> {
        let FromWorker::Hello(profile) = talk.inbox.receive().await? else { bail!(Internal, "a worker gave no name") };
        let name = profile.name.clone();
        let admitted = self.admit(profile, from).await;
        let node = admitted.inspect_err(|error| tracing::warn!("node {name} cannot join: {error}"))?;
        tracing::info!("node {name} has joined, at {}", node.profile.address);
        let outcome = self.converse(&node, &mut talk).await;
        match &outcome {
            Ok(()) => tracing::info!("node {name} has left"),
            Err(cause) => tracing::warn!("node {name} was lost: {cause}"),
        }
        node.lose(outcome.as_ref().err().unwrap_or(&error!(Unavailable, "it has left")));
        self.links.forget(&node.profile.address);
        self.shares();
        outcome
    }

    async fn admit(&self, mut profile: Profile, from: IpAddr) -> Result<Arc<Node>> {
        let listening = profile.address.authority.parse::<SocketAddr>().ok();
        if let Some(any) = listening.filter(|own| own.ip().is_unspecified()) {
            profile.address.authority = SocketAddr::new(from.to_canonical(), any.port()).to_string();
        }
        let Profile { name, address, .. } = &profile;
        self.links.forget(address);
        let probe = async { Probe::open(self.links.channel(address)).await?.inbox.receive().await };
        let found = timeout(SILENCE, probe).map(|found| found.unwrap_or_else(|_| Err(silent()))).await;
        let found = found.and_then(|found| {
            if found == *name { Ok(()) } else { Err(error!(BadRequest, "node {found} is at {address}")) }
        });
        let advice = "--advertise HOST:PORT says where the other nodes find it";
        found.map_err(|cause| error!(BadRequest, "the primary cannot call it back ({cause}); {advice}"))?;
        // One that was restarted may be back before it has been missed.
        let namesake = self.roster.lock().workers.get(name).cloned();
        if let Some(namesake) = namesake {
            let _ = timeout(SILENCE, namesake.lost()).await;
        }
        let mut roster = self.roster.lock();
        if name == self.own.name() || roster.workers.get(name).is_some_and(|own| own.loss().is_none()) {
            bail!(BadRequest, "the cluster already has a node named {name}; give this one another --node-name");
        } else if roster.workers.values().filter(|own| own.loss().is_none()).count() + 1 >= MAX_NODES {
            bail!(BadRequest, "a cluster has at most {MAX_NODES} nodes");
        }
        let next = roster.numbers.len() as u32 + 2;
        let number = *roster.numbers.entry(name.clone()).or_insert(next);
        let node = Node::new(profile, number);
        roster.workers.insert(node.name().into(), node.clone());
        Ok(node)
    }

    async fn converse(&self, node: &Arc<Node>, Talk { outbox, inbox }: &mut Talk<ToWorker, FromWorker>) -> Result<()> {
        let mut shares = self.shares.subscribe();
        self.shares();
        outbox.send(&ToWorker::Welcome(self.database.home())).await?;
        let listen = async {
            loop {
                match timeout(SILENCE, inbox.receive()).await.map_err(|_| silent())?? {
                    FromWorker::Report(report) => *node.report.lock() = report,
                    FromWorker::Hello(_) => bail!(Internal, "a worker joined twice"),
                    FromWorker::Leaving => {
                        self.roster.lock().workers.remove(node.name());
                        self.shares();
                    }
                }
            }
        };
        let instruct = async {
            let mut told = None;
            while let Some(share) = own_share(&mut shares, node) {
                if told.replace(share.mark) != Some(share.mark) {
                    outbox.send(&ToWorker::Hold(share)).await?;
                }
                shares.changed().await.map_err(|_| Error::cancelled())?;
            }
            while Arc::strong_count(node) > 1 {
                sleep(IDLE_CHECK_INTERVAL).await;
            }
            outbox.send(&ToWorker::Farewell).await
        };
        tokio::select! { failed = listen => failed, left = instruct => left }
    }
}

fn own_share(shares: &mut watch::Receiver<Arc<Shares>>, node: &Arc<Node>) -> Option<Share> {
    let shares = shares.borrow_and_update();
    Some(shares.segments[shares.nodes.iter().position(|own| Arc::ptr_eq(own, node))?].clone())
}
