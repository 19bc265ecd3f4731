//! Objects that appear only once they are all written.
//!
//! A large file goes up in parts while it is written, and its upload is completed only at the end; a small one waits
//! in memory. A set then appears in three steps: its manifest tells readers to wait for the new files or to ignore
//! them, the files are completed, and the manifest lists them. New files never take the names of old ones, so the
//! earlier export stays whole until that last step. After a failure, all that was written is removed.

use bytes::Bytes;
use futures::future::join_all;
use futures::{StreamExt, stream};
use parking_lot::Mutex;
use std::collections::{BTreeMap, BTreeSet};
use std::fs::OpenOptions;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use tempfile::TempPath;
use tokio::sync::Semaphore;
use weir_buckets::{Address, Bucket, Check, Expect, MANIFEST_NAME, Manifest, Upload, wait};
use weir_files::DiskFile;
use weir_types::{Error, ErrorKind, Result, bail};

/// What waits for its part to fill, over all files. Past this it waits on the disk.
const MAX_HELD_BYTES: usize = 16 << 20;
const PARTS_IN_FLIGHT: u32 = 4;
const COMPLETIONS_AT_ONCE: usize = 32;

/// A place in a bucket that the caller may write.
pub struct BucketTarget {
    pub bucket: Bucket,
    pub address: Address,
    pub check: Check,
    pub spool_dir: PathBuf,
}

pub struct BucketStaging {
    shared: Arc<Shared>,
    is_set: bool,
    refusal: Option<String>,
    /// Goes into each name if the directory holds anything already.
    mark: Option<String>,
    /// By their names in the bucket, from the target.
    objects: Mutex<BTreeMap<String, Arc<Mutex<Object>>>>,
}

struct Shared {
    target: BucketTarget,
    held_bytes: AtomicUsize,
    in_flight: Arc<Semaphore>,
    failure: Arc<OnceLock<Error>>,
}

struct Object {
    key: String,
    bytes: u64,
    /// What has not been sent: first what is in the spool, then what is held.
    spool: Option<(TempPath, usize)>,
    held: Vec<u8>,
    upload: Option<Upload>,
}

struct Handle {
    shared: Arc<Shared>,
    object: Arc<Mutex<Object>>,
    finishes: bool,
}

impl BucketStaging {
    pub fn new(mut target: BucketTarget, is_set: bool, refusal: Option<String>) -> Result<Self> {
        if is_set {
            target.address = target.address.as_directory();
        }
        let in_flight = Arc::new(Semaphore::new(PARTS_IN_FLIGHT as usize));
        let shared = Arc::new(Shared { target, held_bytes: 0.into(), in_flight, failure: Arc::default() });
        let mut staging = Self { shared, is_set, refusal, mark: None, objects: Mutex::default() };
        let is_taken = wait(&*staging.shared.target.check, staging.check_target())?;
        staging.mark = (is_set && is_taken).then(|| format!("-{:08x}", rand::random::<u32>()));
        Ok(staging)
    }

    /// Whether anything is there, if that is allowed.
    async fn check_target(&self) -> Result<bool> {
        let BucketTarget { bucket, address, .. } = &self.shared.target;
        let is_taken = match (self.is_set, &self.refusal) {
            (true, _) => bucket.list(&address.key, false).await.map(|found| {
                !found.directories.is_empty() || found.objects.iter().any(|object| object.key != address.key)
            }),
            (false, None) => Ok(false),
            // A caller who may write but not read finds out when it writes.
            (false, Some(_)) => match bucket.find(&address.key).await {
                Err(error) if error.kind == ErrorKind::Unauthorized => Ok(false),
                found => found.map(|found| found.is_some()),
            },
        };
        match (is_taken.map_err(|error| self.cannot_write(error))?, &self.refusal) {
            (true, Some(advice)) => bail!(Precondition, "{address} already exists; {advice}"),
            (is_taken, _) => Ok(is_taken),
        }
    }

    pub fn open(&self, name: &str, finishes: bool) -> Arc<dyn DiskFile> {
        let start = name.rfind('/').map_or(0, |slash| slash + 1);
        let (stem, extension) = name.split_at(name[start..].find('.').map_or(name.len(), |dot| start + dot));
        let name = [stem, self.mark.as_deref().unwrap_or_default(), extension].concat();
        let key = format!("{}{name}", self.shared.target.address.key);
        let new = || Arc::new(Mutex::new(Object { key, bytes: 0, spool: None, held: Vec::new(), upload: None }));
        Arc::new(Handle {
            shared: self.shared.clone(),
            object: self.objects.lock().entry(name).or_insert_with(new).clone(),
            finishes,
        })
    }

    /// A conflict here is none that running a transaction again would cure.
    pub fn cannot_write(&self, error: Error) -> Error {
        let kind = if error.kind == ErrorKind::Aborted { ErrorKind::Precondition } else { error.kind };
        Error { kind, ..error }.context(format_args!("cannot write {}", self.shared.target.address))
    }

    pub fn sync(&self) -> Result<()> {
        self.objects.lock().values().try_for_each(|object| self.shared.finish(&mut object.lock(), false))?;
        let _all =
            wait(&*self.shared.target.check, async { Ok(self.shared.in_flight.acquire_many(PARTS_IN_FLIGHT).await) })?;
        self.shared.check()
    }

    /// It cannot be cancelled, since a request that was given up on may still arrive.
    pub fn publish(self) -> Result<usize> {
        let names: BTreeSet<_> = self.objects.lock().keys().cloned().collect();
        wait(&|| Ok(()), async {
            self.check_target().await?;
            let expect = if self.refusal.is_some() { Expect::Nothing } else { Expect::Anything };
            let published = if self.is_set { self.publish_set(&names).await } else { self.complete_all(expect).await };
            published.map(|()| names.len()).map_err(|error| self.cannot_write(error))
        })
    }

    async fn publish_set(&self, names: &BTreeSet<String>) -> Result<()> {
        let BucketTarget { bucket, address, .. } = &self.shared.target;
        let key_of = |name: &str| format!("{}{name}", address.key);
        let write = async |manifest: &Manifest, expect: Expect| {
            let json = serde_json::to_vec_pretty(manifest).map_err(Error::internal)?;
            bucket.put(&key_of(MANIFEST_NAME), json.into(), expect).await.map(Expect::Etag)
        };
        let (expect, earlier) = match bucket.manifest(&address.key).await? {
            None => (Expect::Nothing, None),
            Some((version, Some(earlier))) if self.mark.is_some() => (Expect::Etag(version.etag), Some(earlier)),
            Some((_, Some(_))) => bail!(Precondition, "another export has written there meanwhile"),
            Some(_) => bail!(Precondition, "{MANIFEST_NAME} is in the way, and is not part of an earlier export"),
        };
        let mut arriving = earlier.clone().unwrap_or_default();
        arriving.ignored.extend(names.iter().cloned());
        let marked = write(&arriving, expect).await?;
        let ignored = earlier.iter().flat_map(|own| own.files.union(&own.ignored)).cloned().collect();
        let mut listed = Manifest { complete: true, files: names.clone(), ignored };
        let switched = match self.complete_all(Expect::Anything).await {
            Ok(()) => write(&listed, marked.clone()).await,
            Err(error) => Err(error),
        };
        if switched.is_err() {
            // The switch may have arrived though its answer did not. Whatever stays, the manifest keeps readers from it.
            let now = bucket.manifest(&address.key).await.ok().flatten();
            let is_unlisted = |(_, now): &(_, Option<Manifest>)| now.as_ref().is_some_and(|now| now.files != *names);
            if let Some((version, _)) = now.filter(is_unlisted)
                && bucket.delete(names.iter().map(|name| key_of(name))).await.is_ok()
                && matches!(&marked, Expect::Etag(own) if *own == version.etag)
            {
                let _ = match &earlier {
                    Some(earlier) => write(earlier, marked).await.map(drop),
                    None => bucket.delete([key_of(MANIFEST_NAME)]).await,
                };
            }
        }
        let switched = switched?;
        if !listed.ignored.is_empty() {
            let stays =
                |error: Error| error.context("the new files are in place, but the earlier ones cannot be removed");
            bucket.delete(std::mem::take(&mut listed.ignored).iter().map(|name| key_of(name))).await.map_err(stays)?;
            // It lists the right files even if this fails.
            let _ = write(&listed, switched).await;
        }
        Ok(())
    }

    /// After a failure it starts no more, and waits for those under way.
    async fn complete_all(&self, expect: Expect) -> Result<()> {
        let (shared, expect) = (&*self.shared, &expect);
        let complete = |object: Arc<Mutex<Object>>| async move {
            if shared.failure.get().is_some() {
                return;
            }
            let (key, upload, held) = {
                let object = &mut *object.lock();
                (object.key.clone(), object.upload.take(), std::mem::take(&mut object.held))
            };
            let (outcome, upload) = match upload {
                Some(mut upload) => (upload.complete().await, Some(upload)),
                None => (shared.target.bucket.put(&key, held.into(), expect.clone()).await.map(drop), None),
            };
            object.lock().upload = upload;
            if let Err(error) = outcome {
                shared.failure.get_or_init(|| error);
            }
        };
        let objects: Vec<_> = self.objects.lock().values().cloned().collect();
        stream::iter(objects).for_each_concurrent(COMPLETIONS_AT_ONCE, complete).await;
        shared.check()
    }
}

impl Drop for BucketStaging {
    fn drop(&mut self) {
        let uploads = self.objects.get_mut().values().filter_map(|object| object.lock().upload.take());
        let aborted = join_all(uploads.map(|mut upload| upload.abort()));
        Upload::clean_up(async { drop(aborted.await) });
    }
}

impl Shared {
    fn check(&self) -> Result<()> {
        self.failure.get().cloned().map_or(Ok(()), Err)
    }

    fn append(&self, object: &mut Object, mut bytes: &[u8]) -> Result<()> {
        object.bytes += bytes.len() as u64;
        while !bytes.is_empty() {
            let unsent = object.held.len() + object.spool.as_ref().map_or(0, |(_, bytes)| *bytes);
            let room = Upload::part_bytes(object.upload.as_ref().map_or(0, Upload::parts)) - unsent;
            let (piece, rest) = bytes.split_at(room.min(bytes.len()));
            object.held.extend_from_slice(piece);
            let held_bytes = self.held_bytes.fetch_add(piece.len(), Relaxed) + piece.len();
            if piece.len() == room {
                self.send(object)?;
            } else if held_bytes > MAX_HELD_BYTES {
                self.spool(object).map_err(|error| Error::io("cannot keep a temporary file", error))?;
            }
            bytes = rest;
        }
        self.check()
    }

    fn take_held(&self, object: &mut Object) -> Vec<u8> {
        self.held_bytes.fetch_sub(object.held.len(), Relaxed);
        std::mem::take(&mut object.held)
    }

    /// No file stays open, however many partitions there are.
    fn spool(&self, object: &mut Object) -> io::Result<()> {
        let held = self.take_held(object);
        let (path, bytes) = match &mut object.spool {
            Some(spool) => spool,
            none => none.insert((tempfile::NamedTempFile::new_in(&self.target.spool_dir)?.into_temp_path(), 0)),
        };
        *bytes += held.len();
        OpenOptions::new().append(true).open(path)?.write_all(&held)
    }

    /// Sends all that has not been sent, as one part.
    fn send(&self, object: &mut Object) -> Result<()> {
        let BucketTarget { bucket, check, .. } = &self.target;
        let turn = wait(&**check, async { Ok(self.in_flight.clone().acquire_owned().await) })?;
        let mut part = self.take_held(object);
        if let Some((path, _)) = object.spool.take() {
            part = [std::fs::read(&path)?, part].concat();
        }
        let upload = match &mut object.upload {
            Some(upload) => upload,
            // Were this given up on, the server might start an upload that nobody knows to abort.
            none => none.insert(wait(&|| Ok(()), bucket.start_upload(&object.key))?),
        };
        let failure = self.failure.clone();
        upload.add(Bytes::from(part), move |error| {
            error.map(|error| failure.get_or_init(|| error.clone()));
            drop(turn);
        })
    }

    /// A small file may stay in memory, where one request will do for it. While more are to come, it must leave room.
    fn finish(&self, object: &mut Object, leaves_room: bool) -> Result<()> {
        let is_crowded = leaves_room && self.held_bytes.load(Relaxed) > MAX_HELD_BYTES / 2;
        let must_send = object.spool.is_some() || !object.held.is_empty() && (object.upload.is_some() || is_crowded);
        if must_send { self.check().and_then(|()| self.send(object)) } else { Ok(()) }
    }
}

impl DiskFile for Handle {
    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let mut object = self.object.lock();
        assert_eq!(offset, object.bytes, "an object is written from start to end");
        Ok(self.shared.append(&mut object, bytes)?)
    }

    fn truncate(&self, _: u64) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    /// Only publishing makes an object safe.
    fn sync(&self) -> io::Result<()> {
        Ok(self.shared.check()?)
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        if self.finishes
            && let Err(error) = self.shared.finish(&mut self.object.lock(), true)
        {
            self.shared.failure.get_or_init(|| error);
        }
    }
}
