//! `topic` and `transfer`.

pub mod describe;
mod follow;
mod mark;
mod read;
mod rotated;
mod settings;
mod tail;
mod write;

use crate::args::{Global, milliseconds_or_duration};
use crate::database::Database;
use crate::failure::Failure;
use crate::scheme::{Format, described};
use crate::streams::print;
use clap::Subcommand;
use settings::{ConsumerFlags, TopicFlags};
use std::time::{Duration, SystemTime};
use weir_server::protocol::{Command, PathDescription, Seek, TopicCommand};
use weir_types::error;
use weir_types::text::{MICROS_PER_SECOND, parse_moment};
use weir_types::topic::TopicChange;

/// The statement's default is a day; the command's is YDB's.
const DEFAULT_RETENTION: Duration = Duration::from_secs(18 * 3600);

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Topic {
    /// Create a topic
    #[command(after_help = "Example:\n  weir topic create clicks --partitions-count 4 --retention-period 7d")]
    Create {
        /// The topic
        path: String,
        #[command(flatten)]
        flags: TopicFlags,
    },
    /// Change a topic's settings
    #[command(after_help = "Example:\n  weir topic alter clicks --retention-storage-mb 500")]
    Alter {
        /// The topic
        path: String,
        #[command(flatten)]
        flags: TopicFlags,
    },
    /// Drop a topic, with its messages and consumers
    #[command(after_help = "Example:\n  weir topic drop clicks")]
    Drop {
        /// The topic
        path: String,
    },
    /// Add, drop, describe or rewind a consumer
    #[command(subcommand)]
    Consumer(Consumer),
    /// Write standard input or a file, as one message or as one a line
    #[command(after_help = "Examples:\n  weir topic write clicks --format newline-delimited < clicks.jsonl\n  \
        weir topic write web --follow /var/log/nginx/access.log")]
    Write(write::Write),
    /// Print messages, and commit those that were written out
    #[command(after_help = "Example:\n  weir topic read clicks -c billing --format newline-delimited --wait")]
    Read(read::Read),
}

#[derive(clap::Args)]
pub struct Named {
    /// The topic
    path: String,
    /// The consumer
    #[arg(short, long, visible_alias = "consumer-name", value_name = "NAME")]
    consumer: String,
}

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Consumer {
    /// Add a consumer, which starts at the oldest message
    #[command(after_help = "Example:\n  weir topic consumer add clicks --consumer billing --important true")]
    Add {
        #[command(flatten)]
        named: Named,
        #[command(flatten)]
        flags: ConsumerFlags,
    },
    /// Drop a consumer and its offsets
    #[command(after_help = "Example:\n  weir topic consumer drop clicks --consumer billing")]
    Drop(Named),
    /// Show a consumer's settings and offsets
    #[command(after_help = "Example:\n  weir topic consumer describe clicks --consumer billing --partition-stats")]
    Describe {
        #[command(flatten)]
        named: Named,
        /// Add each partition's offsets and lag
        #[arg(long)]
        partition_stats: bool,
        /// `json` always has the statistics
        #[arg(long, default_value = "pretty")]
        format: Format,
    },
    /// Move a consumer
    #[command(subcommand)]
    Offset(Offset),
}

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Offset {
    /// Set the offset that a consumer reads next, forwards or back
    #[command(
        after_help = "Examples:\n  weir topic consumer offset commit clicks --consumer billing --partition 0 --offset 120\n  \
        weir topic consumer offset commit clicks --consumer billing --timestamp 2031-05-06T07:00:00Z"
    )]
    Commit {
        #[command(flatten)]
        named: Named,
        /// The partition [default with --timestamp: all]
        #[arg(long, value_name = "N")]
        partition: Option<u32>,
        /// The offset of the next message to read
        #[arg(long, value_name = "N", requires = "partition", required_unless_present = "timestamp")]
        offset: Option<u64>,
        /// The first message written at this time or later: Unix seconds, an ISO time, or `now`
        #[arg(long, value_name = "TIME", value_parser = moment_micros, conflicts_with = "offset")]
        timestamp: Option<i64>,
    },
}

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Transfer {
    /// Wait until a transfer has taken every message that is in its topic now; fail if it is stopped or paused
    #[command(after_help = "Example:\n  weir transfer wait clicks_to_rows --timeout 1m")]
    Wait {
        /// The transfer
        path: String,
        /// Give up after this long, such as 30s
        #[arg(long, value_name = "TIME", value_parser = milliseconds_or_duration)]
        timeout: Option<Duration>,
    },
}

impl Topic {
    pub fn run(self, database: &Database, global: &Global) -> Result<(), Failure> {
        let command = match self {
            Self::Write(write) => return write.run(database),
            Self::Read(read) => return read.run(database, global),
            Self::Drop { path } => TopicCommand::Drop { path },
            Self::Create { path, flags } => {
                let mut changes = flags.changes()?;
                changes.insert(0, TopicChange::RetentionPeriod(Some(DEFAULT_RETENTION)));
                TopicCommand::Create { path, changes }
            }
            Self::Alter { path, flags } => TopicCommand::Alter { path, changes: flags.changes()? },
            Self::Consumer(Consumer::Add { named: Named { path, consumer }, flags }) => {
                TopicCommand::Alter { path, changes: vec![TopicChange::AddConsumer(consumer, flags.changes()?)] }
            }
            Self::Consumer(Consumer::Drop(Named { path, consumer })) => {
                TopicCommand::Alter { path, changes: vec![TopicChange::DropConsumer(consumer)] }
            }
            Self::Consumer(Consumer::Offset(Offset::Commit {
                named: Named { path, consumer },
                partition,
                offset,
                timestamp,
            })) => {
                let to = offset.map(Seek::Offset).or(timestamp.map(Seek::Time)).expect("clap requires one");
                TopicCommand::Seek { path, consumer, partition, to }
            }
            Self::Consumer(Consumer::Describe { named, partition_stats, format }) => {
                return named.describe(database, partition_stats, format);
            }
        };
        database.run(&Command::Topic(command), &mut ()).map(drop)
    }
}

impl Named {
    fn describe(&self, database: &Database, with_statistics: bool, format: Format) -> Result<(), Failure> {
        let Self { path, consumer: name } = self;
        let PathDescription::Topic(topic) = described(database, path)? else {
            return Err(error!(Scheme, "`{path}` is not a topic").into());
        };
        let consumer = topic.consumers.iter().find(|consumer| consumer.name == *name);
        let hint = || weir_yql::suggestion(name, topic.consumers.iter().map(|consumer| &consumer.name));
        let consumer = consumer.ok_or_else(|| error!(Scheme, "topic `{path}` has no consumer `{name}`{}", hint()))?;
        print(&match format {
            Format::Pretty => describe::consumer_text(&topic, consumer, with_statistics) + "\n",
            Format::Json => format!("{}\n", describe::consumer_json(consumer)),
        })
    }
}

impl Transfer {
    pub fn run(self, database: &Database) -> Result<(), Failure> {
        let Self::Wait { path, timeout } = self;
        database.run(&Command::Topic(TopicCommand::WaitForTransfer { path, timeout }), &mut ()).map(drop)
    }
}

/// Unix seconds, an ISO time, or `now`.
fn moment_micros(text: &str) -> Result<i64, String> {
    let micros = match text.parse::<u32>() {
        Ok(seconds) => Some(i64::from(seconds) * MICROS_PER_SECOND),
        Err(_) if text == "now" => SystemTime::UNIX_EPOCH.elapsed().ok().map(|time| time.as_micros() as i64),
        Err(_) => parse_moment(text.as_bytes()).and_then(|moment| moment.micros().ok()),
    };
    let in_range = micros.filter(|micros| *micros / MICROS_PER_SECOND <= u32::MAX.into());
    in_range.ok_or_else(|| "give Unix seconds, a time before 2106 such as 2031-05-06T07:08:09Z, or `now`".into())
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Transform {
    None,
    Base64,
}
