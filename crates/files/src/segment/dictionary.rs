//! Replaces the values of a column with indices into its distinct values, if there are few enough.

const MIN_VALUES: usize = 64;
/// So many repeats in a sample suggest that the distinct values are within its limit.
const SAMPLE_REPEATS: usize = 8;
const EMPTY: u16 = u16::MAX;

#[derive(Clone, Copy)]
pub struct Limit {
    entries: usize,
    sample_values: usize,
}

impl Limit {
    /// A reader decodes the whole dictionary to get at any row.
    pub const SEGMENT: Self = Self { entries: 16 << 10, sample_values: 384 };
    /// For a column that is read from end to end.
    pub const SCANNED: Self = Self { entries: 40 << 10, sample_values: 1024 };
}

pub struct Dictionary<T> {
    pub entries: Vec<T>,
    pub indices: Vec<u16>,
}

impl<T: Copy> Dictionary<T> {
    /// The top bits of `hash` must be well mixed.
    #[inline]
    pub fn build(values: &[T], limit: Limit, hash: impl Fn(T) -> u64, equal: impl Fn(T, T) -> bool) -> Option<Self> {
        if values.len() < MIN_VALUES {
            return None;
        }
        let most_entries = limit.entries.min(values.len() / 3);
        if values.len() > 2 * limit.sample_values {
            // Pairs of neighbours, to notice runs as well as values that recur far apart.
            let sample: Vec<T> = values
                .chunks_exact(values.len() / (limit.sample_values / 2))
                .flat_map(|part| [part[0], part[1]])
                .collect();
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
