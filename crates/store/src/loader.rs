//! The one write path: batches in, steps out.
//!
//! A large batch is sorted and written as segments on the thread that brings it. Small batches wait
//! until their neighbours make a large one; a load that stays small goes to the memtable instead.

use crate::catalog::{ColumnId, Table};
use crate::cells::{compacted, value_bytes};
use crate::key::{Key, Keys, conflict};
use crate::row;
use crate::segment::Segment;
use crate::sort::sort_unique;
use crate::state::{ENTRY_OVERHEAD_BYTES, TableState};
use crate::step::Step;
use crate::store::Shared;
use arrow::array::{Array, ArrayRef, RecordBatch, UInt64Array};
use arrow::compute::concat;
use itertools::Itertools;
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use weir_types::{Error, Result, bail};

/// What an array costs in memory besides its values.
const ARRAY_OVERHEAD_BYTES: usize = 256;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum WriteMode {
    /// Fails if the key exists or repeats. Omitted columns are NULL.
    Insert,
    /// Omitted columns keep the values they have at commit.
    Upsert,
    /// Omitted columns become NULL.
    Replace,
    /// Only the key columns matter.
    Delete,
}

/// A bulk write in progress. Dropped unfinished, it deletes its files.
pub struct Loader {
    shared: Arc<Shared>,
    state: TableState,
    mode: WriteMode,
    /// A load up to this size becomes rows for the memtable.
    memtable_bytes: usize,
    parts: Mutex<Parts>,
}

#[derive(Default)]
struct Parts {
    /// Small batches, by the last ordinal that went into them.
    waiting: BTreeMap<u64, Rows>,
    waiting_bytes: usize,
    /// By the last ordinal that went into them.
    staged: BTreeMap<u64, Staged>,
    /// A failed write may have taken other callers' rows with it, so the load cannot finish.
    failure: Option<Error>,
}

/// Columns in order of id.
struct Rows {
    /// The ordinal of the first chunk in here.
    first: u64,
    columns: Vec<ColumnId>,
    arrays: Vec<ArrayRef>,
    bytes: usize,
}

struct Staged {
    columns: Vec<ColumnId>,
    segments: Vec<Segment>,
}

impl Loader {
    pub(crate) fn new(shared: Arc<Shared>, state: &TableState, mode: WriteMode, memory_to_spare: bool) -> Self {
        let memtable_bytes = shared.options.segment_bytes / if memory_to_spare { 32 } else { 512 };
        Self { shared, state: state.without_rows(), mode, memtable_bytes, parts: Mutex::default() }
    }

    pub fn table(&self) -> &Arc<Table> {
        &self.state.table
    }

    pub(crate) fn mode(&self) -> WriteMode {
        self.mode
    }

    /// Takes one chunk of the input, and keeps no reference to a large buffer behind it.
    ///
    /// Ordinals count the chunks of a load 0, 1, 2, ... in input order, and may arrive in any order. Stage empty
    /// chunks too: small chunks are only joined when their ordinals are consecutive. Chunks of 8 to 16 MB are best.
    pub fn stage(&self, ordinal: u64, columns: &[ColumnId], batch: &RecordBatch) -> Result<()> {
        let rows = self.accept(ordinal, columns, batch)?;
        let segment_bytes = self.shared.options.segment_bytes;
        let staged = if rows.bytes >= segment_bytes / 16 {
            self.write(rows).map(|staged| drop(self.parts.lock().staged.insert(ordinal, staged)))
        } else {
            self.hold(ordinal, rows, segment_bytes / 2)
        };
        staged.inspect_err(|error| self.parts.lock().failure = Some(error.clone()))
    }

    fn accept(&self, ordinal: u64, columns: &[ColumnId], batch: &RecordBatch) -> Result<Rows> {
        let table = self.table();
        table.check_types(columns, batch.columns())?;
        let mut given = columns.iter().copied().zip(batch.columns().iter().cloned()).collect_vec();
        given.sort_by_key(|(id, _)| *id);
        if given.windows(2).any(|pair| pair[0].0 == pair[1].0) {
            bail!(BadRequest, "a write to `{}` gives one column twice", table.path);
        }
        let is_given = |given: &[(ColumnId, ArrayRef)], id| given.binary_search_by_key(&id, |(id, _)| *id).is_ok();
        let appends = table.is_keyless() && !is_given(&given, ColumnId::ROW_NUMBER);
        if let Some(column) = table.key.iter().filter(|&&id| !is_given(&given, id)).find_map(|&id| table.column(id)) {
            bail!(BadRequest, "a write to `{}` needs the key column `{}`", table.path, column.name);
        }
        if self.mode == WriteMode::Delete {
            if appends {
                bail!(BadRequest, "`{}` has no primary key, so its rows are deleted by row number", table.path);
            }
            given.retain(|(id, _)| table.key.contains(id));
        } else if batch.num_rows() > 0 {
            let may_omit = self.mode == WriteMode::Upsert && !appends;
            for column in table.columns.iter().filter(|column| !column.ty.is_nullable()) {
                let array = given.binary_search_by_key(&column.id, |(id, _)| *id).map(|index| &given[index].1);
                if array.map_or(!may_omit, |array| array.null_count() > 0) {
                    return Err(table.null_refused(column));
                }
            }
        }
        if given.is_empty() {
            let column = &table.columns[0];
            given.push((column.id, arrow::array::new_null_array(&column.ty.arrow_type(), batch.num_rows())));
        }
        let (columns, arrays): (Vec<_>, Vec<_>) = given.into_iter().unzip();
        Ok(Rows { first: ordinal, bytes: arrays.iter().map(value_bytes).sum(), columns, arrays })
    }

    fn hold(&self, ordinal: u64, mut rows: Rows, limit_bytes: usize) -> Result<()> {
        rows.arrays = rows.arrays.iter().map(compacted).try_collect()?;
        let mut parts = self.parts.lock();
        parts.waiting_bytes += rows.held_bytes();
        parts.waiting.insert(ordinal, rows);
        if parts.waiting_bytes < limit_bytes {
            return Ok(());
        }
        // Joining frees the overhead of each array, so tiny batches still add up to a segment of a good size.
        let runs = join_runs(std::mem::take(&mut parts.waiting), |last, next| last + 1 == next);
        let runs = runs.inspect_err(|error| parts.failure = Some(error.clone()))?;
        let is_full = runs.iter().map(|(_, rows)| rows.held_bytes()).sum::<usize>() >= limit_bytes / 2;
        parts.waiting_bytes = 0;
        let mut to_write = Vec::new();
        for (last, rows) in runs {
            if is_full {
                to_write.push((last, rows));
            } else {
                parts.waiting_bytes += rows.held_bytes();
                parts.waiting.insert(last, rows);
            }
        }
        drop(parts);
        for (last, rows) in to_write.into_iter().filter(|(_, rows)| rows.len() > 0) {
            let staged = self.write(rows)?;
            self.parts.lock().staged.insert(last, staged);
        }
        Ok(())
    }

    fn appends(&self, columns: &[ColumnId]) -> bool {
        self.table().is_keyless() && columns[0] != ColumnId::ROW_NUMBER
    }

    /// Whether the rows omit columns that must be filled from the rows they replace.
    fn is_partial(&self, columns: &[ColumnId]) -> bool {
        let stored = self.table().columns.len() + usize::from(self.table().is_keyless());
        self.mode == WriteMode::Upsert && !self.appends(columns) && columns.len() < stored
    }

    /// The keys, and the rows to keep in key order unless they all are already.
    fn sort(&self, rows: &Rows) -> Result<(Keys, Option<Vec<u32>>)> {
        let keys = Keys::of_columns(&self.table().key, &rows.columns, &rows.arrays);
        let sorted = sort_unique(&keys);
        match sorted.repeated {
            Some(row) if self.mode == WriteMode::Insert => Err(conflict(self.table(), &keys.key(row))),
            _ => Ok((keys, sorted.order)),
        }
    }

    fn write(&self, rows: Rows) -> Result<Staged> {
        self.shared.maintenance.note_busy();
        let (keys, order) = if self.appends(&rows.columns) {
            (None, None)
        } else {
            self.sort(&rows).map(|(keys, order)| (Some(keys), order))?
        };
        let segments = self.shared.write_segments(&self.state, &rows.columns, &rows.arrays, keys.as_ref(), order)?;
        Ok(Staged { columns: rows.columns, segments })
    }

    fn reserve_row_numbers(&self, count: usize) -> u64 {
        self.state.live.next_row_number.fetch_add(count as u64, Ordering::Relaxed)
    }

    pub(crate) fn finish(self) -> Result<Vec<Step>> {
        let Parts { waiting, mut staged, failure, .. } = std::mem::take(&mut *self.parts.lock());
        if let Some(error) = failure {
            return Err(error);
        }
        let mut runs = join_runs(waiting, |last, next| staged.range(last..next).next().is_none())?;
        runs.retain(|(_, rows)| rows.len() > 0);
        let bytes: usize = runs.iter().map(|(_, rows)| rows.bytes + rows.len() * ENTRY_OVERHEAD_BYTES).sum();
        if staged.is_empty() && bytes <= self.memtable_bytes {
            return runs.into_iter().map(|(_, rows)| self.memtable_step(rows)).collect();
        }
        for (ordinal, rows) in runs {
            staged.insert(ordinal, self.write(rows)?);
        }
        let groups = staged.into_values().chunk_by(|staged| staged.columns.clone());
        let steps = groups.into_iter().map(|(columns, group)| {
            let mut segments = group.flat_map(|staged| staged.segments).collect_vec();
            if self.appends(&columns) {
                let mut next = self.reserve_row_numbers(segments.iter().map(Segment::rows).sum());
                for segment in &mut segments {
                    segment.number_rows_from(next);
                    next += segment.rows() as u64;
                }
            }
            let given = self.is_partial(&columns).then_some(columns);
            Step::Segments { mode: self.mode, given, segments: segments.into_iter().map(Arc::new).collect() }
        });
        Ok(steps.collect())
    }

    fn memtable_step(&self, mut rows: Rows) -> Result<Step> {
        let given = self.is_partial(&rows.columns).then(|| rows.columns.clone());
        if self.appends(&rows.columns) {
            let first = self.reserve_row_numbers(rows.len());
            let numbers = UInt64Array::from_iter_values(first..first + rows.len() as u64);
            rows.columns.insert(0, ColumnId::ROW_NUMBER);
            rows.arrays.insert(0, Arc::new(numbers));
        }
        let (keys, order) = self.sort(&rows)?;
        let order = order.unwrap_or_else(|| (0..rows.len() as u32).collect());
        let keys: Vec<Key> = order.iter().map(|&row| keys.key(row as usize)).collect();
        let rows = match self.mode {
            WriteMode::Delete => vec![None; keys.len()],
            _ => row::encode(&rows.columns, &rows.arrays, order.iter().map(|&row| row as usize)).map(Some).collect(),
        };
        Ok(Step::Rows { mode: self.mode, given, keys, rows })
    }
}

impl Rows {
    fn len(&self) -> usize {
        self.arrays[0].len()
    }

    fn held_bytes(&self) -> usize {
        self.bytes + self.arrays.len() * ARRAY_OVERHEAD_BYTES
    }
}

/// Concatenates neighbours that have the same columns. Each result has the last of its ordinals.
fn join_runs(waiting: BTreeMap<u64, Rows>, adjacent: impl Fn(u64, u64) -> bool) -> Result<Vec<(u64, Rows)>> {
    let mut runs: Vec<(u64, Vec<Rows>)> = Vec::new();
    for (ordinal, rows) in waiting {
        match runs.last_mut() {
            Some((last, run)) if adjacent(*last, rows.first) && run[0].columns == rows.columns => {
                *last = ordinal;
                run.push(rows);
            }
            _ => runs.push((ordinal, vec![rows])),
        }
    }
    let join = |(last, mut run): (u64, Vec<Rows>)| {
        if run.len() > 1 {
            let column = |index: usize| concat(&run.iter().map(|rows| rows.arrays[index].as_ref()).collect_vec());
            run[0].arrays = (0..run[0].arrays.len()).map(column).try_collect()?;
            run[0].bytes = run.iter().map(|rows| rows.bytes).sum();
        }
        Ok((last, run.swap_remove(0)))
    };
    runs.into_iter().map(join).collect()
}
