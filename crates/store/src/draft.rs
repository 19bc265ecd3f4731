//! What a transaction has done to one table and its indexes: steps, and the result of playing them.
//!
//! Steps are played on the snapshot when the transaction reads, and again at commit if the table has
//! moved on. Index entries and constraints are worked out in the playing, so they hold for the latest rows.

use crate::catalog::{ColumnId, Table, TableId};
use crate::history::KeySet;
use crate::indexes::{Difference, IndexDraft};
use crate::key::KeyRange;
use crate::loader::{Loader, WriteMode};
use crate::predicate::Predicate;
use crate::scan::Selection;
use crate::state::{Change, ENTRY_OVERHEAD_BYTES, Edit, State, TableState};
use crate::step::Step;
use crate::store::Shared;
use arrow::array::{Array, RecordBatch};
use itertools::Itertools;
use std::sync::Arc;
use weir_types::{Error, Result, bail};

/// One version of a table, and of its indexes in their declared order.
#[derive(Clone)]
pub struct Indexed {
    pub rows: Arc<TableState>,
    pub indexes: Vec<Arc<TableState>>,
}

impl Indexed {
    pub fn of(state: &State, rows: &Arc<TableState>) -> Self {
        Self {
            rows: rows.clone(),
            indexes: rows.table.indexes.iter().map(|index| state.tables[&index.id].clone()).collect(),
        }
    }

    fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.rows, &other.rows)
            && self.indexes.iter().zip(&other.indexes).all(|(own, other)| Arc::ptr_eq(own, other))
    }
}

enum Action {
    Write(Step),
    /// A new definition, which differs by one alteration or by any number of plain ones.
    Define {
        table: Arc<Table>,
        is_plain: bool,
        built: Option<BuiltIndex>,
    },
}

/// An index that was built without a lock. Playing it only catches up with what has changed since.
struct BuiltIndex {
    source: Arc<TableState>,
    entries: Arc<TableState>,
}

pub struct Draft {
    base: Indexed,
    is_new: bool,
    actions: Vec<Action>,
    /// The memory that the steps' rows take.
    row_bytes: usize,
    /// Takes writes, with the ordinal of the next, until the mode changes or the table is read.
    open: Option<(Loader, u64)>,
    played: Played,
    /// Set once writes were lost, so that the rest cannot commit.
    failure: Option<Error>,
}

/// A version of the table after the first `count` actions, and the changes that made it so.
struct Played {
    count: usize,
    rows: Arc<TableState>,
    indexes: Vec<IndexDraft>,
    changes: Vec<Change>,
}

impl Draft {
    pub fn new(base: Indexed) -> Self {
        let played = Played::new(&base);
        Self { base, is_new: false, actions: Vec::new(), row_bytes: 0, open: None, played, failure: None }
    }

    pub fn of_new_table(state: TableState) -> Self {
        Self { is_new: true, ..Self::new(Indexed { rows: Arc::new(state), indexes: Vec::new() }) }
    }

    pub fn base(&self) -> &Arc<TableState> {
        &self.base.rows
    }

    /// Has the present definition, but may lack the latest writes.
    pub fn shape(&self) -> &Arc<TableState> {
        &self.played.rows
    }

    pub fn is_new(&self) -> bool {
        self.is_new
    }

    pub fn is_altered(&self) -> bool {
        !Arc::ptr_eq(&self.base.rows.table, &self.played.rows.table)
    }

    pub fn is_empty(&self) -> bool {
        !self.is_new && self.actions.is_empty()
    }

    pub fn adds_to_memtable(&self) -> bool {
        self.row_bytes > 0
    }

    pub fn changes_segments(&self) -> bool {
        self.actions.iter().any(|action| !matches!(action, Action::Write(Step::Rows { .. })))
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
                self.shape().table.path
            );
        }
        let memory_to_spare = self.row_bytes < limit_bytes / 4;
        let start = || (Loader::new(shared.clone(), &self.played.rows, mode).for_batches(memory_to_spare), 0);
        let (loader, ordinal) = self.open.get_or_insert_with(start);
        loader.stage(*ordinal, columns, batch)?;
        *ordinal += 1;
        Ok(())
    }

    pub fn close_loader(&mut self) -> Result<()> {
        match self.open.take() {
            Some((loader, _)) => self.push(loader.finish(self.shape())),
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
            self.actions.push(Action::Write(step));
        }
        Ok(())
    }

    pub fn define(&mut self, shared: &Arc<Shared>, table: Arc<Table>, is_plain: bool) -> Result<()> {
        let source = self.view(shared)?.rows;
        let mut built = None;
        if let Some(index) = table.indexes.get(source.table.indexes.len()) {
            let mut draft =
                IndexDraft::new(Arc::new(TableState::new(Arc::new(table.entries_of(index)), Vec::new())), true);
            draft.follow(shared, index, &Difference::between(shared, &source.without_rows(), &source)?)?;
            draft.check_unique(shared, &table, index)?;
            built = Some(BuiltIndex { source, entries: draft.state });
        }
        // A wide table may be given a default for every column, and must not be held once for each.
        if is_plain && self.actions.pop_if(|last| matches!(last, Action::Define { is_plain: true, .. })).is_some() {
            self.played.count -= 1;
        }
        self.actions.push(Action::Define { table, is_plain, built });
        self.view(shared).map(drop)
    }

    pub fn view(&mut self, shared: &Arc<Shared>) -> Result<Indexed> {
        self.close_loader()?;
        self.played.play(shared, &self.actions).inspect_err(|error| self.failure = Some(error.clone()))?;
        let Played { rows, indexes, .. } = &self.played;
        Ok(Indexed { rows: rows.clone(), indexes: indexes.iter().map(|index| index.state.clone()).collect() })
    }

    pub fn check(&mut self, shared: &Arc<Shared>) -> Result<()> {
        self.view(shared)?;
        self.played.check_unique(shared).inspect_err(|error| self.failure = Some(error.clone()))
    }

    /// The changes to make on `latest`, or to nothing for a new table. `written` gains the keys that they may touch.
    pub fn into_changes(
        self,
        shared: &Arc<Shared>,
        latest: Option<Indexed>,
        written: &mut Vec<(TableId, KeySet)>,
    ) -> Result<Vec<Change>> {
        let mut played = match latest {
            Some(latest) if !latest.is(&self.base) => Played::new(&latest),
            _ => self.played,
        };
        let id = played.rows.table.id;
        played.play(shared, &self.actions[..self.actions.len().saturating_sub(1)])?;
        match self.actions.get(played.count) {
            // Nothing will look at the result, so the edits need not be applied here.
            Some(Action::Write(last)) if played.indexes.is_empty() => {
                played.changes.extend(last.edits(shared, &played.rows)?.into_iter().map(|edit| Change::Edit(id, edit)));
            }
            _ => played.play(shared, &self.actions)?,
        }
        played.check_unique(shared)?;

        let mut keys = KeySet::default();
        for action in &self.actions {
            if let Action::Write(step) = action {
                step.note_written(&mut keys);
            }
        }
        written.push((id, keys));
        let mut changes = if self.is_new { self.base.rows.to_changes() } else { Vec::new() };
        changes.append(&mut played.changes);
        let serials = played.rows.live.serials.lock().clone();
        changes.extend((serials != played.rows.serials).then_some(Change::Edit(id, Edit::Serials(serials))));
        for index in played.indexes {
            let id = index.state.table.id;
            let (more, keys) = index.into_changes();
            written.extend((!more.is_empty()).then_some((id, keys)));
            changes.extend(more);
        }
        Ok(changes)
    }
}

impl Played {
    fn new(base: &Indexed) -> Self {
        let indexes = base.indexes.iter().map(|state| IndexDraft::new(state.clone(), false)).collect();
        Self { count: 0, rows: base.rows.clone(), indexes, changes: Vec::new() }
    }

    fn play(&mut self, shared: &Arc<Shared>, actions: &[Action]) -> Result<()> {
        while let Some(action) = actions.get(self.count) {
            match action {
                Action::Write(step) => self.write(shared, step)?,
                Action::Define { table, built, .. } => self.define(shared, table, built.as_ref())?,
            }
            self.count += 1;
        }
        Ok(())
    }

    fn edit(&mut self, edit: Edit) {
        self.changes.push(Change::Edit(self.rows.table.id, edit.clone()));
        Arc::make_mut(&mut self.rows).apply(edit);
    }

    fn write(&mut self, shared: &Arc<Shared>, step: &Step) -> Result<()> {
        let before = (!self.indexes.is_empty()).then(|| self.rows.clone());
        step.edits(shared, &self.rows)?.into_iter().for_each(|edit| self.edit(edit));
        let Some(before) = before else { return Ok(()) };
        let mut indexes = self.indexes.iter_mut().zip(&before.table.indexes);
        match step {
            Step::Rows { keys, .. } => {
                indexes.try_for_each(|(draft, index)| draft.follow_keys(shared, index, [&before, &self.rows], keys))
            }
            Step::DeleteRange(range) if *range == KeyRange::all() => {
                indexes.try_for_each(|(draft, _)| draft.play(shared, step))
            }
            _ => {
                let difference = Difference::between(shared, &before, &self.rows)?;
                indexes.try_for_each(|(draft, index)| draft.follow(shared, index, &difference))
            }
        }
    }

    fn define(&mut self, shared: &Arc<Shared>, table: &Arc<Table>, built: Option<&BuiltIndex>) -> Result<()> {
        let old = self.rows.table.clone();
        for column in table.columns.iter().filter(|column| !column.ty.is_nullable()) {
            if old.column(column.id).is_some_and(|old| old.ty.is_nullable()) && self.has_null(shared, column.id)? {
                bail!(
                    Precondition,
                    "column `{}` of `{}` holds NULL, so it cannot become NOT NULL",
                    column.name,
                    table.path
                );
            }
        }
        self.changes.pop_if(|last| matches!(last, Change::Edit(_, Edit::Define(_))));
        self.edit(Edit::Define(table.clone()));
        if let Some(added) = table.columns.last().filter(|column| column.id > old.last_column)
            && let Some(cell) = added.default_cell()
        {
            self.edit(Edit::Fill(added.id, cell.into()));
        }
        if let Some(at) = old.indexes.iter().position(|old| table.indexes.iter().all(|index| index.id != old.id))
            && !self.indexes.remove(at).is_new()
        {
            self.changes.push(Change::DropTable(old.indexes[at].id));
        }
        if let Some((built, index)) = built.zip(table.indexes.last()) {
            let mut draft = IndexDraft::new(built.entries.clone(), true);
            draft.follow(shared, index, &Difference::between(shared, &built.source, &self.rows)?)?;
            self.indexes.push(draft);
        }
        for (draft, index) in self.indexes.iter_mut().zip_eq(&table.indexes) {
            draft.edit(Edit::Define(Arc::new(table.entries_of(index))));
        }
        Ok(())
    }

    fn has_null(&self, shared: &Shared, column: ColumnId) -> Result<bool> {
        let selection = Selection::new(&shared.reader, &self.rows, &[KeyRange::all()], &[Predicate::IsNull(column)])?;
        let units = selection.into_units(&shared.reader, &[column], false)?;
        let batches = units.iter().flat_map(|unit| unit.read(&shared.reader));
        batches.process_results(|mut batches| batches.any(|batch| batch.column(0).null_count() > 0))
    }

    fn check_unique(&mut self, shared: &Shared) -> Result<()> {
        let table = &self.rows.table;
        self.indexes
            .iter_mut()
            .zip(&table.indexes)
            .try_for_each(|(draft, index)| draft.check_unique(shared, table, index))
    }
}
