//! The grams of a text, and their places in a Bloom filter. Stored indexes depend on every constant here.
//!
//! A short gram is any four bytes. A long one is six digits: there are too few shorter runs to tell numbers apart.
//! Whether some bytes are a gram depends on those bytes alone, so a text has all the grams of each of its parts.

use itertools::izip;
use multiversion::multiversion;

/// Parts values, and is in no gram.
pub const BREAK: u8 = 0;
pub const BITS_PER_MASK: u32 = 4;
pub const LONG_BYTES: usize = 6;
const SHORT_BYTES: usize = 4;

/// The odd ones have [`BITS_PER_MASK`] bits set, and the even ones none.
static MASKS: [u64; 256] = {
    let (mut masks, mut at, mut seed) = ([0u64; 256], 1, 1u64);
    while at < masks.len() {
        seed = seed.wrapping_mul(0x5851_F42D_4C95_7F2D).wrapping_add(0x1405_7B7E_F767_814F);
        masks[at] |= 1 << (seed >> 58);
        at += 2 * (masks[at].count_ones() == BITS_PER_MASK) as usize;
    }
    masks
};

/// Of the bytes at one position of a text. It is odd if they are a gram; the rest set no bits, which saves a branch.
#[derive(Clone, Copy)]
pub struct Hash(u32);

impl Hash {
    #[inline(always)]
    fn new(bytes: u32, is_gram: bool) -> Self {
        let mixed = bytes.wrapping_mul(0x9E37_79B1);
        let mixed = (mixed ^ mixed >> 15).wrapping_mul(0x85EB_CA6B);
        Self((mixed ^ mixed >> 16) & !1 | u32::from(is_gram))
    }

    #[inline(always)]
    pub fn is_gram(self) -> bool {
        self.0 & 1 == 1
    }

    /// The word of a filter that stands for it, and the bits that it sets there.
    #[inline(always)]
    pub fn place(self, words: usize) -> (usize, u64) {
        (((u64::from(self.0) * words as u64) >> 32) as usize, MASKS[usize::from(self.0 as u8)].rotate_left(self.0 >> 8))
    }
}

/// Adds the hash of each four bytes. In a numeric column, four digits are not a gram.
#[multiversion(targets("x86_64+avx2"))]
pub fn hash_short(text: &[u8], is_numeric: bool, hashes: &mut Vec<Hash>) {
    if text.len() < SHORT_BYTES {
        return;
    }
    let start = hashes.len();
    hashes.resize(start + text.len() + 1 - SHORT_BYTES, Hash(0));
    for (hash, &a, &b, &c, &d) in izip!(&mut hashes[start..], text, &text[1..], &text[2..], &text[3..]) {
        let is_broken = a.min(b).min(c).min(d) == BREAK;
        let is_number = digit(a).max(digit(b)).max(digit(c)).max(digit(d)) <= 9;
        let bytes = u32::from(a) | u32::from(b) << 8 | u32::from(c) << 16 | u32::from(d) << 24;
        *hash = Hash::new(bytes, !(is_broken | (is_numeric & is_number)));
    }
}

/// Adds the hash of each six bytes, unless none of them are a gram. Gives how many are.
#[multiversion(targets("x86_64+avx2"))]
pub fn hash_long(text: &[u8], hashes: &mut Vec<Hash>) -> usize {
    if text.len() < LONG_BYTES {
        return 0;
    }
    let sixes = || izip!(text, &text[1..], &text[2..], &text[3..], &text[4..], &text[5..]);
    let are_digits = |(a, b, c, d, e, f): (&u8, &u8, &u8, &u8, &u8, &u8)| {
        digit(*a).max(digit(*b)).max(digit(*c)).max(digit(*d)).max(digit(*e)).max(digit(*f)) <= 9
    };
    let mut has_any = false;
    for six in sixes() {
        has_any |= are_digits(six);
    }
    if !has_any {
        return 0;
    }
    let (start, mut count) = (hashes.len(), 0);
    hashes.resize(start + text.len() + 1 - LONG_BYTES, Hash(0));
    for (hash, six @ (&a, &b, &c, &d, &e, &f)) in hashes[start..].iter_mut().zip(sixes()) {
        let [high, middle, low] = [a << 4 | b & 15, c << 4 | d & 15, e << 4 | f & 15];
        *hash = Hash::new(u32::from(high) << 16 | u32::from(middle) << 8 | u32::from(low), are_digits(six));
        count += u32::from(hash.is_gram());
    }
    count as usize
}

/// Over 9 unless it is one.
#[inline(always)]
fn digit(byte: u8) -> u8 {
    byte.wrapping_sub(b'0')
}
