//! Searches of `ydbview_like`, and the arguments of SEARCH.

use crate::database::Database;
use arrow::array::{ArrayRef, BinaryViewArray, RecordBatch, StringViewArray, UInt64Array};
use itertools::Itertools;
use std::sync::Arc;
use weir_lower::{Bindings, Direct, Test};
use weir_types::view_table::push_combined;
use weir_types::{Column, YqlType, arrow_schema};
use weir_yql::{Dialect, Statement, TableKind, TableSchema};

fn database() -> Database {
    let rows: [&[(&str, &str)]; 3] =
        [&[("who", "ann"), ("town", "Oslo")], &[("town", "x @@who@ann")], &[("who", "a@b")]];
    let combined = rows.map(|values| {
        let mut text = Vec::new();
        values.iter().for_each(|(name, value)| push_combined(&mut text, 0, name, value.as_bytes()));
        text
    });
    let columns = |all: &[(&str, YqlType)]| all.iter().map(|(name, ty)| Column::new(*name, ty.clone())).collect_vec();
    use YqlType::{Bool, String, Utf8};
    let physical = columns(&[("ydbview_name", Utf8), ("ydbview_like", String), ("ydbpartition", Utf8)]);
    let schema = TableSchema { kind: TableKind::Physical, ..TableSchema::new(physical, Vec::new()) };
    let names: ArrayRef = Arc::new(StringViewArray::from(vec!["a", "b", "c"]));
    let arrays = vec![
        names.clone(),
        Arc::new(BinaryViewArray::from_iter_values(combined)),
        names,
        Arc::new(UInt64Array::from(vec![0, 1, 2])),
    ];
    let (mut database, rows) =
        (Database::default(), RecordBatch::try_new(arrow_schema(&schema.columns), arrays).unwrap());
    database.add("p", schema, rows);
    #[rustfmt::skip]
    let search = columns(&[
        ("path", Utf8), ("key", Utf8), ("column", Utf8), ("value", String), ("_text", String), ("_path", Utf8), ("_ignore_case", Bool), ("_field", Utf8),
    ]);
    database.add(".sys/search", TableSchema::system(search.clone()), RecordBatch::new_empty(arrow_schema(&search)));
    database
}

fn scan_tests(query: &str, parameters: Vec<ArrayRef>) -> Vec<(usize, Test)> {
    let script = weir_yql::compile(query, &database(), Dialect::Query).unwrap();
    let Statement::Select { relation, .. } = &script.statements[0] else { panic!() };
    Direct::new(relation, &Bindings::new(parameters)).unwrap().unwrap().scan().unwrap().tests.clone()
}

#[test]
fn a_pattern_matches_within_one_value() {
    let sources = [
        "p",
        "(SELECT ydbview_name, t AS ydbview_like FROM (SELECT * FROM p) GROUP BY ydbview_name, ydbview_like AS t)",
    ];
    for (test, expected) in [
        ("LIKE '%ann%'", "ab"),
        ("LIKE 'ann'", "a"),
        ("LIKE '%ann%Oslo%'", ""),
        ("LIKE '%town%'", ""),
        ("LIKE '@@who@ann'", "a"),
        ("LIKE '@@who@a@b'", "c"),
        ("LIKE '@@town@%'", "ab"),
        ("ILIKE '@@town@os_o'", "a"),
        ("NOT LIKE '@@who@a%' OR ydbview_like LIKE 'Oslo'", "ab"),
    ] {
        for source in sources {
            let query = format!("SELECT ydbview_name FROM {source} WHERE ydbview_like {test} ORDER BY ydbview_name");
            let rows = database().execute(&query).unwrap().remove(0).1;
            assert_eq!(rows.iter().map(|row| row[0].as_str().unwrap()).join(""), expected, "{query}");
        }
    }
}

#[test]
fn the_scan_learns_the_field_and_the_text() {
    let tests = scan_tests("SELECT * FROM p WHERE ydbview_like LIKE '@@who@%nn' AND ydbpartion = 'a'", Vec::new());
    assert!(matches!(
        &tests[..],
        [(1, Test::Contains { text, ignore_case: false, is_per_value: true, field: Some(field) }), (2, Test::Compare(..))] if text == b"nn" && field == "who"
    ));
}

#[test]
fn each_argument_of_search_reaches_the_scan() {
    let text: ArrayRef = Arc::new(StringViewArray::from(vec!["ann"]));
    let tests =
        scan_tests("DECLARE $t AS Utf8; SELECT * FROM SEARCH($t, true AS IgnoreCase) WHERE key != ''", vec![text]);
    assert_eq!(tests.iter().map(|(position, _)| *position).collect_vec(), [4, 5, 6, 7]);
}
