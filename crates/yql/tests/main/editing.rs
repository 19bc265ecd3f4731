//! What the shell learns from text that is being typed.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use weir_types::backquoted;
use weir_yql::editing::{Class, holds_secret, is_complete, pieces, spell_name};
use weir_yql::shell::{Definitions, Step, steps};

#[test]
fn pieces_have_the_classes_of_their_tokens() {
    use Class::*;
    let text = "select t.from, String::Strip(`a b`), 1.5, $x, date /* c */ -- d\n é Int32 max('a;";
    let found: Vec<_> = pieces(text).into_iter().filter(|piece| piece.class != Symbol).collect();
    let expected = [
        (Keyword, "select"),
        (Name, "t"),
        (Name, "from"),
        (Function, "String"),
        (Function, "Strip"),
        (QuotedName, "`a b`"),
        (Number, "1.5"),
        (Binding, "$x"),
        (Name, "date"),
        (Comment, "/* c */ -- d"),
        (Stray, "é"),
        (Type, "Int32"),
        (Function, "max"),
        (Unclosed, "'a;"),
    ];
    assert_eq!(found.iter().map(|piece| (piece.class, piece.text)).collect::<Vec<_>>(), expected);
}

#[test]
fn a_statement_ends_at_a_semicolon_of_its_own() {
    for text in
        ["", "-- note", "select 1;", "select 1; -- note", "select (1;", "select é;", "$f = () -> { return 1; };"]
    {
        assert!(is_complete(text), "{text}");
    }
    for text in ["select 1", "select ';", "select 1 -- ;", "select 1; /* ;", "$f = () -> { return 1;", "select @@;"] {
        assert!(!is_complete(text), "{text}");
    }
}

#[test]
fn an_entry_is_cut_only_around_a_transaction_that_outlasts_it() {
    use Step::{Begin, Commit, Rollback};
    let script = |text: &str| Step::Script(text.into());
    for (text, is_open, expected) in [
        ("a; b;", false, vec![script("a; b;")]),
        (" ; -- nothing", false, vec![]),
        ("a; rollback;", false, vec![script("a; rollback;")]),
        ("begin; a; commit;", false, vec![script("begin; a; commit;")]),
        ("commit;", false, vec![Commit]),
        ("a; commit; BEGIN TRANSACTION; b; c;", false, vec![script("a; commit;"), Begin, script("b; c;")]),
        ("begin; a; begin;", false, vec![Begin, script("a;"), Begin]),
        ("begin work;", false, vec![script("begin work;")]),
        ("a; 'commit';", true, vec![script("a; 'commit';")]),
        ("a; rollback; b; begin;", true, vec![script("a;"), Rollback, script("b;"), Begin]),
        ("--!ansi_lexer\nbegin; a;", false, vec![Begin, script("--!ansi_lexer\na;")]),
    ] {
        assert_eq!(steps(text, is_open), expected, "{text}");
    }
}

#[test]
fn a_script_gets_the_definitions_that_it_reads() {
    let mut known = Definitions::default();
    known.remember("$a = 1; $unused = select * from gone; select 5; pragma CheckedOps; $b, $c = ($a, 2)");
    known.remember("$a = $a + 1;");
    assert_eq!(known.complete("select 1;").unwrap(), "pragma CheckedOps;\nselect 1;");
    assert_eq!(known.complete("--!ansi_lexer\nselect 1;").unwrap().matches("CheckedOps").count(), 1);
    let mut quoted = Definitions::default();
    quoted.remember(r#"pragma TablePathPrefix = "/local/p";"#);
    assert!(quoted.complete("--!ansi_lexer\ndelete from t;").is_err());
    assert_eq!(known.complete("select $c;").unwrap(), "$a = 1;\npragma CheckedOps;\n$b, $c = ($a, 2);\nselect $c;");
    assert_eq!(known.complete("select $a;").unwrap(), "$a = 1;\npragma CheckedOps;\n$a = $a + 1;\nselect $a;");
    assert_eq!(
        known.complete("$unused = 2; select $unused;").unwrap(),
        "pragma CheckedOps;\n$unused = 2; select $unused;"
    );
}

#[test]
fn secrets_are_found_in_broken_statements_too() {
    for text in [
        "create user ann password 'x';",
        "ALTER USER ann\nWITH PASSWORD hunter2;",
        "craete usr ann pasword 'x';",
        "-- create user ann password 'x'",
        "$password = \"x\";",
        "create transfer t from a to b using $f with (TOKEN = 'x');",
        "select * from parquet_scan('s3://id:key@bucket/a');",
    ] {
        assert!(holds_secret(text), "{text}");
    }
    for text in ["select password from users;", "create table users (id Int32);", "select 'https://a.example/@b:c';"] {
        assert!(!holds_secret(text), "{text}");
    }
}

#[test]
fn names_are_quoted_when_they_must_be() {
    let spelt = ["trips", "key", "from", "a/b", "1st", "a`\u{1b}", " a"].map(spell_name);
    assert_eq!(spelt, ["trips", "key", "`from`", "`a/b`", "`1st`", "`a\\`\\u001b`", "` a`"]);
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn pieces_cover_any_text(text in "([a1$@`'\"\\\\/*;{}() \n\u{1}é\u{a0}-]|select ParallelExport\\(|begin;){0,24}") {
        let joined: String = pieces(&text).iter().map(|piece| &text[piece.range()]).collect();
        prop_assert_eq!(joined.replace(char::is_whitespace, ""), text.replace(char::is_whitespace, ""));
        steps(&text, false);
        steps(&text, true);
        prop_assert_eq!(pieces(&backquoted(&text))[0].name(), Some(text));
    }
}
