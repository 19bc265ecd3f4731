//! The client's end: does what the server asks of its files, as far as the command can need it.

use super::{FileAnswer, FileCall, FileError, PairCall, PathCall};
use std::collections::HashMap;
use std::ffi::OsString;
use std::io;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use weir_engine::CallerContext;
use weir_export::{CallerDisk, Hold, Kind, LISTING_NAME, Survey, Tree, is_unfinished};
use weir_files::{Disk, DiskFile};
use weir_types::{Error, Result};

/// What a command does with its one path.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Loan {
    Read,
    Create,
    /// What an earlier export left there.
    Replace,
}

pub struct Lender {
    disk: CallerDisk,
    loan: Loan,
    /// As the server will name it, and with its links followed.
    named: PathBuf,
    target: PathBuf,
    /// The files under the target that may be moved away, or `None` if the whole target may.
    replaceable: Option<Vec<PathBuf>>,
    files: HashMap<u64, Arc<dyn DiskFile>>,
    holds: HashMap<u64, Hold>,
    scratch: Vec<PathBuf>,
    next_write: Option<(u64, u64)>,
    /// Once a write has failed, nothing more is synced or published.
    failed_write: Option<FileError>,
}

impl Lender {
    pub fn new(context: &CallerContext, path: &Path, loan: Loan) -> Result<Self> {
        let (disk, named) = (context.disk(), context.resolve(path)?);
        let look = || {
            let target = disk.resolve(&named)?;
            let replaceable = match (disk.kind(&target)?, loan) {
                (None, _) | (Some(Kind::File), Loan::Replace) => None,
                (Some(Kind::Directory), Loan::Replace) => {
                    let survey = Survey::of(&disk, &target)?;
                    let listed = survey.earlier.iter().map(|name| target.join(name));
                    survey.has_others.then(|| listed.collect())
                }
                (Some(Kind::Directory), _) if disk.list(&target)?.is_empty() => None,
                _ => Some(Vec::new()),
            };
            Ok((target, replaceable))
        };
        let (target, replaceable) =
            look().map_err(|cause| Error::io(format_args!("cannot use {}", path.display()), cause))?;
        let (files, holds, scratch, next_write, failed_write) = Default::default();
        Ok(Self { disk, loan, named, target, replaceable, files, holds, scratch, next_write, failed_write })
    }

    /// Takes the bytes that follow a [`FileCall::Write`]. Gives `false` if none was announced.
    pub fn write(&mut self, bytes: &[u8]) -> bool {
        let Some((file, offset)) = self.next_write else { return false };
        self.next_write = Some((file, offset.saturating_add(bytes.len() as u64)));
        if self.failed_write.is_none() {
            self.failed_write = self.file(file).and_then(|file| file.write_at(offset, bytes)).err().map(Into::into);
        }
        true
    }

    /// The answer if the call has one, and the bytes to send before it.
    pub fn call(&mut self, call: FileCall) -> Option<(Result<FileAnswer, FileError>, Vec<u8>)> {
        let (mut answer, mut bytes) = (FileAnswer::default(), Vec::new());
        let written = self.failed_write.clone().map_or(Ok(()), |failure| Err(io::Error::from(failure)));
        let outcome = match call {
            FileCall::Write { file, offset } => {
                self.next_write = Some((file, offset));
                return None;
            }
            FileCall::Close(number) => {
                self.files.remove(&number);
                self.holds.remove(&number);
                return None;
            }
            FileCall::Check => written,
            FileCall::Truncate(file, len) => written.and_then(|()| self.file(file)?.truncate(len)),
            FileCall::Sync(file) => written.and_then(|()| self.file(file)?.sync()),
            FileCall::SyncAll(paths) => written.and_then(|()| self.sync_all(paths)),
            FileCall::At(path, call) => self.at(path.as_ref(), call, &mut answer, &mut bytes),
            FileCall::Between(from, to, call) => {
                written.and_then(|()| self.between(from.as_ref(), to.as_ref(), call, &mut answer))
            }
        };
        Some((outcome.map(|()| answer).map_err(Into::into), bytes))
    }

    fn at(&mut self, path: &Path, call: PathCall, answer: &mut FileAnswer, bytes: &mut Vec<u8>) -> io::Result<()> {
        let place = self.place_of(path);
        let is_allowed = match (&call, place, self.loan) {
            (_, Place::Elsewhere, _) => false,
            (PathCall::Resolve | PathCall::Kind | PathCall::List, ..) => true,
            (PathCall::Read(_), Place::Target, Loan::Read) => true,
            (.., Loan::Read) => false,
            (PathCall::Read(_), ..) => place == Place::Target && path.ends_with(LISTING_NAME),
            (PathCall::Create(_) | PathCall::Open(_), ..) => self.is_own_scratch(path),
            (PathCall::Remove, ..) => place == Place::Scratch || path == self.target.join(LISTING_NAME),
            _ => true,
        };
        allow(is_allowed, path)?;
        let disk = &self.disk;
        match call {
            PathCall::Create(number) => drop(self.files.insert(number, disk.create(path)?)),
            PathCall::Open(number) => drop(self.files.insert(number, disk.open(path)?)),
            PathCall::Hold(number) => {
                answer.is_so = disk.hold(path)?.map(|hold| self.holds.insert(number, hold)).is_some()
            }
            PathCall::Read(None) => *bytes = disk.read(path)?,
            PathCall::Read(Some(range)) => {
                allow(range.start <= range.end, path)?;
                if range.end > path.metadata()?.len() {
                    return Err(io::ErrorKind::UnexpectedEof.into());
                }
                *bytes = disk.read_ranges(path, &[range])?.concat();
            }
            PathCall::Remove => disk.remove(path)?,
            PathCall::List => {
                let concerns = |child: &PathBuf| self.place_of(child) != Place::Elsewhere || place == Place::Target;
                answer.paths = disk.list(path)?.into_iter().filter(concerns).map(Into::into).collect();
            }
            PathCall::SyncDirectory => disk.sync_directory(path)?,
            PathCall::Resolve => answer.paths = vec![disk.resolve(path)?.into()],
            PathCall::Kind => answer.kind = disk.kind(path)?,
            PathCall::MakeDirectory { is_private } => {
                disk.make_directory(path, is_private)?;
                self.scratch.extend(path.file_name().is_some_and(is_unfinished).then(|| path.into()));
            }
            PathCall::IsPrivate => answer.is_so = disk.is_private(path),
            PathCall::RemoveDirectory => disk.remove_directory(path)?,
            PathCall::IsReplaceable => answer.is_so = disk.is_replaceable(path),
        }
        Ok(())
    }

    fn sync_all(&self, paths: Vec<(OsString, Kind)>) -> io::Result<()> {
        let paths: Vec<_> = paths.into_iter().map(|(path, kind)| (PathBuf::from(path), kind)).collect();
        paths.iter().try_for_each(|(path, _)| allow(self.is_own_scratch(path), path))?;
        self.disk.sync_all(&paths)
    }

    fn between(&mut self, from: &Path, to: &Path, call: PairCall, answer: &mut FileAnswer) -> io::Result<()> {
        let inside = if self.is_own_scratch(from) { to } else { from };
        let is_between = self.is_own_scratch(from) != self.is_own_scratch(to) && self.place_of(inside) == Place::Target;
        let loses_nothing = matches!(call, PairCall::CopyPermissions) && inside == from
            || self.disk.kind(inside)?.is_none()
            || inside == self.target.join(LISTING_NAME)
            || self.replaceable.as_ref().is_none_or(|listed| listed.iter().any(|own| own == inside));
        allow(is_between && loses_nothing && self.loan != Loan::Read, inside)?;
        match call {
            PairCall::Rename => self.disk.rename(from, to)?,
            PairCall::RenameToNew => self.disk.rename_to_new(from, to)?,
            PairCall::Exchange => answer.is_so = self.disk.exchange(from, to)?,
            PairCall::CopyPermissions => self.disk.copy_permissions(from, to)?,
        }
        // What the server has put there, it may take back.
        self.replaceable.iter_mut().filter(|_| inside == to).for_each(|listed| listed.push(to.into()));
        Ok(())
    }

    fn file(&self, number: u64) -> io::Result<&Arc<dyn DiskFile>> {
        self.files.get(&number).ok_or_else(|| io::Error::other("the server named a file that is not open"))
    }

    fn is_own_scratch(&self, path: &Path) -> bool {
        self.place_of(path) == Place::Scratch && self.scratch.iter().any(|own| path.starts_with(own))
    }

    fn place_of(&self, path: &Path) -> Place {
        let (mut path, target) = (path.to_owned(), &self.target);
        if let Ok(rest) = path.strip_prefix(&self.named) {
            path = target.join(rest);
        }
        let is_direct = !path.components().any(|part| part == Component::ParentDir)
            && (self.loan == Loan::Read || !path.ancestors().skip(1).any(Path::is_symlink));
        let is_scratch_of =
            |parent: &Path| path.strip_prefix(parent).is_ok_and(|rest| rest.iter().next().is_some_and(is_unfinished));
        if !is_direct {
            Place::Elsewhere
        } else if is_scratch_of(target) || target.parent().is_some_and(is_scratch_of) {
            Place::Scratch
        } else if path.starts_with(target) {
            Place::Target
        } else if target.starts_with(&path) {
            Place::Above
        } else {
            Place::Elsewhere
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Place {
    /// The command's path, or something under it.
    Target,
    /// Where files wait for their names.
    Scratch,
    Above,
    Elsewhere,
}

fn allow(is_allowed: bool, path: &Path) -> io::Result<()> {
    let refusal = || format!("the server asked for {}, which this command does not concern", path.display());
    if is_allowed { Ok(()) } else { Err(io::Error::new(io::ErrorKind::PermissionDenied, refusal())) }
}

/// A server that was cut off could not clear up.
impl Drop for Lender {
    fn drop(&mut self) {
        self.scratch.iter().for_each(|own| drop(std::fs::remove_dir_all(own)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::fs;

    #[test]
    fn a_server_reaches_only_what_the_command_concerns() {
        let root = tempfile::tempdir().unwrap();
        let root = root.path().canonicalize().unwrap();
        fs::create_dir(root.join("set")).unwrap();
        ["private", "set/mine"].iter().for_each(|name| fs::write(root.join(name), "kept").unwrap());
        std::os::unix::fs::symlink(&root, root.join("set/link")).unwrap();
        let context = CallerContext { directory: Some(root.clone().into()), ..CallerContext::default() };
        let (path, scratch) = (|name: &str| root.join(name).into_os_string(), ".weir-partial-1");
        let (at, inside) = (|name: &str, call| FileCall::At(path(name), call), format!("{scratch}/new"));

        for loan in [Loan::Create, Loan::Replace, Loan::Read] {
            let mut lender = Lender::new(&context, "set".as_ref(), loan).unwrap();
            let mut answer = |call| lender.call(call).unwrap().0.ok();
            for needed in [at(scratch, PathCall::MakeDirectory { is_private: true }), at(&inside, PathCall::Create(1))]
            {
                assert_eq!(answer(needed).is_some(), loan != Loan::Read);
            }
            assert_eq!(answer(at("set/mine", PathCall::Read(None))).is_some(), loan == Loan::Read);
            assert!(!answer(at("", PathCall::List)).unwrap().paths.contains(&path("private")));
            for (number, refused) in [
                at("private", PathCall::Read(None)),
                at("private", PathCall::Kind),
                at("set/../private", PathCall::Read(None)),
                at("set/mine", PathCall::Open(2)),
                at("set/mine", PathCall::Remove),
                at("new", PathCall::Create(3)),
                FileCall::Between(path(&inside), path("private"), PairCall::Rename),
                FileCall::Between(path(&inside), path("set/mine"), PairCall::Rename),
                FileCall::Between(path(&inside), path("set/link/new"), PairCall::Rename),
                FileCall::Between(path(&inside), path("set"), PairCall::Exchange),
                FileCall::Between(path("set/mine"), path(&inside), PairCall::Rename),
            ]
            .into_iter()
            .enumerate()
            {
                assert!(answer(refused).is_none(), "{loan:?}, call {number}");
            }
            drop(lender);
            assert!(!root.join(scratch).exists());
        }
        assert_eq!(fs::read_to_string(root.join("set/mine")).unwrap(), "kept");
    }
}
