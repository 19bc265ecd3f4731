//! Choosing how to run a relation.
//!
//! Filters and projections of one table need no planning, and give their rows in the table's order.
//! So does a sort of a few rows. Everything else goes to DataFusion.

use super::Mode;
use super::planned::Plans;
use super::report::Recorder;
use super::rows::{Rows, Workers};
use super::source::{Source, Unit};
use crate::Session;
use crate::catalog::{column_ids, scanned_table};
use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::concat_batches;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use std::sync::Arc;
use weir_formats::ParameterSets;
use weir_lower::{Bindings, Direct, PerSet};
use weir_store::{Durability, Transaction};
use weir_types::{Result, arrow_schema};
use weir_yql::Relation;

const FEW_ROWS: u64 = 1024;

pub type Batches = BoxStream<'static, Result<RecordBatch>>;

/// One attempt at a transaction of a script.
pub struct Run<'a> {
    pub session: &'a Session<'a>,
    /// Shared with DataFusion's planner, which asks for scans. Running a plan needs no transaction.
    pub transaction: Arc<Mutex<Transaction>>,
    pub recorder: &'a Recorder,
    pub bindings: &'a Bindings,
    pub plans: Option<&'a Plans>,
    shortcuts: &'a [Shortcut],
    set: usize,
}

/// A relation's rows for many sets of parameters, each of which gives at most one.
pub struct Shortcut {
    relation: Relation,
    pub rows: RecordBatch,
    /// For each row, its set. They ascend.
    sets: Vec<u32>,
}

impl<'a> Run<'a> {
    pub fn new(
        session: &'a Session<'a>,
        transaction: Transaction,
        bindings: &'a Bindings,
        recorder: &'a Recorder,
    ) -> Self {
        Self {
            session,
            transaction: Arc::new(Mutex::new(transaction)),
            recorder,
            bindings,
            plans: None,
            shortcuts: &[],
            set: 0,
        }
    }

    pub fn with_shortcuts(self, shortcuts: &'a [Shortcut], set: usize) -> Self {
        Self { shortcuts, set, ..self }
    }

    pub fn with_plans(self, plans: &'a Plans) -> Self {
        Self { plans: Some(plans), ..self }
    }

    pub fn durability(&self) -> Durability {
        self.transaction.lock().durability()
    }

    pub fn commit(self) -> Result<Durability> {
        self.session.cancel.check()?;
        self.into_transaction().commit()
    }

    pub fn into_transaction(self) -> Transaction {
        Arc::into_inner(self.transaction).expect("only the planner shares it, and planning is over").into_inner()
    }

    pub fn rows(&self, relation: &Relation) -> Result<Rows> {
        if let Some(Shortcut { rows, sets, .. }) = self.shortcuts.iter().find(|shortcut| shortcut.relation == *relation)
        {
            let row = sets.binary_search(&(self.set as u32)).ok().map(|row| rows.slice(row, 1));
            return Ok(Rows::of(self.session, row.into_iter().collect()));
        }
        self.recorder.note_lookup(|| {
            let per_set = PerSet::new(relation, &vec![None; self.bindings.parameters.len()]);
            per_set.is_ok_and(|per_set| per_set.is_some_and(|per_set| per_set.lookup().is_some()))
        });
        let direct = Direct::new(relation, self.bindings)?.filter(|_| self.recorder.mode != Mode::ExplainUnoptimized);
        let batches = match direct.map(|direct| self.without_planning(direct)).transpose()?.flatten() {
            Some(batches) => batches,
            None => self.planned(relation)?,
        };
        Ok(Rows::new(self.session, if self.recorder.mode.only_plans() { stream::empty().boxed() } else { batches }))
    }

    pub fn shortcut(
        &self,
        relation: &Relation,
        fixed: &[Option<ArrayRef>],
        sets: &ParameterSets,
        may_read: bool,
    ) -> Result<Option<Shortcut>> {
        let Some(per_set) = PerSet::new(relation, fixed)? else { return Ok(None) };
        let (varying, count) = (&sets.arrays, sets.lines.len());
        let (rows, sets) = match per_set.lookup() {
            None => per_set.evaluate(varying, count, None)?,
            Some(_) if !may_read => return Ok(None),
            Some(lookup) => {
                let mut transaction = self.transaction.lock();
                let (table, _) = scanned_table(&transaction, &lookup.path)?;
                let found =
                    transaction.get(table.id, &column_ids(&table, &lookup.columns), &per_set.keys(varying, count)?)?;
                self.recorder.note_access(&table.path, |access| access.read += found.key_indices.len() as u64);
                per_set.evaluate(varying, count, Some((found.rows, found.key_indices)))?
            }
        };
        Ok(Some(Shortcut { relation: relation.clone(), rows, sets }))
    }

    fn without_planning(&self, direct: Direct) -> Result<Option<Batches>> {
        let Some(scan) = direct.scan() else {
            self.recorder.note_step(|| "Direct: no table".into());
            return Ok(Some(stream::once(async move { direct.evaluate(None) }).boxed()));
        };
        let mut transaction = self.transaction.lock();
        let source = Source::find(self.session, &transaction, &scan.path)?;
        let scanned = source.scan(&mut transaction, &scan.columns, &scan.tests)?;
        if !direct.is_row_wise() && scanned.rows > FEW_ROWS {
            return Ok(None);
        }
        self.recorder.note_access(&source.path, |access| access.read += scanned.rows);
        self.recorder.note_step(|| format!("Direct\n  {}", source.describe(&scanned)));
        let units = scanned.units;
        if direct.is_row_wise() {
            let (offset, count) = direct.limit();
            return Ok(Some(limited(
                self.session.read_units(units, move |batch| direct.evaluate_rows(&batch)),
                offset,
                count,
            )));
        }
        let columns: Vec<_> = scan.columns.iter().map(|&at| source.columns[at].clone()).collect();
        let (schema, batches) = (arrow_schema(&columns), self.session.read_units(units, Ok));
        let whole =
            async move { direct.evaluate(Some(&concat_batches(&schema, &batches.try_collect::<Vec<_>>().await?)?)) };
        Ok(Some(stream::once(whole).boxed()))
    }
}

impl Session<'_> {
    /// Reads and converts the units on every core, and keeps their order.
    pub(crate) fn read_units(
        &self,
        units: Vec<impl Into<Unit>>,
        convert: impl Fn(RecordBatch) -> Result<RecordBatch> + Send + Sync + 'static,
    ) -> Batches {
        let reader = self.engine.store.reader().clone();
        let units: Vec<Unit> = units.into_iter().map(Into::into).collect();
        let is_small = units.iter().map(Unit::rows).sum::<u64>() <= FEW_ROWS;
        let read = move |unit: Unit| unit.read(&reader).map(|batch| convert(batch?)).collect::<Result<Vec<_>>>();
        let read = Workers::of(self).map_in_order(stream::iter(units).map(Ok), move |_| is_small, read);
        read.map_ok(|batches| stream::iter(batches).map(Ok)).try_flatten().boxed()
    }
}

/// Stops asking for batches as soon as it has enough rows.
pub fn limited(batches: Batches, offset: usize, count: Option<usize>) -> Batches {
    let next = |(mut batches, offset, count): (Batches, usize, usize)| async move {
        if count == 0 {
            return Ok(None);
        }
        Ok(batches.try_next().await?.map(|batch| {
            let skipped = offset.min(batch.num_rows());
            let taken = count.min(batch.num_rows() - skipped);
            (batch.slice(skipped, taken), (batches, offset - skipped, count - taken))
        }))
    };
    stream::try_unfold((batches, offset, count.unwrap_or(usize::MAX)), next).boxed()
}
