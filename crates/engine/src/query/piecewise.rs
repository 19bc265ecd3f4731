//! A window that starts anew after every few partitions.
//!
//! One of DataFusion's operators holds all its input, and then a copy. The other holds all its input's strings. No pool
//! knows of that memory.

use super::passengers::Passengers;
use super::ranks::Changes;
use super::wide_rows::may_be_wide;
use super::window_results::WindowResults;
use crate::memory::work_bytes;
use crate::operator::{continued, plain_operator, shown_in_plans};
use arrow::array::RecordBatch;
use arrow::buffer::BooleanBuffer;
use datafusion::common::{Result, resources_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use datafusion::physical_plan::{ExecutionPlan, InputOrderMode, PlanProperties};
use futures::stream::{BoxStream, Peekable};
use futures::{Stream, StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use std::future::ready;
use std::pin::Pin;
use std::sync::Arc;
use weir_lower::{start_counting_frames, to_datafusion};
use weir_types::footprint::{batch_bytes, unshared_bytes};
use weir_types::room::{ITEM_BYTES, check_crowding, check_room};

type Plan = Arc<dyn ExecutionPlan>;

#[derive(Clone)]
pub struct Piecewise {
    window: Plan,
    /// `None` if all the rows are one piece.
    partitions: Option<Changes>,
    passengers: Passengers,
    results: WindowResults,
    input: Plan,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl Piecewise {
    pub fn in_place_of(step: &Plan) -> Option<Plan> {
        let (calls, is_sorted) = match step.downcast_ref::<BoundedWindowAggExec>() {
            Some(_) if !may_be_wide(&step.schema()) => return None,
            Some(own) => (own.window_expr(), own.input_order_mode == InputOrderMode::Sorted),
            None => (step.downcast_ref::<WindowAggExec>()?.window_expr(), true),
        };
        let (input, keys) = (step.children()[0].clone(), calls[0].partition_by());
        let partitions = Changes::of(keys.to_vec(), &input.schema()).filter(|_| is_sorted && !keys.is_empty());
        let (window, passengers, properties) = (step.clone(), Passengers::of(step, calls), step.properties().clone());
        let results = WindowResults::of(calls);
        Some(Arc::new(Self { window, partitions, passengers, results, input, properties, metrics: Default::default() }))
    }
}

/// Rows, and [what the results of those before may take](super::window_results::Portion).
type Fed = (RecordBatch, usize);

/// `None` is between two pieces.
type Marked = Arc<tokio::sync::Mutex<Peekable<BoxStream<'static, Result<Option<Fed>>>>>>;

/// A piece ends where the last partition of a portion starts.
fn marked(batches: SendableRecordBatchStream, mut partitions: Option<Changes>, mut results: WindowResults) -> Marked {
    let mut mark = move |batch: RecordBatch| {
        let starts = partitions.as_mut().map(|own| own.find(&batch)).transpose()?;
        let starts = starts.unwrap_or_else(|| BooleanBuffer::new_unset(batch.num_rows()));
        let marks = results.portions(&batch, &starts)?.into_iter().flat_map(|portion| {
            let (first, count) = (portion.rows.start, portion.rows.len());
            let fed = |start, end| Some((batch.slice(first + start, end - start), portion.earlier_row_bytes));
            match starts.slice(first, count).set_indices().last() {
                None => vec![fed(0, count)],
                Some(0) => vec![None, fed(0, count)],
                Some(start) => vec![fed(0, start), None, fed(start, count)],
            }
        });
        Ok(marks.collect::<Vec<_>>())
    };
    let marks = batches.try_filter(|batch| ready(batch.num_rows() > 0)).map(move |batch| batch.and_then(&mut mark));
    Arc::new(marks.map_ok(|marks| stream::iter(marks).map(Ok)).try_flatten().boxed().peekable().into())
}

/// Each must be read to its end before the next is asked for.
fn pieces(marked: Marked) -> impl Stream<Item = impl Stream<Item = Result<Fed>> + Send> {
    let next_batch = |marked: Marked| async move {
        let next = marked.lock().await.next().await;
        start_counting_frames();
        Some((next?.transpose()?, marked))
    };
    stream::unfold(marked, move |marked| async move {
        Pin::new(&mut *marked.lock().await).peek().await?;
        Some((stream::unfold(marked.clone(), next_batch).fuse(), marked))
    })
}

/// The rows of a piece that the window has taken, and has yet to give.
struct Held {
    rows: usize,
    bytes: usize,
    passengers: Passengers,
    most_bytes: usize,
}

impl Held {
    fn take(&mut self, (batch, earlier_row_bytes): Fed) -> Result<RecordBatch> {
        let bytes = self.bytes;
        if bytes > self.most_bytes {
            return resources_err!("the rows of one partition of a window have to fit");
        }
        check_room(self.rows.saturating_mul(earlier_row_bytes)).and(check_crowding(bytes)).map_err(to_datafusion)?;
        // They are copied once, and get their results.
        let copy_bytes = batch.columns().iter().map(unshared_bytes).sum::<usize>() + batch.num_rows() * ITEM_BYTES;
        (self.rows, self.bytes) = (self.rows + batch.num_rows(), bytes + batch_bytes(&batch) + copy_bytes);
        self.passengers.take_from(batch)
    }

    fn give(&mut self, batch: RecordBatch) -> Result<RecordBatch> {
        let left = self.rows - batch.num_rows();
        (self.rows, self.bytes) = (left, self.bytes / self.rows.max(1) * left);
        self.passengers.put_in(batch)
    }
}

shown_in_plans!(Piecewise, as window);

impl ExecutionPlan for Piecewise {
    plain_operator!("Piecewise", input);

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let (window, passengers) = (self.window.clone(), self.passengers.clone());
        let marked =
            marked(self.input.execute(partition, context.clone())?, self.partitions.clone(), self.results.clone());
        let computed = pieces(marked).map(move |piece| {
            let held = Held { rows: 0, bytes: 0, passengers: passengers.clone(), most_bytes: work_bytes(&context) };
            let held = Arc::new(Mutex::new(held));
            let taking = held.clone();
            let results =
                continued(&window, piece.map(move |fed| taking.lock().take(fed?)), partition, context.clone())?;
            Result::<_>::Ok(results.map(move |batch| held.lock().give(batch?)))
        });
        let metrics = BaselineMetrics::new(&self.metrics, partition);
        let counted = computed.try_flatten().inspect_ok(move |batch| metrics.record_output(batch.num_rows()));
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), counted)))
    }
}
