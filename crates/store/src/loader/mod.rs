//! The one write path: batches in, steps out.
//!
//! A large batch is sorted and written as segments on the thread that brings it. Small batches wait
//! until their neighbours make a large one; a load that stays small goes to the memtable instead.

mod copy;

use crate::catalog::{ColumnId, Table, TableColumn};
use crate::columns::Columns;
use crate::defaults::{Drawn, SerialKeys};
use crate::key::{Key, Keys, conflict};
use crate::row;
use crate::segment::Segment;
use crate::sort::sort_unique;
use crate::state::{ENTRY_OVERHEAD_BYTES, TableState};
use crate::step::Step;
use crate::store::Shared;
use crate::views::{Placing, Shelf, ViewTable};
use arrow::array::{Array, ArrayRef, BooleanArray, RecordBatch, UInt64Array};
use itertools::Itertools;
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::sync::Arc;
use weir_types::access::Rights;
use weir_types::{Error, Result, bail};

/// What an array costs in memory besides its values.
const ARRAY_OVERHEAD_BYTES: usize = 256;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum WriteMode {
    /// Fails if the key exists or repeats. Omitted columns take their defaults, or NULL.
    Insert,
    /// Omitted columns keep the values they have at commit. A new row takes their defaults, or NULL.
    Upsert,
    /// Omitted columns take their defaults, or NULL.
    Replace,
    /// As `Upsert`, for rows that the transaction has found to exist. So it draws no Serial values.
    Update,
    /// Only the key columns matter.
    Delete,
}

impl WriteMode {
    pub(crate) fn right(self) -> Rights {
        if self == Self::Delete { Rights::ERASE_ROW } else { Rights::UPDATE_ROW }
    }

    fn takes_defaults(self) -> bool {
        !matches!(self, Self::Update | Self::Delete)
    }

    /// Whether it is for rows that may be there already, and stay.
    pub(crate) fn changes_rows(self) -> bool {
        !matches!(self, Self::Insert | Self::Delete)
    }

    pub(crate) fn keeps_omitted(self) -> bool {
        matches!(self, Self::Upsert | Self::Update)
    }
}

/// A bulk write in progress. Dropped unfinished, it deletes its files.
pub struct Loader {
    shared: Arc<Shared>,
    /// Of the table that stores the rows. Those for a view keep its ids until they are written.
    state: TableState,
    placing: Option<Placing>,
    mode: WriteMode,
    /// A load up to this size becomes rows for the memtable.
    memtable_bytes: usize,
    /// A smaller batch waits for its neighbours.
    alone_bytes: usize,
    /// See [`Self::for_copy`].
    is_copy: bool,
    serial_keys: Mutex<SerialKeys>,
    parts: Mutex<Parts>,
}

#[derive(Default)]
struct Parts {
    /// Small batches, by the last ordinal that went into them.
    waiting: BTreeMap<u64, Waiting>,
    waiting_bytes: usize,
    /// By the last ordinal that went into them.
    staged: BTreeMap<u64, Vec<Staged>>,
    /// A failed write may have taken other callers' rows with it, so the load cannot finish.
    failure: Option<Error>,
    /// Chunks that came before their turn to draw Serial values, and whose turn it is.
    early: BTreeMap<u64, Columns>,
    next_to_draw: u64,
}

/// The columns, in order of id, of the chunks from the ordinal `first` on.
struct Waiting {
    first: u64,
    columns: Columns,
}

/// Rows as they are stored, the shelf that they are to be numbered on, and what [`Loader::given`] says of them.
type Placed = (Columns, Option<Shelf>, Option<Vec<ColumnId>>);

struct Staged {
    columns: Vec<ColumnId>,
    given: Option<Vec<ColumnId>>,
    segments: Vec<Segment>,
    shelf: Option<Shelf>,
}

impl Loader {
    pub(crate) fn new(shared: Arc<Shared>, state: &TableState, mode: WriteMode) -> Self {
        let (memtable_bytes, alone_bytes) = (shared.options.segment_bytes / 32, shared.options.segment_bytes / 16);
        Self {
            shared,
            state: state.without_rows(),
            placing: None,
            mode,
            memtable_bytes,
            alone_bytes,
            is_copy: false,
            serial_keys: Mutex::default(),
            parts: Mutex::default(),
        }
    }

    /// For a query's batches, whose size nobody chose with segments in mind.
    pub(crate) fn for_batches(self, memory_to_spare: bool) -> Self {
        let memtable_bytes = self.memtable_bytes / if memory_to_spare { 1 } else { 16 };
        Self { memtable_bytes, alone_bytes: self.alone_bytes * 4, ..self }
    }

    /// For an import, which draws no Serial key that a row already has.
    pub(crate) fn avoiding_taken_keys(self) -> Self {
        Self { serial_keys: SerialKeys::of(self.table()).into(), ..self }
    }

    pub(crate) fn placed(self, placing: Option<Placing>) -> Self {
        Self { placing, ..self }
    }

    pub(crate) fn view(&self) -> Option<&Arc<ViewTable>> {
        self.placing.as_ref().map(|placing| &placing.view)
    }

    pub fn table(&self) -> &Arc<Table> {
        self.view().map_or(&self.state.table, |view| &view.table)
    }

    pub(crate) fn mode(&self) -> WriteMode {
        self.mode
    }

    /// Takes one chunk of the input, and keeps no reference to a large buffer behind it.
    ///
    /// Ordinals count the chunks of a load 0, 1, 2, ... in input order, and may arrive in any order. Stage empty
    /// chunks too: small chunks are only joined when their ordinals are consecutive. Chunks of 8 to 16 MB are best.
    pub fn stage(&self, ordinal: u64, columns: &[ColumnId], batch: &RecordBatch) -> Result<()> {
        self.stage_with_gaps(ordinal, columns, batch, Vec::new())
    }

    /// As [`Self::stage`]. In each of the columns `gaps`, the rows marked true take its default.
    pub fn stage_with_gaps(
        &self,
        ordinal: u64,
        columns: &[ColumnId],
        batch: &RecordBatch,
        gaps: Vec<(ColumnId, BooleanArray)>,
    ) -> Result<()> {
        let rows = self.accept(columns, batch, gaps)?;
        if self.has_serial() {
            return self.take_in_turn(Some((ordinal, rows.compacted()?)), 0);
        }
        self.with_defaults(rows).and_then(|rows| self.take(ordinal, rows)).inspect_err(|error| self.fail(error))
    }

    /// Promises that no chunk with a lower ordinal is still to come. Where ordinals are not consecutive,
    /// this is what lets Serial values follow the input.
    pub fn reach(&self, ordinal: u64) -> Result<()> {
        if self.has_serial() { self.take_in_turn(None, ordinal) } else { Ok(()) }
    }

    fn has_serial(&self) -> bool {
        self.mode.takes_defaults() && self.table().columns.iter().any(TableColumn::is_serial)
    }

    fn fail(&self, error: &Error) {
        self.parts.lock().failure = Some(error.clone());
    }

    fn take(&self, ordinal: u64, rows: Columns) -> Result<()> {
        if rows.bytes < self.alone_bytes {
            return self.hold(ordinal, rows);
        }
        self.write(rows).map(|staged| drop(self.parts.lock().staged.insert(ordinal, staged)))
    }

    /// Takes the chunks that can now draw Serial values in input order. Order gives way before memory does.
    fn take_in_turn(&self, chunk: Option<(u64, Columns)>, reached: u64) -> Result<()> {
        let mut parts = self.parts.lock();
        let Parts { early, next_to_draw, .. } = &mut *parts;
        early.extend(chunk);
        *next_to_draw = reached.max(*next_to_draw);
        let (mut bytes, mut ready) = (early.values().map(|rows| rows.bytes).sum::<usize>(), Vec::new());
        let most_bytes = self.shared.options.merge_bytes;
        while let Some(first) = early.first_entry().filter(|first| bytes > most_bytes || *first.key() <= *next_to_draw)
        {
            let (ordinal, rows) = first.remove_entry();
            bytes -= rows.bytes;
            *next_to_draw = (ordinal + 1).max(*next_to_draw);
            ready.push((ordinal, self.with_defaults(rows)));
        }
        drop(parts);
        ready
            .into_iter()
            .try_for_each(|(ordinal, rows)| self.take(ordinal, rows?))
            .inspect_err(|error| self.fail(error))
    }

    pub(crate) fn with_defaults(&self, mut rows: Columns) -> Result<Columns> {
        if !self.mode.takes_defaults() {
            return Ok(rows);
        } else if let Some(view) = self.view().filter(|_| rows.ids.last() == Some(&ColumnId::PARTITION)) {
            let shape = TableState::new(view.table.clone(), Vec::new());
            return shape.add_defaults(&mut rows, &mut Drawn::new()).map(|()| rows);
        } else if !self.has_serial() {
            return self.state.add_defaults(&mut rows, &mut Drawn::new()).map(|()| rows);
        }
        let mut keys = self.serial_keys.lock();
        keys.skip_taken(&self.shared, &self.state, &rows)?;
        self.state.add_defaults(&mut rows, &mut keys.drawn).map(|()| rows)
    }

    /// Checks a chunk, and puts its columns in order of id.
    pub(crate) fn accept(
        &self,
        columns: &[ColumnId],
        batch: &RecordBatch,
        mut gaps: Vec<(ColumnId, BooleanArray)>,
    ) -> Result<Columns> {
        let table = self.table();
        table.check_types(columns, batch.columns())?;
        match &self.placing {
            _ if self.mode == WriteMode::Delete => {}
            Some(placing) => placing.check(columns)?,
            None if self.state.is_physical() => {
                bail!(
                    BadRequest,
                    "`{}` is a physical table, so rows can only be deleted there; write to one of its views",
                    table.path
                )
            }
            None => {}
        }
        let mut given = columns.iter().copied().zip(batch.columns().iter().map(weir_types::plain_nans)).collect_vec();
        given.sort_by_key(|(id, _)| *id);
        if given.windows(2).any(|pair| pair[0].0 == pair[1].0) {
            bail!(BadRequest, "a write to `{}` gives one column twice", table.path);
        }
        let is_given = |given: &[(ColumnId, ArrayRef)], id| given.binary_search_by_key(&id, |(id, _)| *id).is_ok();
        let appends = table.is_keyless() && !is_given(&given, ColumnId::ROW_NUMBER);
        let mut omitted_key = table.key.iter().filter(|&&id| !is_given(&given, id)).filter_map(|&id| table.column(id));
        if let Some(column) = omitted_key.find(|column| !(self.mode.takes_defaults() && column.has_default())) {
            bail!(BadRequest, "a write to `{}` needs the key column `{}`", table.path, column.name);
        }
        if self.mode == WriteMode::Delete {
            if appends {
                bail!(BadRequest, "`{}` has no primary key, so its rows are deleted by row number", table.path);
            }
            given.retain(|(id, _)| table.key.contains(id));
        } else if batch.num_rows() > 0 {
            let may_omit = self.mode.keeps_omitted() && !appends;
            for column in table.columns.iter().filter(|column| !column.ty.is_nullable()) {
                let array = given.binary_search_by_key(&column.id, |(id, _)| *id).map(|index| &given[index].1);
                let lacks_value =
                    |array: &ArrayRef| match gaps.iter().find(|(id, _)| *id == column.id && column.has_default()) {
                        Some((_, gaps)) => (0..array.len()).any(|row| array.is_null(row) && !gaps.value(row)),
                        None => array.null_count() > 0,
                    };
                if array.map_or(!may_omit && !column.has_default(), lacks_value) {
                    return Err(table.null_refused(column));
                }
            }
        }
        if given.is_empty() {
            let column = &table.columns[0];
            let draws_later = self.serial_keys.lock().drawn.contains_key(&column.id);
            gaps.extend(draws_later.then(|| (column.id, vec![true; batch.num_rows()].into())));
            let values = match column.has_default() && !draws_later {
                true => self.state.defaults(column, batch.num_rows())?,
                false => arrow::array::new_null_array(&column.ty.arrow_type(), batch.num_rows()),
            };
            given.push((column.id, values));
        }
        let (ids, arrays) = given.into_iter().unzip();
        Ok(Columns { gaps, ..Columns::new(ids, arrays) })
    }

    fn hold(&self, ordinal: u64, columns: Columns) -> Result<()> {
        let limit_bytes = self.shared.options.segment_bytes / 2;
        let waiting = Waiting { first: ordinal, columns: columns.compacted()? };
        let mut parts = self.parts.lock();
        parts.waiting_bytes += waiting.held_bytes();
        parts.waiting.insert(ordinal, waiting);
        if parts.waiting_bytes < limit_bytes {
            return Ok(());
        }
        // Joining frees the overhead of each array, so tiny batches still add up to a segment of a good size.
        let runs = join_runs(std::mem::take(&mut parts.waiting), |last, next| last + 1 == next)?;
        let held_bytes = runs.values().map(Waiting::held_bytes).sum();
        if held_bytes < limit_bytes / 2 {
            (parts.waiting, parts.waiting_bytes) = (runs, held_bytes);
            return Ok(());
        }
        parts.waiting_bytes = 0;
        drop(parts);
        for (last, run) in runs.into_iter().filter(|(_, run)| run.columns.rows() > 0) {
            let staged = self.write(run.columns)?;
            self.parts.lock().staged.insert(last, staged);
        }
        Ok(())
    }

    fn appends(&self, columns: &[ColumnId]) -> bool {
        self.table().is_keyless() && columns[0] != ColumnId::ROW_NUMBER
    }

    /// The columns that the writer gave, if the others must be filled from the rows that these replace.
    pub(crate) fn given(&self, Columns { ids, generated, .. }: &Columns) -> Option<Vec<ColumnId>> {
        let stored = self.state.table.columns.len() + usize::from(self.table().is_keyless());
        let is_partial = self.mode.keeps_omitted() && !self.appends(ids) && ids.len() - generated.len() < stored;
        is_partial.then(|| ids.iter().copied().filter(|id| !generated.contains(id)).collect())
    }

    /// The keys, and the rows to keep in key order unless they all are already.
    fn sort(&self, columns: &Columns) -> Result<(Keys, Option<Vec<u32>>)> {
        let keys = columns.keys(self.table());
        let sorted = sort_unique(&keys);
        match sorted.repeated {
            Some(row) if self.mode == WriteMode::Insert => Err(conflict(self.table(), &keys.key(row))),
            _ => Ok((keys, sorted.order)),
        }
    }

    fn place(&self, columns: Columns) -> Result<Vec<Placed>> {
        let appends = self.appends(&columns.ids);
        let parts = match &self.placing {
            Some(placing) => placing.place(&self.state, columns)?,
            None if self.mode == WriteMode::Upsert && !appends => {
                columns.with_earlier_serials(self.table())?.into_iter().map(|part| (part, None)).collect()
            }
            None => vec![(columns, None)],
        };
        let with_given = |(columns, shelf)| {
            let given = self.given(&columns).filter(|_| !appends);
            (columns, shelf, given)
        };
        Ok(parts.into_iter().map(with_given).collect())
    }

    fn write(&self, columns: Columns) -> Result<Vec<Staged>> {
        self.shared.maintenance.note_busy();
        let write = |(columns, shelf, given): Placed| {
            let (keys, order) = (!self.appends(&columns.ids)).then(|| self.sort(&columns)).transpose()?.unzip();
            let segments = self.shared.write_segments(&self.state, &columns, keys.as_ref(), order.flatten())?;
            Ok(Staged { given, columns: columns.ids, segments, shelf })
        };
        self.place(columns)?.into_iter().map(write).collect()
    }

    /// `target` is the table as the transaction that takes the steps has it.
    pub(crate) fn finish(self, target: &TableState) -> Result<Vec<Step>> {
        self.reach(u64::MAX)?;
        let drawn = std::mem::take(&mut self.serial_keys.lock().drawn);
        let claim = drawn.values().any(|ranges| !ranges.is_empty()).then_some(Step::Claim(drawn));
        if self.placing.is_some() && !Arc::ptr_eq(&self.state.live, &target.live) {
            bail!(Aborted, "`{}` was not yet committed when the import began; run it again", self.state.table.path);
        }
        let writes = self.writes(target)?;
        let shelves = self.placing.as_ref().map(|placing| Step::Shelve(placing.used()));
        Ok(itertools::chain!(claim, shelves, writes).collect())
    }

    fn writes(&self, target: &TableState) -> Result<Vec<Step>> {
        let Parts { waiting, mut staged, failure, .. } = std::mem::take(&mut *self.parts.lock());
        if let Some(error) = failure {
            return Err(error);
        }
        let mut runs = join_runs(waiting, |last, next| staged.range(last..next).next().is_none())?;
        runs.retain(|_, run| run.columns.rows() > 0);
        let bytes: usize = runs.values().map(|run| run.columns.bytes + run.columns.rows() * ENTRY_OVERHEAD_BYTES).sum();
        if staged.is_empty() && bytes <= self.memtable_bytes {
            let parts = runs.into_values().map(|run| self.place(run.columns)).flatten_ok();
            return parts.map(|part| self.memtable_step(target, part?)).collect();
        }
        for (last, run) in runs {
            staged.insert(last, self.write(run.columns)?);
        }
        let groups = staged.into_values().flatten().chunk_by(|staged| (staged.columns.clone(), staged.given.clone()));
        let steps = groups.into_iter().map(|((columns, given), group)| {
            let shelved = |Staged { segments, shelf, .. }| segments.into_iter().map(move |segment| (segment, shelf));
            let mut segments = group.flat_map(shelved).collect_vec();
            if self.appends(&columns) {
                let mut next = target.reserve_row_numbers(segments.iter().map(|(segment, _)| segment.rows()).sum())?;
                for (segment, shelf) in &mut segments {
                    segment.number_rows_from(shelf.map_or(next, |shelf| shelf.row_number(next)));
                    next += segment.rows() as u64;
                }
            }
            let segments = segments.into_iter().map(|(segment, _)| Arc::new(segment)).collect();
            Ok(Step::Segments { mode: self.mode, given, segments, has_distinct_keys: self.is_copy })
        });
        steps.collect()
    }

    fn memtable_step(&self, target: &TableState, (mut columns, shelf, given): Placed) -> Result<Step> {
        if self.appends(&columns.ids) {
            let first = target.reserve_row_numbers(columns.rows())?;
            let first = shelf.map_or(first, |shelf| shelf.row_number(first));
            let numbers = UInt64Array::from_iter_values(first..first + columns.rows() as u64);
            columns.insert(0, ColumnId::ROW_NUMBER, Arc::new(numbers));
        }
        let (keys, order) = self.sort(&columns)?;
        let order = order.unwrap_or_else(|| (0..columns.rows() as u32).collect());
        let order = order.iter().map(|&row| row as usize);
        let keys: Vec<Key> = order.clone().map(|row| keys.key(row)).collect();
        let rows = match self.mode {
            WriteMode::Delete => vec![None; keys.len()],
            _ => row::encode(&columns.ids, &columns.arrays, order).map(Some).collect(),
        };
        Ok(Step::Rows { mode: self.mode, given, keys, rows })
    }
}

impl Waiting {
    fn held_bytes(&self) -> usize {
        self.columns.bytes + self.columns.arrays.len() * ARRAY_OVERHEAD_BYTES
    }
}

/// Concatenates neighbours that have the same columns.
fn join_runs(waiting: BTreeMap<u64, Waiting>, adjacent: impl Fn(u64, u64) -> bool) -> Result<BTreeMap<u64, Waiting>> {
    let mut runs: Vec<(u64, u64, Vec<Columns>)> = Vec::new();
    for (ordinal, Waiting { first, columns }) in waiting {
        match runs.last_mut() {
            Some((_, last, run))
                if adjacent(*last, first) && run[0].ids == columns.ids && run[0].generated == columns.generated =>
            {
                *last = ordinal;
                run.push(columns);
            }
            _ => runs.push((first, ordinal, vec![columns])),
        }
    }
    runs.into_iter().map(|(first, last, run)| Ok((last, Waiting { first, columns: Columns::concat(run)? }))).collect()
}
