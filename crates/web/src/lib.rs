//! What the HTTP listener serves: the WebSocket API at `/ws`, in BoilingData's protocol.
//!
//! A socket runs many queries at once. Each ends with exactly one `DATA` whose serial is its total, whatever became
//! of it, and stops when its socket closes. A slow client slows its queries; nothing piles up for it.

mod login;
mod messages;
mod query;
mod request;
mod rows;
mod socket;

use axum::Router;
use axum::routing::get;
use std::sync::Arc;
use weir_engine::Gate;

/// The listener has checked Host and Origin, and put a [`weir_engine::Peer`] in each request.
pub fn router(gate: Arc<Gate>) -> Router {
    Router::new().route("/ws", get(socket::upgrade)).with_state(Arc::new(socket::Sockets::new(gate)))
}
