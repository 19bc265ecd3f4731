//! Serializable transactions: a snapshot, private writes, and validation at commit.
//!
//! Writes are kept as steps. A read first plays the steps on the snapshot, so a transaction sees
//! its own writes; the commit plays them on the latest state, so omitted columns are filled from
//! there. A commit is refused if anything that the transaction read has changed since.

use crate::catalog::{ColumnId, Entry, Paths, Table, TableId, TableSpec};
use crate::commit::Durability;
use crate::history::KeySet;
use crate::key::{Key, KeyRange, Keys};
use crate::loader::{Loader, WriteMode};
use crate::merge::OrderedScan;
use crate::partitions::{self, TableStatistics};
use crate::scan::{self, Scan, ScanUnit, Selection};
use crate::state::{Change, State, TableState};
use crate::step::{Draft, Step};
use crate::store::Shared;
use arrow::array::{ArrayRef, RecordBatch};
use itertools::Itertools;
use std::collections::BTreeMap;
use std::sync::Arc;
use weir_types::{Result, bail, error};

/// Dropping a transaction rolls it back. One that only reads never aborts.
pub struct Transaction {
    shared: Arc<Shared>,
    snapshot: Arc<State>,
    paths: Paths,
    dropped: Vec<Arc<TableState>>,
    drafts: BTreeMap<TableId, Draft>,
    reads: BTreeMap<TableId, KeySet>,
}

/// The rows that [`Transaction::get`] found, in the order of the keys asked for.
#[derive(Debug, Clone)]
pub struct Found {
    pub rows: RecordBatch,
    /// For each row, the index of its key among those asked for.
    pub key_indices: Vec<u32>,
}

impl Transaction {
    pub(crate) fn new(shared: Arc<Shared>) -> Self {
        let snapshot = shared.latest();
        let paths = snapshot.paths.clone();
        Self { shared, snapshot, paths, dropped: Vec::new(), drafts: BTreeMap::new(), reads: BTreeMap::new() }
    }

    pub fn table(&self, path: &str) -> Option<Arc<Table>> {
        self.paths.0.get(path).cloned()
    }

    /// Every table, in order of path.
    pub fn tables(&self) -> Vec<Arc<Table>> {
        self.paths.0.values().cloned().collect()
    }

    /// The children of a directory, or `None` if there is no such directory. The root is `""`.
    pub fn list(&self, directory: &str) -> Option<Vec<Entry>> {
        self.paths.list(directory)
    }

    /// Changes with every commit that creates or drops a table. `None` once this transaction has done so.
    pub fn catalog_version(&self) -> Option<u64> {
        let changed = !self.dropped.is_empty() || self.drafts.values().any(Draft::is_new);
        (!changed).then_some(self.snapshot.catalog_commit)
    }

    pub fn create_table(&mut self, spec: &TableSpec) -> Result<Arc<Table>> {
        let table = Arc::new(Table::define(TableId(self.shared.new_id()), spec)?);
        let splits = partitions::initial_splits(&table, &spec.partitions)?;
        self.paths.insert(table.clone())?;
        self.drafts.insert(table.id, Draft::of_new_table(TableState::new(table.clone(), splits)));
        Ok(table)
    }

    pub fn drop_table(&mut self, table: TableId) -> Result<()> {
        let path = self.state_of(table)?.table.path.clone();
        self.paths.0.remove(&path);
        self.drafts.remove(&table);
        self.dropped.extend(self.snapshot.tables.get(&table).cloned());
        Ok(())
    }

    /// Exact row counts and approximate sizes, for the table and each partition.
    pub fn statistics(&mut self, table: TableId) -> Result<TableStatistics> {
        let state = self.view(table)?;
        self.reads.entry(table).or_default().add_ranges([KeyRange::all()]);
        partitions::statistics(&self.shared.reader, &state)
    }

    /// Roughly the rows in the snapshot, for planning. It costs no I/O and is not a read.
    pub fn estimated_rows(&self, table: TableId) -> Result<u64> {
        let state = self.state_of(table)?;
        Ok(state.segments.live_rows() + state.memtable.len() as u64)
    }

    /// Reads rows by whole keys. `keys` has one array for each key column, all of one length.
    pub fn get(&mut self, table: TableId, columns: &[ColumnId], keys: &[ArrayRef]) -> Result<Found> {
        let state = self.view(table)?;
        state.table.check_types(&state.table.key, keys)?;
        let keys: Vec<Key> = Keys::encode(keys).to_vec();
        let places = state.find(&self.shared.reader, &keys)?;
        self.shared.note_lookups(&state, &keys);
        self.reads.entry(table).or_default().add_keys(keys);
        let key_indices = places.iter().positions(Option::is_some).map(|index| index as u32).collect_vec();
        let places = places.into_iter().filter(Option::is_some).collect_vec();
        let arrays = self.shared.reader.gather(&places, &state.table.typed(columns)?)?;
        Ok(Found { rows: scan::batch(state.table.schema(columns)?, arrays, places.len())?, key_indices })
    }

    /// Plans a scan as units that can run in any order, on any thread, after this transaction has ended.
    /// Later writes do not show in them. In the order given they keep a keyless table's order of insertion,
    /// as long as no row was updated.
    pub fn scan(&mut self, table: TableId, scan: &Scan) -> Result<Vec<ScanUnit>> {
        self.select(table, scan)?.into_units(&self.shared.reader, &scan.columns)
    }

    /// Scans in ascending key order, NULL first.
    pub fn scan_ordered(&mut self, table: TableId, scan: &Scan) -> Result<OrderedScan> {
        let selection = self.select(table, scan)?;
        OrderedScan::new(&self.shared.reader, selection, &scan.columns, self.shared.options.merge_bytes)
    }

    /// Writes a batch whose columns are `columns`. Later rows win over earlier ones with the same key.
    ///
    /// Rows for a keyless table are appended, unless `columns` includes [`ColumnId::ROW_NUMBER`].
    /// A failure that depends on other rows, such as a conflict of [`WriteMode::Insert`], is reported by
    /// [`Self::check_writes`], the next read of the table or the commit, whichever comes first.
    pub fn write(&mut self, table: TableId, mode: WriteMode, columns: &[ColumnId], batch: &RecordBatch) -> Result<()> {
        let shared = self.shared.clone();
        self.draft(table)?.write(&shared, mode, columns, batch)
    }

    /// Reports now what [`Self::write`] would leave until later. After an error the transaction cannot commit.
    pub fn check_writes(&mut self) -> Result<()> {
        self.drafts.values_mut().try_for_each(|draft| draft.view(&self.shared).map(drop))
    }

    /// Deletes whatever is in the range at commit, without reading it. [`KeyRange::all`] empties the table.
    pub fn delete_range(&mut self, table: TableId, range: KeyRange) -> Result<()> {
        self.draft(table)?.push(Ok(vec![Step::DeleteRange(range)]))
    }

    /// Starts a bulk write that many threads can feed. It takes effect where [`Self::finish_load`] is called.
    ///
    /// An import is `loader(table, Upsert)`, `stage` on every core, `delete_range(table, all)` if it
    /// overwrites, `finish_load` and `commit`. It reads nothing, so no data conflict can abort it.
    pub fn loader(&self, table: TableId, mode: WriteMode) -> Result<Loader> {
        Ok(Loader::new(self.shared.clone(), self.state_of(table)?, mode))
    }

    /// Adds a loader's rows to this transaction, which need not be the one that started it.
    pub fn finish_load(&mut self, loader: Loader) -> Result<()> {
        let draft = self.draft(loader.table().id)?;
        draft.push(loader.finish(draft.base()))
    }

    /// Lets a reader wait until all that it has read so far is durable. Send no result before that.
    pub fn durability(&self) -> Durability {
        let touched = self.reads.keys().chain(self.drafts.keys()).filter_map(|id| self.snapshot.tables.get(id));
        let commit = touched.map(|state| state.written_at).fold(self.snapshot.catalog_commit, u64::max);
        Durability::new(self.shared.clone(), commit)
    }

    /// Validates and applies the writes, which later transactions see at once.
    /// The commit may be acknowledged only after [`Durability::wait`].
    pub fn commit(mut self) -> Result<Durability> {
        let read = self.durability();
        self.drafts.values_mut().try_for_each(Draft::close_loader)?;
        self.drafts.retain(|_, draft| !draft.is_empty());
        if self.drafts.is_empty() && self.dropped.is_empty() {
            return Ok(read);
        }
        let Self { shared, snapshot, dropped, drafts, reads, .. } = self;
        if drafts.values().any(Draft::adds_to_memtable) {
            shared.make_room()?;
        }

        // In order of table id, and segments before rows, so that no two commits wait for each other.
        let mut tables = drafts.values().map(|draft| (draft.base().clone(), draft.changes_segments())).collect_vec();
        tables.extend(dropped.iter().map(|state| (state.clone(), true)));
        tables.sort_by_key(|(state, _)| state.table.id);
        let _segments =
            tables.iter().filter(|(_, all)| *all).map(|(state, _)| state.live.segments.lock()).collect_vec();
        let _rows = tables.iter().map(|(state, _)| state.live.rows.lock()).collect_vec();

        let validate = |latest: &State| shared.committer.validate(&snapshot, latest, &reads);
        let latest = shared.latest();
        let current = |table: &Table| {
            let gone = || error!(Aborted, "table `{}` was dropped while this transaction used it", table.path);
            latest.tables.get(&table.id).ok_or_else(gone)
        };
        let (mut changes, mut written) = (Vec::new(), Vec::new());
        for state in &dropped {
            changes.push(Change::DropTable(current(&state.table)?.table.id));
        }
        for (id, draft) in drafts {
            let base = if draft.is_new() { draft.base().clone() } else { current(&draft.base().table)?.clone() };
            written.push((id, draft.written()));
            // A stale read is the better explanation of a conflict, since a retry may cure it.
            let planned = draft.into_changes(&shared, base);
            changes.extend(planned.or_else(|error| validate(&shared.latest()).and(Err(error)))?);
        }
        shared.commit(changes, written, validate)
    }

    fn state_of(&self, table: TableId) -> Result<&Arc<TableState>> {
        let state = self.drafts.get(&table).map(Draft::base).or_else(|| self.snapshot.tables.get(&table));
        match state {
            Some(state) if !self.dropped.iter().any(|dropped| dropped.table.id == table) => Ok(state),
            _ => bail!(Scheme, "the table was dropped"),
        }
    }

    fn draft(&mut self, table: TableId) -> Result<&mut Draft> {
        let state = self.state_of(table)?.clone();
        Ok(self.drafts.entry(table).or_insert_with(|| Draft::new(state)))
    }

    /// The table as this transaction sees it.
    fn view(&mut self, table: TableId) -> Result<Arc<TableState>> {
        match self.drafts.get_mut(&table) {
            Some(draft) => draft.view(&self.shared),
            None => self.state_of(table).cloned(),
        }
    }

    fn select(&mut self, table: TableId, scan: &Scan) -> Result<Selection> {
        let state = self.view(table)?;
        let ranges = scan.key_ranges(&state.table)?;
        self.reads.entry(table).or_default().add_ranges(ranges.iter().cloned());
        let selection = Selection::new(&self.shared.reader, &state, &ranges, &scan.predicates)?;
        self.shared.note_scan(&state, &selection);
        Ok(selection)
    }
}
