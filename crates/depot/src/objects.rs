//! The few requests that segments in a bucket rest on, so that tests can replace them. Each blocks, for a bounded time.

use bytes::Bytes;
use std::ffi::OsString;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use weir_buckets::{Address, Aws, Bucket, Expect, unless_missing, wait};
use weir_types::{Error, Result, bail};

const READ_TIME: Duration = Duration::from_secs(70);
const WRITE_TIME: Duration = Duration::from_secs(300);
/// Leaves the rest of the server's requests to queries.
const DELETIONS_AT_ONCE: usize = 32;

/// A directory is a URL that ends in `/`. After a failure, a write may or may not have happened, or may yet.
pub trait Objects: Send + Sync {
    /// The ETag and the bytes, if there is such an object.
    fn read(&self, directory: &str, name: &str) -> Result<Option<(String, Bytes)>>;
    /// Of an object that has so many `bytes`, and is never overwritten. A missing one is `Scheme`.
    fn read_ranges(&self, directory: &str, name: &str, bytes: u64, ranges: &[Range<u64>]) -> Result<Vec<Bytes>>;
    /// It fails with `Aborted` if something else is there than was expected.
    fn put(&self, directory: &str, name: &str, bytes: Bytes, expect: Expect) -> Result<()>;
    fn delete(&self, directory: &str, names: &[String]) -> Result<()>;
    fn list(&self, directory: &str) -> Result<Vec<String>>;
    /// Makes the calls that are running fail soon, and all later ones.
    fn cancel(&self);
}

pub struct S3 {
    aws: Arc<Aws>,
    is_cancelled: AtomicBool,
}

impl S3 {
    /// With the AWS settings of this process, whose relative paths start at `directory`. It makes no request.
    pub fn of_process(directory: &Path) -> Result<Arc<dyn Objects>> {
        let environment: Vec<(OsString, OsString)> = std::env::vars_os().collect();
        Ok(Arc::new(Self { aws: Aws::of(&environment, directory)?, is_cancelled: false.into() }))
    }

    fn run<T>(
        &self,
        directory: &str,
        limit: Duration,
        work: impl AsyncFnOnce(Bucket, String) -> Result<T>,
    ) -> Result<T> {
        let (address, started) = (Address::parse(directory)?, Instant::now());
        let check = || {
            if started.elapsed() > limit {
                bail!(Unavailable, "the server gave no answer in {} s", limit.as_secs());
            }
            if self.is_cancelled.load(Ordering::Relaxed) { Err(Error::cancelled()) } else { Ok(()) }
        };
        check()?;
        wait(&check, work(self.aws.bucket(&address).for_segments(), address.key))
    }
}

impl Objects for S3 {
    fn read(&self, directory: &str, name: &str) -> Result<Option<(String, Bytes)>> {
        let read = self.run(directory, READ_TIME, async |bucket, key| bucket.read(&(key + name)).await);
        Ok(unless_missing(read)?.map(|(version, bytes)| (version.etag, bytes)))
    }

    fn read_ranges(&self, directory: &str, name: &str, bytes: u64, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        self.run(directory, READ_TIME, async |bucket, key| bucket.read_immutable(&(key + name), bytes, ranges).await)
    }

    fn put(&self, directory: &str, name: &str, bytes: Bytes, expect: Expect) -> Result<()> {
        self.run(directory, WRITE_TIME, async |bucket, key| bucket.put(&(key + name), bytes, expect).await.map(drop))
    }

    fn delete(&self, directory: &str, names: &[String]) -> Result<()> {
        names.chunks(DELETIONS_AT_ONCE).try_for_each(|names| {
            let keys = |key: String| names.iter().map(move |name| format!("{key}{name}"));
            self.run(directory, WRITE_TIME, async |bucket, key| bucket.delete(keys(key)).await)
        })
    }

    fn list(&self, directory: &str) -> Result<Vec<String>> {
        self.run(directory, WRITE_TIME, async |bucket, key| {
            let objects = bucket.list(&key, false).await?.objects;
            Ok(objects.into_iter().map(|object| object.key[key.len()..].into()).collect())
        })
    }

    fn cancel(&self) {
        self.is_cancelled.store(true, Ordering::Relaxed);
    }
}
