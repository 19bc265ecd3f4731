//! Splits text into tokens, and reads the values of quoted ones.
//!
//! A symbol token is one character. The parser joins adjacent ones, since only it knows whether `>>` shifts or
//! closes two types. Keywords are words like any other.

use super::{Result, Span, fail};
use crate::library::is_export;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Word,
    QuotedName,
    /// `$name`, whose name may be in backquotes.
    Binding,
    Number,
    /// With its quotes and suffix.
    String,
    Symbol,
    End,
}

#[derive(Debug, Clone, Copy)]
pub struct Token {
    pub kind: Kind,
    pub span: Span,
    /// Whether it is between the parentheses of an export function, where `'...'` is a string of standard SQL.
    pub in_export: bool,
}

/// Whether the comments that open the script ask for the ANSI lexer.
pub fn is_ansi(text: &str) -> bool {
    text.trim_start().lines().take_while(|line| line.starts_with("--!")).any(|line| line.trim() == "--!ansi_lexer")
}

/// The tokens of `text`, the last of which is `End`.
pub fn tokenize(text: &str, ansi: bool) -> Result<Vec<Token>> {
    let mut tokens = Vec::new();
    scan(text, if text.starts_with('\u{feff}') { 3 } else { 0 }, ansi, &mut tokens)?;
    let end = tokens.last().map_or(0, |token| token.span.end);
    tokens.push(Token { kind: Kind::End, span: Span { start: end, end }, in_export: false });
    Ok(tokens)
}

/// Adds the tokens from the byte `at` on, up to the first fault.
pub fn scan(text: &str, mut at: usize, ansi: bool, tokens: &mut Vec<Token>) -> Result<()> {
    let bytes = text.as_bytes();
    let span = |start: usize, end: usize| Span { start: start as u32, end: end as u32 };
    let skip = |from: usize, test: fn(&u8) -> bool| from + bytes[from..].iter().take_while(|byte| test(byte)).count();
    let mut export_depth = 0;
    while at < bytes.len() {
        let in_export = export_depth > 0;
        let unclosed = |what: &str| super::fault!(span(at, at + 1), "this {what} is never closed");
        let (kind, end) = match &bytes[at..] {
            [blank, ..] if blank.is_ascii_whitespace() => (None, at + 1),
            // A no-break space, as text that is pasted from a page has.
            [0xc2, 0xa0, ..] => (None, at + 2),
            [b'-', b'-', ..] => (None, skip(at, |byte| *byte != b'\n')),
            [b'/', b'*', ..] => (None, comment_end(bytes, at, ansi).ok_or_else(|| unclosed("comment"))?),
            [b'E' | b'e', b'\'', ..] if in_export => {
                (Some(Kind::String), quoted_end(bytes, at + 1, true, true).ok_or_else(|| unclosed("string"))?)
            }
            [b'a'..=b'z' | b'A'..=b'Z' | b'_', ..] => (Some(Kind::Word), skip(at, is_word)),
            [b'$', next, ..] if is_word(next) => (Some(Kind::Binding), skip(at + 1, is_word)),
            [b'$', b'`', ..] => {
                (Some(Kind::Binding), quoted_end(bytes, at + 1, true, true).ok_or_else(|| unclosed("quoted name"))?)
            }
            [b'0'..=b'9', ..] => {
                let is_member = at > 0 && bytes[at - 1] == b'.';
                (Some(Kind::Number), if is_member { skip(at, u8::is_ascii_digit) } else { number_end(bytes, at) })
            }
            [quote @ (b'`' | b'"'), ..] if *quote == b'`' || ansi => {
                let end = quoted_end(bytes, at, *quote == b'`', true);
                (Some(Kind::QuotedName), end.ok_or_else(|| unclosed("quoted name"))?)
            }
            [first @ (b'"' | b'\''), ..] | [first @ b'@', b'@', ..] => {
                let standard = ansi || in_export && *first == b'\'';
                let end = if *first == b'@' { raw_end(text, at) } else { quoted_end(bytes, at, !standard, standard) };
                let end = end.ok_or_else(|| unclosed("string"))?;
                let has_suffix = skip(end, is_word) == end + 1 && b"sujySUJY".contains(&bytes[end]);
                (Some(Kind::String), end + usize::from(has_suffix))
            }
            [symbol, ..] if symbol.is_ascii_punctuation() => (Some(Kind::Symbol), at + 1),
            _ => {
                let letter = text[at..].chars().next().unwrap_or_default();
                if "‘’‚‛“”„‟«»′″´＇＂".contains(letter) {
                    fail!(span(at, at + 1), "{letter} is a typographic quote; type a plain ' or \" around a string");
                }
                fail!(span(at, at + 1), "unexpected character {letter:?}; put a name that holds it in backquotes");
            }
        };
        let source = |token: &Token| &text[token.span.start as usize..token.span.end as usize];
        let follows_export = || matches!(&tokens[..], [.., select, name] if is_export(source(name)) && source(select).eq_ignore_ascii_case("SELECT"));
        match bytes[at] {
            b'(' if in_export || follows_export() => export_depth += 1,
            b')' if in_export => export_depth -= 1,
            _ => {}
        }
        tokens.extend(kind.map(|kind| Token { kind, span: span(at, end), in_export }));
        at = end;
    }
    Ok(())
}

fn is_word(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || *byte == b'_'
}

fn comment_end(bytes: &[u8], start: usize, nests: bool) -> Option<usize> {
    let (mut at, mut depth) = (start + 2, 1);
    while depth > 0 {
        match bytes.get(at..at + 2)? {
            b"*/" => (at, depth) = (at + 2, depth - 1),
            b"/*" if nests => (at, depth) = (at + 2, depth + 1),
            _ => at += 1,
        }
    }
    Some(at)
}

fn number_end(bytes: &[u8], start: usize) -> usize {
    let is_hex = matches!(bytes[start..], [b'0', b'x' | b'X', ..]);
    let mut at = start + bytes[start..].iter().take_while(|byte| byte.is_ascii_digit()).count();
    at += usize::from(bytes.get(at) == Some(&b'.'));
    loop {
        match &bytes[at..] {
            [b'e' | b'E', b'+' | b'-', b'0'..=b'9', ..] if !is_hex => at += 2,
            [byte, ..] if is_word(byte) => at += 1,
            _ => return at,
        }
    }
}

fn quoted_end(bytes: &[u8], start: usize, backslashes: bool, doubling: bool) -> Option<usize> {
    let (quote, mut at) = (bytes[start], start + 1);
    loop {
        match *bytes.get(at)? {
            b'\\' if backslashes => at += 2,
            byte if byte == quote && doubling && bytes.get(at + 1) == Some(&quote) => at += 2,
            byte if byte == quote => return Some(at + 1),
            _ => at += 1,
        }
    }
}

fn raw_end(text: &str, start: usize) -> Option<usize> {
    let mut at = start + 2;
    loop {
        at += text[at..].find("@@")?;
        match text[at..].bytes().take(4).take_while(|byte| *byte == b'@').count() {
            4 => at += 4,
            run => return Some(at + run),
        }
    }
}

/// The bytes that a string or a quoted name stands for. `quoted` has no suffix.
pub fn unquote(quoted: &str, ansi: bool, span: Span) -> Result<Vec<u8>> {
    if quoted.starts_with('@') {
        return Ok(quoted[2..quoted.len() - 2].replace("@@@@", "@@").into_bytes());
    }
    let (quote, mut rest) = (quoted.as_bytes()[0], &quoted.as_bytes()[1..quoted.len() - 1]);
    let mut out = Vec::with_capacity(rest.len());
    while let [byte, tail @ ..] = rest {
        rest = tail;
        if *byte == b'\\' && (!ansi || quote == b'`') {
            let Some(length) = unescape(rest, &mut out) else {
                fail!(span, "bad escape in quoted text; write a backslash as `\\\\`, or use a raw string `@@...@@`");
            };
            rest = &rest[length..];
        } else {
            out.push(*byte);
            rest = &rest[usize::from(*byte == quote)..];
        }
    }
    Ok(out)
}

/// Appends the value of the C escape that follows a backslash, and gives its length.
pub fn unescape(rest: &[u8], out: &mut Vec<u8>) -> Option<usize> {
    let number = |digits: &[u8], radix| {
        digits.iter().try_fold(0u32, |value, digit| Some(value * radix + char::from(*digit).to_digit(radix)?))
    };
    let (byte, length) = match *rest.first()? {
        b'x' => (number(rest.get(1..3)?, 16)? as u8, 3),
        letter @ (b'u' | b'U') => {
            let length = if letter == b'u' { 5 } else { 9 };
            out.extend(char::from_u32(number(rest.get(1..length)?, 16)?)?.encode_utf8(&mut [0; 4]).bytes());
            return Some(length);
        }
        b'0'..=b'7' => {
            let length = rest.iter().take(3).take_while(|digit| matches!(digit, b'0'..=b'7')).count();
            (u8::try_from(number(&rest[..length], 8)?).ok()?, length)
        }
        letter => match b"abfnrtv".iter().position(|known| *known == letter) {
            Some(index) => (b"\x07\x08\x0c\n\r\t\x0b"[index], 1),
            None if b"\\'\"`?".contains(&letter) => (letter, 1),
            // As in YDB, so that a regular expression such as "\d" means what it says.
            None => (b'\\', 0),
        },
    };
    out.push(byte);
    Some(length)
}
