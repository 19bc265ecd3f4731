//! Accepting connections, and routing their requests to the adapters.
//!
//! Once the server drains, no client is accepted, and each connection closes when its requests have ended.

use crate::cli_service::CliService;
use crate::lifecycle::Lifecycle;
use crate::login_service;
use crate::network::{Listener, Protocol};
use crate::nodes::Nodes;
use crate::protocol::{PIECE_BYTES, RUN_PATH};
use crate::site::Site;
use futures::FutureExt;
use http::Request;
use hyper::body::Incoming;
use hyper::rt::Executor;
use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use std::convert::Infallible;
use std::io;
use std::pin::pin;
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use tokio::net::{TcpListener, TcpStream, UnixListener};
use tokio::sync::Semaphore;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use weir_auth::iam::EXCHANGE_PATH;
use weir_auth::{LOGIN_PATH, Stream, WINDOW_BYTES};
use weir_cluster::Links;
use weir_engine::{Gate, Peer};
use weir_types::Result;

/// For the TLS handshake, and again for the first request.
const GREETING_TIME: Duration = Duration::from_secs(30);
/// A client that has not answered a ping for this long is gone, and its work stops.
const PING_INTERVAL: Duration = Duration::from_secs(30);
/// So many streams of one connection can be stalled before the others feel it.
const WINDOWS_PER_CONNECTION: u32 = 16;
pub(crate) const ACCEPT_PAUSE: Duration = Duration::from_millis(200);

pub struct Connections {
    gate: Arc<Gate>,
    lifecycle: Arc<Lifecycle>,
    cli: CliService,
    /// Built on first use, so that a server for the command line starts sooner.
    ydb: OnceLock<weir_ydb::Services>,
    web: OnceLock<axum::Router>,
    site: Site,
    pub nodes: Option<Arc<Nodes>>,
    room: Arc<Semaphore>,
    pub open: TaskTracker,
}

impl Connections {
    pub fn new(gate: Arc<Gate>, lifecycle: Arc<Lifecycle>, site: Site, nodes: Option<Arc<Nodes>>) -> Arc<Self> {
        let (cli, room) = (CliService::new(gate.clone(), lifecycle.clone()), Semaphore::new(gate.limits.connections));
        let (ydb, web, open) = Default::default();
        Arc::new(Self { gate, lifecycle, cli, ydb, web, site, nodes, room: room.into(), open })
    }

    pub fn accept_local(self: &Arc<Self>, socket: std::os::unix::net::UnixListener) -> Result<()> {
        socket.set_nonblocking(true)?;
        let (socket, this) = (UnixListener::from_std(socket)?, self.clone());
        self.open.spawn(async move {
            while let Some((stream, _)) = next(&this.gate.draining, || socket.accept()).await {
                this.open.spawn(this.clone().serve_grpc(stream, Peer::Local));
            }
        });
        Ok(())
    }

    pub fn accept(self: &Arc<Self>, listener: Listener) -> Result<()> {
        listener.socket.set_nonblocking(true)?;
        let (socket, this) = (TcpListener::from_std(listener.socket)?, self.clone());
        let (protocol, tls) = (listener.protocol, listener.tls.map(TlsAcceptor::from));
        self.open.spawn(async move {
            while let Some((stream, _)) = next(this.ending(protocol), || socket.accept()).await {
                // One too many is closed at once. Gone unanswered, its client tries again later.
                if let Ok(permit) = this.room.clone().try_acquire_owned() {
                    this.open.spawn(this.clone().greet(stream, protocol, tls.clone()).map(|_| drop(permit)));
                }
            }
        });
        Ok(())
    }

    fn nodes_of(&self, protocol: Protocol) -> Option<&Arc<Nodes>> {
        self.nodes.as_ref().filter(|_| protocol == Protocol::Grpc)
    }

    /// Statements that are running may have yet to connect to this node.
    fn ending(&self, protocol: Protocol) -> &CancellationToken {
        self.nodes_of(protocol).map_or(&self.gate.draining, |nodes| &nodes.closing)
    }

    async fn greet(self: Arc<Self>, stream: TcpStream, protocol: Protocol, tls: Option<TlsAcceptor>) -> io::Result<()> {
        stream.set_nodelay(true)?;
        let address = stream.peer_addr()?.ip();
        let (nodes, ending) = (self.nodes_of(protocol), self.ending(protocol));
        let Some(tls) = tls else {
            match nodes {
                Some(nodes) if in_time(ending, first_byte(&stream)).await? == weir_cluster::FIRST_BYTE => {
                    let binding = Links::plain_binding(stream.local_addr()?);
                    nodes.serve(stream, Ok(binding), address).await;
                }
                _ => {
                    self.serve(stream, protocol, Peer::Network { address, is_secure: false, certificate_name: None })
                        .await
                }
            }
            return Ok(());
        };
        let stream = in_time(ending, tls.accept(stream)).await?;
        if let Some(nodes) = nodes.filter(|_| stream.get_ref().1.alpn_protocol() == Some(weir_cluster::tls::PROTOCOL)) {
            let binding = weir_cluster::tls::binding(stream.get_ref().1);
            nodes.serve(stream, binding, address).await;
            return Ok(());
        }
        let certificate = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
        let certificate_name = certificate.and_then(weir_auth::tls::common_name).map(Into::into);
        self.serve(stream, protocol, Peer::Network { address, is_secure: true, certificate_name }).await;
        Ok(())
    }

    async fn serve(self: Arc<Self>, stream: impl Stream, protocol: Protocol, peer: Peer) {
        match protocol {
            _ if self.gate.draining.is_cancelled() => {}
            Protocol::Grpc => self.serve_grpc(stream, peer).await,
            Protocol::Http => {
                let router = self.web.get_or_init(|| weir_web::router(self.gate.clone(), self.open.clone()));
                self.site.serve(stream, peer, router, &self.gate.draining).await;
            }
        }
    }

    async fn serve_grpc(self: Arc<Self>, stream: impl Stream, peer: Peer) {
        let (limits, is_local) = (self.gate.limits, matches!(peer, Peer::Local));
        let mut builder = http2::Builder::new(Eagerly);
        // Each session of an SDK holds a stream open.
        let streams = limits.sessions + limits.requests;
        builder
            .initial_stream_window_size(WINDOW_BYTES)
            .initial_connection_window_size(WINDOWS_PER_CONNECTION * WINDOW_BYTES)
            .max_frame_size(PIECE_BYTES as u32)
            .max_concurrent_streams(u32::try_from(streams).ok())
            .max_pending_accept_reset_streams(streams)
            .auto_date_header(false);
        // A local client may be suspended for any time, and the system says when it is gone.
        if !is_local {
            builder.timer(TokioTimer::new()).keep_alive_interval(PING_INTERVAL).keep_alive_timeout(2 * PING_INTERVAL);
        }
        // Set by the first request. A background server stays for as long as an SDK is connected.
        let in_use = Arc::new(OnceLock::new());
        let route = service_fn({
            let (this, in_use) = (self.clone(), in_use.clone());
            move |mut request: Request<Incoming>| {
                let is_command = request.uri().path() == RUN_PATH;
                in_use.get_or_init(|| (is_local && !is_command).then(|| this.lifecycle.keep_alive()));
                let answer = match request.uri().path() {
                    path if !(is_local && path == RUN_PATH)
                        && let Err(refusal) = this.gate.engine.require_primary() =>
                    {
                        std::future::ready(tonic::Status::invalid_argument(refusal.message).into_http()).boxed()
                    }
                    RUN_PATH => std::future::ready(this.cli.call(request, &peer)).boxed(),
                    LOGIN_PATH => login_service::log_in(this.gate.clone(), peer.clone(), request).boxed(),
                    EXCHANGE_PATH => login_service::exchange(this.gate.clone(), peer.clone(), request).boxed(),
                    _ => {
                        request.extensions_mut().insert(peer.clone());
                        this.ydb.get_or_init(|| weir_ydb::Services::new(this.gate.clone())).call(request)
                    }
                };
                answer.map(Ok::<_, Infallible>)
            }
        });
        let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), route));
        let silence = async {
            tokio::time::sleep(GREETING_TIME).await;
            if is_local || in_use.get().is_some() {
                std::future::pending().await
            }
        };
        // A client's failure is the client's to report.
        tokio::select! {
            _ = &mut connection => return,
            () = silence => return,
            () = self.gate.draining.cancelled() => {}
        }
        // A local client that has been greeted must hear that nothing ran, so that it starts the next server.
        if !is_local || matches!(in_use.get(), Some(Some(_))) {
            connection.as_mut().graceful_shutdown();
        }
        let _ = connection.await;
    }
}

async fn next<T, Accepted>(ending: &CancellationToken, accept: impl Fn() -> Accepted) -> Option<T>
where
    Accepted: Future<Output = io::Result<T>>,
{
    loop {
        match ending.run_until_cancelled(accept()).await? {
            Ok(accepted) => return Some(accepted),
            Err(error) => tracing::warn!("cannot accept a connection: {error}"),
        }
        tokio::time::sleep(ACCEPT_PAUSE).await;
    }
}

async fn in_time<T>(ending: &CancellationToken, step: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    let done = tokio::time::timeout(GREETING_TIME, ending.run_until_cancelled(step)).await?;
    done.ok_or(io::ErrorKind::ConnectionAborted)?
}

async fn first_byte(stream: &TcpStream) -> io::Result<u8> {
    let mut first = [0];
    stream.peek(&mut first).await.map(|_| first[0])
}

/// Takes a request as far as it will go on its connection's own task. Most small ones end there, and need no other.
#[derive(Clone)]
struct Eagerly;

impl<Work: Future<Output = ()> + Send + 'static> Executor<Work> for Eagerly {
    fn execute(&self, work: Work) {
        // The task that takes it over polls it again, and so has every later wake-up.
        let mut work = Box::pin(work);
        if work.as_mut().now_or_never().is_none() {
            tokio::spawn(work);
        }
    }
}
