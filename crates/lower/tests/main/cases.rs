//! The shared examples of the language, where they are present and need no real store.

use crate::Database;
use serde_json::Value;
use std::path::PathBuf;
use weir_types::YqlType;

#[test]
fn shared_examples_pass() {
    let shared = std::env::var_os("WEIR_SHARED").map_or("../../../shared".into(), PathBuf::from);
    let Ok(cases) = std::fs::read_to_string(shared.join("reference/yql-cases.jsonl")) else { return };
    let mut failures = Vec::new();
    for case in cases.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()) {
        let text = |field: &str| case[field].as_str().unwrap_or_default();
        if ["dml_", "ddl_"].iter().any(|prefix| text("name").starts_with(prefix)) {
            continue;
        }
        let mut database = Database::default();
        database.execute(text("setup")).unwrap();
        let rows = database.execute(text("query")).map(|mut results| {
            let (columns, rows) = results.remove(0);
            let object = |row: Vec<Value>| {
                columns.iter().zip(row).map(|(column, value)| (&column.name, as_printed(value, &column.ty))).collect()
            };
            rows.into_iter().map(object).collect::<Vec<Value>>()
        });
        if rows.as_ref().ok() != case["rows"].as_array() {
            failures.push(format!("{}: {rows:?}", text("name")));
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

/// JSON output shows an interval as microseconds, and a timestamp with all its digits.
fn as_printed(value: Value, ty: &YqlType) -> Value {
    match (value.as_str(), ty.required()) {
        (Some(text), YqlType::Interval) => (weir_types::text::parse_interval(text.as_bytes()).unwrap() as i64).into(),
        (Some(text), YqlType::Timestamp) if !text.contains('.') => text.replace('Z', ".000000Z").into(),
        _ => value,
    }
}
