//! A worker's side: it joins, joins again whenever it has to, and keeps copies of its share.

use crate::links::{Address, Links, Request, Response};
use crate::node::{Profile, Report, Share, Work};
use crate::primary::{FromWorker, Join, Probe, Read, ToWorker};
use crate::talk::{Call, Talk, answer};
use futures::future::BoxFuture;
use parking_lot::RwLock;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::time::Duration;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use weir_depot::{Depot, Origin, SegmentName};
use weir_types::{Error, ErrorKind, Result, bail, error};

const REPORT_INTERVAL: Duration = Duration::from_millis(250);
const JOIN_INTERVAL: Duration = Duration::from_millis(250);
/// Less than the silence after which the primary gives a worker up.
const BUCKET_TIME: Duration = Duration::from_secs(3);
/// The primary may have to get the bytes from a slow disk.
const READ_TIME: Duration = Duration::from_secs(60);

pub struct Worker {
    pub links: Arc<Links>,
    pub profile: Profile,
    pub primary: Address,
    /// Where the relative paths in this process's AWS settings start.
    directory: PathBuf,
    source: Arc<Source>,
    pub depot: Arc<Depot>,
    /// The mark of the share that the depot has been given.
    share: AtomicU64,
}

/// Where the primary last said that its segments are.
struct Source(RwLock<Arc<dyn Origin>>);

struct OnPrimary {
    links: Arc<Links>,
    address: Address,
}

impl Worker {
    pub fn new(
        links: Arc<Links>,
        profile: Profile,
        primary: Address,
        directory: PathBuf,
        open_depot: impl FnOnce(Arc<dyn Origin>) -> Result<Depot>,
    ) -> Result<Arc<Self>> {
        let origin = OnPrimary { links: links.clone(), address: primary.clone() };
        let source = Arc::new(Source(RwLock::new(Arc::new(origin))));
        let depot = open_depot(source.clone())?.into();
        Ok(Arc::new(Self { links, profile, primary, directory, source, depot, share: 0.into() }))
    }

    /// Gives back a request that is for another part of the node.
    pub fn route(&self, request: Request) -> Result<BoxFuture<'static, Response>, Box<Request>> {
        let name = self.profile.name.clone();
        Ok(match request.uri().path() {
            Probe::PATH => answer::<Probe, _>(request, |talk| async move { talk.outbox.send(&name).await }),
            Join::PATH => {
                let refusal = error!(BadRequest, "it is a worker; the primary is at {}", self.primary);
                answer::<Join, _>(request, |_| async { Err(refusal) })
            }
            _ => return Err(request.into()),
        })
    }

    /// Stays in the cluster until `leaving`, and then until no statement uses this node. It waits for a primary that
    /// is not there. It fails only if it is refused before it has ever joined, which is a mistake in its flags.
    pub async fn run(self: Arc<Self>, work: impl Fn() -> Work, leaving: &CancellationToken) -> Result<()> {
        let (mut has_joined, mut last_failure) = (false, None);
        loop {
            let failure = match leaving.run_until_cancelled(self.join()).await {
                None => return Ok(()),
                Some(Ok(talk)) => {
                    tracing::info!("joined {} as node {}", self.primary, self.profile.name);
                    (has_joined, last_failure) = (true, None);
                    match self.converse(talk, &work, leaving).await {
                        Ok(()) => return Ok(()),
                        Err(error) => error.context("lost the primary"),
                    }
                }
                Some(Err(error)) if has_joined || error.kind == ErrorKind::Unavailable => error,
                Some(Err(refusal)) => return Err(refusal.context("cannot join the cluster")),
            };
            if last_failure.as_ref() != Some(&failure) {
                tracing::warn!("{failure}; trying again");
                last_failure = Some(failure);
            }
            sleep(JOIN_INTERVAL).await;
        }
    }

    async fn join(&self) -> Result<Talk<FromWorker, ToWorker>> {
        self.links.forget(&self.primary);
        let mut talk = Join::open(self.links.channel(&self.primary)).await?;
        let ToWorker::Welcome(home) = talk.ask(&FromWorker::Hello(self.profile.clone())).await? else {
            bail!(Internal, "the primary gave no welcome");
        };
        if let Some((home, directory)) = home.clone().map(|home| (home, self.directory.clone())) {
            // A bucket that is slow or down says nothing about this node's settings.
            let checked = timeout(BUCKET_TIME, tokio::task::spawn_blocking(move || home.check(&directory))).await;
            if let Ok(Ok(Err(mistake @ Error { kind: ErrorKind::BadRequest, .. }))) = checked {
                return Err(mistake);
            }
        }
        let on_primary = || Ok(Arc::new(OnPrimary { links: self.links.clone(), address: self.primary.clone() }) as _);
        *self.source.0.write() = home.as_ref().map_or_else(on_primary, |home| home.origin(&self.directory))?;
        Ok(talk)
    }

    async fn converse(
        self: &Arc<Self>,
        Talk { outbox, mut inbox }: Talk<FromWorker, ToWorker>,
        work: impl Fn() -> Work,
        leaving: &CancellationToken,
    ) -> Result<()> {
        let report = async {
            let mut is_leaving = false;
            loop {
                let share = self.share.load(SeqCst);
                outbox.send(&FromWorker::Report(Report { share, held: self.depot.held(), work: work() })).await?;
                tokio::select! {
                    () = sleep(REPORT_INTERVAL) => {}
                    () = leaving.cancelled(), if !is_leaving => {
                        is_leaving = true;
                        outbox.send(&FromWorker::Leaving).await?;
                    }
                }
            }
        };
        let obey = async {
            while let ToWorker::Hold(Share { segments, mark }) = inbox.receive().await? {
                let depot = self.depot.clone();
                // An erasure waits for the report of this mark.
                let hold = move || {
                    depot.hold(&segments);
                    depot.sync_deletions(&|| Ok(()))
                };
                tokio::task::spawn_blocking(hold).await.map_err(Error::internal)??;
                self.share.store(mark, SeqCst);
            }
            Ok(())
        };
        tokio::select! { biased; told = obey => told, failed = report => failed }
    }
}

impl Origin for Source {
    fn read_ranges(&self, name: SegmentName, ranges: &[Range<u64>]) -> Result<Vec<Vec<u8>>> {
        let origin = self.0.read().clone();
        origin.read_ranges(name, ranges)
    }

    fn locate(&self, name: SegmentName) -> String {
        self.0.read().locate(name)
    }
}

impl Origin for OnPrimary {
    fn read_ranges(&self, name: SegmentName, ranges: &[Range<u64>]) -> Result<Vec<Vec<u8>>> {
        let (channel, wanted) = (self.links.channel(&self.address), (name, ranges.to_vec()));
        let read = async move { Read::open(channel).await?.ask(&wanted).await };
        // The caller may be a thread of another runtime, which must not block on this one.
        let (answer, answered) = mpsc::channel();
        self.links.runtime.spawn(async move { answer.send(timeout(READ_TIME, read).await) });
        let buffers =
            answered.recv().map_err(|_| Error::cancelled())?.map_err(|_| error!(Unavailable, "no answer came"))??;
        Ok(buffers.into_iter().map(Vec::from).collect())
    }

    fn locate(&self, name: SegmentName) -> String {
        format!("{} on the primary", name.id)
    }
}
