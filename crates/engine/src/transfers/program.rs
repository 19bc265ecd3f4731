//! A transfer's lambda, compiled for its table: chunks of messages in, rows for tables out.

use super::backlog::Chunk;
use super::dead_letters;
use crate::Cancel;
use crate::catalog::{column_ids, existing_table, schema_of};
use crate::scheme::is_under;
use arrow::array::{BinaryViewArray, RecordBatch, UInt32Array};
use arrow::compute::{concat_batches, take_record_batch};
use itertools::Itertools;
use std::collections::BTreeMap;
use std::sync::Arc;
use weir_lower::{Transform, Transformed};
use weir_store::{ColumnId, Table, Transaction, Transfer, message_columns};
use weir_types::{Error, Result, bail, error};
use weir_yql::normalize_path;

/// So many messages and what is made of them stay in the processor's cache.
const SLICE_MESSAGES: usize = 2048;
/// A slice that fails is tried again in this many parts. Few are tried twice, whether one message is bad or all are.
const PARTS: usize = 16;

pub struct Program {
    pub transfer: Transfer,
    target: Arc<Table>,
    transform: Transform,
    dead_letters: Option<(Arc<Table>, Vec<ColumnId>)>,
}

/// Whole rows for one table.
pub struct TableRows {
    pub table: Arc<Table>,
    pub columns: Vec<ColumnId>,
    pub rows: RecordBatch,
}

/// What a chunk comes to.
pub struct Output {
    pub tables: Vec<TableRows>,
    pub dead_letters: u64,
    /// The index of the message that stops the transfer, and why. The rows are of the messages before it.
    pub stop: Option<(usize, Error)>,
}

impl Program {
    pub fn new(transaction: &Transaction, transfer: &Transfer) -> Result<Self> {
        let target = existing_table(transaction, &transfer.target)?;
        let compiled = Transform::compile(&transfer.lambda, &schema_of(transaction, &target));
        // The position is in the lambda's own text, which is not the query at hand.
        let transform = compiled
            .map_err(|error| Error { position: None, ..error.context("the lambda no longer fits its table") })?;
        if transform.names_tables() && transfer.directory.is_none() {
            bail!(Query, "the lambda gives `__ydb_table`, so the transfer needs a DIRECTORY");
        }
        if transfer.dead_letter_table.as_ref() == Some(&transfer.target) {
            bail!(Scheme, "the dead-letter table cannot be the transfer's own target");
        }
        let dead_letters =
            transfer.dead_letter_table.as_ref().map(|path| dead_letters::table(transaction, path)).transpose()?;
        Ok(Self { transfer: transfer.clone(), target, transform, dead_letters })
    }

    /// Whether it was compiled for what this transaction sees.
    pub fn is_current(&self, transaction: &Transaction, transfer: &Transfer) -> bool {
        let mut tables = std::iter::once(&self.target).chain(self.dead_letters.as_ref().map(|(table, _)| table));
        self.transfer.version == transfer.version && tables.all(|table| is_unchanged(transaction, table))
    }

    /// Serial values follow the order in which rows are written, so such rows cannot be staged side by side.
    pub fn draws_serials(&self) -> bool {
        self.target.columns.iter().any(|column| column.is_serial())
    }

    pub fn apply(&self, transaction: &Transaction, chunk: &Chunk, cancel: &Cancel) -> Result<Output> {
        let messages = message_columns(&chunk.batches, self.transform.fields())?;
        let (mut parts, mut failures) = (Vec::new(), Vec::new());
        self.apply_in_slices(&messages, 0, SLICE_MESSAGES, &mut parts, &mut failures, cancel)?;
        let mut by_name = BTreeMap::<_, Vec<_>>::new();
        for Transformed { rows, tables, .. } in parts.iter().filter(|part| part.rows.num_rows() > 0) {
            match tables {
                None => by_name.entry(None).or_default().push(rows.clone()),
                Some(names) => split_by_name(rows, names, &mut by_name, |name| self.routed_path(name))?,
            }
        }
        let mut output = self.reject(chunk, failures)?;
        for (path, batches) in by_name {
            let (table, columns) = match path {
                Some(path) => self.routed_table(transaction, &path)?,
                None => (self.target.clone(), column_ids(&self.target, self.transform.columns())),
            };
            output.tables.push(TableRows { table, columns, rows: concat_batches(batches[0].schema_ref(), &batches)? });
        }
        Ok(output)
    }

    /// Sets the messages with these indexes aside if there is a table for that, and else stops at the first.
    pub fn reject(&self, chunk: &Chunk, failures: Vec<(usize, Error)>) -> Result<Output> {
        let Some((table, columns)) = self.dead_letters.clone().filter(|_| !failures.is_empty()) else {
            return Ok(Output { tables: Vec::new(), dead_letters: 0, stop: failures.into_iter().next() });
        };
        let rows = dead_letters::rows(&self.transfer, chunk, &failures)?;
        Ok(Output { tables: vec![TableRows { table, columns, rows }], dead_letters: failures.len() as u64, stop: None })
    }

    /// `first` is the index of the first of `messages` in their chunk.
    fn apply_in_slices(
        &self,
        messages: &RecordBatch,
        first: usize,
        slice_messages: usize,
        parts: &mut Vec<Transformed>,
        failures: &mut Vec<(usize, Error)>,
        cancel: &Cancel,
    ) -> Result<()> {
        for start in (0..messages.num_rows()).step_by(slice_messages) {
            cancel.check()?;
            if self.dead_letters.is_none() && !failures.is_empty() {
                break;
            }
            let slice = messages.slice(start, slice_messages.min(messages.num_rows() - start));
            match (self.transform.apply(&slice), slice.num_rows()) {
                (Ok(part), _) => parts.push(part),
                (Err(error), 1) => failures.push((first + start, error)),
                (Err(_), count) => {
                    self.apply_in_slices(&slice, first + start, count.div_ceil(PARTS), parts, failures, cancel)?
                }
            }
        }
        Ok(())
    }

    /// The path that a value of `__ydb_table` names, or `None` if that is the target's.
    fn routed_path(&self, name: &[u8]) -> Result<Option<String>> {
        let directory = self.transfer.directory.as_deref().unwrap_or_default();
        let name = str::from_utf8(name).map_err(|_| error!(BadRequest, "`__ydb_table` is not UTF-8"))?;
        let path = normalize_path(directory, name)?;
        if !is_under(&path, directory) {
            bail!(Scheme, "`__ydb_table` names `{name}`, which is outside the transfer's DIRECTORY `{directory}`");
        }
        Ok((path != self.target.path).then_some(path))
    }

    fn routed_table(&self, transaction: &Transaction, path: &str) -> Result<(Arc<Table>, Vec<ColumnId>)> {
        // The name comes from a message, and every message may give a wrong one, so no other is looked for.
        let absent = || error!(Scheme, "table `{path}` does not exist");
        let table = transaction.require_visible(path).and_then(|()| transaction.table(path).ok_or_else(absent))?;
        let id = |&position: &usize| {
            let wanted = &self.target.columns[position];
            let own =
                table.columns.iter().find(|own| own.name == wanted.name && own.ty.required() == wanted.ty.required());
            let lacking = || {
                error!(Scheme, "table `{path}` lacks `{}` {}, which `{}` has", wanted.name, wanted.ty, self.target.path)
            };
            own.map(|column| column.id).ok_or_else(lacking)
        };
        let columns = self.transform.columns().iter().map(id).try_collect()?;
        Ok((table, columns))
    }
}

/// Whether the table still has its path and its columns.
pub fn is_unchanged(transaction: &Transaction, table: &Arc<Table>) -> bool {
    transaction
        .table(&table.path)
        .is_some_and(|now| Arc::ptr_eq(&now, table) || (now.id == table.id && now.columns == table.columns))
}

fn split_by_name(
    rows: &RecordBatch,
    names: &BinaryViewArray,
    by_path: &mut BTreeMap<Option<String>, Vec<RecordBatch>>,
    path_of: impl Fn(&[u8]) -> Result<Option<String>>,
) -> Result<()> {
    let mut indices = BTreeMap::<_, Vec<u32>>::new();
    for (name, rows) in names.iter().zip(0..).into_group_map() {
        indices.entry(name.map_or(Ok(None), &path_of)?).or_default().extend(rows);
    }
    for (path, mut indices) in indices {
        // Several names may spell one path.
        indices.sort_unstable();
        by_path.entry(path).or_default().push(take_record_batch(rows, &UInt32Array::from(indices))?);
    }
    Ok(())
}
