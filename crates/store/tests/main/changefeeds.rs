//! The records of changefeeds, and how a feed follows its table. The random workloads check them too.

use crate::support::*;
use crate::topic_support::*;
use serde_json::Value;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use weir_store::{Alteration, KeyRange, Options, TableSpec, TtlUnit, WriteMode};
use weir_types::text::parse_array;
use weir_types::topic::{ChangefeedMode, ChangefeedSpec, Codec, TopicChange};
use weir_types::{Column, Error, ErrorKind, YqlType};

fn fed(db: Db, spec: &ChangefeedSpec) -> Db {
    db.change(|transaction| transaction.add_changefeed(db.table, spec)).unwrap();
    db
}

fn mirror() -> ChangefeedSpec {
    ChangefeedSpec {
        initial_scan: true,
        changes: vec![TopicChange::Partitions(3)],
        ..feed(ChangefeedMode::NewAndOldImages)
    }
}

#[test]
fn each_mode_says_what_it_should() {
    let (a, b, c) = (r#"{"tag":"a","n":1}"#, r#"{"tag":"b","n":1}"#, r#"{"tag":null,"n":5}"#);
    // The operation, what it wrote, the new image and the old.
    let changes = [
        ("update", a, Some(a), None),
        ("update", r#"{"tag":"b"}"#, Some(b), Some(a)),
        ("reset", c, Some(c), Some(b)),
        ("erase", "{}", None, Some(c)),
        ("update", r#"{"n":5}"#, Some(c), None),
    ];
    use ChangefeedMode::*;
    for mode in [KeysOnly, Updates, NewImage, OldImage, NewAndOldImages] {
        let db = Db::new(tiny());
        db.upsert(&rows([1], "a"));
        db.alter(Alteration::SetDefault("n".into(), Some(ints([5])))).unwrap();
        let db = fed(db, &ChangefeedSpec { initial_scan: true, ..feed(mode) });
        db.write(WriteMode::Upsert, &[ID, TAG], &rows([1], "b")).unwrap();
        assert!(db.write(WriteMode::Insert, &ALL, &rows([1], "refused")).is_err());
        db.write(WriteMode::Replace, &[ID], &rows([1], "")).unwrap();
        db.write(WriteMode::Delete, &[ID], &rows([1, 2], "")).unwrap();
        db.write(WriteMode::Upsert, &[ID], &rows([1], "")).unwrap();
        let expected = changes.iter().enumerate().map(|(at, &(operation, written, new, old))| {
            let member = |name, image: Option<&str>, shown| {
                image
                    .filter(|_| matches!(mode, NewAndOldImages) || mode == shown)
                    .map_or(String::new(), |image| format!(r#","{name}":{image}"#))
            };
            let old = member("oldImage", if at == 0 && mode == OldImage { new } else { old }, OldImage);
            let written = if mode == Updates { written } else { "{}" };
            format!(r#"{{"key":[1],"{operation}":{written}{}{old}}}"#, member("newImage", new, NewImage))
        });
        assert_eq!(db.bodies("t/feed"), expected.collect::<Vec<_>>(), "{mode:?}");
    }
}

#[test]
fn every_type_has_its_spelling() {
    use YqlType::*;
    let uuid = "01234567-89ab-cdef-0123-456789abcdef";
    let cases = [
        (Bool, "true", "true"),
        (Uint64, "18446744073709551615", "18446744073709551615"),
        (Float, "1.5", "1.5"),
        (Double, "-inf", r#""-inf""#),
        (Decimal { precision: 22, scale: 9 }, "-3.25", r#""-3.25""#),
        (DyNumber, "12", r#"".12e2""#),
        (String, "hi\n!", r#""aGkKIQ==""#),
        (Utf8, "é\"\n", r#""é\"\n""#),
        (Json, "{\"a\":\n[1]}", r#"{"a": [1]}"#),
        (JsonDocument, "[null]", "[null]"),
        (Uuid, uuid, &format!("{uuid:?}")),
        (Date, "2031-05-06", r#""2031-05-06T00:00:00.000000Z""#),
        (Datetime, "2031-05-06T01:02:03Z", r#""2031-05-06T01:02:03.000000Z""#),
        (Timestamp, "2031-05-06T01:02:03.4Z", r#""2031-05-06T01:02:03.400000Z""#),
        (Interval, "PT2S", "2000000"),
        (Date32, "1969-12-30", "-2"),
        (Datetime64, "1970-01-01T00:01:00Z", "60"),
        (Timestamp64, "1970-01-01T00:00:01Z", "1000000"),
    ];
    for (ty, text, expected) in cases {
        let columns = vec![Column::new("id", Int64), Column::new("a \"b\"", ty.clone().nullable())];
        let db = fed(Db::with(tiny(), &TableSpec { columns, ..spec("t", &["id"]) }), &feed(ChangefeedMode::Updates));
        let rows = batch_of(vec![ints([1]), parse_array(&ty, [Some(text.as_bytes())]).unwrap()]);
        db.change(|transaction| transaction.write(db.table, WriteMode::Upsert, &[ID, TAG], &rows)).unwrap();
        assert_eq!(db.bodies("t/feed"), [format!(r#"{{"key":[1],"update":{{"a \"b\"":{expected}}}}}"#)]);
    }
}

#[test]
fn imports_overwrites_and_expiry_are_recorded_once() {
    let mut spec = spec("t", &["id"]);
    spec.columns[2].ty = YqlType::Uint64.nullable();
    spec.alterations.push(Alteration::SetTtl { column: "n".into(), seconds: 0, unit: Some(TtlUnit::Seconds) });
    let db = fed(Db::with(tiny(), &spec), &feed(ChangefeedMode::KeysOnly));
    let import = |overwrites: bool, ids: &[i64]| {
        db.change(|transaction| {
            let loader = transaction.loader(db.table, WriteMode::Upsert)?;
            for (ordinal, ids) in (0..).zip(ids.chunks(100)) {
                let times = arrow::compute::cast(&ints(ids.to_vec()), &arrow::datatypes::DataType::UInt64)?;
                loader.stage(ordinal, &[ID, N], &batch_of(vec![ints(ids.to_vec()), times]))?;
            }
            overwrites.then(|| transaction.delete_range(db.table, KeyRange::all())).transpose()?;
            transaction.finish_load(loader)
        })
    };
    import(false, &(0..300).chain(0..300).collect::<Vec<_>>()).unwrap();
    import(true, &(0..200).collect::<Vec<_>>()).unwrap();
    db.store.expire(at(49)).unwrap();
    db.store.compact().unwrap();
    let records = |operation, count| (0..count).map(move |id| format!(r#"{{"key":[{id}],"{operation}":{{}}}}"#));
    let expected = [("update", 300), ("erase", 300), ("update", 200), ("erase", 50)];
    assert_eq!(
        db.bodies("t/feed"),
        expected.into_iter().flat_map(|(what, count)| records(what, count)).collect::<Vec<_>>()
    );
}

#[test]
fn an_initial_scan_catches_up_and_earlier_writers_are_recorded() {
    let db = Db::new(tiny());
    db.import(&rows(0..300, "old"), 100).unwrap();
    let early = db.loading(&ALL, &rows(1000..1100, "late"), 100).unwrap();
    let mut adding = db.store.begin();
    adding.add_changefeed(db.table, &mirror()).unwrap();
    db.upsert(&rows(298..302, "meanwhile"));
    db.write(WriteMode::Delete, &[ID], &rows(5..8, "")).unwrap();
    db.store.compact().unwrap();
    adding.commit().unwrap().wait().unwrap();
    early.commit().unwrap().wait().unwrap();
    db.check_feed();
    assert_eq!(db.bodies("t/feed").len(), 300 + 4 + 3 + 100);
}

/// The cancel check runs while the import's records are made, and so can write meanwhile.
#[test]
fn small_writes_go_on_while_an_import_makes_its_records() {
    for (id, overwrites) in [(7, false), (60, false), (200, false), (900, true)] {
        let db = Arc::new(fed(Db::new(tiny()), &mirror()));
        db.import(&rows(0..100, "old"), 100).unwrap();
        let mut import = db.loading(&[ID, N], &rows(50..350, ""), 100).unwrap();
        if overwrites {
            import.delete_range(db.table, KeyRange::all()).unwrap();
        }
        let (writer, has_written) = (db.clone(), AtomicBool::new(false));
        import.set_cancel_check(move || match has_written.swap(true, Ordering::Relaxed) {
            false => writer.write(WriteMode::Upsert, &ALL, &rows([id], "meanwhile")),
            true => Ok(()),
        });
        import.commit().unwrap().wait().unwrap();
        db.check_feed();
        assert_eq!(db.bodies("t/feed").len(), 401 + if overwrites { 351 } else { 0 });
    }
}

#[test]
fn records_follow_each_other_under_concurrent_writers() {
    let db = Db::with(Options { background: true, ..tiny() }, &spec("t", &["id"]));
    std::thread::scope(|scope| {
        for (writer, count) in [(0, 3), (1, 80), (2, 1)] {
            let written =
                move |round: i64| rows((0..count).map(|at| (round * 37 + at) % 100), &format!("{writer} {round}"));
            let db = &db;
            scope.spawn(move || (0..25).for_each(|round| db.upsert(&written(round))));
        }
        let spec = ChangefeedSpec { virtual_timestamps: true, ..mirror() };
        db.change(|transaction| transaction.add_changefeed(db.table, &spec)).unwrap();
    });
    db.check_feed();
    let stamp = |record: &String| serde_json::from_value(serde_json::from_str::<Value>(record).unwrap()["ts"].take());
    let records = texts(&db.reader("t/feed").read(1, 0, usize::MAX).unwrap());
    assert!(records.iter().map(|record| -> [u64; 2] { stamp(record).unwrap() }).is_sorted());
}

#[test]
fn a_feed_records_what_comes_after_it_follows_a_rename_and_goes_with_its_table() {
    let db = Db::new(tiny());
    let spec =
        ChangefeedSpec { changes: vec![TopicChange::Codecs(vec![Codec::Zstd])], ..feed(ChangefeedMode::KeysOnly) };
    let mut transaction = db.writing(WriteMode::Upsert, &ALL, &rows([1], "before")).unwrap();
    let topic = transaction.add_changefeed(db.table, &spec).unwrap();
    transaction.write(db.table, WriteMode::Upsert, &ALL, &batch(&ALL, &rows(2..200, "after"))).unwrap();
    transaction.commit().unwrap().wait().unwrap();

    let mut altering = db.store.begin();
    altering.alter_topic(topic.id, &[consumer("c")]).unwrap();
    db.alter(Alteration::Rename("a/u".into())).unwrap();
    altering.commit().unwrap().wait().unwrap();
    assert!(db.store.begin().topic("t/feed").is_none() && db.reader("a/u/feed").topic().path == "a/u/feed");
    assert_eq!(db.bodies("a/u/feed").len(), 198);

    let staged = db.store.stage_messages(&topic, &messages(&["forged"]), Codec::Zstd).unwrap();
    let keyless = create(&db.store, &crate::support::spec("keyless", &[])).unwrap();
    let refusals = [
        (db.change(|transaction| transaction.append(topic.id, by("p"), staged)), "only its table can write"),
        (db.change(|transaction| transaction.drop_topic(topic.id)), "DROP CHANGEFEED"),
        (db.change(|transaction| transaction.alter_topic(topic.id, &[TopicChange::Partitions(2)])), "each key stays"),
        (db.change(|transaction| transaction.add_changefeed(db.table, &spec)), "already has a changefeed `feed`"),
        (db.change(|transaction| transaction.add_changefeed(keyless, &spec)), "has no primary key"),
        (db.change(|transaction| transaction.drop_changefeed(db.table, "other")), "has no changefeed `other`"),
    ];
    for (outcome, expected) in refusals {
        let error = outcome.unwrap_err();
        assert!(error.message.contains(expected), "{error}");
    }
    let mut dropping = db.store.begin();
    dropping.drop_table(db.table).unwrap();
    let db = fed(db, &ChangefeedSpec { name: "late".into(), ..mirror() });
    dropping.commit().unwrap().wait().unwrap();
    assert!(db.store.begin().topics().is_empty() && topic_files(&db.disk).is_empty());
}

#[test]
fn an_initial_scan_and_an_index_build_stop_when_cancelled_and_leave_no_files() {
    let db = Db::new(tiny());
    db.import(&rows(shuffled(1000), "a"), 100).unwrap();
    let files = segment_files(&db.disk);
    for is_index in [false, true] {
        let cancelled_at = |stop: usize| {
            let (mut transaction, checks) = (db.store.begin(), AtomicUsize::new(0));
            transaction.set_cancel_check(move || match checks.fetch_add(1, Ordering::Relaxed) < stop {
                true => Ok(()),
                false => Err(Error::cancelled()),
            });
            match is_index {
                true => transaction.alter_table(db.table, &index("i", &["n"], &[], true)).err(),
                false => transaction.add_changefeed(db.table, &mirror()).err(),
            }
        };
        for stop in [0, 4, 9] {
            assert_eq!(cancelled_at(stop).unwrap().kind, ErrorKind::Cancelled);
            assert!(segment_files(&db.disk) == files && topic_files(&db.disk).is_empty());
        }
    }
}
