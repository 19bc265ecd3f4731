//! `weir serve`: its flags, and the file that can hold them.

use crate::args::{Args, Command};
use crate::database::Local;
use crate::failure::Failure;
use bytesize::ByteSize;
use clap::Parser;
use serde_json::Value;
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::net::{SocketAddr, ToSocketAddrs};
use std::num::{NonZeroU32, NonZeroUsize};
use std::path::{Path, PathBuf};
use std::time::Duration;
use weir_server::Role;
use weir_server::network::{Allowances, Limits, Network, Tls};

/// In a configuration file, these count from the file's own directory.
const PATH_FLAGS: [&str; 6] = ["data", "cluster-key-file", "tls-cert", "tls-key", "client-ca", "allow-path"];
const MIN_QUERY_MEMORY: ByteSize = ByteSize::mib(16);
const MESSAGE_SIZES: [ByteSize; 2] = [ByteSize::mib(1), ByteSize::gib(1)];
const MAX_COUNT: usize = 1_000_000;

#[derive(clap::Args)]
pub struct Serve {
    #[arg(long, hide = true)]
    background: bool,
    /// A YAML file of these flags, without their dashes. The command line wins
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Listen for YDB's clients and for `weir -e`, on [HOST:]PORT. The host is loopback unless given
    #[arg(long, value_name = "ADDRESS", value_parser = address, help_heading = "Network")]
    grpc: Option<SocketAddr>,
    /// Serve the console, WebSocket clients, /metrics and /health, on [HOST:]PORT
    #[arg(long, value_name = "ADDRESS", value_parser = address, help_heading = "Network")]
    http: Option<SocketAddr>,
    /// The server's certificate chain, in PEM. Any address but loopback needs one
    #[arg(long, value_name = "FILE", requires = "tls_key", help_heading = "Network")]
    tls_cert: Option<PathBuf>,
    /// The private key of that certificate
    #[arg(long, value_name = "FILE", requires = "tls_cert", help_heading = "Network")]
    tls_key: Option<PathBuf>,
    /// A client certificate that this authority has signed logs in the user whom its common name names
    #[arg(long, value_name = "FILE", requires = "tls_cert", help_heading = "Access")]
    client_ca: Option<PathBuf>,
    /// Give callers who have not logged in every right on data and schema. For loopback only
    #[arg(long, help_heading = "Access")]
    anonymous: bool,
    /// Let network callers read and write under this directory or s3://bucket/prefix. It may repeat
    #[arg(long, value_name = "PREFIX", help_heading = "Access")]
    allow_path: Vec<String>,
    /// Let administrators who have logged in export into commands
    #[arg(long, help_heading = "Access")]
    allow_commands: bool,
    /// Answer HTTP requests for this host name too. It may repeat
    #[arg(long, value_name = "NAME", help_heading = "Access")]
    allow_host: Vec<String>,
    /// Let pages of this site, such as https://app.example, open WebSockets. It may repeat
    #[arg(long, value_name = "ORIGIN", value_parser = origin, help_heading = "Access")]
    allow_origin: Vec<String>,
    /// How long the token from a login lasts [default: 12h]
    #[arg(long, value_name = "TIME", value_parser = time, help_heading = "Access")]
    token_lifetime: Option<Duration>,
    /// Sessions of SDKs, topic streams and WebSockets, each [default: 1000]
    #[arg(long, value_name = "COUNT", value_parser = count, help_heading = "Limits")]
    max_sessions: Option<usize>,
    /// Requests that run at once [default: 1000]
    #[arg(long, value_name = "COUNT", value_parser = count, help_heading = "Limits")]
    max_requests: Option<usize>,
    /// Open connections [default: 4000]
    #[arg(long, value_name = "COUNT", value_parser = count, help_heading = "Limits")]
    max_connections: Option<usize>,
    /// One message from a client [default: 64MiB]
    #[arg(long, value_name = "SIZE", help_heading = "Limits")]
    max_message_size: Option<ByteSize>,
    /// One query's time [default: 2h]
    #[arg(long, value_name = "TIME", value_parser = time, help_heading = "Limits")]
    max_query_time: Option<Duration>,
    /// The memory of one query's sorts, joins and groups [default: whatever --memory-limit leaves]
    #[arg(long, value_name = "SIZE", help_heading = "Limits")]
    max_query_memory: Option<ByteSize>,
    /// How long a transaction may wait for its next request [default: 5m]
    #[arg(long, value_name = "TIME", value_parser = time, help_heading = "Limits")]
    max_idle_transaction: Option<Duration>,
    /// How long a session may go unused, unless its client holds it open [default: 10m]
    #[arg(long, value_name = "TIME", value_parser = time, help_heading = "Limits")]
    max_idle_session: Option<Duration>,
    /// Failed logins a minute, for one user from one address [default: 5]
    #[arg(long, value_name = "COUNT", help_heading = "Limits")]
    max_login_attempts: Option<NonZeroU32>,
    /// How long running requests may go on after SIGTERM
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = humantime::parse_duration, help_heading = "Limits")]
    drain_time: Duration,
    /// Keep the tables' segments under this prefix, moving them there if need be. The database remembers it
    #[arg(long, value_name = "s3://BUCKET/PREFIX", help_heading = "Storage")]
    segments: Option<String>,
    /// The disk space for copies of segments, from a bucket or on a worker [default: half of what is free]
    #[arg(long, value_name = "SIZE", help_heading = "Storage")]
    segment_cache: Option<ByteSize>,
    #[command(flatten)]
    node: crate::cluster::NodeFlags,
    #[command(flatten)]
    log: crate::logging::LogFlags,
}

/// Parses the command line, with the flags of a server's configuration file added.
pub fn parse_with_config() -> Result<Args, Failure> {
    let typed: Vec<_> = std::env::args_os().collect();
    let args = Args::try_parse_from(&typed).map_err(Failure::Arguments)?;
    let Some(Command::Serve(serve)) = &args.command else { return Ok(args) };
    let Some(path) = &serve.config else { return Ok(args) };
    let within = |cause: &str| Failure::Misuse(format!("{}: {}", path.display(), cause.trim_start_matches("error: ")));
    let added = flags_in(path, &typed).map_err(|cause| within(&cause))?;
    Args::try_parse_from(typed.iter().chain(&added))
        .map_err(|error| within(error.to_string().split("\n\nUsage").next().unwrap_or_default()))
}

/// Those that were not typed.
fn flags_in(path: &Path, typed: &[OsString]) -> Result<Vec<OsString>, String> {
    let text = std::fs::read_to_string(path).map_err(|cause| cause.to_string())?;
    let settings: Option<BTreeMap<String, Value>> = serde_saphyr::from_str(&text).map_err(|cause| cause.to_string())?;
    let mut flags = Vec::new();
    for (name, value) in settings.unwrap_or_default() {
        let name = name.to_lowercase().replace('_', "-");
        let flag = format!("--{name}");
        if name == "config" {
            return Err("one file cannot name another".into());
        } else if typed.iter().any(|own| own.to_string_lossy().split('=').next() == Some(&flag)) {
            continue;
        }
        for value in if let Value::Array(values) = value { values } else { vec![value] } {
            let mut given = OsString::from(format!("{flag}="));
            match value {
                Value::Bool(false) | Value::Null => continue,
                Value::Bool(true) => given = flag.clone().into(),
                Value::String(text) if PATH_FLAGS.contains(&&*name) && !text.contains("://") => {
                    given.push(path.with_file_name("").join(text));
                }
                Value::String(text) => given.push(text),
                Value::Number(number) => given.push(number.to_string()),
                _ => return Err(format!("`{name}` takes a value or a list of values, as its flag does")),
            }
            flags.push(given);
        }
    }
    Ok(flags)
}

impl Serve {
    pub fn run(self, database: &Local) -> Result<(), Failure> {
        let role = if self.background { Role::Background } else { Role::Foreground };
        let network = Network {
            limits: self.limits()?,
            allowances: Allowances::new(&self.allow_path, self.allow_commands)?,
            tls: self.tls_cert.zip(self.tls_key).map(|(certificate, key)| Tls {
                certificate,
                key,
                client_ca: self.client_ca,
            }),
            grpc: self.grpc,
            http: self.http,
            allows_anonymous: self.anonymous,
            hosts: self.allow_host,
            origins: self.allow_origin,
            drain_time: if self.background { Duration::ZERO } else { self.drain_time },
            node: self.node.settings(),
            segments: self.segments,
            segment_cache_bytes: self.segment_cache.map(|size| size.as_u64()),
        };
        self.log.start();
        database.serve(role, network)
    }

    fn limits(&self) -> Result<Limits, Failure> {
        let [least, most] = MESSAGE_SIZES;
        if self.max_message_size.is_some_and(|size| size < least || size > most) {
            return Err(Failure::Misuse(format!("--max-message-size must be from {least} to {most}")));
        } else if self.max_query_memory.is_some_and(|size| size < MIN_QUERY_MEMORY) {
            return Err(Failure::Misuse(format!("--max-query-memory must be at least {MIN_QUERY_MEMORY}")));
        }
        let (usual, bytes) = (Limits::default(), |size: ByteSize| size.as_u64() as usize);
        Ok(Limits {
            sessions: self.max_sessions.unwrap_or(usual.sessions),
            requests: self.max_requests.unwrap_or(usual.requests),
            connections: self.max_connections.unwrap_or(usual.connections),
            message_bytes: self.max_message_size.map_or(usual.message_bytes, bytes),
            query_time: self.max_query_time.unwrap_or(usual.query_time),
            query_memory_bytes: self.max_query_memory.map(bytes),
            idle_transaction: self.max_idle_transaction.unwrap_or(usual.idle_transaction),
            idle_session: self.max_idle_session.unwrap_or(usual.idle_session),
            login_attempts: self.max_login_attempts.map_or(usual.login_attempts, NonZeroU32::get),
            token_lifetime: self.token_lifetime.unwrap_or(usual.token_lifetime),
        })
    }
}

fn address(text: &str) -> Result<SocketAddr, String> {
    let port = text.trim_start_matches(':').parse::<u16>();
    let found = port.map_or_else(|_| text.to_socket_addrs(), |port| ("127.0.0.1", port).to_socket_addrs());
    let first = found.map(|found| found.min_by_key(SocketAddr::is_ipv6));
    first.ok().flatten().ok_or_else(|| "give a port or HOST:PORT, such as 2136 or 0.0.0.0:2135".into())
}

fn origin(text: &str) -> Result<String, String> {
    match text.trim_end_matches('/').split_once("://") {
        Some((scheme, host)) if !host.is_empty() && !host.contains(['/', '*']) => Ok(format!("{scheme}://{host}")),
        _ => Err("give one site as SCHEME://HOST[:PORT], such as http://localhost:5173".into()),
    }
}

fn count(text: &str) -> Result<usize, String> {
    let count = text.parse().map(NonZeroUsize::get).ok().filter(|&count| count <= MAX_COUNT);
    count.ok_or_else(|| format!("give a number from 1 to {MAX_COUNT}"))
}

pub fn time(text: &str) -> Result<Duration, String> {
    const MAX: Duration = Duration::from_secs(366 * 24 * 3600);
    let time = humantime::parse_duration(text).map_err(|cause| cause.to_string())?;
    if (Duration::from_secs(1)..=MAX).contains(&time) { Ok(time) } else { Err("give from 1s to 1year".into()) }
}
