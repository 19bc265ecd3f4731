//! Choosing how to run a relation.
//!
//! Filters and projections of one table need no planning, and give their rows in the table's order.
//! So does a sort of a few rows that are not large. Everything else goes to DataFusion.

use super::Mode;
use super::executor::only_reads;
use super::planned::Plans;
use super::report::Recorder;
use super::rows::{Rows, Workers};
use super::source::{Scanned, Source, Unit};
use crate::Session;
use crate::catalog::{column_ids, scanned_table};
use crate::cluster::{Spread, Spreader};
use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::concat_batches;
use arrow::datatypes::Schema;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use std::sync::Arc;
use weir_formats::ParameterSets;
use weir_lower::{Bindings, Direct, DirectScan, PerSet, from_datafusion};
use weir_store::{Caching, Durability, Transaction};
use weir_types::footprint::batch_bytes;
use weir_types::{Result, arrow_schema};
use weir_yql::{Relation, Statement};

pub const FEW_ROWS: u64 = 1024;

pub type Batches = BoxStream<'static, Result<RecordBatch>>;

/// One attempt at a transaction of a script.
pub struct Run<'a> {
    pub session: &'a Session<'a>,
    /// Shared with DataFusion's planner, which asks for scans. Running a plan needs no transaction.
    pub transaction: Arc<Mutex<Transaction>>,
    pub recorder: &'a Recorder,
    pub bindings: &'a Bindings,
    pub plans: Option<&'a Plans>,
    pub caching: Caching,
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
            caching: Caching::Usual,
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

    pub fn with_caching(&self, caching: Caching) -> Self {
        Self { caching, transaction: self.transaction.clone(), ..*self }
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
        script: &[Statement],
    ) -> Result<Option<Shortcut>> {
        // The statements of one run must agree on the time.
        let per_set = PerSet::new(relation, fixed)?.filter(|own| !own.reads_clock || script.len() == 1);
        let Some(per_set) = per_set else { return Ok(None) };
        let (varying, count) = (&sets.arrays, sets.lines.len());
        let (rows, sets) = match per_set.lookup() {
            None => per_set.evaluate(varying, count, None)?,
            Some(_) if !only_reads(script) => return Ok(None),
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
        let (source, scanned) = self.scan(&direct, scan)?;
        if direct.is_row_wise() {
            self.note_direct(&source, &scanned);
            let mut units = scanned.units;
            let ((offset, count), direct) = (direct.limit(), Arc::new(direct));
            // Rows that are only passed on would cost the primary as much to receive as to read.
            let rest = match direct.computes() {
                true => {
                    let wanted = count.map(|count| count.saturating_add(offset));
                    self.session.spread_units(&mut units, (Some(direct.clone()), direct.schema()), wanted)?
                }
                false => None,
            };
            rest.iter().try_for_each(|rest| self.note_spread(rest))?;
            let first = self.session.read_units(units, move |batch| direct.evaluate_rows(&batch));
            return Ok(Some(limited(followed_by(first, rest), offset, count)));
        }
        let Some(batches) = self.read_if_small(&scanned)? else { return Ok(None) };
        self.note_direct(&source, &scanned);
        let columns: Vec<_> = scan.columns.iter().map(|&at| source.columns[at].clone()).collect();
        let whole = async move { direct.evaluate(Some(&concat_batches(&arrow_schema(&columns), &batches)?)) };
        Ok(Some(stream::once(whole).boxed()))
    }

    /// Only reading them tells how wide a few rows are.
    fn read_if_small(&self, scanned: &Scanned) -> Result<Option<Vec<RecordBatch>>> {
        if scanned.rows > FEW_ROWS {
            return Ok(None);
        }
        let units = if self.recorder.mode.only_plans() { Vec::new() } else { scanned.units.clone() };
        let mut left_bytes = self.session.engine.memory.uncounted_sort_bytes();
        let mut batches = Vec::new();
        for batch in Rows::new(self.session, self.session.read_units(units, Ok)) {
            let batch = batch?;
            let Some(left) = left_bytes.checked_sub(batch_bytes(&batch)) else { return Ok(None) };
            left_bytes = left;
            batches.push(batch);
        }
        Ok(Some(batches))
    }

    pub(super) fn scan(&self, direct: &Direct, scan: &DirectScan) -> Result<(Source, Scanned)> {
        let is_only_written_out = self.caching == Caching::Usual && direct.is_row_wise() && !direct.computes();
        let source =
            self.source(&scan.path)?.with_caching(if is_only_written_out { Caching::UnlessVast } else { self.caching });
        let scanned = source.scan(&mut self.transaction.lock(), &scan.columns, &scan.tests)?;
        Ok((source, scanned))
    }

    pub(super) fn note_direct(&self, source: &Source, scanned: &Scanned) {
        self.recorder.note_access(&source.path, |access| access.read += scanned.rows);
        self.recorder.note_step(|| format!("Direct\n  {}", source.describe(scanned)));
    }

    pub(super) fn note_spread(&self, spread: &Spread) -> Result<()> {
        if self.recorder.mode != Mode::Run {
            self.recorder.note_plan(&self.wait(spread.explained())?);
        }
        Ok(())
    }
}

impl Session<'_> {
    /// Reads and converts the units on every core, and keeps their order.
    pub(crate) fn read_units(
        &self,
        units: Vec<impl Into<Unit>>,
        convert: impl Fn(RecordBatch) -> Result<RecordBatch> + Send + Sync + 'static,
    ) -> Batches {
        let units = units.into_iter().map(Into::into).collect();
        Workers::of(self.engine).read_units(self.engine.store.reader(), units, |_| (), move |_, batch| convert(batch))
    }

    /// As [`crate::cluster::Spreader::spread_in_order`], if there are workers and enough for them to do.
    pub(super) fn spread_units(
        &self,
        units: &mut Vec<Unit>,
        rows: (Option<Arc<Direct>>, &Schema),
        wanted: Option<usize>,
    ) -> Result<Option<Spread>> {
        let is_large = |spreader: &Spreader| spreader.is_worth(units.iter().map(Unit::bytes).sum());
        let Some(spreader) = self.spreader().filter(is_large).filter(|_| wanted != Some(0)) else { return Ok(None) };
        spreader.spread_in_order(&*self.planner()?, units, rows, wanted).map(Some).map_err(from_datafusion)
    }
}

/// The workers start only if the first rows are not enough.
pub fn followed_by(first: Batches, rest: Option<Spread>) -> Batches {
    let Some(rest) = rest else { return first };
    first.chain(rest.start().map_err(from_datafusion)).boxed()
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
