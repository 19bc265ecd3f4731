//! `query list` and `query cancel`.

use crate::database::Database;
use crate::failure::{Failure, unexpected};
use crate::pretty::{boxed, printable};
use crate::scheme::Format;
use crate::streams::{note, print};
use itertools::Itertools;
use serde_json::{Value, json};
use std::time::{Duration, SystemTime};
use weir_server::operations::{OperationCommand, OperationOutcome, RunningQuery, is_running};
use weir_server::protocol::{Command, Outcome};
use weir_types::error;

/// How much of a query's text a table shows.
const SHOWN_CHARACTERS: usize = 60;

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Running {
    /// List the queries, imports and other commands that are running: your own or, for an administrator, all
    #[command(visible_alias = "ls", after_help = "Example:\n  weir query list --format json")]
    List {
        /// `json` is an object a line, with the whole text
        #[arg(long, default_value = "pretty")]
        format: Format,
    },
    /// Cancel one, which rolls back what it has not committed
    #[command(after_help = "Example:\n  weir query cancel 42")]
    Cancel {
        /// As `weir query list` shows it
        id: u64,
    },
}

impl Running {
    pub fn run(self, database: &Database) -> Result<(), Failure> {
        let has_server = if let Database::Local(local) = database { is_running(&local.directory)? } else { true };
        let outcome = match self {
            Self::List { .. } if !has_server => OperationOutcome::Queries(Vec::new()),
            Self::List { .. } => operate(database, OperationCommand::ListQueries)?,
            Self::Cancel { id } if !has_server => Err(error!(Precondition, "no query with the id {id} is running"))?,
            Self::Cancel { id } => operate(database, OperationCommand::CancelQuery { id })?,
        };
        match (self, outcome) {
            (Self::List { format: Format::Json }, OperationOutcome::Queries(queries)) => {
                return print(&queries.iter().map(|query| format!("{}\n", json(query))).join(""));
            }
            (_, OperationOutcome::Queries(queries)) if queries.is_empty() => note("No query is running."),
            (_, OperationOutcome::Queries(queries)) => return print(&format!("{}\n", table(&queries))),
            (_, OperationOutcome::Cancelled { has_ended: true }) => {}
            (_, OperationOutcome::Cancelled { .. }) => note("The query has been told to stop, and has yet to do so."),
            (_, OperationOutcome::Status(_)) => return Err(unexpected()),
        }
        Ok(())
    }
}

pub fn operate(database: &Database, command: OperationCommand) -> Result<OperationOutcome, Failure> {
    match database.run(&Command::Operation(command), &mut ())? {
        Outcome::Operation(outcome) => Ok(outcome),
        _ => Err(unexpected()),
    }
}

pub fn table(queries: &[RunningQuery]) -> String {
    let row = |query: &RunningQuery| {
        let mut text = printable(&query.text.split_whitespace().join(" "));
        if let Some((end, _)) = text.char_indices().nth(SHOWN_CHARACTERS) {
            text.replace_range(end.., "…");
        }
        let user = query.user.as_deref().map_or("-".into(), printable);
        let from =
            format!("{} {}", query.interface, query.client.map_or("local".into(), |address| address.to_string()));
        let kind = format!("{}{}", query.kind, if query.is_cancelled { " (cancelled)" } else { "" });
        let rows = query.rows.map(|rows| rows.to_string()).unwrap_or_default();
        [query.id.to_string(), user, from, span(query.elapsed), kind, rows, text]
    };
    boxed(["Id", "User", "From", "Time", "Kind", "Rows", "Text"], queries.iter().map(row))
}

/// With the names and forms of `.sys/queries`.
pub fn json(query: &RunningQuery) -> Value {
    json!({
        "id": query.id,
        "user": query.user,
        "client": query.client,
        "interface": query.interface,
        "kind": query.kind,
        "started": timestamp(query.started),
        "elapsed": query.elapsed.as_micros() as u64,
        "row_count": query.rows,
        "cancelled": query.is_cancelled,
        "text": query.text,
    })
}

pub fn timestamp(time: SystemTime) -> String {
    humantime::format_rfc3339_micros(time).to_string()
}

pub fn span(time: Duration) -> String {
    match time.as_secs() {
        0..60 => format!("{:.1}s", time.as_secs_f64()),
        seconds => humantime::format_duration(Duration::from_secs(seconds)).to_string().split(' ').take(2).join(" "),
    }
}
