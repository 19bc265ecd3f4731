//! The one error type: a message for whoever must act, and a kind for programs.

use arrow::error::ArrowError;
use serde::{Deserialize, Serialize};
use std::{fmt, io};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure. The message says what failed, where, and what to try.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub kind: ErrorKind,
    pub message: String,
    /// The place in the query text that the error is about.
    pub position: Option<Position>,
    /// It stays in the process that found it.
    #[serde(skip)]
    pub cause: Option<Cause>,
}

/// Failures that a caller tells from the others of their kind.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    /// Another row has the primary key, or the values of a unique index.
    TakenKey,
    /// The offsets to commit do not go on from the consumer's.
    OffsetGap,
}

/// A line and a column of query text, both counted from 1.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    pub line: u32,
    pub column: u32,
}

/// Causes, sorted by the caller's next move.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum ErrorKind {
    /// The input or an option is wrong.
    BadRequest,
    /// The query does not parse, does not type-check, or failed on a value.
    Query,
    /// A table or directory is missing, or is in the way.
    Scheme,
    /// The write would break a constraint.
    Precondition,
    /// Another transaction got there first; the same work can be retried.
    Aborted,
    Unsupported,
    /// Memory or disk space ran out.
    Overloaded,
    Timeout,
    Cancelled,
    /// The operating system refused, or the server cannot be reached.
    Unavailable,
    /// Stored data does not match its checksum or format.
    Damaged,
    Internal,
    /// The caller has not shown who it is.
    Unauthenticated,
    /// The caller lacks a right.
    Unauthorized,
    /// A commit may or may not survive.
    Undetermined,
}

impl ErrorKind {
    /// The name of the matching YDB status.
    pub fn status(self) -> &'static str {
        match self {
            Self::BadRequest => "BAD_REQUEST",
            Self::Query => "GENERIC_ERROR",
            Self::Scheme => "SCHEME_ERROR",
            Self::Precondition => "PRECONDITION_FAILED",
            Self::Aborted => "ABORTED",
            Self::Unsupported => "UNSUPPORTED",
            Self::Overloaded => "OVERLOADED",
            Self::Timeout => "TIMEOUT",
            Self::Cancelled => "CANCELLED",
            Self::Unavailable => "UNAVAILABLE",
            Self::Damaged | Self::Internal => "INTERNAL_ERROR",
            Self::Unauthenticated => "CLIENT_UNAUTHENTICATED",
            Self::Unauthorized => "UNAUTHORIZED",
            Self::Undetermined => "UNDETERMINED",
        }
    }
}

impl Error {
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), position: None, cause: None }
    }

    pub fn because(self, cause: Cause) -> Self {
        Self { cause: Some(cause), ..self }
    }

    /// A fault of Weir's own, such as a task that panicked.
    pub fn internal(cause: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Internal, cause.to_string())
    }

    /// Of a file or an object that is no longer the version that was being read.
    pub fn changed_meanwhile() -> Self {
        Self::new(ErrorKind::Aborted, "it was changed by someone else meanwhile; try again")
    }

    pub fn cancelled() -> Self {
        Self::new(ErrorKind::Cancelled, "the command was cancelled")
    }

    /// An operating system error, with what was being done when it came.
    pub fn io(doing: impl fmt::Display, error: io::Error) -> Self {
        Self::from(error).context(doing)
    }

    /// Puts `context: ` in front of the message.
    pub fn context(mut self, context: impl fmt::Display) -> Self {
        self.message = format!("{context}: {}", self.message);
        self
    }
}

/// Builds an [`Error`]: `error!(Scheme, "table `{path}` does not exist")`.
#[macro_export]
macro_rules! error {
    ($kind:ident, $($message:tt)+) => {
        $crate::Error::new($crate::ErrorKind::$kind, format!($($message)+))
    };
}

/// Returns an [`Error`] from the enclosing function.
#[macro_export]
macro_rules! bail {
    ($kind:ident, $($message:tt)+) => {
        return Err($crate::error!($kind, $($message)+))
    };
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        let kind = match error.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => ErrorKind::Overloaded,
            _ => ErrorKind::Unavailable,
        };
        error.downcast::<Self>().unwrap_or_else(|error| Self::new(kind, error.to_string()))
    }
}

/// Lets an error pass through `Read` and `Write` and come out unchanged.
impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        io::Error::other(error)
    }
}

impl From<ArrowError> for Error {
    fn from(error: ArrowError) -> Self {
        Self::new(ErrorKind::Internal, error.to_string())
    }
}
