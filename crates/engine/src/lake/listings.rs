//! The small tables of the lake: `status`, `list()`, and those that say what the WebSocket's SQL is like.

use crate::system_tables::{batch_of, number, text};
use arrow::array::RecordBatch;
use std::time::SystemTime;
use weir_buckets::Address;
use weir_lake::Visit;
use weir_types::text::Value;
use weir_types::{Column, Result, YqlType, bail};

type Cell = Option<Value<'static>>;

fn time(time: impl Into<SystemTime>) -> Cell {
    number(time.into().duration_since(SystemTime::UNIX_EPOCH).ok()?.as_micros() as u64)
}

fn table<const N: usize>(columns: [Column; N], rows: impl IntoIterator<Item = [Cell; N]>) -> Result<RecordBatch> {
    batch_of(&columns, rows.into_iter().map(Vec::from).collect())
}

pub fn text_table<const N: usize>(
    names: [&str; N],
    rows: impl IntoIterator<Item = [impl ToString; N]>,
) -> Result<RecordBatch> {
    table(names.map(|name| Column::new(name, YqlType::Utf8)), rows.into_iter().map(|row| row.map(text)))
}

pub fn status_columns() -> [Column; 8] {
    use YqlType::*;
    let columns = [
        ("key", Utf8),
        ("state", Utf8),
        ("version", Utf8),
        ("file_bytes", Uint64),
        ("cached_bytes", Uint64),
        ("cached_columns", Uint64),
        ("uses", Uint64),
        ("last_used", Timestamp),
    ];
    columns.map(|(name, ty)| Column::new(name, ty))
}

pub fn status_rows(reading: &weir_lake::Reading) -> Result<RecordBatch> {
    let rows = reading.status().into_iter().map(|own| {
        let [file_bytes, bytes, columns, uses] =
            [own.file_bytes, own.cached_bytes, own.cached_columns, own.uses].map(number);
        [text(own.key), text(own.state.name()), text(own.version), file_bytes, bytes, columns, uses, time(own.used_at)]
    });
    table(status_columns(), rows)
}

/// The buckets that the caller may use, or the objects and folders directly in a directory.
pub async fn list(visit: &Visit, url: &str) -> Result<RecordBatch> {
    use YqlType::*;
    let (reading, column) = (&visit.reading, |(name, ty): (&str, YqlType)| Column::new(name, ty.nullable()));
    if url == "s3://" {
        let names = reading.catalog()?.clone().bucket_names().await?;
        visit.usage.lock().requests += 1;
        let allowed = names.into_iter().filter(|own| reading.may_read(&format!("s3://{}/", own.name)));
        let rows = allowed.map(|own| [text(own.name), own.creation_date.and_then(time)]);
        return table([("Name", Utf8), ("CreationDate", Timestamp64)].map(column), rows);
    } else if !weir_buckets::is_url(url) {
        bail!(Query, "list takes 's3://' or a URL such as 's3://bucket/folder/', not {url:?}");
    }
    let address = Address::parse(url)?;
    let listing = reading.bucket(&address)?.list(&address.key, false).await.map_err(|error| error.context(url))?;
    visit.usage.lock().requests += listing.requests;
    let may_read = |key: &str| reading.may_read(&address.with_key(key).to_string());
    let folders = listing
        .directories
        .into_iter()
        .filter(|name| may_read(name))
        .map(|name| [None, text(name), None, None, None, None]);
    let objects = listing.objects.into_iter().filter(|own| may_read(&own.key)).map(|own| {
        let (size, modified) = (number(own.version.bytes), own.modified.and_then(time));
        [text(own.key), None, size, text(own.version.etag), modified, own.storage_class.and_then(text)]
    });
    let columns = [
        ("Key", Utf8),
        ("Name", Utf8),
        ("Size", Int64),
        ("ETag", Utf8),
        ("LastModified", Timestamp64),
        ("StorageClass", Utf8),
    ];
    table(columns.map(column), folders.chain(objects))
}

/// `boilingdata`: what can be asked.
pub fn commands() -> Result<RecordBatch> {
    let rows = [
        ["SELECT * FROM parquet_scan('s3://bucket/file.parquet')", "Read a file, a directory, a pattern or a list"],
        ["SELECT * FROM glue('database.table')", "Read a table of the Glue catalog"],
        ["SELECT * FROM list('s3://')", "List buckets"],
        ["SELECT * FROM list('s3://bucket/')", "List the objects and folders of a directory"],
        ["SELECT * FROM status", "List the files in the cache"],
        ["SELECT * FROM pragmas", "List the settings that queries run with"],
        ["SHOW TABLES", "List the database's own tables, topics and views"],
        ["DESCRIBE SELECT ...", "List the columns of a result"],
        ["EXPLAIN SELECT ...", "Show the plan"],
    ];
    text_table(["command", "description"], rows)
}
