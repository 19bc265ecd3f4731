//! Large and arbitrary queries.

use crate::Database;
use arrow::array::Int64Array;
use itertools::Itertools;
use serde_json::{Value, json};
use std::sync::Arc;
use weir_types::ErrorKind;

fn single(database: &mut Database, query: &str) -> Value {
    database.execute(query).unwrap().remove(0).1.remove(0).remove(0)
}

fn numbers() -> Database {
    let mut database = Database::default();
    database.execute("CREATE TABLE t (n Int64); INSERT INTO t SELECT n FROM AS_TABLE(ListMap(ListFromRange(0, 100), ($n) -> (<|n: $n|>)))").unwrap();
    database
}

#[test]
fn long_chains_and_lists_run() {
    let mut database = numbers();
    let count =
        |database: &mut Database, filter: String| single(database, &format!("SELECT COUNT(*) FROM t WHERE {filter}"));
    assert_eq!(count(&mut database, (90..5000).map(|n| format!("n = {n}")).join(" OR ")), json!(10));
    assert_eq!(count(&mut database, (90..5000).map(|n| format!("n != {n}")).join(" AND ")), json!(90));
    assert_eq!(count(&mut database, format!("n IN ({})", (95..20_000).join(","))), json!(5));
    assert_eq!(count(&mut database, format!("n{} = 900", " + 1".repeat(900))), json!(1));
}

#[test]
fn doubling_takes_linear_time() {
    let mut database = numbers();
    let names = (0..62).map(|n| format!("$v{} = $v{n} + $v{n};", n + 1)).join("");
    assert_eq!(single(&mut database, &format!("$v0 = 1l; {names} SELECT $v62")), json!(1i64 << 62));
    assert_eq!(
        single(&mut database, &format!("$f = ($v0) -> {{ {names} RETURN $v62 }}; SELECT $f(n) FROM t WHERE n = 1")),
        json!(1i64 << 62)
    );
    let nested = (0..60).fold("t".to_owned(), |inner, _| format!("(SELECT n + n AS n FROM {inner})"));
    assert_eq!(single(&mut database, &format!("SELECT n FROM {nested} WHERE n = 1l << 60 LIMIT 1")), json!(1i64 << 60));
}

#[test]
fn parameters_are_constants() {
    let mut database = numbers();
    database.parameters = vec![Arc::new(Int64Array::from(vec![97]))];
    assert_eq!(single(&mut database, "DECLARE $least AS Int64; SELECT SUM(n) FROM t WHERE n > $least"), json!(197));
}

/// Calls every function of the manual, and every operator, on assorted values.
#[test]
fn no_call_panics_or_fails_internally() {
    #[rustfmt::skip]
    const VALUES: [&str; 26] = [
        "NULL", "0", "-3", "2", "18446744073709551615ul", "2.5", "Double('nan')", "true", "''", "'a,b'", "'é'u", "Nothing(String?)",
        "Just(Just(1))", "Decimal('1.5', 5, 2)", "Date('1970-01-01')", "TzDatetime('2024-03-31T02:30:00,Europe/Oslo')",
        "Interval('-PT1S')", "[]", "[1, NULL]", "Just(['a'])", "[('a', 1)]", "{'a': 1}", "(1, 'a')", "<|a: 1|>", "'{\"a\":[1]}'j",
        "($x) -> ($x)",
    ];
    let functions = weir_yql::functions()
        .filter(|own| own.group != "Export")
        .unique_by(|own| (own.signature, own.summary))
        .map(|own| own.name);
    let calls = functions.flat_map(|name| {
        ["(#1)", "(#1, #2)", "(#1, #2, #3)", "(#2)(#1)"].map(|args| (name.to_owned(), args.to_owned()))
    });
    let operators = ["+", "-", "*", "/", "%", "<<", "||", "??", "=", "<", "IN", "IS DISTINCT FROM", "AND"];
    let operators = operators.map(|operator| (String::new(), format!("(#1) {operator} #2")));
    let (mut state, bindings) = (7u64, weir_lower::Bindings::new(vec![]));
    let mut pick = || {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        VALUES[(state >> 33) as usize % VALUES.len()]
    };
    for (name, form) in calls.chain(operators.iter().cycle().take(200).cloned()) {
        for _ in 0..25 {
            // Every other value is a column, so that kernels see arrays as well as scalars.
            let (column, first) = (pick(), pick());
            let args = form
                .replace("#1", if first.len() % 2 == 0 { "c" } else { column })
                .replace("#2", first)
                .replace("#3", pick());
            let query = format!("SELECT {name}{args} FROM (VALUES ({column}), ({column})) AS t(c)");
            let outcome =
                weir_yql::compile(&query, &Database::default(), weir_yql::Dialect::Query).and_then(|script| {
                    let weir_yql::Statement::Select { relation, .. } = &script.statements[0] else { panic!("{query}") };
                    let run = || {
                        weir_lower::Direct::new(relation, &bindings)?.map(|direct| direct.evaluate(None)).transpose()
                    };
                    std::panic::catch_unwind(std::panic::AssertUnwindSafe(run)).unwrap_or_else(|_| panic!("{query}"))
                });
            assert!(
                outcome.as_ref().err().is_none_or(|error| error.kind != ErrorKind::Internal),
                "{query}: {outcome:?}"
            );
        }
    }
}

/// DataFusion's operators must take every layout that the checker lets through.
#[test]
fn no_type_fails_internally_in_a_plan() {
    #[rustfmt::skip]
    const VALUES: [&str; 16] = [
        "NULL", "true", "1ut", "0.5f", "'a'", "Decimal('1.5', 5, 2)", "Uuid('0a1b2c3d-1111-4222-8333-444455556666')", "Interval('PT1S')",
        "Datetime('2024-05-06T07:08:09Z')", "TzDate('2024-05-06,Asia/Tokyo')", "Just(Just(1))", "[]", "['a'u]", "(1, [2])", "()", "{'a': 1}",
    ];
    const QUERIES: [&str; 12] = [
        "SELECT c, COUNT(*) FROM $t GROUP BY c ORDER BY c DESC LIMIT 5",
        "SELECT COUNT(c), SOME(c), AGG_LIST(c), MAX_BY(c, k) FROM $t",
        "SELECT COUNT(c), SOME(c), AGG_LIST(c), MAX_BY(c, k) FROM $t GROUP BY k",
        "SELECT MIN(c), MAX(c), MIN_BY(k, c), COUNT(DISTINCT c) FROM $t",
        "SELECT MIN(c), MAX(c), MIN_BY(k, c), COUNT(DISTINCT c) FROM $t GROUP BY k",
        "SELECT SUM(c), AVG(DISTINCT c), MEDIAN(c) FROM $t GROUP BY k",
        "SELECT LAG(c) OVER w, LAST_VALUE(c) IGNORE NULLS OVER w, AGG_LIST(c) OVER w, COUNT(c) OVER w FROM $t WINDOW w AS (ORDER BY k ROWS 1 PRECEDING)",
        "SELECT RANK() OVER w, COUNT(*) OVER w, MAX(c) OVER (ORDER BY k ROWS 1 PRECEDING) FROM $t WINDOW w AS (PARTITION BY c ORDER BY c)",
        "SELECT a.c, b.k FROM $t AS a FULL JOIN $t AS b ON a.c = b.c",
        "SELECT a.c, b.c FROM $t AS a LEFT JOIN $t AS b ON a.k + 1 = b.k",
        "SELECT c FROM $t WHERE c NOT IN (SELECT c FROM $t WHERE k = 1) UNION SELECT (SELECT c FROM $t) AS c",
        "SELECT d FROM $t FLATTEN BY ([c, c] AS d) WHERE d IS NOT NULL",
    ];
    let (mut database, mut failures) = (numbers(), Vec::new());
    for (value, query) in VALUES.into_iter().cartesian_product(QUERIES) {
        let query = format!("$t = SELECT n AS k, IF(n > 0, {value}) AS c FROM t WHERE n < 3; {query}");
        let run =
            std::panic::AssertUnwindSafe(|| database.execute(&query).err().filter(|error| error.position.is_none()));
        match std::panic::catch_unwind(run) {
            Ok(None) => {}
            outcome => failures.push(format!("{query}: {:.200}", format!("{outcome:?}"))),
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn a_named_random_value_is_drawn_once_for_a_script() {
    let results = Database::default().execute("$id = RandomUuid(1); SELECT $id; SELECT $id").unwrap();
    assert_eq!(results[0].1, results[1].1);
}
