//! The commands that watch a server: its status, its running queries, and its console.

use crate::client;
use crate::local::{Directory, LOCK, STORE};
use crate::protocol::{Command, Outcome, Settings};
use serde::{Deserialize, Serialize};
use std::path::PathBuf;
use std::time::SystemTime;
pub use weir_engine::{Overview, RunningQuery};
use weir_types::{Result, bail};
pub use weir_web::ConsoleLinks;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub enum OperationCommand {
    /// With `then_exit`, a background server exits afterwards unless it has another command.
    Status {
        then_exit: bool,
    },
    ListQueries,
    CancelQuery {
        id: u64,
    },
    /// Gives [`ConsoleLinks`] as JSON in its output, and serves the console until its client leaves.
    Console(ConsoleOptions),
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ConsoleOptions {
    /// 0 takes any that is free.
    pub port: u16,
    /// Full paths of directories, and prefixes in buckets.
    pub allowed_paths: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub enum OperationOutcome {
    Status(Box<Status>),
    Queries(Vec<RunningQuery>),
    Cancelled { has_ended: bool },
}

/// What the caller may know of a server and its database.
#[derive(Serialize, Deserialize)]
pub struct Status {
    pub version: String,
    pub started: SystemTime,
    /// Only for an administrator.
    pub host: Option<Host>,
    pub overview: Overview,
    pub queries: Vec<RunningQuery>,
}

#[derive(Serialize, Deserialize)]
pub struct Host {
    pub process: u32,
    pub is_background: bool,
    pub listeners: Vec<String>,
    pub memory_limit_bytes: Option<u64>,
    /// With whatever in its name is not UTF-8 replaced.
    pub directory: String,
    pub stored_bytes: u64,
    pub free_bytes: u64,
}

pub struct LocalStatus {
    pub was_running: bool,
    /// That of a background server.
    pub log: PathBuf,
    /// `None` if there is no database yet.
    pub status: Option<Status>,
}

/// Leaves the directory as it finds it: no database is made, and a server that is started to look is gone again.
pub fn local_status(directory: &Directory, settings: Settings) -> Result<LocalStatus> {
    let (was_running, log) = (is_running(directory)?, directory.log_path());
    if !was_running && !directory.path().join(STORE).exists() {
        return Ok(LocalStatus { was_running, log, status: None });
    }
    let command = Command::Operation(OperationCommand::Status { then_exit: !was_running });
    let Outcome::Operation(OperationOutcome::Status(status)) = client::run(directory, settings, &command, &mut ())?
    else {
        bail!(Internal, "the server gave no status");
    };
    if !was_running {
        let _nobody_starts = directory.lock_start()?;
        // A server that is going to exit has already removed its socket.
        if !is_running(directory)? {
            directory.lock(LOCK)?;
        }
    }
    Ok(LocalStatus { was_running, log, status: Some(*status) })
}

pub fn is_running(directory: &Directory) -> Result<bool> {
    Ok(directory.connect()?.is_some())
}
