//! What a table is: its path, columns, key and settings.
//!
//! Tables and columns have ids that never change. Stored rows and segments name columns by id
//! alone, and read an absent column as NULL.

use crate::alter::Alteration;
use crate::defaults::ColumnDefault;
use crate::expiry::Ttl;
use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::SystemTime;
use weir_types::{Column, Result, YqlType, bail, error};

const MAX_COLUMNS: usize = 10_000;
/// The setting that, when `ENABLED`, gives a table's segments a substring index.
pub const SEARCH_INDEX: &str = "SEARCH_INDEX";

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TableId(pub u64);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ColumnId(pub u32);

impl ColumnId {
    /// The hidden `Uint64` key of a table declared without one. It grows in order of insertion.
    pub const ROW_NUMBER: Self = Self(0);
    /// The last column of a view table, which names a row's partition.
    pub const PARTITION: Self = Self(u32::MAX);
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
    /// Kept for `describe`; the store reads only [`SEARCH_INDEX`].
    pub settings: BTreeMap<String, String>,
    pub indexes: Vec<Index>,
    pub ttl: Option<Ttl>,
    /// The id of a dropped column is never used again, since stored rows may still hold its values.
    pub(crate) last_column: ColumnId,
}

/// A secondary index. Every commit keeps it exact.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Index {
    /// Of the hidden table that holds the entries.
    pub(crate) id: TableId,
    pub name: String,
    pub columns: Vec<ColumnId>,
    /// Copied into the entries, so that reading them needs no lookup.
    pub cover: Vec<ColumnId>,
    pub is_unique: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct TableColumn {
    pub id: ColumnId,
    pub name: String,
    pub ty: YqlType,
    /// Kept for `describe`.
    pub family: Option<String>,
    /// Boxed, since few columns have one and a catalog may hold very many.
    pub(crate) default: Option<Box<ColumnDefault>>,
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

impl AutoPartitioning {
    pub(crate) fn checked(&self, path: &str) -> Result<Self> {
        if self.partition_size_mb == 0 || self.min_partitions == 0 || self.max_partitions == 0 {
            bail!(Scheme, "the partition size and partition counts of `{path}` must be at least 1");
        }
        Ok(self.clone())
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
    /// The rest of the definition: defaults, indexes and TTL.
    pub alterations: Vec<Alteration>,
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

impl Table {
    pub(crate) fn define(id: TableId, spec: &TableSpec) -> Result<Self> {
        let path = &spec.path;
        if spec.columns.is_empty() {
            bail!(Scheme, "table `{path}` needs at least one column");
        }
        if let Some(name) = spec.key.iter().duplicates().next() {
            bail!(Scheme, "the primary key of `{path}` names column `{name}` twice");
        }
        let mut table = Self::without_columns(id, path, spec.auto_partitioning.checked(path)?);
        table.settings = spec.settings.clone();
        spec.columns.iter().try_for_each(|column| table.add_column(column))?;
        if !spec.key.is_empty() {
            table.key = spec.key.iter().map(|name| key_column(&table.columns, name, "a primary key")).try_collect()?;
        }
        Ok(table)
    }

    pub(crate) fn without_columns(id: TableId, path: &str, auto_partitioning: AutoPartitioning) -> Self {
        Self {
            id,
            path: path.into(),
            columns: Vec::new(),
            key: vec![ColumnId::ROW_NUMBER],
            created: SystemTime::now().max(SystemTime::UNIX_EPOCH),
            auto_partitioning,
            settings: BTreeMap::new(),
            indexes: Vec::new(),
            ttl: None,
            last_column: ColumnId::ROW_NUMBER,
        }
    }

    pub(crate) fn add_column(&mut self, Column { name, ty }: &Column) -> Result<()> {
        if self.columns.len() == MAX_COLUMNS {
            bail!(Scheme, "table `{}` may have at most {MAX_COLUMNS} columns", self.path);
        } else if self.columns.iter().any(|column| column.name == *name) {
            bail!(Scheme, "table `{}` cannot have column `{name}` twice", self.path);
        } else if !is_storable(ty.required()) {
            bail!(Scheme, "column `{name}` has type {ty}, which a table cannot store");
        }
        self.last_column.0 += 1;
        self.columns.push(TableColumn {
            id: self.last_column,
            name: name.clone(),
            ty: ty.clone(),
            family: None,
            default: None,
        });
        Ok(())
    }

    /// The last name of the path.
    pub fn name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }

    pub fn is_keyless(&self) -> bool {
        self.key == [ColumnId::ROW_NUMBER]
    }

    /// True of a keyless table, and of the entries of its indexes.
    fn has_row_number(&self) -> bool {
        self.key.last() == Some(&ColumnId::ROW_NUMBER)
    }

    /// A declared column.
    pub fn names_of(&self, ids: &[ColumnId]) -> Vec<String> {
        ids.iter().filter_map(|&id| Some(self.column(id)?.name.clone())).collect()
    }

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
            None if id == ColumnId::ROW_NUMBER && self.has_row_number() => Ok(DataType::UInt64),
            None => bail!(Scheme, "table `{}` has no column with id {}", self.path, id.0),
        }
    }

    pub(crate) fn typed(&self, columns: &[ColumnId]) -> Result<Vec<TypedColumn>> {
        columns.iter().map(|&id| Ok((id, self.data_type(id)?))).collect()
    }

    /// Every column that a whole row has, the row number included, in order of id.
    pub(crate) fn stored_columns(&self) -> Vec<ColumnId> {
        self.has_row_number().then_some(ColumnId::ROW_NUMBER).into_iter().chain(self.column_ids()).collect()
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

/// `key` says what kind of key the column is wanted for.
pub(crate) fn key_column(columns: &[TableColumn], name: &str, key: &str) -> Result<ColumnId> {
    let Some(column) = columns.iter().find(|column| column.name == name) else {
        bail!(Scheme, "{key} names `{name}`, which is not a column");
    };
    match column.ty.required() {
        ty @ (YqlType::Float | YqlType::Double | YqlType::Json | YqlType::JsonDocument | YqlType::Yson) => {
            bail!(Scheme, "column `{name}` has type {ty}, which cannot be part of {key}")
        }
        _ => Ok(column.id),
    }
}
