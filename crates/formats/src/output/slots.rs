//! Short cells printed ahead, a column at a time.
//!
//! A loop over one column has no dispatch and no dependence between cells, so it runs several times as fast as
//! printing row by row. Rows are then put together from fixed-size moves.

use weir_types::text::Out;

/// A slot holds the text of a cell, and its length in the last byte.
pub(super) const SLOT_BYTES: usize = 32;

/// The length that marks a cell as too long or too unusual for a slot.
const DEFERRED: usize = SLOT_BYTES;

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

/// Prints a deferred cell, given its column and row, or fails with its column.
type PushDeferred<'a> = &'a mut dyn FnMut(&mut Vec<u8>, usize, usize) -> Result<(), usize>;

/// The text that every row repeats: what comes before each cell, and then what ends the row.
pub(super) struct Glue {
    /// Each text in turn, padded to whole moves.
    padded: Vec<u8>,
    lens: Vec<usize>,
    /// The padded size of each text.
    stride: usize,
}

impl Glue {
    pub fn new(texts: Vec<Vec<u8>>) -> Self {
        let stride = match texts.iter().map(Vec::len).max().unwrap_or(0) {
            ..=1 => 1,
            longest => longest.next_multiple_of(16),
        };
        let pad = |text: &Vec<u8>| [&text[..], &vec![0; stride - text.len()]].concat();
        Self { padded: texts.iter().flat_map(pad).collect(), lens: texts.iter().map(Vec::len).collect(), stride }
    }

    /// Appends `rows` rows from `slots`, which has `column_bytes` for each column.
    pub fn join(
        &self,
        out: &mut Vec<u8>,
        slots: &[u8],
        column_bytes: usize,
        rows: usize,
        deferred: PushDeferred,
    ) -> Result<(), usize> {
        match self.stride {
            1 => self.join_by::<1>(out, slots, column_bytes, rows, deferred),
            16 => self.join_by::<16>(out, slots, column_bytes, rows, deferred),
            32 => self.join_by::<32>(out, slots, column_bytes, rows, deferred),
            _ => self.join_by::<0>(out, slots, column_bytes, rows, deferred),
        }
    }

    /// `STRIDE` is the stride, or 0 if it is too large to be worth knowing in advance.
    #[inline(never)]
    fn join_by<const STRIDE: usize>(
        &self,
        out: &mut Vec<u8>,
        slots: &[u8],
        column_bytes: usize,
        rows: usize,
        deferred: PushDeferred,
    ) -> Result<(), usize> {
        let (columns, stride) = (self.lens.len() - 1, if STRIDE == 0 { self.stride } else { STRIDE });
        let row_room = (columns + 1) * (stride + SLOT_BYTES);
        assert!(stride == self.stride && rows * SLOT_BYTES <= column_bytes && columns * column_bytes <= slots.len());
        for row in 0..rows {
            let mut column = 0;
            loop {
                out.reserve(row_room);
                // SAFETY: a row, or the rest of one, is at most `columns + 1` texts and slots. Each is moved whole
                // and then advances `end` by no more than its size, so all stays within `row_room`, and all before
                // `end` is initialised. The assertion covers the reads of slots, and `new` those of the texts.
                unsafe {
                    let (start, mut slot) =
                        (out.as_mut_ptr(), slots.as_ptr().wrapping_add(column * column_bytes + row * SLOT_BYTES));
                    let (mut end, texts, lens) = (start.add(out.len()), self.padded.as_ptr(), self.lens.as_ptr());
                    loop {
                        end.copy_from_nonoverlapping(
                            texts.add(column * stride),
                            if STRIDE == 0 { *lens.add(column) } else { STRIDE },
                        );
                        end = end.add(*lens.add(column));
                        if column == columns || usize::from(*slot.add(SLOT_BYTES - 1)) >= DEFERRED {
                            break;
                        }
                        let len = usize::from(*slot.add(SLOT_BYTES - 1));
                        end.copy_from_nonoverlapping(slot, SLOT_BYTES);
                        (end, slot, column) = (end.add(len), slot.wrapping_add(column_bytes), column + 1);
                    }
                    out.set_len(end.offset_from_unsigned(start));
                }
                if column == columns {
                    break;
                }
                deferred(out, column, row)?;
                column += 1;
            }
        }
        Ok(())
    }
}
