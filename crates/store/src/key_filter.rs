//! Bloom filters, which spare reads by key most of the cost of overlapping segments.
//!
//! No file holds one. A segment's is built from its keys once enough searches of it have been in vain,
//! and lives in the cache. So imports pay nothing, and neither do tables that are only scanned.

use crate::catalog::TypedColumn;
use crate::key::Keys;
use crate::reader::Reader;
use crate::segment::Segment;
use hashbrown::DefaultHashBuilder;
use std::hash::{BuildHasher, Hasher};
use std::ops::Range;
use std::sync::atomic::Ordering;
use std::sync::{Arc, LazyLock};
use weir_files::{CacheKey, Part};
use weir_types::Result;

/// With five bits a key, about one absent key in 2,000 passes.
const KEYS_PER_WORD: usize = 2;
const BITS_PER_KEY: usize = 5;
/// A filter is built after one vain search for so many rows, and no sooner than after the second number.
const ROWS_PER_VAIN_SEARCH: usize = 512;
const LEAST_VAIN_SEARCHES: usize = 64;

static HASHER: LazyLock<DefaultHashBuilder> = LazyLock::new(Default::default);

/// All of a key's bits are in one word, so a test is one read of memory.
pub struct KeyFilter(Vec<u64>);

/// What a key is to any filter.
#[derive(Clone, Copy)]
pub struct Probe {
    place: u32,
    bits: u64,
}

impl Probe {
    /// For a key that is no longer sought. It costs no trip to memory, and all but never passes.
    pub const SPENT: Self = Self { place: 0, bits: u64::MAX };

    #[inline]
    pub fn of(key: &[u8]) -> Self {
        let mut hasher = HASHER.build_hasher();
        hasher.write(key);
        let hash = hasher.finish().wrapping_mul(0x9E37_79B9_7F4A_7C15);
        Self {
            place: (hash >> 32) as u32,
            bits: (0..BITS_PER_KEY).fold(0, |bits, at| bits | 1 << (hash >> (2 + 6 * at) & 63)),
        }
    }

    #[inline]
    fn word(self, words: usize) -> usize {
        ((u64::from(self.place) * words as u64) >> 32) as usize
    }
}

impl KeyFilter {
    /// Those of the positions whose keys the segment may have. No branch keeps the reads from overlapping.
    pub fn passing(&self, probes: &[Probe], positions: Range<usize>) -> Vec<usize> {
        let (mut passed, mut count) = (vec![0; positions.len()], 0);
        for (probe, at) in probes[positions.clone()].iter().zip(positions) {
            passed[count] = at;
            count += usize::from(self.0[probe.word(self.0.len())] & probe.bits == probe.bits);
        }
        passed.truncate(count);
        passed
    }
}

impl Reader {
    /// The segment's filter, if it has one or has now earned one.
    pub(crate) fn key_filter(&self, segment: &Segment, key: &[TypedColumn]) -> Result<Option<Arc<KeyFilter>>> {
        let cached = CacheKey { file: segment.id.0, part: Part::KeyFilter };
        let (found, words) = (self.cache().get(cached), segment.rows().div_ceil(KEYS_PER_WORD));
        let has_earned = segment.vain_searches.load(Ordering::Relaxed)
            >= LEAST_VAIN_SEARCHES.max(segment.rows() / ROWS_PER_VAIN_SEARCH);
        if found.is_some() || !has_earned {
            return Ok(found);
        }
        segment.vain_searches.store(0, Ordering::Relaxed);
        let mut filter = vec![0; words];
        for block in 0..segment.blocks() {
            let keys = Keys::encode(&self.window(segment, key, segment.block_rows(block))?);
            (0..keys.len())
                .map(|row| Probe::of(&keys.get(row)))
                .for_each(|probe| filter[probe.word(words)] |= probe.bits);
        }
        let filter = Arc::new(KeyFilter(filter));
        self.cache().insert(cached, filter.clone(), words * size_of::<u64>());
        Ok(Some(filter))
    }
}
