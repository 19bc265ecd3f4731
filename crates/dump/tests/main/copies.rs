//! Tables whose segments go into a dump, and out of it, as their pages.

use crate::dumps::{dump, plain, restore, whole, with_context};
use crate::sample::{change, values, write};
use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use itertools::Itertools;
use std::path::Path;
use std::sync::Arc;
use weir_dump::RestoreOptions;
use weir_files::{Disk, Loss, OsDisk, SimDisk};
use weir_store::*;
use weir_types::{Column, YqlType};

const ROWS: usize = 20_000;

fn open(disk: &SimDisk) -> Store {
    let options = Options { segment_bytes: 8 << 20, background: false, ..Options::default() };
    Store::open(Arc::new(disk.clone()), "/db", options).unwrap()
}

/// Between them, the columns have every encoding, with and without NULLs.
fn add_rows(transaction: &mut Transaction, path: &str, numbers: impl Iterator<Item = usize> + Clone) {
    use YqlType::*;
    type Text = fn(usize) -> std::string::String;
    let columns: [(YqlType, Text); 14] = [
        (Utf8, |n| format!("key {}", n % 7)),
        (Int64, |n| n.to_string()),
        (Uint8.nullable(), |n| (n % 200).to_string()),
        (Int32.nullable(), |n| if n / 9000 == 1 || n % 3 == 0 { "<null>".into() } else { (n * 7919).to_string() }),
        (Uint64.nullable(), |_| "<null>".into()),
        (Bool.nullable(), |n| (n % 5 == 0).to_string()),
        (Double.nullable(), |n| (n as f64 / 4.0).to_string()),
        (Float, |n| (n as f32).sqrt().to_string()),
        (Decimal { precision: 22, scale: 9 }, |n| format!("{n}.5")),
        (String.nullable(), |n| if n % 11 == 0 { "<null>".into() } else { format!("{n} ").repeat(n % 30) }),
        (Uuid, |n| format!("00112233-4455-6677-8899-{n:012}")),
        (Date, |n| format!("20{:02}-01-01", n % 100)),
        (Datetime, |n| format!("2024-05-06T07:08:{:02}Z", n % 60)),
        (Timestamp.nullable(), |n| format!("2024-05-06T07:08:09.{n:06}Z")),
    ];
    if transaction.table(path).is_none() {
        let key = if path == "keyless" { Vec::new() } else { vec!["c0".into(), "c1".into()] };
        let columns = (0..).zip(&columns).map(|(at, (ty, _))| Column::new(format!("c{at}"), ty.clone())).collect();
        transaction.create_table(&TableSpec { path: path.into(), columns, key, ..TableSpec::default() }).unwrap();
    }
    write(transaction, path, 0, columns.iter().map(|(ty, text)| values(ty, numbers.clone().map(text))).collect());
}

fn rows(store: &Store, path: &str, predicates: impl Fn(&[ColumnId]) -> Vec<Predicate>) -> RecordBatch {
    let mut transaction = store.begin();
    let table = transaction.table(path).unwrap();
    let ids = table.column_ids();
    let batches = transaction.scan_ordered(table.id, &Scan { predicates: predicates(&ids), ..Scan::of(&*ids) });
    concat_batches(&table.schema(&ids).unwrap(), &batches.unwrap().map(Result::unwrap).collect_vec()).unwrap()
}

fn segments(disk: &SimDisk) -> Vec<Vec<u8>> {
    disk.list(Path::new("/db/segments")).unwrap().iter().map(|path| disk.read(path).unwrap()).sorted().collect()
}

#[test]
fn whole_segments_come_back_byte_for_byte() {
    let (disk, other_disk) = (SimDisk::new(), SimDisk::new());
    let store = open(&disk);
    for (path, first) in ["keyed", "keyless"].into_iter().cartesian_product([0, 1]) {
        change(&store, |transaction| add_rows(transaction, path, (first..2 * ROWS).step_by(2)));
    }
    restore(&open(&other_disk), dump(&store, whole()), plain()).unwrap();
    assert!(segments(&disk).len() == 4 && segments(&disk) == segments(&other_disk));

    let copy = open(&other_disk.reboot(Loss::Unsynced));
    let one_key = |ids: &[ColumnId]| {
        let equal = |at: usize, ty, text| Predicate::Compare(ids[at], Comparison::Eq, values(&ty, [text]));
        vec![equal(0, YqlType::Utf8, "key 6"), equal(1, YqlType::Int64, "34999")]
    };
    assert_eq!(rows(&copy, "keyed", one_key).num_rows(), 1);
    for path in ["keyed", "keyless"] {
        assert_eq!(rows(&copy, path, |_| Vec::new()), rows(&store, path, |_| Vec::new()));
    }
}

#[test]
fn copies_mix_with_changed_rows_and_columns() {
    let (store, copy) = (open(&SimDisk::new()), open(&SimDisk::new()));
    for path in ["keyed", "keyless"] {
        for numbers in [0..ROWS, ROWS..2 * ROWS, 5..9, 2 * ROWS..3 * ROWS] {
            change(&store, |transaction| add_rows(transaction, path, numbers));
        }
        change(&store, |transaction| {
            let (table, column) = (transaction.table(path).unwrap().id, Column::new("late", YqlType::Int16));
            let default = Some(values(&column.ty, [7]));
            transaction.alter_table(table, &Alteration::DropColumn("c2".into())).unwrap();
            transaction.alter_table(table, &Alteration::AddColumn { column, default }).unwrap();
        });
    }
    let directory = dump(&store, whole());
    restore(&copy, &directory, RestoreOptions { dry_run: true, ..plain() }).unwrap();
    restore(&copy, &directory, plain()).unwrap();
    // Over rows that are there, every file is decoded and replaces them by key.
    change(&copy, |transaction| transaction.drop_table(transaction.table("keyless").unwrap().id).unwrap());
    restore(&copy, &directory, plain()).unwrap();
    for path in ["keyed", "keyless"] {
        assert_eq!(rows(&copy, path, |_| Vec::new()), rows(&store, path, |_| Vec::new()));
    }
    assert_eq!(rows(&copy, "keyed", |_| Vec::new()).num_rows(), 3 * ROWS);
}

#[test]
fn the_first_notes_of_segments_are_still_understood() {
    let (store, copy) = (open(&SimDisk::new()), open(&SimDisk::new()));
    change(&store, |transaction| add_rows(transaction, "keyed", 0..8300));
    restore(&copy, Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/version_1_copies"), plain()).unwrap();
    let whole = rows(&store, "keyed", |_| Vec::new());
    assert_eq!(rows(&copy, "keyed", |_| Vec::new()), whole);
    // These go by the fences and the bounds of blocks.
    for (at, row) in (0..whole.num_columns()).cartesian_product([0, 8299]) {
        let equal =
            |ids: &[ColumnId]| vec![Predicate::Compare(ids[at], Comparison::Eq, whole.column(at).slice(row, 1))];
        assert_eq!(rows(&copy, "keyed", equal), rows(&store, "keyed", equal));
    }
}

#[test]
fn only_an_administrator_is_believed_that_keys_are_distinct() {
    let (store, copy) = (open(&SimDisk::new()), open(&SimDisk::new()));
    change(&store, |transaction| add_rows(transaction, "keyed", 0..ROWS));
    let directory = dump(&store, whole());
    let path = directory.path().join("manifest.json");
    let mut contents =
        serde_json::from_slice::<serde_json::Value>(&std::fs::read(&path).unwrap()).unwrap()["contents"].take();
    let files = contents["tables"][0]["files"].as_array_mut().unwrap();
    files.extend(files.clone());
    let crc32 = crc32fast::hash(contents.to_string().as_bytes());
    std::fs::write(path, format!(r#"{{"weir_dump": 1, "crc32": {crc32}, "contents": {contents}}}"#)).unwrap();

    let anonymous = copy.begin_as(&Pass::new(Principal::Anonymous));
    with_context(&copy, 1, |context| weir_dump::restore(context, anonymous, &plain(), &OsDisk, directory.path()))
        .unwrap();
    assert_eq!(rows(&copy, "keyed", |_| Vec::new()), rows(&store, "keyed", |_| Vec::new()));
}
