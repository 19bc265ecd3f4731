//! Reading only the part of a table that can hold the first rows of an order, as MIN, MAX and ORDER BY .. LIMIT need.
//!
//! The scan reads its most promising units first. Just below the sort or the aggregate, and so after any filter, the rows
//! that arrive are watched. Once enough of them beat a unit's statistics, that unit is left unread.

mod best_first;
mod race;

pub use best_first::BestFirst;

use super::coded::{self, CodedStep};
use crate::operator::{plain_operator, shown_in_plans, source_column, with_input};
use arrow::compute::SortOptions;
use datafusion::common::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet};
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{ExecutionPlan, PhysicalExpr, PlanProperties};
use futures::TryStreamExt;
use race::Race;
use std::sync::Arc;
use weir_files::Form;

type Plan = Arc<dyn ExecutionPlan>;
/// Each with the position of its column.
type Races = Vec<(usize, Arc<Race>)>;

/// `None` unless the step wants only leading rows, by columns that come straight from a table.
pub fn with_leading_rows(step: &Plan) -> Result<Option<Plan>> {
    let Some(races) = races_of(step) else { return Ok(None) };
    let Some(input) = with_best_first(step.children()[0], races.clone())? else { return Ok(None) };
    let (properties, metrics) = (input.properties().clone(), Default::default());
    with_input(step, Arc::new(LeadingRows { races, input, properties, metrics })).map(Some)
}

fn position(expr: &Arc<dyn PhysicalExpr>) -> Option<usize> {
    expr.downcast_ref().map(Column::index)
}

fn races_of(step: &Plan) -> Option<Races> {
    let race = |expr: &Arc<dyn PhysicalExpr>, order, wanted, has_tie_break| {
        let (at, input) = (position(expr)?, step.children()[0].schema());
        Some((at, Race::new(input.field(at).data_type(), order, wanted, has_tie_break)?.into()))
    };
    if let Some(sort) = step.downcast_ref::<SortExec>() {
        let first = sort.expr().first();
        return Some(vec![race(
            weir_sql::without_added_zero(&first.expr),
            first.options,
            sort.fetch()?,
            sort.expr().len() > 1,
        )?]);
    }
    let own = step.downcast_ref::<AggregateExec>()?;
    let extreme = |call: &Arc<AggregateFunctionExpr>| {
        let descending = ["min", "max"].iter().position(|name| *name == call.fun().name())? == 1;
        race(call.expressions().first()?, SortOptions { descending, nulls_first: false }, 1, false)
    };
    let takes_every_row = matches!(own.mode(), AggregateMode::Partial | AggregateMode::Single)
        && own.group_expr().is_true_no_grouping()
        && own.filter_expr().iter().all(Option::is_none);
    // The arguments of a final aggregate are not columns of its own input.
    if takes_every_row && !own.aggr_expr().is_empty() { own.aggr_expr().iter().map(extreme).collect() } else { None }
}

fn with_best_first(step: &Plan, races: Races) -> Result<Option<Plan>> {
    if coded::is_scan(step) {
        return Ok(Some(Arc::new(BestFirst::new(step.clone(), races))));
    }
    let Some(races) = races.into_iter().map(|(at, race)| Some((source_column(step, at)?, race))).collect() else {
        return Ok(None);
    };
    with_best_first(step.children()[0], races)?.map(|input| with_input(step, input)).transpose()
}

/// Passes rows on, and tells the races of them.
#[derive(Clone)]
struct LeadingRows {
    races: Races,
    input: Plan,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

shown_in_plans!(LeadingRows, by name);

impl ExecutionPlan for LeadingRows {
    plain_operator!("LeadingRows", input);

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        // By itself, a filter would hold rows back until it has a whole batch of them.
        let batches = match self.input.downcast_ref::<CodedStep>() {
            Some(step) => coded::plain_stream(step.batches(partition, context, Form::Coded)?, self.schema()),
            None => self.input.execute(partition, context)?,
        };
        let (races, metrics) = (self.races.clone(), BaselineMetrics::new(&self.metrics, partition));
        let watched = batches.inspect_ok(move |batch| {
            metrics.record_output(batch.num_rows());
            races.iter().for_each(|(at, race)| race.note(batch.column(*at)));
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), watched)))
    }
}
