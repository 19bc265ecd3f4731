//! A [`Disk`] with what it takes to work in directories that are not Weir's own, and the real one.

use crate::Threads;
use rustix::fs::{Access, CWD, RenameFlags, renameat_with};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};
use std::any::Any;
use std::fs::{self, DirBuilder, File, OpenOptions, Permissions, TryLockError};
use std::io;
use std::ops::Range;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use weir_files::{Disk, DiskFile, OsDisk};

/// The disk starts on each stretch of this size as soon as it is written, so the last sync has little to do.
const WRITEBACK_BYTES: u64 = 2 << 20;
/// For larger writes Linux takes huge pages, which cost a virtual machine twice as much to fill.
const WRITE_BYTES: usize = 512 << 10;
/// Syncs wait for the disk, not for a core, and those that come together share its flush.
const SYNC_THREADS: usize = 16;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    File,
    Directory,
    /// A symbolic link, a pipe or a device.
    Other,
}

/// A lock that ends when it is dropped, or with its process.
pub type Hold = Box<dyn Any + Send + Sync>;

/// Here [`Disk::rename`] moves directories too. As with files, a change is safe once its parent is synced.
pub trait Tree: Disk {
    /// The path with its symbolic links followed, as far as it exists.
    fn resolve(&self, path: &Path) -> io::Result<PathBuf>;
    /// Follows no link in the last name.
    fn kind(&self, path: &Path) -> io::Result<Option<Kind>>;
    /// Fails if the name is taken. A private directory is for its owner alone.
    fn make_directory(&self, path: &Path, is_private: bool) -> io::Result<()>;
    /// Whether it is a private directory of this user's.
    fn is_private(&self, path: &Path) -> bool;
    /// Fails unless it is empty.
    fn remove_directory(&self, path: &Path) -> io::Result<()>;
    /// Fails if the name is taken.
    fn rename_to_new(&self, from: &Path, to: &Path) -> io::Result<()>;
    /// Whether another directory could take this one's place unnoticed.
    fn is_replaceable(&self, directory: &Path) -> bool;
    /// Swaps two names in one step. Gives `false`, and does nothing, on a file system that cannot.
    fn exchange(&self, one: &Path, other: &Path) -> io::Result<bool>;
    /// Lets the same people read `to` as can read `from`.
    fn copy_permissions(&self, from: &Path, to: &Path) -> io::Result<()>;
    /// Locks a directory, unless someone else has.
    fn hold(&self, directory: &Path) -> io::Result<Option<Hold>>;

    /// Syncs files and directories, in any order.
    fn sync_all(&self, paths: &[(PathBuf, Kind)]) -> io::Result<()> {
        let sync = |(path, kind): &(PathBuf, Kind)| match kind {
            Kind::File => self.open(path)?.sync(),
            _ => self.sync_directory(path),
        };
        let threads = Threads { count: SYNC_THREADS.min(paths.len() / 4), stack_bytes: 256 << 10 };
        Ok(threads.map_in_order(paths.iter().map(Ok), |path| Ok(sync(path)?), Ok)?)
    }
}

/// The operating system's files, created as the caller's own process would create them.
pub struct CallerDisk {
    pub umask: u32,
    /// The caller's current directory.
    pub directory: Option<PathBuf>,
}

impl Disk for CallerDisk {
    /// Unlike the store's disk, it replaces nothing.
    fn create(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>> {
        let mode = 0o666 & !self.umask;
        let file = OpenOptions::new().write(true).create_new(true).mode(mode).open(path)?;
        // The server's own umask may have taken more away. Some file systems have no modes to set.
        let _ = file.set_permissions(Permissions::from_mode(mode));
        Ok(Arc::new(EagerFile(file)))
    }

    fn open(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>> {
        Ok(Arc::new(EagerFile(OpenOptions::new().write(true).open(path)?)))
    }

    fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        OsDisk.read(path)
    }

    fn read_ranges(&self, path: &Path, ranges: &[Range<u64>]) -> io::Result<Vec<Vec<u8>>> {
        OsDisk.read_ranges(path, ranges)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        OsDisk.rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        OsDisk.remove(path)
    }

    fn list(&self, directory: &Path) -> io::Result<Vec<PathBuf>> {
        OsDisk.list(directory)
    }

    fn create_directory(&self, directory: &Path) -> io::Result<()> {
        OsDisk.create_directory(directory)
    }

    fn sync_directory(&self, directory: &Path) -> io::Result<()> {
        OsDisk.sync_directory(directory)
    }
}

impl Tree for CallerDisk {
    fn resolve(&self, path: &Path) -> io::Result<PathBuf> {
        match (path.canonicalize(), path.parent().zip(path.file_name())) {
            (Err(error), Some((parent, name))) if error.kind() == io::ErrorKind::NotFound => {
                Ok(self.resolve(parent)?.join(name))
            }
            (resolved, _) => resolved,
        }
    }

    fn kind(&self, path: &Path) -> io::Result<Option<Kind>> {
        match fs::symlink_metadata(path) {
            Ok(found) if found.is_file() => Ok(Some(Kind::File)),
            Ok(found) => Ok(Some(if found.is_dir() { Kind::Directory } else { Kind::Other })),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error),
        }
    }

    fn make_directory(&self, path: &Path, is_private: bool) -> io::Result<()> {
        const SET_GROUP_ID: u32 = 0o2000;
        let mode = if is_private { 0o700 } else { 0o777 & !self.umask };
        DirBuilder::new().mode(mode).create(path)?;
        let made = fs::metadata(path)?.mode();
        if made & 0o777 != mode {
            // As for a file.
            let _ = fs::set_permissions(path, Permissions::from_mode(mode | made & SET_GROUP_ID));
        }
        Ok(())
    }

    fn is_private(&self, path: &Path) -> bool {
        fs::symlink_metadata(path).is_ok_and(|found| found.is_dir() && is_own(&found) && found.mode() & 0o077 == 0)
    }

    fn remove_directory(&self, path: &Path) -> io::Result<()> {
        fs::remove_dir(path)
    }

    fn rename_to_new(&self, from: &Path, to: &Path) -> io::Result<()> {
        match rename_with(from, to, RenameFlags::NOREPLACE)? {
            true => Ok(()),
            false if self.kind(to)?.is_some() => Err(io::ErrorKind::AlreadyExists.into()),
            false => fs::rename(from, to),
        }
    }

    fn is_replaceable(&self, directory: &Path) -> bool {
        let Some(parent) = directory.parent() else { return false };
        let is_plain = |(own, above): (fs::Metadata, fs::Metadata)| own.dev() == above.dev() && is_own(&own);
        fs::metadata(directory).ok().zip(fs::metadata(parent).ok()).is_some_and(is_plain)
            && [parent, directory].iter().all(|path| rustix::fs::access(*path, Access::WRITE_OK).is_ok())
            && !self.directory.as_ref().is_some_and(|current| current.starts_with(directory))
    }

    fn exchange(&self, one: &Path, other: &Path) -> io::Result<bool> {
        rename_with(one, other, RenameFlags::EXCHANGE)
    }

    fn copy_permissions(&self, from: &Path, to: &Path) -> io::Result<()> {
        let (old, new) = (fs::metadata(from)?, fs::metadata(to)?);
        let has_group = old.gid() == new.gid() || std::os::unix::fs::chown(to, None, Some(old.gid())).is_ok();
        let mode = old.mode() & if old.is_dir() { 0o7777 } else { 0o777 } & if has_group { !0 } else { !0o070 };
        if new.mode() & 0o7777 == mode { Ok(()) } else { fs::set_permissions(to, Permissions::from_mode(mode)) }
    }

    fn hold(&self, directory: &Path) -> io::Result<Option<Hold>> {
        let opened = File::open(directory)?;
        match opened.try_lock() {
            Ok(()) => Ok(Some(Box::new(opened))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }
}

fn is_own(found: &fs::Metadata) -> bool {
    found.uid() == rustix::process::geteuid().as_raw()
}

/// Gives `false` if the file system does not know the flag.
fn rename_with(from: &Path, to: &Path, flag: RenameFlags) -> io::Result<bool> {
    match renameat_with(CWD, from, CWD, to, flag) {
        Ok(()) => Ok(true),
        Err(Errno::INVAL | Errno::NOSYS | Errno::NOTSUP) => Ok(false),
        Err(error) => Err(error.into()),
    }
}

/// A file that is written from start to end.
struct EagerFile(File);

impl DiskFile for EagerFile {
    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        for (offset, bytes) in (offset..).step_by(WRITE_BYTES).zip(bytes.chunks(WRITE_BYTES)) {
            self.0.write_at(offset, bytes)?;
            let [start, end] = [offset, offset + bytes.len() as u64].map(|at| at - at % WRITEBACK_BYTES);
            if start < end {
                start_writeback(&self.0, start..end);
            }
        }
        Ok(())
    }

    fn truncate(&self, len: u64) -> io::Result<()> {
        self.0.truncate(len)
    }

    fn sync(&self) -> io::Result<()> {
        self.0.sync()
    }
}

#[cfg(target_os = "linux")]
fn start_writeback(file: &File, range: Range<u64>) {
    use std::os::fd::AsRawFd;
    let (offset, length) = (range.start as _, (range.end - range.start) as _);
    // SAFETY: the call takes only integers, and the file is open. Any failure shows again in the sync.
    unsafe { libc::sync_file_range(file.as_raw_fd(), offset, length, libc::SYNC_FILE_RANGE_WRITE) };
}

#[cfg(not(target_os = "linux"))]
fn start_writeback(_: &File, _: Range<u64>) {}
