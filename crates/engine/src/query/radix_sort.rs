//! A sort of all the rows, for as long as they fit in memory.
//!
//! DataFusion sorts each batch by comparing, and merges hundreds of them. This sorts runs of many batches with the store's
//! radix sort, so that few are left to merge. If memory runs short, DataFusion's own operator takes all the rows.
//!
//! It also takes a sort with a limit, which DataFusion would keep in a heap that cannot spill. A small one tries that first.

use super::coded::columns_of;
use super::fitted::narrow_batch_rows;
use super::heap::{Heaped, Rows, through_heap};
use super::wide_rows::{Size, may_be_wide, rows_per_batch};
use crate::memory::ALLOWED_ROW_BYTES;
use crate::operator::{context_with_batches, continued, plain_operator, shown_in_plans};
use arrow::array::{Array, AsArray, RecordBatch, UInt32Array};
use arrow::compute::{concat_batches, take};
use arrow::datatypes::DataType;
use arrow::row::{RowConverter, SortField};
use datafusion::common::Result;
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{LexOrdering, PhysicalSortExpr};
use datafusion::physical_plan::coop::make_cooperative;
use datafusion::physical_plan::limit::LimitStream;
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet};
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::sorts::streaming_merge::StreamingMergeBuilder;
use datafusion::physical_plan::spill::get_record_batch_memory_size;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{ExecutionPlan, PlanProperties};
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use std::sync::Arc;
use weir_lower::to_datafusion;
use weir_store::{ByteKeys, compacted, compacted_batch};
use weir_types::footprint::value_bytes;

type Plan = Arc<dyn ExecutionPlan>;

/// A run is sorted without a pause, so its size bounds the wait for a cancellation. It is 256 MiB, unless memory is short
/// and batches are small.
const RUN_BYTES_PER_BATCH_ROW: usize = 32 << 10;
/// What a row takes while it is sorted, besides its values and its key.
const BYTES_PER_ROW: usize = 32;
/// A run is held beside its keys, itself as one batch, and its sorted copy. What is sorted already counts twice, which
/// leaves DataFusion room to take over.
const RUN_COPIES: usize = 4;
/// Up to this limit, the heap is quicker.
const HEAP_ROWS: usize = 20_000;
/// Under a limit, rows are sorted and cut down to it whenever they are so many times as many.
const LIMITS_PER_CUT: usize = 8;

#[derive(Clone)]
pub struct RadixSort {
    sort: Plan,
    limit: usize,
    order: LexOrdering,
    fields: Vec<SortField>,
    input: Plan,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl RadixSort {
    pub fn in_place_of(step: &Plan) -> Option<Plan> {
        let (own, schema) = (step.downcast_ref::<SortExec>()?, step.schema());
        let field =
            |key: &PhysicalSortExpr| Some(SortField::new_with_options(key.expr.data_type(&schema).ok()?, key.options));
        let fields: Vec<_> = own.expr().iter().map(field).collect::<Option<_>>()?;
        let limit = own.fetch().unwrap_or(usize::MAX);
        let may_be_large = limit > HEAP_ROWS || may_be_wide(&schema);
        let fits = may_be_large && !schema.fields().is_empty() && RowConverter::supports_fields(&fields);
        let (order, input, properties) = (own.expr().clone(), own.input().clone(), step.properties().clone());
        let (sort, metrics) = (step.clone(), Default::default());
        fits.then(|| Arc::new(Self { sort, limit, order, fields, input, properties, metrics }) as _)
    }

    async fn run(self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let keys = self.order.iter().flat_map(|key| columns_of(&key.expr)).collect_vec();
        let mut input = self.input.execute(partition, context.clone())?.boxed();
        if self.limit <= HEAP_ROWS {
            match through_heap(self.sort.clone(), input, partition, &context).await? {
                Heaped::Sorted(rows) => return Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), rows))),
                Heaped::Unsorted(rows) => input = rows,
            }
        }
        let (mut input, batch_rows) =
            (input.map(move |batch| with_own_keys(batch?, &keys)), narrow_batch_rows(&context));
        let memory = Arc::new(MemoryConsumer::new("RadixSort").with_can_spill(true).register(context.memory_pool()));
        let metrics = BaselineMetrics::new(&self.metrics, partition);
        let (mut runs, mut sorted_bytes, mut unsorted, mut unsorted_bytes) = (Vec::new(), 0, Vec::new(), 0);
        let mut unsorted_rows = 0;
        let bytes_of =
            |batch: &RecordBatch| get_record_batch_memory_size(batch) + batch.num_rows() * BYTES_PER_ROW / RUN_COPIES;
        // The memory is given back when the last of these streams ends.
        let held = |batches: Vec<_>| {
            let memory = memory.clone();
            stream::iter(batches).map(Ok).inspect(move |_| _ = &memory)
        };
        while let Some(batch) = input.try_next().await? {
            (unsorted_bytes, unsorted_rows) = (unsorted_bytes + bytes_of(&batch), unsorted_rows + batch.num_rows());
            unsorted.push(batch);
            let needed_bytes = 2 * sorted_bytes + RUN_COPIES * unsorted_bytes;
            if memory.try_resize(needed_bytes).is_err() {
                memory.resize(memory.size().min(sorted_bytes + unsorted_bytes));
                let batches = runs.into_iter().flatten().chain(unsorted).collect_vec();
                let fitting_rows = rows_per_batch(&batches, batch_rows);
                return self.spilling(held(batches).chain(input).boxed(), fitting_rows, partition, &context);
            } else if unsorted_rows / LIMITS_PER_CUT >= self.limit {
                let _timer = metrics.elapsed_compute().timer();
                unsorted = self.sorted(unsorted, batch_rows)?;
                (unsorted_bytes, unsorted_rows) = (unsorted.iter().map(bytes_of).sum(), self.limit);
            } else if unsorted_bytes > batch_rows * RUN_BYTES_PER_BATCH_ROW {
                let _timer = metrics.elapsed_compute().timer();
                runs.push(self.sorted(std::mem::take(&mut unsorted), batch_rows)?);
                (sorted_bytes, unsorted_bytes, unsorted_rows) = (sorted_bytes + unsorted_bytes, 0, 0);
            }
        }
        let timer = metrics.elapsed_compute().timer();
        runs.push(self.sorted(unsorted, batch_rows)?);
        timer.done();
        memory.resize(sorted_bytes + unsorted_bytes);
        let stream = |run| make_cooperative(Box::pin(RecordBatchStreamAdapter::new(self.schema(), held(run))));
        let batch_rows = rows_per_batch(runs.iter().filter_map(|run| run.first()), batch_rows);
        let merge = match runs.into_iter().map(stream).exactly_one() {
            Ok(only) => return Ok(only),
            Err(all) => StreamingMergeBuilder::new().with_streams(all.collect()),
        };
        let reservation = MemoryConsumer::new("ExternalSorterMerge").register(context.memory_pool());
        let merge = merge.with_schema(self.schema()).with_expressions(&self.order).with_batch_size(batch_rows);
        merge.with_metrics(metrics.intermediate()).with_reservation(reservation).build()
    }

    /// DataFusion's own sort, which holds and writes batches of `fitting_rows`.
    fn spilling(
        &self,
        rows: Rows,
        fitting_rows: usize,
        partition: usize,
        context: &TaskContext,
    ) -> Result<SendableRecordBatchStream> {
        let fitted = context_with_batches(context.session_config().clone(), context.runtime_env(), fitting_rows);
        // It would cut a batch of more rows, and charge each piece for all the strings.
        let size =
            Size { rows: fitted.session_config().batch_size(), bytes: narrow_batch_rows(context) * ALLOWED_ROW_BYTES };
        let pieces = move |batch: Result<RecordBatch>| {
            let own = |slice| compacted_batch(&slice).map_err(to_datafusion);
            Result::<_>::Ok(stream::iter(size.slices(batch?).map_err(to_datafusion)?).map(own))
        };
        let unlimited = self.sort.with_fetch(None).expect("a sort takes a limit");
        continued(&unlimited, rows.map(pieces).try_flatten(), partition, fitted)
    }

    /// Each batch has only its own strings, since DataFusion charges it for all that it keeps alive.
    fn sorted(&self, batches: Vec<RecordBatch>, batch_rows: usize) -> Result<Vec<RecordBatch>> {
        let (converter, mut keys) = (RowConverter::new(self.fields.clone())?, ByteKeys::default());
        for batch in &batches {
            let column = |key: &PhysicalSortExpr| key.expr.evaluate(batch)?.into_array(batch.num_rows());
            let rows = converter.convert_columns(&self.order.iter().map(column).collect::<Result<Vec<_>>>()?)?;
            rows.iter().for_each(|row| keys.push(row.data()));
        }
        let (order, all) = (keys.into_order(), concat_batches(&self.schema(), &batches)?);
        drop(batches);
        let piece = |rows: &[u32]| {
            let rows = UInt32Array::from(rows.to_vec());
            let columns = all.columns().iter().map(|column| compacted(&take(column, &rows, None)?));
            Ok(RecordBatch::try_new(self.schema(), columns.try_collect().map_err(to_datafusion)?)?)
        };
        order[..order.len().min(self.limit)].chunks(rows_per_batch([&all], batch_rows)).map(piece).collect()
    }
}

/// Long strings that many rows share are copied for each, as the sort is going to. So they are charged for in time.
fn with_own_keys(batch: RecordBatch, keys: &[usize]) -> Result<RecordBatch> {
    let (schema, mut columns, _) = batch.into_parts();
    for &at in keys {
        let column = &mut columns[at];
        match column.data_type() {
            _ if value_bytes(column) <= RUN_COPIES * column.get_buffer_memory_size() => {}
            DataType::Utf8View => *column = Arc::new(column.as_string_view().gc()),
            DataType::BinaryView => *column = Arc::new(column.as_binary_view().gc()),
            _ => {}
        }
    }
    Ok(RecordBatch::try_new(schema, columns)?)
}

shown_in_plans!(RadixSort, as sort);

impl ExecutionPlan for RadixSort {
    plain_operator!("RadixSort", input);

    /// A heap keeps its threshold, which would turn away the rows of a recursive query's next step.
    fn reset_state(self: Arc<Self>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self { sort: self.sort.clone().reset_state()?, ..Self::clone(&self) }))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let (metrics, batches) =
            (BaselineMetrics::new(&self.metrics, partition), stream::once(self.clone().run(partition, context)));
        let rows = Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches.try_flatten()));
        Ok(Box::pin(LimitStream::new(rows, 0, Some(self.limit), metrics)))
    }
}
