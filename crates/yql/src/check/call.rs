//! Calls: finding the function, and the helpers that its type rule uses on the arguments.

use super::convert::{parse_value, text_literal};
use super::{Checker, Term, TypeClass, member};
use crate::library::{self, Entry, Rule};
use crate::syntax::{Result, Span, ast, fail, fault, primitive_type, suggestion};
use crate::{Expr, ExprKind, Function, Step, Value};
use itertools::Itertools;
use std::fmt::Display;
use weir_types::YqlType;

#[derive(Clone)]
pub(crate) struct Arg {
    pub name: Option<String>,
    pub term: Term,
    pub span: Span,
}

#[derive(Clone)]
pub(crate) struct Call {
    pub entry: &'static Entry,
    pub args: Vec<Arg>,
    pub span: Span,
}

impl Arg {
    pub fn new(value: Expr, span: Span) -> Self {
        Self { name: None, term: Term::Value(value), span }
    }

    pub fn value(&self) -> Result<Expr> {
        match &self.term {
            Term::Value(value) => Ok(value.clone()),
            Term::Table(relation) => match (&relation.fields[..], &relation.step) {
                ([_], Step::Project { input, exprs }) if matches!(&input.step, Step::Values(rows) if rows == &[[]]) => {
                    Ok(super::convert::widen(&exprs[0], &exprs[0].ty.clone().nullable()))
                }
                ([field], _) => Ok(Expr::new(ExprKind::Subquery(relation.clone()), field.ty.clone().nullable())),
                (fields, _) => {
                    fail!(self.span, "a subquery used as a value must have one column, not {}", fields.len())
                }
            },
            _ => Err(self.mismatch("a value")),
        }
    }

    pub fn spanned(&self) -> Result<(Expr, Span)> {
        Ok((self.value()?, self.span))
    }

    pub fn mismatch(&self, expected: impl Display) -> Box<crate::syntax::Fault> {
        let found = match &self.term {
            Term::Value(value) => value.ty.to_string(),
            Term::Type(_) => "a type".into(),
            Term::Table(_) => "a subquery".into(),
            Term::Lambda(_) | Term::Function(..) => "a function".into(),
            Term::Options(_) => "options".into(),
        };
        fault!(self.span, "expected {expected}, got {found}")
    }

    /// The value, if its type under any `?` passes the test.
    pub fn value_of(&self, expected: &str, test: impl Fn(&YqlType) -> bool) -> Result<Expr> {
        Some(self.value()?).filter(|value| test(value.ty.required())).ok_or_else(|| self.mismatch(expected))
    }

    pub fn ty(&self) -> Result<YqlType> {
        match &self.term {
            Term::Type(ty) => Ok(ty.clone()),
            _ => Err(self.mismatch("a type")),
        }
    }

    pub fn text(&self) -> Result<String> {
        let text = text_literal(&self.value()?).and_then(|text| String::from_utf8(text.to_vec()).ok());
        text.ok_or_else(|| fault!(self.span, "expected a constant string"))
    }

    pub fn integer(&self) -> Result<i64> {
        let value = self.value()?;
        match value.as_literal() {
            Some(Value::Int(number)) if value.ty.is_integer() && number.abs() <= u32::MAX.into() => Ok(*number as i64),
            _ => fail!(self.span, "expected a constant integer of at most 32 bits"),
        }
    }

    /// The items of a list or tuple that is written out.
    pub fn items(&self) -> Result<Vec<Arg>> {
        let mut value = self.value()?;
        while let ExprKind::Shared(shared) = &value.kind {
            value = shared.value.clone();
        }
        let items = match (&value.kind, &value.ty) {
            (ExprKind::Call(Function::List(crate::ListFn::Make), items), _) => items.clone(),
            (_, YqlType::Tuple(items)) => (0..items.len()).map(|index| member(&value, index)).collect(),
            _ => fail!(self.span, "expected a list written out in full"),
        };
        Ok(items.into_iter().map(|item| Arg::new(item, self.span)).collect())
    }

    /// A list and the type of its items. NULL counts as a list that is absent.
    pub fn list(&self) -> Result<(Expr, YqlType)> {
        let list = self.value()?;
        match list.ty.required().clone() {
            YqlType::List(item) => Ok((list, *item)),
            YqlType::EmptyList => Ok((list, YqlType::Null)),
            YqlType::Null => Ok((Expr::null(YqlType::EmptyList), YqlType::Null)),
            _ => Err(self.mismatch("a list")),
        }
    }
}

impl Call {
    /// Checks the number of arguments, none of which may be named.
    pub fn arity(&self, least: usize, most: usize) -> Result<()> {
        if let Some(arg) = self.args.iter().find(|arg| arg.name.is_some()) {
            fail!(arg.span, "{} takes no named arguments", self.entry.name());
        }
        if !(least..=most).contains(&self.args.len()) {
            let (name, wanted) = (self.entry.name(), count_arguments(least, most));
            fail!(self.span, "{name} takes {wanted}, got {}: {name}{}", self.args.len(), self.entry.signature);
        }
        Ok(())
    }

    pub fn exactly<const N: usize>(&self) -> Result<[&Arg; N]> {
        self.arity(N, N)?;
        Ok(std::array::from_fn(|index| &self.args[index]))
    }

    /// The values of `least` or more arguments.
    pub fn values(&self, least: usize) -> Result<Vec<(Expr, Span)>> {
        self.arity(least, usize::MAX)?;
        self.args.iter().map(Arg::spanned).collect()
    }
}

/// A function that the compiler itself names, which need not be public.
pub(super) fn known_function(name: &str, span: Span) -> Result<&'static Entry> {
    library::find(name).ok_or_else(|| fault!(span, "unknown function `{name}`"))
}

pub(super) fn count_arguments(least: usize, most: usize) -> String {
    let noun = if least == 1 && (most == 1 || most == usize::MAX) { "argument" } else { "arguments" };
    match most {
        usize::MAX => format!("at least {least} {noun}"),
        _ if least == most => format!("{least} {noun}"),
        _ => format!("{least} to {most} {noun}"),
    }
}

impl Checker<'_> {
    pub(super) fn call(&mut self, call: &ast::Call, span: Span) -> Result<Term> {
        let callee = match &call.callee.kind {
            ast::ExprKind::Name(name) => match (primitive_type(name), &call.args[..]) {
                (Some(ty), [text]) => return self.typed_literal(ty, &text.expr).map(Term::Value),
                (Some(ty), _) => fail!(span, "{ty}(...) takes one string"),
                (None, _) => Term::Function(self.function(name, call.callee.span)?, None),
            },
            _ => self.term(&call.callee)?,
        };
        if let Term::Function(entry @ Entry { rule: Rule::Aggregate(_) | Rule::Window(_), .. }, _) = callee {
            return self.aggregate(entry, call, span).map(Term::Value);
        }
        if call.star || call.distinct || call.ignore_nulls || call.over.is_some() {
            fail!(span, "`*`, DISTINCT, IGNORE NULLS and OVER are only for aggregate and window functions");
        }
        let reads = self.scope.reads.len();
        let args = self.args(&call.args)?;
        let term = self.apply(callee, args, span)?;
        if matches!(term, Term::Type(_)) {
            self.scope.reads.truncate(reads);
        }
        Ok(term)
    }

    pub(super) fn function(&self, name: &str, span: Span) -> Result<&'static Entry> {
        library::find(name).filter(|entry| entry.is_public() || self.names.in_formula()).ok_or_else(|| {
            if library::is_left_out(name) {
                return span.unsupported(format!("the function {name}"));
            }
            let advice = library::advice_for(name).map(|advice| format!("; {advice}"));
            let hint = advice.unwrap_or_else(|| suggestion(name, library::public_names()));
            fault!(span, "unknown function `{name}`{hint}")
        })
    }

    pub(super) fn args(&mut self, args: &[ast::Aliased]) -> Result<Vec<Arg>> {
        let mut checked = Vec::with_capacity(args.len());
        for ast::Aliased { expr, alias } in args {
            if let Some((transfer, name)) = self.transfer.as_mut().zip(alias.as_ref()) {
                transfer.members.insert(name.text.clone(), expr.span);
            }
            checked.push(Arg {
                name: alias.as_ref().map(|name| name.text.clone()),
                term: self.term(expr)?,
                span: expr.span,
            });
        }
        Ok(checked)
    }

    pub(crate) fn apply(&mut self, callee: Term, mut args: Vec<Arg>, span: Span) -> Result<Term> {
        let entry = match callee {
            Term::Lambda(closure) => return self.call_closure(&closure, args, span),
            Term::Function(entry, None) if entry.is_curried() => return Ok(Term::Function(entry, Some(args.into()))),
            Term::Function(entry, first) => {
                args.extend(first.iter().flat_map(|first| first.iter().cloned()));
                entry
            }
            term => return Err(Arg { name: None, term, span }.mismatch("a function")),
        };
        if let Some(Arg { term: Term::Options(options), span, .. }) =
            args.pop_if(|arg| matches!(arg.term, Term::Options(_)))
        {
            args.extend(options.iter().map(|option| Arg { span, ..option.clone() }));
        }
        let call = Call { entry, args, span };
        Ok(Term::Value(match entry.rule {
            Rule::Kernel(function) => {
                let (args, ty) = library::bind(&call)?;
                Expr::call(function, args, ty)
            }
            Rule::Custom(rule) => rule(self, &call)?,
            Rule::Meta(rule) => return rule(self, &call),
            Rule::Formula(lambda) => self.formula(lambda, call.args, span).map_err(|mut fault| {
                if !self.names.in_formula() {
                    fault.message = format!("in {}{}: {}", entry.name(), entry.signature, fault.message);
                }
                fault
            })?,
            Rule::Aggregate(_) | Rule::Window(_) => fail!(span, "{} cannot be used as a value", entry.name()),
        }))
    }

    /// Calls a function of the library on checked values.
    pub(crate) fn invoke(&mut self, name: &str, values: impl IntoIterator<Item = Expr>, span: Span) -> Result<Expr> {
        let entry = known_function(name, span)?;
        let args = values.into_iter().map(|value| Arg::new(value, span)).collect_vec();
        Arg { name: None, term: self.apply(Term::Function(entry, None), args, span)?, span }.value()
    }

    fn typed_literal(&mut self, ty: YqlType, text: &ast::Expr) -> Result<Expr> {
        let (span, value) = (text.span, self.expr(text)?);
        let Some(text) = text_literal(&value) else {
            fail!(span, "{ty}(...) takes a string literal; to convert a value, write CAST(value AS {ty})");
        };
        if !ty.is_zoned() {
            return Ok(Expr::literal(parse_value(&ty, text, span)?, ty));
        }
        if let Err(error) = weir_types::text::parse_literal(&ty, text) {
            fail!(span, "{error}");
        }
        Ok(Expr::call(Function::Cast, [value], ty))
    }
}
