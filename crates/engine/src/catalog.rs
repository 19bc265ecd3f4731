//! Between the store's tables, whose columns have ids, and the compiler's, whose columns have positions.

use crate::Session;
use crate::query::Physical;
use crate::scheme::physical_path;
use crate::system_tables::SystemTable;
use std::sync::Arc;
use weir_store::{ColumnId, Table, TableSpec, Topic, Transaction, Transfer};
use weir_types::lake::FileScan;
use weir_types::{Column, Error, Result, error};
use weir_yql::{Statement, TableKind, TableSchema};

/// The tables that a transaction sees.
pub struct Tables<'a>(pub &'a Transaction, pub &'a Session<'a>);

impl weir_yql::Catalog for Tables<'_> {
    fn files(&self, scan: &FileScan) -> Result<(Vec<Column>, bool)> {
        self.1.file_columns(scan)
    }

    fn table(&self, path: &str) -> Option<Arc<TableSchema>> {
        let schema = if let Some(table) = self.0.table(path) {
            schema_of(self.0, &table)
        } else if let Some(topic) = self.0.topic(path) {
            topic.feed.is_none().then(TableSchema::topic)?
        } else {
            TableSchema::system(SystemTable::at(path).filter(|_| self.0.view(path).is_none())?.columns())
        };
        Some(Arc::new(schema))
    }

    fn table_after(&self, path: &str, changes: &[Statement]) -> Result<Arc<TableSchema>> {
        let mut trial = self.1.begin();
        changes.iter().try_for_each(|change| crate::alter::define(&mut trial, change))?;
        Ok(Arc::new(schema_of(&trial, &*existing_table(&trial, path)?)))
    }

    fn require_visible(&self, path: &str) -> Result<()> {
        if SystemTable::at(path).is_some() { Ok(()) } else { self.0.require_visible(path) }
    }

    fn view(&self, path: &str) -> Option<String> {
        self.0.view(path).map(|view| view.text.clone())
    }

    fn paths(&self) -> Vec<String> {
        let tables = self.0.tables().into_iter().map(|table| table.path.clone());
        let topics = self.0.topics().into_iter().map(|topic| topic.path.clone());
        let views = self.0.paths_of("view").cloned();
        tables.chain(topics).chain(views).chain(SystemTable::NAMED.map(|(path, _)| path.into())).collect()
    }

    fn evaluate(&self, constant: &weir_yql::Expr) -> Option<weir_yql::Value> {
        weir_lower::constant_value(constant)
    }

    fn transfer(&self, path: &str) -> Option<String> {
        self.0.transfer(path).map(|transfer| transfer.target.clone())
    }
}

pub fn existing_table(transaction: &Transaction, path: &str) -> Result<Arc<Table>> {
    transaction.table(path).ok_or_else(|| missing(transaction, "table", path))
}

pub fn existing_topic(transaction: &Transaction, path: &str) -> Result<Arc<Topic>> {
    transaction.topic(path).ok_or_else(|| missing(transaction, "topic", path))
}

pub fn existing_transfer(transaction: &Transaction, path: &str) -> Result<Arc<Transfer>> {
    transaction.transfer(path).ok_or_else(|| missing(transaction, "transfer", path))
}

fn missing(transaction: &Transaction, wanted: &str, path: &str) -> Error {
    if let Err(hidden) = transaction.require_visible(path) {
        return hidden;
    }
    let kinds = [
        ("table", transaction.table(path).is_some()),
        ("view", transaction.view(path).is_some()),
        ("topic", transaction.topic(path).is_some()),
        ("transfer", transaction.transfer(path).is_some()),
    ];
    match kinds.iter().find(|(_, is_there)| *is_there) {
        Some((kind, _)) => error!(Scheme, "`{path}` is a {kind}, not a {wanted}"),
        None => transaction.absent(wanted, path),
    }
}

/// The table that a plan's scan reads, and the index that `VIEW` asked for.
pub fn scanned_table(transaction: &Transaction, path: &str) -> Result<(Arc<Table>, Option<String>)> {
    let indexed = || {
        let (owner, index) = path.rsplit_once('/').filter(|_| transaction.topic(path).is_none())?;
        Some((transaction.table(owner)?, Some(index.into())))
    };
    let found = transaction.table(path).map(|table| (table, None)).or_else(indexed);
    found.ok_or_else(|| missing(transaction, "table", path))
}

pub fn declared_columns(table: &Table) -> Vec<Column> {
    table.columns.iter().map(|column| Column::new(&column.name, column.ty.clone())).collect()
}

/// Empty for a table without a key.
pub fn key_positions(table: &Table) -> Vec<usize> {
    table.key.iter().filter_map(|&id| table.columns.iter().position(|column| column.id == id)).collect()
}

/// Those that an input gives values for: of a view table, all but its partition.
pub fn given_columns(transaction: &Transaction, table: &Table) -> Vec<Column> {
    let mut columns = declared_columns(table);
    columns.truncate(transaction.view_table(table.id).map_or(usize::MAX, |view| view.fields.len()));
    columns
}

pub fn schema_of(transaction: &Transaction, table: &Table) -> TableSchema {
    if let Some(physical) = Physical::of(transaction, table) {
        return TableSchema { kind: TableKind::Physical, ..TableSchema::new(physical.columns, Vec::new()) };
    }
    if let Some(view) = transaction.view_table(table.id) {
        let (policies, physical) = (view.fields.iter().map(|field| field.policy), physical_path(transaction, &view));
        let schema = TableSchema::view_table(given_columns(transaction, table), policies.collect(), physical);
        return TableSchema { default_policy: view.default_policy, ..schema };
    }
    TableSchema {
        changefeeds: transaction.changefeeds(table.id).iter().map(|feed| feed.name().into()).collect(),
        defaulted: table
            .columns
            .iter()
            .filter(|column| column.has_default())
            .map(|column| column.name.clone())
            .collect(),
        indexes: table.indexes.iter().map(|index| index.name.clone()).collect(),
        families: crate::alter::families(table).into_keys().collect(),
        ..TableSchema::new(declared_columns(table), key_positions(table))
    }
}

/// The position after the declared columns is the row number's.
pub fn column_id(table: &Table, position: usize) -> ColumnId {
    table.columns.get(position).map_or(ColumnId::ROW_NUMBER, |column| column.id)
}

pub fn column_ids(table: &Table, positions: &[usize]) -> Vec<ColumnId> {
    positions.iter().map(|&position| column_id(table, position)).collect()
}

pub fn plain_spec(path: &str, columns: &[Column], key: &[usize]) -> TableSpec {
    let key = key.iter().map(|&position| columns[position].name.clone()).collect();
    TableSpec { path: path.into(), columns: columns.to_vec(), key, ..TableSpec::default() }
}
