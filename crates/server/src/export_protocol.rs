//! The commands that take data out whole, and bring it back: `export file`, dumps, restores and checks.

use crate::lent_files::Loan;
use crate::local::Handle;
use serde::{Deserialize, Serialize};
use std::ffi::OsString;
use std::path::Path;
pub use weir_engine::{
    Checked, Damage, DumpOptions, DumpSummary, ExportSource, ExportSummary, FileExport, RestoreOptions,
};
use weir_export::Target;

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
    Check {
        save: Option<OsString>,
    },
}

impl ExportCommand {
    /// The place among the client's files that it uses, and how. A bucket is the server's to reach.
    pub(crate) fn loan(&self) -> Option<(&Path, Loan)> {
        let (path, loan) = match self {
            Self::File { export, .. } => {
                let Target::Path(path) = &export.options.target else { return None };
                (Path::new(path), if export.options.overwrite { Loan::Replace } else { Loan::Create })
            }
            Self::Dump { directory, .. } => (directory.as_ref(), Loan::Create),
            Self::Restore { directory, .. } => (directory.as_ref(), Loan::Read),
            Self::Check { save } => (save.as_ref()?.as_ref(), Loan::Create),
        };
        (!path.to_string_lossy().starts_with("s3://")).then_some((path, loan))
    }
}

#[derive(Serialize, Deserialize)]
pub enum ExportOutcome {
    Exported(ExportSummary),
    /// Whoever read the standard output left early, as `head` does.
    ReaderLeft,
    /// What a dump or a restore took.
    Copied(DumpSummary),
    Checked(Checked),
}
