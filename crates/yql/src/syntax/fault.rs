//! An error at a place in the text, and how it is shown.

use weir_types::{Error, ErrorKind, Position};

/// A range of bytes of the script.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Span {
    pub start: u32,
    pub end: u32,
}

#[derive(Debug)]
pub struct Fault {
    pub kind: ErrorKind,
    pub message: String,
    pub span: Span,
}

pub type Result<T> = std::result::Result<T, Box<Fault>>;

/// Characters of the line that are shown on each side of the fault.
const CONTEXT_CHARS: usize = 60;

impl Span {
    pub fn to(self, last: Self) -> Self {
        Self { start: self.start, end: last.end.max(self.start) }
    }

    pub fn fault(self, kind: ErrorKind, message: String) -> Box<Fault> {
        Box::new(Fault { kind, message, span: self })
    }

    pub fn unsupported(self, feature: impl std::fmt::Display) -> Box<Fault> {
        self.fault(ErrorKind::Unsupported, format!("{feature} is not supported"))
    }
}

/// Builds a [`Fault`] of the kind `Query`: `fault!(span, "unknown name {name}")`.
macro_rules! fault {
    ($span:expr, $($message:tt)+) => {
        $span.fault(weir_types::ErrorKind::Query, format!($($message)+))
    };
}

/// Returns a [`Fault`] from the enclosing function.
macro_rules! fail {
    ($($args:tt)+) => {
        return Err($crate::syntax::fault!($($args)+))
    };
}

pub(crate) use {fail, fault};

/// A place in the text, kept for errors that are found after the script is compiled.
#[derive(Debug, Clone)]
pub struct Place {
    pub position: Position,
    excerpt: String,
}

impl Fault {
    pub fn into_error(self, text: &str) -> Error {
        let is_quoted = text.get(self.span.start as usize..).is_some_and(|rest| rest.starts_with('"'));
        let hint =
            if is_quoted && self.message.ends_with("got String") { "; a name is quoted with backquotes" } else { "" };
        Place::new(text, self.span).error(self.kind, self.message + hint)
    }
}

impl Place {
    pub fn error(&self, kind: ErrorKind, message: impl std::fmt::Display) -> Error {
        Error { position: Some(self.position), ..Error::new(kind, format!("{message}\n{}", self.excerpt)) }
    }

    pub(crate) fn new(text: &str, span: Span) -> Self {
        let (before, after) = text.split_at(text.floor_char_boundary(span.start as usize));
        let lead: Vec<char> = before.rsplit('\n').next().unwrap_or_default().chars().collect();
        let rest = after.lines().next().unwrap_or_default();
        let position = Position { line: before.matches('\n').count() as u32 + 1, column: lead.len() as u32 + 1 };

        let printable = |letter: char| if letter.is_control() { ' ' } else { letter };
        let skipped = lead.len().saturating_sub(CONTEXT_CHARS);
        let mut shown = String::from(if skipped > 0 { "..." } else { "" });
        shown.extend(lead[skipped..].iter().copied().map(printable));
        let indent = shown.chars().count();
        shown.extend(rest.chars().take(CONTEXT_CHARS).map(printable));
        if rest.chars().nth(CONTEXT_CHARS).is_some() {
            shown.push_str("...");
        }
        let length = (span.end - span.start) as usize;
        let carets = rest.char_indices().take_while(|(at, _)| *at < length).take(CONTEXT_CHARS).count();
        Self { position, excerpt: format!("  {}\n  {:indent$}{}", shown.trim_end(), "", "^".repeat(carets.max(1))) }
    }
}
