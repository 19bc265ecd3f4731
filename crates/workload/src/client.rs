//! One connection with a Query session on it.

use bytes::Bytes;
use http::header::{CONTENT_TYPE, TE};
use http::uri::PathAndQuery;
use http::{HeaderValue, Uri};
use http_body_util::{BodyExt, Full};
use prost::Message;
use std::collections::HashMap;
use tonic::body::Body;
use tonic::{Status, Streaming};
use tower::Service;
use weir_auth::{Channel, Connector, Endpoint};
use weir_types::{Result, error};
use weir_wire::proto::TypedValue;
use weir_wire::proto::query::*;
use weir_wire::{Failure, check};

/// Before each gRPC message: whether it is compressed, and its length.
const PREFIX_BYTES: usize = 5;

pub struct Client {
    pub channel: Channel,
    origin: Uri,
    session_id: String,
    /// The session lasts as long as this.
    _attached: Streaming<SessionState>,
}

impl Client {
    pub async fn connect(connector: &Connector) -> Result<Self> {
        let channel = connector.connect().await?;
        let created: CreateSessionResponse =
            channel.unary("/Ydb.Query.V1.QueryService/CreateSession", CreateSessionRequest {}).await?;
        check(created.status, created.issues)?;
        let request = tonic::Request::new(AttachSessionRequest { session_id: created.session_id.clone() });
        let path = PathAndQuery::from_static("/Ydb.Query.V1.QueryService/AttachSession");
        let attached = channel.grpc().server_streaming(request, path, tonic_prost::ProstCodec::default()).await;
        let mut _attached: Streaming<SessionState> = attached.map_err(|status| channel.failure(&status))?.into_inner();
        let state = _attached.message().await.map_err(|status| channel.failure(&status))?.unwrap_or_default();
        check(state.status, state.issues)?;
        let origin = match connector.endpoint() {
            Endpoint::Network { address, tls } => {
                format!("{}://{address}", if tls.is_some() { "https" } else { "http" })
            }
            Endpoint::Local(_) => "http://localhost".into(),
        };
        let origin = origin.parse().map_err(|cause| error!(BadRequest, "{origin}: {cause}"))?;
        Ok(Self { channel, origin, session_id: created.session_id, _attached })
    }

    /// With no mode, the script commits by itself, as DDL must.
    pub async fn execute(
        &self,
        text: &str,
        parameters: HashMap<String, TypedValue>,
        mode: Option<transaction_settings::TxMode>,
    ) -> Result<()> {
        let begin =
            mode.map(|mode| transaction_control::TxSelector::BeginTx(TransactionSettings { tx_mode: Some(mode) }));
        let content = QueryContent { syntax: Syntax::YqlV1.into(), text: text.into() };
        let request = ExecuteQueryRequest {
            session_id: self.session_id.clone(),
            exec_mode: ExecMode::Execute.into(),
            tx_control: begin.map(|begin| TransactionControl { commit_tx: true, tx_selector: Some(begin) }),
            query: Some(execute_query_request::Query::QueryContent(content)),
            parameters,
            ..ExecuteQueryRequest::default()
        };
        self.call("/Ydb.Query.V1.QueryService/ExecuteQuery", request).await
    }

    /// A call whose replies have their status at the top. Their rows are received, and not decoded.
    /// It is framed here, in one piece, so that the generator takes as little as it can of a shared machine.
    pub async fn call(&self, path: &'static str, request: impl Message) -> Result<()> {
        let lost = |cause| self.channel.failure(&Status::from_error(Box::new(cause)));
        let mut framed = Vec::with_capacity(256);
        framed.extend([0; PREFIX_BYTES]);
        request.encode(&mut framed).expect("a vector grows as needed");
        let length = (framed.len() - PREFIX_BYTES) as u32;
        framed[1..PREFIX_BYTES].copy_from_slice(&length.to_be_bytes());
        let mut uri = self.origin.clone().into_parts();
        uri.path_and_query = Some(PathAndQuery::from_static(path));
        let request = http::Request::post(uri)
            .header(CONTENT_TYPE, HeaderValue::from_static("application/grpc"))
            .header(TE, HeaderValue::from_static("trailers"))
            .body(Body::new(Full::new(Bytes::from(framed))));
        let request = request.map_err(|cause| error!(Internal, "{cause}"))?;
        let (head, body) = self.channel.clone().call(request).await.map_err(lost)?.into_parts();
        let body = body.collect().await.map_err(lost)?;
        let ending = body.trailers().unwrap_or(&head.headers);
        if ending.get("grpc-status").is_none_or(|status| status != "0") {
            return Err(self.channel.failure(&Status::from_header_map(ending).unwrap_or(Status::unknown("no status"))));
        }
        let (bytes, malformed) = (body.to_bytes(), || error!(Unavailable, "the server's answer makes no sense"));
        let mut rest = &bytes[..];
        loop {
            let ([_, length @ ..], after) = rest.split_first_chunk::<PREFIX_BYTES>().ok_or_else(malformed)?;
            let (reply, after) = after.split_at_checked(u32::from_be_bytes(*length) as usize).ok_or_else(malformed)?;
            let Failure { status, issues } = Failure::decode(reply).map_err(|_| malformed())?;
            check(status, issues)?;
            if after.is_empty() {
                return Ok(());
            }
            rest = after;
        }
    }
}
