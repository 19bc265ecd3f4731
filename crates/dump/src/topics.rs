//! Topics, changefeeds and transfers into a dump, and out of it.
//!
//! Messages keep their offsets, and consumers what they had committed in the same snapshot as the tables.
//! So a restored transfer goes on with the first message that its table lacks.

use crate::data::{Rows, Saver, Source};
use crate::manifest::{self, meaning_of, word_for};
use crate::tables::bytes_of;
use crate::{joined, relative};
use base64::prelude::{BASE64_STANDARD, Engine};
use itertools::Itertools;
use std::ops::Range;
use std::sync::Arc;
use std::time::SystemTime;
use weir_store::{
    Consumer, Producer, Table, Topic, TopicReader, TopicScan, TopicUnit, Transaction, Transfer, TransferFailure,
    TransferId, TransferStatus, message_columns,
};
use weir_types::topic::{ChangefeedMode, ChangefeedSpec, Codec, ConsumerChange, MessageField, TopicChange};
use weir_types::{Column, Result, error};

const MODES: [(&str, ChangefeedMode); 5] = [
    ("KEYS_ONLY", ChangefeedMode::KeysOnly),
    ("UPDATES", ChangefeedMode::Updates),
    ("NEW_IMAGE", ChangefeedMode::NewImage),
    ("OLD_IMAGE", ChangefeedMode::OldImage),
    ("NEW_AND_OLD_IMAGES", ChangefeedMode::NewAndOldImages),
];

pub fn columns() -> Vec<Column> {
    MessageField::ALL.map(MessageField::column).into()
}

pub fn save(
    saver: &mut Saver,
    transaction: &Transaction,
    topic: &Topic,
    path: &str,
    with_data: bool,
) -> Result<manifest::Topic> {
    let (reader, store, directory) =
        (transaction.topic_reader(topic.id)?, saver.context.store, saver.directory_for(path));
    let numbers = (0..topic.partitions).filter(|_| with_data);
    let offsets: Vec<_> = numbers.map(|number| Offsets::of(&reader, number)).try_collect()?;
    let partition = |number: u32| {
        let Some(offsets) = offsets.get(number as usize) else { return Ok(manifest::Partition::default()) };
        let scan = |run: &Range<u64>| {
            reader.scan(&TopicScan { partitions: Some(vec![number]), offsets: run.clone(), ..TopicScan::default() })
        };
        let units: Vec<_> = offsets.runs.iter().map(scan).flatten_ok().try_collect()?;
        let read = |unit: &TopicUnit| {
            let mut batches = unit.read(store.reader())?;
            batches.iter_mut().for_each(|batch| batch.offset = offsets.saved(batch.offset));
            Ok(vec![message_columns(&batches, &MessageField::ALL)?])
        };
        let files = saver.save(
            &format!("{directory}/{number}-"),
            &columns(),
            units.chunks(saver.units_per_file()).map(Ok),
            |units| units.iter().map(read).flatten_ok().try_collect().map(Rows::Batches),
        )?;
        Ok(manifest::Partition { start_offset: offsets.saved(offsets.retained.start), files })
    };
    let consumer = |consumer: &Consumer| {
        let committed = (0..).zip(&offsets).map(|(number, own)| own.saved(reader.committed(consumer, number)));
        Ok(manifest::Consumer {
            name: consumer.name.clone(),
            important: consumer.is_important,
            read_from: consumer.read_from,
            availability_period: consumer.availability_period,
            codecs: codec_names(&consumer.codecs),
            offsets: committed.collect(),
        })
    };
    let producers = reader.producers().filter(|_| with_data).map(|(id, producer)| manifest::Producer {
        id: id.into(),
        partition: producer.partition,
        last_seq_no: producer.last_seq_no,
        last_write_time: producer.last_write_time,
        cursor: producer.cursor.as_ref().map(|cursor| BASE64_STANDARD.encode(cursor)),
    });
    Ok(manifest::Topic {
        path: path.into(),
        retention_period: topic.retention_period,
        retention_bytes: topic.retention_bytes,
        write_bytes_per_second: topic.write_bytes_per_second,
        write_burst_bytes: topic.write_burst_bytes,
        codecs: codec_names(&topic.codecs),
        settings: topic.settings.clone(),
        consumers: topic.consumers.iter().map(consumer).collect::<Result<_>>()?,
        producers: producers.collect(),
        partitions: (0..topic.partitions).map(partition).collect::<Result<_>>()?,
    })
}

/// A partition has no gaps, so the messages before a damaged block move up to those after it. Later ones stay.
struct Offsets {
    retained: Range<u64>,
    runs: Vec<Range<u64>>,
}

impl Offsets {
    fn of(reader: &TopicReader, partition: u32) -> Result<Self> {
        let statistics = reader.statistics(partition)?;
        Ok(Self { retained: statistics.start_offset..statistics.end_offset, runs: reader.runs(partition)? })
    }

    fn saved(&self, offset: u64) -> u64 {
        let intact_from_there: u64 = self.runs.iter().map(|run| run.end.saturating_sub(run.start.max(offset))).sum();
        let lost_from_there = self.retained.end.saturating_sub(offset.max(self.retained.start)) - intact_from_there;
        offset + lost_from_there
    }
}

pub fn changefeed(feed: &weir_store::Changefeed, topic: manifest::Topic) -> manifest::Changefeed {
    manifest::Changefeed { mode: word_for(&MODES, feed.mode), virtual_timestamps: feed.virtual_timestamps, topic }
}

/// Fails with the path of something that the transfer needs and the dump lacks.
pub fn save_transfer(
    transfer: &Transfer,
    source: &Topic,
    status: TransferStatus,
    dumped: &manifest::Manifest,
    with_data: bool,
) -> Result<manifest::Transfer, String> {
    let inside = |path: &String| relative(&dumped.root, path).map(String::from).ok_or_else(|| path.clone());
    let present = |path: &String| {
        let mut paths =
            dumped.tables.iter().map(|table| &table.path).chain(dumped.all_topics().map(|topic| &topic.path));
        inside(path).ok().filter(|wanted| paths.contains(wanted)).ok_or_else(|| path.clone())
    };
    let status = if with_data { status } else { TransferStatus::default() };
    Ok(manifest::Transfer {
        path: inside(&transfer.path)?,
        source: present(&source.path)?,
        target: present(&transfer.target)?,
        consumer: transfer.consumer.clone(),
        owns_consumer: transfer.owns_consumer,
        lambda: transfer.lambda.clone(),
        batch_size_bytes: transfer.batch_size_bytes,
        flush_interval: transfer.flush_interval,
        paused: transfer.is_paused,
        directory: transfer.directory.as_ref().map(inside).transpose()?,
        dead_letter_table: transfer.dead_letter_table.as_ref().map(present).transpose()?,
        dead_letters: status.dead_letters,
        failure: status.failure.map(|TransferFailure { message, at }| manifest::Failure { message, at }),
    })
}

pub fn create(transaction: &mut Transaction, saved: &manifest::Topic, path: &str) -> Result<Arc<Topic>> {
    transaction.create_topic(path, &changes_of(saved)?)
}

/// It records nothing of what has been loaded before.
pub fn add_changefeed(
    transaction: &mut Transaction,
    saved: &manifest::Changefeed,
    table: &Table,
) -> Result<Arc<Topic>> {
    let spec = ChangefeedSpec {
        name: saved.topic.path.rsplit('/').next().unwrap_or_default().into(),
        mode: meaning_of(&MODES, &saved.mode)?,
        virtual_timestamps: saved.virtual_timestamps,
        initial_scan: false,
        changes: changes_of(&saved.topic)?,
    };
    transaction.add_changefeed(table.id, &spec)
}

pub fn load(source: &Source, transaction: &mut Transaction, saved: &manifest::Topic, topic: &Topic) -> Result<()> {
    for (number, partition) in (0..).zip(&saved.partitions) {
        let parts = source
            .load(&partition.files, |_, file| source.context.store.stage_restored(topic, &file.rows(&columns())?))?;
        transaction.restore_partition(topic.id, number, partition.start_offset, parts)?;
    }
    for consumer in &saved.consumers {
        for (number, &offset) in (0..).zip(&consumer.offsets).filter(|(_, offset)| **offset > 0) {
            transaction.set_offset(topic.id, &consumer.name, number, offset)?;
        }
    }
    for &manifest::Producer { ref id, partition, last_seq_no, last_write_time, ref cursor } in &saved.producers {
        let cursor = cursor.as_deref().map(bytes_of).transpose()?;
        transaction.restore_producer(topic.id, id, Producer { partition, last_seq_no, cursor, last_write_time })?;
    }
    Ok(())
}

pub fn create_transfer(
    transaction: &mut Transaction,
    saved: &manifest::Transfer,
    root: &str,
    with_data: bool,
) -> Result<()> {
    let placed = |path: &String| joined(root, path);
    let source = transaction.topic(&placed(&saved.source));
    let transfer = Transfer {
        id: TransferId(0),
        path: placed(&saved.path),
        created: SystemTime::now().max(SystemTime::UNIX_EPOCH),
        version: 0,
        source: source
            .ok_or_else(|| error!(Damaged, "the dump lacks `{}`, the source of a transfer", saved.source))?
            .id,
        target: placed(&saved.target),
        consumer: saved.consumer.clone(),
        owns_consumer: saved.owns_consumer,
        lambda: saved.lambda.clone(),
        batch_size_bytes: saved.batch_size_bytes,
        flush_interval: saved.flush_interval,
        is_paused: saved.paused,
        directory: saved.directory.as_ref().map(placed),
        dead_letter_table: saved.dead_letter_table.as_ref().map(placed),
    };
    let failure =
        saved.failure.as_ref().map(|failure| TransferFailure { message: failure.message.clone(), at: failure.at });
    let status = if with_data {
        TransferStatus { failure, dead_letters: saved.dead_letters }
    } else {
        TransferStatus::default()
    };
    transaction.restore_transfer(&transfer, status).map(drop)
}

fn changes_of(saved: &manifest::Topic) -> Result<Vec<TopicChange>> {
    let codecs = |names: &[String]| names.iter().map(|name| name.parse()).collect::<Result<Vec<Codec>>>();
    let mut changes = vec![
        TopicChange::Partitions(saved.partitions.len() as u32),
        TopicChange::RetentionPeriod(Some(saved.retention_period)),
        TopicChange::RetentionBytes(saved.retention_bytes),
        TopicChange::WriteBytesPerSecond(saved.write_bytes_per_second),
        TopicChange::WriteBurstBytes(saved.write_burst_bytes),
        TopicChange::Codecs(codecs(&saved.codecs)?),
    ];
    changes.extend(saved.settings.iter().map(|(name, value)| TopicChange::Record(name.clone(), Some(value.clone()))));
    for consumer in &saved.consumers {
        let settings = vec![
            ConsumerChange::Important(consumer.important),
            ConsumerChange::ReadFrom(consumer.read_from),
            ConsumerChange::AvailabilityPeriod(consumer.availability_period),
            ConsumerChange::Codecs(codecs(&consumer.codecs)?),
        ];
        changes.push(TopicChange::AddConsumer(consumer.name.clone(), settings));
    }
    Ok(changes)
}

fn codec_names(codecs: &[Codec]) -> Vec<String> {
    codecs.iter().map(|codec| codec.name().into()).collect()
}
