use crate::harness::import;
use rand::prelude::*;
use weir_formats::OutputFormat;

/// Reads each text as a quoted CSV field of the type.
#[track_caller]
fn check(ty: &str, options: &str, cases: &[(&str, &str)]) {
    let cases: Vec<_> = cases.iter().map(|(text, expected)| (format!("\"{text}\"\n"), *expected)).collect();
    import(&format!("v {ty}"), options).check(&cases);
}

const OUT_OF_RANGE: &str = "error: which is out of range";
const INEXACT: &str = "error: pass --allow-rounding";
const MALFORMED: &str = "error: column `v` needs";

#[test]
fn numbers_are_never_wrapped_or_cut() {
    check(
        "Uint16",
        "",
        &[("65535", "65535"), ("70000", OUT_OF_RANGE), ("+1.2e3", "1200"), (" 12.0 ", "12"), ("1.5", INEXACT)],
    );
    check(
        "Uint64",
        "",
        &[
            ("18446744073709551615", "18446744073709551615"),
            ("18446744073709551616", OUT_OF_RANGE),
            ("-1", OUT_OF_RANGE),
        ],
    );
    check(
        "Int64",
        "",
        &[
            ("-9223372036854775808", "-9223372036854775808"),
            ("-", MALFORMED),
            ("0x10", MALFORMED),
            ("1e99", OUT_OF_RANGE),
        ],
    );
    check(
        "Double",
        "",
        &[
            ("0.30000000000000004", "0.30000000000000004"),
            ("-0", "-0"),
            ("NaN", "\"nan\""),
            ("1e999", OUT_OF_RANGE),
            (".5", "0.5"),
            ("5.", "5"),
        ],
    );
    check("Float", "", &[("16777217", "16777216"), ("1e39", OUT_OF_RANGE)]);
    check("Decimal", "", &[("12.500", "\"12.5\""), ("0.125", INEXACT), ("1e20", OUT_OF_RANGE), ("-inf", "\"-inf\"")]);
    check("Decimal", "'allow_rounding':true", &[("0.125", "\"0.12\""), ("99999999999999999999.999", OUT_OF_RANGE)]);
}

#[test]
fn numbers_as_people_write_them() {
    let ambiguous = "error: pass --decimal-separator";
    #[rustfmt::skip]
    check("Double", "", &[
        ("1,234.5", "1234.5"), ("1.234,5", "1234.5"), ("1\u{A0}234,5", "1234.5"), ("12,5", "12.5"), ("0,125", "0.125"),
        ("1,234,567", "1234567"), ("12,34,567", "1234567"), ("1'234", "1234"), ("(2.5)", "-2.5"), ("2-", "-2"), ("−２", "-2"),
        ("1,234", ambiguous), ("1,2,3", MALFORMED), ("12 kg", MALFORMED), ("1 2", MALFORMED), ("--1", MALFORMED),
    ]);
    check("Double", "'decimal_separator':','", &[("1,234", "1.234"), ("1.234", "1234"), ("1.5", MALFORMED)]);
    check("Int32", "'decimal_separator':'.'", &[("1,234", "1234"), ("1,5", MALFORMED)]);
    import("a Double, b Int32", "'delimiter':';'").check(&[
        ("1.234;1\n", "1.234,1"),
        ("1.234;1\n2,5;1\n", ambiguous),
        ("1;12.000\n", ambiguous),
        ("1.234.567;1\n45.678;1\n", ambiguous),
    ]);
    check(
        "Bool",
        "",
        &[("TRUE", "true"), ("no", "false"), ("Y", "true"), ("0", "false"), ("2", MALFORMED), ("truer", MALFORMED)],
    );
}

#[test]
fn dates_as_people_write_them() {
    let day = "\"2024-01-31\"";
    #[rustfmt::skip]
    check("Date", "", &[
        ("2024-01-31", day), ("20240131", day), ("19753", day), ("2024/1/31", day), ("31.01.2024", day), ("1/31/2024", day),
        ("31 Jan 2024", day), ("January 31st, 2024", day), ("2024-01-31 00:00:00", day), ("2024-01-31T08:00", INEXACT),
        ("03/04/2025", "error: pass --date-order"), ("31/01/24", "error: four digits"), ("2031-02-30", MALFORMED), ("1969-12-31", OUT_OF_RANGE),
    ]);
    for ty in ["Date32", "Datetime", "Timestamp"] {
        check(ty, "", &[("20310230", MALFORMED), ("19991301", MALFORMED)]);
    }
    check(
        "Date",
        "'date_order':'dmy'",
        &[("03/04/2025", "\"2025-04-03\""), ("1/31/2024", MALFORMED), ("Jan 31 2024", day)],
    );
    let time = "\"2024-01-31T20:05:00Z\"";
    #[rustfmt::skip]
    check("Datetime", "", &[
        ("2024-01-31 20:05:00.000", time), ("1706731500", time), ("2024-01-31T21:05+01", time), ("1/31/2024 8:05 PM", time),
        ("Wed, 31 Jan 2024 20:05:00 GMT", time), ("31/Jan/2024:15:05:00 -0500", time), ("2024-01-31 20:05:00 UTC", time),
        ("2024-01-31 21:05:00 +0100 CET", time), ("Wed Jan 31 2024 21:05:00 GMT+0100 (CET)", time), ("2024-01-31 8:05 +0000 PM", MALFORMED),
        ("2024-01-31 20:05:00.5", INEXACT), ("2024-01-31 24:00:00", MALFORMED), ("2024-01-31 20:05:00 EST", MALFORMED),
    ]);
    check("Timestamp64", "", &[("1969-12-31T23:59:59.1234567Z", "\"1969-12-31T23:59:59.123456Z\"")]);
    check(
        "Datetime",
        "'timezone':'Europe/Oslo'",
        &[("2024-01-31 21:05:00", time), ("2024-01-31T20:05:00Z", time), ("2024-03-31 02:30:00", "error: skip")],
    );
    check("Datetime", "'timezone':'-03:00'", &[("2024-01-31 17:05:00", time)]);
    check("Date", "'timezone':'asia/tokyo'", &[("31.01.2024", day)]);
    check("Interval", "", &[("-5", "-5"), ("PT1.5S", "1500000")]);
    #[rustfmt::skip]
    check("Interval", "", &[
        ("26:00:01", "93601000000"), ("-00:00:01.5", "-1500000"), ("1 day, 2:00:00", "93600000000"), ("2 days", "172800000000"),
        ("-1 days +23:59:59", "-1000000"), ("01:02", MALFORMED), ("1:75:00", MALFORMED), ("1 mon 2 days", MALFORMED),
    ]);
}

#[test]
fn fast_paths_agree_with_the_fallback() {
    let mut random = StdRng::seed_from_u64(1);
    let seeds = [
        "-12345678",
        "123456789012345678",
        "1234.56",
        "-0.000001234",
        "123456789.12345",
        "2024-02-29",
        "2024-02-29 23:59:59.123456Z",
        "true",
    ];
    let mutate = |_| {
        let mut text = seeds.choose(&mut random).unwrap().as_bytes().to_vec();
        for _ in 0..random.random_range(0..3) {
            let at = random.random_range(0..text.len());
            text[at] = *b"0123456789012345-+.:/eT".choose(&mut random).unwrap();
        }
        text.truncate(if random.random() { random.random_range(1..=text.len()) } else { text.len() });
        String::from_utf8(text).unwrap()
    };
    let texts: Vec<_> = (0..600).map(mutate).collect();
    for ty in ["Bool", "Int16", "Int64", "Uint64", "Float", "Double", "Decimal", "Date32", "Datetime", "Timestamp"] {
        let import = import(&format!("v {ty}"), "'max_errors':1000");
        // No fast path takes a leading space.
        let [fast, slow] = ["", " "].map(|space| {
            import.of(texts.iter().map(|text| format!("{space}{text}\n")).collect::<String>());
            import.printed(OutputFormat::Csv)
        });
        assert!(!fast.is_empty());
        assert_eq!(fast, slow, "{ty}");
    }
}
