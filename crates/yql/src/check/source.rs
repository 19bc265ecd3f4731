//! What FROM reads: tables, subqueries, VALUES and lists, and FLATTEN over them.

use super::expr::{is_null, member, not};
use super::query::{checked, filter};
use super::scope::{Reach, Scope, ScopeColumn};
use super::{Arg, Checker, Term, TypeClass};
use crate::syntax::ast::{self, FlattenMode};
use crate::syntax::{Result, Span, fail};
use crate::{Expr, Function, Relation, Step, TableSchema};
use itertools::Itertools;
use std::{mem, sync::Arc};
use weir_types::YqlType;

/// Rows, and the names by which a query reaches their columns.
pub(super) type Rows = (Relation, Vec<ScopeColumn>);

impl Checker<'_> {
    pub(super) fn scan(&mut self, path: String, schema: Arc<TableSchema>, alias: &str) -> Rows {
        self.names.note_read(&path);
        let fields = schema.columns.iter().map(|column| self.field(&column.name, column.ty.clone())).collect_vec();
        let columns = self.scanned_columns(&schema, &fields, alias);
        (Relation::new(Step::Scan { path, schema }, fields), columns)
    }

    /// `filter` is the WHERE clause, if this is its only source.
    pub(super) fn source(&mut self, source: &ast::Source, filter: Option<&ast::Expr>) -> Result<Rows> {
        let alias = source.alias.as_ref().map(|alias| &*alias.text);
        let rows_of = |relation: Relation| {
            let columns = ScopeColumn::all(&relation.fields, alias);
            (relation, columns)
        };
        let read = |checker: &mut Self, name: &ast::Name| checker.read(name, source.index.as_ref(), alias);
        let mut rows = match &source.kind {
            ast::SourceKind::Table(name) => read(self, name)?,
            ast::SourceKind::Rows(ast::Rows::Query(query)) => rows_of(self.query(query, false)?),
            ast::SourceKind::Rows(ast::Rows::Values(rows)) => rows_of(self.values(rows)?),
            ast::SourceKind::AsTable(list) => rows_of(self.list_as_table(list)?),
            ast::SourceKind::Search(args) => rows_of(self.search(args, source.span)?),
            ast::SourceKind::Files { is_glue, args } => {
                let filter = filter.filter(|_| source.flatten.is_none() && source.column_names.is_empty());
                self.files((*is_glue, args), (alias, filter), source.span)?
            }
            ast::SourceKind::Binding(binding) => match self.term(binding)? {
                Term::Table(_) if source.index.is_some() => fail!(source.span, "VIEW needs a table, not a subquery"),
                // Fresh columns, since one query may read the same name twice.
                Term::Table(relation) => {
                    let outputs = relation.fields.iter().map(|field| (field.name.clone(), field.expr())).collect();
                    rows_of(self.project(relation, outputs))
                }
                Term::Value(path) if path.ty.required().is_string() => read(
                    self,
                    &ast::Name { text: self.constant_text(&Arg::new(path, source.span))?, span: source.span },
                )?,
                _ => fail!(source.span, "FROM takes a subquery or a path; to read a list, write AS_TABLE(list)"),
            },
        };
        if source.column_names.len() > rows.1.len() {
            fail!(source.span, "{} names are given for {} columns", source.column_names.len(), rows.1.len());
        }
        rows.1.iter_mut().zip(&source.column_names).for_each(|(column, name)| column.name.clone_from(&name.text));
        match &source.flatten {
            Some(ast::Flatten::By(mode, items)) => rows = self.flatten(rows, *mode, items)?,
            Some(ast::Flatten::Columns) => rows = self.flatten_columns(rows),
            None => {}
        }
        if let Some(name) = rows.1.iter().map(|column| &column.name).duplicates().next() {
            fail!(source.span, "this source has two columns named `{name}`");
        }
        Ok(rows)
    }

    fn values(&mut self, rows: &[ast::Row]) -> Result<Relation> {
        let width = rows[0].values.len();
        if let Some(row) = rows.iter().find(|row| row.values.len() != width) {
            fail!(row.span, "this row has {} values, and the first has {width}", row.values.len());
        }
        let (mut checked, mut fields) = (vec![Vec::new(); rows.len()], Vec::new());
        for index in 0..width {
            let column: Vec<_> = rows.iter().map(|row| self.spanned(&row.values[index])).try_collect()?;
            let (column, ty) = self.unify(&column)?;
            checked.iter_mut().zip(column).for_each(|(row, value)| row.push(value));
            fields.push(self.field(format!("column{index}"), ty));
        }
        Ok(Relation::new(Step::Values(checked), fields))
    }

    fn list_as_table(&mut self, list: &ast::Expr) -> Result<Relation> {
        let arg = Arg::new(self.expr(list)?, list.span);
        if *arg.value()?.ty.required() == YqlType::EmptyList {
            return Ok(Relation::new(Step::Values(Vec::new()), Vec::new()));
        }
        let Ok((list, YqlType::Struct(members))) = arg.list() else { return Err(arg.mismatch("a list of structs")) };
        let (rows, item) = self.unnest(Relation::new(Step::Values(vec![vec![]]), vec![]), list);
        let outputs = members.into_iter().enumerate().map(|(index, column)| (column.name, member(&item, index)));
        Ok(self.project(rows, outputs.collect()))
    }

    /// A row for each item of the list, and the item.
    pub(super) fn unnest(&mut self, input: Relation, list: Expr) -> (Relation, Expr) {
        let item = self.field("", list.ty.required().item().unwrap_or(YqlType::Null));
        let fields = input.fields.iter().chain([&item]).cloned().collect();
        (Relation::new(Step::Flatten { input, list }, fields), item.expr())
    }

    fn flatten(
        &mut self,
        (mut relation, mut columns): Rows,
        mode: FlattenMode,
        items: &[ast::Aliased],
    ) -> Result<Rows> {
        let outer = mem::replace(&mut self.scope, Scope::of(columns.clone()));
        let table = columns.first().and_then(|column| column.table.clone());
        for ast::Aliased { expr, alias } in items {
            let value = self.expr(expr)?;
            let is_dict = matches!(value.ty.required(), YqlType::Dict(..) | YqlType::EmptyDict);
            let item;
            (relation, item) = match (mode, value.ty.required().item()) {
                (FlattenMode::Auto | FlattenMode::Optional, _) if value.ty.is_nullable() => {
                    let item = Expr::call(Function::Present, [value.clone()], value.ty.required().clone());
                    (filter(relation, not(is_null(value))), item)
                }
                (FlattenMode::Optional, _) => (relation, value),
                (FlattenMode::Auto, Some(_)) => self.unnest(relation, value),
                (_, Some(_)) if is_dict == (mode == FlattenMode::Dict) => self.unnest(relation, value),
                _ => fail!(expr.span, "this FLATTEN does not take {}", value.ty),
            };
            relation = checked(relation, expr.span)?;
            match (alias, expr.as_column()) {
                (Some(alias), _) => {
                    columns.retain(|column| {
                        column.name != alias.text || expr.as_column().is_none_or(|own| own.1 != alias.text)
                    });
                    columns.push(ScopeColumn::new(table.as_deref(), &alias.text, item));
                }
                (None, Some((table, name))) => columns[self.scope.position(table, name, expr.span)?].expr = item,
                (None, None) => fail!(expr.span, "an expression in FLATTEN needs a name: add AS"),
            }
        }
        self.scope = outer;
        Ok(self.materialize((relation, columns)))
    }

    fn flatten_columns(&mut self, (relation, columns): Rows) -> Rows {
        let spread = columns.into_iter().flat_map(|column| match column.expr.ty.required() {
            YqlType::Struct(members) => (members.iter().enumerate())
                .map(|(index, own)| ScopeColumn::new(column.table.as_deref(), &own.name, member(&column.expr, index)))
                .collect(),
            _ => vec![column],
        });
        self.materialize((relation, spread.collect()))
    }

    /// Makes each name a column of its own, so that an outer join can leave it NULL.
    pub(super) fn materialize(&mut self, (relation, mut columns): Rows) -> Rows {
        let relation =
            self.project(relation, columns.iter().map(|column| (column.name.clone(), column.expr.clone())).collect());
        columns.iter_mut().zip(&relation.fields).for_each(|(column, field)| column.expr = field.expr());
        (relation, columns)
    }

    /// `TableRow()`: every column in reach, as a struct.
    pub(crate) fn table_row(&mut self, span: Span) -> Result<Expr> {
        if self.scope.columns.is_empty() || self.names.hides_columns() {
            fail!(span, "TableRow needs a FROM");
        }
        self.scope.reads.push((0, span));
        let columns =
            self.scope.columns.iter().filter(|column| !column.qualified_only && column.reach == Reach::Listed);
        super::build_struct(columns.map(|column| (column.name.clone(), column.expr.clone())).collect(), span)
    }
}
