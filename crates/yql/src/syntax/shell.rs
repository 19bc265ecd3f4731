//! How a shell turns what is entered into scripts, when transactions and `$names` outlast one entry.
//!
//! Texts are cut at the edges of tokens, and are otherwise as typed.

use super::editing::{Class, Piece, code, statements};
use super::lexer::is_ansi;
use std::collections::HashSet;
use weir_types::{Result, bail};

const ANSI_LINE: &str = "--!ansi_lexer\n";

#[derive(Debug, Clone, PartialEq)]
pub enum Step {
    /// Runs in the open transaction if there is one, and otherwise as any script does.
    Script(String),
    Begin,
    Commit,
    Rollback,
}

/// An entry means what it would as a script. It is cut only where it ends the open transaction, or leaves one open.
pub fn steps(text: &str, is_in_transaction: bool) -> Vec<Step> {
    let code = code(text);
    let all: Vec<_> = statements(&code).into_iter().filter(|own| own.iter().any(|piece| !piece.is(";"))).collect();
    let script = |part: &[&[Piece]]| {
        let range = part.first()?.first()?.start..part.last()?.last()?.range().end;
        Some(Step::Script(format!("{}{}", if is_ansi(text) { ANSI_LINE } else { "" }, &text[range])))
    };
    let (mut steps, mut rest) = (Vec::new(), &all[..]);
    if is_in_transaction {
        let Some(at) = rest.iter().position(|own| boundary(own).is_some()) else {
            return script(rest).into_iter().collect();
        };
        steps.extend(script(&rest[..at]).into_iter().chain(boundary(rest[at])));
        rest = &rest[at + 1..];
    }
    let is_begin = |own: &[Piece]| boundary(own) == Some(Step::Begin);
    // Of two BEGINs with no end between them, the second is refused.
    let after_ends = rest.iter().rposition(|own| boundary(own).is_some() && !is_begin(own)).map_or(0, |at| at + 1);
    let opens = rest[after_ends..].iter().position(|own| is_begin(own)).map_or(rest.len(), |at| after_ends + at);
    steps.extend(match &rest[..opens] {
        [only] => boundary(only).or_else(|| script(&[only])),
        closed => script(closed),
    });
    for part in rest[opens..].chunk_by(|left, right| !is_begin(left) && !is_begin(right)) {
        steps.extend(boundary(part[0]).or_else(|| script(part)));
    }
    steps
}

fn boundary(statement: &[Piece]) -> Option<Step> {
    let (first, rest) = statement.split_first()?;
    let is_bare = match rest {
        [word, after @ ..] if word.is("TRANSACTION") => after.iter().all(|piece| piece.is(";")),
        _ => rest.iter().all(|piece| piece.is(";")),
    };
    let named = [("BEGIN", Step::Begin), ("COMMIT", Step::Commit), ("ROLLBACK", Step::Rollback)];
    named.into_iter().find(|(word, _)| is_bare && first.is(word)).map(|(_, step)| step)
}

/// The pragmas and the `$name = ...` statements of earlier scripts.
#[derive(Default)]
pub struct Definitions(Vec<Definition>);

struct Definition {
    text: String,
    is_ansi: bool,
    /// A pragma has none.
    defines: Vec<String>,
    reads: Vec<String>,
}

impl Definitions {
    /// Takes those of a script that has run.
    pub fn remember(&mut self, script: &str) {
        for statement in statements(&code(script)) {
            let (Some(first), Some(last)) = (statement.first(), statement.last()) else { continue };
            if first.is("PRAGMA") || first.class == Class::Binding {
                let (defines, reads) = names_in(statement);
                let text =
                    format!("{}{}\n", &script[first.start..last.range().end], if last.is(";") { "" } else { ";" });
                self.0.push(Definition { text, is_ansi: is_ansi(script), defines, reads });
            }
        }
    }

    /// The script, after every pragma and the definitions that it reads. One that it does not read cannot fail it.
    pub fn complete(&self, script: &str) -> Result<String> {
        let (ansi, mut needed, mut parts) = (is_ansi(script), HashSet::new(), vec![script]);
        let mut need = |defines: &[String], reads: &[String], always: bool| {
            let is_needed = defines.iter().filter(|name| needed.remove(*name)).count() > 0 || always;
            needed.extend(reads.iter().filter(|_| is_needed).cloned());
            is_needed
        };
        for (defines, reads) in statements(&code(script)).into_iter().rev().map(names_in) {
            need(&defines, &reads, true);
        }
        for own in self.0.iter().rev().filter(|own| need(&own.defines, &own.reads, own.defines.is_empty())) {
            // Only quotes, escapes and comments mean different things to the two lexers.
            if own.is_ansi != ansi && ["\"", "''", "\\", "/*"].iter().any(|mark| own.text.contains(mark)) {
                let text = own.text.trim();
                bail!(Query, "only one of this and the earlier `{text}` is for the ANSI lexer; use another session");
            }
            parts.push(&own.text);
        }
        parts.extend(ansi.then_some(ANSI_LINE));
        Ok(parts.into_iter().rev().collect())
    }

    /// Without the `$`.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().flat_map(|own| &own.defines).map(String::as_str)
    }
}

/// The `$names` that a statement defines, and those that it may read.
fn names_in(statement: &[Piece]) -> (Vec<String>, Vec<String>) {
    let names =
        |part: &[Piece]| part.iter().filter(|own| own.class == Class::Binding).filter_map(Piece::name).collect();
    let is_definition = statement.first().is_some_and(|first| first.class == Class::Binding);
    let sign = statement.iter().position(|piece| piece.is("=")).filter(|_| is_definition).unwrap_or(0);
    (names(&statement[..sign]), names(&statement[sign..]))
}
