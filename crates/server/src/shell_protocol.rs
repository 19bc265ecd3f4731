//! The commands of the shell.
//!
//! Each statement is a call of its own, so an idle shell holds nothing. A transaction lives for as long as the call
//! that began it, and other calls name it by number.

use crate::protocol::Output;
use serde::{Deserialize, Serialize};
use weir_engine::{Mode, Report};
use weir_formats::Screen;
use weir_types::Error;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct TransactionId(pub u64);

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub enum ShellCommand {
    /// The server says the transaction's number. The call ends when the transaction does, and rolls it back if it
    /// ends first.
    Begin,
    Run(ShellScript),
    Commit(TransactionId),
    Rollback(TransactionId),
    /// What can be completed in a statement that has these names.
    Names(Vec<String>),
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ShellScript {
    pub text: String,
    pub mode: Mode,
    /// With none, it commits by itself.
    pub transaction: Option<TransactionId>,
    pub output: Output,
    /// Results are fitted to it, in place of the output's format.
    pub screen: Option<Screen>,
}

#[derive(Serialize, Deserialize)]
pub enum ShellOutcome {
    Ran(Report),
    /// The script does not compile, and its transaction is as it was. Any other failure ends the transaction.
    Refused(Error),
    Ended,
    Names(Names),
}

#[derive(Default, Serialize, Deserialize)]
pub struct Names {
    pub paths: Vec<String>,
    /// Of the tables that the statement names or, until it names one, of the first few.
    pub columns: Vec<String>,
}

impl ShellCommand {
    /// The statements that it runs.
    pub fn text(&self) -> Option<&str> {
        if let Self::Run(script) = self { Some(&script.text) } else { None }
    }
}
