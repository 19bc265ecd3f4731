//! The catalog as YDB's Scheme and Table services show and change it: typed definitions, with no query text.

use crate::catalog::{declared_columns, existing_table, given_columns, key_positions};
use crate::query::Rows;
use crate::scheme::last_name;
use crate::system_tables::SystemTable;
use crate::{Session, alter};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::SystemTime;
use weir_store::{
    Alteration as Stored, Changefeed, ColumnId, Entry, InitialPartitions, Scan, Table, TableSpec, TableStatistics,
    Transaction, WriteMode,
};
use weir_types::{Column, Result, bail, error};
use weir_yql::{Alteration, CreateTable, Statement, normalize_path};

const SYSTEM_DIRECTORY: &str = ".sys";

/// Whatever is at a path.
pub struct Object {
    /// Normalised.
    pub path: String,
    pub name: String,
    pub kind: ObjectKind,
    pub created: Option<SystemTime>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum ObjectKind {
    Directory,
    Table,
    ColumnTable,
    View,
    Topic,
    Changefeed,
    Transfer,
    SystemDirectory,
    SystemTable,
}

pub struct TableDefinition {
    pub table: Arc<Table>,
    /// How many of its columns were declared.
    pub width: usize,
    /// Empty for a table without a key.
    pub key: Vec<Column>,
    /// With their settings, as they were written.
    pub families: BTreeMap<String, BTreeMap<String, String>>,
    pub changefeeds: Vec<Changefeed>,
    /// The last value that each Serial column has issued.
    pub serials: Vec<(ColumnId, i64)>,
    pub statistics: Option<TableStatistics>,
}

pub struct TableMove {
    pub from: String,
    pub to: String,
}

impl Session<'_> {
    pub fn object(&self, path: &str) -> Result<Object> {
        let path = normalize_path("", path)?;
        self.read_catalog(|transaction| object(transaction, path))
    }

    /// What a directory holds, or a table's changefeeds.
    pub fn objects_in(&self, path: &str) -> Result<Vec<Object>> {
        let path = normalize_path("", path)?;
        self.read_catalog(|transaction| {
            let paths: Vec<String> = match object(transaction, path.clone())?.kind {
                ObjectKind::SystemDirectory => SystemTable::NAMED
                    .iter()
                    .map(|(name, _)| name.to_string())
                    .filter(|name| name.starts_with(&path))
                    .collect(),
                ObjectKind::Table | ObjectKind::ColumnTable => transaction
                    .changefeeds(existing_table(transaction, &path)?.id)
                    .iter()
                    .map(|feed| feed.path.clone())
                    .collect(),
                _ => {
                    let listed = transaction.list(&path).into_iter().flatten().map(|entry| match entry {
                        Entry::Directory(name) => normalize_path(&path, &name),
                        Entry::Table(table) => Ok(table.path.clone()),
                        Entry::View(view) => Ok(view.path.clone()),
                        Entry::Topic(topic) => Ok(topic.path.clone()),
                        Entry::Transfer(transfer) => Ok(transfer.path.clone()),
                    });
                    listed.chain(path.is_empty().then(|| Ok(SYSTEM_DIRECTORY.into()))).collect::<Result<_>>()?
                }
            };
            paths.into_iter().map(|path| object(transaction, path)).collect()
        })
    }

    /// Its number among the system tables, its columns, and how many of the first are a key.
    pub fn system_table(&self, path: &str) -> Result<(usize, Vec<Column>, usize)> {
        let path = normalize_path("", path)?;
        let found = SystemTable::NAMED.iter().enumerate().find(|(_, (name, _))| *name == path);
        found
            .map(|(number, (_, table))| (number, table.columns(), table.key_width()))
            .ok_or_else(|| error!(Scheme, "system view `{path}` does not exist"))
    }

    pub fn table_definition(&self, path: &str, with_statistics: bool) -> Result<TableDefinition> {
        let path = normalize_path("", path)?;
        self.read_catalog(|transaction| definition(transaction, &path, with_statistics))
    }

    /// As in YDB, a table that is already there is left as it is.
    pub fn create_table(&self, create: CreateTable) -> Result<()> {
        self.change_catalog(&create.path, |transaction, path| match transaction.table(path) {
            Some(_) => Ok(()),
            None => {
                alter::define(transaction, &Statement::CreateTable(CreateTable { path: path.into(), ..create.clone() }))
            }
        })
    }

    pub fn alter_table(
        &self,
        path: &str,
        alterations: impl Fn(&TableDefinition) -> Result<Vec<Alteration>>,
    ) -> Result<()> {
        self.change_catalog(path, |transaction, path| {
            let alterations = alterations(&definition(transaction, path, false)?)?;
            alter::define(transaction, &Statement::AlterTable { path: path.into(), alterations })
        })
    }

    /// In order, and in one commit. Each comes with whether it may replace a table.
    pub fn rename_tables(&self, renames: &[(TableMove, bool)]) -> Result<()> {
        self.change_catalog("", |transaction, _| {
            renames.iter().try_for_each(|(TableMove { from, to }, may_replace)| {
                let (path, to) = (normalize_path("", from)?, normalize_path("", to)?);
                if let Some(replaced) = transaction.table(&to).filter(|_| *may_replace && path != to) {
                    transaction.drop_table(replaced.id)?;
                }
                alter::define(transaction, &Statement::AlterTable { path, alterations: vec![Alteration::Rename(to)] })
            })
        })
    }

    /// From one snapshot, and in one commit. Each comes with whether it keeps its indexes.
    pub fn copy_tables(&self, copies: &[(TableMove, bool)]) -> Result<()> {
        self.change_catalog("", |transaction, _| {
            // Reading through another transaction keeps writes to the originals from aborting the copy.
            let mut snapshot = self.begin();
            for (TableMove { from, to }, keeps_indexes) in copies {
                let original = existing_table(&snapshot, &normalize_path("", from)?)?;
                if snapshot.view_table(original.id).is_some() || snapshot.is_physical(original.id) {
                    bail!(
                        Unsupported,
                        "`{}` is a view table or a physical one; copy it with CREATE TABLE AS",
                        original.path
                    );
                }
                let copy = transaction.create_table(&spec_of(
                    &mut snapshot,
                    &original,
                    normalize_path("", to)?,
                    *keeps_indexes,
                )?)?;
                let (columns, own_columns) = (original.column_ids(), copy.column_ids());
                let mode = if copy.is_keyless() { WriteMode::Insert } else { WriteMode::Replace };
                for batch in
                    Rows::new(self, self.read_units(snapshot.scan(original.id, &Scan::of(columns.clone()))?, Ok))
                {
                    transaction.write(copy.id, mode, &own_columns, &batch?)?;
                }
                for (column, last) in snapshot.serials(original.id)? {
                    let at = columns.iter().position(|own| *own == column);
                    at.map_or(Ok(()), |at| transaction.restore_serial(copy.id, own_columns[at], last))?;
                }
            }
            Ok(())
        })
    }
}

fn object(transaction: &Transaction, path: String) -> Result<Object> {
    let (kind, created) = if let Some(table) = transaction.table(&path) {
        let has_columns = table.settings.get("STORE").is_some_and(|store| store == "COLUMN");
        (if has_columns { ObjectKind::ColumnTable } else { ObjectKind::Table }, Some(table.created))
    } else if let Some(view) = transaction.view(&path) {
        (ObjectKind::View, Some(view.created))
    } else if let Some(topic) = transaction.topic(&path) {
        (if topic.feed.is_some() { ObjectKind::Changefeed } else { ObjectKind::Topic }, Some(topic.created))
    } else if let Some(transfer) = transaction.transfer(&path) {
        (ObjectKind::Transfer, Some(transfer.created))
    } else if path == SYSTEM_DIRECTORY {
        (ObjectKind::SystemDirectory, None)
    } else if path.starts_with(SYSTEM_DIRECTORY) && SystemTable::at(&path).is_some() {
        (ObjectKind::SystemTable, None)
    } else {
        transaction.require_visible(&path)?;
        transaction.list(&path).ok_or_else(|| error!(Scheme, "Path not found: `{path}` does not exist"))?;
        (ObjectKind::Directory, None)
    };
    Ok(Object { name: if path.is_empty() { "local" } else { last_name(&path) }.into(), path, kind, created })
}

pub fn key_columns(table: &Table) -> Vec<Column> {
    key_positions(table)
        .into_iter()
        .map(|at| Column::new(&table.columns[at].name, table.columns[at].ty.clone()))
        .collect()
}

fn definition(transaction: &mut Transaction, path: &str, with_statistics: bool) -> Result<TableDefinition> {
    let table = existing_table(transaction, path)?;
    Ok(TableDefinition {
        width: given_columns(transaction, &table).len(),
        key: key_columns(&table),
        families: alter::family_settings(&table),
        changefeeds: transaction.changefeeds(table.id).iter().filter_map(|topic| topic.feed.clone()).collect(),
        serials: transaction.serials(table.id).unwrap_or_default(),
        statistics: with_statistics.then(|| transaction.statistics(table.id)).transpose()?,
        table,
    })
}

/// The same table at another path, without its changefeeds.
fn spec_of(snapshot: &mut Transaction, table: &Table, path: String, keeps_indexes: bool) -> Result<TableSpec> {
    let mut alterations = Vec::new();
    for column in &table.columns {
        let name = || column.name.clone();
        alterations.extend(column.default_value()?.map(|value| Stored::SetDefault(name(), Some(value))));
        alterations.extend(column.is_serial().then(|| Stored::SetSerial(name())));
        alterations.extend(column.family.clone().map(|family| Stored::SetFamily { column: name(), family }));
    }
    alterations.extend(table.indexes.iter().filter(|_| keeps_indexes).map(|index| Stored::AddIndex {
        name: index.name.clone(),
        columns: table.names_of(&index.columns),
        cover: table.names_of(&index.cover),
        is_unique: index.is_unique,
    }));
    let ttl = table.ttl.as_ref();
    alterations.extend(ttl.map(|ttl| Stored::SetTtl {
        column: table.names_of(&[ttl.column]).concat(),
        seconds: ttl.seconds,
        unit: ttl.unit,
    }));
    let starts = snapshot.statistics(table.id)?.partitions.into_iter().skip(1).map(|partition| partition.start);
    Ok(TableSpec {
        path,
        columns: declared_columns(table),
        key: table.names_of(&table.key),
        partitions: InitialPartitions::AtKeys(starts.filter(|_| !table.is_keyless()).collect()),
        auto_partitioning: table.auto_partitioning.clone(),
        settings: table.settings.clone(),
        alterations,
    })
}
