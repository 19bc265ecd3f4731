//! Reading objects. Every read but the first names the version that it wants, so no two versions are ever mixed.

use crate::aws::Bucket;
use crate::runtime::{Check, Task, spawn, wait};
use bytes::{Buf, Bytes};
use futures::future::try_join_all;
use itertools::Itertools;
use object_store::{GetOptions, GetRange, ObjectMeta, ObjectStore, ObjectStoreExt};
use std::collections::VecDeque;
use std::io::{self, Read};
use std::ops::Range;
use weir_types::{Error, ErrorKind, Result, bail};

/// Reading this much that is not wanted takes less time than another request.
const MAX_GAP_BYTES: u64 = 512 << 10;
/// One connection is slower than several, so longer stretches are read in pieces.
const PIECE_BYTES: u64 = 8 << 20;
const PIECES_AHEAD: usize = 4;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Version {
    /// Without its quotes.
    pub etag: String,
    pub bytes: u64,
}

impl Version {
    pub(crate) fn new(etag: &str, bytes: u64) -> Self {
        Self { etag: etag.trim_matches('"').into(), bytes }
    }

    fn of(meta: &ObjectMeta) -> Self {
        Self::new(meta.e_tag.as_deref().unwrap_or_default(), meta.size)
    }

    pub(crate) fn quoted(&self) -> String {
        format!("\"{}\"", self.etag)
    }
}

impl Bucket {
    pub async fn head(&self, key: &str) -> Result<Version> {
        self.call(key, |store, path| async move { Ok(Version::of(&store.head(&path).await?)) }).await
    }

    /// `None` if there is no such object.
    pub async fn find(&self, key: &str) -> Result<Option<Version>> {
        unless_missing(self.head(key).await)
    }

    pub async fn read(&self, key: &str) -> Result<(Version, Bytes)> {
        self.get(key, GetOptions::default()).await
    }

    /// The end of whichever version is current.
    pub async fn read_tail(&self, key: &str, bytes: u64) -> Result<(Version, Bytes)> {
        match self.get(key, GetOptions { range: Some(GetRange::Suffix(bytes)), ..GetOptions::default() }).await {
            // Servers disagree about the end of an empty object, and some about that of a short one.
            Err(error) if error.kind == ErrorKind::BadRequest || error.message.to_lowercase().contains("range") => {
                let version = self.head(key).await.map_err(|_| error)?;
                let tail = self.read_range(key, &version, version.bytes.saturating_sub(bytes)..version.bytes).await?;
                Ok((version, tail))
            }
            outcome => outcome,
        }
    }

    /// Reads ranges that lie close together as one. Also gives the lengths of the requests that it made.
    pub async fn read_ranges(
        &self,
        key: &str,
        version: &Version,
        ranges: &[Range<u64>],
    ) -> Result<(Vec<Bytes>, Vec<u64>)> {
        self.read_joined(ranges, MAX_GAP_BYTES, |piece| self.read_range(key, version, piece)).await
    }

    /// Ranges of an object that has so many `bytes` and is never overwritten. Only those that touch are read as one.
    pub async fn read_immutable(&self, key: &str, bytes: u64, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let read = async |piece: Range<u64>| {
            let (found, read) =
                self.get(key, GetOptions { range: Some(piece.into()), ..GetOptions::default() }).await?;
            if found.bytes == bytes { Ok(read) } else { Err(Error::changed_meanwhile()) }
        };
        Ok(self.read_joined(ranges, 0, read).await?.0)
    }

    async fn read_joined<Read: Future<Output = Result<Bytes>>>(
        &self,
        ranges: &[Range<u64>],
        gap_bytes: u64,
        read: impl Fn(Range<u64>) -> Read,
    ) -> Result<(Vec<Bytes>, Vec<u64>)> {
        let join = |left: Range<u64>, right: Range<u64>| match right.start <= left.end + gap_bytes {
            true => Ok(left.start..left.end.max(right.end)),
            false => Err((left, right)),
        };
        let stretches = ranges.iter().cloned().sorted_by_key(|range| range.start).coalesce(join);
        let pieces = stretches.flat_map(pieces_of).collect_vec();
        let read = try_join_all(pieces.iter().cloned().map(read)).await?;
        let cut = |range: &Range<u64>| {
            let first = pieces.partition_point(|piece| piece.end <= range.start);
            let covering = pieces.iter().zip(&read).skip(first).take_while(|(piece, _)| piece.start < range.end);
            let within = |piece: &Range<u64>, at: u64| (at.clamp(piece.start, piece.end) - piece.start) as usize;
            let parts =
                covering.map(|(piece, bytes)| bytes.slice(within(piece, range.start)..within(piece, range.end)));
            parts.exactly_one().unwrap_or_else(|parts| parts.collect_vec().concat().into())
        };
        Ok((ranges.iter().map(cut).collect(), read.iter().map(|bytes| bytes.len() as u64).collect()))
    }

    async fn read_range(&self, key: &str, version: &Version, range: Range<u64>) -> Result<Bytes> {
        if range.end > version.bytes {
            bail!(BadRequest, "it is cut off");
        } else if range.is_empty() {
            return Ok(Bytes::new());
        }
        let options =
            GetOptions { range: Some(range.into()), if_match: Some(version.quoted()), ..GetOptions::default() };
        // A server may ignore the condition.
        match self.get(key, options).await? {
            (found, bytes) if found == *version => Ok(bytes),
            _ => Err(Error::changed_meanwhile()),
        }
    }

    async fn get(&self, key: &str, options: GetOptions) -> Result<(Version, Bytes)> {
        let get = move |store: object_store::aws::AmazonS3, path| {
            let options = options.clone();
            async move {
                let answer = store.get_opts(&path, options).await?;
                Ok((Version::of(&answer.meta), answer.range.end - answer.range.start, answer.bytes().await?))
            }
        };
        let (version, promised, bytes) = self.call(key, get).await?;
        if bytes.len() as u64 != promised {
            bail!(Unavailable, "the server sent {} bytes where it had promised {promised}", bytes.len());
        }
        Ok((version, bytes))
    }

    /// The whole of one version. Its first bytes are fetched at once, and the rest a little ahead of the reader.
    pub fn download(&self, key: &str, version: Version, check: Check) -> Download {
        let (bucket, key) = (self.clone(), key.to_owned());
        let mut unasked = Box::new(pieces_of(0..version.bytes).map(move |piece| {
            let (bucket, key, version) = (bucket.clone(), key.clone(), version.clone());
            spawn(async move { bucket.read_range(&key, &version, piece).await })
        }));
        Download { asked: unasked.next().into_iter().collect(), unasked, piece: Bytes::new(), check }
    }
}

fn pieces_of(Range { start, end }: Range<u64>) -> impl Iterator<Item = Range<u64>> {
    (start..end).step_by(PIECE_BYTES as usize).map(move |start| start..end.min(start + PIECE_BYTES))
}

pub fn unless_missing<T>(outcome: Result<T>) -> Result<Option<T>> {
    outcome.map(Some).or_else(|error| if error.kind == ErrorKind::Scheme { Ok(None) } else { Err(error) })
}

pub struct Download {
    unasked: Box<dyn Iterator<Item = Task<Bytes>> + Send>,
    asked: VecDeque<Task<Bytes>>,
    piece: Bytes,
    check: Check,
}

impl Read for Download {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if self.piece.is_empty() {
            self.asked.extend(self.unasked.by_ref().take(PIECES_AHEAD - self.asked.len()));
            if let Some(next) = self.asked.pop_front() {
                self.piece = wait(&*self.check, next)?;
            }
        }
        (&mut self.piece).reader().read(out)
    }
}
