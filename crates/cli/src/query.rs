//! The commands that run YQL.

use crate::args::{milliseconds_or_duration, one_of};
use crate::database::Database;
use crate::failure::{Failure, unexpected};
use crate::inputs::{Inputs, Paths};
use crate::parameter_flags::ParameterFlags;
use crate::report;
use crate::streams::{print, write_stdout};
use clap::ValueEnum;
use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::time::Duration;
use weir_formats::OutputFormat;
use weir_server::client::{Caller, OpenInput};
use weir_server::local::Handle;
use weir_server::protocol::{Access, Command, Mode, Outcome, Output, Query, QueryOptions};
use weir_types::Error;
use weir_yql::limits::TEXT_BYTES;

/// Each mode, and whether it may write. Every transaction is serializable, which satisfies them all.
const TRANSACTION_MODES: [(&str, bool); 6] = [
    ("serializable-rw", true),
    ("snapshot-rw", true),
    ("notx", true),
    ("snapshot-ro", false),
    ("online-ro", false),
    ("stale-ro", false),
];

#[derive(clap::Args)]
pub struct Script {
    /// The text to run
    #[arg(short, long, allow_hyphen_values = true, value_name = "TEXT")]
    #[arg(conflicts_with = "file", required_unless_present = "file")]
    script: Option<String>,
    /// Print the plan, and run nothing
    #[arg(long, group = "plan")]
    explain: bool,
    /// Print the plan as it is before optimisation, and run nothing
    #[arg(long, group = "plan")]
    explain_ast: bool,
    /// Run and commit, and print the plan with its measurements instead of the rows
    #[arg(long, group = "plan")]
    explain_analyze: bool,
    /// A response has none
    #[arg(long, hide = true)]
    show_response_metadata: bool,
    #[command(flatten)]
    common: Common,
}

#[derive(clap::Args)]
pub struct TableQuery {
    /// The text to run
    #[arg(short, long, allow_hyphen_values = true, value_name = "TEXT")]
    #[arg(conflicts_with = "file", required_unless_present = "file")]
    query: Option<String>,
    /// `scan` only reads, and `scheme` only changes the schema
    #[arg(short = 't', long = "type", value_name = "TYPE", default_value = "data")]
    query_type: QueryType,
    /// The modes that end in `-ro` only read
    #[arg(long = "tx-mode", value_name = "MODE", default_value = "serializable-rw")]
    #[arg(action = clap::ArgAction::Set, value_parser = one_of(&TRANSACTION_MODES))]
    may_write: bool,
    /// The same as --stats basic
    #[arg(short = 's', conflicts_with = "stats")]
    basic_stats: bool,
    #[command(flatten)]
    common: Common,
}

#[derive(clap::Args)]
pub struct Explain {
    /// Print the plan as it is before optimisation
    #[arg(long, conflicts_with = "analyze")]
    ast: bool,
    /// Run and commit, and add the measurements
    #[arg(long)]
    analyze: bool,
    #[command(flatten)]
    query: TableQuery,
}

#[derive(clap::Args)]
struct Common {
    /// A file with the text to run, or `-` for standard input
    #[arg(short, long)]
    file: Option<PathBuf>,
    /// How to print results
    #[arg(long, default_value = "pretty", value_parser = one_of(&OutputFormat::NAMED))]
    format: OutputFormat,
    /// Print what was read and written after the rows; `full` and `profile` add the measured plan
    #[arg(long, value_name = "LEVEL", default_value = "none")]
    stats: Stats,
    /// Write the statistics and the measured plan to this file, as JSON
    #[arg(long, value_name = "FILE")]
    diagnostics_file: Option<PathBuf>,
    /// Cancel an execution after this long, such as 30s; a bare number counts milliseconds
    #[arg(long, value_name = "TIME", value_parser = milliseconds_or_duration)]
    timeout: Option<Duration>,
    /// Run the query once for each key, in place of 's3://KEY': a path, a URL, a pattern or glue.db.table
    #[arg(long = "key", value_name = "KEY_OR_GLOB", conflicts_with = "input_file")]
    keys: Vec<String>,
    #[command(flatten)]
    parameters: ParameterFlags,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum QueryType {
    Data,
    Scan,
    Scheme,
    Generic,
}

#[derive(Clone, Copy, PartialEq, PartialOrd, ValueEnum)]
enum Stats {
    None,
    Basic,
    Full,
    Profile,
}

impl Script {
    pub fn run(self, database: &Database, legacy: bool) -> Result<(), Failure> {
        let mode = mode_of(self.explain, self.explain_ast, self.explain_analyze);
        self.common.run(database, self.script, QueryOptions { legacy, mode, ..QueryOptions::default() })
    }
}

impl TableQuery {
    pub fn run(mut self, database: &Database, mode: Mode) -> Result<(), Failure> {
        let access = match self.query_type {
            _ if !self.may_write => Access::ReadOnly,
            QueryType::Scan => Access::ReadOnly,
            QueryType::Scheme => Access::SchemaOnly,
            QueryType::Data | QueryType::Generic => Access::Any,
        };
        if self.basic_stats {
            self.common.stats = Stats::Basic;
        }
        let legacy = self.query_type != QueryType::Generic;
        self.common.run(database, self.query, QueryOptions { legacy, access, mode, timeout: None })
    }
}

impl Explain {
    pub fn run(self, database: &Database) -> Result<(), Failure> {
        self.query.run(database, mode_of(true, self.ast, self.analyze))
    }
}

fn mode_of(explain: bool, ast: bool, analyze: bool) -> Mode {
    let modes = [(analyze, Mode::Analyze), (ast, Mode::ExplainUnoptimized), (explain, Mode::Explain)];
    modes.into_iter().find(|(is_chosen, _)| *is_chosen).map_or(Mode::Run, |(_, mode)| mode)
}

impl Common {
    fn run(self, database: &Database, text: Option<String>, mut options: QueryOptions) -> Result<(), Failure> {
        let prints_plan = options.mode != Mode::Run;
        if (prints_plan || self.stats != Stats::None) && self.format == OutputFormat::Parquet {
            return Err(Failure::Misuse(
                "plans and statistics print as text, so they cannot go with --format parquet".into(),
            ));
        } else if (self.stats >= Stats::Full || self.diagnostics_file.is_some()) && !prints_plan {
            options.mode = Mode::Profile;
        }
        options.timeout = self.timeout.filter(|timeout| !timeout.is_zero());
        let parameters = self.parameters.options()?;
        let inputs = self.parameter_input()?;
        let text = self.file.as_deref().map_or(Ok(text.unwrap_or_default()), read_script)?;
        let (input, output) = (inputs.names().pop(), output(self.format)?);
        let query = Query { text, keys: self.keys, options, parameters, input, output };
        let Outcome::Executed(report) = database.run(&Command::Query(Box::new(query)), &mut Pipes::from(inputs))?
        else {
            return Err(unexpected());
        };
        if let Some(path) = &self.diagnostics_file {
            let written = std::fs::write(path, format!("{:#}\n", serde_json::json!(report)));
            written.map_err(|error| {
                Error::io(format!("the query ran, but {} cannot be written", path.display()), error)
            })?;
        }
        if prints_plan && self.format != OutputFormat::Pretty {
            print(&format!("{}\n", serde_json::json!({ "plan": report.plans })))?;
        } else if prints_plan {
            let title = if options.mode == Mode::ExplainUnoptimized { "Query AST" } else { "Query Plan" };
            print(&format!("{title}:\n{}", report::plans(&report)))?;
        }
        if self.stats != Stats::None {
            print(&report::statistics(&report, self.stats >= Stats::Full && !prints_plan))?;
        }
        Ok(())
    }

    /// What parameters may be read from. Naming it reads nothing.
    fn parameter_input(&self) -> Result<Inputs, Failure> {
        let is_stdin_taken = self.file.as_ref().is_some_and(|file| file == "-" || file == "/dev/stdin");
        match &self.parameters.input_file {
            Some(path) if path == "-" && is_stdin_taken => {
                Err(Failure::Misuse("the query and its parameters cannot both come from standard input".into()))
            }
            Some(path) if path.is_dir() => {
                Err(Failure::Misuse(format!("--input-file {} is a directory", path.display())))
            }
            None if is_stdin_taken || !self.keys.is_empty() || io::stdin().is_terminal() => Ok(Inputs::default()),
            path => Paths::from_iter(path.clone()).resolve(),
        }
    }
}

/// Standard output, as the destination of results.
pub fn output(format: OutputFormat) -> Result<Output, Failure> {
    let stdout = io::stdout();
    if format == OutputFormat::Parquet && stdout.is_terminal() {
        return Err(Failure::Misuse("Parquet is not for a terminal; redirect the output to a file".into()));
    }
    Ok(Output { format, terminal_width: width(), handle: Handle::of_descriptor(stdout.as_fd()) })
}

/// Of standard output, if that is a terminal that knows its size.
pub fn width() -> Option<usize> {
    rustix::termios::tcgetwinsize(io::stdout()).ok().map(|size| usize::from(size.ws_col)).filter(|&width| width > 0)
}

/// As `weir sql` does with no flags.
pub fn run_plainly(database: &Database, text: String) -> Result<(), Failure> {
    let query = Query { text, output: output(OutputFormat::Pretty)?, ..Query::default() };
    database.run(&Command::Query(Box::new(query)), &mut Pipes::default()).map(drop)
}

pub fn read_script(path: &Path) -> Result<String, Failure> {
    let read = |source: &mut dyn Read| {
        let mut bytes = Vec::new();
        if source.take(TEXT_BYTES as u64 + 1).read_to_end(&mut bytes)? > TEXT_BYTES {
            return Err(io::Error::other(format!("it is over the limit of {} MiB", TEXT_BYTES >> 20)));
        }
        String::from_utf8(bytes).map_err(io::Error::other)
    };
    let text = if path == "-" { read(&mut io::stdin()) } else { File::open(path).and_then(|mut own| read(&mut own)) };
    text.map_err(|error| Failure::Misuse(format!("cannot read the query from {}: {error}", path.display())))
}

/// Serves a command that reads these inputs and prints to standard output.
#[derive(Default)]
pub struct Pipes {
    inputs: Inputs,
    has_changes_to_make: bool,
}

impl From<Inputs> for Pipes {
    fn from(inputs: Inputs) -> Self {
        Self { inputs, has_changes_to_make: false }
    }
}

impl Caller for Pipes {
    fn write_output(&mut self, bytes: &[u8]) -> weir_types::Result<()> {
        if !write_stdout(bytes)? && !self.has_changes_to_make {
            std::process::exit(0);
        }
        Ok(())
    }

    fn keep_running(&mut self) {
        self.has_changes_to_make = true;
    }

    fn input(&mut self, index: usize) -> weir_types::Result<OpenInput> {
        self.inputs.opener(index)
    }
}
