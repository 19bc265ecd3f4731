//! CREATE TABLE and DROP TABLE, whose effect the rest of the script sees.

use super::convert::assign;
use super::types::{TypeClass, is_comparable};
use super::write::positions;
use super::{Arg, Checker};
use crate::syntax::{Result, ast, fail, fault, suggestion};
use crate::{CreateTable, Partitioning, Statement, TableSchema, Value};
use itertools::Itertools;
use std::sync::Arc;
use weir_types::{Column, ErrorKind, YqlType};

const MAX_PARTITIONS: u64 = 10_000;

const SETTINGS: [&str; 11] = [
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
];

impl Checker<'_> {
    pub(super) fn drop_table(&mut self, name: &ast::Name, if_exists: bool) -> Result<Statement> {
        let path = if if_exists { self.path(name)? } else { self.table(name)?.0 };
        self.names.note_drop(&path);
        self.overlay.insert(path.clone(), None);
        Ok(Statement::DropTable { path, if_exists })
    }

    pub(super) fn create_table(&mut self, table: &ast::CreateTable) -> Result<CreateTable> {
        let path = self.path(&table.path)?;
        if path.is_empty() {
            fail!(table.path.span, "this path is the database itself");
        }
        let columns = declared_columns(table)?;
        let declared = TableSchema { columns: columns.clone(), key: vec![] };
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
        check_families(table)?;
        let partitioning = self.settings(table, &key.iter().map(|index| &columns[*index]).collect_vec())?;
        if self.find_table(&path).is_none() {
            self.overlay.insert(path.clone(), Some(Arc::new(TableSchema::new(columns.clone(), key.clone()))));
        } else if !table.if_not_exists {
            return Err(table.path.span.fault(ErrorKind::Scheme, format!("table `{path}` already exists")));
        }
        Ok(CreateTable { path, if_not_exists: table.if_not_exists, columns, key, partitioning })
    }

    fn settings(&mut self, table: &ast::CreateTable, key: &[&Column]) -> Result<Partitioning> {
        if let Some((name, _)) = table.settings.iter().duplicates_by(|(name, _)| name.text.to_uppercase()).next() {
            fail!(name.span, "{} is set twice", name.text);
        }
        let mut partitioning = Partitioning::default();
        for (name, value) in &table.settings {
            let enabled = || choice(value, &["DISABLED", "ENABLED"]).map(|index| Some(index == 1));
            match &*name.text.to_uppercase() {
                "STORE" => {
                    let is_column_table = choice(value, &["ROW", "COLUMN"])? == 1;
                    if let Some(column) = key.iter().find(|column| is_column_table && column.ty.is_nullable()) {
                        fail!(value.span, "with STORE = COLUMN, key column `{}` must be NOT NULL", column.name);
                    }
                }
                "AUTO_PARTITIONING_BY_SIZE" => partitioning.by_size = enabled()?,
                "AUTO_PARTITIONING_BY_LOAD" => partitioning.by_load = enabled()?,
                "KEY_BLOOM_FILTER" => drop(enabled()?),
                "AUTO_PARTITIONING_PARTITION_SIZE_MB" => {
                    partitioning.partition_size_mb = Some(self.count(value, u32::MAX.into())?)
                }
                "AUTO_PARTITIONING_MIN_PARTITIONS_COUNT" | "PARTITION_COUNT" => {
                    partitioning.min_partitions = Some(self.count(value, MAX_PARTITIONS)?);
                }
                "AUTO_PARTITIONING_MAX_PARTITIONS_COUNT" => {
                    partitioning.max_partitions = Some(self.count(value, u32::MAX.into())?)
                }
                "UNIFORM_PARTITIONS" | "PARTITION_AT_KEYS" if !partitioning.split_keys.is_empty() => {
                    fail!(name.span, "give UNIFORM_PARTITIONS or PARTITION_AT_KEYS, not both")
                }
                "UNIFORM_PARTITIONS" => {
                    let keys: i128 = match key.first().map(|column| column.ty.required()) {
                        Some(YqlType::Uint32) => 1 << 32,
                        Some(YqlType::Uint64) => 1 << 64,
                        _ => fail!(name.span, "UNIFORM_PARTITIONS needs a key whose first column is Uint32 or Uint64"),
                    };
                    let count = i128::from(self.count(value, MAX_PARTITIONS)?);
                    partitioning.split_keys = (1..count).map(|index| vec![Value::Int(keys * index / count)]).collect();
                }
                "PARTITION_AT_KEYS" => partitioning.split_keys = self.split_keys(value, key)?,
                "READ_REPLICAS_SETTINGS" => {
                    let text = Arg::new(self.expr(value)?, value.span).text()?;
                    let count = text.strip_prefix("PER_AZ:").or(text.strip_prefix("ANY_AZ:"));
                    if count.is_none_or(|count| count.trim().parse::<u32>().is_err()) {
                        fail!(value.span, "expected \"PER_AZ:count\" or \"ANY_AZ:count\"");
                    }
                }
                _ => fail!(name.span, "unknown table setting `{}`{}", name.text, suggestion(&name.text, SETTINGS)),
            }
        }
        if partitioning.min_partitions.zip(partitioning.max_partitions).is_some_and(|(least, most)| least > most) {
            fail!(table.path.span, "the minimum count of partitions is above the maximum");
        }
        Ok(partitioning)
    }

    fn count(&mut self, value: &ast::Expr, most: u64) -> Result<u64> {
        let count = Arg::new(self.expr(value)?, value.span).integer().ok().and_then(|count| u64::try_from(count).ok());
        count
            .filter(|count| (1..=most).contains(count))
            .ok_or_else(|| fault!(value.span, "expected a number from 1 to {most}"))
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

fn declared_columns(table: &ast::CreateTable) -> Result<Vec<Column>> {
    if let Some(column) = table.columns.iter().duplicates_by(|column| &column.name.text).next() {
        fail!(column.name.span, "column `{}` is declared twice", column.name.text);
    }
    if !(1..=crate::limits::TYPE_SIZE as usize).contains(&table.columns.len()) {
        fail!(table.path.span, "a table has from 1 to {} columns", crate::limits::TYPE_SIZE);
    }
    let declare = |ast::ColumnDefinition { name, ty, .. }: &ast::ColumnDefinition| {
        if name.text.starts_with("__ydb_") {
            fail!(name.span, "the name of a column cannot start with `__ydb_`");
        }
        if !ty.required().is_primitive() || ty.required().is_zoned() {
            fail!(name.span, "a column cannot hold {}", ty.required());
        }
        Ok(Column::new(&name.text, ty.clone()))
    };
    table.columns.iter().map(declare).collect()
}

fn check_families(table: &ast::CreateTable) -> Result<()> {
    for family in table.columns.iter().filter_map(|column| column.family.as_ref()) {
        if family.text != "default" && table.families.iter().all(|(name, _)| name.text != family.text) {
            fail!(family.span, "family `{}` is not declared", family.text);
        }
    }
    for (name, value) in table.families.iter().flat_map(|(_, settings)| settings) {
        match &*name.text.to_uppercase() {
            "COMPRESSION" => drop(choice(value, &["off", "lz4", "zstd"])?),
            "DATA" | "COMPRESSION_LEVEL" | "CACHE_MODE" => {}
            _ => fail!(name.span, "unknown family setting `{}`", name.text),
        }
    }
    Ok(())
}

/// Which of the words a setting is, quoted or not.
fn choice(value: &ast::Expr, words: &[&str]) -> Result<usize> {
    let given = match &value.kind {
        ast::ExprKind::Name(word) => word.as_bytes(),
        ast::ExprKind::Text(word) => word,
        _ => b"",
    };
    let index = words.iter().position(|word| word.as_bytes().eq_ignore_ascii_case(given));
    index.ok_or_else(|| fault!(value.span, "expected {}", words.join(" or ")))
}
