//! What a transaction has done to one table: steps, and the result of playing them.
//!
//! Steps are played on the snapshot when the transaction reads, and again at commit if the table has
//! moved on.

use crate::cancel::Cancel;
use crate::catalog::{ColumnId, Table, TableId};
use crate::changefeed::Recorder;
use crate::difference::Difference;
use crate::history::KeySet;
use crate::indexes::IndexDraft;
use crate::loader::{Loader, WriteMode};
use crate::played::{Action, BuiltIndex, Indexed, InitialScan, Played};
use crate::state::{Change, ENTRY_OVERHEAD_BYTES, Edit, TableState};
use crate::step::Step;
use crate::store::Shared;
use crate::topics::{Topic, TopicId};
use crate::views::{Placing, ViewTable, view_mark};
use arrow::array::RecordBatch;
use itertools::izip;
use std::sync::Arc;
use weir_types::{Error, Result, bail};

pub struct Draft {
    base: Indexed,
    is_new: bool,
    is_prepared: bool,
    /// The appends to changefeeds, if they were prepared and still hold.
    records: Option<Vec<Change>>,
    actions: Vec<Action>,
    /// The memory that the steps' rows take.
    row_bytes: usize,
    /// Takes writes, with the ordinal of the next, until the mode changes or the table is read.
    open: Option<(Loader, u64)>,
    played: Played,
    /// Set once writes were lost, so that the rest cannot commit.
    failure: Option<Error>,
}

impl Draft {
    pub fn new(base: Indexed, cancel: &Cancel) -> Self {
        let played = Played::new(&base, cancel);
        Self {
            base,
            is_new: false,
            is_prepared: false,
            records: None,
            actions: Vec::new(),
            row_bytes: 0,
            open: None,
            played,
            failure: None,
        }
    }

    pub fn of_new_table(state: TableState, cancel: &Cancel) -> Self {
        let base = Indexed { rows: Arc::new(state), indexes: Vec::new(), feeds: Vec::new() };
        Self { is_new: true, ..Self::new(base, cancel) }
    }

    pub fn set_cancel(&mut self, cancel: &Cancel) {
        self.played.cancel = cancel.clone();
        self.played.indexes.iter_mut().for_each(|index| index.cancel = cancel.clone());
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
        self.actions
            .iter()
            .any(|action| !matches!(action, Action::Write(Step::Rows { .. } | Step::Claim(_) | Step::Shelve(_))))
    }

    pub fn write(
        &mut self,
        shared: &Arc<Shared>,
        view: Option<Arc<ViewTable>>,
        mode: WriteMode,
        columns: &[ColumnId],
        batch: &RecordBatch,
    ) -> Result<()> {
        if self.open.as_ref().is_some_and(|(loader, _)| {
            loader.mode() != mode || loader.view().map(Arc::as_ptr) != view.as_ref().map(Arc::as_ptr)
        }) {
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
        let start = || {
            let loader = Loader::new(shared.clone(), &self.played.rows, mode).for_batches(memory_to_spare);
            (loader.placed(view.map(|view| Placing::new(view, None))), 0)
        };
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
            let entries = TableState::new(Arc::new(table.entries_of(index)), Vec::new());
            let mut draft = IndexDraft::new(Arc::new(entries), true, &self.played.cancel);
            draft.follow(shared, index, &Difference::between(shared, &source.without_rows(), &source)?)?;
            draft.check_unique(shared, &table, index, true)?;
            built = Some(BuiltIndex { source, entries: draft.state });
        }
        // A wide table may be given a default for every column, and must not be held once for each.
        if is_plain && self.actions.pop_if(|last| matches!(last, Action::Define { is_plain: true, .. })).is_some() {
            self.played.count -= 1;
        }
        self.actions.push(Action::Define { table, is_plain, built });
        self.view(shared).map(drop)
    }

    /// With `scanned_at`, the commit that the table is seen at, the feed starts with the rows that are there.
    pub fn add_feed(&mut self, shared: &Arc<Shared>, feed: Arc<Topic>, scanned_at: Option<u64>) -> Result<()> {
        let source = self.view(shared)?.rows;
        let scan = |commit| Recorder::new(shared, &self.played.cancel, commit).scan(&source, &feed);
        let scan = scanned_at.map(scan).transpose()?.map(|records| InitialScan { source, records });
        self.actions.push(Action::AddFeed(feed, scan));
        Ok(())
    }

    pub fn drop_feed(&mut self, feed: TopicId) -> Result<()> {
        self.close_loader().map(|()| self.actions.push(Action::DropFeed(feed)))
    }

    pub fn view(&mut self, shared: &Arc<Shared>) -> Result<Indexed> {
        self.close_loader()?;
        self.played.play(shared, &self.actions).inspect_err(|error| self.failure = Some(error.clone()))?;
        let Played { rows, indexes, feeds, .. } = &self.played;
        let indexes = indexes.iter().map(|index| index.state.clone()).collect();
        Ok(Indexed { rows: rows.clone(), indexes, feeds: feeds.clone() })
    }

    pub fn check(&mut self, shared: &Arc<Shared>) -> Result<()> {
        self.view(shared)?;
        self.played.check_unique(shared).inspect_err(|error| self.failure = Some(error.clone()))
    }

    /// Whether its work for indexes and changefeeds is worth doing before the table's rows are locked.
    pub fn can_prepare(&self) -> bool {
        let only_writes = self.actions.iter().all(|action| action.step().is_some());
        self.played.is_followed() && only_writes && self.changes_segments()
    }

    /// Does that work. The segments of the table and of its indexes must stay as they are until the commit.
    pub fn prepare(&mut self, shared: &Arc<Shared>, latest: Indexed) -> Result<()> {
        if !latest.is(&self.base) {
            self.played = Played::new(&latest, &self.played.cancel);
            self.base = latest;
        }
        self.is_prepared = true;
        self.check(shared)?;
        // A virtual timestamp has to come after those of the commits that are yet to get in first.
        if !self.base.feeds.iter().flat_map(|topic| &topic.feed).any(|feed| feed.virtual_timestamps) {
            self.records = Some(self.played.records(shared, &self.actions, 0)?);
        }
        Ok(())
    }

    /// Plays prepared writes on `latest`, whose rows differ from the base only by small writes. So the two results
    /// differ only in the keys of those, and the indexes need follow no others. The records hold unless
    /// both wrote one key.
    fn catch_up(&mut self, shared: &Arc<Shared>, latest: &Indexed) -> Result<()> {
        let mut played = Played::new(&Indexed { indexes: Vec::new(), ..latest.clone() }, &self.played.cancel);
        played.play(shared, &self.actions)?;
        played.indexes = std::mem::take(&mut self.played.indexes);
        let (keys, table) = (latest.rows.written_since(&self.base.rows), &latest.rows.table);
        for (draft, index, base, now) in izip!(&mut played.indexes, &table.indexes, &self.base.indexes, &latest.indexes)
        {
            draft.rebase(base, now);
            draft.follow_keys(shared, index, [&self.played.rows, &played.rows], &keys)?;
        }
        for step in self.actions.iter().filter_map(Action::step).filter(|_| !latest.feeds.is_empty()) {
            if step.writes_any(&shared.reader, table, &keys)? {
                self.records = None;
            }
        }
        self.played = played;
        Ok(())
    }

    /// The changes to make on `latest`, or to nothing for a new table, in a commit after `last_commit`.
    /// `written` gains the keys that they may touch.
    pub fn into_changes(
        mut self,
        shared: &Arc<Shared>,
        latest: Option<Indexed>,
        last_commit: u64,
        written: &mut Vec<(TableId, KeySet)>,
    ) -> Result<Vec<Change>> {
        match latest.filter(|latest| !latest.is(&self.base)) {
            Some(latest) if self.is_prepared => self.catch_up(shared, &latest)?,
            Some(latest) => self.played = Played::new(&latest, &self.played.cancel),
            None => {}
        }
        let mut played = self.played;
        let id = played.rows.table.id;
        played.play(shared, &self.actions[..self.actions.len().saturating_sub(1)])?;
        match self.actions.get(played.count) {
            // Nothing will look at the result, so the edits need not be applied here.
            Some(Action::Write(last)) if !played.is_followed() => {
                let edits = last.edits(shared, &played.rows, &played.cancel)?;
                played.changes.extend(edits.into_iter().map(|edit| Change::Edit(id, edit)));
            }
            _ => played.play(shared, &self.actions)?,
        }
        played.check_unique(shared)?;
        let records = self.records.map_or_else(|| played.records(shared, &self.actions, last_commit + 1), Ok)?;

        let mut keys = KeySet::default();
        self.actions.iter().filter_map(Action::step).for_each(|step| step.note_written(&mut keys));
        for change in played.changes.iter().filter(|_| played.rows.is_physical()) {
            match change {
                Change::Edit(_, Edit::Shelve(added)) => {
                    keys.add_keys(added.iter().map(|((view, _), _)| view_mark(*view)))
                }
                Change::Edit(_, Edit::ForgetRange(range)) => keys.add_ranges([range.clone()]),
                _ => {}
            }
        }
        written.push((id, keys));
        let mut changes = if self.is_new { self.base.rows.to_changes() } else { Vec::new() };
        changes.extend(played.changes.into_iter().chain(records));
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
