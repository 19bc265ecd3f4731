//! Sorting only the rows that can pass a filter such as `ROW_NUMBER() OVER (..) <= 3`.
//!
//! Below the window's sort, a row is dropped once enough others of its group are known to come before it. The rows that
//! pass keep their numbers, and the sort, the window and the filter run as they were planned.

mod field;

use super::coded;
use super::first_pass::Grouping;
use super::ranks::Ranking;
use crate::operator::{plain_operator, shown_in_plans, source_column, with_input};
use arrow::datatypes::DataType;
use datafusion::common::{Result, ScalarValue};
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{BinaryExpr, CastExpr, Column, Literal};
use datafusion::physical_expr::split_conjunction;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet};
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowExpr};
use datafusion::physical_plan::{ExecutionPlan, PhysicalExpr, PlanProperties};
use field::Field;
use futures::{StreamExt, TryStreamExt, stream};
use std::fmt;
use std::sync::Arc;
use weir_files::Form;

type Plan = Arc<dyn ExecutionPlan>;

/// Each group keeps a key for each place.
const MAX_PLACES: u64 = 100;

/// Any step but such a filter stays as it is.
pub fn with_contenders(step: Plan) -> Result<Plan> {
    let Some(filter) = step.downcast_ref::<FilterExec>() else { return Ok(step) };
    for (column, places) in split_conjunction(filter.predicate()).into_iter().filter_map(upper_bound) {
        if let Some(input) = above_window(filter.input(), column, places)? {
            return with_input(&step, input);
        }
    }
    Ok(step)
}

/// A column, and a whole number above which none in it passes the test.
fn upper_bound(test: &Arc<dyn PhysicalExpr>) -> Option<(usize, usize)> {
    let test = test.downcast_ref::<BinaryExpr>()?;
    let keeps_value = |cast: &&CastExpr| cast.cast_type().is_integer() || cast.cast_type().is_decimal();
    let tested = test.left().downcast_ref().filter(keeps_value).map_or(test.left(), CastExpr::expr);
    let constant = test.right().downcast_ref::<Literal>()?.value();
    let ScalarValue::UInt64(Some(whole)) = constant.cast_to(&DataType::UInt64).ok()? else { return None };
    let bounds = matches!(test.op(), Operator::Eq | Operator::Lt | Operator::LtEq) && (1..=MAX_PLACES).contains(&whole);
    Some((tested.downcast_ref::<Column>().filter(|_| bounds)?.index(), whole as usize))
}

fn above_window(step: &Plan, column: usize, places: usize) -> Result<Option<Plan>> {
    let input = if let Some(own) = step.downcast_ref::<BoundedWindowAggExec>() {
        // Any other call of the window would miss the rows.
        let [call] = own.window_expr() else { return Ok(None) };
        let schema = own.input().schema();
        let fits = column == schema.fields().len()
            && matches!(Ranking::of(&**call), Some(Ranking::RowNumber | Ranking::Rank))
            && !call.order_by().is_empty()
            && call.order_by().iter().all(|key| key.expr.data_type(&schema).is_ok_and(|layout| !layout.is_nested()))
            && call.partition_by().iter().all(|key| Grouping::takes(key, &schema));
        if fits { below_window(own.input(), call, places, false)? } else { None }
    } else if let Some(column) = source_column(step, column) {
        above_window(step.children()[0], column, places)?
    } else {
        None
    };
    input.map(|input| with_input(step, input)).transpose()
}

fn below_window(step: &Plan, call: &Arc<dyn WindowExpr>, places: usize, is_sorted_later: bool) -> Result<Option<Plan>> {
    let only_moves_rows = step.is::<SortExec>()
        || step.is::<SortPreservingMergeExec>()
        || step.is::<RepartitionExec>()
        || step.is::<CoalescePartitionsExec>();
    if only_moves_rows && step.fetch().is_none() {
        let input = below_window(step.children()[0], call, places, is_sorted_later || step.is::<SortExec>())?;
        return input.map(|input| with_input(step, input)).transpose();
    }
    let (input, properties, metrics) = (step.clone(), step.properties().clone(), Default::default());
    let own: Plan = Arc::new(Contenders { call: call.clone(), places, input, properties, metrics });
    let keys = call.partition_by().iter().chain(call.order_by().iter().map(|key| &key.expr));
    Ok((is_sorted_later && coded::suits(&own, keys)).then_some(own))
}

#[derive(Clone)]
struct Contenders {
    call: Arc<dyn WindowExpr>,
    places: usize,
    input: Plan,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl Contenders {
    /// If memory runs short, or few rows can be dropped, all the remaining ones go on.
    async fn run(self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let mut field = Field::new(&*self.call, &self.schema(), self.places)?;
        let mut input = coded::batches(&self.input, partition, context.clone(), Form::Coded)?.fuse();
        let memory = MemoryConsumer::new("Contenders").with_can_spill(true).register(context.memory_pool());
        let metrics = BaselineMetrics::new(&self.metrics, partition);
        while let Some(batch) = input.try_next().await? {
            let _timer = metrics.elapsed_compute().timer();
            field.add(batch)?;
            if !field.pays || memory.try_resize(field.bytes()).is_err() {
                break;
            }
        }
        let batches = stream::iter(field.finish()?).chain(input);
        Ok(coded::plain_stream(
            batches.inspect_ok(move |batch| metrics.record_output(batch.rows)).boxed(),
            self.schema(),
        ))
    }
}

shown_in_plans!(Contenders);

impl fmt::Display for Contenders {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Contenders: places={}", self.places)
    }
}

impl ExecutionPlan for Contenders {
    plain_operator!("Contenders", input);

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let batches = stream::once(self.clone().run(partition, context)).try_flatten();
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }
}
