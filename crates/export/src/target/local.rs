//! Files on a disk that take their names only once they are all written and synced.
//!
//! They are written in a private directory, `.weir-partial-*`, beside the target. One rename then publishes a file or
//! a new directory, and one exchange replaces a directory that holds only an earlier export. Any other directory is
//! left to `merge`. The private directory is locked while it is in use, so the next export can tell that one was
//! left by a crash, and removes it.

use super::listing::{self, Survey, directories_of};
use super::merge::Merge;
use super::tree::{Hold, Kind, Tree};
use parking_lot::Mutex;
use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use weir_files::DiskFile;
use weir_types::{Error, Result, bail, error};

const PREFIX: &str = ".weir-partial-";

pub struct LocalStaging {
    tree: Arc<dyn Tree>,
    target: PathBuf,
    is_set: bool,
    refusal: Option<String>,
    scratch: PathBuf,
    _hold: Option<Hold>,
    /// The directories above the target that had to be made, deepest last.
    made: Vec<PathBuf>,
    names: Mutex<Names>,
}

#[derive(Default)]
struct Names {
    files: BTreeSet<String>,
    directories: BTreeSet<String>,
}

impl LocalStaging {
    pub fn new(tree: Arc<dyn Tree>, target: &Path, is_set: bool, refusal: Option<String>) -> Result<Self> {
        let target = tree.resolve(target).map_err(|error| cannot_write(target, error))?;
        let (scratch, made, names) = Default::default();
        let mut staging = Self { tree, target, is_set, refusal, scratch, _hold: None, made, names };
        let is_inside = staging
            .check_target()?
            .is_some_and(|survey| survey.has_others || !staging.tree.is_replaceable(&staging.target));
        staging.make_scratch(is_inside).map_err(|error| staging.cannot_write(error))?;
        Ok(staging)
    }

    pub fn create(&self, name: &str) -> Result<Arc<dyn DiskFile>> {
        let (name, mut names) = (name.to_owned(), self.names.lock());
        for directory in directories_of([&name]) {
            if names.directories.insert(directory.into()) {
                self.tree.make_directory(&self.path_of(directory), false).map_err(|error| self.cannot_write(error))?;
            }
        }
        let file = self.tree.create(&self.path_of(&name)).map_err(|error| self.cannot_write(error));
        names.files.insert(name);
        file
    }

    pub fn reopen(&self, name: &str) -> Result<Arc<dyn DiskFile>> {
        self.tree.open(&self.path_of(name)).map_err(|error| self.cannot_write(error))
    }

    pub fn cannot_write(&self, error: io::Error) -> Error {
        cannot_write(&self.target, error)
    }

    pub fn sync(&self) -> Result<()> {
        let names = self.names.lock();
        let mut paths: Vec<_> = names.files.iter().map(|name| (self.path_of(name), Kind::File)).collect();
        if self.is_set {
            listing::write(&*self.tree, &self.path_of(listing::NAME), true, names.files.clone())
                .map_err(|error| self.cannot_write(error))?;
            let directories = names.directories.iter().map(String::as_str).chain([""]);
            paths.extend(directories.map(|name| (self.path_of(name), Kind::Directory)));
        }
        self.tree.sync_all(&paths).map_err(|error| self.cannot_write(error))
    }

    pub fn publish(mut self) -> Result<usize> {
        let files = std::mem::take(&mut self.names.get_mut().files);
        // A file system without locks has to do without.
        let hold = self.is_set.then(|| self.tree.hold(&self.target).ok()).flatten();
        if let Some(None) = hold {
            bail!(Precondition, "another export is replacing {} at this moment", self.target.display());
        }
        let survey = self.check_target()?;
        self.give_names(&files, survey).map_err(|error| match (&self.refusal, error.kind()) {
            (Some(advice), io::ErrorKind::AlreadyExists) => self.exists(advice),
            _ => self.cannot_write(error),
        })?;
        self.made.clear();
        Ok(files.len())
    }

    fn give_names(&self, files: &BTreeSet<String>, survey: Option<Survey>) -> io::Result<()> {
        let (tree, new, target) = (&*self.tree, &self.path_of(""), &self.target);
        match survey {
            None if self.is_set || self.refusal.is_some() || tree.kind(target)?.is_none() => {
                tree.rename_to_new(new, target)?
            }
            None => tree.copy_permissions(target, new).and_then(|()| tree.rename(new, target))?,
            Some(survey) => {
                let is_swappable = !survey.has_others && !self.scratch.starts_with(target);
                if !(is_swappable && tree.copy_permissions(target, new).is_ok() && tree.exchange(new, target)?) {
                    return Merge { tree, scratch: &self.scratch, new, files, target, survey: &survey }.run();
                }
            }
        }
        tree.sync_directory(target.parent().unwrap_or(target))
    }

    /// Refuses what may not be replaced. If the target is a directory, says what it holds.
    fn check_target(&self) -> Result<Option<Survey>> {
        let shown = self.target.display();
        match (self.tree.kind(&self.target).map_err(|error| self.cannot_write(error))?, &self.refusal) {
            (None, _) => Ok(None),
            (Some(Kind::Other), _) => bail!(BadRequest, "{shown} is not a plain file, so it cannot be replaced whole"),
            (Some(Kind::File), _) if self.is_set => bail!(Precondition, "{shown} is a file, and a directory is needed"),
            (Some(Kind::File), Some(advice)) => Err(self.exists(advice)),
            (Some(Kind::File), None) => Ok(None),
            (Some(Kind::Directory), _) if !self.is_set => bail!(Precondition, "{shown} has become a directory"),
            (Some(Kind::Directory), refusal) => {
                let look = || {
                    self.sweep(&self.target);
                    let is_empty = self.tree.list(&self.target)?.iter().all(|path| *path == self.scratch);
                    Ok((is_empty, Survey::of(&*self.tree, &self.target)?))
                };
                match (look().map_err(|error| self.cannot_write(error))?, refusal) {
                    ((false, _), Some(advice)) => Err(self.exists(advice)),
                    ((_, survey), _) => Ok(Some(survey)),
                }
            }
        }
    }

    fn exists(&self, advice: &str) -> Error {
        error!(Precondition, "{} already exists; {advice}", self.target.display())
    }

    fn make_scratch(&mut self, is_inside: bool) -> io::Result<()> {
        let parent = self.target.parent().filter(|_| !is_inside).unwrap_or(&self.target).to_owned();
        let missing: Vec<_> = parent.ancestors().take_while(|path| matches!(self.tree.kind(path), Ok(None))).collect();
        for directory in missing.into_iter().rev() {
            match self.tree.make_directory(directory, false) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
                made => made.map(|()| self.made.push(directory.into()))?,
            }
            self.tree.sync_directory(directory.parent().unwrap_or(directory))?;
        }
        self.sweep(self.target.parent().unwrap_or(&parent));
        loop {
            self.scratch = parent.join(format!("{PREFIX}{:016x}", rand::random::<u64>()));
            self.tree.make_directory(&self.scratch, true)?;
            // Another export may sweep it away before it is held. On a file system without locks, none sweeps.
            let hold = self.tree.hold(&self.scratch);
            if !matches!(hold, Ok(None)) && self.tree.kind(&self.scratch)?.is_some() {
                self._hold = hold.ok().flatten();
                return if self.is_set { self.tree.make_directory(&self.path_of(""), false) } else { Ok(()) };
            }
        }
    }

    /// Removes what crashed exports have left in a directory, if it can.
    fn sweep(&self, directory: &Path) {
        let is_scratch = |path: &PathBuf| path.file_name().is_some_and(is_unfinished) && *path != self.scratch;
        for path in self.tree.list(directory).unwrap_or_default().into_iter().filter(is_scratch) {
            if self.tree.is_private(&path)
                && let Ok(Some(_hold)) = self.tree.hold(&path)
                // It may hold the set that the target's name had when the directory was last synced.
                && self.tree.sync_directory(directory).is_ok()
            {
                let _ = remove_all(&*self.tree, &path);
            }
        }
    }

    fn path_of(&self, name: &str) -> PathBuf {
        let new = self.scratch.join("new");
        if name.is_empty() { new } else { new.join(name) }
    }
}

impl Drop for LocalStaging {
    /// What cannot be removed now is swept later.
    fn drop(&mut self) {
        // As in a sweep.
        let is_settled = |parent: &Path| !self.is_set || self.tree.sync_directory(parent).is_ok();
        if self.scratch.parent().is_some_and(is_settled) {
            let _ = remove_all(&*self.tree, &self.scratch);
        }
        let _ = self.made.iter().rev().try_for_each(|directory| self.tree.remove_directory(directory));
    }
}

/// Whether this is the name of a directory that holds files which have not been published.
pub fn is_unfinished(name: &OsStr) -> bool {
    name.to_str().and_then(|name| name.strip_prefix(PREFIX)).is_some_and(|id| u64::from_str_radix(id, 16).is_ok())
}

fn cannot_write(target: &Path, error: io::Error) -> Error {
    Error::io(format_args!("cannot write {}", target.display()), error)
}

fn remove_all(tree: &dyn Tree, path: &Path) -> io::Result<()> {
    if tree.kind(path)? != Some(Kind::Directory) {
        return tree.remove(path);
    }
    tree.list(path)?.iter().try_for_each(|child| remove_all(tree, child))?;
    tree.remove_directory(path)
}
