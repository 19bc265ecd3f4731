//! The server's end: a tree whose every call is a question to the client.

use super::{FileAnswer, FileCall, PairCall, PathCall};
use crate::cli_service::Link;
use crate::protocol::{PIECE_BYTES, Reply, Upload};
use bytes::Bytes;
use parking_lot::Mutex;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use weir_export::{Hold, Kind, Tree};
use weir_files::{Disk, DiskFile};

/// A full disk is noticed within so many bytes.
const UNCHECKED_BYTES: usize = 64 << 20;
/// No file that is read whole comes near this.
const MAX_READ_BYTES: usize = 1 << 30;
/// The client answers nothing else meanwhile.
const SYNCS_PER_CALL: usize = 256;

#[derive(Clone)]
pub struct BorrowedTree(Arc<Shared>);

struct Shared {
    link: Arc<Link>,
    next_number: AtomicU64,
    /// Bytes written since the last answer. It is held for a whole call, so that answers cannot be mixed up.
    turn: Mutex<usize>,
}

/// A file or a hold.
struct Numbered(BorrowedTree, u64);

impl BorrowedTree {
    pub(crate) fn new(link: Arc<Link>) -> Self {
        Self(Arc::new(Shared { link, next_number: 0.into(), turn: Mutex::new(0) }))
    }

    /// The answer, and the bytes that came before it.
    fn ask(&self, call: FileCall) -> io::Result<(FileAnswer, Vec<u8>)> {
        let (mut unchecked, mut bytes) = (self.0.turn.lock(), Vec::new());
        *unchecked = 0;
        self.0.link.send(Reply::File(call))?;
        loop {
            match self.0.link.wait()? {
                Upload::Input(piece) if bytes.len() < MAX_READ_BYTES => bytes.extend_from_slice(&piece),
                Upload::File(answer) => return Ok((answer?, bytes)),
                _ => return Err(io::Error::other("the client did not answer a question about its files")),
            }
        }
    }

    fn at(&self, path: &Path, call: PathCall) -> io::Result<FileAnswer> {
        Ok(self.ask(FileCall::At(path.into(), call))?.0)
    }

    fn between(&self, from: &Path, to: &Path, call: PairCall) -> io::Result<FileAnswer> {
        Ok(self.ask(FileCall::Between(from.into(), to.into(), call))?.0)
    }

    fn numbered(&self, path: &Path, call: fn(u64) -> PathCall) -> io::Result<(bool, Numbered)> {
        let number = self.0.next_number.fetch_add(1, Relaxed);
        Ok((self.at(path, call(number))?.is_so, Numbered(self.clone(), number)))
    }
}

impl Disk for BorrowedTree {
    fn create(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>> {
        Ok(Arc::new(self.numbered(path, PathCall::Create)?.1))
    }

    fn open(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>> {
        Ok(Arc::new(self.numbered(path, PathCall::Open)?.1))
    }

    fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        Ok(self.ask(FileCall::At(path.into(), PathCall::Read(None)))?.1)
    }

    fn read_ranges(&self, path: &Path, ranges: &[Range<u64>]) -> io::Result<Vec<Vec<u8>>> {
        let read = |range: &Range<u64>| {
            let (_, bytes) = self.ask(FileCall::At(path.into(), PathCall::Read(Some(range.clone()))))?;
            if bytes.len() as u64 == range.end - range.start {
                Ok(bytes)
            } else {
                Err(io::ErrorKind::UnexpectedEof.into())
            }
        };
        ranges.iter().map(read).collect()
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.between(from, to, PairCall::Rename).map(drop)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.at(path, PathCall::Remove).map(drop)
    }

    fn list(&self, directory: &Path) -> io::Result<Vec<PathBuf>> {
        Ok(self.at(directory, PathCall::List)?.paths.into_iter().map(Into::into).collect())
    }

    fn create_directory(&self, _: &Path) -> io::Result<()> {
        Err(io::Error::new(io::ErrorKind::Unsupported, "a client's directories are made one at a time"))
    }

    fn sync_directory(&self, directory: &Path) -> io::Result<()> {
        self.at(directory, PathCall::SyncDirectory).map(drop)
    }
}

impl Tree for BorrowedTree {
    fn resolve(&self, path: &Path) -> io::Result<PathBuf> {
        Ok(self.at(path, PathCall::Resolve)?.paths.into_iter().collect())
    }

    fn kind(&self, path: &Path) -> io::Result<Option<Kind>> {
        Ok(self.at(path, PathCall::Kind)?.kind)
    }

    fn make_directory(&self, path: &Path, is_private: bool) -> io::Result<()> {
        self.at(path, PathCall::MakeDirectory { is_private }).map(drop)
    }

    fn is_private(&self, path: &Path) -> bool {
        self.at(path, PathCall::IsPrivate).is_ok_and(|answer| answer.is_so)
    }

    fn remove_directory(&self, path: &Path) -> io::Result<()> {
        self.at(path, PathCall::RemoveDirectory).map(drop)
    }

    fn rename_to_new(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.between(from, to, PairCall::RenameToNew).map(drop)
    }

    fn is_replaceable(&self, directory: &Path) -> bool {
        self.at(directory, PathCall::IsReplaceable).is_ok_and(|answer| answer.is_so)
    }

    fn exchange(&self, one: &Path, other: &Path) -> io::Result<bool> {
        Ok(self.between(one, other, PairCall::Exchange)?.is_so)
    }

    fn copy_permissions(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.between(from, to, PairCall::CopyPermissions).map(drop)
    }

    fn sync_all(&self, paths: &[(PathBuf, Kind)]) -> io::Result<()> {
        let call = |paths: &[(PathBuf, Kind)]| {
            FileCall::SyncAll(paths.iter().map(|(path, kind)| (path.into(), *kind)).collect())
        };
        paths.chunks(SYNCS_PER_CALL).try_for_each(|paths| self.ask(call(paths)).map(drop))
    }

    fn hold(&self, directory: &Path) -> io::Result<Option<Hold>> {
        let (is_held, hold) = self.numbered(directory, PathCall::Hold)?;
        Ok(is_held.then(|| Box::new(hold) as Hold))
    }
}

impl DiskFile for Numbered {
    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let Shared { link, turn, .. } = &*self.0.0;
        let mut unchecked = turn.lock();
        link.send(Reply::File(FileCall::Write { file: self.1, offset }))?;
        for piece in bytes.chunks(PIECE_BYTES) {
            link.send(Reply::Output(Bytes::copy_from_slice(piece)))?;
        }
        *unchecked += bytes.len();
        let is_due = *unchecked > UNCHECKED_BYTES;
        drop(unchecked);
        if is_due { self.0.ask(FileCall::Check).map(drop) } else { Ok(()) }
    }

    fn truncate(&self, len: u64) -> io::Result<()> {
        self.0.ask(FileCall::Truncate(self.1, len)).map(drop)
    }

    fn sync(&self) -> io::Result<()> {
        self.0.ask(FileCall::Sync(self.1)).map(drop)
    }
}

impl Drop for Numbered {
    fn drop(&mut self) {
        let _turn = self.0.0.turn.lock();
        // A client that is gone has closed everything.
        let _ = self.0.0.link.send(Reply::File(FileCall::Close(self.1)));
    }
}
