//! Sorts rows by key, keeping the last row of each key or all of them.
//!
//! A radix sort on the leading bits in which the keys differ settles nearly every row; the few that
//! still tie are sorted again in the same way, on the bits that follow.

use crate::key::Keys;

/// Below this many rows, comparing is quicker than counting.
const RADIX_MIN_ROWS: usize = 256;
const MAX_DIGIT_BITS: u32 = 12;
/// Marks a row in the order that a later row with the same key replaces.
const REPLACED: u32 = u32::MAX;

pub struct Sorted {
    /// The rows to keep, in key order; `None` if that is all of them, as they are.
    pub order: Option<Vec<u32>>,
    /// A row whose key occurs more than once.
    pub repeated: Option<usize>,
}

pub fn sort_unique(keys: &Keys) -> Sorted {
    let is_sorted = match keys.words() {
        Some(words) => words.is_sorted_by(|left, right| left < right),
        None => (1..keys.len()).all(|row| *keys.get(row - 1) < *keys.get(row)),
    };
    if is_sorted {
        return Sorted { order: None, repeated: None };
    }
    let (mut order, repeated) = Sorter::run(keys, false);
    if repeated.is_some() {
        order.retain(|&row| row != REPLACED);
    }
    Sorted { order: Some(order), repeated }
}

/// Keys of any origin that compare as bytes. None may be the start of another.
pub struct ByteKeys {
    bytes: Vec<u8>,
    offsets: Vec<usize>,
}

impl Default for ByteKeys {
    fn default() -> Self {
        Self { bytes: Vec::new(), offsets: vec![0] }
    }
}

impl ByteKeys {
    #[inline]
    pub fn push(&mut self, key: &[u8]) {
        self.bytes.extend_from_slice(key);
        self.offsets.push(self.bytes.len());
    }

    /// Every row, with those of one key in the order in which they came.
    pub fn into_order(self) -> Vec<u32> {
        Sorter::run(&Keys::Bytes { bytes: self.bytes, offsets: self.offsets }, true).0
    }
}

struct Sorter<'a> {
    keys: &'a Keys,
    keeps_repeats: bool,
    repeated: Option<usize>,
    /// A row in the low half, under its sort bits.
    items: Vec<u64>,
    spare: Vec<u64>,
    /// Spans of the order that are still to sort. Their rows ascend.
    ties: Vec<(usize, usize)>,
}

impl Sorter<'_> {
    fn run(keys: &Keys, keeps_repeats: bool) -> (Vec<u32>, Option<usize>) {
        let (mut order, ties) = ((0..keys.len() as u32).collect::<Vec<_>>(), vec![(0, keys.len())]);
        let mut sorter = Sorter { keys, keeps_repeats, repeated: None, items: Vec::new(), spare: Vec::new(), ties };
        while let Some((start, end)) = sorter.ties.pop() {
            sorter.sort(&mut order[start..end], start);
        }
        (order, sorter.repeated)
    }

    fn sort(&mut self, rows: &mut [u32], offset: usize) {
        if rows.len() < RADIX_MIN_ROWS {
            return self.sort_by_comparing(rows);
        }
        self.items.clear();
        match self.keys {
            Keys::Words { words, .. } => self.items.extend(rows.iter().map(|&row| words[row as usize])),
            Keys::Bytes { bytes, offsets } => {
                let key = |&row: &u32| &bytes[offsets[row as usize]..offsets[row as usize + 1]];
                let places = differing_places(rows.iter().map(key));
                let word =
                    |key: &[u8]| places.iter().fold(0, |word, &at| word << 8 | u64::from(*key.get(at).unwrap_or(&0)));
                self.items.extend(rows.iter().map(key).map(word));
            }
        }
        let (low, high) = self.items.iter().fold((u64::MAX, 0), |(low, high), &word| (low.min(word), high.max(word)));
        if low == high {
            return self.keep_last(rows);
        }
        let spread_bits = (high - low).ilog2() + 1;
        let most_bits = if self.keys.words().is_some() { rows.len().ilog2() + 6 } else { 32 };
        let passes = (spread_bits.min(most_bits).min(32)).div_ceil(MAX_DIGIT_BITS);
        let bits = spread_bits.min(passes * MAX_DIGIT_BITS).min(32);
        for (item, &row) in self.items.iter_mut().zip(&*rows) {
            *item = (*item - low) >> (spread_bits - bits) << 32 | u64::from(row);
        }
        let digit_bits = bits.div_ceil(passes);
        for pass in 0..passes {
            self.distribute(32 + pass * digit_bits, digit_bits);
        }
        for (row, &item) in rows.iter_mut().zip(&self.items) {
            *row = item as u32;
        }
        let items = std::mem::take(&mut self.items);
        let mut start = 0;
        for tied in items.chunk_by(|left, right| left >> 32 == right >> 32) {
            let end = start + tied.len();
            match tied.len() {
                1 => {}
                ..RADIX_MIN_ROWS => self.sort_by_comparing(&mut rows[start..end]),
                _ => self.ties.push((offset + start, offset + end)),
            }
            start = end;
        }
        self.items = items;
    }

    /// One stable counting pass.
    fn distribute(&mut self, shift: u32, digit_bits: u32) {
        let mask = (1 << digit_bits.min(MAX_DIGIT_BITS)) - 1;
        let digit = |item: u64| (item >> shift) as usize & mask;
        let mut next = [0u32; 1 << MAX_DIGIT_BITS];
        for &item in &self.items {
            next[digit(item)] += 1;
        }
        next[..=mask].iter_mut().fold(0, |before, count| before + std::mem::replace(count, before));
        self.spare.resize(self.items.len(), 0);
        for &item in &self.items {
            let at = &mut next[digit(item)];
            self.spare[*at as usize] = item;
            *at += 1;
        }
        std::mem::swap(&mut self.items, &mut self.spare);
    }

    fn sort_by_comparing(&mut self, rows: &mut [u32]) {
        match self.keys {
            Keys::Words { words, .. } => self.sort_by(rows, |row| words[row]),
            Keys::Bytes { bytes, offsets } => self.sort_by(rows, |row| &bytes[offsets[row]..offsets[row + 1]]),
        }
    }

    fn sort_by<K: Ord>(&mut self, rows: &mut [u32], key: impl Fn(usize) -> K) {
        rows.sort_by_key(|&row| key(row as usize));
        for equal in rows.chunk_by_mut(|&left, &right| key(left as usize) == key(right as usize)) {
            self.keep_last(equal);
        }
    }

    fn keep_last(&mut self, equal: &mut [u32]) {
        if let [earlier @ .., last] = equal
            && !(earlier.is_empty() || self.keeps_repeats)
        {
            earlier.fill(REPLACED);
            self.repeated = Some(*last as usize);
        }
    }
}

/// The first few byte positions at which the keys are not all alike. No key is a prefix of another,
/// so there is one unless the keys are equal.
fn differing_places<'a>(mut keys: impl Iterator<Item = &'a [u8]>) -> Vec<usize> {
    let Some(first) = keys.next() else { return Vec::new() };
    let mut differences = vec![0u8; first.len()];
    for key in keys {
        for ((difference, left), right) in differences.iter_mut().zip(first).zip(key) {
            *difference |= left ^ right;
        }
    }
    (0..first.len()).filter(|&at| differences[at] != 0).take(8).collect()
}
