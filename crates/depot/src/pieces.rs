//! What was lately read from the origin, in memory.
//!
//! A request costs as much as a great many bytes, and a scan or a merge takes a little of each column at a time. So the
//! origin is read in aligned pieces, and of the threads that want one piece at once, only the first asks for it.

use itertools::Itertools;
use parking_lot::Mutex;
use std::collections::{HashMap, VecDeque};
use std::ops::Range;
use std::sync::{Arc, OnceLock};
use weir_files::SegmentName;
use weir_types::{Result, error};

const PIECE_BYTES: u64 = 256 << 10;
const ENTRY_OVERHEAD_BYTES: u64 = 256;

type Slot = Arc<OnceLock<Result<Vec<u8>>>>;

#[derive(Default)]
struct Kept {
    /// By where they start.
    slots: HashMap<(SegmentName, u64), Slot>,
    /// The oldest first. It may name pieces that are gone.
    order: VecDeque<(SegmentName, u64)>,
    bytes: u64,
    capacity_bytes: u64,
}

#[derive(Default)]
pub struct Pieces(Mutex<Kept>);

/// The tail is a piece by itself, since planning a query reads that and nothing else.
fn piece_at(name: SegmentName, offset: u64) -> Range<u64> {
    let (tail, start) = (name.tail(), offset / PIECE_BYTES * PIECE_BYTES);
    if offset >= tail.start { tail } else { start..tail.start.min(start + PIECE_BYTES) }
}

fn pieces_of(name: SegmentName, range: Range<u64>) -> impl Iterator<Item = Range<u64>> {
    let from = move |offset: u64| (offset < range.end).then(|| piece_at(name, offset));
    std::iter::successors(from(range.start), move |piece| from(piece.end))
}

fn weight((name, start): (SegmentName, u64)) -> u64 {
    piece_at(name, start).end - start + ENTRY_OVERHEAD_BYTES
}

impl Pieces {
    pub fn set_capacity(&self, bytes: usize) {
        self.0.lock().capacity_bytes = bytes as u64;
    }

    /// The ranges lie within the file. `fetch` is called at most once, and gives exactly what it is asked for.
    pub fn read(
        &self,
        name: SegmentName,
        ranges: &[Range<u64>],
        fetch: impl FnOnce(&[Range<u64>]) -> Result<Vec<Vec<u8>>>,
    ) -> Result<Vec<Vec<u8>>> {
        let wanted = ranges.iter().flat_map(|range| pieces_of(name, range.clone()));
        let wanted = wanted.sorted_by_key(|piece| piece.start).dedup().collect_vec();
        let (slots, own) = self.reserve(name, &wanted);
        if !own.is_empty() {
            // Others wait for these slots, so not even a panic may leave them empty.
            scopeguard::defer_on_unwind! {
                own.iter().for_each(|&at| _ = slots[at].set(Err(error!(Internal, "a read has panicked"))));
                self.forget(|other| other == name);
            }
            match fetch(&own.iter().map(|&at| wanted[at].clone()).collect_vec()) {
                Ok(buffers) => own.iter().zip(buffers).for_each(|(&at, bytes)| _ = slots[at].set(Ok(bytes))),
                Err(error) => {
                    self.forget(|other| other == name);
                    own.iter().for_each(|&at| _ = slots[at].set(Err(error.clone())));
                }
            }
        }
        let assemble = |range: &Range<u64>| {
            let mut bytes = Vec::with_capacity((range.end - range.start) as usize);
            for piece in pieces_of(name, range.clone()) {
                let slot = &slots[wanted.partition_point(|other| other.start < piece.start)];
                let within = |at: u64| (at.clamp(piece.start, piece.end) - piece.start) as usize;
                bytes.extend_from_slice(
                    &slot.wait().as_ref().map_err(Clone::clone)?[within(range.start)..within(range.end)],
                );
            }
            Ok(bytes)
        };
        ranges.iter().map(assemble).collect()
    }

    pub fn has_any(&self, name: SegmentName) -> bool {
        let kept = self.0.lock();
        pieces_of(name, 0..name.tail().start).any(|piece| kept.slots.contains_key(&(name, piece.start)))
    }

    pub fn forget(&self, is_gone: impl Fn(SegmentName) -> bool) {
        self.0.lock().slots.retain(|(name, _), _| !is_gone(*name));
    }

    /// A slot for each piece, and the positions of those that the caller has to fill.
    fn reserve(&self, name: SegmentName, wanted: &[Range<u64>]) -> (Vec<Slot>, Vec<usize>) {
        let Kept { slots, order, bytes, capacity_bytes } = &mut *self.0.lock();
        let (mut found, mut own) = (Vec::new(), Vec::new());
        for (at, key) in wanted.iter().map(|piece| (name, piece.start)).enumerate() {
            let slot = slots.entry(key).or_insert_with(|| {
                own.push(at);
                order.push_back(key);
                *bytes += weight(key);
                Slot::default()
            });
            found.push(slot.clone());
        }
        while let Some(oldest) = order.pop_front_if(|_| *bytes > *capacity_bytes) {
            *bytes -= weight(oldest);
            slots.remove(&oldest);
        }
        (found, own)
    }
}
