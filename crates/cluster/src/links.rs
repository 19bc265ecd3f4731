//! Connections between nodes. Each begins with the greeting, and only then carries gRPC.
//!
//! So no request of a client can reach what nodes offer each other.

use crate::greeting::{Credentials, not_a_node};
use crate::tls;
use futures::future::BoxFuture;
use futures::{FutureExt, TryFutureExt};
use hyper::body::Incoming;
use hyper::rt::Executor;
use hyper::server::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use std::collections::HashMap;
use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};
use tokio::net::{TcpStream, lookup_host};
use tokio::runtime::Handle;
use tonic::body::Body;
use tonic::transport::{Channel, Endpoint};
use weir_auth::Stream;
use weir_types::{Error, Result, bail, error};

/// A node that has said nothing for this long is lost.
pub(crate) const SILENCE: Duration = Duration::from_secs(5);
/// Longer, so that the primary is the first to notice a node that has stalled for everyone.
const PING_TIMEOUT: Duration = SILENCE.saturating_mul(2);
/// Small, since a query has a stream for each core of each node.
const WINDOW_BYTES: u32 = 1 << 20;
/// Streams whose readers are busy must not use up the window that heartbeats need too.
const CONNECTION_WINDOW_BYTES: u32 = i32::MAX as u32;
const FRAME_BYTES: u32 = 256 << 10;

pub type Request = http::Request<Body>;
pub type Response = http::Response<Body>;

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Address {
    /// `host:port`
    pub authority: String,
    pub is_secure: bool,
}

impl std::str::FromStr for Address {
    type Err = Error;

    fn from_str(url: &str) -> Result<Self> {
        let parsed = url.parse::<http::Uri>().ok().and_then(|uri| {
            let is_secure = ["grpc", "grpcs"].iter().position(|own| Some(*own) == uri.scheme_str())? == 1;
            let authority = format!("{}:{}", uri.host()?, uri.port_u16()?);
            matches!(uri.path(), "" | "/").then_some(Self { authority, is_secure })
        });
        parsed.ok_or_else(|| error!(BadRequest, "give grpc://HOST:PORT, or grpcs://HOST:PORT for TLS"))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "grpc{}://{}", if self.is_secure { "s" } else { "" }, self.authority)
    }
}

/// One node's connections. They run on the runtime that made this, whichever thread uses them.
pub struct Links {
    pub(crate) credentials: Credentials,
    pub runtime: Handle,
    channels: Arc<Mutex<HashMap<Address, Channel>>>,
}

impl Links {
    pub fn new(credentials: Credentials) -> Arc<Self> {
        Arc::new(Self { credentials, runtime: Handle::current(), channels: Arc::default() })
    }

    /// It connects when it is used, and again whenever it has to.
    pub fn channel(&self, address: &Address) -> Channel {
        let open = || {
            let (credentials, address) = (self.credentials.clone(), address.clone());
            let (runtime, channels) = (self.runtime.clone(), Arc::downgrade(&self.channels));
            let connect = move |_| {
                let (channels, address) = (channels.clone(), address.clone());
                // A channel keeps a failure that nobody waited for, and would give it to a later query.
                let dialled = dial(credentials.clone(), address.clone())
                    .inspect_err(move |_| channels.upgrade().iter().for_each(|all| _ = all.lock().remove(&address)));
                runtime.spawn(dialled).map(|dialled| dialled.map_err(|_| Error::cancelled())?.map(TokioIo::new))
            };
            (Endpoint::from_static("http://node").executor(On(self.runtime.clone())))
                .initial_stream_window_size(WINDOW_BYTES)
                .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
                .max_frame_size(FRAME_BYTES)
                .http2_keep_alive_interval(SILENCE)
                .keep_alive_timeout(PING_TIMEOUT)
                .connect_with_connector_lazy(tower::service_fn(connect))
        };
        self.channels.lock().entry(address.clone()).or_insert_with(open).clone()
    }

    /// The next use gets a new connection.
    pub(crate) fn forget(&self, address: &Address) {
        self.channels.lock().remove(address);
    }

    /// For a connection without TLS, which is on loopback. Whoever sits between two nodes there has another port.
    pub fn plain_binding(listener: SocketAddr) -> Vec<u8> {
        SocketAddr::new(listener.ip().to_canonical(), listener.port()).to_string().into()
    }

    /// Serves a node that has connected, until it leaves.
    pub async fn serve(
        &self,
        mut stream: impl Stream,
        binding: &[u8],
        route: impl Fn(Request) -> BoxFuture<'static, Response>,
    ) -> Result<()> {
        in_time(self.credentials.answer(&mut stream, binding)).await?;
        let route = |request: http::Request<Incoming>| route(request.map(Body::new)).map(Ok::<_, Infallible>);
        let mut builder = http2::Builder::new(TokioExecutor::new());
        (builder.initial_stream_window_size(WINDOW_BYTES))
            .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
            .max_frame_size(FRAME_BYTES)
            .max_concurrent_streams(None)
            .max_pending_accept_reset_streams(usize::MAX)
            .auto_date_header(false);
        builder.timer(TokioTimer::new()).keep_alive_interval(SILENCE).keep_alive_timeout(PING_TIMEOUT);
        // Whatever used the connection reports its loss.
        let _ = builder.serve_connection(TokioIo::new(stream), hyper::service::service_fn(route)).await;
        Ok(())
    }
}

async fn dial(credentials: Credentials, address: Address) -> Result<Box<dyn Stream>> {
    let open = async {
        let places: Vec<_> = lookup_host(&address.authority).await?.collect();
        if !address.is_secure && !places.iter().all(|place| place.ip().to_canonical().is_loopback()) {
            bail!(BadRequest, "it is not on loopback, so it needs TLS, and an address that starts with grpcs://");
        }
        let mut socket = TcpStream::connect(&places[..]).await?;
        socket.set_nodelay(true)?;
        if !address.is_secure {
            let binding = Links::plain_binding(socket.peer_addr()?);
            return credentials.call(&mut socket, &binding).await.map(|()| Box::new(socket) as Box<dyn Stream>);
        }
        let name = tls::SERVER_NAME.try_into().expect("it is a host name");
        let secured = tokio_rustls::TlsConnector::from(tls::for_caller()).connect(name, socket).await;
        let mut stream = secured
            .map_err(|cause| if cause.kind() == io::ErrorKind::InvalidData { not_a_node() } else { cause.into() })?;
        let binding = tls::binding(stream.get_ref().1)?;
        credentials.call(&mut stream, &binding).await.map(|()| Box::new(stream) as _)
    };
    in_time(open).await.map_err(|error| error.context(format_args!("cannot use {address}")))
}

async fn in_time<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(SILENCE, work).await.map_err(|_| silent())?
}

pub(crate) fn silent() -> Error {
    error!(Unavailable, "it has not answered for {} s", SILENCE.as_secs())
}

#[derive(Clone)]
struct On(Handle);

impl<Work: Future<Output = ()> + Send + 'static> Executor<Work> for On {
    fn execute(&self, work: Work) {
        self.0.spawn(work);
    }
}
