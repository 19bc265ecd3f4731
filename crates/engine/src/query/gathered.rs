//! Joins of gathered lists and strings, whose length is known only once they are there.
//!
//! A join may repeat such a value in every row of a batch. If that would not fit, the plan starts again with smaller ones.

use super::wide_rows::{batch_bytes, may_be_wide};
use crate::operator::{plain_operator, shown_in_plans};
use datafusion::common::Result;
use datafusion::common::tree_node::TreeNode;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::joins::{CrossJoinExec, HashJoinExec, NestedLoopJoinExec, SortMergeJoinExec};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{ExecutionPlan, PlanProperties};
use futures::StreamExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use weir_lower::to_datafusion;
use weir_types::room::check_room;

type Plan = Arc<dyn ExecutionPlan>;

pub fn gathers(call: &AggregateFunctionExpr) -> bool {
    matches!(call.fun().name(), "array_agg" | "string_agg")
}

/// Any step but a join stays as it is.
pub fn with_watched_inputs(step: Plan) -> Result<Plan> {
    if !(step.is::<HashJoinExec>()
        || step.is::<CrossJoinExec>()
        || step.is::<NestedLoopJoinExec>()
        || step.is::<SortMergeJoinExec>())
    {
        return Ok(step);
    }
    let is_gathering = |own: &Plan| {
        Ok(own.downcast_ref::<AggregateExec>().is_some_and(|own| own.aggr_expr().iter().any(|call| gathers(call))))
    };
    let watched = |input: &Plan| -> Result<Plan> {
        Ok(match may_be_wide(&input.schema()) && input.exists(is_gathering)? {
            true => Arc::new(Watch {
                input: input.clone(),
                refused_bytes: Arc::default(),
                properties: input.properties().clone(),
            }),
            false => input.clone(),
        })
    };
    let inputs = step.children().into_iter().map(watched).collect::<Result<_>>()?;
    replace_children_if_necessary(step, inputs)
}

pub fn is_watched(plan: &Plan) -> Result<bool> {
    plan.exists(|step| Ok(step.is::<Watch>()))
}

/// The width of the rows that made the plan fail, if that is why it did.
pub fn refused_row_bytes(plan: &Plan) -> Option<usize> {
    let own = plan.downcast_ref::<Watch>().map(|own| own.refused_bytes.load(Relaxed)).filter(|bytes| *bytes > 0);
    plan.children().into_iter().filter_map(refused_row_bytes).chain(own).max()
}

#[derive(Clone)]
struct Watch {
    input: Plan,
    refused_bytes: Arc<AtomicUsize>,
    properties: Arc<PlanProperties>,
}

shown_in_plans!(Watch, by name);

impl ExecutionPlan for Watch {
    plain_operator!("WatchWidth", input);

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let (batch_rows, refused_bytes) = (context.session_config().batch_size(), self.refused_bytes.clone());
        let watched = self.input.execute(partition, context)?.map(move |batch| {
            let batch = batch?;
            let row_bytes = batch_bytes(&batch) / batch.num_rows().max(1);
            let fits =
                check_room(row_bytes * batch_rows).inspect_err(|_| _ = refused_bytes.fetch_max(row_bytes, Relaxed));
            fits.map(|()| batch).map_err(to_datafusion)
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), watched)))
    }
}
