//! What retention deletes and keeps, and what idle and slow topics cost.

use crate::support::*;
use crate::topic_support::*;
use std::time::Duration;
use weir_store::{Append, CursorMove, Options};
use weir_types::topic::{Codec, ConsumerChange, TopicChange, TransferChange};

const DAY: i64 = 86_400;

fn start(db: &Db) -> u64 {
    db.reader("q").statistics(0).unwrap().start_offset
}

/// `size` messages at each of the seconds 0 to 9, kept for 100 seconds.
fn written_over_time(size: u64, changes: &[TopicChange]) -> Db {
    let clock = Clock::default();
    let db = Db::with_topic(clock.options(), &[&[keep_for(100)], changes].concat());
    for second in 0..10 {
        clock.set(second as i64);
        db.send(&numbered(second * size..(second + 1) * size));
    }
    db
}

#[test]
fn messages_expire_on_time_wherever_they_are_and_their_files_go() {
    for (size, flushes) in [(1, false), (1, true), (50, false)] {
        let db = written_over_time(size, &[consumer("slow")]);
        db.set_offset("slow", size).unwrap();
        if flushes {
            db.store.flush().unwrap();
        }
        db.store.expire(at(99)).unwrap();
        assert_eq!(start(&db), 0);
        db.store.expire(at(102)).unwrap();
        db.alter_topic(&[consumer("new")]).unwrap();
        let db = db.reopened(tiny());
        assert_eq!(db.bodies("q"), numbered(3 * size..10 * size));
        let [slow, new] = ["slow", "new"].map(|name| db.reader("q").position(name, 0).unwrap());
        assert_eq!((slow.committed, slow.next, slow.expired, new.expired), (size, 3 * size, 2 * size, 0));
        db.store.expire(at(200)).unwrap();
        assert!(db.bodies("q").is_empty() && topic_files(&db.disk).is_empty());
        assert_eq!(db.reopened(tiny()).append(by("p"), &messages(&["next"])).unwrap().offsets.start, 10 * size);
    }
}

#[test]
fn a_limit_of_size_deletes_the_oldest_and_keeps_the_newest() {
    let db = written_over_time(50, &[TopicChange::RetentionBytes(Some(3000))]);
    db.store.expire(at(10)).unwrap();
    assert!((2600..=3000).contains(&db.reader("q").statistics(0).unwrap().bytes));
    assert!(db.bodies("q") == numbered(start(&db)..500) && topic_files(&db.disk).len() == 3);
    db.send(&["x".repeat(4000)]);
    db.store.expire(at(10)).unwrap();
    assert_eq!(start(&db), 500);
}

#[test]
fn what_an_important_consumer_or_a_transfer_has_yet_to_read_is_kept() {
    for is_transfer in [false, true] {
        let important = TopicChange::AddConsumer("c".into(), vec![ConsumerChange::Important(!is_transfer)]);
        let db = written_over_time(5, &[important, TopicChange::RetentionBytes(Some(1))]);
        let paused = [TransferChange::Consumer("c".into()), TransferChange::Paused(true)];
        if is_transfer {
            db.change(|transaction| transaction.create_transfer("x", db.reader("q").topic().id, "t", &paused)).unwrap();
        }
        for offset in [0, 12, 50] {
            db.set_offset("c", offset).unwrap();
            db.store.expire(at(DAY)).unwrap();
            db.store.flush().unwrap();
            assert_eq!(db.bodies("q"), numbered(offset..50));
        }
    }
}

#[test]
fn an_availability_period_keeps_unread_messages_that_long() {
    let period = ConsumerChange::AvailabilityPeriod(Some(Duration::from_secs(500)));
    let db = written_over_time(1, &[TopicChange::AddConsumer("c".into(), vec![period])]);
    db.set_offset("c", 2).unwrap();
    for (second, expected) in [(400, 2), (504, 5), (509, 10)] {
        db.store.expire(at(second)).unwrap();
        assert_eq!(start(&db), expected);
    }
}

#[test]
fn an_idle_producer_is_forgotten_once_its_messages_are_gone_unless_it_has_a_cursor() {
    let clock = Clock::default();
    let db = Db::with_topic(clock.options(), &[keep_for(20 * DAY as u64)]);
    db.append(by("idle"), &messages(&["a"])).unwrap();
    let cursor = Some(CursorMove { from: None, to: vec![1] });
    db.append(Append { cursor, ..by("follower") }, &messages(&["a"])).unwrap();
    clock.set(10 * DAY);
    db.append(by("recent"), &messages(&["a"])).unwrap();
    let known_at = |day| {
        db.store.expire(at(day * DAY)).unwrap();
        db.reader("q").producers().map(|(id, _)| id).collect::<Vec<_>>().join(" ")
    };
    assert_eq!([19, 21, 99].map(known_at), ["follower idle recent", "follower recent", "follower"]);
}

#[test]
fn the_background_thread_applies_retention_unasked() {
    let clock = Clock::default();
    let db = Db::with_topic(clock.options(), &[keep_for(100)]);
    db.send(&numbered(0..50));
    clock.set(200);
    let db = db.reopened(Options { background: true, ..clock.options() });
    while start(&db) < 50 {
        std::thread::sleep(Duration::from_millis(5));
    }
    db.store.close().unwrap();
    assert!(topic_files(&db.disk).is_empty());
}

#[test]
fn idle_topics_cost_a_checkpoint_no_sync_and_slow_ones_make_few_files() {
    let db = Db::new(Options { segment_bytes: 1 << 20, memtable_bytes: 64 << 10, ..tiny() });
    let create =
        |transaction: &mut weir_store::Transaction, number| transaction.create_topic(&format!("q{number}"), &[]);
    db.change(|transaction| (0..20).try_for_each(|number| create(transaction, number).map(drop))).unwrap();
    let topics = db.store.begin().topics();
    let write_all = |round: u64| {
        let one = messages(&numbered(round..round + 1));
        let mut transaction = db.store.begin();
        for topic in &topics {
            transaction.append(topic.id, by("p"), db.store.stage_messages(topic, &one, Codec::Raw).unwrap()).unwrap();
        }
        transaction.commit().unwrap().wait().unwrap();
        db.store.maintain().unwrap();
    };
    write_all(0);
    let syncs = db.disk.syncs();
    (0..100).for_each(|_| db.upsert(&[row(1, &"x".repeat(10_000), 1)]));
    assert!(db.disk.syncs() - syncs < 105 && db.disk.used_bytes() < 700_000 && topic_files(&db.disk).is_empty());
    (1..100).for_each(write_all);
    assert!((20..=100).contains(&topic_files(&db.disk).len()));
    assert_eq!(db.reopened(tiny()).bodies("q7"), numbered(0..100));
}
