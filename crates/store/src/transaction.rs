//! Serializable transactions: a snapshot, private writes, and validation at commit.
//!
//! Writes are kept as steps. A read first plays the steps on the snapshot, so a transaction sees
//! its own writes; the commit plays them on the latest state, so omitted columns are filled from
//! there. A commit is refused if anything that the transaction read has changed since.

use crate::access;
use crate::alter::Alteration;
use crate::cancel::Cancel;
use crate::catalog::{ColumnId, Table, TableId, TableSpec};
use crate::commit::Durability;
use crate::draft::Draft;
use crate::history::KeySet;
use crate::key::{Key, KeyRange, Keys};
use crate::loader::{Loader, WriteMode};
use crate::maps::differences;
use crate::merge::OrderedScan;
use crate::partitions::{self, TableStatistics};
use crate::paths::{Entry, Node, PathReads, Paths, View};
use crate::played::Indexed;
use crate::predicate;
use crate::projection::Projection;
use crate::reader::Reader;
use crate::scan::{self, Scan, ScanUnit, Selection};
use crate::sort::sort_unique;
use crate::state::{Change, State, TableState};
use crate::step::Step;
use crate::store::Shared;
use crate::threads::{joined, threads_for};
use crate::topics::{TopicDraft, TopicEdit};
use crate::views::{PartitionNames, Placing, Views};
use arrow::array::{ArrayRef, RecordBatch, UInt32Array, new_null_array};
use arrow::compute::take_record_batch;
use itertools::Itertools;
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::SystemTime;
use weir_types::{Result, bail, error};

/// Dropping a transaction rolls it back. One that only reads never aborts.
pub struct Transaction {
    pub(crate) shared: Arc<Shared>,
    pub(crate) snapshot: Arc<State>,
    pub(crate) paths: Paths,
    pub(crate) topics: TopicDraft,
    pub(crate) views: Views,
    pub(crate) cancel: Cancel,
    pub(crate) path_reads: Mutex<PathReads>,
    dropped: Vec<Arc<TableState>>,
    pub(crate) drafts: BTreeMap<TableId, Draft>,
    pub(crate) reads: BTreeMap<TableId, KeySet>,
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
        let (paths, topics) = (snapshot.paths.clone(), TopicDraft::new(snapshot.topics.clone()));
        let (cancel, path_reads, dropped, drafts, reads) = Default::default();
        Self {
            shared,
            views: snapshot.views.clone(),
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

    /// The answer is a read, whether or not there is such a table. So are those of [`Self::view`] and [`Self::list`].
    pub fn table(&self, path: &str) -> Option<Arc<Table>> {
        if let Node::Table(id) = self.node(path)? { self.definition(*id).ok() } else { None }
    }

    /// This is not a read.
    pub fn table_by_id(&self, table: TableId) -> Option<Arc<Table>> {
        self.definition(table).ok()
    }

    pub fn view(&self, path: &str) -> Option<Arc<View>> {
        if let Node::View(view) = self.node(path)? { Some(view.clone()) } else { None }
    }

    /// Every table, in order of path. This is not a read.
    pub fn tables(&self) -> Vec<Arc<Table>> {
        let table = |node: &Node| if let Node::Table(id) = node { self.definition(*id).ok() } else { None };
        self.paths.0.values().filter_map(table).collect()
    }

    /// The children of a directory by name, or `None` if there is no such directory. The root is `""`.
    pub fn list(&self, directory: &str) -> Option<Vec<Entry>> {
        self.path_reads.lock().listed.insert(directory.into());
        let entry = |(name, node): (&str, &Node)| match node {
            Node::Directory => Some(Entry::Directory(name.into())),
            Node::Table(id) => self.definition(*id).ok().map(Entry::Table),
            Node::View(view) => Some(Entry::View(view.clone())),
            Node::Topic(id) => self.topic_by_id(*id).map(Entry::Topic),
            Node::Transfer(id) => self.transfer_by_id(*id).map(Entry::Transfer),
        };
        self.paths.is_directory(directory).then(|| self.paths.children(directory).filter_map(entry).collect())
    }

    /// Changes with every commit that changes a path or a definition. `None` once this transaction has done so.
    pub fn catalog_version(&self) -> Option<u64> {
        let changed = !self.paths.0.ptr_eq(&self.snapshot.paths.0)
            || !self.views.ptr_eq(&self.snapshot.views)
            || self.drafts.values().any(Draft::is_altered)
            || self.topics.changes.iter().any(Change::changes_catalog);
        (!changed).then_some(self.snapshot.catalog_commit)
    }

    pub fn create_table(&mut self, spec: &TableSpec) -> Result<Arc<Table>> {
        let table = Arc::new(Table::define(TableId(self.shared.new_id()), spec)?);
        let splits = partitions::initial_splits(&table, &spec.partitions)?;
        let paths = self.paths.clone();
        self.paths.insert(&table.path, Node::Table(table.id))?;
        self.drafts.insert(table.id, Draft::of_new_table(TableState::new(table.clone(), splits), &self.cancel));
        let altered =
            spec.alterations.iter().try_fold(table.clone(), |table, alteration| self.alter_table(table.id, alteration));
        altered.inspect_err(|_| {
            self.paths = paths;
            self.drafts.remove(&table.id);
        })
    }

    /// Gives the new definition. No alteration rewrites rows. An index is built here, while others go on
    /// writing; they wait only for the commit, which catches up with them.
    pub fn alter_table(&mut self, table: TableId, alteration: &Alteration) -> Result<Arc<Table>> {
        let (old, shared) = (self.definition(table)?, self.shared.clone());
        if let Some(view) = self.view_table(table) {
            return self.alter_view(&view, alteration);
        } else if self.is_physical(table) && !matches!(alteration, Alteration::Rename(_)) {
            bail!(Unsupported, "`{}` is a physical table, which does not support {}", old.path, alteration.kind());
        }
        let altered = Arc::new(old.altered(alteration, || TableId(shared.new_id()))?);
        let paths = if let Alteration::Rename(path) = alteration {
            self.paths.renamed(&old, path)?
        } else {
            self.paths.clone()
        };
        self.draft(table)?.define(&shared, altered.clone(), alteration.is_plain())?;
        self.paths = paths;
        Arc::make_mut(&mut self.topics.seen).follow(&altered);
        Ok(altered)
    }

    pub fn drop_table(&mut self, table: TableId) -> Result<()> {
        let path = &self.definition(table)?.path;
        if let Some(view) = self.view_table(table) {
            return self.drop_view_table(&view);
        } else if let Some(view) = self.views_of(table).unwrap_or_default().first() {
            bail!(Scheme, "`{path}` holds the rows of view tables, such as `{}`; drop those first", view.table.path);
        }
        self.drop_changefeeds(table)?;
        self.unlink(path)?;
        self.drafts.remove(&table);
        self.dropped.extend(self.snapshot.tables.get(&table).cloned());
        Ok(())
    }

    pub fn create_view(&mut self, path: &str, text: &str) -> Result<()> {
        let view =
            View { path: path.into(), text: text.into(), created: SystemTime::now().max(SystemTime::UNIX_EPOCH) };
        self.paths.insert(path, Node::View(Arc::new(view)))
    }

    pub fn drop_view(&mut self, path: &str) -> Result<()> {
        self.view(path).ok_or_else(|| error!(Scheme, "view `{path}` does not exist"))?;
        self.unlink(path)
    }

    /// Creates its parents too. Whether it was missing.
    pub fn create_directory(&mut self, path: &str) -> Result<bool> {
        if path.is_empty() || self.node(path) == Some(&Node::Directory) {
            return Ok(false);
        }
        self.paths.insert(path, Node::Directory).map(|()| true)
    }

    /// It must be empty.
    pub fn remove_directory(&mut self, path: &str) -> Result<()> {
        match self.node(path) {
            Some(Node::Directory) => self.unlink(path),
            Some(_) => bail!(Scheme, "`{path}` is not a directory"),
            None if path.is_empty() => bail!(Scheme, "the database itself cannot be removed"),
            None => bail!(Scheme, "directory `{path}` does not exist"),
        }
    }

    /// Exact row counts and approximate sizes, for the table and each partition.
    pub fn statistics(&mut self, table: TableId) -> Result<TableStatistics> {
        if let Some(view) = self.view_table(table) {
            return self.view_statistics(&view);
        }
        let state = self.current(table)?.rows;
        self.reads.entry(table).or_default().add_ranges([KeyRange::all()]);
        partitions::statistics(&self.shared.reader, &state)
    }

    /// The last value that each Serial column had issued, as of the snapshot.
    pub fn serials(&self, table: TableId) -> Result<Vec<(ColumnId, i64)>> {
        if self.views.contains_key(&table) || self.is_physical(table) {
            return Ok(Vec::new());
        }
        Ok(self.state_of(table)?.serials.clone().into_iter().collect())
    }

    /// Makes a Serial column of a table that this transaction creates count on from at least `last`.
    pub fn restore_serial(&mut self, table: TableId, column: ColumnId, last: i64) -> Result<()> {
        let state = self.state_of(table)?;
        let range = state.table.column(column).filter(|column| column.is_serial()).and_then(|column| column.ty.range());
        if !range.is_some_and(|range| range.contains(&last.into())) {
            bail!(BadRequest, "`{}` has no such Serial column that can hold {last}", state.table.path);
        }
        state.raise_serial(column, last);
        Ok(())
    }

    /// Roughly the rows in the snapshot, for planning. It costs no I/O and is not a read.
    pub fn estimated_rows(&self, table: TableId) -> Result<u64> {
        if let Some(view) = self.views.get(&table) {
            let physical = self.state_of(view.physical)?;
            return Ok(PartitionNames::of(physical, table, &[]).estimated_rows(physical));
        }
        let state = self.state_of(table)?;
        Ok(state.segments.live_rows() + state.memtable.len() as u64)
    }

    /// Reads rows by whole keys. `keys` has one array for each key column, all of one length.
    pub fn get(&mut self, table: TableId, columns: &[ColumnId], keys: &[ArrayRef]) -> Result<Found> {
        if let Some(view) = self.view_table(table) {
            return self.get_in_view(&view, columns, keys);
        }
        let state = self.current(table)?.rows;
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
    /// Later writes do not show in them. In the order given they keep a keyless table's order of insertion.
    /// An index is used if the predicates make that quicker.
    pub fn scan(&mut self, table: TableId, scan: &Scan) -> Result<Vec<ScanUnit>> {
        self.scan_naming_index(table, scan).map(|(units, _)| units)
    }

    /// As [`Self::scan`], and says which index it went through.
    pub fn scan_naming_index(&mut self, table: TableId, scan: &Scan) -> Result<(Vec<ScanUnit>, Option<String>)> {
        let (selection, projection, index) = self.plan(table, scan, true)?;
        Ok((units_of(&self.shared.reader, selection, projection, scan)?, index))
    }

    /// As [`Self::scan`] for each, with their substring indexes probed on every core.
    pub fn scan_each(&mut self, scans: &[(TableId, Scan)]) -> Result<Vec<Vec<ScanUnit>>> {
        /// Fewer scans than this are planned sooner than a thread starts.
        const SCANS_PER_THREAD: usize = 8;
        let plan = |(table, scan): &'_ (TableId, Scan)| self.plan(*table, scan, true);
        let (plans, reader) = (scans.iter().map(plan).collect::<Result<Vec<_>>>()?, &self.shared.reader);
        let left = Mutex::new(plans.into_iter().zip(scans).enumerate());
        let work = || {
            let taken = std::iter::from_fn(|| left.lock().next());
            let units = taken.map(|(at, ((selection, projection, _), (_, scan)))| {
                (at, units_of(reader, selection, projection, scan))
            });
            units.collect::<Vec<_>>()
        };
        let mut planned = std::thread::scope(|scope| {
            let others: Vec<_> = (1..threads_for(scans.len() / SCANS_PER_THREAD)).map(|_| scope.spawn(work)).collect();
            work().into_iter().chain(others.into_iter().flat_map(joined)).collect::<Vec<_>>()
        });
        planned.sort_by_key(|(at, _)| *at);
        planned.into_iter().map(|(_, units)| units).collect()
    }

    /// Scans in ascending key order, NULL first.
    pub fn scan_ordered(&mut self, table: TableId, scan: &Scan) -> Result<OrderedScan> {
        let (selection, projection, _) = self.plan(table, scan, false)?;
        OrderedScan::projected(&self.shared.reader, selection, projection, self.shared.options.merge_bytes)
    }

    /// Writes a batch whose columns are `columns`. Later rows win over earlier ones with the same key.
    ///
    /// Rows for a keyless table are appended, unless `columns` includes [`ColumnId::ROW_NUMBER`].
    /// A failure that depends on other rows, such as a conflict of [`WriteMode::Insert`], is reported by
    /// [`Self::check_writes`], the next read of the table or the commit, whichever comes first.
    pub fn write(&mut self, table: TableId, mode: WriteMode, columns: &[ColumnId], batch: &RecordBatch) -> Result<()> {
        if let Some(view) = self.view_table(table) {
            return self.write_in_view(view, mode, columns, batch);
        }
        let shared = self.shared.clone();
        self.draft(table)?.write(&shared, None, mode, columns, batch)
    }

    /// As [`Self::write`], and gives the columns `wanted` of the rows as they are now, or were before a deletion.
    pub fn write_returning(
        &mut self,
        table: TableId,
        mode: WriteMode,
        columns: &[ColumnId],
        batch: &RecordBatch,
        wanted: &[ColumnId],
    ) -> Result<RecordBatch> {
        let (shared, definition) = (self.shared.clone(), self.definition(table)?);
        let loader = match self.view_table(table) {
            Some(view) if mode.changes_rows() && columns.contains(&ColumnId::ROW_NUMBER) => {
                return self.rewrite_in_view(&view, mode, columns, batch, wanted);
            }
            Some(_) => Loader::new(shared, &TableState::new(definition.clone(), Vec::new()), mode),
            None => Loader::new(shared, self.state_of(table)?, mode),
        };
        let mut rows = loader.accept(columns, batch, Vec::new())?;
        // A partial write draws its own defaults, and the rows are read back.
        if !(mode.keeps_omitted() && definition.key.iter().all(|id| rows.ids.contains(id))) {
            rows = loader.with_defaults(rows)?;
        }
        let pick = |ids: &[ColumnId]| {
            let array = |(id, data_type)| match rows.ids.binary_search(&id) {
                Ok(at) => rows.arrays[at].clone(),
                Err(_) => new_null_array(&data_type, rows.rows()),
            };
            scan::batch(definition.schema(ids)?, definition.typed(ids)?.into_iter().map(array).collect(), rows.rows())
        };
        // Of rows with one key, the last stands for them all. Appended rows have no key yet.
        let keys = pick(&definition.key)?;
        let sorted =
            definition.key.iter().all(|id| rows.ids.contains(id)).then(|| sort_unique(&Keys::encode(keys.columns())));
        let distinct =
            sorted.filter(|sorted| sorted.repeated.is_some()).and_then(|sorted| sorted.order).map(UInt32Array::from);
        let once =
            |batch: RecordBatch| distinct.as_ref().map_or(Ok(batch.clone()), |rows| take_record_batch(&batch, rows));
        if mode == WriteMode::Delete {
            let deleted = self.get(table, wanted, once(keys)?.columns())?.rows;
            return self.write(table, mode, columns, batch).map(|()| deleted);
        }
        let given = loader.given(&rows);
        let written = given.as_ref().unwrap_or(&rows.ids);
        self.write(table, mode, written, &pick(written)?)?;
        match &given {
            Some(given) if wanted.iter().any(|id| !given.contains(id)) => {
                Ok(self.get(table, wanted, once(keys)?.columns())?.rows)
            }
            _ => Ok(once(pick(wanted)?)?),
        }
    }

    /// Reports now what [`Self::write`] would leave until later. After an error the transaction cannot commit.
    /// Unique indexes are checked only here and at commit, so a write of many batches may pass values from row to row.
    pub fn check_writes(&mut self) -> Result<()> {
        self.drafts.values_mut().try_for_each(|draft| draft.check(&self.shared))
    }

    /// Deletes whatever is in the range at commit, without reading it. [`KeyRange::all`] empties the table.
    pub fn delete_range(&mut self, table: TableId, range: KeyRange) -> Result<()> {
        match self.view_table(table) {
            Some(view) => {
                self.draft(view.physical)?.push(Ok(vec![Step::ClearView { view: table, range, is_dropped: false }]))
            }
            None => self.draft(table)?.push(Ok(vec![Step::DeleteRange(range)])),
        }
    }

    /// Starts a bulk write that many threads can feed. It takes effect where [`Self::finish_load`] is called.
    ///
    /// An import is `loader(table, Upsert)`, `stage` on every core, `delete_range(table, all)` if it
    /// overwrites, `finish_load` and `commit`. It reads nothing, so no data conflict can abort it, unless
    /// another writer gives a row one of the Serial keys that it drew.
    pub fn loader(&self, table: TableId, mode: WriteMode) -> Result<Loader> {
        let view = self.view_table(table);
        let state = self.state_of(view.as_ref().map_or(table, |view| view.physical))?;
        let loader = Loader::new(self.shared.clone(), state, mode).avoiding_taken_keys();
        Ok(loader.placed(view.map(|view| Placing::new(view, None))))
    }

    /// Adds a loader's rows to this transaction, which need not be the one that started it.
    pub fn finish_load(&mut self, loader: Loader) -> Result<()> {
        let id = loader.table().id;
        if self.definition(id)?.columns != loader.table().columns && !self.is_physical(id) {
            bail!(Aborted, "table `{}` was altered during the import; run it again", loader.table().path);
        }
        let draft = self.draft(self.view_table(id).map_or(id, |view| view.physical))?;
        draft.close_loader()?;
        draft.push(loader.finish(draft.shape()))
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
        let links = views.chain(self.snapshot.paths.changes_to(&self.paths)).collect_vec();
        if self.drafts.is_empty() && links.is_empty() && self.topics.changes.is_empty() {
            return Ok(read);
        }
        let Self { shared, snapshot, topics, dropped, mut drafts, reads, path_reads, .. } = self;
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

    pub(crate) fn node(&self, path: &str) -> Option<&Node> {
        self.path_reads.lock().paths.insert(path.into());
        self.paths.0.get(path)
    }

    pub(crate) fn unlink(&mut self, path: &str) -> Result<()> {
        self.node(path);
        self.paths.remove(path)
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

    /// The rows to read, what to give of them, and the index that found them.
    fn plan(
        &mut self,
        table: TableId,
        scan: &Scan,
        any_order: bool,
    ) -> Result<(Selection, Projection, Option<String>)> {
        if let Some(view) = self.view_table(table) {
            return self.select_in_view(&view, scan).map(|(selection, projection)| (selection, projection, None));
        }
        let (selection, index) = self.select(table, scan, any_order)?;
        let projection = Projection::new(&selection.table, scan)?;
        Ok((selection, projection, index))
    }

    /// With `any_order`, the selection may be of an index's entries.
    fn select(&mut self, table: TableId, scan: &Scan, any_order: bool) -> Result<(Selection, Option<String>)> {
        let Indexed { rows: state, indexes, .. } = self.current(table)?;
        scan.predicates.iter().try_for_each(|predicate| predicate.check(&state.table))?;
        if let (None, Some(keys)) = (&scan.index, predicate::listed_keys(&state.table, &scan.predicates)) {
            return Ok((self.rows_with(&state, [Ok(keys)], scan)?, None));
        }
        let (reader, ranges) = (&self.shared.reader.clone(), scan.key_ranges(&state.table));
        let Some(entries) = access::choose(reader, &state, &indexes, scan, &ranges)? else {
            self.reads.entry(table).or_default().add_ranges(ranges.iter().cloned());
            let selection = Selection::new(reader, &state, &ranges, &scan.predicates)?;
            self.shared.note_scan(&state, &selection);
            return Ok((selection, None));
        };
        let name = Some(entries.selection.table.name().to_owned());
        match self.snapshot.tables.get(&entries.selection.table.id) {
            Some(index) => {
                self.reads.entry(index.table.id).or_default().add_ranges(entries.ranges);
                self.shared.note_scan(index, &entries.selection);
                self.shared.note_lookups(index, &[]);
            }
            // No commit writes to an index that only this transaction has.
            None => self.reads.entry(table).or_default().add_ranges(ranges),
        }
        if entries.cover && any_order {
            return Ok((entries.selection, name));
        }
        Ok((self.rows_with(&state, access::keys_of(reader, &state, entries.selection)?, scan)?, name))
    }

    fn rows_with(
        &mut self,
        state: &TableState,
        keys: impl IntoIterator<Item = Result<Vec<Key>>>,
        scan: &Scan,
    ) -> Result<Selection> {
        let read = self.reads.entry(state.table.id).or_default();
        access::rows_with(&self.shared.reader, state, keys, &scan.range, |keys| {
            self.shared.note_lookups(state, &keys);
            read.add_keys(keys);
        })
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

fn units_of(reader: &Reader, selection: Selection, projection: Projection, scan: &Scan) -> Result<Vec<ScanUnit>> {
    let in_order = selection.table.is_keyless() && !scan.columns.is_empty();
    selection.projected(reader, projection, in_order)
}
