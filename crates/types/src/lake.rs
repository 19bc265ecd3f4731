//! What a query asks of Parquet files, in either language.

use serde::{Deserialize, Serialize};
use std::cmp::Ordering;
use std::fmt;

/// In a statement that has keys, what stands for each of them.
pub const KEY: &str = "s3://KEY";

/// One `parquet_scan` or Glue table.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct FileScan {
    pub files: Files,
    pub adds_filename: bool,
    pub reads_partitions: bool,
    /// What the WHERE clause says of each row, as far as it can be told before any type is known.
    pub hint: Hint,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Files {
    /// Files, directories and patterns.
    Paths(Vec<String>),
    Glue {
        database: String,
        table: String,
    },
}

impl FileScan {
    pub fn of(files: Files) -> Self {
        Self { files, adds_filename: false, reads_partitions: true, hint: Condition::Unknown }
    }

    /// Takes an option by the name that DuckDB has for it. The error is a message.
    pub fn set_option(&mut self, name: &str, is_on: bool) -> Result<(), String> {
        match &*name.to_lowercase().replace('_', "") {
            "filename" => self.adds_filename = is_on,
            "hivepartitioning" => self.reads_partitions = is_on,
            "unionbyname" if is_on => {}
            "unionbyname" => return Err("columns are always matched by name, so union_by_name cannot be false".into()),
            _ => {
                return Err(format!(
                    "there is no option `{name}`; there are filename, hive_partitioning and union_by_name"
                ));
            }
        }
        Ok(())
    }

    /// What rules out keys: the hint, if the key is all that is scanned.
    pub fn hint_for_keys(&self) -> &Hint {
        let is_key = matches!(&self.files, Files::Paths(paths) if *paths == [KEY]);
        if is_key && self.reads_partitions { &self.hint } else { &Condition::Unknown }
    }

    pub fn has_key(&self) -> bool {
        matches!(&self.files, Files::Paths(paths) if paths.iter().any(|path| path.contains(KEY)))
    }
}

impl Files {
    /// From `database.table`. The error is a message.
    pub fn glue(name: &str) -> Result<Self, String> {
        match name.split_once('.').filter(|(database, table)| !database.is_empty() && !table.is_empty()) {
            Some((database, table)) => Ok(Self::Glue { database: database.into(), table: table.into() }),
            None => Err(format!("glue takes 'database.table', not {name:?}")),
        }
    }
}

impl fmt::Display for Files {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Glue { database, table } => write!(f, "glue.{database}.{table}"),
            Self::Paths(paths) => match &paths[..] {
                [] => Ok(()),
                [only] => f.write_str(only),
                [first, others @ ..] => write!(f, "{first} and {} more", others.len()),
            },
        }
    }
}

pub type Hint = Condition<String, Literal>;

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Literal {
    Integer(i128),
    Text(String),
}

/// Something that is true of every row that a query wants. It has no NOT: negations are in its tests.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Condition<Column, Value> {
    Unknown,
    All(Vec<Self>),
    Any(Vec<Self>),
    /// The column is not NULL, and compares with the value in one of these ways.
    Compare(Column, Orders, Value),
    IsNull(Column),
    IsNotNull(Column),
}

impl<Column, Value> Condition<Column, Value> {
    /// `All` or `Any`.
    pub fn joined(needs_all: bool, parts: impl IntoIterator<Item = Self>) -> Self {
        (if needs_all { Self::All } else { Self::Any })(parts.into_iter().collect())
    }

    pub fn null_test(column: Column, is_null: bool) -> Self {
        if is_null { Self::IsNull(column) } else { Self::IsNotNull(column) }
    }

    pub fn map_values<Other>(self, map: &impl Fn(Value) -> Other) -> Condition<Column, Other> {
        let each = |parts: Vec<Self>| parts.into_iter().map(|part| part.map_values(map)).collect();
        match self {
            Self::Unknown => Condition::Unknown,
            Self::All(parts) => Condition::All(each(parts)),
            Self::Any(parts) => Condition::Any(each(parts)),
            Self::Compare(column, orders, value) => Condition::Compare(column, orders, map(value)),
            Self::IsNull(column) => Condition::IsNull(column),
            Self::IsNotNull(column) => Condition::IsNotNull(column),
        }
    }

    /// The column of a single test.
    pub fn column(&self) -> Option<&Column> {
        match self {
            Self::Compare(column, ..) | Self::IsNull(column) | Self::IsNotNull(column) => Some(column),
            _ => None,
        }
    }

    /// Those of all its tests.
    pub fn columns(&self) -> Vec<&Column> {
        match self {
            Self::All(parts) | Self::Any(parts) => parts.iter().flat_map(Self::columns).collect(),
            leaf => leaf.column().into_iter().collect(),
        }
    }

    /// `test` says whether a single test may hold.
    pub fn may_hold(&self, test: &mut impl FnMut(&Self) -> bool) -> bool {
        match self {
            Self::Unknown => true,
            Self::All(parts) => parts.iter().all(|part| part.may_hold(test)),
            Self::Any(parts) => parts.iter().any(|part| part.may_hold(test)),
            leaf => test(leaf),
        }
    }
}

/// A comparison, as the set of orders that pass it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Orders(u8);

impl Orders {
    pub const LESS: Self = Self(0b001);
    pub const EQUAL: Self = Self(0b010);
    pub const AT_MOST: Self = Self(0b011);
    pub const GREATER: Self = Self(0b100);
    pub const OTHER: Self = Self(0b101);
    pub const AT_LEAST: Self = Self(0b110);

    pub fn allow(self, order: Ordering) -> bool {
        self.0 >> (order as i8 + 1) & 1 == 1
    }

    pub fn negated_if(self, is_negated: bool) -> Self {
        if is_negated { Self(!self.0 & 0b111) } else { self }
    }

    /// For the same comparison with its sides exchanged.
    pub fn flipped(self) -> Self {
        Self(self.0.reverse_bits() >> 5)
    }

    pub fn symbol(self) -> Option<&'static str> {
        ["<", "=", "<=", ">", "<>", ">="].get(usize::from(self.0).checked_sub(1)?).copied()
    }
}
