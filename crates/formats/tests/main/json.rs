use crate::harness::import;

const JSON: &str = "'format':'json'";

#[test]
fn objects_become_rows() {
    import("id Int64!, d Double, v Utf8", JSON).check(&[
        (r#"{"id":9123456789012345679,"d":0.30000000000000004}"#, "9123456789012345679,0.30000000000000004,null"),
        ("{\"id\":1,\"v\":\"a\"}\r\n\n  \n { \"v\" : \"\\u00e9\\n\" , \"\\u0069d\":2, \"d\":null}\n{\"id\": 3,\"v\":4.50}", r#"1,null,"a" | 2,null,"é\n" | 3,null,"4.50""#),
        (r#"{"id":"5","d":NaN,"v":{"a": [1]}}"#, r#"5,"nan","{\"a\": [1]}""#),
        ("\u{FEFF}[{\"id\":1},\n {\n \"id\": 2, \"v\": \"}\\\"\"}]\n[]", r#"1,null,null | 2,null,"}\"""#),
        ("{\n \"id\": 1\n}\n{\n \"id\": 2\n}", "1,null,null | 2,null,null"),
        ("{\"id\": 1,\n \"d\": 5}\n{\"id\": 2}", "1,5,null | 2,null,null"),
        (r#"{"id":1} {"id":2}"#, "1,null,null | 2,null,null"),
        ("{\"ID\":1,\"V\":\"a\"}\n{\"id\":2}", r#"1,null,"a" | 2,null,null"#),
        ("[{\"id\":1},\n{\"id\":2}", "error: in:2: the JSON is cut off"),
        ("[{\"id\":1},\n{\"id\":", "error: in:2: the JSON is cut off"),
        ("[{\"id\":1},\n7]", "error: in:2: expected a JSON object, got \"7]\""),
        ("{\"id\":1}\n{\"id\":2,\"v\":\"a", "error: in:2: invalid JSON"),
        ("{\"id\":1} x", "error: in:1: invalid JSON"),
        ("[1]", "error: in:1: expected a JSON object"),
        (r#"{"id":1,}"#, "error: invalid JSON"),
        (r#"{"id":1,"v":abc}"#, "error: which is not valid JSON"),
        (r#"{"id":1,"id":2}"#, "error: the key `id` appears twice"),
        (r#"{"id":1,"idd":2}"#, "error: the table has no column `idd` (did you mean `id`?)"),
        (r#"{"id":1.5}"#, "error: --allow-rounding"),
        (r#"{"id":""}"#, "error: needs Int64, got \"\""),
        ("{}", "error: column `id` needs Int64 and is NOT NULL"),
    ]);
    import("id Int32", "'format':'json','ignore_unknown_columns':true").check(&[
        (r#"{"a":{"id":[2]},"id":1,"b":true}"#, "1"),
        (r#"{"a":2,"ID":1,"b":3}"#, "1"),
        (r#"{"a":tru}"#, "error: invalid JSON"),
    ]);
}

#[test]
fn whatever_converts_exactly_loads() {
    import("j Json, m Decimal, t Datetime", JSON).check(&[
        (r#"{"j":{"a": 1},"m":12.5,"t":20240131}"#, r#""{\"a\": 1}","12.5","1970-08-23T06:15:31Z""#),
        (r#"{"j":"[1]","m":"3"}"#, r#""[1]","3",null"#),
        (r#"{"j":"{oops"}"#, "error: which is not valid JSON"),
    ]);
    import("s String", JSON).check(&[(r#"{"s":"é"}"#, "\"é\"")]);
    import("s String", "'format':'json','binary_strings':'base64'")
        .check(&[(r#"{"s":"w6k="}"#, "\"é\""), (r#"{"s":"!"}"#, "error: not base64")]);
}

#[test]
fn a_bad_line_leaves_nothing_in_the_next_row() {
    import("a Int32, b Int32", "'format':'json','max_errors':3")
        .check(&[("{\"a\":1,\"b\":\n{\"b\":2}\n{\"a\":\"\\\n{\"a\":[\n{\"a\":3}", "null,2 | 3,null")]);
}

#[test]
fn long_keys_that_share_a_start_are_told_apart() {
    let [one, two] = [1, 2].map(|last| format!("{}{last}", "k".repeat(40)));
    let input = format!("{{\"{one}\":1}}\n{{\"{two}\":2}}\n{{\"{two}\": 3}}\n");
    import(&format!("{one} Int32, {two} Int32"), JSON).check(&[(input, "1,null | null,2 | null,3")]);
}

#[test]
fn deep_nesting_does_not_overflow_the_stack() {
    let input = format!("{{\"j\":{}{}}}", "[".repeat(50_000), "]".repeat(50_000));
    assert!(import("j Json", JSON).of(&input).starts_with("\"[[["));
    assert!(import("j JsonDocument", JSON).of(&input).ends_with("which is out of range"));
}
