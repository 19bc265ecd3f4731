//! `tools dump` and `tools restore`.

use crate::database::Database;
use crate::export::run_metered;
use crate::failure::Failure;
use crate::streams::note;
use bytesize::ByteSize;
use clap::ArgAction;
use clap::builder::BoolishValueParser;
use std::path::PathBuf;
use std::time::SystemTime;
use weir_server::export_protocol::{DumpOptions, DumpSummary, ExportCommand, ExportOutcome, RestoreOptions};

#[derive(clap::Args)]
pub struct Dump {
    /// The directory of the database to dump, or one table, view or topic
    #[arg(short, long, default_value = ".")]
    path: String,
    /// A new or empty directory [default: backup_ and the time]
    #[arg(short, long, value_name = "DIR")]
    output: Option<PathBuf>,
    /// Leave out the paths that this regular expression finds a match in; may be repeated
    #[arg(long, value_name = "PATTERN")]
    exclude: Vec<String>,
    /// Leave out rows, messages, offsets and counters
    #[arg(long)]
    scheme_only: bool,
    /// Write each table's rows in key order
    #[arg(long, conflicts_with = "scheme_only")]
    ordered: bool,
    /// Add users and groups, with the hashes of their passwords
    #[arg(long)]
    with_users: bool,
    /// A dump is always one snapshot of the database, which satisfies both
    #[arg(long, value_name = "LEVEL", value_parser = ["database", "table"])]
    consistency_level: Option<String>,
    /// A dump never copies a table
    #[arg(long, hide = true)]
    avoid_copy: bool,
    /// Weir has no pools
    #[arg(long, hide = true)]
    preserve_pool_kinds: bool,
    #[arg(long, hide = true)]
    save_partial_result: bool,
}

#[derive(clap::Args)]
pub struct Restore {
    /// The directory of the database to restore into; `.` is its root
    #[arg(short, long)]
    path: String,
    /// The dump's directory
    #[arg(short, long, value_name = "DIR")]
    input: PathBuf,
    /// With 0, leave out rows, messages, offsets and counters
    #[arg(long, value_name = "0|1", default_value = "1", action = ArgAction::Set, value_parser = BoolishValueParser::new())]
    restore_data: bool,
    /// With 0, leave out secondary indexes
    #[arg(long, value_name = "0|1", default_value = "1", action = ArgAction::Set, value_parser = BoolishValueParser::new())]
    restore_indexes: bool,
    /// Whether to restore owners and permissions
    #[arg(long, value_name = "BOOL", default_value = "true", action = ArgAction::Set, value_parser = BoolishValueParser::new())]
    restore_acl: bool,
    /// Create the dump's users and groups, where they are missing
    #[arg(long)]
    with_users: bool,
    /// Check every file of the dump, and that it fits the database, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Drop whatever has the path of something in the dump, in the same commit
    #[arg(long)]
    replace: bool,
    /// Fail unless everything in the dump has a counterpart in the database
    #[arg(long)]
    verify_existence: bool,
    #[arg(long, hide = true)]
    save_partial_result: bool,
    #[command(flatten)]
    _requests: RequestFlags,
}

// These shape the requests of YDB's restore. Weir sends none, so the manual says that they have no meaning.
#[derive(clap::Args)]
struct RequestFlags {
    #[arg(long, hide = true)]
    import_data: bool,
    #[arg(long, hide = true)]
    retries: Option<u64>,
    #[arg(long, hide = true)]
    rps: Option<u64>,
    #[arg(long, hide = true)]
    bandwidth: Option<ByteSize>,
    #[arg(long, hide = true)]
    in_flight: Option<u64>,
    #[arg(long, hide = true)]
    upload_batch_rows: Option<ByteSize>,
    #[arg(long, hide = true)]
    upload_batch_bytes: Option<ByteSize>,
    #[arg(long, hide = true)]
    upload_batch_rus: Option<u64>,
}

impl Dump {
    pub fn run(self, database: &Database) -> Result<(), Failure> {
        refuse_partial_result(self.save_partial_result)?;
        let now = humantime::format_rfc3339_seconds(SystemTime::now()).to_string().replace(['-', ':', 'Z'], "");
        let directory = self.output.unwrap_or_else(|| format!("backup_{now}").into());
        let done = format!("Dumped into {}", directory.display());
        let options = DumpOptions {
            path: self.path,
            exclude: self.exclude,
            with_data: !self.scheme_only,
            ordered: self.ordered,
            with_users: self.with_users,
        };
        run(database, ExportCommand::Dump { options, directory: directory.into() }, &done)
    }
}

impl Restore {
    pub fn run(self, database: &Database) -> Result<(), Failure> {
        refuse_partial_result(self.save_partial_result)?;
        let options = RestoreOptions {
            path: self.path,
            with_data: self.restore_data,
            with_indexes: self.restore_indexes,
            dry_run: self.dry_run,
            replace: self.replace,
            verify_existence: self.verify_existence,
            with_permissions: self.restore_acl,
            with_users: self.with_users,
        };
        let done = if self.dry_run { "Would restore" } else { "Restored" };
        run(database, ExportCommand::Restore { options, directory: self.input.into() }, done)
    }
}

fn refuse_partial_result(is_asked: bool) -> Result<(), Failure> {
    let message = "--save-partial-result is not supported: a dump or a restore is whole, or leaves nothing";
    if is_asked { Err(Failure::Misuse(message.into())) } else { Ok(()) }
}

fn run(database: &Database, command: ExportCommand, done: &str) -> Result<(), Failure> {
    if let (ExportOutcome::Copied(summary), elapsed) = run_metered(database, command, true)? {
        report(summary, &format!("{elapsed} {done}"));
    }
    Ok(())
}

pub fn report(DumpSummary { objects, rows, messages, bytes, notes }: DumpSummary, done: &str) {
    notes.iter().for_each(|line| note(line));
    let size = ByteSize(bytes).display().si();
    note(&format!("{done}. Objects: {objects}. Rows: {rows}. Messages: {messages}. Data: {size}."));
}
