//! `topic read`.

use super::{Transform, moment_micros};
use crate::args::{Global, one_of};
use crate::database::Database;
use crate::failure::Failure;
use crate::query::output;
use crate::streams::{note, write_stdout};
use itertools::Itertools;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::time::Duration;
use weir_formats::OutputFormat;
use weir_server::client::Caller;
use weir_server::protocol::{Command, Layout, Outcome, Output, ReadEnd, ReadNotice, TopicCommand, TopicRead};
use weir_types::Error;
use weir_types::topic::MessageField;

/// The most that a format which does not stream may be asked for.
const MAX_GATHERED: u64 = 500;
const DEFAULT_IDLE_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq)]
enum Format {
    SingleMessage,
    Lines,
    Concatenated,
    Rows(OutputFormat),
}

const FORMATS: [(&str, Format); 8] = [
    ("single-message", Format::SingleMessage),
    ("newline-delimited", Format::Lines),
    ("concatenated", Format::Concatenated),
    ("pretty", Format::Rows(OutputFormat::Pretty)),
    ("json-unicode", Format::Rows(OutputFormat::JsonUnicode)),
    ("json-base64", Format::Rows(OutputFormat::JsonBase64)),
    ("csv", Format::Rows(OutputFormat::Csv)),
    ("tsv", Format::Rows(OutputFormat::Tsv)),
];

const FIELDS: [(&str, MessageField); 8] = [
    ("body", MessageField::Data),
    ("write_time", MessageField::WriteTimestamp),
    ("create_time", MessageField::CreateTimestamp),
    ("message_group_id", MessageField::MessageGroupId),
    ("partition_id", MessageField::Partition),
    ("offset", MessageField::Offset),
    ("seq_no", MessageField::SeqNo),
    ("message_meta", MessageField::Attributes),
];

#[derive(clap::Args)]
pub struct Read {
    /// The topic
    path: String,
    /// Start at this consumer's offsets. Readers that commit share its partitions
    #[arg(
        short,
        long,
        visible_alias = "consumer-name",
        value_name = "NAME",
        required_unless_present = "partition_ids"
    )]
    consumer: Option<String>,
    /// Only these partitions; without a consumer, from their oldest messages
    #[arg(long, value_name = "IDS", value_delimiter = ',')]
    partition_ids: Vec<u32>,
    /// The first three print bodies, and the others a row for each message
    #[arg(long, default_value = "single-message", value_parser = one_of(&FORMATS))]
    format: Format,
    /// Stop after this many messages; 0 waits for ever [default: 1 for single-message, 10 for pretty, else none]
    #[arg(long, value_name = "N")]
    limit: Option<u64>,
    /// `false` leaves the consumer where it is [default: true]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true")]
    #[arg(value_parser = clap::builder::BoolishValueParser::new())]
    commit: Option<bool>,
    /// Wait for more messages until Ctrl+C or --limit; single-message and pretty wait for a first one
    #[arg(short, long)]
    wait: bool,
    /// Exit after so long a silence, unless waiting for more [default: 1s]
    #[arg(long, value_name = "TIME", value_parser = seconds_or_duration)]
    idle_timeout: Option<Duration>,
    /// Exit after the last message that is there now
    #[arg(long, conflicts_with_all = ["wait", "idle_timeout"])]
    to_end: bool,
    /// Start at the first message written at this time or later: Unix seconds, an ISO time, or `now`
    #[arg(long, value_name = "TIME", value_parser = moment_micros)]
    timestamp: Option<i64>,
    /// Start at this offset of the one partition in --partition-ids
    #[arg(long, value_name = "N")]
    start_offset: Option<u64>,
    /// `base64` encodes each body
    #[arg(long, default_value = "none")]
    transform: Transform,
    /// Write to this file instead of standard output
    #[arg(short, long)]
    file: Option<PathBuf>,
    /// The columns of a row: body, write_time, create_time, message_group_id, partition_id, offset, seq_no, message_meta
    #[arg(long, visible_alias = "with-metadata-fields", value_name = "NAMES", value_delimiter = ',')]
    metadata_fields: Vec<String>,
}

impl Read {
    pub fn run(self, database: &Database, global: &Global) -> Result<(), Failure> {
        let (options, layout) = (self.options()?, self.layout()?);
        let format = if let Format::Rows(format) = self.format { format } else { OutputFormat::default() };
        let path = self.file.clone().filter(|path| path != "-");
        let output = if path.is_some() { Output { format, ..Output::default() } } else { output(format)? };
        let mut printer = Printer { path, file: None, starts: Vec::new(), reader_left: false };
        let command = TopicCommand::Read { options, layout, is_base64: self.transform == Transform::Base64, output };
        let outcome = database.run(&Command::Topic(command), &mut printer);
        let reader_left = printer.reader_left || matches!(outcome, Ok(Outcome::ReaderLeft));
        if (reader_left || outcome.is_err()) && !printer.starts.is_empty() {
            let cause = if reader_left { "The output was closed" } else { "The read broke off" };
            let commands = printer.starts.iter().map(|start| self.rewind_command(global, *start)).join("\n");
            note(&format!("{cause}, and what had been written to it is committed. To read that again:\n{commands}"));
        }
        if reader_left { Ok(()) } else { outcome.and_then(|_| Ok(printer.write_output(&[])?)) }
    }

    fn options(&self) -> Result<TopicRead, Failure> {
        let misuse = |message: &str| Err(Failure::Misuse(message.into()));
        let gathered = match self.format {
            Format::SingleMessage => Some(self.limit.unwrap_or(1)),
            Format::Rows(OutputFormat::Pretty) => Some(self.limit.unwrap_or(10)),
            _ => None,
        };
        if gathered.is_some_and(|limit| !(1..=MAX_GATHERED).contains(&limit)) {
            return misuse(&format!(
                "--limit must be from 1 to {MAX_GATHERED} in this format; newline-delimited has no bound"
            ));
        } else if self.start_offset.is_some() && self.partition_ids.len() != 1 {
            return misuse("--start-offset needs exactly one partition in --partition-ids");
        } else if self.commit == Some(true) && self.consumer.is_none() {
            return misuse("--commit true needs a --consumer");
        }
        let silence = self.idle_timeout.unwrap_or(DEFAULT_IDLE_TIMEOUT);
        let end = match (self.wait || self.limit == Some(0), gathered) {
            _ if self.to_end => ReadEnd::PresentEnd,
            (false, _) => ReadEnd::Silence(silence),
            (true, Some(_)) => ReadEnd::SilenceAfterFirst(silence),
            (true, None) => ReadEnd::Never,
        };
        Ok(TopicRead {
            topic: self.path.clone(),
            consumer: self.consumer.clone(),
            commits: self.consumer.is_some() && self.commit != Some(false),
            partitions: self.partition_ids.clone(),
            from_time: self.timestamp,
            from_offset: self.start_offset,
            limit: gathered.or(self.limit).filter(|&limit| limit > 0),
            end,
            at_once: self.format == Format::Rows(OutputFormat::Pretty),
        })
    }

    fn layout(&self) -> Result<Layout, Failure> {
        let field = |name: &String| {
            // A write has no metadata apart from its messages'.
            let own = if name == "meta" { "message_meta" } else { name };
            let known = FIELDS.iter().find(|(known, _)| *known == own).map(|(_, field)| (name.clone(), *field));
            let names = FIELDS.iter().map(|(name, _)| name).join(", ");
            known.ok_or_else(|| Failure::Misuse(format!("--metadata-fields has no `{name}`; there are {names}")))
        };
        Ok(match (self.format, self.metadata_fields.is_empty()) {
            (Format::Rows(_), true) => Layout::Rows(FIELDS.map(|(name, field)| (name.into(), field)).into()),
            (Format::Rows(_), false) => Layout::Rows(self.metadata_fields.iter().unique().map(field).try_collect()?),
            (_, false) => {
                return Err(Failure::Misuse("--metadata-fields needs a --format with rows, such as pretty".into()));
            }
            (Format::Lines, _) => Layout::Lines,
            _ => Layout::Concatenated,
        })
    }

    fn rewind_command(&self, global: &Global, (partition, offset): (u32, u64)) -> String {
        let quoted = |text: &str| shlex::try_quote(text).unwrap_or_default().into_owned();
        let words = std::env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned());
        // The flags that choose a server stand before the command, and name any secret by its file.
        let before = words.tuple_windows().take_while(|(word, next)| (&**word, &**next) != ("topic", "read"));
        let mut flags = before.map(|(word, _)| word).collect_vec();
        let is_unusual = |given: &&PathBuf| std::env::var_os("WEIR_DATA").is_none_or(|usual| usual != **given);
        if !flags.iter().any(|word| word.starts_with("--data=") || word == "--data") {
            flags.extend(global.data.iter().filter(is_unusual).map(|path| format!("--data={}", path.display())));
        }
        let flags = flags.iter().map(|word| format!(" {}", quoted(word))).join("");
        let (path, consumer) = (quoted(&self.path), quoted(self.consumer.as_deref().unwrap_or_default()));
        format!(
            "  weir{flags} topic consumer offset commit {path} --consumer {consumer} --partition {partition} --offset {offset}"
        )
    }
}

struct Printer {
    /// It is created at the first output, so that a read that is refused leaves it as it was.
    path: Option<PathBuf>,
    file: Option<File>,
    /// The partitions that this read commits in, and their offsets before it.
    starts: Vec<(u32, u64)>,
    reader_left: bool,
}

impl Caller for Printer {
    fn write_output(&mut self, bytes: &[u8]) -> weir_types::Result<()> {
        let Some(path) = &self.path else {
            self.reader_left = !write_stdout(bytes)?;
            return if self.reader_left { Err(Error::cancelled()) } else { Ok(()) };
        };
        let file = self.file.take().map_or_else(|| create_durably(path), Ok);
        let written = file.and_then(|file| self.file.insert(file).write_all(bytes));
        written.map_err(|error| Error::io(format!("cannot write to {}", path.display()), error))
    }

    /// A commit outlives a power cut, so the messages in a file must too.
    fn about_to_commit(&mut self) -> weir_types::Result<()> {
        let stdout = io::stdout();
        let output = self.file.as_ref().map_or(stdout.as_fd(), File::as_fd);
        let synced = output.try_clone_to_owned().map(File::from).and_then(|file| sync_if_regular(&file));
        synced.map_err(|error| Error::io("cannot sync the output", error))
    }

    fn read_notice(&mut self, notice: ReadNotice) {
        match notice {
            ReadNotice::Started { partition, offset } => self.starts.push((partition, offset)),
            ReadNotice::Expired { partition, messages } => {
                note(&format!("Warning: {messages} messages of partition {partition} expired before they were read"));
            }
        }
    }
}

fn create_durably(path: &Path) -> io::Result<File> {
    let file = File::create(path)?;
    if file.metadata()?.is_file() {
        path.canonicalize()?.parent().map_or(Ok(()), |directory| File::open(directory)?.sync_all())?;
    }
    Ok(file)
}

fn sync_if_regular(file: &File) -> io::Result<()> {
    if file.metadata()?.is_file() { file.sync_data() } else { Ok(()) }
}

fn seconds_or_duration(text: &str) -> Result<Duration, humantime::DurationError> {
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    seconds.map_or_else(|| humantime::parse_duration(text), Ok)
}
