//! The last changes to a plan, which every plan gets on the node that runs it.

use super::coded::CodedStep;
use super::contenders::with_contenders;
use super::distinct_strings::with_small_sets;
use super::first_pass::FirstPass;
use super::fitted::with_fitted_batches;
use super::fitted_split::with_fitted_split;
use super::flatten::with_fitted_flatten;
use super::leading::with_leading_rows;
use super::piecewise::Piecewise;
use super::radix_sort::RadixSort;
use super::ranks::Ranks;
use super::rerun::with_rerun;
use super::stoppable::stoppable_join;
use super::wide_rows::FittedMerge;
use crate::Cancel;
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::recursive_query::RecursiveQueryExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use datafusion_distributed::NetworkBoundaryExt;
use futures::StreamExt;
use std::sync::Arc;

/// A plan for one run. It has Weir's quicker operators, and its joins stop when it is cancelled or its rows are dropped.
pub struct Runnable {
    pub plan: Arc<dyn ExecutionPlan>,
    wanted: Arc<Cancel>,
}

impl Runnable {
    pub fn new(plan: Arc<dyn ExecutionPlan>, cancel: &Cancel) -> Result<Self> {
        let wanted = Arc::new(cancel.clone());
        Ok(Self { plan: with_own_operators(plan, &wanted)?, wanted })
    }

    pub fn start(self, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let (batches, wanted) = (execute_stream(self.plan, context)?, self.wanted);
        // The stream owns the signal, which so goes with it.
        let (schema, holding) = (batches.schema(), batches.inspect(move |_| _ = Arc::as_ptr(&wanted)));
        Ok(Box::pin(RecordBatchStreamAdapter::new(schema, holding)))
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
        Ok(Transformed::yes(replaced.unwrap_or(node)))
    });
    with_fitted_batches(rebuilt?.data)
}
