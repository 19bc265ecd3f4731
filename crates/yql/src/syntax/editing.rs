//! What an editor needs to know about a text that is being typed. Any text is accepted, parsable or not.

use super::lexer::{self, Kind};
use super::{RESERVED, primitive_type};
use std::ops::Range;
use weir_types::backquoted;

/// The words that are worth highlighting and completing. Only those in `RESERVED` cannot also be names.
#[rustfmt::skip]
pub const KEYWORDS: &[&str] = &[
    "ADD", "ALL", "ALTER", "AND", "ANY", "AS", "ASC", "BATCH", "BEGIN", "BETWEEN", "BY", "CASE", "CHANGEFEED",
    "COLUMN", "COMMIT", "CONSUMER", "COVER", "CREATE", "CROSS", "CUBE", "CURRENT", "DECLARE", "DEFAULT", "DELETE",
    "DESC", "DESCRIBE", "DISTINCT", "DROP", "ELSE", "END", "ESCAPE", "EXCEPT", "EXCLUSION", "EXISTS", "FALSE", "FAMILY",
    "FLATTEN", "FOLLOWING", "FOR", "FROM", "FULL", "GLOBAL", "GRANT", "GROUP", "HAVING", "IF", "ILIKE", "IN", "INDEX",
    "INNER", "INSERT", "INTERSECT", "INTO", "IS", "JOIN", "KEY", "LEFT", "LIKE", "LIMIT", "NOT", "NULL", "OFFSET", "ON",
    "ONLY", "OR", "ORDER", "OUTER", "OVER", "PARTITION", "PASSWORD", "PRAGMA", "PRECEDING", "PRIMARY", "REGEXP",
    "RENAME", "REPLACE", "RESET", "RETURN", "RETURNING", "REVOKE", "RIGHT", "ROLLBACK", "ROLLUP", "ROW", "ROWS",
    "SELECT", "SEMI", "SET", "SHOW", "TABLE", "THEN", "TO", "TOPIC", "TRANSACTION", "TRANSFER", "TRUE", "UNBOUNDED",
    "UNION", "UNIQUE", "UPDATE", "UPSERT", "USER", "USING", "VALUES", "VIEW", "WHEN", "WHERE", "WINDOW", "WITH", "XOR",
    "YDBVIEW",
];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Class {
    Keyword,
    Type,
    /// A word before `(` or beside `::`.
    Function,
    Name,
    QuotedName,
    /// `$name`.
    Binding,
    Number,
    String,
    Symbol,
    Comment,
    /// A string, quoted name or comment that runs to the end of the text.
    Unclosed,
    /// A character that no token starts with.
    Stray,
}

/// A token or a run of comments.
#[derive(Debug, Clone, Copy)]
pub struct Piece<'t> {
    pub class: Class,
    pub text: &'t str,
    /// In bytes.
    pub start: usize,
}

impl Piece<'_> {
    pub fn range(&self) -> Range<usize> {
        self.start..self.start + self.text.len()
    }

    /// Whether it is this symbol, or this word in any case.
    pub fn is(&self, wanted: &str) -> bool {
        self.text.eq_ignore_ascii_case(wanted)
    }

    pub fn is_word(&self) -> bool {
        matches!(self.class, Class::Keyword | Class::Type | Class::Function | Class::Name)
    }

    /// What a word, a quoted name or a binding stands for, without quotes or `$`.
    pub fn name(&self) -> Option<String> {
        let text = if self.class == Class::Binding { &self.text[1..] } else { self.text };
        match self.class {
            Class::QuotedName | Class::Binding if text.starts_with(['`', '"']) => {
                String::from_utf8(lexer::unquote(text, true, Default::default()).ok()?).ok()
            }
            _ => (self.is_word() || self.class == Class::Binding).then(|| text.into()),
        }
    }
}

/// Everything but the blanks, in order.
pub fn pieces(text: &str) -> Vec<Piece<'_>> {
    let (ansi, mut pieces, mut at) = (lexer::is_ansi(text), Vec::new(), 0);
    // Whatever the lexer passes over, and is not blank, is comments.
    let mut push = |class: Option<Class>, Range { start, end }: Range<usize>, at: &mut usize| {
        let gap = text[*at..start].trim_start();
        pieces.extend((!gap.is_empty()).then(|| Piece {
            class: Class::Comment,
            text: gap.trim_end(),
            start: start - gap.len(),
        }));
        pieces.extend(class.map(|class| Piece { class, text: &text[start..end], start }));
        *at = end;
    };
    loop {
        let mut tokens = Vec::new();
        let scanned = lexer::scan(text, at, ansi, &mut tokens);
        for token in tokens {
            let range = token.span.start as usize..token.span.end as usize;
            push(Some(class_of(token.kind, text, range.clone())), range, &mut at);
        }
        let Err(fault) = scanned else {
            push(None, text.len()..text.len(), &mut at);
            return pieces;
        };
        let start = fault.span.start as usize;
        match text.as_bytes()[start].is_ascii_graphic() {
            true => push(Some(Class::Unclosed), start..text.len(), &mut at),
            false => push(Some(Class::Stray), start..text.ceil_char_boundary(start + 1), &mut at),
        }
    }
}

/// The pieces that the parser sees: all but the comments.
pub fn code(text: &str) -> Vec<Piece<'_>> {
    pieces(text).into_iter().filter(|piece| piece.class != Class::Comment).collect()
}

fn class_of(kind: Kind, text: &str, range: Range<usize>) -> Class {
    let (before, word, after) = (&text[..range.start], &text[range.clone()], &text[range.end..]);
    match kind {
        Kind::Word if before.ends_with("::") || after.starts_with("::") => Class::Function,
        Kind::Word if before.ends_with('.') => Class::Name,
        Kind::Word if is_among(word, KEYWORDS) => Class::Keyword,
        // Columns are often called `date` or `text`, so only a type's own spelling counts.
        Kind::Word if word.starts_with(char::is_uppercase) && primitive_type(word).is_some() => Class::Type,
        Kind::Word if after.starts_with('(') => Class::Function,
        Kind::Word => Class::Name,
        Kind::QuotedName => Class::QuotedName,
        Kind::Binding => Class::Binding,
        Kind::Number => Class::Number,
        Kind::String => Class::String,
        Kind::Symbol | Kind::End => Class::Symbol,
    }
}

fn is_among(word: &str, words: &[&str]) -> bool {
    words.iter().any(|known| known.eq_ignore_ascii_case(word))
}

/// Each statement with the `;` that ends it, and last whatever follows those, which may be nothing.
pub fn statements<'p, 't>(code: &'p [Piece<'t>]) -> Vec<&'p [Piece<'t>]> {
    // The body of a lambda has semicolons of its own.
    let (mut statements, mut start, mut depth) = (Vec::new(), 0, 0usize);
    for (at, piece) in code.iter().enumerate() {
        depth = (depth + usize::from(piece.is("{"))).saturating_sub(piece.is("}").into());
        if depth == 0 && piece.is(";") {
            statements.push(&code[std::mem::replace(&mut start, at + 1)..=at]);
        }
    }
    statements.push(&code[start..]);
    statements
}

/// Whether every statement has its `;`.
pub fn is_complete(text: &str) -> bool {
    statements(&code(text)).last().is_some_and(|rest| rest.is_empty())
}

/// The statement that the byte `at` is in or follows, without its comments.
pub fn statement_at(text: &str, at: usize) -> Vec<Piece<'_>> {
    let code = code(text);
    let all = statements(&code);
    let (rest, ended) = all.split_last().expect("there is always a rest");
    ended.iter().find(|own| own.last().is_some_and(|end| end.start >= at)).unwrap_or(rest).to_vec()
}

/// Whether a text may hold a password or a token, even if it is misspelt or commented out. In doubt, it does.
pub fn holds_secret(text: &str) -> bool {
    let lower = text.to_lowercase();
    let words: Vec<_> = lower.split(|letter: char| !letter.is_alphanumeric()).filter(|word| !word.is_empty()).collect();
    let has_literal = lower.contains(['\'', '"']) || lower.contains("@@");
    let names_secret = ["passw", "secret"].iter().any(|part| lower.contains(part))
        || words.iter().any(|word| matches!(*word, "token" | "pwd"));
    let is_near = |word: &str, verb| strsim::osa_distance(&word[..word.floor_char_boundary(16)], verb) <= 2;
    let is_about_login = |pair: &[&str]| {
        (is_near(pair[0], "create") || is_near(pair[0], "alter")) && (is_near(pair[1], "user") || pair[1] == "role")
    };
    let has_login_in_url = lower.split("://").skip(1).any(|rest| {
        let authority = rest.split(['/', ' ', '\'', '"']).next().unwrap_or_default();
        authority.split_once('@').is_some_and(|(login, _)| login.contains(':'))
    });
    has_literal && names_secret || words.windows(2).any(is_about_login) || has_login_in_url
}

/// A name as a query must spell it: as it is, or in backquotes.
pub fn spell_name(name: &str) -> String {
    let is_word = |piece: &Piece| piece.is_word() && piece.text == name;
    if pieces(name).first().is_some_and(is_word) && !is_among(name, &RESERVED) { name.into() } else { backquoted(name) }
}
