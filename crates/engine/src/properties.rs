//! `.sys/properties`: what a table or a topic has besides its columns and partitions, each as YQL would say it.

use crate::scheme::{describe_table, interval_text};
use crate::system_tables::{Row, text};
use crate::topics::describe_topic;
use weir_store::{Table, Topic, Transaction};
use weir_types::Result;

/// A kind, a name and a value.
type Property = (&'static str, String, String);

/// With a `path`, only that object's.
pub fn rows(transaction: &mut Transaction, path: Option<&str>) -> Result<Vec<Row>> {
    let (is_wanted, mut rows) = (|own: &str| path.is_none_or(|path| path == own), Vec::new());
    let mut add = |path: &str, properties: Vec<Property>| {
        let row = |(kind, name, value)| vec![text(path), text(kind), text(name), text(value)];
        rows.extend(properties.into_iter().map(row));
    };
    for table in transaction.tables().iter().filter(|table| is_wanted(&table.path)) {
        add(&table.path, of_table(transaction, table)?);
    }
    for topic in transaction.topics().iter().filter(|topic| is_wanted(&topic.path)) {
        add(&topic.path, of_topic(transaction, topic)?);
    }
    Ok(rows)
}

fn of_table(transaction: &mut Transaction, table: &Table) -> Result<Vec<Property>> {
    let own = describe_table(transaction, table)?;
    let indexes = own.indexes.into_iter().map(|index| {
        let unique = if index.unique { " UNIQUE" } else { "" };
        let cover = if index.cover.is_empty() { String::new() } else { format!(" COVER ({})", index.cover.join(", ")) };
        ("index", index.name, format!("GLOBAL{unique} ON ({}){cover}", index.columns.join(", ")))
    });
    let defaults = own.columns.into_iter().filter_map(|column| {
        Some(("default", column.name, column.default.or(column.is_serial.then(|| "Serial".into()))?))
    });
    let feeds = own.changefeeds.into_iter().map(|(name, mode)| ("changefeed", name, mode.name().into()));
    let families = own.families.into_iter().map(|(name, value)| ("family", name, value));
    let settings = own.settings.into_iter().map(|(name, value)| ("setting", name, value));
    Ok(indexes.chain(defaults).chain(feeds).chain(families).chain(settings).collect())
}

fn of_topic(transaction: &mut Transaction, topic: &Topic) -> Result<Vec<Property>> {
    let own = describe_topic(transaction, topic)?;
    let applied = [
        ("retention_period", Some(interval_text(own.retention_period.as_micros().try_into().unwrap_or(i64::MAX)))),
        ("retention_storage_mb", own.retention_bytes.map(|bytes| (bytes >> 20).to_string())),
        ("partition_write_speed_bytes_per_second", own.write_bytes_per_second.map(|speed| speed.to_string())),
        ("partition_write_burst_bytes", own.write_burst_bytes.map(|bytes| bytes.to_string())),
    ];
    let applied = applied.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?)));
    Ok(applied.chain(own.settings).map(|(name, value)| ("setting", name, value)).collect())
}
