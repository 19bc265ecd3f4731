//! After `Store::erase`, no file holds what was deleted.

use crate::support::*;
use crate::view_model::{PARTITION, create_view, placed_batch};
use std::path::PathBuf;
use std::time::Duration;
use weir_files::{Disk, Loss, SimDisk};
use weir_store::{Alteration, ColumnId, KeyRange, Needle, Options, Predicate, SEARCH_INDEX, Scan, WriteMode};
use weir_types::{Error, ErrorKind, Result};

/// It has no repeats for a codec to hide it by, and sorts last, so that fences and statistics have it.
const SECRET: &str = "~q7Zx";

fn erase(db: &Db) -> Result<()> {
    db.store.erase(Duration::ZERO, || Ok(()))
}

/// Even after a power loss.
fn files_with_secret(disk: &SimDisk) -> Vec<PathBuf> {
    let disk = disk.reboot(Loss::Unsynced);
    let holds = |path: &PathBuf| disk.read(path).unwrap().windows(SECRET.len()).any(|bytes| bytes == SECRET.as_bytes());
    segment_files(&disk).into_iter().chain(["/db/log".into()]).filter(holds).collect()
}

fn with_secret(key: &[&str]) -> Db {
    let db = Db::with(tiny(), &spec("t", key));
    db.alter(Alteration::SetSetting(SEARCH_INDEX.into(), Some("ENABLED".into()))).unwrap();
    db.import(&[rows(0..40, "a"), rows([40], SECRET)].concat(), 50).unwrap();
    assert!(!files_with_secret(&db.disk).is_empty());
    db
}

#[test]
fn deleted_and_superseded_rows_leave_segments_indexes_and_the_log() {
    let db = with_secret(&["id"]);
    db.alter(index("by_tag", &["tag"], &[], false)).unwrap();
    db.upsert(&rows(41..43, SECRET));
    db.upsert(&rows(40..42, "b"));
    db.write(WriteMode::Delete, &[ID], &rows([42], "")).unwrap();
    erase(&db).unwrap();
    assert_eq!(files_with_secret(&db.disk), [] as [PathBuf; 0]);
    assert_eq!(db.dump(), [rows(0..40, "a"), rows(40..42, "b")].concat());
    let files = segment_files(&db.disk);
    erase(&db).unwrap();
    assert_eq!(segment_files(&db.disk), files);
}

#[test]
fn a_dropped_column_is_erased() {
    let db = with_secret(&["id"]);
    db.alter(Alteration::DropColumn("tag".into())).and_then(|()| erase(&db)).unwrap();
    assert_eq!(files_with_secret(&db.disk), [] as [PathBuf; 0]);
}

#[test]
fn a_boundary_drawn_at_a_deleted_key_is_erased() {
    let db = with_secret(&["tag", "id"]);
    db.import(&rows(41..80, SECRET), 50).unwrap();
    let settings = weir_store::AutoPartitioning { min_partitions: 2, ..Default::default() };
    db.alter(Alteration::SetAutoPartitioning(settings)).and_then(|()| db.store.maintain()).unwrap();
    let db = db.reopened(tiny());
    let partitions = || db.store.begin().statistics(db.table).unwrap().partitions.len();
    assert_eq!((erase(&db), partitions()), (Ok(()), 2));
    db.write(WriteMode::Delete, &[ID, TAG], &rows(40..80, SECRET)).unwrap();
    assert_eq!((erase(&db), partitions(), files_with_secret(&db.disk)), (Ok(()), 1, vec![]));
}

#[test]
fn rows_found_in_a_view_are_erased_with_the_name_of_their_partition() {
    let db = Db::new(tiny());
    let mut transaction = db.store.begin();
    let (view, columns) = (create_view(&mut transaction, "a").unwrap(), [ID, TAG, N, PARTITION]);
    let placed = |partition: &str, rows: Vec<Row>| {
        placed_batch(&rows.into_iter().map(|row| (partition.into(), row)).collect::<Vec<_>>())
    };
    for rows in [placed("p", [rows(0..40, "a"), rows([40], SECRET)].concat()), placed(SECRET, rows([41], SECRET))] {
        transaction.write(view, WriteMode::Insert, &columns, &rows).unwrap();
    }
    transaction.commit().unwrap().wait().unwrap();
    let db = db.reopened(tiny());
    let late = db.store.begin().partition_loader(view, SECRET).unwrap();
    db.change(|transaction| {
        let (key, physical) = ([ColumnId::ROW_NUMBER], transaction.table("physical").unwrap().id);
        let predicates = vec![Predicate::Contains(vec![TAG], Needle::new(SECRET.as_bytes(), false)?)];
        let mut found = transaction.scan_ordered(view, &Scan { predicates, ..Scan::of(key) })?;
        found.try_for_each(|rows| transaction.write(physical, WriteMode::Delete, &key, &rows?))
    })
    .unwrap();
    assert_eq!((erase(&db), files_with_secret(&db.disk)), (Ok(()), vec![]));

    // A load that knew the partition before it was forgotten shares it with those that make it anew.
    db.change(|it| it.write(view, WriteMode::Insert, &columns, &placed(SECRET, rows([1], "b")))).unwrap();
    late.stage(0, &ALL, &batch(&ALL, &rows([2], "b"))).and_then(|()| db.change(|it| it.finish_load(late))).unwrap();
    assert_eq!(db.store.begin().view_partitions(view).unwrap(), [("p".into(), 40), (SECRET.into(), 2)]);
}

#[test]
fn an_old_snapshot_is_reported_or_waited_for() {
    let db = with_secret(&["id"]).reopened(Options { background: true, ..tiny() });
    let old = std::cell::Cell::new(Some(db.store.begin()));
    db.change(|transaction| transaction.delete_range(db.table, KeyRange::all())).unwrap();
    assert!(erase(&db).unwrap_err().message.contains("still in 1 old files"));
    let patience = Duration::from_secs(600);
    assert_eq!(db.store.erase(patience, || Err(Error::cancelled())).unwrap_err().kind, ErrorKind::Cancelled);
    let end_it = || {
        old.take();
        Ok(())
    };
    assert_eq!((db.store.erase(patience, end_it), files_with_secret(&db.disk)), (Ok(()), vec![]));
}

#[test]
fn an_erasure_that_meets_a_failure_either_says_so_or_is_complete() {
    for step in 0..25 {
        let db = with_secret(&["id"]);
        db.write(WriteMode::Delete, &[ID], &rows([40], "")).unwrap();
        db.disk.fail_once_at(db.disk.steps() + step);
        erase(&db).or_else(|_| erase(&db)).unwrap();
        db.disk.fail_once_at(usize::MAX);
        assert_eq!((files_with_secret(&db.disk), db.dump()), (vec![], rows(0..40, "a")), "step {step}");
    }
}
