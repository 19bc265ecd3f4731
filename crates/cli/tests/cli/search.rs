//! Search on tables large enough to have segments and indexes, and erasure.

use crate::sandbox::Sandbox;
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
