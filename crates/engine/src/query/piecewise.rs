//! A window that starts anew after every few partitions.
//!
//! One of DataFusion's operators holds all its input, and then a copy. The other holds all its input's strings. No pool
//! knows of that memory.

use super::frame_lists::FrameLists;
use super::passengers::Passengers;
use super::ranks::Changes;
use super::wide_rows::may_be_wide;
use crate::operator::{continued, plain_operator, shown_in_plans};
use arrow::array::RecordBatch;
use arrow::buffer::BooleanBuffer;
use datafusion::common::Result;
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
use weir_lower::to_datafusion;

type Plan = Arc<dyn ExecutionPlan>;

#[derive(Clone)]
pub struct Piecewise {
    window: Plan,
    /// `None` if all the rows are one piece.
    partitions: Option<Changes>,
    passengers: Passengers,
    lists: Option<FrameLists>,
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
        let lists = FrameLists::of(calls, step.is::<WindowAggExec>());
        Some(Arc::new(Self { window, partitions, passengers, lists, input, properties, metrics: Default::default() }))
    }
}

/// Batches with rows, and `None` between two pieces.
type Marked = Arc<tokio::sync::Mutex<Peekable<BoxStream<'static, Result<Option<RecordBatch>>>>>>;

/// A piece ends where the last partition of a batch starts.
fn marked(
    batches: SendableRecordBatchStream,
    mut partitions: Option<Changes>,
    mut lists: Option<FrameLists>,
) -> Marked {
    let mut mark = move |batch: RecordBatch| {
        let starts = partitions.as_mut().map(|own| own.find(&batch)).transpose()?;
        let starts = starts.unwrap_or_else(|| BooleanBuffer::new_unset(batch.num_rows()));
        lists.iter_mut().try_for_each(|lists| lists.admit(&starts)).map_err(to_datafusion)?;
        Ok(match starts.set_indices().last() {
            None => vec![Some(batch)],
            Some(0) => vec![None, Some(batch)],
            Some(start) => vec![Some(batch.slice(0, start)), None, Some(batch.slice(start, batch.num_rows() - start))],
        })
    };
    let marks = batches.try_filter(|batch| ready(batch.num_rows() > 0)).map(move |batch| batch.and_then(&mut mark));
    Arc::new(marks.map_ok(|marks| stream::iter(marks).map(Ok)).try_flatten().boxed().peekable().into())
}

/// Each must be read to its end before the next is asked for.
fn pieces(marked: Marked) -> impl Stream<Item = impl Stream<Item = Result<RecordBatch>> + Send> {
    let next_batch = |marked: Marked| async move {
        let batch = marked.lock().await.next().await?.transpose()?;
        Some((batch, marked))
    };
    stream::unfold(marked, move |marked| async move {
        Pin::new(&mut *marked.lock().await).peek().await?;
        Some((stream::unfold(marked.clone(), next_batch).fuse(), marked))
    })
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
            marked(self.input.execute(partition, context.clone())?, self.partitions.clone(), self.lists.clone());
        let computed = pieces(marked).map(move |piece| {
            let passengers = Arc::new(Mutex::new(passengers.clone()));
            let taking = passengers.clone();
            let piece = piece.map(move |batch| taking.lock().take_from(batch?));
            let results = continued(&window, piece, partition, context.clone())?;
            Result::<_>::Ok(results.map(move |batch| passengers.lock().put_in(batch?)))
        });
        let metrics = BaselineMetrics::new(&self.metrics, partition);
        let counted = computed.try_flatten().inspect_ok(move |batch| metrics.record_output(batch.num_rows()));
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), counted)))
    }
}
