//! What a topic is: its path, settings and consumers.

use crate::catalog::TableId;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};
use weir_types::topic::{ChangefeedMode, Codec, ConsumerChange, MAX_PARTITIONS, TopicChange, attribute_prefix};
use weir_types::{Result, bail, error, suggestion};

const DEFAULT_RETENTION: Duration = Duration::from_secs(24 * 3600);
const MAX_CHANGEFEED_RETENTION: Duration = Duration::from_secs(30 * 24 * 3600);
const MAX_CONSUMERS: usize = 3000;
const MAX_NAME_BYTES: usize = 255;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TopicId(pub u64);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Topic {
    pub id: TopicId,
    pub path: String,
    pub created: SystemTime,
    pub partitions: u32,
    pub retention_period: Duration,
    /// For each partition, as stored.
    pub retention_bytes: Option<u64>,
    /// The store only records the quota.
    pub write_bytes_per_second: Option<u64>,
    pub write_burst_bytes: Option<u64>,
    /// Empty if every codec is allowed.
    pub codecs: Vec<Codec>,
    /// Kept for `describe`; the store does not read them.
    pub settings: BTreeMap<String, String>,
    pub consumers: Vec<Consumer>,
    pub feed: Option<Changefeed>,
    /// Raised by each alteration, so that two cannot pass each other.
    pub(crate) version: u64,
    /// A consumer that is added again is a new one, with new offsets.
    last_consumer: u64,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Consumer {
    pub(crate) id: u64,
    pub name: String,
    pub is_important: bool,
    /// Messages written before this time are passed over.
    pub read_from: i64,
    pub availability_period: Option<Duration>,
    /// Kept for `describe`. A reader gets messages as they were written, whatever their codec.
    pub codecs: Vec<Codec>,
    /// The path of the transfer that reads with it.
    pub transfer: Option<String>,
}

/// What makes a topic the changefeed of a table.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Changefeed {
    pub table: TableId,
    pub name: String,
    pub mode: ChangefeedMode,
    pub virtual_timestamps: bool,
}

impl Topic {
    pub(crate) fn define(id: TopicId, path: &str, changes: &[TopicChange]) -> Result<Self> {
        let topic = Self {
            id,
            path: path.into(),
            created: SystemTime::now().max(SystemTime::UNIX_EPOCH),
            partitions: 1,
            retention_period: DEFAULT_RETENTION,
            retention_bytes: None,
            write_bytes_per_second: None,
            write_burst_bytes: None,
            codecs: Vec::new(),
            settings: BTreeMap::new(),
            consumers: Vec::new(),
            feed: None,
            version: 0,
            last_consumer: 0,
        };
        topic.altered(changes)
    }

    /// The last name of the path.
    pub fn name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }

    pub fn consumer(&self, name: &str) -> Result<&Consumer> {
        self.position(name).map(|at| &self.consumers[at])
    }

    /// What makes a new topic like this one.
    pub fn to_changes(&self) -> Vec<TopicChange> {
        let own = [
            TopicChange::Partitions(self.partitions),
            TopicChange::RetentionPeriod(Some(self.retention_period)),
            TopicChange::RetentionBytes(self.retention_bytes),
            TopicChange::WriteBytesPerSecond(self.write_bytes_per_second),
            TopicChange::WriteBurstBytes(self.write_burst_bytes),
            TopicChange::Codecs(self.codecs.clone()),
        ];
        let settings = self.settings.iter().map(|(name, value)| TopicChange::Record(name.clone(), Some(value.clone())));
        let consumers = self.consumers.iter().map(|consumer| {
            let changes = vec![
                ConsumerChange::Important(consumer.is_important),
                ConsumerChange::ReadFrom(consumer.read_from),
                ConsumerChange::AvailabilityPeriod(consumer.availability_period),
                ConsumerChange::Codecs(consumer.codecs.clone()),
            ];
            TopicChange::AddConsumer(consumer.name.clone(), changes)
        });
        own.into_iter().chain(settings).chain(consumers).collect()
    }

    pub(crate) fn altered(&self, changes: &[TopicChange]) -> Result<Self> {
        let mut topic = Self { version: self.version + 1, ..self.clone() };
        changes.iter().try_for_each(|change| topic.change(change))?;
        Ok(topic)
    }

    fn change(&mut self, change: &TopicChange) -> Result<()> {
        let unless_zero = |bytes: &Option<u64>| bytes.filter(|&bytes| bytes > 0);
        match change {
            TopicChange::Partitions(count) => self.set_partitions(*count)?,
            TopicChange::RetentionPeriod(Some(Duration::ZERO)) => {
                bail!(BadRequest, "the retention period of `{}` must be longer than zero", self.path)
            }
            TopicChange::RetentionPeriod(Some(period)) if self.feed.is_some() && *period > MAX_CHANGEFEED_RETENTION => {
                bail!(BadRequest, "changefeed `{}` may keep its records for at most 30 days", self.path)
            }
            TopicChange::RetentionPeriod(period) => self.retention_period = period.unwrap_or(DEFAULT_RETENTION),
            TopicChange::RetentionBytes(bytes) => self.retention_bytes = unless_zero(bytes),
            TopicChange::WriteBytesPerSecond(bytes) => self.write_bytes_per_second = unless_zero(bytes),
            TopicChange::WriteBurstBytes(bytes) => self.write_burst_bytes = unless_zero(bytes),
            TopicChange::Codecs(codecs) => self.codecs = distinct(codecs),
            TopicChange::Record(name, Some(value)) => drop(self.settings.insert(name.clone(), value.clone())),
            TopicChange::Record(name, None) => drop(self.settings.remove(name)),
            TopicChange::AddConsumer(name, changes) => self.add_consumer(name)?.change(changes),
            TopicChange::AlterConsumer(name, changes) => self.consumer_mut(name)?.change(changes),
            TopicChange::DropConsumer(name) => {
                if let Some(transfer) = &self.consumer(name)?.transfer {
                    bail!(Scheme, "transfer `{transfer}` reads with consumer `{name}`; drop the transfer first");
                }
                self.consumers.retain(|consumer| consumer.name != *name);
                let prefix = attribute_prefix(Some(name));
                self.settings.retain(|setting, _| !setting.starts_with(&prefix));
            }
        }
        Ok(())
    }

    fn set_partitions(&mut self, count: u32) -> Result<()> {
        let Self { path, partitions, .. } = self;
        if !(1..=MAX_PARTITIONS).contains(&count) {
            bail!(BadRequest, "topic `{path}` must have from 1 to {MAX_PARTITIONS} partitions");
        } else if count < *partitions {
            bail!(BadRequest, "topic `{path}` has {partitions} partitions, and their number cannot fall");
        } else if count != *partitions && self.feed.is_some() {
            bail!(BadRequest, "changefeed `{path}` keeps its {partitions} partitions, so that each key stays in one");
        }
        *partitions = count;
        Ok(())
    }

    fn add_consumer(&mut self, name: &str) -> Result<&mut Consumer> {
        if name.is_empty() || name.len() > MAX_NAME_BYTES || name.contains(char::is_control) {
            bail!(BadRequest, "the name of a consumer must be 1 to {MAX_NAME_BYTES} bytes of printable text");
        } else if self.consumers.iter().any(|consumer| consumer.name == name) {
            bail!(Scheme, "topic `{}` already has a consumer `{name}`", self.path);
        } else if self.consumers.len() == MAX_CONSUMERS {
            bail!(Scheme, "topic `{}` may have at most {MAX_CONSUMERS} consumers", self.path);
        }
        self.last_consumer += 1;
        self.consumers.push(Consumer { id: self.last_consumer, name: name.into(), ..Consumer::default() });
        self.consumer_mut(name)
    }

    pub(crate) fn consumer_mut(&mut self, name: &str) -> Result<&mut Consumer> {
        self.position(name).map(|at| &mut self.consumers[at])
    }

    /// Consumers are in order of id.
    pub(crate) fn consumer_with(&self, id: u64) -> Option<&Consumer> {
        self.consumers.binary_search_by_key(&id, |consumer| consumer.id).ok().map(|at| &self.consumers[at])
    }

    fn position(&self, name: &str) -> Result<usize> {
        let position = self.consumers.iter().position(|consumer| consumer.name == name);
        let hint = || suggestion(name, self.consumers.iter().map(|consumer| &consumer.name));
        position.ok_or_else(|| error!(Scheme, "topic `{}` has no consumer `{name}`{}", self.path, hint()))
    }

    pub fn check_partition(&self, partition: u32) -> Result<()> {
        if partition >= self.partitions {
            bail!(
                BadRequest,
                "topic `{}` has no partition {partition}; its last is {}",
                self.path,
                self.partitions - 1
            );
        }
        Ok(())
    }

    pub fn check_codec(&self, codec: Codec) -> Result<()> {
        if !self.codecs.is_empty() && !self.codecs.contains(&codec) {
            let allowed = self.codecs.iter().map(|codec| codec.name()).collect::<Vec<_>>().join(" or ");
            bail!(BadRequest, "topic `{}` does not allow the codec {}; use {allowed}", self.path, codec.name());
        }
        Ok(())
    }

    /// For messages that the store writes itself.
    pub(crate) fn own_codec(&self) -> Codec {
        self.codecs.iter().copied().find(|codec| !codec.is_opaque()).unwrap_or_default()
    }

    pub(crate) fn check_unread(&self) -> Result<()> {
        match self.consumers.iter().find_map(|consumer| consumer.transfer.as_ref()) {
            Some(transfer) => bail!(Scheme, "transfer `{transfer}` reads `{}`; drop the transfer first", self.path),
            None => Ok(()),
        }
    }

    /// The same for a key for as long as the count stays. The log relies on that.
    pub(crate) fn partition_for(&self, key: &[u8]) -> u32 {
        ((u64::from(crc32fast::hash(key).wrapping_mul(0x9E37_79B1)) * u64::from(self.partitions)) >> 32) as u32
    }
}

impl Consumer {
    fn change(&mut self, changes: &[ConsumerChange]) {
        for change in changes {
            match change {
                ConsumerChange::Important(is_important) => self.is_important = *is_important,
                ConsumerChange::ReadFrom(time) => self.read_from = *time,
                ConsumerChange::AvailabilityPeriod(period) => {
                    self.availability_period = period.filter(|period| !period.is_zero());
                }
                ConsumerChange::Codecs(codecs) => self.codecs = distinct(codecs),
            }
        }
    }

    /// For how many microseconds retention keeps a message that it has yet to read.
    pub(crate) fn hold(&self) -> i64 {
        if self.is_important || self.transfer.is_some() { i64::MAX } else { self.availability_period.map_or(0, micros) }
    }
}

pub fn micros(period: Duration) -> i64 {
    period.as_micros().try_into().unwrap_or(i64::MAX)
}

fn distinct(codecs: &[Codec]) -> Vec<Codec> {
    let mut codecs = codecs.to_vec();
    codecs.sort();
    codecs.dedup();
    codecs
}
