//! Builds a segment's substring index, a column at a time.

use crate::grams::{self, BITS_PER_MASK, BREAK, Hash, LONG_BYTES};
use crate::index::{ColumnIndex, SubstringIndex, VERSION, joined};
use crate::matching::INLINE_BYTES;
use arrow::array::{Array, ByteView};
use arrow::buffer::{Buffer, NullBuffer};
use itertools::Itertools;
use std::ops::Range;
use weir_types::text::{Formatter, Out};
use weir_types::{Error, Result, YqlType};

/// A granule has a power of two of rows, up to these. Its filter then stays in the processor's nearest cache.
const GRANULE_ROWS: usize = 1024;
const GRANULE_BYTES: usize = 64 << 10;
/// What a printed number or time is taken to need.
const PRINTED_BYTES: usize = 20;
/// A column is numeric if a run of six digits ends at one in so many of its bytes.
const NUMERIC_SHARE: usize = 8;
/// Bits of filter for each distinct gram, and at most for each byte. A number gives a search only a gram or two.
const NUMERIC_BITS: (usize, usize) = (12, 8);
const TEXT_BITS: (usize, usize) = (8, 3);
const MAX_WORDS: usize = 1 << 20;
/// Text is hashed this much at a time, which keeps the hashes in the nearest cache too.
const HASHED_BYTES: usize = 1024;
const RECENT_VALUES: usize = 256;

/// Whether each pair of bytes has occurred.
type Pairs = [u8; 1 << 16];

pub struct IndexBuilder {
    index: SubstringIndex,
    filters: Vec<u8>,
    pairs: Box<Pairs>,
    text: Vec<u8>,
    hashes: Vec<Hash>,
    filter: Vec<u64>,
}

impl Default for IndexBuilder {
    fn default() -> Self {
        let (index, filters, text, hashes, filter) = Default::default();
        Self { index, filters, pairs: Box::new([0; _]), text, hashes, filter }
    }
}

impl IndexBuilder {
    /// Columns come in order of number.
    pub fn add(&mut self, number: u32, ty: &YqlType, array: &dyn Array) -> Result<()> {
        if array.null_count() == array.len() {
            return Ok(());
        }
        let values = Values { formatter: Formatter::new(ty, array)?, nulls: array.nulls() };
        let row_bytes = values.bytes(0..array.len()).div_ceil(array.len() - array.null_count());
        let granule_rows = 1 << (GRANULE_BYTES / row_bytes).clamp(1, GRANULE_ROWS).ilog2();
        let granules = (0..array.len()).step_by(granule_rows).map(|first| first..array.len().min(first + granule_rows));
        let granules = granules.map(|rows| (values.bytes(rows.clone()), rows)).filter(|(bytes, _)| *bytes > 0);
        let granules = granules.collect_vec();

        let (_, fullest) = granules.iter().max_by_key(|(bytes, _)| bytes).expect("a value is not NULL");
        values.print(fullest.clone(), &mut self.text);
        let (words, is_numeric) = self.measure(granules.iter().map(|(bytes, _)| bytes).sum::<usize>() / granules.len());

        let (offset, slice_bytes) = (self.filters.len(), granules.len() * size_of::<u64>());
        self.filters.resize(offset + words * slice_bytes, 0);
        let mut has_long_grams = false;
        for (at, (_, rows)) in granules.iter().enumerate() {
            values.print(rows.clone(), &mut self.text);
            has_long_grams |= self.fill(words, is_numeric);
            note_pairs(&self.text, &mut self.pairs);
            for (slice, word) in self.filters[offset..].chunks_exact_mut(slice_bytes).zip(&self.filter) {
                slice.as_chunks_mut().0[at] = word.to_le_bytes();
            }
        }
        let (bytes, pairs) = self.take_pairs();
        let numbers = granules.iter().map(|(_, rows)| (rows.start / granule_rows) as u32);
        self.index.columns.push(ColumnIndex {
            number,
            bytes,
            pairs,
            has_long_grams,
            is_numeric,
            granule_rows: granule_rows as u32,
            granules: numbers.map(|number| number..number + 1).coalesce(joined).collect(),
            words: words as u32,
            offset: offset as u64,
        });
        Ok(())
    }

    /// The directory, for [`SubstringIndex::decode`], and the filters.
    pub fn finish(self) -> Result<(Vec<u8>, Vec<u8>)> {
        let directory = postcard::to_extend(&self.index, vec![VERSION]).map_err(Error::internal)?;
        Ok((directory, self.filters))
    }

    /// The words that a filter needs and whether the column is numeric, going by the text of one granule.
    fn measure(&mut self, average_bytes: usize) -> (usize, bool) {
        let count = |part| {
            self.hashes.clear();
            grams::hash_long(part, &mut self.hashes)
        };
        let is_numeric = self.text.chunks(HASHED_BYTES).map(count).sum::<usize>() * NUMERIC_SHARE >= self.text.len();
        self.fill(self.text.len().div_ceil(8).min(MAX_WORDS), is_numeric);
        let bits = (self.filter.len() * 64) as f64;
        let clear: usize = self.filter.iter().map(|word| word.count_zeros() as usize).sum();
        let distinct = (bits / clear.max(1) as f64).ln() * bits / f64::from(BITS_PER_MASK);
        let (per_gram, per_byte) = if is_numeric { NUMERIC_BITS } else { TEXT_BITS };
        ((distinct as usize * per_gram).min(average_bytes * per_byte).div_ceil(64).clamp(1, MAX_WORDS), is_numeric)
    }

    /// Makes the filter of the text. Whether that has a long gram.
    fn fill(&mut self, words: usize, is_numeric: bool) -> bool {
        self.filter.clear();
        self.filter.resize(words, 0);
        let (filter, mut long_grams) = (&mut self.filter[..], 0);
        for start in (0..self.text.len()).step_by(HASHED_BYTES) {
            let part = &self.text[start..self.text.len().min(start + HASHED_BYTES + LONG_BYTES)];
            self.hashes.clear();
            grams::hash_short(part, is_numeric, &mut self.hashes);
            if is_numeric && !self.hashes.iter().fold(false, |any, hash| any | hash.is_gram()) {
                self.hashes.clear();
            }
            long_grams += grams::hash_long(part, &mut self.hashes);
            insert(&self.hashes, filter);
        }
        long_grams > 0
    }

    fn take_pairs(&mut self) -> (Vec<u8>, Vec<u8>) {
        // Every byte of a text comes after another, if only after a break.
        let before = self.pairs.as_chunks_mut::<256>().0;
        let bytes = (BREAK + 1..=u8::MAX).filter(|&byte| before[usize::from(byte)] != [0; 256]).collect_vec();
        let mut pairs = vec![0; bytes.len().pow(2).div_ceil(8)];
        for (pair, (&first, &second)) in bytes.iter().cartesian_product(&bytes).enumerate() {
            pairs[pair / 8] |= before[usize::from(second)][usize::from(first)] << (pair % 8);
        }
        bytes.iter().for_each(|&byte| before[usize::from(byte)].fill(0));
        (bytes, pairs)
    }
}

fn insert(hashes: &[Hash], filter: &mut [u64]) {
    let words = filter.len();
    hashes.iter().map(|hash| hash.place(words)).for_each(|(word, mask)| filter[word] |= mask);
}

/// Nearly every pair has been seen before, and scattered loads are much quicker than scattered stores.
fn note_pairs(text: &[u8], pairs: &mut Pairs) {
    let index = |pair: &[u8; 2]| usize::from(u16::from_le_bytes(*pair));
    let mut note = |part: &[u8]| {
        if part.array_windows().fold(1, |all, pair| all & pairs[index(pair)]) == 0 {
            part.array_windows().for_each(|pair| pairs[index(pair)] = 1);
        }
    };
    let mut rest = text;
    while let Some(part) = rest.first_chunk::<33>() {
        note(part);
        rest = &rest[part.len() - 1..];
    }
    note(rest);
}

struct Values<'a> {
    formatter: Formatter<'a>,
    nulls: Option<&'a NullBuffer>,
}

impl Values<'_> {
    fn strings(&self) -> Option<(&[u128], &[Buffer])> {
        match &self.formatter {
            Formatter::Text(strings) => Some((strings.views(), strings.data_buffers())),
            Formatter::Bytes(strings) => Some((strings.views(), strings.data_buffers())),
            _ => None,
        }
    }

    fn valid(&self, rows: Range<usize>) -> impl Iterator<Item = usize> {
        rows.filter(|&row| self.nulls.is_none_or(|nulls| nulls.is_valid(row)))
    }

    /// Roughly the length of their text. It is 0 only if they are all NULL.
    fn bytes(&self, rows: Range<usize>) -> usize {
        let bytes = |&view: &u128| view as u32 as usize + 1;
        match (self.strings(), self.nulls) {
            (Some((views, _)), None) => views[rows].iter().map(bytes).sum(),
            (Some((views, _)), Some(_)) => self.valid(rows).map(|row| bytes(&views[row])).sum(),
            (None, _) => self.valid(rows).count() * PRINTED_BYTES,
        }
    }

    /// Their text in lower case, with breaks around each value. Most repeats of short strings are left out.
    fn print(&self, rows: Range<usize>, text: &mut Vec<u8>) {
        text.clear();
        text.push(BREAK);
        if let Some((views, buffers)) = self.strings() {
            let mut recent = [u128::MAX; RECENT_VALUES];
            for row in self.valid(rows) {
                let view = views[row];
                let ByteView { length, buffer_index, offset, .. } = view.into();
                if length as usize > INLINE_BYTES {
                    text.extend_from_slice(&buffers[buffer_index as usize][offset as usize..][..length as usize]);
                    text.push(BREAK);
                    continue;
                }
                let hash = (view as u64 ^ ((view >> 64) as u64).rotate_left(7)).wrapping_mul(0x9E37_79B9_7F4A_7C15);
                let is_new =
                    std::mem::replace(&mut recent[(hash >> (64 - RECENT_VALUES.ilog2())) as usize], view) != view;
                // A view is padded with zeros, which give the break.
                text.put(&(view >> 32).to_le_bytes(), (length as usize + 1) * usize::from(is_new));
            }
        } else {
            for row in self.valid(rows) {
                self.formatter.push(text, row);
                text.push(BREAK);
            }
        }
        text.make_ascii_lowercase();
    }
}
