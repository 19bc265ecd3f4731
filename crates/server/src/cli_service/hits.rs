//! The hits of a search as lines for people: path, key, column, and the match with the text around it.

use super::link::Link;
use super::results::Destination;
use crate::protocol::Output;
use arrow::array::{AsArray, RecordBatch};
use std::io::Write;
use weir_engine::{ResultSink, Rows};
use weir_search::Needle;
use weir_types::{Column, Result, printable};

/// How much of a value is shown on each side of the match.
const CONTEXT_BYTES: usize = 60;
const HIGHLIGHT: (&str, &str) = ("\x1b[1;31m", "\x1b[0m");

pub struct Excerpts<'a> {
    needle: Needle,
    highlight: (&'static str, &'static str),
    destination: Destination<'a>,
}

impl<'a> Excerpts<'a> {
    pub fn new(needle: Needle, is_coloured: bool, output: Output, link: &'a Link) -> Self {
        let highlight = if is_coloured { HIGHLIGHT } else { ("", "") };
        Self { needle, highlight, destination: Destination::new(output.handle, link) }
    }
}

impl ResultSink for Excerpts<'_> {
    fn result_set(&mut self, _: &[Column], rows: Rows) -> Result<()> {
        // Bytes that are not text have been replaced in the values, so they may be found only in that form.
        let replaced = String::from_utf8_lossy(self.needle.text());
        let needles = [self.needle.clone(), Needle::new(replaced.as_bytes(), self.needle.ignores_case())?];
        let highlight = self.highlight;
        let mut pieces = rows.map_pieces(1, move |batches| {
            let mut lines = String::new();
            batches.iter().for_each(|hits| push_lines(&mut lines, hits, &needles, highlight));
            Ok(lines)
        });
        let printed = pieces.try_for_each(|lines| Ok(self.destination.write_all(lines?.as_bytes())?));
        if self.destination.reader_left() { Ok(()) } else { printed }
    }
}

fn push_lines(lines: &mut String, hits: &RecordBatch, needles: &[Needle], (on, off): (&str, &str)) {
    let [path, key, column, value] = [0, 1, 2, 3].map(|at| hits.column(at).as_string_view());
    for row in 0..hits.num_rows() {
        for text in [path, key, column] {
            lines.push_str(&printable(text.value(row)));
            lines.push('\t');
        }
        let value = value.value(row);
        let found = needles.iter().find_map(|needle| needle.find(value.as_bytes())).unwrap_or(0..0);
        let [first, start] = [CONTEXT_BYTES, 0].map(|back| value.floor_char_boundary(found.start.saturating_sub(back)));
        let [end, last] = [0, CONTEXT_BYTES].map(|on| value.ceil_char_boundary(found.end + on));
        let cut = |is_cut| if is_cut { "…" } else { "" };
        for (mark, part) in [(cut(first > 0), first..start), (on, start..end), (off, end..last)] {
            lines.push_str(mark);
            lines.push_str(&printable(&value[part]));
        }
        lines.push_str(cut(last < value.len()));
        lines.push('\n');
    }
}
