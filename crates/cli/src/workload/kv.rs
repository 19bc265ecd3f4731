//! `weir workload kv`

use crate::args::one_of;
use crate::failure::Failure;
use crate::streams::print;
use clap::Subcommand;
use std::time::Duration;
use weir_auth::Connector;
use weir_workload::Report;
use weir_workload::kv::{self, Operation, Run, Shape};

const OPERATIONS: [(&str, Operation); 5] = [
    ("upsert", Operation::Upsert),
    ("insert", Operation::Insert),
    ("select", Operation::Select),
    ("read-rows", Operation::ReadRows),
    ("mixed", Operation::Mixed),
];

#[derive(clap::Args)]
pub struct Kv {
    /// The table
    #[arg(short, long, global = true, default_value = "kv_test")]
    path: String,
    /// How many columns the table has
    #[arg(long, global = true, default_value_t = 2, value_name = "COUNT")]
    cols: usize,
    /// How many of the first columns are Uint64; the others are String
    #[arg(long, global = true, default_value_t = 1, value_name = "COUNT")]
    int_cols: usize,
    /// How many of the first columns make the key
    #[arg(long, global = true, default_value_t = 1, value_name = "COUNT")]
    key_cols: usize,
    /// The length of a string
    #[arg(long, global = true, default_value_t = 8, value_name = "BYTES")]
    len: usize,
    #[command(subcommand)]
    step: Step,
}

#[derive(Subcommand)]
#[command(defer = true)]
enum Step {
    /// Create the table and fill it
    #[command(after_help = "Example:\n  weir workload kv init --init-upserts 100000")]
    Init {
        /// How many rows to start with; their keys count from 0
        #[arg(long, default_value_t = 1000, value_name = "COUNT")]
        init_upserts: u64,
        /// The least count of partitions
        #[arg(long, default_value_t = 1, value_name = "COUNT")]
        min_partitions: u64,
    },
    /// Send transactions, each connection one after another
    #[command(after_help = "Example:\n  weir workload kv run upsert --threads 64 --seconds 10")]
    Run {
        /// What each request does
        #[arg(value_parser = one_of(&OPERATIONS))]
        operation: Operation,
        /// How long to run
        #[arg(short, long, default_value_t = 10)]
        seconds: u32,
        /// How many connections to use
        #[arg(short, long, default_value_t = 10, value_name = "COUNT")]
        threads: usize,
        /// Transactions a second over all connections [default: as many as possible]
        #[arg(long)]
        rate: Option<f64>,
        /// Rows in each transaction
        #[arg(long, default_value_t = 1, value_name = "COUNT")]
        rows: usize,
        /// Keys are drawn from below this [default: any Uint64]
        #[arg(long, value_name = "KEY")]
        max_first_key: Option<u64>,
        /// Seconds between lines of the report
        #[arg(long, default_value_t = 1, value_name = "SECONDS")]
        window: u32,
        /// Print only the total
        #[arg(long)]
        quiet: bool,
    },
    /// Drop the table
    #[command(after_help = "Example:\n  weir workload kv clean")]
    Clean,
}

impl Kv {
    pub async fn run(self, connector: &Connector) -> Result<(), Failure> {
        let shape = Shape {
            table: self.path,
            columns: self.cols,
            integer_columns: self.int_cols,
            key_columns: self.key_cols,
            string_bytes: self.len,
            max_first_key: u64::MAX,
        };
        match self.step {
            Step::Init { init_upserts, min_partitions } => {
                Ok(kv::init(connector, &shape, init_upserts, min_partitions).await?)
            }
            Step::Clean => Ok(kv::clean(connector, &shape).await?),
            Step::Run { operation, seconds, threads, rate, rows, max_first_key, window, quiet } => {
                let [duration, window] = [seconds, window].map(|seconds| Duration::from_secs(seconds.into()));
                let run = Run { operation, connections: threads, duration, window, rows, rate };
                let shape = Shape { max_first_key: max_first_key.unwrap_or(u64::MAX), ..shape };
                print(&format!("{}\n", Report::HEADER))?;
                // A closed pipe is reported by the last line.
                let show = |window: &Report| _ = (!quiet).then(|| print(&format!("{window}\n")));
                print(&format!("{}\n", kv::run(connector, &shape, &run, show).await?))
            }
        }
    }
}
