use crate::harness::{bytes, import};
use weir_formats::{create_table_text, infer};

#[test]
fn a_column_is_numeric_only_if_its_values_survive() {
    #[rustfmt::skip]
    let cases = [
        ("1 -2", "Int64"), ("1 00417", "Utf8"), ("+442071234567", "Utf8"), ("18446744073709551615 1", "Uint64"),
        ("18446744073709551615 -1", "Decimal(35,0)"), ("98765432109876543210", "Decimal(35,0)"), ("1 2.5 1e3 nan", "Double"),
        ("9007199254740993 0.5", "Decimal(35,1)"), ("0.30000000000000004", "Double"), ("-122.90254470000001 0.10000000000000001", "Double"), ("0.12345678901234567", "Decimal(35,17)"), ("0.1234567890123456789", "Decimal(35,19)"),
        ("1e400", "Utf8"), ("nan", "Utf8"), ("true False", "Bool"), ("true 1", "Utf8"), ("2024-01-31", "Date"), ("1969-12-31", "Date32"),
        ("2024-01-31 2024-01-31T08:00:00Z", "Timestamp"), ("2024-01-31T08:00:00.123456789Z", "Utf8"), ("03/04/2025", "Utf8"), ("", "Utf8"),
    ];
    for (values, ty) in cases {
        let import = import("", "'header':true");
        let result = import.of(format!("v\n{}\n", values.replace(' ', "\n")));
        assert_eq!(import.types(), format!("v {ty}"), "{values}: {result}");
        assert!(!result.starts_with("error"), "{result}");
    }
    let import = import("", "'header':true,'date_order':'dmy','decimal_separator':',','null_values':['NA']");
    assert_eq!(import.of("d;n\n03/04/2025;1.234,5\nNA;NA\n"), "\"2025-04-03\",1234.5 | null,null");
}

#[test]
fn a_late_value_restarts_once_from_the_original_bytes() {
    let mut import = import("", "'header':true");
    import.chunk_bytes = 500;
    let rows = "1.50,1\n".repeat(300);
    let result = import.of_all([bytes(format!("a,b\n{rows}007,1\n{rows}")), bytes("c,b\nx,2.5\n")]);
    assert!(result.starts_with("\"1.50\",1 | ") && result.ends_with("2.5,\"x\""), "{result}");
    assert_eq!((import.types().as_str(), import.received.lock().starts), ("a Utf8, b Double, c Utf8", 2));
    import.of(format!("a,b\n{rows}"));
    assert_eq!(import.received.lock().starts, 1);
}

#[test]
fn json_keys_become_columns_as_they_appear() {
    let mut import = import("", "'format':'json'");
    import.chunk_bytes = 10;
    let result = import
        .of("{}\n{\"a\":1,\"s\":\"12\",\"m\":1}\n{\"j\":[1],\"a\":2.5,\"t\":\"2024-01-31\",\"m\":\"x\"}\n{\"j\":7}");
    assert_eq!(import.types(), "a Double, s Utf8, m Utf8, j Json, t Date");
    assert_eq!(result.split(" | ").nth(2), Some(r#"2.5,null,"x","[1]","2024-01-31""#));
    assert_eq!(import.of(""), "error: the input has no columns to make a table from");
}

#[test]
fn names_come_from_the_header_if_there_is_one() {
    for (options, input, types) in [
        ("", "id,v\n1,a\n", "id Int64, v Utf8"),
        ("", "a,b\nc,d\n", "column0 Utf8, column1 Utf8"),
        ("'gen_columns':true", "id\n1\n", "column0 Utf8"),
        ("'columns':'p,q'", "1,2\n", "p Int64, q Int64"),
        ("'header':true", "Sales\n\na ;;a\n1;2;3\n4;5;6\n", "a Int64, column1 Int64, a_2 Int64"),
        ("'header':true", "sep=;\na;b\n1;2\n", "a Int64, b Int64"),
        ("'header':true", "a;b\n1,5;2\n2,5;3\n", "a Utf8, b Int64"),
        ("'header':true", "tags\na|b\nc|d\ne|f\n", "tags Utf8"),
        ("'header':true", "a;b\n12.000;1.234\n7;2.5\n", "a Utf8, b Double"),
        ("'header':true", "a\tb\n12.000\t1,5\n", "a Utf8, b Utf8"),
        ("'header':true", "a,b\n12.000,x\n", "a Double, b Utf8"),
        ("'header':true", "a,b\n", "a Utf8, b Utf8"),
        ("'header':true", "Sales, 2024\n\na,b,c\nx,y,z\np,q,r\n", "a Utf8, b Utf8, c Utf8"),
        ("'header':true", "# made, by hand\na,b,c\n1,y,z\n2,q,r\n", "a Int64, b Utf8, c Utf8"),
        ("'header':true", "Port dues,,\nMade:,2024-01-01,\n,,\na,b,c\n1,y,z\n", "a Int64, b Utf8, c Utf8"),
        ("'header':true", "Port dues\na;b\n1;y\n2;z\n", "a Int64, b Utf8"),
        ("'header':true", "Port dues\n\nport,2023,2024\nHull,1,2\n", "port Utf8, 2023 Int64, 2024 Int64"),
        ("'header':true", "a,,\n1,2,3\n4,5,6\n", "a Int64, column1 Int64, column2 Int64"),
        ("'header':true", "a,\n1,\n2,\nx,y\n", "a Utf8, column1 Utf8"),
        ("'header':true", "Port dues\n2024-01-31\n\na,b\nx,y\np,q\nr,s\n", "a Utf8, b Utf8"),
        ("'header':true", "first name,\nAnn,\nBo,late\n", "first name Utf8, column1 Utf8"),
    ] {
        let import = import("", options);
        let result = import.of(input);
        assert_eq!(import.types(), types, "{input:?}: {result}");
    }
    // A header is not taken for a title because the rows below it have stray commas.
    import("", "'header':true").check(&[("name\nLee, Ann\nRoy, Bo\n", "error: in:2: expected 1 field")]);
}

#[test]
fn a_key_reveals_the_header_and_keeps_its_spellings_apart() {
    let mut import = import("", "");
    import.key = vec!["part".into()];
    import.check(&[("part,name\nx,a\n", r#""x","a""#), ("part,name\n1.1,a\n1.10,b\n", r#""1.1","a" | "1.10","b""#)]);
}

#[test]
fn guesses_and_better_types_are_noted() {
    let notes = |options, input| import("", options).read([bytes(input)]).unwrap().notes.join("\n");
    assert!(notes("", "port,land\nHull,UK\n").ends_with("pass --header"));
    assert!(notes("", "port,dues\nHull,7\n").ends_with("pass --gen-columns"));
    assert!(notes("'header':true", "day\n03/04/2025\n").ends_with("pass --date-order dmy or mdy"));
    assert!(notes("'header':true", "a;n\nx;2,5\n").starts_with("column `n` was kept as text"));
    assert!(notes("'header':true", "id,n\n1,5\nTotal,5\n").starts_with("column `id` was kept as text, since"));
    assert_eq!(notes("", "Hull,7,00417\n") + &notes("'gen_columns':true", "a,b\n"), "");
}

#[test]
fn the_proposed_table_has_a_key_only_if_asked() {
    let import = import("", "'header':true");
    let propose = |key: &[String], rows| {
        let inputs = [Ok(bytes("id,a`b\n1.5,2\n2,x\n"))].into_iter();
        import
            .with_context(|context| infer(inputs, &import.options, key, rows, context))
            .map(|target| create_table_text("t", &target))
    };
    assert_eq!(propose(&[], Some(1)).unwrap(), "CREATE TABLE `t` (\n    `id` Double,\n    `a\\`b` Int64\n);\n");
    let keyed = "CREATE TABLE `t` (\n    `id` Decimal(35,1) NOT NULL,\n    `a\\`b` Utf8,\n    PRIMARY KEY (`id`)\n);\n";
    assert_eq!(propose(&["id".into()], None).unwrap(), keyed);
    assert!(propose(&["di".into()], None).unwrap_err().message.starts_with("--primary-key names `di`"));
}
