//! Writing objects. An upload in parts shows nothing until it is completed, and is aborted if it is dropped.

use crate::aws::Bucket;
use crate::runtime::{RUNTIME, Task, spawn, wait};
use bytes::Bytes;
use futures::future::try_join_all;
use object_store::multipart::{MultipartStore, PartId};
use object_store::{ObjectStore, ObjectStoreExt, PutMode, PutPayload, UpdateVersion};
use std::time::{Duration, Instant};
use weir_types::{Error, ErrorKind, Result, bail};

const MAX_PARTS: usize = 10_000;
const FIRST_PART_BYTES: usize = 8 << 20;
/// Parts double in size after each run of this many, so that 10,000 of them hold the largest object.
const PARTS_OF_ONE_SIZE: usize = 1000;
/// How long a dropped upload waits for the server to confirm that it is gone.
const ABORT_TIME: Duration = Duration::from_secs(5);

/// What a write expects to find in its place.
#[derive(Clone)]
pub enum Expect {
    Anything,
    Nothing,
    Etag(String),
}

impl Bucket {
    /// Gives the new object's ETag. It fails with `Aborted` if something else is there than was expected.
    pub async fn put(&self, key: &str, bytes: Bytes, expect: Expect) -> Result<String> {
        let put = |mode: PutMode| {
            let payload = PutPayload::from(bytes.clone());
            self.call(key, move |store, path| {
                let (payload, options) = (payload.clone(), mode.clone().into());
                async move { Ok(store.put_opts(&path, payload, options).await?.e_tag.unwrap_or_default()) }
            })
        };
        let mode = match expect {
            Expect::Anything => PutMode::Overwrite,
            Expect::Nothing => PutMode::Create,
            Expect::Etag(etag) => PutMode::Update(UpdateVersion { e_tag: Some(format!("\"{etag}\"")), version: None }),
        };
        let etag = match put(mode).await {
            Err(error) if error.kind == ErrorKind::Unsupported => put(PutMode::Overwrite).await?,
            // A first attempt may have arrived though its answer did not.
            Err(error) if error.kind == ErrorKind::Aborted => match self.find(key).await? {
                Some(found) if found.bytes == bytes.len() as u64 && self.read(key).await?.1 == bytes => found.etag,
                _ => return Err(error),
            },
            outcome => outcome?,
        };
        Ok(etag.trim_matches('"').into())
    }

    pub async fn delete(&self, keys: impl IntoIterator<Item = String>) -> Result<()> {
        let delete =
            |key: String| async move { self.call(&key, |store, path| async move { store.delete(&path).await }).await };
        try_join_all(keys.into_iter().map(delete)).await.map(drop)
    }

    pub async fn start_upload(&self, key: &str) -> Result<Upload> {
        let (bucket, key) = (self.clone(), key.to_owned());
        let id = self.call(&key, |store, path| async move { store.create_multipart(&path).await }).await?;
        Ok(Upload { bucket, key, id: Some(id), parts: Vec::new() })
    }
}

pub struct Upload {
    bucket: Bucket,
    key: String,
    /// `None` once it is completed.
    id: Option<String>,
    parts: Vec<Task<PartId>>,
}

impl Upload {
    /// The size that the part after `parts` others must have, unless it is the last.
    pub fn part_bytes(parts: usize) -> usize {
        FIRST_PART_BYTES << (parts / PARTS_OF_ONE_SIZE)
    }

    pub fn parts(&self) -> usize {
        self.parts.len()
    }

    /// Starts to send the next part. `done` is told how that ended.
    pub fn add(&mut self, bytes: Bytes, done: impl FnOnce(Option<&Error>) + Send + 'static) -> Result<()> {
        let (bucket, key, number) = (self.bucket.clone(), self.key.clone(), self.parts.len());
        if number == MAX_PARTS {
            bail!(BadRequest, "it is larger than an object can be");
        }
        let (id, payload) = (self.id.clone().unwrap_or_default(), PutPayload::from(bytes));
        self.parts.push(spawn(async move {
            let sent = bucket.call(&key, move |store, path| {
                let (id, payload) = (id.clone(), payload.clone());
                async move { store.put_part(&path, &id, number, payload).await }
            });
            let sent = sent.await;
            done(sent.as_ref().err());
            sent
        }));
        Ok(())
    }

    /// Makes the object appear.
    pub async fn complete(&mut self) -> Result<()> {
        let (id, parts) = (self.id.clone().unwrap_or_default(), try_join_all(self.parts.drain(..)).await?);
        let completed = self.bucket.call(&self.key, move |store, path| {
            let (id, parts) = (id.clone(), parts.clone());
            async move { store.complete_multipart(&path, &id, parts).await }
        });
        completed.await.map(|_| self.id = None)
    }

    /// Starts to remove the parts. That goes on if the future is dropped.
    pub fn abort(&mut self) -> impl Future<Output = ()> + use<> {
        self.parts.clear();
        let (bucket, key) = (self.bucket.clone(), self.key.clone());
        let aborting = self.id.take().map(|id| {
            RUNTIME.spawn(async move {
                let abort = move |store: object_store::aws::AmazonS3, path| {
                    let id = id.clone();
                    async move { store.abort_multipart(&path, &id).await }
                };
                bucket.call(&key, abort).await
            })
        });
        async move {
            if let Some(aborting) = aborting {
                // Nothing more can be done about a failure; a bucket's lifecycle rules remove what stays.
                let _ = aborting.await;
            }
        }
    }

    /// Blocks on the undoing of a failed write, for a few seconds at most.
    pub fn clean_up(work: impl Future<Output = ()>) {
        let started = Instant::now();
        let check = || if started.elapsed() < ABORT_TIME { Ok(()) } else { Err(Error::cancelled()) };
        let _ = wait(&check, futures::FutureExt::map(work, Ok));
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        drop(self.abort());
    }
}
