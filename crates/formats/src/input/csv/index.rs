//! The positions of the separators in a run of records, found 64 bytes at a time.

use super::{Dialect, MAX_FIELDS};
use crate::scan::{equal, marks, window};

#[derive(Default)]
pub(super) struct Index {
    /// The position after each separator, beginning with the start of the run. Entries after the last
    /// record's are leftovers.
    pub starts: Vec<u32>,
    /// For each record, the index in `starts` of the position after its line end.
    pub record_ends: Vec<u32>,
    pub has_quotes: bool,
    /// Whether a closing quote is anywhere followed by something other than a separator.
    pub has_inner_quotes: bool,
}

impl Index {
    /// Indexes the records in about `run_bytes` from `from`, and at least one. `data[from..len]` is whole records.
    pub fn build(&mut self, dialect: Dialect, data: &[u8], from: usize, len: usize, run_bytes: usize) {
        build(self, dialect, data, from, len, run_bytes);
    }
}

#[multiversion::multiversion(targets("x86_64+avx2+bmi1+bmi2+popcnt"))]
fn build(index: &mut Index, dialect: Dialect, data: &[u8], from: usize, len: usize, run_bytes: usize) {
    let Index { starts, record_ends, .. } = index;
    record_ends.clear();
    starts.resize(starts.len().max(1), 0);
    starts[0] = from as u32;
    let (mut count, mut limit) = (1, MAX_FIELDS);
    let (mut any_quotes, mut inner_quotes) = (0, 0);
    // What the previous block leaves: all ones inside quotes, and a bit if it ended in a separator or closing quote.
    let (mut in_quotes, mut after_separator, mut after_closing) = (0u64, 1u64, 0u64);
    let mut at = from;
    while at < len && (at - from < run_bytes || record_ends.is_empty()) {
        let block: &[u8; 64] = window(data, at);
        let live = if len - at < 64 { (1 << (len - at)) - 1 } else { u64::MAX };
        let newlines = marks(block, |block| equal(block, dialect.newline));
        let mut separators = (newlines | marks(block, |block| equal(block, dialect.delimiter))) & live;
        let mut quotes = marks(block, |block| equal(block, b'"'));
        if quotes | in_quotes | after_closing != 0 {
            let (quoted, closing) = loop {
                let quoted = prefix_xor(quotes) ^ in_quotes;
                let closing = quotes & !quoted;
                let may_open = (separators & !quoted | closing) << 1 | after_separator | after_closing;
                let stray = quotes & quoted & !may_open;
                if stray == 0 {
                    break (quoted, closing);
                }
                // Only the first stray quote is certain, since it changes the meaning of all that follow.
                quotes ^= stray & stray.wrapping_neg();
            };
            separators &= !quoted;
            any_quotes |= quotes;
            inner_quotes |= (closing << 1 | after_closing) & !separators;
            (in_quotes, after_closing) = ((quoted as i64 >> 63) as u64, closing >> 63);
        }
        after_separator = separators >> 63;

        count = count.min(limit);
        let mut line_ends = newlines & separators;
        while line_ends != 0 {
            let earlier = separators & (line_ends - 1) & !line_ends;
            record_ends.push(count as u32 + earlier.count_ones());
            limit = count + 64 + MAX_FIELDS;
            line_ends &= line_ends - 1;
        }
        if starts.len() < count + 64 {
            starts.resize(2 * (count + 64), 0);
        }
        // Eight at a time whether or not there are that many: a branch per separator would be mispredicted.
        let found = separators.count_ones() as usize;
        for group in &mut starts[count..count + 64].as_chunks_mut::<8>().0[..found.div_ceil(8)] {
            for start in group {
                *start = at as u32 + 1 + separators.trailing_zeros();
                separators &= separators.wrapping_sub(1);
            }
        }
        count += found;
        at += 64;
    }
    (index.has_quotes, index.has_inner_quotes) = (any_quotes != 0, inner_quotes != 0);
}

/// Sets each bit that has an odd number of set bits at or below it.
#[inline(always)]
fn prefix_xor(bits: u64) -> u64 {
    [1, 2, 4, 8, 16, 32].iter().fold(bits, |bits, shift| bits ^ bits << shift)
}
