//! Between the store's tables, whose columns have ids, and the compiler's, whose columns have positions.

use std::sync::Arc;
use weir_store::{AutoPartitioning, ColumnId, InitialPartitions, Table, TableSpec, Transaction};
use weir_types::{Column, Result, error};
use weir_yql::{CreateTable, TableSchema};

/// The tables that a transaction sees.
pub struct Tables<'a>(pub &'a Transaction);

impl weir_yql::Catalog for Tables<'_> {
    fn table(&self, path: &str) -> Option<Arc<TableSchema>> {
        self.0.table(path).map(|table| Arc::new(schema_of(&table)))
    }

    fn paths(&self) -> Vec<String> {
        self.0.tables().iter().map(|table| table.path.clone()).collect()
    }
}

pub fn existing_table(transaction: &Transaction, path: &str) -> Result<Arc<Table>> {
    transaction.table(path).ok_or_else(|| error!(Scheme, "table `{path}` does not exist"))
}

pub fn declared_columns(table: &Table) -> Vec<Column> {
    table.columns.iter().map(|column| Column::new(&column.name, column.ty.clone())).collect()
}

/// Empty for a table without a key.
pub fn key_positions(table: &Table) -> Vec<usize> {
    table.key.iter().filter_map(|&id| table.columns.iter().position(|column| column.id == id)).collect()
}

pub fn schema_of(table: &Table) -> TableSchema {
    TableSchema::new(declared_columns(table), key_positions(table))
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

pub fn spec_of(create: &CreateTable) -> Result<TableSpec> {
    let (given, default) = (&create.partitioning, AutoPartitioning::default());
    let split_keys = given.split_keys.iter().map(|prefix| {
        let values = prefix.iter().zip(&create.key);
        values.map(|(value, &at)| weir_lower::values_array([value].into_iter(), &create.columns[at].ty)).collect()
    });
    let min_partitions = given.min_partitions.unwrap_or(default.min_partitions);
    Ok(TableSpec {
        partitions: InitialPartitions::AtKeys(split_keys.collect::<Result<_>>()?),
        auto_partitioning: AutoPartitioning {
            by_size: given.by_size.unwrap_or(default.by_size),
            by_load: given.by_load.unwrap_or(default.by_load),
            partition_size_mb: given.partition_size_mb.unwrap_or(default.partition_size_mb),
            min_partitions,
            max_partitions: given.max_partitions.unwrap_or(default.max_partitions.max(min_partitions)),
        },
        ..plain_spec(&create.path, &create.columns, &create.key)
    })
}
