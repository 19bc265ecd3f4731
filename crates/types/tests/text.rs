use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use weir_types::YqlType::{self, *};
use weir_types::text::{self, Formatter, Invalid, Value};

fn print(ty: &YqlType, value: Value) -> std::string::String {
    let array = text::array_of(ty, &mut [Some(value)].into_iter()).unwrap();
    let mut out = Vec::new();
    Formatter::new(ty, &array).unwrap().push(&mut out, 0);
    out.try_into().unwrap()
}

const MONEY: YqlType = Decimal { precision: 6, scale: 2 };

#[test]
fn text_is_printed_in_its_one_spelling() {
    #[rustfmt::skip]
    let cases = [
        (Bool, "TRUE", "true"), (Int8, "-128", "-128"), (Uint64, "+18446744073709551615", "18446744073709551615"),
        (Double, "1.0", "1"), (Double, "-0", "-0"), (Double, "0.30000000000000004", "0.30000000000000004"),
        (Double, "1e20", "100000000000000000000"), (Double, "1e21", "1e+21"), (Double, "1.5e-10", "0.00000000015"),
        (Double, "-1.5e-11", "-1.5e-11"), (Double, "NaN", "nan"), (Double, "-Infinity", "-inf"), (Float, "0.1", "0.1"),
        (MONEY, "12.50", "12.5"), (MONEY, "0.125", "0.12"), (MONEY, "0.135", "0.14"), (MONEY, "0.12501", "0.13"),
        (MONEY, "0.0009", "0"), (MONEY, "0.009", "0.01"), (MONEY, "-3e2", "-300"), (MONEY, "-inf", "-inf"),
        (MONEY, "nan", "nan"), (Decimal { precision: 35, scale: 20 }, "0.000000000012", "0.000000000012"),
        (DyNumber, "123.0", ".123e3"), (DyNumber, "-0.5", "-.5"), (DyNumber, "0e9", "0"),
        (Json, " [1.0]", " [1.0]"), (JsonDocument, r#"{"b":1, "a":[1.0], "b":2}"#, r#"{"a":[1],"b":2}"#),
        (Uuid, "00112233-4455-6677-8899-AABBCCDDEEFF", "00112233-4455-6677-8899-aabbccddeeff"),
        (Date, "20240229", "2024-02-29"), (Date32, "-144169-01-01", "-144169-01-01"), (Date32, "1-1-1", "0001-01-01"),
        (Datetime64, "148107-12-31T23:59:59Z", "148107-12-31T23:59:59Z"),
        (Datetime, "2024-05-06 07:08+0230", "2024-05-06T04:38:00Z"),
        (Timestamp64, "1969-12-31T23:59:59.1234567Z", "1969-12-31T23:59:59.123456Z"),
        (Interval, "-P1WT61M0.50S", "-P7DT1H1M0.5S"), (Interval, "P0D", "PT0S"),
        (TzDate, "2024-03-09,Europe/Oslo", "2024-03-09,Europe/Oslo"),
        (TzDate, "2024-03-09,America/Lima", "2024-03-09,America/Lima"),
        (TzDatetime, "2024-03-31T02:30:00,Europe/Oslo", "2024-03-31T03:30:00,Europe/Oslo"),
    ];
    for (ty, text, printed) in cases {
        assert_eq!(print(&ty, text::parse(&ty, text.as_bytes()).expect(text)), printed);
    }
}

#[test]
fn nothing_is_wrapped_or_clamped() {
    #[rustfmt::skip]
    let out_of_range = [
        (Uint16, "70000"), (Uint64, "-1"), (Float, "1e39"), (MONEY, "9999.995"), (MONEY, "1e999999"), (DyNumber, "1e126"),
        (Date, "1969-12-31"), (Date, "2106-01-01"), (Date32, "148108-01-01"), (Date32, "999999-01-01"), (Interval, "P49673D"),
    ];
    for (ty, text) in out_of_range {
        assert_eq!(text::parse(&ty, text.as_bytes()), Err(Invalid::OutOfRange), "{text}");
    }
    #[rustfmt::skip]
    let malformed = [
        (Int32, ""), (Int32, "1.5"), (MONEY, "."), (Json, "{"), (Date, "2031-02-30"), (Date, "2100-02-29"),
        (Date, "2024-01-01T01:00:00Z"), (Datetime, "2024-01-01T24:00:00Z"), (Interval, "P"), (Interval, "P1M"),
        (Interval, "P1DT"), (TzDate, "2024-03-09,Mars/Base"),
    ];
    for (ty, text) in malformed {
        assert_eq!(text::parse(&ty, text.as_bytes()), Err(Invalid::Malformed), "{text}");
    }
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn counted_types_read_back(seed: u128, shift in 0..128u32) {
        for ty in YqlType::PRIMITIVES.iter().chain(&[MONEY, Decimal { precision: 35, scale: 17 }]) {
            let Some(range) = ty.range().filter(|_| !ty.to_string().starts_with("Tz")) else { continue };
            let offset = ((seed >> shift) % (range.end() - range.start() + 1) as u128) as i128;
            for count in [range.start() + offset, range.end() - offset, offset.min(*range.end())] {
                let printed = print(ty, Value::Integer(count));
                prop_assert_eq!(text::parse(ty, printed.as_bytes()), Ok(Value::Integer(count)), "{}", printed);
            }
        }
    }

    #[test]
    fn floats_print_their_shortest_digits(any: f64, cents: i32) {
        for value in [any, f64::from(cents) / 100.0, f64::from(cents) / 1e7, f64::from(cents) * 1e9] {
            let printed = print(&Double, Value::Float(value));
            prop_assert_eq!(printed.parse::<f64>().unwrap().to_bits(), value.to_bits());
            prop_assert!(printed.len() <= value.to_string().len());
        }
    }

    #[test]
    fn the_calendar_agrees_with_chrono(days in -700_000..3_000_000) {
        use chrono::Datelike;
        let date = chrono::NaiveDate::from_epoch_days(days).unwrap();
        prop_assert_eq!(text::civil_from_days(days), (date.year(), date.month(), date.day()));
    }
}

#[test]
fn json_is_what_another_parser_accepts() {
    #[rustfmt::skip]
    const PIECES: [&[u8]; 24] = [
        b"{", b"}", b"[", b"]", b",", b":", b" ", b"\"", b"\\", b"0", b"12345678901234567", b"-", b".", b"e", b"+", b"null",
        b"\"k\":", b"\\u00e", b"\xc3", b"\xa9", b"\n", b"\x0c", b"tru", b"\"a long string of some length\"",
    ];
    let deep = format!("{}1{}", "[{\"a\":".repeat(70), "}]".repeat(70));
    let valid =
        [r#" {"a": [1.5e-3, -0, true, {}], "é\n\u00e9": "more than sixteen bytes, é"} "#, "[[], 10]", "7", &deep];
    let mut state = 1u64;
    let mut below = |limit: usize| {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (state >> 33) as usize % limit
    };
    for round in 0..20_000 {
        let mut text = valid[round % valid.len()].as_bytes().to_vec();
        for _ in 0..below(3) {
            let at = below(text.len() + 1);
            let piece = if below(4) == 0 { b"" } else { PIECES[below(PIECES.len())] };
            text.splice(at..text.len().min(at + below(2)), piece.iter().copied());
        }
        let expected =
            str::from_utf8(&text).is_ok_and(|text| serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok());
        assert_eq!(weir_types::text::is_json(&text), expected, "{}", text.escape_ascii());
    }
}
