//! Transfers' lambdas over batches of messages.

use crate::database::{Database, to_rows};
use arrow::array::{ArrayRef, BinaryViewArray, RecordBatch, UInt64Array, new_null_array};
use itertools::Itertools;
use serde_json::{Value, json};
use std::sync::Arc;
use weir_lower::Transform;
use weir_types::topic::MessageField;
use weir_types::{Column, Result, YqlType, arrow_schema};
use weir_yql::TableSchema;

fn target() -> TableSchema {
    let columns = vec![
        Column::new("id", YqlType::Uint64),
        Column::new("word", YqlType::Utf8.nullable()),
        Column::new("small", YqlType::Uint8.nullable()),
        Column::new("seen", YqlType::Timestamp.nullable()),
    ];
    TableSchema { defaulted: ["seen".into()].into(), ..TableSchema::new(columns, vec![0]) }
}

fn messages(fields: &[MessageField], bodies: &[&[u8]]) -> RecordBatch {
    let column = |field: &MessageField| -> ArrayRef {
        match field {
            MessageField::Data => Arc::new(BinaryViewArray::from_iter_values(bodies)),
            MessageField::Offset => Arc::new(UInt64Array::from_iter_values((10..).take(bodies.len()))),
            other => new_null_array(&other.column().ty.arrow_type(), bodies.len()),
        }
    };
    let schema = arrow_schema(&fields.iter().map(|field| field.column()).collect_vec());
    RecordBatch::try_new(schema, fields.iter().map(column).collect()).unwrap()
}

/// The rows, and the message of each.
fn run(lambda: &str, bodies: &[&[u8]]) -> Result<Value> {
    let transform = Transform::compile(lambda, &target())?;
    let result = transform.apply(&messages(transform.fields(), bodies))?;
    let columns = transform.columns().iter().map(|position| target().columns[*position].clone()).collect_vec();
    Ok(json!([to_rows(&result.rows, &columns), result.messages.values().to_vec()]))
}

const WORDS: &str = r#"$row = ($m, $e) -> (<|id: $m._offset * 10 + $e.0, word: $e.1, small: 7, spare: 1|>);
    ($m) -> (ListMap(ListEnumerate(String::SplitToList($m._data, " ", true AS SkipEmpty)), ($e) -> ($row($m, $e))))"#;

#[test]
fn a_message_gives_any_number_of_rows() {
    let rows = run(WORDS, &[b"a b", b"", b"c"]).unwrap();
    assert_eq!(rows, json!([[[100, "a", 7], [101, "b", 7], [120, "c", 7]], [0, 0, 2]]));
    let rows = run("($m) -> (IF($m._data != 'skip', [<|id: $m._offset|>]))", &[b"skip", b"x"]).unwrap();
    assert_eq!(rows, json!([[[11, null, null]], [1]]));
    assert_eq!(run(WORDS, &[]).unwrap(), json!([[], []]));
}

#[test]
fn only_the_fields_in_use_are_asked_for() {
    assert_eq!(Transform::compile(WORDS, &target()).unwrap().fields(), [MessageField::Offset, MessageField::Data]);
}

#[test]
fn one_bad_message_fails_its_batch() {
    let error = run("($m) -> ([<|id: CAST($m._data AS Uint64)|>])", &[b"1", b"x"]).unwrap_err();
    assert_eq!(error.message, "the lambda gave NULL for column `id`, which is NOT NULL");
    assert!(run(WORDS, &[b"a", b"\xff"]).unwrap_err().message.contains("is not a valid Utf8"));
}

#[test]
fn the_clock_is_read_for_each_batch() {
    let lambda = "$now = CurrentUtcTimestamp(); ($m) -> ([<|id: $m._offset, seen: $now|>])";
    let transform = Transform::compile(lambda, &target()).unwrap();
    let seen = || transform.apply(&messages(transform.fields(), &[b""])).unwrap().rows.column(3).clone();
    let first = seen();
    std::thread::sleep(std::time::Duration::from_millis(1));
    assert_ne!(&first, &seen());
}

#[test]
fn rows_may_name_their_table() {
    let transform = Transform::compile("($m) -> ([<|id: 1, __ydb_table: $m._data|>])", &target()).unwrap();
    let tables = transform.apply(&messages(transform.fields(), &[b"a/b"])).unwrap().tables;
    assert_eq!(tables.unwrap().value(0), b"a/b");
}

#[test]
fn a_query_can_try_a_lambda_on_a_topic() {
    let mut database = Database::default();
    database.add("feed", TableSchema::topic(), messages(&MessageField::ALL, &[b"a", b"b"]));
    let script = "$f = ($m) -> ([<|body: $m._data|>]); SELECT $f(TableRow()) FROM feed WHERE _offset = 11";
    assert_eq!(database.execute(script).unwrap()[0].1, [[json!([{"body": "b"}])]]);
}
