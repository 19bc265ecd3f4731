//! What `weir serve` opens to the network, and the rules that keep its defaults safe.

use crate::nodes::{Address, NodeSettings};
use rustls::ServerConfig;
use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use weir_auth::tls::{self, Identity};
pub use weir_engine::{Allowances, Limits};
use weir_types::{Error, Result, bail};

#[derive(Default)]
pub struct Network {
    pub grpc: Option<SocketAddr>,
    pub http: Option<SocketAddr>,
    pub tls: Option<Tls>,
    pub allows_anonymous: bool,
    pub allowances: Allowances,
    /// Names that HTTP requests may use, besides addresses, `localhost` and those of the certificate.
    pub hosts: Vec<String>,
    /// Sites whose pages may call, besides the server's own.
    pub origins: Vec<String>,
    pub limits: Limits,
    /// How long running work may go on after SIGTERM.
    pub drain_time: Duration,
    pub node: Option<NodeSettings>,
    /// The prefix in a bucket that is to hold the segments.
    pub segments: Option<String>,
    /// The disk space for copies of segments, from a bucket or from the primary.
    pub segment_cache_bytes: Option<u64>,
}

pub struct Tls {
    pub certificate: PathBuf,
    pub key: PathBuf,
    /// Signs the certificates that log clients in.
    pub client_ca: Option<PathBuf>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Protocol {
    Grpc,
    Http,
}

pub(crate) struct Listener {
    pub protocol: Protocol,
    pub socket: TcpListener,
    pub tls: Option<Arc<ServerConfig>>,
}

impl Network {
    pub(crate) fn bind(&self) -> Result<Vec<Listener>> {
        let read = |own: &Tls| {
            tls::for_server(Identity { certificate: &own.certificate, key: &own.key }, own.client_ca.as_deref())
        };
        let (mut tls, mut listeners) = (self.tls.as_ref().map(read).transpose()?, Vec::new());
        if let Some(primary) = self.primary().filter(|_| tls.is_none())
            && (primary.is_secure || self.grpc.is_some_and(|address| !is_loopback(address)))
        {
            tls = Some(weir_cluster::tls::for_worker()?);
        }
        for (protocol, address, alpn) in [(Protocol::Grpc, self.grpc, "h2"), (Protocol::Http, self.http, "http/1.1")] {
            let Some(address) = address else { continue };
            if !is_loopback(address) {
                if self.allows_anonymous {
                    bail!(BadRequest, "--anonymous is only for loopback addresses, and others can reach {address}");
                } else if tls.is_none() {
                    bail!(BadRequest, "others can reach {address}, so it needs TLS: add --tls-cert and --tls-key");
                }
            }
            let socket = TcpListener::bind(address);
            let socket = socket.map_err(|cause| Error::io(format_args!("cannot listen on {address}"), cause))?;
            let tls = tls.clone().map(|mut tls| {
                let for_nodes =
                    (protocol == Protocol::Grpc && self.node.is_some()).then_some(weir_cluster::tls::PROTOCOL);
                tls.alpn_protocols = for_nodes.into_iter().chain([alpn.as_bytes()]).map(Vec::from).collect();
                Arc::new(tls)
            });
            listeners.push(Listener { protocol, socket, tls });
        }
        Ok(listeners)
    }

    /// Only a worker has one.
    pub(crate) fn primary(&self) -> Option<&Address> {
        self.node.as_ref()?.primary.as_ref()
    }
}

fn is_loopback(address: SocketAddr) -> bool {
    address.ip().to_canonical().is_loopback()
}

impl Listener {
    pub fn url(&self) -> Result<String> {
        let scheme = if self.protocol == Protocol::Grpc { "grpc" } else { "http" };
        Ok(format!("{scheme}{}://{}", if self.tls.is_some() { "s" } else { "" }, self.socket.local_addr()?))
    }
}
