//! One connection with a Query session on it.

use http::uri::PathAndQuery;
use prost::Message;
use std::collections::HashMap;
use tonic::Streaming;
use tonic::codec::BufferSettings;
use tonic_prost::{ProstDecoder, ProstEncoder};
use weir_auth::{Channel, Connector};
use weir_types::{Result, error};
use weir_wire::proto::TypedValue;
use weir_wire::proto::query::*;
use weir_wire::{Failure, check};

pub struct Client {
    pub channel: Channel,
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
        let request = AttachSessionRequest { session_id: created.session_id.clone() };
        let mut _attached =
            replies::<_, SessionState>(&channel, "/Ydb.Query.V1.QueryService/AttachSession", request).await?;
        let state = _attached.message().await.map_err(|status| channel.failure(&status))?.unwrap_or_default();
        check(state.status, state.issues)?;
        Ok(Self { channel, session_id: created.session_id, _attached })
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
    pub async fn call(&self, path: &'static str, request: impl Message + 'static) -> Result<()> {
        let (mut replies, mut has_answered) = (replies::<_, Failure>(&self.channel, path, request).await?, false);
        while let Some(reply) = replies.message().await.map_err(|status| self.channel.failure(&status))? {
            check(reply.status, reply.issues)?;
            has_answered = true;
        }
        if has_answered { Ok(()) } else { Err(error!(Unavailable, "the server ended a call without an answer")) }
    }
}

async fn replies<Sent: Message + 'static, Received: Message + Default + 'static>(
    channel: &Channel,
    path: &'static str,
    request: Sent,
) -> Result<Streaming<Received>> {
    let (path, codec) = (PathAndQuery::from_static(path), Small(std::marker::PhantomData));
    let replies = channel.grpc().server_streaming(tonic::Request::new(request), path, codec).await;
    replies.map(tonic::Response::into_inner).map_err(|status| channel.failure(&status))
}

/// Protobuf, with buffers that start small.
struct Small<Sent, Received>(std::marker::PhantomData<fn(Sent) -> Received>);

impl<Sent: Message + 'static, Received: Message + Default + 'static> tonic::codec::Codec for Small<Sent, Received> {
    type Encode = Sent;
    type Decode = Received;
    type Encoder = ProstEncoder<Sent>;
    type Decoder = ProstDecoder<Received>;

    fn encoder(&mut self) -> Self::Encoder {
        ProstEncoder::new(BufferSettings::new(512, 32 << 10))
    }

    fn decoder(&mut self) -> Self::Decoder {
        ProstDecoder::new(BufferSettings::new(512, 32 << 10))
    }
}
