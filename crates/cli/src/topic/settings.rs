//! The flags that set up topics and consumers.

use super::moment_micros;
use crate::failure::Failure;
use std::time::Duration;
use weir_types::topic::{Codec, ConsumerChange, TopicChange};

const RECORDED: &str = "Recorded only (one partition takes the disk's whole speed, and nothing is billed)";

#[derive(clap::Args)]
pub struct TopicFlags {
    /// It can only grow [default: 1]
    #[arg(long, value_name = "N")]
    partitions_count: Option<u32>,
    /// How long messages are kept, such as 7d [default: 18h]
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    retention_period: Option<Duration>,
    #[arg(long, hide = true, conflicts_with = "retention_period")]
    retention_period_hours: Option<u32>,
    /// How much each partition keeps; 0 is no limit [default: 0]
    #[arg(long, value_name = "MB")]
    retention_storage_mb: Option<u32>,
    /// Slow the writers of each partition to this; 0 is no limit [default: 0]
    #[arg(long, value_name = "KB")]
    partition_write_speed_kbps: Option<u32>,
    /// The codecs that writers may use, of raw, gzip and zstd [default: all]
    #[arg(long, value_name = "CODECS", value_delimiter = ',')]
    supported_codecs: Option<Vec<Codec>>,
    /// How YDB would bill the topic
    #[arg(long, value_name = "MODE", value_parser = ["reserved-capacity", "request-units"], help_heading = RECORDED)]
    metering_mode: Option<String>,
    /// The detail of YDB's metrics
    #[arg(long, value_name = "LEVEL", help_heading = RECORDED)]
    metrics_level: Option<String>,
    /// When YDB would split and merge partitions
    #[arg(long, value_name = "STRATEGY", value_parser = ["disabled", "up", "up-and-down", "paused"], help_heading = RECORDED)]
    auto_partitioning_strategy: Option<String>,
    /// The most partitions to split into
    #[arg(long, value_name = "N", help_heading = RECORDED)]
    auto_partitioning_max_partitions_count: Option<u32>,
    /// How long a load must last to count
    #[arg(long, value_name = "N", help_heading = RECORDED)]
    auto_partitioning_stabilization_window_seconds: Option<u32>,
    /// The load at which a partition would split
    #[arg(long, value_name = "N", value_parser = 0..=100, help_heading = RECORDED)]
    auto_partitioning_up_utilization_percent: Option<i64>,
    /// The load at which partitions would merge
    #[arg(long, value_name = "N", value_parser = 0..=100, help_heading = RECORDED)]
    auto_partitioning_down_utilization_percent: Option<i64>,
}

impl TopicFlags {
    pub fn changes(self) -> Result<Vec<TopicChange>, Failure> {
        let hours = self.retention_period_hours.map(|hours| Duration::from_secs(u64::from(hours) * 3600));
        let retention = self.retention_period.or(hours);
        if retention.is_some_and(|period| period < Duration::from_secs(1)) {
            return Err(Failure::Misuse("the retention period must be at least 1s".into()));
        }
        let limit = |count: u32, unit_shift: u32| (count > 0).then_some(u64::from(count) << unit_shift);
        let applied = [
            self.partitions_count.map(TopicChange::Partitions),
            retention.map(|period| TopicChange::RetentionPeriod(Some(period))),
            self.retention_storage_mb.map(|megabytes| TopicChange::RetentionBytes(limit(megabytes, 20))),
            self.partition_write_speed_kbps.map(|speed| TopicChange::WriteBytesPerSecond(limit(speed, 10))),
            self.supported_codecs.map(TopicChange::Codecs),
        ];
        let window = self.auto_partitioning_stabilization_window_seconds.map(|seconds| format!("{seconds}s"));
        let as_in_yql = |word: String| word.replace('-', "_").replace("up", "scale_up");
        let recorded = [
            ("metering_mode", self.metering_mode.map(as_in_yql)),
            ("metrics_level", self.metrics_level),
            ("auto_partitioning_strategy", self.auto_partitioning_strategy.map(as_in_yql)),
            ("max_active_partitions", self.auto_partitioning_max_partitions_count.map(|count| count.to_string())),
            ("auto_partitioning_stabilization_window", window),
            (
                "auto_partitioning_up_utilization_percent",
                self.auto_partitioning_up_utilization_percent.map(|own| own.to_string()),
            ),
            (
                "auto_partitioning_down_utilization_percent",
                self.auto_partitioning_down_utilization_percent.map(|own| own.to_string()),
            ),
        ];
        let recorded = recorded.map(|(name, value)| value.map(|value| TopicChange::Record(name.into(), Some(value))));
        Ok(applied.into_iter().chain(recorded).flatten().collect())
    }
}

#[derive(clap::Args)]
pub struct ConsumerFlags {
    /// Pass over messages written before this: Unix seconds, an ISO time, or `now`
    #[arg(long, value_name = "TIME", value_parser = moment_micros)]
    starting_message_timestamp: Option<i64>,
    /// Keep what this consumer has yet to read, whatever the retention says
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true")]
    #[arg(value_parser = clap::builder::BoolishValueParser::new())]
    important: Option<bool>,
    /// Keep what this consumer has yet to read for this long, such as 3d
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    availability_period: Option<Duration>,
    /// Recorded only: a reader gets messages uncompressed
    #[arg(long, value_name = "CODECS", value_delimiter = ',')]
    supported_codecs: Option<Vec<Codec>>,
    #[arg(long = "type", hide = true, default_value = "streaming", value_parser = ["streaming", "shared"])]
    kind: String,
}

impl ConsumerFlags {
    pub fn changes(self) -> Result<Vec<ConsumerChange>, Failure> {
        if self.kind == "shared" {
            let advice = "readers of a streaming consumer share its partitions";
            return Err(Failure::Misuse(format!("--type shared is not supported; {advice}")));
        }
        let changes = [
            self.starting_message_timestamp.map(ConsumerChange::ReadFrom),
            self.important.map(ConsumerChange::Important),
            self.availability_period.map(|period| ConsumerChange::AvailabilityPeriod(Some(period))),
            self.supported_codecs.map(ConsumerChange::Codecs),
        ];
        Ok(changes.into_iter().flatten().collect())
    }
}
