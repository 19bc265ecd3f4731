//! A result set as it is produced. Nothing runs far ahead of the reader, so memory stays flat.

use super::relation::{Batches, FEW_ROWS};
use super::source::Unit;
use super::wide_rows::Size;
use crate::{Cancel, Engine, Session};
use arrow::array::RecordBatch;
use futures::stream::{self, BoxStream, Stream};
use futures::{FutureExt, StreamExt, TryStreamExt};
use std::sync::Arc;
use tokio::runtime::Handle;
use tokio_util::task::AbortOnDropHandle;
use weir_store::Reader;
use weir_types::footprint::batch_bytes;
use weir_types::room::room_bytes;
use weir_types::{Error, Result};

/// A reader copies every value, though many may share one string.
const MAX_BATCH_BYTES: usize = 64 << 20;
/// Gathering batches into a piece stops at this size, however few rows they have.
const MAX_PIECE_BYTES: usize = 16 << 20;
/// Up to this many values are quicker to handle here than on another thread.
const FEW_VALUES: usize = 4096;
/// Unless they take more than this.
const FEW_BYTES: u64 = 1 << 20;

/// A blocking iterator over the batches of a result, or over what was made of them.
pub struct Rows<T = RecordBatch> {
    items: BoxStream<'static, Result<T>>,
    workers: Workers,
    cancel: Cancel,
}

impl Rows {
    pub(crate) fn new(session: &Session<'_>, batches: BoxStream<'static, Result<RecordBatch>>) -> Self {
        let most = Size { rows: usize::MAX, bytes: (room_bytes() / 4).min(MAX_BATCH_BYTES) };
        let batches = batches.map(move |batch| Result::<_>::Ok(stream::iter(most.slices(batch?)?).map(Ok)));
        Self::from_stream(session, batches.try_flatten().boxed())
    }

    pub(crate) fn of(session: &Session<'_>, batches: Vec<RecordBatch>) -> Self {
        Self::new(session, stream::iter(batches).map(Ok).boxed())
    }

    /// Converts one batch after another, on the reader's thread.
    pub(crate) fn try_map(self, mut convert: impl FnMut(RecordBatch) -> Result<RecordBatch> + Send + 'static) -> Self {
        let converted = self.items.map(move |batch| convert(batch?));
        Self { items: converted.try_filter(|batch| std::future::ready(batch.num_rows() > 0)).boxed(), ..self }
    }

    /// Gathers batches into pieces of about `rows_per_piece` rows, and converts those on every core, keeping their order.
    pub fn map_pieces<T: Send + 'static>(
        self,
        rows_per_piece: usize,
        convert: impl Fn(&[RecordBatch]) -> Result<T> + Send + Sync + 'static,
    ) -> Rows<T> {
        let pieces = stream::try_unfold(self.items.fuse(), move |mut batches| async move {
            let (mut piece, mut rows, mut bytes) = (Vec::new(), 0, 0);
            while rows < rows_per_piece && bytes < MAX_PIECE_BYTES {
                let Some(batch) = batches.try_next().await? else { break };
                rows += batch.num_rows();
                bytes += batch.get_array_memory_size().max(batch_bytes(&batch));
                piece.push(batch);
            }
            Ok((!piece.is_empty()).then_some((piece, batches)))
        });
        let is_small = |piece: &Vec<RecordBatch>| {
            piece.iter().map(|batch| batch.num_rows() * batch.num_columns()).sum::<usize>() <= FEW_VALUES
                && piece.iter().map(batch_bytes).sum::<usize>() as u64 <= FEW_BYTES
        };
        let items = self.workers.map_in_order(pieces, is_small, move |piece| convert(&piece));
        Rows { items, workers: self.workers, cancel: self.cancel }
    }
}

impl<T> Rows<T> {
    pub(crate) fn from_stream(session: &Session<'_>, items: BoxStream<'static, Result<T>>) -> Self {
        Self { items, workers: Workers::of(session.engine), cancel: session.cancel.clone() }
    }

    pub(crate) fn into_stream(self) -> BoxStream<'static, Result<T>> {
        self.items
    }
}

impl<T> Iterator for Rows<T> {
    type Item = Result<T>;

    fn next(&mut self) -> Option<Result<T>> {
        self.workers.runtime.block_on(self.cancel.guard(self.items.try_next())).flatten().transpose()
    }
}

/// The engine's threads.
#[derive(Clone)]
pub(crate) struct Workers {
    pub runtime: Handle,
    /// Enough to keep every core busy while the reader deals with one result.
    tasks_ahead: usize,
}

impl Workers {
    pub fn of(engine: &Engine) -> Self {
        Self { runtime: engine.runtime.handle().clone(), tasks_ahead: engine.cores + 2 }
    }

    /// Reads and converts the units on every core, and keeps their order. `convert` is told the position of the unit.
    pub fn read_units(
        &self,
        reader: &Reader,
        units: Vec<Unit>,
        on_start: impl Fn(&Unit) + Send + 'static,
        convert: impl Fn(usize, RecordBatch) -> Result<RecordBatch> + Send + Sync + 'static,
    ) -> Batches {
        let total = |size: fn(&Unit) -> u64| units.iter().map(size).sum::<u64>();
        let is_small = total(Unit::rows) <= FEW_ROWS && (units.len() == 1 || total(Unit::bytes) <= FEW_BYTES);
        let reads = reader.read_ahead(units.into_iter().inspect(on_start), Unit::segment, Unit::read);
        let read = self.map_in_order(
            stream::iter(reads.enumerate()).map(Ok),
            move |_| is_small,
            move |(at, read)| read().into_iter().map(|batch| convert(at, batch?)).collect::<Result<Vec<_>>>(),
        );
        read.map_ok(|batches| stream::iter(batches).map(Ok)).try_flatten().boxed()
    }

    /// Does `work` for several inputs at once. Small ones are done by whoever polls the stream.
    pub fn map_in_order<Input: Send + 'static, T: Send + 'static>(
        &self,
        inputs: impl Stream<Item = Result<Input>> + Send + 'static,
        is_small: impl Fn(&Input) -> bool + Send + 'static,
        work: impl Fn(Input) -> Result<T> + Send + Sync + 'static,
    ) -> BoxStream<'static, Result<T>> {
        let (runtime, work) = (self.runtime.clone(), Arc::new(work));
        let start = move |input: Result<Input>| match input {
            Ok(input) if !is_small(&input) => {
                let work = work.clone();
                let task = AbortOnDropHandle::new(runtime.spawn(async move { work(input) }));
                task.map(|joined| joined.map_err(Error::internal)?).left_future()
            }
            input => std::future::ready(input.and_then(&*work)).right_future(),
        };
        inputs.map(start).buffered(self.tasks_ahead).boxed()
    }
}
