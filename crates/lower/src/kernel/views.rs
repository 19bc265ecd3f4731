//! Reads and builds arrays of strings, and finds bytes in them, with no call or branch per byte.
//!
//! A part of a string is not copied: its view points into the buffer that holds the whole.

use super::datum::nulls_at;
use arrow::array::{Array, ArrayRef, BinaryViewArray};
use arrow::buffer::Buffer;
use arrow::datatypes::DataType;
use std::{ops::Range, sync::Arc};
use weir_types::room::{ITEM_BYTES, check_room, room_bytes};
use weir_types::{Result, error};
use wide::u8x16;

/// A view holds a string of up to this many bytes by itself.
const INLINE_BYTES: usize = 12;
/// A view's offset must stay within 31 bits.
const BUFFER_BYTES: usize = 1 << 30;

/// A string where it lies. The bytes after it may be read too, which lets its end be read in whole blocks.
#[derive(Clone, Copy)]
pub struct Text<'a> {
    /// From its start to the end of its buffer.
    pub rest: &'a [u8],
    pub length: usize,
    /// The number of that buffer, and above it the offset there.
    place: u64,
}

impl<'a> Text<'a> {
    #[inline(always)]
    pub fn of(array: &'a BinaryViewArray, row: usize) -> Self {
        let view = array.views()[row];
        let (length, place) = (view as u32 as usize, (view >> 64) as u64);
        let rest = match length {
            ..=INLINE_BYTES => &array.views().inner()[row * 16 + 4..],
            _ => &array.data_buffers()[place as u32 as usize][(place >> 32) as usize..],
        };
        Self { rest, length, place }
    }

    #[inline(always)]
    pub fn bytes(self) -> &'a [u8] {
        &self.rest[..self.length]
    }

    #[inline(always)]
    pub fn part(self, Range { start, end }: Range<usize>) -> Self {
        assert!(start <= end && end <= self.length);
        Self { rest: &self.rest[start..], length: end - start, place: self.place.wrapping_add((start as u64) << 32) }
    }

    /// The part that a slice is, if it is one.
    #[inline(always)]
    pub fn locate(self, slice: &[u8]) -> Option<Self> {
        let start = slice.as_ptr().addr().wrapping_sub(self.rest.as_ptr().addr());
        (start <= self.length && slice.len() <= self.length - start).then(|| self.part(start..start + slice.len()))
    }

    /// Calls `visit` with each position of a byte, in order.
    #[inline(always)]
    pub fn each_position(self, byte: u8, mut visit: impl FnMut(usize)) {
        let mut start = 0;
        while start < self.length {
            let block: [u8; 64] = padded(&self.rest[start..]);
            let all =
                block.as_chunks().0.iter().rev().fold(0, |all, quarter| all << 16 | u64::from(matches(*quarter, byte)));
            let mut found = all & u64::MAX >> 64usize.saturating_sub(self.length - start);
            while found != 0 {
                visit(start + found.trailing_zeros() as usize);
                found &= found - 1;
            }
            start += 64;
        }
    }

    /// Short strings are copied as whole blocks, with no call.
    #[inline(always)]
    pub fn append_to(self, out: &mut Vec<u8>) {
        match self.rest.first_chunk::<16>().filter(|_| self.length <= 16) {
            Some(block) => {
                out.extend_from_slice(block);
                out.truncate(out.len() - 16 + self.length);
            }
            None => out.extend_from_slice(self.bytes()),
        }
    }

    #[inline(always)]
    fn view(self) -> u128 {
        let head = u128::from_le_bytes(padded(self.rest));
        let inline = head & low_bytes(self.length.min(INLINE_BYTES));
        let body = std::hint::select_unpredictable(
            self.length <= INLINE_BYTES,
            inline,
            u128::from(self.place) << 32 | u128::from(head as u32),
        );
        body << 32 | self.length as u128
    }
}

/// A mask of up to 16 bytes.
#[inline(always)]
pub fn low_bytes(count: usize) -> u128 {
    static MASKS: [u128; 17] = {
        let (mut masks, mut count) = ([u128::MAX; 17], 0);
        while count < 16 {
            masks[count] = (1 << (8 * count)) - 1;
            count += 1;
        }
        masks
    };
    MASKS[count]
}

pub struct Strings {
    views: Vec<u128>,
    nulls: Vec<usize>,
    full: Vec<Buffer>,
    bytes: Vec<u8>,
    /// Of the full buffers that were written here.
    full_bytes: usize,
}

impl Strings {
    pub fn with_capacity(count: usize) -> Self {
        Self { views: Vec::with_capacity(count), nulls: Vec::new(), full: Vec::new(), bytes: Vec::new(), full_bytes: 0 }
    }

    /// Strings that may be parts of those in `source`.
    pub fn sharing(source: &BinaryViewArray, count: usize) -> Self {
        Self { full: source.data_buffers().to_vec(), ..Self::with_capacity(count) }
    }

    /// The strings of one width that fill a buffer of less than [`BUFFER_BYTES`].
    pub fn of_width(bytes: Vec<u8>, width: usize, count: usize) -> Self {
        let all = Text { rest: &bytes, length: bytes.len(), place: 0 };
        let views = (0..count).map(|row| all.part(row * width..(row + 1) * width).view()).collect();
        Self { views, bytes, ..Self::with_capacity(0) }
    }

    /// Each byte of each string as `change` gives it. `None` if `is_plain` is false of the bytes.
    #[inline(always)]
    pub fn mapped(
        texts: &BinaryViewArray,
        is_plain: impl Fn(&[u8]) -> bool,
        change: impl Fn(u8) -> u8,
    ) -> Option<Self> {
        /// Strings this close in their buffer are changed as one run, with what lies between them.
        const GAP_BYTES: u64 = 16;
        let mut strings = Self::with_capacity(texts.len());
        let (mut run, mut plain) = (0..0, true);
        let mut flush = |run: Range<u64>, out: &mut Vec<u8>| {
            let buffer = texts.data_buffers().get((run.start >> 32) as usize).map_or(&[][..], |buffer| buffer);
            let bytes = &buffer[run.start as u32 as usize..run.end as u32 as usize];
            plain &= is_plain(bytes);
            out.extend(bytes.iter().map(|byte| change(*byte)));
        };
        let mut heads = 0;
        for view in texts.views() {
            let (length, changed) = (*view as u32, u128::from_le_bytes(view.to_le_bytes().map(&change)));
            if length as usize <= INLINE_BYTES {
                heads |= view >> 32;
                strings.views.push((changed >> 32 & low_bytes(length as usize)) << 32 | u128::from(length));
                continue;
            }
            let start = ((view >> 64) as u64).rotate_left(32);
            if start < run.start || start > run.end + GAP_BYTES {
                flush(std::mem::replace(&mut run, start..start), &mut strings.bytes);
            }
            run.end = run.end.max(start + u64::from(length));
            let offset =
                Some(strings.bytes.len() as u64 + (start - run.start)).filter(|at| *at < BUFFER_BYTES as u64)?;
            strings.views.push(u128::from(offset) << 96 | changed & 0xffff_ffff << 32 | u128::from(length));
        }
        flush(run, &mut strings.bytes);
        (plain && is_plain(&heads.to_le_bytes())).then_some(strings)
    }

    pub fn count(&self) -> usize {
        self.views.len()
    }

    pub fn written_bytes(&self) -> usize {
        self.full_bytes + self.bytes.len()
    }

    /// Once there are more than fit, the rest are dropped, and [`Self::finish`] fails.
    #[inline(always)]
    fn push_view(&mut self, view: u128) {
        if self.views.len() < self.views.capacity() || self.views.len() * ITEM_BYTES <= room_bytes() {
            self.views.push(view);
        }
    }

    #[inline]
    pub fn push(&mut self, text: Option<&[u8]>) {
        match text {
            Some(text) => self.push_start(text, text.len()),
            None => {
                self.nulls.push(self.views.len());
                self.views.push(0);
            }
        }
    }

    /// Appends a text of the array that this one is [sharing](Self::sharing).
    #[inline(always)]
    pub fn push_part(&mut self, part: Text) {
        self.push_view(part.view());
    }

    /// Appends the first `length` bytes. It is fastest when `text` goes on for 16.
    #[inline(always)]
    pub fn push_start(&mut self, text: &[u8], length: usize) {
        if self.bytes.len() > BUFFER_BYTES {
            self.full_bytes += self.bytes.len();
            self.full.push(std::mem::take(&mut self.bytes).into());
        }
        let place = (self.bytes.len() as u64) << 32 | self.full.len() as u64;
        self.push_view(Text { rest: text, length, place }.view());
        if length > INLINE_BYTES {
            self.bytes.extend_from_slice(&text[..length]);
        }
    }

    /// In the layout of String or of Utf8.
    pub fn finish(mut self, layout: &DataType) -> Result<ArrayRef> {
        check_room(self.views.len() * ITEM_BYTES)?;
        self.full.extend((!self.bytes.is_empty()).then(|| self.bytes.into()));
        let nulls = nulls_at(&self.nulls, self.views.len());
        // SAFETY: each view was made from its own bytes: zero-padded if inline, else within a buffer of the shared
        // array, which come first, or within one of those written here.
        let strings = unsafe { BinaryViewArray::new_unchecked(self.views.into(), self.full, nulls) };
        debug_assert!(strings.to_data().validate_full().is_ok());
        match layout {
            DataType::Utf8View => {
                as_utf8(strings).ok_or_else(|| error!(Query, "a computed Utf8 value is not valid UTF-8"))
            }
            _ => Ok(Arc::new(strings)),
        }
    }
}

/// The same strings in the layout of Utf8, if all are valid, even those that a NULL hides.
pub fn as_utf8(strings: BinaryViewArray) -> Option<ArrayRef> {
    const HIGH_BITS: u128 = u128::MAX / 0xff * 0x80;
    let buffers = strings.data_buffers();
    let is_dense = buffers.iter().map(Buffer::len).sum::<usize>() <= 128 * strings.len();
    let are_buffers_ascii = is_dense && buffers.iter().all(|buffer| buffer.is_ascii());
    let is_valid = |(row, view): (usize, &u128)| {
        let is_ascii = if *view as u32 as usize <= INLINE_BYTES { view & HIGH_BITS == 0 } else { are_buffers_ascii };
        is_ascii
            || Some(strings.value(row)).is_some_and(|text| text.is_ascii() || simdutf8::basic::from_utf8(text).is_ok())
    };
    // SAFETY: every string has just been checked.
    strings
        .views()
        .iter()
        .enumerate()
        .all(is_valid)
        .then(|| Arc::new(unsafe { strings.clone().to_string_view_unchecked() }) as _)
}

/// The first bytes of a text, then zeros.
#[inline(always)]
pub fn padded<const N: usize>(text: &[u8]) -> [u8; N] {
    #[cold]
    fn short<const N: usize>(text: &[u8]) -> [u8; N] {
        let mut bytes = [0; N];
        bytes[..text.len()].copy_from_slice(text);
        bytes
    }
    text.first_chunk().copied().unwrap_or_else(|| short(text))
}

/// A bit for each of 16 bytes that is the one wanted.
#[inline(always)]
pub fn matches(bytes: [u8; 16], wanted: u8) -> u32 {
    u8x16::from(bytes).simd_eq(u8x16::splat(wanted)).to_bitmask()
}
