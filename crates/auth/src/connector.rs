//! The client's end of a gRPC connection: where the server is, and how to log in to it.

use crate::iam::{EXCHANGE_PATH, ExchangeRequest, ExchangeResponse};
use crate::service_key::KeyFile;
use futures::future::BoxFuture;
use http::header::{CONTENT_TYPE, TE};
use http::uri::PathAndQuery;
use http::{HeaderMap, HeaderValue, Request, Response, Uri};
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
use tower::Service;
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

pub trait Stream: AsyncRead + AsyncWrite + Unpin + Send + 'static {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send + 'static> Stream for T {}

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
    headers: HeaderMap,
}

impl Connector {
    pub fn new(endpoint: Endpoint, credentials: Credentials) -> Self {
        Self { endpoint, credentials, token: Arc::default() }
    }

    pub fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }

    /// Whether the next connection can log in afresh.
    pub fn forget_token(&mut self) -> bool {
        self.token = Arc::default();
        matches!(self.credentials, Credentials::Password { .. } | Credentials::Key(..))
    }

    pub async fn connect(&self) -> Result<Channel> {
        let channel = self.endpoint.connect().await?;
        Ok(Channel { headers: self.headers_by(Some(&channel)).await?, ..channel })
    }

    /// What every request must carry.
    pub async fn headers(&self) -> Result<HeaderMap> {
        self.headers_by(None).await
    }

    pub async fn token(&self) -> Result<Option<Secret>> {
        self.token_by(None).await.cloned()
    }

    async fn headers_by(&self, channel: Option<&Channel>) -> Result<HeaderMap> {
        let mut headers = HeaderMap::new();
        headers.insert(DATABASE_HEADER, HeaderValue::from_static(weir_types::DATABASE));
        if let Some(token) = self.token_by(channel).await? {
            let odd = |_| error!(BadRequest, "the token holds characters that no token has");
            let mut ticket = HeaderValue::from_str(&token.0).map_err(odd)?;
            ticket.set_sensitive(true);
            headers.insert(TICKET_HEADER, ticket);
        }
        Ok(headers)
    }

    /// Logs in over `channel`, or else over a connection of its own.
    async fn token_by(&self, channel: Option<&Channel>) -> Result<&Option<Secret>> {
        let own =
            async || if let Some(channel) = channel { Ok(channel.clone()) } else { self.endpoint.connect().await };
        let log_in = async || match &self.credentials {
            Credentials::None => Ok(None),
            Credentials::Token(token) => Ok(Some(token.clone())),
            Credentials::Password { user, password } => own().await?.log_in(user, password).await.map(Some),
            Credentials::Key(key, None) => own().await?.exchange(key).await.map(Some),
            Credentials::Key(key, Some(other)) => other.connect().await?.exchange(key).await.map(Some),
        };
        self.token.get_or_try_init(log_in).await
    }
}

impl Endpoint {
    /// A stream that is ready for HTTP/2, and the origin that its requests name.
    pub async fn open(&self) -> Result<(Box<dyn Stream>, Uri)> {
        let failed = |cause: &dyn fmt::Display| error!(Unavailable, "cannot connect to {self}: {cause}");
        let (address, tls) = match self {
            Self::Network { address, tls } => (address, tls),
            Self::Local(open) => return local_stream(open()?),
        };
        let origin = format!("{}://{address}", if tls.is_some() { "https" } else { "http" });
        let origin: Uri = origin.parse().map_err(|cause| failed(&cause))?;
        let open = async {
            let socket = TcpStream::connect(address).await?;
            socket.set_nodelay(true)?;
            let Some(tls) = tls else { return Ok::<Box<dyn Stream>, Error>(Box::new(socket)) };
            let host = origin.host().unwrap_or_default().trim_matches(['[', ']']).to_owned();
            let name = host.try_into().map_err(|cause| error!(BadRequest, "{cause}"))?;
            let secured = tokio_rustls::TlsConnector::from(tls.clone()).connect(name, socket).await;
            let advice = "--ca-file names the certificate to trust, and grpc:// reaches a server without TLS";
            Ok(Box::new(secured.map_err(|cause| error!(Unavailable, "{cause}; {advice}"))?))
        };
        let opened = tokio::time::timeout(CONNECT_TIMEOUT, open).await.map_err(|_| failed(&"no answer in 10 s"))?;
        Ok((opened.map_err(|error| failed(&error))?, origin))
    }

    async fn connect(&self) -> Result<Channel> {
        Channel::over(self.open().await?, matches!(self, Self::Network { .. })).await
    }
}

fn local_stream(socket: UnixStream) -> Result<(Box<dyn Stream>, Uri)> {
    socket.set_nonblocking(true)?;
    Ok((Box::new(tokio::net::UnixStream::from_std(socket)?), Uri::from_static("http://localhost")))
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
        Self::over(local_stream(socket)?, false).await
    }

    async fn over((stream, origin): (Box<dyn Stream>, Uri), pings: bool) -> Result<Self> {
        let mut http2 = Builder::new(TokioExecutor::new());
        http2.initial_stream_window_size(WINDOW_BYTES).initial_connection_window_size(WINDOW_BYTES);
        if pings {
            http2.timer(TokioTimer::new()).keep_alive_interval(PING_INTERVAL).keep_alive_timeout(2 * PING_INTERVAL);
        }
        let greeted = http2.max_frame_size(FRAME_BYTES).handshake(TokioIo::new(stream)).await;
        let (sender, connection) = greeted.map_err(|cause| error!(Unavailable, "{cause}"))?;
        tokio::spawn(connection);
        Ok(Self { sender, origin, headers: HeaderMap::new() })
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

    pub fn failure(&self, status: &tonic::Status) -> Error {
        failure_at(&self.origin, status)
    }

    /// A call whose messages are framed by the caller.
    pub async fn stream(&self, path: &'static str, body: Body) -> Result<Incoming> {
        let mut uri = self.origin.clone().into_parts();
        uri.path_and_query = Some(PathAndQuery::from_static(path));
        let request = Request::post(uri).header(CONTENT_TYPE, "application/grpc").header(TE, "trailers").body(body);
        let answer = self.clone().call(request.map_err(Error::internal)?).await;
        let (head, body) = answer.map_err(|cause| self.failure(&tonic::Status::from_error(cause.into())))?.into_parts();
        tonic::Status::from_header_map(&head.headers).map_or(Ok(body), |status| Err(self.failure(&status)))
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

/// What a failure of gRPC itself means to the user.
pub fn failure_at(origin: &Uri, status: &tonic::Status) -> Error {
    let kind = match status.code() {
        Code::Unauthenticated => ErrorKind::Unauthenticated,
        Code::PermissionDenied => ErrorKind::Unauthorized,
        Code::ResourceExhausted => ErrorKind::Overloaded,
        Code::InvalidArgument | Code::OutOfRange => ErrorKind::BadRequest,
        _ => {
            let (server, cause) = (origin.authority().map_or("", |own| own.as_str()), status.message());
            let advice = if origin.scheme_str() == Some("http") { "; a server with TLS needs grpcs://" } else { "" };
            return error!(Unavailable, "no answer from Weir at {server} ({cause}){advice}");
        }
    };
    Error::new(kind, status.message())
}

impl Service<Request<Body>> for Channel {
    type Response = Response<Incoming>;
    type Error = hyper::Error;
    type Future = BoxFuture<'static, hyper::Result<Response<Incoming>>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<hyper::Result<()>> {
        self.sender.poll_ready(context)
    }

    fn call(&mut self, mut request: Request<Body>) -> Self::Future {
        request.headers_mut().extend(self.headers.clone());
        Box::pin(self.sender.send_request(request))
    }
}
