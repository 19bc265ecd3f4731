//! A disk in memory that can lose power, fill up and fail a sync, for tests of anything that writes.
//!
//! Every operation that changes or syncs something is a step. Directories themselves are not modelled.

use crate::disk::{Disk, DiskFile};
use parking_lot::{Mutex, MutexGuard};
use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::ops::Range;
use std::panic::Location;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// What a power loss does to whatever was not synced.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Loss {
    /// Only the process died. What was not synced is still there, and still not safe.
    Nothing,
    /// Unsynced bytes and directory changes are all gone.
    Unsynced,
    /// Directory changes survive, but only the first half of each file's unsynced writes.
    TornWrite,
    /// Directory changes survive, and unsynced writes do too, except for each file's first, which leaves what was there or zeros.
    Reordered,
    /// Unsynced bytes and removals survive, but no unsynced creation or rename.
    NewNames,
}

impl Loss {
    pub const ALL: [Self; 5] = [Self::Nothing, Self::Unsynced, Self::TornWrite, Self::Reordered, Self::NewNames];
}

/// A call of a sync in the source.
pub type SyncSite = &'static Location<'static>;

/// Clones are the same disk.
#[derive(Clone, Default)]
pub struct SimDisk(Arc<Mutex<Contents>>);

#[derive(Clone, Default)]
struct Contents {
    files: Vec<File>,
    names: BTreeMap<PathBuf, usize>,
    synced_names: BTreeMap<PathBuf, usize>,
    steps: usize,
    fails_from: Option<usize>,
    fails_once_at: Option<usize>,
    capacity_bytes: Option<usize>,
    failing_syncs: usize,
    syncs: usize,
    sync_sites: BTreeSet<SyncSite>,
    omitted_sync: Option<SyncSite>,
    bytes_read: usize,
}

#[derive(Clone, Default)]
struct File {
    bytes: Vec<u8>,
    synced: Vec<u8>,
    unsynced: Vec<Write>,
}

#[derive(Clone)]
enum Write {
    At(usize, Vec<u8>),
    Truncate(usize),
}

impl Write {
    fn apply(&self, file: &mut Vec<u8>) {
        match self {
            Self::At(offset, bytes) => {
                file.resize(file.len().max(offset + bytes.len()), 0);
                file[*offset..][..bytes.len()].copy_from_slice(bytes);
            }
            Self::Truncate(len) => file.resize(*len, 0),
        }
    }
}

impl File {
    fn write(&mut self, write: Write) {
        write.apply(&mut self.bytes);
        self.unsynced.push(write);
    }

    fn after(&self, loss: Loss) -> Self {
        let mut writes = self.unsynced.clone();
        match loss {
            Loss::Nothing => return self.clone(),
            Loss::Unsynced => writes.clear(),
            Loss::TornWrite => {
                writes.truncate(writes.len() / 2 + 1);
                if let Some(Write::At(_, bytes)) = writes.last_mut() {
                    bytes.truncate(bytes.len() / 2);
                }
            }
            Loss::Reordered => {
                if let Some(Write::At(offset, bytes)) = writes.first_mut() {
                    let old = self.synced.iter().skip(*offset).chain(std::iter::repeat(&0));
                    bytes.iter_mut().zip(old).for_each(|(byte, old)| *byte = *old);
                }
            }
            Loss::NewNames => {}
        }
        let mut bytes = self.synced.clone();
        writes.iter().for_each(|write| write.apply(&mut bytes));
        Self { synced: bytes.clone(), bytes, unsynced: Vec::new() }
    }
}

impl SimDisk {
    pub fn new() -> Self {
        Self::default()
    }

    /// Makes this step and every later one fail, as if the power had gone. Steps count from 0.
    pub fn fail_from(&self, step: usize) {
        self.0.lock().fails_from = Some(step);
    }

    /// Makes this one step fail.
    pub fn fail_once_at(&self, step: usize) {
        self.0.lock().fails_once_at = Some(step);
    }

    /// Makes the next syncs of files fail. As on Linux, the bytes stay readable but never reach the disk.
    pub fn fail_syncs(&self, count: usize) {
        self.0.lock().failing_syncs = count;
    }

    /// Makes the syncs that are called there do nothing, after a reboot too.
    pub fn omit_sync(&self, site: SyncSite) {
        self.0.lock().omitted_sync = Some(site);
    }

    /// Those that have been called, before a reboot too.
    pub fn sync_sites(&self) -> BTreeSet<SyncSite> {
        self.0.lock().sync_sites.clone()
    }

    /// Limits the total size of the files.
    pub fn set_capacity(&self, bytes: Option<usize>) {
        self.0.lock().capacity_bytes = bytes;
    }

    pub fn steps(&self) -> usize {
        self.0.lock().steps
    }

    pub fn syncs(&self) -> usize {
        self.0.lock().syncs
    }

    pub fn bytes_read(&self) -> usize {
        self.0.lock().bytes_read
    }

    pub fn used_bytes(&self) -> usize {
        self.0.lock().used_bytes()
    }

    /// Changes a file's bytes behind the back of whoever wrote it.
    pub fn tamper(&self, path: &Path, change: impl FnOnce(&mut Vec<u8>)) -> io::Result<()> {
        let mut contents = self.0.lock();
        let index = contents.find(path)?;
        let file = &mut contents.files[index];
        change(&mut file.bytes);
        (file.synced, file.unsynced) = (file.bytes.clone(), Vec::new());
        Ok(())
    }

    /// A new, healthy disk with what this one would hold after a power loss now.
    pub fn reboot(&self, loss: Loss) -> Self {
        let contents = self.0.lock();
        let mut names = match loss {
            Loss::Unsynced | Loss::NewNames => contents.synced_names.clone(),
            _ => contents.names.clone(),
        };
        if loss == Loss::NewNames {
            names.retain(|path, _| contents.names.contains_key(path));
        }
        let synced_names = if loss == Loss::Nothing { contents.synced_names.clone() } else { names.clone() };
        let mut files = vec![File::default(); contents.files.len()];
        for &index in names.values().chain(synced_names.values()) {
            files[index] = contents.files[index].after(loss);
        }
        let (sync_sites, omitted_sync) = (contents.sync_sites.clone(), contents.omitted_sync);
        Self(Arc::new(Mutex::new(Contents {
            files,
            names,
            synced_names,
            sync_sites,
            omitted_sync,
            ..Contents::default()
        })))
    }

    fn step(&self) -> io::Result<MutexGuard<'_, Contents>> {
        let mut contents = self.0.lock();
        let step = contents.steps;
        contents.steps += 1;
        if contents.fails_from.is_some_and(|first| step >= first) || contents.fails_once_at == Some(step) {
            return Err(io::Error::other("the simulated disk failed"));
        }
        Ok(contents)
    }
}

impl Contents {
    fn omits(&mut self, site: SyncSite) -> bool {
        self.sync_sites.insert(site);
        self.omitted_sync == Some(site)
    }

    fn find(&self, path: &Path) -> io::Result<usize> {
        self.names.get(path).copied().ok_or_else(|| io::ErrorKind::NotFound.into())
    }

    fn used_bytes(&self) -> usize {
        self.names.values().map(|&index| self.files[index].bytes.len()).sum()
    }
}

impl Disk for SimDisk {
    fn create(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>> {
        let mut contents = self.step()?;
        let index = contents.find(path).unwrap_or(contents.files.len());
        match contents.files.get_mut(index) {
            Some(file) => file.write(Write::Truncate(0)),
            None => contents.files.push(File::default()),
        }
        contents.names.insert(path.into(), index);
        Ok(Arc::new(SimFile { disk: self.clone(), index }))
    }

    fn open(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>> {
        Ok(Arc::new(SimFile { disk: self.clone(), index: self.0.lock().find(path)? }))
    }

    fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        let contents = self.0.lock();
        Ok(contents.files[contents.find(path)?].bytes.clone())
    }

    fn read_ranges(&self, path: &Path, ranges: &[Range<u64>]) -> io::Result<Vec<Vec<u8>>> {
        let mut contents = self.0.lock();
        contents.bytes_read += ranges.iter().map(|range| (range.end - range.start) as usize).sum::<usize>();
        let bytes = &contents.files[contents.find(path)?].bytes;
        let read = |range: &Range<u64>| bytes.get(range.start as usize..range.end as usize).map(<[u8]>::to_vec);
        ranges.iter().map(|range| read(range).ok_or_else(|| io::ErrorKind::UnexpectedEof.into())).collect()
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let mut contents = self.step()?;
        let index = contents.names.remove(from).ok_or(io::ErrorKind::NotFound)?;
        contents.names.insert(to.into(), index);
        Ok(())
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.step()?.names.remove(path).map(drop).ok_or_else(|| io::ErrorKind::NotFound.into())
    }

    fn list(&self, directory: &Path) -> io::Result<Vec<PathBuf>> {
        Ok(self.0.lock().names.keys().filter(|path| path.parent() == Some(directory)).cloned().collect())
    }

    fn create_directory(&self, _: &Path) -> io::Result<()> {
        self.step().map(drop)
    }

    fn sync_directory(&self, directory: &Path) -> io::Result<()> {
        let contents = &mut *self.step()?;
        if contents.omits(Location::caller()) {
            return Ok(());
        }
        let Contents { names, synced_names, .. } = contents;
        let is_inside = |path: &Path| path.parent() == Some(directory);
        synced_names.retain(|path, _| !is_inside(path));
        synced_names
            .extend(names.iter().filter(|(path, _)| is_inside(path)).map(|(path, &index)| (path.clone(), index)));
        Ok(())
    }
}

struct SimFile {
    disk: SimDisk,
    index: usize,
}

impl DiskFile for SimFile {
    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let mut contents = self.disk.step()?;
        let free = contents.capacity_bytes.map(|capacity| capacity.saturating_sub(contents.used_bytes()));
        let file = &mut contents.files[self.index];
        let fitting = free.map_or(usize::MAX, |free| (file.bytes.len() + free).saturating_sub(offset as usize));
        if fitting > 0 {
            file.write(Write::At(offset as usize, bytes[..bytes.len().min(fitting)].to_vec()));
        }
        if fitting < bytes.len() { Err(io::ErrorKind::StorageFull.into()) } else { Ok(()) }
    }

    fn truncate(&self, len: u64) -> io::Result<()> {
        self.disk.step()?.files[self.index].write(Write::Truncate(len as usize));
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        let contents = &mut *self.disk.step()?;
        if contents.omits(Location::caller()) {
            return Ok(());
        }
        let File { synced, unsynced, .. } = &mut contents.files[self.index];
        let writes = std::mem::take(unsynced);
        if contents.failing_syncs > 0 {
            contents.failing_syncs -= 1;
            return Err(io::Error::other("the simulated disk could not sync"));
        }
        contents.syncs += 1;
        writes.iter().for_each(|write| write.apply(synced));
        Ok(())
    }
}
