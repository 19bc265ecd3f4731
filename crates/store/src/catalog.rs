//! What a table is: its path, columns, key and settings.
//!
//! Tables and columns have ids that never change. Stored rows and segments name columns by id
//! alone, and read an absent column as NULL.

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use imbl::OrdMap;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::SystemTime;
use weir_types::{Column, Result, YqlType, bail, error};

const MAX_COLUMNS: usize = 10_000;
const MAX_PATH_BYTES: usize = 4096;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TableId(pub u64);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ColumnId(pub u32);

impl ColumnId {
    /// The hidden `Uint64` key of a table declared without one. It grows in order of insertion.
    pub const ROW_NUMBER: Self = Self(0);
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Table {
    pub id: TableId,
    /// Names joined by `/`, with none at either end.
    pub path: String,
    /// In declared order, which is also the order of their ids. The row number is not among them.
    pub columns: Vec<TableColumn>,
    /// Never empty: `[ColumnId::ROW_NUMBER]` for a table declared without a key.
    pub key: Vec<ColumnId>,
    pub created: SystemTime,
    pub auto_partitioning: AutoPartitioning,
    /// Kept for `describe`; the store does not read them.
    pub settings: BTreeMap<String, String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct TableColumn {
    pub id: ColumnId,
    pub name: String,
    pub ty: YqlType,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct AutoPartitioning {
    pub by_size: bool,
    pub by_load: bool,
    pub partition_size_mb: u64,
    pub min_partitions: u64,
    pub max_partitions: u64,
}

impl Default for AutoPartitioning {
    fn default() -> Self {
        Self { by_size: true, by_load: false, partition_size_mb: 2000, min_partitions: 1, max_partitions: 50 }
    }
}

/// A table to create.
#[derive(Debug, Clone, Default)]
pub struct TableSpec {
    pub path: String,
    pub columns: Vec<Column>,
    /// Names of the key columns; empty for a table without a key.
    pub key: Vec<String>,
    pub partitions: InitialPartitions,
    pub auto_partitioning: AutoPartitioning,
    pub settings: BTreeMap<String, String>,
}

#[derive(Debug, Clone, Default)]
pub enum InitialPartitions {
    #[default]
    One,
    /// Equal ranges of a first key column of type `Uint32` or `Uint64`.
    Uniform(u64),
    /// Ascending split keys. Each is a key prefix: a one-row array for each leading key column.
    AtKeys(Vec<Vec<ArrayRef>>),
}

/// A child of a directory.
#[derive(Debug, Clone, PartialEq)]
pub enum Entry {
    Directory(String),
    Table(Arc<Table>),
}

impl Table {
    pub(crate) fn define(id: TableId, spec: &TableSpec) -> Result<Self> {
        let path = &spec.path;
        if path.len() > MAX_PATH_BYTES {
            bail!(Scheme, "a table path may have at most {MAX_PATH_BYTES} bytes");
        }
        if path.split('/').any(|name| matches!(name, "" | "." | "..")) || path.contains(char::is_control) {
            bail!(Scheme, "{path:?} is not a table path; use names joined by `/`, such as `sales/orders`");
        }
        if !(1..=MAX_COLUMNS).contains(&spec.columns.len()) {
            bail!(Scheme, "table `{path}` has {} columns; it needs from 1 to {MAX_COLUMNS}", spec.columns.len());
        }
        if let Some(name) = spec.columns.iter().map(|column| &column.name).duplicates().next() {
            bail!(Scheme, "table `{path}` declares column `{name}` twice");
        }
        if let Some(name) = spec.key.iter().duplicates().next() {
            bail!(Scheme, "the primary key of `{path}` names column `{name}` twice");
        }
        if let Some(Column { name, ty }) = spec.columns.iter().find(|column| !is_storable(column.ty.required())) {
            bail!(Scheme, "column `{name}` has type {ty}, which a table cannot store");
        }
        let auto = &spec.auto_partitioning;
        if auto.partition_size_mb == 0 || auto.min_partitions == 0 || auto.max_partitions == 0 {
            bail!(Scheme, "the partition size and partition counts of `{path}` must be at least 1");
        }
        let columns = (spec.columns.iter().zip(1..))
            .map(|(column, id)| TableColumn { id: ColumnId(id), name: column.name.clone(), ty: column.ty.clone() })
            .collect_vec();
        let mut key: Vec<_> = spec.key.iter().map(|name| key_column(&columns, name)).try_collect()?;
        if key.is_empty() {
            key.push(ColumnId::ROW_NUMBER);
        }
        Ok(Self {
            id,
            path: path.clone(),
            columns,
            key,
            created: SystemTime::now().max(SystemTime::UNIX_EPOCH),
            auto_partitioning: auto.clone(),
            settings: spec.settings.clone(),
        })
    }

    /// The last name of the path.
    pub fn name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }

    pub fn is_keyless(&self) -> bool {
        self.key == [ColumnId::ROW_NUMBER]
    }

    /// A declared column.
    pub fn column(&self, id: ColumnId) -> Option<&TableColumn> {
        self.columns.binary_search_by_key(&id, |column| column.id).ok().map(|index| &self.columns[index])
    }

    pub fn column_ids(&self) -> Vec<ColumnId> {
        self.columns.iter().map(|column| column.id).collect()
    }

    /// The schema of the batches that reading these columns gives. The row number has the empty name.
    pub fn schema(&self, columns: &[ColumnId]) -> Result<SchemaRef> {
        let fields: Vec<_> = columns.iter().map(|&id| self.field(id)).try_collect()?;
        Ok(Arc::new(Schema::new(fields)))
    }

    fn field(&self, id: ColumnId) -> Result<Field> {
        Ok(Field::new(self.column(id).map_or("", |column| &column.name), self.data_type(id)?, true))
    }

    pub(crate) fn data_type(&self, id: ColumnId) -> Result<DataType> {
        match self.column(id) {
            Some(column) => Ok(column.ty.arrow_type()),
            None if id == ColumnId::ROW_NUMBER && self.is_keyless() => Ok(DataType::UInt64),
            None => bail!(Scheme, "table `{}` has no column with id {}", self.path, id.0),
        }
    }

    pub(crate) fn typed(&self, columns: &[ColumnId]) -> Result<Vec<TypedColumn>> {
        columns.iter().map(|&id| Ok((id, self.data_type(id)?))).collect()
    }

    /// Every column that a whole row has, the row number included, in order of id.
    pub(crate) fn stored_columns(&self) -> Vec<ColumnId> {
        self.is_keyless().then_some(ColumnId::ROW_NUMBER).into_iter().chain(self.column_ids()).collect()
    }

    /// Checks that each array has the Arrow type of its column.
    pub(crate) fn check_types(&self, columns: &[ColumnId], arrays: &[ArrayRef]) -> Result<()> {
        if columns.len() != arrays.len() {
            bail!(Internal, "{} arrays were given for {} columns of `{}`", arrays.len(), columns.len(), self.path);
        }
        for (&id, array) in columns.iter().zip(arrays) {
            let (expected, found) = (self.data_type(id)?, array.data_type());
            if expected != *found {
                bail!(Internal, "column {} of `{}` holds {expected}, but was given {found}", id.0, self.path);
            }
        }
        Ok(())
    }

    pub(crate) fn null_refused(&self, column: &TableColumn) -> weir_types::Error {
        error!(BadRequest, "column `{}` of `{}` is NOT NULL, but a row has no value for it", column.name, self.path)
    }
}

pub(crate) type TypedColumn = (ColumnId, DataType);

fn is_storable(ty: &YqlType) -> bool {
    let data_type = ty.arrow_type();
    !ty.is_nullable() && !data_type.is_nested() && !data_type.is_null()
}

fn key_column(columns: &[TableColumn], name: &str) -> Result<ColumnId> {
    let Some(column) = columns.iter().find(|column| column.name == name) else {
        bail!(Scheme, "the primary key names `{name}`, which is not a column");
    };
    match column.ty.required() {
        ty @ (YqlType::Float | YqlType::Double | YqlType::Json | YqlType::JsonDocument | YqlType::Yson) => {
            bail!(Scheme, "column `{name}` has type {ty}, which cannot be part of a primary key")
        }
        _ => Ok(column.id),
    }
}

/// The tables by path. A directory exists while a table is under it.
#[derive(Clone, Default)]
pub(crate) struct Paths(pub OrdMap<String, Arc<Table>>);

impl Paths {
    fn under<'a>(&'a self, directory: &str) -> impl Iterator<Item = (&'a str, &'a Arc<Table>)> {
        let prefix = if directory.is_empty() { String::new() } else { format!("{directory}/") };
        self.0.range(prefix.clone()..).map_while(move |(path, table)| Some((path.strip_prefix(&prefix)?, table)))
    }

    pub fn list(&self, directory: &str) -> Option<Vec<Entry>> {
        let entries = self.under(directory).map(|(rest, table)| match rest.split_once('/') {
            Some((name, _)) => Entry::Directory(name.into()),
            None => Entry::Table(table.clone()),
        });
        let entries = entries.dedup().collect_vec();
        (directory.is_empty() || !entries.is_empty()).then_some(entries)
    }

    pub fn insert(&mut self, table: Arc<Table>) -> Result<()> {
        let path = &table.path;
        if self.0.contains_key(path) {
            bail!(Scheme, "table `{path}` already exists");
        }
        if self.under(path).next().is_some() {
            bail!(Scheme, "`{path}` is a directory, so a table cannot have that path");
        }
        if let Some(parent) = path.match_indices('/').map(|(at, _)| &path[..at]).find(|up| self.0.contains_key(*up)) {
            bail!(Scheme, "`{parent}` is a table, so `{path}` cannot be inside it");
        }
        self.0.insert(path.clone(), table);
        Ok(())
    }
}
