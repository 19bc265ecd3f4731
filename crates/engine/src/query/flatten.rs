//! FLATTEN, on as many rows at a time as make a batch.
//!
//! DataFusion's operator turns a whole batch into one, with a copy of each other column for each item.

use crate::memory::room_for_a_batch;
use crate::operator::{plain_operator, shown_in_plans, with_input};
use arrow::array::{Array, AsArray, RecordBatch};
use datafusion::common::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::unnest::UnnestExec;
use datafusion::physical_plan::{ExecutionPlan, PlanProperties};
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use std::sync::Arc;
use weir_lower::to_datafusion;
use weir_types::room::{ITEM_BYTES, check_room, copy_bytes};

type Plan = Arc<dyn ExecutionPlan>;

/// Any other step stays as it is.
pub fn with_fitted_flatten(step: Plan) -> Result<Plan> {
    let Some(own) = step.downcast_ref::<UnnestExec>() else { return Ok(step) };
    let (input, lists) = (own.input().clone(), own.list_column_indices().iter().map(|own| own.index_in_input_schema));
    with_input(&step, Arc::new(FewRows { lists: lists.collect(), properties: input.properties().clone(), input }))
}

#[derive(Clone)]
struct FewRows {
    /// The columns that are flattened.
    lists: Vec<usize>,
    input: Plan,
    properties: Arc<PlanProperties>,
}

fn slices(batch: &RecordBatch, lists: &[usize], batch_bytes: usize) -> Result<Vec<RecordBatch>> {
    let kept = batch.columns().iter().enumerate().filter(|(at, _)| !lists.contains(at));
    let (nested, flat): (Vec<_>, Vec<_>) = kept.map(|(_, own)| own).partition(|own| own.data_type().is_nested());
    let nested = nested.into_iter().map(|own| copy_bytes(own)).collect_vec();
    let lists = lists.iter().filter_map(|&at| batch.column(at).as_list_opt::<i32>()).collect_vec();
    let (mut starts, mut bytes) = (vec![0], 0);
    for row in 0..batch.num_rows() {
        let items = lists.iter().map(|own| own.value_length(row) as usize).max().unwrap_or(0);
        let nested_bytes = items.saturating_mul(nested.iter().map(|bytes| bytes(row)).sum());
        let row_bytes = nested_bytes.saturating_add(items * (flat.len() + 1) * ITEM_BYTES);
        check_room(row_bytes).map_err(to_datafusion)?;
        if bytes > 0 && bytes + row_bytes > batch_bytes {
            starts.push(row);
            bytes = 0;
        }
        bytes += row_bytes;
    }
    starts.push(batch.num_rows());
    Ok(starts.into_iter().tuple_windows().map(|(start, end)| batch.slice(start, end - start)).collect())
}

shown_in_plans!(FewRows, by name);

impl ExecutionPlan for FewRows {
    plain_operator!("FewRows", input);

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let (lists, batch_bytes) = (self.lists.clone(), room_for_a_batch(&context));
        let cut = move |batch: Result<RecordBatch>| slices(&batch?, &lists, batch_bytes);
        let batches = self.input.execute(partition, context)?.map(cut).map_ok(|all| stream::iter(all).map(Ok));
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches.try_flatten())))
    }
}
