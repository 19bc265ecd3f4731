//! Playing a transaction's actions on one version of a table.
//!
//! Index entries and constraints are worked out in the playing, so they hold for the rows of that version.

use crate::cancel::Cancel;
use crate::catalog::{ColumnId, Table};
use crate::changefeed::{Capture, Recorder, Records, appends};
use crate::difference::Difference;
use crate::indexes::IndexDraft;
use crate::key::KeyRange;
use crate::predicate::Predicate;
use crate::scan::Selection;
use crate::state::{Change, Edit, State, TableState};
use crate::step::Step;
use crate::store::Shared;
use crate::topics::{Topic, TopicId};
use arrow::array::Array;
use itertools::Itertools;
use std::sync::Arc;
use weir_types::{Result, bail};

/// One version of a table, of its indexes in their declared order, and of its changefeeds.
#[derive(Clone)]
pub struct Indexed {
    pub rows: Arc<TableState>,
    pub indexes: Vec<Arc<TableState>>,
    pub feeds: Vec<Arc<Topic>>,
}

impl Indexed {
    pub fn of(state: &State, rows: &Arc<TableState>) -> Self {
        Self {
            rows: rows.clone(),
            indexes: rows.table.indexes.iter().map(|index| state.tables[&index.id].clone()).collect(),
            feeds: state.topics.feeds_of(rows.table.id),
        }
    }

    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.rows, &other.rows)
            && self.indexes.iter().zip(&other.indexes).all(|(own, other)| Arc::ptr_eq(own, other))
            && self.feeds.iter().map(Arc::as_ptr).eq(other.feeds.iter().map(Arc::as_ptr))
    }
}

pub enum Action {
    Write(Step),
    /// A new definition, which differs by one alteration or by any number of plain ones.
    Define {
        table: Arc<Table>,
        is_plain: bool,
        built: Option<BuiltIndex>,
    },
    AddFeed(Arc<Topic>, Option<InitialScan>),
    DropFeed(TopicId),
}

impl Action {
    pub fn step(&self) -> Option<&Step> {
        if let Self::Write(step) = self { Some(step) } else { None }
    }
}

/// An index that was built without a lock. Playing it only catches up with what has changed since.
pub struct BuiltIndex {
    pub source: Arc<TableState>,
    pub entries: Arc<TableState>,
}

/// A changefeed's first records, made without a lock. The commit catches up likewise.
pub struct InitialScan {
    pub source: Arc<TableState>,
    pub records: Records,
}

/// A version of the table after the first `count` actions, and the changes that made it so.
pub struct Played {
    pub count: usize,
    pub rows: Arc<TableState>,
    pub indexes: Vec<IndexDraft>,
    pub feeds: Vec<Arc<Topic>>,
    pub changes: Vec<Change>,
    pub cancel: Cancel,
    /// Each with the position of its action.
    captures: Vec<(usize, Capture)>,
}

impl Played {
    pub fn new(base: &Indexed, cancel: &Cancel) -> Self {
        Self {
            count: 0,
            rows: base.rows.clone(),
            indexes: base.indexes.iter().map(|state| IndexDraft::new(state.clone(), false, cancel)).collect(),
            feeds: base.feeds.clone(),
            changes: Vec::new(),
            cancel: cancel.clone(),
            captures: Vec::new(),
        }
    }

    pub fn play(&mut self, shared: &Arc<Shared>, actions: &[Action]) -> Result<()> {
        while let Some(action) = actions.get(self.count) {
            match action {
                Action::Write(step) => self.write(shared, step)?,
                Action::Define { table, built, .. } => self.define(shared, table, built.as_ref())?,
                Action::AddFeed(feed, scan) => {
                    self.feeds.push(feed.clone());
                    scan.iter().for_each(|scan| self.capture(&scan.source, vec![feed.clone()]));
                }
                Action::DropFeed(id) => {
                    self.feeds.retain(|feed| feed.id != *id);
                    self.captures.iter_mut().for_each(|(_, capture)| capture.feeds.retain(|feed| feed.id != *id));
                }
            }
            self.count += 1;
        }
        Ok(())
    }

    /// The appends that tell the changefeeds of all that was played.
    pub fn records(&self, shared: &Shared, actions: &[Action], commit: u64) -> Result<Vec<Change>> {
        let (mut changes, recorder) = (Vec::new(), Recorder::new(shared, &self.cancel, commit));
        for (at, capture) in self.captures.iter().filter(|(_, capture)| !capture.feeds.is_empty()) {
            if let Action::AddFeed(feed, Some(scan)) = &actions[*at] {
                changes.extend(appends(feed, scan.records.clone()));
            }
            changes.extend(recorder.changes(capture, actions[*at].step())?);
        }
        Ok(changes)
    }

    fn capture(&mut self, before: &Arc<TableState>, feeds: Vec<Arc<Topic>>) {
        self.captures.push((self.count, Capture { before: before.clone(), after: self.rows.clone(), feeds }));
    }

    /// Whether an index or a changefeed follows the rows.
    pub fn is_followed(&self) -> bool {
        !self.indexes.is_empty() || !self.feeds.is_empty()
    }

    fn edit(&mut self, edit: Edit) {
        self.changes.push(Change::Edit(self.rows.table.id, edit.clone()));
        Arc::make_mut(&mut self.rows).apply(edit);
    }

    fn write(&mut self, shared: &Arc<Shared>, step: &Step) -> Result<()> {
        let before = self.is_followed().then(|| self.rows.clone());
        step.edits(shared, &self.rows, &self.cancel)?.into_iter().for_each(|edit| self.edit(edit));
        let Some(before) = before else { return Ok(()) };
        if !self.feeds.is_empty() {
            self.capture(&before, self.feeds.clone());
        }
        let mut indexes = self.indexes.iter_mut().zip(&before.table.indexes);
        match step {
            _ if indexes.len() == 0 => Ok(()),
            Step::Claim(_) => Ok(()),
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
            let mut draft = IndexDraft::new(built.entries.clone(), true, &self.cancel);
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

    pub fn check_unique(&mut self, shared: &Shared) -> Result<()> {
        let table = &self.rows.table;
        self.indexes
            .iter_mut()
            .zip(&table.indexes)
            .try_for_each(|(draft, index)| draft.check_unique(shared, table, index, false))
    }
}
