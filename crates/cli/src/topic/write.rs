//! `topic write`.

use super::{Transform, follow};
use crate::database::Database;
use crate::failure::Failure;
use crate::inputs::Paths;
use crate::query::Pipes;
use crate::streams::note;
use std::io::IsTerminal;
use std::path::PathBuf;
use weir_server::protocol::{Command, Outcome, TopicCommand, TopicWrite};
use weir_types::topic::Codec;

#[derive(clap::Args)]
pub struct Write {
    /// The topic
    path: String,
    /// Read this instead of standard input
    #[arg(short, long)]
    file: Option<PathBuf>,
    /// Write this file's lines as they come, through rotations, going on from where the last run stopped
    #[arg(long, value_name = "FILE", conflicts_with_all = ["file", "delimiter", "seq_no"])]
    follow: Option<PathBuf>,
    /// With --follow, exit at the end of the file
    #[arg(long, requires = "follow")]
    to_end: bool,
    /// [default: single-message]
    #[arg(long)]
    format: Option<Framing>,
    /// The byte that ends each message, such as `;`, `\t` or `\0`
    #[arg(short, long, value_name = "BYTE", value_parser = one_byte)]
    delimiter: Option<u8>,
    /// `base64` decodes each message
    #[arg(long, default_value = "none")]
    transform: Transform,
    /// How to compress the stored messages: raw, gzip or zstd
    #[arg(long, default_value = "raw")]
    codec: Codec,
    /// The producer's name. Its messages stay in one partition, in order [default: a random one]
    #[arg(long, visible_alias = "producer-id", value_name = "ID", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    message_group_id: Option<String>,
    /// Number the messages from N, and drop those that the producer has written already
    #[arg(long, value_name = "N", requires = "message_group_id", value_parser = clap::value_parser!(u64).range(1..=i64::MAX as u64))]
    seq_no: Option<u64>,
    /// Write every message to this partition
    #[arg(long, value_name = "N")]
    partition_id: Option<u32>,
    /// An attribute of every message; `__key` is its key
    #[arg(long, visible_alias = "message-meta", value_name = "NAME=VALUE", value_parser = attribute)]
    metadata: Vec<(String, String)>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Framing {
    /// All of the input, with any line break at its end
    SingleMessage,
    /// Each line
    NewlineDelimited,
}

impl Write {
    pub fn run(self, database: &Database) -> Result<(), Failure> {
        let delimiter = match (self.format, self.delimiter, &self.follow) {
            (Some(Framing::NewlineDelimited), Some(_), _) => {
                return Err(Failure::Misuse("--delimiter cannot go with --format newline-delimited".into()));
            }
            (Some(Framing::SingleMessage), _, Some(_)) => {
                return Err(Failure::Misuse(
                    "--follow writes lines, so it cannot go with --format single-message".into(),
                ));
            }
            (Some(Framing::NewlineDelimited), ..) | (.., Some(_)) => Some(b'\n'),
            (_, delimiter, _) => delimiter,
        };
        let options = TopicWrite {
            topic: self.path,
            producer: self.message_group_id,
            partition: self.partition_id,
            first_seq_no: self.seq_no,
            delimiter,
            is_base64: self.transform == Transform::Base64,
            codec: self.codec,
            attributes: self.metadata,
            cursor: None,
        };
        if let Some(path) = &self.follow {
            return follow::run(database, options, path, self.to_end);
        }
        if let Some(path) = self.file.as_ref().filter(|path| path.is_dir()) {
            return Err(Failure::Misuse(format!("--file {} is a directory", path.display())));
        }
        let inputs = Paths::from_iter(self.file).resolve()?;
        let may_mean_lines = self.format.is_none() && delimiter.is_none() && inputs.total_bytes().is_some();
        if may_mean_lines && std::io::stderr().is_terminal() {
            note("The whole file is one message; --format newline-delimited makes one of each line.");
        }
        let command = TopicCommand::Write { options, input: inputs.names().remove(0) };
        if let Outcome::Counted(repeats @ 1..) = database.run(&Command::Topic(command), &mut Pipes::from(inputs))? {
            note(&format!("Dropped {repeats} messages that this producer had written already."));
        }
        Ok(())
    }
}

fn one_byte(text: &str) -> Result<u8, &'static str> {
    match text.as_bytes() {
        br"\n" => Ok(b'\n'),
        br"\r" => Ok(b'\r'),
        br"\t" => Ok(b'\t'),
        br"\0" => Ok(0),
        [byte] => Ok(*byte),
        _ => Err(r"give one byte, or one of \n, \r, \t and \0"),
    }
}

fn attribute(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.into(), value.into())).ok_or("write it as NAME=VALUE")
}
