//! The first pass of GROUP BY, for as long as the groups are few.
//!
//! Then most of DataFusion's time goes on finding each row's group, which [`Numbering`] does sooner. The
//! aggregates are still DataFusion's. Once the groups are many, those so far go on to the second pass, and DataFusion's
//! own operator takes the remaining rows.

mod numbering;

use crate::operator::{plain_operator, shown_in_plans, with_input};
use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, UInt32Array};
use arrow::compute::{concat, take};
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{EmitTo, GroupsAccumulator};
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayFormatType, ExecutionPlan, InputOrderMode, PhysicalExpr, PlanProperties};
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use numbering::Numbering;
use parking_lot::Mutex;
use std::fmt;
use std::sync::Arc;
use weir_store::compacted;

/// With more, the table is too large for the processor's cache.
const MAX_GROUPS: usize = 1 << 16;
/// So many rows that nearly all have a group of their own are enough to tell that grouping twice does not pay.
const TELLING_ROWS: usize = 1 << 14;

type Plan = Arc<dyn ExecutionPlan>;

#[derive(Clone)]
pub struct FewGroups {
    aggregate: Plan,
    input: Plan,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl FewGroups {
    /// `None` unless the step is a first pass whose keys and states are simple.
    pub fn in_place_of(step: &Plan) -> Option<Plan> {
        let own = step.downcast_ref::<AggregateExec>()?;
        let (keys, schema) = (own.group_expr(), step.schema());
        let (key_fields, states) = schema.fields().split_at(keys.num_group_exprs());
        let is_plain = |call: &Arc<AggregateFunctionExpr>| {
            call.groups_accumulator_supported() && !call.is_distinct() && call.order_bys().is_empty()
        };
        let fits = *own.mode() == AggregateMode::Partial
            && *own.input_order_mode() == InputOrderMode::Linear
            && own.limit_options().is_none()
            && !(keys.has_grouping_set() || keys.is_empty())
            && key_fields.iter().all(|key| Numbering::takes(key.data_type()))
            && states.iter().all(|state| state.data_type().is_primitive())
            && own.aggr_expr().iter().all(is_plain);
        let (input, properties, metrics) = (own.input().clone(), step.properties().clone(), Default::default());
        fits.then(|| Arc::new(Self { aggregate: step.clone(), input, properties, metrics }) as _)
    }

    async fn run(self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let aggregate = self.aggregate.downcast_ref().expect("it took the place of one");
        let (mut input, mut groups) = (self.input.execute(partition, context.clone())?, Groups::new(aggregate)?);
        let memory = MemoryConsumer::new("FewGroups").register(context.memory_pool());
        let (metrics, mut rest) = (BaselineMetrics::new(&self.metrics, partition), None);
        while let Some(batch) = input.try_next().await? {
            let _timer = metrics.elapsed_compute().timer();
            groups.add(&batch)?;
            if groups.are_many() || memory.try_resize(groups.bytes()).is_err() {
                let unread = Unread { rows: Mutex::new(Some(input)), properties: self.input.properties().clone() };
                rest = Some(with_input(&self.aggregate, Arc::new(unread))?.execute(partition, context)?);
                break;
            }
        }
        let batches = stream::iter(groups.finish()?).map(Ok).chain(stream::iter(rest).flatten());
        let counted = batches.inspect_ok(move |batch| metrics.record_output(batch.num_rows()));
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), counted)))
    }
}

shown_in_plans!(FewGroups);

/// It shows as the operator that it stands for.
impl fmt::Display for FewGroups {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.aggregate.fmt_as(DisplayFormatType::Default, f)
    }
}

impl ExecutionPlan for FewGroups {
    plain_operator!("FewGroups", input);

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let batches = stream::once(self.clone().run(partition, context)).try_flatten();
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }
}

struct Groups<'a> {
    aggregate: &'a AggregateExec,
    /// Each numbers the values of one key together with those of the keys before it.
    numberings: Vec<Numbering>,
    /// For each key, its value in each group, in pieces.
    keys: Vec<Vec<ArrayRef>>,
    accumulators: Vec<Box<dyn GroupsAccumulator>>,
    numbers: Vec<usize>,
    count: usize,
    rows: usize,
}

impl<'a> Groups<'a> {
    fn new(aggregate: &'a AggregateExec) -> Result<Self> {
        let accumulators = aggregate.aggr_expr().iter().map(|call| call.create_groups_accumulator()).try_collect()?;
        let keys = vec![Vec::new(); aggregate.group_expr().num_group_exprs()];
        let numberings =
            (0..keys.len()).map(|at| if at == 0 { Numbering::first() } else { Numbering::default() }).collect();
        Ok(Self { aggregate, numberings, keys, accumulators, numbers: Vec::new(), count: 0, rows: 0 })
    }

    fn add(&mut self, batch: &RecordBatch) -> Result<()> {
        let evaluate = |expr: &Arc<dyn PhysicalExpr>| expr.evaluate(batch)?.into_array(batch.num_rows());
        let keys: Vec<_> = self.aggregate.group_expr().expr().iter().map(|(key, _)| evaluate(key)).try_collect()?;
        self.numbers.clear();
        self.numbers.resize(batch.num_rows(), 0);
        let mut first_rows = Vec::new();
        for (numbering, key) in self.numberings.iter_mut().zip(&keys) {
            first_rows = numbering.refine(&mut self.numbers, key);
        }
        (self.count, self.rows) = (self.count + first_rows.len(), self.rows + batch.num_rows());
        let first_rows = UInt32Array::from(first_rows);
        for (pieces, key) in self.keys.iter_mut().zip(&keys).filter(|_| !first_rows.is_empty()) {
            pieces.push(compacted(&take(key, &first_rows, None)?).map_err(weir_lower::to_datafusion)?);
        }
        let calls = self.aggregate.aggr_expr().iter().zip(self.aggregate.filter_expr());
        for ((call, filter), accumulator) in calls.zip(&mut self.accumulators) {
            let values: Vec<_> = call.expressions().iter().map(evaluate).try_collect()?;
            let filter = filter.as_ref().map(evaluate).transpose()?;
            accumulator.update_batch(&values, &self.numbers, filter.as_ref().map(AsArray::as_boolean), self.count)?;
        }
        Ok(())
    }

    fn are_many(&self) -> bool {
        self.count > MAX_GROUPS
            || self.numberings.iter().any(Numbering::has_many_long)
            || (self.rows >= TELLING_ROWS && self.count > self.rows / 20 * 19)
    }

    /// The values of the keys take about as much again as their numberings.
    fn bytes(&self) -> usize {
        let keys = self.numberings.iter().map(|numbering| 2 * numbering.bytes());
        keys.chain(self.accumulators.iter().map(|accumulator| accumulator.size())).sum()
    }

    fn finish(mut self) -> Result<Vec<RecordBatch>> {
        if self.count == 0 {
            return Ok(Vec::new());
        }
        let whole = |pieces: &Vec<ArrayRef>| concat(&pieces.iter().map(AsRef::as_ref).collect::<Vec<&dyn Array>>());
        let mut columns: Vec<_> = self.keys.iter().map(whole).try_collect()?;
        for accumulator in &mut self.accumulators {
            columns.extend(accumulator.state(EmitTo::All)?);
        }
        let (all, rows) = (RecordBatch::try_new(self.aggregate.schema(), columns)?, weir_files::BLOCK_ROWS);
        Ok((0..self.count).step_by(rows).map(|at| all.slice(at, rows.min(self.count - at))).collect())
    }
}

/// What is left of one partition of an input.
struct Unread {
    rows: Mutex<Option<SendableRecordBatchStream>>,
    properties: Arc<PlanProperties>,
}

shown_in_plans!(Unread);

impl fmt::Display for Unread {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Unread")
    }
}

impl ExecutionPlan for Unread {
    plain_operator!("Unread");

    fn execute(&self, _: usize, _: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        self.rows.lock().take().ok_or_else(|| internal_datafusion_err!("the rows were read before"))
    }
}
