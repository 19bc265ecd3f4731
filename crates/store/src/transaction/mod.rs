//! Serializable transactions: a snapshot, private writes, and validation at commit.
//!
//! Writes are kept as steps. A read first plays the steps on the snapshot, so a transaction sees
//! its own writes; the commit plays them on the latest state, so omitted columns are filled from
//! there. A commit is refused if anything that the transaction read has changed since.

mod catalog;
mod reads;
mod writes;

pub use reads::Found;

use crate::accounts::{AccountReads, Accounts, Pass};
use crate::cancel::Cancel;
use crate::catalog::{Table, TableId};
use crate::commit::Durability;
use crate::draft::Draft;
use crate::history::KeySet;
use crate::maps::differences;
use crate::paths::{PathReads, Paths};
use crate::played::Indexed;
use crate::state::{Change, State, TableState};
use crate::store::Shared;
use crate::topics::{TopicDraft, TopicEdit};
use crate::views::Views;
use itertools::Itertools;
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use weir_types::{Result, bail};

/// Dropping a transaction rolls it back. One that only reads never aborts.
pub struct Transaction {
    pub(crate) shared: Arc<Shared>,
    pub(crate) snapshot: Arc<State>,
    pub(crate) paths: Paths,
    pub(crate) topics: TopicDraft,
    pub(crate) views: Views,
    pub(crate) accounts: Arc<Accounts>,
    pub(crate) account_reads: AccountReads,
    pub(crate) pass: Pass,
    pub(crate) cancel: Cancel,
    pub(crate) path_reads: Mutex<PathReads>,
    dropped: Vec<Arc<TableState>>,
    pub(crate) drafts: BTreeMap<TableId, Draft>,
    pub(crate) reads: BTreeMap<TableId, KeySet>,
}

impl Transaction {
    pub(crate) fn new(shared: Arc<Shared>, pass: Pass) -> Self {
        let snapshot = shared.latest();
        Self::on(shared, pass, snapshot)
    }

    pub(crate) fn on(shared: Arc<Shared>, pass: Pass, snapshot: Arc<State>) -> Self {
        let (paths, topics) = (snapshot.paths.clone(), TopicDraft::new(snapshot.topics.clone()));
        let (cancel, path_reads, dropped, drafts, reads) = Default::default();
        Self {
            shared,
            views: snapshot.views.clone(),
            accounts: snapshot.accounts.clone(),
            account_reads: AccountReads::default(),
            pass,
            snapshot,
            paths,
            topics,
            cancel,
            path_reads,
            dropped,
            drafts,
            reads,
        }
    }

    /// Long work calls this often, and stops with its error: building an index, an initial scan, and a large commit.
    pub fn set_cancel_check(&mut self, check: impl Fn() -> Result<()> + Send + Sync + 'static) {
        self.cancel = Cancel(Some(Arc::new(check)));
        self.drafts.values_mut().for_each(|draft| draft.set_cancel(&self.cancel));
    }

    /// Lets a reader wait until all that it has read so far is durable. Send no result before that.
    pub fn durability(&self) -> Durability {
        let touched = self.reads.keys().chain(self.drafts.keys()).filter_map(|id| self.snapshot.tables.get(id));
        let State { commit, catalog_commit, .. } = *self.snapshot;
        let least = if self.topics.has_read.load(Ordering::Relaxed) { commit } else { catalog_commit };
        let commit = touched.map(|state| state.written_at).fold(least, u64::max);
        Durability::new(self.shared.clone(), commit)
    }

    /// Validates and applies the writes, which later transactions see at once.
    /// The commit may be acknowledged only after [`Durability::wait`].
    pub fn commit(mut self) -> Result<Durability> {
        let read = self.durability();
        self.drafts.values_mut().try_for_each(Draft::close_loader)?;
        self.drafts.retain(|_, draft| !draft.is_empty());
        let views = differences(&self.snapshot.views, &self.views, Arc::ptr_eq)
            .map(|(&id, _, view)| Change::View(id, view.cloned()));
        // Permissions come after links, since removing a link takes those of its path.
        let (paths, accounts) = (&self.snapshot.paths, &self.snapshot.accounts);
        let links = views.chain(paths.changes_to(&self.paths)).chain(accounts.changes_to(&self.accounts)).collect_vec();
        if self.drafts.is_empty() && links.is_empty() && self.topics.changes.is_empty() {
            return Ok(read);
        }
        let Self { shared, snapshot, topics, dropped, mut drafts, reads, path_reads, pass, account_reads, .. } = self;
        if drafts.values().any(Draft::adds_to_memtable) {
            shared.make_room()?;
        }
        if topics.has_appends() || drafts.keys().any(|&table| !topics.seen.feeds_of(table).is_empty()) {
            shared.make_room_for_messages()?;
        }

        // In order of table id, and segments before rows, so that no two commits wait for each other.
        let mut tables = drafts.values().map(|draft| (draft.base().clone(), draft.changes_segments())).collect_vec();
        tables.extend(dropped.iter().map(|state| (state.clone(), true)));
        tables.sort_by_key(|(state, _)| state.table.id);
        let reshaped = || tables.iter().filter(|(_, all)| *all).map(|(state, _)| state);
        let _segments = reshaped().map(|state| state.live.segments.lock()).collect_vec();

        // Those locks keep the lists of indexes as they are. Only a flush or a compaction can be holding an index.
        let latest = shared.latest();
        let indexed = reshaped().filter_map(|state| latest.tables.get(&state.table.id));
        let indexes = indexed.flat_map(|state| Indexed::of(&latest, state).indexes).collect_vec();
        let _entries = indexes.iter().map(|index| index.live.segments.lock()).collect_vec();

        let path_reads = path_reads.into_inner();
        let validate = |latest: &State| {
            if !Arc::ptr_eq(&snapshot.accounts, &latest.accounts) {
                pass.check(latest)?;
                account_reads.validate(&snapshot.accounts, &latest.accounts)?;
            }
            path_reads.validate(&snapshot, latest).and_then(|()| shared.committer.validate(&snapshot, latest, &reads))
        };
        // A stale read is the better explanation of a conflict, since a retry may cure it.
        let explain = |error| validate(&shared.latest()).err().unwrap_or(error);
        for draft in drafts.values_mut().filter(|draft| draft.can_prepare()) {
            draft.prepare(&shared, current_for(&shared.latest(), draft)?).map_err(explain)?;
        }

        let _rows = tables.iter().map(|(state, _)| state.live.rows.lock()).collect_vec();
        let latest = shared.latest();
        // Topics come first: a changefeed must exist before its records, and a transfer go before the table it reads.
        let (mut changes, mut written) = (topics.changes, Vec::new());
        for state in &dropped {
            let Indexed { rows, indexes, .. } = current(&latest, &state.table, |_| true)?;
            changes.extend(indexes.iter().chain([&rows]).map(|state| Change::DropTable(state.table.id)));
        }
        for draft in drafts.into_values() {
            let current = (!draft.is_new()).then(|| current_for(&latest, &draft)).transpose()?;
            changes.extend(draft.into_changes(&shared, current, latest.commit, &mut written).map_err(explain)?);
        }
        changes.extend(links);
        for change in &mut changes {
            if let Change::Topic(_, TopicEdit::Append(appended)) = change {
                appended.time = shared.now();
            }
        }
        shared.commit(changes, written, validate)
    }

    pub(crate) fn definition(&self, table: TableId) -> Result<Arc<Table>> {
        match self.views.get(&table) {
            Some(view) => Ok(view.table.clone()),
            None => Ok(self.state_of(table)?.table.clone()),
        }
    }

    pub(crate) fn state_of(&self, table: TableId) -> Result<&Arc<TableState>> {
        let state = self.drafts.get(&table).map(Draft::shape).or_else(|| self.snapshot.tables.get(&table));
        match state {
            Some(state) if !self.dropped.iter().any(|dropped| dropped.table.id == table) => Ok(state),
            _ => bail!(Scheme, "the table was dropped"),
        }
    }

    pub(crate) fn draft(&mut self, table: TableId) -> Result<&mut Draft> {
        let state = self.state_of(table)?.clone();
        Ok(self.drafts.entry(table).or_insert_with(|| Draft::new(Indexed::of(&self.snapshot, &state), &self.cancel)))
    }

    /// The table as this transaction sees it.
    pub(crate) fn current(&mut self, table: TableId) -> Result<Indexed> {
        match self.drafts.get_mut(&table) {
            Some(draft) => draft.view(&self.shared),
            None => Ok(Indexed::of(&self.snapshot, self.state_of(table)?)),
        }
    }
}

/// The latest version of a table that has kept its path.
fn current(latest: &State, table: &Table, is_unchanged: impl Fn(&Table) -> bool) -> Result<Indexed> {
    match latest.tables.get(&table.id) {
        Some(state) if state.table.path == table.path && is_unchanged(&state.table) => Ok(Indexed::of(latest, state)),
        Some(_) => bail!(Aborted, "table `{}` was altered while this transaction used it; retry", table.path),
        None => bail!(Aborted, "table `{}` was dropped while this transaction used it", table.path),
    }
}

fn current_for(latest: &State, draft: &Draft) -> Result<Indexed> {
    let base = &*draft.base().table;
    current(latest, base, |now| match draft.is_altered() {
        true => now == base,
        // A physical table only gains fields, and what was written has no need of them.
        false => std::ptr::eq(now, base) || draft.base().is_physical() || now.columns == base.columns,
    })
}
