//! Erasure: taking what was deleted out of the files that still hold it.
//!
//! A deleted row can be in the log, in a segment with its statistics and substring index, in the fences that the log
//! has for that segment, and in a boundary or a name of a partition. Files that were replaced stay while they are read.

use crate::catalog::{ColumnId, TableId};
use crate::scan::Selection;
use crate::segment::LiveSegment;
use crate::state::{Change, Edit, TableState};
use crate::store::Shared;
use itertools::Itertools;
use std::sync::Arc;
use std::time::{Duration, Instant};
use weir_types::{Result, bail};

const POLL_PERIOD: Duration = Duration::from_millis(10);

impl Shared {
    pub fn erase(self: &Arc<Self>, patience: Duration, check: impl Fn() -> Result<()>) -> Result<()> {
        let check = || self.maintenance.rest(Duration::ZERO).and_then(|()| check());
        let working = self.maintenance.working.lock();
        for id in self.latest().tables.keys().copied().collect_vec() {
            self.flush(id)?;
            self.rewrite_stale(id, check)?;
            self.forget_partitions(id)?;
        }
        self.checkpoint()?;
        drop(working);

        let (mut left, started) = (self.files.unwanted_segments(), Instant::now());
        loop {
            self.files.keep_undeleted(&mut left)?;
            if left.is_empty() {
                return self.files.sync_deletions(&check);
            } else if started.elapsed() >= patience {
                bail!(
                    Precondition,
                    "deleted rows are still in {} old files that a running query or an open transaction holds; \
                     let it end, and compact again",
                    left.len()
                );
            }
            check()?;
            self.maintenance.rest(POLL_PERIOD)?;
        }
    }

    /// Rewrites each segment once at most, so that other writers cannot keep this going.
    fn rewrite_stale(self: &Arc<Self>, id: TableId, check: impl Fn() -> Result<()>) -> Result<()> {
        let Some(first) = self.latest().tables.get(&id).cloned() else { return Ok(()) };
        for old in first.segments.iter() {
            // A compaction gives up if a column is added while it runs.
            while let Some(state) = self.latest().tables.get(&id)
                && let Some(live) =
                    state.segments.overlapping(&old.segment.key_range()).find(|live| live.segment.id == old.segment.id)
                && self.is_stale(state, live)?
            {
                self.compact(state, std::slice::from_ref(live), &check)?;
            }
        }
        Ok(())
    }

    fn is_stale(&self, state: &TableState, LiveSegment { segment, dead }: &LiveSegment) -> Result<bool> {
        let index = self.reader.index(segment)?;
        let mut columns = index.columns().map(ColumnId).chain(segment.fills.iter().map(|(id, _)| *id));
        Ok(!dead.is_empty()
            || columns.any(|id| state.table.data_type(id).is_err())
            || (state.wants_substring_index() && !index.has_attachment()))
    }

    /// Drops the boundaries that were drawn at keys that are gone, and the partitions of views that have no rows.
    fn forget_partitions(self: &Arc<Self>, id: TableId) -> Result<()> {
        let Some(live) = self.latest().tables.get(&id).map(|state| state.live.clone()) else { return Ok(()) };
        let _locks = (live.segments.lock(), live.rows.lock());
        let Some(state) = self.latest().tables.get(&id).cloned() else { return Ok(()) };
        *live.load.lock() = Default::default();
        let mut edits = Vec::new();

        let places = state.find(&self.reader, &state.drawn_splits)?;
        if !state.table.is_keyless() && places.iter().any(Option::is_none) {
            let drawn = state.drawn_splits.iter().zip(places).filter(|(_, place)| place.is_some());
            let kept = drawn.map(|(key, _)| key.clone()).collect_vec();
            let declared = state.splits.iter().filter(|key| state.drawn_splits.binary_search(key).is_err());
            edits.extend([Edit::Partition(declared.merge(&kept).cloned().collect()), Edit::DrawnSplits(kept)]);
        }

        let mut empty = Vec::new();
        for (name, &shelf) in state.shelves.iter().flatten() {
            if Selection::new(&self.reader, &state, &[shelf.range()], &[])?.rows() == 0 {
                // A transaction that has seen the shelf may still write to it.
                live.shelves.lock().insert(name.clone(), shelf);
                empty.push(name.clone());
            }
        }
        edits.extend((!empty.is_empty()).then_some(Edit::Unshelve(empty)));
        if edits.is_empty() {
            return Ok(());
        }
        self.commit(edits.into_iter().map(|edit| Change::Edit(id, edit)).collect(), Vec::new(), |_| Ok(())).map(drop)
    }
}
