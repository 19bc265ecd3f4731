//! What recent commits wrote, to tell whether a transaction's reads still hold.
//!
//! Both sides are bounded. What does not fit is widened or forgotten, which can only cause a needless abort.

use crate::catalog::TableId;
use crate::key::{Key, KeyRange};
use crate::state::State;
use itertools::Itertools;
use std::collections::{BTreeMap, VecDeque};
use weir_types::{Result, bail};

const SET_BYTES: usize = 4 << 20;
const HISTORY_BYTES: usize = 8 << 20;
const ITEM_OVERHEAD_BYTES: usize = 48;

/// Keys that were read or written.
#[derive(Default)]
pub struct KeySet {
    keys: Vec<Key>,
    ranges: Vec<KeyRange>,
    bytes: usize,
}

impl KeySet {
    pub fn keys(&self) -> &[Key] {
        &self.keys
    }

    pub fn add_keys(&mut self, keys: impl IntoIterator<Item = Key>) {
        self.keys.extend(keys.into_iter().inspect(|key| self.bytes += ITEM_OVERHEAD_BYTES + key.len()));
        self.bound();
    }

    pub fn add_ranges(&mut self, ranges: impl IntoIterator<Item = KeyRange>) {
        let ranges = ranges.into_iter().filter(|range| !range.is_empty());
        self.ranges.extend(ranges.inspect(|range| self.bytes += 2 * (ITEM_OVERHEAD_BYTES + range.start.len())));
        self.bound();
    }

    fn bound(&mut self) {
        if self.bytes > SET_BYTES {
            *self = Self { ranges: vec![KeyRange::hull(&self.disjoint_ranges())], ..Self::default() };
        }
    }

    pub fn disjoint_ranges(&self) -> Vec<KeyRange> {
        let ranges = self.keys.iter().map(|key| KeyRange::starting_with(key)).chain(self.ranges.iter().cloned());
        let joined = ranges.sorted_by(|left, right| left.start.cmp(&right.start)).coalesce(|left, right| {
            if left.ends_before(&right.start) {
                return Err((left, right));
            }
            Ok(KeyRange { start: left.start, end: left.end.zip(right.end).map(|(left, right)| left.max(right)) })
        });
        joined.collect()
    }

    fn meets(&self, disjoint: &[KeyRange]) -> bool {
        let first_past = |key: &Key| disjoint.get(disjoint.partition_point(|range| range.ends_before(key)));
        self.keys.iter().any(|key| first_past(key).is_some_and(|range| range.start <= *key))
            || self.ranges.iter().any(|own| first_past(&own.start).is_some_and(|range| !own.ends_before(&range.start)))
    }
}

#[derive(Default)]
pub struct History {
    writes: VecDeque<(u64, TableId, KeySet)>,
    bytes: usize,
    /// The writes of commits up to this one may be missing.
    forgotten_through: u64,
}

impl History {
    pub fn record(&mut self, commit: u64, table: TableId, written: KeySet) {
        let cost = |written: &KeySet| written.bytes + 4 * ITEM_OVERHEAD_BYTES;
        self.bytes += cost(&written);
        self.writes.push_back((commit, table, written));
        while self.bytes > HISTORY_BYTES
            && let Some((commit, _, written)) = self.writes.pop_front()
        {
            self.bytes -= cost(&written);
            self.forgotten_through = commit;
        }
    }

    pub fn validate(&self, snapshot: &State, latest: &State, reads: &BTreeMap<TableId, KeySet>) -> Result<()> {
        for (id, read) in reads {
            let Some(before) = snapshot.tables.get(id) else { continue };
            let holds = latest.tables.get(id).is_some_and(|now| {
                now.written_at == before.written_at || self.is_untouched(snapshot.commit, *id, read)
            });
            if !holds {
                let path = &before.table.path;
                bail!(Aborted, "Transaction locks invalidated: `{path}` changed after this transaction read it; retry");
            }
        }
        Ok(())
    }

    fn is_untouched(&self, since: u64, table: TableId, read: &KeySet) -> bool {
        let read = read.disjoint_ranges();
        let mut later = self.writes.iter().rev().take_while(|(commit, ..)| *commit > since);
        self.forgotten_through <= since && !later.any(|(_, id, written)| *id == table && written.meets(&read))
    }
}
