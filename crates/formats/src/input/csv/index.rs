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
        let wanted = [dialect.newline, dialect.delimiter, b'"'];
        #[cfg(target_arch = "x86_64")]
        if avx2::is_available() {
            // SAFETY: the processor has the features that the function needs.
            return unsafe { avx2::build(self, wanted, data, from, len, run_bytes) };
        }
        let find = |block: &[u8; 64]| wanted.map(|byte| marks(block, |block| equal(block, byte)));
        build(self, data, from, len, run_bytes, find, prefix_xor);
    }
}

#[cfg(target_arch = "x86_64")]
mod avx2 {
    use super::Index;
    use std::arch::x86_64::*;

    pub fn is_available() -> bool {
        use is_x86_feature_detected as has;
        has!("avx2") && has!("bmi1") && has!("popcnt") && has!("pclmulqdq")
    }

    #[target_feature(enable = "avx2,bmi1,popcnt,pclmulqdq")]
    pub fn build(index: &mut Index, wanted: [u8; 3], data: &[u8], from: usize, len: usize, run_bytes: usize) {
        let [newline, delimiter, quote] =
            [_mm256_set1_epi8(wanted[0] as i8), _mm256_set1_epi8(wanted[1] as i8), _mm256_set1_epi8(wanted[2] as i8)];
        let find = |block: &[u8; 64]| {
            // The chunk has left the nearer caches by now, and hardware prefetching stops at each page.
            _mm_prefetch::<_MM_HINT_T0>(block.as_ptr().wrapping_add(2048).cast());
            let [low, high]: [__m256i; 2] = bytemuck::cast(*block);
            let bits = |half, byte| u64::from(_mm256_movemask_epi8(_mm256_cmpeq_epi8(half, byte)) as u32);
            let both = |byte| bits(low, byte) | bits(high, byte) << 32;
            [both(newline), both(delimiter), both(quote)]
        };
        let prefix_xor = |bits| {
            _mm_cvtsi128_si64(_mm_clmulepi64_si128::<0>(_mm_cvtsi64_si128(bits as i64), _mm_set1_epi8(-1))) as u64
        };
        super::build(index, data, from, len, run_bytes, find, prefix_xor);
    }
}

/// `find` marks the line ends, the delimiters and the quotes of a block.
#[inline(always)]
fn build(
    index: &mut Index,
    data: &[u8],
    from: usize,
    len: usize,
    run_bytes: usize,
    find: impl Fn(&[u8; 64]) -> [u64; 3],
    prefix_xor: impl Fn(u64) -> u64,
) {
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
        let [newlines, delimiters, mut quotes] = find(window(data, at));
        if in_quotes != 0 && quotes == 0 {
            at += 64;
            continue;
        }
        let live = if len - at < 64 { (1 << (len - at)) - 1 } else { u64::MAX };
        let mut separators = (newlines | delimiters) & live;
        if quotes | after_closing != 0 {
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

#[cfg(test)]
mod tests {
    use super::*;
    use rand::prelude::*;

    #[test]
    fn the_portable_index_is_the_same_as_this_processors() {
        let mut random = StdRng::seed_from_u64(1);
        let mut data: Vec<u8> = (0..4000).map(|_| *b"abc,,\n\"".choose(&mut random).unwrap()).collect();
        data.extend([0; 64]);
        let (mut chosen, mut portable) = (Index::default(), Index::default());
        chosen.build(
            Dialect { delimiter: b',', newline: b'\n', padded: false, backslash: false },
            &data,
            0,
            4000,
            4000,
        );
        let find = |block: &[u8; 64]| b"\n,\"".map(|byte| marks(block, |block| equal(block, byte)));
        build(&mut portable, &data, 0, 4000, 4000, find, prefix_xor);
        assert!(portable.record_ends.len() > 100);
        assert_eq!((chosen.starts, chosen.record_ends), (portable.starts, portable.record_ends));
    }
}
