//! The messages of `weir.Cli/Run`, the gRPC call behind every command.
//!
//! The call streams both ways. The client sends a [`Request`], then answers the server's questions
//! with [`Upload`]s; the server's last [`Reply`] is `Done`, `Failed` or `Restart`. A server reads the
//! envelope of any version's request, and refuses a command with an option that it does not know.

use crate::access_protocol::{AccessCommand, AccessOutcome};
use crate::export_protocol::{ExportCommand, ExportOutcome};
use crate::lent_files::{FileAnswer, FileCall, FileError};
use crate::local::Handle;
use crate::operations::{OperationCommand, OperationOutcome};
use crate::shell_protocol::{ShellCommand, ShellOutcome, TransactionId};
pub use crate::topic_protocol::*;
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, OnceLock};
use std::time::{Duration, SystemTime};
pub use weir_engine::{
    Access, Entry, EntryKind, GenerateOptions, ImportOptions, InferOptions, Mode, PathDescription, QueryOptions,
    Report, Search, TableDescription, TableRange, ViewTableDescription, default_memory_limit_bytes, is_url,
};
use weir_engine::{CallerContext, MIN_MEMORY_LIMIT_BYTES};
use weir_formats::{OutputFormat, ParameterOptions, Summary};
use weir_types::{Error, Result, bail};

pub(crate) const RUN_PATH: &str = "/weir.Cli/Run";

/// The largest message from a local client. It bounds the text of a query and the list of an import's files.
pub(crate) const MAX_MESSAGE_BYTES: usize = 256 << 20;

/// Streamed inputs and outputs travel in pieces of at most this size.
pub(crate) const PIECE_BYTES: usize = 256 << 10;

#[derive(Serialize, Deserialize)]
pub(crate) struct Request {
    pub build: Build,
    pub settings: Settings,
    /// A remote client sends only its directory, and only if it lends its files.
    #[serde(default)]
    pub caller: CallerContext,
    /// A [`Command`], left as JSON until the server has decided to run it.
    pub command: Box<serde_json::value::RawValue>,
}

/// Which binary a process runs.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Build {
    version: String,
    modified: SystemTime,
}

impl Build {
    const REPLACED: SystemTime = SystemTime::UNIX_EPOCH;

    /// Where this process's binary is, or was until an upgrade replaced it under a long-lived shell.
    pub fn path() -> Option<&'static Path> {
        static PATH: LazyLock<Option<PathBuf>> = LazyLock::new(|| std::env::current_exe().ok());
        PATH.as_deref()
    }

    pub fn current() -> Self {
        static FIRST_SEEN: OnceLock<Option<SystemTime>> = OnceLock::new();
        let now = Self::path().and_then(|binary| binary.metadata().ok()?.modified().ok());
        let modified = now.filter(|_| *FIRST_SEEN.get_or_init(|| now) == now);
        Self { version: env!("CARGO_PKG_VERSION").into(), modified: modified.unwrap_or(Self::REPLACED) }
    }

    /// A binary that is gone cannot start a server of its own build, so it supersedes none.
    pub fn supersedes(&self, running: &Self) -> bool {
        self.modified != Self::REPLACED && (self.version != running.version || self.modified > running.modified)
    }
}

/// The server's flags. `None` takes whatever the running server has, or the default.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Settings {
    pub memory_limit_bytes: Option<u64>,
    pub idle_exit: Option<Duration>,
}

impl Settings {
    pub fn checked(self) -> Result<Self> {
        if self.memory_limit_bytes.is_some_and(|bytes| bytes < MIN_MEMORY_LIMIT_BYTES) {
            bail!(BadRequest, "--memory-limit must be at least {}MB", MIN_MEMORY_LIMIT_BYTES / 1_000_000);
        }
        if self.idle_exit.is_some_and(|idle| idle < Duration::from_secs(1)) {
            bail!(BadRequest, "--idle-exit must be at least 1s");
        }
        Ok(self)
    }

    pub(crate) fn or(self, fallback: Self) -> Self {
        Self {
            memory_limit_bytes: self.memory_limit_bytes.or(fallback.memory_limit_bytes),
            idle_exit: self.idle_exit.or(fallback.idle_exit),
        }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub enum Command {
    Query(Box<Query>),
    ReadTable {
        range: TableRange,
        columns: Vec<String>,
        ordered: bool,
        output: Output,
    },
    CountRows {
        range: TableRange,
    },
    Import {
        options: ImportOptions,
        inputs: Vec<InputName>,
    },
    Infer {
        options: InferOptions,
        inputs: Vec<InputName>,
    },
    List {
        path: String,
        recursive: bool,
    },
    Describe {
        path: String,
    },
    DropTable {
        path: String,
    },
    DropView {
        path: String,
    },
    MakeDirectory {
        path: String,
    },
    RemoveDirectory {
        path: String,
        recursive: bool,
    },
    Search {
        search: Search,
        limit: Option<usize>,
        layout: HitLayout,
        output: Output,
    },
    Generate(GenerateOptions),
    Compact,
    Topic(TopicCommand),
    Export(Box<ExportCommand>),
    Access(AccessCommand),
    Operation(OperationCommand),
    Shell(Box<ShellCommand>),
    /// Cancel every running command, and exit.
    Stop,
    /// Exit once no command is running.
    MakeWay,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Query {
    pub text: String,
    /// With any, it runs once for each.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub keys: Vec<String>,
    pub options: QueryOptions,
    pub parameters: ParameterOptions,
    /// Where more parameters come from, if any are needed.
    pub input: Option<InputName>,
    pub output: Output,
}

/// How the hits of a search are written.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum HitLayout {
    /// A line each, with the text around the match.
    Excerpts { is_coloured: bool },
    /// In the output's format.
    Rows,
}

/// How results are written, and where.
#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Output {
    pub format: OutputFormat,
    pub terminal_width: Option<usize>,
    /// A pipe that the server may write to itself, instead of sending [`Reply::Output`].
    pub handle: Option<Handle>,
}

/// One input of a command. The server opens its handle if it can, and else asks for the bytes.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct InputName {
    pub name: String,
    pub handle: Option<Handle>,
}

/// Client to server.
#[derive(Serialize, Deserialize)]
pub(crate) enum Upload {
    Request(Request),
    #[serde(skip)]
    Input(Bytes),
    /// The input has ended, or could not be read further.
    InputEnd(Result<()>),
    /// The answer to [`Reply::AboutToCommit`].
    Proceed,
    /// The answer to [`Reply::File`].
    File(Result<FileAnswer, FileError>),
    /// Cancels a command of the shell, whose client stays to hear how it ended.
    Interrupt,
}

/// Server to client.
#[derive(Serialize, Deserialize)]
pub(crate) enum Reply {
    #[serde(skip)]
    Output(Bytes),
    /// The command has changes to make, so the client must see it through even if nobody reads its output.
    KeepRunning,
    /// Asks for the bytes of the input with this index. They follow those of any that was asked for before.
    SendInput(usize),
    Progress(Progress),
    /// Records that an import set aside, as JSON lines.
    Rejected(String),
    /// The import starts over, and will send its rejected records anew.
    ForgetRejected,
    /// Asks the client to show that it has dealt with every reply so far, and is still alive: Ctrl+C
    /// ends the producer of a pipe too, and the end of input that follows must not be committed.
    AboutToCommit,
    Read(ReadNotice),
    File(FileCall),
    Began(TransactionId),
    Done(Outcome),
    Failed(Error),
    /// Nothing ran, and the server is exiting: start one with these settings and ask again.
    Restart(Settings),
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Progress {
    pub rows: u64,
    pub bytes: u64,
}

#[derive(Serialize, Deserialize)]
pub enum Outcome {
    Finished,
    /// There was nothing to do.
    Unchanged,
    Executed(Report),
    Counted(u64),
    Imported(Summary),
    /// A `CREATE TABLE` statement.
    Inferred(String),
    Listed(Vec<Entry>),
    Described(Box<PathDescription>),
    Export(ExportOutcome),
    Access(AccessOutcome),
    Operation(OperationOutcome),
    Shell(ShellOutcome),
    Cursor(Option<String>),
    /// Nobody was left to take the output.
    ReaderLeft,
}
