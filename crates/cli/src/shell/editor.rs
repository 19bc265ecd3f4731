//! Reading one entry: when it is finished, and how it looks while it is typed.

use super::completion::Completion;
use super::history::{self, HistoryFile};
use super::session::Session;
use super::{entry, terminal};
use crate::failure::Failure;
use rustix::process::{WaitOptions, wait};
use rustyline::completion::{Completer, Pair};
use rustyline::error::ReadlineError;
use rustyline::highlight::{CmdKind, Highlighter};
use rustyline::hint::{Hint, Hinter};
use rustyline::history::FileHistory;
use rustyline::validate::{ValidationContext, ValidationResult, Validator};
use rustyline::{Behavior, Cmd, ColorMode, CompletionType, Config, Context, KeyCode, KeyEvent, Modifiers};
use std::borrow::Cow;
use std::fmt::Write;
use weir_types::error;
use weir_yql::editing::{Class, pieces};

pub struct Editor {
    lines: rustyline::Editor<Helper, FileHistory>,
    history: HistoryFile,
}

struct Helper(Completion);

impl Editor {
    pub fn new() -> Result<Self, Failure> {
        let colours =
            if crate::streams::takes_colour(std::io::stdin()) { ColorMode::Enabled } else { ColorMode::Disabled };
        // The prompt stays on the terminal when results are redirected.
        let config = Config::builder().behavior(Behavior::PreferTerm).color_mode(colours);
        let config = config.completion_type(CompletionType::List).completion_show_all_if_ambiguous(true);
        let config = config.max_history_size(history::MAX_ENTRIES).map_err(unreadable)?.build();
        let mut lines = rustyline::Editor::with_config(config).map_err(unreadable)?;
        lines.bind_sequence(KeyEvent(KeyCode::Enter, Modifiers::ALT), Cmd::Newline);
        Ok(Self { history: HistoryFile::load(lines.history_mut()), lines })
    }

    /// `None` at the end of input. Ctrl+C throws away what has been typed.
    pub fn read(&mut self, session: &Session) -> Result<Option<String>, Failure> {
        // Background servers that this shell started are its children.
        while let Ok(Some(_)) = wait(WaitOptions::NOHANG) {}
        self.lines.set_helper(Some(Helper(Completion::of(session))));
        match self.lines.readline(session.prompt()) {
            Ok(entry) => {
                self.history.add(self.lines.history_mut(), &entry);
                Ok(Some(entry))
            }
            Err(ReadlineError::Interrupted) => Ok(Some(String::new())),
            Err(ReadlineError::Eof) => Ok(None),
            Err(ReadlineError::Io(error)) if error.kind() == std::io::ErrorKind::InvalidData => {
                terminal::discard_input();
                super::show(Failure::Misuse("the terminal sent text that is not UTF-8, so none of it was run".into()));
                Ok(Some(String::new()))
            }
            Err(error) => Err(unreadable(error)),
        }
    }
}

fn unreadable(error: ReadlineError) -> Failure {
    error!(Unavailable, "cannot read from the terminal: {error}").into()
}

impl rustyline::Helper for Helper {}

/// Shown on an empty line of an unfinished entry, where the editor has no prompt. No key inserts it.
struct Reminder(&'static str);

impl Hint for Reminder {
    fn display(&self) -> &str {
        self.0
    }

    fn completion(&self) -> Option<&str> {
        None
    }
}

impl Hinter for Helper {
    type Hint = Reminder;

    fn hint(&self, line: &str, cursor: usize, _: &Context<'_>) -> Option<Reminder> {
        (cursor == line.len() && line.ends_with('\n') && !entry::is_finished(line)).then(|| {
            let is_quoted = pieces(line).last().is_some_and(|last| last.class == Class::Unclosed);
            Reminder(if is_quoted { "  (a quote or a comment is open)" } else { "  (`;` ends the statement)" })
        })
    }
}

impl Completer for Helper {
    type Candidate = Pair;

    fn complete(&self, line: &str, cursor: usize, _: &Context<'_>) -> rustyline::Result<(usize, Vec<Pair>)> {
        Ok(self.0.at(line, cursor))
    }
}

impl Validator for Helper {
    fn validate(&self, context: &mut ValidationContext) -> rustyline::Result<ValidationResult> {
        let is_finished = entry::is_finished(context.input());
        Ok(if is_finished { ValidationResult::Valid(None) } else { ValidationResult::Incomplete })
    }
}

impl Highlighter for Helper {
    fn highlight<'l>(&self, line: &'l str, _cursor: usize) -> Cow<'l, str> {
        if line.trim_start().starts_with(['\\', '.']) {
            return line.into();
        }
        let (mut shown, mut copied) = (String::new(), 0);
        for piece in pieces(line) {
            let Some(style) = style_of(piece.class) else { continue };
            let _ = write!(shown, "{}\x1b[{style}m{}\x1b[0m", &line[copied..piece.start], piece.text);
            copied = piece.range().end;
        }
        (shown + &line[copied..]).into()
    }

    fn highlight_prompt<'b, 's: 'b, 'p: 'b>(&'s self, prompt: &'p str, _default: bool) -> Cow<'b, str> {
        format!("\x1b[1m{prompt}\x1b[0m").into()
    }

    fn highlight_hint<'h>(&self, hint: &'h str) -> Cow<'h, str> {
        format!("\x1b[2m{hint}\x1b[0m").into()
    }

    /// One more character can change the colour of all that follows.
    fn highlight_char(&self, _line: &str, _cursor: usize, kind: CmdKind) -> bool {
        kind != CmdKind::MoveCursor
    }
}

/// Only the terminal's own eight colours, which suit its background.
fn style_of(class: Class) -> Option<&'static str> {
    Some(match class {
        Class::Keyword => "1;34",
        Class::Type | Class::Function => "36",
        Class::String => "32",
        Class::Number => "33",
        Class::Binding => "35",
        Class::Comment => "2",
        Class::Unclosed | Class::Stray => "31",
        Class::Name | Class::QuotedName | Class::Symbol => return None,
    })
}
