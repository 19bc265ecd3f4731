//! `Contains`: exact with a substring index and without one.

use crate::support::*;
use arrow::array::{ArrayRef, AsArray, BinaryViewArray};
use arrow::datatypes::Int64Type;
use itertools::Itertools;
use rand::prelude::*;
use std::collections::BTreeMap;
use std::sync::Arc;
use weir_files::Loss;
use weir_store::{
    Alteration, ColumnId, Needle, Options, Predicate, SEARCH_INDEX, Scan, ScanUnit, TableSpec, WriteMode,
};
use weir_types::text::parse_array;
use weir_types::{Column, ErrorKind, Result, YqlType};

const WORDS: [&str; 12] =
    ["heron", "Egret", "K9-204", "плотина", "РЕКА", "水坝", "河流", "a", "ſ", "@", "\0", "Straße"];

fn enabling() -> Alteration {
    Alteration::SetSetting(SEARCH_INDEX.into(), Some("ENABLED".into()))
}

fn holding(columns: &[ColumnId], text: &[u8], ignore_case: bool) -> Predicate {
    Predicate::Contains(columns.into(), Needle::new(text, ignore_case).unwrap())
}

/// Sorted. The units are sent through their serialised form.
fn ids(db: &Db, scan: &Scan) -> Result<Vec<i64>> {
    let units = db.store.begin().scan(db.table, scan)?;
    let copies: Vec<ScanUnit> = postcard::from_bytes(&postcard::to_stdvec(&units).unwrap()).unwrap();
    let batches: Vec<_> = copies.iter().flat_map(|unit| unit.read(db.store.reader())).try_collect()?;
    Ok(batches.iter().flat_map(|rows| rows.column(0).as_primitive::<Int64Type>().values().to_vec()).sorted().collect())
}

fn ids_holding(db: &Db, columns: &[ColumnId], text: &str) -> Result<Vec<i64>> {
    ids(db, &Scan { predicates: vec![holding(columns, text.as_bytes(), false)], ..Scan::of([ID]) })
}

/// The text of each column but the key.
fn random_texts(rng: &mut StdRng) -> Vec<Option<Vec<u8>>> {
    let words =
        |rng: &mut StdRng| (0..rng.random_range(0..5)).map(|_| WORDS.choose(rng).unwrap()).join(" ").into_bytes();
    let phone = rng.random_range(13_000_000_000..19_000_000_000u64).to_string().into_bytes();
    let texts = [
        words(rng),
        [words(rng), vec![rng.random_range(0x80..=0xFF), 0xFF], phone.clone()].concat(),
        phone,
        format!("{}.25", rng.random_range(-999..9_999_999)).into(),
        format!("2024-05-{}T07:08:{}Z", rng.random_range(10..30), rng.random_range(10..60)).into(),
    ];
    texts.into_iter().map(|text| rng.random_ratio(9, 10).then_some(text)).collect()
}

#[test]
fn a_search_equals_a_full_scan_across_updates_deletes_and_compaction() {
    let types = [YqlType::Int64, YqlType::Utf8, YqlType::String, YqlType::Int64, YqlType::Double, YqlType::Timestamp];
    let columns = types.iter().zip(0..).map(|(ty, at)| Column::new(format!("c{at}"), ty.clone().nullable()));
    let spec =
        TableSpec { path: "t".into(), columns: columns.collect(), key: vec!["c0".into()], ..TableSpec::default() };
    let all = (1..=6).map(ColumnId).collect_vec();
    for seed in 0..std::env::var("WEIR_SEEDS").map_or(3, |seeds| seeds.parse().unwrap()) {
        let (rng, is_large) = (&mut StdRng::seed_from_u64(seed), seed % 3 == 0);
        let db = Db::with(if is_large { Options { segment_bytes: 4 << 20, ..roomy() } } else { tiny() }, &spec);
        let (mut model, most_rows) = (BTreeMap::new(), if is_large { 9000 } else { 300 });
        for round in 0..if is_large { 5 } else { 14 } {
            if round == seed % 3 * 2 {
                db.alter(enabling()).unwrap();
            }
            let count = if round == 0 { most_rows } else { *[2, 5, most_rows / 5].choose(rng).unwrap() };
            let keys = (0..most_rows).sample(rng, count as usize);
            if round % 3 == 2 {
                db.change(|it| it.write(db.table, WriteMode::Delete, &[ID], &batch_of(vec![ints(keys.clone())])))
                    .unwrap();
                keys.iter().for_each(|key| drop(model.remove(key)));
            } else {
                model.extend(keys.iter().map(|&key| (key, random_texts(rng))));
                let array = |at: usize| {
                    let texts = keys.iter().map(|key| model[key][at - 1].as_deref());
                    match &types[at] {
                        YqlType::String => Arc::new(BinaryViewArray::from_iter(texts)) as ArrayRef,
                        ty => parse_array(&ty.clone().nullable(), texts).unwrap(),
                    }
                };
                let rows = batch_of([ints(keys.clone())].into_iter().chain((1..6).map(array)).collect());
                db.change(|transaction| transaction.write(db.table, WriteMode::Upsert, &all, &rows)).unwrap();
            }
            match rng.random_range(0..4) {
                0 => db.store.flush().unwrap(),
                1 => db.store.compact().unwrap(),
                _ => {}
            }
            for len in [1, 2, 3, 6, 7, 14] {
                let Some(text) = model.values().choose(rng).unwrap().choose(rng).unwrap() else { continue };
                let part = &text[rng.random_range(0..=text.len().saturating_sub(len))..][..len.min(text.len())];
                let ignore_case = rng.random();
                let part = match str::from_utf8(part) {
                    Ok(part) if ignore_case => part.to_lowercase().into_bytes(),
                    _ => part.to_vec(),
                };
                let needle = Needle::new(&part, ignore_case).unwrap();
                let holds = |texts: &[Option<Vec<u8>>]| texts.iter().flatten().any(|text| needle.find(text).is_some());
                let expected = model.iter().filter(|(_, texts)| holds(texts)).map(|(&key, _)| key).collect_vec();
                let scan = Scan { predicates: vec![holding(&all[1..], &part, ignore_case)], ..Scan::of([ID]) };
                assert_eq!(ids(&db, &scan).unwrap(), expected, "seed {seed}, {needle:?}");
            }
        }
    }
}

fn phones() -> Vec<Row> {
    let phone = |id: i64| (13_000_000_000 + (id * id * 7919 + id * 104_729_001) % 6_000_000_000).to_string();
    (0..40_000).map(|id| row(id, &if id == 30_000 { "13955501420".into() } else { phone(id) }, 0)).collect()
}

#[test]
fn rows_already_there_get_the_index_in_the_background_and_a_search_then_reads_little() {
    let db = Db::new(roomy());
    db.import(&phones(), 40_000).unwrap();
    let cost = |db: Db| {
        let db = db.reopened(roomy());
        let before = db.disk.bytes_read();
        assert_eq!(ids_holding(&db, &[TAG], "5550142").unwrap(), [30_000]);
        (db.disk.bytes_read() - before, db)
    };
    let (scanned, db) = cost(db);
    db.alter(enabling()).unwrap();
    assert!(db.store.has_background_work());
    db.store.maintain().unwrap();
    let (indexed, db) = cost(db);
    assert!(indexed * 3 < scanned, "{indexed} of {scanned}");
    let files = segment_files(&db.disk);
    db.store.maintain().unwrap();
    assert_eq!((db.store.has_background_work(), segment_files(&db.disk)), (false, files));
}

#[test]
fn a_damaged_index_is_named_and_never_loses_a_row() {
    let db = Db::new(tiny());
    db.alter(enabling()).and_then(|()| db.import(&phones()[29_950..30_050], 100)).unwrap();
    let (path, mut named) = (segment_files(&db.disk).remove(0), 0);
    for offset in (0..weir_files::Disk::read(&db.disk, &path).unwrap().len()).step_by(23) {
        let disk = db.disk.reboot(Loss::Nothing);
        disk.tamper(&path, |file| file[offset] = !file[offset]).unwrap();
        match ids_holding(&Db::on(disk, tiny()).unwrap(), &[TAG], "5550142") {
            Ok(found) => assert_eq!(found, [30_000]),
            Err(error) => {
                assert!(error.kind == ErrorKind::Damaged && error.message.contains(path.to_str().unwrap()), "{error}");
                named += 1;
            }
        }
    }
    assert!(named > 20);
}

#[test]
fn a_search_is_exact_by_key_through_an_index_and_in_an_added_column() {
    let db = Db::new(tiny());
    db.alter(enabling()).and_then(|()| db.alter(index("by_n", &["n"], &[], false))).unwrap();
    db.import(&[rows(0..50, "heron"), rows(50..100, "egret")].concat(), 100).unwrap();
    let (egret, five) = (holding(&[TAG], b"EGRET", true), holding(&[N], b"5", false));
    let listed = Scan { predicates: vec![Predicate::In(ID, ints([1, 60, 65])), egret.clone(), five], ..Scan::of([ID]) };
    assert_eq!(ids(&db, &listed).unwrap(), [65]);
    let indexed = Scan { predicates: vec![egret], index: Some("by_n".into()), ..Scan::of([ID]) };
    assert_eq!(ids(&db, &indexed).unwrap(), (50..100).collect_vec());

    let column = Column::new("place", YqlType::Utf8.nullable());
    db.alter(Alteration::AddColumn { column, default: Some(text("weir")) }).unwrap();
    assert_eq!(ids_holding(&db, &[ColumnId(4)], "weir").unwrap().len(), 100);
    assert_eq!([ids_holding(&db, &[ColumnId(4)], "heron").unwrap(), ids_holding(&db, &[], "").unwrap()], [[0; 0]; 2]);
}
