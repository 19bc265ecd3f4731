//! What the compiler knows of a database: its tables, topics, views and transfers, by path.

use crate::{Expr, Value};
use std::collections::BTreeSet;
use std::sync::Arc;
use weir_types::topic::MessageField;
use weir_types::{Column, Result, YqlType, bail};

/// The name of the hidden key of a table declared without one. No declared column can have it.
pub const ROW_NUMBER_COLUMN: &str = "__ydb_row";

pub(crate) const DATABASE: &str = "local";

/// By default a database has nothing.
pub trait Catalog {
    /// The table, topic or system table at a normalised path. A changefeed is found through its table.
    fn table(&self, _path: &str) -> Option<Arc<TableSchema>> {
        None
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

    /// The path of every table. Called only to suggest one in an error.
    fn paths(&self) -> Vec<String> {
        Vec::new()
    }
}

/// What FROM can read. Only a `Table` has a key, or can be written.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum TableKind {
    #[default]
    Table,
    Topic,
    Changefeed,
    System,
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

    pub fn is_keyless(&self) -> bool {
        self.columns.last().is_some_and(|column| column.name == ROW_NUMBER_COLUMN)
    }

    /// The columns that queries can name.
    pub fn declared(&self) -> &[Column] {
        &self.columns[..self.columns.len() - usize::from(self.is_keyless())]
    }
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
