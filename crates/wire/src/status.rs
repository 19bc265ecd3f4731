//! Statuses, issues and the operation envelope. A failure travels inside a reply, and SDKs retry by its status.

use crate::proto::issue::{IssueMessage, issue_message::Position};
use crate::proto::operations::Operation;
pub use crate::proto::status_ids::StatusCode;
use crate::protobuf::Any;
use prost::Message;
use weir_types::{Cause, Error, ErrorKind, Result, error};

const SEVERITY_ERROR: u32 = 1;
/// The codes that applications match.
const LOCKS_INVALIDATED: u32 = 2001;
const SCHEME_ERROR: u32 = 2003;
const CONSTRAINT_VIOLATION: u32 = 2012;

pub type Outcome<T> = Result<T, Failure>;

/// Encoded, it is also any failed reply that has its status and issues at the top.
#[derive(Clone, PartialEq, Message)]
pub struct Failure {
    #[prost(enumeration = "StatusCode", tag = "1")]
    pub status: i32,
    #[prost(message, repeated, tag = "2")]
    pub issues: Vec<IssueMessage>,
}

impl Failure {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        let issue = IssueMessage { message: message.into(), severity: SEVERITY_ERROR, ..IssueMessage::default() };
        Self { status: status.into(), issues: vec![issue] }
    }

    pub fn with_code(mut self, code: u32) -> Self {
        self.issues.iter_mut().for_each(|issue| issue.issue_code = code);
        self
    }
}

impl From<Error> for Failure {
    fn from(Error { kind, message, position, cause }: Error) -> Self {
        let code = match (kind, cause) {
            (ErrorKind::Aborted, _) => LOCKS_INVALIDATED,
            (ErrorKind::Scheme, _) => SCHEME_ERROR,
            (ErrorKind::Precondition, Some(Cause::TakenKey)) => CONSTRAINT_VIOLATION,
            _ => 0,
        };
        let status = match kind {
            ErrorKind::Unauthenticated => Some(StatusCode::Unauthorized),
            _ => StatusCode::from_str_name(kind.status()),
        };
        let mut failure = Self::new(status.unwrap_or(StatusCode::InternalError), message).with_code(code);
        failure.issues[0].position =
            position.map(|place| Position { row: place.line, column: place.column, file: String::new() });
        failure
    }
}

/// For a client: what a server's failure means.
impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        fn messages(issues: &[IssueMessage]) -> Vec<String> {
            issues.iter().flat_map(|issue| [vec![issue.message.clone()], messages(&issue.issues)]).flatten().collect()
        }
        let kind = match failure.status() {
            StatusCode::BadRequest => ErrorKind::BadRequest,
            StatusCode::Unauthorized => ErrorKind::Unauthorized,
            StatusCode::Aborted => ErrorKind::Aborted,
            StatusCode::Overloaded => ErrorKind::Overloaded,
            StatusCode::SchemeError | StatusCode::NotFound | StatusCode::AlreadyExists => ErrorKind::Scheme,
            StatusCode::GenericError => ErrorKind::Query,
            StatusCode::Timeout => ErrorKind::Timeout,
            StatusCode::PreconditionFailed => ErrorKind::Precondition,
            StatusCode::Cancelled => ErrorKind::Cancelled,
            StatusCode::Undetermined => ErrorKind::Undetermined,
            StatusCode::Unsupported => ErrorKind::Unsupported,
            StatusCode::Unavailable | StatusCode::BadSession | StatusCode::SessionExpired | StatusCode::SessionBusy => {
                ErrorKind::Unavailable
            }
            _ => ErrorKind::Internal,
        };
        Self::new(kind, messages(&failure.issues).join("\n"))
    }
}

/// For a client: the status and issues of a reply.
pub fn check(status: i32, issues: Vec<IssueMessage>) -> Outcome<()> {
    if status == StatusCode::Success as i32 { Ok(()) } else { Err(Failure { status, issues }) }
}

/// `name` is the message's full name, such as `Ydb.Discovery.WhoAmIResult`.
pub fn pack(name: &str, message: &impl Message) -> Any {
    Any { type_url: format!("type.googleapis.com/{name}"), value: message.encode_to_vec() }
}

/// An operation that has ended.
pub fn operation(outcome: Outcome<Option<Any>>) -> Operation {
    let ended = Operation { ready: true, ..Operation::default() };
    match outcome {
        Ok(result) => Operation { status: StatusCode::Success.into(), result, ..ended },
        Err(Failure { status, issues }) => Operation { status, issues, ..ended },
    }
}

/// For a client: the result of an operation that has ended.
pub fn unpack<T: Message + Default>(operation: Option<Operation>) -> Result<T> {
    let Operation { status, issues, result, .. } = operation.unwrap_or_default();
    check(status, issues)?;
    T::decode(&*result.unwrap_or_default().value).map_err(|cause| error!(Internal, "a reply is malformed: {cause}"))
}
