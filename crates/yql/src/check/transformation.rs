//! A transfer's lambda, as a relation from messages to whole rows of a table.

use super::convert::assign;
use super::{Arg, Checker, Term, build_struct, member, optional_if};
use crate::syntax::{Result, Span, ast, fail, parse_transfer, suggestion};
use crate::{Catalog, Dialect, Expr, ExprKind, Field, Function, ListFn, Relation, Step, TableSchema, Transformation};
use itertools::Itertools;
use std::{collections::HashMap, sync::Arc};
use weir_types::{Column, YqlType};

const TABLE_MEMBER: &str = "__ydb_table";

pub(crate) struct InTransfer {
    pub clock: Field,
    /// Where a member of each name was last written, for an error about its column to point at.
    pub members: HashMap<String, Span>,
}

pub(crate) fn transformation(text: &str, target: &TableSchema, catalog: &dyn Catalog) -> Result<Transformation> {
    let ((preamble, lambda), mut checker) = (parse_transfer(text)?, Checker::new(text, catalog, Dialect::Query));
    checker.enter_transfer();
    preamble.iter().try_for_each(|statement| checker.statement(statement).map(drop))?;
    checker.transformation(&lambda, target)
}

impl Checker<'_> {
    pub(super) fn enter_transfer(&mut self) {
        self.transfer = Some(InTransfer { clock: self.field("", YqlType::Timestamp), members: HashMap::new() });
    }

    /// Ends what [`Self::enter_transfer`] began.
    pub(super) fn transformation(&mut self, lambda: &ast::Expr, target: &TableSchema) -> Result<Transformation> {
        let (span, mut schema) = (lambda.span, TableSchema::topic());
        let mut fields = schema.columns.iter().map(|column| self.field(&column.name, column.ty.clone())).collect_vec();
        let message = build_struct(fields.iter().map(|field| (field.name.clone(), field.expr())).collect(), span)?;
        let function = self.arg(lambda)?;
        if !matches!(function.term, Term::Lambda(_)) {
            return Err(function.mismatch("a lambda"));
        }
        let term = self.apply(function.term, vec![Arg::new(message, span)], span)?;
        let result = Arg { name: None, term, span };
        let (list, members) = match result.list() {
            Ok((list, YqlType::Struct(members))) => (list, Some(members)),
            Ok((list, _)) if *list.ty.required() == YqlType::EmptyList => (list, None),
            _ => return Err(result.mismatch("a lambda that gives a list of structs, as in [<|id: $msg._offset|>]")),
        };
        let InTransfer { clock, members: spans } = self.transfer.take().expect("the caller has entered a transfer");
        let number = self.field("", YqlType::Uint32);
        fields.extend([number.clone(), clock]);
        schema.columns = fields.iter().map(|field| Column::new(&field.name, field.ty.clone())).collect();
        let scan = Relation::new(Step::Scan { path: String::new(), schema: Arc::new(schema) }, fields);
        let (rows, row) = self.unnest(scan, list.clone());

        let value = |column: &Column| {
            let index = members.as_ref()?.iter().position(|member| member.name == column.name)?;
            Some(cell(&list, member(&row, index), column, spans.get(&column.name).copied().unwrap_or(span)))
        };
        let (mut columns, mut outputs) = (Vec::new(), Vec::new());
        for (position, column) in target.declared().iter().enumerate() {
            let is_needed = target.key.contains(&position) || !column.ty.is_nullable();
            let value = match (value(column), &members) {
                (Some(value), _) => value?,
                _ if target.defaulted.contains(&column.name) => continue,
                (None, Some(members)) if is_needed => {
                    let role = if target.key.contains(&position) { "in the key" } else { "NOT NULL" };
                    let spare =
                        members.iter().filter(|own| target.columns.iter().all(|column| column.name != own.name));
                    let hint = suggestion(&column.name, spare.map(|member| &member.name));
                    let hint = hint.replace("did you mean", "is it misspelt as");
                    fail!(
                        span,
                        "column `{}` is {role}, so the lambda's rows need a member of that name{hint}",
                        column.name
                    )
                }
                (None, _) => Expr::null(column.ty.clone()),
            };
            outputs.push((column.name.clone(), value));
            columns.push((position, column.clone()));
        }
        outputs.push((String::new(), number.expr()));
        let table = value(&Column::new(TABLE_MEMBER, YqlType::String.nullable())).transpose()?;
        let names_tables = table.is_some();
        outputs.extend(table.map(|table| (TABLE_MEMBER.into(), table)));
        Ok(Transformation { relation: self.project(rows, outputs), columns, names_tables })
    }
}

/// A member of the items of `list`, converted for its column.
fn cell(list: &Expr, value: Expr, column: &Column, span: Span) -> Result<Expr> {
    assign(&value, column, span).or_else(|fault| {
        // A literal converts more freely than the member that holds it.
        let mut found = Vec::new();
        literals(list, &column.name, &mut found).ok_or(fault)?;
        found.iter().try_for_each(|literal| assign(literal, column, span).map(drop))?;
        Ok(Expr::call(Function::Convert, [value.clone()], optional_if(value.ty.is_nullable(), column.ty.clone())))
    })
}

/// Collects every value that a member of these rows can have, if all are literals.
fn literals(rows: &Expr, name: &str, found: &mut Vec<Expr>) -> Option<()> {
    let mut within = |rows: &Expr| crate::limits::with_stack(|| literals(rows, name, found));
    match (&rows.kind, rows.ty.required()) {
        (_, YqlType::EmptyList | YqlType::Null) | (ExprKind::Literal(_), _) => Some(()),
        (ExprKind::Let { body, .. } | ExprKind::Lambda { body, .. }, _) => within(body),
        (ExprKind::Shared(shared), _) => within(&shared.value),
        (ExprKind::Call(Function::List(ListFn::Map), args), _) => within(&args[1]),
        (ExprKind::Call(Function::List(ListFn::Make) | Function::Cast, args), _) => args.iter().try_for_each(within),
        (ExprKind::Call(Function::If, args), _) => args.iter().step_by(2).try_for_each(within),
        (ExprKind::Call(Function::Build, values), YqlType::Struct(members)) => {
            let value = &values[members.iter().position(|member| member.name == name)?];
            value.as_literal().map(|_| found.push(value.clone()))
        }
        _ => None,
    }
}
