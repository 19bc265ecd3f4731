//! Transfers under kills, changes and timers. Their tables have no key, so a repeat would show.

use crate::sandbox::{Sandbox, eventually, signal, succeeded};
use std::io::Write;

const WRITE: &str = "topic write s --format newline-delimited";
const TALLY: &str = "select count(*), count(distinct n), sum(n) from t";

fn with_transfer(settings: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.sql(&format!(
        "create topic s with (min_active_partitions = 2); create table t (n Int64 not null);
         create transfer x from s to t using ($m) -> ([<| n: cast($m._data as Int64) |>]) {settings}"
    ));
    sandbox
}

fn tally_of(count: u64) -> String {
    format!("{count},{count},{}", count * (count + 1) / 2)
}

#[test]
fn each_message_is_applied_once_however_often_the_server_is_killed() {
    let sandbox = with_transfer("with (batch_size_bytes = 200)");
    for round in 0..5 {
        sandbox.run(&format!("seq {} {} | weir {WRITE}", round * 10000 + 1, round * 10000 + 10000));
        signal(*sandbox.servers().last().unwrap(), "KILL");
        eventually("the server is gone", || sandbox.directory_is_free());
    }
    sandbox.run("weir transfer wait x");
    assert_eq!(sandbox.sql(TALLY), tally_of(50000));
}

#[test]
fn a_new_column_and_lambda_take_over_under_load() {
    let sandbox = with_transfer("");
    let mut writer = sandbox.start(WRITE);
    let (mut input, mut count) = (writer.stdin.take().unwrap(), 0);
    std::thread::scope(|scope| {
        let changes = scope.spawn(|| {
            eventually("rows are coming", || sandbox.sql("select count(*) > 0 from t") == "true");
            sandbox.sql("alter table t add column twice Int64");
            sandbox.sql("alter transfer x set (state = 'paused'); commit; alter transfer x set (state = 'active')");
            sandbox.sql("alter transfer x set using ($m) -> { $n = cast($m._data as Int64); return [<| n: $n, twice: 2 * $n |>]; }");
            eventually("new rows are coming", || sandbox.sql("select count(twice) > 0 from t") == "true");
        });
        while !changes.is_finished() {
            count += 1;
            writeln!(input, "{count}").unwrap();
            std::thread::sleep(std::time::Duration::from_micros(200));
        }
    });
    drop(input);
    succeeded(writer.wait_with_output().unwrap());
    sandbox.run("weir transfer wait x");
    assert_eq!(sandbox.sql(TALLY), tally_of(count));
    assert_eq!(sandbox.sql("select max(if(twice is null, n)) + 1 = min(twice) / 2 from t"), "true");
}

#[test]
fn a_large_backlog_keeps_its_order_and_stops_at_its_first_bad_message() {
    let sandbox = Sandbox::new();
    sandbox.sql("create topic s; create table t (slot Int64 not null, n Int64, primary key (slot))");
    sandbox.run(&format!("seq -f '%020.0f' 150000 | sed '100001s/$/x/; 140001s/$/x/' | weir {WRITE}"));
    sandbox.sql(
        "create transfer x from s to t using ($m) -> { $n = cast($m._data as Int64); return [<| slot: $n % 30000, n: $n |>]; }
         with (batch_size_bytes = 500000)",
    );
    crate::sandbox::assert_says(&sandbox.fail("weir transfer wait x"), "partition 0, offset 100000: ");
    assert_eq!(sandbox.sql("select count(*), min(n), max(n) from t"), "30000,70001,100000");
    sandbox.sql("alter transfer x set (dead_letter_table = 'dead')");
    sandbox.run("weir transfer wait x");
    assert_eq!(sandbox.sql("select offset from dead order by offset"), "100000\n140000");
    assert_eq!(sandbox.sql("select count(*), min(n), max(n) from t"), "30000,110001,150000");
}

#[test]
fn a_flush_interval_holds_back_all_but_full_batches() {
    let sandbox = with_transfer("with (flush_interval = Interval('PT1H'), batch_size_bytes = 20)");
    sandbox.run(&format!("seq 10 34 | weir {WRITE} --partition-id 0"));
    eventually("two batches are in", || sandbox.sql("select count(*) from t") == "20");
    crate::sandbox::assert_says(&sandbox.fail("weir transfer wait x --timeout 300ms"), "TIMEOUT");
    assert_eq!(sandbox.sql("select count(*) from t"), "20");
}

#[test]
fn the_flush_timer_needs_no_traffic_and_keeps_the_server() {
    let sandbox = with_transfer("with (flush_interval = Interval('PT4S'))");
    sandbox.run(&format!("seq 3 | weir --idle-exit 1s {WRITE}"));
    eventually("the server has left", || sandbox.directory_is_free());
    assert_eq!(sandbox.sql("select count(*) from t; alter transfer x set (state = 'paused')"), "3");
}

#[test]
fn retention_waits_for_a_paused_transfer() {
    let sandbox = with_transfer("");
    sandbox.sql("alter transfer x set (state = 'paused'); alter topic s set (retention_period = Interval('PT1S'))");
    sandbox.sql("create topic unread with (retention_period = Interval('PT1S'))");
    sandbox.run(&format!(
        "seq 200000 > lines; weir {WRITE} < lines; weir topic write unread --format newline-delimited < lines"
    ));
    eventually("retention has run", || sandbox.sql("select count(*) from unread") == "0");
    sandbox.run("weir sql -s 'alter transfer x set (state = \"active\")'; weir transfer wait x");
    assert_eq!(sandbox.sql(TALLY), tally_of(200000));
}

#[test]
fn a_batch_that_is_too_large_to_hold_is_committed_in_parts() {
    let sandbox = Sandbox::new();
    sandbox.sql("create topic s; create table t (id Serial, n Int64, primary key (id))");
    sandbox.run(&format!("seq -f '%010000.0f' 4000 | weir {WRITE}"));
    sandbox.sql(
        "create transfer x from s to t using ($m) -> ([<| n: cast($m._seq_no as Int64) |>])
         with (batch_size_bytes = 1073741824)",
    );
    sandbox.run("weir transfer wait x");
    assert_eq!(sandbox.sql(&format!("{TALLY} where id = n")), tally_of(4000));
}
