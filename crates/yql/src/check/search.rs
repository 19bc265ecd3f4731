//! `SEARCH(...)` and `DESCRIBE`, which are queries of system tables.

use super::convert::assign;
use super::object::READABLE;
use super::query::filter;
use super::scope::ScopeColumn;
use super::source::Rows;
use super::{Checker, and};
use crate::syntax::{Result, Span, ast, fail, fault, suggestion};
use crate::{Comparison, Expr, Relation, SortKey, Step, TableKind, Value};
use itertools::Itertools;
use weir_types::{Column, YqlType};

/// Each parameter of SEARCH, and the column that a scan takes its value from.
const PARAMETERS: [(&str, &str); 4] =
    [("Text", "_text"), ("Path", "_path"), ("IgnoreCase", "_ignore_case"), ("Field", "_field")];

impl Checker<'_> {
    pub(super) fn search(&mut self, args: &[ast::Aliased], span: Span) -> Result<Relation> {
        let mut given = [const { None }; PARAMETERS.len()];
        for (index, arg) in self.args(args)?.into_iter().enumerate() {
            let names = PARAMETERS.map(|(name, _)| name);
            let position = match &arg.name {
                Some(name) => names
                    .iter()
                    .position(|own| own.eq_ignore_ascii_case(name))
                    .ok_or_else(|| fault!(arg.span, "SEARCH has no parameter `{name}`{}", suggestion(name, names)))?,
                None => index,
            };
            let span = arg.span;
            if given.get_mut(position).is_none_or(|slot| slot.replace(arg).is_some()) {
                fail!(span, "one argument too many for SEARCH(text [, path] [, true AS IgnoreCase] [, name AS Field])");
            }
        }
        let (scan, mut tests) = (self.system_scan(".sys/search", span)?, Vec::new());
        for ((parameter, name), arg) in PARAMETERS.into_iter().zip(given) {
            let column = column(&scan, name, span)?;
            let value = match (arg.map(|arg| self.constant(&arg)), name) {
                (None, "_text") => fail!(span, "SEARCH takes the text to find"),
                (None, "_ignore_case") => Expr::bool(false),
                (None, _) => text(""),
                (Some(arg), "_path") if arg.text().is_ok() => text(&self.path_in(&arg)?),
                (Some(arg), _) => {
                    let (value, ty) = (arg.value()?, column.ty.required());
                    if value.ty.is_nullable() || value.has_subquery() || value.is_random() {
                        fail!(arg.span, "the {parameter} of SEARCH is a constant or a parameter, and is not optional");
                    }
                    assign(&value, &Column::new(name, ty.clone()), arg.span).map_err(|_| arg.mismatch(ty))?
                }
            };
            tests.push(self.compare(Comparison::Eq, &column, &value, span)?);
        }
        let outputs = outputs(&scan, &["path", "key", "column", "value"], span)?;
        Ok(self.project(filter(scan.0, and(tests)), outputs))
    }

    pub(super) fn describe(&mut self, name: &ast::Name) -> Result<Relation> {
        let ((path, table), span) = (self.table_of(name, &READABLE)?, name.span);
        if !matches!(table.kind, TableKind::Table | TableKind::ViewTable | TableKind::Physical) {
            fail!(span, "DESCRIBE takes a table or a view table; for `{path}`, use `weir scheme describe`");
        }
        let scan = self.system_scan(".sys/columns", span)?;
        let names: &[_] = match table.kind {
            TableKind::ViewTable => &["name", "type", "field", "policy", "physical_table"],
            _ => &["name", "type", "key"],
        };
        let (outputs, expr) = (outputs(&scan, names, span)?, column(&scan, "position", span)?);
        let is_own = self.compare(Comparison::Eq, &column(&scan, "path", span)?, &text(&path), span)?;
        let (fields, keys) = (scan.0.fields.clone(), vec![SortKey { expr, descending: false }]);
        Ok(self.project(Relation::new(Step::Sort { input: filter(scan.0, is_own), keys }, fields), outputs))
    }

    fn system_scan(&mut self, path: &str, span: Span) -> Result<Rows> {
        let schema = self.schema_at((path, span), "system table", &[TableKind::System])?;
        Ok(self.scan(path.into(), schema, ""))
    }
}

fn text(text: &str) -> Expr {
    Expr::literal(Value::Bytes(text.as_bytes().into()), YqlType::Utf8)
}

fn column((_, columns): &Rows, name: &str, span: Span) -> Result<Expr> {
    let found = columns.iter().find(|column| column.name == name).map(|ScopeColumn { expr, .. }| expr.clone());
    found.ok_or_else(|| fault!(span, "the system table has no column `{name}`"))
}

fn outputs(scan: &Rows, names: &[&str], span: Span) -> Result<Vec<(String, Expr)>> {
    names.iter().map(|name| column(scan, name, span).map(|value| (name.to_string(), value))).try_collect()
}
