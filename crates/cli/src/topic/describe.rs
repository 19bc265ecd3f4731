//! Topics, consumers and transfers as `describe` shows them.

use crate::pretty::{boxed, moment, printable, printable_lines, size};
use humantime::format_duration;
use itertools::Itertools;
use serde_json::{Value, json};
use std::borrow::Cow;
use weir_server::protocol::{ConsumerDescription, TopicDescription, TransferDescription, TransferState};
use weir_types::topic::Codec;

/// A line for each setting that has a value.
fn lines<'a>(settings: impl IntoIterator<Item = (&'a str, Option<String>)>) -> String {
    settings.into_iter().filter_map(|(name, value)| Some(printable(&format!("{name}: {}", value?)))).join("\n")
}

fn codec_names(codecs: &[Codec]) -> Vec<Cow<'static, str>> {
    let all = [Codec::Raw, Codec::Gzip, Codec::Zstd];
    if codecs.is_empty() { &all[..] } else { codecs }.iter().map(|codec| codec.name()).collect()
}

fn yes_or_no(is_so: bool) -> String {
    if is_so { "Yes" } else { "No" }.into()
}

fn read_from(consumer: &ConsumerDescription) -> String {
    if consumer.read_from == 0 { "0".into() } else { moment(consumer.read_from) }
}

fn lag(consumer: &ConsumerDescription) -> u64 {
    consumer.positions.iter().map(|position| position.lag).sum()
}

pub fn topic_text(topic: &TopicDescription, with_statistics: bool) -> String {
    let settings = [
        ("ChangefeedMode", topic.changefeed_mode.map(|mode| mode.name().into())),
        ("RetentionPeriod", Some(format_duration(topic.retention_period).to_string())),
        ("StorageRetention", topic.retention_bytes.map(|bytes| format!("{} MB", bytes >> 20))),
        ("PartitionsCount", Some(topic.partitions.len().to_string())),
        ("PartitionWriteSpeed", topic.write_bytes_per_second.map(|speed| format!("{speed} bytes a second"))),
        ("PartitionWriteBurst", topic.write_burst_bytes.map(|bytes| format!("{bytes} bytes"))),
        ("SupportedCodecs", Some(codec_names(&topic.codecs).join(", ").to_uppercase())),
    ];
    let recorded = topic.settings.iter().map(|(name, value)| (name.as_str(), Some(value.clone())));
    let mut sections = vec![format!("<topic> {}", topic.name), lines(settings.into_iter().chain(recorded))];
    if !topic.consumers.is_empty() {
        let rows = topic.consumers.iter().map(|own| {
            let transfer = own.transfer.clone().unwrap_or_default();
            [printable(&own.name), yes_or_no(own.is_important), read_from(own), lag(own).to_string(), transfer]
        });
        sections.push(format!("Consumers:\n{}", boxed(["Name", "Important", "Read from", "Lag", "Transfer"], rows)));
    }
    if with_statistics {
        let rows = topic.partitions.iter().enumerate().map(|(index, own)| {
            let written = own.last_write_time.map(moment).unwrap_or_default();
            [index.to_string(), own.start_offset.to_string(), own.end_offset.to_string(), size(own.bytes), written]
        });
        sections
            .push(format!("Partitions:\n{}", boxed(["#", "Start offset", "End offset", "Size", "Last write"], rows)));
    }
    sections.join("\n\n")
}

pub fn topic_json(topic: &TopicDescription) -> Value {
    let partitions = topic.partitions.iter().map(|own| {
        json!({
            "start_offset": own.start_offset,
            "end_offset": own.end_offset,
            "bytes": own.bytes,
            "last_write_time": own.last_write_time.map(moment),
        })
    });
    json!({
        "type": "topic",
        "name": topic.name,
        "changefeed_mode": topic.changefeed_mode.map(|mode| mode.name()),
        "retention_period_seconds": topic.retention_period.as_secs(),
        "retention_bytes": topic.retention_bytes,
        "write_bytes_per_second": topic.write_bytes_per_second,
        "write_burst_bytes": topic.write_burst_bytes,
        "supported_codecs": codec_names(&topic.codecs),
        "settings": topic.settings,
        "partitions": partitions.collect_vec(),
        "consumers": topic.consumers.iter().map(consumer_json).collect_vec(),
    })
}

pub fn consumer_text(topic: &TopicDescription, consumer: &ConsumerDescription, with_statistics: bool) -> String {
    let settings = lines([
        (&*format!("Consumer {}", consumer.name), Some(String::new())),
        ("Important", Some(yes_or_no(consumer.is_important))),
        ("Read from", Some(read_from(consumer))),
        ("Availability period", consumer.availability_period.map(|period| format_duration(period).to_string())),
        ("Supported codecs", Some(codec_names(&consumer.codecs).join(", ").to_uppercase())),
        ("Transfer", consumer.transfer.clone()),
    ]);
    let partitions = topic.partitions.iter().zip(&consumer.positions).zip(0u64..);
    let table = if with_statistics {
        let rows = partitions.map(|((own, position), index)| {
            let numbers =
                [index, 1, own.start_offset, own.end_offset, position.committed_offset, position.lag, position.expired];
            numbers.map(|number| number.to_string())
        });
        boxed(["#", "Active", "Start offset", "End offset", "Committed offset", "Lag", "Expired"], rows)
    } else {
        boxed(["#", "Active"], partitions.map(|(_, index)| [index.to_string(), "1".into()]))
    };
    format!("{settings}\nPartitions:\n{table}")
}

pub fn consumer_json(consumer: &ConsumerDescription) -> Value {
    json!({
        "name": consumer.name,
        "important": consumer.is_important,
        "read_from": (consumer.read_from != 0).then(|| moment(consumer.read_from)),
        "availability_period_seconds": consumer.availability_period.map(|period| period.as_secs()),
        "supported_codecs": codec_names(&consumer.codecs),
        "transfer": consumer.transfer,
        "lag": lag(consumer),
        "partitions": consumer.positions,
    })
}

pub fn transfer_text(transfer: &TransferDescription) -> String {
    let (state, error) = match (transfer.state, transfer.failure()) {
        (TransferState::Error, Some(failure)) => (format!("Error: {failure}"), None),
        (state, failure) => (format!("{state:?}"), failure),
    };
    let interval = transfer.flush_interval.map(|interval| format_duration(interval).to_string());
    let settings = lines([
        ("State", Some(state)),
        ("Last error", error),
        ("Lag, messages", Some(transfer.lag.to_string())),
        ("Source path", Some(transfer.source.clone())),
        ("Destination path", Some(transfer.target.clone())),
        ("Directory", transfer.directory.clone()),
        ("Consumer", Some(transfer.consumer.clone())),
        ("Batch size, bytes", Some(transfer.batch_size_bytes.to_string())),
        ("Batch flush interval", interval.or_else(|| Some("none; commits as soon as it has caught up".into()))),
        ("Dead-letter table", transfer.dead_letter_table.clone()),
        (
            "Dead letters",
            (transfer.dead_letter_table.is_some() || transfer.dead_letters > 0)
                .then(|| transfer.dead_letters.to_string()),
        ),
    ]);
    format!("<transfer> {}\n\n{settings}\nTransformation lambda:\n{}", transfer.name, printable_lines(&transfer.lambda))
}

pub fn transfer_json(transfer: &TransferDescription) -> Value {
    let (partition, offset) = transfer.stopped_at.unzip();
    json!({
        "type": "transfer",
        "name": transfer.name,
        "state": transfer.state,
        "error": transfer.error.as_ref().map(|message| json!({"partition": partition, "offset": offset, "message": message})),
        "lag": transfer.lag,
        "source": transfer.source,
        "target": transfer.target,
        "directory": transfer.directory,
        "consumer": transfer.consumer,
        "batch_size_bytes": transfer.batch_size_bytes,
        "flush_interval_seconds": transfer.flush_interval.map(|interval| interval.as_secs_f64()),
        "dead_letter_table": transfer.dead_letter_table,
        "dead_letters": transfer.dead_letters,
        "lambda": transfer.lambda,
    })
}
