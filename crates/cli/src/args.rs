//! The tree of commands, and the flags that come before any of them.

use crate::config::{Config, Connection, ConnectionFlags, Location};
use crate::failure::Failure;
use crate::table_read::TableRead;
use crate::{access, dump, export, import, query, scheme, topic};
use bytesize::ByteSize;
use clap::{Parser, Subcommand};
use std::path::PathBuf;
use std::time::Duration;

const EXAMPLES: &str = "Examples:
  weir import file csv -p trips --create --header trips.csv
  weir sql -s 'select count(*) from trips'";

/// Moves data in, through and out of a database. With no command, it opens a shell
#[derive(Parser)]
#[command(name = "weir", version, max_term_width = 110, after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    pub global: Global,
    #[command(subcommand)]
    pub command: Option<Command>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Database")]
pub struct Global {
    /// The directory of the local database [default: `weir` in the user's data directory]
    #[arg(long, global = true, env = "WEIR_DATA", value_name = "DIR")]
    pub data: Option<PathBuf>,
    /// How much memory the server may use, such as 512MiB [default: half of the machine's]
    #[arg(long, global = true, env = "WEIR_MEMORY_LIMIT", value_name = "SIZE")]
    pub memory_limit: Option<ByteSize>,
    /// How long an idle background server stays [default: 5m]
    #[arg(long, global = true, env = "WEIR_IDLE_EXIT", value_name = "TIME", value_parser = humantime::parse_duration)]
    pub idle_exit: Option<Duration>,
    /// Take connection settings from this profile instead of the active one
    #[arg(short, long, value_name = "NAME")]
    profile: Option<String>,
    /// Where profiles are kept [default: weir/config.yaml in the user's configuration directory]
    #[arg(long, value_name = "FILE")]
    pub profile_file: Option<PathBuf>,
    /// Answer yes to every question
    #[arg(short = 'y', long)]
    pub assume_yes: bool,
    /// Make `config info` say where each setting comes from
    #[arg(short, long, action = clap::ArgAction::Count)]
    pub verbose: u8,
    /// Weir always talks to the one server that it is given
    #[arg(long, hide = true)]
    no_discovery: bool,
    #[command(flatten)]
    flags: ConnectionFlags,
}

impl Global {
    pub fn names_endpoint(&self) -> bool {
        self.flags.endpoint.is_some()
    }

    pub fn connection(&self) -> Result<Connection, Failure> {
        Connection::gather(&self.flags, self.profile.as_deref(), &Location::new(self.profile_file.as_deref()).read()?)
    }
}

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Run a script of YQL statements as one transaction
    #[command(after_help = "Example:\n  weir sql -s 'select city, count(*) as n from trips group by city'")]
    Sql(query::Script),
    /// Run a script with the defaults of YDB's older services
    #[command(after_help = "Example:\n  weir yql -f report.sql --format csv")]
    Yql(query::Script),
    /// Another name for `yql`
    #[command(subcommand)]
    Scripting(Scripting),
    /// Query, read or drop a table
    #[command(subcommand)]
    Table(Table),
    /// List and describe tables, topics and transfers
    #[command(subcommand)]
    Scheme(scheme::Scheme),
    /// Find a text in every table and topic
    #[command(after_help = "Example:\n  weir search 5550142 --limit 10")]
    Search(crate::search::Search),
    /// Write and read messages, and manage topics and consumers
    #[command(subcommand)]
    Topic(Box<topic::Topic>),
    /// Wait for a transfer; SQL creates, alters and drops one
    #[command(subcommand)]
    Transfer(topic::Transfer),
    /// Load files into a table
    #[command(subcommand)]
    Import(import::Import),
    /// Write a table or a query to files
    #[command(subcommand)]
    Export(export::Export),
    /// Dump, restore or compact the database; derive a table; make sample rows
    #[command(subcommand)]
    Tools(Tools),
    /// Manage users, and their keys and tokens
    #[command(subcommand)]
    User(access::User),
    /// Get a token from a server
    #[command(subcommand)]
    Auth(access::Auth),
    /// Ask a server who you are, and where it is
    #[command(subcommand)]
    Discovery(access::Discovery),
    /// Generate load over YDB's protocol, and measure it
    #[command(subcommand)]
    Workload(crate::workload::Workload),
    /// Manage connection profiles
    #[command(subcommand)]
    Config(Config),
    /// Open the console of the local database in a browser
    #[command(after_help = "Examples:\n  weir ui\n  weir ui --no-open --port 8765")]
    Ui(crate::ui::Ui),
    /// Show the database's place, size and work; exit 1 if a transfer has failed
    #[command(after_help = "Examples:\n  weir status\n  weir status --format json")]
    Status(crate::status::ShowStatus),
    /// Read every stored file, list what is damaged, and save the rest; exit 1 if there is damage
    #[command(after_help = "Examples:\n  weir check\n  weir check --save rescued")]
    Check(crate::check::Check),
    /// List and cancel running queries
    #[command(subcommand)]
    Query(crate::running::Running),
    /// Show the nodes of a cluster
    #[command(subcommand)]
    Cluster(crate::cluster::Cluster),
    /// Run the server in the foreground, taking over from a background one
    #[command(after_help = "Example:\n  weir serve --data ./db --grpc 2136 --anonymous")]
    Serve(Box<crate::serve::Serve>),
    /// Stop the server, cancelling running commands, and wait until its directory is free
    #[command(after_help = "Example:\n  weir stop --data ./db")]
    Stop,
    /// Print the script that completes commands and flags in a shell
    #[command(after_help = "Example:\n  weir completion bash > ~/.local/share/bash-completion/completions/weir")]
    Completion(crate::manual::Completion),
    /// Write the man pages to a directory
    #[command(after_help = "Example:\n  weir man -o ~/.local/share/man/man1")]
    Man(crate::manual::ManPages),
    /// Print the version
    #[command(after_help = "Example:\n  weir version --semantic")]
    Version {
        /// Print only the number
        #[arg(long)]
        semantic: bool,
        /// Weir never looks for a newer version, and says so
        #[arg(long, alias = "enable-checks", hide = true)]
        check: bool,
        #[arg(long, hide = true)]
        disable_checks: bool,
    },
}

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Scripting {
    /// Run a script with the defaults of YDB's older services
    #[command(after_help = "Example:\n  weir scripting yql -f report.sql")]
    Yql(query::Script),
}

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Table {
    /// Run queries
    #[command(subcommand)]
    Query(Box<TableQuery>),
    /// Print a table's rows, or a range of them
    #[command(after_help = "Example:\n  weir table read trips --from '[100]' --limit 10")]
    Read(TableRead),
    /// Drop a table
    #[command(after_help = "Example:\n  weir table drop trips")]
    Drop {
        /// The table
        path: String,
    },
}

#[derive(Subcommand)]
#[command(defer = true)]
pub enum TableQuery {
    /// Run a query
    #[command(visible_alias = "exec")]
    #[command(
        after_help = "Example:\n  weir table query execute -t scan --format json-unicode -q 'select * from trips'"
    )]
    Execute(query::TableQuery),
    /// Print the plan of a query
    #[command(after_help = "Example:\n  weir table query explain -q 'select * from trips where id = 7'")]
    Explain(query::Explain),
}

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Tools {
    /// Print the CREATE TABLE statement that fits a file
    #[command(after_help = "Example:\n  weir tools infer csv -p trips trips.csv")]
    Infer(Box<import::Infer>),
    /// Add seeded, realistic sample rows to a table
    #[command(after_help = "Example:\n  weir tools generate -p customers --rows 1000000")]
    Generate(import::generate::Generate),
    /// Rewrite the store, so that no file holds a row that was deleted or replaced
    #[command(after_help = "Example:\n  weir tools compact")]
    Compact,
    /// Write one snapshot of the database, or of a part of it, to a directory
    #[command(after_help = "Example:\n  weir tools dump -o backup")]
    Dump(dump::Dump),
    /// Load a dump: all of it, or nothing
    #[command(after_help = "Example:\n  weir tools restore -p . -i backup")]
    Restore(dump::Restore),
}

/// A time such as `5s`; a bare number counts milliseconds, as in YDB.
pub fn milliseconds_or_duration(text: &str) -> Result<Duration, humantime::DurationError> {
    text.parse().map(Duration::from_millis).or_else(|_| humantime::parse_duration(text))
}

/// A parser for a flag whose values are these names.
pub fn one_of<T: Copy + Send + Sync + 'static>(
    named: &'static [(&'static str, T)],
) -> impl clap::builder::TypedValueParser<Value = T> {
    use clap::builder::{PossibleValuesParser, TypedValueParser};
    PossibleValuesParser::new(named.iter().map(|(name, _)| name))
        .map(|given| named.iter().find(|(name, _)| *name == given).expect("clap has checked the name").1)
}
