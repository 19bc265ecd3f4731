//! The server's log: one event a line on standard error, as text or as JSON.

use crate::args::one_of;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

const LEVELS: [(&str, LevelFilter); 4] = [
    ("error", LevelFilter::ERROR),
    ("warn", LevelFilter::WARN),
    ("info", LevelFilter::INFO),
    ("debug", LevelFilter::DEBUG),
];

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

#[derive(clap::Args)]
pub struct LogFlags {
    /// How each line of the log is written
    #[arg(long, env = "WEIR_LOG_FORMAT", value_name = "FORMAT", default_value = "text", help_heading = "Log")]
    log_format: LogFormat,
    /// The least that is logged. `debug` adds a line for each query
    #[arg(long, env = "WEIR_LOG_LEVEL", value_name = "LEVEL", default_value = "info", value_parser = one_of(&LEVELS), help_heading = "Log")]
    log_level: LevelFilter,
}

impl LogFlags {
    pub fn start(&self) {
        // The libraries' own tracing may show requests.
        let filter =
            Targets::new().with_default(self.log_level.min(LevelFilter::WARN)).with_target("weir", self.log_level);
        let lines =
            tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false).log_internal_errors(false);
        let lines = match self.log_format {
            LogFormat::Text => lines.boxed(),
            LogFormat::Json => lines.json().flatten_event(true).boxed(),
        };
        tracing_subscriber::registry().with(lines).with(filter).init();
        std::panic::set_hook(Box::new(|panic| {
            // What a message quotes may be a query, or its data.
            let cause = panic.payload_as_str().and_then(|message| message.split(['`', '"', '\'']).next());
            let backtrace = std::backtrace::Backtrace::capture();
            let backtrace =
                (backtrace.status() == std::backtrace::BacktraceStatus::Captured).then(|| backtrace.to_string());
            tracing::error!(cause, at = panic.location().map(tracing::field::display), backtrace, "a bug in Weir");
        }));
    }
}
