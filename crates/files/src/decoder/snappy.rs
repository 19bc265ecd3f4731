//! Snappy decompression, which is most of the work of reading a usual Parquet file.
//!
//! Text compresses to short literals and copies in no order that a processor can predict. The main loop treats
//! both as one fixed-size move from a computed address, so it has no branch that depends on which it is.

use std::hint::select_unpredictable;

/// What the main loop moves for each element.
const MOVE_BYTES: usize = 32;
/// No element of three bytes yields more than 64.
const MAX_EXPANSION: usize = 22;

/// For each tag: the element's length, and the part of a copy's offset that is in the tag. Elements that the
/// main loop cannot take have a length that it declines.
const ELEMENTS: [(u8, u16); 256] = {
    let mut elements = [(u8::MAX, 0); 256];
    let mut tag = 0;
    while tag < 256 {
        elements[tag] = match tag & 3 {
            0 | 2 => (tag as u8 / 4 + 1, 0),
            1 => (tag as u8 / 4 % 8 + 4, (tag as u16 >> 5) << 8),
            _ => (u8::MAX, 0),
        };
        tag += 1;
    }
    elements
};

/// Returns `prefix` followed by the decompressed bytes, or `None` if they are damaged.
pub(super) fn decompress(prefix: &[u8], input: &[u8]) -> Option<Vec<u8>> {
    let mut at = input.iter().take(5).position(|byte| byte & 0x80 == 0)? + 1;
    let len = input[..at].iter().rfold(0, |len, byte| len << 7 | usize::from(byte & 0x7F));
    if len > input.len() * MAX_EXPANSION {
        return None;
    }
    let end = prefix.len() + len;
    let mut out = Vec::with_capacity(end);
    out.extend_from_slice(prefix);
    loop {
        at = short_elements(input, at, &mut out);
        if at == input.len() {
            return (out.len() == end).then_some(out);
        }
        at = any_element(input, at, &mut out, end)?;
    }
}

/// Decodes elements for as long as they are short and far from both ends, and returns where it stopped.
#[inline(always)]
fn short_elements(input: &[u8], mut at: usize, out: &mut Vec<u8>) -> usize {
    let (mut filled, capacity, start) = (out.len(), out.capacity(), out.as_mut_ptr());
    while at + MOVE_BYTES < input.len() && filled + MOVE_BYTES <= capacity {
        let tag = usize::from(input[at]);
        let (kind, (len, high_offset)) = (tag & 3, ELEMENTS[tag]);
        let (len, is_literal) = (usize::from(len), kind == 0);
        let trailer = usize::from(u16::from_le_bytes([input[at + 1], input[at + 2]]));
        let offset = trailer & [0, 0xFF, 0xFFFF, 0][kind] | usize::from(high_offset);
        if (len > MOVE_BYTES) | (offset > filled) | (select_unpredictable(is_literal, len, offset) < len) {
            break;
        }
        // SAFETY: the loop's condition leaves `MOVE_BYTES` to read after the tag and to write at `filled`.
        // A copy starts within the output, since `offset <= filled`, and so also ends within its capacity.
        // Its first `len` bytes are initialised, since `len <= offset`; `copy` allows the others not to be.
        unsafe {
            let from = select_unpredictable(is_literal, input.as_ptr().add(at + 1), start.add(filled - offset));
            std::ptr::copy(from, start.add(filled), MOVE_BYTES);
        }
        at += select_unpredictable(is_literal, (tag >> 2) + 2, kind + 1);
        filled += len;
    }
    // SAFETY: each element initialised the bytes that it added to `filled`, within the capacity.
    unsafe { out.set_len(filled) };
    at
}

fn any_element(input: &[u8], at: usize, out: &mut Vec<u8>, end: usize) -> Option<usize> {
    let tag = usize::from(input[at]);
    let trailer_bytes = [(tag >> 2).saturating_sub(59), 1, 2, 4][tag & 3];
    let next = at + 1 + trailer_bytes;
    let trailer = input.get(at + 1..next)?.iter().rfold(0, |number, &byte| number << 8 | usize::from(byte));
    let (len, offset) = match tag & 3 {
        0 if trailer_bytes > 0 => (trailer + 1, 0),
        1 => (usize::from(ELEMENTS[tag].0), trailer | usize::from(ELEMENTS[tag].1)),
        _ => ((tag >> 2) + 1, trailer),
    };
    let stop = Some(out.len() + len).filter(|&stop| stop <= end)?;
    if tag & 3 == 0 {
        out.extend_from_slice(input.get(next..next + len)?);
        return Some(next + len);
    }
    // A copy that overlaps itself repeats a pattern, and each step doubles what there is of it.
    let from = out.len().checked_sub(offset).filter(|_| offset > 0)?;
    while out.len() < stop {
        out.extend_from_within(from..out.len().min(from + stop - out.len()));
    }
    Some(next)
}
