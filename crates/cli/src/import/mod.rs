//! `import file`, `tools infer` and `tools generate`.

pub mod generate;
mod progress;
mod rejects;

use crate::args::{milliseconds_or_duration, one_of};
use crate::database::Database;
use crate::failure::{Failure, unexpected};
use crate::inputs::{Inputs, Paths};
use crate::query::Pipes;
use crate::read_flags::{ReadFlags, column_name};
use crate::streams::{note, print};
use bytesize::ByteSize;
use progress::Meter;
use rejects::Rejects;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;
use weir_formats::{InputFormat, ReadOptions};
use weir_server::client::{Caller, OpenInput};
use weir_server::protocol::{Command, ImportOptions, InferOptions, Outcome, Progress, Query};
use weir_types::Result;

const FORMATS: [(&str, InputFormat); 4] = [
    ("csv", InputFormat::Csv),
    ("tsv", InputFormat::Tsv),
    ("json", InputFormat::Json),
    ("parquet", InputFormat::Parquet),
];

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Import {
    /// Load CSV, TSV, JSON lines or Parquet: all of it, or nothing
    #[command(after_help = "Examples:\n  gzip -dc trips.csv.gz | weir import file csv -p trips --header\n  \
                            weir import file parquet -p taxi --create yellow.parquet")]
    File(Box<ImportFile>),
}

#[derive(clap::Args)]
pub struct ImportFile {
    /// The format of the input
    #[arg(value_parser = one_of(&FORMATS))]
    format: InputFormat,
    #[command(flatten)]
    paths: Paths,
    /// The table
    #[arg(short, long, value_name = "TABLE")]
    path: String,
    /// Derive the table from the input
    #[arg(long)]
    create: bool,
    /// The key of the new table; without one it keeps every row
    #[arg(long, value_name = "COLUMNS", value_delimiter = ',', value_parser = column_name, requires = "create")]
    primary_key: Vec<String>,
    /// Replace the table's rows, or with --create the table, in one step
    #[arg(long)]
    overwrite: bool,
    /// The partition of a view table to load; --overwrite then replaces only that
    #[arg(long, value_name = "NAME", conflicts_with = "create")]
    partition: Option<String>,
    /// Leave out input columns that the table does not have
    #[arg(long, conflicts_with = "create")]
    ignore_unknown_columns: bool,
    /// Set aside up to this many bad records instead of failing
    #[arg(long, value_name = "N", default_value_t = 0)]
    max_errors: u64,
    /// Where bad records go, as JSON lines with their reasons [default: standard error]
    #[arg(long, value_name = "FILE")]
    rejects: Option<PathBuf>,
    /// Commit an endless stream this often, such as 1s
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    commit_interval: Option<Duration>,
    /// How many cores to use [default: all]
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroUsize>,
    #[command(flatten)]
    read: ReadFlags,
    #[command(flatten)]
    _requests: RequestFlags,
}

// These size the requests of YDB's importer. Weir sends one stream, so the manual says that they have no meaning.
#[derive(clap::Args)]
struct RequestFlags {
    #[arg(long, hide = true, value_parser = milliseconds_or_duration)]
    timeout: Option<Duration>,
    #[arg(long, hide = true)]
    batch_bytes: Option<ByteSize>,
    #[arg(long, hide = true)]
    max_in_flight: Option<NonZeroUsize>,
}

#[derive(clap::Args)]
pub struct Infer {
    /// The format of the input
    #[arg(value_parser = one_of(&FORMATS))]
    format: InputFormat,
    #[command(flatten)]
    paths: Paths,
    /// The table's name
    #[arg(short, long, value_name = "TABLE", default_value = "table")]
    path: String,
    /// The table's key; without one it keeps every row
    #[arg(long, value_name = "COLUMNS", value_delimiter = ',', value_parser = column_name)]
    primary_key: Vec<String>,
    /// How many rows decide the types; 0 reads them all
    #[arg(long, value_name = "N", default_value_t = 0)]
    rows_to_analyze: u64,
    /// Create the table too
    #[arg(long)]
    execute: bool,
    #[command(flatten)]
    read: ReadFlags,
}

impl Import {
    pub fn run(self, database: &Database) -> Result<(), Failure> {
        let Self::File(flags) = self;
        let inputs = flags.paths.resolve_with_urls()?;
        let read = ReadOptions {
            ignore_unknown_columns: flags.ignore_unknown_columns,
            max_errors: flags.max_errors,
            commit_interval: flags.commit_interval,
            ..flags.read.options(flags.format)
        };
        let mut importer = Importer {
            rejects: Rejects::open(flags.rejects, flags.max_errors, &inputs)?,
            meter: Meter::start(inputs.total_bytes(), read.commit_interval.is_some()),
            inputs,
        };
        let create = flags.create.then_some(flags.primary_key);
        let options = ImportOptions {
            table: flags.path,
            read,
            create,
            overwrite: flags.overwrite,
            partition: flags.partition,
            threads: flags.threads,
        };
        let outcome = database.run(&Command::Import { options, inputs: importer.inputs.names() }, &mut importer);
        let saved = importer.rejects.sync();
        if let Outcome::Imported(summary) = outcome? {
            importer.meter.finish(&summary);
        }
        Ok(saved?)
    }
}

impl Infer {
    pub fn run(self, database: &Database) -> Result<(), Failure> {
        let inputs = self.paths.resolve_with_urls()?;
        let options = InferOptions {
            table: self.path,
            read: self.read.options(self.format),
            primary_key: self.primary_key,
            sample_rows: Some(self.rows_to_analyze).filter(|&rows| rows > 0),
        };
        let command = Command::Infer { options, inputs: inputs.names() };
        let Outcome::Inferred(text) = database.run(&command, &mut Pipes::from(inputs))? else {
            return Err(unexpected());
        };
        if self.execute {
            database.run(&Command::Query(Box::new(Query { text: text.clone(), ..Query::default() })), &mut ())?;
            note("The table was created.");
        }
        print(&format!("{}\n", text.trim_end()))
    }
}

struct Importer {
    inputs: Inputs,
    meter: Meter,
    rejects: Rejects,
}

impl Caller for Importer {
    fn input(&mut self, index: usize) -> Result<OpenInput> {
        self.inputs.opener(index)
    }

    fn progress(&mut self, progress: Progress) {
        self.meter.update(progress);
    }

    fn rejected(&mut self, json_lines: &str) -> Result<()> {
        self.meter.suspend(|| self.rejects.add(json_lines))
    }

    fn forget_rejected(&mut self) -> Result<()> {
        self.rejects.start_over()
    }

    fn about_to_commit(&mut self) -> Result<()> {
        self.rejects.sync()
    }
}
