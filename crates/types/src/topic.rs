//! The words for topics, changefeeds and transfers that the language, the command line and the store share.
//!
//! The store keeps some of these as they are serialised, so a new variant goes last in its enum.

use crate::{Column, Error, YqlType, error};
use serde::{Deserialize, Serialize};
use std::borrow::Cow;
use std::ops::RangeInclusive;
use std::time::Duration;

pub const MAX_MESSAGE_BYTES: usize = 128 << 20;
pub const MAX_PARTITIONS: u32 = 10_000;

/// How messages are compressed. Weir undoes gzip and zstd for its readers, and leaves the others to them.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Codec {
    #[default]
    Raw,
    Gzip,
    Zstd,
    Lzop,
    /// One of [`Self::CUSTOM`].
    Custom(u16),
}

impl Codec {
    pub const CUSTOM: RangeInclusive<u16> = 10_000..=19_999;

    pub fn name(self) -> Cow<'static, str> {
        match self {
            Self::Raw => "raw".into(),
            Self::Gzip => "gzip".into(),
            Self::Zstd => "zstd".into(),
            Self::Lzop => "lzop".into(),
            Self::Custom(number) => number.to_string().into(),
        }
    }

    /// Whether only the applications that use it can undo it.
    pub fn is_opaque(self) -> bool {
        matches!(self, Self::Lzop | Self::Custom(_))
    }
}

impl std::str::FromStr for Codec {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let custom = text.trim().parse().ok().filter(|number| Self::CUSTOM.contains(number)).map(Self::Custom);
        let mut named = [Self::Raw, Self::Gzip, Self::Zstd, Self::Lzop].into_iter();
        custom
            .or_else(|| named.find(|it| it.name().eq_ignore_ascii_case(text.trim())))
            .ok_or_else(|| error!(BadRequest, "unknown codec {text:?}; use raw, gzip or zstd"))
    }
}

/// A change to a topic. A new topic is the defaults and a list of these. `None` restores a default.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum TopicChange {
    /// The count never falls.
    Partitions(u32),
    RetentionPeriod(Option<Duration>),
    /// For each partition.
    RetentionBytes(Option<u64>),
    /// For each partition.
    WriteBytesPerSecond(Option<u64>),
    WriteBurstBytes(Option<u64>),
    /// An empty list allows every codec.
    Codecs(Vec<Codec>),
    /// A setting that is only recorded. Its name is in lower case.
    Record(String, Option<String>),
    AddConsumer(String, Vec<ConsumerChange>),
    AlterConsumer(String, Vec<ConsumerChange>),
    DropConsumer(String),
}

/// What the names of the recorded settings start with that are the attributes of a topic, or of one of its consumers.
pub fn attribute_prefix(consumer: Option<&str>) -> String {
    consumer.map_or("attribute.".into(), |name| format!("consumer[{name:?}].attribute."))
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum ConsumerChange {
    /// Retention keeps what an important consumer has yet to read.
    Important(bool),
    /// Messages written before this time, in microseconds, are passed over.
    ReadFrom(i64),
    /// Retention keeps unread messages for this long.
    AvailabilityPeriod(Option<Duration>),
    Codecs(Vec<Codec>),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum ChangefeedMode {
    KeysOnly,
    Updates,
    NewImage,
    OldImage,
    NewAndOldImages,
}

impl ChangefeedMode {
    pub const ALL: [Self; 5] = [Self::KeysOnly, Self::Updates, Self::NewImage, Self::OldImage, Self::NewAndOldImages];

    pub fn name(self) -> &'static str {
        ["KEYS_ONLY", "UPDATES", "NEW_IMAGE", "OLD_IMAGE", "NEW_AND_OLD_IMAGES"][self as usize]
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ChangefeedSpec {
    pub name: String,
    pub mode: ChangefeedMode,
    pub virtual_timestamps: bool,
    pub initial_scan: bool,
    /// For its topic.
    pub changes: Vec<TopicChange>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum TransferChange {
    /// A script that stands alone and ends with the lambda.
    Lambda(String),
    BatchSizeBytes(u64),
    FlushInterval(Duration),
    /// Only for a new transfer.
    Consumer(String),
    Paused(bool),
    /// A normalised path, under which `__ydb_table` may name a row's table.
    Directory(String),
    /// A normalised path. `None` makes a bad message stop the transfer again.
    DeadLetterTable(Option<String>),
}

/// The members of a message: a transfer's `$msg`, and the columns of a topic in a query.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum MessageField {
    Partition,
    Offset,
    Data,
    Key,
    Attributes,
    ProducerId,
    MessageGroupId,
    SeqNo,
    CreateTimestamp,
    WriteTimestamp,
}

impl MessageField {
    pub const ALL: [Self; 10] = [
        Self::Partition,
        Self::Offset,
        Self::Data,
        Self::Key,
        Self::Attributes,
        Self::ProducerId,
        Self::MessageGroupId,
        Self::SeqNo,
        Self::CreateTimestamp,
        Self::WriteTimestamp,
    ];

    pub fn column(self) -> Column {
        match self {
            Self::Partition => Column::new("_partition", YqlType::Uint32),
            Self::Offset => Column::new("_offset", YqlType::Uint64),
            Self::Data => Column::new("_data", YqlType::String),
            Self::Key => Column::new("_key", YqlType::String.nullable()),
            Self::Attributes => {
                Column::new("_attributes", YqlType::Dict(YqlType::String.into(), YqlType::String.into()))
            }
            Self::ProducerId => Column::new("_producer_id", YqlType::String),
            Self::MessageGroupId => Column::new("_message_group_id", YqlType::String),
            Self::SeqNo => Column::new("_seq_no", YqlType::Uint64),
            Self::CreateTimestamp => Column::new("_create_timestamp", YqlType::Timestamp),
            Self::WriteTimestamp => Column::new("_write_timestamp", YqlType::Timestamp),
        }
    }
}
