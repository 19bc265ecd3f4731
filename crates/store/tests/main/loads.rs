//! Bulk loads, and transactions too large for memory.

use crate::support::*;
use std::thread;
use weir_files::Loss;
use weir_store::{KeyRange, Options, Scan, WriteMode};
use weir_types::ErrorKind;

#[test]
fn the_last_duplicate_wins_whatever_thread_stages_it() {
    // Dense and sparse integers, and composite keys, are each sorted and compared in their own way.
    for (stride, key) in [(1, &["id"][..]), (1 << 40, &["id"]), (1 << 20, &["tag", "id"])] {
        let db =
            Db::with(Options { segment_bytes: 1 << 20, merge_bytes: 1 << 20, ..Options::default() }, &spec("t", key));
        let input: Vec<_> = shuffled(80_000).zip(0..).map(|(id, n)| row((id % 30_000 - 9) * stride, "a", n)).collect();
        let mut transaction = db.store.begin();
        let loader = transaction.loader(db.table, WriteMode::Upsert).unwrap();
        let chunks: Vec<_> = [45_000, 100]
            .into_iter()
            .chain([1000; 35])
            .scan(&input[..], |rest, len| rest.split_off(..rest.len().min(len)))
            .zip(0..)
            .collect();
        let stage = |(chunk, ordinal): &(&[Row], u64)| loader.stage(*ordinal, &ALL, &batch(&ALL, chunk)).unwrap();
        thread::scope(|scope| {
            scope.spawn(|| chunks.iter().step_by(2).for_each(stage));
            chunks.iter().skip(1).step_by(2).rev().for_each(stage);
        });
        transaction.finish_load(loader).unwrap();
        transaction.commit().unwrap().wait().unwrap();
        let last: std::collections::BTreeMap<_, _> = input.iter().map(|row| (row.0, row.clone())).collect();
        assert!(db.dump().iter().eq(last.values()));
    }
}

#[test]
fn small_imports_replace_their_keys_among_many_overlapping_segments() {
    for (key, imports) in [(&["id"][..], 60), (&["tag", "id"], 20)] {
        let db = Db::with(roomy(), &spec("t", key));
        let mut last = std::collections::BTreeMap::new();
        for round in 0..imports {
            // Every tenth key is one of an earlier round, and the first and the last always are.
            let id = |at: i64| at * 100 + if at % 10 == 0 { at / 10 % (round + 1) } else { round };
            let input: Vec<_> = shuffled(301).map(|at| row(id(at), "a", round)).collect();
            db.import(&input, 200).unwrap();
            last.extend(input.into_iter().map(|row| (row.0, row)));
        }
        assert!(db.dump().iter().eq(last.values()));
    }
}

#[test]
fn an_import_wins_over_writes_made_while_it_ran() {
    let db = Db::new(tiny());
    let import = db.loading(&ALL, &rows(0..300, "imported"), 100).unwrap();
    db.upsert(&rows([5, 300], "meanwhile"));
    db.import(&rows(250..301, "meanwhile"), 100).unwrap();
    import.commit().unwrap().wait().unwrap();
    assert_eq!(db.dump(), [rows(0..300, "imported"), rows([300], "meanwhile")].concat());
}

#[test]
fn overwriting_replaces_every_row_at_once_and_frees_the_old_files() {
    let db = Db::new(tiny());
    db.import(&rows(0..300, "old"), 100).unwrap();
    let mut transaction = db.store.begin();
    let loader = transaction.loader(db.table, WriteMode::Upsert).unwrap();
    loader.stage(0, &[ID], &batch(&[ID], &rows(200..400, ""))).unwrap();
    db.upsert(&rows([1000], "meanwhile"));
    transaction.delete_range(db.table, KeyRange::all()).unwrap();
    transaction.finish_load(loader).unwrap();
    assert_eq!(db.dump().len(), 301);
    transaction.commit().unwrap().wait().unwrap();
    assert_eq!(db.dump(), (200..400).map(|id| (Some(id), None, None)).collect::<Vec<_>>());
    assert_eq!(segment_files(&db.disk).len(), 1);
}

#[test]
fn a_loader_that_outlives_the_creation_of_its_table_numbers_rows_after_later_ones() {
    let db = Db::new(tiny());
    let mut creation = db.store.begin();
    let table = creation.create_table(&spec("keyless", &[])).unwrap().id;
    let loader = creation.loader(table, WriteMode::Upsert).unwrap();
    creation.commit().unwrap().wait().unwrap();
    let db = Db { table, ..db };
    db.upsert(&rows([1], "first"));
    loader.stage(0, &ALL, &batch(&ALL, &rows([2], "second"))).unwrap();
    let mut transaction = db.store.begin();
    transaction.finish_load(loader).unwrap();
    transaction.commit().unwrap().wait().unwrap();
    assert_eq!(db.dump(), [row(1, "first", 1), row(2, "second", 2)]);
}

#[test]
fn an_abandoned_load_leaves_no_files() {
    let db = Db::new(tiny());
    let unfinished = db.loading(&ALL, &rows(0..300, "a"), 100).unwrap();
    assert_eq!(segment_files(&db.disk).len(), 3);
    assert!(segment_files(&Db::on(db.disk.reboot(Loss::Nothing), tiny()).unwrap().disk).is_empty());
    drop(unfinished);
    assert!(segment_files(&db.disk).is_empty());
}

#[test]
fn small_loads_do_not_each_make_a_segment() {
    let db = Db::new(Options { segment_bytes: 1 << 20, ..roomy() });
    (0..50).for_each(|id| db.import(&rows([id], "trickled"), 1).unwrap());
    assert_eq!(db.segments(), 0);
    db.import(&rows(0..10_000, "one a file"), 1).unwrap();
    assert!(db.segments() <= 3, "{}", db.segments());
    assert_eq!(db.dump(), rows(0..10_000, "one a file"));
}

#[test]
fn sorted_input_is_committed_without_being_read_back() {
    let db = Db::new(tiny());
    db.import(&rows(0..1000, "a"), 100).unwrap();
    db.import(&rows(1000..2000, "a"), 100).unwrap();
    assert_eq!(db.disk.bytes_read(), 0);
}

#[test]
fn a_large_update_is_staged_in_segments_and_reads_one_snapshot() {
    let db = Db::new(tiny());
    db.import(&rows(shuffled(2000), "old"), 500).unwrap();
    let (mut transaction, files) = (db.store.begin(), segment_files(&db.disk).len());
    for unit in transaction.scan(db.table, &Scan::of(ALL)).unwrap() {
        for chunk in rows_of(unit.read(db.store.reader())).unwrap().chunks(10) {
            let changed: Vec<_> = chunk.iter().map(|old| (old.0, Some("new".into()), None)).collect();
            transaction.write(db.table, WriteMode::Upsert, &[ID, TAG], &batch(&[ID, TAG], &changed)).unwrap();
        }
    }
    assert!(segment_files(&db.disk).len() > files);
    transaction.commit().unwrap().wait().unwrap();
    assert_eq!((db.dump(), segment_files(&db.disk).len()), (rows(0..2000, "new"), db.segments()));
}

#[test]
fn endless_small_writes_are_refused_before_memory_runs_out() {
    let db = Db::new(Options { segment_bytes: 256 << 20, memtable_bytes: 1 << 20, ..roomy() });
    let (mut transaction, large) = (db.store.begin(), batch(&ALL, &[row(1, &"x".repeat(400_000), 1)]));
    let modes = [WriteMode::Upsert, WriteMode::Replace].into_iter().cycle().take(100);
    let error = modes.map(|mode| transaction.write(db.table, mode, &ALL, &large)).find_map(Result::err).unwrap();
    assert_eq!(error.kind, ErrorKind::Overloaded);
}
