//! One file: which version is current, its footer, and its bytes. A read of any other version fails.

use crate::footer::Footer;
use crate::visit::{MIN_TAIL_BYTES, Visit};
use crate::warm::{FileId, Held};
use arrow::datatypes::SchemaRef;
use bytes::Bytes;
use itertools::Itertools;
use std::fs::{File, Metadata};
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::slice;
use std::sync::Arc;
use std::time::{Duration, SystemTime};
use weir_buckets::{Bucket, Version};
use weir_files::{ParquetDecoder, Part};
use weir_types::{Error, ErrorKind, Result, bail, error};

const MAX_FOOTER_BYTES: u64 = 256 << 20;
/// The clock that stamps files moves in steps of up to this, or of seconds on some file systems.
const CLOCK_STEP: Duration = Duration::from_millis(11);
const COARSE_CLOCK_STEP: Duration = Duration::from_secs(2);

/// A file that the caller may read.
#[derive(Clone)]
pub(crate) struct Found {
    /// As the caller would write it.
    pub name: Arc<str>,
    pub place: Place,
    /// The values of its partition columns.
    pub partition: Vec<(String, Option<String>)>,
}

#[derive(Clone)]
pub(crate) enum Place {
    Local(Arc<Path>),
    Object { bucket: Bucket, key: String, listed: Option<Version> },
}

pub(crate) struct OpenFile {
    pub found: Found,
    pub held: Arc<Held>,
    pub schema: SchemaRef,
    pub group_rows: Arc<[u64]>,
    /// As in its footer.
    pub elder_twins: Arc<[String]>,
    pub long_values: Arc<[(String, usize)]>,
    /// Within the visit.
    pub number: usize,
    /// The end of an object, if it came with the footer.
    tail: Bytes,
}

impl Found {
    pub async fn open(self, visit: &Visit) -> Result<OpenFile> {
        let (name, lake) = (self.name.clone(), &visit.reading.lake);
        let id = match &self.place {
            Place::Local(path) => FileId::Local(path.clone()),
            Place::Object { bucket, key, .. } => FileId::Object(bucket.url(key).into(), visit.reading.aws()?.identity),
        };
        let open = async {
            let (held, tail) = self.current(&id, visit).await.inspect_err(|error| {
                if matches!(error.kind, ErrorKind::Scheme | ErrorKind::Unauthorized) {
                    lake.forget(&id);
                }
            })?;
            let (number, schema) = (visit.touch(&name, &held), arrow::datatypes::Schema::empty().into());
            let mut file = OpenFile {
                found: self,
                held,
                schema,
                group_rows: Arc::default(),
                elder_twins: Arc::default(),
                long_values: Arc::default(),
                number,
                tail,
            };
            let footer = file.footer(visit).await?;
            (file.schema, file.group_rows) = (footer.schema.clone(), footer.group_rows.clone());
            (file.elder_twins, file.long_values) = (footer.elder_twins.clone(), footer.long_values.clone());
            if !file.tail.is_empty() && !visit.may_keep_tail(file.tail.len()) {
                file.tail = Bytes::new();
            }
            Ok(file)
        };
        open.await.map_err(|error: Error| error.context(name))
    }

    /// Finds the current version with at most one request, which also brings the footer if that is not cached.
    async fn current(&self, id: &FileId, visit: &Visit) -> Result<(Arc<Held>, Bytes)> {
        let lake = &visit.reading.lake;
        let known = lake.known(id).filter(|held| lake.get::<Arc<Footer>>(held, Part::Footer).is_some());
        let (version, tail) = match (&self.place, known) {
            (Place::Local(path), known) => {
                let metadata = path.metadata().map_err(local_error)?;
                match known.filter(|held| held.version == version_of(&metadata)) {
                    Some(held) => return Ok((held, Bytes::new())),
                    None => (settled_version(path, metadata).await?, Bytes::new()),
                }
            }
            (Place::Object { listed: Some(listed), .. }, Some(held))
                if held.version == *listed && held.was_read_lately() =>
            {
                return Ok((held, Bytes::new()));
            }
            (Place::Object { bucket, key, listed }, known) => {
                visit.usage.lock().requests += 1;
                match known.filter(|held| listed.as_ref().is_none_or(|listed| held.version == *listed)) {
                    Some(_) => (bucket.head(key).await?, Bytes::new()),
                    None => bucket.read_tail(key, visit.reading.tail_bytes()).await?,
                }
            }
        };
        if version.etag.is_empty() {
            bail!(Unsupported, "the server gives no ETag, so one version of the object cannot be told from the next");
        }
        visit.usage.lock().read_bytes += tail.len() as u64;
        Ok((lake.hold(id, version), tail))
    }
}

impl OpenFile {
    pub fn is_remote(&self) -> bool {
        matches!(self.found.place, Place::Object { .. })
    }

    /// A file does not keep its footer, since the footers of a large table may not fit in memory.
    pub async fn footer(&self, visit: &Visit) -> Result<Arc<Footer>> {
        let (lake, size) = (&visit.reading.lake, self.held.version.bytes);
        if let Some(footer) = lake.get(&self.held, Part::Footer) {
            return Ok(footer);
        }
        let start = size.saturating_sub(MIN_TAIL_BYTES.max(self.tail.len() as u64));
        let tail = self.read_one(visit, start..size).await?;
        let range = ParquetDecoder::footer_range(size, &tail)?;
        let bytes = match range.start.checked_sub(start) {
            Some(at) => tail.slice(at as usize..(range.end - start) as usize),
            None if range.end - range.start > MAX_FOOTER_BYTES => {
                bail!(BadRequest, "its footer is larger than {} MiB", MAX_FOOTER_BYTES >> 20)
            }
            None => self.read_one(visit, range).await?,
        };
        let footer = Arc::new(Footer::parse(&bytes)?);
        lake.keep(&self.held, Part::Footer, footer.clone(), footer.memory_bytes());
        Ok(footer)
    }

    /// A decoder that knows the file's pages, if it has an index of them that can be understood.
    pub async fn page_index(&self, visit: &Visit, footer: &Footer) -> Result<Option<Arc<ParquetDecoder>>> {
        let lake = &visit.reading.lake;
        if let Some(index) = lake.get(&self.held, Part::Index) {
            return Ok(index);
        }
        let is_sane =
            |range: &Range<u64>| range.end <= self.held.version.bytes && range.end - range.start <= MAX_FOOTER_BYTES;
        let Some(range) = footer.decoder.page_index_range().filter(is_sane) else { return Ok(None) };
        let bytes = self.read_one(visit, range.clone()).await?;
        let index = footer.decoder.with_page_index(range, bytes).ok().map(Arc::new);
        lake.keep(&self.held, Part::Index, index.clone(), index.as_ref().map_or(0, |index| index.memory_bytes()));
        Ok(index)
    }

    async fn read_one(&self, visit: &Visit, range: Range<u64>) -> Result<Bytes> {
        Ok(self.read(visit, slice::from_ref(&range)).await?.swap_remove(0))
    }

    pub async fn read(&self, visit: &Visit, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let version = &self.held.version;
        if ranges.iter().any(|range| range.end > version.bytes) {
            bail!(BadRequest, "cannot be read as Parquet: it is cut off");
        }
        visit.note_miss(self.number);
        let (bucket, key) = match &self.found.place {
            Place::Object { bucket, key, .. } => (bucket, key),
            Place::Local(path) => {
                visit.usage.lock().read_bytes += ranges.iter().map(|range| range.end - range.start).sum::<u64>();
                return read_local(path, version, ranges);
            }
        };
        let tail_start = version.bytes - self.tail.len() as u64;
        let absent = ranges.iter().filter(|range| range.start < tail_start).cloned().collect_vec();
        if let Some(first) = absent.iter().map(|range| range.start).min() {
            visit.reading.note_needed_tail(version.bytes - first);
        }
        let (fetched, requests) = bucket.read_ranges(key, version, &absent).await?;
        let (mut fetched, mut usage) = (fetched.into_iter(), visit.usage.lock());
        usage.requests += requests.len() as u64;
        usage.read_bytes += requests.iter().sum::<u64>();
        let bytes = |range: &Range<u64>| match range.start.checked_sub(tail_start) {
            Some(at) => self.tail.slice(at as usize..(range.end - tail_start) as usize),
            None => fetched.next().unwrap_or_default(),
        };
        Ok(ranges.iter().map(bytes).collect())
    }
}

/// Any write, and any change of owner or mode, moves the time of the last change.
pub(crate) fn version_of(metadata: &Metadata) -> Version {
    let etag = format!("{:x}-{:x}-{:x}.{:x}", metadata.dev(), metadata.ino(), metadata.ctime(), metadata.ctime_nsec());
    Version { etag, bytes: metadata.len() }
}

/// Waits until the clock has moved on from the file's last change, so that the next gives it another version.
async fn settled_version(path: &Path, metadata: Metadata) -> Result<Version> {
    if !metadata.is_file() {
        bail!(BadRequest, "it is not a plain file");
    }
    let changed = SystemTime::UNIX_EPOCH + Duration::new(metadata.ctime().max(0) as u64, metadata.ctime_nsec() as u32);
    let step = if metadata.ctime_nsec() == 0 { COARSE_CLOCK_STEP } else { CLOCK_STEP };
    let Some(pause) = changed.elapsed().ok().and_then(|age| step.checked_sub(age)) else {
        return Ok(version_of(&metadata));
    };
    tokio::time::sleep(pause).await;
    let now = version_of(&path.metadata().map_err(local_error)?);
    if now == version_of(&metadata) { Ok(now) } else { Err(Error::changed_meanwhile()) }
}

fn read_local(path: &Path, version: &Version, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
    let mut file = File::open(path).map_err(local_error)?;
    let read = |range: &Range<u64>| {
        // Unlike a positioned read, this fills the buffer without zeroing it first.
        let mut bytes = Vec::with_capacity((range.end - range.start) as usize);
        file.seek(SeekFrom::Start(range.start))?;
        (&file).take(range.end - range.start).read_to_end(&mut bytes).map(|_| bytes.into())
    };
    let buffers = ranges.iter().map(read).collect::<io::Result<_>>()?;
    if version_of(&file.metadata()?) == *version { Ok(buffers) } else { Err(Error::changed_meanwhile()) }
}

pub(crate) fn local_error(error: io::Error) -> Error {
    match error.kind() {
        io::ErrorKind::NotFound | io::ErrorKind::NotADirectory => error!(Scheme, "it does not exist"),
        io::ErrorKind::PermissionDenied => error!(Unauthorized, "access is denied"),
        _ => error.into(),
    }
}
