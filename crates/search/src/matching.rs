//! The rows of an array that hold a needle.
//!
//! Starting a search costs as much as running it over hundreds of bytes. So buffers are searched whole, and only
//! then is a match traced to its row.

use crate::needle::Needle;
use arrow::array::{Array, BooleanBufferBuilder, ByteView, GenericByteViewArray};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::ByteViewType;
use std::ops::Range;
use weir_types::text::Formatter;
use weir_types::{Result, YqlType};

/// A view holds a string of up to this length itself, after four bytes of length.
pub(crate) const INLINE_BYTES: usize = 12;
const VIEW_BYTES: usize = 16;
/// Values that each start this soon after the last are a streak. A search looks as far ahead as that has gone.
const NEIGHBOUR_BYTES: usize = 256;
const LOOK_AHEAD_BYTES: usize = 16 << 10;
/// So many values of a dictionary are remembered, and so tested once.
const KNOWN_VALUES: usize = 256;
/// Numbers are printed this many at a time, so that their text stays in the processor's cache.
const PRINTED_ROWS: usize = 1024;

impl Needle {
    /// The rows whose text holds the needle. NULL never does.
    pub fn matches(&self, ty: &YqlType, array: &dyn Array) -> Result<BooleanBuffer> {
        let formatter = Formatter::new(ty, array)?;
        let mut found = BooleanBufferBuilder::new(array.len());
        found.append_n(array.len(), self.text().is_empty());
        if !self.text().is_empty() && self.may_be_in(ty) && array.null_count() < array.len() {
            match formatter {
                Formatter::Text(strings) => self.mark_strings(strings, &mut found),
                Formatter::Bytes(strings) => self.mark_strings(strings, &mut found),
                formatter => self.mark_printed(&formatter, array, &mut found),
            }
        }
        let found = found.finish();
        Ok(array.nulls().map_or_else(|| found.clone(), |nulls| &found & nulls.inner()))
    }

    fn mark_strings<T: ByteViewType>(&self, strings: &GenericByteViewArray<T>, found: &mut BooleanBufferBuilder) {
        let (views, buffers) = (strings.views(), strings.data_buffers());
        let (inline, mut from) = (views.inner().as_slice(), 0);
        while let Some(hit) = self.find(&inline[from..]) {
            let row = (from + hit.start) / VIEW_BYTES;
            let (start, len) = (row * VIEW_BYTES + 4, views[row] as u32 as usize);
            let is_within = start <= from + hit.start && from + hit.end <= start + len;
            if len <= INLINE_BYTES && (is_within || self.find(&inline[start..start + len]).is_some()) {
                found.set_bit(row, true);
            }
            from = (row + 1) * VIEW_BYTES;
        }

        // Buffers smaller than the views are a dictionary's, or few values are in them.
        let is_small = buffers.iter().map(|buffer| buffer.len()).sum::<usize>() <= inline.len();
        if is_small && buffers.iter().all(|buffer| self.find(buffer).is_none()) {
            return;
        }
        let (mut searched, mut streak, mut known) = (Searched::default(), 0..0, [(0, false); KNOWN_VALUES]);
        for (row, &view) in views.iter().enumerate().filter(|(_, view)| **view as u32 as usize > INLINE_BYTES) {
            let ByteView { length, buffer_index, offset, .. } = view.into();
            let value = offset as usize..offset as usize + length as usize;
            let follows = value.start.wrapping_sub(streak.end) <= NEIGHBOUR_BYTES;
            streak = if follows { streak.start } else { value.start }..value.end;
            let holds = searched.verdict(buffer_index, &value).unwrap_or_else(|| {
                let (buffer, known) = (&buffers[buffer_index as usize], &mut known[value.start / 8 % KNOWN_VALUES]);
                if known.0 != view {
                    let ahead = (value.start - streak.start).min(LOOK_AHEAD_BYTES);
                    searched =
                        Searched::new(self, buffer_index, buffer, value.start..buffer.len().min(value.end + ahead));
                    let verdict = searched.verdict(buffer_index, &value);
                    *known = (view, verdict.unwrap_or_else(|| self.find(&buffer[value.clone()]).is_some()));
                }
                known.1
            });
            if holds {
                found.set_bit(row, true);
            }
        }
    }

    fn mark_printed(&self, formatter: &Formatter, array: &dyn Array, found: &mut BooleanBufferBuilder) {
        let (mut text, mut starts, nulls) = (Vec::new(), Vec::new(), array.nulls());
        for first in (0..array.len()).step_by(PRINTED_ROWS) {
            text.clear();
            starts.clear();
            for row in first..array.len().min(first + PRINTED_ROWS) {
                starts.push(text.len());
                if nulls.is_none_or(|nulls| nulls.is_valid(row)) {
                    formatter.push(&mut text, row);
                    text.push(b'\n');
                }
            }
            starts.push(text.len());
            let mut next = 0;
            while let Some(hit) = self.find(&text[starts[next]..]) {
                let from = starts[next];
                next += starts[next..].iter().take_while(|&&start| start <= from + hit.start).count();
                if from + hit.end < starts[next] {
                    found.set_bit(first + next - 1, true);
                }
            }
        }
    }
}

/// What the last search of a buffer showed: no match lies within `clear`, and `hit` is the first after its start.
#[derive(Default)]
struct Searched {
    buffer_index: u32,
    clear: Range<usize>,
    hit: Option<Range<usize>>,
}

impl Searched {
    fn new(needle: &Needle, buffer_index: u32, buffer: &[u8], part: Range<usize>) -> Self {
        let hit = needle.find(&buffer[part.clone()]).map(|hit| part.start + hit.start..part.start + hit.end);
        Self { buffer_index, clear: part.start..hit.as_ref().map_or(part.end, |hit| hit.start), hit }
    }

    #[inline]
    fn verdict(&self, buffer_index: u32, value: &Range<usize>) -> Option<bool> {
        if buffer_index != self.buffer_index || value.start < self.clear.start {
            return None;
        } else if value.end <= self.clear.end {
            return Some(false);
        }
        self.hit.as_ref().filter(|hit| value.start <= hit.start && hit.end <= value.end).map(|_| true)
    }
}
