//! A remote client's files, lent to the server for one export, dump or restore.
//!
//! The server runs the same code as for a local client, on a [`weir_export::Tree`] whose calls travel to the client.
//! Writes are not waited for: a failed one is reported by the next call that is. The client does only what that one
//! command can need, so a server cannot read or change the rest of its disk.

mod borrower;
mod lender;

pub use borrower::BorrowedTree;
pub use lender::{Lender, Loan};

use serde::{Deserialize, Serialize};
use std::ffi::OsString;
use std::io;
use std::ops::Range;
use weir_export::Kind;

/// Open files and holds go by numbers that the server chooses.
#[derive(Serialize, Deserialize)]
pub enum FileCall {
    /// The bytes come as the output that follows. It has no answer.
    Write {
        file: u64,
        offset: u64,
    },
    /// Of a file or a hold. It has no answer.
    Close(u64),
    /// Does nothing, but reports a write that failed.
    Check,
    Truncate(u64, u64),
    Sync(u64),
    SyncAll(Vec<(OsString, Kind)>),
    At(OsString, PathCall),
    Between(OsString, OsString, PairCall),
}

#[derive(Serialize, Deserialize)]
pub enum PathCall {
    Create(u64),
    Open(u64),
    Hold(u64),
    /// The bytes come as input, before the answer.
    Read(Option<Range<u64>>),
    Remove,
    List,
    SyncDirectory,
    Resolve,
    Kind,
    MakeDirectory {
        is_private: bool,
    },
    IsPrivate,
    RemoveDirectory,
    IsReplaceable,
}

#[derive(Serialize, Deserialize)]
pub enum PairCall {
    Rename,
    RenameToNew,
    Exchange,
    CopyPermissions,
}

/// A call fills in the part that it has.
#[derive(Default, Serialize, Deserialize)]
pub struct FileAnswer {
    is_so: bool,
    kind: Option<Kind>,
    paths: Vec<OsString>,
}

/// An error of the operating system, with its kind as a position in `KINDS`.
#[derive(Clone, Serialize, Deserialize)]
pub struct FileError(Option<usize>, String);

/// Those that exports and dumps tell apart.
const KINDS: [io::ErrorKind; 5] = {
    use io::ErrorKind::*;
    [NotFound, AlreadyExists, UnexpectedEof, StorageFull, QuotaExceeded]
};

impl From<io::Error> for FileError {
    fn from(error: io::Error) -> Self {
        Self(KINDS.iter().position(|&kind| kind == error.kind()), error.to_string())
    }
}

impl From<FileError> for io::Error {
    fn from(FileError(kind, message): FileError) -> Self {
        Self::new(kind.and_then(|at| KINDS.get(at).copied()).unwrap_or(io::ErrorKind::Other), message)
    }
}
