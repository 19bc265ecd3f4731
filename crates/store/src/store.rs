//! Opening, recovering and closing a database directory.

use crate::accounts::{Accounts, Pass, Principal};
use crate::commit::Committer;
use crate::files::Files;
use crate::log::Log;
use crate::maintenance::Maintenance;
use crate::reader::Reader;
use crate::segment::Segment;
use crate::state::State;
use crate::topics::{Event, Messages, Restored, Staged, Topic, Upkeep};
use crate::transaction::Transaction;
use arrow::array::RecordBatch;
use parking_lot::{Mutex, RwLock};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, SystemTime};
use weir_files::{Cache, Disk, SegmentKeeper};
use weir_types::topic::Codec;
use weir_types::{Error, Result, bail};

#[derive(Debug, Clone)]
pub struct Options {
    /// For decoded blocks.
    pub cache_bytes: usize,
    /// For the memtables of all tables together.
    pub memtable_bytes: usize,
    /// For one merge: a compaction, a key-ordered scan or the commit of a load.
    pub merge_bytes: usize,
    /// The most that a segment holds, before encoding. Smaller thresholds are fractions of it.
    pub segment_bytes: usize,
    /// Without background threads, files are synced as they are written and
    /// compaction happens only in [`Store::maintain`] and [`Store::compact`].
    pub background: bool,
    /// Microseconds since 1970, for topics to use in place of the system's clock.
    pub clock: Option<Arc<AtomicI64>>,
    /// Opens as much of a damaged log as comes before the damage, and changes no file. Every commit fails.
    pub salvage: bool,
}

impl Options {
    /// Divides a memory budget among the cache, the memtables and merges.
    pub fn with_memory(bytes: usize) -> Self {
        let memtable_bytes = (bytes / 8).min(128 << 20);
        let merge_bytes = (bytes / 4).min(256 << 20);
        Self {
            cache_bytes: bytes - memtable_bytes - merge_bytes,
            memtable_bytes,
            merge_bytes,
            segment_bytes: (bytes / 8).clamp(4 << 20, 32 << 20),
            background: true,
            clock: None,
            salvage: false,
        }
    }
}

impl Default for Options {
    fn default() -> Self {
        Self::with_memory(1 << 30)
    }
}

/// An open database. The caller makes sure that no other process has the directory open.
pub struct Store {
    shared: Arc<Shared>,
    maintainer: Mutex<Option<JoinHandle<()>>>,
}

/// What transactions, loaders and the background thread share.
pub(crate) struct Shared {
    pub options: Options,
    pub reader: Reader,
    pub files: Files,
    pub committer: Committer,
    pub maintenance: Maintenance,
    pub upkeep: Upkeep,
    pub state: RwLock<Arc<State>>,
    /// Tables, topics, transfers and files take their ids from this one sequence.
    pub next_id: AtomicU64,
}

impl Store {
    /// Opens the database in `directory`, creating or recovering it as needed.
    pub fn open(disk: Arc<dyn Disk>, directory: impl Into<PathBuf>, options: Options) -> Result<Self> {
        Self::open_with(disk, directory, options, None)
    }

    /// With a keeper, the segments are there from now on, and those in the directory are moved there first.
    pub fn open_with(
        disk: Arc<dyn Disk>,
        directory: impl Into<PathBuf>,
        options: Options,
        keeper: Option<Arc<dyn SegmentKeeper>>,
    ) -> Result<Self> {
        let directory = directory.into();
        let mut reader = Reader::new(disk.clone(), &directory, Arc::new(Cache::new(options.cache_bytes)));
        let files = Files::open(disk.clone(), &directory, keeper.clone(), options.background)?;
        let on_disk = files.list()?;
        let is_new = on_disk.is_empty() && !keeper.as_ref().is_some_and(|keeper| keeper.has_database());
        let opened = match options.salvage {
            true => Some(Log::salvage(disk.clone(), &directory)?),
            false => Log::recover(disk.clone(), &directory)?,
        };
        let (mut log, state) = match opened {
            Some(recovered) => recovered,
            None if is_new => (Log::create(disk, &directory)?, State::default()),
            None => bail!(Damaged, "{} has segments but no log; restore it from a backup", directory.display()),
        };
        let mut next_id = on_disk.iter().map(|(_, id)| id + 1).fold(state.next_id, u64::max);
        let live = || state.segments().map(Segment::name).collect::<Vec<_>>();
        match keeper {
            None if log.has_local_segments() => {}
            None => bail!(Damaged, "its segments are in a bucket, and the file `home` that says where is missing"),
            // Their move was never finished.
            Some(_) if options.salvage && log.has_local_segments() => {}
            Some(keeper) if options.salvage => {
                keeper.show(&live());
                reader = reader.with_segments(keeper);
            }
            Some(keeper) => {
                let local = log.has_local_segments().then(|| &**reader.segments());
                next_id = next_id.max(keeper.take_over(&live(), local)?);
                log.leave_local_segments(&state)?;
                reader = reader.with_segments(keeper);
            }
        }
        if !options.salvage {
            files.adopt(&state, on_disk);
        }
        let shared = Arc::new(Shared {
            committer: Committer::new(log, state.commit, options.salvage),
            maintenance: Maintenance::default(),
            upkeep: Upkeep::default(),
            state: RwLock::new(Arc::new(state)),
            next_id: AtomicU64::new(next_id),
            options,
            reader,
            files,
        });
        let maintainer = (shared.options.background && !shared.options.salvage).then(|| {
            let shared = shared.clone();
            thread::Builder::new().name("weir-maintain".into()).spawn(move || shared.maintain_until_closed())
        });
        let maintainer = maintainer.transpose().map_err(|error| Error::io("cannot start a thread", error))?;
        Ok(Self { shared, maintainer: Mutex::new(maintainer) })
    }

    /// As [`Self::begin_as`], with every right. It is for the server's own work, never a caller's.
    pub fn begin(&self) -> Transaction {
        self.begin_as(&Pass::new(Principal::Administrator))
    }

    /// Starts a transaction on a snapshot of everything committed so far. It costs no I/O.
    pub fn begin_as(&self, pass: &Pass) -> Transaction {
        Transaction::new(self.shared.clone(), pass.clone())
    }

    pub(crate) fn latest(&self) -> Arc<State> {
        self.shared.latest()
    }

    pub fn accounts(&self) -> Arc<Accounts> {
        self.shared.state.read().accounts.clone()
    }

    /// Fails if the holder has lost a right that it used.
    pub fn check_pass(&self, pass: &Pass) -> Result<()> {
        pass.check(&self.shared.latest())
    }

    /// What scan units run on.
    pub fn reader(&self) -> &Reader {
        &self.shared.reader
    }

    /// Makes messages ready for [`Transaction::append`], on any thread. A megabyte or more is written to a file,
    /// which is synced in the background.
    pub fn stage_messages(&self, topic: &Topic, messages: &Messages, codec: Codec) -> Result<Staged> {
        self.shared.stage_messages(topic, messages, codec)
    }

    /// Makes consecutive messages ready for [`Transaction::restore_partition`]. The columns are every `MessageField`.
    pub fn stage_restored(&self, topic: &Topic, rows: &RecordBatch) -> Result<Restored> {
        self.shared.stage_restored(topic, rows)
    }

    /// The watcher is called on the committing thread, once a commit is visible. It must be quick, and must not commit.
    pub fn watch(&self, watcher: impl Fn(Event) + Send + Sync + 'static) {
        self.shared.upkeep.watchers.write().push(Box::new(watcher));
    }

    /// Whether a flush, compaction or split is running or due.
    pub fn has_background_work(&self) -> bool {
        self.shared.has_due_work()
    }

    /// Does now whatever the background thread would do on an idle store.
    pub fn maintain(&self) -> Result<()> {
        self.shared.maintain_now()
    }

    /// Deletes the rows, messages and producers whose time has passed at `now`, as the background thread does.
    pub fn expire(&self, now: SystemTime) -> Result<()> {
        let messages = self.shared.retain(micros_of(now)).and(self.shared.forget_producers(micros_of(now)));
        self.shared.expire(now).and(messages)
    }

    /// Writes every memtable, and the messages that only the log holds, to files, and starts a new log.
    pub fn flush(&self) -> Result<()> {
        self.shared.latest().tables.keys().try_for_each(|&table| self.shared.flush(table))?;
        self.shared.pack(0)?;
        self.shared.checkpoint()
    }

    /// Flushes, then rewrites every table as segments that do not overlap and hold no superseded row.
    pub fn compact(&self) -> Result<()> {
        self.flush()?;
        self.shared.compact_fully()
    }

    /// Afterwards no row or column that was deleted or superseded before the call is in any segment or in the log.
    /// Only segments that hold such rows, or lack their substring index, are rewritten. Topics are left as they are.
    ///
    /// Transactions and scans that began earlier keep their files, so hold none. This waits up to `patience` for
    /// them, and then fails. It calls `check` often, and stops with its error.
    pub fn erase(&self, patience: Duration, check: impl Fn() -> Result<()>) -> Result<()> {
        self.shared.erase(patience, check)
    }

    /// Stops background work and makes every commit durable. Later commits fail. Dropping does the same.
    pub fn close(&self) -> Result<()> {
        self.shared.maintenance.stop();
        if let Some(maintainer) = self.maintainer.lock().take()
            && maintainer.join().is_err()
        {
            tracing::error!("the background thread panicked");
        }
        let closed = self.shared.close_log();
        self.shared.files.drain();
        closed
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        if let Err(error) = self.close() {
            tracing::warn!("cannot close the store: {error}");
        }
    }
}

impl Shared {
    pub fn latest(&self) -> Arc<State> {
        self.state.read().clone()
    }

    pub fn new_id(&self) -> u64 {
        self.next_id.fetch_add(1, Ordering::Relaxed)
    }

    pub fn now(&self) -> i64 {
        self.options.clock.as_ref().map_or_else(|| micros_of(SystemTime::now()), |clock| clock.load(Ordering::Relaxed))
    }
}

fn micros_of(time: SystemTime) -> i64 {
    time.duration_since(SystemTime::UNIX_EPOCH).map_or(0, |since| since.as_micros() as i64)
}
