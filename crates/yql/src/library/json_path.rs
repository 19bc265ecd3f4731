//! The path language of SQL/JSON.

use super::{Arithmetic, Comparison, Pattern, compile_pattern, unescape_c};
use regex::bytes::Regex;
use weir_types::{Error, Result, error};

/// Levels of nesting and steps in a path, together.
const MAX_OPERATIONS: usize = 200;

#[derive(Debug)]
pub struct JsonPath {
    pub is_strict: bool,
    pub expr: PathExpr,
    pub variables: Vec<String>,
}

/// Gives a sequence of JSON values. A test gives `true`, `false` or, if it is unknown, `null`.
#[derive(Debug)]
pub enum PathExpr {
    Root,
    /// `@`
    Current,
    Last,
    Variable(String),
    /// As JSON text.
    Literal(Vec<u8>),
    Member(Box<Self>, Vec<u8>),
    AllMembers(Box<Self>),
    /// Positions, or ranges of them.
    Items(Box<Self>, Vec<(Self, Option<Self>)>),
    AllItems(Box<Self>),
    Filter(Box<[Self; 2]>),
    Method(Box<Self>, Method),
    Arithmetic(Arithmetic, Box<[Self; 2]>),
    Compare(Comparison, Box<[Self; 2]>),
    And(Box<[Self; 2]>),
    Or(Box<[Self; 2]>),
    Not(Box<Self>),
    Exists(Box<Self>),
    IsUnknown(Box<Self>),
    StartsWith(Box<[Self; 2]>),
    LikeRegex(Box<Self>, Regex),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Method {
    Size,
    Type,
    Double,
    Floor,
    Ceiling,
    Abs,
    KeyValue,
    Negate,
    Plus,
}

type Join = fn(Box<[PathExpr; 2]>) -> PathExpr;

/// Binary operators, loosest first.
const LEVELS: [&[(&str, Join)]; 5] = [
    &[("||", PathExpr::Or)],
    &[("&&", PathExpr::And)],
    &[
        ("==", |sides| PathExpr::Compare(Comparison::Eq, sides)),
        ("!=", |sides| PathExpr::Compare(Comparison::Ne, sides)),
        ("<>", |sides| PathExpr::Compare(Comparison::Ne, sides)),
        ("<=", |sides| PathExpr::Compare(Comparison::Le, sides)),
        (">=", |sides| PathExpr::Compare(Comparison::Ge, sides)),
        ("<", |sides| PathExpr::Compare(Comparison::Lt, sides)),
        (">", |sides| PathExpr::Compare(Comparison::Gt, sides)),
        ("starts with", PathExpr::StartsWith),
    ],
    &[
        ("+", |sides| PathExpr::Arithmetic(Arithmetic::Add, sides)),
        ("-", |sides| PathExpr::Arithmetic(Arithmetic::Subtract, sides)),
    ],
    &[
        ("*", |sides| PathExpr::Arithmetic(Arithmetic::Multiply, sides)),
        ("/", |sides| PathExpr::Arithmetic(Arithmetic::Divide, sides)),
        ("%", |sides| PathExpr::Arithmetic(Arithmetic::Remainder, sides)),
    ],
];

const METHODS: [(&str, Method); 7] = [
    ("size", Method::Size),
    ("type", Method::Type),
    ("double", Method::Double),
    ("floor", Method::Floor),
    ("ceiling", Method::Ceiling),
    ("abs", Method::Abs),
    ("keyvalue", Method::KeyValue),
];

impl JsonPath {
    pub fn parse(text: &str) -> Result<Self> {
        let mut parser = Parser { rest: text, operations: 0, variables: Vec::new() };
        let is_strict = !parser.eat("lax") && parser.eat("strict");
        let expr = parser.binary(0)?;
        if !parser.rest.trim().is_empty() {
            return Err(parser.expected("the end"));
        }
        Ok(Self { is_strict, expr, variables: parser.variables })
    }
}

struct Parser<'t> {
    rest: &'t str,
    operations: usize,
    variables: Vec<String>,
}

impl<'t> Parser<'t> {
    fn eat(&mut self, wanted: &str) -> bool {
        self.rest = self.rest.trim_start();
        self.rest.strip_prefix(wanted).map(|rest| self.rest = rest).is_some()
    }

    fn expected(&self, what: &str) -> Error {
        error!(Query, "bad JSON path: expected {what} at `{:.20}`", self.rest.trim_start())
    }

    fn expect(&mut self, wanted: &str) -> Result<()> {
        if self.eat(wanted) { Ok(()) } else { Err(self.expected(&format!("`{wanted}`"))) }
    }

    fn count(&mut self) -> Result<()> {
        self.operations += 1;
        if self.operations > MAX_OPERATIONS {
            Err(error!(Query, "a JSON path has at most {MAX_OPERATIONS} parts"))
        } else {
            Ok(())
        }
    }

    fn take(&mut self, test: impl FnMut(char) -> bool) -> &'t str {
        let (taken, rest) = self.rest.split_at(self.rest.len() - self.rest.trim_start_matches(test).len());
        self.rest = rest;
        taken
    }

    fn word(&mut self) -> &'t str {
        self.take(|letter| letter.is_alphanumeric() || letter == '_')
    }

    fn string(&mut self) -> Result<Option<Vec<u8>>> {
        let Some(quote) = ["\"", "'"].into_iter().find(|quote| self.eat(quote)) else { return Ok(None) };
        let (mut is_escaped, mut text) = (false, Vec::new());
        let raw = self.take(|letter| {
            let goes_on = is_escaped || !quote.starts_with(letter);
            is_escaped = !is_escaped && letter == '\\';
            goes_on
        });
        unescape_c(raw.as_bytes(), &mut text);
        self.expect(quote).map(|()| Some(text))
    }

    fn binary(&mut self, level: usize) -> Result<PathExpr> {
        let Some(operators) = LEVELS.get(level) else { return crate::limits::with_stack(|| self.unary()) };
        let mut left = self.binary(level + 1)?;
        if level == 2 && self.eat("like_regex") {
            let mut pattern = self.string()?.ok_or_else(|| self.expected("a pattern"))?;
            if self.eat("flag") {
                let flags = self.string()?.filter(|flags| flags.iter().all(|flag| b"ismx".contains(flag)));
                let flags = flags.ok_or_else(|| self.expected("flags from `ismx`"))?;
                pattern = flags.iter().flat_map(|flag| [b'(', b'?', *flag, b')']).chain(pattern).collect();
            }
            left = PathExpr::LikeRegex(Box::new(left), compile_pattern(&pattern, Pattern::Search, true)?);
        }
        while let Some((_, join)) = operators.iter().find(|(symbol, _)| self.eat(symbol)) {
            left = join(Box::new([left, self.binary(level + 1)?]));
        }
        Ok(left)
    }

    fn parenthesized(&mut self) -> Result<PathExpr> {
        self.expect("(")?;
        let expr = self.binary(0)?;
        self.expect(")").map(|()| expr)
    }

    fn unary(&mut self) -> Result<PathExpr> {
        self.count()?;
        if let Some((_, sign)) =
            [("-", Method::Negate), ("+", Method::Plus)].into_iter().find(|(symbol, _)| self.eat(symbol))
        {
            return Ok(PathExpr::Method(Box::new(self.unary()?), sign));
        } else if self.eat("!") {
            return Ok(PathExpr::Not(Box::new(self.unary()?)));
        }
        let mut expr = self.primary()?;
        loop {
            expr = if self.eat(".") {
                self.member(Box::new(expr))?
            } else if self.eat("[") {
                self.items(Box::new(expr))?
            } else if self.eat("?") {
                PathExpr::Filter(Box::new([expr, self.parenthesized()?]))
            } else if self.eat("is unknown") {
                PathExpr::IsUnknown(Box::new(expr))
            } else {
                return Ok(expr);
            };
            self.count()?;
        }
    }

    fn primary(&mut self) -> Result<PathExpr> {
        Ok(if self.eat("$") {
            let name = self.word();
            self.variables.extend((!name.is_empty()).then(|| name.to_owned()));
            if name.is_empty() { PathExpr::Root } else { PathExpr::Variable(name.to_owned()) }
        } else if self.eat("@") {
            PathExpr::Current
        } else if self.eat("last") {
            PathExpr::Last
        } else if self.eat("exists") {
            PathExpr::Exists(Box::new(self.parenthesized()?))
        } else if self.rest.starts_with('(') {
            self.parenthesized()?
        } else if let Some(word) = ["true", "false", "null"].into_iter().find(|word| self.eat(word)) {
            PathExpr::Literal(word.into())
        } else if let Some(text) = self.string()? {
            PathExpr::Literal(serde_json::Value::from(String::from_utf8_lossy(&text)).to_string().into())
        } else {
            let mut previous = ' ';
            let number = self.take(|letter| {
                let follows_exponent = matches!(std::mem::replace(&mut previous, letter), 'e' | 'E');
                letter.is_ascii_digit()
                    || matches!(letter, '.' | 'e' | 'E')
                    || follows_exponent && matches!(letter, '+' | '-')
            });
            weir_types::text::is_json(number.as_bytes())
                .then(|| PathExpr::Literal(number.into()))
                .ok_or_else(|| self.expected("a value"))?
        })
    }

    fn member(&mut self, parent: Box<PathExpr>) -> Result<PathExpr> {
        if self.eat("*") {
            return Ok(PathExpr::AllMembers(parent));
        } else if let Some(name) = self.string()? {
            return Ok(PathExpr::Member(parent, name));
        }
        match self.word() {
            "" => Err(self.expected("a name")),
            name if self.eat("(") => {
                let method = METHODS.iter().find(|(known, _)| *known == name);
                let (_, method) = method.ok_or_else(|| error!(Query, "bad JSON path: unknown method `{name}`"))?;
                self.expect(")").map(|()| PathExpr::Method(parent, *method))
            }
            name => Ok(PathExpr::Member(parent, name.into())),
        }
    }

    fn items(&mut self, parent: Box<PathExpr>) -> Result<PathExpr> {
        if self.eat("*") {
            return self.expect("]").map(|()| PathExpr::AllItems(parent));
        }
        let mut ranges = Vec::new();
        while ranges.is_empty() || self.eat(",") {
            let first = self.binary(0)?;
            ranges.push((first, self.eat("to").then(|| self.binary(0)).transpose()?));
        }
        self.expect("]").map(|()| PathExpr::Items(parent, ranges))
    }
}
