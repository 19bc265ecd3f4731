//! A transaction's writes to one table, and the edits that they come to on a given version of it.

use crate::catalog::{ColumnId, Table};
use crate::history::KeySet;
use crate::key::{Key, KeyRange, Keys, conflict};
use crate::loader::{Loader, WriteMode};
use crate::row::{self, Row};
use crate::segment::{LiveSegment, Segment, row_set};
use crate::state::{Change, ENTRY_OVERHEAD_BYTES, Edit, TableState, Version};
use crate::store::Shared;
use crate::supersede::supersede;
use arrow::array::{Array, ArrayRef, RecordBatch};
use itertools::Itertools;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use weir_types::{Error, Result, bail};

/// `given` lists the columns that the rows have, if the others must be filled from older rows.
pub enum Step {
    /// The keys ascend.
    Rows {
        mode: WriteMode,
        given: Option<Vec<ColumnId>>,
        keys: Vec<Key>,
        rows: Vec<Option<Row>>,
    },
    /// Later segments win over earlier ones.
    Segments {
        mode: WriteMode,
        given: Option<Vec<ColumnId>>,
        segments: Vec<Arc<Segment>>,
    },
    DeleteRange(KeyRange),
}

/// What a transaction has written to one table.
pub struct Draft {
    base: Arc<TableState>,
    is_new: bool,
    steps: Vec<Step>,
    /// The memory that the steps' rows take.
    row_bytes: usize,
    /// Takes writes, with the ordinal of the next, until the mode changes or the table is read.
    open: Option<(Loader, u64)>,
    /// The base after the first `played` steps, and the edits that made it so.
    view: Arc<TableState>,
    played: usize,
    edits: Vec<Edit>,
    /// Set once writes were lost, so that the rest cannot commit.
    failure: Option<Error>,
}

impl Draft {
    pub fn new(base: Arc<TableState>) -> Self {
        let (steps, edits, view) = (Vec::new(), Vec::new(), base.clone());
        Self { base, is_new: false, steps, row_bytes: 0, open: None, view, played: 0, edits, failure: None }
    }

    pub fn of_new_table(state: TableState) -> Self {
        Self { is_new: true, ..Self::new(Arc::new(state)) }
    }

    pub fn base(&self) -> &Arc<TableState> {
        &self.base
    }

    pub fn is_new(&self) -> bool {
        self.is_new
    }

    pub fn is_empty(&self) -> bool {
        !self.is_new && self.steps.is_empty()
    }

    pub fn adds_to_memtable(&self) -> bool {
        self.row_bytes > 0
    }

    pub fn changes_segments(&self) -> bool {
        self.steps.iter().any(|step| !matches!(step, Step::Rows { .. }))
    }

    pub fn write(
        &mut self,
        shared: &Arc<Shared>,
        mode: WriteMode,
        columns: &[ColumnId],
        batch: &RecordBatch,
    ) -> Result<()> {
        if self.open.as_ref().is_some_and(|(loader, _)| loader.mode() != mode) {
            self.close_loader()?;
        }
        let limit_bytes = shared.options.memtable_bytes.max(16 << 20);
        if self.row_bytes > limit_bytes {
            bail!(
                Overloaded,
                "this transaction holds over {} MB of small writes to `{}`; commit more often, or write larger batches",
                limit_bytes >> 20,
                self.base.table.path
            );
        }
        let memory_to_spare = self.row_bytes < limit_bytes / 4;
        let start = || (Loader::new(shared.clone(), &self.base, mode).for_batches(memory_to_spare), 0);
        let (loader, ordinal) = self.open.get_or_insert_with(start);
        loader.stage(*ordinal, columns, batch)?;
        *ordinal += 1;
        Ok(())
    }

    pub fn close_loader(&mut self) -> Result<()> {
        match self.open.take() {
            Some((loader, _)) => self.push(loader.finish(&self.base)),
            None => self.failure.clone().map_or(Ok(()), Err),
        }
    }

    pub fn push(&mut self, steps: Result<Vec<Step>>) -> Result<()> {
        self.close_loader()?;
        for step in steps.inspect_err(|error| self.failure = Some(error.clone()))? {
            if let Step::Rows { keys, rows, .. } = &step {
                self.row_bytes += keys.iter().chain(rows.iter().flatten()).map(|bytes| bytes.len()).sum::<usize>();
                self.row_bytes += keys.len() * ENTRY_OVERHEAD_BYTES;
            }
            self.steps.push(step);
        }
        Ok(())
    }

    pub fn view(&mut self, shared: &Shared) -> Result<Arc<TableState>> {
        self.close_loader()?;
        self.play(shared, self.steps.len()).inspect_err(|error| self.failure = Some(error.clone()))?;
        Ok(self.view.clone())
    }

    fn play(&mut self, shared: &Shared, steps: usize) -> Result<()> {
        while self.played < steps {
            let edits = self.steps[self.played].edits(shared, &self.view)?;
            let view = Arc::make_mut(&mut self.view);
            edits.iter().for_each(|edit| view.apply(edit.clone()));
            self.edits.extend(edits);
            self.played += 1;
        }
        Ok(())
    }

    /// The keys that the steps may change.
    pub fn written(&self) -> KeySet {
        let mut written = KeySet::default();
        for step in &self.steps {
            match step {
                Step::Rows { keys, .. } => written.add_keys(keys.iter().cloned()),
                Step::Segments { segments, .. } => {
                    written.add_ranges(segments.iter().map(|segment| segment.key_range()))
                }
                Step::DeleteRange(range) => written.add_ranges([range.clone()]),
            }
        }
        written
    }

    pub fn into_changes(mut self, shared: &Shared, latest: Arc<TableState>) -> Result<Vec<Change>> {
        if !Arc::ptr_eq(&latest, &self.base) {
            (self.view, self.played, self.edits) = (latest, 0, Vec::new());
        }
        self.play(shared, self.steps.len().saturating_sub(1))?;
        if let Some(last) = self.steps.get(self.played) {
            self.edits.extend(last.edits(shared, &self.view)?);
        }
        let creation = self.is_new.then(|| self.base.creation()).into_iter().flatten();
        Ok(creation.chain(self.edits.into_iter().map(|edit| Change::Edit(self.base.table.id, edit))).collect())
    }
}

impl Step {
    fn edits(&self, shared: &Shared, state: &TableState) -> Result<Vec<Edit>> {
        match self {
            Self::Rows { mode, given, keys, rows } => {
                if *mode == WriteMode::Insert
                    && let Some(taken) = state.find(&shared.reader, keys)?.iter().position(Option::is_some)
                {
                    return Err(conflict(&state.table, &keys[taken]));
                }
                let rows = match given {
                    Some(given) => {
                        let (omitted, arrays) = omitted_values(shared, state, given, keys)?;
                        let rest = row::encode(&omitted, &arrays, 0..keys.len());
                        rows.iter().zip(rest).map(|(row, rest)| Some(row::join(row.as_ref()?, &rest))).collect()
                    }
                    None => rows.clone(),
                };
                let versions = rows.into_iter().map(|row| Version { number: state.last_version + 1, row });
                Ok(vec![Edit::Put(keys.iter().cloned().zip(versions).collect())])
            }
            Self::Segments { mode, given, segments } => segment_edits(shared, state, *mode, given.as_deref(), segments),
            Self::DeleteRange(range) if range.is_empty() => Ok(Vec::new()),
            Self::DeleteRange(range) => {
                let key = state.table.typed(&state.table.key)?;
                let mut dead = Vec::new();
                for LiveSegment { segment, .. } in state.segments.overlapping(range) {
                    dead.push((segment.id, row_set(shared.reader.rows_in(segment, &key, range)?)));
                }
                Ok(vec![Edit::ForgetRange(range.clone()), Edit::Supersede(dead)])
            }
        }
    }
}

fn segment_edits(
    shared: &Shared,
    state: &TableState,
    mode: WriteMode,
    given: Option<&[ColumnId]>,
    segments: &[Arc<Segment>],
) -> Result<Vec<Edit>> {
    let (table, reader) = (&state.table, &shared.reader);
    let key = table.typed(&table.key)?;
    let (dead_new, dead_old) = supersede(reader, &key, segments, &state.segments, shared.options.merge_bytes)?;
    let mut added =
        segments.iter().zip(dead_new).map(|(segment, dead)| LiveSegment::new(segment.clone(), dead)).collect_vec();
    let replaced = state.segments.iter().zip(dead_old).filter(|(_, rows)| !rows.is_empty()).collect_vec();

    let in_memtable = state.memtable.keys().cloned().collect_vec();
    let mut is_replaced = vec![false; in_memtable.len()];
    for segment in segments {
        reader.locate(segment, &key, &in_memtable, |index, _| is_replaced[index] = true)?;
    }
    let forgotten = in_memtable.into_iter().zip(is_replaced).filter_map(|(key, is)| is.then_some(key)).collect_vec();

    if mode == WriteMode::Insert {
        if let Some(key) = forgotten.iter().find(|&key| state.memtable[key].row.is_some()) {
            return Err(conflict(table, key));
        }
        let repeated = added.iter().map(|live| (&live.segment, &*live.dead, true));
        for (segment, rows, is_new) in repeated.chain(replaced.iter().map(|(old, rows)| (&old.segment, rows, false))) {
            for row in rows {
                let key = reader.key_at(segment, &key, row)?;
                if is_new || !state.memtable.contains_key(&key) {
                    return Err(conflict(table, &key));
                }
            }
        }
    }
    if let Some(given) = given {
        let needs_value = table.columns.iter().any(|column| !column.ty.is_nullable() && !given.contains(&column.id));
        if needs_value || !replaced.is_empty() || !forgotten.is_empty() {
            added = shared.rewrite(state, &added, given, |columns, arrays| {
                let keys = Keys::of_columns(&table.key, columns, arrays).to_vec();
                let (omitted, values) = omitted_values(shared, state, given, &keys)?;
                columns.extend(omitted);
                arrays.extend(values);
                Ok(())
            })?;
        }
    }
    state.live.wasted_searches.store(0, Ordering::Relaxed);
    let replaced = replaced.into_iter().map(|(old, rows)| (old.segment.id, rows)).collect();
    let mut edits = vec![Edit::Forget(forgotten), Edit::Supersede(replaced)];
    if mode != WriteMode::Delete {
        edits.push(Edit::Add(added));
    }
    Ok(edits)
}

/// The columns not `given`, and what the rows with these keys hold in them: NULL where there is no row.
fn omitted_values(
    shared: &Shared,
    state: &TableState,
    given: &[ColumnId],
    keys: &[Key],
) -> Result<(Vec<ColumnId>, Vec<ArrayRef>)> {
    let table: &Table = &state.table;
    let omitted = table.columns.iter().filter(|column| given.binary_search(&column.id).is_err()).collect_vec();
    let ids = omitted.iter().map(|column| column.id).collect_vec();
    let arrays = shared.reader.gather(&state.find(&shared.reader, keys)?, &table.typed(&ids)?)?;
    match omitted.iter().zip(&arrays).find(|(column, array)| !column.ty.is_nullable() && array.null_count() > 0) {
        Some((column, _)) => Err(table.null_refused(column)),
        None => Ok((ids, arrays)),
    }
}
