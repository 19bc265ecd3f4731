//! The last changes to a plan, which every plan gets on the node that runs it.

use super::coded::CodedStep;
use super::contenders::with_contenders;
use super::distinct_strings::with_small_sets;
use super::first_pass::FirstPass;
use super::fitted::with_fitted_batches;
use super::fitted_split::with_fitted_split;
use super::flatten::with_fitted_flatten;
use super::gathered::{is_watched, refused_row_bytes, with_watched_inputs};
use super::leading::with_leading_rows;
use super::piecewise::Piecewise;
use super::radix_sort::RadixSort;
use super::ranks::Ranks;
use super::rerun::{can_run_again, with_rerun};
use super::stoppable::stoppable_join;
use super::wide_rows::FittedMerge;
use crate::Cancel;
use crate::memory::room_for_a_batch;
use crate::operator::context_with_batches;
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
    /// As it was planned, if it may have to start again with smaller batches, and can.
    original: Option<Arc<dyn ExecutionPlan>>,
    wanted: Arc<Cancel>,
}

impl Runnable {
    pub fn new(plan: Arc<dyn ExecutionPlan>, cancel: &Cancel) -> Result<Self> {
        let wanted = Arc::new(cancel.clone());
        let own = with_own_operators(plan.clone(), &wanted)?;
        let original = (is_watched(&own)? && can_run_again(&plan)?).then_some(plan);
        Ok(Self { plan: own, original, wanted })
    }

    pub fn start(self, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let (schema, wanted) = (self.plan.schema(), self.wanted.clone());
        let batches = match self.original.is_some() {
            true => stream::once(self.start_until_it_fits(context)).try_flatten().boxed(),
            false => execute_stream(self.plan, context)?.boxed(),
        };
        // The stream owns the signal, which so goes with it.
        Ok(Box::pin(RecordBatchStreamAdapter::new(schema, batches.inspect(move |_| _ = Arc::as_ptr(&wanted)))))
    }

    async fn start_until_it_fits(
        mut self,
        mut context: Arc<TaskContext>,
    ) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        loop {
            let mut batches = execute_stream(self.plan.clone(), context.clone())?;
            let first = batches.next().await;
            let fitting_rows = refused_row_bytes(&self.plan).map(|bytes| (room_for_a_batch(&context) / bytes).max(1));
            match (&first, &self.original, fitting_rows.filter(|rows| *rows < context.session_config().batch_size())) {
                (Some(Err(_)), Some(original), Some(batch_rows)) => {
                    self.plan = with_own_operators(reset_plan_states(original.clone())?, &self.wanted)?;
                    // Holding the first context shows its owner that the run is not over.
                    let config = context.session_config().clone().with_extension(context.clone());
                    context = context_with_batches(config, context.runtime_env(), batch_rows);
                }
                _ => return Ok(stream::iter(first).chain(batches).boxed()),
            }
        }
    }
}

pub fn with_own_operators(plan: Arc<dyn ExecutionPlan>, wanted: &Arc<Cancel>) -> Result<Arc<dyn ExecutionPlan>> {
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
        with_watched_inputs(replaced.unwrap_or(node)).map(Transformed::yes)
    });
    with_fitted_batches(rebuilt?.data)
}
