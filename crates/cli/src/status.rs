//! `status`: where the database is, how large, and what it is doing.

use crate::database::Database;
use crate::failure::{Failure, unexpected};
use crate::pretty::{boxed, printable, size};
use crate::running::{self, operate, span, timestamp};
use crate::scheme::Format;
use crate::streams::print;
use serde_json::{Value, json};
use std::fmt::Write;
use weir_server::operations::{LocalStatus, OperationCommand, OperationOutcome, Overview, Status, local_status};
use weir_server::protocol::TransferState;
use weir_types::error;

#[derive(clap::Args)]
pub struct ShowStatus {
    /// `json` is one object, for scripts
    #[arg(long, default_value = "pretty")]
    format: Format,
}

/// What was found, locally or at an endpoint.
struct Findings {
    endpoint: Option<String>,
    directory: Option<String>,
    /// `None` unless it is a file.
    log: Option<String>,
    is_running: bool,
    /// `None` if there is no database yet.
    status: Option<Status>,
}

impl ShowStatus {
    pub fn run(self, database: &Database) -> Result<(), Failure> {
        let findings = Findings::of(database)?;
        print(&match self.format {
            Format::Pretty => findings.text(),
            Format::Json => format!("{}\n", findings.json()),
        })?;
        let transfers = findings.status.iter().flat_map(|status| &status.overview.transfers);
        let failed = transfers.filter(|(_, own)| own.state == TransferState::Error);
        match &failed.map(|(path, _)| format!("`{}`", printable(path))).collect::<Vec<_>>()[..] {
            [] => Ok(()),
            [only] => Err(error!(Precondition, "transfer {only} has failed").into()),
            several => Err(error!(Precondition, "transfers {} have failed", several.join(", ")).into()),
        }
    }
}

impl Findings {
    fn of(database: &Database) -> Result<Self, Failure> {
        match database {
            Database::Local(local) => {
                let LocalStatus { was_running, log, status } = local_status(&local.directory, local.settings)?;
                let host = status.as_ref().and_then(|status| status.host.as_ref());
                Ok(Self {
                    endpoint: None,
                    directory: Some(local.directory.path().display().to_string()),
                    log: host.is_some_and(|host| host.is_background).then(|| log.display().to_string()),
                    is_running: was_running,
                    status,
                })
            }
            Database::Remote(connector, _) => match operate(database, OperationCommand::Status { then_exit: false })? {
                OperationOutcome::Status(status) => Ok(Self {
                    endpoint: Some(connector.endpoint().to_string()),
                    directory: status.host.as_ref().map(|host| host.directory.clone()),
                    log: None,
                    is_running: true,
                    status: Some(*status),
                }),
                _ => Err(unexpected()),
            },
        }
    }

    fn text(&self) -> String {
        let mut text = String::new();
        let mut line = |name: &str, value: &str| _ = writeln!(text, "{name:<11}{}", printable(value));
        self.endpoint.iter().for_each(|endpoint| line("Endpoint", endpoint));
        self.directory.iter().for_each(|directory| line("Directory", directory));
        let Some(Status { version, started, host, overview, queries }) = &self.status else {
            line("Database", "none yet; the first command makes it");
            line("Server", "not running");
            return text;
        };
        let running = format!("Weir {version}, up {}", span(started.elapsed().unwrap_or_default()));
        match host {
            _ if !self.is_running => line("Server", "not running; the next command starts it"),
            Some(host) => {
                let how = if host.is_background { "in the background" } else { "by `weir serve`" };
                line("Server", &format!("{running}, started {how} as process {}", host.process));
                host.listeners.iter().for_each(|url| line("Listening", url));
            }
            None => line("Server", &running),
        }
        if let Some(host) = host {
            line("Log", self.log.as_deref().unwrap_or("the standard error of `weir serve`"));
            line("Size", &format!("{} on disk, with {} free", size(host.stored_bytes), size(host.free_bytes)));
        }
        let Totals { rows, table_bytes, messages, topic_bytes } = Totals::of(overview);
        line("Tables", &holding(overview.tables.len(), rows, "row", table_bytes));
        line("Topics", &holding(overview.topics.len(), messages, "message", topic_bytes));
        line("Transfers", &overview.transfers.len().to_string());
        line("Queries", &format!("{} running", queries.len()));
        if !overview.transfers.is_empty() {
            let rows = overview.transfers.iter().map(|(path, own)| {
                let [lag, dead_letters] = [own.lag, own.dead_letters].map(|count| count.to_string());
                [printable(path), format!("{:?}", own.state), lag, dead_letters]
            });
            _ = writeln!(text, "\n{}", boxed(["Transfer", "State", "Lag", "Dead letters"], rows));
        }
        for (path, failure) in overview.transfers.iter().filter_map(|(path, own)| Some((path, own.failure()?))) {
            _ = writeln!(text, "{}: {}", printable(path), printable(&failure));
        }
        if !queries.is_empty() {
            _ = writeln!(text, "\n{}", running::table(queries));
        }
        text
    }

    /// Every member is always there, and null if it is not known.
    fn json(&self) -> Value {
        let (status, empty) = (self.status.as_ref(), Overview::default());
        let (host, overview) = (status.and_then(|own| own.host.as_ref()), status.map_or(&empty, |own| &own.overview));
        let server = status.filter(|_| self.is_running).map(|status| {
            json!({
                "version": status.version,
                "started": timestamp(status.started),
                "process": host.map(|host| host.process),
                "background": host.map(|host| host.is_background),
                "listeners": host.map(|host| &host.listeners),
                "memory_limit_bytes": host.and_then(|host| host.memory_limit_bytes),
            })
        });
        let transfers = overview.transfers.iter().map(|(path, own)| {
            json!({ "path": path, "state": own.state, "lag": own.lag, "dead_letters": own.dead_letters, "error": own.failure() })
        });
        let Totals { rows, table_bytes, messages, topic_bytes } = Totals::of(overview);
        json!({
            "endpoint": self.endpoint,
            "directory": self.directory,
            "exists": status.is_some(),
            "log": self.log,
            "server": server,
            "stored_bytes": host.map(|host| host.stored_bytes),
            "free_bytes": host.map(|host| host.free_bytes),
            "tables": { "count": overview.tables.len(), "rows": rows, "bytes": table_bytes },
            "topics": { "count": overview.topics.len(), "messages": messages, "bytes": topic_bytes },
            "transfers": transfers.collect::<Value>(),
            "queries": status.iter().flat_map(|own| &own.queries).map(running::json).collect::<Value>(),
        })
    }
}

struct Totals {
    rows: u64,
    table_bytes: u64,
    messages: u64,
    topic_bytes: u64,
}

impl Totals {
    fn of(Overview { tables, topics, .. }: &Overview) -> Self {
        let tables = || tables.iter().filter(|table| !table.is_physical);
        Self {
            rows: tables().map(|table| table.rows).sum(),
            table_bytes: tables().map(|table| table.bytes).sum(),
            messages: topics.iter().map(|topic| topic.retained).sum(),
            topic_bytes: topics.iter().map(|topic| topic.bytes).sum(),
        }
    }
}

fn holding(objects: usize, items: u64, noun: &str, bytes: u64) -> String {
    let (count, plural) = (indicatif::HumanCount(items), if items == 1 { "" } else { "s" });
    if objects == 0 { "0".into() } else { format!("{objects}, with {count} {noun}{plural} in {}", size(bytes)) }
}
