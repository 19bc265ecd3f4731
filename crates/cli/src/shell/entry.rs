//! What was entered, as scripts and the shell's commands between them. A paste may hold several of each.

use weir_yql::editing::{Piece, code, is_complete, statements};

#[derive(Debug, PartialEq)]
pub enum Part<'e> {
    Script(&'e str),
    /// The name and the argument.
    Command(&'e str, &'e str),
}

pub fn parts(mut entry: &str) -> Vec<Part<'_>> {
    let mut parts = Vec::new();
    loop {
        // A command's line is not YQL, so what follows it is read anew.
        let code = code(entry);
        let next = statements(&code).into_iter().find_map(|own| Some((own.first()?.start, command_in(entry, own)?)));
        let script = &entry[..next.as_ref().map_or(entry.len(), |(start, _)| *start)];
        parts.extend((!script.trim().is_empty()).then_some(Part::Script(script)));
        let Some((_, (command, end))) = next else { return parts };
        parts.push(command);
        entry = &entry[end..];
    }
}

/// Whether Enter runs it.
pub fn is_finished(entry: &str) -> bool {
    !matches!(parts(entry).last(), Some(Part::Script(script)) if !is_complete(script))
}

/// The command that stands in place of a statement, and where it ends. Some are what other shells take as statements.
fn command_in<'e>(entry: &'e str, statement: &[Piece<'e>]) -> Option<(Part<'e>, usize)> {
    let (first, last) = (statement.first()?, statement.last()?);
    let line = entry[first.start..].lines().next()?;
    let is_bare = |line: &str| ["help", "quit", "exit"].iter().any(|word| word.eq_ignore_ascii_case(line));
    let trimmed = line.trim_end().trim_end_matches(';');
    if let Some(command) = trimmed.strip_prefix(['\\', '.']).or(is_bare(trimmed).then_some(trimmed)) {
        let (name, argument) = command.split_once(char::is_whitespace).unwrap_or((command, ""));
        return Some((Part::Command(name, argument.trim()), first.start + line.len()));
    }
    let end = Some(last.range().end).filter(|_| last.is(";"))?;
    match statement {
        [show, tables, _] if show.is("SHOW") && tables.is("TABLES") => Some((Part::Command("tables", ""), end)),
        [explain, ..] if explain.is("EXPLAIN") => {
            Some((Part::Command("explain", entry[explain.range().end..end].trim()), end))
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::Part::{Command, Script};
    use super::*;

    #[test]
    fn a_command_stands_only_where_a_statement_could() {
        assert_eq!(
            parts("\\help it's\nselect 1; -- one\n.rows 5;\nexplain select\n2; show tables; select '\n\\q', t\n.a;"),
            [
                Command("help", "it's"),
                Script("\nselect 1; -- one\n"),
                Command("rows", "5"),
                Command("explain", "select\n2;"),
                Command("tables", ""),
                Script(" select '\n\\q', t\n.a;"),
            ]
        );
        assert!(["", "exit", "select 1; \\q", "\\rows 5\nselect 1;"].into_iter().all(is_finished));
        assert!(
            !["select\nexit", "\\rows 5\nselect 1", "explain select 1", "show tables"].into_iter().any(is_finished)
        );
    }
}
