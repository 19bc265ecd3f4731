//! The whole database at one commit, and the changes that lead from one state to the next.
//!
//! A state is immutable and cheap to copy. Applying a change reads no file, and recovery applies
//! the logged changes with the very code that applied them first.

use crate::accounts::{Accounts, Acl, Role, RoleId};
use crate::catalog::{ColumnId, SEARCH_INDEX, Table, TableId};
use crate::defaults::Serials;
use crate::key::{Key, KeyRange};
use crate::partitions::Load;
use crate::paths::{Node, Paths};
use crate::row::{self, Row};
use crate::segment::{LiveSegment, Segment, SegmentId};
use crate::topics::{TopicEdit, TopicId, Topics, Touched, TransferEdit, TransferId};
use crate::views::{Shelf, ShelfName, Shelves, ViewTable, Views};
use imbl::OrdMap;
use itertools::Itertools;
use parking_lot::Mutex;
use roaring::RoaringBitmap;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use weir_types::{Error, ErrorKind, Result, error};

/// What an entry costs in the memtable besides its key and row.
pub const ENTRY_OVERHEAD_BYTES: usize = 100;

/// The log stores variants by position and fields in order. To extend it, add a variant at the end.
#[derive(Clone, Serialize, Deserialize)]
pub enum Change {
    CreateTable(Arc<Table>),
    DropTable(TableId),
    Edit(TableId, Edit),
    Link(String, Node),
    Unlink(String),
    Topic(TopicId, TopicEdit),
    Transfer(TransferId, TransferEdit),
    /// Defines a view table, or drops it.
    View(TableId, Option<Arc<ViewTable>>),
    Role(RoleId, Option<Arc<Role>>),
    Acl(String, Option<Arc<Acl>>),
}

impl Change {
    pub fn changes_catalog(&self) -> bool {
        match self {
            Self::CreateTable(_) | Self::DropTable(_) | Self::Link(..) | Self::Unlink(_) | Self::View(..) => true,
            Self::Role(..) | Self::Acl(..) => true,
            Self::Edit(_, edit) => matches!(edit, Edit::Define(_)),
            Self::Topic(_, edit) => edit.changes_catalog(),
            Self::Transfer(_, edit) => edit.changes_catalog(),
        }
    }
}

/// A change to one table. Stored like [`Change`].
#[derive(Clone, Serialize, Deserialize)]
pub enum Edit {
    Put(Vec<(Key, Version)>),
    /// Takes entries out of the memtable, so that the segments alone speak for their keys.
    Forget(Vec<Key>),
    ForgetRange(KeyRange),
    /// Forgets the entries numbered up to this.
    Flushed(u64),
    Add(Vec<LiveSegment>),
    /// A segment whose rows are all dead is removed.
    Supersede(Vec<(SegmentId, RoaringBitmap)>),
    Remove(Vec<SegmentId>),
    Partition(Vec<Key>),
    Define(Arc<Table>),
    /// Gives every row this cell, in a column that was just added.
    Fill(ColumnId, Arc<[u8]>),
    Serials(Serials),
    /// Adds partitions of views. Even with none, it makes the table a physical one.
    Shelve(Vec<(ShelfName, Shelf)>),
    Unshelve(Vec<ShelfName>),
    DrawnSplits(Vec<Key>),
}

/// A memtable entry.
#[derive(Clone, Serialize, Deserialize)]
pub struct Version {
    /// Grows with each write to the table, so a flush can tell which entries it covered.
    pub number: u64,
    /// `None` for a deletion.
    pub row: Option<Row>,
}

#[derive(Clone, Default)]
pub struct State {
    pub commit: u64,
    /// The last commit that changed a path or a definition.
    pub catalog_commit: u64,
    /// Above every id that a commit has named.
    pub next_id: u64,
    pub memtable_bytes: usize,
    pub paths: Paths,
    /// With the hidden tables of indexes, which have no path.
    pub tables: OrdMap<TableId, Arc<TableState>>,
    pub views: Views,
    pub topics: Arc<Topics>,
    /// The same `Arc` for as long as they do not change.
    pub accounts: Arc<Accounts>,
}

#[derive(Clone)]
pub struct TableState {
    pub table: Arc<Table>,
    /// Where each partition but the first starts.
    pub splits: Arc<[Key]>,
    /// Those of them that were not declared, but drawn at the key of a row.
    pub drawn_splits: Arc<[Key]>,
    /// Only a physical table has these.
    pub shelves: Option<Shelves>,
    pub memtable: OrdMap<Key, Version>,
    pub memtable_bytes: usize,
    pub last_version: u64,
    pub segments: Arc<Segments>,
    /// The last commit that changed rows. Flushes and compactions do not.
    pub written_at: u64,
    /// As last logged.
    pub serials: Serials,
    pub live: Arc<Live>,
}

/// What all versions of a table share, and the log does not hold.
#[derive(Default)]
pub struct Live {
    /// Held from working out a change to the segments until it is applied.
    pub segments: Mutex<()>,
    /// Held likewise for a change to the rows. Taken after `segments`.
    pub rows: Mutex<()>,
    pub next_row_number: AtomicU64,
    pub serials: Mutex<Serials>,
    /// The shelves that some version of the table may lack.
    pub shelves: Mutex<BTreeMap<ShelfName, Shelf>>,
    /// Segments that reads by key have searched in vain since the last compaction or load.
    pub wasted_searches: AtomicU64,
    /// What that count was when the background thread last heard of it.
    pub reported_searches: AtomicU64,
    /// A compaction met a damaged segment. The table is left alone, so that others get their turn.
    pub is_damaged: AtomicBool,
    pub wants_flush: AtomicBool,
    pub load: Mutex<Load>,
}

impl State {
    pub fn apply(&mut self, change: Change) -> Result<Option<Touched>> {
        let missing = || error!(Aborted, "the table was dropped while this transaction used it");
        let overtaken = |error| Error { kind: ErrorKind::Aborted, ..error };
        if change.changes_catalog() {
            self.catalog_commit = self.commit;
        }
        match change {
            Change::Link(path, node) => self.paths.link(&path, node).map_err(overtaken)?,
            Change::Unlink(path) => {
                self.paths.remove(&path).map_err(overtaken)?;
                // Another transaction may have granted something on it since this one looked.
                Accounts::take_acls(&mut self.accounts, &path);
            }
            Change::Role(id, role) => Arc::make_mut(&mut self.accounts).set_role(id, role),
            Change::Acl(path, acl) => Arc::make_mut(&mut self.accounts).set_acl(path, acl),
            Change::CreateTable(table) => {
                self.note_ids([table.id.0]);
                self.tables.insert(table.id, Arc::new(TableState::new(table, Vec::new())));
            }
            Change::DropTable(id) => {
                let state = self.tables.remove(&id).ok_or_else(missing)?;
                self.memtable_bytes -= state.memtable_bytes;
                Arc::make_mut(&mut self.topics).drop_feeds_of(id)?;
            }
            Change::Edit(_, Edit::Add(added)) if added.iter().any(LiveSegment::lacks_keys) => {
                return Err(error!(Damaged, "a segment has rows and no keys"));
            }
            Change::Edit(id, edit) => {
                self.note_ids(edit.added().map(|segment| segment.id.0));
                let state = Arc::make_mut(self.tables.get_mut(&id).ok_or_else(missing)?);
                if let Edit::Define(table) = &edit {
                    Arc::make_mut(&mut self.topics).follow(table);
                }
                self.memtable_bytes -= state.memtable_bytes;
                state.apply(edit);
                self.memtable_bytes += state.memtable_bytes;
            }
            Change::Topic(id, edit) => {
                self.note_ids(edit.files().map(|file| file.id).chain([id.0]));
                let feed = if let TopicEdit::Define(topic) = &edit { topic.feed.as_ref() } else { None };
                let table = feed.and_then(|feed| self.tables.get(&feed.table));
                let topics = Arc::make_mut(&mut self.topics);
                let touched = topics.apply(id, edit, self.commit)?;
                // The table may have been renamed since the definition was read.
                table.into_iter().for_each(|state| topics.follow(&state.table));
                return Ok(touched);
            }
            Change::Transfer(id, edit) => {
                self.note_ids([id.0]);
                Arc::make_mut(&mut self.topics).apply_to_transfer(id, edit)?;
            }
            Change::View(id, Some(view)) => {
                self.note_ids([id.0]);
                self.tables.get(&view.physical).ok_or_else(missing)?;
                self.views.insert(id, view);
            }
            Change::View(id, None) => drop(self.views.remove(&id).ok_or_else(missing)?),
        }
        Ok(None)
    }

    fn note_ids(&mut self, ids: impl IntoIterator<Item = u64>) {
        self.next_id = ids.into_iter().map(|id| id.saturating_add(1)).fold(self.next_id, u64::max);
    }

    /// The changes that build this state from nothing.
    pub fn to_changes(&self) -> Vec<Change> {
        let tables = self.tables.values().flat_map(|state| state.to_changes());
        let views = self.views.iter().map(|(&id, view)| Change::View(id, Some(view.clone())));
        let (paths, accounts) =
            (Paths::default().changes_to(&self.paths), Accounts::default().changes_to(&self.accounts));
        itertools::chain!(tables, views, self.topics.to_changes(), paths, accounts).collect()
    }

    /// Of a table or a view table.
    pub fn definition(&self, id: TableId) -> Option<&Arc<Table>> {
        self.tables.get(&id).map(|state| &state.table).or_else(|| self.views.get(&id).map(|view| &view.table))
    }
}

impl Edit {
    pub fn added(&self) -> impl Iterator<Item = &Segment> {
        let added = if let Self::Add(added) = self { &added[..] } else { &[] };
        added.iter().map(|live| &*live.segment)
    }
}

impl TableState {
    pub fn new(table: Arc<Table>, splits: Vec<Key>) -> Self {
        Self {
            table,
            splits: splits.into(),
            drawn_splits: Arc::default(),
            shelves: None,
            memtable: OrdMap::new(),
            memtable_bytes: 0,
            last_version: 0,
            segments: Arc::default(),
            written_at: 0,
            serials: Serials::new(),
            live: Arc::default(),
        }
    }

    /// Whether it has no rows, as far as a glance can tell.
    pub fn is_empty(&self) -> bool {
        self.memtable.is_empty() && self.segments.is_empty()
    }

    pub fn wants_substring_index(&self) -> bool {
        self.is_physical() || self.table.settings.get(SEARCH_INDEX).is_some_and(|value| value == "ENABLED")
    }

    /// The memtable's keys that were written since `earlier`, a version with the same segments.
    pub fn written_since(&self, earlier: &Self) -> Vec<Key> {
        let later = self.memtable.iter().filter(|(_, version)| version.number > earlier.last_version);
        later.map(|(key, _)| key.clone()).collect()
    }

    /// The table's shape alone, which keeps no rows or files alive.
    pub fn without_rows(&self) -> Self {
        Self { memtable: OrdMap::new(), memtable_bytes: 0, segments: Arc::default(), ..self.clone() }
    }

    /// The changes that build this table from nothing.
    pub fn to_changes(&self) -> Vec<Change> {
        let edits = [
            Edit::Partition(self.splits.to_vec()),
            Edit::Serials(self.serials.clone()),
            Edit::Add(self.segments.to_vec()),
            Edit::Put(self.memtable.iter().map(|(key, version)| (key.clone(), version.clone())).collect()),
        ];
        let shelves = self.shelves.clone().map(|shelves| Edit::Shelve(shelves.into_iter().collect()));
        let drawn = (!self.drawn_splits.is_empty()).then(|| Edit::DrawnSplits(self.drawn_splits.to_vec()));
        let edits = itertools::chain!(shelves, drawn, edits).map(|edit| Change::Edit(self.table.id, edit));
        [Change::CreateTable(self.table.clone())].into_iter().chain(edits).collect()
    }

    pub fn memtable_range(&self, range: &KeyRange) -> impl Iterator<Item = (&Key, &Version)> {
        self.memtable.range(range.start.clone()..).take_while(|(key, _)| !range.ends_before(key))
    }

    pub fn apply(&mut self, edit: Edit) {
        match edit {
            Edit::Put(entries) => {
                for (key, version) in entries {
                    self.note_key(&key);
                    self.last_version = self.last_version.max(version.number);
                    self.memtable_bytes += entry_bytes(&key, &version);
                    let replaced = self.memtable.insert(key.clone(), version);
                    self.memtable_bytes -= replaced.map_or(0, |replaced| entry_bytes(&key, &replaced));
                }
            }
            Edit::Forget(keys) => {
                for key in keys {
                    self.memtable_bytes -= self.memtable.remove(&key).map_or(0, |removed| entry_bytes(&key, &removed));
                }
            }
            Edit::ForgetRange(range) => {
                self.apply(Edit::Forget(self.memtable_range(&range).map(|(key, _)| key.clone()).collect()));
            }
            Edit::Flushed(through) => {
                let later = self.memtable.iter().filter(|(_, version)| version.number > through);
                self.memtable = later.map(|(key, version)| (key.clone(), version.clone())).collect();
                self.memtable_bytes = self.memtable.iter().map(|(key, version)| entry_bytes(key, version)).sum();
            }
            Edit::Add(added) => {
                added.iter().for_each(|live| self.note_key(&live.segment.last_key));
                self.segments = Segments::new(self.segments.iter().cloned().chain(added));
            }
            Edit::Supersede(dead) => {
                let dead: BTreeMap<_, _> = dead.into_iter().collect();
                self.segments = Segments::new(self.segments.iter().map(|live| match dead.get(&live.segment.id) {
                    Some(rows) => LiveSegment::new(live.segment.clone(), rows | &*live.dead),
                    None => live.clone(),
                }));
            }
            Edit::Remove(mut ids) => {
                ids.sort();
                let kept = self.segments.iter().filter(|live| ids.binary_search(&live.segment.id).is_err());
                self.segments = Segments::new(kept.cloned());
            }
            Edit::Partition(splits) => self.splits = splits.into(),
            Edit::DrawnSplits(splits) => self.drawn_splits = splits.into(),
            Edit::Shelve(added) => self.shelves.get_or_insert_default().extend(added),
            Edit::Unshelve(names) => {
                let shelves = self.shelves.get_or_insert_default();
                names.iter().for_each(|name| _ = shelves.remove(name));
            }
            Edit::Define(table) => self.table = table,
            Edit::Fill(column, cell) => {
                self.segments = Segments::new(self.segments.iter().cloned().map(|mut live| {
                    Arc::make_mut(&mut live.segment).fills.push((column, cell.clone()));
                    live
                }));
                let filled = self.memtable.iter().filter_map(|(key, Version { number, row })| {
                    Some((
                        key.clone(),
                        Version { number: *number, row: Some(row::extend(row.as_ref()?, column, &cell)) },
                    ))
                });
                self.apply(Edit::Put(filled.collect()));
            }
            Edit::Serials(serials) => {
                let mut issued = self.live.serials.lock();
                for (&column, &last) in &serials {
                    let issued = issued.entry(column).or_default();
                    *issued = last.max(*issued);
                }
                self.serials = serials;
            }
        }
    }

    /// Keeps the next row number above every stored one.
    fn note_key(&self, key: &[u8]) {
        if let (true, Some(number)) = (self.table.is_keyless(), key.last_chunk()) {
            self.live.next_row_number.fetch_max(u64::from_be_bytes(*number).saturating_add(1), Ordering::Relaxed);
        }
    }
}

fn entry_bytes(key: &Key, version: &Version) -> usize {
    ENTRY_OVERHEAD_BYTES + key.len() + version.row.as_ref().map_or(0, |row| row.len())
}

/// A table's segments, in order of first key. Their key ranges may overlap.
#[derive(Default)]
pub struct Segments {
    sorted: Vec<LiveSegment>,
    /// The greatest key in the segments up to each.
    reach: Vec<Key>,
}

impl Segments {
    pub fn new(segments: impl Iterator<Item = LiveSegment>) -> Arc<Self> {
        let mut sorted = segments.filter(|live| live.live_rows() > 0).collect_vec();
        sorted.sort_by(|left, right| left.segment.first_key().cmp(right.segment.first_key()));
        let reach = sorted.iter().scan(Key::default(), |reach, live| {
            *reach = (&*reach).max(&live.segment.last_key).clone();
            Some(reach.clone())
        });
        Arc::new(Self { reach: reach.collect(), sorted })
    }

    pub fn overlapping<'a>(&'a self, range: &KeyRange) -> impl Iterator<Item = &'a LiveSegment> {
        let reached = self.sorted[self.reach.partition_point(|reach| *reach < range.start)..].iter();
        let begun = reached.take_while(|live| !range.ends_before(live.segment.first_key()));
        begun.filter(|live| live.segment.last_key >= range.start)
    }

    pub fn live_rows(&self) -> u64 {
        self.iter().map(LiveSegment::live_rows).sum()
    }

    pub fn file_bytes(&self) -> u64 {
        self.iter().map(|live| live.segment.layout.file_bytes()).sum()
    }
}

impl Deref for Segments {
    type Target = [LiveSegment];

    fn deref(&self) -> &[LiveSegment] {
        &self.sorted
    }
}
