//! The HTTP listener's routes, and the WebSocket API.
