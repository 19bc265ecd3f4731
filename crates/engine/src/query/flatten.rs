//! FLATTEN, on as many rows at a time as make a batch.
//!
//! DataFusion's operator turns a whole batch into one, with a copy of each other column for each item.

use crate::memory::room_for_a_batch;
use crate::operator::{plain_operator, shown_in_plans, with_input};
use arrow::array::{Array, AsArray, RecordBatch};
use datafusion::common::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::unnest::{ListUnnest, UnnestExec};
use datafusion::physical_plan::{ExecutionPlan, PlanProperties};
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use std::sync::Arc;
use weir_lower::to_datafusion;
use weir_types::footprint::{copy_bytes, is_copied_whole};
use weir_types::room::{ITEM_BYTES, check_room};

type Plan = Arc<dyn ExecutionPlan>;

/// Any other step stays as it is.
pub fn with_fitted_flatten(step: Plan) -> Result<Plan> {
    let Some(own) = step.downcast_ref::<UnnestExec>() else { return Ok(step) };
    let (input, lists) = (own.input().clone(), own.list_column_indices().to_vec());
    with_input(&step, Arc::new(FewRows { lists, properties: input.properties().clone(), input }))
}

#[derive(Clone)]
struct FewRows {
    lists: Vec<ListUnnest>,
    input: Plan,
    properties: Arc<PlanProperties>,
}

/// How many items a row has, so many lists deep.
fn items_of(column: &dyn Array, row: usize, depth: usize) -> usize {
    let (mut values, mut rows) = (column, row..row + 1);
    for _ in 0..depth {
        if let Some(lists) = values.as_list_opt::<i32>() {
            (values, rows) = (lists.values(), lists.offsets()[rows.start] as usize..lists.offsets()[rows.end] as usize);
        } else if let Some(lists) = values.as_fixed_size_list_opt() {
            let count = lists.value_length() as usize;
            (values, rows) = (lists.values(), rows.start * count..rows.end * count);
        }
    }
    rows.len()
}

fn slices(batch: &RecordBatch, lists: &[ListUnnest], batch_bytes: usize) -> Result<Vec<RecordBatch>> {
    let deepest = lists.iter().map(|list| list.depth).max().unwrap_or(0);
    // The items of a list that is flattened less deeply than another are repeated too.
    let is_repeated = |at: usize| {
        let mut depths = lists.iter().filter(|list| list.index_in_input_schema == at).map(|list| list.depth).peekable();
        depths.peek().is_none() || depths.any(|depth| depth < deepest)
    };
    let repeated = batch.columns().iter().enumerate().filter(|(at, _)| is_repeated(*at)).map(|(_, own)| own);
    let (long, flat): (Vec<_>, Vec<_>) = repeated.partition(|own| is_copied_whole(own.data_type()));
    let long = long.into_iter().map(|own| copy_bytes(own)).collect_vec();
    let (mut starts, mut bytes) = (vec![0], 0);
    for row in 0..batch.num_rows() {
        let items = lists.iter().map(|list| items_of(batch.column(list.index_in_input_schema), row, list.depth));
        let items = items.max().unwrap_or(0);
        let long_bytes = items.saturating_mul(long.iter().map(|bytes| bytes(row)).sum());
        let row_bytes = long_bytes.saturating_add(items * (flat.len() + lists.len()) * ITEM_BYTES);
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
