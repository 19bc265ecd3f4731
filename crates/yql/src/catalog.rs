//! What the compiler knows of a database: its tables, topics, views and transfers, by path.

use crate::syntax::suggestion;
use crate::{Expr, Statement, Value};
use std::collections::BTreeSet;
use std::sync::Arc;
use weir_types::lake::FileScan;
use weir_types::topic::MessageField;
use weir_types::view_table::{LIKE_COLUMN, PARTITION_COLUMN, PARTITION_COLUMN_ALIAS, Policy};
use weir_types::{Column, Result, YqlType, bail};

/// The name of the hidden key of a table declared without one. No declared column can have it.
pub const ROW_NUMBER_COLUMN: &str = "__ydb_row";

const DATABASE: &str = weir_types::DATABASE.split_at(1).1;

/// By default a database has nothing.
pub trait Catalog {
    /// The table, topic or system table at a normalised path. A changefeed is found through its table.
    fn table(&self, _path: &str) -> Option<Arc<TableSchema>> {
        None
    }

    /// The physical table at a normalised path, as it would be after these changes to view tables.
    /// Which field holds which column is the store's choice, so the compiler cannot work it out.
    fn table_after(&self, path: &str, _changes: &[Statement]) -> Result<Arc<TableSchema>> {
        bail!(Unsupported, "`{path}` cannot be read by the script that changes its views")
    }

    /// Fails if the caller may not know whether there is anything at a normalised path.
    fn require_visible(&self, _path: &str) -> Result<()> {
        Ok(())
    }

    /// The columns of some Parquet files, and whether the scan's hint left any of the files unopened.
    fn files(&self, _scan: &FileScan) -> Result<(Vec<Column>, bool)> {
        bail!(Unsupported, "files cannot be read here")
    }

    /// The text of the view at a normalised path.
    fn view(&self, _path: &str) -> Option<String> {
        None
    }

    /// The path of the table that the transfer at a normalised path writes.
    fn transfer(&self, _path: &str) -> Option<String> {
        None
    }

    /// The value of an expression of a primitive type, if it has one without any row or parameter.
    /// The compiler has no kernels, so without this a setting or a member's name must be a literal.
    fn evaluate(&self, _constant: &Expr) -> Option<Value> {
        None
    }

    /// The path of everything but directories. Called only to suggest one in an error.
    fn paths(&self) -> Vec<String> {
        Vec::new()
    }
}

/// What FROM can read. Topics, changefeeds and system tables have no key, and cannot be written.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum TableKind {
    #[default]
    Table,
    Topic,
    Changefeed,
    System,
    /// Its declared columns, then `ydbpartition` and the row number.
    ViewTable,
    /// `ydbview_name`, `ydbview_like`, `ydbpartition`, its views' combined columns, its fields and the row number.
    Physical,
    /// Those of a `parquet_scan` or a Glue table.
    Files,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct TableSchema {
    pub kind: TableKind,
    /// In declared order, then the row number if the table has no declared key.
    pub columns: Vec<Column>,
    /// Positions in `columns`, in key order.
    pub key: Vec<usize>,
    /// The names of the columns that have a DEFAULT or are Serial.
    pub defaulted: BTreeSet<String>,
    pub indexes: BTreeSet<String>,
    pub families: BTreeSet<String>,
    pub changefeeds: BTreeSet<String>,
    /// Of a view table: for each column that it declares.
    pub policies: Vec<Policy>,
    /// Of a view table: for a column that is added with none.
    pub default_policy: Policy,
    /// Of a view table: the path of the table that holds its rows.
    pub physical_table: String,
    pub files: Option<Arc<FileScan>>,
}

impl TableSchema {
    /// The schema of declared columns and key. An empty key adds the row number.
    pub fn new(mut columns: Vec<Column>, mut key: Vec<usize>) -> Self {
        if key.is_empty() {
            key.push(columns.len());
            columns.push(Column::new(ROW_NUMBER_COLUMN, YqlType::Uint64));
        }
        Self { columns, key, ..Self::default() }
    }

    /// A column for each of [`MessageField::ALL`].
    pub fn topic() -> Self {
        Self { kind: TableKind::Topic, columns: MessageField::ALL.map(MessageField::column).into(), ..Self::default() }
    }

    pub fn system(columns: Vec<Column>) -> Self {
        Self { kind: TableKind::System, columns, ..Self::default() }
    }

    pub fn view_table(mut columns: Vec<Column>, policies: Vec<Policy>, physical_table: String) -> Self {
        columns.push(Column::new(PARTITION_COLUMN, YqlType::Utf8));
        let defaulted = [PARTITION_COLUMN.into()].into();
        Self { kind: TableKind::ViewTable, defaulted, policies, physical_table, ..Self::new(columns, Vec::new()) }
    }

    /// The columns that VALUES fills if it lists none, and that `*` gives unless they are `combineonly`.
    pub(crate) fn listed(&self) -> &[Column] {
        match self.kind {
            TableKind::ViewTable => &self.columns[..self.policies.len()],
            TableKind::Physical => &self.columns[..2],
            _ => self.declared(),
        }
    }

    /// The positions of the columns that `*` gives.
    pub fn shown(&self) -> Vec<usize> {
        (0..self.listed().len()).filter(|position| !self.hides(*position)).collect()
    }

    /// The position of a column that can be written.
    pub(crate) fn position(&self, name: &str) -> Option<usize> {
        let is_alias =
            matches!(self.kind, TableKind::ViewTable | TableKind::Physical) && name == PARTITION_COLUMN_ALIAS;
        self.declared().iter().position(|column| column.name == if is_alias { PARTITION_COLUMN } else { name })
    }

    /// The position of a column that can be read, in the table at `path`.
    pub fn readable(&self, path: &str, name: &str) -> Result<usize> {
        match self.position(name) {
            Some(position) if self.hides(position) => bail!(Query, "{}", why_hidden(name, &self.physical_table)),
            Some(position) => Ok(position),
            None => {
                let hint = suggestion(name, self.declared().iter().map(|column| &column.name));
                bail!(Scheme, "table `{path}` has no column `{name}`{hint}")
            }
        }
    }

    /// Whether the column at a position can be written but not read.
    pub(crate) fn hides(&self, position: usize) -> bool {
        self.policies.get(position) == Some(&Policy::CombineOnly)
    }

    pub fn is_keyless(&self) -> bool {
        self.columns.last().is_some_and(|column| column.name == ROW_NUMBER_COLUMN)
    }

    /// The columns that queries can name.
    pub fn declared(&self) -> &[Column] {
        &self.columns[..self.columns.len() - usize::from(self.is_keyless())]
    }
}

pub(crate) fn why_hidden(column: &str, physical_table: &str) -> String {
    format!(
        "column `{column}` is hidden in its view, since its policy is combineonly; \
        select it from `{physical_table}`, or search it there with {LIKE_COLUMN} LIKE '@@{column}@...'"
    )
}

/// Resolves `path` against the directory `prefix` to the form `a/b`. The database itself, `/local`, is empty.
pub fn normalize_path(prefix: &str, path: &str) -> Result<String> {
    let mut parts = vec![DATABASE];
    for text in [prefix, path] {
        if text.starts_with('/') {
            parts.clear();
        }
        for part in text.split('/') {
            match part {
                "" | "." => {}
                ".." => drop(parts.pop()),
                name => parts.push(name),
            }
        }
    }
    if parts.first() != Some(&DATABASE) {
        bail!(Scheme, "path `{path}` is outside the database `/{DATABASE}`");
    }
    if parts.iter().any(|part| part.contains(char::is_control)) {
        bail!(Scheme, "path {path:?} holds a control character");
    }
    Ok(parts[1..].join("/"))
}
