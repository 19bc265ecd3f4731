//! `weir` with no command: a shell on a terminal, and `weir sql -f -` anywhere else.
//!
//! The shell keeps no connection between statements unless a transaction is open, so its server may exit or be
//! replaced meanwhile.

mod commands;
mod completion;
mod editor;
mod entry;
mod history;
mod session;
mod terminal;

use crate::args::{Args, Global};
use crate::database::Database;
use crate::failure::Failure;
use crate::pretty::printable_lines;
use crate::streams::{exit_on_interrupt, note};
use clap::CommandFactory;
use editor::Editor;
use entry::Part;
use session::Session;
use std::io::{IsTerminal, stdin};
use std::ops::ControlFlow;
use std::path::Path;
use weir_server::protocol::Mode;

pub fn run(flags: &Global) -> Result<(), Failure> {
    if !stdin().is_terminal() {
        return run_piped(flags);
    }
    let mut session = Session::open(Database::chosen_by(flags)?)?;
    let mut editor = Editor::new()?;
    note(&format!(
        "Weir {} on {}\nEnd statements with `;`. Tab completes, \\help lists commands, Ctrl+D leaves.",
        env!("CARGO_PKG_VERSION"),
        session.database
    ));
    let ending = loop {
        let entry = match editor.read(&session) {
            Ok(Some(entry)) => entry,
            ending => break ending.map(drop),
        };
        match run_entry(&mut session, &entry) {
            Ok(ControlFlow::Break(())) => break Ok(()),
            Ok(ControlFlow::Continue(())) => {}
            Err(failure) => show(failure),
        }
    };
    session.close();
    ending
}

/// Stops at the first failure.
fn run_entry(session: &mut Session, entry: &str) -> Result<ControlFlow<()>, Failure> {
    session.ctrl_c.reset();
    for part in entry::parts(entry) {
        match part {
            Part::Script(text) => session.enter(text, Mode::Run)?,
            Part::Command(name, argument) => {
                if commands::run(session, name, argument)?.is_break() {
                    return Ok(ControlFlow::Break(()));
                }
            }
        }
    }
    Ok(ControlFlow::Continue(()))
}

fn run_piped(flags: &Global) -> Result<(), Failure> {
    exit_on_interrupt()?;
    let script = crate::query::read_script(Path::new("-"))?;
    if script.trim().is_empty() {
        let help = Args::command().render_help();
        return Err(Failure::Misuse(format!("{help}\nThere is no command, no terminal, and no script on the input.")));
    }
    crate::query::run_plainly(&Database::chosen_by(flags)?, script)
}

/// An error can quote data.
fn show(failure: Failure) {
    let message = match failure {
        Failure::Arguments(error) => error.to_string(),
        Failure::Misuse(message) => message,
        Failure::Refused(error) => error.message,
    };
    let label = if crate::streams::takes_colour(std::io::stderr()) { "\x1b[1;31mError:\x1b[0m" } else { "Error:" };
    note(&format!("{label} {}", printable_lines(&message)));
}
