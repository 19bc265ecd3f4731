//! The client's end of a gRPC connection: where the server is, and how to log in to it.

use crate::iam::{EXCHANGE_PATH, ExchangeRequest, ExchangeResponse};
use crate::service_key::KeyFile;
use futures::future::BoxFuture;
use http::uri::PathAndQuery;
use http::{HeaderValue, Request, Response, Uri};
use hyper::body::Incoming;
use hyper::client::conn::http2::{Builder, SendRequest};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use prost::Message;
use rustls::ClientConfig;
use std::fmt;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::sync::OnceCell;
use tonic::Code;
use tonic::body::Body;
use tonic::client::Grpc;
use weir_types::access::Secret;
use weir_types::{Error, ErrorKind, Result, error};
use weir_wire::proto::auth::{LoginRequest, LoginResponse, LoginResult};

pub const TICKET_HEADER: &str = "x-ydb-auth-ticket";
pub const DATABASE_HEADER: &str = "x-ydb-database";
pub const LOGIN_PATH: &str = "/Ydb.Auth.V1.AuthService/Login";

/// Bytes that may be in flight on a stream before the sender must wait.
pub const WINDOW_BYTES: u32 = 4 << 20;
const FRAME_BYTES: u32 = 256 << 10;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// A server that has not answered a ping for this long counts as gone.
const PING_INTERVAL: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub enum Endpoint {
    /// `address` is `host:port`.
    Network { address: String, tls: Option<Arc<ClientConfig>> },
    /// Opens the socket of the local server.
    Local(Arc<dyn Fn() -> Result<UnixStream> + Send + Sync>),
}

#[derive(Clone, Default)]
pub enum Credentials {
    /// A client certificate may still name a user.
    #[default]
    None,
    Token(Secret),
    Password {
        user: String,
        password: Secret,
    },
    /// With where to exchange it, if that is not the server itself.
    Key(KeyFile, Option<Endpoint>),
}

/// Logs in once, and opens any number of connections.
#[derive(Clone)]
pub struct Connector {
    endpoint: Endpoint,
    credentials: Credentials,
    token: Arc<OnceCell<Option<Secret>>>,
}

/// One HTTP/2 connection, whose requests carry the token. Clones share it.
#[derive(Clone)]
pub struct Channel {
    sender: SendRequest<Body>,
    origin: Uri,
    ticket: Option<HeaderValue>,
}

impl Connector {
    pub fn new(endpoint: Endpoint, credentials: Credentials) -> Self {
        Self { endpoint, credentials, token: Arc::default() }
    }

    pub fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }

    pub async fn connect(&self) -> Result<Channel> {
        let mut channel = self.endpoint.connect().await?;
        if let Some(token) = self.token_over(&channel).await? {
            let odd = |_| error!(BadRequest, "the token holds characters that no token has");
            channel.ticket.insert(HeaderValue::from_str(&token.0).map_err(odd)?).set_sensitive(true);
        }
        Ok(channel)
    }

    pub async fn token(&self) -> Result<Option<Secret>> {
        Ok(self.token_over(&self.endpoint.connect().await?).await?.clone())
    }

    async fn token_over(&self, channel: &Channel) -> Result<&Option<Secret>> {
        let log_in = async || match &self.credentials {
            Credentials::None => Ok(None),
            Credentials::Token(token) => Ok(Some(token.clone())),
            Credentials::Password { user, password } => channel.log_in(user, password).await.map(Some),
            Credentials::Key(key, None) => channel.exchange(key).await.map(Some),
            Credentials::Key(key, Some(other)) => other.connect().await?.exchange(key).await.map(Some),
        };
        self.token.get_or_try_init(log_in).await
    }
}

impl Endpoint {
    async fn connect(&self) -> Result<Channel> {
        let failed = |cause: &dyn fmt::Display| error!(Unavailable, "cannot connect to {self}: {cause}");
        let (address, tls) = match self {
            Self::Network { address, tls } => (address, tls),
            Self::Local(open) => return Channel::over_local(open()?).await,
        };
        let origin = format!("{}://{address}", if tls.is_some() { "https" } else { "http" });
        let origin: Uri = origin.parse().map_err(|cause| failed(&cause))?;
        let open = async {
            let socket = TcpStream::connect(address).await?;
            socket.set_nodelay(true)?;
            let Some(tls) = tls else { return Channel::over(socket, origin, true).await };
            let host = origin.host().unwrap_or_default().trim_matches(['[', ']']).to_owned();
            let name = host.try_into().map_err(|cause| error!(BadRequest, "{cause}"))?;
            let secured = tokio_rustls::TlsConnector::from(tls.clone()).connect(name, socket).await;
            let advice = "--ca-file names the certificate to trust, and grpc:// reaches a server without TLS";
            Channel::over(secured.map_err(|cause| error!(Unavailable, "{cause}; {advice}"))?, origin, true).await
        };
        let opened = tokio::time::timeout(CONNECT_TIMEOUT, open).await.map_err(|_| failed(&"no answer in 10 s"))?;
        opened.map_err(|error| failed(&error))
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Network { address, tls } => write!(f, "grpc{}://{address}", if tls.is_some() { "s" } else { "" }),
            Self::Local(_) => f.write_str("the local server"),
        }
    }
}

impl Channel {
    pub async fn over_local(socket: UnixStream) -> Result<Self> {
        socket.set_nonblocking(true)?;
        Self::over(tokio::net::UnixStream::from_std(socket)?, Uri::from_static("http://localhost"), false).await
    }

    async fn over(io: impl AsyncRead + AsyncWrite + Unpin + Send + 'static, origin: Uri, pings: bool) -> Result<Self> {
        let mut http2 = Builder::new(TokioExecutor::new());
        http2.initial_stream_window_size(WINDOW_BYTES).initial_connection_window_size(WINDOW_BYTES);
        if pings {
            http2.timer(TokioTimer::new()).keep_alive_interval(PING_INTERVAL).keep_alive_timeout(2 * PING_INTERVAL);
        }
        let greeted = http2.max_frame_size(FRAME_BYTES).handshake(TokioIo::new(io)).await;
        let (sender, connection) = greeted.map_err(|cause| error!(Unavailable, "{cause}"))?;
        tokio::spawn(connection);
        Ok(Self { sender, origin, ticket: None })
    }

    /// It takes replies of any size.
    pub fn grpc(&self) -> Grpc<Self> {
        Grpc::with_origin(self.clone(), self.origin.clone()).max_decoding_message_size(usize::MAX)
    }

    pub async fn unary<Sent, Received>(&self, path: &'static str, message: Sent) -> Result<Received>
    where
        Sent: Message + 'static,
        Received: Message + Default + 'static,
    {
        let (path, codec) = (PathAndQuery::from_static(path), tonic_prost::ProstCodec::default());
        let answer = self.grpc().unary(tonic::Request::new(message), path, codec).await;
        answer.map(tonic::Response::into_inner).map_err(|status| self.failure(&status))
    }

    /// What a failure of gRPC itself means to the user.
    pub fn failure(&self, status: &tonic::Status) -> Error {
        let kind = match status.code() {
            Code::Unauthenticated => ErrorKind::Unauthenticated,
            Code::PermissionDenied => ErrorKind::Unauthorized,
            Code::ResourceExhausted => ErrorKind::Overloaded,
            Code::InvalidArgument | Code::OutOfRange => ErrorKind::BadRequest,
            _ => {
                let (server, cause) = (self.origin.authority().map_or("", |own| own.as_str()), status.message());
                let is_plain = self.origin.scheme_str() == Some("http");
                let advice = if is_plain { "; a server with TLS needs grpcs://" } else { "" };
                return error!(Unavailable, "no answer from Weir at {server} ({cause}){advice}");
            }
        };
        Error::new(kind, status.message())
    }

    async fn log_in(&self, user: &str, password: &Secret) -> Result<Secret> {
        let request = LoginRequest { operation_params: None, user: user.into(), password: password.0.clone() };
        let response: LoginResponse = self.unary(LOGIN_PATH, request).await?;
        Ok(Secret(weir_wire::unpack::<LoginResult>(response.operation)?.token))
    }

    async fn exchange(&self, key: &KeyFile) -> Result<Secret> {
        let request = ExchangeRequest { jwt: key.sign()?, ..ExchangeRequest::default() };
        Ok(Secret(self.unary::<_, ExchangeResponse>(EXCHANGE_PATH, request).await?.iam_token))
    }
}

impl tower::Service<Request<Body>> for Channel {
    type Response = Response<Incoming>;
    type Error = hyper::Error;
    type Future = BoxFuture<'static, hyper::Result<Response<Incoming>>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<hyper::Result<()>> {
        self.sender.poll_ready(context)
    }

    fn call(&mut self, mut request: Request<Body>) -> Self::Future {
        request.headers_mut().insert(DATABASE_HEADER, HeaderValue::from_static("/local"));
        if let Some(ticket) = &self.ticket {
            request.headers_mut().insert(TICKET_HEADER, ticket.clone());
        }
        Box::pin(self.sender.send_request(request))
    }
}
