//! Short cells printed ahead, a column at a time.
//!
//! A loop over one column has no dispatch and no dependence between cells, so it runs several times as fast as
//! printing row by row. Rows are then put together from fixed-size moves.

use arrow::util::bit_iterator::BitIndexIterator;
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

pub(super) struct Slots<'a> {
    /// The slots of one column, and a spare one after them.
    pub bytes: &'a mut [u8],
    /// Every length given to a slot, or-ed together.
    pub lens: &'a mut usize,
    /// The slots that have a value, if the others are to be passed over.
    pub sparse: Option<BitIndexIterator<'a>>,
}

impl Slots<'_> {
    pub fn fill<T>(&mut self, values: impl IntoIterator<Item = T>, print: impl Fn(&mut Slot, T)) {
        let (mut values, mut next) = (values.into_iter(), 0);
        let Some(wanted) = self.sparse.take() else { return self.fill_at(values.enumerate(), print) };
        let value_at = |index| Some((index, values.nth(index - std::mem::replace(&mut next, index + 1))?));
        self.fill_at(wanted.map_while(value_at), print)
    }

    #[inline(never)]
    fn fill_at<T>(&mut self, values: impl Iterator<Item = (usize, T)>, print: impl Fn(&mut Slot, T)) {
        let mut lens = 0;
        for (index, value) in values {
            let bytes = self.bytes[index * SLOT_BYTES..].first_chunk_mut().expect("there is a spare slot");
            let mut slot = Slot { bytes, len: 0 };
            print(&mut slot, value);
            slot.bytes[SLOT_BYTES - 1] = slot.len.min(DEFERRED) as u8;
            lens |= slot.len.min(DEFERRED);
        }
        *self.lens |= lens;
    }

    /// Gives a text of up to four bytes to each of up to 64 slots from `first` on that has a bit in `chosen`.
    #[inline(always)]
    pub fn replace(&mut self, first: usize, mut chosen: u64, text: &[u8; 4], len: usize) {
        while chosen != 0 {
            let slot = &mut self.bytes[(first + chosen.trailing_zeros() as usize) * SLOT_BYTES..][..SLOT_BYTES];
            slot[..4].copy_from_slice(text);
            slot[SLOT_BYTES - 1] = len as u8;
            chosen &= chosen - 1;
        }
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

    /// The most that joining writes for a row, apart from deferred cells.
    pub fn row_room(&self) -> usize {
        self.lens.len() * (self.stride + SLOT_BYTES)
    }

    pub fn join(&self, out: &mut Vec<u8>, block: Block, deferred: PushDeferred) -> Result<(), usize> {
        // Joining is bound by its stores, so slots are moved by halves where that is enough.
        const HALF: usize = SLOT_BYTES / 2;
        let join = match (self.stride, block.lens & HALF == 0) {
            (1, true) => Self::join_by::<1, HALF>,
            (1, false) => Self::join_by::<1, SLOT_BYTES>,
            (16, true) => Self::join_by::<16, HALF>,
            (16, false) => Self::join_by::<16, SLOT_BYTES>,
            (32, _) => Self::join_by::<32, SLOT_BYTES>,
            _ => Self::join_by::<0, SLOT_BYTES>,
        };
        join(self, out, block, deferred)
    }

    /// `STRIDE` is the stride, or 0 if it is too large to be worth knowing in advance. `WIDTH` is a power of two
    /// above the length of every cell that is not deferred.
    #[inline(never)]
    fn join_by<const STRIDE: usize, const WIDTH: usize>(
        &self,
        out: &mut Vec<u8>,
        Block { slots, column_bytes, rows, .. }: Block,
        deferred: PushDeferred,
    ) -> Result<(), usize> {
        let (columns, stride) = (self.lens.len() - 1, if STRIDE == 0 { self.stride } else { STRIDE });
        assert!(stride == self.stride && rows * SLOT_BYTES <= column_bytes && columns * column_bytes <= slots.len());
        let (texts, lens, row_room) = (self.padded.as_ptr(), self.lens.as_ptr(), self.row_room());
        let (mut row, mut column) = (0, 0);
        loop {
            out.reserve((rows - row) * row_room);
            // SAFETY: a row, or the rest of one, is at most `columns + 1` texts and slots. Each is moved whole and
            // then advances `end` by no more than was moved, so all stays within `row_room`, and all before `end`
            // is initialised. The assertion covers the reads of slots, and `new` those of the texts.
            unsafe {
                let mut end = out.as_mut_ptr().add(out.len());
                'rows: while row < rows {
                    let mut slot = slots.as_ptr().wrapping_add(column * column_bytes + row * SLOT_BYTES);
                    loop {
                        let text_len = *lens.add(column);
                        end.copy_from_nonoverlapping(
                            texts.add(column * stride),
                            if STRIDE == 0 { text_len } else { STRIDE },
                        );
                        end = end.add(text_len);
                        if column == columns {
                            break;
                        }
                        let len = usize::from(*slot.add(SLOT_BYTES - 1));
                        if len >= WIDTH {
                            break 'rows;
                        }
                        end.copy_from_nonoverlapping(slot, WIDTH);
                        (end, slot, column) = (end.add(len), slot.wrapping_add(column_bytes), column + 1);
                    }
                    (row, column) = (row + 1, 0);
                }
                out.set_len(end.offset_from_unsigned(out.as_ptr()));
            }
            if row == rows {
                return Ok(());
            }
            deferred(out, column, row)?;
            column += 1;
        }
    }
}

/// The slots of some rows.
pub(super) struct Block<'a> {
    pub slots: &'a [u8],
    pub column_bytes: usize,
    pub rows: usize,
    /// As in [`Slots`].
    pub lens: usize,
}
