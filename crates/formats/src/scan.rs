//! Searches over 16-byte vectors, which every x86-64 and arm64 processor has.
//!
//! They are inlined and read whole blocks, so on short fields they beat a call to `memchr`.

use weir_types::text::Out;

pub(crate) type Block = wide::u8x16;

#[inline(always)]
pub(crate) fn equal(block: Block, byte: u8) -> Block {
    block.simd_eq(Block::splat(byte))
}

#[inline(always)]
pub(crate) fn at_most(block: Block, byte: u8) -> Block {
    block.min(Block::splat(byte)).simd_eq(block)
}

/// The bytes that end a run of plain text in a JSON string: a quote, a backslash or a control.
#[inline(always)]
pub(crate) fn json_specials(block: Block) -> Block {
    at_most(block, 0x1F) | equal(block, b'"') | equal(block, b'\\')
}

/// A bit for each of up to 64 bytes that `test` marks, the first in the lowest.
#[inline(always)]
pub(crate) fn marks<const N: usize>(bytes: &[u8; N], test: impl Fn(Block) -> Block) -> u64 {
    let mut bits = 0;
    for (index, block) in bytes.as_chunks().0.iter().enumerate() {
        bits |= u64::from(test(Block::from_array(*block)).to_bitmask()) << (16 * index);
    }
    bits
}

/// The position of the first byte that `test` marks, or 64.
#[inline(always)]
pub(crate) fn first_marked<const N: usize>(bytes: &[u8; N], test: impl Fn(Block) -> Block) -> usize {
    marks(bytes, test).trailing_zeros() as usize
}

/// The `N` bytes from `at` on, in a buffer that is padded so that they exist.
#[inline(always)]
pub(crate) fn window<const N: usize>(data: &[u8], at: usize) -> &[u8; N] {
    data[at..at + N].try_into().expect("the range has N bytes")
}

/// Copies text from `at` up to `len` or to the first byte that `stops` marks, and returns where it stopped.
/// Bytes of `text` past `len` are read but not used; without them the last block costs more.
#[inline(always)]
pub(crate) fn copy_plain(
    out: &mut Vec<u8>,
    text: &[u8],
    mut at: usize,
    len: usize,
    stops: impl Fn(Block) -> Block + Copy,
) -> usize {
    let mut padded;
    loop {
        let block = match text[at..].first_chunk::<32>() {
            Some(block) => block,
            None => {
                padded = pad(&text[at..]);
                &padded
            }
        };
        let marks = marks(block, stops);
        if marks == 0 && len - at > 32 {
            out.extend_from_slice(block);
            at += 32;
        } else {
            let count = (marks.trailing_zeros() as usize).min(len - at);
            out.put(block, count);
            return at + count;
        }
    }
}

#[cold]
pub(crate) fn pad<const N: usize>(text: &[u8]) -> [u8; N] {
    let mut block = [0; N];
    block[..text.len()].copy_from_slice(text);
    block
}
