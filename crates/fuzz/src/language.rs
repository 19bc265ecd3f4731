//! YQL, and the patterns and formats that its functions read.

use crate::{accepted, check_array};
use std::sync::Arc;
use weir_lower::{Bindings, Direct};
use weir_types::{Column, YqlType};
use weir_yql::{Catalog, Dialect, Statement, TableSchema, editing, shell};

/// `$p` is a pattern, and `$t` each of a list of texts.
const CALLS: [&str; 16] = [
    "AsTuple($t LIKE $p, $t ILIKE $p ESCAPE '!')",
    "AsTuple(Re2::Match($p)($t), Re2::Grep($p)($t), Re2::Count($p)($t))",
    "Re2::Capture($p)($t)",
    r"Re2::Replace($p)($t, '<\\0>')",
    "Re2::FindAndConsume($p)($t)",
    "DateTime::MakeTimestamp(DateTime::Parse($p)($t))",
    "DateTime::Format($p)(CAST($t AS Timestamp))",
    "AsList(DateTime::ParseIso8601($t), DateTime::ParseRfc822($t), DateTime::ParseHttp($t))",
    "JSON_VALUE(CAST($t AS Json), $p)",
    "JSON_QUERY(CAST($t AS Json), $p WITH UNCONDITIONAL ARRAY WRAPPER)",
    "Yson::SerializeJson(Yson::YPath(Yson::ParseJson($t, Yson::Options(false AS Strict)), $p))",
    "AsTuple(Yson::LookupString(CAST($t AS Json), $p), CAST($t AS JsonDocument))",
    "AsTuple(Url::Parse($t), Url::GetCGIParam($t, $p), Url::GetDomain($t, 2), Url::Decode($t), Url::GetTail($t))",
    "AsTuple(CAST($t AS Decimal(35, 9)), CAST($t AS Double), CAST($t AS Int64), CAST($t AS Uint8), CAST($t AS Uuid))",
    "AsTuple(CAST($t AS Date), CAST($t AS Timestamp64), CAST($t AS Interval), CAST($t AS TzDatetime))",
    "AsTuple(String::SplitToList($t, $p), String::Base64Decode($t), CAST($t AS DyNumber))",
];

/// Every path but those that begin with `new` is a table.
struct Tables;

impl Catalog for Tables {
    fn table(&self, path: &str) -> Option<Arc<TableSchema>> {
        let types = [YqlType::Utf8, YqlType::Double, YqlType::Json, YqlType::Timestamp].map(YqlType::nullable);
        let others = ["name", "price", "doc", "at"].into_iter().zip(types);
        let columns = [("id", YqlType::Uint64)].into_iter().chain(others).map(|(name, ty)| Column::new(name, ty));
        (!path.starts_with("new")).then(|| TableSchema::new(columns.collect(), vec![0]).into())
    }
}

pub fn script(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    for dialect in [Dialect::Query, Dialect::Legacy] {
        accepted(weir_yql::compile(&text, &Tables, dialect));
    }
    assert!(editing::pieces(&text).iter().all(|piece| text.get(piece.range()).is_some()));
    shell::steps(&text, editing::is_complete(&text));
}

/// A byte that chooses the call, a line with the pattern, and a line for each text.
pub fn patterns(bytes: &[u8]) {
    let Some((&choice, lines)) = bytes.split_first() else { return };
    let literal = |line: &[u8]| format!("\"{}\"", line.escape_ascii());
    let mut literals = lines.split(|&byte| byte == b'\n').map(literal);
    let (pattern, texts) = (literals.next().unwrap_or_default(), literals.collect::<Vec<_>>().join(", "));
    let call = CALLS[usize::from(choice) % CALLS.len()].replace("$p", &pattern);
    let text = format!("SELECT ListMap(AsList(\"\", {texts}), ($t) -> (AsTuple({call}, 0)))");
    for statement in accepted(weir_yql::compile(&text, &Tables, Dialect::Query)).iter().flat_map(|own| &own.statements)
    {
        let Statement::Select { relation, columns } = statement else { continue };
        let direct = accepted(Direct::new(relation, &Bindings::new(Vec::new())));
        if let Some(rows) = direct.and_then(|own| accepted(own.expect("it reads no table").evaluate(None))) {
            check_array(rows.column(0), &columns[0].ty);
        }
    }
}

#[test]
fn each_call_compiles() {
    for (call, pattern) in CALLS.map(|call| (call, if call.contains("JSON_") { "'$'" } else { "'(a)'" })) {
        let text = format!("SELECT ListMap(AsList('a'), ($t) -> ({}))", call.replace("$p", pattern));
        assert_eq!(weir_yql::compile(&text, &Tables, Dialect::Query).err(), None, "{call}");
    }
}
