//! View tables: their definitions, and the columns of theirs and of their physical tables that a query can name.
//!
//! Which field holds a column, and whether a mapping is free, is the store's to say.

use super::ddl::declared_column;
use super::scope::{Reach, ScopeColumn};
use super::setting::check_distinct;
use super::{Checker, Object};
use crate::syntax::{Result, ast, fail, fault, suggestion};
use crate::{Alteration, Expr, ExprKind, Field, Function, Statement, TableKind, TableSchema, limits};
use itertools::Itertools;
use std::sync::Arc;
use weir_types::view_table::*;

impl Checker<'_> {
    pub(super) fn create_view_table(
        &mut self,
        name: &ast::Name,
        if_not_exists: bool,
        definitions: &[ast::ColumnDefinition],
        annotations: &[ast::Annotation],
    ) -> Result<Option<Statement>> {
        check_distinct(annotations.iter().map(|(key, _)| key))?;
        let mut physical = ast::Name { text: DEFAULT_PHYSICAL_TABLE.into(), span: name.span };
        let mut default_policy = Policy::default();
        for (key, value) in annotations {
            match &*key.text.to_lowercase() {
                "viewtable" => physical = value.clone(),
                "viewstore" => default_policy = policy(value)?,
                _ => fail!(key.span, "after its columns, a view table takes viewtable@name and viewstore@policy"),
            }
        }
        let physical_path = self.normalized(&physical.text, physical.span)?;
        let mut schema = TableSchema::view_table(Vec::new(), Vec::new(), physical_path.clone());
        schema.default_policy = default_policy;
        let columns = definitions.iter().map(|definition| add_column(&mut schema, definition)).try_collect()?;
        let kind_at = |path: &str| self.find(path).map(|found| found.kind());
        if if_not_exists && kind_at(&self.path(name)?) == Some(Some(TableKind::ViewTable)) {
            return Ok(None);
        }
        let path = self.free_path(name)?;
        if path == physical_path {
            fail!(name.span, "a view table and its physical table cannot have one path");
        } else if let Some(other) = self.find(&physical_path).filter(|found| found.kind() != Some(TableKind::Physical))
        {
            return Err(other.is_not("physical table", &physical_path, physical.span));
        } else if kind_at(&physical_path).is_none() {
            self.free_path(&physical)?;
        }
        let statement =
            Statement::CreateViewTable { path: path.clone(), physical: physical_path, default_policy, columns };
        self.note_view_change(&schema, &statement);
        self.overlay.insert(path, Some(Object::Table(Arc::new(schema))));
        Ok(Some(statement))
    }

    pub(super) fn alter_view_table(&mut self, name: &ast::Name, actions: &[ast::Alteration]) -> Result<Statement> {
        let path = self.path(name)?;
        let mut schema =
            TableSchema::clone(&*self.schema_at((&path, name.span), "view table", &[TableKind::ViewTable])?);
        let (mut new_path, mut alterations) = (path.clone(), Vec::new());
        for action in actions {
            alterations.push(match action {
                ast::Alteration::AddColumn(definition) => {
                    Alteration::AddViewColumn(add_column(&mut schema, definition)?)
                }
                ast::Alteration::Rename(to) => {
                    new_path = self.free_path(to)?;
                    Alteration::Rename(new_path.clone())
                }
                _ => return Err(name.span.unsupported("on a view table, anything but ADD COLUMN and RENAME TO")),
            });
        }
        let statement = Statement::AlterTable { path: path.clone(), alterations };
        self.note_view_change(&schema, &statement);
        self.names.note_drop(&path);
        self.overlay.extend([(path, None), (new_path, Some(Object::Table(Arc::new(schema))))]);
        Ok(statement)
    }

    /// If the table is a view table, its physical table has other columns from now on, which the catalog will tell.
    pub(super) fn note_view_change(&mut self, table: &TableSchema, statement: &Statement) {
        if matches!(table.kind, TableKind::ViewTable | TableKind::Physical) {
            self.view_changes.push(statement.clone());
        }
        if table.kind == TableKind::ViewTable {
            let unknown = TableSchema { kind: TableKind::Physical, ..TableSchema::default() };
            self.names.note_drop(&table.physical_table);
            self.overlay.insert(table.physical_table.clone(), Some(Object::Table(Arc::new(unknown))));
        }
    }

    /// The names by which a query reaches the fields of a scan. Those that `*` gives come first.
    pub(super) fn scanned_columns(&mut self, schema: &TableSchema, fields: &[Field], alias: &str) -> Vec<ScopeColumn> {
        let mut columns = ScopeColumn::all(&fields[..schema.declared().len()], Some(alias));
        if !matches!(schema.kind, TableKind::ViewTable | TableKind::Physical) {
            return columns;
        }
        self.combined.extend(fields.iter().find(|field| field.name == LIKE_COLUMN).map(|field| field.id));
        self.of_view_tables.extend(fields.iter().map(|field| field.id));
        let partition = columns.iter().find(|column| column.name == PARTITION_COLUMN).cloned();
        columns.extend(partition.map(|column| ScopeColumn { name: PARTITION_COLUMN_ALIAS.into(), ..column }));
        for (position, column) in columns.iter_mut().enumerate() {
            if schema.hides(position) {
                column.reach = Reach::Combined(schema.physical_table.as_str().into());
            } else if position >= schema.listed().len() {
                column.reach = Reach::ByName;
            }
        }
        columns.sort_by_key(|column| column.reach != Reach::Listed);
        columns
    }

    /// Whether a value is `ydbview_like`.
    pub(crate) fn is_combined(&self, value: &Expr) -> bool {
        match &value.kind {
            ExprKind::Column(id) => self.combined.contains(id),
            ExprKind::Call(Function::Cast | Function::Convert, args) => self.is_combined(&args[0]),
            _ => false,
        }
    }

    pub(super) fn is_of_view_table(&self, value: &Expr) -> bool {
        matches!(&value.kind, ExprKind::Column(id) if self.of_view_tables.contains(id))
    }

    /// A new field for a value, which is `ydbview_like`, or a view table's column, if that is.
    pub(super) fn field_of(&mut self, name: String, value: &Expr, ty: weir_types::YqlType) -> Field {
        let field = self.field(name, ty);
        if self.is_combined(value) {
            self.combined.insert(field.id);
        }
        if self.is_of_view_table(value) {
            self.of_view_tables.insert(field.id);
        }
        field
    }
}

pub(super) fn refuse_annotations(annotations: &[ast::Annotation]) -> Result<()> {
    annotations.first().map_or(Ok(()), |(key, _)| Err(fault!(key.span, "only a YDBVIEW takes `{}@...`", key.text)))
}

fn policy(name: &ast::Name) -> Result<Policy> {
    let known = Policy::ALL.into_iter().find(|policy| policy.name().eq_ignore_ascii_case(&name.text));
    known.ok_or_else(|| fault!(name.span, "unknown policy `{}`; use all, combineonly or fieldonly", name.text))
}

fn add_column(schema: &mut TableSchema, definition: &ast::ColumnDefinition) -> Result<ViewColumn> {
    let ast::ColumnDefinition { name, ty, is_serial, is_key, family, default, annotations } = definition;
    let at = schema.policies.len();
    if [NAME_COLUMN, LIKE_COLUMN, PARTITION_COLUMN, PARTITION_COLUMN_ALIAS].contains(&&*name.text) {
        fail!(name.span, "`{}` is the name of a column that view tables have by themselves", name.text);
    } else if schema.columns.iter().any(|other| other.name == name.text) {
        fail!(name.span, "the view table already has a column `{}`", name.text);
    } else if at == limits::TYPE_SIZE as usize {
        fail!(name.span, "a table has at most {at} columns");
    } else if *is_serial || *is_key || family.is_some() || default.is_some() || !ty.is_nullable() {
        return Err(name.span.unsupported("in a view table, a column with a key, NOT NULL, a default or a family"));
    }
    let mut column = ViewColumn { column: declared_column(name, ty)?, policy: None, field: None };
    for (key, value) in annotations {
        // The key of a mapping is not known from the other product, so its value is what tells it.
        let is_repeat = match &*key.text.to_lowercase() {
            "viewstore" => column.policy.replace(policy(value)?).is_some(),
            own if own == "viewfield" || value.text.contains("_y_") && value.text.ends_with("_id") => {
                column.field.replace(value.text.clone()).is_some()
            }
            _ => fail!(
                key.span,
                "unknown annotation `{}`{}",
                key.text,
                suggestion(&key.text, ["viewstore", "viewfield"])
            ),
        };
        if is_repeat {
            fail!(key.span, "a column has one policy and one field");
        }
    }
    schema.columns.insert(at, column.column.clone());
    schema.policies.push(column.policy.unwrap_or(schema.default_policy));
    schema.key = vec![schema.columns.len() - 1];
    Ok(column)
}
