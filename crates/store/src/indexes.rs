//! Keeping secondary indexes in step with their table.
//!
//! An index is a hidden table keyed by the indexed columns and then the primary key, so it is logged,
//! flushed and compacted like any other. Its entries are derived by comparing two versions of the table:
//! by key for a small write, and segment by segment for anything else, a first build included.

use crate::cancel::Cancel;
use crate::catalog::{Index, Table};
use crate::difference::Difference;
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
use std::collections::BTreeMap;
use std::sync::Arc;
use weir_types::{Cause, Result, error};

/// A transaction's version of one index.
pub struct IndexDraft {
    pub state: Arc<TableState>,
    /// `None` for an index that the transaction creates.
    edits: Option<Vec<Edit>>,
    written: KeySet,
    /// Of a unique index, the values that have gained an entry since they were last checked.
    unchecked: KeySet,
    pub cancel: Cancel,
}

impl IndexDraft {
    pub fn new(state: Arc<TableState>, is_new: bool, cancel: &Cancel) -> Self {
        let (written, unchecked) = Default::default();
        Self { state, edits: (!is_new).then(Vec::new), written, unchecked, cancel: cancel.clone() }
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
        step.edits(shared, &self.state, &self.cancel)?.into_iter().for_each(|edit| self.edit(edit));
        Ok(())
    }

    /// Makes edits that were worked out on `base` apply to `latest`, which has the same segments, by first undoing
    /// what was written in between. The caller follows those writes again.
    pub fn rebase(&mut self, base: &TableState, latest: &TableState) {
        let keys = latest.written_since(base);
        let restored = keys.iter().filter_map(|key| Some((key.clone(), base.memtable.get(key)?.clone()))).collect();
        self.written.add_keys(keys.iter().cloned());
        self.edits.get_or_insert_default().splice(..0, [Edit::Forget(keys), Edit::Put(restored)]);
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
        let loader = Loader::new(shared.clone(), &self.state, mode);
        rows.for_each_chunk(shared, &ids, &self.cancel, |ordinal, batches| {
            loader.stage(ordinal, &ids, &concat_batches(batches[0].schema_ref(), batches)?)
        })?;
        loader.finish(&self.state)
    }

    /// Fails if two rows have the same values in a unique index. Values with a NULL never clash.
    pub fn check_unique(&mut self, shared: &Shared, table: &Table, index: &Index, may_read: bool) -> Result<()> {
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
            self.cancel.check()?;
            let (_, arrays, rows) = batch?.into_parts();
            let values = Keys::encode(&arrays);
            let repeats = |row: usize| match row {
                0 => last.as_deref() == Some(&*values.get(0)),
                _ => values.get(row - 1) == values.get(row),
            };
            if let Some(row) = (0..rows).find(|&row| repeats(row) && arrays.iter().all(|array| array.is_valid(row))) {
                // Of several columns, some may have values that the writer did not give.
                let values = match may_read || index.columns.len() == 1 {
                    true => key::describe(&self.state.table, &values.key(row))?,
                    false => table.names_of(&index.columns).join(", "),
                };
                let conflict = error!(
                    Precondition,
                    "Conflict with existing key ({values}) in unique index `{}` of `{}`", index.name, table.path
                );
                return Err(conflict.because(Cause::TakenKey));
            }
            last = Some(values.key(rows - 1));
        }
        Ok(())
    }
}
