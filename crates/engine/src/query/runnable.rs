//! The last changes to a plan, which every plan gets on the node that runs it.

use super::coded::CodedStep;
use super::contenders::with_contenders;
use super::distinct_strings::with_small_sets;
use super::first_pass::FirstPass;
use super::fitted::with_fitted_batches;
use super::fitted_split::with_fitted_split;
use super::flatten::with_fitted_flatten;
use super::found_widths::FoundWidths;
use super::leading::with_leading_rows;
use super::piecewise::Piecewise;
use super::radix_sort::RadixSort;
use super::ranks::Ranks;
use super::report::Recorder;
use super::rerun::{can_run_again, with_rerun};
use super::stoppable::stoppable_join;
use super::wide_rows::FittedMerge;
use crate::Cancel;
use arrow::array::RecordBatch;
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::execution_plan::reset_plan_states;
use datafusion::physical_plan::recursive_query::RecursiveQueryExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use datafusion_distributed::NetworkBoundaryExt;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use std::sync::Arc;

/// A plan for one run. It has Weir's quicker operators, and its joins stop when it is cancelled or its rows are dropped.
pub struct Runnable {
    pub plan: Arc<dyn ExecutionPlan>,
    /// As it was planned.
    original: Arc<dyn ExecutionPlan>,
    found: Arc<FoundWidths>,
    wanted: Arc<Cancel>,
    recorder: Option<Recorder>,
}

impl Runnable {
    pub fn new(plan: Arc<dyn ExecutionPlan>, cancel: &Cancel) -> Result<Self> {
        Self::knowing(plan, cancel, FoundWidths::default())
    }

    fn knowing(original: Arc<dyn ExecutionPlan>, cancel: &Cancel, found: FoundWidths) -> Result<Self> {
        let (wanted, found) = (Arc::new(cancel.clone()), Arc::new(found));
        let plan = with_own_operators(original.clone(), &wanted, &found)?;
        Ok(Self { plan, original, found, wanted, recorder: None })
    }

    /// It notes this plan, and any that starts again in its place.
    pub fn noted_by(self, recorder: Option<Recorder>) -> Self {
        recorder.iter().for_each(|recorder| recorder.note_plan(&self.plan));
        Self { recorder, ..self }
    }

    pub fn start(self, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let schema = self.plan.schema();
        let batches = match can_run_again(&self.original) {
            true => stream::once(self.start_until_it_fits(context)).try_flatten().boxed(),
            false => self.start_once(context)?,
        };
        Ok(Box::pin(RecordBatchStreamAdapter::new(schema, batches)))
    }

    fn start_once(&self, context: Arc<TaskContext>) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        // The stream owns the signal, which so goes with it.
        let wanted = self.wanted.clone();
        Ok(execute_stream(self.plan.clone(), context)?.inspect(move |_| _ = Arc::as_ptr(&wanted)).boxed())
    }

    async fn start_until_it_fits(
        mut self,
        context: Arc<TaskContext>,
    ) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        loop {
            self.found.allow_restart();
            let mut batches = self.start_once(context.clone())?;
            let first = batches.next().await;
            let Some(found) = self.found.settle_restart() else {
                return Ok(stream::iter(first).chain(batches).boxed());
            };
            self = Self::knowing(reset_plan_states(self.original)?, &self.wanted, found)?.noted_by(self.recorder);
        }
    }
}

pub fn with_own_operators(
    plan: Arc<dyn ExecutionPlan>,
    wanted: &Arc<Cancel>,
    found: &Arc<FoundWidths>,
) -> Result<Arc<dyn ExecutionPlan>> {
    // Each of its steps scans anew, and must not be told that it has seen the leading rows already.
    let is_recursive = plan.exists(|node| Ok(node.is::<RecursiveQueryExec>()))?;
    let rebuilt = plan.transform_down(|node| {
        // What is below is another stage, which is made runnable where it runs.
        if node.is_network_boundary() {
            return Ok(Transformed::new(node, false, TreeNodeRecursion::Jump));
        }
        let node = with_contenders(with_rerun(node, wanted)?)?;
        let leading = if is_recursive { None } else { with_leading_rows(&node)? };
        let node = with_fitted_flatten(with_fitted_split(leading.unwrap_or(node))?)?;
        let quicker = || {
            FirstPass::in_place_of(&node)
                .or_else(|| CodedStep::in_place_of(&node))
                .or_else(|| RadixSort::in_place_of(&node))
                .or_else(|| FittedMerge::in_place_of(&node))
                .or_else(|| Ranks::in_place_of(&node))
                .or_else(|| Piecewise::in_place_of(&node))
        };
        let replaced = stoppable_join(&node, wanted)?.or(with_small_sets(&node)?).or_else(quicker);
        Ok(Transformed::yes(replaced.unwrap_or(node)))
    });
    with_fitted_batches(rebuilt?.data, found)
}
