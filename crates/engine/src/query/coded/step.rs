//! A filter or a projection that works on coded batches.

use super::conditions::Conditions;
use super::{CodedBatches, Formula, Plan, gives_codes, plain_stream, suits};
use crate::memory::ALLOWED_ROW_BYTES;
use crate::operator::{plain_operator, shown_in_plans};
use arrow::array::Array;
use arrow::compute::BatchCoalescer;
use datafusion::common::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{ExecutionPlan, PhysicalExpr, PlanProperties};
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use std::sync::Arc;
use weir_files::{CodedBatch, Form};
use weir_types::footprint::batch_bytes;

#[derive(Clone)]
pub struct CodedStep {
    replaced: Plan,
    filter: Option<Arc<dyn PhysicalExpr>>,
    outputs: Vec<Arc<dyn PhysicalExpr>>,
    input: Plan,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl CodedStep {
    /// `None` for other steps, and where DataFusion's own operator is as quick.
    pub fn in_place_of(step: &Plan) -> Option<Plan> {
        let (input, filter, outputs) = if let Some(own) = step.downcast_ref::<FilterExec>() {
            let schema = own.input().schema();
            let kept = own.projection().as_deref().map_or_else(|| (0..schema.fields().len()).collect(), <[_]>::to_vec);
            let columns = kept.into_iter().map(|at| Arc::new(Column::new(schema.field(at).name(), at)) as _);
            (own.input(), Some(own.predicate().clone()), columns.collect_vec())
        } else {
            let own = step.downcast_ref::<ProjectionExec>().filter(|own| may_give_codes(own.input()))?;
            (own.input(), None, own.expr().iter().map(|output| output.expr.clone()).collect())
        };
        let fits = step.fetch().is_none() && suits(step, filter.iter().chain(&outputs));
        let (input, properties, metrics) = (input.clone(), step.properties().clone(), Default::default());
        fits.then(|| Arc::new(Self { replaced: step.clone(), filter, outputs, input, properties, metrics }) as _)
    }

    pub fn outputs(&self) -> &[Arc<dyn PhysicalExpr>] {
        &self.outputs
    }

    /// No batch is empty. `form` is what the input is asked for.
    pub fn batches(&self, partition: usize, context: Arc<TaskContext>, form: Form) -> Result<CodedBatches> {
        let (schema, metrics) = (self.input.schema(), BaselineMetrics::new(&self.metrics, partition));
        let mut conditions = self.filter.as_ref().map(|filter| Conditions::new(filter, &schema)).transpose()?;
        let mut outputs: Vec<_> = self.outputs.iter().map(|output| Formula::new(output, &schema)).try_collect()?;
        let mut work = move |batch: CodedBatch| {
            let _timer = metrics.elapsed_compute().timer();
            let picked = conditions.as_mut().map_or(Ok(None), |conditions| conditions.passing(&batch))?;
            let rows = picked.as_ref().map_or(batch.rows, Array::len);
            if rows == 0 {
                return Ok(None);
            }
            metrics.record_output(rows);
            let columns = outputs.iter_mut().map(|output| output.values(&batch, picked.as_ref())).try_collect()?;
            Ok(Some(CodedBatch { columns, rows }))
        };
        let input = super::batches(&self.input, partition, context, form)?;
        Ok(input.try_filter_map(move |batch| std::future::ready(work(batch))).boxed())
    }
}

fn may_give_codes(plan: &Plan) -> bool {
    let passes_on = plan.is::<FilterExec>() || plan.is::<ProjectionExec>();
    gives_codes(plan) || (passes_on && may_give_codes(plan.children()[0]))
}

/// Joins the small batches that a filter leaves, until they have enough rows or bytes.
fn coalesced(input: SendableRecordBatchStream, batch_rows: usize) -> SendableRecordBatchStream {
    let schema = input.schema();
    let coalescer =
        BatchCoalescer::new(input.schema(), batch_rows).with_biggest_coalesce_batch_size(Some(batch_rows / 2));
    let joined = stream::try_unfold((Some(input), coalescer), move |(mut input, mut coalescer)| async move {
        let mut bytes = 0;
        loop {
            if let Some(batch) = coalescer.next_completed_batch() {
                return Ok(Some((batch, (input, coalescer))));
            }
            let Some(unread) = &mut input else { return Ok(None) };
            if let Some(batch) = unread.try_next().await? {
                bytes += batch_bytes(&batch);
                coalescer.push_batch(batch)?;
            } else {
                input = None;
            }
            if input.is_none() || bytes > batch_rows * ALLOWED_ROW_BYTES {
                coalescer.finish_buffered_batch()?;
            }
        }
    });
    Box::pin(RecordBatchStreamAdapter::new(schema, joined))
}

shown_in_plans!(CodedStep, as replaced);

impl ExecutionPlan for CodedStep {
    plain_operator!("CodedStep", input);

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let only_renames = self.filter.is_none() && self.outputs.iter().all(|output| output.is::<Column>());
        let (form, batch_rows) =
            (if only_renames { Form::Plain } else { Form::Coded }, context.session_config().batch_size());
        // A filter gives plain rows in whole batches, and coded ones as they come.
        let is_thinned = self.filter.is_some() || (form == Form::Coded && self.input.is::<Self>());
        let batches = plain_stream(self.batches(partition, context, form)?, self.schema());
        Ok(if is_thinned { coalesced(batches, batch_rows) } else { batches })
    }
}
