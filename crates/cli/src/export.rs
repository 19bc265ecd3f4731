//! `export file`, and the progress that it shares with dumps.

use crate::args::one_of;
use crate::database::Database;
use crate::failure::{Failure, unexpected};
use crate::parameter_flags::named_value;
use crate::query::{Pipes, read_script};
use crate::read_flags::{binary_strings_parser, column_name};
use crate::streams::note;
use bytesize::ByteSize;
use indicatif::{HumanCount, ProgressBar, ProgressFinish, ProgressStyle};
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::time::Instant;
use weir_export::{Compression, ExportOptions, Format, Spelling, Target};
use weir_formats::{BinaryStrings, ParameterOptions};
use weir_server::client::Caller;
use weir_server::export_protocol::{ExportCommand, ExportOutcome, ExportSource, ExportSummary, FileExport};
use weir_server::local::Handle;
use weir_server::protocol::{Command, Outcome, Progress};

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Export {
    /// Write a table or a query as CSV, TSV, JSON lines or Parquet: all of it, or nothing
    #[command(after_help = "Examples:\n  weir export file csv -p trips --header -o trips.csv.gz\n  \
                            weir export file parquet -s 'select * from trips' --partition-by city -o lake")]
    File(Box<ExportFile>),
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("source").required(true))]
pub struct ExportFile {
    /// The format of the files
    #[arg(value_parser = one_of(&Format::NAMED))]
    format: Format,
    /// The same as --output
    #[arg(value_name = "OUTPUT", conflicts_with = "output")]
    target: Option<PathBuf>,
    /// The table
    #[arg(short, long, value_name = "TABLE", group = "source")]
    path: Option<String>,
    /// The query
    #[arg(short, long, visible_alias = "query", short_alias = 'q', value_name = "TEXT", group = "source")]
    #[arg(allow_hyphen_values = true)]
    script: Option<String>,
    /// A file with the query, or `-` for standard input
    #[arg(short, long, group = "source")]
    file: Option<PathBuf>,
    /// The value of a parameter of the query; may be repeated
    #[arg(long, value_name = "NAME=JSON", conflicts_with = "path")]
    param: Vec<String>,
    /// Only these columns of the table
    #[arg(long, value_name = "NAMES", value_delimiter = ',', value_parser = column_name, conflicts_with_all = ["script", "file"])]
    columns: Vec<String>,
    /// Write the table's rows in key order
    #[arg(long, conflicts_with_all = ["script", "file"])]
    ordered: bool,
    /// The file, or the directory of a set of files [default: standard output]
    #[arg(short, long, value_name = "PATH")]
    output: Option<PathBuf>,
    /// Replace the file, or the files of an earlier export in the directory
    #[arg(long)]
    overwrite: bool,
    /// Start another file before one grows past this size, such as 100MB
    #[arg(long, value_name = "SIZE")]
    max_file_size: Option<ByteSize>,
    /// Make a directory `column=value` for each value of these columns
    #[arg(long, value_name = "COLUMNS", value_delimiter = ',', value_parser = column_name)]
    partition_by: Vec<String>,
    /// Keep the values of those columns only in the names of the directories
    #[arg(long, requires = "partition_by")]
    omit_partition_columns: bool,
    /// How to compress [default: zstd for Parquet; for text, gzip if the path ends in .gz and zstd if in .zst]
    #[arg(long, value_name = "CODEC", value_parser = one_of(&Compression::NAMED))]
    compression: Option<Compression>,
    /// Start each CSV or TSV file with the names of the columns
    #[arg(long)]
    header: bool,
    /// What separates fields [default: a comma, or a tab for TSV]
    #[arg(long, visible_alias = "separator", value_name = "TEXT", allow_hyphen_values = true)]
    delimiter: Option<String>,
    /// What quotes fields; '' turns quoting off [default: "]
    #[arg(long, value_name = "CHARACTER")]
    quote: Option<String>,
    /// Write CSV or TSV for a spreadsheet: with a byte order mark, and with text that stays text
    #[arg(long)]
    excel: bool,
    /// The charset of the text, such as windows-1252 [default: UTF-8]
    #[arg(long, value_name = "NAME")]
    encoding: Option<String>,
    /// How text stands for the bytes of a String
    #[arg(long, value_name = "FORM", default_value = "unicode", value_parser = binary_strings_parser())]
    binary_strings: BinaryStrings,
}

impl Export {
    pub fn run(self, database: &Database) -> Result<(), Failure> {
        let Self::File(flags) = self;
        let path = flags.output.or(flags.target).filter(|path| path != "-" && path != "/dev/stdout");
        let is_on_terminal = path.is_none() && io::stdout().is_terminal();
        if is_on_terminal
            && (flags.format == Format::Parquet || flags.compression.is_some_and(|it| it != Compression::None))
        {
            return Err(Failure::Misuse("this output is not for a terminal; give --output, or redirect it".into()));
        }
        let source = match flags.path {
            Some(path) => ExportSource::Table { path, columns: flags.columns, ordered: flags.ordered },
            None => ExportSource::Query {
                text: flags.file.as_deref().map_or(Ok(flags.script.unwrap_or_default()), read_script)?,
                parameters: ParameterOptions {
                    values: flags.param.iter().map(|text| named_value(text)).collect::<Result<_, _>>()?,
                    ..ParameterOptions::default()
                },
            },
        };
        let options = ExportOptions {
            spelling: Spelling::Flags,
            target: path.map_or(Target::Stream, |path| Target::Path(path.into())),
            overwrite: flags.overwrite,
            format: flags.format,
            separator: flags.delimiter,
            quote: flags.quote,
            header: flags.header,
            excel: flags.excel,
            binary_strings: flags.binary_strings,
            compression: flags.compression,
            max_file_bytes: flags.max_file_size.map(|size| size.as_u64()),
            to_charset: flags.encoding,
            ..ExportOptions::default()
        };
        let (partition_by, omit_partition_columns) = (flags.partition_by, flags.omit_partition_columns);
        let export = Box::new(FileExport { source, options, partition_by, omit_partition_columns });
        let command = ExportCommand::File { export, output: Handle::of_descriptor(io::stdout().as_fd()) };
        if let (ExportOutcome::Exported(summary), elapsed) = run_metered(database, command, !is_on_terminal)? {
            let ExportSummary { rows, bytes, files } = summary;
            let files = if files > 1 { format!(" in {files} files") } else { String::new() };
            note(&format!("{elapsed} Rows: {rows}. Output: {}{files}.", ByteSize(bytes).display().si()));
        }
        Ok(())
    }
}

/// Gives the outcome, and a sentence on the time that it took. Progress is drawn only on a terminal.
pub fn run_metered(
    database: &Database,
    command: ExportCommand,
    shows_progress: bool,
) -> Result<(ExportOutcome, String), Failure> {
    let style = ProgressStyle::with_template("{spinner} {msg}, {decimal_bytes} at {decimal_bytes_per_sec}, {elapsed}");
    let bar = if shows_progress { ProgressBar::no_length() } else { ProgressBar::hidden() };
    let bar = bar.with_style(style.expect("the template is valid")).with_finish(ProgressFinish::AndClear);
    let started = Instant::now();
    let Outcome::Export(outcome) = database.run(&Command::Export(Box::new(command)), &mut Meter(bar))? else {
        return Err(unexpected());
    };
    Ok((outcome, format!("Elapsed: {:.3} s.", started.elapsed().as_secs_f64())))
}

struct Meter(ProgressBar);

impl Caller for Meter {
    fn write_output(&mut self, bytes: &[u8]) -> weir_types::Result<()> {
        Pipes::default().write_output(bytes)
    }

    fn progress(&mut self, progress: Progress) {
        self.0.set_message(format!("{} rows", HumanCount(progress.rows)));
        self.0.set_position(progress.bytes);
    }
}
