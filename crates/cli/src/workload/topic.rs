//! `weir workload topic`

use crate::failure::Failure;
use crate::streams::print;
use bytesize::ByteSize;
use clap::Subcommand;
use clap::builder::RangedU64ValueParser;
use std::time::Duration;
use weir_auth::Connector;
use weir_workload::topic::{self, Line, Run, Shape};

const MAX_MESSAGE: ByteSize = ByteSize::mib(60);

#[derive(clap::Args)]
pub struct Topic {
    /// The topic
    #[arg(long, global = true, default_value = "workload-topic", value_name = "PATH")]
    topic: String,
    /// Consumers are named this, a dash, and a number from 0
    #[arg(long, global = true, default_value = "workload-consumer", value_name = "NAME")]
    consumer_prefix: String,
    #[command(subcommand)]
    step: Step,
}

#[derive(Subcommand)]
#[command(defer = true)]
enum Step {
    /// Create the topic and its consumers
    #[command(after_help = "Example:\n  weir workload topic init --partitions 4")]
    Init {
        /// How many partitions it has
        #[arg(short, long, default_value_t = 1, value_name = "COUNT", value_parser = count())]
        partitions: usize,
        /// How many consumers it has
        #[arg(short, long, default_value_t = 1, value_name = "COUNT", value_parser = count())]
        consumers: usize,
    },
    /// Write messages, read them, or both
    #[command(subcommand)]
    Run(Load),
    /// Drop the topic
    #[command(after_help = "Example:\n  weir workload topic clean")]
    Clean,
}

#[derive(Subcommand)]
#[command(defer = true)]
enum Load {
    /// Write messages. Latency is until each is durable
    #[command(after_help = "Example:\n  weir workload topic run write --threads 4 --message-size 200")]
    Write {
        /// How many producers write; they take the partitions in turn
        #[arg(short, long, default_value_t = 1, value_name = "COUNT", value_parser = count())]
        threads: usize,
        #[command(flatten)]
        messages: Messages,
        #[command(flatten)]
        length: Length,
    },
    /// Read and commit messages. Latency is since each was created
    #[command(after_help = "Example:\n  weir workload topic run read --threads 4")]
    Read {
        /// How many consumers read
        #[arg(short, long, default_value_t = 1, value_name = "COUNT", value_parser = count())]
        consumers: usize,
        /// How many readers share each consumer's partitions
        #[arg(short, long, default_value_t = 1, value_name = "COUNT", value_parser = count())]
        threads: usize,
        #[command(flatten)]
        length: Length,
    },
    /// Write and read at once
    #[command(after_help = "Example:\n  weir workload topic run full --message-size 200")]
    Full {
        /// How many producers write; they take the partitions in turn
        #[arg(short, long, default_value_t = 1, value_name = "COUNT", value_parser = count())]
        producer_threads: usize,
        /// How many consumers read
        #[arg(short, long, default_value_t = 1, value_name = "COUNT", value_parser = count())]
        consumers: usize,
        /// How many readers share each consumer's partitions
        #[arg(short = 't', long, default_value_t = 1, value_name = "COUNT", value_parser = count())]
        consumer_threads: usize,
        #[command(flatten)]
        messages: Messages,
        #[command(flatten)]
        length: Length,
    },
}

#[derive(clap::Args, Default)]
struct Messages {
    /// The size of a message, such as 200 or 10KiB
    #[arg(short, long, default_value = "10KiB", value_name = "SIZE")]
    message_size: ByteSize,
    /// Messages a second over all producers [default: as many as possible]
    #[arg(long, value_name = "RATE")]
    message_rate: Option<f64>,
    /// Bytes a second over all producers, such as 50MB
    #[arg(long, value_name = "SIZE", conflicts_with = "message_rate")]
    byte_rate: Option<ByteSize>,
}

#[derive(clap::Args)]
struct Length {
    /// How long to run
    #[arg(short, long, default_value_t = 10)]
    seconds: u32,
    /// End sooner, once so many are written and each consumer has committed as many
    #[arg(long, value_name = "COUNT")]
    messages: Option<u64>,
    /// Seconds between lines of the report
    #[arg(short, long, default_value_t = 1, value_name = "SECONDS")]
    window: u32,
    /// Print only the total
    #[arg(short, long)]
    quiet: bool,
}

fn count() -> RangedU64ValueParser<usize> {
    (1..=1000).into()
}

impl Topic {
    pub async fn run(self, connector: &Connector) -> Result<(), Failure> {
        let shape = Shape { topic: self.topic, consumer_prefix: self.consumer_prefix };
        let (producers, consumers, readers, Messages { message_size, message_rate, byte_rate }, length) =
            match self.step {
                Step::Init { partitions, consumers } => {
                    return Ok(topic::init(connector, &shape, partitions as u32, consumers).await?);
                }
                Step::Clean => return Ok(topic::clean(connector, &shape).await?),
                Step::Run(Load::Write { threads, messages, length }) => (threads, 0, 0, messages, length),
                Step::Run(Load::Read { consumers, threads, length }) => {
                    (0, consumers, threads, Messages::default(), length)
                }
                Step::Run(Load::Full { producer_threads, consumers, consumer_threads, messages, length }) => {
                    (producer_threads, consumers, consumer_threads, messages, length)
                }
            };
        if message_size > MAX_MESSAGE {
            return Err(Failure::Misuse("--message-size may be at most 60MiB".into()));
        }
        let [duration, window] = [length.seconds, length.window].map(|seconds| Duration::from_secs(seconds.into()));
        let rate = message_rate.or(byte_rate.map(|bytes| bytes.0 as f64 / message_size.0.max(1) as f64));
        let message_bytes = message_size.0 as usize;
        let run =
            Run { producers, consumers, readers, message_bytes, rate, messages: length.messages, duration, window };
        let mut printed = print(&format!("{}\n", Line::HEADER));
        let show = |line: &Line<'_>, is_total: bool| {
            if printed.is_ok() && (is_total || !length.quiet) {
                printed = print(&format!("{line}\n"));
            }
        };
        topic::run(connector, &shape, &run, show).await?;
        printed
    }
}
