//! Text to syntax tree, by recursive descent.
//!
//! The height of the tree is bounded here, so that whatever walks or drops it may recurse.

mod access;
pub mod ast;
pub mod editing;
mod export;
mod expr;
mod fault;
mod lexer;
mod literal;
mod primary;
mod query;
mod schema;
pub mod shell;
mod standalone;
mod statement;
mod topic;
mod types;
mod view_table;

pub use fault::{Fault, Place, Result, Span};
pub(crate) use fault::{fail, fault};
pub use lexer::unescape;
pub use types::primitive_type;
pub use weir_types::suggestion;

use crate::{Dialect, limits};
use ast::Name;
use lexer::{Kind, Token};
use weir_types::YqlType;

/// Words that are names only in backquotes, or after a dot or AS.
const RESERVED: [&str; 19] = [
    "ALL", "AND", "AS", "BETWEEN", "CASE", "DISTINCT", "ELSE", "FALSE", "FROM", "HAVING", "LIMIT", "NOT", "NULL",
    "SELECT", "THEN", "TRUE", "UNION", "WHEN", "WHERE",
];

pub fn parse(text: &str, dialect: Dialect) -> Result<Vec<ast::Statement>> {
    let mut parser = Parser::new(text)?;
    parser.optional_as = dialect == Dialect::Query;
    parser.is_legacy = dialect != Dialect::Query;
    parser.script()
}

/// The statements of a view, and its sources in the order of the text.
pub fn parse_view(text: &str) -> Result<(Vec<ast::Statement>, Vec<ast::PathRead>)> {
    let mut parser = Parser::new(text)?;
    Ok((parser.script()?, parser.paths_read))
}

/// The pragmas and definitions of a transfer, and the lambda that follows them.
pub fn parse_transfer(text: &str) -> Result<(Vec<ast::Statement>, ast::Expr)> {
    Parser::new(text)?.standalone_expr()
}

/// At least as many as the times that the text names `parquet_scan` or `glue`.
pub fn count_file_sources(text: &str) -> usize {
    let is_source = |token: &&Token| {
        let word = &text[token.span.start as usize..token.span.end as usize];
        query::FILE_SOURCES.iter().any(|name| name.eq_ignore_ascii_case(word))
    };
    lexer::tokenize(text, lexer::is_ansi(text)).map_or(usize::MAX, |tokens| tokens.iter().filter(is_source).count())
}

/// An expression from the table of functions.
pub fn parse_expr(text: &str) -> Result<ast::Expr> {
    Parser::new(text)?.expr()
}

/// A type from the table of functions.
pub fn parse_type(text: &str) -> Result<YqlType> {
    Parser::new(text)?.ty()
}

struct Parser<'t> {
    text: &'t str,
    tokens: Vec<Token>,
    at: usize,
    ansi: bool,
    optional_as: bool,
    is_legacy: bool,
    preamble: Vec<standalone::Preamble>,
    /// The `$names` that lambdas around this point define, and the others that the present statement has read.
    locals: Vec<String>,
    globals_read: Vec<String>,
    paths_read: Vec<ast::PathRead>,
    /// How many have been parsed.
    statements: usize,
    /// Rules that have been entered and not left.
    nesting: u32,
    /// The height of the tallest tree finished within the current rule.
    height: u32,
}

impl<'t> Parser<'t> {
    fn new(text: &'t str) -> Result<Self> {
        if text.len() > limits::TEXT_BYTES {
            fail!(Span::default(), "the query is longer than {} MB", limits::TEXT_BYTES >> 20);
        }
        let ansi = lexer::is_ansi(text);
        Ok(Self {
            text,
            tokens: lexer::tokenize(text, ansi)?,
            at: 0,
            ansi,
            optional_as: true,
            is_legacy: false,
            preamble: Vec::new(),
            locals: Vec::new(),
            globals_read: Vec::new(),
            paths_read: Vec::new(),
            statements: 0,
            nesting: 0,
            height: 0,
        })
    }

    fn nested<T>(&mut self, rule: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let siblings = std::mem::take(&mut self.height);
        self.nesting += 1;
        self.check_depth(self.nesting)?;
        let tree = limits::with_stack(|| rule(self))?;
        self.nesting -= 1;
        self.grow()?;
        self.height = self.height.max(siblings);
        Ok(tree)
    }

    /// Notes that a node is put on top of what the current rule has parsed.
    fn grow(&mut self) -> Result<()> {
        self.height += 1;
        self.check_depth(self.height)
    }

    fn check_depth(&self, depth: u32) -> Result<()> {
        if depth > limits::EXPRESSION_DEPTH {
            fail!(self.span(), "the query is nested more than {} levels deep", limits::EXPRESSION_DEPTH);
        }
        Ok(())
    }

    fn token(&self, ahead: usize) -> Token {
        self.tokens[(self.at + ahead).min(self.tokens.len() - 1)]
    }

    fn kind(&self) -> Kind {
        self.token(0).kind
    }

    fn span(&self) -> Span {
        self.token(0).span
    }

    /// From `start` to the end of the last token taken.
    fn since(&self, start: Span) -> Span {
        start.to(self.tokens[self.at.saturating_sub(1)].span)
    }

    fn source(&self, ahead: usize) -> &'t str {
        let span = self.token(ahead).span;
        &self.text[span.start as usize..span.end as usize]
    }

    fn advance(&mut self) -> &'t str {
        let source = self.source(0);
        self.at += usize::from(self.kind() != Kind::End);
        source
    }

    /// How many tokens `wanted` covers, if it comes next. It is a symbol, or keywords with spaces between them.
    fn measure(&self, wanted: &str) -> Option<usize> {
        let (token, first) = (self.token(0), wanted.as_bytes()[0]);
        let rest = &self.text.as_bytes()[token.span.start as usize..];
        if rest.first()?.to_ascii_uppercase() != first {
            return None;
        }
        match token.kind {
            Kind::Symbol => rest.starts_with(wanted.as_bytes()).then_some(wanted.len()),
            Kind::Word => wanted
                .split(' ')
                .try_fold(0, |ahead, word| self.source(ahead).eq_ignore_ascii_case(word).then_some(ahead + 1)),
            _ => None,
        }
    }

    fn sees(&self, wanted: &str) -> bool {
        self.measure(wanted).is_some()
    }

    fn sees_any(&self, wanted: &[&str]) -> bool {
        wanted.iter().any(|wanted| self.sees(wanted))
    }

    /// Whether `keyword` comes next, followed by a parenthesis.
    fn sees_call(&self, keyword: &str) -> bool {
        self.measure(keyword).is_some_and(|length| self.source(length) == "(")
    }

    fn eat(&mut self, wanted: &str) -> bool {
        self.measure(wanted).map(|length| self.at += length).is_some()
    }

    /// Takes the first of the choices that comes next.
    fn choose<T: Copy>(&mut self, choices: &[(&str, T)]) -> Option<T> {
        choices.iter().find(|(wanted, _)| self.eat(wanted)).map(|(_, choice)| *choice)
    }

    fn expect(&mut self, wanted: &str) -> Result<()> {
        if self.eat(wanted) { Ok(()) } else { Err(self.expected(&format!("`{wanted}`"))) }
    }

    fn expected(&self, what: &str) -> Box<Fault> {
        match self.kind() {
            Kind::End => fault!(self.span(), "expected {what}, but the query ends"),
            _ => fault!(self.span(), "expected {what}, found `{:.40}`", self.source(0)),
        }
    }

    /// Fails by name if one of these comes next.
    fn refuse(&self, features: &[&str]) -> Result<()> {
        features.iter().find(|feature| self.sees(feature)).map_or(Ok(()), |found| Err(self.span().unsupported(found)))
    }

    /// Parses `rule` if `keyword` comes next.
    fn after<T>(&mut self, keyword: &str, rule: impl FnOnce(&mut Self) -> Result<T>) -> Result<Option<T>> {
        self.eat(keyword).then(|| rule(self)).transpose()
    }

    /// One or more, with commas between them.
    fn commas<T>(&mut self, mut rule: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![rule(self)?];
        while self.eat(",") {
            items.push(rule(self)?);
        }
        Ok(items)
    }

    /// Any number, up to and including `close`. A comma may follow the last.
    fn until<T>(&mut self, close: &str, mut rule: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = Vec::new();
        while !self.eat(close) {
            items.push(rule(self)?);
            if !self.eat(",") && !self.sees(close) {
                return Err(self.expected(&format!("`,` or `{close}`")));
            }
        }
        Ok(items)
    }

    /// One or more, in parentheses.
    fn parenthesized<T>(&mut self, rule: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        self.expect("(")?;
        if self.sees(")") {
            return Err(self.expected("at least one item"));
        }
        self.until(")", rule)
    }

    fn sees_name(&self) -> bool {
        self.kind() == Kind::QuotedName || self.kind() == Kind::Word && !self.sees_any(&RESERVED)
    }

    fn name(&mut self) -> Result<Name> {
        if self.kind() == Kind::Word && !self.sees_name() {
            fail!(self.span(), "`{}` is a reserved word; to use it as a name, put it in backquotes", self.source(0));
        }
        self.any_name()
    }

    /// A name where even a reserved word can be nothing else.
    fn any_name(&mut self) -> Result<Name> {
        let span = self.span();
        let text = match self.kind() {
            Kind::Word => self.advance().to_owned(),
            Kind::QuotedName => utf8(lexer::unquote(self.advance(), self.ansi, span)?, span)?,
            _ => return Err(self.expected("a name")),
        };
        if text.is_empty() {
            fail!(span, "a name cannot be empty");
        }
        Ok(Name { text, span })
    }

    /// A name, or a string that holds one.
    fn name_or_string(&mut self) -> Result<Name> {
        let span = self.span();
        if self.kind() != Kind::String {
            return self.any_name();
        }
        Ok(Name { text: utf8(self.string()?.0, span)?, span })
    }

    fn binding_name(&mut self) -> Result<Name> {
        if self.kind() != Kind::Binding {
            return Err(self.expected("a name that starts with `$`"));
        }
        let (span, name) = (self.span(), &self.advance()[1..]);
        Ok(Name {
            span,
            text: if name.starts_with('`') { utf8(lexer::unquote(name, self.ansi, span)?, span)? } else { name.into() },
        })
    }
}

fn utf8(bytes: Vec<u8>, span: Span) -> Result<String> {
    String::from_utf8(bytes).map_err(|_| fault!(span, "a name must be valid UTF-8"))
}
