//! Operators, by precedence.

use super::ast::{Aliased, Binary, Call, Expr, ExprKind, Name, Over, Unary};
use super::lexer::Kind;
use super::{Parser, Result, Span, fail};
use crate::{Arithmetic, Bits, Comparison};

/// Loosest first.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Level {
    Or,
    And,
    Xor,
    Equality,
    Order,
    Coalesce,
    Bits,
    Sum,
    Product,
    Concat,
    Unary,
}

/// Each symbol, with its level and that of its right operand. A symbol comes before those that begin it.
const OPERATORS: [(&str, Binary, Level, Level); 22] = [
    ("||", Binary::Concat, Level::Concat, Level::Unary),
    ("*", Binary::Arithmetic(Arithmetic::Multiply), Level::Product, Level::Concat),
    ("/", Binary::Arithmetic(Arithmetic::Divide), Level::Product, Level::Concat),
    ("%", Binary::Arithmetic(Arithmetic::Remainder), Level::Product, Level::Concat),
    ("+", Binary::Arithmetic(Arithmetic::Add), Level::Sum, Level::Product),
    ("-", Binary::Arithmetic(Arithmetic::Subtract), Level::Sum, Level::Product),
    ("|<<", Binary::Bits(Bits::RotateLeft), Level::Bits, Level::Sum),
    (">>|", Binary::Bits(Bits::RotateRight), Level::Bits, Level::Sum),
    ("<<", Binary::Bits(Bits::ShiftLeft), Level::Bits, Level::Sum),
    (">>", Binary::Bits(Bits::ShiftRight), Level::Bits, Level::Sum),
    ("&", Binary::Bits(Bits::And), Level::Bits, Level::Sum),
    ("|", Binary::Bits(Bits::Or), Level::Bits, Level::Sum),
    ("^", Binary::Bits(Bits::Xor), Level::Bits, Level::Sum),
    ("<>", Binary::Compare(Comparison::Ne), Level::Equality, Level::Order),
    ("<=", Binary::Compare(Comparison::Le), Level::Order, Level::Coalesce),
    (">=", Binary::Compare(Comparison::Ge), Level::Order, Level::Coalesce),
    ("<", Binary::Compare(Comparison::Lt), Level::Order, Level::Coalesce),
    (">", Binary::Compare(Comparison::Gt), Level::Order, Level::Coalesce),
    ("==", Binary::Compare(Comparison::Eq), Level::Equality, Level::Order),
    ("=", Binary::Compare(Comparison::Eq), Level::Equality, Level::Order),
    ("!=", Binary::Compare(Comparison::Ne), Level::Equality, Level::Order),
    ("XOR", Binary::Xor, Level::Xor, Level::Equality),
];

const PATTERN_TESTS: [(&str, &str); 5] =
    [("LIKE", "LIKE"), ("ILIKE", "ILIKE"), ("REGEXP", "REGEXP"), ("RLIKE", "REGEXP"), ("MATCH", "MATCH")];

/// Functions that take a type, and the position of that argument.
const TYPE_ARGUMENTS: [(&str, &[usize]); 7] = [
    ("Nothing", &[0]),
    ("ListCreate", &[0]),
    ("SetCreate", &[0]),
    ("DictCreate", &[0, 1]),
    ("FormatType", &[0]),
    ("FromBytes", &[1]),
    ("Yson::ConvertTo", &[1]),
];

impl Parser<'_> {
    pub(super) fn expr(&mut self) -> Result<Expr> {
        self.binary(Level::Or)
    }

    pub(super) fn aliased(&mut self) -> Result<Aliased> {
        Ok(Aliased { expr: self.expr()?, alias: self.after("AS", Self::name_or_string)? })
    }

    pub(super) fn node(&self, start: Span, kind: ExprKind) -> Expr {
        Expr { kind, span: self.since(start) }
    }

    /// An expression whose operators bind at least as tightly as `level`.
    fn binary(&mut self, level: Level) -> Result<Expr> {
        self.nested(|parser| {
            let start = parser.span();
            let mut left = parser.unary()?;
            while !parser.sees_any(&[",", ")", "|>"]) {
                match parser.infix(left, level)? {
                    Ok(kind) => left = parser.node(start, kind),
                    Err(unchanged) => return Ok(unchanged),
                }
                parser.grow()?;
            }
            Ok(left)
        })
    }

    /// Applies the next operator to `left`, or gives `left` back if none of `level` or tighter comes next.
    fn infix(&mut self, left: Expr, level: Level) -> Result<std::result::Result<ExprKind, Expr>> {
        if let Some((symbol, operator, own, right)) = OPERATORS.iter().find(|(symbol, ..)| self.sees(symbol)) {
            if *own < level {
                return Ok(Err(left));
            }
            self.eat(symbol);
            return Ok(Ok(ExprKind::Binary(*operator, Box::new([left, self.binary(*right)?]))));
        }
        Ok(Ok(if level <= Level::Or && self.sees("OR") {
            ExprKind::Or(self.chain(left, "OR", Level::And)?)
        } else if level <= Level::And && self.sees("AND") {
            ExprKind::And(self.chain(left, "AND", Level::Xor)?)
        } else if level <= Level::Coalesce && self.sees("??") {
            builtin("COALESCE", self.chain(left, "??", Level::Bits)?)
        } else if level <= Level::Equality && self.sees_test() {
            self.test(left)?
        } else {
            return Ok(Err(left));
        }))
    }

    fn chain(&mut self, first: Expr, operator: &str, level: Level) -> Result<Vec<Expr>> {
        let mut operands = vec![first];
        while self.eat(operator) {
            operands.push(self.binary(level)?);
        }
        Ok(operands)
    }

    fn sees_test(&self) -> bool {
        self.sees_any(&["IS", "ISNULL", "NOTNULL", "NOT", "IN", "BETWEEN"])
            || self.sees_any(&PATTERN_TESTS.map(|test| test.0))
    }

    /// IS, IN, BETWEEN and the pattern tests.
    fn test(&mut self, left: Expr) -> Result<ExprKind> {
        let start = left.span;
        let null_tests =
            [("IS NULL", false), ("ISNULL", false), ("IS NOT NULL", true), ("NOTNULL", true), ("NOT NULL", true)];
        let (negated, kind) = if let Some(negated) = self.choose(&null_tests) {
            (negated, ExprKind::Unary(Unary::IsNull, Box::new(left)))
        } else if let Some(negated) = self.choose(&[("IS DISTINCT FROM", true), ("IS NOT DISTINCT FROM", false)]) {
            (negated, ExprKind::Binary(Binary::Same, Box::new([left, self.binary(Level::Order)?])))
        } else if self.eat("IS") {
            return Err(self.expected("`[NOT] NULL` or `[NOT] DISTINCT FROM`"));
        } else {
            (self.eat("NOT"), self.negatable_test(left)?)
        };
        Ok(if negated { ExprKind::Unary(Unary::Not, Box::new(self.node(start, kind))) } else { kind })
    }

    fn negatable_test(&mut self, left: Expr) -> Result<ExprKind> {
        if self.eat("BETWEEN") {
            let symmetric = self.choose(&[("SYMMETRIC", true), ("ASYMMETRIC", false)]).unwrap_or(false);
            let low = self.binary(Level::Order)?;
            self.expect("AND")?;
            Ok(ExprKind::Between { operands: Box::new([left, low, self.binary(Level::Order)?]), symmetric })
        } else if self.eat("IN") {
            self.eat("COMPACT");
            let (start, in_parentheses) = (self.span(), self.sees("("));
            let mut items = self.binary(Level::Unary)?;
            // Parentheses make a list even of one item.
            let is_list =
                matches!(items.kind, ExprKind::Tuple(_) | ExprKind::Subquery(_)) && items.span.start == start.start;
            if in_parentheses && !is_list {
                items = self.node(start, ExprKind::Tuple(vec![items]));
            }
            Ok(ExprKind::In(Box::new([left, items])))
        } else if let Some(name) = self.choose(&PATTERN_TESTS) {
            let mut args = vec![left, self.binary(Level::Order)?];
            args.extend(self.after("ESCAPE", |parser| parser.binary(Level::Order))?);
            Ok(builtin(name, args))
        } else {
            Err(self.expected("IN, BETWEEN, LIKE or NULL"))
        }
    }

    pub(super) fn unary(&mut self) -> Result<Expr> {
        let start = self.span();
        let prefixes = [("-", Unary::Minus), ("+", Unary::Plus), ("~", Unary::BitNot), ("NOT", Unary::Not)];
        let kind = match self.choose(&prefixes) {
            Some(Unary::Minus) if self.kind() == Kind::Number && !self.source(0).contains(['u', 'U']) => {
                self.number(true)?
            }
            Some(operator) => ExprKind::Unary(operator, Box::new(self.binary(Level::Unary)?)),
            None => return self.postfix(),
        };
        Ok(self.node(start, kind))
    }

    pub(super) fn postfix(&mut self) -> Result<Expr> {
        let start = self.span();
        let mut expr = self.primary()?;
        loop {
            let kind = if self.sees(".") && self.token(1).kind == Kind::Binding {
                self.advance();
                ExprKind::Index(Box::new([expr, self.primary()?]))
            } else if self.sees(".") && self.source(1) != "*" {
                self.advance();
                let name = match self.kind() {
                    Kind::Number => Name { span: self.span(), text: self.advance().to_owned() },
                    _ => self.name_or_string()?,
                };
                ExprKind::Member(Box::new(expr), name)
            } else if self.eat("[") {
                let index = self.expr()?;
                self.expect("]")?;
                ExprKind::Index(Box::new([expr, index]))
            } else if self.eat("(") {
                ExprKind::Call(Box::new(self.call(expr)?))
            } else if self.sees("::") {
                fail!(self.span(), "`::` does not convert a value; write CAST(value AS Type)");
            } else {
                return Ok(expr);
            };
            expr = self.node(start, kind);
            self.grow()?;
        }
    }

    fn call(&mut self, callee: Expr) -> Result<Call> {
        let distinct = self.eat("DISTINCT");
        let star = self.eat("*");
        let takes_types =
            |(name, _): &&(&str, _)| callee.as_column().is_some_and(|own| own.1.eq_ignore_ascii_case(name));
        let types = TYPE_ARGUMENTS.iter().find(takes_types).map_or(&[][..], |(_, positions)| positions);
        let mut positions = 0..;
        let args = self.until(")", |parser| match positions.next() {
            Some(position) if types.contains(&position) => Ok(parser.type_expr()?.into()),
            _ => parser.aliased(),
        })?;
        let ignore_nulls = self.choose(&[("IGNORE NULLS", true), ("RESPECT NULLS", false)]).unwrap_or(false);
        if self.sees_call("FILTER") {
            fail!(self.span(), "YQL has no FILTER clause; use COUNT_IF, SUM_IF, or IF inside the aggregate");
        }
        let over = self.after("OVER", |parser| {
            Ok(if parser.sees("(") { Over::Inline(parser.window()?) } else { Over::Named(parser.name()?) })
        })?;
        Ok(Call { callee, args, star, distinct, ignore_nulls, over })
    }

    /// A type as written, or an expression that gives one.
    pub(super) fn type_expr(&mut self) -> Result<Expr> {
        if self.kind() == Kind::Binding || self.sees_call("TYPEOF") {
            return self.expr();
        }
        let (start, ty) = (self.span(), self.ty()?);
        Ok(self.node(start, ExprKind::Type(ty)))
    }
}

pub(super) fn builtin(name: &'static str, args: impl IntoIterator<Item = Expr>) -> ExprKind {
    ExprKind::Builtin(name, args.into_iter().map(Aliased::from).collect())
}
