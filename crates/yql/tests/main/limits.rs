//! Text that is huge, deep or arbitrary gets an answer, never a crash.

use crate::compile;
use itertools::Itertools;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

fn refused(text: String, reason: &str) {
    let error = compile(&text).err().unwrap_or_else(|| panic!("{text:.60} was accepted"));
    assert!(error.message.contains(reason) && error.message.len() < 600, "{text:.60}: {error:.600}");
}

fn chain(first: &str, step: &str, count: usize, last: &str) -> String {
    let steps = (0..count).map(|n| format!("$v{} = {};", n + 1, step.replace("$v", &format!("$v{n}")))).join("");
    format!("$v0 = {first}; {steps} {}", last.replace("$v", &format!("$v{count}")))
}

#[test]
fn deep_nesting_is_refused() {
    for (open, close) in [
        ("(", ")"),
        ("- ", ""),
        ("[", "]"),
        ("Abs(", ")"),
        ("(SELECT ", ")"),
        ("", " + 1"),
        ("", "[0]"),
        ("($x) -> (", ")"),
    ] {
        refused(format!("SELECT {}id{} FROM items", open.repeat(5000), close.repeat(5000)), "levels deep");
    }
    refused(format!("DECLARE $p AS {}Int32{}", "List<".repeat(5000), ">".repeat(5000)), "levels");
    refused(format!("DECLARE $p AS Int32{}", "?".repeat(5000)), "levels");
    refused(format!("SELECT JSON_VALUE(doc, '{}$') FROM items", "(".repeat(5000)), "parts");
    refused(format!("SELECT 1 FROM items{}", (0..3000).map(|n| format!(", items AS t{n}")).join("")), "steps");
}

#[test]
fn names_that_expand_without_end_are_refused() {
    refused(chain("1", "$v + 1", 3000, "SELECT $v"), "levels deep");
    refused(chain("1", "($v, $v)", 60, "SELECT $v"), "parts");
    refused(
        chain("SELECT id FROM items", "SELECT * FROM $v UNION ALL SELECT * FROM $v", 60, "SELECT * FROM $v"),
        "steps",
    );
    refused(chain("($x) -> ($x)", "($x) -> ($v($v($x)))", 60, "SELECT $v(id) FROM items"), "expressions");
    refused("$f = ($g) -> ($g($g)); SELECT $f($f)".into(), "too deeply");
    let doubled = (0..60).map(|n| format!("$v{} = $v{n} AND $v{n};", n + 1)).join("");
    refused(
        format!("$f = ($v0) -> {{ {doubled} RETURN $v60 }}; SELECT $f(Unwrap(price) > 0) FROM items"),
        "operations",
    );
}

#[test]
fn many_rows_compile() {
    let rows = (0..100_000).map(|n| format!("({n}, 'row', 0.5)")).join(",");
    assert_eq!(compile(&format!("UPSERT INTO items (id, name, price) VALUES {rows}")).unwrap().statements.len(), 1);
}

const SCRIPTS: [&str; 2] = [include_str!("../scripts/errors"), include_str!("../scripts/statements")];

fn pieces(query: &str) -> Vec<&str> {
    query.split_inclusive([' ', '(', ')', ',', '.']).collect()
}

proptest! {
    #![proptest_config(Config { cases: 3000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn arbitrary_text_never_panics(text in "(SELECT )?[ -~é\n`'\"\\\\@$.]{0,24}") {
        prop_assert!(compile(&text).err().is_none_or(|error| error.position.is_some()));
    }

    #[test]
    fn spliced_queries_never_panic(picks in any::<[prop::sample::Index; 4]>(), removed in 0..3usize, added in 0..4usize) {
        let queries = SCRIPTS.iter().flat_map(|script| script.lines()).filter_map(|line| line.strip_prefix("> ")).collect_vec();
        let (mut query, other) = (pieces(queries[picks[0].index(queries.len())]), pieces(queries[picks[1].index(queries.len())]));
        let at = picks[2].index(query.len());
        query.splice(at..query.len().min(at + removed), other.iter().copied().skip(picks[3].index(other.len())).take(added));
        prop_assert!(compile(&query.concat()).err().is_none_or(|error| error.position.is_some()));
    }
}
