//! Listing, describing, creating and removing what the catalog holds.

use crate::catalog::{existing_table, given_columns, key_positions};
use crate::topics::{TopicDescription, describe_topic};
use crate::transfers::{TransferDescription, describe_transfer};
use crate::{Session, alter};
use arrow::array::ArrayRef;
use serde::{Deserialize, Serialize};
use std::time::{Duration, SystemTime};
use weir_store::{Entry as Stored, Table, Transaction, ViewTable};
use weir_types::access::Rights;
use weir_types::text::{Formatter, push_interval};
use weir_types::topic::ChangefeedMode;
use weir_types::view_table::Policy;
use weir_types::{ErrorKind, Result, YqlType, error};
use weir_yql::normalize_path;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Entry {
    /// Relative to the directory that was listed.
    pub path: String,
    pub kind: EntryKind,
    #[serde(default)]
    pub owner: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum EntryKind {
    Directory,
    Table { bytes: u64, created: SystemTime },
    View { created: SystemTime },
    Topic { bytes: u64, created: SystemTime },
    Transfer { created: SystemTime },
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum PathDescription {
    Directory { name: String, entries: Vec<Entry> },
    Table(TableDescription),
    View { name: String, text: String },
    Topic(TopicDescription),
    Transfer(TransferDescription),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct TableDescription {
    pub name: String,
    pub columns: Vec<ColumnDescription>,
    pub indexes: Vec<IndexDescription>,
    pub changefeeds: Vec<(String, ChangefeedMode)>,
    /// Names, and settings as in `FAMILY name (...)`.
    pub families: Vec<(String, String)>,
    /// Positions in `columns`; empty for a table without a key.
    pub key: Vec<usize>,
    pub created: SystemTime,
    /// Names and values, as in `WITH (...)`.
    pub settings: Vec<(String, String)>,
    pub partitions: Vec<PartitionDescription>,
    pub view: Option<ViewTableDescription>,
    /// Of a physical table, the paths of its views.
    pub views: Option<Vec<String>>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ViewTableDescription {
    pub physical_table: String,
    /// For each column, its field and policy.
    pub fields: Vec<(String, Policy)>,
    /// Names, and numbers of rows.
    pub partitions: Vec<(String, u64)>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ColumnDescription {
    pub name: String,
    pub ty: YqlType,
    pub family: Option<String>,
    /// The text of the value.
    pub default: Option<String>,
    pub is_serial: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct IndexDescription {
    pub name: String,
    pub columns: Vec<String>,
    pub cover: Vec<String>,
    pub unique: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct PartitionDescription {
    /// The text of each value in its first key. The first partition has none.
    pub start: Vec<String>,
    pub rows: u64,
    pub bytes: u64,
}

impl Session<'_> {
    pub fn list(&self, path: &str, recursive: bool) -> Result<Vec<Entry>> {
        let path = normalize_path("", path)?;
        self.read_catalog(|transaction| match object_at(transaction, &path) {
            Some(object) => Ok(vec![entry(transaction, &path, &object)?]),
            None => children(transaction, &path, recursive),
        })
    }

    pub fn describe(&self, path: &str) -> Result<PathDescription> {
        let path = normalize_path("", path)?;
        let name = if path.is_empty() { "local" } else { last_name(&path) }.into();
        self.read_catalog(|transaction| {
            Ok(match object_at(transaction, &path) {
                Some(Stored::Table(table)) => PathDescription::Table(describe_table(transaction, &table)?),
                Some(Stored::View(view)) => PathDescription::View { name, text: view.text.clone() },
                Some(Stored::Topic(topic)) => PathDescription::Topic(describe_topic(transaction, &topic)?),
                Some(Stored::Transfer(own)) => {
                    PathDescription::Transfer(describe_transfer(&self.engine.transfers, transaction, &own)?)
                }
                _ => PathDescription::Directory { name, entries: children(transaction, &path, false)? },
            })
        })
    }

    pub fn drop_table(&self, path: &str) -> Result<()> {
        self.change_catalog(path, |transaction, path| transaction.drop_table(existing_table(transaction, path)?.id))
    }

    pub fn drop_view(&self, path: &str) -> Result<()> {
        self.change_catalog(path, Transaction::drop_view)
    }

    /// Rewrites the store so that no file holds a row that was deleted or replaced.
    pub fn compact(&self) -> Result<()> {
        /// A running query keeps the files that it reads.
        const PATIENCE: Duration = Duration::from_secs(60);
        self.begin().require("", Rights::ALTER_SCHEMA)?;
        self.engine.store.erase(PATIENCE, || self.cancel.check())?;
        self.engine.wait_for_workers(&self.cancel)
    }

    /// Creates its parents too. Whether it was missing.
    pub fn make_directory(&self, path: &str) -> Result<bool> {
        self.change_catalog(path, Transaction::create_directory)
    }

    /// With `recursive` it takes everything inside with it, in one commit. The root is then emptied, and stays.
    pub fn remove_directory(&self, path: &str, recursive: bool) -> Result<()> {
        self.change_catalog(path, |transaction, path| {
            if recursive && transaction.list(path).is_some() {
                empty_directory(transaction, path)?;
                if path.is_empty() {
                    return Ok(());
                }
            } else if !path.is_empty() && transaction.list(path).is_some_and(|children| !children.is_empty()) {
                return Err(error!(Scheme, "directory `{path}` is not empty; -r removes it with all that it holds"));
            }
            transaction.remove_directory(path)
        })
    }

    /// Runs again if another change gets there first.
    pub(crate) fn change_catalog<T>(
        &self,
        path: &str,
        change: impl Fn(&mut Transaction, &str) -> Result<T>,
    ) -> Result<T> {
        let path = normalize_path("", path)?;
        loop {
            self.cancel.check()?;
            let mut transaction = self.begin();
            transaction.require_visible(&path)?;
            let outcome = change(&mut transaction, &path)?;
            match transaction.commit() {
                Err(error) if error.kind == ErrorKind::Aborted => {}
                committed => return committed?.wait().map(|()| outcome),
            }
        }
    }

    pub(crate) fn read_catalog<T>(&self, read: impl FnOnce(&mut Transaction) -> Result<T>) -> Result<T> {
        let mut transaction = self.begin();
        let found = read(&mut transaction);
        transaction.durability().wait().and(found)
    }
}

fn children(transaction: &mut Transaction, directory: &str, recursive: bool) -> Result<Vec<Entry>> {
    transaction.require_visible(directory)?;
    let listed = transaction.list(directory).ok_or_else(|| transaction.absent("path", directory))?;
    let mut entries = Vec::new();
    for child in listed {
        entries.push(entry(transaction, directory, &child)?);
        if recursive && let Stored::Directory(name) = child {
            let below = children(transaction, &normalize_path(directory, &name)?, true)?;
            entries.extend(below.into_iter().map(|entry| Entry { path: format!("{name}/{}", entry.path), ..entry }));
        }
    }
    Ok(entries)
}

fn object_at(transaction: &Transaction, path: &str) -> Option<Stored> {
    (transaction.table(path).map(Stored::Table))
        .or_else(|| transaction.view(path).map(Stored::View))
        .or_else(|| transaction.topic(path).map(Stored::Topic))
        .or_else(|| transaction.transfer(path).map(Stored::Transfer))
}

fn empty_directory(transaction: &mut Transaction, directory: &str) -> Result<()> {
    // A topic cannot go while a transfer reads it.
    for transfer in transaction.transfers() {
        if is_under(&transfer.path, directory) {
            transaction.drop_transfer(transfer.id)?;
        }
    }
    // Nor can a physical table while it has views.
    for table in transaction.tables().iter().filter(|table| is_under(&table.path, directory)) {
        if transaction.view_table(table.id).is_some() {
            transaction.drop_table(table.id)?;
        }
    }
    transaction.list(directory).into_iter().flatten().try_for_each(|child| match child {
        Stored::Table(table) => transaction.drop_table(table.id),
        Stored::View(view) => transaction.drop_view(&view.path),
        Stored::Topic(topic) => transaction.drop_topic(topic.id),
        Stored::Transfer(transfer) => transaction.drop_transfer(transfer.id),
        Stored::Directory(name) => {
            let path = normalize_path(directory, &name)?;
            empty_directory(transaction, &path).and_then(|()| transaction.remove_directory(&path))
        }
    })
}

/// Whether the path is `root`, or inside it.
pub fn is_under(path: &str, root: &str) -> bool {
    root.is_empty() || path.strip_prefix(root).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

pub fn last_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or_default()
}

/// Only a directory, which has just its name, needs the `parent`.
fn entry(transaction: &mut Transaction, parent: &str, object: &Stored) -> Result<Entry> {
    let (path, kind) = match object {
        Stored::Directory(name) => (&normalize_path(parent, name)?, EntryKind::Directory),
        Stored::View(view) => (&view.path, EntryKind::View { created: view.created }),
        Stored::Transfer(transfer) => (&transfer.path, EntryKind::Transfer { created: transfer.created }),
        Stored::Table(table) => {
            (&table.path, EntryKind::Table { bytes: transaction.statistics(table.id)?.bytes, created: table.created })
        }
        Stored::Topic(topic) => {
            let bytes = describe_topic(transaction, topic)?.partitions.iter().map(|partition| partition.bytes).sum();
            (&topic.path, EntryKind::Topic { bytes, created: topic.created })
        }
    };
    Ok(Entry { path: last_name(path).into(), kind, owner: transaction.permissions(path)?.owner })
}

/// The text of a one-row array.
fn value_text(ty: &YqlType, value: &ArrayRef) -> Result<String> {
    if value.is_null(0) {
        return Ok("NULL".to_owned());
    }
    let mut text = Vec::new();
    Formatter::new(ty.required(), value)?.push(&mut text, 0);
    Ok(String::from_utf8_lossy(&text).into_owned())
}

fn ttl_text(table: &Table) -> Option<String> {
    let ttl = table.ttl.as_ref()?;
    let interval = interval_text(ttl.seconds as i64 * weir_types::text::MICROS_PER_SECOND);
    let unit = ttl.unit.map(|unit| format!(" AS {unit:?}").to_uppercase()).unwrap_or_default();
    Some(format!("{interval} ON {}{unit}", table.column(ttl.column)?.name))
}

/// As a literal of YQL.
pub fn interval_text(micros: i64) -> String {
    let mut text = Vec::new();
    push_interval(&mut text, micros);
    format!("Interval(\"{}\")", String::from_utf8_lossy(&text))
}

pub fn partitions(transaction: &mut Transaction, table: &Table) -> Result<Vec<PartitionDescription>> {
    let key = key_positions(table);
    let key_text = |(index, value): (usize, &ArrayRef)| {
        value_text(key.get(index).map_or(&YqlType::Uint64, |&position| &table.columns[position].ty), value)
    };
    let partitions = transaction.statistics(table.id)?.partitions.into_iter().map(|partition| {
        let start = partition.start.iter().enumerate().map(key_text).collect::<Result<_>>()?;
        Ok(PartitionDescription { start, rows: partition.rows, bytes: partition.bytes })
    });
    partitions.collect()
}

pub fn describe_table(transaction: &mut Transaction, table: &Table) -> Result<TableDescription> {
    if !transaction.has_right_on(&table.path) {
        transaction.require(&table.path, weir_types::access::Rights::DESCRIBE_SCHEMA)?;
    }
    let columns = table.columns.iter().take(given_columns(transaction, table).len()).map(|column| {
        let default = column.default_value()?.map(|value| value_text(&column.ty, &value)).transpose()?;
        let (name, ty, family) = (column.name.clone(), column.ty.clone(), column.family.clone());
        Ok(ColumnDescription { name, ty, family, default, is_serial: column.is_serial() })
    });
    let indexes = table.indexes.iter().map(|index| IndexDescription {
        name: index.name.clone(),
        columns: table.names_of(&index.columns),
        cover: table.names_of(&index.cover),
        unique: index.is_unique,
    });
    let feeds = transaction.changefeeds(table.id).into_iter();
    let auto = &table.auto_partitioning;
    let switch = |on: bool| if on { "ENABLED" } else { "DISABLED" }.to_owned();
    let settings = [
        ("BY_SIZE", switch(auto.by_size)),
        ("BY_LOAD", switch(auto.by_load)),
        ("PARTITION_SIZE_MB", auto.partition_size_mb.to_string()),
        ("MIN_PARTITIONS_COUNT", auto.min_partitions.to_string()),
        ("MAX_PARTITIONS_COUNT", auto.max_partitions.to_string()),
    ];
    let settings = settings.into_iter().map(|(name, value)| (format!("AUTO_PARTITIONING_{name}"), value));
    Ok(TableDescription {
        name: table.name().into(),
        created: table.created,
        settings: settings
            .chain(alter::recorded_settings(table))
            .chain(ttl_text(table).map(|ttl| ("TTL".into(), ttl)))
            .collect(),
        partitions: partitions(transaction, table)?,
        changefeeds: feeds.filter_map(|topic| Some((topic.name().into(), topic.feed.as_ref()?.mode))).collect(),
        columns: columns.collect::<Result<_>>()?,
        indexes: indexes.collect(),
        families: alter::families(table).into_iter().collect(),
        key: key_positions(table),
        view: transaction.view_table(table.id).map(|view| describe_view(transaction, &view)).transpose()?,
        views: transaction.views_of(table.id).map(|views| views.iter().map(|view| view.table.path.clone()).collect()),
    })
}

pub fn physical_path(transaction: &Transaction, view: &ViewTable) -> String {
    transaction.table_by_id(view.physical).map(|table| table.path.clone()).unwrap_or_default()
}

fn describe_view(transaction: &mut Transaction, view: &ViewTable) -> Result<ViewTableDescription> {
    Ok(ViewTableDescription {
        physical_table: physical_path(transaction, view),
        fields: view.fields.iter().map(|field| (field.name.clone(), field.policy)).collect(),
        partitions: transaction.view_partitions(view.table.id)?,
    })
}
