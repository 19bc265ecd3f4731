//! A bucket in memory, and a store on a simulated disk with one table `t (id Int64, n Int64)`.

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch};
use arrow::datatypes::Int64Type;
use bytes::Bytes;
use parking_lot::{Mutex, MutexGuard};
use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use weir_depot::{BucketKeeper, Expect, KeeperOptions, Objects, Place, SegmentName};
use weir_files::{Disk, SimDisk};
use weir_store::{ColumnId, Options, Reader, Scan, ScanUnit, Store, TableSpec, Transaction, WriteMode};
use weir_types::{Column, Error, Result, YqlType, bail};

pub const URL: &str = "s3://bucket/prefix";
pub const PATIENCE: Duration = Duration::from_secs(60);
const COLUMNS: [ColumnId; 2] = [ColumnId(1), ColumnId(2)];

pub type Rows = BTreeMap<i64, i64>;

/// The values do not compress, so a segment's size follows from its rows.
pub fn rows(ids: Range<i64>, version: i64) -> Rows {
    ids.map(|id| (id, (id * id + version).wrapping_mul(0x5851_f42d_4c95_7f2d))).collect()
}

#[derive(Default)]
pub struct Contents {
    pub objects: BTreeMap<String, Bytes>,
    pub steps: usize,
    pub failing: Range<usize>,
    /// Whether a write that fails has happened all the same.
    pub loses_answers: bool,
    pub ranged_reads: usize,
}

#[derive(Clone, Default)]
pub struct Bucket(Arc<Mutex<Contents>>);

impl Bucket {
    pub fn lock(&self) -> MutexGuard<'_, Contents> {
        self.0.lock()
    }

    pub fn connect(&self) -> Arc<dyn Objects> {
        Arc::new(Connection { bucket: self.clone(), is_cancelled: false.into() })
    }

    /// A healthy bucket with what this one holds now.
    pub fn snapshot(&self) -> Self {
        Self(Arc::new(Mutex::new(Contents { objects: self.lock().objects.clone(), ..Contents::default() })))
    }

    pub fn segments(&self, directory: &str) -> Vec<SegmentName> {
        let contents = self.lock();
        let keys = contents.objects.keys().filter(|key| key.starts_with(directory));
        keys.filter_map(|key| SegmentName::parse(key.rsplit('/').next()?)).collect()
    }
}

struct Connection {
    bucket: Bucket,
    is_cancelled: AtomicBool,
}

impl Connection {
    fn step<T>(&self, work: impl FnOnce(&mut Contents) -> Result<T>) -> Result<T> {
        let mut contents = self.bucket.lock();
        if self.is_cancelled.load(Ordering::Relaxed) {
            return Err(Error::cancelled());
        }
        contents.steps += 1;
        if !contents.failing.contains(&(contents.steps - 1)) {
            return work(&mut contents);
        } else if contents.loses_answers {
            _ = work(&mut contents);
        }
        bail!(Unavailable, "the bucket is away")
    }
}

fn etag(bytes: &[u8]) -> String {
    crc32fast::hash(bytes).to_string()
}

impl Objects for Connection {
    fn read(&self, directory: &str, name: &str) -> Result<Option<(String, Bytes)>> {
        self.step(|own| Ok(own.objects.get(&format!("{directory}{name}")).map(|bytes| (etag(bytes), bytes.clone()))))
    }

    fn read_ranges(&self, directory: &str, name: &str, bytes: u64, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        self.step(|own| {
            own.ranged_reads += 1;
            match own.objects.get(&format!("{directory}{name}")) {
                None => bail!(Scheme, "it does not exist"),
                Some(object) if object.len() as u64 != bytes => bail!(Aborted, "it was changed"),
                Some(object) => Ok(ranges.iter().map(|at| object.slice(at.start as usize..at.end as usize)).collect()),
            }
        })
    }

    fn put(&self, directory: &str, name: &str, bytes: Bytes, expect: Expect) -> Result<()> {
        self.step(|own| {
            let key = format!("{directory}{name}");
            match (expect, own.objects.get(&key)) {
                (Expect::Anything, _) | (Expect::Nothing, None) => {}
                (Expect::Etag(expected), Some(found)) if expected == etag(found) => {}
                (_, Some(found)) if *found == bytes => {}
                _ => bail!(Aborted, "it was changed"),
            }
            own.objects.insert(key, bytes);
            Ok(())
        })
    }

    fn delete(&self, directory: &str, names: &[String]) -> Result<()> {
        names
            .iter()
            .try_for_each(|name| self.step(|own| Ok(own.objects.remove(&format!("{directory}{name}")))).map(drop))
    }

    fn list(&self, directory: &str) -> Result<Vec<String>> {
        self.step(|own| Ok(own.objects.keys().filter_map(|key| Some(key.strip_prefix(directory)?.into())).collect()))
    }

    fn cancel(&self) {
        self.is_cancelled.store(true, Ordering::Relaxed);
    }
}

/// A data directory, and how its server is started.
#[derive(Clone)]
pub struct Site {
    pub disk: SimDisk,
    pub bucket: Bucket,
    pub inode: u64,
    pub url: Option<&'static str>,
    pub budget_bytes: Option<u64>,
    pub segment_bytes: usize,
}

impl Site {
    pub fn new(url: Option<&'static str>) -> Self {
        let budget_bytes = url.map(|_| 0);
        Self { disk: SimDisk::new(), bucket: Bucket::default(), inode: 1, url, budget_bytes, segment_bytes: 16 << 10 }
    }

    pub fn with_url(&self, url: Option<&'static str>) -> Self {
        Self { url, budget_bytes: url.map(|_| 0), ..self.clone() }
    }

    pub fn open(&self) -> Result<Db> {
        let (disk, url) = (Arc::new(self.disk.clone()), self.url.map(Into::into));
        let options = KeeperOptions {
            url,
            budget_bytes: self.budget_bytes,
            memory_bytes: 8 * self.segment_bytes,
            only_reads: false,
        };
        let connect = || Ok((self.bucket.connect(), Place { inode: self.inode, ..Place::default() }));
        let keeper = BucketKeeper::open(disk.clone(), Path::new("/db"), options, connect)?;
        let options =
            Options { cache_bytes: 0, segment_bytes: self.segment_bytes, background: false, ..Options::default() };
        let store = Store::open_with(disk, "/db", options, keeper.clone().map(|keeper| keeper as _))?;
        if store.begin().table("t").is_none() {
            let columns = ["id", "n"].map(|name| Column::new(name, YqlType::Int64)).into();
            let mut transaction = store.begin();
            transaction.create_table(&TableSpec {
                path: "t".into(),
                columns,
                key: vec!["id".into()],
                ..Default::default()
            })?;
            transaction.commit()?.wait()?;
        }
        Ok(Db { store, keeper })
    }

    pub fn refusal(&self) -> String {
        self.open().err().expect("it is refused").message
    }

    pub fn files(&self, directory: &str) -> Vec<PathBuf> {
        self.disk.list(Path::new(directory)).unwrap()
    }
}

pub struct Db {
    pub store: Store,
    pub keeper: Option<Arc<BucketKeeper>>,
}

impl Db {
    pub fn home(&self) -> String {
        self.keeper.as_ref().expect("its segments are in a bucket").home().to_string()
    }

    pub fn staging(&self, rows: &Rows) -> Result<Transaction> {
        let mut transaction = self.store.begin();
        let loader = transaction.loader(transaction.table("t").unwrap().id, WriteMode::Replace)?;
        let column = |values: Vec<i64>| ("", Arc::new(Int64Array::from(values)) as ArrayRef);
        let columns = [column(rows.keys().copied().collect()), column(rows.values().copied().collect())];
        loader.stage(0, &COLUMNS, &RecordBatch::try_from_iter(columns)?)?;
        transaction.finish_load(loader).map(|()| transaction)
    }

    pub fn load(&self, rows: &Rows) -> Result<()> {
        self.staging(rows)?.commit()?.wait()
    }

    pub fn units(&self) -> Result<Vec<ScanUnit>> {
        let mut transaction = self.store.begin();
        transaction.scan(transaction.table("t").unwrap().id, &Scan::of(COLUMNS))
    }

    pub fn rows(&self) -> Result<Rows> {
        read(&self.units()?, self.store.reader())
    }

    pub fn erase(&self) -> Result<()> {
        self.store.erase(PATIENCE, || Ok(()))
    }

    pub fn stored_bytes(&self) -> u64 {
        let mut transaction = self.store.begin();
        transaction.statistics(transaction.table("t").unwrap().id).unwrap().bytes
    }

    /// After an erasure, the folder has the table's segments and no others.
    pub fn check_no_garbage(&self, bucket: &Bucket) {
        self.erase().unwrap();
        assert_eq!(bytes_of(&bucket.segments(&self.home())), self.stored_bytes());
    }
}

pub fn bytes_of(names: &[SegmentName]) -> u64 {
    names.iter().map(SegmentName::file_bytes).sum()
}

pub fn read(units: &[ScanUnit], reader: &Reader) -> Result<Rows> {
    let mut rows = Rows::new();
    for batch in units.iter().flat_map(|unit| unit.read(reader)) {
        let batch = batch?;
        let values = |at: usize| batch.column(at).as_primitive::<Int64Type>().values().iter().copied();
        rows.extend(values(0).zip(values(1)));
    }
    Ok(rows)
}
