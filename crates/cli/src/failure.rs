//! How a command ends badly, in the forms that YDB's command line uses.

use clap::CommandFactory;
use clap::error::ContextKind;
use std::io::{self, Write};
use std::process::ExitCode;
use weir_types::{Error, ErrorKind, Position};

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
            Self::Refused(Error { kind, message, position }) => {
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

/// Writes a line to standard error, whether or not anyone is there to read it.
pub fn note(line: &str) {
    let _ = writeln!(io::stderr(), "{line}");
}

pub fn print(text: &str) -> Result<(), Failure> {
    Ok(write_stdout(text.as_bytes()).map(drop)?)
}

/// Whether anyone is still reading. A reader that has left, as `head` does, is no error.
pub fn write_stdout(bytes: &[u8]) -> weir_types::Result<bool> {
    let mut stdout = io::stdout();
    match stdout.write_all(bytes).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
        written => written.map(|()| true).map_err(|error| Error::io("cannot write the output", error)),
    }
}

/// Makes Ctrl+C end the process at once. The server cancels a command whose client has left.
pub fn exit_on_interrupt() -> Result<(), Failure> {
    let exit = || {
        let _ = rustix::io::write(rustix::stdio::stderr(), b"<INTERRUPTED>\n");
        signal_hook::low_level::exit(1)
    };
    // SAFETY: the handler only calls `write` and `_exit`, which are async-signal-safe.
    let registered = unsafe { signal_hook::low_level::register(signal_hook::consts::SIGINT, exit) };
    registered.map(drop).map_err(|error| Error::new(ErrorKind::Internal, error.to_string()).into())
}
