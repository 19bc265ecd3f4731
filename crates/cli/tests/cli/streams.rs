//! Queries that a stream of parameters drives: when each line takes effect, and what a failure leaves.

use crate::sandbox::{Sandbox, WEIR, assert_says, failed, succeeded};
use std::collections::HashSet;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Output, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

const INSERT: &str = "declare $id as Int64; insert into t (id) values ($id); select $id";
const INSERT_ALL: &str =
    "declare $rows as List<Struct<id: Int64>>; insert into t select id from AS_TABLE($rows); select ListLength($rows)";

fn with_table() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.sql("create table t (id Int64, n Int64, primary key (id))");
    sandbox
}

fn line_by_line(sandbox: &Sandbox, script: &str, flags: &str) -> Command {
    let mut command = sandbox.command(WEIR);
    command.args(["sql", "--format", "csv", "--input-framing", "newline-delimited", "-s", script]);
    command.args(flags.split_whitespace()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

fn lines_of(ids: impl IntoIterator<Item = i64>) -> String {
    ids.into_iter().map(|id| format!("{{\"id\":{id}}}\n")).collect()
}

/// Runs a script over lines that are all there from the start.
fn at_once(sandbox: &Sandbox, script: &str, flags: &str, lines: &str) -> Output {
    std::fs::write(sandbox.path("lines"), lines).unwrap();
    line_by_line(sandbox, script, flags).args(["--input-file", "lines"]).output().unwrap()
}

/// A running command whose input stays open.
struct Stream {
    child: Child,
    printed: Receiver<String>,
}

impl Stream {
    fn start(sandbox: &Sandbox, script: &str, flags: &str) -> Self {
        let mut child = line_by_line(sandbox, script, flags).stdin(Stdio::piped()).spawn().unwrap();
        let (lines, (sender, printed)) = (BufReader::new(child.stdout.take().unwrap()).lines(), mpsc::channel());
        std::thread::spawn(move || lines.map_while(Result::ok).try_for_each(|line| sender.send(line)));
        Self { child, printed }
    }

    fn send(&mut self, text: &str) {
        self.child.stdin.as_mut().unwrap().write_all(text.as_bytes()).unwrap();
    }

    /// The limit only turns a hang into a failure.
    #[track_caller]
    fn next_line(&self) -> String {
        self.printed.recv_timeout(Duration::from_secs(60)).unwrap()
    }

    /// Ends the input, and gives the lines that were not yet taken.
    #[track_caller]
    fn finish(self) -> Vec<String> {
        succeeded(self.child.wait_with_output().unwrap());
        self.printed.into_iter().collect()
    }
}

#[test]
fn each_line_of_a_slow_producer_is_committed_and_answered_before_the_next() {
    for (flags, header, line) in [("", "", "{\"id\":#}\n"), ("--input-format csv", "id\r\n", "#\r\n")] {
        let sandbox = with_table();
        let mut stream = Stream::start(&sandbox, INSERT, flags);
        stream.send(header);
        for id in ["1", "2", "3"] {
            stream.send(&line.replace('#', id));
            assert_eq!(stream.next_line(), id);
            assert_eq!(sandbox.sql("select count(*) from t"), id);
        }
        assert!(stream.finish().is_empty());
    }
}

#[test]
fn half_a_line_waits_for_the_rest_and_holds_up_no_earlier_one() {
    let sandbox = with_table();
    let mut stream = Stream::start(&sandbox, INSERT, "--input-param-name id");
    stream.send("1\n2");
    assert_eq!(stream.next_line(), "1");
    stream.send("3\n4");
    assert_eq!(stream.next_line(), "23");
    assert_eq!(stream.finish(), ["4"]);
}

#[test]
fn an_adaptive_batch_runs_when_its_timer_fires_with_no_traffic() {
    let sandbox = with_table();
    let mut stream = Stream::start(&sandbox, INSERT_ALL, "--stdin-par rows --batch adaptive --batch-max-delay 50ms");
    for ids in [1..4, 4..6] {
        stream.send(&lines_of(ids.clone()));
        assert_eq!(stream.next_line(), ids.count().to_string());
    }
    assert_eq!(sandbox.sql("select count(*) from t"), "5");
    assert!(stream.finish().is_empty());
}

#[test]
fn with_no_timer_a_batch_runs_when_it_is_full_or_the_input_ends() {
    let sandbox = with_table();
    let flags = "--stdin-par rows --batch adaptive --batch-max-delay 0 --batch-limit 3";
    let mut stream = Stream::start(&sandbox, INSERT_ALL, flags);
    stream.send(&lines_of(1..=5));
    assert_eq!(stream.next_line(), "3");
    assert_eq!(sandbox.sql("select count(*) from t"), "3");
    assert_eq!(stream.finish(), ["2"]);
}

#[test]
fn late_input_is_waited_for_and_no_timeout_counts_the_wait() {
    let sandbox = with_table();
    let select = "weir sql --format csv --timeout 1s -s 'declare $a as Int32?; select $a'";
    assert_eq!(sandbox.run(&format!("(sleep 1.5; echo '{{\"a\":1}}') | {select}")), "1\n");
}

#[test]
fn an_idle_input_is_left_alone_once_flags_give_every_value() {
    let sandbox = with_table();
    let mut stream = Stream::start(&sandbox, INSERT, "--param id=7");
    let _open = stream.child.stdin.take();
    assert_eq!(stream.finish(), ["7"]);
}

#[test]
fn a_failing_line_keeps_all_before_it_and_nothing_after() {
    let checked = "declare $id as Int64; upsert into t (id) values ($id); select Unwrap(if($id > 0, $id))";
    for (script, bad_line, cause) in [
        (INSERT, "{\"id\":1}", "PRECONDITION_FAILED"),
        (INSERT, "{\"id\":\"x\"}", "parameter `$id`"),
        (INSERT, "{\"id\":", "as JSON"),
        (checked, "{\"id\":0}", "Unwrap"),
    ] {
        let sandbox = with_table();
        let output = at_once(&sandbox, script, "", &format!("{}{bad_line}\n{}", lines_of(1..=200), lines_of(201..300)));
        assert_eq!(output.stdout, (1..=200).map(|id| format!("{id}\n")).collect::<String>().as_bytes());
        let error = failed(output);
        assert_says(&error, "lines, line 201: ");
        assert_says(&error, cause);
        assert_eq!(sandbox.sql("select count(*), min(id), max(id) from t"), "200,1,200");
    }
}

#[test]
fn a_failing_line_ends_the_command_while_the_input_is_still_open() {
    let sandbox = with_table();
    let mut stream = Stream::start(&sandbox, INSERT, "");
    stream.send(&lines_of([1, 1]));
    let _open = stream.child.stdin.take();
    assert_says(&failed(stream.child.wait_with_output().unwrap()), "stdin, line 2: ");
}

#[test]
fn a_failing_batch_is_undone_whole_and_named_by_its_lines() {
    let sandbox = with_table();
    let flags = "--stdin-par rows --batch adaptive --batch-limit 2";
    assert_says(&failed(at_once(&sandbox, INSERT_ALL, flags, &lines_of([1, 2, 3, 1, 5]))), "lines 3 to 4: ");
    assert_eq!(sandbox.sql("select id from t"), "1\n2");
}

#[test]
fn many_lines_at_once_give_what_they_give_one_at_a_time() {
    let (sandbox, ids) = (with_table(), [3, 1, 3, 9, 2, 3, 1]);
    for script in [
        "select $id * 2, cast($id as Utf8) || 'x'u",
        "select id, n from t where id = $id",
        "select n + $id from t where id = $id and n > 10",
        "select count(*) from t where id = $id",
        "select id from t where id >= $id order by id",
        "select n from t where id = $id; select n from t where id = $id + 1",
        "update t set n = n + 1 where id = $id; select n from t where id = $id",
        "select n from t where id = $id; upsert into t (id, n) values ($id + 1, $id)",
        "select n from t where id = $id; delete from t where id = $id",
        // These are planned once for all lines.
        "select count(*), sum(n * $id), min(n) + $id from t where id >= $id and n is not null",
        "select count(*) from t; insert into t (id, n) select max(id) + $id, count(*) from t",
        "select a.id, b.n from t as a join t as b on a.id = b.id where a.id in ($id, $id + 1) order by a.id",
        "select a.id from t as a left join t as b on a.id + 1 = b.id where b.n is not distinct from if($id < 3, 30) order by a.id",
        "select count(*) from t as a left join t as b on a.id = b.id + 1 where $id = 1 or b.id > 0",
        "select count(*) from t where n > (select min(n) from t where id >= $id) + 0",
        "select count(*) from t as a cross join (select id from t where id <= $id) as b",
        "select id, sum(n) over (order by id) from t where id != $id order by id limit 2",
        "select id, count(*) from t group by id order by id limit $id",
        "select count(*) from t where $id = 1 and id > 1 or $id = 3 and n > 10",
        "select count(*) from t where id = 0 and Unwrap(if($id = 1, id)) > Unwrap(if($id != 9, 1))",
        "select sum(n) from t join AS_TABLE([<|k: $id|>, <|k: 1l|>]) as r on t.id = r.k",
        "select sum(n) from t join (values ($id), (1l)) as r(k) on t.id = r.k",
        "update t on (id, n) values ($id, $id * 7) returning n",
        "create temp table u (k Int64); insert into u select id as k from t where id < $id; select count(*), sum(k) from u",
    ] {
        let script = format!("declare $id as Int64; {script}");
        let outcome = |lines_per_run: usize| {
            sandbox.sql("delete from t; insert into t (id, n) values (1, 10), (2, null), (3, 30)");
            let runs = ids.chunks(lines_per_run).map(|ids| at_once(&sandbox, &script, "", &lines_of(ids.to_vec())));
            (runs.map(succeeded).collect::<String>(), sandbox.sql("select * from t order by id"))
        };
        assert_eq!(outcome(ids.len()), outcome(1), "{script}");
    }
}

#[test]
fn work_that_a_limit_cut_short_takes_no_row_from_the_next_line() {
    let sandbox = with_table();
    sandbox.sql("insert into t (id) values (0), (1), (2), (3), (4), (5)");
    let parts = (0..6).map(|id| format!("select id from t where id = $id and id = {id}")).collect::<Vec<_>>();
    let script = format!("declare $id as Int64; select id from ({}) limit 1", parts.join(" union all "));
    let ids = (0..6).cycle().take(600);
    let expected: String = ids.clone().map(|id| format!("{id}\n")).collect();
    assert_eq!(succeeded(at_once(&sandbox, &script, "", &lines_of(ids))), expected);
}

#[test]
fn equal_lines_get_different_random_values() {
    let sandbox = with_table();
    sandbox.sql("insert into t (id) values (1); create table u (key Uuid, primary key (key))");
    let lines = lines_of([1; 50]);
    for select in [
        "select RandomUuid($id)",
        "select RandomUuid(1)",
        "select RandomUuid(id) from t where id = $id",
        "select count(*), RandomUuid(1) from t",
    ] {
        let printed = succeeded(at_once(&sandbox, &format!("declare $id as Int64; {select}"), "", &lines));
        assert_eq!(printed.lines().collect::<HashSet<_>>().len(), 50, "{select}");
    }
    succeeded(at_once(&sandbox, "declare $id as Int64; upsert into u (key) values (RandomUuid($id))", "", &lines));
    assert_eq!(sandbox.sql("select count(*) from u"), "50");
}
