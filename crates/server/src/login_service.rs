//! The two calls that need no token, because they give one.

use hyper::body::Incoming;
use std::sync::Arc;
use tonic::body::Body;
use tonic::codec::CompressionEncoding;
use tonic::server::Grpc;
use tonic::{Request, Response, Status};
use tonic_prost::ProstCodec;
use weir_auth::iam::{ExchangeRequest, ExchangeResponse};
use weir_engine::{Gate, Peer};
use weir_types::{Error, ErrorKind};
use weir_wire::proto::auth::{LoginRequest, LoginResponse, LoginResult};

/// Anyone may send these, so they are kept small.
const MAX_REQUEST_BYTES: usize = 16 << 10;

pub async fn log_in(gate: Arc<Gate>, peer: Peer, request: http::Request<Incoming>) -> http::Response<Body> {
    let service = tower::service_fn(async |request: Request<LoginRequest>| {
        let LoginRequest { user, password, .. } = request.into_inner();
        let token = gate.login(&user, &password, &peer).await.map_err(Into::into);
        let answer =
            token.map(|token| Some(weir_wire::pack("Ydb.Auth.LoginResult", &LoginResult { token: token.text.0 })));
        Ok(Response::new(LoginResponse { operation: Some(weir_wire::operation(answer)) }))
    });
    grpc().unary(service, request).await
}

pub async fn exchange(gate: Arc<Gate>, peer: Peer, request: http::Request<Incoming>) -> http::Response<Body> {
    let service = tower::service_fn(async |request: Request<ExchangeRequest>| {
        if !request.get_ref().oauth_token.is_empty() {
            return Err(Status::invalid_argument("an OAuth token is not supported; use a service account's key"));
        }
        let token = gate.exchange(&request.get_ref().jwt, &peer).map_err(refusal)?;
        let expires_at = Some(weir_wire::time_to_wire(token.expires));
        Ok(Response::new(ExchangeResponse { iam_token: token.text.0, expires_at }))
    });
    grpc().unary(service, request).await
}

/// Why a caller is not let in, for a call that has no status of its own.
pub fn refusal(error: Error) -> Status {
    match error.kind {
        ErrorKind::Unauthorized => Status::permission_denied(error.message),
        ErrorKind::Overloaded => Status::resource_exhausted(error.message),
        ErrorKind::Unavailable => Status::unavailable(error.message),
        _ => Status::unauthenticated(error.message),
    }
}

fn grpc<Sent: prost::Message + 'static, Received: prost::Message + Default + 'static>()
-> Grpc<ProstCodec<Sent, Received>> {
    Grpc::new(ProstCodec::default())
        .accept_compressed(CompressionEncoding::Gzip)
        .accept_compressed(CompressionEncoding::Deflate)
        .max_decoding_message_size(MAX_REQUEST_BYTES)
}
