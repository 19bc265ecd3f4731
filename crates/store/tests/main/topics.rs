//! Topics: what is written is read, once and in order, and what cannot be is refused.

use crate::support::*;
use crate::topic_support::*;
use arrow::array::{Array, AsArray};
use arrow::datatypes::{TimestampMicrosecondType, UInt64Type};
use parking_lot::Mutex;
use std::sync::Arc;
use weir_files::{Disk, Loss};
use weir_store::{Append, CursorMove, Entry, Event, Messages, Options, TopicScan, TopicUnit, message_columns};
use weir_types::ErrorKind;
use weir_types::topic::{Codec, ConsumerChange, MAX_MESSAGE_BYTES, MAX_PARTITIONS, MessageField, TopicChange};

#[test]
fn any_bytes_come_back_in_every_codec_from_the_log_and_from_files() {
    let db = Db::with_topic(tiny(), &[]);
    let small = [vec![], b"\n".to_vec(), vec![0xff, 0, b'\r'], vec![]];
    let large = [&small[..], &[(0..3000).map(|at| at as u8).collect()], &small].concat();
    let mut expected = Vec::new();
    for (codec, bodies) in itertools::iproduct!([Codec::Raw, Codec::Gzip, Codec::Zstd], [&small[..], &large]) {
        db.change(|transaction| db.appending(transaction, by("p"), &messages(bodies), codec)).unwrap();
        expected.extend_from_slice(bodies);
    }
    let check = |db: &Db| {
        let batches = db.reader("q").read(0, 0, usize::MAX).unwrap();
        assert!(batches.iter().flat_map(|batch| batch.messages.bodies()).eq(&expected));
    };
    check(&db);
    db.store.flush().unwrap();
    check(&db.reopened(tiny()));
}

#[test]
fn lines_are_split_without_a_copy() {
    let input = bytes::Bytes::from_static(b"one\r\n\nthree\n");
    let lines = Messages::from_lines(input.clone()).unwrap();
    assert!(lines.bodies().eq([&b"one\r"[..], b"", b"three"]) && lines.lines().as_ptr() == input.as_ptr());
    assert_eq!(Messages::from_lines(input.slice(..9)).unwrap().slice(1..3).lines(), "\nthr\n");
    assert!(Messages::from_lines(input.slice(..0)).unwrap().is_empty());
}

#[test]
fn a_large_write_is_written_once_and_an_abandoned_one_leaves_no_file() {
    let db = Db::with_topic(roomy(), &[]);
    let large = messages(&vec![[b'x'; 1000]; 3000]);
    db.appending(&mut db.store.begin(), by("p"), &large, Codec::Raw).unwrap();
    assert!(topic_files(&db.disk).is_empty());
    db.append(by("p"), &large).unwrap();
    let files = topic_files(&db.disk);
    db.store.flush().unwrap();
    assert!(files.len() == 1 && files == topic_files(&db.disk) && db.disk.used_bytes() < 3_100_000);
    db.change(|transaction| transaction.drop_topic(transaction.topic("q").unwrap().id)).unwrap();
    assert!(topic_files(&db.disk).is_empty());
}

#[test]
fn a_read_keeps_to_its_budget_and_gives_only_what_is_durable() {
    let db = Db::with_topic(tiny(), &[]);
    db.send(&numbered(10..90));
    assert_eq!(texts(&db.reader("q").read(0, 7, 18 * 5 + 17).unwrap()), numbered(17..22));
    assert_eq!(texts(&db.reader("q").read(0, 7, 18 * 30).unwrap()), numbered(17..38), "it stops where a block does");
    assert_eq!(texts(&db.reader("q").read(0, 79, 0).unwrap()), numbered(89..90));
    assert!(db.reader("q").read(0, 80, 100).unwrap().is_empty());

    let mut transaction = db.store.begin();
    db.appending(&mut transaction, by("p"), &messages(&["unsynced"]), Codec::Raw).unwrap();
    let commit = transaction.commit().unwrap();
    db.reader("q").read(0, 0, 100).unwrap();
    assert!(!commit.is_durable());
    assert!(texts(&db.reader("q").read(0, 80, 100).unwrap()) == ["unsynced"] && commit.is_durable());
}

#[test]
fn repeats_are_dropped_even_within_a_batch_and_after_a_restart() {
    for count in [4, 100] {
        let from = |first| Append { first_seq_no: Some(first), ..by("p") };
        let db = Db::with_topic(tiny(), &[]);
        db.append(from(1), &messages(&numbered(0..count))).unwrap();
        let db = db.reopened(tiny());
        let files = topic_files(&db.disk);
        let again = db.append(from(1), &messages(&numbered(0..count))).unwrap();
        assert_eq!((again.offsets, again.repeats, topic_files(&db.disk)), (count..count, count, files));
        let partly = db.append(from(2), &messages(&numbered(1..count + 2))).unwrap();
        assert_eq!((partly.offsets, partly.repeats, partly.last_seq_no), (count..count + 2, count - 1, count + 2));
        let own = messages(&numbered(count + 1..count + 4)).with_seq_nos(vec![count, 500, 700]).unwrap();
        assert_eq!(db.append(by("p"), &own).unwrap().repeats, 1);
        assert_eq!(db.append(by("p"), &messages(&numbered(count + 4..count + 5))).unwrap().last_seq_no, 701);
        db.store.flush().unwrap();
        let batches = db.reader("q").read(0, 0, usize::MAX).unwrap();
        let seq_nos = batches.iter().flat_map(|batch| (0..batch.messages.len()).map(|at| batch.seq_no(at)));
        assert!(seq_nos.eq((1..=count + 2).chain([500, 700, 701])) && texts(&batches) == numbered(0..count + 5));
    }
}

#[test]
fn a_producer_keeps_its_partition_and_a_transient_one_leaves_no_trace() {
    let db = Db::with_topic(tiny(), &[TopicChange::Partitions(4)]);
    let anywhere = |number: u32| Append { partition: None, ..by(&format!("producer {number}")) };
    let write_all =
        || (0..30).map(|number| db.append(anywhere(number), &messages(&["a"])).unwrap().partition).collect();
    let first: Vec<_> = write_all();
    assert!((0..4).all(|partition| first.contains(&partition)));
    db.alter_topic(&[TopicChange::Partitions(9)]).unwrap();
    assert_eq!((write_all(), db.reader("q").partition_of("producer 3")), (first.clone(), first[3]));
    let elsewhere = db.append(Append { partition: Some(8), ..anywhere(3) }, &messages(&["a"])).unwrap_err();
    assert!(elsewhere.message.contains("cannot write to partition 8"), "{elsewhere}");
    db.append(Append { is_transient: true, ..by("passing") }, &messages(&["a"])).unwrap();
    assert_eq!(db.reader("q").producers().count(), 30);
}

#[test]
fn a_cursor_moves_with_its_messages_or_not_at_all() {
    let db = Db::with_topic(tiny(), &[]);
    let moving = |from: Option<&str>, to: &str| Append {
        cursor: Some(CursorMove { from: from.map(Into::into), to: to.into() }),
        ..by("follower")
    };
    db.append(moving(None, "10"), &messages(&["first"])).unwrap();
    for stale in [None, Some("5")] {
        assert_eq!(db.append(moving(stale, "20"), &messages(&numbered(0..99))).unwrap_err().kind, ErrorKind::Aborted);
    }
    db.append(moving(Some("10"), "rotated"), &Messages::default()).unwrap();
    let db = Db::on(db.disk.reboot(Loss::Unsynced), tiny()).unwrap();
    let producer = db.reader("q").producer("follower").unwrap();
    assert_eq!((producer.cursor, producer.last_seq_no), (Some("rotated".into()), 1));
    assert!(db.bodies("q") == ["first"] && topic_files(&db.disk).is_empty());
}

#[test]
fn bad_writes_and_definitions_are_refused() {
    let db = Db::with_topic(tiny(), &[TopicChange::Partitions(2), consumer("c")]);
    let one = messages(&["a"]);
    let twice = vec![("k".to_owned(), Vec::new()); 2];
    let refusals = [
        (Messages::from_bodies([vec![0; MAX_MESSAGE_BYTES + 1]]).map(drop), "the limit is 128 MB"),
        (messages(&["a", "b"]).with_seq_nos(vec![2, 2]).map(drop), "must be at least 1, and rise"),
        (one.clone().with_attributes(vec![twice]).map(drop), "attribute \"k\" twice"),
        (db.append(Append { first_seq_no: Some(0), ..by("p") }, &one).map(drop), "at least 1"),
        (db.append(Append { first_seq_no: Some(u64::MAX), ..by("p") }, &messages(&["a", "b"])).map(drop), "would pass"),
        (db.append(Append { partition: Some(2), ..by("p") }, &one).map(drop), "no partition 2; its last is 1"),
        (db.append(by(&"p".repeat(3000)), &one).map(drop), "at most 2048 bytes"),
        (db.set_offset("c", 1), "offset 1 is past the end"),
        (db.set_offset("d", 0), "has no consumer `d`"),
        (db.alter_topic(&[TopicChange::Partitions(1)]), "cannot fall"),
        (db.alter_topic(&[TopicChange::Partitions(MAX_PARTITIONS + 1)]), "from 1 to 10000"),
        (db.alter_topic(&[keep_for(0)]), "longer than zero"),
        (db.alter_topic(&[consumer("d"), consumer("c")]), "already has a consumer `c`"),
        (db.alter_topic(&[consumer("")]), "1 to 255 bytes"),
        (db.alter_topic(&[TopicChange::DropConsumer("d".into())]), "has no consumer `d`"),
        (db.change(|transaction| transaction.create_topic("t", &[])), "`t` is a table"),
        (db.change(|transaction| transaction.create_table(&spec("q/t", &[]))), "`q` is a topic"),
        (
            db.alter_topic(&[TopicChange::Codecs(vec![Codec::Zstd, Codec::Gzip])])
                .and_then(|()| db.append(by("p"), &one).map(drop)),
            "does not allow the codec raw; use gzip or zstd",
        ),
    ];
    for (outcome, expected) in refusals {
        let error = outcome.unwrap_err();
        assert!(error.message.contains(expected), "{error}");
    }
    assert!(db.bodies("q").is_empty() && db.reader("q").topic().consumers.len() == 1);
}

#[test]
fn a_topic_is_a_path_like_any_other() {
    let db = Db::new(tiny());
    db.change(|transaction| transaction.create_topic("a/q", &[])).unwrap();
    assert!(matches!(&db.store.begin().list("a").unwrap()[..], [Entry::Topic(topic)] if topic.name() == "q"));
    assert!(db.change(|transaction| transaction.remove_directory("a")).unwrap_err().message.contains("not empty"));

    let id = db.reader("a/q").topic().id;
    let [mut first, mut second, mut writer] = [(); 3].map(|()| db.store.begin());
    first.alter_topic(id, &[consumer("one")]).unwrap();
    second.alter_topic(id, &[consumer("two")]).unwrap();
    assert!(first.catalog_version().is_none());
    let staged = db.store.stage_messages(db.reader("a/q").topic(), &messages(&numbered(0..99)), Codec::Raw).unwrap();
    writer.append(id, by("p"), staged).unwrap();
    first.commit().unwrap().wait().unwrap();
    assert_eq!(second.commit().err().unwrap().kind, ErrorKind::Aborted);
    db.change(|transaction| transaction.drop_topic(id).and_then(|()| transaction.create_topic("a/q", &[]))).unwrap();
    assert_eq!(writer.commit().err().unwrap().kind, ErrorKind::Aborted);
    assert!(db.bodies("a/q").is_empty() && topic_files(&db.disk).is_empty());
}

#[test]
fn a_consumer_starts_where_it_was_told_and_anew_when_added_again() {
    let clock = Clock::default();
    let late = TopicChange::AddConsumer("late".into(), vec![ConsumerChange::ReadFrom(3 * SECOND)]);
    let db = Db::with_topic(clock.options(), &[consumer("c"), late]);
    for second in [1, 2, 3, 0, 5] {
        clock.set(second);
        db.send(&["a", "b"]);
    }
    db.store.flush().unwrap();
    let reader = db.reader("q");
    assert_eq!([0, 2, 3, 4, 6].map(|second| reader.offset_at(0, second * SECOND).unwrap()), [0, 2, 4, 8, 10]);
    let position = reader.position("late", 0).unwrap();
    assert_eq!((position.committed, position.next, position.lag), (0, 4, 6));

    let mut stale = db.store.begin();
    stale.commit_offset(reader.topic().id, "c", 0, 0, 3).unwrap();
    db.set_offset("c", 7).unwrap();
    db.alter_topic(&[TopicChange::DropConsumer("c".into()), consumer("c")]).unwrap();
    assert_eq!(stale.commit().err().unwrap().kind, ErrorKind::Aborted);
    assert_eq!(db.reader("q").position("c", 0).unwrap().lag, 10);
}

#[test]
fn a_scan_reads_only_the_blocks_that_it_needs_and_outlives_the_topic() {
    let clock = Clock::default();
    let db = Db::with_topic(clock.options(), &[TopicChange::Partitions(2)]);
    for second in 0..10 {
        clock.set(second as i64);
        db.send(&numbered(second * 100..second * 100 + 100));
    }
    db.append(Append { partition: Some(1), ..by("other") }, &messages(&["elsewhere"])).unwrap();
    let scan = TopicScan { partitions: Some(vec![0, 7]), offsets: 250..900, write_times: SECOND..3 * SECOND + 1 };
    let (units, before) = (db.reader("q").scan(&scan).unwrap(), db.disk.bytes_read());
    db.change(|transaction| transaction.drop_topic(transaction.topic("q").unwrap().id)).unwrap();
    let sent: Vec<TopicUnit> = postcard::from_bytes(&postcard::to_stdvec(&units).unwrap()).unwrap();
    let batches: Vec<_> = sent.iter().flat_map(|unit| unit.read(db.store.reader()).unwrap()).collect();
    assert!(texts(&batches) == numbered(250..400) && db.disk.bytes_read() - before < 5000 && units.len() > 1);
    drop(units);
    assert!(topic_files(&db.disk).is_empty());
}

#[test]
fn a_backup_of_every_field_restores_the_same_topic() {
    let clock = Clock::default();
    let db = Db::with_topic(clock.options(), &[keep_for(100), consumer("c")]);
    db.send(&["expires"]);
    clock.set(50);
    let attributes = vec![vec![], vec![("a".into(), b"1".to_vec()), ("__key".into(), b"k".to_vec())]];
    let rich = messages(&["x", "y"]).with_attributes(attributes).unwrap().with_create_times(vec![7, 8]).unwrap();
    db.append(by("a producer with a long name"), &rich.with_seq_nos(vec![4, 9]).unwrap()).unwrap();
    db.send(&[vec![b'z'; 5000]]);
    db.send(&numbered(0..200));
    db.store.expire(at(120)).unwrap();
    let columns =
        |path| message_columns(&scanned(&db.store, &db.reader(path), &TopicScan::default()), &MessageField::ALL);
    let rows = columns("q").unwrap();
    let named = |name: &str| rows.column_by_name(name).unwrap().slice(0, 3);
    assert_eq!(named("_offset").as_primitive::<UInt64Type>().values(), &[1, 2, 3]);
    assert_eq!(named("_seq_no").as_primitive::<UInt64Type>().values(), &[4, 9, 2]);
    assert_eq!(named("_create_timestamp").as_primitive::<TimestampMicrosecondType>().values(), &[7, 8, 50 * SECOND]);
    assert!(named("_key").as_binary_view().iter().eq([None, Some(&b"k"[..]), None]));
    assert_eq!(named("_attributes").as_list::<i32>().value(1).len(), 2);
    assert_eq!(named("_data").as_binary_view().value(2), [b'z'; 5000]);

    let source = db.reader("q");
    let restore = |path: &str, cut: usize| {
        db.change(|transaction| {
            let topic = transaction.create_topic(path, &source.topic().to_changes())?;
            let parts = [rows.slice(0, 60), rows.slice(cut, 203 - cut)];
            let parts = parts.iter().map(|rows| db.store.stage_restored(&topic, rows).unwrap()).collect();
            transaction.restore_partition(topic.id, 0, 1, parts)?;
            source.producers().try_for_each(|(id, own)| transaction.restore_producer(topic.id, id, own.clone()))?;
            transaction.set_offset(topic.id, "c", 0, 204)
        })
    };
    assert!(restore("gap", 61).unwrap_err().message.contains("break off at offset 61"));
    restore("copy", 60).unwrap();
    assert_eq!(columns("copy").unwrap(), rows);
    assert!(db.reader("copy").producers().eq(source.producers()));
    assert_eq!(db.reader("copy").topic().to_changes(), source.topic().to_changes());
    let again = db.change(|transaction| transaction.restore_partition(source.topic().id, 0, 0, Vec::new()));
    assert_eq!(again.unwrap_err().kind, ErrorKind::Precondition);
}

#[test]
fn watchers_hear_of_messages_rewinds_and_the_catalog() {
    let db = Db::with_topic(tiny(), &[consumer("c")]);
    let (heard, id) = (Arc::new(Mutex::new(Vec::new())), db.reader("q").topic().id);
    let list = heard.clone();
    db.store.watch(move |event| list.lock().push(event));
    db.send(&["a"]);
    db.append(Append { first_seq_no: Some(1), ..by("p") }, &messages(&["a repeat"])).unwrap();
    db.change(|transaction| transaction.commit_offset(id, "c", 0, 0, 1)).unwrap();
    db.upsert(&rows([1], "a"));
    db.store.flush().unwrap();
    db.set_offset("c", 0).unwrap();
    db.alter_topic(&[consumer("d")]).unwrap();
    assert_eq!(*heard.lock(), [Event::Messages(id, 0), Event::Offset(id, 0), Event::Catalog]);
}

#[test]
fn a_damaged_topic_file_is_named_and_hides_no_other() {
    let db = Db::with_topic(tiny(), &[]);
    db.send(&numbered(0..50));
    db.send(&numbered(50..100));
    let path = topic_files(&db.disk).remove(1);
    for damage in 0..4 {
        let disk = db.disk.reboot(Loss::Nothing);
        match damage {
            0 => disk.remove(&path),
            1 => disk.tamper(&path, |file| file.truncate(20)),
            _ => disk.tamper(&path, |file| file[damage * 20 - 32] ^= 1),
        }
        .unwrap();
        let reader = Db::on(disk, tiny()).unwrap().reader("q");
        assert_eq!(texts(&reader.read(0, 0, usize::MAX).unwrap()), numbered(0..50));
        let error = reader.read(0, 50, usize::MAX).unwrap_err();
        assert!(error.kind == ErrorKind::Damaged && error.message.contains(path.to_str().unwrap()), "{error}");
    }
}

#[test]
fn a_topic_can_be_dropped_to_free_a_full_disk() {
    let db = Db::with_topic(tiny(), &[]);
    db.send(&numbered(0..50));
    db.disk.set_capacity(Some(db.disk.used_bytes()));
    for count in [1, 50] {
        assert_eq!(db.append(by("p"), &messages(&numbered(0..count))).unwrap_err().kind, ErrorKind::Overloaded);
    }
    assert_eq!(db.bodies("q"), numbered(0..50));
    db.change(|transaction| transaction.drop_topic(transaction.topic("q").unwrap().id)).unwrap();
    assert!(topic_files(&db.disk).is_empty());
}

#[test]
fn concurrent_producers_lose_nothing_and_each_keeps_its_order() {
    let db = Db::with_topic(Options { background: true, ..tiny() }, &[]);
    std::thread::scope(|scope| {
        for (producer, size) in [("a", 1), ("b", 5), ("c", 60)] {
            let db = &db;
            let send =
                move |round: u64| db.append(by(producer), &messages(&numbered(round * size..(round + 1) * size)));
            scope.spawn(move || (0..60).try_for_each(|round| send(round).map(drop)).unwrap());
        }
    });
    let batches = db.reopened(tiny()).reader("q").read(0, 0, usize::MAX).unwrap();
    assert!(batches.windows(2).all(|pair| pair[0].end_offset() == pair[1].offset));
    for (producer, count) in [("a", 60), ("b", 300), ("c", 3600)] {
        let own: Vec<_> = batches.iter().filter(|batch| &*batch.producer == producer).cloned().collect();
        assert_eq!(texts(&own), numbered(0..count));
    }
}

#[test]
fn attributes_count_towards_the_size_of_a_block_and_of_a_read() {
    let db = Db::with_topic(Options { segment_bytes: 1 << 20, ..tiny() }, &[]);
    let heavy = messages(&["m"; 200]).with_attributes(vec![vec![("k".into(), vec![b'x'; 1000])]; 200]).unwrap();
    db.append(by("p"), &heavy).unwrap();
    assert_eq!(texts(&db.reader("q").read(0, 0, 5500).unwrap()).len(), 5);
    let units = db.reader("q").scan(&TopicScan::default()).unwrap();
    assert_eq!((topic_files(&db.disk).len(), units.len()), (1, 2));
}
