//! Listing, describing and dropping what the catalog holds.

use crate::Session;
use crate::catalog::{declared_columns, existing_table, key_positions};
use arrow::array::ArrayRef;
use serde::{Deserialize, Serialize};
use std::time::SystemTime;
use weir_store::{Table, Transaction};
use weir_types::text::Formatter;
use weir_types::{Column, Result, error};
use weir_yql::normalize_path;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Entry {
    /// Relative to the directory that was listed.
    pub path: String,
    pub kind: EntryKind,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum EntryKind {
    Directory,
    Table { bytes: u64, created: SystemTime },
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum PathDescription {
    Directory { name: String, entries: Vec<Entry> },
    Table(TableDescription),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct TableDescription {
    pub name: String,
    pub columns: Vec<Column>,
    /// Positions in `columns`; empty for a table without a key.
    pub key: Vec<usize>,
    pub created: SystemTime,
    /// Names and values, as in `WITH (...)`.
    pub settings: Vec<(String, String)>,
    pub partitions: Vec<PartitionDescription>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct PartitionDescription {
    /// The text of each value in its first key. The first partition has none.
    pub start: Vec<String>,
    pub rows: u64,
    pub bytes: u64,
}

impl Session<'_> {
    pub fn list(&self, path: &str, recursive: bool) -> Result<Vec<Entry>> {
        let path = normalize_path("", path)?;
        self.read_catalog(|transaction| match transaction.table(&path) {
            Some(table) => Ok(vec![table_entry(transaction, &table, table.name().into())?]),
            None => children(transaction, &path, recursive),
        })
    }

    pub fn describe(&self, path: &str) -> Result<PathDescription> {
        let path = normalize_path("", path)?;
        self.read_catalog(|transaction| match transaction.table(&path) {
            Some(table) => Ok(PathDescription::Table(describe_table(transaction, &table)?)),
            None => {
                let name = path.rsplit('/').find(|name| !name.is_empty()).unwrap_or("local").into();
                Ok(PathDescription::Directory { name, entries: children(transaction, &path, false)? })
            }
        })
    }

    pub fn drop_table(&self, path: &str) -> Result<()> {
        let mut transaction = self.engine.store.begin();
        transaction.drop_table(existing_table(&transaction, &normalize_path("", path)?)?.id)?;
        transaction.commit()?.wait()
    }

    fn read_catalog<T>(&self, read: impl FnOnce(&mut Transaction) -> Result<T>) -> Result<T> {
        let mut transaction = self.engine.store.begin();
        let found = read(&mut transaction);
        transaction.durability().wait().and(found)
    }
}

fn children(transaction: &mut Transaction, directory: &str, recursive: bool) -> Result<Vec<Entry>> {
    let listed = transaction.list(directory).ok_or_else(|| error!(Scheme, "path `{directory}` does not exist"))?;
    let mut entries = Vec::new();
    for child in listed {
        match child {
            weir_store::Entry::Table(table) => entries.push(table_entry(transaction, &table, table.name().into())?),
            weir_store::Entry::View(_) => {}
            weir_store::Entry::Directory(name) => {
                entries.push(Entry { path: name.clone(), kind: EntryKind::Directory });
                if recursive {
                    let below = children(transaction, &normalize_path(directory, &name)?, true)?;
                    entries.extend(
                        below.into_iter().map(|entry| Entry { path: format!("{name}/{}", entry.path), ..entry }),
                    );
                }
            }
        }
    }
    Ok(entries)
}

fn table_entry(transaction: &mut Transaction, table: &Table, path: String) -> Result<Entry> {
    Ok(Entry {
        path,
        kind: EntryKind::Table { bytes: transaction.statistics(table.id)?.bytes, created: table.created },
    })
}

fn describe_table(transaction: &mut Transaction, table: &Table) -> Result<TableDescription> {
    let (columns, key) = (declared_columns(table), key_positions(table));
    let key_text = |(index, value): (usize, &ArrayRef)| {
        if value.is_null(0) {
            return Ok("NULL".to_owned());
        }
        let ty = key.get(index).map_or(&weir_types::YqlType::Uint64, |&position| columns[position].ty.required());
        let mut text = Vec::new();
        Formatter::new(ty, value)?.push(&mut text, 0);
        Ok(String::from_utf8_lossy(&text).into_owned())
    };
    let partitions = transaction.statistics(table.id)?.partitions.into_iter().map(|partition| {
        let start = partition.start.iter().enumerate().map(key_text).collect::<Result<_>>()?;
        Ok(PartitionDescription { start, rows: partition.rows, bytes: partition.bytes })
    });
    let auto = &table.auto_partitioning;
    let switch = |on: bool| if on { "ENABLED" } else { "DISABLED" }.to_owned();
    let settings = [
        ("BY_SIZE", switch(auto.by_size)),
        ("BY_LOAD", switch(auto.by_load)),
        ("PARTITION_SIZE_MB", auto.partition_size_mb.to_string()),
        ("MIN_PARTITIONS_COUNT", auto.min_partitions.to_string()),
        ("MAX_PARTITIONS_COUNT", auto.max_partitions.to_string()),
    ];
    let settings = settings.into_iter().map(|(name, value)| (format!("AUTO_PARTITIONING_{name}"), value));
    Ok(TableDescription {
        name: table.name().into(),
        created: table.created,
        settings: settings.chain(table.settings.clone()).collect(),
        partitions: partitions.collect::<Result<_>>()?,
        columns,
        key,
    })
}
