//! `weir workload`: load generators, for the local database or an endpoint.

mod kv;
mod topic;

use crate::database::Database;
use crate::failure::Failure;
use clap::Subcommand;

#[derive(Subcommand)]
pub enum Workload {
    /// Write and read rows by key, and report the rate and latencies
    #[command(
        after_help = "Example:\n  weir workload kv init\n  weir workload kv run upsert --threads 64 --seconds 10"
    )]
    Kv(kv::Kv),
    /// Write and read a topic as an SDK does, and report the rate and latencies
    #[command(after_help = "Example:\n  weir workload topic init\n  weir workload topic run full --message-size 200")]
    Topic(topic::Topic),
}

impl Workload {
    pub fn run(self, database: &Database) -> Result<(), Failure> {
        // The server usually shares this machine, and needs its cores more.
        let threads = std::thread::available_parallelism().map_or(1, |cores| cores.get().div_ceil(3));
        let mut runtime = match threads {
            1 => tokio::runtime::Builder::new_current_thread(),
            _ => tokio::runtime::Builder::new_multi_thread(),
        };
        let runtime = runtime.worker_threads(threads).enable_all().build().map_err(weir_types::Error::from)?;
        match self {
            Self::Kv(kv) => runtime.block_on(kv.run(&database.connector())),
            Self::Topic(topic) => runtime.block_on(topic.run(&database.connector())),
        }
    }
}
