//! Changes to a table's definition, and the rules that a definition must keep.

use crate::catalog::{AutoPartitioning, ColumnId, Index, Table, TableColumn, TableId, key_column};
use crate::cells::Cells;
use crate::defaults::ColumnDefault;
use crate::expiry::{Ttl, TtlUnit};
use arrow::array::ArrayRef;
use itertools::Itertools;
use weir_types::access::Rights;
use weir_types::{Column, Result, YqlType, bail, error};

const MAX_INDEXES: usize = 64;

/// Columns and indexes are given by name. A value is a one-row array of its column's type.
#[derive(Debug, Clone)]
pub enum Alteration {
    /// The default is also the value of the rows already there.
    AddColumn {
        column: Column,
        default: Option<ArrayRef>,
    },
    DropColumn(String),
    SetNotNull(String, bool),
    SetDefault(String, Option<ArrayRef>),
    /// Makes a NOT NULL `Int16`, `Int32` or `Int64` column count from 1.
    SetSerial(String),
    SetFamily {
        column: String,
        family: String,
    },
    AddIndex {
        name: String,
        columns: Vec<String>,
        cover: Vec<String>,
        is_unique: bool,
    },
    DropIndex(String),
    RenameIndex {
        from: String,
        to: String,
    },
    SetTtl {
        column: String,
        seconds: u64,
        unit: Option<TtlUnit>,
    },
    ResetTtl,
    SetAutoPartitioning(AutoPartitioning),
    /// Sets or removes one of [`Table::settings`].
    SetSetting(String, Option<String>),
    Rename(String),
}

impl Alteration {
    pub(crate) fn rights(&self) -> Rights {
        match self {
            // Its error names the values that are repeated.
            Self::AddIndex { is_unique: true, .. } => Rights::ALTER_SCHEMA | Rights::SELECT_ROW,
            Self::SetTtl { .. } => Rights::ALTER_SCHEMA | Rights::ERASE_ROW,
            _ => Rights::ALTER_SCHEMA,
        }
    }

    /// What it has to do with, for a table that refuses it.
    pub(crate) fn kind(&self) -> &'static str {
        match self {
            Self::AddColumn { default: None, .. } => "ADD COLUMN",
            Self::AddColumn { .. } | Self::SetDefault(..) => "DEFAULT",
            Self::DropColumn(_) => "DROP COLUMN",
            Self::SetNotNull(..) => "changing NOT NULL",
            Self::SetSerial(_) => "Serial columns",
            Self::SetFamily { .. } => "column families",
            Self::AddIndex { .. } | Self::DropIndex(_) | Self::RenameIndex { .. } => "secondary indexes",
            Self::SetTtl { .. } | Self::ResetTtl => "TTL",
            Self::SetAutoPartitioning(_) | Self::SetSetting(..) => "table settings",
            Self::Rename(_) => "RENAME",
        }
    }

    /// Whether it has nothing to do with the rows that are stored.
    pub(crate) fn is_plain(&self) -> bool {
        !matches!(self, Self::AddColumn { .. } | Self::SetNotNull(..) | Self::AddIndex { .. } | Self::DropIndex(_))
    }
}

impl Table {
    pub(crate) fn altered(&self, alteration: &Alteration, new_id: impl FnOnce() -> TableId) -> Result<Self> {
        let mut table = self.clone();
        match alteration {
            Alteration::AddColumn { column, default } => {
                table.add_column(column)?;
                table.set_default(&column.name, default.as_ref())?;
                if !column.ty.is_nullable() && default.is_none() {
                    bail!(Scheme, "a NOT NULL column needs a DEFAULT for the rows already in `{}`", self.path);
                }
            }
            Alteration::DropColumn(name) => table.drop_column(name)?,
            Alteration::SetNotNull(name, is_required) => {
                let column = table.column_to_alter(name)?;
                column.ty = if *is_required { column.ty.required().clone() } else { column.ty.clone().nullable() };
            }
            Alteration::SetDefault(name, value) => table.set_default(name, value.as_ref())?,
            Alteration::SetSerial(name) => {
                let column = table.column_to_alter(name)?;
                if !matches!(column.ty, YqlType::Int16 | YqlType::Int32 | YqlType::Int64) {
                    bail!(Scheme, "column `{name}` has type {}, which cannot be Serial", column.ty);
                }
                column.default = Some(ColumnDefault::Serial.into());
            }
            Alteration::SetFamily { column, family } => {
                let at = self.position(column)?;
                table.columns[at].family = Some(family.clone());
            }
            Alteration::AddIndex { name, columns, cover, is_unique } => {
                let columns = columns.iter().map(|name| key_column(&self.columns, name, "an index")).try_collect()?;
                let cover = cover.iter().map(|name| self.position(name).map(|at| self.columns[at].id)).try_collect()?;
                table.add_index(Index { id: new_id(), name: name.clone(), columns, cover, is_unique: *is_unique })?;
            }
            Alteration::DropIndex(name) => drop(table.indexes.remove(self.index_position(name)?)),
            Alteration::RenameIndex { from, to } => {
                self.check_index_name(to)?;
                table.indexes[self.index_position(from)?].name = to.clone();
            }
            Alteration::SetTtl { column, seconds, unit } => {
                table.ttl = Some(Ttl::new(&self.columns[self.position(column)?], *seconds, *unit)?);
            }
            Alteration::ResetTtl => table.ttl = None,
            Alteration::SetAutoPartitioning(settings) => table.auto_partitioning = settings.checked(&self.path)?,
            Alteration::SetSetting(name, Some(value)) => drop(table.settings.insert(name.clone(), value.clone())),
            Alteration::SetSetting(name, None) => drop(table.settings.remove(name)),
            Alteration::Rename(path) => table.path = path.clone(),
        }
        Ok(table)
    }

    fn position(&self, name: &str) -> Result<usize> {
        let position = self.columns.iter().position(|column| column.name == name);
        position.ok_or_else(|| error!(Scheme, "table `{}` has no column `{name}`", self.path))
    }

    pub(crate) fn index_position(&self, name: &str) -> Result<usize> {
        let position = self.indexes.iter().position(|index| index.name == name);
        position.ok_or_else(|| error!(Scheme, "table `{}` has no index `{name}`", self.path))
    }

    fn column_to_alter(&mut self, name: &str) -> Result<&mut TableColumn> {
        let at = self.position(name)?;
        if self.columns[at].is_serial() {
            bail!(Scheme, "column `{name}` is Serial, so it cannot be altered or dropped");
        }
        Ok(&mut self.columns[at])
    }

    fn set_default(&mut self, name: &str, value: Option<&ArrayRef>) -> Result<()> {
        let column = self.column_to_alter(name)?;
        if value.is_some_and(|value| value.len() != 1 || *value.data_type() != column.ty.arrow_type()) {
            bail!(Internal, "the default of `{name}` must be one value of type {}", column.ty);
        }
        column.default = value.and_then(|value| Some(ColumnDefault::Cell(Cells::new(value).get(0)?.into()).into()));
        if value.is_some() && column.default.is_none() && !column.ty.is_nullable() {
            bail!(Scheme, "column `{name}` is NOT NULL, so its default cannot be NULL");
        }
        Ok(())
    }

    fn drop_column(&mut self, name: &str) -> Result<()> {
        let id = self.column_to_alter(name)?.id;
        let uses = |index: &&Index| index.columns.contains(&id) || index.cover.contains(&id);
        if self.key.contains(&id) {
            bail!(Scheme, "column `{name}` is part of the primary key, so it cannot be dropped");
        } else if let Some(index) = self.indexes.iter().find(uses) {
            bail!(Scheme, "column `{name}` is used by index `{}`; drop that first", index.name);
        } else if self.ttl.as_ref().is_some_and(|ttl| ttl.column == id) {
            bail!(Scheme, "column `{name}` is used by the TTL; RESET (TTL) first");
        } else if self.columns.len() == 1 {
            bail!(Scheme, "`{name}` is the only column of `{}`; drop the table instead", self.path);
        }
        self.columns.retain(|column| column.id != id);
        Ok(())
    }

    fn check_index_name(&self, name: &str) -> Result<()> {
        if self.index_position(name).is_ok() {
            bail!(Scheme, "table `{}` already has an index `{name}`", self.path);
        } else if name.is_empty() || name.contains(|letter: char| letter == '/' || letter.is_control()) {
            bail!(Scheme, "{name:?} cannot be the name of an index");
        }
        Ok(())
    }

    fn add_index(&mut self, index: Index) -> Result<()> {
        let name = &index.name;
        self.check_index_name(name)?;
        if self.indexes.len() == MAX_INDEXES {
            bail!(Scheme, "a table may have at most {MAX_INDEXES} indexes");
        } else if index.columns.is_empty() || !index.columns.iter().chain(&index.cover).all_unique() {
            bail!(Scheme, "index `{name}` must be ON at least one column, and name each column once");
        }
        self.indexes.push(index);
        Ok(())
    }

    /// The hidden table that holds an index's entries. Its columns have the ids that they have here.
    pub(crate) fn entries_of(&self, index: &Index) -> Self {
        let key: Vec<ColumnId> = index.columns.iter().chain(&self.key).copied().unique().collect();
        let held = self.columns.iter().filter(|column| key.contains(&column.id) || index.cover.contains(&column.id));
        Self {
            id: index.id,
            path: format!("{}/{}", self.path, index.name),
            columns: held
                .map(|column| TableColumn { default: None, ty: column.ty.clone().nullable(), ..column.clone() })
                .collect(),
            key,
            created: self.created,
            auto_partitioning: AutoPartitioning::default(),
            settings: Default::default(),
            indexes: Vec::new(),
            ttl: None,
            last_column: self.last_column,
        }
    }
}
