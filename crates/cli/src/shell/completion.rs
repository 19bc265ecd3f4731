//! What Tab offers. Tables and columns are asked for at each press, so they are never out of date.

use super::commands::{self, Action};
use super::session::{Session, ask};
use crate::database::Database;
use itertools::Itertools;
use rustyline::completion::{FilenameCompleter, Pair};
use std::time::{Duration, Instant};
use weir_server::client::{Caller, Interruption, Wish};
use weir_server::shell_protocol::{Names, ShellCommand, ShellOutcome};
use weir_types::YqlType;
use weir_types::backquoted;
use weir_yql::editing::{Class, KEYWORDS, Piece, code, pieces, spell_name, statement_at};

/// Ctrl+C is only a key while a line is edited, so a slow server is given up on.
const PATIENCE: Duration = Duration::from_secs(2);
const INDENT: &str = "    ";

#[rustfmt::skip]
const FIRST_WORDS: [&str; 19] = [
    "ALTER", "BATCH", "BEGIN", "COMMIT", "CREATE", "DELETE", "DESCRIBE", "DROP", "EXPLAIN", "GRANT", "INSERT", "PRAGMA",
    "REPLACE", "REVOKE", "ROLLBACK", "SELECT", "SHOW", "UPDATE", "UPSERT",
];
const BEFORE_PATH: [&str; 11] =
    ["FROM", "JOIN", "INTO", "UPDATE", "DESCRIBE", "TABLE", "VIEW", "TOPIC", "TRANSFER", "YDBVIEW", "EXISTS"];

pub struct Completion {
    database: Database,
    bindings: Vec<String>,
}

/// The word at the cursor, and the names that it could become.
struct Offer<'l> {
    typed: &'l str,
    found: Vec<Pair>,
}

impl Completion {
    pub fn of(session: &Session) -> Self {
        Self { database: session.database.clone(), bindings: session.definitions.names().map(Into::into).collect() }
    }

    /// Where the word before the cursor starts, and what could take its place.
    pub fn at(&self, line: &str, cursor: usize) -> (usize, Vec<Pair>) {
        let before = &line[..cursor];
        if before.rsplit('\n').next().is_some_and(|last| last.trim().is_empty()) {
            return (cursor, vec![Pair { display: INDENT.into(), replacement: INDENT.into() }]);
        }
        if let Some((name, _)) = before.trim_start().strip_prefix(['\\', '.']).and_then(|own| own.split_once(' '))
            && commands::action(name) == Some(Action::Read)
        {
            return FilenameCompleter::new().complete_path(line, cursor).unwrap_or_default();
        }
        let offer = match before.trim_start().strip_prefix(['\\', '.']) {
            Some(command) => self.in_command(command, &line[cursor..]),
            None => self.in_statement(before, &line[cursor..]),
        };
        let found = offer.found.into_iter().unique_by(|pair| pair.replacement.clone());
        (cursor - offer.typed.len(), found.collect())
    }

    fn in_command<'l>(&self, command: &'l str, after: &str) -> Offer<'l> {
        let Some((name, argument)) = command.split_once(' ') else {
            return Offer::new(command).words(commands::names());
        };
        let offer = Offer::new(argument.trim_start());
        match commands::action(name) {
            Some(Action::Explain) => self.in_statement(argument, after),
            Some(Action::Describe | Action::Tables) => offer.words(self.names(&[]).paths),
            Some(Action::Format) => offer.words(commands::formats().map(|(name, _)| name)),
            Some(Action::Timing) => offer.words(["on", "off"]),
            Some(Action::Help) => offer.words(weir_yql::functions().map(|function| function.name)),
            _ => offer,
        }
    }

    fn in_statement<'l>(&self, before: &'l str, after: &str) -> Offer<'l> {
        let ending = |also: &str| &before[before.trim_end_matches(|c: char| is_in_word(c) || also.contains(c)).len()..];
        let (path, word) = match pieces(before).last().filter(|last| last.range().end == before.len()) {
            Some(last) if last.class == Class::Unclosed && last.text.starts_with('`') => (last.text, last.text),
            Some(Piece { class: Class::Unclosed | Class::String | Class::Comment | Class::QuotedName, .. }) => {
                return Offer::new("");
            }
            _ => (ending("/.-"), ending(":$")),
        };
        let last_before = |typed: &str| code(&before[..before.len() - typed.len()]).pop();
        if last_before(path).is_some_and(|last| BEFORE_PATH.iter().any(|keyword| last.is(keyword))) {
            let is_wanted = |known: &String| !known.starts_with(".sys/") || path.contains('.');
            return Offer::new(path).names(self.names(&[]).paths.into_iter().filter(is_wanted));
        }
        let (offer, start) = (Offer::new(word), before.len() - word.len());
        if word.starts_with('$') {
            let in_entry = code(&before[..start]).into_iter().filter(|piece| piece.class == Class::Binding);
            let known = in_entry.filter_map(|piece| piece.name()).chain(self.bindings.clone());
            return offer.words(known.map(|name| format!("${}", spell_name(&name))));
        }
        let Some(last) = last_before(word).filter(|last| !last.is(";") && !last.is("EXPLAIN")) else {
            return offer.in_typed_case(FIRST_WORDS);
        };
        let types = YqlType::PRIMITIVES.map(|ty| ty.to_string());
        if ends_operand(&code(&before[..start])) {
            let offer = if word.is_empty() { return offer } else { offer.in_typed_case(KEYWORDS.iter().copied()) };
            // A type follows the name of a new column.
            let defines = statement_at(before, start).first().is_some_and(|own| own.is("CREATE") || own.is("ALTER"));
            return offer.words(types.into_iter().filter(|_| defines));
        }
        let rest = format!("{}{after}", &before[..start]);
        let offer = offer.names(self.names(&statement_at(&rest, start)).columns);
        if word.is_empty() || word.starts_with('`') || last.is(".") {
            return offer;
        }
        let offer = offer.in_typed_case(KEYWORDS.iter().copied());
        let offer = offer.in_typed_case(weir_yql::functions().map(|function| function.name));
        offer.words(types)
    }

    /// Nothing, if the server does not answer.
    fn names(&self, statement: &[Piece]) -> Names {
        struct Hurried(Instant);
        impl Caller for Hurried {
            fn interruption(&self) -> Option<Interruption> {
                let started = self.0;
                Some(Box::new(move || if started.elapsed() > PATIENCE { Wish::Leave } else { Wish::Wait }))
            }
        }
        let named = statement.iter().filter_map(Piece::name).unique().collect();
        match ask(&self.database, ShellCommand::Names(named), &mut Hurried(Instant::now())) {
            Ok(ShellOutcome::Names(names)) => names,
            _ => Names::default(),
        }
    }
}

/// Neither a column nor a function can come next.
fn ends_operand(code: &[Piece]) -> bool {
    match code {
        [.., before, star] if star.is("*") => ["SELECT", "DISTINCT", ",", "."].iter().any(|own| before.is(own)),
        [.., last] if last.class == Class::Symbol => last.is(")") || last.is("]"),
        [.., last] => last.class != Class::Keyword && !last.is("WITHOUT"),
        [] => false,
    }
}

fn is_in_word(letter: char) -> bool {
    letter.is_alphanumeric() || letter == '_'
}

impl<'l> Offer<'l> {
    fn new(typed: &'l str) -> Self {
        Self { typed, found: Vec::new() }
    }

    fn add(mut self, candidates: impl IntoIterator<Item = impl AsRef<str>>, spell: impl Fn(&str) -> String) -> Self {
        let start = self.typed.trim_start_matches('`').to_lowercase();
        let matching = candidates.into_iter().filter(|own| own.as_ref().to_lowercase().starts_with(&start));
        let spelt = matching.map(|own| spell(own.as_ref()));
        self.found.extend(spelt.map(|text| Pair { display: text.clone(), replacement: text }));
        self
    }

    fn words(self, words: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.add(words, str::to_owned)
    }

    fn names(self, names: impl IntoIterator<Item = String>) -> Self {
        let spell = if self.typed.starts_with('`') { backquoted } else { spell_name };
        self.add(names, spell)
    }

    /// Words in capitals follow a user who types in lower case.
    fn in_typed_case(self, words: impl IntoIterator<Item = &'static str>) -> Self {
        let is_lower = self.typed.starts_with(char::is_lowercase);
        self.add(
            words,
            |word| if is_lower && !word.contains(char::is_lowercase) { word.to_lowercase() } else { word.into() },
        )
    }
}
