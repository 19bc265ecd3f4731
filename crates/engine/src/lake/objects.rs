//! Buckets for commands that move whole files: the inputs of an import, the target of an export, and a dump.

use crate::{Cancel, Session};
use std::collections::VecDeque;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use weir_buckets::{Address, Bucket, Check, wait};
use weir_export::BucketTarget;
use weir_files::{Disk, DiskFile};
use weir_formats::{Input, Source};
use weir_lake::{Object, Reading, find_objects};
use weir_types::{Error, ErrorKind, Result};

/// Small objects are asked for before their turn, so that the waits for them overlap.
const OBJECTS_AHEAD: usize = 32;
const BYTES_AHEAD: u64 = 16 << 20;

fn check_of(cancel: &Cancel) -> Check {
    let cancel = cancel.clone();
    Arc::new(move || cancel.check())
}

impl Session<'_> {
    /// The object at a URL, or those below it or matching it, in the order of their keys.
    pub fn bucket_inputs(&self, url: &str) -> Result<impl Iterator<Item = Input> + Send + use<>> {
        let mut objects =
            self.wait(find_objects(&self.reading().visit(None), url)).map_err(super::not_to_retry)?.into_iter();
        let (check, mut started) = (check_of(&self.cancel), VecDeque::<(u64, Input)>::new());
        Ok(std::iter::from_fn(move || {
            while started.len() < OBJECTS_AHEAD
                && started.iter().map(|(bytes, _)| bytes).sum::<u64>() < BYTES_AHEAD
                && let Some(Object { name, bucket, key, version }) = objects.next()
            {
                let (bytes, download) = (version.bytes, bucket.download(&key, version, check.clone()));
                started.push_back((bytes, Input { name, source: Source::Stream(Box::new(download)) }));
            }
            started.pop_front().map(|(_, input)| input)
        }))
    }

    pub(crate) fn buckets(&self, cancel: Cancel) -> Buckets {
        // What the compiler has opened may be about to be replaced.
        self.handover.0.lock().clear();
        Buckets { reading: self.reading(), cancel, spool_dir: self.engine.temp_dir.clone() }
    }
}

/// Those that one caller may write.
pub(crate) struct Buckets {
    reading: Arc<Reading>,
    cancel: Cancel,
    spool_dir: PathBuf,
}

impl Buckets {
    pub fn s3_endpoint(&self) -> Option<String> {
        self.reading.s3_endpoint()
    }

    /// `None` for a local path.
    pub fn target(&self, path: &Path) -> Result<Option<BucketTarget>> {
        let Some(url) = path.to_str().filter(|text| weir_buckets::is_url(text)) else { return Ok(None) };
        let (address, check, spool_dir) = (Address::parse(url)?, check_of(&self.cancel), self.spool_dir.clone());
        Ok(Some(BucketTarget { bucket: self.reading.bucket(&address)?, address, check, spool_dir }))
    }
}

/// A published directory of a bucket, which can only be read. Paths are from that directory.
pub(crate) struct BucketDirectory {
    bucket: Bucket,
    directory: String,
    objects: Vec<weir_buckets::Listed>,
    check: Check,
}

impl BucketDirectory {
    pub fn open(BucketTarget { bucket, address, check, .. }: BucketTarget) -> Result<Self> {
        let directory = address.as_directory().key;
        let objects = wait(&*check, bucket.list_published(&directory, true, &|_| false))?.objects;
        Ok(Self { bucket, directory, objects, check })
    }

    fn find(&self, path: &Path) -> io::Result<&weir_buckets::Listed> {
        let key = format!("{}{}", self.directory, path.display());
        let found = self.objects.binary_search_by(|object| object.key.cmp(&key));
        found.map(|at| &self.objects[at]).map_err(|_| missing())
    }
}

fn missing() -> io::Error {
    io::Error::new(io::ErrorKind::NotFound, Error::new(ErrorKind::Scheme, "it does not exist"))
}

fn read_only<T>() -> io::Result<T> {
    Err(io::ErrorKind::ReadOnlyFilesystem.into())
}

impl Disk for BucketDirectory {
    fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        Ok(self.read_ranges(path, std::slice::from_ref(&(0..self.find(path)?.version.bytes)))?.concat())
    }

    fn read_ranges(&self, path: &Path, ranges: &[Range<u64>]) -> io::Result<Vec<Vec<u8>>> {
        let object = self.find(path)?;
        if ranges.iter().any(|range| range.end > object.version.bytes) {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let read = wait(&*self.check, self.bucket.read_ranges(&object.key, &object.version, ranges));
        Ok(read.map_err(super::not_to_retry)?.0.into_iter().map(Vec::from).collect())
    }

    fn list(&self, _: &Path) -> io::Result<Vec<PathBuf>> {
        let names: Vec<_> = self.objects.iter().map(|object| object.key[self.directory.len()..].into()).collect();
        if names.is_empty() { Err(missing()) } else { Ok(names) }
    }

    fn create(&self, _: &Path) -> io::Result<Arc<dyn DiskFile>> {
        read_only()
    }

    fn open(&self, _: &Path) -> io::Result<Arc<dyn DiskFile>> {
        read_only()
    }

    fn rename(&self, _: &Path, _: &Path) -> io::Result<()> {
        read_only()
    }

    fn remove(&self, _: &Path) -> io::Result<()> {
        read_only()
    }

    fn create_directory(&self, _: &Path) -> io::Result<()> {
        read_only()
    }

    fn sync_directory(&self, _: &Path) -> io::Result<()> {
        read_only()
    }
}
