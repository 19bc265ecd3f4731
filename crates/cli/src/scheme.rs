//! `scheme ls` and `scheme describe`.

use crate::database::Database;
use crate::failure::{Failure, print};
use bytesize::ByteSize;
use clap::{Subcommand, ValueEnum};
use comfy_table::Table;
use itertools::Itertools;
use serde_json::json;
use std::io::IsTerminal;
use weir_server::protocol::{Command, Entry, EntryKind, Outcome, PathDescription, TableDescription};

#[derive(Subcommand)]
pub enum Scheme {
    /// List a directory
    #[command(after_help = "Example:\n  weir scheme ls -lR")]
    Ls(List),
    /// Show a table's columns, key and settings
    #[command(after_help = "Example:\n  weir scheme describe trips --stats")]
    Describe(Describe),
}

#[derive(clap::Args)]
pub struct List {
    #[arg(default_value = "/local")]
    path: String,
    /// One name a line, as when the output is not a terminal
    #[arg(short = '1')]
    one_a_line: bool,
    /// Add each entry's type, size and time of creation
    #[arg(short)]
    long: bool,
    /// List subdirectories too
    #[arg(short = 'R')]
    recursive: bool,
    #[arg(long, default_value = "pretty")]
    format: Format,
}

#[derive(clap::Args)]
pub struct Describe {
    path: String,
    /// Add the numbers of rows, bytes and partitions
    #[arg(long)]
    stats: bool,
    /// Add each partition's first key, rows and bytes
    #[arg(long, visible_alias = "partition-boundaries")]
    partition_stats: bool,
    /// `json` always has the statistics
    #[arg(long, default_value = "pretty")]
    format: Format,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    Pretty,
    Json,
}

impl Scheme {
    pub fn run(self, database: &Database) -> Result<(), Failure> {
        let command = match &self {
            Self::Ls(list) => Command::List { path: list.path.clone(), recursive: list.recursive },
            Self::Describe(describe) => Command::Describe { path: describe.path.clone() },
        };
        let text = match (self, database.run(&command, &mut ())?) {
            (Self::Ls(list), Outcome::Listed(entries)) => list.render(&entries),
            (Self::Describe(describe), Outcome::Described(description)) => describe.render(&description),
            _ => unreachable!("the server answers each command with its own outcome"),
        };
        print(&if text.is_empty() { text } else { text + "\n" })
    }
}

impl List {
    fn render(&self, entries: &[Entry]) -> String {
        let in_one_line = !self.one_a_line && !self.recursive && std::io::stdout().is_terminal();
        match self.format {
            Format::Json => entries_json(entries).to_string(),
            Format::Pretty if self.long => entries_table(entries),
            Format::Pretty => entries.iter().map(|entry| &entry.path).join(if in_one_line { "  " } else { "\n" }),
        }
    }
}

impl Describe {
    fn render(&self, description: &PathDescription) -> String {
        match (description, self.format) {
            (PathDescription::Directory { name, entries }, Format::Pretty) => {
                format!("<dir> {name}\n\nChildren:\n{}", entries_table(entries))
            }
            (PathDescription::Directory { name, entries }, Format::Json) => {
                json!({"type": "dir", "name": name, "children": entries_json(entries)}).to_string()
            }
            (PathDescription::Table(table), Format::Pretty) => self.table_text(table),
            (PathDescription::Table(table), Format::Json) => table_json(table).to_string(),
        }
    }

    fn table_text(&self, table: &TableDescription) -> String {
        let columns = table.columns.iter().enumerate().map(|(position, column)| {
            let key = table.key.iter().position(|&key| key == position).map(|index| format!("K{index}"));
            [printable(&column.name), column.ty.to_string(), String::new(), key.unwrap_or_default()]
        });
        let mut sections = vec![
            format!("<table> {}", table.name),
            format!("Columns:\n{}", boxed(["Name", "Type", "Family", "Key"], columns)),
            format!("Settings:\n{}", table.settings.iter().map(|(name, value)| format!("{name} = {value}")).join("\n")),
        ];
        let partitions = &table.partitions;
        if self.stats {
            sections.push(format!(
                "Table stats:\nPartitions count: {}\nNumber of rows: {}\nApproximate size: {}\nCreated: {}",
                partitions.len(),
                partitions.iter().map(|partition| partition.rows).sum::<u64>(),
                size(partitions.iter().map(|partition| partition.bytes).sum()),
                humantime::format_rfc3339_seconds(table.created),
            ));
        }
        if self.partition_stats {
            let rows = partitions.iter().zip(1..).map(|(partition, number): (_, u64)| {
                let start = printable(&partition.start.join(", "));
                [number.to_string(), start, partition.rows.to_string(), size(partition.bytes)]
            });
            sections.push(format!("Partitions:\n{}", boxed(["#", "From", "Rows", "Size"], rows)));
        }
        sections.join("\n\n")
    }
}

fn table_json(table: &TableDescription) -> serde_json::Value {
    json!({
        "type": "table",
        "name": table.name,
        "columns": table.columns.iter().map(|c| json!({"name": c.name, "type": c.ty.to_string()})).collect_vec(),
        "primary_key": table.key.iter().map(|&position| &table.columns[position].name).collect_vec(),
        "settings": table.settings.iter().cloned().collect::<serde_json::Value>(),
        "partitions": table.partitions,
    })
}

fn type_name(entry: &Entry) -> &'static str {
    match entry.kind {
        EntryKind::Directory => "dir",
        EntryKind::Table { .. } => "table",
    }
}

fn entries_json(entries: &[Entry]) -> serde_json::Value {
    entries.iter().map(|entry| json!({"type": type_name(entry), "path": entry.path})).collect()
}

fn entries_table(entries: &[Entry]) -> String {
    let rows = entries.iter().map(|entry| {
        let (bytes, created) = match entry.kind {
            EntryKind::Directory => Default::default(),
            EntryKind::Table { bytes, created } => {
                (size(bytes), humantime::format_rfc3339_seconds(created).to_string())
            }
        };
        [type_name(entry).into(), bytes, created, entry.path.clone()]
    });
    boxed(["Type", "Size", "Created", "Name"], rows)
}

fn boxed<const N: usize>(header: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    // Single lines throughout, and none between rows, as YDB draws them.
    const LINES: &str = "││──├─┼┤│    ┬┴┌┐└┘";
    Table::new().load_preset(LINES).set_header(header).add_rows(rows).to_string()
}

fn size(bytes: u64) -> String {
    ByteSize(bytes).display().si().to_string()
}

/// Names and keys come from users' files, and must not drive the terminal.
fn printable(text: &str) -> String {
    text.chars().map(|c| if c.is_control() { c.escape_default().to_string() } else { c.into() }).collect()
}
