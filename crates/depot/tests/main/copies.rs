//! A worker's depot, with a primary's bucket for its origin.

use crate::support::*;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use weir_depot::{Depot, Keep, Origin, SegmentName, default_budget};
use weir_files::{Cache, Disk, Loss, SegmentSource, SimDisk};
use weir_store::{Reader, ScanUnit};
use weir_types::{ErrorKind, Result};

struct Primary {
    bucket: Bucket,
    origin: Arc<dyn Origin>,
    units: Vec<ScanUnit>,
    names: Vec<SegmentName>,
    rows: Rows,
    _db: Db,
}

impl Primary {
    fn on(site: Site, rows: Rows) -> Self {
        let db = site.open().unwrap();
        db.load(&rows).unwrap();
        let (units, bucket) = (db.units().unwrap(), site.bucket.snapshot());
        let origin = db.keeper.as_ref().unwrap().home().origin_in(bucket.connect());
        Self { names: bucket.segments(""), bucket, origin, units, rows, _db: db }
    }

    fn new(version: i64) -> Self {
        Self::on(Site::new(Some(URL)), rows(0..8000, version))
    }

    fn worker(&self, disk: &SimDisk, budget_bytes: u64) -> Arc<Depot> {
        let disk = Arc::new(disk.clone());
        Arc::new(Depot::open(disk, Path::new("/copies"), budget_bytes, Keep::Share, self.origin.clone()).unwrap())
    }

    fn read_with(&self, depot: &Arc<Depot>, cache: Arc<Cache>) -> Result<Rows> {
        read(&self.units, &Reader::new(Arc::new(SimDisk::new()), Path::new("/"), cache).with_segments(depot.clone()))
    }

    /// How many requests a scan makes.
    fn check(&self, depot: &Arc<Depot>) -> usize {
        let before = self.bucket.lock().ranged_reads;
        assert_eq!(self.read_with(depot, Arc::new(Cache::new(0))).unwrap(), self.rows);
        self.bucket.lock().ranged_reads - before
    }
}

fn hold(depot: &Depot, names: &[SegmentName]) {
    depot.hold(names);
    assert!(depot.settle(PATIENCE));
}

#[test]
fn a_share_is_copied_and_outlasts_a_restart() {
    let (primary, disk) = (Primary::new(0), SimDisk::new());
    let depot = primary.worker(&disk, u64::MAX);
    hold(&depot, &primary.names);
    assert_eq!((depot.held().segments, depot.held().bytes), (8, bytes_of(&primary.names)));
    assert_eq!(primary.check(&depot), 0);
    drop(depot);
    assert_eq!(primary.check(&primary.worker(&disk, u64::MAX)), 0);
}

#[test]
fn what_is_not_held_is_read_from_the_origin_and_not_kept() {
    let (primary, disk) = (Primary::new(0), SimDisk::new());
    let depot = primary.worker(&disk, u64::MAX);
    assert!(primary.check(&depot) > 0 && depot.settle(PATIENCE));
    assert!(depot.held().missed_bytes > 0 && disk.used_bytes() == 0);
}

#[test]
fn copies_keep_to_the_budget_and_those_no_longer_wanted_go() {
    let (primary, disk) = (Primary::new(0), SimDisk::new());
    let (names, budget_bytes) = (&primary.names, bytes_of(&primary.names[..3]) + 1000);
    let depot = primary.worker(&disk, budget_bytes);
    hold(&depot, names);
    assert_eq!(disk.used_bytes() as u64, bytes_of(&names[..3]));
    primary.check(&depot);

    let requests = primary.bucket.lock().ranged_reads;
    hold(&depot, &names.iter().rev().copied().collect::<Vec<_>>());
    assert_eq!(primary.bucket.lock().ranged_reads, requests, "what is held stays");
    hold(&depot, &names[6..]);
    assert_eq!(disk.used_bytes() as u64, bytes_of(&names[6..]));

    drop(depot);
    assert_eq!(primary.worker(&disk, budget_bytes / 2).held().segments, 1);
    assert_eq!(disk.list(Path::new("/copies")).unwrap().len(), 1);
}

#[test]
fn a_damaged_copy_is_replaced_and_never_seen() {
    let (primary, disk) = (Primary::new(0), SimDisk::new());
    let depot = primary.worker(&disk, u64::MAX);
    hold(&depot, &primary.names);
    let paths = disk.list(Path::new("/copies")).unwrap();
    let harms: [fn(&mut Vec<u8>); 5] = [
        |bytes| bytes[900] ^= 1,
        |bytes| *bytes.last_mut().unwrap() ^= 1,
        |bytes| bytes.fill(0),
        Vec::clear,
        |bytes| bytes.truncate(999),
    ];
    paths.iter().zip(harms).for_each(|(path, harm)| disk.tamper(path, harm).unwrap());
    disk.remove(&paths[7]).unwrap();
    assert!(primary.check(&depot) > 0 && depot.settle(PATIENCE));
    assert_eq!(disk.used_bytes() as u64, bytes_of(&primary.names));
    drop(depot);
    assert_eq!(primary.check(&primary.worker(&disk, u64::MAX)), 0);
}

#[test]
fn copies_need_no_sync() {
    let (primary, disk) = (Primary::new(0), SimDisk::new());
    hold(&primary.worker(&disk, u64::MAX), &primary.names);
    for loss in Loss::ALL {
        primary.check(&primary.worker(&disk.reboot(loss), u64::MAX));
    }
}

#[test]
fn a_segment_is_never_taken_for_another_with_its_id() {
    let (first, second, disk) = (Primary::new(1), Primary::new(2), SimDisk::new());
    assert!(first.names.iter().zip(&second.names).all(|(left, right)| left.id == right.id));
    let cache = Arc::new(Cache::new(64 << 20));
    let depot = first.worker(&disk, u64::MAX);
    hold(&depot, &first.names);
    assert_eq!(first.read_with(&depot, cache.clone()).unwrap(), first.rows);
    drop(depot);
    assert_eq!(second.read_with(&second.worker(&disk, u64::MAX), cache).unwrap(), second.rows);
}

#[test]
fn copying_outlasts_a_failing_origin_and_a_failing_disk() {
    let (primary, disk) = (Primary::new(0), SimDisk::new());
    let depot = primary.worker(&disk, u64::MAX);
    primary.bucket.lock().failing = 0..4;
    disk.fail_once_at(disk.steps() + 12);
    hold(&depot, &primary.names);
    assert_eq!((primary.check(&depot), disk.used_bytes() as u64), (0, bytes_of(&primary.names)));
}

#[test]
fn what_the_origin_gets_wrong_is_named_and_not_remembered() {
    let primary = Primary::new(0);
    let (depot, sound) = (primary.worker(&SimDisk::new(), 0), primary.bucket.lock().objects.clone());
    let key = primary.origin.locate(primary.names[3]);
    let mut flipped = sound[&key].to_vec();
    flipped[900] ^= 1;
    for (object, cause) in [(Some(flipped), "checksum"), (Some(vec![0; 9]), "wrong size"), (None, "missing")] {
        primary.bucket.lock().objects.remove(&key);
        primary.bucket.lock().objects.extend(object.map(|bytes| (key.clone(), bytes.into())));
        let error = primary.read_with(&depot, Arc::new(Cache::new(0))).unwrap_err();
        assert!(error.kind == ErrorKind::Damaged && error.message.contains(&key) && error.message.contains(cause));
    }
    primary.bucket.lock().objects = sound;
    primary.check(&depot);
}

#[test]
fn any_ranges_read_alike_and_each_piece_is_fetched_once() {
    let primary = Primary::on(Site { segment_bytes: 8 << 20, ..Site::new(Some(URL)) }, rows(0..150_000, 0));
    let (depot, name) = (primary.worker(&SimDisk::new(), 0), primary.names[0]);
    let whole = primary.bucket.lock().objects[&primary.origin.locate(name)].clone();
    let ends = [0, 1, 262_143, 262_144, 262_145, 800_000, name.tail().start, name.tail().start + 1, name.file_bytes()];
    let ranges: Vec<Range<u64>> = ends
        .iter()
        .flat_map(|&start| ends.iter().filter(move |&&end| end >= start).map(move |&end| start..end))
        .collect();
    std::thread::scope(|scope| {
        for ranges in ranges.chunks(5) {
            scope.spawn(|| {
                for (range, bytes) in ranges.iter().zip(depot.read(name, ranges, &|_| Ok(())).unwrap()) {
                    assert!(bytes == whole[range.start as usize..range.end as usize]);
                }
            });
        }
    });
    assert!((name.tail().start..=name.file_bytes()).contains(&depot.held().missed_bytes));
    assert!(depot.read(name, &[0..1, 0..name.file_bytes() + 1], &|_| Ok(())).is_err());
}

#[test]
fn the_default_budget_needs_no_directory() {
    assert!(default_budget(&tempfile::tempdir().unwrap().path().join("not/yet")) > 0);
}
