//! Short cells printed ahead, a column at a time.
//!
//! A loop over one column has no dispatch and no dependence between cells, so it runs several times as fast as
//! printing row by row. Rows are then put together from fixed-size moves.

use weir_types::text::Out;

/// A slot holds the text of a cell, and its length in the last byte.
pub(super) const SLOT_BYTES: usize = 32;

/// The length that marks a cell as too long or too unusual for a slot.
pub(super) const DEFERRED: usize = SLOT_BYTES;

/// A slot being written. It may scribble on the next one, which is written after it.
pub(super) struct Slot<'a> {
    bytes: &'a mut [u8; 2 * SLOT_BYTES],
    len: usize,
}

impl Slot<'_> {
    pub fn defer(&mut self) {
        self.len = DEFERRED;
    }
}

impl Out for Slot<'_> {
    #[inline(always)]
    fn put<const N: usize>(&mut self, bytes: &[u8; N], count: usize) {
        self.bytes[self.len % SLOT_BYTES..][..N].copy_from_slice(bytes);
        self.len += count;
    }

    #[inline(always)]
    fn put_slice(&mut self, bytes: &[u8]) {
        if let Some(room) = self.bytes.get_mut(self.len..self.len + bytes.len()) {
            room.copy_from_slice(bytes);
        }
        self.len += bytes.len();
    }
}

/// The slots of one column, and a spare one after them.
pub(super) struct Slots<'a>(pub &'a mut [u8]);

impl Slots<'_> {
    #[inline(never)]
    pub fn fill<T>(&mut self, values: impl IntoIterator<Item = T>, print: impl Fn(&mut Slot, T)) {
        for (index, value) in values.into_iter().enumerate() {
            let bytes = self.0[index * SLOT_BYTES..].first_chunk_mut().expect("there is a spare slot");
            let mut slot = Slot { bytes, len: 0 };
            print(&mut slot, value);
            slot.bytes[SLOT_BYTES - 1] = slot.len.min(DEFERRED) as u8;
        }
    }

    /// Gives one slot a text of up to four bytes.
    #[inline(always)]
    pub fn replace(&mut self, index: usize, text: &[u8; 4], len: usize) {
        self.0[index * SLOT_BYTES..][..4].copy_from_slice(text);
        self.0[(index + 1) * SLOT_BYTES - 1] = len as u8;
    }
}
