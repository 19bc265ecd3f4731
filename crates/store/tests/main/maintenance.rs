//! When the store flushes, compacts and splits, and when it leaves things alone.

use crate::support::*;
use std::sync::Arc;
use weir_files::OsDisk;
use weir_store::{AutoPartitioning, Options, Store, TableSpec, WriteMode};

#[test]
fn an_import_is_left_alone_until_reads_by_key_pay_for_its_overlap() {
    let db = Db::new(Options { segment_bytes: 64 << 10, ..roomy() });
    db.import(&rows(shuffled(6000), "a"), 300).unwrap();
    assert!(!db.store.has_background_work());

    (2000..3500).for_each(|id| drop(db.store.begin().get(db.table, &[], &[ints([id])]).unwrap()));
    assert!(db.store.has_background_work());
    db.store.maintain().unwrap();
    assert_eq!(scan(&db.store, &mut db.store.begin(), db.table, &[]).unwrap(), rows(0..6000, "a"));
    assert!(!db.store.has_background_work());
}

#[test]
fn deep_overlap_small_files_and_dead_rows_are_all_bounded() {
    let db = Db::new(Options { merge_bytes: 1 << 20, ..tiny() });
    db.import(&rows(shuffled(20_000), "a"), 200).unwrap();
    db.store.maintain().unwrap();
    assert!(db.segments() < 100);

    let db = Db::new(tiny());
    for id in 0..200 {
        db.upsert(&rows([id % 50, 1000 + id], "a"));
        db.store.flush().unwrap();
        db.store.maintain().unwrap();
    }
    assert!(db.segments() < 16, "{}", db.segments());

    let db = Db::new(roomy());
    db.import(&rows(shuffled(20_000).map(|id| id * id), "a"), 20_000).unwrap();
    let full = db.store.begin().statistics(db.table).unwrap().bytes;
    db.write(WriteMode::Delete, &[ID], &rows((1000..20_000).map(|id| id * id), "")).unwrap();
    db.store.maintain().unwrap();
    let statistics = db.store.begin().statistics(db.table).unwrap();
    assert!(statistics.rows == 1000 && statistics.bytes < full / 2, "{statistics:?} {full}");
}

#[test]
fn writers_flush_when_the_memtables_are_full() {
    let db = Db::new(tiny());
    (0..500).for_each(|id| db.upsert(&rows([id], "a")));
    assert!(db.segments() >= 3);
    assert_eq!(db.dump(), rows(0..500, "a"));
}

fn partition_rows(db: &Db) -> Vec<u64> {
    db.store.maintain().unwrap();
    db.store.begin().statistics(db.table).unwrap().partitions.iter().map(|partition| partition.rows).collect()
}

fn partitioned(auto_partitioning: AutoPartitioning) -> Db {
    Db::with(Options { segment_bytes: 1 << 20, ..roomy() }, &TableSpec { auto_partitioning, ..spec("t", &["id"]) })
}

#[test]
fn partitions_split_by_size_within_their_settings() {
    let noise = |id: i64| {
        (1..30)
            .map(|word: u64| format!("{:016x}", (id as u64 * 31 + word).wrapping_mul(0x9E37_79B9_7F4A_7C15)))
            .collect::<String>()
    };
    let input: Vec<_> = (0..12_000).map(|id| row(id, &noise(id), id)).collect();
    let small = AutoPartitioning { partition_size_mb: 1, ..AutoPartitioning::default() };
    for (settings, count) in [
        (small.clone(), 4),
        (AutoPartitioning { max_partitions: 3, ..small.clone() }, 3),
        (AutoPartitioning { by_size: false, ..small }, 1),
        (AutoPartitioning { min_partitions: 2, ..AutoPartitioning::default() }, 2),
    ] {
        let db = partitioned(settings);
        db.import(&input, 1000).unwrap();
        let rows = partition_rows(&db);
        assert_eq!((rows.len(), rows.iter().sum()), (count, 12_000), "{rows:?}");
        assert_eq!(partition_rows(&db.reopened(roomy())), rows);
    }
}

#[test]
fn a_hot_partition_splits_where_the_load_is() {
    for by_load in [false, true] {
        let db = partitioned(AutoPartitioning { by_load, ..AutoPartitioning::default() });
        db.upsert(&rows(0..1000, "a"));
        db.store.begin().get(db.table, &[], &[ints((0..50_000).map(|id| id % 200))]).unwrap();
        let rows = partition_rows(&db);
        assert!(if by_load { rows.len() == 2 && (50..150).contains(&rows[0]) } else { rows == [1000] }, "{rows:?}");
    }
}

#[test]
fn a_store_on_the_real_disk_reopens_and_refuses_commits_once_closed() {
    let scratch = tempfile::tempdir().unwrap();
    let open = || Store::open(Arc::new(OsDisk), scratch.path().join("new/db"), Options::default()).unwrap();
    let store = open();
    let table = create(&store, &spec("t", &["id"])).unwrap();
    let write = |ids| {
        let mut transaction = store.begin();
        transaction.write(table, WriteMode::Upsert, &ALL, &batch(&ALL, &rows(ids, "a")))?;
        transaction.commit().map(drop)
    };
    write(0..20_000).and_then(|()| write(20_000..20_002)).and_then(|()| store.close()).unwrap();
    assert!(write(0..1).unwrap_err().message.contains("closed"));
    let store = open();
    assert_eq!(scan(&store, &mut store.begin(), table, &[]).unwrap(), rows(0..20_002, "a"));
}
