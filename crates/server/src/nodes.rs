//! The server as a node of a cluster: its flags, and the connections of other nodes on its gRPC listener.

use crate::network::{Listener, Protocol};
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use tokio_util::sync::CancellationToken;
use weir_auth::Stream;
pub use weir_cluster::Address;
use weir_cluster::Credentials;
use weir_engine::{Allowances, CallerContext, Cluster, Engine, Gate, Membership, NodeRole};
use weir_types::{Result, bail};

/// A worker leaves alone any database in its directory. Its engine opens this one, which stays empty.
pub(crate) const WORKER_STORE: &str = "worker";
const COPIES: &str = "copies";
/// How long a worker that was stopped at once waits for the primary to take note.
const FAREWELL: Duration = Duration::from_secs(1);

pub struct NodeSettings {
    pub key_file: PathBuf,
    /// All nodes must have the same.
    pub version: &'static str,
    pub name: Option<String>,
    /// Makes it a worker.
    pub primary: Option<Address>,
    /// `host:port`, if the others do not find it at the address that it listens on.
    pub advertised: Option<String>,
    pub min_shared_bytes: u64,
}

/// Everything that can be checked before the database is opened.
pub(crate) struct Candidate(Membership);

pub(crate) struct Nodes {
    pub cluster: Arc<Cluster>,
    /// Nodes stay connected while the server drains, since running statements need them.
    pub closing: CancellationToken,
}

impl NodeSettings {
    pub(crate) fn prepare(
        &self,
        listeners: &[Listener],
        (allowances, context): (Allowances, CallerContext),
        budget_bytes: Option<u64>,
    ) -> Result<Candidate> {
        let Some(listener) = listeners.iter().find(|own| own.protocol == Protocol::Grpc) else {
            bail!(BadRequest, "a node needs --grpc, where the others reach it");
        };
        let authority = self.advertised.clone().unwrap_or(listener.socket.local_addr()?.to_string());
        let address = Address { authority, is_secure: listener.tls.is_some() };
        let role = match self.primary.clone() {
            Some(primary) => NodeRole::Worker { primary, copies: COPIES.into(), budget_bytes },
            None => NodeRole::Primary { min_shared_bytes: self.min_shared_bytes },
        };
        let credentials = Credentials::read(&self.key_file, self.version)?;
        Ok(Candidate(Membership { credentials, name: self.name.clone(), address, role, allowances, context }))
    }
}

impl Candidate {
    /// On the runtime of the connections.
    pub fn join(self, engine: &Arc<Engine>) -> Result<Arc<Nodes>> {
        Ok(Arc::new(Nodes { cluster: engine.join(self.0)?, closing: CancellationToken::new() }))
    }
}

impl Nodes {
    /// Returns once the server is draining and the cluster has no more use for it, or when it is refused.
    pub async fn stay(self: Arc<Self>, gate: Arc<Gate>) -> Result<()> {
        let stopped = async {
            gate.stopping.cancelled().await;
            tokio::time::sleep(FAREWELL).await;
        };
        tokio::select! { left = self.cluster.stay(&gate.draining) => left, () = stopped => Ok(()) }
    }

    pub async fn serve(&self, stream: impl Stream, binding: Result<Vec<u8>>, from: IpAddr) {
        let serve = async { self.cluster.clone().serve(stream, &binding?, from).await };
        if let Some(Err(error)) = self.closing.run_until_cancelled(serve).await {
            tracing::warn!("refused a node at {from}: {error}");
        }
    }
}
