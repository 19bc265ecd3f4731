use crate::harness::Bench;
use arrow::array::{BinaryViewArray, RecordBatch};
use std::sync::Arc;
use weir_types::{Column, YqlType, arrow_schema};

fn one_row(cells: &[(YqlType, &str)]) -> Bench {
    let columns: Vec<_> = cells.iter().map(|(ty, _)| ("=c", ty.clone())).collect();
    // The first row of a piece takes another path than the rest.
    Bench::new(&columns, &vec![cells.iter().map(|(_, text)| text.to_string()).collect(); 2])
}

fn of_bytes(value: &[u8]) -> Bench {
    let columns = vec![Column::new("b", YqlType::String)];
    let array = Arc::new(BinaryViewArray::from_iter_values([value]));
    Bench::of_batch(columns.clone(), RecordBatch::try_new(arrow_schema(&columns), vec![array]).unwrap())
}

#[test]
fn values_are_quoted_only_when_they_must_be() {
    let mut bench = Bench::of_texts(["<null>", "", "a,b", "a|b", "a|", "a||b", "\"q\"", "it's", "l\r"]);
    let values = |bench: &Bench, parameters, separator: &str| {
        let text = bench.text(parameters);
        text.split_terminator('\n').map(|line| &line[1 + separator.len()..]).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(values(&bench, "", "|"), " \"\" a,b \"a|b\" \"a|\" \"a||b\" \"\"\"q\"\"\" it's \"l\r\"");
    assert_eq!(values(&bench, "separator=||", "||"), " \"\" a,b a|b \"a|\" \"a||b\" \"\"\"q\"\"\" it's \"l\r\"");
    assert_eq!(values(&bench, "separator=,&quote='", ","), " '' 'a,b' a|b a| a||b \"q\" 'it''s' 'l\r'");
    let untouched = "  a,b a|b a| a||b \"q\" it's l\r";
    assert_eq!(values(&bench, r"separator=\t&quote=", "\t"), untouched);
    bench.shape.quoted_by_hand = vec![1];
    assert_eq!(values(&bench, "", "|"), untouched);
    assert_eq!(Bench::of_texts(["a"]).text(r"separator=\t"), "0\ta\n");
}

#[test]
fn numbers_and_times_are_quoted_if_they_hold_the_separator() {
    let bench =
        one_row(&[(YqlType::Int32, "-1"), (YqlType::Date, "2024-05-06"), (YqlType::Double, "0.30000000000000004")]);
    assert_eq!(bench.text("separator=-"), "\"-1\"-\"2024-05-06\"-0.30000000000000004\n".repeat(2));
}

#[test]
fn a_first_value_is_never_taken_for_a_files_signature() {
    assert_eq!(of_bytes(b"\x1F\x8B\x08").bytes(""), b"\"\x1F\x8B\x08\"\n");
    assert_eq!(of_bytes("\u{FEFF}a".as_bytes()).text(""), "\"\u{FEFF}a\"\n");
}

#[test]
fn a_spreadsheet_gets_text_as_text() {
    use YqlType::*;
    #[rustfmt::skip]
    let cells = [
        (Utf8, "=1+1", "\"'=1+1\""), (Utf8, " @x", "\"' @x\""), (Utf8, "-a", "\"'-a\""), (Utf8, "00417", "\"'00417\""),
        (Utf8, "SEPT2", "\"'SEPT2\""), (Utf8, "1e5", "\"'1e5\""), (Utf8, "true", "\"'true\""), (String, "+x", "\"'+x\""),
        (Utf8, "12 High St", "\"12 High St\""), (Utf8, "<null>", ""), (Int32, "-5", "-5"), (Double, "-inf", "\"'-inf\""),
        (Int64, "9123456789012345679", "\"'9123456789012345679\""), (Timestamp, "2024-05-06T07:08:09Z", "2024-05-06 07:08:09"),
    ];
    for (ty, value, expected) in cells {
        let text = one_row(&[(ty, value)]).text("excel=true&header=true");
        assert_eq!(text, format!("\u{FEFF}\"'=c\"\r\n{expected}\r\n{expected}\r\n"));
    }
}

#[test]
fn charsets_convert_exactly_or_fail() {
    let converted =
        |text: &str, charset: &str| Bench::of_texts([text]).bytes(&format!("fromcharset=utf8&tocharset={charset}"));
    assert_eq!(converted("水", "gb18030"), b"0|\xCB\xAE\n");
    assert_eq!(converted("é\u{85}", "latin1"), b"0|\xE9\x85\n");
    assert_eq!(converted("€", "cp1252"), b"0|\x80\n");
    assert_eq!(converted("", "UTF-16BE"), b"\x000\0|\0\"\0\"\0\n");
    assert!(converted("", "utf16").starts_with(b"\xFF\xFE0\0"));
    for (text, charset) in
        [("€", "iso-8859-1"), ("é", "ascii"), ("€", "iso-8859-9"), ("¥", "shift_jis"), ("水", "koi8-r")]
    {
        let bench = Bench::of_texts(["fine", text]);
        bench.refuses(&format!("path=out&tocharset={charset}"), &format!("column `v` has '{text}'"));
        assert!(bench.found("").is_empty());
    }
}

#[test]
fn bytes_are_text_only_in_a_named_charset() {
    // The second byte of this character is the separator.
    assert_eq!(of_bytes(b"\x83\x7C").text("fromcharset=shift_jis"), "ポ\n");
    let bench = of_bytes(b"\xFF");
    assert_eq!([bench.bytes(""), bench.bytes("binary_strings=base64")], [&b"\xFF\n"[..], b"/w==\n"]);
    bench.refuses("path=a&fromcharset=gbk", "column `b`: \"\\xff\" is not text in gbk");
    bench.refuses("path=a&tocharset=gbk", "column `b` holds bytes that are not UTF-8 text; use `fromcharset`");
    bench.refuses("path=a&format=json", "use binarystrings='base64'");
}

#[test]
fn bad_parameters_are_refused_by_name() {
    let bench = Bench::of_texts(["a"]);
    for (parameters, saying) in [
        ("", "needs a target"),
        ("path=a&cmd=cat", "not both"),
        ("path=a&seperator=,", "did you mean `separator`?"),
        ("path=a&separator=", "1 to 200 bytes"),
        ("path=a&separator=\"", "no quote or line break"),
        ("path=a&quote=ab", "one punctuation mark"),
        ("path=a&format=xml", "one of csv, tsv, json, parquet"),
        ("path=a&format=json&header=true", "`header` does not apply to the format json"),
        ("path=a&compression=snappy", "only for Parquet"),
        ("path=a&tocharset=klingon", "`tocharset`: unknown charset"),
        ("path=a&fromcharset=gbk", "Utf8 is always UTF-8"),
        ("path=a&excel=true&tocharset=latin1", "must be UTF-8 or UTF-16"),
        ("path=a&buffersize=0", "`buffersize` must be from 1"),
        ("path=a&maxfilesize=big", "a size such as"),
        ("cmd=cat&maxfilesize=1MB", "is for files"),
    ] {
        bench.refuses(parameters, saying);
    }
    assert!(bench.found("").is_empty());
}
