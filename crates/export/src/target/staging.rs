//! Files that take their names only once they are all written and safe, on a disk or in a bucket.

use super::bucket::{BucketStaging, BucketTarget};
use super::local::LocalStaging;
use super::tree::Tree;
use std::io;
use std::path::Path;
use std::sync::Arc;
use weir_files::DiskFile;
use weir_types::{Error, Result};

/// Any thread may add files. Dropped, it removes whatever has not been published.
pub struct Staging(Place);

enum Place {
    Local(LocalStaging),
    Bucket(BucketStaging),
}

impl Staging {
    /// For one file, or with `is_set` for a directory of them. If there is a `refusal`, a target that exists is
    /// refused with that advice; an empty directory does not count.
    pub fn new(tree: Arc<dyn Tree>, target: &Path, is_set: bool, refusal: Option<String>) -> Result<Self> {
        LocalStaging::new(tree, target, is_set, refusal).map(|staging| Self(Place::Local(staging)))
    }

    pub fn in_bucket(target: BucketTarget, is_set: bool, refusal: Option<String>) -> Result<Self> {
        BucketStaging::new(target, is_set, refusal).map(|staging| Self(Place::Bucket(staging)))
    }

    /// A file of a set is named by its path from the target. The only file has the empty name.
    /// It is written from start to end, and is finished when it is dropped.
    pub fn create(&self, name: &str) -> Result<Arc<dyn DiskFile>> {
        match &self.0 {
            Place::Local(staging) => staging.create(name),
            Place::Bucket(staging) => Ok(staging.open(name, true)),
        }
    }

    /// Starts or goes on with a file that is finished only by [`Self::close`] or [`Self::sync`].
    pub(crate) fn open(&self, name: &str, is_new: bool) -> Result<Arc<dyn DiskFile>> {
        match &self.0 {
            Place::Local(staging) if is_new => staging.create(name),
            Place::Local(staging) => staging.reopen(name),
            Place::Bucket(staging) => Ok(staging.open(name, false)),
        }
    }

    pub(crate) fn close(&self, name: &str) {
        if let Place::Bucket(staging) = &self.0 {
            drop(staging.open(name, true));
        }
    }

    pub fn cannot_write(&self, error: io::Error) -> Error {
        match &self.0 {
            Place::Local(staging) => staging.cannot_write(error),
            Place::Bucket(staging) => staging.cannot_write(error.into()),
        }
    }

    /// Comes once, after the last write.
    pub fn sync(&self) -> Result<()> {
        match &self.0 {
            Place::Local(staging) => staging.sync(),
            Place::Bucket(staging) => staging.sync().map_err(|error| staging.cannot_write(error)),
        }
    }

    /// Comes after [`Self::sync`], and counts the files.
    pub fn publish(self) -> Result<usize> {
        match self.0 {
            Place::Local(staging) => staging.publish(),
            Place::Bucket(staging) => staging.publish(),
        }
    }
}
