//! The substring index of one segment: a small directory, and filters of which a search reads a few slices.
//!
//! The directory has, for each column, its bytes, its pairs of bytes and whether it has long grams. Those rule most
//! columns out with no read, and are all that serves a needle of under four bytes.
//!
//! A column's rows are cut into granules, and each that has text has a Bloom filter of its grams. A gram sets bits in
//! one word, and the filters are stored word by word, so one short slice tells which granules may have it.

use crate::grams::{self, BREAK, LONG_BYTES};
use crate::needle::Needle;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use std::ops::Range;
use weir_types::{Result, bail, error};

pub(crate) const VERSION: u8 = 1;
/// Slices are read this many at a time, until no granule is left or the second number is reached.
const GRAMS_PER_READ: usize = 3;
const MAX_GRAMS: usize = 12;

#[derive(Default, Serialize, Deserialize)]
pub struct SubstringIndex {
    /// In order of number. A column that is all NULL is left out.
    pub(crate) columns: Vec<ColumnIndex>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct ColumnIndex {
    pub number: u32,
    /// Ascending, with ASCII letters in lower case.
    pub bytes: Vec<u8>,
    /// A bit for each two of `bytes`, set if they occur in that order.
    pub pairs: Vec<u8>,
    pub has_long_grams: bool,
    pub is_numeric: bool,
    pub granule_rows: u32,
    /// The granules that have a filter.
    pub granules: Vec<Range<u32>>,
    /// Of each filter.
    pub words: u32,
    pub offset: u64,
}

impl SubstringIndex {
    pub fn decode(directory: &[u8]) -> Result<Self> {
        let Some((&VERSION, encoded)) = directory.split_first() else {
            bail!(Unsupported, "its substring index is not of version {VERSION}, which this Weir reads; upgrade Weir");
        };
        postcard::from_bytes(encoded).map_err(|error| error!(Damaged, "{error}"))
    }

    pub fn memory_bytes(&self) -> usize {
        let bytes = |column: &ColumnIndex| column.bytes.len() + column.pairs.len() + size_of_val(&column.granules[..]);
        size_of_val(&self.columns[..]) + self.columns.iter().map(bytes).sum::<usize>()
    }

    /// Ascending ranges with every row in which the column holds the needle. The last may go past the segment's end.
    /// `read` gives ranges of the filters.
    pub fn candidates(
        &self,
        column: u32,
        needle: &Needle,
        read: impl Fn(&[Range<u64>]) -> Result<Vec<Vec<u8>>>,
    ) -> Result<Vec<Range<u32>>> {
        let Ok(at) = self.columns.binary_search_by_key(&column, |column| column.number) else { return Ok(Vec::new()) };
        let column = &self.columns[at];
        if !needle.stretches().iter().all(|spellings| spellings.iter().any(|spelling| column.may_hold(spelling))) {
            return Ok(Vec::new());
        }
        let mut left = vec![true; column.granules.iter().map(Range::len).sum()];
        for spellings in needle.stretches() {
            let mut any = vec![false; left.len()];
            for spelling in spellings.iter().filter(|spelling| column.may_hold(spelling)) {
                let passed = column.probe(spelling, left.clone(), &read)?;
                any.iter_mut().zip(passed).for_each(|(any, passed)| *any |= passed);
            }
            left = any;
        }
        let granules = column.granules.iter().cloned().flatten().zip(left).filter(|(_, is_left)| *is_left);
        let rows = granules.map(|(granule, _)| granule * column.granule_rows..(granule + 1) * column.granule_rows);
        Ok(rows.coalesce(joined).collect())
    }
}

pub(crate) fn joined(left: Range<u32>, right: Range<u32>) -> Result<Range<u32>, (Range<u32>, Range<u32>)> {
    if left.end == right.start { Ok(left.start..right.end) } else { Err((left, right)) }
}

impl ColumnIndex {
    fn may_hold(&self, spelling: &[u8]) -> bool {
        let has_pairs = |part: &[u8]| {
            let mut before = None;
            part.iter().all(|byte| {
                let Ok(at) = self.bytes.binary_search(byte) else { return false };
                let pair = before.replace(at).map(|before| before * self.bytes.len() + at);
                pair.is_none_or(|pair| self.pairs[pair / 8] >> (pair % 8) & 1 == 1)
            })
        };
        (self.has_long_grams || !spelling.windows(LONG_BYTES).any(|bytes| bytes.iter().all(u8::is_ascii_digit)))
            && spelling.split(|&byte| byte == BREAK).all(has_pairs)
    }

    /// Clears the granules that lack a gram of the spelling.
    fn probe(
        &self,
        spelling: &[u8],
        mut left: Vec<bool>,
        read: impl Fn(&[Range<u64>]) -> Result<Vec<Vec<u8>>>,
    ) -> Result<Vec<bool>> {
        let mut all = Vec::new();
        grams::hash_long(spelling, &mut all);
        grams::hash_short(spelling, self.is_numeric, &mut all);
        all.retain(|hash| hash.is_gram());
        // Neighbouring grams tend to occur together, so each read takes some from all over.
        let reads = all.len().div_ceil(GRAMS_PER_READ);
        let slice_bytes = (left.len() * size_of::<u64>()) as u64;
        for first in (0..reads).take(MAX_GRAMS / GRAMS_PER_READ) {
            if !left.contains(&true) {
                break;
            }
            let places = all[first..].iter().step_by(reads).map(|gram| gram.place(self.words as usize));
            let starts = places.clone().map(|(word, _)| self.offset + word as u64 * slice_bytes);
            let slices = read(&starts.map(|start| start..start + slice_bytes).collect_vec())?;
            for ((_, mask), slice) in places.zip(slices) {
                for (is_left, word) in left.iter_mut().zip(slice.as_chunks().0) {
                    *is_left &= u64::from_le_bytes(*word) & mask == mask;
                }
            }
        }
        Ok(left)
    }
}
