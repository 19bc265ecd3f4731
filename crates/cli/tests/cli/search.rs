//! Search on tables large enough to have segments and indexes, and erasure.

use crate::sandbox::{Sandbox, assert_says, failed};
use std::path::Path;

const COLUMNS: &str = "phone Utf8, nickname Utf8, amount Double, content Utf8";

#[test]
fn every_way_to_search_finds_what_grep_finds() {
    let sandbox = Sandbox::new();
    sandbox.sql(&format!(
        "create ydbview v ({COLUMNS}); create table plain ({COLUMNS}); create table indexed ({COLUMNS}) with (search_index = enabled)"
    ));
    sandbox.run("for t in v plain indexed; do weir tools generate -p $t --rows 30000; done; weir tools compact");
    sandbox.run("weir export file tsv -p plain -o rows.tsv");
    let fragment = sandbox.run("sed -n 20000p rows.tsv | cut -c4-10");
    for needle in [fragment.trim(), "快递", "заказ", "_h", "ч", ".25", "no such text"] {
        let expected = sandbox.run(&format!("grep -cF '{needle}' rows.tsv || true"));
        for table in ["v", "plain", "indexed"] {
            assert_eq!(
                sandbox.run(&format!("weir search '{needle}' {table} | cut -f2 | uniq | wc -l")).trim(),
                expected.trim()
            );
        }
        let like = format!(
            "select count(*) from ydb_physical_table where ydbview_like like '%{}%' escape '!'",
            needle.replace('_', "!_")
        );
        assert_eq!(sandbox.sql(&like), expected.trim(), "{needle}");
    }
}

fn holds(path: &Path, text: &[u8]) -> bool {
    match std::fs::read_dir(path) {
        Ok(entries) => entries.into_iter().any(|entry| holds(&entry.unwrap().path(), text)),
        Err(_) => std::fs::read(path).is_ok_and(|bytes| bytes.windows(text.len()).any(|window| window == text)),
    }
}

#[test]
fn after_compaction_no_file_holds_a_deleted_row() {
    // Random enough that compression leaves them as they are.
    let (flushed, logged) = ("Zq7xK2vP9wLm4RtY", "Hn3cB8dF5gJs6UaE");
    let sandbox = Sandbox::new();
    sandbox.sql("create ydbview v (text Utf8); create table t (key Utf8, text Utf8, primary key (key), index by_text global on (text))");
    let insert = |text: &str| {
        sandbox.sql(&format!("insert into v values ('{text}'), ('kept'); insert into t values ('{text}', '{text}')"))
    };
    insert(flushed);
    sandbox.run("weir tools compact");
    insert(logged);
    for text in [flushed, logged] {
        assert!(holds(&sandbox.data, text.as_bytes()));
        sandbox.sql(&format!(
            "delete from ydb_physical_table where ydbview_like like '%{text}%'; delete from t where key = '{text}'"
        ));
    }
    sandbox.run("weir tools compact");
    assert!(!holds(&sandbox.data, flushed.as_bytes()) && !holds(&sandbox.data, logged.as_bytes()));
    assert_eq!(sandbox.sql("select * from v"), "\"kept\"\n\"kept\"");
}

#[test]
fn a_test_that_a_join_passes_between_ydbview_like_and_a_copy_of_it_loses_no_row() {
    let sandbox = Sandbox::new();
    sandbox.sql("create ydbview v (who string); insert into v values ('ann@x.org'), ('bob')");
    sandbox.sql("create table copy as select * from ydb_physical_table");
    let joined = "select count(*) from copy as c join ydb_physical_table as p on c.ydbview_like = p.ydbview_like";
    assert_eq!(sandbox.sql(&format!("{joined} where c.ydbview_like like '%who%'")), "2");
    assert_eq!(sandbox.sql(&format!("{joined} where p.ydbview_like like '%ann@x%'")), "1");
}

#[test]
fn a_search_with_no_value_for_an_argument_fails() {
    let sandbox = Sandbox::new();
    for source in ["search(Unwrap(Nothing(String?)))", "`.sys/search`"] {
        assert_says(&failed(sandbox.try_sql("csv", &format!("select * from {source}"))), "argument of SEARCH");
    }
    assert_eq!(sandbox.sql("select * from search('x') where false; select count(*) from search('x') where null"), "0");
}

#[test]
fn the_numbers_of_a_view_table_are_compared_with_quoted_ones_as_numbers() {
    let sandbox = Sandbox::new();
    sandbox.sql("create ydbview v (n tint, x tfloat); insert into v values (5, 0.1f), (40, 2.5f)");
    for source in ["v", "ydb_physical_table", "(select n, x from v)"] {
        let tests = ["n >= '5'", "'10' < n", "n in ('40', '7')", "n between '4.5' and '9000000000'", "x = '0.1'"];
        let counts = tests.map(|test| format!("select count(*) from {source} where {test};")).concat();
        assert_eq!(sandbox.sql(&counts), "2\n1\n1\n2\n1", "{source}");
    }
    assert_says(&failed(sandbox.try_sql("csv", "select * from v where n = 'five'")), "not a valid Int32");
    assert_says(&failed(sandbox.try_sql("csv", "select 5 = '5'")), "cannot compare");
}

#[test]
fn sample_rows_can_be_added_until_a_key_of_small_columns_is_used_up() {
    let sandbox = Sandbox::new();
    sandbox.sql("create table t (a Uint8, b Bool, primary key (a, b))");
    sandbox.run("weir tools generate -p t --rows 200 && weir tools generate -p t --rows 310");
    assert_eq!(sandbox.sql("select count(*) from t"), "510");
}

#[test]
fn hits_in_many_views_keep_their_own_paths_and_columns() {
    let sandbox = Sandbox::new();
    let (mut script, mut expected) = (String::new(), String::new());
    for view in 10..50 {
        let (column, row) = if view % 3 == 0 { ("a", "'heron', 'x'") } else { ("b", "'x', 'heron'") };
        script += &format!("create ydbview v{view} (a Utf8, b Utf8); insert into v{view} values ({row}), ('y', 'z');");
        expected += &format!("v{view}\t{column}\theron\n");
    }
    sandbox.sql(&script);
    for step in ["true", "weir tools compact"] {
        assert_eq!(sandbox.run(&format!("{step}; weir search heron | cut -f1,3,4")), expected);
    }
    let in_a = "select count(*), min(ydbview_name) from ydb_physical_table where ydbview_like like '@@a@her%'";
    assert_eq!(sandbox.sql(in_a), "13,\"v12\"");
}
