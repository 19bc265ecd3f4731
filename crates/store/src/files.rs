//! The life of the immutable files that the log names: segments, and the messages of topics.
//!
//! A file is deleted when the last reference to it goes, unless the log names it.
//! So a rolled-back write cleans up after itself, and a running scan outlives a compaction.
//! With a keeper, segments live the same life there, and none is in the directory.

use crate::state::State;
use itertools::Itertools;
use parking_lot::{Mutex, RwLock};
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::thread::{self, JoinHandle};
use weir_files::{Disk, DiskFile, SegmentKeeper, SegmentName, segment_id_of, segment_path};
use weir_types::{Error, Result};

const FILE_THREADS: usize = 2;
/// Each waiting sync holds a file open.
const WAITING_FILE_JOBS: usize = 32;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Segment,
    Messages,
}

impl Kind {
    const ALL: [Self; 2] = [Self::Segment, Self::Messages];

    pub fn directory(self, database: &Path) -> PathBuf {
        database.join(if self == Self::Segment { "segments" } else { "topics" })
    }

    pub fn path(self, database: &Path, id: u64) -> PathBuf {
        let path = segment_path(&self.directory(database), id);
        if self == Self::Segment { path } else { path.with_extension("messages") }
    }
}

pub struct StoredFile {
    disk: Arc<dyn Disk>,
    kind: Kind,
    id: u64,
    path: PathBuf,
    /// If it is with a keeper, its path only stands for it.
    kept: Option<(Arc<dyn SegmentKeeper>, SegmentName)>,
    is_logged: AtomicBool,
    synced: Arc<OnceLock<Result<()>>>,
    unwanted: Arc<Unwanted>,
}

/// Segments that the log no longer names, until they are deleted.
type Unwanted = Mutex<BTreeMap<PathBuf, Weak<StoredFile>>>;

impl StoredFile {
    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn segment_id(&self) -> Option<u64> {
        (self.kind == Kind::Segment).then_some(self.id)
    }

    pub fn set_logged(&self, is_logged: bool) {
        self.is_logged.store(is_logged, Ordering::Release);
    }
}

impl Drop for StoredFile {
    fn drop(&mut self) {
        if *self.is_logged.get_mut() {
            return;
        }
        let removed = match &self.kept {
            Some((keeper, name)) => {
                keeper.release(*name);
                Ok(())
            }
            None => remove(&*self.disk, &self.path),
        };
        match removed {
            Ok(()) => drop(self.unwanted.lock().remove(&self.path)),
            Err(error) => {
                tracing::debug!("{error}");
                self.unwanted.lock().insert(self.path.clone(), Weak::new());
            }
        }
    }
}

/// A file that is not there counts as removed.
pub fn remove(disk: &dyn Disk, path: &Path) -> Result<()> {
    match disk.remove(path) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(()),
        removed => removed.map_err(failed("delete", path)),
    }
}

/// A file that is being written.
pub struct NewFile {
    pub output: Arc<dyn DiskFile>,
    pub stored: Arc<StoredFile>,
}

type FileJob = Box<dyn FnOnce() + Send>;

/// The directories of files, and the threads that sync and delete them.
pub struct Files {
    disk: Arc<dyn Disk>,
    database: PathBuf,
    pub keeper: Option<Arc<dyn SegmentKeeper>>,
    workers: RwLock<Option<Workers>>,
    unwanted: Arc<Unwanted>,
}

struct Workers {
    jobs: crossbeam_channel::Sender<FileJob>,
    threads: Vec<JoinHandle<()>>,
}

impl Files {
    pub fn open(
        disk: Arc<dyn Disk>,
        database: &Path,
        keeper: Option<Arc<dyn SegmentKeeper>>,
        background: bool,
    ) -> Result<Self> {
        for directory in Kind::ALL.map(|kind| kind.directory(database)) {
            disk.create_directory(&directory).map_err(failed("create", &directory))?;
        }
        let start = || {
            let (jobs, waiting) = crossbeam_channel::bounded::<FileJob>(WAITING_FILE_JOBS);
            let spawn = |waiting: crossbeam_channel::Receiver<FileJob>| {
                thread::Builder::new().name("weir-files".into()).spawn(move || waiting.iter().for_each(|job| job()))
            };
            let threads = std::iter::repeat_n(waiting, FILE_THREADS).map(spawn).try_collect();
            threads.map(|threads| Workers { jobs, threads }).map_err(|error| Error::io("cannot start a thread", error))
        };
        let workers = RwLock::new(background.then(start).transpose()?);
        Ok(Self { disk, database: database.into(), keeper, workers, unwanted: Arc::default() })
    }

    pub fn list(&self) -> Result<BTreeSet<(Kind, u64)>> {
        let mut found = BTreeSet::new();
        for kind in Kind::ALL {
            let directory = kind.directory(&self.database);
            for path in self.disk.list(&directory).map_err(failed("list", &directory))? {
                let id = segment_id_of(&path.with_extension("parquet"));
                found.extend(id.filter(|&id| kind.path(&self.database, id) == path).map(|id| (kind, id)));
            }
        }
        Ok(found)
    }

    /// Takes charge of the files that a recovered state names, and deletes the rest.
    pub fn adopt(&self, state: &State, mut on_disk: BTreeSet<(Kind, u64)>) {
        if self.keeper.is_some() {
            state.segments().for_each(|segment| _ = segment.file.set(self.kept_file(segment.name(), true)));
        }
        let segments = state.segments().filter(|_| self.keeper.is_none());
        let segments = segments.map(|segment| (Kind::Segment, segment.id.0, &segment.file));
        let messages = state.topics.files.0.values().map(|used| (Kind::Messages, used.file.id, &used.file.handle));
        for (kind, id, handle) in segments.chain(messages) {
            on_disk.remove(&(kind, id));
            handle.get_or_init(|| self.file(kind, id, true));
        }
        on_disk.into_iter().for_each(|(kind, id)| drop(self.file(kind, id, false)));
    }

    fn file(&self, kind: Kind, id: u64, is_logged: bool) -> Arc<StoredFile> {
        self.stored(kind, id, None, is_logged)
    }

    pub fn kept_file(&self, name: SegmentName, is_logged: bool) -> Arc<StoredFile> {
        self.stored(Kind::Segment, name.id, Some(name), is_logged)
    }

    fn stored(&self, kind: Kind, id: u64, name: Option<SegmentName>, is_logged: bool) -> Arc<StoredFile> {
        let (disk, path) = (self.disk.clone(), kind.path(&self.database, id));
        let (kept, unwanted) = (self.keeper.clone().zip(name), self.unwanted.clone());
        Arc::new(StoredFile {
            disk,
            kind,
            id,
            path,
            kept,
            is_logged: is_logged.into(),
            synced: Arc::default(),
            unwanted,
        })
    }

    /// Lets a file go with its last reference.
    pub fn release(&self, file: &Arc<StoredFile>) {
        file.set_logged(false);
        if file.kind == Kind::Segment {
            self.unwanted.lock().insert(file.path.clone(), Arc::downgrade(file));
        }
    }

    pub fn unwanted_segments(&self) -> Vec<PathBuf> {
        self.unwanted.lock().keys().cloned().collect()
    }

    /// Deletes those of the unwanted files that nothing holds, and leaves the paths of the rest.
    pub fn keep_undeleted(&self, paths: &mut Vec<PathBuf>) -> Result<()> {
        let mut unwanted = self.unwanted.lock();
        for path in paths.iter() {
            // A file whose last reference has gone takes itself off the list, unless it could not be deleted.
            if unwanted.get(path).is_some_and(|file| file.ptr_eq(&Weak::new())) {
                remove(&*self.disk, path)?;
                unwanted.remove(path);
            }
        }
        paths.retain(|path| unwanted.contains_key(path));
        Ok(())
    }

    pub fn sync_deletions(&self, check: &dyn Fn() -> Result<()>) -> Result<()> {
        self.keeper.iter().try_for_each(|keeper| keeper.erase(check))?;
        let directory = Kind::Segment.directory(&self.database);
        self.disk.sync_directory(&directory).map_err(failed("sync", &directory))
    }

    pub fn create(&self, kind: Kind, id: u64) -> Result<NewFile> {
        let stored = self.file(kind, id, false);
        Ok(NewFile { output: self.disk.create(&stored.path).map_err(failed("create", &stored.path))?, stored })
    }

    pub fn start_sync(&self, NewFile { output, stored }: NewFile) -> Arc<StoredFile> {
        let (path, synced) = (stored.path.clone(), stored.synced.clone());
        self.in_background(move || _ = synced.set(output.sync().map_err(failed("sync", &path))));
        stored
    }

    /// Runs a job on a file thread, or here if there are none.
    pub fn in_background(&self, job: impl FnOnce() + Send + 'static) {
        match &*self.workers.read() {
            Some(workers) => workers.jobs.send(Box::new(job)).unwrap_or_else(|unsent| unsent.0()),
            None => job(),
        }
    }

    /// Finishes the waiting jobs and ends the threads.
    pub fn drain(&self) {
        let workers = self.workers.write().take();
        if let Some(Workers { jobs, threads }) = workers {
            drop(jobs);
            threads.into_iter().for_each(|thread| drop(thread.join()));
        }
        self.keeper.iter().for_each(|keeper| keeper.close());
    }

    /// Returns once newly written files would survive a power loss.
    pub fn wait_until_synced(&self, files: &[Arc<StoredFile>]) -> Result<()> {
        let kept = files.iter().filter_map(|file| Some(file.kept.as_ref()?.1)).collect_vec();
        self.keeper.iter().filter(|_| !kept.is_empty()).try_for_each(|keeper| keeper.wait_until_kept(&kept))?;
        let files = files.iter().filter(|file| file.kept.is_none()).collect_vec();
        for kind in Kind::ALL.into_iter().filter(|&kind| files.iter().any(|file| file.kind == kind)) {
            let directory = kind.directory(&self.database);
            self.disk.sync_directory(&directory).map_err(failed("sync", &directory))?;
        }
        files.iter().try_for_each(|file| file.synced.wait().clone())
    }
}

/// Adds what was being done, and to which file, to an error.
pub fn failed<E: Into<Error>>(verb: &str, path: &Path) -> impl FnOnce(E) -> Error {
    move |error| error.into().context(format_args!("cannot {verb} {}", path.display()))
}
