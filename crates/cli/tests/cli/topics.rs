//! Topics under slow producers, closed pipes, several readers, kills and rotations.

use crate::sandbox::{Sandbox, assert_says, eventually, signal, succeeded};
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::process::Child;

const WRITE: &str = "topic write t --format newline-delimited";
const READ: &str = "topic read t -c c --format newline-delimited";

fn with_topic(partitions: u32) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.sql(&format!("create topic t (consumer c) with (min_active_partitions = {partitions})"));
    sandbox
}

fn committed(sandbox: &Sandbox) -> usize {
    sandbox.sql("select sum(committed_offset) from `.sys/consumers`").parse().unwrap()
}

fn lines_of(child: &mut Child) -> impl Iterator<Item = String> + use<> {
    BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap)
}

fn kill(mut child: Child) {
    child.kill().unwrap();
    child.wait().unwrap();
}

#[test]
fn a_slow_producers_line_reaches_a_query_through_a_waiting_reader() {
    let sandbox = with_topic(1);
    let query = "weir sql -s 'declare $id as Int64; select $id * 2' --input-framing newline-delimited --format csv";
    let mut pipeline = sandbox.command("bash");
    pipeline.args(["-c", &format!("weir {READ} -w --limit 3 | {query}")]).stdout(std::process::Stdio::piped());
    let (mut pipeline, mut writer) = (pipeline.spawn().unwrap(), sandbox.start(WRITE));
    let mut results = lines_of(&mut pipeline);
    for id in 1..=3 {
        writeln!(writer.stdin.as_mut().unwrap(), "{{\"id\":{id}}}").unwrap();
        assert_eq!(results.next().unwrap(), (id * 2).to_string());
    }
    succeeded(writer.wait_with_output().unwrap());
    assert!(pipeline.wait().unwrap().success());
    assert_eq!(committed(&sandbox), 3);
}

#[test]
fn large_inputs_come_back_byte_for_byte_by_every_route() {
    let sandbox = with_topic(1);
    sandbox.run("seq -f 'line %.0f of many' 400000 > lines; head -c 20000000 /dev/urandom > blob");
    for write in ["< lines", "--codec zstd -f lines", "--codec gzip < <(cat lines)"] {
        sandbox.run(&format!("weir {WRITE} {write}"));
        sandbox.run(&format!(
            "weir {READ} --to-end --commit false | cmp - lines; weir {READ} --to-end > out; cmp out lines"
        ));
    }
    sandbox.run("cat blob | weir topic write t && weir stop && weir topic read t -c c | cmp - blob");
}

#[test]
fn a_reader_commits_only_what_it_wrote_out() {
    let sandbox = with_topic(1);
    sandbox.run(&format!("seq -f '%09.0f' 500000 | weir {WRITE}"));
    assert_says(&sandbox.fail(&format!("weir {READ} > /dev/full")), "cannot write the output");
    assert_eq!(committed(&sandbox), 0);

    sandbox.run(&format!("weir {READ} --limit 5; weir {READ} 2> advice | head -1"));
    let taken = committed(&sandbox);
    assert!((6..500000).contains(&taken), "{taken}");
    assert_eq!(sandbox.run("weir topic read t -c c"), format!("{:09}", taken + 1));
    sandbox.run("tail -1 advice | bash");
    assert_eq!(committed(&sandbox), 5);

    sandbox.run(&format!("weir config profile create other < /dev/null; weir -p other {READ} 2> advice | head -1"));
    assert_says(&sandbox.run("cat advice"), "weir -p other topic consumer offset commit t");
}

#[test]
fn a_waiting_reader_leaves_when_its_pipe_is_closed() {
    let sandbox = with_topic(1);
    assert_eq!(sandbox.run(&format!("echo a | weir {WRITE}; weir {READ} -w | head -1")), "a\n");
}

#[test]
fn an_interrupted_writer_publishes_no_half_line() {
    let sandbox = with_topic(1);
    let mut writer = sandbox.start(WRITE);
    writer.stdin.as_mut().unwrap().write_all(b"whole\nhal").unwrap();
    eventually("the line is there", || sandbox.sql("select count(*) from t") == "1");
    signal(writer.id(), "INT");
    assert_eq!(writer.wait_with_output().unwrap().status.code(), Some(1));
    sandbox.run("weir stop");
    assert_eq!(sandbox.sql("select _data from t"), "\"whole\"");
}

#[test]
fn readers_share_partitions_and_take_over_from_one_that_leaves() {
    let sandbox = with_topic(4);
    let write = |tag: &str| {
        sandbox.run(&format!("for p in 0 1 2 3; do seq -f \"$p {tag} %g\" 50 | weir {WRITE} --partition-id $p; done"))
    };
    let start = |name: &str| {
        let mut reader = sandbox.command(crate::sandbox::WEIR);
        reader.args(READ.split(' ')).arg("-w").stdout(File::create(sandbox.path(name)).unwrap()).spawn().unwrap()
    };
    let text = |name| fs::read_to_string(sandbox.path(name)).unwrap();
    let (first, second, mut rounds) = (start("first"), start("second"), 0);
    let mut round = |tag: &str| {
        write(tag);
        rounds += 1;
        eventually("all is committed", || committed(&sandbox) == rounds * 200);
    };
    let mut warm_ups = 0..;
    eventually("both have joined", || {
        round(&format!("early{}", warm_ups.next().unwrap()));
        !text("first").is_empty() && !text("second").is_empty()
    });
    round("shared");
    assert_eq!([text("first"), text("second")].map(|text| text.matches("shared").count()), [100, 100]);
    kill(first);
    round("alone");
    kill(second);
    assert_eq!(text("second").matches("alone").count(), 200);
    let all = text("first") + &text("second");
    assert_eq!(all.lines().collect::<std::collections::BTreeSet<_>>().len(), all.lines().count());
}

#[test]
fn a_followed_log_loses_and_repeats_nothing_through_rotations_and_kills() {
    let sandbox = with_topic(1);
    let (log, mut written) = (sandbox.path("app.log"), 0);
    let mut append = |name: &str, count: usize| {
        let text: String = (written..written + count).map(|number| format!("{number}\n")).collect();
        File::options().create(true).append(true).open(sandbox.path(name)).unwrap().write_all(text.as_bytes()).unwrap();
        written += count;
        written
    };
    let follow = || sandbox.start("topic write t --follow app.log");
    let reach = |count: usize| {
        eventually("the lines are there", || sandbox.sql("select count(*) from t").parse::<usize>().unwrap() >= count)
    };

    sandbox.run("echo from before > app.log.9; touch -d yesterday app.log.9");
    let (count, follower) = (append("app.log", 700), follow());
    reach(count);
    // The writer keeps to the renamed file for a while.
    fs::rename(&log, sandbox.path("app.log.1")).unwrap();
    File::create(&log).unwrap();
    reach(append("app.log.1", 10));
    reach(append("app.log", 10));
    // Copied and truncated with unread lines, and longer than before when it is next seen.
    signal(follower.id(), "STOP");
    append("app.log", 10);
    sandbox.run("gzip -c app.log.1 > app.log.2.gz; rm app.log.1; cp app.log app.log.1; : > app.log");
    let count = append("app.log", 500);
    signal(follower.id(), "CONT");
    reach(count);
    for _ in 0..3 {
        append("app.log", 2000);
        signal(*sandbox.servers().last().unwrap(), "KILL");
        reach(append("app.log", 1));
    }
    append("app.log", 2000);
    kill(follower);
    append("app.log", 10);
    sandbox.run("mv app.log app.log-20310506; gzip app.log.9 app.log-20310506");
    append("app.log-20310507", 10);
    let count = append("app.log", 10);
    sandbox.run("printf unfinished >> app.log; weir topic write t --follow app.log --to-end");

    let expected: String = (0..count).map(|number| format!("{number}\n")).collect();
    assert!(sandbox.run(&format!("weir {READ} --to-end")) == expected);
}

/// What the topic holds after a script in which `follow` reads `app.log` to its end.
fn followed(script: &str) -> String {
    let follow = "follow() { weir topic write t --follow app.log --to-end; }";
    with_topic(1).run(&format!("set -e; {follow}; {script}; follow; follow; weir {READ} --to-end"))
}

fn numbers(count: usize) -> String {
    (1..=count).map(|number| format!("{number}\n")).collect()
}

#[test]
fn a_copy_that_ends_before_the_followers_place_is_not_read_again() {
    for count in [20, 1000] {
        let script = format!(
            "seq {count} > app.log; follow; head -n -5 app.log > app.log.1; : > app.log; follow
             gzip -c app.log.1 > app.log.2.gz; echo {} > app.log.1",
            count + 1
        );
        assert_eq!(followed(&script), numbers(count + 1));
    }
}

#[test]
fn a_log_that_was_empty_at_first_is_followed_through_a_rotation() {
    assert_eq!(followed(": > app.log; follow; seq 5 > app.log; mv app.log app.log.1; seq 6 7 > app.log"), numbers(7));
}

#[test]
fn a_copy_of_lines_that_came_and_went_between_two_looks_is_read() {
    let sandbox = with_topic(1);
    sandbox.run("echo 1 > app.log");
    let follower = sandbox.start("topic write t --follow app.log");
    let reach = |count: &str| eventually("the lines are there", || sandbox.sql("select count(*) from t") == count);
    reach("1");
    for (line, copy) in [("2", "app.log.1"), ("3", "app.log.2")] {
        signal(follower.id(), "STOP");
        sandbox.run(&format!("echo {line} >> app.log; cp app.log {copy}; : > app.log"));
        signal(follower.id(), "CONT");
        reach(line);
    }
    kill(follower);
}

#[test]
fn the_hole_that_truncation_leaves_under_a_writer_is_no_part_of_a_line() {
    let script = "exec 7> app.log; seq 20000 >&7; follow
        for n in 1 2 3; do cp app.log app.log.$n; : > app.log; echo 2000$n >&7; sleep 0.02; done";
    assert!(followed(script) == numbers(20003));
}

#[test]
fn files_that_start_alike_are_told_apart() {
    let script = "log() { seq -f '# banner %g' 200; echo $1; }
        log 1 > app.log; follow; mv app.log app.log.2; log 2 > app.log.1; log 3 > app.log";
    assert!(followed(script).lines().filter(|line| !line.starts_with('#')).eq(numbers(3).lines()));
}

#[test]
fn what_was_compressed_before_the_first_run_or_is_being_compressed_is_left_alone() {
    let script = "echo 1 > app.log; echo old | gzip > app.log.1.gz; follow
        seq 9999 | gzip > whole; head -c 2000 whole > app.log.2.gz; touch -d tomorrow app.log.2.gz";
    assert_eq!(followed(script), numbers(1));
}

#[test]
fn a_linked_log_is_followed_where_its_file_is_rotated() {
    let script = "mkdir pod; ln -s pod/0.log app.log; echo 1 > app.log; follow
        echo 2 >> app.log; mv pod/0.log pod/0.log.1; echo 3 > app.log";
    assert_eq!(followed(script), numbers(3));
}

#[test]
fn only_a_regular_file_can_be_followed() {
    let sandbox = with_topic(1);
    sandbox.run("mkfifo pipe; mkdir logs");
    for path in ["pipe", "logs", "."] {
        assert_says(&sandbox.fail(&format!("timeout 60 weir topic write t --follow {path}")), "not a regular file");
    }
}

#[test]
fn rotations_that_race_with_the_follower_lose_and_repeat_nothing() {
    for rotation in ["mv app.log app.log.1; : >> app.log", "cp app.log app.log.1; : > app.log"] {
        let script = format!(
            ": > app.log; follow; weir topic write t --follow app.log & follower=$!
             for round in $(seq 0 11); do
                 seq $((round * 300 + 1)) $((round * 300 + 300)) >> app.log; sleep 0.02
                 for n in $(seq $round -1 1); do mv app.log.$n.gz app.log.$((n + 1)).gz; done
                 {rotation}; gzip app.log.1
             done; kill -9 $follower; wait"
        );
        // Files that were changed within one tick of the clock have no order.
        let mut lines: Vec<usize> = followed(&script).lines().map(|line| line.parse().unwrap()).collect();
        lines.sort_unstable();
        assert!(lines.into_iter().eq(1..=3600), "{rotation}");
    }
}

#[test]
fn a_running_reader_takes_nothing_from_a_transfer_that_gets_its_consumer() {
    let sandbox = with_topic(1);
    let reader = sandbox.start(&format!("{READ} -w"));
    sandbox.run(&format!("echo first | weir {WRITE}"));
    eventually("it is reading", || committed(&sandbox) == 1);
    sandbox.sql(
        "create table rows (d String);
         create transfer x from t to rows using ($m) -> ([<| d: $m._data |>]) with (consumer = 'c')",
    );
    sandbox.run(&format!("seq 10 | weir {WRITE}; weir transfer wait x"));
    assert_says(&crate::sandbox::failed(reader.wait_with_output().unwrap()), "belongs to transfer `x`");
    assert_eq!(sandbox.sql("select count(*) from rows"), "10");
}

#[test]
fn rows_of_many_short_messages_keep_their_order_and_metadata() {
    let sandbox = with_topic(1);
    sandbox.run(&format!("seq 20000 | weir {WRITE} --metadata k={}", "v".repeat(2000)));
    assert!(sandbox.run("weir topic read t -c c --to-end --format csv --metadata-fields seq_no") == numbers(20000));
    assert_eq!(committed(&sandbox), 20000);
    assert_eq!(sandbox.sql("select length(_attributes['k']) from t where _offset = 19999"), "2000");
}

#[test]
fn a_message_that_a_format_cannot_hold_is_named_after_those_before_it() {
    let sandbox = with_topic(1);
    sandbox.run(&format!(r"printf 'a\nb\nc\n\xff\nd\n' | weir {WRITE}"));
    let error = sandbox.fail("weir topic read t -c c --to-end --format csv --metadata-fields body > out");
    assert_says(&error, "partition 0, offset 3: column `body`");
    assert_eq!((sandbox.run("xargs < out"), committed(&sandbox)), ("a b c\n".into(), 3));
}

#[test]
fn a_write_speed_holds_a_writer_back() {
    let sandbox = with_topic(1);
    sandbox.run("weir topic alter t --partition-write-speed-kbps 1; seq 1000000 > lines");
    let writer = sandbox.start(&format!("{WRITE} -f lines"));
    eventually("the burst is there", || sandbox.sql("select count(*) > 0 from t") == "true");
    assert_eq!(sandbox.sql("select count(*) < 100000 from t"), "true");
    sandbox.run("weir topic alter t --partition-write-speed-kbps 0");
    eventually("the writer is let go", || sandbox.sql("select count(*) > 100000 from t") == "true");
    kill(writer);
}

#[test]
fn bad_base64_in_a_followed_log_is_named_by_its_line() {
    let (sandbox, follow) = (with_topic(1), "weir topic write t --follow app.log --to-end --transform base64");
    sandbox.run(&format!("printf 'YQ==\\nYg==\\n' > app.log; {follow}; printf 'Yw==\\n!\\n' >> app.log"));
    assert_says(&sandbox.fail(follow), "app.log, line 4: not base64");
}

#[test]
fn expired_messages_are_warned_of_once() {
    let sandbox = with_topic(1);
    sandbox.run(&format!("seq 3 | weir {WRITE}; weir topic alter t --retention-period 1s"));
    eventually("the messages expire", || sandbox.sql("select count(*) from t") == "0");
    let read = || sandbox.run(&format!("weir {READ} --to-end 2>&1"));
    assert_says(&read(), "3 messages of partition 0 expired");
    assert_eq!(read(), "");
}

#[test]
fn a_changefeed_keeps_its_records_for_30_days_at_most() {
    let sandbox = Sandbox::new();
    sandbox.sql("create table t (id Int32, primary key (id)); alter table t add changefeed f with (mode = 'UPDATES')");
    sandbox.run("weir topic alter t/f --retention-period 30d");
    assert_says(&sandbox.fail("weir topic alter t/f --retention-period 31d"), "at most 30 days");
}

#[test]
fn the_topic_workload_reads_all_that_it_writes() {
    let sandbox = Sandbox::new();
    let report = sandbox.run(
        "weir workload topic init -p 3 -c 2
         weir workload topic run full -p 3 -c 2 -m 100 --messages 5000 -s 60 -q | cut -f 1-3",
    );
    assert_eq!(report, "Window\tSide\tMsgs\nTotal\twrite\t5000\nTotal\tread\t10000\n");
    assert_eq!(committed(&sandbox), 10_000);
    sandbox.run("weir workload topic run write --message-rate 1000 --messages 20 -s 60");
    assert_says(&sandbox.run("weir workload topic run read -t 2 --messages 20 -s 60"), "Total\tread\t20\t");
    assert_says(&sandbox.fail("weir workload topic init"), "exists");
    assert_says(&sandbox.fail("weir workload topic clean; weir workload topic run write"), "does not exist");
}

/// A process's name is a regular file that takes writes, and cannot be synced.
#[cfg(target_os = "linux")]
#[test]
fn a_reader_commits_nothing_that_its_file_has_not_synced() {
    let sandbox = with_topic(1);
    sandbox.run(&format!("seq 3 | weir {WRITE}"));
    assert_says(
        &sandbox.run(&format!("weir {READ} --to-end 2>&1 > /proc/self/comm || true")),
        "cannot sync the output",
    );
    assert_eq!(committed(&sandbox), 0);
    assert_eq!(sandbox.run(&format!("weir {READ} --to-end > lines; cat lines")), "1\n2\n3\n");
    assert_eq!(committed(&sandbox), 3);
}
