//! Scripts that take microseconds: each statement has one row of values, or reaches one row by its key.
//!
//! Their expressions are compiled once, with the parameters as inputs. So a run needs no compiler, no planner and
//! no other thread, and may be done where blocking is not allowed.

use super::change::store_mode;
use super::compiled::{Prepared, Text};
use super::interactive::{Pending, Within};
use super::{Mode, QueryOptions};
use crate::Session;
use crate::catalog::{column_ids, existing_table, scanned_table};
use arrow::array::{ArrayRef, RecordBatch};
use std::sync::Arc;
use weir_lower::PerSet;
use weir_store::{ColumnId, Table, TableId, Transaction, WriteMode};
use weir_types::{Column, ErrorKind, Result};
use weir_yql::{Script, Statement};

const MAX_STATEMENTS: usize = 16;
/// Larger rows may be written to files.
const MAX_PARAMETER_BYTES: usize = 128 << 10;

pub struct AtOnce {
    steps: Vec<Step>,
    written: Vec<TableId>,
}

struct Step {
    rows: PerSet,
    lookup: Option<(Arc<Table>, Vec<ColumnId>)>,
    /// Without one, the rows are a result.
    write: Option<(Arc<Table>, WriteMode, Vec<ColumnId>)>,
}

/// A script that has run.
pub struct Ran {
    pub script: Prepared,
    /// One for each of [`Prepared::result_columns`].
    pub results: Vec<RecordBatch>,
    pub pending: Pending,
}

impl AtOnce {
    pub fn plan(script: &Script, transaction: &Transaction) -> Option<Self> {
        let is_flat = |parameter: &Column| !parameter.ty.arrow_type().is_nested();
        if script.statements.len() > MAX_STATEMENTS || !script.parameters.iter().all(is_flat) {
            return None;
        }
        let plain = |table: Arc<Table>, positions: &[usize]| {
            let is_plain = transaction.view_table(table.id).is_none() && !transaction.is_physical(table.id);
            is_plain.then(|| (table.clone(), column_ids(&table, positions)))
        };
        let step = |statement: &Statement| {
            let (relation, write) = match statement {
                Statement::Select { relation, .. } => (relation, None),
                Statement::Write(write) if write.returning.is_none() => {
                    let (table, columns) = plain(existing_table(transaction, &write.table).ok()?, &write.columns)?;
                    (&write.input, Some((table, store_mode(write.mode), columns)))
                }
                _ => return None,
            };
            let rows = PerSet::new(relation, &vec![None; script.parameters.len()]).ok()?.filter(PerSet::is_light)?;
            let lookup = match rows.lookup() {
                Some(lookup) => Some(plain(scanned_table(transaction, &lookup.path).ok()?.0, &lookup.columns)?),
                None => None,
            };
            Some(Step { rows, lookup, write })
        };
        let steps: Vec<_> = script.statements.iter().map(step).collect::<Option<_>>()?;
        Some(Self { written: steps.iter().filter_map(|step| Some(step.write.as_ref()?.0.id)).collect(), steps })
    }

    fn run(&self, transaction: &mut Transaction, values: &[ArrayRef]) -> Result<Vec<RecordBatch>> {
        let mut results = Vec::new();
        for Step { rows, lookup, write } in &self.steps {
            let found =
                lookup.as_ref().map(|(table, columns)| transaction.get(table.id, columns, &rows.keys(values, 1)?));
            let (rows, _) =
                rows.evaluate(values, 1, found.transpose()?.map(|found| (found.rows, found.key_indices)))?;
            match write {
                None => results.push(rows),
                Some(_) if rows.num_rows() == 0 => {}
                Some((table, mode, columns)) => {
                    transaction.write(table.id, *mode, columns, &rows)?;
                    if table.indexes.iter().any(|index| index.is_unique) {
                        transaction.check_writes()?;
                    }
                }
            }
        }
        Ok(results)
    }
}

impl Session<'_> {
    /// As [`Self::execute_prepared`], without blocking, for a script that was prepared lately and is of this kind.
    /// If it gives `None`, nothing has been done. `bind` gives the values of the script's parameters.
    pub fn execute_at_once(
        &self,
        source: Text<'_>,
        options: QueryOptions,
        bind: impl FnOnce(&[Column]) -> Result<Vec<ArrayRef>>,
        within: Option<Within<'_>>,
    ) -> Result<Option<Ran>> {
        let Some(compiled) = self.engine.scripts.get(self.caller.principal, source) else { return Ok(None) };
        let Some(plan) = compiled.at_once.as_ref().filter(|_| options.mode == Mode::Run) else { return Ok(None) };
        let values = bind(&compiled.script.parameters)?;
        if values.iter().map(|value| value.get_buffer_memory_size()).sum::<usize>() > MAX_PARAMETER_BYTES {
            return Ok(None);
        }
        let is_ready = |transaction: &Transaction| {
            compiled.is_current(transaction)
                && (plan.written.is_empty() || transaction.would_commit_at_once(&plan.written))
        };
        let (results, durability) = match within {
            None => {
                let mut transaction = self.begin();
                if !is_ready(&transaction) {
                    return Ok(None);
                }
                compiled.check_access(options.access)?;
                let results = plan.run(&mut transaction, &values)?;
                match if plan.written.is_empty() { Ok(transaction.durability()) } else { transaction.commit() } {
                    Err(error) if error.kind == ErrorKind::Aborted => return Ok(None),
                    committed => (results, committed?),
                }
            }
            Some(Within { transaction: open, commits }) => {
                if !is_ready(open.resume(self)?) || commits && !open.would_commit_at_once(self)? {
                    return Ok(None);
                }
                compiled.check_access(open.access(options.access))?;
                open.writes += plan.written.len();
                let transaction = open.resume(self)?;
                let results = plan.run(transaction, &values)?;
                transaction.check_writes()?;
                (results, if commits { open.commit(self)? } else { transaction.durability() })
            }
        };
        Ok(Some(Ran { script: Prepared { compiled, compilation: None }, results, pending: Pending(durability) }))
    }
}
