//! Numbers for the distinct pairs of a number and a value, in the order in which they first come.
//!
//! A value is compared as 16 bytes that stand in its slot, so finding it follows no pointer. One number never stands for
//! two values, but a value may get two numbers, as the two zeros do. The second pass of GROUP BY joins those.

use arrow::array::{Array, ArrayRef, AsArray, GenericByteViewArray};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{ArrowNativeType, ByteViewType, DataType};
use foldhash::HashMap;
use weir_files::fixed_bytes;

/// No number of up to 8 bytes has these bits, and no view has such a length.
const NULL: u128 = u128::MAX;
const INLINE_BYTES: u32 = 12;
const SMALL_VALUES: usize = 1 << 16;
/// A long string is found no sooner here than by DataFusion, which would have to learn each one again.
const MAX_LONG: usize = 1 << 12;
const FIRST_SLOTS: usize = 512;
const FREE: Slot = Slot { low: 0, high: 0, prior: u32::MAX, number: 0 };

#[derive(Clone, Copy)]
struct Slot {
    low: u64,
    high: u64,
    prior: u32,
    number: u32,
}

#[derive(Default)]
pub struct Numbering {
    table: Table,
    /// Stand-ins for the strings that do not fit in a view.
    long: HashMap<Box<[u8]>, u128>,
    long_bytes: usize,
    /// The numbers of small integers, by value, or `u32::MAX`. It is empty unless this is the first key.
    small: Vec<u32>,
}

/// Open addressing, at most half full.
struct Table {
    slots: Vec<Slot>,
    count: u32,
    /// Odd, and random so that no input can be made to collide.
    factors: [u64; 3],
}

impl Default for Table {
    fn default() -> Self {
        Self { slots: vec![FREE; FIRST_SLOTS], count: 0, factors: rand::random::<[u64; 3]>().map(|factor| factor | 1) }
    }
}

impl Numbering {
    pub fn takes(layout: &DataType) -> bool {
        matches!(layout, DataType::Boolean | DataType::Utf8View | DataType::BinaryView)
            || layout.primitive_width().is_some_and(|width| width <= size_of::<u64>())
    }

    /// For the first key, whose rows all have the number 0.
    pub fn first() -> Self {
        Self { small: vec![u32::MAX; SMALL_VALUES], ..Self::default() }
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.table.slots[..]) + size_of_val(&self.small[..]) + self.long_bytes
    }

    pub fn has_many_long(&self) -> bool {
        self.long.len() > MAX_LONG
    }

    /// Replaces each row's number with that of its pair. Gives the first row of each pair that is new.
    pub fn refine(&mut self, numbers: &mut [usize], values: &ArrayRef) -> Vec<u32> {
        let layout = values.data_type();
        match (layout, layout.primitive_width()) {
            (DataType::Utf8View, _) => self.strings(numbers, values.as_string_view()),
            (DataType::BinaryView, _) => self.strings(numbers, values.as_binary_view()),
            (_, Some(1)) => self.fixed::<u8>(numbers, values),
            (_, Some(2)) => self.fixed::<u16>(numbers, values),
            (_, Some(4)) => self.fixed::<u32>(numbers, values),
            (_, Some(_)) => self.fixed::<u64>(numbers, values),
            (_, None) => {
                self.table.refine(numbers, values.as_boolean().values().iter().map(u128::from), values.nulls())
            }
        }
    }

    fn fixed<T: ArrowNativeType + Into<u128>>(&mut self, numbers: &mut [usize], values: &ArrayRef) -> Vec<u32> {
        let bytes = fixed_bytes(values, size_of::<T>());
        let (own, mut first_rows) = (bytes.typed_data::<T>(), Vec::new());
        let widest = own.iter().fold(0, |bits, value| bits | value.as_usize());
        let small = <&mut [u32; SMALL_VALUES]>::try_from(&mut self.small[..]);
        let Some(small) = small.ok().filter(|_| widest < SMALL_VALUES && values.null_count() == 0) else {
            return self.table.refine(numbers, own.iter().map(|&value| value.into()), values.nulls());
        };
        for (row, (number, &value)) in numbers.iter_mut().zip(own).enumerate() {
            let known = &mut small[value.as_usize() % SMALL_VALUES];
            if *known == u32::MAX {
                *known = self.table.count;
                self.table.count += 1;
                first_rows.push(row as u32);
            }
            *number = *known as usize;
        }
        first_rows
    }

    fn strings<T: ByteViewType>(&mut self, numbers: &mut [usize], values: &GenericByteViewArray<T>) -> Vec<u32> {
        let Self { table, long, long_bytes, .. } = self;
        if values.data_buffers().is_empty() {
            return table.refine(numbers, values.views().iter().copied(), values.nulls());
        }
        let mut views = values.views().to_vec();
        for (row, view) in views.iter_mut().enumerate().filter(|(_, view)| **view as u32 > INLINE_BYTES) {
            let bytes: &[u8] = values.value(row).as_ref();
            *view = long.get(bytes).copied().unwrap_or_else(|| {
                let new = (long.len() as u128) << u32::BITS | u128::from(INLINE_BYTES + 1);
                *long_bytes += bytes.len() + size_of::<(Box<[u8]>, u128)>();
                *long.entry(bytes.into()).or_insert(new)
            });
        }
        table.refine(numbers, views.iter().copied(), values.nulls())
    }
}

impl Table {
    fn refine(
        &mut self,
        numbers: &mut [usize],
        values: impl Iterator<Item = u128>,
        nulls: Option<&NullBuffer>,
    ) -> Vec<u32> {
        match nulls.filter(|nulls| nulls.null_count() > 0) {
            Some(nulls) => {
                self.number(numbers, values.zip(nulls).map(|(own, is_valid)| if is_valid { own } else { NULL }))
            }
            None => self.number(numbers, values),
        }
    }

    fn number(&mut self, numbers: &mut [usize], values: impl Iterator<Item = u128>) -> Vec<u32> {
        let (mut first_rows, factors, mut slots) = (Vec::new(), self.factors, &self.slots[..]);
        for (row, (number, value)) in numbers.iter_mut().zip(values).enumerate() {
            let pair = Slot { low: value as u64, high: (value >> u64::BITS) as u64, prior: *number as u32, number: 0 };
            let found = &slots[position(slots, factors, pair)];
            if found.prior == pair.prior {
                *number = found.number as usize;
            } else {
                first_rows.push(row as u32);
                *number = self.add(pair.low, pair.high, pair.prior) as usize;
                slots = &self.slots;
            }
        }
        first_rows
    }

    #[cold]
    fn add(&mut self, low: u64, high: u64, prior: u32) -> u32 {
        let new = Slot { low, high, prior, number: self.count };
        self.count += 1;
        self.put(new);
        // A collision costs a mispredicted branch, so a small table is kept nearly empty.
        let spread = if self.slots.len() < 1 << 15 { 16 } else { 2 };
        if self.count as usize * spread > self.slots.len() {
            let larger = vec![FREE; self.slots.len() * 4];
            let old = std::mem::replace(&mut self.slots, larger);
            old.into_iter().filter(|slot| slot.prior != FREE.prior).for_each(|slot| self.put(slot));
        }
        new.number
    }

    fn put(&mut self, slot: Slot) {
        let at = position(&self.slots, self.factors, slot);
        self.slots[at] = slot;
    }
}

/// Of the pair's slot, or of the free one that it would take.
#[inline(always)]
fn position(slots: &[Slot], factors: [u64; 3], Slot { low, high, prior, .. }: Slot) -> usize {
    let sum = low.wrapping_mul(factors[0]) ^ high.wrapping_mul(factors[1]) ^ u64::from(prior).wrapping_mul(factors[2]);
    // A product alone keeps the even steps of dates and ids, which some factors would turn into long runs.
    let mut at = ((sum ^ sum >> 32).wrapping_mul(factors[0]) >> 32) as usize;
    loop {
        at &= slots.len() - 1;
        let slot = &slots[at];
        if (slot.low ^ low) | (slot.high ^ high) | u64::from(slot.prior ^ prior) == 0 || slot.prior == FREE.prior {
            return at;
        }
        at += 1;
    }
}
