//! Serves HTTP connections, and keeps other sites' pages away from them.
//!
//! A browser names the page in `Origin`. A page whose own name has been pointed at this machine would pass that
//! test, so `Host` must be a name that is known to be the server's.

use crate::network::Network;
use axum::response::IntoResponse;
use http::header::{HOST, ORIGIN};
use http::uri::Authority;
use http::{Request, StatusCode};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use std::net::IpAddr;
use std::pin::pin;
use std::time::Duration;
use tokio_util::sync::CancellationToken;
use tower::ServiceExt;
use weir_auth::Stream;
use weir_auth::tls::Certificate;
use weir_engine::Peer;
use weir_types::{Result, bail};

/// How long a connection may take to send a request's headers.
const HEADER_TIME: Duration = Duration::from_secs(30);

pub struct Site {
    hosts: Vec<String>,
    origins: Vec<String>,
    certificate: Option<Certificate>,
}

impl Site {
    pub fn of(network: &Network) -> Result<Self> {
        let certificate = network.tls.as_ref().map(|tls| Certificate::read(&tls.certificate)).transpose()?;
        let hosts = network.hosts.iter().map(String::as_str).chain(["localhost"]).map(Into::into).collect();
        Ok(Self { hosts, origins: network.origins.clone(), certificate })
    }

    /// After `ending`, it answers only the request that it has begun.
    pub async fn serve(&self, stream: impl Stream, peer: Peer, router: &axum::Router, ending: &CancellationToken) {
        let route = service_fn(|mut request: Request<Incoming>| {
            request.extensions_mut().insert(peer.clone());
            let answer = self.check(request.headers()).map(|()| router.clone().oneshot(request));
            async move {
                match answer {
                    Ok(answer) => answer.await,
                    Err(refusal) => Ok((StatusCode::FORBIDDEN, refusal.message + "\n").into_response()),
                }
            }
        });
        let mut builder = http1::Builder::new();
        builder.timer(TokioTimer::new()).header_read_timeout(HEADER_TIME);
        let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), route).with_upgrades());
        if ending.run_until_cancelled(&mut connection).await.is_none() {
            connection.as_mut().graceful_shutdown();
            let _ = connection.await;
        }
    }

    fn check(&self, headers: &http::HeaderMap) -> Result<()> {
        let authority = headers.get(HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
        let Some(authority) = authority.filter(|authority| self.is_own(authority.host())) else {
            bail!(Unauthorized, "the server does not know itself by this Host; --allow-host adds a name");
        };
        // A proxy in front may be the one that speaks TLS.
        let own = ["http", "https"].map(|scheme| format!("{scheme}://{authority}"));
        let is_known =
            |origin: &[u8]| own.iter().chain(&self.origins).any(|known| known.as_bytes().eq_ignore_ascii_case(origin));
        if !headers.get_all(ORIGIN).iter().all(|origin| is_known(origin.as_bytes())) {
            bail!(Unauthorized, "pages of this Origin may not call the server; --allow-origin adds one");
        }
        Ok(())
    }

    fn is_own(&self, host: &str) -> bool {
        host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
            || self.hosts.iter().any(|known| known.eq_ignore_ascii_case(host))
            || self.certificate.as_ref().is_some_and(|certificate| certificate.is_for(host))
    }
}
