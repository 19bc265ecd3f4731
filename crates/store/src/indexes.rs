//! Keeping secondary indexes in step with their table.
//!
//! An index is a hidden table keyed by the indexed columns and then the primary key, so it is logged,
//! flushed and compacted like any other. Its entries are derived by comparing two versions of the table:
//! by key for a small write, and segment by segment for anything else, a first build included.

use crate::catalog::{Index, Table};
use crate::cells::value_bytes;
use crate::history::KeySet;
use crate::key::{self, Key, KeyRange, Keys};
use crate::loader::{Loader, WriteMode};
use crate::merge::OrderedScan;
use crate::row::{self, Row};
use crate::scan::Selection;
use crate::state::{Change, Edit, TableState};
use crate::step::Step;
use crate::store::Shared;
use arrow::array::Array;
use arrow::compute::concat_batches;
use itertools::Itertools;
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use weir_types::{Result, bail};

/// A transaction's version of one index.
pub struct IndexDraft {
    pub state: Arc<TableState>,
    /// `None` for an index that the transaction creates.
    edits: Option<Vec<Edit>>,
    written: KeySet,
    /// Of a unique index, the values that have gained an entry since they were last checked.
    unchecked: KeySet,
}

impl IndexDraft {
    pub fn new(state: Arc<TableState>, is_new: bool) -> Self {
        Self { state, edits: (!is_new).then(Vec::new), written: KeySet::default(), unchecked: KeySet::default() }
    }

    pub fn is_new(&self) -> bool {
        self.edits.is_none()
    }

    pub fn edit(&mut self, edit: Edit) {
        if let Some(edits) = &mut self.edits {
            edits.push(edit.clone());
        }
        Arc::make_mut(&mut self.state).apply(edit);
    }

    pub fn play(&mut self, shared: &Shared, step: &Step) -> Result<()> {
        step.note_written(&mut self.written);
        step.edits(shared, &self.state)?.into_iter().for_each(|edit| self.edit(edit));
        Ok(())
    }

    pub fn into_changes(self) -> (Vec<Change>, KeySet) {
        let changes = match self.edits {
            Some(edits) => edits.into_iter().map(|edit| Change::Edit(self.state.table.id, edit)).collect(),
            None => self.state.to_changes(),
        };
        (changes, self.written)
    }

    /// Follows a write that changed no rows but those with these keys.
    pub fn follow_keys(
        &mut self,
        shared: &Shared,
        index: &Index,
        versions: [&TableState; 2],
        keys: &[Key],
    ) -> Result<()> {
        let table = self.state.table.clone();
        let ids = table.stored_columns();
        let entries = |version: &TableState| -> Result<BTreeMap<Key, (Row, Option<Key>)>> {
            let places = version.find(&shared.reader, keys)?.into_iter().filter(Option::is_some).collect_vec();
            let arrays = shared.reader.gather(&places, &table.typed(&ids)?)?;
            let (keys, values) =
                (Keys::of_columns(&table.key, &ids, &arrays), Keys::of_columns(&index.columns, &ids, &arrays));
            let indexed = ids.iter().zip(&arrays).filter(|(id, _)| index.columns.contains(id)).collect_vec();
            let must_be_unique = |at| index.is_unique && indexed.iter().all(|(_, array)| array.is_valid(at));
            let rows = row::encode(&ids, &arrays, 0..places.len()).enumerate();
            Ok(rows.map(|(at, row)| (keys.key(at), (row, must_be_unique(at).then(|| values.key(at))))).collect())
        };
        let (mut old, mut changed) = (entries(versions[0])?, BTreeMap::new());
        for (key, (row, unique_value)) in entries(versions[1])? {
            match old.remove(&key) {
                Some((old_row, _)) if old_row == row => continue,
                Some(_) => {}
                None => self.unchecked.add_keys(unique_value),
            }
            changed.insert(key, Some(row));
        }
        changed.extend(old.into_keys().map(|key| (key, None)));
        if changed.is_empty() {
            return Ok(());
        }
        let (keys, rows) = changed.into_iter().unzip();
        self.play(shared, &Step::Rows { mode: WriteMode::Replace, given: None, keys, rows })
    }

    /// Follows any change, in bounded memory.
    pub fn follow(&mut self, shared: &Arc<Shared>, index: &Index, difference: &Difference) -> Result<()> {
        for step in self.load(shared, WriteMode::Delete, &difference.removed)? {
            self.play(shared, &step)?;
        }
        for step in self.load(shared, WriteMode::Replace, &difference.added)? {
            let ends = match &step {
                Step::Rows { keys, .. } if index.is_unique => keys.iter().map(|key| (key, key)).collect(),
                Step::Segments { segments, .. } if index.is_unique => {
                    segments.iter().map(|segment| (segment.first_key(), &segment.last_key)).collect()
                }
                _ => Vec::new(),
            };
            for (first, last) in ends {
                let values = |key| {
                    key::decode(&self.state.table, key).map(|all| Keys::encode(&all[..index.columns.len()]).key(0))
                };
                self.unchecked.add_ranges([KeyRange::spanning(&values(first)?, &values(last)?)]);
            }
            self.play(shared, &step)?;
        }
        Ok(())
    }

    /// Reads and sorts the entries of these rows on every core.
    fn load(&self, shared: &Arc<Shared>, mode: WriteMode, rows: &Selection) -> Result<Vec<Step>> {
        let table = &self.state.table;
        let ids = if mode == WriteMode::Delete { table.key.clone() } else { table.stored_columns() };
        let units = rows.clone().into_units(&shared.reader, &ids, false)?;
        let threads = thread::available_parallelism().map_or(1, usize::from).min(units.len() / 4);
        let threads = threads.min(shared.options.merge_bytes / shared.options.segment_bytes);
        let (loader, ordinal) = (Loader::new(shared.clone(), &self.state, mode), AtomicU64::new(0));
        let units = Mutex::new(units.into_iter());
        let work = || loop {
            let (mut batches, mut bytes) = (Vec::new(), 0);
            while bytes < shared.options.segment_bytes / 4 {
                let Some(unit) = units.lock().next() else { break };
                for batch in unit.read(&shared.reader) {
                    let batch = batch?;
                    bytes += batch.columns().iter().map(value_bytes).sum::<usize>();
                    batches.push(batch);
                }
            }
            let Some(first) = batches.first() else { return Result::<()>::Ok(()) };
            loader.stage(
                ordinal.fetch_add(1, Ordering::Relaxed),
                &ids,
                &concat_batches(first.schema_ref(), &batches)?,
            )?;
        };
        thread::scope(|scope| {
            let others = (1..threads).map(|_| scope.spawn(work)).collect_vec();
            let joined =
                others.into_iter().map(|other| other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
            joined.fold(work(), Result::and)
        })?;
        loader.finish(&self.state)
    }

    /// Fails if two rows have the same values in a unique index. Values with a NULL never clash.
    pub fn check_unique(&mut self, shared: &Shared, table: &Table, index: &Index) -> Result<()> {
        let ranges = std::mem::take(&mut self.unchecked).disjoint_ranges();
        if ranges.is_empty() {
            return Ok(());
        }
        let selection = Selection::new(&shared.reader, &self.state, &ranges, &[])?;
        if selection.rows() < 2 {
            return Ok(());
        }
        let mut last: Option<Key> = None;
        for batch in OrderedScan::new(&shared.reader, selection, &index.columns, shared.options.merge_bytes)? {
            let (_, arrays, rows) = batch?.into_parts();
            let values = Keys::encode(&arrays);
            let repeats = |row: usize| match row {
                0 => last.as_deref() == Some(&*values.get(0)),
                _ => values.get(row - 1) == values.get(row),
            };
            if let Some(row) = (0..rows).find(|&row| repeats(row) && arrays.iter().all(|array| array.is_valid(row))) {
                let values = key::describe(&self.state.table, &values.key(row))?;
                bail!(
                    Precondition,
                    "Conflict with existing key ({values}) in unique index `{}` of `{}`",
                    index.name,
                    table.path
                );
            }
            last = Some(values.key(rows - 1));
        }
        Ok(())
    }
}

/// The stored rows that only one of two versions of a table has. A row that merely moved is in both.
pub struct Difference {
    removed: Selection,
    added: Selection,
}

impl Difference {
    pub fn between(shared: &Shared, before: &TableState, after: &TableState) -> Result<Self> {
        let rows = |state| Selection::new(&shared.reader, state, &[KeyRange::all()], &[]);
        let (before, after) = (rows(before)?, rows(after)?);
        Ok(Self { removed: before.without(&after), added: after.without(&before) })
    }
}

impl Selection {
    fn without(&self, other: &Self) -> Self {
        let others: BTreeMap<_, _> = other.segments.iter().map(|(segment, rows)| (segment.id, rows)).collect();
        let segments = self.segments.iter().map(|(segment, rows)| {
            (segment.clone(), others.get(&segment.id).map_or_else(|| rows.clone(), |&others| rows - others))
        });
        let memtable = self.memtable.iter().filter(|entry| other.memtable.binary_search(entry).is_err());
        Self {
            table: self.table.clone(),
            segments: segments.filter(|(_, rows)| !rows.is_empty()).collect(),
            memtable: memtable.cloned().collect(),
            memtable_entries: 0,
        }
    }
}
