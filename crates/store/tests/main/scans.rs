//! Scan units, pruning and the cache.

use crate::support::*;
use arrow::array::{ArrayRef, Float64Array};
use std::path::Path;
use std::sync::Arc;
use weir_files::Cache;
use weir_store::{Caching, Comparison, Options, Predicate, Reader, Scan, ScanUnit, TableSpec, WriteMode};
use weir_types::{Column, YqlType};

fn planned_rows(db: &Db, predicates: &[Predicate]) -> u64 {
    let units = db.store.begin().scan(db.table, &Scan { predicates: predicates.into(), ..Scan::default() }).unwrap();
    units.iter().flat_map(|unit| unit.read(db.store.reader())).map(|batch| batch.unwrap().num_rows() as u64).sum()
}

#[test]
fn keys_prune_rows_and_statistics_prune_blocks() {
    let db = Db::new(roomy());
    db.import(&[rows(0..16_384, "early"), rows(16_384..30_000, "late")].concat(), 30_000).unwrap();
    assert_eq!((planned_rows(&db, &[]), db.disk.bytes_read()), (30_000, 0));
    for (predicates, rows) in [
        (vec![compare(ID, Comparison::Gt, 8000), compare(ID, Comparison::LtEq, 9000)], 1000),
        (vec![Predicate::In(ID, ints([29_999, 3, 3, -1]))], 2),
        (vec![compare(N, Comparison::Lt, 8192)], 8192),
        (vec![compare(N, Comparison::Gt, 29_999)], 0),
        (vec![Predicate::Compare(TAG, Comparison::Eq, text("early"))], 16_384),
        (vec![Predicate::IsNull(TAG)], 0),
        (vec![Predicate::Compare(N, Comparison::NotEq, arrow::array::new_null_array(ints([]).data_type(), 1))], 0),
    ] {
        assert_eq!(planned_rows(&db, &predicates), rows, "{predicates:?}");
    }
}

#[test]
fn nan_and_negative_zero_are_never_pruned_wrongly() {
    let floats = |values: &[f64]| Arc::new(Float64Array::from(values.to_vec())) as ArrayRef;
    for (values, comparison, constant) in [
        ([4.5, f64::NAN, 4.5], Comparison::NotEq, 4.5),
        ([4.5, f64::NAN, 4.5], Comparison::Gt, 9.0),
        ([4.5, -f64::NAN, 4.5], Comparison::Lt, 1.0),
        ([4.5, 4.5, 4.5], Comparison::Lt, f64::NAN),
        ([-0.0, -1.0, -2.0], Comparison::Eq, 0.0),
        ([-0.0, 1.0, 2.0], Comparison::Lt, 0.0),
    ] {
        let db = Db::with(roomy(), &TableSpec { columns: vec![Column::new("x", YqlType::Double)], ..spec("t", &[]) });
        let mut transaction = db.store.begin();
        transaction.write(db.table, WriteMode::Insert, &[ID], &batch_of(vec![floats(&values)])).unwrap();
        transaction.commit().unwrap().wait().unwrap();
        db.store.flush().unwrap();
        assert_eq!(planned_rows(&db, &[Predicate::Compare(ID, comparison, floats(&[constant]))]), 3);
    }
}

#[test]
fn old_versions_never_resurface() {
    let mut db = Db::new(tiny());
    db.import(&rows(0..100, "red"), 100).unwrap();
    db.upsert(&rows([7], "blue"));
    db.import(&rows(50..100, "blue"), 100).unwrap();
    let red = [rows(0..7, "red"), rows(8..50, "red")].concat();
    for stage in 0..4 {
        let mut found = db.matching(&[Predicate::Compare(TAG, Comparison::Eq, text("red"))]).unwrap();
        found.retain(|row| row.1.as_deref() == Some("red"));
        assert_eq!(found, red);
        match stage {
            0 => db.store.flush().unwrap(),
            1 => db = db.reopened(tiny()),
            _ => db.store.compact().unwrap(),
        }
    }
}

#[test]
fn units_outlive_a_compaction_and_run_without_a_store() {
    let db = Db::new(tiny());
    db.import(&rows(shuffled(300), "a"), 100).unwrap();
    db.upsert(&rows([7, 300], "b"));
    let (expected, units) = (db.dump(), db.store.begin().scan(db.table, &Scan::of(ALL)).unwrap());
    db.store.compact().unwrap();
    db.store.close().unwrap();

    let sent: Vec<ScanUnit> = postcard::from_bytes(&postcard::to_stdvec(&units).unwrap()).unwrap();
    let reader = Reader::new(Arc::new(db.disk.clone()), Path::new("/db"), Arc::new(Cache::new(0)));
    let mut read = rows_of(sent.iter().flat_map(|unit| unit.read(&reader))).unwrap();
    read.sort();
    assert_eq!(read, expected);
    drop(units);
    assert_eq!(segment_files(&db.disk).len(), db.segments());
}

fn wordy_table(options: Options) -> Db {
    let db = Db::new(options);
    let wordy = |id: i64| row(id, &format!("{:x}", (id as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15)).repeat(4), id);
    db.import(&(0..60_000).map(wordy).collect::<Vec<_>>(), 20_000).unwrap();
    db
}

fn bytes_read_by(db: &Db, read: impl FnOnce()) -> usize {
    let before = db.disk.bytes_read();
    read();
    db.disk.bytes_read() - before
}

#[test]
fn a_cold_get_reads_a_few_pages_and_warm_reads_none() {
    let db = wordy_table(roomy());
    let get = || assert!(db.get(&mut db.store.begin(), 31_234).is_some());
    assert!(bytes_read_by(&db, get) < db.disk.used_bytes() / 30);
    assert_eq!(bytes_read_by(&db, get), 0);
    let cold = db.dump();
    assert_eq!(bytes_read_by(&db, || assert_eq!(db.dump(), cold)), 0);
}

#[test]
fn a_scan_larger_than_the_cache_leaves_it_useful() {
    let db = wordy_table(Options { cache_bytes: 3 << 20, ..roomy() });
    let get = || assert!(db.get(&mut db.store.begin(), 59_000).is_some());
    (0..2).for_each(|_| get());
    (0..2).for_each(|_| assert_eq!(db.dump().len(), 60_000));
    assert!(db.store.reader().cache().used_bytes() <= 3 << 20);
    assert_eq!(bytes_read_by(&db, get), 0);
}

#[test]
fn reads_by_key_stay_right_once_overlapping_segments_have_filters() {
    let db = Db::new(roomy());
    let uneven = |id: i64| id * id * id - 5000;
    for layer in 0..4 {
        db.upsert(&rows((layer..3000).step_by(5).map(uneven), "old"));
        db.store.flush().unwrap();
    }
    db.upsert(&rows((0..3000).step_by(10).map(uneven), "new"));
    db.store.flush().unwrap();
    let stored = |id: i64| (id % 5 < 4).then(|| row(uneven(id), if id % 10 == 0 { "new" } else { "old" }, uneven(id)));
    for _ in ["earning filters", "using them"] {
        let found = db.store.begin().get(db.table, &ALL, &[ints(shuffled(3000).map(uneven))]).map(|found| found.rows);
        assert_eq!(rows_of([found]).unwrap(), shuffled(3000).filter_map(stored).collect::<Vec<_>>());
    }
}

#[test]
fn a_keyless_table_keeps_its_order_through_scattered_updates() {
    let db = Db::with(weir_store::Options { segment_bytes: 4 << 20, ..roomy() }, &spec("t", &[]));
    let mut expected = rows(0..90_000, "a");
    db.import(&expected, 80_000).unwrap();
    for (first, step) in [(3, 7), (70_000, 2), (0, 9001), (5, 401)] {
        let changed = (first..expected.len()).step_by(step).inspect(|&at| expected[at].2 = Some(-(step as i64)));
        let numbers = std::sync::Arc::new(arrow::array::UInt64Array::from_iter_values(changed.map(|at| at as u64)));
        let batch = batch_of(vec![numbers.clone(), ints(numbers.iter().map(|_| -(step as i64)))]);
        let columns = [weir_store::ColumnId::ROW_NUMBER, N];
        db.change(|transaction| transaction.write(db.table, weir_store::WriteMode::Update, &columns, &batch)).unwrap();
        assert!(scan(&db.store, &mut db.store.begin(), db.table, &[]).unwrap() == expected, "step {step}");
    }
}

#[test]
fn a_slice_of_lists_lets_go_of_the_other_strings() {
    let mut lists = arrow::array::ListBuilder::new(arrow::array::StringViewBuilder::new());
    (0..1000).for_each(|row| lists.append_value([Some(row.to_string().repeat(100)), None]));
    let slice: ArrayRef = Arc::new(lists.finish().slice(500, 2));
    let compacted = weir_store::compacted(&slice).unwrap();
    assert!(compacted == slice.clone() && weir_types::footprint::value_bytes(&slice) < 1000);
    assert!(compacted.get_buffer_memory_size() < 2000);
}

#[test]
fn a_scan_that_may_be_the_only_one_is_cached_when_it_comes_again() {
    let db = wordy_table(roomy());
    let scan = || {
        let units = db.store.begin().scan(db.table, &Scan { caching: Caching::OnceRepeated, ..Scan::of(ALL) }).unwrap();
        assert_eq!(rows_of(units.iter().flat_map(|unit| unit.read(db.store.reader()))).unwrap().len(), 60_000);
    };
    let is_read = [(); 3].map(|()| bytes_read_by(&db, scan) > db.disk.used_bytes() / 2);
    assert_eq!(is_read, [true, true, false]);
}

#[test]
fn a_dropped_table_leaves_the_cache() {
    let db = wordy_table(roomy());
    db.dump();
    assert!(db.store.reader().cache().used_bytes() > 1 << 20);
    db.change(|transaction| transaction.drop_table(db.table)).unwrap();
    assert_eq!(db.store.reader().cache().used_bytes(), 0);
}
