//! What the primary knows of each node, and of the share that each has.

use crate::links::Address;
use crate::placement;
use foldhash::HashMap;
use itertools::Itertools;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::SystemTime;
use tokio_util::sync::CancellationToken;
use weir_depot::{Held, SegmentName};
use weir_types::{Error, error};

/// What a node says of itself when it joins.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Profile {
    pub name: String,
    pub host: String,
    pub address: Address,
    pub cores: usize,
    /// The real paths and the URLs that its `--allow-path` opens.
    pub open_paths: Vec<String>,
    /// The server that `s3://` means there, if it is not Amazon's.
    pub s3_endpoint: Option<String>,
}

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Report {
    /// Stands for the share that `held` is about.
    pub share: u64,
    pub held: Held,
    pub work: Work,
}

/// What a node has done for statements that were shared out, since it started.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Work {
    pub tasks: u64,
    pub rows: u64,
    pub keys: u64,
}

pub struct Node {
    pub profile: Profile,
    /// The primary's is 1. A name keeps its number for as long as the primary runs.
    pub number: u32,
    pub joined_at: SystemTime,
    pub(crate) report: Mutex<Report>,
    seed: u64,
    loss: OnceLock<Error>,
    gone: CancellationToken,
}

impl Node {
    pub(crate) fn new(profile: Profile, number: u32) -> Arc<Self> {
        let (seed, (report, loss, gone)) = (placement::seed_of(&profile.name), Default::default());
        Arc::new(Self { profile, number, joined_at: SystemTime::now(), report, seed, loss, gone })
    }

    pub fn name(&self) -> &str {
        &self.profile.name
    }

    pub(crate) fn lose(&self, cause: &Error) {
        self.loss.get_or_init(|| error!(Unavailable, "node {} was lost: {cause}", self.name()));
        self.gone.cancel();
    }

    pub fn loss(&self) -> Option<&Error> {
        self.loss.get()
    }

    pub async fn lost(&self) -> Error {
        self.gone.cancelled().await;
        self.loss().expect("the cause comes first").clone()
    }

    /// Whether it may read this real path, or this URL of that server.
    pub fn reaches(&self, file: &str, s3_endpoint: Option<&str>) -> bool {
        (file.starts_with('/') || self.profile.s3_endpoint.as_deref() == s3_endpoint)
            && self.profile.open_paths.iter().any(|open| Path::new(file).starts_with(open))
    }
}

/// The nodes at one moment, with the segments of each. A worker that is leaving waits until nobody holds one with it.
pub struct Shares {
    /// The primary is the first.
    pub nodes: Vec<Arc<Node>>,
    pub(crate) tables: Vec<Vec<SegmentName>>,
    owners: HashMap<u64, usize>,
    pub(crate) segments: Vec<Share>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Share {
    pub segments: Vec<SegmentName>,
    /// Differs between any two shares.
    pub mark: u64,
}

impl Shares {
    /// Each table is divided by itself, so that the work on any one is even.
    pub(crate) fn new(nodes: Vec<Arc<Node>>, tables: Vec<Vec<SegmentName>>) -> Self {
        let seeds = nodes.iter().map(|node| node.seed).collect_vec();
        let (mut owners, mut segments) = (HashMap::default(), vec![Share::default(); nodes.len()]);
        for table in &tables {
            let sizes = table.iter().map(|name| (name.id, name.file_bytes())).collect_vec();
            for (name, owner) in table.iter().zip(placement::place(&sizes, &seeds)) {
                owners.insert(name.id, owner);
                let share = &mut segments[owner];
                share.segments.push(*name);
                share.mark = xxhash_rust::xxh3::xxh3_64_with_seed(&name.id.to_le_bytes(), share.mark);
            }
        }
        Self { nodes, tables, owners, segments }
    }

    /// A position in `nodes`. The primary has what is not committed yet, and what has been replaced since.
    pub fn of_segment(&self, id: u64) -> usize {
        self.owners.get(&id).copied().unwrap_or(0)
    }

    /// A position in `nodes`, of one that [reaches](Node::reaches) the file.
    pub fn of_file(&self, file: &str, s3_endpoint: Option<&str>) -> usize {
        let able = self.nodes.iter().enumerate().filter(|(at, node)| *at == 0 || node.reaches(file, s3_endpoint));
        placement::favourite(file.as_bytes(), able.map(|(at, node)| (at, node.seed))).unwrap_or(0)
    }

    /// Returns once any of the nodes is lost.
    pub async fn loss(&self) -> Error {
        futures::future::select_all(self.nodes.iter().map(|node| Box::pin(node.lost()))).await.0
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum State {
    Ready,
    /// It works, and reads from their home the segments that it has yet to copy.
    Copying,
    Lost,
}

pub struct Status {
    pub node: Arc<Node>,
    pub state: State,
    pub share_segments: u64,
    pub share_bytes: u64,
    pub report: Report,
}
