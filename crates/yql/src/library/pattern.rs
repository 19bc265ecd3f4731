//! LIKE patterns and regular expressions. The checker compiles constant ones to report their errors in place.

use regex::bytes::{Regex, RegexBuilder};
use weir_types::{Result, bail, error};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Pattern {
    /// Found anywhere in the text.
    Search,
    /// Covers the whole text.
    Whole,
}

/// Compiles RE2 syntax, in which `\d`, `\w`, `\s` and `\b` know only ASCII.
pub fn compile_pattern(pattern: &[u8], kind: Pattern, case_sensitive: bool) -> Result<Regex> {
    let pattern = str::from_utf8(pattern).map_err(|_| error!(Query, "a regular expression must be valid UTF-8"))?;
    let (mut source, mut letters) = (String::new(), pattern.chars());
    while let Some(letter) = letters.next() {
        let escaped = if letter == '\\' { letters.next() } else { None };
        match escaped {
            Some('d') => source += "[[:digit:]]",
            Some('D') => source += "[[:^digit:]]",
            Some('w') => source += "[[:word:]]",
            Some('W') => source += "[[:^word:]]",
            Some('s') => source += "[[:space:]]",
            Some('S') => source += "[[:^space:]]",
            Some('b') => source += r"(?-u:\b)",
            Some('B') => source += r"(?-u:\B)",
            Some(angle @ ('<' | '>')) => source.push(angle),
            _ => source.extend([letter].into_iter().chain(escaped)),
        }
    }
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
