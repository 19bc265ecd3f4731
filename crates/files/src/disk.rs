//! The few file operations that Weir's durability rests on, so that tests can replace them.
//!
//! Written bytes are safe once their file is synced. A file's name, and its removal or
//! renaming, is safe once its directory is synced.

use parking_lot::Mutex;
use std::fs::{self, File, OpenOptions};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub trait Disk: Send + Sync {
    /// Opens an empty file for writing, in place of any that has the name.
    fn create(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>>;
    /// Opens an existing file for writing.
    fn open(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>>;
    fn read(&self, path: &Path) -> io::Result<Vec<u8>>;
    /// Reads exactly these ranges, or fails with `UnexpectedEof`. No file stays open.
    fn read_ranges(&self, path: &Path, ranges: &[Range<u64>]) -> io::Result<Vec<Vec<u8>>>;
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    fn remove(&self, path: &Path) -> io::Result<()>;
    fn list(&self, directory: &Path) -> io::Result<Vec<PathBuf>>;
    /// Creates a directory and its missing parents, durably.
    fn create_directory(&self, directory: &Path) -> io::Result<()>;
    #[track_caller]
    fn sync_directory(&self, directory: &Path) -> io::Result<()>;
}

pub trait DiskFile: Send + Sync {
    /// On failure, some of the bytes may have been written.
    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()>;
    fn truncate(&self, len: u64) -> io::Result<()>;
    /// Callers are tracked so that a test can leave out any one sync of the source.
    #[track_caller]
    fn sync(&self) -> io::Result<()>;
}

/// Of a file that should be there whole. `None` if the failure says nothing of the file.
pub fn damage_in(error: &io::Error) -> Option<&'static str> {
    const EIO: i32 = 5;
    match error.kind() {
        io::ErrorKind::UnexpectedEof => Some("it is cut short"),
        io::ErrorKind::NotFound => Some("it is missing"),
        _ => (error.raw_os_error() == Some(EIO)).then_some("the disk cannot read it"),
    }
}

/// The operating system's files.
#[derive(Debug, Clone, Copy, Default)]
pub struct OsDisk;

impl Disk for OsDisk {
    fn create(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>> {
        Ok(Arc::new(File::create(path)?))
    }

    fn open(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>> {
        Ok(Arc::new(OpenOptions::new().write(true).open(path)?))
    }

    fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        fs::read(path)
    }

    fn read_ranges(&self, path: &Path, ranges: &[Range<u64>]) -> io::Result<Vec<Vec<u8>>> {
        /// Zeroing so little costs less than a second system call.
        const SMALL_READ_BYTES: u64 = 16 << 10;
        let mut file = File::open(path)?;
        let read = |range: &Range<u64>| {
            let len = range.end - range.start;
            if len <= SMALL_READ_BYTES {
                let mut bytes = vec![0; len as usize];
                return file.read_exact_at(&mut bytes, range.start).map(|()| bytes);
            }
            // Unlike a positioned read, this fills the buffer without zeroing it first.
            let mut bytes = Vec::with_capacity(len as usize);
            file.seek(SeekFrom::Start(range.start))?;
            (&file).take(len).read_to_end(&mut bytes)?;
            if bytes.len() as u64 == len { Ok(bytes) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
        };
        ranges.iter().map(read).collect()
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path)
    }

    fn list(&self, directory: &Path) -> io::Result<Vec<PathBuf>> {
        fs::read_dir(directory)?.map(|entry| Ok(entry?.path())).collect()
    }

    fn create_directory(&self, directory: &Path) -> io::Result<()> {
        let directory = std::path::absolute(directory)?;
        let missing = directory.ancestors().take_while(|ancestor| !ancestor.exists()).count();
        fs::create_dir_all(&directory)?;
        directory.ancestors().skip(1).take(missing).try_for_each(|parent| self.sync_directory(parent))
    }

    fn sync_directory(&self, directory: &Path) -> io::Result<()> {
        File::open(directory)?.sync_all()
    }
}

impl DiskFile for File {
    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.write_all_at(bytes, offset)
    }

    fn truncate(&self, len: u64) -> io::Result<()> {
        self.set_len(len)
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }
}

/// Collects what is written, for a file that is bound for somewhere else than a disk.
#[derive(Default)]
pub struct MemoryFile(Mutex<Vec<u8>>);

impl MemoryFile {
    pub fn into_bytes(self) -> Vec<u8> {
        self.0.into_inner()
    }
}

impl DiskFile for MemoryFile {
    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let mut all = self.0.lock();
        let mut cursor = io::Cursor::new(&mut *all);
        cursor.set_position(offset);
        cursor.write_all(bytes)
    }

    fn truncate(&self, len: u64) -> io::Result<()> {
        self.0.lock().resize(len as usize, 0);
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        Ok(())
    }
}
