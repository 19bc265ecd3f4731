//! Tables, sizes and times as descriptions show them.

use bytesize::ByteSize;
use chrono::{DateTime, SecondsFormat, Utc};
use comfy_table::Table;

pub fn boxed<const N: usize>(header: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    // Single lines throughout, and none between rows, as YDB draws them.
    const LINES: &str = "││──├─┼┤│    ┬┴┌┐└┘";
    Table::new().load_preset(LINES).set_header(header).add_rows(rows).to_string()
}

pub fn size(bytes: u64) -> String {
    ByteSize(bytes).display().si().to_string()
}

pub fn moment(micros: i64) -> String {
    DateTime::from_timestamp_micros(micros)
        .unwrap_or(DateTime::<Utc>::MAX_UTC)
        .to_rfc3339_opts(SecondsFormat::Micros, true)
}

/// Names and keys come from users' files.
pub fn printable(text: &str) -> String {
    weir_types::printable(text).into()
}

/// As [`printable`], for a query: it keeps its lines.
pub fn printable_lines(text: &str) -> String {
    text.lines().map(|line| printable(&line.replace('\t', "    "))).collect::<Vec<_>>().join("\n")
}
