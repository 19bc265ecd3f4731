//! One connection with a Query session on it.
//!
//! It speaks HTTP/2 with no layer between, and sends each request in one write, so that the generator takes as
//! little as it can of a machine that it shares with the server.

use bytes::{Buf, Bytes};
use h2::RecvStream;
use h2::client::SendRequest;
use http::header::{CONTENT_TYPE, TE};
use http::uri::PathAndQuery;
use http::{HeaderMap, HeaderValue, Uri};
use prost::Message;
use std::collections::HashMap;
use tonic::Status;
use weir_auth::{Connector, WINDOW_BYTES, failure_at};
use weir_types::{Error, Result, error};
use weir_wire::proto::TypedValue;
use weir_wire::proto::query::*;
use weir_wire::{Failure, check};

/// Before each gRPC message: whether it is compressed, and its length.
const PREFIX_BYTES: usize = 5;

pub struct Client {
    sender: SendRequest<Bytes>,
    origin: Uri,
    headers: HeaderMap,
    session_id: String,
    /// The session lasts as long as this.
    attached: Option<RecvStream>,
}

impl Client {
    pub async fn connect(connector: &Connector) -> Result<Self> {
        let mut headers = connector.headers().await?;
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
        headers.insert(TE, HeaderValue::from_static("trailers"));
        let (stream, origin) = connector.endpoint().open().await?;
        let mut builder = h2::client::Builder::new();
        builder.initial_window_size(WINDOW_BYTES).initial_connection_window_size(WINDOW_BYTES);
        let (sender, connection) = builder.handshake(stream).await.map_err(|cause| lost(&origin, cause))?;
        tokio::spawn(connection);
        let mut client = Self { sender, origin, headers, session_id: String::new(), attached: None };
        let created = client.call("/Ydb.Query.V1.QueryService/CreateSession", CreateSessionRequest {}).await?;
        client.session_id = CreateSessionResponse::decode(created).map_err(|_| malformed())?.session_id;
        let attach = AttachSessionRequest { session_id: client.session_id.clone() };
        client.attached = Some(client.start("/Ydb.Query.V1.QueryService/AttachSession", attach).await?);
        Ok(client)
    }

    /// With no mode, the script commits by itself, as DDL must.
    pub async fn execute(
        &mut self,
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
        self.call("/Ydb.Query.V1.QueryService/ExecuteQuery", request).await.map(drop)
    }

    /// A call whose replies have their status at the top. It gives the last; their rows are received, and not decoded.
    pub async fn call(&mut self, path: &'static str, request: impl Message) -> Result<Bytes> {
        let (mut body, mut bytes) = (self.start(path, request).await?, Vec::new());
        while let Some(piece) = body.data().await.transpose().map_err(|cause| lost(&self.origin, cause))? {
            // It fails only on a stream that has closed.
            let _ = body.flow_control().release_capacity(piece.len());
            bytes.extend_from_slice(&piece);
        }
        self.check_ending(&body.trailers().await.map_err(|cause| lost(&self.origin, cause))?.ok_or_else(malformed)?)?;
        let mut rest = Bytes::from(bytes);
        loop {
            let length = rest.try_get_u8().and_then(|_| rest.try_get_u32()).map_err(|_| malformed())? as usize;
            let reply = (length <= rest.len()).then(|| rest.split_to(length)).ok_or_else(malformed)?;
            let Failure { status, issues } = Failure::decode(&reply[..]).map_err(|_| malformed())?;
            check(status, issues)?;
            if rest.is_empty() {
                return Ok(reply);
            }
        }
    }

    async fn start(&mut self, path: &'static str, message: impl Message) -> Result<RecvStream> {
        let mut framed = Vec::with_capacity(256);
        framed.extend([0; PREFIX_BYTES]);
        message.encode(&mut framed).expect("a vector grows as needed");
        let length = (framed.len() - PREFIX_BYTES) as u32;
        framed[1..PREFIX_BYTES].copy_from_slice(&length.to_be_bytes());
        let mut uri = self.origin.clone().into_parts();
        uri.path_and_query = Some(PathAndQuery::from_static(path));
        let mut request = http::Request::post(uri).body(()).map_err(Error::internal)?;
        *request.headers_mut() = self.headers.clone();
        let exchange = async {
            std::future::poll_fn(|context| self.sender.poll_ready(context)).await?;
            let (response, mut body) = self.sender.send_request(request, false)?;
            body.send_data(framed.into(), true)?;
            response.await
        };
        let (head, body) = exchange.await.map_err(|cause| lost(&self.origin, cause))?.into_parts();
        self.check_ending(&head.headers).map(|()| body)
    }

    fn check_ending(&self, headers: &HeaderMap) -> Result<()> {
        let has_failed = headers.get(Status::GRPC_STATUS).is_some_and(|status| status != "0");
        let failure = has_failed.then(|| Status::from_header_map(headers)).flatten();
        failure.map_or(Ok(()), |status| Err(failure_at(&self.origin, &status)))
    }
}

fn lost(origin: &Uri, cause: h2::Error) -> Error {
    failure_at(origin, &Status::unavailable(cause.to_string()))
}

fn malformed() -> Error {
    error!(Unavailable, "the server's answer makes no sense")
}
