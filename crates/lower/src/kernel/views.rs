//! Builds arrays of strings, and finds bytes in them, with no call or branch per byte.

use arrow::array::{ArrayRef, BinaryViewArray, NullBufferBuilder};
use arrow::buffer::Buffer;
use arrow::datatypes::DataType;
use std::sync::Arc;
use weir_types::{Result, error};
use wide::u8x16;

/// A view holds a string of up to this many bytes by itself.
const INLINE_BYTES: usize = 12;
/// A view's offset must stay within 31 bits.
const BUFFER_BYTES: usize = 1 << 30;

pub struct Strings {
    views: Vec<u128>,
    nulls: NullBufferBuilder,
    full: Vec<Buffer>,
    bytes: Vec<u8>,
}

impl Strings {
    pub fn with_capacity(count: usize) -> Self {
        Self {
            views: Vec::with_capacity(count),
            nulls: NullBufferBuilder::new(count),
            full: Vec::new(),
            bytes: Vec::new(),
        }
    }

    pub fn count(&self) -> usize {
        self.views.len()
    }

    #[inline]
    pub fn push(&mut self, text: Option<&[u8]>) {
        match text {
            Some(text) => self.push_start(text, text.len()),
            None => {
                self.views.push(0);
                self.nulls.append_null();
            }
        }
    }

    /// Appends the first `length` bytes. It is fastest when `text` goes on for 16.
    #[inline(always)]
    pub fn push_start(&mut self, text: &[u8], length: usize) {
        let head = u128::from_le_bytes(padded(text));
        self.nulls.append_non_null();
        if length <= INLINE_BYTES {
            return self.views.push((head & ((1 << (8 * length)) - 1)) << 32 | length as u128);
        }
        if self.bytes.len() > BUFFER_BYTES {
            self.full.push(std::mem::take(&mut self.bytes).into());
        }
        let place = (self.bytes.len() as u128) << 96 | (self.full.len() as u128) << 64;
        self.views.push(place | u128::from(head as u32) << 32 | length as u128);
        self.bytes.extend_from_slice(&text[..length]);
    }

    /// In the layout of String or of Utf8.
    pub fn finish(mut self, layout: &DataType) -> Result<ArrayRef> {
        self.full.push(self.bytes.into());
        // SAFETY: each view was made from its own bytes above: zero-padded if inline, else within its buffer.
        let strings = unsafe { BinaryViewArray::new_unchecked(self.views.into(), self.full, self.nulls.finish()) };
        Ok(match layout {
            DataType::Utf8View => Arc::new(
                strings.to_string_view().map_err(|_| error!(Query, "a computed Utf8 value is not valid UTF-8"))?,
            ),
            _ => Arc::new(strings),
        })
    }
}

/// The first bytes of a text, then zeros.
#[inline(always)]
pub fn padded<const N: usize>(text: &[u8]) -> [u8; N] {
    text.first_chunk().copied().unwrap_or_else(|| {
        let mut bytes = [0; N];
        bytes[..text.len()].copy_from_slice(text);
        bytes
    })
}

/// A bit for each of 16 bytes that is the one wanted.
#[inline(always)]
pub fn matches(bytes: [u8; 16], wanted: u8) -> u32 {
    u8x16::from(bytes).simd_eq(u8x16::splat(wanted)).to_bitmask()
}
