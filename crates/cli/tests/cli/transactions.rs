//! Several commands on one database at once, and work that is larger than memory.

use crate::sandbox::Sandbox;
use std::thread;

#[test]
fn concurrent_scripts_are_serializable() {
    let sandbox = Sandbox::new();
    sandbox.sql("create table accounts (id Int32, balance Int64, moves Int64, primary key (id))");
    sandbox.sql("insert into accounts (id, balance, moves) values (0, 100, 0), (1, 100, 0), (2, 100, 0)");
    thread::scope(|scope| {
        for client in 0..6 {
            let sandbox = &sandbox;
            scope.spawn(move || {
                for turn in 0..10 {
                    let (from, to) = ((client + turn) % 3, (client + turn + 1) % 3);
                    let total = sandbox.sql(&format!(
                        "update accounts set balance = balance - {client}, moves = moves + 1 where id = {from};
                         update accounts set balance = balance + {client} where id = {to};
                         select sum(balance) from accounts"
                    ));
                    assert_eq!(total, "300");
                }
            });
        }
    });
    assert_eq!(sandbox.sql("select sum(balance), sum(moves) from accounts"), "300,60");
}

#[test]
fn concurrent_imports_into_one_table_all_commit() {
    let sandbox = Sandbox::new();
    sandbox.sql("create table t (id Int64, primary key (id))");
    sandbox.run(
        "for n in 1 2 3; do seq -f %.0f $n 2 200000 | weir import file csv -p t & done; wait -n && wait -n && wait",
    );
    assert_eq!(sandbox.sql("select count(*), sum(id) from t"), "200000,20000100000");
}

#[test]
fn sorts_groups_joins_and_updates_larger_than_memory_spill() {
    let sandbox = Sandbox::new();
    let rows = r#"awk 'BEGIN { for (n = 1; n <= 150000; n++) printf "%d,%0150d\n", n, n * 7919 % 400009 }'"#;
    sandbox.run("weir --memory-limit 64MB sql -s 'create table t (id Int64, text Utf8, primary key (id))'");
    sandbox.run(&format!("{rows} | weir import file csv -p t"));
    let sorted = "weir sql --format csv -s 'select text from t order by text'";
    assert_eq!(
        sandbox.run(&format!("{sorted} > sorted && LC_ALL=C sort -cu sorted && wc -l < sorted")).trim(),
        "150000"
    );
    assert_eq!(sandbox.sql("select count(*), max(n) from (select count(*) as n from t group by text)"), "150000,1");
    assert_eq!(sandbox.sql("select count(*) from t as a join t as b on a.text = b.text"), "150000");
    sandbox.sql("update t set text = text || '!'u where id > 10");
    assert_eq!(sandbox.sql("select count(*) from t where text like '%!'"), "149990");
}
