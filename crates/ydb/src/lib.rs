//! YDB's gRPC services.

use std::sync::Arc;
use tonic::body::Body;
use weir_engine::Gate;

pub struct Services;

impl Services {
    pub fn new(_gate: Arc<Gate>) -> Self {
        Self
    }

    pub async fn call<B>(&self, request: http::Request<B>) -> http::Response<Body> {
        tonic::Status::unimplemented(request.uri().path()).into_http()
    }
}
