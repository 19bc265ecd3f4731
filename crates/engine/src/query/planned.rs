//! Running a relation through DataFusion's planner.

use super::Mode;
use super::relation::{Batches, Run};
use super::source::Source;
use super::table_scan::StoredTable;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::coop::CooperativeExec;
use datafusion::physical_plan::unnest::UnnestExec;
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use futures::{StreamExt, TryStreamExt, stream};
use std::cell::Cell;
use std::sync::Arc;
use weir_lower::from_datafusion;
use weir_types::{ErrorKind, Result};
use weir_yql::Relation;

impl Run<'_> {
    pub(super) fn planned(&self, relation: &Relation) -> Result<Batches> {
        let (engine, scans) = (self.session.engine, Cell::new(0));
        let logical = weir_lower::logical_plan(relation, self.bindings, &|path| {
            let source = Source::find(self.session, &mut self.transaction.lock(), path)?;
            let (transaction, reader) = (Arc::downgrade(&self.transaction), engine.store.reader().clone());
            scans.update(|number| number + 1);
            Ok(Arc::new(StoredTable::new(source, scans.get(), transaction, reader, self.recorder.clone())))
        })?;
        if self.recorder.mode == Mode::ExplainUnoptimized {
            self.recorder.note_step(|| logical.display_indent().to_string());
            return Ok(stream::empty().boxed());
        }
        let has_join = || logical.exists(|step| Ok(matches!(step, LogicalPlan::Join(_)))).unwrap_or(false);
        match self.start(engine.planner()?, &logical) {
            // A hash join must hold one side in memory, and fails before the first row if it cannot. Sorts can spill.
            Err(error) if error.kind == ErrorKind::Overloaded && has_join() => {
                let mut sorting = engine.planner()?.clone();
                sorting.config_mut().options_mut().optimizer.prefer_hash_join = false;
                self.start(&sorting, &logical)
            }
            started => started,
        }
    }

    /// Plans, and runs as far as the first batch.
    fn start(&self, planner: &SessionState, logical: &LogicalPlan) -> Result<Batches> {
        let started = async {
            let plan = with_yields(planner.create_physical_plan(logical).await?)?;
            self.recorder.note_plan(&plan);
            if self.recorder.mode.only_plans() {
                return Ok(stream::empty().boxed());
            }
            let mut batches = execute_stream(plan, planner.task_ctx())?;
            let Some(first) = batches.try_next().await? else { return Ok(stream::empty().boxed()) };
            Ok(stream::iter([Ok(first)]).chain(batches).map_err(from_datafusion).boxed())
        };
        self.session.engine.runtime.block_on(self.session.cancel.guard(started))?.map_err(from_datafusion)
    }
}

/// DataFusion lets go of a thread, and so can be cancelled, only as often as it reads input. Joins and FLATTEN
/// can run for hours on a single batch of that, so they count their output as well.
fn with_yields(plan: Arc<dyn ExecutionPlan>) -> datafusion::common::Result<Arc<dyn ExecutionPlan>> {
    let wrapped = plan.transform_up(|node| {
        Ok(match node.children().len() == 2 || node.is::<UnnestExec>() {
            true => Transformed::yes(Arc::new(CooperativeExec::new(node)) as _),
            false => Transformed::no(node),
        })
    });
    Ok(wrapped?.data)
}
