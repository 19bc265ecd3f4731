//! `/health`, which anyone may ask and which tells nothing else, and `/metrics`, which takes a login.

use crate::login::{self, Visitor};
use crate::{metrics, refusal};
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Extension, Router};
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::Semaphore;
use weir_engine::{Cancel, Gate, Peer};
use weir_types::{Error, Result};

const HEALTH_PATIENCE: Duration = Duration::from_secs(5);
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

#[derive(Clone)]
struct Monitor {
    gate: Arc<Gate>,
    /// Scrapes take turns, and need none of the gate's room: they matter most when there is none.
    turn: Arc<Semaphore>,
}

pub fn router(gate: Arc<Gate>) -> Router {
    let monitor = Monitor { gate, turn: Semaphore::new(1).into() };
    Router::new().route("/health", get(health)).route("/metrics", get(scrape)).with_state(monitor)
}

async fn health(State(Monitor { gate, .. }): State<Monitor>) -> (StatusCode, &'static str) {
    let trouble = match tokio::time::timeout(HEALTH_PATIENCE, gate.engine.check_health()).await {
        _ if gate.draining.is_cancelled() => "the server is stopping\n",
        Ok(Ok(())) => return (StatusCode::OK, "ok\n"),
        Ok(Err(_)) => "commits cannot be written to the disk\n",
        Err(_) => "the disk does not answer\n",
    };
    (StatusCode::SERVICE_UNAVAILABLE, trouble)
}

async fn scrape(State(monitor): State<Monitor>, Extension(peer): Extension<Peer>, headers: HeaderMap) -> Response {
    match monitor.metrics(peer, &headers).await {
        Ok(text) => ([(header::CONTENT_TYPE, OPEN_METRICS), (header::CACHE_CONTROL, "no-store")], text).into_response(),
        // To `Basic`, a browser would answer by asking for a password, and keeping it.
        Err(error) => ([(header::WWW_AUTHENTICATE, "Bearer")], refusal(error)).into_response(),
    }
}

impl Monitor {
    async fn metrics(self, peer: Peer, headers: &HeaderMap) -> Result<String> {
        let (Self { gate, turn }, mut visitor) = (self, Visitor::new(peer, None));
        if let Some(login) = login::offered(headers, None)? {
            visitor.log_in(&gate, login).await?;
        }
        let (caller, turn) = (visitor.caller(&gate)?, turn.acquire_owned().await);
        let written = tokio::task::spawn_blocking(move || {
            let (overview, _turn) = (gate.engine.session(Cancel::default(), caller).overview()?, turn);
            metrics::text(gate, overview)
        });
        written.await.map_err(Error::internal)?
    }
}
