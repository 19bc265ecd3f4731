//! YDB's gRPC services, as thin adapters on the engine's `Session`.
//!
//! Start at `route`. A failure travels inside a reply, with the status that makes an SDK retry or give up;
//! only a refused ticket is a gRPC error. Query text may hold secrets, so no request is ever logged.

mod call;
mod discovery;
mod intake;
mod query;
mod rpc;
mod scheme;
mod scripts;
mod sessions;
mod statement;
mod statistics;
mod table;
mod topic;

use rpc::{Reply, Request};
use std::sync::Arc;
use weir_engine::Gate;

/// The one node that Discovery lists, and that every session is on.
const NODE_ID: u32 = 1;

/// Clones share their sessions.
#[derive(Clone)]
pub struct Services(Arc<Shared>);

struct Shared {
    gate: Arc<Gate>,
    sessions: sessions::Sessions,
    scripts: scripts::Scripts,
    /// Room for topic streams.
    streams: Arc<tokio::sync::Semaphore>,
}

impl Services {
    pub fn new(gate: Arc<Gate>) -> Self {
        let streams = tokio::sync::Semaphore::new(gate.limits.sessions).into();
        Self(Arc::new(Shared { gate, sessions: Default::default(), scripts: Default::default(), streams }))
    }

    /// The request's extensions must hold the `Peer` that sent it.
    pub fn call<B>(&self, request: http::Request<B>) -> Reply
    where
        B: http_body::Body<Data = bytes::Bytes> + Send + 'static,
        B::Error: Into<Box<dyn std::error::Error + Send + Sync>>,
    {
        route(Request::new(self.0.clone(), request.map(tonic::body::Body::new)))
    }
}

fn route(request: Request) -> Reply {
    let uri = request.uri().clone();
    let (service, method) = uri.path().trim_start_matches('/').split_once('/').unwrap_or_default();
    match service {
        "Ydb.Query.V1.QueryService" => query::route(method, request),
        "Ydb.Table.V1.TableService" => table::route(method, request),
        "Ydb.Topic.V1.TopicService" => topic::route(method, request),
        "Ydb.Scheme.V1.SchemeService" => scheme::route(method, request),
        "Ydb.Discovery.V1.DiscoveryService" => discovery::route(method, request),
        "Ydb.Operation.V1.OperationService" => scripts::route(method, request),
        _ => request.unsupported(),
    }
}
