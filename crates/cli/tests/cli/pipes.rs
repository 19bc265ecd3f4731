//! Input and output through each kind of descriptor, and what happens when the other end goes away.

use crate::sandbox::{Sandbox, WEIR, assert_says, eventually, failed, signal, succeeded};
use std::io::{BufRead, BufReader, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::Stdio;

fn with_numbers(count: u32) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.sql("create table t (id Int64, primary key (id))");
    sandbox.run(&format!("seq -f %.0f 1 {count} | weir import file csv -p t"));
    sandbox
}

#[test]
fn every_kind_of_input_gives_the_same_rows() {
    let sandbox = with_numbers(1);
    sandbox.run("seq -f %.0f 1 90000 > rows; mkfifo fifo; (echo title; cat rows) > titled");
    for script in [
        "$import rows",
        "$import < rows",
        "$import - < rows",
        "cat rows | $import /dev/stdin",
        "$import <(cat rows)",
        "cat rows > fifo & $import fifo",
        "cat rows > fifo & $import < fifo",
        "(read title; $import) < titled",
        "gzip < rows | $import",
    ] {
        sandbox.sql("delete from t");
        sandbox.run(&format!("import='weir import file csv -p t'; {script}"));
        assert_eq!(sandbox.sql("select count(*), sum(id) from t"), "90000,4050045000", "{script}");
    }
}

#[test]
fn a_socket_is_streamed_and_committed_as_it_goes() {
    let sandbox = with_numbers(1);
    let (mut ours, theirs) = UnixStream::pair().unwrap();
    let arguments = ["import", "file", "csv", "-p", "t", "--commit-interval", "20ms"];
    let stdin = OwnedFd::from(theirs);
    let import = sandbox.command(WEIR).args(arguments).stdin(stdin).stderr(Stdio::piped()).spawn().unwrap();
    ours.write_all(b"2\n3\n4").unwrap();
    eventually("the whole lines are in", || sandbox.sql("select id from t order by id") == "1\n2\n3");
    ours.write_all((0..100_000).map(|n| format!("{n}\n")).collect::<String>().as_bytes()).unwrap();
    drop(ours);
    succeeded(import.wait_with_output().unwrap());
    assert_eq!(sandbox.sql("select count(*), min(id) from t"), "99999,1");
}

#[test]
fn output_is_whole_and_in_order_in_a_pipe_and_in_a_file() {
    let sandbox = with_numbers(200_000);
    let select = "weir sql --format csv -s 'select id from t'";
    sandbox.run(&format!("{select} | cmp - <(seq -f %.0f 1 200000)"));
    sandbox.run(&format!("(echo 0; {select}; echo 200001) > file; cmp file <(seq -f %.0f 0 200001)"));
}

#[test]
fn a_closed_pipe_ends_the_query_quietly_and_keeps_its_writes() {
    let sandbox = with_numbers(200_000);
    let endless = "weir sql --format csv -s 'select 7 from t as a cross join t as b'";
    assert_eq!(sandbox.run(&format!("({endless} | head -1) 2>&1")), "7\n");
    let writing = "weir sql --format csv -s 'select id from t; upsert into t (id) values (0)'";
    assert_eq!(sandbox.run(&format!("({writing} | head -1) 2>&1")), "1\n");
    assert_eq!(sandbox.sql("select min(id) from t"), "0");
}

#[test]
fn a_stalled_reader_holds_up_nobody_and_gets_its_snapshot() {
    let sandbox = with_numbers(400_000);
    std::fs::write(sandbox.path("query"), "select id from t").unwrap();
    let mut select = sandbox.start("sql --format csv -f query");
    let mut lines = BufReader::new(select.stdout.take().unwrap()).lines();
    assert_eq!(lines.next().unwrap().unwrap(), "1");
    sandbox.sql("drop table t");
    assert_eq!(lines.count(), 399_999);
    assert!(select.wait().unwrap().success());
}

#[test]
fn one_pipeline_can_read_and_write_one_table() {
    let sandbox = with_numbers(200_000);
    sandbox.run("weir sql --format csv -s 'select -id from t' | weir import file csv -p t");
    assert_eq!(sandbox.sql("select count(*), sum(id) from t"), "400000,0");
}

#[test]
fn an_idle_standard_input_is_left_alone() {
    let sandbox = Sandbox::new();
    let mut select = sandbox.start("sql --format csv --script=select(1)");
    let _open = select.stdin.take();
    assert_eq!(succeeded(select.wait_with_output().unwrap()), "1\n");
}

#[test]
fn an_open_pipe_commits_nothing_says_so_and_ctrl_c_keeps_it_that_way() {
    let sandbox = with_numbers(1);
    let mut import = sandbox.start("import file csv -p t");
    writeln!(import.stdin.as_mut().unwrap(), "2").unwrap();
    let mut notes = BufReader::new(import.stderr.take().unwrap()).lines();
    assert_says(&notes.next().unwrap().unwrap(), "Nothing is committed");
    // Ctrl+C ends the producer too, so the server sees an ordinary end of input.
    signal(import.id(), "INT");
    drop(import.stdin.take());
    assert_eq!(notes.next().unwrap().unwrap(), "<INTERRUPTED>");
    assert_eq!(import.wait().unwrap().code(), Some(1));
    // A change of this flag succeeds only once the import has ended on the server.
    eventually("the server is idle", || sandbox.shell("weir --memory-limit 200MB scheme ls").status.success());
    assert_eq!(sandbox.sql("select id from t"), "1");
}

#[test]
fn a_timeout_cancels_the_query_and_its_writes() {
    let sandbox = with_numbers(200_000);
    let script = "upsert into t (id) values (0); select max(a.id + b.id) from t as a cross join t as b";
    let output = sandbox.command(WEIR).args(["sql", "--timeout", "300", "-s", script]).output().unwrap();
    assert_says(&failed(output), "Status: TIMEOUT");
    assert_eq!(sandbox.sql("select min(id) from t"), "1");
}

#[test]
fn a_stream_of_writes_is_seen_through_when_nobody_reads_its_results() {
    let sandbox = with_numbers(1);
    sandbox.run("seq 3000 > lines; echo 'declare $id as Int64; upsert into t (id) values ($id); select 1' > query");
    let (ours, theirs) = UnixStream::pair().unwrap();
    drop(ours);
    let flags = "sql -f query -i lines --input-framing newline-delimited --input-param-name id";
    succeeded(sandbox.command(WEIR).args(flags.split(' ')).stdout(OwnedFd::from(theirs)).output().unwrap());
    assert_eq!(sandbox.sql("select count(*) from t"), "3000");
}

#[test]
fn ctrl_c_does_not_commit_the_batch_that_it_cut_short() {
    let sandbox = with_numbers(1);
    sandbox.run("echo 'declare $rows as List<Struct<id:Int64>>; upsert into t select * from AS_TABLE($rows)' > query");
    let mut batch = sandbox.start("sql -f query --stdin-format newline-delimited --stdin-par rows --batch full");
    // More than a pipe holds, so the server is reading by the time that this returns.
    batch.stdin.as_mut().unwrap().write_all("{\"id\":2}\n".repeat(200_000).as_bytes()).unwrap();
    // Stopped first, the client is as slow to die as it can be.
    signal(batch.id(), "STOP");
    drop(batch.stdin.take());
    std::thread::sleep(std::time::Duration::from_secs(1));
    signal(batch.id(), "INT");
    signal(batch.id(), "CONT");
    assert_eq!(batch.wait().unwrap().code(), Some(1));
    assert_eq!(sandbox.sql("select id from t"), "1");
}
