//! A topic's settings, between YDB's messages and Weir's changes and descriptions.

use std::collections::HashMap;
use std::time::Duration;
use weir_engine::topics::{ConsumerDescription, TopicDescription};
use weir_types::topic::{Codec, ConsumerChange, TopicChange, attribute_prefix};
use weir_types::{Result, bail, error};
use weir_wire::proto::topic::alter_consumer::AvailabilityPeriodAction;
use weir_wire::proto::topic::alter_topic_request::MetricsLevel;
use weir_wire::proto::topic::*;
use weir_wire::protobuf::{self, Timestamp};
use weir_wire::topic::{codec_from_wire, codec_to_wire};

const MAX_PARTITIONS: &str = "max_active_partitions";
const PARTITION_LIMIT: &str = "partition_count_limit";
const STRATEGY: &str = "auto_partitioning_strategy";
const WINDOW: &str = "auto_partitioning_stabilization_window";
const UP_PERCENT: &str = "auto_partitioning_up_utilization_percent";
const DOWN_PERCENT: &str = "auto_partitioning_down_utilization_percent";
const METERING: &str = "metering_mode";
const METRICS: &str = "metrics_level";

/// The words for each value from 1 on: SQL's, and then the command line's, which stored topics may hold.
const STRATEGIES: [[&str; 2]; 4] =
    [["disabled"; 2], ["scale_up", "up"], ["scale_up_and_down", "up-and-down"], ["paused"; 2]];
const METERING_MODES: [[&str; 2]; 2] = [["reserved_capacity", "reserved-capacity"], ["request_units", "request-units"]];
const MAX_ATTRIBUTE_BYTES: usize = 10 << 10;

pub fn count<T: TryFrom<i64>>(name: &str, value: i64) -> Result<T> {
    T::try_from(value).map_err(|_| error!(BadRequest, "{name} cannot be {value}"))
}

pub fn period(name: &str, period: &protobuf::Duration) -> Result<Duration> {
    count::<u32>(name, period.seconds.min(period.nanos.into())).and(count::<u32>(name, period.seconds))?;
    Ok(weir_wire::duration_from_wire(period))
}

pub fn period_to_wire(period: Duration) -> protobuf::Duration {
    protobuf::Duration { seconds: period.as_secs() as i64, nanos: period.subsec_nanos() as i32 }
}

pub fn micros(time: &Timestamp) -> i64 {
    time.seconds.saturating_mul(1_000_000).saturating_add((time.nanos / 1000).into())
}

pub fn micros_to_wire(micros: i64) -> Timestamp {
    Timestamp { seconds: micros.div_euclid(1_000_000), nanos: micros.rem_euclid(1_000_000) as i32 * 1000 }
}

fn codecs(listed: &SupportedCodecs) -> Result<Vec<Codec>> {
    listed.codecs.iter().map(|&number| codec_from_wire(number)).collect()
}

pub fn codecs_to_wire(codecs: &[Codec]) -> SupportedCodecs {
    SupportedCodecs { codecs: codecs.iter().copied().map(codec_to_wire).collect() }
}

/// A new topic is an alteration of the defaults, in which a zero sets nothing.
pub fn creation(request: CreateTopicRequest) -> Result<Vec<TopicChange>> {
    let given = |value: i64| (value != 0).then_some(value);
    let partitioning = request.partitioning_settings.unwrap_or_default();
    let automatic = partitioning.auto_partitioning_settings.unwrap_or_default();
    let speed = automatic.partition_write_speed.unwrap_or_default();
    let percent = |value: i32| (value != 0).then_some(value);
    let lasting = |period: Option<protobuf::Duration>| period.filter(|own| own.seconds != 0 || own.nanos != 0);
    #[allow(deprecated)]
    alteration(AlterTopicRequest {
        alter_partitioning_settings: Some(AlterPartitioningSettings {
            set_min_active_partitions: given(partitioning.min_active_partitions),
            set_max_active_partitions: given(partitioning.max_active_partitions),
            set_partition_count_limit: given(partitioning.partition_count_limit),
            alter_auto_partitioning_settings: Some(AlterAutoPartitioningSettings {
                set_strategy: Some(automatic.strategy),
                set_partition_write_speed: Some(AlterAutoPartitioningWriteSpeedStrategy {
                    set_stabilization_window: lasting(speed.stabilization_window),
                    set_up_utilization_percent: percent(speed.up_utilization_percent),
                    set_down_utilization_percent: percent(speed.down_utilization_percent),
                }),
            }),
        }),
        set_retention_period: lasting(request.retention_period),
        set_retention_storage_mb: given(request.retention_storage_mb),
        set_supported_codecs: request.supported_codecs,
        set_partition_write_speed_bytes_per_second: given(request.partition_write_speed_bytes_per_second),
        set_partition_write_burst_bytes: given(request.partition_write_burst_bytes),
        alter_attributes: request.attributes,
        add_consumers: request.consumers,
        set_metering_mode: request.metering_mode,
        set_content_based_deduplication: Some(request.content_based_deduplication),
        metrics_level: request.metrics_level.map(MetricsLevel::SetMetricsLevel),
        ..AlterTopicRequest::default()
    })
}

pub fn alteration(request: AlterTopicRequest) -> Result<Vec<TopicChange>> {
    if request.set_content_based_deduplication == Some(true) {
        bail!(Unsupported, "content_based_deduplication is not supported; give writers a producer id");
    }
    let mut changes = Changes::default();
    changes.partitioning(request.alter_partitioning_settings.unwrap_or_default())?;
    changes.set(request.set_retention_period, |own| {
        Ok(TopicChange::RetentionPeriod(Some(period("retention_period", &own)?)))
    })?;
    changes.set(request.set_retention_storage_mb, |megabytes| {
        Ok(TopicChange::RetentionBytes(Some(u64::from(count::<u32>("retention_storage_mb", megabytes)?) << 20)))
    })?;
    changes.set(request.set_supported_codecs, |listed| codecs(&listed).map(TopicChange::Codecs))?;
    changes.set(request.set_partition_write_speed_bytes_per_second, |speed| {
        Ok(TopicChange::WriteBytesPerSecond(Some(count("the write speed", speed)?)))
    })?;
    changes.set(request.set_partition_write_burst_bytes, |bytes| {
        Ok(TopicChange::WriteBurstBytes(Some(count("the write burst", bytes)?)))
    })?;
    changes.word(METERING, &METERING_MODES, request.set_metering_mode)?;
    changes.set(request.metrics_level, |level| {
        let level = if let MetricsLevel::SetMetricsLevel(level) = level { Some(level.to_string()) } else { None };
        Ok(TopicChange::Record(METRICS.into(), level))
    })?;
    changes.attributes(None, request.alter_attributes)?;
    changes.0.extend(request.drop_consumers.into_iter().map(TopicChange::DropConsumer));
    for consumer in request.add_consumers {
        changes.0.push(TopicChange::AddConsumer(consumer.name.clone(), Vec::new()));
        changes.consumer(AlterConsumer {
            name: consumer.name,
            set_important: Some(consumer.important),
            set_read_from: consumer.read_from,
            set_supported_codecs: consumer.supported_codecs,
            alter_attributes: consumer.attributes,
            availability_period_action: consumer
                .availability_period
                .map(AvailabilityPeriodAction::SetAvailabilityPeriod),
        })?;
    }
    request.alter_consumers.into_iter().try_for_each(|consumer| changes.consumer(consumer))?;
    Ok(changes.0)
}

#[derive(Default)]
struct Changes(Vec<TopicChange>);

impl Changes {
    fn set<T>(&mut self, value: Option<T>, change: impl FnOnce(T) -> Result<TopicChange>) -> Result<()> {
        value.map(change).transpose().map(|change| self.0.extend(change))
    }

    fn record(&mut self, name: &str, value: Option<i64>, most: u32) -> Result<()> {
        self.set(value, |value| match count::<u32>(name, value)? {
            value if value <= most => Ok(TopicChange::Record(name.into(), Some(value.to_string()))),
            _ => bail!(BadRequest, "{name} may be at most {most}"),
        })
    }

    fn word(&mut self, name: &str, words: &[[&str; 2]], number: i32) -> Result<()> {
        self.set(Some(number).filter(|&number| number != 0), |number| {
            let word = words.get(count::<usize>(name, number.into())? - 1);
            let [word, _] = word.ok_or_else(|| error!(BadRequest, "{name} cannot be {number}"))?;
            Ok(TopicChange::Record(name.into(), Some((*word).into())))
        })
    }

    #[allow(deprecated)]
    fn partitioning(&mut self, settings: AlterPartitioningSettings) -> Result<()> {
        let (least, most) = (settings.set_min_active_partitions, settings.set_max_active_partitions);
        if least.zip(most).is_some_and(|(least, most)| most > 0 && least > most) {
            bail!(BadRequest, "the minimum count of partitions is above the maximum");
        }
        self.set(least, |least| count("min_active_partitions", least).map(TopicChange::Partitions))?;
        self.record(MAX_PARTITIONS, most, u32::MAX)?;
        self.record(PARTITION_LIMIT, settings.set_partition_count_limit, u32::MAX)?;
        let automatic = settings.alter_auto_partitioning_settings.unwrap_or_default();
        self.word(STRATEGY, &STRATEGIES, automatic.set_strategy.unwrap_or(0))?;
        let speed = automatic.set_partition_write_speed.unwrap_or_default();
        self.record(UP_PERCENT, speed.set_up_utilization_percent.map(Into::into), 100)?;
        self.record(DOWN_PERCENT, speed.set_down_utilization_percent.map(Into::into), 100)?;
        self.set(speed.set_stabilization_window, |window| {
            Ok(TopicChange::Record(WINDOW.into(), Some(format!("{}s", period(WINDOW, &window)?.as_secs()))))
        })
    }

    /// An empty value removes one.
    fn attributes(&mut self, consumer: Option<&str>, attributes: HashMap<String, String>) -> Result<()> {
        if attributes.iter().map(|(name, value)| name.len() + value.len()).sum::<usize>() > MAX_ATTRIBUTE_BYTES {
            bail!(BadRequest, "attributes may have at most {MAX_ATTRIBUTE_BYTES} bytes in all");
        }
        let prefix = attribute_prefix(consumer);
        let change = |(name, value): (String, String)| {
            TopicChange::Record(format!("{prefix}{name}"), Some(value).filter(|value| !value.is_empty()))
        };
        self.0.extend(attributes.into_iter().map(change));
        Ok(())
    }

    fn consumer(&mut self, request: AlterConsumer) -> Result<()> {
        let availability = request.availability_period_action.map(|action| match action {
            AvailabilityPeriodAction::SetAvailabilityPeriod(own) => period("availability_period", &own).map(Some),
            AvailabilityPeriodAction::ResetAvailabilityPeriod(_) => Ok(None),
        });
        let read_from = request
            .set_read_from
            .map(|time| count::<u32>("the seconds of read_from", time.seconds).map(|_| micros(&time)));
        let changes = [
            request.set_important.map(ConsumerChange::Important),
            read_from.transpose()?.map(ConsumerChange::ReadFrom),
            request.set_supported_codecs.as_ref().map(codecs).transpose()?.map(ConsumerChange::Codecs),
            availability.transpose()?.map(ConsumerChange::AvailabilityPeriod),
        ];
        self.0.push(TopicChange::AlterConsumer(request.name.clone(), changes.into_iter().flatten().collect()));
        self.attributes(Some(&request.name), request.alter_attributes)
    }
}

/// The settings that a topic only records.
pub struct Recorded<'a>(pub &'a TopicDescription);

impl Recorded<'_> {
    fn number<T: std::str::FromStr>(&self, name: &str) -> Option<T> {
        self.0.settings.get(name)?.trim_matches(|letter: char| !letter.is_ascii_digit()).parse().ok()
    }

    fn word(&self, name: &str, words: &[[&str; 2]]) -> Option<i32> {
        let word = self.0.settings.get(name)?;
        words.iter().position(|spellings| spellings.contains(&word.as_str())).map(|at| at as i32 + 1)
    }

    fn attributes(&self, consumer: Option<&str>) -> HashMap<String, String> {
        let prefix = attribute_prefix(consumer);
        self.0
            .settings
            .iter()
            .filter_map(|(name, value)| Some((name.strip_prefix(&prefix)?.into(), value.clone())))
            .collect()
    }

    fn strategy(&self) -> i32 {
        self.word(STRATEGY, &STRATEGIES).unwrap_or(AutoPartitioningStrategy::Disabled.into())
    }

    /// With auto-partitioning on, writers that route by key expect each partition to own a range of hashes.
    pub fn key_range(&self, partition: usize) -> Option<PartitionKeyRange> {
        let count = self.0.partitions.len();
        let bound = |index: usize| {
            (1..count).contains(&index).then(|| ((((index as u128) << 64) / count as u128) as u64).to_be_bytes().into())
        };
        (self.strategy() != AutoPartitioningStrategy::Disabled as i32)
            .then(|| PartitionKeyRange { from_bound: bound(partition), to_bound: bound(partition + 1) })
    }

    /// All but its entry, partitions, consumers and statistics.
    pub fn topic(&self) -> DescribeTopicResult {
        let (topic, partitions) = (self.0, self.0.partitions.len() as i64);
        let speed = AutoPartitioningWriteSpeedStrategy {
            stabilization_window: Some(period_to_wire(Duration::from_secs(self.number(WINDOW).unwrap_or(300)))),
            up_utilization_percent: self.number(UP_PERCENT).unwrap_or(90),
            down_utilization_percent: self.number(DOWN_PERCENT).unwrap_or(30),
        };
        #[allow(deprecated)]
        let partitioning = PartitioningSettings {
            min_active_partitions: partitions,
            max_active_partitions: self.number(MAX_PARTITIONS).unwrap_or(0).max(partitions),
            partition_count_limit: self.number(PARTITION_LIMIT).unwrap_or(0),
            auto_partitioning_settings: Some(AutoPartitioningSettings {
                strategy: self.strategy(),
                partition_write_speed: Some(speed),
            }),
        };
        DescribeTopicResult {
            partitioning_settings: Some(partitioning),
            retention_period: Some(period_to_wire(topic.retention_period)),
            retention_storage_mb: (topic.retention_bytes.unwrap_or(0) >> 20) as i64,
            supported_codecs: Some(codecs_to_wire(&topic.codecs)),
            partition_write_speed_bytes_per_second: topic.write_bytes_per_second.unwrap_or(0) as i64,
            partition_write_burst_bytes: topic.write_burst_bytes.or(topic.write_bytes_per_second).unwrap_or(0) as i64,
            attributes: self.attributes(None),
            metering_mode: self.word(METERING, &METERING_MODES).unwrap_or(0),
            metrics_level: self.number(METRICS),
            ..DescribeTopicResult::default()
        }
    }

    pub fn consumer(&self, consumer: &ConsumerDescription) -> Consumer {
        Consumer {
            name: consumer.name.clone(),
            important: consumer.is_important,
            read_from: Some(micros_to_wire(consumer.read_from)),
            supported_codecs: Some(codecs_to_wire(&consumer.codecs)),
            attributes: self.attributes(Some(&consumer.name)),
            consumer_stats: None,
            availability_period: consumer.availability_period.map(period_to_wire),
        }
    }
}
