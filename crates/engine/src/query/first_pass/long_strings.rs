//! A hash table that numbers pairs of a number and a string too long for a view.
//!
//! With many groups the time goes on waits for memory. So a slot is small, a pair is one record, and both are fetched
//! some rows before they are needed.

use foldhash::fast::RandomState;
use prefetch_index::prefetch_index;
use std::hash::{BuildHasher, Hasher};

const FIRST_SLOTS: usize = 512;
const ROWS_AHEAD: usize = 16;
const FREE: Slot = Slot { hash: 0, start: u32::MAX };
/// A record is `number: u32 | prior: u32 | length: u32 | bytes`.
const HEADER_BYTES: usize = 12;

#[derive(Clone, Copy, PartialEq)]
struct Slot {
    hash: u32,
    /// Of its record.
    start: u32,
}

/// Open addressing, at most half full.
#[derive(Default)]
pub struct LongStrings<Hashing = RandomState> {
    slots: Vec<Slot>,
    records: Vec<u8>,
    count: usize,
    hashing: Hashing,
}

impl<Hashing: BuildHasher> LongStrings<Hashing> {
    pub fn bytes(&self) -> usize {
        size_of_val(&self.slots[..]) + self.records.capacity()
    }

    /// Replaces the numbers of `rows` with those of their pairs. `new_number` is asked with the first row of each new pair.
    pub fn refine<'a>(
        &mut self,
        numbers: &mut [usize],
        rows: &[u32],
        text: impl Fn(usize) -> &'a [u8],
        mut new_number: impl FnMut(u32) -> u32,
    ) {
        self.reserve(rows.len());
        let mask = self.slots.len() - 1;
        let hash = |&row: &u32| {
            let mut hasher = self.hashing.build_hasher();
            hasher.write_u32(numbers[row as usize] as u32);
            hasher.write(text(row as usize));
            hasher.finish() as u32
        };
        let hashes: Vec<_> = rows.iter().map(hash).collect();
        for (at, (&row, &hash)) in rows.iter().zip(&hashes).enumerate() {
            if let Some(&[later, .., latest]) = hashes.get(at + ROWS_AHEAD..=at + 2 * ROWS_AHEAD) {
                prefetch_index(&self.slots, latest as usize & mask);
                let start = self.slots[self.position(later, |_| true)].start as usize;
                prefetch_index(&self.records, start);
                prefetch_index(&self.records, start + 63);
            }
            let (text, number) = (text(row as usize), &mut numbers[row as usize]);
            let key = (*number as u64 | (text.len() as u64) << u32::BITS).to_le_bytes();
            let position = self.position(hash, |record| {
                record[4..HEADER_BYTES] == key && record[HEADER_BYTES..][..text.len()] == *text
            });
            *number = match self.slots[position] {
                FREE => self.add(position, hash, new_number(row), key, text),
                Slot { start, .. } => {
                    u32::from_le_bytes(*self.records[start as usize..].first_chunk().expect("a header"))
                }
            } as usize;
        }
    }

    /// Of the first slot with this hash whose record passes, or of the free one that ends the search.
    #[inline(always)]
    fn position(&self, hash: u32, passes: impl Fn(&[u8]) -> bool) -> usize {
        let mut at = hash as usize;
        loop {
            at &= self.slots.len() - 1;
            let slot = self.slots[at];
            if slot == FREE || slot.hash == hash && passes(&self.records[slot.start as usize..]) {
                return at;
            }
            at += 1;
        }
    }

    /// Once the records have filled what a slot can point to, a new pair is not remembered.
    fn add(&mut self, position: usize, hash: u32, number: u32, key: [u8; 8], text: &[u8]) -> u32 {
        if self.records.len() < FREE.start as usize {
            self.slots[position] = Slot { hash, start: self.records.len() as u32 };
            [&number.to_le_bytes()[..], &key, text].iter().for_each(|part| self.records.extend_from_slice(part));
            self.count += 1;
        }
        number
    }

    fn reserve(&mut self, more: usize) {
        let wanted = (2 * (self.count + more)).next_power_of_two().max(FIRST_SLOTS);
        if wanted > self.slots.len() {
            for slot in std::mem::replace(&mut self.slots, vec![FREE; wanted]).into_iter().filter(|&slot| slot != FREE)
            {
                let at = self.position(slot.hash, |_| false);
                self.slots[at] = slot;
            }
        }
    }
}
