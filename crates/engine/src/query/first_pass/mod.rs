//! The first pass of GROUP BY, for as long as it pays.
//!
//! Most of DataFusion's time goes on finding each row's group, which [`Groups`] does sooner. The aggregates are still
//! DataFusion's. Once the groups are too many, those so far go on to the second pass, and DataFusion's own operator takes
//! the remaining rows.

mod codes;
mod grouping;
mod groups;
mod long_strings;
mod numbering;
mod table;
mod views;

pub use grouping::Grouping;

use super::coded;
use crate::operator::{continued, plain_operator, shown_in_plans};
use datafusion::common::Result;
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{ExecutionPlan, InputOrderMode, PlanProperties};
use futures::{StreamExt, TryStreamExt, stream};
use groups::Groups;
use itertools::{Itertools, chain};
use std::sync::Arc;
use weir_files::Form;

type Plan = Arc<dyn ExecutionPlan>;

#[derive(Clone)]
pub struct FirstPass {
    aggregate: Plan,
    input: Plan,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl FirstPass {
    /// `None` unless the step is a first pass whose keys and states are simple.
    pub fn in_place_of(step: &Plan) -> Option<Plan> {
        let own = step.downcast_ref::<AggregateExec>()?;
        let (keys, schema) = (own.group_expr(), step.schema());
        let states = &schema.fields()[keys.num_group_exprs()..];
        let is_plain = |call: &Arc<AggregateFunctionExpr>| {
            call.groups_accumulator_supported() && !call.is_distinct() && call.order_bys().is_empty()
        };
        let arguments = own.aggr_expr().iter().flat_map(|call| call.expressions()).collect_vec();
        let exprs = chain!(keys.expr().iter().map(|(key, _)| key), &arguments, own.filter_expr().iter().flatten());
        let fits = *own.mode() == AggregateMode::Partial
            && *own.input_order_mode() == InputOrderMode::Linear
            && own.limit_options().is_none()
            && !(keys.has_grouping_set() || keys.is_empty())
            && keys.expr().iter().all(|(key, _)| Grouping::takes(key, &own.input().schema()))
            && states.iter().all(|state| state.data_type().is_primitive())
            && own.aggr_expr().iter().all(is_plain)
            && coded::suits(step, exprs);
        let (input, properties, metrics) = (own.input().clone(), step.properties().clone(), Default::default());
        fits.then(|| Arc::new(Self { aggregate: step.clone(), input, properties, metrics }) as _)
    }

    async fn run(self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let mut groups = Groups::new(self.aggregate.downcast_ref().expect("it took the place of one"))?;
        let mut input = coded::batches(&self.input, partition, context.clone(), Form::Coded)?;
        let memory = MemoryConsumer::new("FirstPass").with_can_spill(true).register(context.memory_pool());
        let (metrics, mut rest) = (BaselineMetrics::new(&self.metrics, partition), None);
        while let Some(batch) = input.try_next().await? {
            let _timer = metrics.elapsed_compute().timer();
            groups.add(&batch)?;
            if groups.are_too_many() || memory.try_resize(groups.bytes()).is_err() {
                let rows = coded::plain_stream(input, self.input.schema());
                rest = Some(continued(&self.aggregate, rows, partition, context.clone())?);
                break;
            }
        }
        let own = groups.finish(self.schema(), context.session_config().batch_size())?;
        let batches = stream::iter(own).map(Ok).chain(stream::iter(rest).flatten());
        let counted = batches.inspect_ok(move |batch| metrics.record_output(batch.num_rows()));
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), counted)))
    }
}

shown_in_plans!(FirstPass, as aggregate);

impl ExecutionPlan for FirstPass {
    plain_operator!("FirstPass", input);

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let batches = stream::once(self.clone().run(partition, context)).try_flatten();
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }
}
