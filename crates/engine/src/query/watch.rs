//! Measures the batches that pass between operators, whose values may be longer than any scan foretold.
//!
//! A batch that is too large is cut. The operator above would gather the pieces again, so a plan that has given no row yet
//! starts anew, with batches [fitted](super::fitted) to the [`FoundWidths`].

use super::fitted::Widths;
use super::found_widths::FoundWidths;
use super::wide_rows::{Size, may_be_wide};
use crate::operator::shown_in_plans;
use arrow::array::{ArrayRef, RecordBatch};
use datafusion::common::Result;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::coop::CooperativeExec;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::joins::{CrossJoinExec, HashJoinExec, NestedLoopJoinExec, SortMergeJoinExec};
use datafusion::physical_plan::metrics::MetricsSet;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{ExecutionPlan, PhysicalExpr, PlanProperties};
use futures::{StreamExt, TryStreamExt, stream};
use std::any::Any;
use std::sync::Arc;
use weir_lower::to_datafusion;
use weir_sql::copies_for_each_item;
use weir_store::compacted_batch;
use weir_types::footprint::{batch_bytes, copy_bytes, is_copied_whole, row_bytes, value_bytes};
use weir_types::room::{check_crowding, check_room, room_bytes};
use weir_types::{Error, ErrorKind};

type Plan = Arc<dyn ExecutionPlan>;

const YIELD_BYTES: usize = 16 << 20;

/// In a plan it looks like the step that it watches.
#[derive(Clone)]
pub struct Watch {
    step: Plan,
    number: usize,
    reader: Reader,
    found: Arc<FoundWidths>,
}

#[derive(Clone, Copy, PartialEq)]
enum Reader {
    /// It may fill a batch with any one of the rows.
    Join,
    /// A join that copies a row of one side for a whole batch of the other, however large that is.
    Loop,
    /// It has a lambda that copies values of a row for each of its items.
    Lambda,
    Other,
}

impl Watch {
    pub fn over(step: Plan, number: usize, reader: &Plan, found: &Arc<FoundWidths>) -> Plan {
        let reader = match () {
            _ if reader.is::<CrossJoinExec>() || reader.is::<NestedLoopJoinExec>() => Reader::Loop,
            _ if reader.is::<CooperativeExec>() || !may_be_wide(&step.schema()) => return step,
            _ if reader.is::<HashJoinExec>() || reader.is::<SortMergeJoinExec>() => Reader::Join,
            _ if has_copying_lambda(reader) => Reader::Lambda,
            _ => Reader::Other,
        };
        Arc::new(Self { step, number, reader, found: found.clone() })
    }

    fn with_step(&self, step: Plan) -> Plan {
        Arc::new(Self { step, ..self.clone() })
    }
}

struct Gauge {
    number: usize,
    reader: Reader,
    found: Arc<FoundWidths>,
    batch_rows: usize,
    /// Of what the reader may be gathering into one batch.
    rows: usize,
    bytes: usize,
    unyielded_bytes: usize,
}

impl Gauge {
    fn has_passed_much(&mut self) -> bool {
        self.unyielded_bytes > YIELD_BYTES && std::mem::take(&mut self.unyielded_bytes) > 0
    }

    fn admit(&mut self, batch: RecordBatch) -> Result<Vec<RecordBatch>, Error> {
        if self.rows >= self.batch_rows {
            (self.rows, self.bytes) = (0, 0);
        }
        let (rows, bytes) = (batch.num_rows(), batch_bytes(&batch));
        (self.rows, self.bytes) = (self.rows + rows, self.bytes + bytes);
        self.unyielded_bytes += bytes;
        let most_bytes = room_bytes() / 4;
        let gathered_bytes = self.bytes / self.rows.div_ceil(self.batch_rows).max(1);
        if gathered_bytes > most_bytes && self.rows.min(self.batch_rows) > 1 {
            self.found.report(self.number, widths(&batch, |column| value_bytes(column) / rows.max(1)))?;
        }
        if matches!(self.reader, Reader::Join | Reader::Loop) && self.batch_rows > 1 {
            let longest = widths(&batch, longest_copy);
            let repeated_bytes = longest.values().sum::<usize>().saturating_mul(self.batch_rows);
            if repeated_bytes > room_bytes() {
                self.found.report(self.number, longest)?;
                // A plan that is kept, or spread over nodes, then gives way to one that can start again.
                check_room(repeated_bytes).map_err(|error| Error { kind: ErrorKind::Overloaded, ..error })?;
            }
        }
        check_crowding(gathered_bytes)?;
        let most_rows = match self.reader {
            Reader::Loop => self.batch_rows,
            // A row may be a list of 4-byte items, each of which gets the whole of it.
            Reader::Lambda => (most_bytes / (longest_row(&batch).saturating_pow(2) / 4).max(1)).max(1),
            Reader::Join | Reader::Other => usize::MAX,
        };
        Size { rows: most_rows, bytes: most_bytes }.slices_of_measured(batch, bytes)
    }
}

fn widths(batch: &RecordBatch, width: impl Fn(&ArrayRef) -> usize) -> Widths {
    batch.columns().iter().map(width).enumerate().collect()
}

fn longest_row(batch: &RecordBatch) -> usize {
    batch.columns().iter().filter_map(|column| (0..column.len()).map(row_bytes(column)).max()).sum()
}

fn has_copying_lambda(step: &Plan) -> bool {
    let stop_at_one = &mut |expr: &Arc<dyn PhysicalExpr>| {
        Ok(if copies_for_each_item(expr)? { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
    };
    matches!(step.apply_expressions(stop_at_one), Ok(TreeNodeRecursion::Stop))
}

fn longest_copy(column: &ArrayRef) -> usize {
    let rows = if is_copied_whole(column.data_type()) { column.len() } else { 0 };
    (0..rows).map(copy_bytes(column)).max().unwrap_or(0)
}

shown_in_plans!(Watch, as step);

impl ExecutionPlan for Watch {
    fn name(&self) -> &str {
        self.step.name()
    }

    fn downcast_delegate(&self) -> Option<&dyn ExecutionPlan> {
        Some(&*self.step)
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.step.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        self.step.children()
    }

    fn with_new_children(self: Arc<Self>, inputs: Vec<Plan>) -> Result<Plan> {
        Ok(self.with_step(replace_children_if_necessary(self.step.clone(), inputs)?))
    }

    fn reset_state(self: Arc<Self>) -> Result<Plan> {
        Ok(self.with_step(self.step.clone().reset_state()?))
    }

    fn with_new_state(&self, state: Arc<dyn Any + Send + Sync>) -> Option<Plan> {
        Some(self.with_step(self.step.with_new_state(state)?))
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.step.apply_expressions(visit)
    }

    fn metrics(&self) -> Option<MetricsSet> {
        self.step.metrics()
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let (Self { number, reader, found, .. }, batch_rows) = (self.clone(), context.session_config().batch_size());
        let mut gauge = Gauge { number, reader, found, batch_rows, rows: 0, bytes: 0, unyielded_bytes: 0 };
        let admitted = self.step.execute(partition, context)?.map(move |batch| {
            let pieces = gauge.admit(batch?).map_err(to_datafusion)?;
            let is_cut = pieces.len() > 1;
            // DataFusion would let go of the thread, and so notice a cancel, only after a hundred batches of any size.
            let yields = is_cut || gauge.has_passed_much();
            Result::<_>::Ok(stream::iter(pieces).then(move |piece| async move {
                if yields {
                    tokio::task::yield_now().await;
                }
                // DataFusion would charge each slice for all the memory that it shares.
                if is_cut { compacted_batch(&piece).map_err(to_datafusion) } else { Ok(piece) }
            }))
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), admitted.try_flatten())))
    }
}
