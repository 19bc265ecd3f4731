//! Where the bytes go. A new kind of target is one more [`Outlet`].

mod bucket;
mod command;
mod listing;
mod local;
mod merge;
mod staging;
mod tree;

pub use bucket::BucketTarget;
pub use command::{Command, Shell};
pub use listing::{NAME as LISTING_NAME, Survey, check_whole};
pub use local::is_unfinished;
pub use staging::Staging;
pub use tree::{CallerDisk, Hold, Kind, Tree};

use foldhash::HashMap;
use std::io::Write;
use std::path::Path;
use std::sync::Arc;
use weir_files::DiskFile;
use weir_types::Result;

/// Dropped unfinished, an outlet undoes what it can.
pub trait Outlet: Send {
    /// Turns to a file of the set, new or not. The only file of an export has the empty name.
    fn select(&mut self, _name: &str) -> Result<()> {
        Ok(())
    }

    fn append(&mut self, bytes: &[u8]) -> Result<()>;

    /// Says that a file of the set has all its bytes.
    fn close(&mut self, _name: &str) {}

    /// Returns once everything has been taken and made safe, with the files that are still to be published.
    fn finish(self: Box<Self>) -> Result<Option<Staging>>;
}

pub fn is_directory(tree: &dyn Tree, path: &Path) -> bool {
    tree.resolve(path).and_then(|path| tree.kind(&path)).is_ok_and(|kind| kind == Some(Kind::Directory))
}

pub struct Files {
    open: Option<(String, Arc<dyn DiskFile>)>,
    lengths: HashMap<String, u64>,
    staging: Staging,
}

impl Files {
    pub fn new(staging: Staging) -> Self {
        Self { open: None, lengths: HashMap::default(), staging }
    }
}

impl Outlet for Files {
    fn select(&mut self, name: &str) -> Result<()> {
        self.open = Some((name.into(), self.staging.open(name, !self.lengths.contains_key(name))?));
        self.lengths.entry(name.into()).or_default();
        Ok(())
    }

    fn append(&mut self, bytes: &[u8]) -> Result<()> {
        let (name, file) = self.open.as_ref().expect("a file is selected first");
        let length = self.lengths.get_mut(name).expect("it has been created");
        file.write_at(*length, bytes).map_err(|error| self.staging.cannot_write(error))?;
        *length += bytes.len() as u64;
        Ok(())
    }

    fn close(&mut self, name: &str) {
        self.staging.close(name);
    }

    fn finish(self: Box<Self>) -> Result<Option<Staging>> {
        self.staging.sync()?;
        Ok(Some(self.staging))
    }
}

pub struct Stream<'a>(pub &'a mut (dyn Write + Send));

impl Outlet for Stream<'_> {
    fn append(&mut self, bytes: &[u8]) -> Result<()> {
        Ok(self.0.write_all(bytes)?)
    }

    fn finish(self: Box<Self>) -> Result<Option<Staging>> {
        Ok(self.0.flush().map(|()| None)?)
    }
}
