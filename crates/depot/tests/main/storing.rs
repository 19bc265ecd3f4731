//! A store whose segments are in a bucket.

use crate::support::*;
use std::path::Path;
use std::sync::Arc;
use weir_files::Disk;
use weir_store::{Options, Store};

#[test]
fn a_table_larger_than_the_disk_is_loaded_merged_and_read() {
    let site = Site { budget_bytes: Some(40_000), ..Site::new(Some(URL)) };
    site.disk.set_capacity(Some(140_000));
    let db = site.open().unwrap();
    db.load(&rows(0..40_000, 0)).unwrap();
    db.load(&rows(10_500..45_000, 1)).unwrap();
    db.store.compact().unwrap();
    let expected = rows(0..10_500, 0).into_iter().chain(rows(10_500..45_000, 1)).collect();
    assert_eq!(db.rows().unwrap(), expected);
    db.check_no_garbage(&site.bucket);
    let held = db.keeper.as_ref().unwrap().depot().held();
    assert!(db.stored_bytes() > 300_000 && (1..=40_000).contains(&(held.bytes + held.pending_bytes)));
    assert!(site.files("/db/segments").is_empty());
    drop(db);
    assert_eq!(site.with_url(None).open().unwrap().rows().unwrap(), expected);
}

#[test]
fn what_is_written_or_read_is_kept_while_there_is_room() {
    let site = Site { budget_bytes: Some(1 << 30), ..Site::new(Some(URL)) };
    let db = site.open().unwrap();
    db.load(&rows(0..5000, 0)).unwrap();
    assert_eq!((db.rows().unwrap(), site.bucket.lock().ranged_reads), (rows(0..5000, 0), 0));
    drop(db);

    site.files("/db/copies").iter().for_each(|path| site.disk.remove(path).unwrap());
    let db = site.with_url(None).open().unwrap();
    assert_eq!(db.rows().unwrap(), rows(0..5000, 0));
    let depot = db.keeper.as_ref().unwrap().depot();
    assert!(depot.settle(PATIENCE) && depot.held().bytes == db.stored_bytes());
}

#[test]
fn scans_of_a_table_larger_than_the_budget_keep_one_part_of_it() {
    let site = Site { budget_bytes: Some(30_000), ..Site::new(Some(URL)) };
    let db = site.open().unwrap();
    db.load(&rows(0..20_000, 0)).unwrap();
    let scan = || {
        db.rows().unwrap();
        assert!(db.keeper.as_ref().unwrap().depot().settle(PATIENCE));
        site.files("/db/copies")
    };
    let copies = scan();
    assert!(!copies.is_empty() && scan() == copies && scan() == copies);
}

#[test]
fn replaced_and_abandoned_segments_leave_the_bucket_and_the_disk_by_themselves() {
    let site = Site { budget_bytes: Some(1 << 30), ..Site::new(Some(URL)) };
    let db = site.open().unwrap();
    db.load(&rows(0..3000, 0)).unwrap();
    let (old, scan) = (site.bucket.segments(""), db.units().unwrap());
    db.load(&rows(0..3000, 1)).unwrap();
    drop(db.staging(&rows(0..9000, 2)).unwrap());
    assert_eq!(read(&scan, db.store.reader()).unwrap(), rows(0..3000, 0), "a running scan keeps its segments");
    let stored_bytes = db.stored_bytes();
    drop((scan, db));
    let left = site.bucket.segments("");
    assert!(bytes_of(&left) == stored_bytes && left.iter().all(|name| !old.contains(name)));
    assert_eq!(site.files("/db/copies").len(), left.len());
}

#[test]
fn an_erasure_fails_while_the_bucket_keeps_what_was_deleted() {
    let site = Site::new(Some(URL));
    let db = site.open().unwrap();
    db.load(&rows(0..3000, 0)).unwrap();
    let scan = db.units().unwrap();
    db.load(&rows(0..3000, 1)).unwrap();
    site.bucket.lock().failing = 0..usize::MAX;
    drop(scan);
    assert!(db.keeper.as_deref().is_some_and(|keeper| weir_files::SegmentKeeper::erase(keeper, &|| Ok(())).is_err()));
    site.bucket.lock().failing = 0..0;
    db.check_no_garbage(&site.bucket);
}

#[test]
fn segments_move_to_a_bucket_and_on_to_another_prefix() {
    let site = Site::new(None);
    site.open().unwrap().load(&rows(0..5000, 0)).unwrap();
    assert!(Site { budget_bytes: Some(1), ..site.clone() }.refusal().contains("--segment-cache needs --segments"));

    assert_eq!(site.with_url(Some(URL)).open().unwrap().rows().unwrap(), rows(0..5000, 0));
    assert!(site.files("/db/segments").is_empty());
    let home = site.open().unwrap().home();
    assert_eq!(site.with_url(Some("s3a://bucket/prefix/")).open().unwrap().home(), home);

    drop(site.with_url(Some("s3://other")).open().unwrap());
    assert!(site.bucket.lock().objects.keys().all(|key| key.starts_with("s3://other/.weir-segments/")));
    assert_eq!(site.open().unwrap().rows().unwrap(), rows(0..5000, 0));
}

#[test]
fn a_database_that_has_lost_a_part_is_refused_and_its_segments_stay() {
    let site = Site::new(Some(URL));
    site.open().unwrap().load(&rows(0..3000, 0)).unwrap();
    let objects = site.bucket.lock().objects.clone();
    assert!(Store::open(Arc::new(site.disk.clone()), "/db", Options::default()).is_err());
    assert!(Site { bucket: Bucket::default(), ..site.clone() }.refusal().contains("check AWS_ENDPOINT_URL"));
    for (file, cause) in [("/db/log", "log: it is missing"), ("/db/home", "the file `home`")] {
        let site = Site { disk: site.disk.reboot(weir_files::Loss::Nothing), ..site.clone() };
        site.disk.remove(Path::new(file)).unwrap();
        assert!(site.refusal().contains(cause) && site.with_url(None).refusal().contains(cause));
    }
    site.disk.tamper(Path::new("/db/home"), |json| *json = br#"{"version": 2}"#.into()).unwrap();
    assert!(site.refusal().contains("upgrade Weir"));
    site.disk.tamper(Path::new("/db/home"), Vec::clear).unwrap();
    assert!(site.refusal().contains("home is damaged"));
    assert!(site.bucket.lock().objects == objects);
}
