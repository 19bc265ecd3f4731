//! Which segments a depot has, which it copies next, and which it gives up. It touches no file.
//!
//! The share comes first, and is never given up for anything else. Other copies make way only once they have gone
//! unread for a while, so repeated scans of a table larger than the budget keep finding the same part of it here.

use serde::{Deserialize, Serialize};
use std::collections::{HashMap, HashSet, VecDeque};
use std::time::{Duration, Instant};
use weir_files::SegmentName;

const IDLE_AFTER: Duration = Duration::from_secs(300);
/// A request to the origin takes about as long as receiving this much.
const REQUEST_COST_BYTES: u64 = 1 << 20;

/// What a depot keeps copies of.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Keep {
    /// Only what [`crate::Depot::hold`] names.
    Share,
    /// Also what is written or often read, as long as there is room.
    ShareAndUsed,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Held {
    pub segments: u64,
    pub bytes: u64,
    /// Those that are still to be copied. What the budget has no room for is in neither count.
    pub pending_segments: u64,
    pub pending_bytes: u64,
    /// What reads have taken from the origin, for want of a copy.
    pub missed_bytes: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Waiting,
    Copying,
    /// It is being copied, and no longer wanted.
    Abandoned,
    Held,
}

struct Entry {
    stage: Stage,
    read_at: Option<Instant>,
}

/// Whoever is handed names by one of its calls deletes their files.
pub(crate) struct Ledger {
    keep: Keep,
    budget_bytes: u64,
    /// Of all entries, so that a copy has its room before it starts.
    used_bytes: u64,
    entries: HashMap<SegmentName, Entry>,
    share: HashSet<SegmentName>,
    /// It may name entries that are no longer waiting.
    queue: VecDeque<SegmentName>,
    /// What reading from the origin has cost, in bytes, for segments that have no entry.
    costs: HashMap<SegmentName, u64>,
    missed_bytes: u64,
}

impl Ledger {
    pub fn new(keep: Keep, budget_bytes: u64) -> Self {
        let (entries, share, queue, costs) = Default::default();
        Self { keep, budget_bytes, used_bytes: 0, entries, share, queue, costs, missed_bytes: 0 }
    }

    /// Notes a copy that was found on the disk, if it fits.
    pub fn adopt(&mut self, name: SegmentName) -> bool {
        let fits = name.file_bytes() <= self.free_bytes();
        if fits {
            self.insert(name, Stage::Held, None);
        }
        fits
    }

    #[must_use]
    pub fn hold(&mut self, names: &[SegmentName]) -> Vec<SegmentName> {
        let (present, absent): (Vec<SegmentName>, Vec<_>) =
            names.iter().partition(|name| self.entries.contains_key(name));
        let (mut room_bytes, mut share, mut added) = (self.budget_bytes, HashSet::new(), Vec::new());
        for name in present.into_iter().chain(absent) {
            if name.file_bytes() <= room_bytes && share.insert(name) {
                room_bytes -= name.file_bytes();
                match self.entries.get_mut(&name) {
                    Some(entry) if entry.stage == Stage::Abandoned => entry.stage = Stage::Copying,
                    Some(_) => {}
                    None => added.push(name),
                }
            }
        }
        self.share = share;
        added.into_iter().for_each(|name| self.insert(name, Stage::Waiting, None));
        let needed_bytes = match self.keep {
            Keep::Share => u64::MAX,
            Keep::ShareAndUsed => self.used_bytes.saturating_sub(self.budget_bytes),
        };
        let (victims, _) = self.least_used(needed_bytes, |_| true);
        self.give_up(victims)
    }

    /// Whether there is a copy to read.
    pub fn note_read(&mut self, name: SegmentName, now: Instant) -> bool {
        self.entries.get_mut(&name).is_some_and(|entry| {
            entry.read_at = Some(now);
            entry.stage == Stage::Held
        })
    }

    /// Asks for a copy once reading without one has cost as much as making it. `None` if none is asked for.
    #[must_use]
    pub fn note_miss(&mut self, name: SegmentName, bytes: u64, now: Instant) -> Option<Vec<SegmentName>> {
        self.missed_bytes += bytes;
        if self.keep == Keep::Share || self.entries.contains_key(&name) {
            return None;
        }
        let cost = self.costs.entry(name).or_default();
        *cost += bytes + REQUEST_COST_BYTES;
        if *cost < name.file_bytes() {
            return None;
        }
        self.costs.remove(&name);
        self.admit(name, Stage::Waiting, Some(now), now)
    }

    /// Makes room for a segment that the caller has just made, and will write. `None` if it is not to be kept.
    #[must_use]
    pub fn start_new(&mut self, name: SegmentName, now: Instant) -> Option<Vec<SegmentName>> {
        let is_new = self.keep == Keep::ShareAndUsed && !self.entries.contains_key(&name);
        is_new.then(|| self.admit(name, Stage::Copying, None, now))?
    }

    pub fn start_next(&mut self) -> Option<SegmentName> {
        loop {
            let name = self.queue.pop_front()?;
            if let Some(entry) = self.entries.get_mut(&name).filter(|entry| entry.stage == Stage::Waiting) {
                entry.stage = Stage::Copying;
                return Some(name);
            }
        }
    }

    pub fn knows(&self, name: SegmentName) -> bool {
        self.entries.contains_key(&name)
    }

    pub fn is_held(&self, name: SegmentName) -> bool {
        self.entries.get(&name).is_some_and(|entry| entry.stage == Stage::Held)
    }

    pub fn is_abandoned(&self, name: SegmentName) -> bool {
        self.entries.get(&name).is_some_and(|entry| entry.stage == Stage::Abandoned)
    }

    pub fn has_abandoned(&self) -> bool {
        self.entries.values().any(|entry| entry.stage == Stage::Abandoned)
    }

    pub fn note_held(&mut self, name: SegmentName) {
        self.entries.entry(name).and_modify(|entry| entry.stage = Stage::Held);
    }

    /// Notes that a copy could not be made. One of the share is tried again.
    pub fn note_failed(&mut self, name: SegmentName) {
        self.remove(name);
        if self.share.contains(&name) {
            self.insert(name, Stage::Waiting, None);
        }
    }

    /// Whether it was held until now.
    #[must_use]
    pub fn note_damaged(&mut self, name: SegmentName) -> bool {
        let was_held = self.is_held(name);
        if was_held {
            self.note_failed(name);
        }
        was_held
    }

    /// Gives up the segments that no longer exist.
    #[must_use]
    pub fn forget(&mut self, names: Vec<SegmentName>) -> Vec<SegmentName> {
        for name in &names {
            self.share.remove(name);
            self.costs.remove(name);
        }
        self.give_up(names)
    }

    pub fn names(&self) -> Vec<SegmentName> {
        self.entries.keys().copied().collect()
    }

    pub fn held(&self) -> Held {
        let mut held = Held { missed_bytes: self.missed_bytes, ..Held::default() };
        for (name, entry) in &self.entries {
            let (segments, bytes) = match entry.stage {
                Stage::Held => (&mut held.segments, &mut held.bytes),
                Stage::Waiting | Stage::Copying => (&mut held.pending_segments, &mut held.pending_bytes),
                Stage::Abandoned => continue,
            };
            *segments += 1;
            *bytes += name.file_bytes();
        }
        held
    }

    fn admit(
        &mut self,
        name: SegmentName,
        stage: Stage,
        read_at: Option<Instant>,
        now: Instant,
    ) -> Option<Vec<SegmentName>> {
        let needed_bytes = name.file_bytes().saturating_sub(self.free_bytes());
        let is_idle = |entry: &Entry| {
            entry.stage == Stage::Held && entry.read_at.is_none_or(|at| now.duration_since(at) >= IDLE_AFTER)
        };
        let (victims, freed_bytes) = self.least_used(needed_bytes, is_idle);
        (freed_bytes >= needed_bytes).then(|| {
            self.insert(name, stage, read_at);
            self.give_up(victims)
        })
    }

    /// Entries outside the share that take `needed_bytes` together, or all there are, and what they take.
    fn least_used(&self, needed_bytes: u64, may_go: impl Fn(&Entry) -> bool) -> (Vec<SegmentName>, u64) {
        let (mut victims, mut freed_bytes) = (Vec::new(), 0);
        if needed_bytes > 0 {
            let others = self.entries.iter().filter(|(name, entry)| may_go(entry) && !self.share.contains(name));
            let mut others: Vec<_> = others.map(|(name, entry)| (entry.read_at, *name)).collect();
            others.sort_unstable_by(|left, right| right.cmp(left));
            while let Some((_, name)) = others.pop().filter(|_| freed_bytes < needed_bytes) {
                freed_bytes += name.file_bytes();
                victims.push(name);
            }
        }
        (victims, freed_bytes)
    }

    /// Leaves the names that had a copy.
    fn give_up(&mut self, mut names: Vec<SegmentName>) -> Vec<SegmentName> {
        names.retain(|&name| match self.entries.get_mut(&name) {
            Some(Entry { stage: stage @ (Stage::Copying | Stage::Abandoned), .. }) => {
                *stage = Stage::Abandoned;
                false
            }
            _ => self.remove(name) == Some(Stage::Held),
        });
        names
    }

    fn free_bytes(&self) -> u64 {
        self.budget_bytes.saturating_sub(self.used_bytes)
    }

    fn insert(&mut self, name: SegmentName, stage: Stage, read_at: Option<Instant>) {
        self.used_bytes += name.file_bytes();
        self.entries.insert(name, Entry { stage, read_at });
        self.queue.extend((stage == Stage::Waiting).then_some(name));
    }

    fn remove(&mut self, name: SegmentName) -> Option<Stage> {
        let entry = self.entries.remove(&name)?;
        self.used_bytes -= name.file_bytes();
        Some(entry.stage)
    }
}
