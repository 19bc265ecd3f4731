//! What an import says on standard error: a bar on a terminal, and a summary everywhere.

use crate::streams::note;
use bytesize::ByteSize;
use indicatif::{HumanCount, ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};
use std::time::{Duration, Instant};
use weir_formats::Summary;
use weir_server::protocol::Progress;

/// After this long, whoever feeds a pipe may think that the rows are being stored.
const LONG_OPEN: Duration = Duration::from_secs(5);

const SIZED: &str = "{wide_bar} {percent:>3}% {msg}, {decimal_bytes} at {decimal_bytes_per_sec}, {eta} left";
const UNSIZED: &str = "{spinner} {msg}, {decimal_bytes} at {decimal_bytes_per_sec}, {elapsed}";

pub struct Meter {
    /// Draws nothing unless standard error is a terminal.
    bar: ProgressBar,
    started: Instant,
    owes_reminder: bool,
}

impl Meter {
    pub fn start(total_bytes: Option<u64>, commits_as_it_goes: bool) -> Self {
        let style = ProgressStyle::with_template(if total_bytes.is_some() { SIZED } else { UNSIZED });
        let bar = ProgressBar::with_draw_target(total_bytes, ProgressDrawTarget::stderr())
            .with_style(style.expect("both templates are valid"))
            .with_finish(ProgressFinish::AndClear);
        Self { bar, started: Instant::now(), owes_reminder: total_bytes.is_none() && !commits_as_it_goes }
    }

    pub fn update(&mut self, progress: Progress) {
        self.bar.set_message(format!("{} rows", HumanCount(progress.rows)));
        self.bar.set_position(progress.bytes);
        if self.started.elapsed() > LONG_OPEN && std::mem::take(&mut self.owes_reminder) {
            let reminder = "Nothing is committed until the input ends. To commit as it arrives, use --commit-interval.";
            self.suspend(|| note(reminder));
        }
    }

    /// Keeps the bar out of the way of other lines.
    pub fn suspend<T>(&self, write: impl FnOnce() -> T) -> T {
        self.bar.suspend(write)
    }

    pub fn finish(self, summary: &Summary) {
        self.bar.finish_and_clear();
        summary.notes.iter().for_each(|line| note(line));
        let Summary { rows_read, rows_stored, rows_rejected, bytes, .. } = summary;
        let (seconds, size) = (self.started.elapsed().as_secs_f64(), ByteSize(*bytes).display().si());
        note(&format!(
            "Elapsed: {seconds:.3} s. Rows: {rows_read} read, {rows_stored} stored, {rows_rejected} rejected. Input: {size}."
        ));
    }
}
