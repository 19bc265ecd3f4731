//! A hash table that numbers pairs of a number and 16 bytes. They stand in their slot, so finding one follows no pointer.

use arrow::buffer::NullBuffer;
use prefetch_index::prefetch_index;

/// No number of up to 8 bytes has these bits, and no string's view has such a length.
const NULL: u128 = u128::MAX;
const FIRST_SLOTS: usize = 512;
/// A table of fewer stays in the processor's cache.
const MANY_SLOTS: usize = 1 << 15;
/// In a larger one, the slots of so many rows are fetched first, so that their waits for memory overlap.
const ROWS_AHEAD: usize = 64;
const FREE: Slot = Slot { low: 0, high: 0, prior: u32::MAX, number: 0 };

#[derive(Clone, Copy)]
struct Slot {
    low: u64,
    high: u64,
    prior: u32,
    number: u32,
}

/// Open addressing, at most half full.
pub struct Table {
    slots: Vec<Slot>,
    /// Some numbers have no pair here.
    pairs: usize,
    count: u32,
    /// Odd, and random so that no input can be made to collide.
    factors: [u64; 3],
}

impl Default for Table {
    fn default() -> Self {
        Self {
            slots: vec![FREE; FIRST_SLOTS],
            pairs: 0,
            count: 0,
            factors: rand::random::<[u64; 3]>().map(|factor| factor | 1),
        }
    }
}

impl Table {
    pub fn count(&self) -> usize {
        self.count as usize
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.slots[..])
    }

    /// A number that no pair has.
    pub fn next_number(&mut self) -> u32 {
        self.count += 1;
        self.count - 1
    }

    /// Replaces each row's number with that of its pair. Gives the first row of each pair that is new.
    pub fn refine(
        &mut self,
        numbers: &mut [usize],
        value: impl Fn(usize) -> u128,
        nulls: Option<&NullBuffer>,
    ) -> Vec<u32> {
        match nulls.filter(|nulls| nulls.null_count() > 0) {
            Some(nulls) => self.number(numbers, |row| if nulls.is_valid(row) { value(row) } else { NULL }),
            None => self.number(numbers, value),
        }
    }

    fn number(&mut self, numbers: &mut [usize], value: impl Fn(usize) -> u128) -> Vec<u32> {
        let (mut first_rows, factors, mut slots) = (Vec::new(), self.factors, &self.slots[..]);
        let pair = |row: usize, prior: usize| {
            let value = value(row);
            Slot { low: value as u64, high: (value >> u64::BITS) as u64, prior: prior as u32, number: 0 }
        };
        for (start, numbers) in (0..).step_by(ROWS_AHEAD).zip(numbers.chunks_mut(ROWS_AHEAD)) {
            if slots.len() > MANY_SLOTS {
                let homes = (start..).zip(&*numbers).map(|(row, &prior)| home(factors, pair(row, prior)));
                homes.for_each(|at| prefetch_index(slots, at & (slots.len() - 1)));
            }
            for (row, number) in (start..).zip(numbers) {
                let pair = pair(row, *number);
                let found = &slots[position(slots, factors, pair)];
                if found.prior == pair.prior {
                    *number = found.number as usize;
                } else {
                    first_rows.push(row as u32);
                    *number = self.add(pair.low, pair.high, pair.prior) as usize;
                    slots = &self.slots;
                }
            }
        }
        first_rows
    }

    #[cold]
    fn add(&mut self, low: u64, high: u64, prior: u32) -> u32 {
        let new = Slot { low, high, prior, number: self.next_number() };
        self.put(new);
        self.pairs += 1;
        // A collision costs a mispredicted branch, so a small table is kept nearly empty.
        let (spread, growth) = if self.slots.len() < MANY_SLOTS { (16, 4) } else { (2, 2) };
        if self.pairs * spread > self.slots.len() {
            let larger = vec![FREE; self.slots.len() * growth];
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

/// Where the search for a pair starts, if the table were large enough.
#[inline(always)]
fn home(factors: [u64; 3], Slot { low, high, prior, .. }: Slot) -> usize {
    let sum = low.wrapping_mul(factors[0]) ^ high.wrapping_mul(factors[1]) ^ u64::from(prior).wrapping_mul(factors[2]);
    // A product alone keeps the even steps of dates and ids, which some factors would turn into long runs.
    ((sum ^ sum >> 32).wrapping_mul(factors[0]) >> 32) as usize
}

/// Of the pair's slot, or of the free one that it would take.
#[inline(always)]
fn position(slots: &[Slot], factors: [u64; 3], pair @ Slot { low, high, prior, .. }: Slot) -> usize {
    let mut at = home(factors, pair);
    loop {
        at &= slots.len() - 1;
        let slot = &slots[at];
        if (slot.low ^ low) | (slot.high ^ high) | u64::from(slot.prior ^ prior) == 0 || slot.prior == FREE.prior {
            return at;
        }
        at += 1;
    }
}
