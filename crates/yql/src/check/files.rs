//! `parquet_scan` and `glue` in FROM, and `s3://KEY` in a script that runs for each of some keys.

use super::source::Rows;
use super::{Arg, Checker, TypeClass};
use crate::syntax::ast::{self, Binary, ExprKind as Syntax, Unary};
use crate::syntax::{Result, Span, fail, fault};
use crate::{Comparison, Expr, ExprKind, Function, StringFn, TableKind, TableSchema, Value};
use itertools::Itertools;
use std::sync::Arc;
use weir_types::YqlType;
use weir_types::lake::{FileScan, Files, Hint, KEY, Literal, Orders};

/// What the checking of a script has to do with files.
#[derive(Default)]
pub(super) struct FileUse {
    pub reads_files: bool,
    /// Whether files that a WHERE clause rules out may be left unopened, and whether any were.
    pub may_skip: bool,
    pub has_skipped: bool,
}

impl Checker<'_> {
    /// `filter` is the WHERE clause, if nothing comes between it and these rows.
    pub(super) fn files(
        &mut self,
        (is_glue, args): (bool, &[ast::Aliased]),
        (alias, filter): (Option<&str>, Option<&ast::Expr>),
        span: Span,
    ) -> Result<Rows> {
        let args = self.args(args)?;
        let Some((first, options)) = args.split_first().filter(|(first, _)| first.name.is_none()) else {
            fail!(span, "the first argument names the files, as in parquet_scan('logs/*.parquet') or glue('db.table')");
        };
        let mut scan = FileScan::of(match first.value()?.ty.required() {
            _ if is_glue => Files::glue(&self.file_path(first)?).map_err(|message| fault!(first.span, "{message}"))?,
            YqlType::EmptyList => fail!(first.span, "the list of files is empty"),
            YqlType::List(_) => {
                Files::Paths(self.constant_items(first)?.iter().map(|own| self.file_path(own)).try_collect()?)
            }
            _ => Files::Paths(vec![self.file_path(first)?]),
        });
        for option in options {
            let value = self.constant(option).value()?;
            let (Some(name), Some(&Value::Bool(is_on))) = (&option.name, value.as_literal()) else {
                fail!(option.span, "after the files come only options, such as true AS filename");
            };
            scan.set_option(name, is_on).map_err(|message| fault!(option.span, "{message}"))?;
        }
        if let Some(filter) = filter.filter(|_| self.file_use.may_skip) {
            scan.hint = self.hint(filter, false);
        }
        let (columns, has_skipped) =
            self.catalog.files(&scan).map_err(|error| span.fault(error.kind, error.message))?;
        self.file_use.reads_files = true;
        self.file_use.has_skipped |= has_skipped;
        let path = scan.files.to_string();
        let schema =
            TableSchema { kind: TableKind::Files, columns, files: Some(scan.into()), ..TableSchema::default() };
        Ok(self.scan(path, Arc::new(schema), alias.unwrap_or_default()))
    }

    /// A constant, with `s3://KEY` back in the place of the key.
    fn file_path(&self, arg: &Arg) -> Result<String> {
        let value = arg.value()?;
        let part = |part: &Expr| self.file_path(&Arg::new(part.clone(), arg.span));
        match &value.kind {
            ExprKind::Parameter(position) if self.key_parameter() == Some(*position) => Ok(KEY.into()),
            ExprKind::Parameter(_) => fail!(
                arg.span,
                "a parameter cannot name files, since their columns must be known first; write 's3://KEY' and give --key"
            ),
            ExprKind::Shared(shared) => part(&shared.value),
            ExprKind::Call(Function::Cast, parts) if parts[0].ty.is_string() && value.ty.is_string() => part(&parts[0]),
            ExprKind::Call(Function::String(StringFn::Concat), parts) => parts.iter().map(part).collect(),
            _ => self.constant_text(arg),
        }
    }

    /// A script has keys if it is given a parameter of this name, which no script could declare.
    fn key_parameter(&self) -> Option<usize> {
        self.parameters.iter().position(|parameter| parameter.name == KEY).filter(|_| self.open_views.is_empty())
    }

    /// A literal, with the key in place of each `s3://KEY` if the script has keys.
    pub(super) fn with_key(&self, literal: Expr) -> Expr {
        let text = super::convert::text_literal(&literal).and_then(|text| str::from_utf8(text).ok());
        let Some((position, text)) = self.key_parameter().zip(text).filter(|(_, text)| text.contains(KEY)) else {
            return literal;
        };
        let key = super::convert::widen(&Expr::new(ExprKind::Parameter(position), YqlType::Utf8), &literal.ty);
        let piece = |text: &str| {
            (!text.is_empty()).then(|| Expr::literal(Value::Bytes(text.as_bytes().into()), literal.ty.clone()))
        };
        let parts = Itertools::intersperse(text.split(KEY).map(piece), Some(key)).flatten();
        parts
            .exactly_one()
            .unwrap_or_else(|parts| Expr::call(StringFn::Concat, parts.collect_vec(), literal.ty.clone()))
    }

    fn hint(&self, expr: &ast::Expr, is_negated: bool) -> Hint {
        let compare = |column: &ast::Expr, orders: Orders, value: &ast::Expr| {
            Some(Hint::Compare(column_name(column)?, orders.negated_if(is_negated), self.hint_value(value)?))
        };
        let known = |hint: Option<Hint>| hint.unwrap_or(Hint::Unknown);
        match &expr.kind {
            Syntax::Unary(Unary::Not, inner) => self.hint(inner, !is_negated),
            Syntax::Unary(Unary::IsNull, tested) => {
                known(column_name(tested).map(|name| Hint::null_test(name, !is_negated)))
            }
            Syntax::And(parts) => Hint::joined(!is_negated, parts.iter().map(|part| self.hint(part, is_negated))),
            Syntax::Or(parts) => Hint::joined(is_negated, parts.iter().map(|part| self.hint(part, is_negated))),
            Syntax::Binary(Binary::Compare(comparison), sides) => {
                let ([left, right], orders) = (&**sides, comparison.orders());
                known(compare(left, orders, right).or_else(|| compare(right, orders.flipped(), left)))
            }
            Syntax::Between { operands, symmetric: false } => {
                let [tested, low, high] = &**operands;
                let ends = [compare(tested, Orders::AT_LEAST, low), compare(tested, Orders::AT_MOST, high)];
                Hint::joined(!is_negated, ends.map(known))
            }
            Syntax::In(sides)
                if let Syntax::Tuple(items) = &sides[1].kind
                    && !is_negated =>
            {
                Hint::joined(false, items.iter().map(|item| known(compare(&sides[0], Orders::EQUAL, item))))
            }
            _ => Hint::Unknown,
        }
    }

    fn hint_value(&self, expr: &ast::Expr) -> Option<Literal> {
        let text = |text: &[u8]| {
            str::from_utf8(text).ok().filter(|text| !text.contains(KEY)).map(|text| Literal::Text(text.into()))
        };
        let of_value = |value: &Value, ty: &YqlType| match value {
            Value::Int(number) if ty.is_integer() => Some(Literal::Integer(*number)),
            Value::Bytes(bytes) if ty.is_string() => text(bytes),
            _ => None,
        };
        match &expr.kind {
            Syntax::Text(bytes) => text(bytes),
            Syntax::Literal(value, ty) => of_value(value, ty),
            Syntax::Binding(name) => match self.names.get(name, expr.span).ok()? {
                super::Term::Value(value) => of_value(value.as_literal()?, &value.ty),
                _ => None,
            },
            Syntax::Call(call) if column_name(&call.callee)?.eq_ignore_ascii_case("Date") => match &call.args[..] {
                [only] => self.hint_value(&only.expr).filter(|value| matches!(value, Literal::Text(_))),
                _ => None,
            },
            _ => None,
        }
    }
}

fn column_name(expr: &ast::Expr) -> Option<String> {
    if let Syntax::Name(name) = &expr.kind { Some(name.clone()) } else { None }
}

impl Comparison {
    pub fn orders(self) -> Orders {
        match self {
            Self::Eq => Orders::EQUAL,
            Self::Ne => Orders::OTHER,
            Self::Lt => Orders::LESS,
            Self::Le => Orders::AT_MOST,
            Self::Gt => Orders::GREATER,
            Self::Ge => Orders::AT_LEAST,
        }
    }
}
