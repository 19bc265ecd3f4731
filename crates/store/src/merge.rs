//! Reads segments in key order: for a scan that asks for it, and to rewrite them.

use crate::catalog::{ColumnId, TypedColumn};
use crate::columns::Columns;
use crate::key::Keys;
use crate::lookup::Place;
use crate::projection::Projection;
use crate::reader::Reader;
use crate::scan::{Scan, Selection, keep_rows};
use crate::segment::{LiveSegment, Segment};
use crate::slices::{Piece, Run, Slices, Window, depth, window_rows};
use crate::sort::sort_unique;
use crate::state::TableState;
use crate::store::Shared;
use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::interleave;
use itertools::Itertools;
use roaring::RoaringBitmap;
use std::sync::Arc;
use weir_files::BLOCK_ROWS;
use weir_types::Result;

const LEAST_STEP_ROWS: usize = 32;

/// Batches in ascending key order. It keeps its segments' files alive, and needs no transaction.
pub struct OrderedScan {
    projection: Projection,
    /// Where each of its columns is among those read.
    positions: Vec<usize>,
    slices: Slices,
}

/// The columns that a merge reads: those asked for and the key's, each once.
struct Reading {
    reader: Reader,
    key: Vec<ColumnId>,
    ids: Vec<ColumnId>,
    columns: Vec<TypedColumn>,
}

impl Reading {
    fn window(&self, arrays: Vec<ArrayRef>) -> Window {
        Window { keys: Keys::of_columns(&self.key, &self.ids, &arrays), arrays, first_row: 0 }
    }

    fn run_of_segment(self: Arc<Self>, segment: Arc<Segment>, mut rows: RoaringBitmap, window_rows: u32) -> Run {
        let start = segment.fences[rows.min().unwrap_or(0) as usize / BLOCK_ROWS].clone();
        let windows = std::iter::from_fn(move || {
            let first = rows.min()? / window_rows * window_rows;
            let window = first..(first + window_rows).min(segment.rows() as u32);
            let arrays = self.reader.window(&segment, &self.columns, window.clone());
            let kept = arrays.and_then(|arrays| keep_rows(arrays, window.clone(), &rows));
            rows.remove_range(window);
            Some(kept.map(|(arrays, _)| self.window(arrays)))
        });
        Run { start, windows: Box::new(windows) }
    }
}

impl OrderedScan {
    pub(crate) fn new(reader: &Reader, selection: Selection, wanted: &[ColumnId], budget_bytes: usize) -> Result<Self> {
        let projection = Projection::new(&selection.table, &Scan::of(wanted))?;
        Self::projected(reader, selection, projection, budget_bytes)
    }

    pub(crate) fn projected(
        reader: &Reader,
        mut selection: Selection,
        projection: Projection,
        budget_bytes: usize,
    ) -> Result<Self> {
        selection.keep_hits(reader, &projection)?;
        let (Selection { table, segments, memtable, .. }, wanted) = (selection, projection.stored_ids());
        let ids = wanted.iter().chain(&table.key).copied().sorted().dedup().collect_vec();
        let positions = wanted.iter().map(|id| ids.partition_point(|other| other < id)).collect();
        let mut row_bytes = 0;
        for (segment, _) in &segments {
            row_bytes = row_bytes.max(reader.row_bytes(segment, &ids)? + segment.last_key.len());
        }
        let depth = depth(segments.iter().map(|(segment, _)| &**segment));
        let window_rows = window_rows(budget_bytes, depth, row_bytes);

        let reading = Reading { reader: reader.clone(), key: table.key.clone(), columns: table.typed(&ids)?, ids };
        let reading = Arc::new(reading);
        let run = |(segment, rows)| reading.clone().run_of_segment(segment, rows, window_rows);
        let mut runs = segments.into_iter().map(run).collect_vec();
        if let Some(start) = memtable.first().map(|(key, _)| key.clone()) {
            let windows = (0..memtable.len()).step_by(BLOCK_ROWS).map(move |first| {
                let places = memtable[first..].iter().take(BLOCK_ROWS).map(|(_, row)| Some(Place::Memtable(row)));
                Ok(reading.window(reading.reader.gather(&places.collect_vec(), &reading.columns)?))
            });
            runs.push(Run { start, windows: Box::new(windows) });
        }
        Ok(Self { projection, positions, slices: Slices::new(runs, BLOCK_ROWS, LEAST_STEP_ROWS) })
    }

    fn batch_of(&self, pieces: &[Piece]) -> Result<RecordBatch> {
        if let [Piece { window, rows, .. }] = pieces {
            let arrays = self.positions.iter().map(|&at| window.arrays[at].slice(rows.start, rows.len()));
            return self.projection.batch(arrays.collect(), rows.len());
        }
        let sorted = sort_unique(&Keys::concat(pieces.iter().map(Piece::keys)));
        assert!(sorted.repeated.is_none(), "a key is live in two segments");
        let rows = pieces.iter().enumerate().flat_map(|(index, piece)| piece.rows.clone().map(move |row| (index, row)));
        let mut rows = rows.collect_vec();
        if let Some(order) = sorted.order {
            rows = order.into_iter().map(|at| rows[at as usize]).collect();
        }
        let column =
            |&at: &usize| interleave(&pieces.iter().map(|piece| &*piece.window.arrays[at]).collect_vec(), &rows);
        self.projection.batch(self.positions.iter().map(column).try_collect()?, rows.len())
    }
}

impl Iterator for OrderedScan {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        match self.slices.next_slice() {
            Ok(pieces) if pieces.is_empty() => None,
            Ok(pieces) => Some(self.batch_of(&pieces)),
            Err(error) => {
                self.slices = Slices::new(Vec::new(), BLOCK_ROWS, LEAST_STEP_ROWS);
                Some(Err(error))
            }
        }
    }
}

impl Shared {
    /// Merges the live rows of `inputs` into new segments that do not overlap.
    /// `each_batch` sees the rows on their way, and may add columns to them.
    pub fn rewrite(
        &self,
        state: &TableState,
        inputs: &[LiveSegment],
        columns: &[ColumnId],
        mut each_batch: impl FnMut(&mut Vec<ColumnId>, &mut Vec<ArrayRef>) -> Result<()>,
    ) -> Result<Vec<LiveSegment>> {
        let segments = inputs.iter().map(LiveSegment::selection).collect();
        let selection = Selection { table: state.table.clone(), segments, memtable: Vec::new(), memtable_entries: 0 };
        let mut batches = OrderedScan::new(&self.reader, selection, columns, self.options.merge_bytes)?.peekable();
        let (mut outputs, mut waiting, mut waiting_bytes) = (Vec::new(), Vec::new(), 0);
        while let Some(batch) = batches.next() {
            let (mut ids, mut arrays) = (columns.to_vec(), batch?.into_parts().1);
            each_batch(&mut ids, &mut arrays)?;
            let part = Columns::new(ids, arrays).compacted()?;
            waiting_bytes += part.bytes;
            waiting.push(part);
            if waiting_bytes >= self.options.segment_bytes / 2 || batches.peek().is_none() {
                outputs.extend(self.write_sorted(state, &Columns::concat(std::mem::take(&mut waiting))?)?);
                waiting_bytes = 0;
            }
        }
        Ok(outputs)
    }
}
