//! What the HTTP listener serves: the WebSocket API at `/ws`, the console at `/`, `/metrics` and `/health`.
//!
//! A socket speaks BoilingData's protocol, and runs many queries at once. Each ends with exactly one `DATA` whose serial
//! is its total, whatever became of it, and stops when its socket closes. A slow client slows its queries; nothing
//! piles up for it.
//!
//! No route reads a cookie: every port of a host would get it, and every site could make a browser send it.

mod login;
mod messages;
mod metrics;
mod monitoring;
mod owner;
mod page;
mod produce;
mod query;
mod request;
mod rows;
mod socket;

pub use owner::{ConsoleLinks, Ends, OwnersConsole};

use axum::Router;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use socket::Sockets;
use std::sync::Arc;
use tokio_util::task::TaskTracker;
use weir_engine::Gate;
use weir_types::{Error, ErrorKind};

/// The listener has checked Host and Origin, and put a [`weir_engine::Peer`] in each request. It can wait for
/// sockets to close with `open`.
pub fn router(gate: Arc<Gate>, open: TaskTracker) -> Router {
    console(Sockets::new(gate.clone(), open).into()).merge(monitoring::router(gate))
}

/// The page, and the socket that it uses.
fn console(sockets: Arc<Sockets>) -> Router {
    page::router(sockets.gate.clone()).merge(Router::new().route("/ws", get(socket::upgrade)).with_state(sockets))
}

fn refusal(error: Error) -> Response {
    let status = match error.kind {
        ErrorKind::Unauthenticated => StatusCode::UNAUTHORIZED,
        ErrorKind::Unauthorized => StatusCode::FORBIDDEN,
        ErrorKind::Overloaded => StatusCode::TOO_MANY_REQUESTS,
        ErrorKind::Unavailable | ErrorKind::Undetermined => StatusCode::SERVICE_UNAVAILABLE,
        ErrorKind::Internal | ErrorKind::Damaged => StatusCode::INTERNAL_SERVER_ERROR,
        _ => StatusCode::BAD_REQUEST,
    };
    (status, error.message + "\n").into_response()
}
