//! `tools generate`.

use crate::database::Database;
use crate::failure::Failure;
use crate::streams::note;
use indicatif::{ProgressBar, ProgressFinish};
use weir_server::client::Caller;
use weir_server::protocol::{Command, GenerateOptions, Progress};

#[derive(clap::Args)]
pub struct Generate {
    /// The table
    #[arg(short, long, value_name = "TABLE")]
    path: String,
    /// How many rows to add
    #[arg(long, value_name = "N")]
    rows: u64,
    /// The same seed gives an empty table the same rows
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u64,
    /// The partition of a view table
    #[arg(long, value_name = "NAME")]
    partition: Option<String>,
}

struct Bar(ProgressBar);

impl Caller for Bar {
    fn progress(&mut self, progress: Progress) {
        self.0.set_position(progress.rows);
    }
}

impl Generate {
    pub fn run(self, database: &Database) -> Result<(), Failure> {
        let Self { path, rows, seed, partition } = self;
        let mut bar = Bar(ProgressBar::new(rows).with_finish(ProgressFinish::AndClear));
        database.run(&Command::Generate(GenerateOptions { table: path, partition, rows, seed }), &mut bar)?;
        bar.0.finish_and_clear();
        note(&format!("Elapsed: {:.3} s. Rows: {rows} stored.", bar.0.elapsed().as_secs_f64()));
        Ok(())
    }
}
