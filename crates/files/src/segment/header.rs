//! Page headers in Thrift's compact form, as Weir writes them.
//!
//! The `parquet` crate writes one only for a page whose buffer it owns, which would cost an allocation and a copy for
//! each. A field starts with a byte that has the distance from the previous field's id above its type.

use super::packing::put_zigzag;
use parquet::basic::Encoding;

const STOP: u8 = 0;
const TRUE: u8 = 1 << 4 | 1;
const FALSE: u8 = 1 << 4 | 2;
const I32: u8 = 1 << 4 | 5;
const STRUCT: u8 = 12;
const DICTIONARY_PAGE: usize = 2;
const DATA_PAGE_V2: usize = 3;
const DICTIONARY_FIELD: u8 = 4 << 4 | STRUCT;
const DATA_FIELD: u8 = 5 << 4 | STRUCT;
const DATA_ENCODINGS: [Encoding; 4] =
    [Encoding::PLAIN, Encoding::DELTA_BINARY_PACKED, Encoding::DELTA_LENGTH_BYTE_ARRAY, Encoding::RLE_DICTIONARY];

pub struct DictionaryPage<'a> {
    pub entries: usize,
    pub plain_bytes: usize,
    pub stored: &'a [u8],
}

pub struct DataPage<'a> {
    pub rows: usize,
    pub nulls: usize,
    pub encoding: Encoding,
    /// Empty if the column is not optional.
    pub levels: &'a [u8],
    /// Of the values, before compression.
    pub plain_bytes: usize,
    pub is_compressed: bool,
    pub stored: &'a [u8],
}

impl<'a> DictionaryPage<'a> {
    pub fn put(&self, out: &mut Vec<u8>) {
        put_numbers(out, &[DICTIONARY_PAGE, self.plain_bytes, self.stored.len()]);
        out.push(DICTIONARY_FIELD);
        put_numbers(out, &[self.entries, Encoding::PLAIN as usize]);
        out.extend_from_slice(&[STOP, STOP]);
        out.extend_from_slice(self.stored);
    }

    /// The page that `bytes` start with, if [`Self::put`] wrote it, and what follows.
    pub fn take(mut bytes: &'a [u8]) -> Option<(Self, &'a [u8])> {
        let [DICTIONARY_PAGE, plain_bytes, stored_bytes] = take_numbers(&mut bytes)? else { return None };
        bytes = bytes.strip_prefix(&[DICTIONARY_FIELD])?;
        let [entries, 0] = take_numbers(&mut bytes)? else { return None };
        let (stored, rest) = bytes.strip_prefix(&[STOP, STOP])?.split_at_checked(stored_bytes)?;
        Some((Self { entries, plain_bytes, stored }, rest))
    }
}

impl<'a> DataPage<'a> {
    pub fn put(&self, out: &mut Vec<u8>) {
        let Self { rows, nulls, encoding, levels, plain_bytes, is_compressed, stored } = *self;
        put_numbers(out, &[DATA_PAGE_V2, levels.len() + plain_bytes, levels.len() + stored.len()]);
        out.push(DATA_FIELD);
        put_numbers(out, &[rows, nulls, rows, encoding as usize, levels.len(), 0]);
        out.extend_from_slice(&[if is_compressed { TRUE } else { FALSE }, STOP, STOP]);
        out.extend_from_slice(levels);
        out.extend_from_slice(stored);
    }

    /// The page that `bytes` start with, if [`Self::put`] wrote it, and what follows.
    pub fn take(mut bytes: &'a [u8]) -> Option<(Self, &'a [u8])> {
        let [DATA_PAGE_V2, plain_bytes, stored_bytes] = take_numbers(&mut bytes)? else { return None };
        bytes = bytes.strip_prefix(&[DATA_FIELD])?;
        let [rows, nulls, _, encoding, level_bytes, 0] = take_numbers(&mut bytes)? else { return None };
        let [flag @ (TRUE | FALSE), STOP, STOP, body @ ..] = bytes else { return None };
        let (body, rest) = body.split_at_checked(stored_bytes)?;
        let (levels, stored) = body.split_at_checked(level_bytes)?;
        let encoding = DATA_ENCODINGS.into_iter().find(|&known| known as usize == encoding)?;
        let plain_bytes = plain_bytes.checked_sub(level_bytes)?;
        Some((Self { rows, nulls, encoding, levels, plain_bytes, is_compressed: *flag == TRUE, stored }, rest))
    }
}

/// Consecutive `i32` fields.
fn put_numbers(out: &mut Vec<u8>, numbers: &[usize]) {
    for &number in numbers {
        out.push(I32);
        put_zigzag(out, number as i64);
    }
}

fn take_numbers<const N: usize>(bytes: &mut &[u8]) -> Option<[usize; N]> {
    let mut numbers = [0; N];
    for number in &mut numbers {
        // Postcard writes an integer as Thrift does.
        let (value, rest) = postcard::take_from_bytes::<i32>(bytes.strip_prefix(&[I32])?).ok()?;
        (*number, *bytes) = (value.try_into().ok()?, rest);
    }
    Some(numbers)
}
