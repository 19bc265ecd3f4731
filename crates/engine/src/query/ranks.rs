//! ROW_NUMBER, RANK and DENSE_RANK of sorted rows, a batch at a time.
//!
//! DataFusion's window keeps a state for each group, which is most of its time when groups are small.

use crate::operator::{plain_operator, shown_in_plans};
use arrow::array::{Array, ArrayRef, RecordBatch, UInt64Array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::kernels::cmp::distinct;
use arrow::datatypes::{DataType, Schema};
use datafusion::common::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::window::StandardWindowExpr;
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowExpr, WindowUDFExpr};
use datafusion::physical_plan::{ExecutionPlan, InputOrderMode, PhysicalExpr, PlanProperties};
use futures::{StreamExt, TryStreamExt};
use itertools::Itertools;
use std::sync::Arc;

type Plan = Arc<dyn ExecutionPlan>;

#[derive(Clone, Copy, PartialEq)]
pub enum Ranking {
    RowNumber,
    Rank,
    DenseRank,
}

impl Ranking {
    pub fn of(call: &dyn WindowExpr) -> Option<Self> {
        let standard = call.as_any().downcast_ref::<StandardWindowExpr>()?.get_standard_func_expr();
        match standard.as_any().downcast_ref::<WindowUDFExpr>()?.fun().name() {
            "row_number" => Some(Self::RowNumber),
            "rank" => Some(Self::Rank),
            "dense_rank" => Some(Self::DenseRank),
            _ => None,
        }
    }
}

#[derive(Clone)]
pub struct Ranks {
    window: Plan,
    counters: Vec<Counter>,
    input: Plan,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

#[derive(Clone)]
struct Counter {
    ranking: Ranking,
    groups: Changes,
    peers: Changes,
    /// Those of the last row.
    number: u64,
    rank: u64,
}

/// Finds the rows whose keys differ from those of the row before.
#[derive(Clone)]
pub struct Changes {
    keys: Vec<Arc<dyn PhysicalExpr>>,
    last: Vec<Option<ArrayRef>>,
}

impl Ranks {
    /// `None` unless the step is a window that only ranks.
    pub fn in_place_of(step: &Plan) -> Option<Plan> {
        let own =
            step.downcast_ref::<BoundedWindowAggExec>().filter(|own| own.input_order_mode == InputOrderMode::Sorted)?;
        let (input, schema) = (own.input().clone(), own.input().schema());
        let changes = |keys| Changes::of(keys, &schema);
        let counter = |call: &Arc<dyn WindowExpr>| {
            let ranking = Ranking::of(&**call)?;
            let order = call.order_by().iter().filter(|_| ranking != Ranking::RowNumber).map(|key| key.expr.clone());
            let (groups, peers) = (changes(call.partition_by().to_vec())?, changes(order.collect())?);
            Some(Counter { ranking, groups, peers, number: 0, rank: 0 })
        };
        let counters = own.window_expr().iter().map(counter).collect::<Option<_>>()?;
        let (window, properties, metrics) = (step.clone(), step.properties().clone(), Default::default());
        Some(Arc::new(Self { window, counters, input, properties, metrics }))
    }
}

impl Counter {
    fn count(&mut self, batch: &RecordBatch) -> Result<ArrayRef> {
        let (groups, peers) = (self.groups.find(batch)?, self.peers.find(batch)?);
        let next = |(starts_group, starts_peers): (bool, bool)| {
            self.number = if starts_group { 1 } else { self.number + 1 };
            self.rank = match self.ranking {
                Ranking::Rank | Ranking::DenseRank if self.number > 1 && !starts_peers => self.rank,
                Ranking::DenseRank if self.number > 1 => self.rank + 1,
                _ => self.number,
            };
            self.rank
        };
        Ok(Arc::new(UInt64Array::from(groups.iter().zip(&peers).map(next).collect_vec())))
    }
}

impl Changes {
    pub fn of(keys: Vec<Arc<dyn PhysicalExpr>>, input: &Schema) -> Option<Self> {
        let is_flat = |layout: DataType| !layout.is_nested() && !layout.is_null();
        let fits = keys.iter().all(|key| key.data_type(input).is_ok_and(is_flat));
        fits.then(|| Self { last: vec![None; keys.len()], keys })
    }

    /// The batch has rows.
    pub fn find(&mut self, batch: &RecordBatch) -> Result<BooleanBuffer> {
        let (rest, mut first_differs) = (batch.num_rows() - 1, false);
        let mut others_differ = BooleanBuffer::new_unset(rest);
        for (key, last) in self.keys.iter().zip(&mut self.last) {
            let values = key.evaluate(batch)?.into_array(batch.num_rows())?;
            if let Some(last) = last.replace(values.slice(rest, 1)) {
                first_differs |= distinct(&last, &values.slice(0, 1))?.value(0);
            }
            others_differ = &others_differ | distinct(&values.slice(0, rest), &values.slice(1, rest))?.values();
        }
        Ok([first_differs].into_iter().chain(&others_differ).collect())
    }
}

shown_in_plans!(Ranks, as window);

impl ExecutionPlan for Ranks {
    plain_operator!("Ranks", input);

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let (schema, mut counters) = (self.schema(), self.counters.clone());
        let metrics = BaselineMetrics::new(&self.metrics, partition);
        let batches =
            self.input.execute(partition, context)?.try_filter(|batch| std::future::ready(batch.num_rows() > 0));
        let ranked = batches.map(move |batch| {
            let (batch, _timer) = (batch?, metrics.elapsed_compute().timer());
            let mut columns = batch.columns().to_vec();
            for counter in &mut counters {
                columns.push(counter.count(&batch)?);
            }
            metrics.record_output(batch.num_rows());
            Ok(RecordBatch::try_new(schema.clone(), columns)?)
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), ranked)))
    }
}
