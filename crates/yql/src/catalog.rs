//! What the compiler knows of a database: table schemas and views, by path.

use std::collections::BTreeSet;
use std::sync::Arc;
use weir_types::{Column, Result, YqlType, bail};

/// The name of the hidden key of a table declared without one. No declared column can have it.
pub const ROW_NUMBER_COLUMN: &str = "__ydb_row";

const DATABASE: &str = "local";

pub trait Catalog {
    /// The table at a normalised path.
    fn table(&self, path: &str) -> Option<Arc<TableSchema>>;

    /// The text of the view at a normalised path.
    fn view(&self, _path: &str) -> Option<String> {
        None
    }

    /// The path of every table. Called only to suggest one in an error.
    fn paths(&self) -> Vec<String>;
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct TableSchema {
    /// In declared order, then the row number if the table has no declared key.
    pub columns: Vec<Column>,
    /// Positions in `columns`, in key order.
    pub key: Vec<usize>,
    /// The names of the columns that have a DEFAULT or are Serial.
    pub defaulted: BTreeSet<String>,
    pub indexes: BTreeSet<String>,
    pub families: BTreeSet<String>,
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
