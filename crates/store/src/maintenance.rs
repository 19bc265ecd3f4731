//! Background work: flushing memtables and messages, splitting partitions, compacting and expiring rows, and when to do each.

use crate::catalog::TableId;
use crate::columns::Columns;
use crate::compaction;
use crate::key::Key;
use crate::lookup::Place;
use crate::partitions;
use crate::scan::Selection;
use crate::segment::LiveSegment;
use crate::state::{Change, Edit, State, TableState};
use crate::store::Shared;
use itertools::Itertools;
use parking_lot::{Condvar, Mutex};
use roaring::RoaringBitmap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant, SystemTime};
use weir_files::BLOCK_ROWS;
use weir_types::{Error, ErrorKind, Result};

/// How long after a load or a large scan the store counts as idle.
const IDLE_AFTER: Duration = Duration::from_secs(2);
/// Failed work is retried after this long, doubling up to the second.
const FIRST_RETRY: Duration = Duration::from_secs(2);
const SLOWEST_RETRY: Duration = Duration::from_secs(300);
/// While the store is busy, a compaction that could wait rests this many times as long as it works.
const REST_FACTOR: u32 = 4;
/// A scan that meets so many memtable entries asks for a flush: it reads segments much faster.
const SLOW_SCAN_ENTRIES: usize = 2048;
/// Passes over the tables with a TTL are this far apart, and at least so many times their own length.
const EXPIRY_PERIOD: Duration = Duration::from_secs(10);
const EXPIRY_REST_FACTOR: u32 = 20;

#[derive(Default)]
pub struct Maintenance {
    signals: Mutex<Signals>,
    changed: Condvar,
    /// Held for a whole job, so that no two compactions take the same segment.
    pub working: Mutex<()>,
    has_failed: AtomicBool,
}

#[derive(Default)]
struct Signals {
    is_woken: bool,
    is_stopped: bool,
    last_busy: Option<Instant>,
}

enum Job {
    Flush(TableId),
    Pack,
    Split(Arc<TableState>, Vec<Key>),
    Compact { state: Arc<TableState>, inputs: Vec<LiveSegment>, can_wait: bool },
    Index(Arc<TableState>, LiveSegment),
}

impl Maintenance {
    pub fn wake(&self) {
        self.signals.lock().is_woken = true;
        self.changed.notify_all();
    }

    pub fn stop(&self) {
        self.signals.lock().is_stopped = true;
        self.changed.notify_all();
    }

    pub fn note_busy(&self) {
        self.signals.lock().last_busy = Some(Instant::now());
    }

    fn is_idle(&self) -> bool {
        self.signals.lock().last_busy.is_none_or(|last| last.elapsed() >= IDLE_AFTER)
    }

    /// Sleeps, unless or until the store is closed, which is an error.
    pub fn rest(&self, time: Duration) -> Result<()> {
        let mut signals = self.signals.lock();
        self.changed.wait_while_for(&mut signals, |signals| !signals.is_stopped && !time.is_zero(), time);
        if signals.is_stopped { Err(Error::cancelled()) } else { Ok(()) }
    }
}

impl Shared {
    pub fn maintain_until_closed(self: &Arc<Self>) {
        let maintenance = &self.maintenance;
        let mut retry = FIRST_RETRY;
        let (mut next_expiry, mut next_retention) = (Instant::now(), Instant::now());
        while maintenance.rest(Duration::ZERO).is_ok() {
            let started = Instant::now();
            if started >= next_expiry {
                if let Err(error) = self.expire(SystemTime::now())
                    && error.kind != ErrorKind::Cancelled
                {
                    tracing::warn!("cannot delete expired rows: {error}");
                }
                next_expiry = Instant::now() + EXPIRY_PERIOD.max(started.elapsed() * EXPIRY_REST_FACTOR);
            }
            let until_retention = self.retain_if_due(&mut next_retention);
            let idle = maintenance.is_idle();
            match self.run_next_job(idle, true) {
                Ok(true) => retry = FIRST_RETRY,
                Ok(false) => {
                    let mut signals = maintenance.signals.lock();
                    let is_asleep = |signals: &mut Signals| !signals.is_woken && !signals.is_stopped;
                    maintenance.changed.wait_while_for(
                        &mut signals,
                        is_asleep,
                        until_retention.min(if idle { EXPIRY_PERIOD } else { IDLE_AFTER }),
                    );
                    signals.is_woken = false;
                }
                Err(error) => {
                    if error.kind != ErrorKind::Cancelled {
                        tracing::warn!("background work failed and will be retried: {error}");
                    }
                    maintenance.has_failed.store(true, Ordering::Relaxed);
                    _ = maintenance.rest(retry);
                    retry = SLOWEST_RETRY.min(retry * 2);
                }
            }
        }
    }

    /// Work that keeps failing does not count, so a full disk cannot keep an idle server running.
    pub fn has_due_work(&self) -> bool {
        let Maintenance { working, has_failed, .. } = &self.maintenance;
        !has_failed.load(Ordering::Relaxed) && (working.is_locked() || self.next_job(true).is_some())
    }

    pub fn maintain_now(self: &Arc<Self>) -> Result<()> {
        while self.run_next_job(true, false)? {}
        Ok(())
    }

    pub fn compact_fully(self: &Arc<Self>) -> Result<()> {
        let _working = self.maintenance.working.lock();
        for id in self.latest().tables.keys() {
            while let Some(state) = self.latest().tables.get(id)
                && let Some(inputs) = compaction::choose_any(state, &self.options)
            {
                self.compact(state, &inputs, || self.maintenance.rest(Duration::ZERO))?;
            }
            while let Some(state) = self.latest().tables.get(id)
                && let Some(live) = compaction::unindexed(state)
            {
                self.add_substring_index(state, live, || self.maintenance.rest(Duration::ZERO))?;
            }
        }
        Ok(())
    }

    fn next_job(&self, idle: bool) -> Option<Job> {
        let latest = self.latest();
        let tables = || latest.tables.values();
        let largest = || tables().max_by_key(|state| state.memtable_bytes).filter(|_| self.is_memory_short(&latest));
        let flush = tables().find(|state| self.is_flush_due(state)).or_else(largest);
        let split = |state: &Arc<TableState>| Some(Job::Split(state.clone(), partitions::next_splits(state)?));
        let sound = || tables().filter(|state| !state.live.is_damaged.load(Ordering::Relaxed));
        let index = || sound().find_map(|state| Some(Job::Index(state.clone(), compaction::unindexed(state)?.clone())));
        let compact = |can_wait| {
            sound().find_map(|state| {
                let inputs = compaction::choose(state, &self.options, can_wait)?;
                Some(Job::Compact { state: state.clone(), inputs, can_wait })
            })
        };
        (flush.map(|state| Job::Flush(state.table.id)))
            .or_else(|| self.has_packing_to_do(&latest.topics).then_some(Job::Pack))
            .or_else(|| tables().find_map(split))
            .or_else(|| compact(false))
            .or_else(|| if idle { compact(true).or_else(index) } else { None })
    }

    /// Whether there was a job.
    fn run_next_job(self: &Arc<Self>, idle: bool, yields: bool) -> Result<bool> {
        let maintenance = &self.maintenance;
        let _working = maintenance.working.lock();
        let job = self.next_job(idle);
        let found = job.is_some();
        let mut resumed = Instant::now();
        let mut pace = |can_wait: bool| {
            let rests = yields && can_wait && !maintenance.is_idle();
            maintenance.rest(if rests { resumed.elapsed() * REST_FACTOR } else { Duration::ZERO })?;
            resumed = Instant::now();
            Ok(())
        };
        let note_damage = |state: &TableState, done: Result<()>| {
            let is_damaged = done.as_ref().is_err_and(|error| error.kind == ErrorKind::Damaged);
            state.live.is_damaged.store(is_damaged, Ordering::Relaxed);
            done
        };
        match job {
            None => {}
            Some(Job::Flush(table)) => self.flush(table)?,
            Some(Job::Pack) => self.pack_due()?,
            Some(Job::Split(state, splits)) => {
                let added = splits.iter().filter(|key| state.splits.binary_search(key).is_err());
                let edits =
                    [Edit::DrawnSplits(added.merge(&*state.drawn_splits).cloned().collect()), Edit::Partition(splits)];
                self.commit(edits.map(|edit| Change::Edit(state.table.id, edit)).into(), Vec::new(), |_| Ok(()))?
                    .wait()?;
            }
            Some(Job::Compact { state, inputs, can_wait }) => {
                note_damage(&state, self.compact(&state, &inputs, || pace(can_wait)))?;
            }
            Some(Job::Index(state, live)) => {
                note_damage(&state, self.add_substring_index(&state, &live, || pace(true)))?
            }
        }
        maintenance.has_failed.store(false, Ordering::Relaxed);
        Ok(found)
    }

    pub fn is_flush_due(&self, state: &TableState) -> bool {
        state.memtable_bytes > self.options.segment_bytes
            || (!state.memtable.is_empty() && state.live.wants_flush.load(Ordering::Relaxed))
    }

    pub fn is_memory_short(&self, state: &State) -> bool {
        state.memtable_bytes > self.options.memtable_bytes / 2
    }

    /// Holds a writer back, flushing for it, while the memtables are over their budget.
    pub fn make_room(self: &Arc<Self>) -> Result<()> {
        loop {
            let latest = self.latest();
            if latest.memtable_bytes <= self.options.memtable_bytes {
                return Ok(());
            }
            let largest = latest.tables.values().max_by_key(|state| state.memtable_bytes);
            largest.map_or(Ok(()), |state| self.flush(state.table.id))?;
        }
    }

    pub fn note_scan(&self, state: &TableState, selection: &Selection) {
        if selection.segments.iter().map(|(_, rows)| rows.len()).sum::<u64>() > 8 * BLOCK_ROWS as u64 {
            self.maintenance.note_busy();
        }
        if selection.memtable_entries >= SLOW_SCAN_ENTRIES && !state.live.wants_flush.swap(true, Ordering::Relaxed) {
            self.maintenance.wake();
        }
    }

    pub fn note_lookups(&self, state: &TableState, keys: &[Key]) {
        self.note_load(state, keys);
        if compaction::has_waste_doubled(state) {
            self.maintenance.wake();
        }
    }

    pub fn note_load(&self, state: &TableState, keys: &[Key]) {
        if state.table.auto_partitioning.by_load && state.live.load.lock().note(&state.splits, keys) {
            self.maintenance.wake();
        }
    }

    /// Moves a table's memtable to segments. Writers go on meanwhile.
    pub fn flush(self: &Arc<Self>, id: TableId) -> Result<()> {
        let Some(live) = self.latest().tables.get(&id).map(|state| state.live.clone()) else { return Ok(()) };
        let lock = live.segments.lock();
        live.wants_flush.store(false, Ordering::Relaxed);
        let latest = self.latest();
        let Some(state) = latest.tables.get(&id).filter(|state| !state.memtable.is_empty()) else { return Ok(()) };
        let table = &state.table;

        let (key, keys) = (table.typed(&table.key)?, state.memtable.keys().cloned().collect_vec());
        let mut superseded = Vec::new();
        for LiveSegment { segment, .. } in state.segments.iter() {
            let mut rows = RoaringBitmap::new();
            self.reader.locate(segment, &key, &keys, |_, row| _ = rows.insert(row))?;
            superseded.extend((!rows.is_empty()).then_some((segment.id, rows)));
        }

        // Sparse rows of a wide table are much larger as columns, so they are converted a segment at a time.
        let columns = table.stored_columns();
        let rows = state.memtable.values().filter_map(|version| version.row.as_ref());
        let places = rows.map(|row| Some(Place::Memtable(row))).collect_vec();
        let mut added = Vec::new();
        for places in places.chunks((self.options.segment_bytes / (16 * columns.len())).max(1)) {
            let arrays = self.reader.gather(places, &table.typed(&columns)?)?;
            added.extend(self.write_sorted(state, &Columns::new(columns.clone(), arrays))?);
        }

        let edits = [Edit::Supersede(superseded), Edit::Add(added), Edit::Flushed(state.last_version)];
        let committed = self.commit(edits.map(|edit| Change::Edit(id, edit)).into(), Vec::new(), |_| Ok(()))?;
        drop(lock);
        committed.wait()
    }
}
