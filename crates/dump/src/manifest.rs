//! `manifest.json`: everything in a dump but its rows and messages.
//!
//! The file is `{"weir_dump": version, "crc32": checksum of the next value's text, "contents": ...}`.
//! This is stored data. A new field must have a default, and must raise [`VERSION`] so that an older Weir refuses
//! the dump instead of restoring part of it. `tests/version_1` must always restore.
//!
//! Paths count from the dumped directory. Times are microseconds since 1970, and bytes are base64.

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use std::collections::BTreeMap;
use std::time::Duration;
use weir_types::{Error, Result, bail, error};

pub const NAME: &str = "manifest.json";
/// Version 2 adds permissions and roles. A dump with neither is written as version 1.
const VERSION: u32 = 2;

#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Manifest {
    /// The dumped directory's path in its database, which the texts of views go by.
    pub root: String,
    pub directories: Vec<String>,
    pub tables: Vec<Table>,
    pub views: Vec<View>,
    pub topics: Vec<Topic>,
    pub transfers: Vec<Transfer>,
    /// By path.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub permissions: BTreeMap<String, Permissions>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub roles: Vec<Role>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Permissions {
    pub owner: Option<String>,
    /// YDB's names of rights, by user or group.
    pub granted: BTreeMap<String, Vec<String>>,
    pub inherits: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Role {
    pub name: String,
    pub groups: Vec<String>,
    /// `None` for a group.
    pub login: Option<Login>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Login {
    pub allowed: bool,
    pub password_hash: Option<String>,
    /// In PEM, by id.
    pub public_keys: BTreeMap<String, String>,
}

/// One Parquet file of one row group.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct File {
    pub name: String,
    pub rows: u64,
    pub bytes: u64,
    pub crc32: u32,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Table {
    pub path: String,
    pub columns: Vec<Column>,
    /// Empty for a table without a key, whose files hold its rows in order.
    pub key: Vec<String>,
    pub indexes: Vec<Index>,
    pub ttl: Option<Ttl>,
    pub partitioning: Partitioning,
    pub settings: BTreeMap<String, String>,
    pub changefeeds: Vec<Changefeed>,
    pub view: Option<ViewTable>,
    pub files: Vec<File>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ViewTable {
    /// One outside the dumped directory counts from the database's root, and starts with `/`.
    pub physical_table: String,
    pub default_policy: String,
    /// For each column but the partition, its field and its policy.
    pub fields: Vec<(String, String)>,
}

/// A value is its text, or for String and Yson its bytes.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Column {
    pub name: String,
    /// As in `CREATE TABLE`.
    pub r#type: String,
    pub not_null: bool,
    pub family: Option<String>,
    pub default: Option<String>,
    /// For a Serial column, the last value that it issued.
    pub serial: Option<i64>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Index {
    pub name: String,
    pub columns: Vec<String>,
    pub cover: Vec<String>,
    pub unique: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Ttl {
    pub column: String,
    pub seconds: u64,
    pub unit: Option<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Partitioning {
    pub by_size: bool,
    pub by_load: bool,
    pub size_mb: u64,
    pub min_count: u64,
    pub max_count: u64,
    /// Where each partition but the first starts: values of the key's first columns.
    pub split_keys: Vec<Vec<Option<String>>>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct View {
    pub path: String,
    pub text: String,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Changefeed {
    pub mode: String,
    pub virtual_timestamps: bool,
    /// Its path is the table's and then its name.
    pub topic: Topic,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Topic {
    pub path: String,
    pub retention_period: Duration,
    pub retention_bytes: Option<u64>,
    pub write_bytes_per_second: Option<u64>,
    pub write_burst_bytes: Option<u64>,
    pub codecs: Vec<String>,
    pub settings: BTreeMap<String, String>,
    pub consumers: Vec<Consumer>,
    pub producers: Vec<Producer>,
    pub partitions: Vec<Partition>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Partition {
    pub start_offset: u64,
    pub files: Vec<File>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Consumer {
    pub name: String,
    pub important: bool,
    pub read_from: i64,
    pub availability_period: Option<Duration>,
    pub codecs: Vec<String>,
    /// What it has committed in each partition.
    pub offsets: Vec<u64>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Producer {
    pub id: String,
    pub partition: u32,
    pub last_seq_no: u64,
    pub last_write_time: i64,
    /// How far it has followed its file.
    pub cursor: Option<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Transfer {
    pub path: String,
    pub source: String,
    pub target: String,
    pub consumer: String,
    pub owns_consumer: bool,
    pub lambda: String,
    pub batch_size_bytes: Option<u64>,
    pub flush_interval: Option<Duration>,
    pub paused: bool,
    pub directory: Option<String>,
    pub dead_letter_table: Option<String>,
    pub dead_letters: u64,
    pub failure: Option<Failure>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Failure {
    pub message: String,
    /// A partition and an offset.
    pub at: Option<(u32, u64)>,
}

#[derive(Deserialize)]
struct Envelope<'a> {
    weir_dump: u32,
    crc32: Option<u32>,
    #[serde(borrow)]
    contents: Option<&'a RawValue>,
}

impl Manifest {
    pub fn to_json(&self) -> Result<String> {
        let contents = serde_json::to_string_pretty(self).map_err(Error::internal)?;
        let crc32 = crc32fast::hash(contents.as_bytes());
        let version = if self.permissions.is_empty() && self.roles.is_empty() { 1 } else { VERSION };
        Ok(format!("{{\"weir_dump\": {version}, \"crc32\": {crc32}, \"contents\": {contents}}}\n"))
    }

    pub fn from_json(json: &[u8]) -> Result<Self> {
        let damaged = |cause: serde_json::Error| error!(Damaged, "{NAME} is damaged: {cause}");
        let Envelope { weir_dump: version, crc32, contents } = serde_json::from_slice(json).map_err(damaged)?;
        if !(1..=VERSION).contains(&version) {
            bail!(Unsupported, "{NAME} has version {version}, and this Weir reads up to {VERSION}; use a newer one");
        }
        match contents.map(RawValue::get).filter(|text| Some(crc32fast::hash(text.as_bytes())) == crc32) {
            Some(text) => serde_json::from_str(text).map_err(damaged),
            None => bail!(Damaged, "{NAME} is damaged: it does not match its checksum"),
        }
    }

    /// Changefeeds too.
    pub fn all_topics(&self) -> impl Iterator<Item = &Topic> {
        self.topics.iter().chain(self.tables.iter().flat_map(|table| &table.changefeeds).map(|feed| &feed.topic))
    }

    pub fn row_files(&self) -> impl Iterator<Item = &File> {
        self.tables.iter().flat_map(|table| &table.files)
    }

    pub fn message_files(&self) -> impl Iterator<Item = &File> {
        self.all_topics().flat_map(|topic| &topic.partitions).flat_map(|partition| &partition.files)
    }

    /// The path of each transfer, view, topic and table, in an order in which they can be dropped.
    pub fn objects(&self) -> impl Iterator<Item = &String> {
        (self.transfers.iter().map(|transfer| &transfer.path))
            .chain(self.views.iter().map(|view| &view.path))
            .chain(self.topics.iter().map(|topic| &topic.path))
            .chain(self.tables.iter().map(|table| &table.path))
    }

    /// Those inside the dumped directory, each once. Restoring their views makes them.
    pub fn physical_tables(&self) -> impl Iterator<Item = &String> {
        let all = self.tables.iter().filter_map(|table| Some(&table.view.as_ref()?.physical_table));
        all.filter(|path| !path.starts_with('/')).unique()
    }

    /// Every path but the root's own.
    pub fn paths(&self) -> impl Iterator<Item = &String> {
        let feeds = self.tables.iter().flat_map(|table| &table.changefeeds).map(|feed| &feed.topic.path);
        self.directories.iter().chain(self.objects()).chain(self.physical_tables()).chain(feeds)
    }

    pub fn summary(&self, with_data: bool, notes: Vec<String>) -> crate::DumpSummary {
        let mut summary = crate::DumpSummary { objects: self.objects().count(), notes, ..Default::default() };
        if with_data {
            summary.rows = self.row_files().map(|file| file.rows).sum();
            summary.messages = self.message_files().map(|file| file.rows).sum();
            summary.bytes = self.row_files().chain(self.message_files()).map(|file| file.bytes).sum();
        }
        summary
    }
}

/// The word that a manifest has for one of `named`.
pub fn word_for<T: PartialEq>(named: &[(&str, T)], value: T) -> String {
    named.iter().find(|(_, known)| *known == value).expect("every value has a word").0.into()
}

pub fn meaning_of<T: Copy>(named: &[(&str, T)], word: &str) -> Result<T> {
    let found = named.iter().find(|(known, _)| *known == word).map(|(_, value)| *value);
    found.ok_or_else(|| error!(Damaged, "{NAME} has the unknown word {word:?}"))
}
