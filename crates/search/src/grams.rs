//! The grams of a text, and their places in a Bloom filter. Stored indexes depend on every constant here.
//!
//! A gram is any four bytes, or six digits: there are too few shorter runs of digits to tell numbers apart.
//! Whether some bytes are a gram depends on those bytes alone, so a text has all the grams of each of its parts.

/// Parts values, and is in no gram.
pub const BREAK: u8 = 0;
pub const BITS_PER_MASK: u32 = 4;
const SHORT_BYTES: u32 = 4;
const LONG_BYTES: u32 = 6;

/// Words with [`BITS_PER_MASK`] bits set.
static MASKS: [u64; 256] = {
    let (mut masks, mut at, mut seed) = ([0u64; 256], 0, 1u64);
    while at < masks.len() {
        seed = seed.wrapping_mul(0x5851_F42D_4C95_7F2D).wrapping_add(0x1405_7B7E_F767_814F);
        masks[at] |= 1 << (seed >> 58);
        at += (masks[at].count_ones() == BITS_PER_MASK) as usize;
    }
    masks
};

/// The word of a filter that stands for a gram, and the bits that it sets there.
#[inline(always)]
pub fn place(gram: u64, words: usize) -> (usize, u64) {
    let product = u128::from(gram) * 0x9E37_79B9_7F4A_7C15;
    let hash = product as u64 ^ (product >> 64) as u64;
    (
        (((hash >> 32) * words as u64) >> 32) as usize,
        MASKS[usize::from((hash >> 24) as u8)].rotate_left(hash as u32 >> 18),
    )
}

/// The end of a text that is read a byte at a time.
#[derive(Default, Clone, Copy)]
pub struct Tail {
    bytes: u64,
    unbroken: u32,
    pub digits: u32,
}

impl Tail {
    #[inline(always)]
    pub fn push(&mut self, byte: u8) {
        self.bytes = self.bytes << 8 | u64::from(byte);
        self.unbroken = (self.unbroken + 1) & u32::from(byte != BREAK).wrapping_neg();
        self.digits = (self.digits + 1) & u32::from(byte.is_ascii_digit()).wrapping_neg();
    }

    #[inline(always)]
    pub fn pair(self) -> u16 {
        self.bytes as u16
    }

    /// The last four bytes, and whether they are a gram. In a numeric column, four digits are not.
    #[inline(always)]
    pub fn short(self, is_numeric: bool) -> (u64, bool) {
        (u64::from(self.bytes as u32), (self.unbroken >= SHORT_BYTES) & !(is_numeric & (self.digits >= SHORT_BYTES)))
    }

    #[inline(always)]
    pub fn long(self) -> Option<u64> {
        (self.digits >= LONG_BYTES).then_some(self.bytes & ((1 << (8 * LONG_BYTES)) - 1))
    }
}

/// The tail after each byte.
pub fn tails(text: &[u8]) -> impl Iterator<Item = Tail> + Clone {
    text.iter().scan(Tail::default(), |tail, &byte| {
        tail.push(byte);
        Some(*tail)
    })
}
