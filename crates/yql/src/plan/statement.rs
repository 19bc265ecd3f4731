//! Checked statements. Every path is normalised, and names a table that exists when the statement's turn comes.

use super::{Relation, Value};
use crate::Place;
use weir_types::Column;
use weir_types::access::{PermissionChange, RoleChange};
use weir_types::topic::{ChangefeedSpec, TopicChange, TransferChange};
use weir_types::view_table::{Policy, ViewColumn};

#[derive(Debug, Clone)]
pub struct Script {
    /// From DECLARE, in order, named without the `$`.
    pub parameters: Vec<Column>,
    pub statements: Vec<Statement>,
    /// Whether it was compiled for the columns of files, which can change while the catalog does not.
    pub reads_files: bool,
}

#[derive(Debug, Clone)]
pub enum Statement {
    Select {
        relation: Relation,
        columns: Vec<Column>,
    },
    CreateTable(CreateTable),
    AlterTable {
        path: String,
        alterations: Vec<Alteration>,
    },
    DropTable {
        path: String,
    },
    CreateView {
        path: String,
        text: String,
    },
    DropView {
        path: String,
    },
    /// It makes the physical table if there is none.
    CreateViewTable {
        path: String,
        physical: String,
        default_policy: Policy,
        columns: Vec<ViewColumn>,
    },
    CreateTopic {
        path: String,
        changes: Vec<TopicChange>,
    },
    /// Of a topic, or of the changefeed `table/name`.
    AlterTopic {
        path: String,
        changes: Vec<TopicChange>,
    },
    DropTopic {
        path: String,
    },
    /// The first change is the lambda.
    CreateTransfer {
        path: String,
        source: String,
        target: String,
        changes: Vec<TransferChange>,
    },
    AlterTransfer {
        path: String,
        changes: Vec<TransferChange>,
    },
    DropTransfer {
        path: String,
    },
    Roles(Vec<RoleChange>),
    /// Unlike others, these paths may be directories, and may be missing.
    Permissions {
        paths: Vec<String>,
        changes: Vec<PermissionChange>,
    },
    Export(Box<Export>),
    Write(Write),
    /// Ends a transaction; the next statement begins another. `BEGIN` is one too.
    Commit,
    Rollback,
}

impl Statement {
    pub fn gives_rows(&self) -> bool {
        matches!(self, Self::Select { .. } | Self::Export(_))
            || matches!(self, Self::Write(write) if write.returning.is_some())
    }

    pub fn ends_transaction(&self) -> bool {
        matches!(self, Self::Commit | Self::Rollback)
    }
}

#[derive(Debug, Clone)]
pub struct CreateTable {
    pub path: String,
    /// The declared columns only.
    pub columns: Vec<Column>,
    /// Positions in `columns`. Empty if no key was declared.
    pub key: Vec<usize>,
    pub partitioning: Partitioning,
    /// The rest of the definition.
    pub alterations: Vec<Alteration>,
    /// From `AS SELECT`.
    pub rows: Option<Box<Write>>,
}

/// A change to a table's definition. Columns go by name, and a value has its column's type.
#[derive(Debug, Clone)]
pub enum Alteration {
    /// With its default.
    AddColumn(Column, Option<Value>),
    AddViewColumn(ViewColumn),
    DropColumn(String),
    SetNotNull(String, bool),
    SetDefault(Column, Option<Value>),
    SetSerial(String),
    SetFamily {
        column: String,
        family: String,
    },
    /// Declares a family if it is new, and gives it these settings.
    Family(String, Vec<(String, String)>),
    AddIndex {
        name: String,
        columns: Vec<String>,
        cover: Vec<String>,
        is_unique: bool,
    },
    DropIndex(String),
    AddChangefeed(ChangefeedSpec),
    DropChangefeed(String),
    RenameIndex {
        from: String,
        to: String,
    },
    SetTtl {
        column: String,
        seconds: u64,
        unit: Option<TtlUnit>,
    },
    Partitioning(Partitioning),
    /// A setting that is only recorded. Its name is in capitals, here and in `Reset`.
    Set(String, String),
    Reset(String),
    Rename(String),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TtlUnit {
    Seconds,
    Milliseconds,
    Microseconds,
    Nanoseconds,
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
    /// The whole key is present, but for columns with a default and the row number of an `Insert`.
    /// `Delete` has only the key.
    pub columns: Vec<usize>,
    pub input: Relation,
    /// Of an UPDATE, the same rows with every column of the schema. They are slower to read and quicker to write.
    pub whole_rows: Option<Relation>,
    /// Positions in the table's schema.
    pub returning: Option<Vec<usize>>,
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

/// `SELECT ParallelExport(...) OVER (...) FROM ...`
#[derive(Debug, Clone)]
pub struct Export {
    /// The exported columns, then the partition columns that are not among them. No two have one name.
    pub input: Relation,
    /// The exported columns.
    pub columns: Vec<Column>,
    /// For each of them, whether it is a concatenation that starts and ends with the literal `'"'`.
    pub quoted_by_hand: Vec<bool>,
    /// Positions in `input`.
    pub partition_by: Vec<usize>,
    /// Whether OVER has an ORDER BY, by which `input` is sorted.
    pub is_ordered: bool,
    /// No name comes twice.
    pub parameters: Vec<ExportParameter>,
    /// The function's name.
    pub place: Place,
    pub result: Column,
}

#[derive(Debug, Clone)]
pub struct ExportParameter {
    /// In lower case.
    pub name: String,
    /// A string, a number or a Bool.
    pub value: Value,
    pub place: Place,
}

/// A transfer's lambda, as a relation that needs no planner.
#[derive(Debug, Clone)]
pub struct Transformation {
    /// Scans a topic's columns, then [`Self::NUMBER`] and [`Self::CLOCK`]. Gives the values of `columns`, then
    /// the number of each row's message and, if `names_tables`, the path of its table as a `String?`.
    pub relation: Relation,
    /// Ascending positions in the table's schema, and the columns there. An absent one has a default.
    pub columns: Vec<(usize, Column)>,
    pub names_tables: bool,
}

impl Transformation {
    /// The position in the scan of a Uint32 that tells the messages apart.
    pub const NUMBER: usize = weir_types::topic::MessageField::ALL.len();
    /// The position of the present time, as a Timestamp.
    pub const CLOCK: usize = Self::NUMBER + 1;
}
