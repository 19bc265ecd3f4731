//! Directories on top of the simulated disk, which has only files.
//!
//! A directory is an entry that holds a number, and its children lie under `/number`. So moving a directory is
//! renaming one entry, and is lost or kept with its parent's other unsynced changes, as on a real disk.

use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use weir_export::{Hold, Kind, Tree};
use weir_files::{Disk, DiskFile, SimDisk};

const MARK: &[u8] = b"directory ";
static NUMBERS: AtomicUsize = AtomicUsize::new(1);

#[derive(Clone, Default)]
pub struct SimTree {
    pub disk: SimDisk,
    pub can_exchange: bool,
    faults: Arc<Faults>,
}

#[derive(Default)]
struct Faults {
    steps: AtomicUsize,
    failing: parking_lot::Mutex<Range<usize>>,
}

impl Faults {
    fn step(&self) -> io::Result<()> {
        let fails = self.failing.lock().contains(&self.steps.fetch_add(1, Relaxed));
        if fails { Err(io::Error::other("the simulated disk failed")) } else { Ok(()) }
    }
}

impl SimTree {
    pub fn on(disk: SimDisk, can_exchange: bool) -> Self {
        Self { disk, can_exchange, faults: Arc::default() }
    }

    pub fn fail(&self, steps: Range<usize>) {
        *self.faults.failing.lock() = steps;
    }

    pub fn steps(&self) -> usize {
        self.faults.steps.load(Relaxed)
    }

    fn entry(&self, path: &Path) -> io::Result<PathBuf> {
        Ok(self.inside(path.parent().ok_or(ErrorKind::NotFound)?)?.join(path.file_name().unwrap()))
    }

    fn inside(&self, directory: &Path) -> io::Result<PathBuf> {
        if directory.parent().is_none() {
            return Ok("/0".into());
        }
        let entry = self.disk.read(&self.entry(directory)?)?;
        Ok(String::from_utf8_lossy(entry.strip_prefix(MARK).ok_or(ErrorKind::NotADirectory)?).into_owned().into())
    }

    fn free_entry(&self, path: &Path) -> io::Result<PathBuf> {
        self.faults.step()?;
        if self.kind(path)?.is_some() { Err(ErrorKind::AlreadyExists.into()) } else { self.entry(path) }
    }
}

impl Disk for SimTree {
    fn create(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>> {
        Ok(Arc::new(File(self.disk.create(&self.free_entry(path)?)?, self.faults.clone())))
    }

    fn open(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>> {
        Ok(Arc::new(File(self.disk.open(&self.entry(path)?)?, self.faults.clone())))
    }

    fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        self.disk.read(&self.entry(path)?)
    }

    fn read_ranges(&self, path: &Path, ranges: &[Range<u64>]) -> io::Result<Vec<Vec<u8>>> {
        self.disk.read_ranges(&self.entry(path)?, ranges)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.faults.step().and_then(|()| self.disk.rename(&self.entry(from)?, &self.entry(to)?))
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.faults.step().and_then(|()| self.disk.remove(&self.entry(path)?))
    }

    fn list(&self, directory: &Path) -> io::Result<Vec<PathBuf>> {
        let entries = self.disk.list(&self.inside(directory)?)?;
        Ok(entries.iter().map(|entry| directory.join(entry.file_name().unwrap())).collect())
    }

    fn create_directory(&self, directory: &Path) -> io::Result<()> {
        let Some(parent) = directory.parent().filter(|_| self.inside(directory).is_err()) else { return Ok(()) };
        self.create_directory(parent)?;
        self.make_directory(directory, false)?;
        self.sync_directory(parent)
    }

    fn sync_directory(&self, directory: &Path) -> io::Result<()> {
        self.faults.step().and_then(|()| self.disk.sync_directory(&self.inside(directory)?))
    }
}

impl Tree for SimTree {
    fn resolve(&self, path: &Path) -> io::Result<PathBuf> {
        Ok(path.components().collect())
    }

    fn kind(&self, path: &Path) -> io::Result<Option<Kind>> {
        Ok(match self.inside(path) {
            Ok(_) => Some(Kind::Directory),
            Err(_) => self.read(path).ok().map(|_| Kind::File),
        })
    }

    fn make_directory(&self, path: &Path, _: bool) -> io::Result<()> {
        let entry = self.disk.create(&self.free_entry(path)?)?;
        entry.write_at(0, &[MARK, format!("/{}", NUMBERS.fetch_add(1, Relaxed)).as_bytes()].concat())?;
        entry.sync()
    }

    fn is_private(&self, _: &Path) -> bool {
        true
    }

    fn remove_directory(&self, path: &Path) -> io::Result<()> {
        if self.list(path)?.is_empty() { self.remove(path) } else { Err(ErrorKind::DirectoryNotEmpty.into()) }
    }

    fn rename_to_new(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.disk.rename(&self.entry(from)?, &self.free_entry(to)?)
    }

    fn is_replaceable(&self, _: &Path) -> bool {
        true
    }

    fn exchange(&self, one: &Path, other: &Path) -> io::Result<bool> {
        self.faults.step()?;
        let (one, other, aside) = (self.entry(one)?, self.entry(other)?, PathBuf::from("/aside"));
        for (from, to) in [(&one, &aside), (&other, &one), (&aside, &other)].iter().filter(|_| self.can_exchange) {
            self.disk.rename(from, to)?;
        }
        Ok(self.can_exchange)
    }

    fn copy_permissions(&self, _: &Path, _: &Path) -> io::Result<()> {
        Ok(())
    }

    fn hold(&self, directory: &Path) -> io::Result<Option<Hold>> {
        Ok(Some(Box::new(self.inside(directory)?)))
    }
}

struct File(Arc<dyn DiskFile>, Arc<Faults>);

impl DiskFile for File {
    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.1.step().and_then(|()| self.0.write_at(offset, bytes))
    }

    fn truncate(&self, len: u64) -> io::Result<()> {
        self.1.step().and_then(|()| self.0.truncate(len))
    }

    fn sync(&self) -> io::Result<()> {
        self.1.step().and_then(|()| self.0.sync())
    }
}
