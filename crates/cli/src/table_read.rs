//! `table read`: a table's rows, or a range of them, with no query.

use crate::args::one_of;
use crate::database::Database;
use crate::failure::Failure;
use crate::query::{Pipes, output};
use crate::read_flags::{BinaryStringsFlags, column_name};
use crate::streams::print;
use std::ops::Bound;
use weir_formats::OutputFormat;
use weir_server::protocol::{Command, Outcome, TableRange};

#[derive(clap::Args)]
pub struct TableRead {
    /// The table
    path: String,
    /// Give the rows in key order, as --limit also does
    #[arg(long)]
    ordered: bool,
    /// Stop after this many rows
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    /// Only these columns
    #[arg(long, value_name = "NAMES", value_delimiter = ',', value_parser = column_name)]
    columns: Vec<String>,
    /// Print only the number of rows, which is the same in every text format
    #[arg(long, conflicts_with = "columns")]
    count_only: bool,
    /// The first key, or its first columns, as a JSON array
    #[arg(long, value_name = "JSON")]
    from: Option<String>,
    /// The last key, or its first columns, as a JSON array
    #[arg(long, value_name = "JSON")]
    to: Option<String>,
    /// Leave out the keys that --from matches
    #[arg(long, requires = "from")]
    from_exclusive: bool,
    /// Leave out the keys that --to matches
    #[arg(long, requires = "to")]
    to_exclusive: bool,
    /// How to print the rows
    #[arg(long, default_value = "pretty", value_parser = one_of(&OutputFormat::NAMED))]
    format: OutputFormat,
    #[command(flatten)]
    strings: BinaryStringsFlags,
}

impl TableRead {
    pub fn run(self, database: &Database) -> Result<(), Failure> {
        if self.count_only && self.format == OutputFormat::Parquet {
            return Err(Failure::Misuse("--count-only prints a number, not Parquet".into()));
        }
        if let Some(at) = (0..self.columns.len()).find(|&at| self.columns[..at].contains(&self.columns[at])) {
            return Err(Failure::Misuse(format!("--columns names `{}` twice", self.columns[at])));
        }
        let bound = |key: Option<String>, is_exclusive| match key {
            None => Bound::Unbounded,
            Some(key) if is_exclusive => Bound::Excluded(key),
            Some(key) => Bound::Included(key),
        };
        let range = TableRange {
            table: self.path,
            from: bound(self.from, self.from_exclusive),
            to: bound(self.to, self.to_exclusive),
            binary_strings: self.strings.form(),
            limit: self.limit.filter(|&limit| limit > 0),
        };
        let command = match self.count_only {
            true => Command::CountRows { range },
            false => {
                Command::ReadTable { range, columns: self.columns, ordered: self.ordered, output: output(self.format)? }
            }
        };
        match database.run(&command, &mut Pipes::default())? {
            Outcome::Counted(rows) => print(&format!("{rows}\n")),
            _ => Ok(()),
        }
    }
}
