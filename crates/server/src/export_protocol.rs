//! The commands that take data out whole, and bring it back: `export file`, `tools dump` and `tools restore`.

use crate::local::Handle;
use serde::{Deserialize, Serialize};
use std::ffi::OsString;
pub use weir_engine::{DumpOptions, DumpSummary, ExportSource, ExportSummary, FileExport, RestoreOptions};

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub enum ExportCommand {
    /// `output` is a pipe that the server may write to itself.
    File {
        export: Box<FileExport>,
        output: Option<Handle>,
    },
    Dump {
        options: DumpOptions,
        directory: OsString,
    },
    Restore {
        options: RestoreOptions,
        directory: OsString,
    },
}

#[derive(Serialize, Deserialize)]
pub enum ExportOutcome {
    Exported(ExportSummary),
    /// Whoever read the standard output left early, as `head` does.
    ReaderLeft,
    /// What a dump or a restore took.
    Copied(DumpSummary),
}
