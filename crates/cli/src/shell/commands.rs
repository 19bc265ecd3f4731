//! The shell's own commands, which start with a backslash or a dot and need no semicolon.

use super::session::Session;
use crate::failure::Failure;
use crate::pretty::printable_lines;
use crate::query::read_script;
use crate::scheme;
use crate::streams::print;
use itertools::Itertools;
use std::ops::ControlFlow;
use std::path::PathBuf;
use weir_formats::{OutputFormat, Screen};
use weir_server::protocol::Mode;
use weir_yql::editing::{Class, pieces};
use weir_yql::suggestion;

#[derive(Clone, Copy, PartialEq)]
pub enum Action {
    Tables,
    Describe,
    Explain,
    Read,
    Format,
    Rows,
    Timing,
    Help,
    Quit,
}

/// The names, of which the first is shown and completed; the argument; and the help.
#[rustfmt::skip]
const COMMANDS: [(Action, &[&str], &str, &str); 9] = [
    (Action::Tables, &["tables", "dt"], "[DIRECTORY]", "List tables, views, topics and transfers"),
    (Action::Describe, &["describe", "d", "schema"], "PATH", "Show one of them"),
    (Action::Explain, &["explain"], "QUERY", "Show a query's plan, and run nothing"),
    (Action::Read, &["read", "i"], "FILE", "Run a file of statements"),
    (Action::Format, &["format", "mode"], "[NAME]", "Choose how results print; only `fitted` cuts them"),
    (Action::Rows, &["rows", "maxrows"], "[COUNT]", "Choose how many rows `fitted` shows"),
    (Action::Timing, &["timing", "timer"], "[on|off]", "Show each entry's time, or do not"),
    (Action::Help, &["help", "h", "?"], "[FUNCTION]", "Show this, or what a function does"),
    (Action::Quit, &["quit", "q", "exit"], "", "Leave, as Ctrl+D does"),
];

const ADVICE: &str = "
Statements end with `;`, and may take several lines. BEGIN opens a transaction.
A PRAGMA or a `$name = ...;` holds for the rest of the session.
Tab completes, Ctrl+R searches the history, and Ctrl+C cancels.
Files are loaded by `weir import file csv -p TABLE --create --header FILE`.
";

const FITTED: &str = "fitted";

pub fn names() -> impl Iterator<Item = &'static str> {
    COMMANDS.iter().map(|(_, names, ..)| names[0])
}

pub fn action(name: &str) -> Option<Action> {
    COMMANDS.iter().find(|(_, names, ..)| names.contains(&&*name.to_lowercase())).map(|(action, ..)| *action)
}

/// Parquet is not for a terminal.
pub fn formats() -> impl Iterator<Item = (&'static str, Option<OutputFormat>)> {
    let textual = OutputFormat::NAMED.into_iter().filter(|(_, format)| *format != OutputFormat::Parquet);
    [(FITTED, None)].into_iter().chain(textual.map(|(name, format)| (name, Some(format))))
}

pub fn run(session: &mut Session, name: &str, argument: &str) -> Result<ControlFlow<()>, Failure> {
    let Some(action) = action(name) else {
        let hint = suggestion(&format!("\\{name}"), names().map(|own| format!("\\{own}")));
        let hint = if hint.is_empty() { "; \\help lists them".into() } else { hint };
        return Err(Failure::Misuse(format!("there is no command `\\{name}`{hint}")));
    };
    let text = match (action, argument) {
        (Action::Quit, "") => return Ok(ControlFlow::Break(())),
        (Action::Quit, _) => return Err(Failure::Misuse("\\quit takes no argument".into())),
        (Action::Explain, query) => return explain(session, query).map(ControlFlow::Continue),
        (Action::Read, "" | "-") => return Err(Failure::Misuse("give the name of a file".into())),
        (Action::Read, file) => {
            return session.enter(&read_script(&path_of(file))?, Mode::Run).map(ControlFlow::Continue);
        }
        (Action::Tables, path) | (Action::Describe, path @ "") => {
            scheme::overview(&session.database, &unquoted(path)).map_err(|failure| renewing(session, failure))?
        }
        (Action::Describe, path) => {
            scheme::summary(&session.database, unquoted(path)).map_err(|failure| renewing(session, failure))?
        }
        (Action::Format, name) => set_format(session, name)?,
        (Action::Rows, count) => set_rows(session, count)?,
        (Action::Timing, switch) => set_timing(session, switch)?,
        (Action::Help, "") => help(),
        (Action::Help, function) => function_help(function)?,
    };
    print(&(printable_lines(&text) + "\n")).map(ControlFlow::Continue)
}

fn explain(session: &mut Session, query: &str) -> Result<(), Failure> {
    match pieces(query).first().filter(|first| first.is("ANALYZE")) {
        Some(analyze) => session.enter(&query[analyze.range().end..], Mode::Analyze),
        None => session.enter(query, Mode::Explain),
    }
}

/// It may be quoted or escaped as in a Unix shell, which is how Tab writes it.
fn path_of(argument: &str) -> PathBuf {
    let name = shlex::split(argument).and_then(|words| words.into_iter().exactly_one().ok());
    let name = name.unwrap_or_else(|| argument.into());
    name.strip_prefix("~/").and_then(|rest| Some(dirs::home_dir()?.join(rest))).unwrap_or_else(|| name.into())
}

fn renewing(session: &mut Session, failure: Failure) -> Failure {
    if let Failure::Refused(error) = failure { session.renew_login_after(error).into() } else { failure }
}

fn unquoted(path: &str) -> String {
    match pieces(path)[..] {
        [only] if only.class == Class::QuotedName => only.name().unwrap_or_else(|| path.into()),
        _ => path.into(),
    }
}

fn set_format(session: &mut Session, name: &str) -> Result<String, Failure> {
    let all = || formats().map(|(name, _)| name).join(", ");
    if name.is_empty() {
        let present = formats().find(|(_, format)| *format == session.format).map_or(FITTED, |(name, _)| name);
        return Ok(format!("The format is {present}. There are {}.", all()));
    }
    let unknown = || Failure::Misuse(format!("the shell has no format `{name}`; there are {}", all()));
    session.format = formats().find(|(known, _)| *known == name).ok_or_else(unknown)?.1;
    Ok(format!("The format is {name}."))
}

fn set_rows(session: &mut Session, count: &str) -> Result<String, Failure> {
    if !count.is_empty() {
        let count = count.parse().ok().filter(|count| (1..=Screen::MAX_ROWS).contains(count));
        session.rows = count.ok_or_else(|| {
            Failure::Misuse(format!("give a number from 1 to {}; `\\format pretty` shows every row", Screen::MAX_ROWS))
        })?;
    }
    Ok(format!("A fitted result shows up to {} of its rows.", session.rows))
}

fn set_timing(session: &mut Session, switch: &str) -> Result<String, Failure> {
    session.shows_time = match switch {
        "" => !session.shows_time,
        "on" | "off" => switch == "on",
        _ => return Err(Failure::Misuse("give `on` or `off`".into())),
    };
    Ok(format!("Timing is {}.", if session.shows_time { "on" } else { "off" }))
}

fn help() -> String {
    let lines =
        COMMANDS.map(|(_, names, argument, help)| format!("{:<22}{help}\n", format!("\\{} {argument}", names[0])));
    lines.concat() + ADVICE
}

/// A part of a name lists all that have it.
fn function_help(wanted: &str) -> Result<String, Failure> {
    let folded = |name: &str| name.to_lowercase().replace('_', "");
    let part = folded(wanted);
    let mut found = weir_yql::functions().filter(|function| folded(function.name).contains(&part)).collect_vec();
    if found.iter().any(|function| folded(function.name) == part) {
        found.retain(|function| folded(function.name) == part);
    } else if found.is_empty() {
        let hint = suggestion(wanted, weir_yql::functions().map(|function| function.name));
        return Err(Failure::Misuse(format!("no function has `{wanted}` in its name{hint}")));
    }
    Ok(found.iter().map(|own| format!("{}{}\n  {}", own.name, own.signature, own.summary)).join("\n"))
}
