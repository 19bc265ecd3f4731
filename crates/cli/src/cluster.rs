//! `weir cluster`, and the flags that make `weir serve` a node.

use crate::args::one_of;
use crate::database::Database;
use crate::failure::Failure;
use crate::query::{Pipes, output};
use bytesize::ByteSize;
use std::path::PathBuf;
use weir_formats::OutputFormat;
use weir_server::nodes::{Address, NodeSettings};
use weir_server::protocol::{Command, Query};

/// Plans go between nodes in a form that any change to the source may alter.
const VERSION: &str = env!("WEIR_SOURCE_VERSION");
const MAX_NAME_BYTES: usize = 64;
const DEFAULT_MIN_SHARED: ByteSize = ByteSize::mib(64);
/// What is about clients or about the database, of which a worker has neither.
const PRIMARY_FLAGS: [&str; 16] = [
    "http",
    "client_ca",
    "anonymous",
    "allow_host",
    "allow_origin",
    "token_lifetime",
    "max_sessions",
    "max_requests",
    "max_message_size",
    "max_query_time",
    "max_query_memory",
    "max_idle_transaction",
    "max_idle_session",
    "max_login_attempts",
    "segments",
    "distribute_above",
];

const STATUS: &str = "
    SELECT Name AS name, Role AS role, State AS state, Address AS address, CpuThreads AS cores,
        ShareSegments AS segments, ShareBytes AS share_bytes, HeldBytes AS held_bytes
    FROM `.sys/nodes`";

#[derive(clap::Args)]
#[command(next_help_heading = "Cluster")]
pub struct NodeFlags {
    /// Be a node of a cluster. Every node is given the same secret, of 16 bytes or more, in this file
    #[arg(long, value_name = "FILE", requires = "grpc")]
    cluster_key_file: Option<PathBuf>,
    /// Be a worker of the primary at grpc://HOST:PORT, or with TLS at grpcs://HOST:PORT
    #[arg(long, value_name = "URL", requires = "cluster_key_file", conflicts_with_all = PRIMARY_FLAGS)]
    join: Option<Address>,
    /// What `${nodeName}` stands for here [default: `local` on the primary, the host's name on a worker]
    #[arg(long, value_name = "NAME", value_parser = name, requires = "cluster_key_file")]
    node_name: Option<String>,
    /// Where the other nodes find this worker [default: where it listens]
    #[arg(long, value_name = "HOST:PORT", value_parser = authority, requires = "join")]
    advertise: Option<String>,
    /// Share a query out if one of its scans decodes this much [default: 64MiB]
    #[arg(long, value_name = "SIZE", requires = "cluster_key_file")]
    distribute_above: Option<ByteSize>,
}

impl NodeFlags {
    pub fn settings(self) -> Option<NodeSettings> {
        Some(NodeSettings {
            key_file: self.cluster_key_file?,
            version: VERSION,
            name: self.node_name,
            primary: self.join,
            advertised: self.advertise,
            min_shared_bytes: self.distribute_above.unwrap_or(DEFAULT_MIN_SHARED).as_u64(),
        })
    }
}

/// It goes into paths and commands as it is.
fn name(text: &str) -> Result<String, String> {
    let is_plain = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
    (is_plain && text.len() <= MAX_NAME_BYTES && text.starts_with(char::is_alphanumeric))
        .then(|| text.into())
        .ok_or_else(|| {
            format!("give up to {MAX_NAME_BYTES} letters, digits and `-_.`, starting with a letter or digit")
        })
}

fn authority(text: &str) -> Result<String, &'static str> {
    Ok(format!("grpc://{text}").parse::<Address>().map_err(|_| "give HOST:PORT")?.authority)
}

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Cluster {
    /// List the nodes, with the share of the segments that each holds
    #[command(after_help = "Example:\n  weir cluster status --format json-unicode")]
    Status {
        /// How to print the list
        #[arg(long, default_value = "pretty", value_parser = one_of(&OutputFormat::NAMED))]
        format: OutputFormat,
    },
}

impl Cluster {
    pub fn run(self, database: &Database) -> Result<(), Failure> {
        let Self::Status { format } = self;
        let (keys, options, parameters) = Default::default();
        let query = Query { text: STATUS.into(), keys, options, parameters, input: None, output: output(format)? };
        database.run(&Command::Query(Box::new(query)), &mut Pipes::default()).map(drop)
    }
}
