//! Exports that are interrupted, and exports and dumps of a database that is being written.

use crate::sandbox::{Sandbox, assert_says, eventually, signal};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// Its rows come at once, and do not end for hours.
const ENDLESS: &str = "select a.n as a, b.n as b, c.n as c from t as a cross join t as b cross join t as c";

fn with_numbers() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.run("seq 5000 | weir import file csv -p t --create --columns n");
    sandbox
}

#[test]
fn an_interrupted_export_leaves_the_earlier_one() {
    let sandbox = with_numbers();
    std::fs::write(sandbox.path("endless.sql"), ENDLESS).unwrap();
    sandbox.run("mkdir out; echo earlier > out/t.csv");
    let hidden = || sandbox.run("ls -A out | grep -v t.csv || true");
    for kills_server in [false, true] {
        let mut client = sandbox.start("export file csv -f endless.sql -o out/t.csv --overwrite");
        eventually("rows are written", || !sandbox.run("find out -name new -size +0").is_empty());
        match kills_server {
            true => signal(*sandbox.servers().last().unwrap(), "KILL"),
            false => signal(client.id(), "INT"),
        }
        assert!(!client.wait().unwrap().success());
        eventually("only a crash has left something", || hidden().is_empty() != kills_server);
        assert_eq!(sandbox.run("cat out/*"), "earlier\n");
    }
    sandbox.run("weir export file csv -p t -o out/t.csv --overwrite");
    assert_eq!(hidden(), "");
}

#[test]
fn a_timeout_ends_a_stalled_command() {
    let sandbox = with_numbers();
    let export = "select ParallelExport(n using parameters cmd='echo \\$\\$ > pid; exec sleep 600') from t";
    assert_says(&sandbox.fail(&format!("weir sql --timeout 2s -s \"{export}\"")), "TIMEOUT");
    sandbox.run("! kill -0 $(cat pid)");
}

#[test]
fn many_partitions_need_few_open_files() {
    let sandbox = Sandbox::new();
    sandbox.run("ulimit -n 64; seq 5000 | weir import file csv -p t --create --columns n");
    sandbox.run("weir export file parquet -s 'select n, n % 500 as part from t' --partition-by part -o out");
    sandbox.run("weir stop; ulimit -n 64; weir import file parquet -p back --create out");
    assert_eq!(sandbox.sql("select count(*), sum(n), count(distinct part) from back"), "5000,12502500,500");
}

#[test]
fn exports_and_dumps_each_see_one_snapshot() {
    let (sandbox, is_done) = (with_numbers(), AtomicBool::new(false));
    sandbox.sql(
        "create table a (id Int64, n Int64, primary key (id)); create table b (id Int64, n Int64, primary key (id))",
    );
    sandbox.sql("insert into a select n as id, 0 as n from t; insert into b select n as id, 0 as n from t");
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Relaxed) {
                sandbox.sql("update a set n = n + 1; update b set n = n + 1");
            }
        });
        let outcomes = (0..3).map(|round| {
            let dump = format!(
                "weir tools dump --exclude copy -o d{round} && weir tools restore -p copy -i d{round} --replace"
            );
            let export = "weir export file csv -s 'select n from a union all select n from b' | uniq | wc -l";
            let count = "select count(distinct n) from (select n from `copy/a` union all select n from `copy/b`)";
            [sandbox.shell(&dump), sandbox.shell(export), sandbox.try_sql("csv", count)]
        });
        let outcomes: Vec<_> = outcomes.collect();
        is_done.store(true, Relaxed);
        for outcome in outcomes {
            assert_eq!(outcome.map(|output| crate::sandbox::succeeded(output).trim().to_owned()), ["", "1", "1"]);
        }
    });
}

#[test]
fn a_row_of_nulls_comes_back_with_a_note() {
    let sandbox = Sandbox::new();
    sandbox.sql("create table t (a Int64, b Utf8); insert into t values (1, null), (null, 'x')");
    let import =
        "weir export file csv -p t --header -o t.csv --overwrite && weir import file csv -p t --header t.csv 2>&1";
    assert!(!sandbox.run(import).contains("rows of NULLs"));
    sandbox.sql("insert into t values (null, null)");
    assert!(sandbox.run(import).contains("rows of NULLs"));
    assert_eq!(sandbox.sql("select count(*) from t where a is null and b is null"), "2");
}
