//! Between the store's tables, whose columns have ids, and the compiler's, whose columns have positions.

use std::sync::Arc;
use weir_store::{ColumnId, Table, TableSpec, Transaction};
use weir_types::{Column, Result, error};
use weir_yql::TableSchema;

/// The tables that a transaction sees.
pub struct Tables<'a>(pub &'a Transaction);

impl weir_yql::Catalog for Tables<'_> {
    fn table(&self, path: &str) -> Option<Arc<TableSchema>> {
        self.0.table(path).map(|table| Arc::new(schema_of(&table)))
    }

    fn view(&self, path: &str) -> Option<String> {
        self.0.view(path).map(|view| view.text.clone())
    }

    fn evaluate(&self, constant: &weir_yql::Expr) -> Option<weir_yql::Value> {
        weir_lower::constant_value(constant)
    }

    fn paths(&self) -> Vec<String> {
        self.0.tables().iter().map(|table| table.path.clone()).collect()
    }
}

pub fn existing_table(transaction: &Transaction, path: &str) -> Result<Arc<Table>> {
    transaction.table(path).ok_or_else(|| match transaction.view(path) {
        Some(_) => error!(Scheme, "`{path}` is a view, not a table"),
        None => error!(Scheme, "table `{path}` does not exist"),
    })
}

/// The table that a plan's scan reads, and the index that `VIEW` asked for.
pub fn scanned_table(transaction: &Transaction, path: &str) -> Result<(Arc<Table>, Option<String>)> {
    existing_table(transaction, path).map(|table| (table, None)).or_else(|error| {
        let (table, index) =
            path.rsplit_once('/').and_then(|(path, index)| Some((transaction.table(path)?, index))).ok_or(error)?;
        Ok((table, Some(index.into())))
    })
}

pub fn declared_columns(table: &Table) -> Vec<Column> {
    table.columns.iter().map(|column| Column::new(&column.name, column.ty.clone())).collect()
}

/// Empty for a table without a key.
pub fn key_positions(table: &Table) -> Vec<usize> {
    table.key.iter().filter_map(|&id| table.columns.iter().position(|column| column.id == id)).collect()
}

pub fn schema_of(table: &Table) -> TableSchema {
    TableSchema {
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
