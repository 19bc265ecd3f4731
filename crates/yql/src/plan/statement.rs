//! Checked statements. Every path is normalised, and names a table that exists when the statement's turn comes.

use super::{Relation, Value};
use weir_types::Column;

#[derive(Debug, Clone)]
pub struct Script {
    /// From DECLARE, in order, named without the `$`.
    pub parameters: Vec<Column>,
    pub statements: Vec<Statement>,
}

#[derive(Debug, Clone)]
pub enum Statement {
    Select {
        relation: Relation,
        columns: Vec<Column>,
    },
    CreateTable(CreateTable),
    DropTable {
        path: String,
        if_exists: bool,
    },
    Write(Write),
    /// Ends a transaction; the next statement begins another. `BEGIN` is one too.
    Commit,
    Rollback,
}

impl Statement {
    pub fn ends_transaction(&self) -> bool {
        matches!(self, Self::Commit | Self::Rollback)
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CreateTable {
    pub path: String,
    pub if_not_exists: bool,
    /// The declared columns only.
    pub columns: Vec<Column>,
    /// Positions in `columns`. Empty if no key was declared.
    pub key: Vec<usize>,
    pub partitioning: Partitioning,
}

/// The partitioning settings of a table. `None` is a setting that was not given.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Partitioning {
    /// Strictly ascending key prefixes, each the first key of a partition. A value has its key column's type.
    /// `UNIFORM_PARTITIONS` is spelt out here too.
    pub split_keys: Vec<Vec<Value>>,
    pub by_size: Option<bool>,
    pub by_load: Option<bool>,
    pub partition_size_mb: Option<u64>,
    pub min_partitions: Option<u64>,
    pub max_partitions: Option<u64>,
}

#[derive(Debug, Clone)]
pub struct Write {
    pub table: String,
    pub mode: WriteMode,
    /// For each column of `input`, its position in the table's schema, ascending. It has that column's type,
    /// but may hold NULL even if the column is NOT NULL: the store refuses those rows.
    ///
    /// The whole key is present, except the row number in an `Insert`. `Insert` and `Replace` have every declared
    /// column, with NULL for those that the query left out. `Delete` has only the key.
    pub columns: Vec<usize>,
    pub input: Relation,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum WriteMode {
    Insert,
    Upsert,
    Replace,
    /// As `Upsert`, but `input` reads the table and holds only keys that exist.
    Update,
    Delete,
}
