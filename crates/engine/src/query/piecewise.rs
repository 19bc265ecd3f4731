//! A window that needs whole partitions, given a few of them at a time.
//!
//! DataFusion's operator holds all its input, and then a copy, in memory that no pool knows of.

use super::ranks::Changes;
use crate::operator::{continued, plain_operator, shown_in_plans};
use arrow::array::RecordBatch;
use datafusion::common::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::windows::WindowAggExec;
use datafusion::physical_plan::{ExecutionPlan, PlanProperties};
use futures::{StreamExt, TryStreamExt, stream};
use std::future::ready;
use std::mem::{replace, take};
use std::sync::Arc;

type Plan = Arc<dyn ExecutionPlan>;

#[derive(Clone)]
pub struct Piecewise {
    window: Plan,
    partitions: Changes,
    input: Plan,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl Piecewise {
    pub fn in_place_of(step: &Plan) -> Option<Plan> {
        let own = step.downcast_ref::<WindowAggExec>()?;
        let keys = own.window_expr()[0].partition_by();
        let partitions = Changes::of(keys.to_vec(), &own.input().schema()).filter(|_| !keys.is_empty())?;
        let (window, input, properties) = (step.clone(), own.input().clone(), step.properties().clone());
        Some(Arc::new(Self { window, partitions, input, properties, metrics: Default::default() }))
    }
}

shown_in_plans!(Piecewise, as window);

impl ExecutionPlan for Piecewise {
    plain_operator!("Piecewise", input);

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let (window, mut partitions, mut held) = (self.window.clone(), self.partitions.clone(), Vec::new());
        let batches = self.input.execute(partition, context.clone())?;
        // A piece ends where the last partition of a batch starts.
        let piece = move |batch: Result<Option<RecordBatch>>| -> Result<Vec<RecordBatch>> {
            let Some(batch) = batch? else { return Ok(take(&mut held)) };
            let Some(start) = partitions.find(&batch)?.set_indices().last() else {
                held.push(batch);
                return Ok(Vec::new());
            };
            held.push(batch.slice(0, start));
            Ok(replace(&mut held, vec![batch.slice(start, batch.num_rows() - start)]))
        };
        let metrics = BaselineMetrics::new(&self.metrics, partition);
        let computed = (batches.try_filter(|batch| ready(batch.num_rows() > 0)).map_ok(Some))
            .chain(stream::iter([Ok(None)]))
            .map(piece)
            .try_filter(|piece| ready(!piece.is_empty()))
            .and_then(move |piece| ready(continued(&window, stream::iter(piece).map(Ok), partition, context.clone())))
            .try_flatten()
            .inspect_ok(move |batch| metrics.record_output(batch.num_rows()));
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), computed)))
    }
}
