//! The first rows of an order, in DataFusion's heap for as long as that is small.
//!
//! The heap cannot spill, loses its rows when it is refused memory, and keeps alive every buffer that one of them lies in.
//! So it has a pool of its own, which is watched from here, and its input ends early once it has grown large.

use super::fitted::narrow_batch_rows;
use crate::operator::{context_with, continued};
use arrow::array::RecordBatch;
use datafusion::common::Result;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryPool, UnboundedMemoryPool};
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::physical_plan::ExecutionPlan;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use std::sync::Arc;
use weir_lower::to_datafusion;
use weir_store::compacted_batch;
use weir_types::footprint::batch_bytes;

/// A heap may take 128 MiB, unless memory is short and batches are small.
const HEAP_BYTES_PER_BATCH_ROW: usize = 16 << 10;
/// What a heap takes for a row, besides its values and its key.
const BYTES_PER_ROW: usize = 64;
/// A new heap is worth starting if its first rows can grow so many times.
const LEAST_GROWTH: usize = 4;

pub type Rows = BoxStream<'static, Result<RecordBatch>>;

pub enum Heaped {
    Sorted(Rows),
    /// They are too large for a heap. Some that cannot be among the first are gone.
    Unsorted(Rows),
}

/// `sort` has a limit.
pub async fn through_heap(
    mut sort: Arc<dyn ExecutionPlan>,
    mut input: Rows,
    partition: usize,
    context: &TaskContext,
) -> Result<Heaped> {
    let most_bytes = narrow_batch_rows(context) * HEAP_BYTES_PER_BATCH_ROW;
    let mut best = Vec::new();
    loop {
        let pool: Arc<dyn MemoryPool> = Arc::new(UnboundedMemoryPool::default());
        let runtime = RuntimeEnv { memory_pool: pool.clone(), ..RuntimeEnv::clone(&context.runtime_env()) };
        let memory = MemoryConsumer::new("TopK").register(context.memory_pool());
        let (fed, unread) =
            as_long_as(input, move || pool.reserved() <= most_bytes && memory.try_resize(pool.reserved()).is_ok());
        let own = context_with(context.session_config().clone(), runtime.into());
        let mut sorted = continued(&sort, stream::iter(best).map(Ok).chain(fed), partition, own)?;
        let first = sorted.try_next().await?;
        let sorted = stream::iter(first.map(Ok)).chain(sorted);
        let Some(rest) = unread.lock().take() else { return Ok(Heaped::Sorted(sorted.boxed())) };
        best = sorted.map(|batch| compacted_batch(&batch?).map_err(to_datafusion)).try_collect().await?;
        let best_bytes: usize = best.iter().map(|batch| batch_bytes(batch) + batch.num_rows() * BYTES_PER_ROW).sum();
        if best_bytes * LEAST_GROWTH > most_bytes {
            return Ok(Heaped::Unsorted(stream::iter(best).map(Ok).chain(rest).boxed()));
        }
        // The old heap's threshold would keep out the last of its own rows.
        (sort, input) = (sort.reset_state()?, rest);
    }
}

/// One batch, and more for as long as `has_room` says so. If it stops them, the rest is left in the second result.
fn as_long_as(input: Rows, has_room: impl Fn() -> bool + Send + 'static) -> (Rows, Arc<Mutex<Option<Rows>>>) {
    let unread = Arc::new(Mutex::new(None));
    let left = unread.clone();
    let fed = stream::unfold((input, has_room, left, true), |(mut input, has_room, left, is_first)| async move {
        if !is_first && !has_room() {
            *left.lock() = Some(input);
            return None;
        }
        Some((input.next().await?, (input, has_room, left, false)))
    });
    (fed.boxed(), unread)
}
