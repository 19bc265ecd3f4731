//! The one commit point: append to the log, publish the new state, and share the sync.

use crate::catalog::TableId;
use crate::check::Damage;
use crate::files::StoredFile;
use crate::history::{History, KeySet};
use crate::log::{self, Log};
use crate::maps::differences;
use crate::state::{Change, Edit, State};
use crate::store::Shared;
use crate::syncer::Syncer;
use itertools::Itertools;
use parking_lot::{Condvar, Mutex};
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use weir_types::{ErrorKind, Result, bail, error};

/// A commit that is visible, but may not be on the disk yet.
#[derive(Clone)]
#[must_use = "nothing may be acknowledged until `wait` has returned"]
pub struct Durability {
    pub(crate) shared: Arc<Shared>,
    pub(crate) commit: u64,
}

impl Durability {
    pub(crate) fn new(shared: Arc<Shared>, commit: u64) -> Self {
        Self { shared, commit }
    }

    /// Whether [`Self::wait`] would return at once.
    pub fn is_durable(&self) -> bool {
        self.shared.committer.durable.load(Ordering::Acquire) >= self.commit
    }

    /// Returns once this commit and all before it would survive a power loss. Waiting commits share a sync.
    /// After an error the commit may or may not survive.
    pub fn wait(&self) -> Result<()> {
        let committer = &self.shared.committer;
        while !self.is_durable() {
            let mut is_syncing = committer.is_syncing.lock();
            if *is_syncing {
                committer.synced.wait(&mut is_syncing);
            } else if !self.is_durable() {
                *is_syncing = true;
                drop(is_syncing);
                scopeguard::defer! {
                    *committer.is_syncing.lock() = false;
                    committer.synced.notify_all();
                }
                self.shared
                    .sync()
                    .map_err(|cause| error!(Undetermined, "a commit is not known to be durable: {cause}"))?;
            }
        }
        Ok(())
    }
}

pub struct Committer {
    /// Held while a commit is validated, appended and published.
    writer: Mutex<Writer>,
    history: Mutex<History>,
    durable: AtomicU64,
    is_syncing: Mutex<bool>,
    synced: Condvar,
    pub syncer: Syncer,
}

struct Writer {
    log: Log,
    is_closed: bool,
    /// Files that a commit removed. They must stay until that commit is durable.
    retired: VecDeque<(u64, Arc<StoredFile>)>,
}

impl Committer {
    pub fn new(log: Log, durable: u64, is_closed: bool) -> Self {
        Self {
            writer: Mutex::new(Writer { log, is_closed, retired: VecDeque::new() }),
            history: Mutex::default(),
            durable: durable.into(),
            is_syncing: Mutex::new(false),
            synced: Condvar::new(),
            syncer: Syncer::default(),
        }
    }

    pub fn validate(&self, snapshot: &State, latest: &State, reads: &BTreeMap<TableId, KeySet>) -> Result<()> {
        self.history.lock().validate(snapshot, latest, reads)
    }
}

impl Shared {
    /// Applies all the changes or none. The caller holds the locks of the tables that they edit.
    pub fn commit(
        self: &Arc<Self>,
        changes: Vec<Change>,
        written: Vec<(TableId, KeySet)>,
        validate: impl Fn(&State) -> Result<()>,
    ) -> Result<Durability> {
        let (mut added, mut reshaped) = (Vec::new(), BTreeSet::new());
        for change in &changes {
            match change {
                Change::CreateTable(_)
                | Change::Link(..)
                | Change::Unlink(_)
                | Change::Transfer(..)
                | Change::View(..)
                | Change::Role(..)
                | Change::Acl(..) => {}
                Change::Topic(_, edit) => added.extend(edit.files().filter_map(|file| file.handle.get().cloned())),
                Change::Edit(_, Edit::Put(_) | Edit::Serials(_) | Edit::Shelve(_)) => {}
                Change::DropTable(id) => _ = reshaped.insert(*id),
                Change::Edit(id, edit) => {
                    reshaped.insert(*id);
                    added.extend(edit.added().filter_map(|segment| segment.file.get().cloned()));
                }
            }
        }
        let mut frame = log::frame(&changes)?;
        self.files.wait_until_synced(&added)?;

        let mut writer = self.committer.writer.lock();
        if writer.is_closed {
            bail!(Unavailable, "the database is closed");
        }
        let latest = self.latest();
        validate(&latest)?;
        if writer.log.is_in_doubt() {
            self.checkpoint_locked(&mut writer)?;
        } else if writer.log.has_outgrown(self.options.segment_bytes / 2)
            && let Err(error) = self.checkpoint_locked(&mut writer)
        {
            tracing::warn!("cannot shorten the log: {error}");
        }
        let mut next = State { commit: latest.commit + 1, ..State::clone(&latest) };
        let touched: Vec<_> = changes.into_iter().filter_map(|change| next.apply(change).transpose()).try_collect()?;
        let [gained, lost] = changed_files(&latest, &next, &reshaped);
        let mut appended = writer.log.append(&mut frame);
        let frees_space = gained.len() < lost.len();
        if appended.as_ref().is_err_and(|error| error.kind == ErrorKind::Overloaded) {
            if frees_space && !writer.log.is_in_doubt() && writer.log.spend_reserve() {
                appended = writer.log.append(&mut frame);
            }
        } else if gained.len() > lost.len() {
            writer.log.keep_reserve();
        }
        if appended.is_ok() || writer.log.is_in_doubt() {
            gained.iter().for_each(|file| file.set_logged(true));
        }
        appended?;

        let commit = next.commit;
        writer.retired.extend(lost.into_iter().map(|file| (commit, file)));
        let mut needs_maintenance = !reshaped.is_empty();
        for (id, keys) in written {
            if let Some(table) = next.tables.get_mut(&id) {
                Arc::make_mut(table).written_at = commit;
                self.note_load(table, keys.keys());
                needs_maintenance |= self.is_flush_due(table);
            }
            self.committer.history.lock().record(commit, id, keys);
        }
        needs_maintenance |= self.is_memory_short(&next);
        let next = Arc::new(next);
        *self.state.write() = next.clone();
        drop(writer);
        if self.announce(&next, &touched) || needs_maintenance {
            self.maintenance.wake();
        }
        Ok(Durability::new(self.clone(), commit))
    }

    /// Makes every commit so far durable. If the log cannot be synced, a new one is written.
    fn sync(&self) -> Result<()> {
        let mut writer = self.committer.writer.lock();
        let commit = self.latest().commit;
        if let Some(sync) = writer.log.start_sync() {
            let outcome = parking_lot::MutexGuard::unlocked(&mut writer, || sync.run());
            writer.log.finish_sync(sync, outcome.is_ok());
            match outcome {
                Ok(()) => {
                    self.note_durable(&mut writer, commit);
                    return Ok(());
                }
                Err(error) => tracing::warn!("cannot sync the log, so writing a new one: {error}"),
            }
        }
        self.checkpoint_locked(&mut writer)
    }

    pub fn checkpoint(&self) -> Result<()> {
        self.checkpoint_locked(&mut self.committer.writer.lock())
    }

    pub fn check_log(&self) -> Result<Option<Damage>> {
        let mut writer = self.committer.writer.lock();
        writer.log.check(&self.latest(), self.committer.durable.load(Ordering::Acquire))
    }

    fn checkpoint_locked(&self, writer: &mut Writer) -> Result<()> {
        if writer.is_closed {
            bail!(Unavailable, "the database is closed");
        }
        let state = self.latest();
        writer.log.checkpoint(&state)?;
        self.note_durable(writer, state.commit);
        Ok(())
    }

    fn note_durable(&self, writer: &mut Writer, commit: u64) {
        let before = self.committer.durable.fetch_max(commit, Ordering::Release);
        writer.log.mark.set(commit.max(before));
        let count = writer.retired.partition_point(|(removed_at, _)| *removed_at <= commit);
        if count > 0 {
            let released = writer.retired.drain(..count).map(|(_, file)| file).collect_vec();
            released.iter().for_each(|file| self.files.release(file));
            let cache = self.reader.cache().clone();
            self.files
                .in_background(move || cache.forget_segments(released.iter().filter_map(|file| file.segment_id())));
        }
    }

    /// Leaves a log that is quick to replay, if the disk allows, and durable in any case.
    pub fn close_log(self: &Arc<Self>) -> Result<()> {
        if self.committer.writer.lock().is_closed {
            return Ok(());
        }
        let small_bytes = self.options.segment_bytes / 32;
        let latest = self.latest();
        let mut large = latest.tables.values().filter(|table| table.memtable_bytes > small_bytes);
        let flushed = large.try_for_each(|table| self.flush(table.table.id)).and_then(|()| self.pack(small_bytes));
        let shortened = flushed.and_then(|()| {
            let mut writer = self.committer.writer.lock();
            let held_bytes = |state: &State| state.memtable_bytes + state.topics.tail_bytes;
            let is_stale = held_bytes(&self.latest()) < held_bytes(&latest) || writer.log.has_outgrown(small_bytes);
            if is_stale { self.checkpoint_locked(&mut writer) } else { Ok(()) }
        });
        if let Err(error) = shortened {
            tracing::warn!("cannot shorten the log: {error}");
        }
        let synced = Durability::new(self.clone(), self.latest().commit).wait();
        self.committer.writer.lock().is_closed = true;
        synced.and_then(|()| Durability::new(self.clone(), self.latest().commit).wait())?;
        self.committer.writer.lock().log.leave_spare(&self.latest());
        Ok(())
    }
}

/// The files that `after` has gained and lost. Only the tables `reshaped` can have other segments.
fn changed_files(before: &State, after: &State, reshaped: &BTreeSet<TableId>) -> [Vec<Arc<StoredFile>>; 2] {
    let [old, new] = [before, after].map(|state| -> BTreeMap<_, _> {
        let segments = reshaped.iter().filter_map(|id| state.tables.get(id)).flat_map(|table| table.segments.iter());
        segments.map(|live| (live.segment.id, &live.segment.file)).collect()
    });
    let [mut gained, mut lost] = [(&new, &old), (&old, &new)]
        .map(|(own, other)| own.iter().filter(|(id, _)| !other.contains_key(id)).map(|(_, &file)| file).collect_vec());
    for (_, old, new) in differences(&before.topics.files.0, &after.topics.files.0, |_, _| true) {
        lost.extend(old.map(|used| &used.file.handle));
        gained.extend(new.map(|used| &used.file.handle));
    }
    [gained, lost].map(|files| files.into_iter().filter_map(|file| file.get().cloned()).collect())
}
