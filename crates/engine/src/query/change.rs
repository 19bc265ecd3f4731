//! The statements of a transaction: results go to a sink, and changes to the store.

use super::ResultSink;
use super::relation::Run;
use crate::catalog;
use weir_store::KeyRange;
use weir_types::Result;
use weir_yql::{Statement, Step, Write, WriteMode};

impl Run<'_> {
    /// Whoever began the transaction ends it, so COMMIT and ROLLBACK do nothing here.
    pub fn statements(&self, statements: &[Statement], sink: &mut dyn ResultSink) -> Result<()> {
        statements.iter().try_for_each(|statement| {
            self.session.cancel.check()?;
            match statement {
                Statement::Select { relation, columns } => sink.result_set(columns, self.rows(relation)?),
                Statement::Write(write) => self.write(write),
                Statement::Commit | Statement::Rollback => Ok(()),
                Statement::CreateTable(create) => {
                    let mut transaction = self.transaction.lock();
                    if !(create.if_not_exists && transaction.table(&create.path).is_some()) {
                        transaction.create_table(&catalog::spec_of(create)?)?;
                    }
                    Ok(())
                }
                Statement::DropTable { path, if_exists } => {
                    let mut transaction = self.transaction.lock();
                    match catalog::existing_table(&transaction, path) {
                        Err(_) if *if_exists => Ok(()),
                        table => transaction.drop_table(table?.id),
                    }
                }
            }
        })
    }

    fn write(&self, write: &Write) -> Result<()> {
        let table = catalog::existing_table(&self.transaction.lock(), &write.table)?;
        self.recorder.note_step(|| format!("{:?} into {}", write.mode, write.table));
        let mode = match write.mode {
            WriteMode::Insert => weir_store::WriteMode::Insert,
            WriteMode::Upsert | WriteMode::Update => weir_store::WriteMode::Upsert,
            WriteMode::Replace => weir_store::WriteMode::Replace,
            WriteMode::Delete if selects_every_key(write) => {
                let mut transaction = self.transaction.lock();
                self.recorder.note_access(&table.path, |access| {
                    access.deleted += transaction.estimated_rows(table.id).unwrap_or(0)
                });
                return transaction.delete_range(table.id, KeyRange::all());
            }
            WriteMode::Delete => weir_store::WriteMode::Delete,
        };
        let columns = catalog::column_ids(&table, &write.columns);
        for batch in self.rows(&write.input)? {
            let batch = batch?;
            self.transaction.lock().write(table.id, mode, &columns, &batch)?;
            self.recorder.note_access(&table.path, |access| {
                *(if write.mode == WriteMode::Delete { &mut access.deleted } else { &mut access.written }) +=
                    batch.num_rows() as u64;
            });
        }
        Ok(())
    }
}

/// Whether the input is just the written columns of the whole table, as in `DELETE FROM t`.
fn selects_every_key(write: &Write) -> bool {
    let Step::Project { input, exprs } = &write.input.step else { return false };
    matches!(&input.step, Step::Scan { path, .. } if *path == write.table)
        && exprs.iter().zip(&write.columns).all(|(expr, &position)| *expr == input.fields[position].expr())
}
