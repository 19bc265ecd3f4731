//! What a write did to a table, as the rows to take away and to add, for indexes and changefeeds to follow.

use crate::cancel::Cancel;
use crate::catalog::ColumnId;
use crate::key::KeyRange;
use crate::scan::Selection;
use crate::state::TableState;
use crate::store::Shared;
use crate::threads::{joined, threads_for};
use arrow::array::RecordBatch;
use itertools::Itertools;
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::thread;
use weir_types::Result;
use weir_types::footprint::batch_bytes;

/// Fewer units than this are not worth a thread.
const UNITS_PER_THREAD: usize = 4;

/// The stored rows that only one of two versions of a table has. A row that merely moved is in both.
pub struct Difference {
    pub removed: Selection,
    pub added: Selection,
}

impl Difference {
    pub fn between(shared: &Shared, before: &TableState, after: &TableState) -> Result<Self> {
        let rows = |state| Selection::new(&shared.reader, state, &[KeyRange::all()], &[]);
        let (before, after) = (rows(before)?, rows(after)?);
        Ok(Self { removed: before.without(&after), added: after.without(&before) })
    }
}

impl Selection {
    fn without(&self, other: &Self) -> Self {
        let others: BTreeMap<_, _> = other.segments.iter().map(|(segment, rows)| (segment.id, rows)).collect();
        let segments = self.segments.iter().map(|(segment, rows)| {
            (segment.clone(), others.get(&segment.id).map_or_else(|| rows.clone(), |&others| rows - others))
        });
        let memtable = self.memtable.iter().filter(|entry| other.memtable.binary_search(entry).is_err());
        Self {
            table: self.table.clone(),
            segments: segments.filter(|(_, rows)| !rows.is_empty()).collect(),
            memtable: memtable.cloned().collect(),
            memtable_entries: 0,
        }
    }

    /// Reads the rows on every core and in bounded memory, and gives `take` a few megabytes at a time.
    /// The chunks are numbered from 0, and are in the order of the units if one thread has read them all.
    pub fn for_each_chunk(
        &self,
        shared: &Shared,
        columns: &[ColumnId],
        cancel: &Cancel,
        take: impl Fn(u64, &[RecordBatch]) -> Result<()> + Sync,
    ) -> Result<()> {
        let units = self.clone().into_units(&shared.reader, columns, false)?;
        let threads = threads_for(units.len() / UNITS_PER_THREAD);
        let threads = threads.min(shared.options.merge_bytes / shared.options.segment_bytes);
        let (units, ordinals) = (Mutex::new(units.into_iter()), Mutex::new(0..));
        let read = || loop {
            let (mut batches, mut bytes) = (Vec::new(), 0);
            while bytes < shared.options.segment_bytes / 4 {
                let Some(unit) = units.lock().next() else { break };
                cancel.check()?;
                for batch in unit.read(&shared.reader) {
                    let batch = batch?;
                    bytes += batch_bytes(&batch);
                    batches.push(batch);
                }
            }
            if batches.is_empty() {
                return Result::<()>::Ok(());
            }
            let ordinal = ordinals.lock().next().unwrap_or_default();
            take(ordinal, &batches)?;
        };
        let work = || read().inspect_err(|_| *units.lock() = Default::default());
        thread::scope(|scope| {
            let others = (1..threads).map(|_| scope.spawn(work)).collect_vec();
            others.into_iter().map(joined).fold(work(), Result::and)
        })
    }
}
