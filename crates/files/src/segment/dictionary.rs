//! Replaces the values of a column with indices into its distinct values, if there are few enough.

const MIN_VALUES: usize = 64;
/// A reader decodes the whole dictionary to get at any row.
const MAX_ENTRIES: usize = 16 << 10;
const SAMPLE_VALUES: usize = 384;
/// So many repeats in the sample suggest some thousands of distinct values at most.
const SAMPLE_REPEATS: usize = 8;
const EMPTY: u16 = u16::MAX;

pub struct Dictionary<T> {
    pub entries: Vec<T>,
    pub indices: Vec<u16>,
}

impl<T: Copy> Dictionary<T> {
    /// The top bits of `hash` must be well mixed.
    #[inline]
    pub fn build(values: &[T], hash: impl Fn(T) -> u64, equal: impl Fn(T, T) -> bool) -> Option<Self> {
        if values.len() < MIN_VALUES {
            return None;
        }
        let most_entries = MAX_ENTRIES.min(values.len() / 3);
        if values.len() > 2 * SAMPLE_VALUES {
            // Pairs of neighbours, to notice runs as well as values that recur far apart.
            let sample: Vec<T> =
                values.chunks_exact(values.len() / (SAMPLE_VALUES / 2)).flat_map(|part| [part[0], part[1]]).collect();
            Self::with_at_most(sample.len() - SAMPLE_REPEATS, &sample, &hash, &equal)?;
        }
        Self::with_at_most(most_entries, values, &hash, &equal)
    }

    #[inline]
    fn with_at_most(
        most: usize,
        values: &[T],
        hash: &impl Fn(T) -> u64,
        equal: &impl Fn(T, T) -> bool,
    ) -> Option<Self> {
        let mut slots = vec![EMPTY; (3 * most).next_power_of_two()];
        let (shift, mask) = (u64::BITS - slots.len().ilog2(), slots.len() - 1);
        let mut entries: Vec<T> = Vec::new();
        let mut indices = vec![0; values.len()];
        for (index, &value) in indices.iter_mut().zip(values) {
            let mut slot = (hash(value) >> shift) as usize;
            *index = loop {
                match entries.get(usize::from(slots[slot])) {
                    Some(&entry) if equal(entry, value) => break slots[slot],
                    Some(_) => slot = (slot + 1) & mask,
                    None if entries.len() == most => return None,
                    None => {
                        slots[slot] = entries.len() as u16;
                        entries.push(value);
                        break slots[slot];
                    }
                }
            };
        }
        Some(Self { entries, indices })
    }
}

/// Hashes two words.
#[inline]
pub fn mix(low: u64, high: u64) -> u64 {
    let product = u128::from(low ^ 0x243F_6A88_85A3_08D3) * u128::from(high ^ 0x9E37_79B9_7F4A_7C15);
    product as u64 ^ (product >> 64) as u64
}
