use crate::harness::{bytes, import};

const ID_V: &str = "id Int32!, v Utf8";

#[test]
fn fields_and_quotes() {
    import(ID_V, "").check(&[
        ("1,\"a\n2,b\"\n3,c\n", r#"1,"a\n2,b" | 3,"c""#),
        (
            "1,\"say \"\"hi\"\", go\"\r\n2,5\" nail\r\n3,\"\"\r\n4,",
            r#"1,"say \"hi\", go" | 2,"5\" nail" | 3,"" | 4,null"#,
        ),
        ("1,NULL\n\n \n,\n2, b \n", r#"1,"NULL" | 2," b ""#),
        ("1,a\r2,\"b\rc\"\r", r#"1,"a" | 2,"b\rc""#),
        ("1,a\r2,b\n\n", r#"1,"a" | 2,"b""#),
        ("1,a\r2,b\nc\r3,d\r", r#"1,"a" | 2,"b\nc" | 3,"d""#),
        ("1,a\rb\n2,c\n", r#"1,"a\rb" | 2,"c""#),
        ("", ""),
        ("1,a\n2,\"ab", "error: in:2: the input ends inside a quoted field"),
        ("1,\"a\"b\n", "error: in:1: column `v` needs Utf8, got \"\\\"a\\\"b\", whose quotes do not pair up"),
        ("1,\"a\n\"\n2,b,c\n", "error: in:3: expected 2 fields, as in the table, got 3 in \"2,b,c\""),
        ("1;a\n", "error: try --delimiter ';'"),
        (",a\n", "error: in:1: column `id` needs Int32 and is NOT NULL"),
        ("id,v\n1,a\n", "error: got \"id\"; if this line is a header, pass --header"),
    ]);
    import(ID_V, "'newline_delimited':true").check(&[("1,\"a\n2,b\"\n3,c\n", r#"1,"a\n2,b" | 3,"c""#)]);
    import("a Int32, b Int32", "").check(&[
        ("1,5\n2,x\n", "error: in:2: column `b` needs Int32, got \"x\""),
        ("\"\",\n1,NA\n", "error: pass --null-value 'NA'"),
        (",\n\n\"\",1\n", "null,null | null,1"),
    ]);
    import("v Utf8", "").check(&[("a\n\n \n\"\"\n", r#""a" | null | " " | """#)]);
    import("id Int32!, v Utf8!", "'null_values':['-']").check(&[("1,\n2,-\n", r#"1,"" | 2,"-""#)]);
    import(ID_V, r"'null_values':['-','\\N']")
        .check(&[("1,-\n2,\\N\n3,\"-\"\n4,--", r#"1,null | 2,null | 3,null | 4,"--""#)]);
}

#[test]
fn the_table_identifies_the_header() {
    let one_row = r#"1,"a""#;
    import(ID_V, "'header':true").check(&[
        ("v,id\na,1\n", one_row),
        ("\u{FEFF}id,v\r\n1,a\r\n", one_row),
        (" ID ;\"V\"\n1;a\n", one_row),
        ("Report, \"final\n\nid\nid|v\n1|a\n|\n", one_row),
        ("sep=;\nid;v;\n1;a;\n", one_row),
        ("id, v\n1, \"a, b\"\n2,  c\n", r#"1,"a, b" | 2," c""#),
        ("id\n1\n", "1"),
        ("id,v", ""),
        ("\n\n", ""),
        ("idd,v\n1,a\n", "error: in:1: the table has no column `idd` (did you mean `id`?)"),
        ("title\n\nid,v,w\n", "error: in:3: the table has no column `w`; pass --ignore-unknown-columns"),
        ("v\na\n", "error: the input has no column `id`"),
        ("Made:,today\nBy:,Ann\nid,v\n1,a\n", one_row),
        ("2024,report\n\nid,v\n1,a\n", one_row),
        (
            "1,a\n2,b\nid,v\n",
            "error: in:1: the rows above the header look like data; move the header to the top, or pass --skip-rows 2",
        ),
        ("1,a\n2,\nid,v\n", "error: look like data"),
        ("1,a\nx,b\nid,v\n", "error: look like data"),
        ("1,a\n2,b\n", "error: in:1: the header \"1,a\" names none of the table's columns"),
        ("id,v\n1,a\n\u{FEFF}id,v\r\n", "error: this line repeats the header"),
        ("id,v,V\n", "error: `v` and `V` name the same column"),
        (",id,v\n0,1,a\n", "error: in:2: field 1 has no name in the header"),
        ("title\nid,v\n\nx,a\n", "error: in:4: column `id`"),
        ("\"id,v", "error: in:1: the input ends inside a quoted field"),
    ]);
    import("k Utf8, v Utf8", "'header':true")
        .check(&[("Made,today\nk,v\nx,y\n", r#""x","y""#), ("key,value\nx,y\nk,v\n", "error: look like data")]);
    import("id Int32!, n Int32, j Json", "'header':true,'null_values':['NA']")
        .check(&[("1,NA,\"{\"\"a\"\":1}\"\nid,n,j\n", "error: look like data")]);
    import("first_name Utf8", "'header':true").check(&[("First  Name\nAnn\n", "\"Ann\"")]);
    import(ID_V, "'format':'tsv','header':true")
        .check(&[("id\tv\n1\ta\n", one_row), ("\u{FEFF}id\tv\r\n1\ta\r\n", one_row)]);
    import(ID_V, "'header':true,'ignore_unknown_columns':true")
        .check(&[("w,id,v\nx,1,a\n", one_row), ("w,id,v\n\"x\n\"y,1,a\n", "error: in:2: field 1 is wrongly quoted")]);
    import(ID_V, "'header':true,'columns':'v,id','skip_rows':2")
        .check(&[("x\n\"y\n\"\np,q\na,1\n", one_row), ("x\n", "")]);
    import(ID_V, "'columns':'v;id','delimiter':';','skip_rows':1")
        .check(&[("x\na;1\n", one_row), ("x\na;b\n", "error: in:2:")]);
}

#[test]
fn what_may_surprise_is_noted() {
    let notes = |table, options, input| import(table, options).read([bytes(input)]).unwrap().notes;
    assert_eq!(notes(ID_V, "'header':true", "Sales\n\nid,v\n"), ["in: skipped 2 lines above the header"]);
    assert!(notes("a Utf8, b Utf8", "", "a,b\nc,d\n")[0].ends_with("pass --header"));
    assert!(notes("d Date", "", "45370\n")[0].ends_with("serial date"));
    assert!(notes("t Timestamp", "", "1706688300000\n")[0].ends_with("a time in 1970"));
    let mut keyed = import("id Int32, v Utf8", "");
    keyed.table.as_mut().unwrap().required = vec![0];
    assert!(keyed.read([bytes("1,a\n,b\n")]).unwrap().notes[0].contains("the key column `id` is NULL"));
    assert_eq!(keyed.of(",\"\"\n,\n\"\",\"\"\n"), r#"null,"""#);
    import("t Datetime", "").check(&[("45370.25", "error: a spreadsheet serial number")]);
}

#[test]
fn rows_that_two_escape_forms_read_differently_are_refused() {
    let refused = "error: pass --escapes backslash";
    import(ID_V, "").check(&[
        (r#"1,"a\nb""#, refused),
        ("1,null", refused),
        (r#"1,"a\"b",2"#, "error: in:1"),
        (r#"1,"a\"b""#, refused),
        (r#"1,"C:\data""#, r#"1,"C:\\data""#),
        (r"1,a\nb", r#"1,"a\\nb""#),
    ]);
    let input = "1,\"a\\nb\"\n2,null\n3,\"null\"\n";
    import(ID_V, "'escapes':'none'").check(&[(input, r#"1,"a\\nb" | 2,"null" | 3,"null""#)]);
    import(ID_V, "'escapes':'backslash'").check(&[
        (input, r#"1,"a\nb" | 2,null | 3,"null""#),
        (r#"1,"\",\ud83d\ude00\\""#, r#"1,"\",😀\\""#),
        (r#"1,"\ud83d""#, "error: invalid backslash escape"),
        ("1,\"a\\\"\n2,b\n", "error: in:1: column `v`"),
    ]);
}

#[test]
fn a_bad_row_does_not_harm_its_neighbours() {
    let import = import(ID_V, "'max_errors':2");
    let summary = import.read([bytes(b"1,a\n2,b,c\r\n3,d\n4,\xFF\n5,e\n")]).unwrap();
    assert_eq!((summary.rows_read, summary.rows_stored, summary.rows_rejected, summary.bytes), (5, 3, 2, 23));
    assert_eq!(import.printed(weir_formats::OutputFormat::Csv), "1,\"a\"\n3,\"d\"\n5,\"e\"\n");
    let lines: Vec<_> = import.received.lock().rejected.iter().map(|record| record.json_line()).collect();
    let reason = r#""expected 2 fields, as in the table, got 3 in \"2,b,c\"""#;
    assert_eq!(lines[0], format!("{{\"file\":\"in\",\"line\":2,\"reason\":{reason},\"record\":\"2,b,c\"}}\n"));
    assert!(lines[1].contains("--encoding") && lines[1].ends_with("\"record_base64\":\"NCz/\"}\n"), "{}", lines[1]);
    import.check(&[(
        "x,a\ny,b\n1,c\nz,d\n",
        "error: in:4: column `id` needs Int32, got \"z\" (bad record 3, and --max-errors is 2)",
    )]);
}

#[test]
fn flags_that_do_not_apply_are_refused() {
    for (options, message) in [
        ("'format':'json','header':true", "--header does not apply to JSON input"),
        ("'delimiter':'ab'", "--delimiter must be one byte"),
        ("'encoding':'klingon'", "unknown --encoding"),
        ("'timezone':'Mars/Base'", "unknown --timezone"),
    ] {
        import(ID_V, options).check(&[("", &*format!("error: {message}"))]);
    }
}
