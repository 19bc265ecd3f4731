//! Expressions, form by form, and the constructors that other rules share.

use super::call::known_function;
use super::convert::{condition, parse_value};
use super::{Arg, Checker, Term, TypeClass, check_type_size, optional_if};
use crate::syntax::ast::{self, ExprKind as Syntax};
use crate::syntax::{Result, Span, fail, suggestion};
use crate::{Comparison, Expr, ExprKind, Function, Value, limits};
use itertools::Itertools;
use weir_types::{Column, YqlType};

impl Checker<'_> {
    pub(super) fn expr(&mut self, expr: &ast::Expr) -> Result<Expr> {
        self.arg(expr)?.value()
    }

    pub(super) fn arg(&mut self, expr: &ast::Expr) -> Result<Arg> {
        Ok(Arg { name: None, term: self.term(expr)?, span: expr.span })
    }

    pub(super) fn spanned(&mut self, expr: &ast::Expr) -> Result<(Expr, Span)> {
        Ok((self.expr(expr)?, expr.span))
    }

    pub(super) fn condition(&mut self, expr: &ast::Expr) -> Result<Expr> {
        condition(&self.expr(expr)?, expr.span)
    }

    pub(super) fn term(&mut self, expr: &ast::Expr) -> Result<Term> {
        self.names.count_step(expr.span)?;
        let reads = self.scope.reads.len();
        let term = self.nested(expr.span, |checker| checker.form(expr))?;
        let Term::Value(value) = term else { return Ok(term) };
        check_type_size(&value.ty, expr.span)?;
        if value.facts.depth > 2 * limits::EXPRESSION_DEPTH {
            fail!(
                expr.span,
                "with its names expanded, this is nested more than {} levels deep",
                limits::EXPRESSION_DEPTH
            );
        }
        if value.facts.size > limits::EXPRESSION_SIZE {
            fail!(expr.span, "with its names expanded, this has more than {} operations", limits::EXPRESSION_SIZE);
        }
        super::query::check_query_size(value.facts.query_depth, value.facts.query_size, expr.span)?;
        Ok(Term::Value(self.scope.as_group_key(value, reads)))
    }

    fn form(&mut self, expr: &ast::Expr) -> Result<Term> {
        let span = expr.span;
        Ok(Term::Value(match &expr.kind {
            Syntax::Literal(value, ty) => self.with_key(Expr::literal(value.clone(), ty.clone())),
            Syntax::Text(text) if self.pragmas.unicode_literals => {
                self.with_key(Expr::literal(parse_value(&YqlType::Utf8, text, span)?, YqlType::Utf8))
            }
            Syntax::Text(text) => self.with_key(Expr::string(text)),
            Syntax::Name(name) if name.contains("::") && !self.scope.has_column(name) => {
                return Ok(Term::Function(self.function(name, span)?, None));
            }
            Syntax::Name(name) if self.names.hides_columns() => {
                fail!(span, "a named lambda cannot read the column `{name}`; pass it as an argument")
            }
            Syntax::NameOrText(text) if !self.scope.has_column(text) => {
                Expr::literal(Value::Bytes(text.as_bytes().into()), YqlType::Utf8)
            }
            Syntax::Name(name) | Syntax::NameOrText(name) => self.scope.column(None, name, span)?,
            Syntax::Binding(name) => return self.names.get(name, span),
            Syntax::Type(ty) => return Ok(Term::Type(ty.clone())),
            Syntax::Lambda(lambda) => return Ok(self.names.close_over(lambda, !self.scope.columns.is_empty())),
            Syntax::Call(call) => return self.call(call, span),
            Syntax::Builtin(name, args) => {
                let (callee, args) = (Term::Function(known_function(name, span)?, None), self.args(args)?);
                return self.apply(callee, args, span);
            }
            Syntax::Subquery(_) if self.names.in_lambda() => {
                fail!(span, "a lambda cannot hold SELECT; name the subquery outside it")
            }
            Syntax::Subquery(query) => return Ok(Term::Table(self.query(query, false)?)),
            Syntax::Member(parent, name) => match expr.as_column().filter(|_| !self.names.hides_columns()) {
                Some((Some(table), _)) if self.scope.has_table(table) || !self.scope.has_column(table) => {
                    self.scope.column(Some(table), &name.text, span)?
                }
                _ => {
                    let parent = self.expr(parent)?;
                    self.named_member(parent, &name.text, name.span)?
                }
            },
            Syntax::Index(operands) => {
                let (parent, index) = (self.expr(&operands[0])?, self.expr(&operands[1])?);
                self.index(parent, index, span)?
            }
            Syntax::Unary(operator, operand) => {
                let operand = self.expr(operand)?;
                self.unary(*operator, operand, span)?
            }
            Syntax::Binary(operator, operands) => {
                let (left, right) = (self.expr(&operands[0])?, self.expr(&operands[1])?);
                self.binary(*operator, left, right, span)?
            }
            Syntax::And(operands) => and(operands.iter().map(|operand| self.condition(operand)).try_collect()?),
            Syntax::Or(operands) => or(operands.iter().map(|operand| self.condition(operand)).try_collect()?),
            Syntax::Between { operands, symmetric } => {
                let (value, low, high) = (self.expr(&operands[0])?, self.expr(&operands[1])?, self.expr(&operands[2])?);
                self.drawing_once(value, |checker, value| {
                    let within = |low, high| -> Result<Expr> {
                        let above = checker.compare(Comparison::Ge, &value, low, span)?;
                        Ok(and(vec![above, checker.compare(Comparison::Le, &value, high, span)?]))
                    };
                    Ok(if *symmetric {
                        or(vec![within(&low, &high)?, within(&high, &low)?])
                    } else {
                        within(&low, &high)?
                    })
                })?
            }
            Syntax::In(operands) => {
                let value = self.expr(&operands[0])?;
                match &operands[1].kind {
                    // Not as a tuple, whose type would have a part for each item.
                    Syntax::Tuple(items) => {
                        let items = items.iter().map(|item| self.expr(item)).try_collect()?;
                        self.is_among(value, items, operands[1].span)?
                    }
                    _ => {
                        let items = self.arg(&operands[1])?;
                        self.is_in(value, &items)?
                    }
                }
            }
            Syntax::Case { subject: None, branches, otherwise } => self.case(None, branches, otherwise)?,
            Syntax::Case { subject: Some(subject), branches, otherwise } => {
                let subject = self.expr(subject)?;
                self.drawing_once(subject, |checker, subject| checker.case(Some(subject), branches, otherwise))?
            }
            Syntax::Tuple(items) => build_tuple(items.iter().map(|item| self.expr(item)).try_collect()?),
            Syntax::Exists(query) => match self.term(query)? {
                Term::Table(relation) => self.exists(relation),
                _ => fail!(query.span, "EXISTS takes a subquery"),
            },
        }))
    }

    fn case(
        &mut self,
        subject: Option<Expr>,
        branches: &[(ast::Expr, ast::Expr)],
        otherwise: &ast::Expr,
    ) -> Result<Expr> {
        let (mut conditions, mut results) = (Vec::new(), Vec::new());
        for (test, result) in branches {
            let value = self.expr(test)?;
            conditions.push(match &subject {
                Some(subject) => self.compare(Comparison::Eq, subject, &value, test.span)?,
                None => condition(&value, test.span)?,
            });
            results.push(self.spanned(result)?);
        }
        results.push(self.spanned(otherwise)?);
        self.choose(conditions, &results)
    }

    pub(crate) fn named_member(&mut self, parent: Expr, name: &str, span: Span) -> Result<Expr> {
        let index = match parent.ty.required() {
            YqlType::Struct(members) => match members.iter().position(|member| member.name == name) {
                Some(index) => Some(index),
                None => fail!(
                    span,
                    "no member `{name}` in {}{}",
                    parent.ty,
                    suggestion(name, members.iter().map(|own| &own.name))
                ),
            },
            YqlType::Tuple(items) => name.parse().ok().filter(|index| *index < items.len()),
            YqlType::Null => return Ok(parent),
            ty if ty.is_json() => return self.invoke("Yson::Lookup", [parent, Expr::string(name)], span),
            _ => None,
        };
        let Some(index) = index else { fail!(span, "no member `{name}` in {}", parent.ty) };
        Ok(member(&parent, index))
    }

    fn index(&mut self, parent: Expr, index: Expr, span: Span) -> Result<Expr> {
        let index =
            if parent.ty.required().parts().is_some() { self.constant(&Arg::new(index, span)).value()? } else { index };
        match (parent.ty.required(), index.as_literal()) {
            (YqlType::Struct(_), Some(Value::Bytes(name))) => {
                self.named_member(parent, &String::from_utf8_lossy(name), span)
            }
            (YqlType::Tuple(_), Some(Value::Int(position))) => self.named_member(parent, &position.to_string(), span),
            (YqlType::List(_) | YqlType::EmptyList | YqlType::Null, _) => self.invoke("_Get", [parent, index], span),
            (YqlType::Dict(..) | YqlType::EmptyDict, _) => self.invoke("DictLookup", [parent, index], span),
            (ty, _) if ty.is_json() => {
                let key = super::cast(&index, &YqlType::String).unwrap_or(index);
                self.invoke("Yson::Lookup", [parent, key], span)
            }
            _ => fail!(span, "{} cannot be indexed by {}", parent.ty, index.ty),
        }
    }
}

/// A call whose result is optional if any argument is.
pub(super) fn strict(function: impl Into<Function>, args: impl Into<Vec<Expr>>, ty: YqlType) -> Expr {
    let args = args.into();
    let ty = optional_if(args.iter().any(|arg| arg.ty.is_nullable()), ty);
    Expr::call(function, args, ty)
}

fn connect(function: Function, operands: Vec<Expr>) -> Expr {
    let mut flat = Vec::with_capacity(operands.len());
    for operand in operands {
        match &operand.kind {
            ExprKind::Call(own, nested) if *own == function => flat.extend(nested.iter().cloned()),
            _ => flat.push(operand),
        }
    }
    match flat.len() {
        0 => Expr::bool(function == Function::And),
        1 => flat.remove(0),
        _ => strict(function, flat, YqlType::Bool),
    }
}

pub(crate) fn and(operands: Vec<Expr>) -> Expr {
    connect(Function::And, operands)
}

pub(super) fn or(operands: Vec<Expr>) -> Expr {
    connect(Function::Or, operands)
}

pub(crate) fn not(operand: Expr) -> Expr {
    strict(Function::Not, [operand], YqlType::Bool)
}

pub(super) fn is_null(operand: Expr) -> Expr {
    Expr::call(Function::IsNull, [operand], YqlType::Bool)
}

pub(crate) fn build_tuple(items: Vec<Expr>) -> Expr {
    let ty = YqlType::Tuple(items.iter().map(|item| item.ty.clone()).collect());
    Expr::call(Function::Build, items, ty)
}

pub(crate) fn build_struct(mut members: Vec<(String, Expr)>, span: Span) -> Result<Expr> {
    members.sort_by(|a, b| a.0.cmp(&b.0));
    if let Some(name) = members.iter().map(|(name, _)| name).duplicates().next() {
        fail!(span, "member `{name}` appears twice");
    }
    let (columns, values): (_, Vec<_>) =
        members.into_iter().map(|(name, value)| (Column::new(name, value.ty.clone()), value)).unzip();
    Ok(Expr::call(Function::Build, values, YqlType::Struct(columns)))
}

/// A part of a struct or a tuple, by position.
pub(crate) fn member(parent: &Expr, index: usize) -> Expr {
    match (&parent.kind, parent.ty.required().parts()) {
        (ExprKind::Call(Function::Build, parts), _) => parts[index].clone(),
        (_, Some(parts)) => strict(Function::Member(index), [parent.clone()], parts[index].clone()),
        (_, None) => Expr::null(YqlType::Null),
    }
}
