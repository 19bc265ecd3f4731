//! The statements of a transaction: results go to a sink, and changes to the store.

use super::relation::Run;
use super::{ResultSink, Rows};
use crate::alter;
use crate::catalog::{column_ids, declared_columns, existing_table};
use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use weir_store::{Caching, KeyRange, Table};
use weir_types::Result;
use weir_yql::{CreateTable, Statement, Step, Write, WriteMode};

/// An UPDATE of more than one row in so many is quicker to run on whole rows than to complete by key.
const ROWS_PER_COMPLETION: u64 = 32;
/// The bounds on the rows that an UPDATE holds while it finds out which kind it is.
const PARTIAL_ROWS: (u64, u64) = (1024, 1 << 18);
const PARTIAL_BYTES: usize = 32 << 20;
/// RETURNING may read between writes, which keeps the store from joining small ones, so they are joined first.
const RETURNING_ROWS: usize = 1 << 16;

impl Run<'_> {
    /// Whoever began the transaction ends it, so COMMIT and ROLLBACK do nothing here.
    pub fn statements(&self, statements: &[Statement], sink: &mut dyn ResultSink) -> Result<()> {
        statements.iter().try_for_each(|statement| {
            self.session.cancel.check()?;
            match statement {
                Statement::Select { relation, columns } => sink.result_set(columns, self.rows(relation)?),
                Statement::Write(write) => self.write(write, sink),
                Statement::Export(export) => self.export(export, sink),
                Statement::CreateTable(CreateTable { rows: Some(write), .. }) => {
                    alter::define(&mut self.transaction.lock(), statement)?;
                    self.write(write, sink)
                }
                _ => alter::define(&mut self.transaction.lock(), statement),
            }
        })
    }

    fn write(&self, write: &Write, sink: &mut dyn ResultSink) -> Result<()> {
        let table = existing_table(&self.transaction.lock(), &write.table)?;
        self.recorder.note_step(|| format!("{:?} into {}", write.mode, write.table));
        if write.mode == WriteMode::Delete && write.returning.is_none() && selects_every_key(write) {
            let mut transaction = self.transaction.lock();
            let rows = transaction.estimated_rows(table.id)?;
            self.recorder.note_access(&table.path, |access| access.deleted += rows);
            return transaction.delete_range(table.id, KeyRange::all());
        }
        let mode = store_mode(write.mode);
        let (positions, rows) = self.rows_to_write(write, &table)?;
        let (id, columns) = (table.id, column_ids(&table, &positions));
        let (recorder, counted) = (self.recorder.clone(), table.clone());
        let count = move |batch: &RecordBatch| {
            recorder.note_access(&counted.path, |access| {
                let rows =
                    if mode == weir_store::WriteMode::Delete { &mut access.deleted } else { &mut access.written };
                *rows += batch.num_rows() as u64;
            });
        };
        if let Some(returning) = &write.returning {
            let (transaction, wanted, declared) =
                (self.transaction.clone(), column_ids(&table, returning), declared_columns(&table));
            let pieces =
                rows.map_pieces(RETURNING_ROWS, |batches| Ok(concat_batches(batches[0].schema_ref(), batches)?));
            let returned = pieces.try_map(move |batch| {
                count(&batch);
                transaction.lock().write_returning(id, mode, &columns, &batch, &wanted)
            });
            // The sink of a transaction that writes holds its results back, and so takes every row.
            sink.result_set(&returning.iter().map(|&at| declared[at].clone()).collect::<Vec<_>>(), returned)?;
        } else {
            for batch in rows {
                self.transaction.lock().write(id, mode, &columns, &batch.inspect(&count)?)?;
            }
        }
        // A later statement must not be able to cure a clash.
        if table.indexes.iter().any(|index| index.is_unique) { self.transaction.lock().check_writes() } else { Ok(()) }
    }

    /// The rows, and the positions of their columns. An UPDATE that turns out to be large starts again, on whole rows.
    fn rows_to_write(&self, write: &Write, table: &Table) -> Result<(Vec<usize>, Rows)> {
        let rows = self.rows(&write.input)?;
        let Some(whole) = &write.whole_rows else { return Ok((write.columns.clone(), rows)) };
        let most_rows = (self.transaction.lock().estimated_rows(table.id)? / ROWS_PER_COMPLETION)
            .clamp(PARTIAL_ROWS.0, PARTIAL_ROWS.1);
        let (mut held, mut count, mut bytes) = (Vec::new(), 0, 0);
        for batch in rows {
            let batch = batch?;
            (count, bytes) = (count + batch.num_rows() as u64, bytes + batch.get_array_memory_size());
            if count > most_rows || bytes > PARTIAL_BYTES {
                // Most of its columns are only carried along, and no query may ever want them.
                return Ok(((0..whole.fields.len()).collect(), self.with_caching(Caching::OnceRepeated).rows(whole)?));
            }
            held.push(batch);
        }
        Ok((write.columns.clone(), Rows::of(self.session, held)))
    }
}

pub fn store_mode(mode: WriteMode) -> weir_store::WriteMode {
    match mode {
        WriteMode::Insert => weir_store::WriteMode::Insert,
        WriteMode::Upsert => weir_store::WriteMode::Upsert,
        WriteMode::Update => weir_store::WriteMode::Update,
        WriteMode::Replace => weir_store::WriteMode::Replace,
        WriteMode::Delete => weir_store::WriteMode::Delete,
    }
}

/// Whether the input is just the written columns of the whole table, as in `DELETE FROM t`.
fn selects_every_key(write: &Write) -> bool {
    let Step::Project { input, exprs } = &write.input.step else { return false };
    matches!(&input.step, Step::Scan { path, .. } if *path == write.table)
        && exprs.iter().zip(&write.columns).all(|(expr, &position)| *expr == input.fields[position].expr())
}
