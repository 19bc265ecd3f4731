//! The quick paths of kernels, against the general ones or another library, on seeded text.

use crate::database::{Database, Rows, to_json};
use arrow::array::{ArrayRef, BinaryViewArray, RecordBatch};
use itertools::Itertools;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};
use std::sync::Arc;
use weir_types::{Column, YqlType, arrow_schema, text};
use weir_yql::TableSchema;

/// Texts of up to `most` of the pieces each.
fn texts(count: usize, most: usize, pieces: &[&str]) -> Vec<String> {
    let mut random = StdRng::seed_from_u64(7);
    (0..count)
        .map(|_| (0..random.random_range(0..=most)).map(|_| *pieces.choose(&mut random).unwrap()).collect())
        .collect()
}

/// The values of a select list over the column `s`.
fn select(list: &str, texts: &[String]) -> Rows {
    let columns = vec![Column::new("s", YqlType::String)];
    let rows = RecordBatch::try_new(
        arrow_schema(&columns),
        vec![Arc::new(BinaryViewArray::from_iter_values(texts)) as ArrayRef],
    );
    let mut database = Database::default();
    database.add("t", TableSchema::system(columns), rows.unwrap());
    database.execute(&format!("SELECT {list} FROM t")).unwrap().remove(0).1
}

/// Each row has pairs of values that must be equal.
fn assert_pairs(list: &str, texts: &[String]) {
    for (row, text) in select(list, texts).iter().zip(texts) {
        assert!(row.iter().tuples().all(|(a, b)| a == b), "{text}: {row:?}");
    }
}

#[test]
fn strings_are_cut_and_changed_as_by_the_standard_library() {
    for pieces in [&["a", "B", " ", ",", ", ", "some more bytes"][..], &["a", " ", ", ", "é", "ß"]] {
        let texts = texts(300, 20, pieces);
        let list = "String::SplitToList(s, ' '), String::SplitToList(s, ', ', true AS SkipEmpty), String::SplitToList(s, ' ,', false), \
            REPLACE(s, ' ', '--'), REPLACE(s, ', ', ''), UPPER(s), String::AsciiToLower(TRIM(s)), s || '.' || s";
        for (row, s) in select(list, &texts).into_iter().zip(&texts) {
            let expected = json!([
                s.split(' ').collect_vec(),
                s.split(", ").filter(|part| !part.is_empty()).collect_vec(),
                s.split([' ', ',']).collect_vec(),
                s.replace(' ', "--"),
                s.replace(", ", ""),
                s.to_uppercase(),
                s.trim().to_ascii_lowercase(),
                format!("{s}.{s}"),
            ]);
            assert_eq!(Value::from(row), expected);
        }
    }
}

#[test]
fn casts_from_text_follow_the_rules() {
    let numbers = texts(400, 5, &["0", "7", "255", "1234567", "99999999", "-", "+", ".", ":", "/", "\u{fa}"]);
    let ends = texts(400, 3, &["T23:59:59", " 24:00:00", "T00:00:00", "Z", ".5", ".1234567", "+01"]);
    let days = ["2024-02-29", "2023-02-29", "1969-12-31", "2105-12-31", "0000-01-01", "2024-1a-01", "9999-12-31"];
    let texts =
        numbers.into_iter().chain(days.iter().cycle().zip(ends).map(|(day, end)| format!("{day}{end}"))).collect_vec();
    use YqlType::*;
    for ty in [Uint8, Int32, Int64, Uint64, Double, Date, Datetime, Timestamp, Timestamp64] {
        let expected = text::parse_array(&ty, texts.iter().map(|text| Some(text.as_bytes()))).unwrap();
        for (index, row) in select(&format!("CAST(s AS {ty})"), &texts).iter().enumerate() {
            assert_eq!(row[0], to_json(&expected, index, &ty), "{} as {ty}", texts[index]);
        }
    }
}

#[test]
fn a_template_writes_and_reads_times_as_the_rules_do() {
    let seconds = texts(300, 10, &["1", "4", "9"]);
    let close = (0..300).map(|step| (1_709_000_000 + step * 9973).to_string()).collect_vec();
    for format in ["%d.%m.%Y %H:%M", "%d/%b/%Y:%H:%M:%S", "%H%M"] {
        // A format that is computed for each row has no template.
        let (time, computed) = ("CAST(CAST(s AS Uint32) AS Datetime)", format!("SUBSTRING(s, 0, 0) || '{format}'"));
        let text = format!("REPLACE(DateTime::Format('{format}')({time}), '17', '71')");
        let list = format!(
            "DateTime::Format('{format}')({time}), DateTime::Format({computed})({time}), \
            DateTime::Parse('{format}')({text}), DateTime::MakeTimestamp(DateTime::Parse({computed})({text})), \
            DateTime::GetDayOfYear({time}), DateTime::GetDayOfYear(AddTimezone({time}, 'UTC'))"
        );
        [&seconds, &close].into_iter().for_each(|texts| assert_pairs(&list, texts));
    }
}

#[test]
fn indexed_json_gives_what_a_search_does() {
    #[rustfmt::skip]
    let members = [
        r#""a":1,"#, r#""a":1,"#, r#""a": -2.5 ,"#, r#""b":"x","#, r#""b":"x","#, r#""b":"a longer \"é\" text","#, r#""\u0061":true,"#,
        r#""c":{"a":[3]},"#, r#""c":[{"a":4}],"#, r#" "a key of more than sixteen bytes" : null,"#, r#""a":01,"#, "}",
    ];
    let objects = texts(600, 4, &members).into_iter().map(|inside| format!("{{{}}}", inside.trim_end_matches(',')));
    let texts = objects.chain(["[{\"a\":5}]", "12", "34", "", " {} ", "{\"a\":1", "}"].map(String::from)).collect_vec();
    // A path with a filter is never followed by the index.
    let value = |path, clauses| {
        ["", " ? (1 == 1)"].map(|filter| format!("JSON_VALUE(CAST(s AS Json), '{path}{filter}' {clauses})"))
    };
    let pairs = [
        value("$.a", "RETURNING Int32 DEFAULT 8 ON EMPTY DEFAULT 9 ON ERROR"),
        value("$.a", "RETURNING Double"),
        value("strict $.a", "RETURNING Bool DEFAULT false ON ERROR"),
        value("$.b", ""),
        value("$.c.a[0]", ""),
        [
            String::from("Yson::LookupString(CAST(s AS Json), 'b', Yson::Options(false AS Strict))"),
            "JSON_VALUE(CAST(s AS Json), 'strict $.b')".into(),
        ],
    ];
    assert_pairs(&pairs.as_flattened().join(", "), &texts);
    for (row, text) in select("CAST(s AS Json) IS NOT NULL", &texts).iter().zip(&texts) {
        assert_eq!(row[0], text::is_json(text.as_bytes()), "{text}");
    }
}

#[test]
fn groups_are_those_of_the_general_engine() {
    let texts = texts(300, 14, &["a", "a", "b", "ab", " ", "1", "[", "\n"]);
    #[rustfmt::skip]
    let patterns = [
        r"^(\S+) .*?\[(\S*)", r"(a|ab)(b?)(\d{1,2})?$", r"(a*?)(a+)b", r"(?i)(A.*)(B.*)1", r"(?:(a)|b)( |$)", r"(a*)(a*)(a*)(a*)1", "()",
    ];
    for pattern in patterns {
        let regex = weir_yql::compile_pattern(pattern.as_bytes(), weir_yql::Pattern::Search, true).unwrap();
        for (row, text) in select(&format!("Re2::Capture(@@{pattern}@@)(s)"), &texts).iter().zip(&texts) {
            let groups = regex.captures(text.as_bytes());
            let group = |index| groups.as_ref().and_then(|groups| Some(&text[groups.get(index)?.range()]));
            assert_eq!(
                row[0],
                (0..regex.captures_len()).map(|index| (format!("_{index}"), group(index))).collect::<Value>(),
                "{pattern}"
            );
        }
    }
}

#[test]
fn a_repeated_value_is_right_in_branches_and_lambdas() {
    let list = "LEN(s || s), LEN(s) * 2, IF(LEN(s) % 2 = 0, LEN(s || s), 0), LEN(s) * 2 * (1 - LEN(s) % 2), \
        ListSum(ListMap(ListFromRange(0u, LEN(s)), ($n) -> (LEN(s || s) + $n - $n))) ?? 0, LEN(s) * LEN(s) * 2, \
        ListFold([1u, 2u], 0u, ($n, $sum) -> ($sum + $n * LEN(s) + $n * LEN(s))), LEN(s) * 6";
    assert_pairs(list, &texts(50, 5, &["a"]));
    let twice = "(($x) -> { $r = RandomNumber($x); RETURN $r + 1 - ($r + 1) + ($r + 1) - $r })(s)";
    let list = format!("(($one) -> (Unwrap($one) + Unwrap($one)))(Ensure(Just({twice}), true)), 2");
    assert_pairs(&list, &texts(5, 5, &["a"]));
}
