//! LIKE and regular expressions.

use super::Call;
use arrow::array::{Array, ArrayRef, BooleanArray};
use memchr::memmem::Finder;
use regex::bytes::Regex;
use std::sync::Arc;
use weir_types::view_table::combined_values;
use weir_types::{Result, error};
use weir_yql::LikePiece::{Many, One, Text};
use weir_yql::{Pattern, compile_pattern, like_pieces};

#[derive(Clone)]
pub enum Matcher {
    Equals(Vec<u8>),
    /// A pattern with `%` but no `_`: its start, the texts that follow in order, and its end.
    Texts(Vec<u8>, Vec<Finder<'static>>, Vec<u8>),
    Regex(Regex),
    /// Of any value in a `ydbview_like` text, or of those with this name.
    AnyValue(Option<Vec<u8>>, Box<Self>),
}

impl Matcher {
    pub fn contains(part: &[u8]) -> Self {
        Self::Texts(vec![], vec![Finder::new(part).into_owned()], vec![])
    }

    pub fn like(pattern: &[u8], escape: &[u8], case_sensitive: bool) -> Result<Self> {
        let pieces = like_pieces(pattern, escape)?;
        if case_sensitive && !pieces.contains(&One) {
            let mut texts = pieces
                .split(|piece| *piece == Many)
                .map(|run| if let [Text(text)] = run { text.clone() } else { Vec::new() });
            let (start, end) = (texts.next().unwrap_or_default(), texts.next_back());
            let middle = texts.map(|text| Finder::new(&text).into_owned()).collect();
            return Ok(if let Some(end) = end { Self::Texts(start, middle, end) } else { Self::Equals(start) });
        }
        let mut source = String::new();
        for piece in &pieces {
            match piece {
                Many => source += "(?s-u:.*)",
                // One character, or one byte that can start none.
                One => source += r"(?:(?s:.)|(?-u:[\xC0\xC1\xF5-\xFF]))",
                Text(text) => {
                    source += &regex::escape(
                        str::from_utf8(text).map_err(|_| error!(Query, "this LIKE pattern must be valid UTF-8"))?,
                    )
                }
            }
        }
        // A `%` at either end is faster as a missing anchor.
        let source = source.strip_prefix("(?s-u:.*)").map_or_else(|| format!(r"\A{source}"), str::to_owned);
        let source = source.strip_suffix("(?s-u:.*)").map_or_else(|| format!(r"{source}\z"), str::to_owned);
        compile_pattern(source.as_bytes(), Pattern::Search, case_sensitive).map(Self::Regex)
    }

    #[inline]
    fn matches(&self, text: &[u8]) -> bool {
        match self {
            Self::Equals(wanted) => text == wanted,
            Self::Texts(start, middle, end) => {
                let rest = if start.is_empty() { Some(text) } else { text.strip_prefix(&start[..]) };
                let rest = if end.is_empty() { rest } else { rest.and_then(|rest| rest.strip_suffix(&end[..])) };
                rest.is_some_and(|rest| {
                    middle
                        .iter()
                        .try_fold(rest, |rest, part| Some(&rest[part.find(rest)? + part.needle().len()..]))
                        .is_some()
                })
            }
            Self::Regex(regex) => regex.is_match(text),
            Self::AnyValue(field, inner) => combined_values(text)
                .any(|(name, value)| field.as_ref().is_none_or(|field| **field == *name) && inner.matches(&value)),
        }
    }
}

/// For the arguments `text, pattern` and perhaps an escape.
pub fn test(call: &Call, compile: impl Fn(&[u8], &[u8]) -> Result<Matcher>) -> Result<ArrayRef> {
    let (texts, patterns) = (call.args[0].bytes(), call.args[1].bytes());
    let escapes = call.args.get(2).map(super::Datum::bytes);
    let source = |row| Some((patterns.get(row)?, escapes.as_ref().map_or(Some(&[][..]), |escapes| escapes.get(row))?));
    if let Some((pattern, escape)) =
        source(0).filter(|_| call.args[1..].iter().all(|arg| arg.is_scalar) && texts.array.len() == call.rows)
    {
        let shared = call.prepared(1, || compile(pattern, escape))?;
        // Threads that share a regular expression take a lock for every row; a copy costs less on a large batch.
        let own = (call.rows >= 1024).then(|| Matcher::clone(&shared));
        let matcher = own.as_ref().unwrap_or(&shared);
        return Ok(Arc::new(BooleanArray::from_unary(&texts.array, |text| matcher.matches(text))));
    }
    let mut last: Option<(_, Matcher)> = None;
    call.each_bool(|row| {
        let (text, source) = (texts.get(row)?, source(row)?);
        if last.as_ref().is_none_or(|(known, _)| *known != source) {
            last = Some((source, call.check(compile(source.0, source.1))?));
        }
        last.as_ref().map(|(_, matcher)| matcher.matches(text))
    })
}
