//! Replacing a set file by file, in a directory that cannot be swapped whole.
//!
//! The listing says that the set is incomplete, then the old files all leave, then the new ones come, and then the
//! listing says that it is complete. Each stage is synced before the next, so old and new files never stand together.
//! After an error, whatever was moved is moved back.

use super::listing::{self, Survey, directories_of};
use super::tree::{Kind, Tree};
use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

pub struct Merge<'a> {
    pub tree: &'a dyn Tree,
    /// For what is set aside.
    pub scratch: &'a Path,
    /// The directory of the new files and their listing.
    pub new: &'a Path,
    pub files: &'a BTreeSet<String>,
    pub target: &'a Path,
    pub survey: &'a Survey,
}

impl Merge<'_> {
    pub fn run(&self) -> io::Result<()> {
        self.check_room()?;
        let (marked, mut moved) = (self.scratch.join("incomplete"), Vec::new());
        let files = self.files.union(&self.survey.earlier).cloned().collect();
        listing::write(self.tree, &marked, false, files)?;
        let listing = self.target.join(listing::NAME);
        self.tree.rename(&marked, &listing)?;
        let outcome =
            self.move_files(&mut moved).and_then(|()| self.tree.rename(&self.new.join(listing::NAME), &listing));
        if outcome.is_err() {
            // If this fails too, the listing goes on saying that the set is incomplete.
            let _ = self.undo(&moved);
        }
        for directory in directories_of(self.files.iter().chain(&self.survey.earlier)).iter().rev() {
            // Only an empty one goes.
            let _ = self.tree.remove_directory(&self.target.join(directory));
        }
        outcome.and_then(|()| self.tree.sync_directory(self.target))
    }

    fn check_room(&self) -> io::Result<()> {
        let is_free = |name: &str, allowed| -> io::Result<()> {
            match self.tree.kind(&self.target.join(name))? {
                found if found.is_none() || found == allowed => Ok(()),
                _ => Err(io::Error::other(format!("{name} is in the way, and is not part of an earlier export"))),
            }
        };
        is_free(listing::NAME, self.survey.has_listing.then_some(Kind::File))?;
        directories_of(self.files).iter().try_for_each(|name| is_free(name, Some(Kind::Directory)))?;
        self.files.difference(&self.survey.earlier).try_for_each(|name| is_free(name, None))
    }

    fn move_files(&self, moved: &mut Vec<(PathBuf, PathBuf)>) -> io::Result<()> {
        let mut shift =
            |from: PathBuf, to: PathBuf| self.tree.rename_to_new(&from, &to).map(|()| moved.push((from, to)));
        self.tree.sync_directory(self.target)?;
        for (number, name) in self.survey.earlier.iter().enumerate() {
            shift(self.target.join(name), self.scratch.join(number.to_string()))?;
        }
        self.sync(&self.survey.earlier)?;
        for directory in directories_of(self.files).iter().map(|name| self.target.join(name)) {
            if self.tree.kind(&directory)?.is_none() {
                self.tree.make_directory(&directory, false)?;
            }
        }
        self.files.iter().try_for_each(|name| shift(self.new.join(name), self.target.join(name)))?;
        self.sync(self.files)
    }

    fn undo(&self, moved: &[(PathBuf, PathBuf)]) -> io::Result<()> {
        let (old, new) = moved.split_at(moved.len().min(self.survey.earlier.len()));
        for (moves, names) in [(new, self.files), (old, &self.survey.earlier)] {
            moves.iter().try_for_each(|(from, to)| self.tree.rename(to, from))?;
            self.sync(names)?;
        }
        let (restored, listing) = (self.scratch.join("earlier"), self.target.join(listing::NAME));
        if !self.survey.has_listing {
            return self.tree.remove(&listing);
        }
        listing::write(self.tree, &restored, self.survey.is_complete, self.survey.earlier.clone())?;
        self.tree.rename(&restored, &listing)
    }

    /// Syncs those directories of these files that exist.
    fn sync(&self, files: &BTreeSet<String>) -> io::Result<()> {
        for directory in directories_of(files).iter().map(|name| self.target.join(name)) {
            if self.tree.kind(&directory)?.is_some() {
                self.tree.sync_directory(&directory)?;
            }
        }
        self.tree.sync_directory(self.target)
    }
}
