//! `scheme ls`, `describe`, `mkdir` and `rmdir`.

mod render;

use crate::access::Permissions;
use crate::database::Database;
use crate::failure::{Failure, unexpected};
use crate::prompt::confirm;
use crate::streams::{note, print};
use clap::{Subcommand, ValueEnum};
use itertools::Itertools;
use render::{entries_table, type_name};
use weir_server::protocol::{Command, Entry, EntryKind, Outcome, PathDescription, TopicCommand};

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Scheme {
    /// List a directory
    #[command(after_help = "Example:\n  weir scheme ls -lR")]
    Ls(List),
    /// Show a table's columns, key, indexes and settings, or a view, topic or transfer
    #[command(after_help = "Example:\n  weir scheme describe trips --stats")]
    Describe(Describe),
    /// Create a directory and its parents
    #[command(after_help = "Example:\n  weir scheme mkdir sales/2031")]
    Mkdir {
        /// The directory
        path: String,
    },
    /// Remove a directory
    #[command(after_help = "Example:\n  weir scheme rmdir -rf sales")]
    Rmdir(Remove),
    /// Show and change who may do what on a path
    #[command(subcommand)]
    Permissions(Permissions),
}

#[derive(clap::Args)]
pub struct Remove {
    /// The directory
    path: String,
    /// Remove all that it holds too, after asking once
    #[arg(short, long)]
    recursive: bool,
    /// Never ask
    #[arg(short, long, group = "asking")]
    force: bool,
    /// Ask before each removal
    #[arg(short = 'i', group = "asking")]
    ask_always: bool,
    /// Ask once
    #[arg(short = 'I', group = "asking")]
    ask_once: bool,
}

#[derive(clap::Args)]
pub struct List {
    /// The directory
    #[arg(default_value = weir_types::DATABASE)]
    path: String,
    /// One name a line, as when the output is not a terminal
    #[arg(short = '1')]
    one_a_line: bool,
    /// Add each entry's type, owner, size and time of creation
    #[arg(short)]
    long: bool,
    /// List subdirectories too
    #[arg(short = 'R')]
    recursive: bool,
    /// How to print the list
    #[arg(long, default_value = "pretty")]
    format: Format,
}

#[derive(clap::Args)]
pub struct Describe {
    /// A table, view, topic, transfer or directory
    path: String,
    /// Add the numbers of rows, bytes and partitions
    #[arg(long)]
    stats: bool,
    /// Add each partition's first key, rows and bytes
    #[arg(long, visible_alias = "partition-boundaries")]
    partition_stats: bool,
    /// Add the owner, and who may do what
    #[arg(long)]
    permissions: bool,
    /// `json` always has the statistics
    #[arg(long, default_value = "pretty")]
    format: Format,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Format {
    Pretty,
    #[value(alias = "json-unicode")]
    Json,
}

impl Scheme {
    pub fn run(self, database: &Database, assume_yes: bool) -> Result<(), Failure> {
        let text = match self {
            Self::Ls(list) => list.render(&listed(database, &list.path, list.recursive)?),
            Self::Describe(describe) => describe.text(database)?,
            Self::Permissions(permissions) => return permissions.run(database),
            Self::Rmdir(remove) => return remove.run(database, assume_yes),
            Self::Mkdir { path } => {
                if let Outcome::Unchanged = database.run(&Command::MakeDirectory { path: path.clone() }, &mut ())? {
                    note(&format!("Warning: directory `{path}` already exists"));
                }
                return Ok(());
            }
        };
        print(&if text.is_empty() { text } else { text + "\n" })
    }
}

fn listed(database: &Database, path: &str, recursive: bool) -> Result<Vec<Entry>, Failure> {
    match database.run(&Command::List { path: path.into(), recursive }, &mut ())? {
        Outcome::Listed(entries) => Ok(entries),
        _ => Err(unexpected()),
    }
}

pub fn described(database: &Database, path: &str) -> Result<PathDescription, Failure> {
    match database.run(&Command::Describe { path: path.into() }, &mut ())? {
        Outcome::Described(description) => Ok(*description),
        _ => Err(unexpected()),
    }
}

/// All but the directories, at any depth.
pub fn overview(database: &Database, path: &str) -> Result<String, Failure> {
    let mut entries = listed(database, path, true)?;
    entries.retain(|entry| !matches!(entry.kind, EntryKind::Directory));
    Ok(if entries.is_empty() { "There are no tables yet.".into() } else { entries_table(&entries) })
}

pub fn summary(database: &Database, path: String) -> Result<String, Failure> {
    Describe { path, stats: true, partition_stats: false, permissions: false, format: Format::Pretty }.text(database)
}

impl Remove {
    fn run(self, database: &Database, assume_yes: bool) -> Result<(), Failure> {
        let Self { path, recursive, force, ask_always, ask_once } = self;
        let asks = !force && !assume_yes && (recursive || ask_always || ask_once);
        // What is no directory is refused without a question.
        if asks && let PathDescription::Directory { .. } = described(database, &path)? {
            if ask_always && recursive {
                return remove_asking(database, Entry { path, kind: EntryKind::Directory, owner: None }).map(drop);
            }
            let contents = if recursive { " and all that it holds" } else { "" };
            if !confirm(&format!("Remove directory `{path}`{contents}?"))? {
                return Ok(());
            }
        }
        database.run(&Command::RemoveDirectory { path, recursive }, &mut ()).map(drop)
    }
}

/// Whether it is gone. A directory is asked about last, and only if nothing in it was kept.
fn remove_asking(database: &Database, entry: Entry) -> Result<bool, Failure> {
    let (path, mut is_empty) = (entry.path.clone(), true);
    let command = match entry.kind {
        EntryKind::Table { .. } => Command::DropTable { path },
        EntryKind::View { .. } => Command::DropView { path },
        EntryKind::Topic { .. } => Command::Topic(TopicCommand::Drop { path }),
        EntryKind::Transfer { .. } => Command::Topic(TopicCommand::DropTransfer { path }),
        EntryKind::Directory => {
            // A topic cannot go while a transfer reads it.
            let transfers_first = |child: &Entry| !matches!(child.kind, EntryKind::Transfer { .. });
            for child in listed(database, &path, false)?.into_iter().sorted_by_key(transfers_first) {
                is_empty &= remove_asking(
                    database,
                    Entry { path: format!("{}/{}", path.trim_end_matches('/'), child.path), ..child },
                )?;
            }
            Command::RemoveDirectory { path, recursive: false }
        }
    };
    let is_wanted = is_empty && confirm(&format!("Remove {} `{}`?", type_name(&entry), entry.path))?;
    is_wanted.then(|| database.run(&command, &mut ())).transpose().map(|removed| removed.is_some())
}
