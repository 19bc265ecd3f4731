//! How a command ends badly, in the forms that YDB's command line uses.

use crate::streams::note;
use clap::CommandFactory;
use clap::error::ContextKind;
use std::process::ExitCode;
use weir_types::{Error, Position};

pub enum Failure {
    /// What the argument parser has to say, which may be the help that was asked for.
    Arguments(clap::Error),
    Misuse(String),
    Refused(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Refused(error)
    }
}

impl Failure {
    /// A failure to write the report is dropped, since there is nowhere left to tell of it.
    pub fn report(self) -> ExitCode {
        match self {
            Self::Arguments(error) if !error.use_stderr() => {
                let _ = error.print();
                return ExitCode::SUCCESS;
            }
            Self::Arguments(error) if let Some(flag) = misplaced_flag(&error) => {
                Self::Misuse(format!("error: '{flag}' goes before the command, as in 'weir {flag} ... sql ...'"))
                    .report();
            }
            Self::Arguments(error) if is_query_in_place_of_command(&error) => {
                Self::Misuse("error: a query goes after 'sql -s', as in: weir sql -s 'select 1'".into()).report();
            }
            Self::Arguments(error) => {
                let text = error.to_string();
                Self::Misuse(text.replace("\nFor more information, try '--help'.", "").trim_end().into()).report();
            }
            Self::Misuse(message) => note(&format!("{message}\nTry \"--help\" option for more info.")),
            Self::Refused(Error { kind, message, position, .. }) => {
                let place = position.map(|Position { line, column }| format!(":{line}:{column}")).unwrap_or_default();
                note(&format!("Status: {}\nIssues: \n<main>{place}: Error: {message}", kind.status()));
            }
        }
        ExitCode::FAILURE
    }
}

fn is_query_in_place_of_command(error: &clap::Error) -> bool {
    error.get(ContextKind::InvalidSubcommand).is_some_and(|given| given.to_string().contains(' '))
}

/// A flag of `weir` itself that came after a command. The parser would suggest some other flag of that command.
fn misplaced_flag(error: &clap::Error) -> Option<String> {
    let is_unknown = error.kind() == clap::error::ErrorKind::UnknownArgument;
    let flag = error.get(ContextKind::InvalidArg).filter(|_| is_unknown)?.to_string();
    let spellings = |own: &clap::Arg| {
        [own.get_long().map(|long| format!("--{long}")), own.get_short().map(|short| format!("-{short}"))]
    };
    let root = crate::args::Args::command();
    root.get_arguments().flat_map(spellings).flatten().find(|known| *known == flag)
}

/// For an outcome that belongs to another command.
pub fn unexpected<E: From<Error>>() -> E {
    Error::internal("the server answered another command").into()
}
