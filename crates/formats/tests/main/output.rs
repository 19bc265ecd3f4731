use crate::harness::{bytes, import, print, table};
use arrow::array::*;
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::DataType;
use parquet::basic::LogicalType;
use rand::prelude::*;
use std::sync::Arc;
use weir_formats::OutputFormat::{self, *};
use weir_formats::{Encoder, Writer};
use weir_types::text::parse_array;
use weir_types::{Column, YqlType, arrow_schema};

/// A column of the texts, and a NULL if the type admits one.
fn array(ty: &YqlType, texts: &[&str]) -> ArrayRef {
    parse_array(ty, texts.iter().map(|text| Some(text.as_bytes())).chain(ty.is_nullable().then_some(None))).unwrap()
}

fn text(format: OutputFormat, columns: &[Column], arrays: Vec<ArrayRef>) -> String {
    String::from_utf8(print(format, columns, &[RecordBatch::try_new(arrow_schema(columns), arrays).unwrap()]).unwrap())
        .unwrap()
}

#[test]
fn every_column_type_reads_back_from_every_format() {
    let long = format!("{0}\"{0}\u{2028}’,\r\n", "0123456789".repeat(5));
    let texts = ["", "NULL", "null", " a\\n\t\0", "twelve bytes", "thirteen byte", &long];
    #[rustfmt::skip]
    let samples: [(&str, &[&str]); 27] = [
        ("Bool", &["true", "false"]), ("Int8", &["-128"]), ("Int16", &["32767"]), ("Int32", &["-2147483648"]),
        ("Int64", &["-9223372036854775808", "0"]), ("Uint8", &["255"]), ("Uint16", &["65535"]), ("Uint32", &["4294967295"]),
        ("Uint64", &["18446744073709551615"]), ("Float", &["0.1", "3e38", "-inf"]), ("Double", &["-0", "1e-300", "nan", "1.234"]),
        ("Decimal", &["-99999999999999999999.99", "0.01"]), ("DyNumber", &["-1.5e100"]), ("String", &texts), ("Utf8", &texts),
        ("Json", &["{\"a\": [1, \"b\"]}", "null", "\"s\""]), ("JsonDocument", &["{\"b\":1,\"a\":2}"]), ("Yson", &["{a=1}"]),
        ("Uuid", &["00112233-4455-6677-8899-aabbccddeeff"]), ("Date", &["2105-12-31"]), ("Datetime", &["2024-05-06T07:08:09Z"]),
        ("Timestamp", &["1970-01-01T00:00:00.000001Z"]), ("Interval", &["-PT1.5S"]), ("Date32", &["-144169-01-01"]),
        ("Datetime64", &["148107-12-31T23:59:59Z"]), ("Timestamp64", &["0001-01-01T00:00:00.5Z"]), ("Interval64", &["P100000D"]),
    ];
    let base64 = "'format':'json','binary_strings':'base64'";
    for (ty, values) in samples {
        let description = format!("v {ty}, w {ty}");
        let columns = table(&description).columns;
        let original = array(&columns[0].ty, values);
        assert_eq!(original.null_count(), 1);
        let batch = RecordBatch::try_new(arrow_schema(&columns), vec![original.clone(); 2]).unwrap();
        for (format, options) in [
            (JsonUnicode, "'format':'json'"),
            (JsonUnicodeArray, "'format':'json'"),
            (JsonBase64, base64),
            (JsonBase64Array, base64),
            (Csv, "'escapes':'backslash'"),
            (Tsv, "'format':'tsv','escapes':'backslash'"),
            (Rfc4180, "'header':true"),
            (Parquet, "'format':'parquet'"),
        ] {
            let import = import(&description, options);
            let pieces = [batch.slice(0, 0), batch.slice(0, 1), batch.slice(1, values.len())];
            import.read([bytes(print(format, &columns, &pieces).unwrap())]).unwrap();
            let received = import.received.lock();
            let read =
                arrow::compute::concat_batches(batch.schema_ref(), received.batches.iter().map(|(.., batch)| batch));
            assert_eq!(read.unwrap(), batch, "{ty} through {format:?}");
        }
    }
}

#[test]
fn nulls_keep_their_places_however_many_they_are() {
    let (columns, mut random) = (table("n Int64, s Utf8").columns, StdRng::seed_from_u64(5));
    for share in [0.0, 0.03, 0.5, 0.9, 1.0] {
        let mut sometimes = |value: i64| random.random_bool(share).then_some(value);
        let word = |length: i64| "w".repeat(1 + length as usize % 40);
        let rows: Vec<_> = (0..700).map(|row| (sometimes(row * 7919), sometimes(row).map(word))).collect();
        let (numbers, words): (Vec<_>, Vec<_>) = rows.iter().cloned().unzip();
        let arrays: [ArrayRef; 2] = [Arc::new(Int64Array::from(numbers)), Arc::new(StringViewArray::from(words))];
        let printed = text(JsonUnicode, &columns, arrays.map(|array| array.slice(3, 690)).into());
        let expected = rows[3..693].iter().map(|(n, s)| format!("{}\n", serde_json::json!({"n": n, "s": s})));
        assert_eq!(printed, expected.collect::<String>());
    }
}

#[test]
fn each_format_has_its_layout() {
    let columns = table("id Int32!, s String").columns;
    let of = |format| {
        text(format, &columns, vec![array(&columns[0].ty, &["1", "22"]), array(&columns[1].ty, &["say \"hé\", go"])])
    };
    assert_eq!(of(JsonUnicode), "{\"id\":1,\"s\":\"say \\\"hé\\\", go\"}\n{\"id\":22,\"s\":null}\n");
    assert_eq!(of(JsonBase64Array), "[{\"id\":1,\"s\":\"c2F5ICJow6kiLCBnbw==\"},\n{\"id\":22,\"s\":null}]\n");
    assert_eq!(of(Tsv), "1\t\"say \\\"hé\\\", go\"\n22\tnull\n");
    assert_eq!(of(Rfc4180), "id,s\n1,\"say \"\"hé\"\", go\"\n22,\n");
    let expected = r#"
┌────┬──────────────────┐
│ id │ s                │
├────┼──────────────────┤
│ 1  │ "say \"hé\", go" │
├────┼──────────────────┤
│ 22 │ null             │
└────┴──────────────────┘
"#;
    assert_eq!(of(Pretty), expected[1..]);
    let empty = |format| String::from_utf8(print(format, &columns[..1], &[]).unwrap()).unwrap();
    assert_eq!([JsonUnicodeArray, Csv, Rfc4180, Pretty].map(empty), ["[]\n", "", "id\n", "┌────┐\n│ id │\n└────┘\n"]);
}

#[test]
fn bytes_that_are_not_text_are_never_bent() {
    let columns = [Column::new("s\x1B", YqlType::String)];
    let array = Arc::new(BinaryViewArray::from_iter_values([b"\xFF\x1B\xC2\x9B"]));
    let batch = [RecordBatch::try_new(arrow_schema(&columns), vec![array]).unwrap()];
    assert!(print(JsonUnicode, &columns, &batch).unwrap_err().message.contains("json-base64"));
    assert!(print(Rfc4180, &columns, &batch).unwrap().ends_with(b"\xFF\x1B\xC2\x9B\n"));
    let pretty = String::from_utf8(print(Pretty, &columns, &batch).unwrap()).unwrap();
    assert!(pretty.contains(r"s\u001B") && pretty.contains(r#""\u00FF\u001B\u009B""#), "{pretty}");
}

#[test]
fn pretty_gives_wide_characters_two_cells_of_a_terminal() {
    let columns = [Column::new("t", YqlType::Utf8)];
    let batch = RecordBatch::try_new(arrow_schema(&columns), vec![array(&YqlType::Utf8, &["水坝水坝水"])]).unwrap();
    let (encoder, mut writer) = (Encoder::new(Pretty, &columns).unwrap(), Writer::new(Vec::new(), Pretty, Some(12)));
    writer.begin(&encoder).unwrap();
    writer.write(encoder.encode(&[batch]).unwrap()).unwrap();
    writer.end().unwrap();
    let printed = String::from_utf8(writer.into_inner()).unwrap();
    assert!(printed.contains("│ \"水坝水  │\n│ 坝水\"    │\n"), "{printed}");
}

#[test]
fn pretty_wraps_on_a_terminal_and_widens_for_late_rows() {
    let columns = table("v Utf8!").columns;
    let batch =
        |texts: &[&str]| RecordBatch::try_new(arrow_schema(&columns), vec![array(&YqlType::Utf8, texts)]).unwrap();
    let (encoder, mut writer) = (Encoder::new(Pretty, &columns).unwrap(), Writer::new(Vec::new(), Pretty, Some(12)));
    writer.begin(&encoder).unwrap();
    for piece in [batch(&["a"; 1001]), batch(&["b"]), batch(&["0123456789"])] {
        writer.write(encoder.encode(&[piece]).unwrap()).unwrap();
    }
    writer.end().unwrap();
    let printed = String::from_utf8(writer.into_inner()).unwrap();
    assert!(
        printed.ends_with("├─────┤\n│ \"b\" │\n└─────┘\n┌──────────┐\n│ \"0123456 │\n│ 789\"     │\n└──────────┘\n")
    );
}

#[test]
fn containers_print_as_json_and_nest_in_parquet() {
    let (int, optional) = (YqlType::Int32, YqlType::Int32.nullable());
    let parts = |ty: &YqlType, arrays: Vec<ArrayRef>| -> ArrayRef {
        let DataType::Struct(fields) = ty.arrow_type() else { panic!("{ty} is not a struct") };
        Arc::new(StructArray::try_new_with_length(fields, arrays, None, 1).unwrap())
    };
    let list = |items: ArrayRef| -> ArrayRef {
        let item = arrow::datatypes::Field::new_list_field(items.data_type().clone(), true);
        Arc::new(ListArray::new(item.into(), OffsetBuffer::from_lengths([items.len()]), items, None))
    };
    let pair = YqlType::Tuple(vec![YqlType::Utf8, int.clone()]);
    let pairs = parts(&pair, vec![array(&YqlType::Utf8, &["k"]), array(&int, &["1"])]);
    let record = YqlType::Struct(vec![Column::new("a", int.clone())]);
    let twice = YqlType::Optional(Box::new(optional.clone()));
    let cases = [
        (YqlType::List(Box::new(optional.clone())), list(array(&optional, &["1"])), "[1,null]", "[1,null]"),
        (pair, pairs.clone(), r#"["k",1]"#, r#"{"0":"k","1":1}"#),
        (YqlType::Dict(Box::new(YqlType::Utf8), Box::new(int.clone())), list(pairs), r#"[["k",1]]"#, r#"{"k":1}"#),
        (record.clone(), parts(&record, vec![array(&int, &["1"])]), r#"{"a":1}"#, r#"{"a":1}"#),
        (twice.clone(), parts(&twice, vec![array(&int, &["1"])]), "1", r#"{"item":1}"#),
        (YqlType::EmptyList, list(Arc::new(NullArray::new(0))), "[]", "[]"),
        (YqlType::Tuple(vec![]), parts(&YqlType::Tuple(vec![]), vec![]), "[]", ""),
        (YqlType::Void, Arc::new(NullArray::new(1)), "null", ""),
        (
            YqlType::TzDate,
            array(&YqlType::TzDate, &["2024-03-09,Europe/Oslo"]),
            "\"2024-03-09,Europe/Oslo\"",
            "2024-03-09,Europe/Oslo",
        ),
    ];
    for (ty, array, json, from_parquet) in cases {
        let columns = [Column::new("v", ty)];
        assert_eq!(text(Csv, &columns, vec![array.clone()]), format!("{json}\n"));
        let standard = text(Rfc4180, &columns, vec![array.clone()]);
        let expected =
            if json == "null" { json.to_owned() } else { serde_json::to_string(json.trim_matches('"')).unwrap() };
        assert_eq!(import("v Utf8", "'header':true").of(standard), expected);
        let file =
            print(Parquet, &columns, &[RecordBatch::try_new(arrow_schema(&columns), vec![array]).unwrap()]).unwrap();
        let read: Option<String> = serde_json::from_str(&import("", "'format':'parquet'").of(file)).unwrap();
        assert_eq!(read.unwrap_or_default(), from_parquet);
    }
}

#[test]
fn parquet_has_standard_logical_types() {
    let columns = table("s Utf8!, j Json, u Uuid, d Date, t Datetime, m Decimal").columns;
    let file = ::bytes::Bytes::from(print(Parquet, &columns, &[]).unwrap());
    let metadata = parquet::file::metadata::ParquetMetaDataReader::new().parse_and_finish(&file).unwrap();
    let types: Vec<_> =
        metadata.file_metadata().schema_descr().columns().iter().map(|leaf| leaf.logical_type_ref().cloned()).collect();
    assert_eq!(types[..4], [LogicalType::String, LogicalType::Json, LogicalType::Uuid, LogicalType::Date].map(Some));
    assert!(matches!(types[4..], [Some(LogicalType::Timestamp { .. }), Some(LogicalType::Decimal { .. })]));
    let infinite = RecordBatch::try_new(arrow_schema(&columns[5..]), vec![array(&columns[5].ty, &["inf"])]).unwrap();
    assert!(print(Parquet, &columns[5..], &[infinite]).unwrap_err().message.contains("column `m`"));
}

#[test]
fn many_rows_and_long_names_are_joined_correctly() {
    for name_bytes in [1, 12, 13, 28, 29, 100] {
        let columns = table(&format!("{} Utf8, n Int32", "k".repeat(name_bytes))).columns;
        let texts: Vec<_> = (0..300).map(|row| (row % 7 > 0).then(|| "x".repeat(row % 40))).collect();
        let arrays: Vec<ArrayRef> =
            vec![Arc::new(StringViewArray::from_iter(texts.clone())), Arc::new(Int32Array::from_iter_values(0..300))];
        let line = |(row, text)| format!("{}\n", serde_json::json!({&columns[0].name: text, "n": row}));
        assert_eq!(text(JsonUnicode, &columns, arrays), texts.iter().enumerate().map(line).collect::<String>());
    }
}
