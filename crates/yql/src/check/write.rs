//! INSERT, UPSERT, REPLACE, UPDATE and DELETE. Each becomes a relation of rows for the store.

use super::convert::assign;
use super::object::{STORED, WRITABLE};
use super::query::checked;
use super::scope::Scope;
use super::{Checker, Term, build_tuple, member};
use crate::syntax::{Result, Span, ast, fail, fault, suggestion};
use crate::{Expr, ExprKind, JoinKind, Relation, Step, TableKind, TableSchema, Write, WriteMode};
use itertools::Itertools;
use std::{collections::BTreeMap, sync::Arc};
use weir_types::YqlType;

/// New values by the position of their column.
type Cells = BTreeMap<usize, Expr>;

pub(super) fn position(schema: &TableSchema, name: &str, span: Span) -> Result<usize> {
    schema.position(name).ok_or_else(|| {
        let hint = suggestion(name, schema.declared().iter().map(|column| &column.name));
        fault!(span, "the table has no column `{name}`{hint}")
    })
}

pub(super) fn positions<'a>(
    schema: &TableSchema,
    names: impl IntoIterator<Item = &'a ast::Name>,
) -> Result<Vec<usize>> {
    let mut found = Vec::new();
    for name in names {
        let index = position(schema, &name.text, name.span)?;
        if found.contains(&index) {
            fail!(name.span, "column `{}` is listed twice", name.text);
        }
        found.push(index);
    }
    Ok(found)
}

impl Checker<'_> {
    pub(super) fn write(
        &mut self,
        mode: WriteMode,
        table: &ast::Name,
        names: &[ast::Name],
        rows: &ast::Rows,
        returning: &ast::Returning,
    ) -> Result<Write> {
        let (path, schema) = self.table(table)?;
        if schema.is_keyless() && mode != WriteMode::Insert {
            fail!(table.span, "table `{path}` has no primary key to match rows by; add rows with INSERT");
        }
        let listed = positions(&schema, names)?;
        let (input, mut cells) = match rows {
            ast::Rows::Values(rows) if names.is_empty() => {
                self.value_cells(&schema, (0..schema.listed().len()).collect(), rows)?
            }
            ast::Rows::Values(rows) => self.value_cells(&schema, listed, rows)?,
            ast::Rows::Query(query) => self.query_cells(&schema, &listed, query, mode)?,
        };
        for (index, column) in schema.declared().iter().enumerate() {
            let (is_key, name) = (schema.key.contains(&index), &column.name);
            let takes_default =
                schema.defaulted.contains(name) && !matches!(mode, WriteMode::Update | WriteMode::Delete);
            if mode == WriteMode::Delete && !is_key {
                cells.remove(&index);
            } else if cells.contains_key(&index) || takes_default {
            } else if is_key {
                fail!(table.span, "key column `{name}` needs a value");
            } else if !column.ty.is_nullable() && mode != WriteMode::Update {
                fail!(table.span, "column `{name}` is NOT NULL, so it needs a value");
            } else if matches!(mode, WriteMode::Insert | WriteMode::Replace) {
                cells.insert(index, Expr::null(column.ty.clone()));
            }
        }
        let input = if mode == WriteMode::Update { self.existing(input, &cells, &path, &schema) } else { input };
        self.finish_write(path, &schema, mode, (input, cells), table.span, returning)
    }

    fn value_cells(
        &mut self,
        schema: &TableSchema,
        targets: Vec<usize>,
        rows: &[ast::Row],
    ) -> Result<(Relation, Cells)> {
        let mut checked = Vec::with_capacity(rows.len());
        for row in rows {
            if row.values.len() != targets.len() {
                fail!(row.span, "this row has {} values for {} columns", row.values.len(), targets.len());
            }
            let cells = row.values.iter().zip(&targets);
            let cells = cells.map(|(value, target)| assign(&self.expr(value)?, &schema.columns[*target], value.span));
            checked.push(cells.try_collect()?);
        }
        let fields =
            targets.iter().map(|target| self.field("", schema.columns[*target].ty.clone().nullable())).collect_vec();
        let cells = targets.into_iter().zip(fields.iter().map(crate::Field::expr)).collect();
        Ok((Relation::new(Step::Values(checked), fields), cells))
    }

    fn query_cells(
        &mut self,
        schema: &TableSchema,
        listed: &[usize],
        query: &ast::Query,
        mode: WriteMode,
    ) -> Result<(Relation, Cells)> {
        // A table with no key keeps its rows in the order in which they come.
        let input = self.query(query, schema.is_keyless())?;
        // `AS_TABLE([])` has no rows, so no column can be amiss.
        if input.fields.is_empty() {
            let nulls = schema.declared().iter().map(|column| Expr::null(column.ty.clone()));
            return Ok((input, nulls.enumerate().collect()));
        } else if !listed.is_empty() && listed.len() != input.fields.len() {
            fail!(query.span, "the query gives {} columns for the {} listed", input.fields.len(), listed.len());
        }
        let mut cells = Cells::new();
        for (index, field) in input.fields.iter().enumerate() {
            let target = listed.get(index).copied().map_or_else(|| position(schema, &field.name, query.span), Ok);
            if mode == WriteMode::Delete && !target.as_ref().is_ok_and(|target| schema.key.contains(target)) {
                continue;
            }
            // A literal converts more freely than the column that holds it.
            let value = match &input.step {
                Step::Project { exprs, .. } if matches!(exprs[index].kind, ExprKind::Literal(_)) => {
                    exprs[index].clone()
                }
                _ => field.expr(),
            };
            let target = target?;
            cells.insert(target, assign(&value, &schema.columns[target], query.span)?);
        }
        Ok((input, cells))
    }

    /// The rows of `input` whose key is in the table.
    fn existing(&mut self, input: Relation, cells: &Cells, path: &str, schema: &Arc<TableSchema>) -> Relation {
        let (right, _) = self.scan(path.to_owned(), schema.clone(), "");
        let keys = schema.key.iter().map(|index| (cells[index].clone(), right.fields[*index].expr())).collect();
        let fields = input.fields.clone();
        Relation::new(Step::Join { left: input, right, kind: JoinKind::LeftSemi, keys, nulls_match: true }, fields)
    }

    pub(super) fn change(
        &mut self,
        table: &ast::Name,
        set: &[(Vec<ast::Name>, ast::Expr)],
        filter: Option<&ast::Expr>,
        returning: &ast::Returning,
    ) -> Result<Write> {
        let (path, schema) = self.table_of(table, if set.is_empty() { &STORED } else { &WRITABLE })?;
        let (mut input, columns) = self.scan(path.clone(), schema.clone(), &table.text);
        self.scope = Scope::of(columns);
        let mut cells: Cells = schema.key.iter().map(|index| (*index, input.fields[*index].expr())).collect();
        let names = set.iter().flat_map(|(names, _)| names).collect_vec();
        let values = set.iter().map(|(names, value)| self.new_values(names.len(), value)).flatten_ok();
        let values: Vec<_> = values.try_collect()?;
        for (target, name, (value, span)) in itertools::izip!(positions(&schema, names.clone())?, names, values) {
            if schema.key.contains(&target) {
                fail!(name.span, "key column `{}` cannot be set; insert a new row and delete the old one", name.text);
            } else if target >= schema.listed().len() {
                fail!(
                    name.span,
                    "`{}` cannot be set; insert the row in the other partition and delete this one",
                    name.text
                );
            }
            cells.insert(target, assign(&value, &schema.columns[target], span)?);
        }
        let value = |(index, field): (usize, &crate::Field)| {
            (index, cells.get(&index).cloned().unwrap_or_else(|| field.expr()))
        };
        let whole: Cells = input.fields.iter().enumerate().map(value).collect();
        if let Some(predicate) = filter {
            input = self.restrict(input, predicate)?;
        }
        self.scope = Scope::default();
        if set.is_empty() {
            return self.finish_write(path, &schema, WriteMode::Delete, (input, cells), table.span, returning);
        }
        let is_partial = filter.is_some() && cells.len() < whole.len();
        let write =
            self.finish_write(path.clone(), &schema, WriteMode::Update, (input.clone(), whole), table.span, returning)?;
        if !is_partial {
            return Ok(write);
        }
        let partial = self.finish_write(path, &schema, WriteMode::Update, (input, cells), table.span, returning)?;
        Ok(Write { whole_rows: Some(write.input), ..partial })
    }

    /// What SET gives to `count` columns at once.
    fn new_values(&mut self, count: usize, value: &ast::Expr) -> Result<Vec<(Expr, Span)>> {
        let mut arg = self.arg(value)?;
        if count == 1 {
            return Ok(vec![arg.spanned()?]);
        } else if let Term::Table(rows) = &arg.term {
            let row = build_tuple(rows.fields.iter().map(crate::Field::expr).collect());
            arg.term = Term::Table(self.project(rows.clone(), vec![(String::new(), row)]));
        }
        let is_tuple = |ty: &YqlType| matches!(ty, YqlType::Tuple(items) if items.len() == count);
        let tuple = arg.value_of(&format!("{count} values in parentheses"), is_tuple)?;
        Ok((0..count).map(|index| (member(&tuple, index), value.span)).collect())
    }

    fn finish_write(
        &mut self,
        table: String,
        schema: &TableSchema,
        mode: WriteMode,
        (input, cells): (Relation, Cells),
        span: Span,
        returning: &ast::Returning,
    ) -> Result<Write> {
        let returning = match returning {
            Some(_) if schema.kind == TableKind::Physical => {
                return Err(span.unsupported("RETURNING on a physical table"));
            }
            None => None,
            Some(names) if names.is_empty() => Some(schema.shown()),
            Some(names) => {
                for name in names.iter().filter(|name| schema.position(&name.text).is_some()) {
                    schema.readable(&table, &name.text).map_err(|error| name.span.fault(error.kind, error.message))?;
                }
                Some(positions(schema, names)?)
            }
        };
        let columns = cells.keys().copied().collect();
        let outputs = cells.into_iter().map(|(index, value)| (schema.columns[index].name.clone(), value)).collect();
        Ok(Write {
            table,
            mode,
            columns,
            input: checked(self.project(input, outputs), span)?,
            whole_rows: None,
            returning,
        })
    }
}
