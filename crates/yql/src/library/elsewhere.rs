//! What to write in place of the functions that other dialects of SQL have.

const ADVICE: [(&[&str], &str); 16] = [
    (&["round"], "Math::Round(x, -2) rounds to two decimal places"),
    (
        &["year", "month", "day", "hour", "minute", "date_part"],
        "use DateTime::GetYear(t), DateTime::GetMonth(t) and so on",
    ),
    (&["date_trunc", "time_bucket"], "use DateTime::MakeTimestamp(DateTime::StartOfMonth(t)) and the like"),
    (&["strftime", "to_char", "date_format"], r#"use DateTime::Format("%Y-%m-%d")(t)"#),
    (&["strptime", "to_date", "to_timestamp"], r#"use CAST, or DateTime::MakeDate(DateTime::Parse("%d.%m.%Y")(s))"#),
    (&["datediff", "date_diff"], "subtract the times, as in DateTime::ToDays(a - b)"),
    (&["dateadd", "date_add"], r#"add an interval, as in t + Interval("P7D")"#),
    (&["substr", "left", "right"], "use SUBSTRING on String or Unicode::Substring on Utf8, which count from 0"),
    (&["strpos", "instr", "position"], "use FIND, which counts from 0"),
    (&["concat"], "join strings with ||"),
    (&["split_part", "string_split"], "use String::SplitToList(s, separator)[n], which counts from 0"),
    (&["string_agg", "group_concat", "listagg"], "use ListConcat(AGGREGATE_LIST(s), separator)"),
    (&["array_agg"], "use AGGREGATE_LIST"),
    (&["any_value", "first"], "use SOME, or MIN_BY for a certain row"),
    (&["regexp_extract", "regexp_replace"], "use Re2::Capture(pattern)(s) or Re2::Replace(pattern)(s, replacement)"),
    (&["json_extract"], r#"use JSON_VALUE(j, "$.name")"#),
];

pub fn advice_for(function: &str) -> Option<&'static str> {
    ADVICE.iter().find(|(names, _)| names.iter().any(|name| name.eq_ignore_ascii_case(function))).map(|own| own.1)
}
