//! Batches of fewer rows, where rows are wide.
//!
//! DataFusion's sorts and merges count a batch in rows alone, and hold many batches at once.

use super::fitted::narrow_batch_rows;
use crate::memory::ALLOWED_ROW_BYTES;
use crate::operator::{plain_operator, shown_in_plans};
use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use datafusion::common::Result;
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::LexOrdering;
use datafusion::physical_plan::common::spawn_buffered;
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet};
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::sorts::streaming_merge::StreamingMergeBuilder;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties, PlanProperties};
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use std::sync::Arc;
use weir_lower::to_datafusion;
use weir_store::compacted_batch;
use weir_types::footprint::{batch_bytes, may_be_long};
use weir_types::room::check_shared;

type Plan = Arc<dyn ExecutionPlan>;

pub fn may_be_wide(schema: &Schema) -> bool {
    schema.fields().iter().any(|field| may_be_long(field.data_type()))
}

/// How many rows like these make a batch, if `batch_rows` narrow ones do.
pub fn rows_per_batch<'a>(sample: impl IntoIterator<Item = &'a RecordBatch>, batch_rows: usize) -> usize {
    let add = |(rows, bytes), batch: &RecordBatch| (rows + batch.num_rows(), bytes + batch_bytes(batch));
    let (rows, bytes) = sample.into_iter().fold((0, 0), add);
    (batch_rows * ALLOWED_ROW_BYTES / (bytes / rows.max(1)).max(ALLOWED_ROW_BYTES)).max(1)
}

/// The most that a slice of a batch may have, unless it is one row.
#[derive(Clone, Copy)]
pub struct Size {
    pub rows: usize,
    pub bytes: usize,
}

impl Size {
    /// None is empty. It fails if a row is too large to be copied.
    pub fn slices(self, batch: RecordBatch) -> weir_types::Result<Vec<RecordBatch>> {
        let bytes = batch_bytes(&batch);
        self.slices_of_measured(batch, bytes)
    }

    pub fn slices_of_measured(self, batch: RecordBatch, bytes: usize) -> weir_types::Result<Vec<RecordBatch>> {
        match batch.num_rows() {
            0 => Ok(Vec::new()),
            rows if rows <= self.rows && bytes <= self.bytes => Ok(vec![batch]),
            1 => check_shared(batch.columns()).map(|()| vec![batch]),
            rows => {
                let step = (rows / bytes.div_ceil(self.bytes).max(1)).clamp(1, self.rows);
                let parts = (0..rows).step_by(step).map(|start| batch.slice(start, step.min(rows - start)));
                parts.map(|part| self.slices(part)).flatten_ok().collect()
            }
        }
    }
}

/// Each piece is a copy, since DataFusion would charge a slice for all the memory that it shares.
pub fn cut(batch: RecordBatch, batch_rows: usize) -> Result<Vec<RecordBatch>> {
    if batch.num_rows() <= batch_rows {
        return Ok(vec![batch]);
    }
    let piece =
        |start| compacted_batch(&batch.slice(start, batch_rows.min(batch.num_rows() - start))).map_err(to_datafusion);
    (0..batch.num_rows()).step_by(batch_rows).map(piece).collect()
}

/// Merges sorted partitions, into batches whose size goes by the first rows of each.
#[derive(Clone)]
pub struct FittedMerge {
    merge: Plan,
    order: LexOrdering,
    input: Plan,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl FittedMerge {
    pub fn in_place_of(step: &Plan) -> Option<Plan> {
        let own = step.downcast_ref::<SortPreservingMergeExec>()?;
        let fits = own.input().output_partitioning().partition_count() > 1 && may_be_wide(&step.schema());
        let (order, input, properties) = (own.expr().clone(), own.input().clone(), step.properties().clone());
        fits.then(|| Arc::new(Self { merge: step.clone(), order, input, properties, metrics: Default::default() }) as _)
    }

    async fn run(
        self,
        mut inputs: Vec<SendableRecordBatchStream>,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let firsts = try_join_all(inputs.iter_mut().map(TryStreamExt::try_next)).await?;
        let batch_rows = rows_per_batch(firsts.iter().flatten(), narrow_batch_rows(&context));
        let whole = |(first, rest): (Option<RecordBatch>, SendableRecordBatchStream)| {
            Box::pin(RecordBatchStreamAdapter::new(self.schema(), stream::iter(first.map(Ok)).chain(rest))) as _
        };
        (StreamingMergeBuilder::new().with_streams(firsts.into_iter().zip(inputs).map(whole).collect()))
            .with_schema(self.schema())
            .with_expressions(&self.order)
            .with_batch_size(batch_rows)
            .with_fetch(self.merge.fetch())
            .with_metrics(BaselineMetrics::new(&self.metrics, 0))
            .with_reservation(MemoryConsumer::new(self.merge.name()).register(context.memory_pool()))
            .build()
    }
}

shown_in_plans!(FittedMerge, as merge);

impl ExecutionPlan for FittedMerge {
    plain_operator!("FittedMerge", input);

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn execute(&self, _: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let start = |partition| Ok(spawn_buffered(self.input.execute(partition, context.clone())?, 1));
        let inputs = (0..self.input.output_partitioning().partition_count()).map(start).collect::<Result<_>>()?;
        let batches = stream::once(self.clone().run(inputs, context)).try_flatten();
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }
}
