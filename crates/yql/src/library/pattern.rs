//! LIKE patterns and regular expressions. The checker compiles constant ones to report their errors in place.

use regex::bytes::{Regex, RegexBuilder};
use serde::{Deserialize, Serialize};
use std::borrow::Cow;
use weir_types::{Result, bail, error};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Pattern {
    /// Found anywhere in the text.
    Search,
    /// Covers the whole text.
    Whole,
}

/// Compiles RE2 syntax, in which `\d`, `\w`, `\s` and `\b` know only ASCII.
pub fn compile_pattern(pattern: &[u8], kind: Pattern, case_sensitive: bool) -> Result<Regex> {
    let pattern = str::from_utf8(pattern).map_err(|_| error!(Query, "a regular expression must be valid UTF-8"))?;
    let source = translate(pattern);
    let build = |source: &str| {
        RegexBuilder::new(source).case_insensitive(!case_sensitive).build().map_err(|error| {
            let reason = error.to_string();
            let reason = reason.lines().last().unwrap_or_default().trim_start_matches("error: ");
            error!(Query, "bad regular expression `{pattern:.80}`: {reason}")
        })
    };
    let regex = build(&source)?;
    if kind == Pattern::Whole { build(&format!(r"\A(?:{source})\z")) } else { Ok(regex) }
}

/// RE2's syntax in that of the `regex` crate, which gives a meaning to more characters.
fn translate(mut rest: &str) -> String {
    let (mut source, mut in_class) = (String::new(), false);
    while let Some(letter) = rest.chars().next() {
        let (whole, after) = (rest, &rest[letter.len_utf8()..]);
        let through = |close: &str| whole.find(close).map_or(whole.len(), |at| at + close.len());
        let (replacement, length): (Option<Cow<str>>, _) = match (letter, after.chars().next()) {
            ('\\', Some('Q')) => {
                let quoted = whole[2..].split("\\E").next().unwrap_or_default();
                (Some(regex::escape(quoted).into()), whole.len().min(quoted.len() + 4))
            }
            ('\\', Some('p' | 'P' | 'x')) if after[1..].starts_with('{') => (None, through("}")),
            ('\\', Some(next)) => (ascii_escape(next).map(Cow::from), 1 + next.len_utf8()),
            ('[', Some(':')) if in_class && whole.contains(":]") => (None, through(":]")),
            ('[' | '&' | '~', _) if in_class => (Some(format!("\\{letter}").into()), 1),
            // A bracket that comes first does not close its class.
            ('[', _) => {
                in_class = true;
                (None, ["[^]", "[]"].iter().find(|start| whole.starts_with(**start)).map_or(1, |start| start.len()))
            }
            (']', _) => {
                in_class = false;
                (None, 1)
            }
            ('{', _) if !in_class && !is_repetition(after) => (Some("\\{".into()), 1),
            _ => (None, letter.len_utf8()),
        };
        source += replacement.as_deref().unwrap_or(&whole[..length]);
        rest = &whole[length..];
    }
    source
}

#[rustfmt::skip]
fn ascii_escape(letter: char) -> Option<&'static str> {
    let meanings = [
        "[[:digit:]]", "[[:^digit:]]", "[[:word:]]", "[[:^word:]]", "[[:space:]]", "[[:^space:]]", r"(?-u:\b)", r"(?-u:\B)", "<", ">",
    ];
    "dDwWsSbB<>".find(letter).map(|at| meanings[at])
}

/// Whether a text starts with `n}`, `n,}` or `n,m}`.
fn is_repetition(text: &str) -> bool {
    let rest = text.trim_start_matches(|letter: char| letter.is_ascii_digit() || letter == ',');
    text.starts_with(|letter: char| letter.is_ascii_digit()) && rest.starts_with('}')
}

#[derive(Debug, PartialEq, Eq)]
pub enum LikePiece {
    Text(Vec<u8>),
    /// `_`
    One,
    /// `%`
    Many,
}

/// Splits a LIKE pattern. `escape` is empty or one byte.
pub fn like_pieces(pattern: &[u8], escape: &[u8]) -> Result<Vec<LikePiece>> {
    if !matches!(escape, [] | [_]) || matches!(escape, b"%" | b"_") {
        bail!(Query, "ESCAPE takes one ASCII character other than `%` and `_`");
    }
    let (mut pieces, mut bytes) = (Vec::new(), pattern.iter());
    while let Some(mut byte) = bytes.next() {
        match byte {
            b'%' if pieces.last() == Some(&LikePiece::Many) => {}
            b'%' => pieces.push(LikePiece::Many),
            b'_' => pieces.push(LikePiece::One),
            _ => {
                if escape == [*byte] {
                    byte = bytes
                        .next()
                        .ok_or_else(|| error!(Query, "a LIKE pattern cannot end with its escape character"))?;
                }
                match pieces.last_mut() {
                    Some(LikePiece::Text(text)) => text.push(*byte),
                    _ => pieces.push(LikePiece::Text(vec![*byte])),
                }
            }
        }
    }
    Ok(pieces)
}

/// The field that a pattern for `ydbview_like` names, as in `@@field@pattern`, and the pattern of its value.
pub fn split_field(pattern: &[u8]) -> (Option<&[u8]>, &[u8]) {
    let named =
        pattern.strip_prefix(b"@@").and_then(|rest| Some(rest.split_at(rest.iter().position(|byte| *byte == b'@')?)));
    named.map_or((None, pattern), |(field, rest)| (Some(field), &rest[1..]))
}
