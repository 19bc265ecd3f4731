//! The table in which a transfer sets aside the messages that it cannot turn into rows.

use super::backlog::Chunk;
use crate::catalog::{existing_table, key_positions, plain_spec};
use arrow::array::{
    ArrayRef, BinaryViewArray, RecordBatch, StringViewArray, TimestampMicrosecondArray, UInt32Array, UInt64Array,
};
use std::sync::Arc;
use weir_store::{ColumnId, Table, Transaction, Transfer};
use weir_types::{Column, Error, Result, YqlType, arrow_schema, bail};

/// Transfers can share a table, and a replay overwrites its own rows. The time tells apart the messages of a topic
/// that was dropped and made again.
const KEY: [usize; 4] = [0, 1, 2, 5];

fn columns() -> [Column; 6] {
    [
        Column::new("transfer", YqlType::Utf8),
        Column::new("partition", YqlType::Uint32),
        Column::new("offset", YqlType::Uint64),
        Column::new("data", YqlType::String),
        Column::new("error", YqlType::Utf8),
        Column::new("written", YqlType::Timestamp),
    ]
}

pub fn create_if_missing(transaction: &mut Transaction, transfer: &Transfer) -> Result<()> {
    match transfer.dead_letter_table.as_ref().filter(|path| transaction.table(path).is_none()) {
        Some(path) => transaction.create_table(&plain_spec(path, &columns(), &KEY)).map(drop),
        None => Ok(()),
    }
}

/// The table, and the ids of the columns that [`rows`] has.
pub fn table(transaction: &Transaction, path: &str) -> Result<(Arc<Table>, Vec<ColumnId>)> {
    let table = existing_table(transaction, path)?;
    let id = |wanted: &Column| {
        Some(table.columns.iter().find(|own| own.name == wanted.name && *own.ty.required() == wanted.ty)?.id)
    };
    match columns().iter().map(id).collect::<Option<Vec<_>>>() {
        // A key that lacks the message's place would let one dead letter overwrite another.
        Some(ids) if key_positions(&table).is_empty() || KEY.iter().all(|&at| table.key.contains(&ids[at])) => {
            Ok((table, ids))
        }
        _ => {
            let columns = columns().map(|column| format!("{} {}", column.name, column.ty)).join(", ");
            bail!(
                Scheme,
                "dead-letter table `{path}` needs the columns {columns}, with the first three and the last as its key; name a table that does not exist to have it made"
            )
        }
    }
}

/// A row for each of the chunk's messages with these indexes.
pub fn rows(transfer: &Transfer, chunk: &Chunk, failures: &[(usize, Error)]) -> Result<RecordBatch> {
    let places: Vec<_> = failures.iter().map(|(index, _)| chunk.locate(*index)).collect();
    let arrays: Vec<ArrayRef> = vec![
        Arc::new(StringViewArray::from_iter_values(places.iter().map(|_| &transfer.path))),
        Arc::new(UInt32Array::from_iter_values(places.iter().map(|(batch, _)| batch.partition))),
        Arc::new(UInt64Array::from_iter_values(places.iter().map(|(batch, at)| batch.offset + *at as u64))),
        Arc::new(BinaryViewArray::from_iter_values(places.iter().map(|(batch, at)| batch.messages.body(*at)))),
        Arc::new(StringViewArray::from_iter_values(failures.iter().map(|(_, error)| &error.message))),
        Arc::new(
            TimestampMicrosecondArray::from_iter_values(places.iter().map(|(batch, _)| batch.write_time))
                .with_data_type(YqlType::Timestamp.arrow_type()),
        ),
    ];
    Ok(RecordBatch::try_new(arrow_schema(&columns()), arrays)?)
}
