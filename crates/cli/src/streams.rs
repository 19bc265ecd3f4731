//! The process's standard streams, and its answer to Ctrl+C.

use crate::failure::Failure;
use std::io::{self, IsTerminal, Write};
use weir_types::Error;

pub fn takes_colour(stream: impl IsTerminal) -> bool {
    let variable = |name| std::env::var_os(name).unwrap_or_default();
    stream.is_terminal() && variable("NO_COLOR").is_empty() && variable("TERM") != "dumb"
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
    registered.map(drop).map_err(|error| Error::internal(error).into())
}
