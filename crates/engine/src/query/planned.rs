//! Running a relation through DataFusion's planner, which a stream of small runs asks only once.

use super::Mode;
use super::relation::{Batches, Run};
use super::runnable::Runnable;
use super::source::Source;
use super::table_scan::{Planning, TableScan};
use crate::cluster::{Spreader, has_subqueries};
use crate::lake::keeps_order;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::execution::{SendableRecordBatchStream, SessionState, TaskContext};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::coop::CooperativeExec;
use datafusion::physical_plan::execution_plan::reset_plan_states;
use datafusion::physical_plan::unnest::UnnestExec;
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use std::cell::Cell;
use std::sync::Arc;
use weir_lower::{Holes, Tables, from_datafusion, logical_plan, reusable_plan};
use weir_types::{ErrorKind, Result, error};
use weir_yql::Relation;

/// With more rows to read than this, planning costs little beside the work, and a plan for every core pays.
const REUSE_ROWS: u64 = 1 << 16;

/// The plans of one compiled script, for a stream that runs it line after line.
#[derive(Default)]
pub struct Plans(Mutex<Vec<(Relation, Kept)>>);

enum Kept {
    /// A script that runs once needs no plan for many runs.
    NotYet,
    Plan(Arc<Reusable>),
    Never,
}

/// A plan on one thread, which knows nothing of the rows or the parameters of any run.
struct Reusable {
    plan: Arc<dyn ExecutionPlan>,
    holes: Holes,
    scans: Vec<Arc<TableScan>>,
    context: Arc<TaskContext>,
}

impl Run<'_> {
    pub(super) fn planned(&self, relation: &Relation) -> Result<Batches> {
        if let Some(reusable) = self.kept_plan(relation)?
            && self.prepare(&reusable)?
        {
            let started = reset_plan_states(reusable.plan.clone()).map_err(from_datafusion);
            let started = started.and_then(|plan| self.run(plan, reusable.context.clone()));
            if !matches!(&started, Err(error) if error.kind == ErrorKind::Overloaded) {
                return started;
            }
        }
        let (logical, reads_files) = self.logical(relation)?;
        if self.recorder.mode == Mode::ExplainUnoptimized {
            self.recorder.note_step(|| logical.display_indent().to_string());
            return Ok(stream::empty().boxed());
        }
        let mut planner = self.session.planner()?;
        let is_ordered = reads_files && keeps_order(&logical);
        if is_ordered {
            planner.to_mut().config_mut().options_mut().execution.target_partitions = 1;
        }
        let spreader = self.session.spreader().filter(|_| !is_ordered);
        match self.start(&planner, &logical, &spreader) {
            // A hash join must hold one side in memory, and fails before the first row if it cannot. Sorts can spill.
            Err(error) if error.kind == ErrorKind::Overloaded && has_join(&logical) => {
                let mut sorting = self.session.planner()?.into_owned();
                sorting.config_mut().options_mut().optimizer.prefer_hash_join = false;
                self.start(&sorting, &logical, &spreader)
            }
            started => started,
        }
    }

    /// And whether it reads files.
    pub(super) fn logical(&self, relation: &Relation) -> Result<(LogicalPlan, bool)> {
        let reads_files = Cell::new(false);
        let logical = self.planning().with_tables(self.session, |tables| {
            logical_plan(relation, self.bindings, &|path, schema| {
                reads_files.update(|so_far| so_far || schema.files.is_some());
                tables(path, schema)
            })
        })?;
        Ok((logical, reads_files.get()))
    }

    fn planning(&self) -> Planning {
        Planning { caching: self.caching, ..Planning::new(self.session, &self.transaction, self.recorder.clone()) }
    }

    pub(super) fn source(&self, path: &str) -> Result<Source> {
        Ok(Source::find(self.session, &self.transaction.lock(), path)?.with_caching(self.caching))
    }

    fn start(&self, planner: &SessionState, logical: &LogicalPlan, spreader: &Option<Spreader>) -> Result<Batches> {
        let logical = planner.optimize(logical).map_err(from_datafusion)?;
        let alone = self.wait(physical_plan(planner, &logical))?;
        let Some(spreader) = spreader.as_ref().filter(|_| self.may_plan_for_cluster(&logical)) else {
            return self.run(alone, planner.task_ctx());
        };
        let noted = self.recorder.accesses();
        let spread = self.wait(spreader.spread(planner, &logical, &alone))?;
        self.recorder.restore(noted);
        let Some(spread) = spread else { return self.run(alone, planner.task_ctx()) };
        self.note_spread(&spread)?;
        self.to_first_batch(|| Ok(spread.start()))
    }

    /// That runs the subqueries, which a plan that is only explained must not.
    pub(super) fn may_plan_for_cluster(&self, logical: &LogicalPlan) -> bool {
        !(self.recorder.mode.only_plans() && has_subqueries(logical))
    }

    fn run(&self, plan: Arc<dyn ExecutionPlan>, context: Arc<TaskContext>) -> Result<Batches> {
        let runnable = Runnable::new(plan, &self.session.cancel).map_err(from_datafusion)?;
        let runnable = runnable.noted_by(Some(self.recorder.clone()));
        self.to_first_batch(|| runnable.start(context))
    }

    fn to_first_batch(
        &self,
        start: impl FnOnce() -> datafusion::common::Result<SendableRecordBatchStream>,
    ) -> Result<Batches> {
        if self.recorder.mode.only_plans() {
            return Ok(stream::empty().boxed());
        }
        self.wait(async {
            let mut batches = start()?;
            let Some(first) = batches.try_next().await? else { return Ok(stream::empty().boxed()) };
            Ok(stream::iter([Ok(first)]).chain(batches).map_err(from_datafusion).boxed())
        })
    }

    pub(super) fn wait<T>(&self, work: impl Future<Output = datafusion::common::Result<T>>) -> Result<T> {
        self.session.engine.runtime.block_on(self.session.cancel.guard(work))?.map_err(from_datafusion)
    }

    /// The plan for many runs, which is made for the second.
    fn kept_plan(&self, relation: &Relation) -> Result<Option<Arc<Reusable>>> {
        let Some(mut plans) = self.plans.filter(|_| self.recorder.mode == Mode::Run).map(|plans| plans.0.lock()) else {
            return Ok(None);
        };
        let Some((_, kept)) = plans.iter_mut().find(|(own, _)| own == relation) else {
            plans.push((relation.clone(), Kept::NotYet));
            return Ok(None);
        };
        if matches!(kept, Kept::NotYet) {
            *kept = self.reusable(relation)?.map_or(Kept::Never, |plan| Kept::Plan(Arc::new(plan)));
        }
        Ok(if let Kept::Plan(plan) = kept { Some(plan.clone()) } else { None })
    }

    fn reusable(&self, relation: &Relation) -> Result<Option<Reusable>> {
        let scans = Arc::<Mutex<Vec<_>>>::default();
        let planning = Planning { reusable: Some(scans.clone()), ..self.planning() };
        // Each run finds its own files, and is planned for those.
        let no_files = |_: &_, _: &_, _| Err(error!(Unsupported, "a plan for many runs cannot read files"));
        let plan = |tables: Tables| reusable_plan(relation, self.bindings, tables);
        let (logical, holes) = match planning.with_tables_and_files(self.session, &no_files, plan) {
            Ok(Some(planned)) => planned,
            Err(error) if error.kind != ErrorKind::Unsupported => return Err(error),
            _ => return Ok(None),
        };
        let mut planner = self.session.planner()?.into_owned();
        let options = planner.config_mut().options_mut();
        options.execution.target_partitions = 1;
        // Such a filter would carry one run's keys into the next.
        options.set("datafusion.optimizer.enable_dynamic_filter_pushdown", "false").map_err(from_datafusion)?;
        let plan = self.wait(async { physical_plan(&planner, &planner.optimize(&logical)?).await })?;
        let scans = std::mem::take(&mut *scans.lock());
        Ok(Some(Reusable { plan, holes, scans, context: planner.task_ctx() }))
    }

    /// Gives the plan this run's values and rows. False if the run needs a plan of its own.
    fn prepare(&self, reusable: &Reusable) -> Result<bool> {
        // A LIMIT can leave tasks of the last run behind. One that has yet to start its scan would take this run's rows.
        let is_in_use = Arc::strong_count(&reusable.context) > 1;
        if is_in_use || !reusable.holes.bind(self.bindings)? {
            return Ok(false);
        }
        let mut found = Vec::new();
        for scan in &reusable.scans {
            let source = self.source(&scan.request.path)?;
            found.push((scan.request.scan(&source, &mut self.transaction.lock())?, source));
        }
        if found.iter().map(|(scanned, _)| scanned.rows).sum::<u64>() > REUSE_ROWS {
            return Ok(false);
        }
        for (scan, (scanned, source)) in reusable.scans.iter().zip(found) {
            self.recorder.note_access(&source.path, |access| access.read += scanned.rows);
            scan.give(scanned.units);
        }
        Ok(true)
    }
}

type Planned = datafusion::common::Result<Arc<dyn ExecutionPlan>>;

pub fn has_join(logical: &LogicalPlan) -> bool {
    logical.exists(|step| Ok(matches!(step, LogicalPlan::Join(_)))).unwrap_or(false)
}

/// Of an optimised plan.
pub async fn physical_plan(planner: &SessionState, logical: &LogicalPlan) -> Planned {
    with_yields(planner.query_planner().create_physical_plan(logical, planner).await?)
}

/// DataFusion lets go of a thread, and so can be cancelled, only as often as it reads input. Joins and FLATTEN
/// can run for hours on a single batch of that, so they count their output as well.
fn with_yields(plan: Arc<dyn ExecutionPlan>) -> Planned {
    let wrapped = plan.transform_up(|node| {
        Ok(match node.children().len() == 2 || node.is::<UnnestExec>() {
            true => Transformed::yes(Arc::new(CooperativeExec::new(node)) as _),
            false => Transformed::no(node),
        })
    });
    Ok(wrapped?.data)
}
