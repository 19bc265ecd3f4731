//! What a scan is told about the rows that a query wants.

use crate::database::{Database, to_json};
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{LogicalPlan, utils::split_conjunction};
use itertools::Itertools;
use std::sync::Arc;
use weir_lower::{Bindings, Direct, Test, column_tests, session_state};
use weir_yql::{Catalog, Dialect, Statement};

/// The tests that reach the scan, which must be the same on both paths.
fn tests(filter: &str) -> String {
    let mut database = Database::default();
    database
        .execute("CREATE TABLE t (k Uint64, small Int8, day Date, f Float, name Utf8, ok Bool, PRIMARY KEY (k))")
        .unwrap();
    let schema = database.table("t").unwrap();
    let show = |name: &str, test: &Test| {
        let ty = &schema.columns.iter().find(|column| column.name == name).unwrap().ty;
        match test {
            Test::Compare(comparison, value) => format!("{name} {comparison:?} {}", to_json(value, 0, ty)),
            Test::In(items) => {
                format!("{name} In {}", (0..items.len()).map(|row| to_json(items, row, ty)).take(4).join(","))
            }
            Test::Contains { text, ignore_case, .. } => format!("{name} holds {} {ignore_case}", text.escape_ascii()),
            other => format!("{name} {other:?}"),
        }
    };
    let script = weir_yql::compile(&format!("SELECT k FROM t WHERE {filter}"), &database, Dialect::Query).unwrap();
    let (Statement::Select { relation, .. }, bindings) = (&script.statements[0], Bindings::new(vec![])) else {
        panic!()
    };
    let direct = Direct::new(relation, &bindings).unwrap().unwrap();
    let direct =
        direct.scan().unwrap().tests.iter().map(|(index, test)| show(&schema.columns[*index].name, test)).collect_vec();

    let mut planned = Vec::new();
    let plan = session_state(Arc::default(), 1).optimize(&database.plan(relation, &bindings).unwrap()).unwrap();
    let visit = |plan: &LogicalPlan| {
        if let LogicalPlan::Filter(filter) = plan {
            let tests = split_conjunction(&filter.predicate).into_iter().flat_map(column_tests);
            planned.extend(tests.filter(|(name, _)| !name.starts_with('#')).map(|(name, test)| show(name, &test)));
        }
        Ok(TreeNodeRecursion::Continue)
    };
    plan.apply(visit).unwrap();
    assert!(direct.iter().sorted().eq(planned.iter().sorted()), "{direct:?} {planned:?}");
    direct.join("; ")
}

#[test]
fn constants_take_the_type_of_the_column() {
    assert_eq!(tests("k = 1 + 1 AND 5 > small"), "k Eq 2; small Lt 5");
    assert_eq!(tests("small < 2.5 AND small >= -2.5"), "small Le 2; small Ge -2");
    assert_eq!(tests("k = -1"), "k Lt 0");
    assert_eq!(
        tests("day >= Timestamp('2024-03-01T10:00:00Z') AND day < '2024-04-01'"),
        r#"day Gt "2024-03-01"; day Lt "2024-04-01""#
    );
    assert_eq!(tests("f > 0.5 AND name = 'a' || 'b'"), r#"f Gt 0.5; name Eq "ab""#);
}

#[test]
fn lists_nulls_and_flags_reach_the_scan() {
    assert_eq!(
        tests("k IN [1, -2, 3] AND name IS NULL AND day IS NOT NULL AND NOT ok"),
        "k In 1,3; name IsNull; day IsNotNull; ok Eq false"
    );
    assert_eq!(tests("k IN ListFromRange(0, 1000)"), "k In 0,1,2,3");
    assert_eq!(tests("(k, small) = (7, 8) AND Unwrap(f) > 1"), "k Eq 7; small Eq 8");
    assert_eq!(tests("(k, small) > (7, 8)"), "k Ge 7");
    assert_eq!(tests("k = 3 OR 1 = k"), "k In 3,1");
    assert_eq!(tests("name LIKE 'ab%c'"), r#"name Ge "ab"; name Lt "ac"; name holds ab false"#);
    assert_eq!(
        tests("name ILIKE '%a_b#%c%' ESCAPE '#' AND String::Contains(name, 'x%')"),
        "name holds b%c true; name holds x% false"
    );
    assert_eq!(tests("name NOT LIKE '%a%' AND name LIKE '%_' AND ((name LIKE '%a%') ?? true)"), "");
    assert_eq!(tests("StartsWith(name, 'ÿ')"), r#"name Ge "ÿ""#);
    assert_eq!(tests("k IN (SELECT id FROM AS_TABLE([<|id: 4|>, <|id: 2|>]))"), "k In 4,2");
    assert_eq!(tests("(k, name) IN ((1, 'a'), (2, 'a'))"), r#"k In 1,2; name In "a""#);
    assert_eq!(tests("(k, small) IN (SELECT (a, b) FROM AS_TABLE([<|a: 1, b: 2|>]))"), "k In 1; small In 2");
}
