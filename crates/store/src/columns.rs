//! Rows held as columns, and how they are cut into segments.

use crate::catalog::{ColumnId, Table};
use crate::compacted::compacted;
use crate::key::Keys;
use crate::segment::{LiveSegment, Segment, SegmentId};
use crate::state::TableState;
use crate::store::Shared;
use arrow::array::{ArrayRef, BooleanArray, UInt32Array};
use arrow::compute::{concat, take};
use itertools::Itertools;
use roaring::RoaringBitmap;
use std::ops::Range;
use std::sync::Arc;
use weir_files::{BLOCK_ROWS, ColumnData};
use weir_types::Result;
use weir_types::footprint::value_bytes;

/// Rows on their way into segments.
pub struct Columns {
    pub ids: Vec<ColumnId>,
    pub arrays: Vec<ArrayRef>,
    pub bytes: usize,
    /// Those of `ids` that hold defaults, which only a new row takes.
    pub generated: Vec<ColumnId>,
    /// Rows that are to take the default of a column that others have. Afterwards, those that drew a Serial value so.
    pub gaps: Vec<(ColumnId, BooleanArray)>,
}

impl Columns {
    pub fn new(ids: Vec<ColumnId>, arrays: Vec<ArrayRef>) -> Self {
        Self { bytes: arrays.iter().map(value_bytes).sum(), ids, arrays, generated: Vec::new(), gaps: Vec::new() }
    }

    pub fn insert(&mut self, at: usize, id: ColumnId, array: ArrayRef) {
        self.bytes += value_bytes(&array);
        self.ids.insert(at, id);
        self.arrays.insert(at, array);
    }

    /// The parts must have the same ids.
    pub fn concat(mut parts: Vec<Self>) -> Result<Self> {
        if parts.len() > 1 {
            let column = |at: usize| concat(&parts.iter().map(|part| &*part.arrays[at]).collect_vec());
            let gaps = |id: ColumnId| {
                let flags = parts.iter().flat_map(|part| {
                    let own = part.gaps.iter().find(|(own, _)| *own == id);
                    (0..part.rows()).map(move |row| own.is_some_and(|(_, gaps)| gaps.value(row)))
                });
                (id, BooleanArray::new(flags.collect(), None))
            };
            let gaps = parts.iter().flat_map(|part| &part.gaps).map(|(id, _)| *id).unique().map(gaps).collect();
            (parts[0].arrays, parts[0].gaps) = ((0..parts[0].ids.len()).map(column).try_collect()?, gaps);
            parts[0].bytes = parts.iter().map(|part| part.bytes).sum();
        }
        Ok(parts.swap_remove(0))
    }

    /// Lets go of any buffer that is much larger than these rows need.
    pub fn compacted(self) -> Result<Self> {
        Ok(Self { arrays: self.arrays.iter().map(compacted).try_collect()?, ..self })
    }

    pub fn rows(&self) -> usize {
        self.arrays[0].len()
    }

    pub fn keys(&self, table: &Table) -> Keys {
        Keys::of_columns(&table.key, &self.ids, &self.arrays)
    }
}

impl Shared {
    /// Writes the rows `order`, or all rows, as segments. Their keys must ascend; without `keys` the
    /// segments are yet to be numbered. A new segment starts where one is full, and at the start of
    /// a partition unless that would leave a very small file.
    pub fn write_segments(
        &self,
        state: &TableState,
        Columns { ids: columns, arrays, bytes, .. }: &Columns,
        keys: Option<&Keys>,
        order: Option<Vec<u32>>,
    ) -> Result<Vec<Segment>> {
        let order = order.map(UInt32Array::from);
        let rows = order.as_ref().map_or(arrays[0].len(), UInt32Array::len);
        let key_at = |keys: &Keys, at: usize| keys.key(order.as_ref().map_or(at, |order| order.value(at) as usize));
        let row_bytes = bytes.div_ceil(arrays[0].len().max(1)).max(1);
        let most_rows = (self.options.segment_bytes / row_bytes).max(1);
        let least_rows = most_rows.div_ceil(16);

        let mut cuts = vec![0];
        for (keys, split) in keys.into_iter().cartesian_product(state.splits.iter()) {
            let Range { mut start, mut end } = 0..rows;
            while start < end {
                let middle = start.midpoint(end);
                if key_at(keys, middle) < *split { start = middle + 1 } else { end = middle }
            }
            if start >= cuts[cuts.len() - 1] + least_rows && start + least_rows <= rows {
                cuts.push(start);
            }
        }
        cuts.push(rows);

        let (mut segments, indexed) = (Vec::new(), state.wants_substring_index().then_some(&*state.table));
        for (start, end) in cuts.into_iter().tuple_windows().filter(|(start, end)| start < end) {
            let step = (end - start).div_ceil((end - start).div_ceil(most_rows));
            for start in (start..end).step_by(step) {
                let len = step.min(end - start);
                let pick = |(id, array): (&ColumnId, &ArrayRef)| match &order {
                    Some(order) => Ok((id.0, ColumnData::Values(take(array, &order.slice(start, len), None)?))),
                    None => Ok((id.0, ColumnData::Values(array.slice(start, len)))),
                };
                let by_id = columns.iter().zip(arrays).sorted_by_key(|(id, _)| **id);
                let mut segment = self.files.write(SegmentId(self.new_id()), len, indexed, by_id.map(pick))?;
                segment.plain_bytes = (len * row_bytes) as u64;
                if let Some(keys) = keys {
                    segment.fences = (start..start + len).step_by(BLOCK_ROWS).map(|at| key_at(keys, at)).collect();
                    segment.last_key = key_at(keys, start + len - 1);
                }
                segments.push(segment);
            }
        }
        Ok(segments)
    }

    /// Writes rows whose keys ascend.
    pub fn write_sorted(&self, state: &TableState, columns: &Columns) -> Result<Vec<LiveSegment>> {
        let segments = self.write_segments(state, columns, Some(&columns.keys(&state.table)), None)?;
        Ok(segments.into_iter().map(|segment| LiveSegment::new(Arc::new(segment), RoaringBitmap::new())).collect())
    }
}
