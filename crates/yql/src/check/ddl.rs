//! CREATE TABLE, DROP TABLE and table settings, whose effect the rest of the script sees.

use super::alter::set_family;
use super::convert::assign;
use super::object::STORED;
use super::setting::{check_distinct, choice, known_setting};
use super::types::{TypeClass, is_comparable};
use super::view_table::refuse_annotations;
use super::write::positions;
use super::{Checker, Object};
use crate::syntax::{Result, ast, fail, fault};
use crate::{Alteration, CreateTable, Dialect, Partitioning, Statement, TableKind, TableSchema, Value};
use itertools::Itertools;
use std::sync::Arc;
use weir_types::{Column, YqlType};

const MAX_PARTITIONS: u64 = 10_000;

const SETTINGS: [&str; 13] = [
    "TTL",
    "STORE",
    "AUTO_PARTITIONING_BY_SIZE",
    "AUTO_PARTITIONING_BY_LOAD",
    "AUTO_PARTITIONING_PARTITION_SIZE_MB",
    "AUTO_PARTITIONING_MIN_PARTITIONS_COUNT",
    "AUTO_PARTITIONING_MAX_PARTITIONS_COUNT",
    "UNIFORM_PARTITIONS",
    "PARTITION_AT_KEYS",
    "PARTITION_COUNT",
    "READ_REPLICAS_SETTINGS",
    "KEY_BLOOM_FILTER",
    "SEARCH_INDEX",
];

impl Checker<'_> {
    /// `None` if IF EXISTS or IF NOT EXISTS leaves nothing to do.
    pub(super) fn schema_statement(&mut self, statement: &ast::Schema) -> Result<Option<Statement>> {
        match statement {
            ast::Schema::CreateTable(table) => Ok(self.create_table(table)?.map(Statement::CreateTable)),
            ast::Schema::AlterTable { path, alterations } => self.alter_table(path, alterations).map(Some),
            ast::Schema::DropTable { path, if_exists: true } | ast::Schema::DropViewTable { path, if_exists: true }
                if self.find(&self.path(path)?).is_none() =>
            {
                Ok(None)
            }
            ast::Schema::DropTable { path, .. } => self.drop_table_of(path, "table", &STORED).map(Some),
            ast::Schema::DropViewTable { path, .. } => {
                self.drop_table_of(path, "view table", &[TableKind::ViewTable]).map(Some)
            }
            ast::Schema::CreateViewTable { path, if_not_exists, columns, annotations } => {
                self.create_view_table(path, *if_not_exists, columns, annotations)
            }
            ast::Schema::AlterViewTable { path, alterations } => self.alter_view_table(path, alterations).map(Some),
            ast::Schema::CreateView { path, if_not_exists, settings, query, text } => {
                self.create_view(path, *if_not_exists, settings, (query, text))
            }
            ast::Schema::DropView { path, if_exists } => self.drop_view(path, *if_exists),
            ast::Schema::Topic(statement) => self.topic_statement(statement),
            ast::Schema::Transfer(statement) => self.transfer_statement(statement),
        }
    }

    fn drop_table_of(&mut self, name: &ast::Name, wanted: &str, kinds: &[TableKind]) -> Result<Statement> {
        let path = self.path(name)?;
        let schema = self.schema_at((&path, name.span), wanted, kinds)?;
        let statement = self.drop_table(path);
        self.note_view_change(&schema, &statement);
        Ok(statement)
    }

    fn drop_table(&mut self, path: String) -> Statement {
        self.names.note_drop(&path);
        self.overlay.insert(path.clone(), None);
        self.temporaries.retain(|temporary| *temporary != path);
        Statement::DropTable { path }
    }

    /// A TEMP table goes before its transaction commits, so no one else sees it and no crash leaves it behind.
    pub(super) fn drop_temporaries(&mut self) -> Vec<Statement> {
        std::mem::take(&mut self.temporaries).into_iter().map(|path| self.drop_table(path)).collect()
    }

    fn create_table(&mut self, table: &ast::CreateTable) -> Result<Option<CreateTable>> {
        let query = table.query.as_ref().map(|query| self.query(query, table.key.is_empty())).transpose()?;
        let columns = declared_columns(table, query.as_ref().map(crate::Relation::columns))?;
        let declared = TableSchema::new(columns.clone(), Vec::new());
        let key = positions(&declared, &table.key)?;
        for (name, index) in table.key.iter().zip(&key) {
            let ty = columns[*index].ty.required();
            if ty.is_float() || !is_comparable(ty, false) {
                fail!(name.span, "a key cannot hold {ty}");
            }
        }
        for (name, index) in table.hash_columns.iter().zip(positions(&declared, &table.hash_columns)?) {
            if !key.contains(&index) {
                fail!(name.span, "PARTITION BY HASH takes only key columns");
            }
        }
        let mut schema = TableSchema::new(columns.clone(), key.clone());
        let (partitioning, alterations) = self.definition(table, &mut schema)?;
        if let Some(Object::Table(found)) = self.find(&self.path(&table.path)?)
            && found.kind == TableKind::Table
        {
            let is_repeat = query.is_none() && (&found.columns, &found.key) == (&schema.columns, &schema.key);
            if table.if_not_exists || is_repeat && self.dialect == Dialect::Scheme {
                return Ok(None);
            }
        }
        let path = self.free_path(&table.path)?;
        self.overlay.insert(path.clone(), Some(Object::Table(Arc::new(schema))));
        self.temporaries.extend(table.is_temporary.then(|| path.clone()));
        let rows = query.map(|input| {
            let (table, columns) = (path.clone(), (0..columns.len()).collect());
            Box::new(crate::Write {
                table,
                mode: crate::WriteMode::Insert,
                columns,
                input,
                whole_rows: None,
                returning: None,
            })
        });
        Ok(Some(CreateTable { path, columns, key, partitioning, alterations, rows }))
    }

    /// All that a new table has besides its columns and key.
    fn definition(
        &mut self,
        table: &ast::CreateTable,
        schema: &mut TableSchema,
    ) -> Result<(Partitioning, Vec<Alteration>)> {
        let settings = table.alterations.iter().filter_map(|part| match part {
            ast::Alteration::Set(name, _) | ast::Alteration::Ttl { name, .. } => Some(name),
            _ => None,
        });
        check_distinct(settings)?;
        let (mut partitioning, mut alterations) = (Partitioning::default(), Vec::new());
        for part in &table.alterations {
            match part {
                ast::Alteration::Set(name, value) => {
                    alterations.extend(self.setting(schema, &mut partitioning, name, value)?)
                }
                _ => self.alteration(schema, part, &mut alterations)?,
            }
        }
        for ast::ColumnDefinition { name, ty, is_serial, family, default, annotations, .. } in &table.columns {
            refuse_annotations(annotations)?;
            let column = Column::new(&name.text, ty.clone());
            if let Some(value) = self.default(schema, &column, default.as_ref())? {
                alterations.push(Alteration::SetDefault(column, Some(value)));
            } else if *is_serial {
                schema.defaulted.insert(column.name.clone());
                alterations.push(Alteration::SetSerial(column.name));
            }
            alterations.extend(family.as_ref().map(|family| set_family(schema, name, family)).transpose()?);
        }
        Ok((partitioning, alterations))
    }

    /// Puts a setting in `partitioning`, or else gives it back.
    pub(super) fn setting(
        &mut self,
        schema: &TableSchema,
        partitioning: &mut Partitioning,
        name: &ast::Name,
        value: &ast::Expr,
    ) -> Result<Option<Alteration>> {
        let key = schema.key.iter().filter_map(|&index| schema.declared().get(index)).collect_vec();
        let (setting, switches, stores) = (setting_name(name)?, ["DISABLED", "ENABLED"], ["ROW", "COLUMN"]);
        let enabled = || choice(value, &switches).map(|index| Some(index == 1));
        let recorded = |text: &str| Ok(Some(Alteration::Set(setting.into(), text.into())));
        match setting {
            "STORE" => {
                let store = stores[choice(value, &stores)?];
                if let Some(column) = key.iter().find(|column| store == "COLUMN" && column.ty.is_nullable()) {
                    fail!(value.span, "with STORE = COLUMN, key column `{}` must be NOT NULL", column.name);
                }
                return recorded(store);
            }
            "KEY_BLOOM_FILTER" | "SEARCH_INDEX" => return recorded(switches[choice(value, &switches)?]),
            "READ_REPLICAS_SETTINGS" => {
                let text = self.constant_arg(value)?.text()?;
                let count = text.strip_prefix("PER_AZ:").or(text.strip_prefix("ANY_AZ:"));
                if count.is_none_or(|count| count.trim().parse::<u32>().is_err()) {
                    fail!(value.span, "expected \"PER_AZ:count\" or \"ANY_AZ:count\"");
                }
                return recorded(&format!("{text:?}"));
            }
            "AUTO_PARTITIONING_BY_SIZE" => partitioning.by_size = enabled()?,
            "AUTO_PARTITIONING_BY_LOAD" => partitioning.by_load = enabled()?,
            "AUTO_PARTITIONING_PARTITION_SIZE_MB" => {
                partitioning.partition_size_mb = Some(self.count(value, 1..=u32::MAX.into())?)
            }
            "AUTO_PARTITIONING_MIN_PARTITIONS_COUNT" | "PARTITION_COUNT" => {
                partitioning.min_partitions = Some(self.count(value, 1..=MAX_PARTITIONS)?);
            }
            "AUTO_PARTITIONING_MAX_PARTITIONS_COUNT" => {
                partitioning.max_partitions = Some(self.count(value, 1..=u32::MAX.into())?)
            }
            _ if !partitioning.split_keys.is_empty() => {
                fail!(name.span, "give UNIFORM_PARTITIONS or PARTITION_AT_KEYS, not both")
            }
            "UNIFORM_PARTITIONS" => {
                let keys: i128 = match key.first().map(|column| column.ty.required()) {
                    Some(YqlType::Uint32) => 1 << 32,
                    Some(YqlType::Uint64) => 1 << 64,
                    _ => fail!(name.span, "UNIFORM_PARTITIONS needs a key whose first column is Uint32 or Uint64"),
                };
                let count = i128::from(self.count(value, 1..=MAX_PARTITIONS)?);
                partitioning.split_keys = (1..count).map(|index| vec![Value::Int(keys * index / count)]).collect();
            }
            _ => partitioning.split_keys = self.split_keys(value, &key)?,
        }
        if partitioning.min_partitions.zip(partitioning.max_partitions).is_some_and(|(least, most)| least > most) {
            fail!(value.span, "the minimum count of partitions is above the maximum");
        }
        Ok(None)
    }

    fn split_keys(&mut self, list: &ast::Expr, key: &[&Column]) -> Result<Vec<Vec<Value>>> {
        fn items(expr: &ast::Expr) -> &[ast::Expr] {
            if let ast::ExprKind::Tuple(items) = &expr.kind { items } else { std::slice::from_ref(expr) }
        }
        let prefixes = items(list);
        if prefixes.len() as u64 >= MAX_PARTITIONS {
            fail!(list.span, "a table starts with at most {MAX_PARTITIONS} partitions");
        }
        let mut split_keys: Vec<Vec<Value>> = Vec::new();
        for prefix in prefixes {
            if !(1..=key.len()).contains(&items(prefix).len()) {
                fail!(prefix.span, "this has {} values, and the key has {} columns", items(prefix).len(), key.len());
            }
            let mut values = Vec::new();
            for (value, column) in items(prefix).iter().zip(key) {
                let literal = assign(&self.expr(value)?, column, value.span)?.as_literal().cloned();
                values
                    .push(literal.ok_or_else(|| fault!(value.span, "expected a literal of {}", column.ty.required()))?);
            }
            if split_keys.last().is_some_and(|last| *last >= values) {
                fail!(prefix.span, "the keys of PARTITION_AT_KEYS must ascend");
            }
            split_keys.push(values);
        }
        Ok(split_keys)
    }
}

/// The columns that the statement lists, or else those of its query.
fn declared_columns(table: &ast::CreateTable, selected: Option<Vec<Column>>) -> Result<Vec<Column>> {
    let mut columns = table.columns.iter().map(|column| (column.name.clone(), column.ty.clone())).collect_vec();
    if let Some((query, selected)) = table.query.as_ref().zip(selected) {
        if let Some((name, _)) = columns.first() {
            fail!(name.span, "with AS, the query gives the columns; list only the key and indexes here");
        }
        columns
            .extend(selected.into_iter().map(|column| (ast::Name { text: column.name, span: query.span }, column.ty)));
    }
    if let Some((name, _)) = columns.iter().duplicates_by(|(name, _)| &name.text).next() {
        fail!(name.span, "column `{}` is declared twice", name.text);
    }
    if !(1..=crate::limits::TYPE_SIZE as usize).contains(&columns.len()) {
        fail!(table.path.span, "a table has from 1 to {} columns", crate::limits::TYPE_SIZE);
    }
    columns.iter().map(|(name, ty)| declared_column(name, ty)).collect()
}

pub(super) fn declared_column(name: &ast::Name, ty: &YqlType) -> Result<Column> {
    if name.text.starts_with("__ydb_") {
        fail!(name.span, "the name of a column cannot start with `__ydb_`");
    }
    if !ty.required().is_primitive() || ty.required().is_zoned() {
        fail!(name.span, "a column cannot hold {}, as `{}` would", ty.required(), name.text);
    }
    Ok(Column::new(&name.text, ty.clone()))
}

pub(super) fn setting_name(name: &ast::Name) -> Result<&'static str> {
    known_setting(name, "table", &SETTINGS)
}

/// Whether a setting stays as the table was created.
pub(super) fn is_fixed(name: &ast::Name) -> bool {
    matches!(setting_name(name), Ok("STORE" | "UNIFORM_PARTITIONS" | "PARTITION_AT_KEYS" | "PARTITION_COUNT"))
}
