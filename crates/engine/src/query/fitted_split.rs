//! The repartition below a window's sort, in batches whose size goes by the first rows to arrive.
//!
//! DataFusion's fills a batch for each partition by counting rows, in memory that no pool knows of.

use super::fitted::narrow_batch_rows;
use super::wide_rows::{may_be_wide, rows_per_batch};
use crate::operator::{context_with_batches, plain_operator, shown_in_plans, with_input, with_unread};
use datafusion::common::{DataFusionError, Result, SharedResult};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::common::spawn_buffered;
use datafusion::physical_plan::metrics::MetricsSet;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties, PlanProperties};
use futures::future::{BoxFuture, Shared, ready};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt, TryFutureExt};
use std::pin::Pin;
use std::sync::{Arc, OnceLock};

type Plan = Arc<dyn ExecutionPlan>;
/// DataFusion's operator on the rows that were looked at, and the context that sizes its batches.
type Fitted = (Plan, Arc<TaskContext>);

pub fn with_fitted_split(step: Plan) -> Result<Plan> {
    match step.downcast_ref::<SortExec>().map(SortExec::input) {
        Some(split) if split.is::<RepartitionExec>() && may_be_wide(&split.schema()) => {
            with_input(&step, FittedSplit::over(split, split.children()[0]))
        }
        _ => Ok(step),
    }
}

struct FittedSplit {
    split: Plan,
    input: Plan,
    properties: Arc<PlanProperties>,
    fitted: OnceLock<Shared<BoxFuture<'static, SharedResult<Fitted>>>>,
}

impl FittedSplit {
    fn over(split: &Plan, input: &Plan) -> Plan {
        let properties = split.properties().clone();
        Arc::new(Self { split: split.clone(), input: input.clone(), properties, fitted: OnceLock::new() })
    }
}

async fn fit(split: Plan, input: Plan, context: Arc<TaskContext>) -> Result<Fitted> {
    let start = |partition| Ok(spawn_buffered(input.execute(partition, context.clone())?, 1).peekable());
    let mut inputs = (0..input.output_partitioning().partition_count()).map(start).collect::<Result<Vec<_>>>()?;
    let firsts: FuturesUnordered<_> = inputs.iter_mut().map(|rows| Pin::new(rows).peek()).collect();
    let first = firsts.filter_map(ready).next().await;
    let batch_rows = rows_per_batch(first.into_iter().flatten(), narrow_batch_rows(&context));
    let whole = |rows| Box::pin(RecordBatchStreamAdapter::new(input.schema(), rows)) as _;
    let split = with_unread(&split, inputs.into_iter().map(whole).enumerate().collect())?;
    Ok((split, context_with_batches(context.session_config().clone(), context.runtime_env(), batch_rows)))
}

shown_in_plans!(FittedSplit, as split);

impl ExecutionPlan for FittedSplit {
    plain_operator!("FittedSplit", [input], |own, inputs| Self::over(&own.split, &inputs[0]));

    fn metrics(&self) -> Option<MetricsSet> {
        self.fitted.get()?.peek()?.as_ref().ok()?.0.metrics()
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let start = || fit(self.split.clone(), self.input.clone(), context).map_err(Arc::new).boxed().shared();
        let fitted = self.fitted.get_or_init(start).clone().map_err(DataFusionError::Shared);
        let batches = fitted.and_then(move |(split, context)| ready(split.execute(partition, context)));
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches.try_flatten_stream())))
    }
}
