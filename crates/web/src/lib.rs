//! The HTTP listener's routes, and the WebSocket API.

pub fn router(_gate: std::sync::Arc<weir_engine::Gate>) -> axum::Router {
    axum::Router::new()
}
