//! Reading rows: by key, by scan and in summary. What was read is noted, for the commit to validate.

use super::Transaction;
use crate::catalog::{ColumnId, TableId};
use crate::key::{Key, KeyRange, Keys};
use crate::merge::OrderedScan;
use crate::partitions::{self, PartitionStatistics, TableStatistics};
use crate::played::Indexed;
use crate::projection::Projection;
use crate::reader::Reader;
use crate::scan::{self, Scan, ScanUnit, Selection};
use crate::state::TableState;
use crate::threads::map_on_cores;
use crate::views::PartitionNames;
use crate::{access, predicate};
use arrow::array::{ArrayRef, RecordBatch};
use itertools::Itertools;
use weir_types::Result;
use weir_types::access::Rights;

/// The rows that [`Transaction::get`] found, in the order of the keys asked for.
#[derive(Debug, Clone)]
pub struct Found {
    pub rows: RecordBatch,
    /// For each row, the index of its key among those asked for.
    pub key_indices: Vec<u32>,
}

impl Transaction {
    /// Exact row counts and approximate sizes, for the table and each partition.
    pub fn statistics(&mut self, table: TableId) -> Result<TableStatistics> {
        if let Some(view) = self.view_table(table) {
            return self.view_statistics(&view);
        }
        let state = self.current(table)?.rows;
        self.reads.entry(table).or_default().add_ranges([KeyRange::all()]);
        let mut statistics = partitions::statistics(&self.shared.reader, &state)?;
        // Partitions start at the keys of rows.
        if !self.may(&state.table.path, Rights::SELECT_ROW) {
            let TableStatistics { rows, bytes, .. } = statistics;
            statistics.partitions = vec![PartitionStatistics { start: Vec::new(), end: Vec::new(), rows, bytes }];
        }
        Ok(statistics)
    }

    /// The last value that each Serial column had issued, as of the snapshot.
    pub fn serials(&self, table: TableId) -> Result<Vec<(ColumnId, i64)>> {
        if self.views.contains_key(&table) || self.is_physical(table) {
            return Ok(Vec::new());
        }
        Ok(self.state_of(table)?.serials.clone().into_iter().collect())
    }

    /// Roughly the rows in the snapshot, for planning. It costs no I/O and is not a read.
    pub fn estimated_rows(&self, table: TableId) -> Result<u64> {
        if let Some(view) = self.views.get(&table) {
            let physical = self.state_of(view.physical)?;
            return Ok(PartitionNames::of(physical, table, &[]).estimated_rows(physical));
        }
        let state = self.state_of(table)?;
        Ok(state.segments.live_rows() + state.memtable.len() as u64)
    }

    /// Reads rows by whole keys. `keys` has one array for each key column, all of one length.
    pub fn get(&mut self, table: TableId, columns: &[ColumnId], keys: &[ArrayRef]) -> Result<Found> {
        self.require_on_rows(table, Rights::SELECT_ROW)?;
        self.get_unchecked(table, columns, keys)
    }

    pub(crate) fn get_unchecked(&mut self, table: TableId, columns: &[ColumnId], keys: &[ArrayRef]) -> Result<Found> {
        if let Some(view) = self.view_table(table) {
            return self.get_in_view(&view, columns, keys);
        }
        let state = self.current(table)?.rows;
        state.table.check_types(&state.table.key, keys)?;
        let keys: Vec<Key> = Keys::encode(keys).to_vec();
        let places = state.find(&self.shared.reader, &keys)?;
        self.shared.note_lookups(&state, &keys);
        self.reads.entry(table).or_default().add_keys(keys);
        let key_indices = places.iter().positions(Option::is_some).map(|index| index as u32).collect_vec();
        let places = places.into_iter().filter(Option::is_some).collect_vec();
        let arrays = self.shared.reader.gather(&places, &state.table.typed(columns)?)?;
        Ok(Found { rows: scan::batch(state.table.schema(columns)?, arrays, places.len())?, key_indices })
    }

    /// Plans a scan as units that can run in any order, on any thread, after this transaction has ended.
    /// Later writes do not show in them. In the order given they keep a keyless table's order of insertion.
    /// An index is used if the predicates make that quicker.
    pub fn scan(&mut self, table: TableId, scan: &Scan) -> Result<Vec<ScanUnit>> {
        self.scan_naming_index(table, scan).map(|(units, _)| units)
    }

    /// As [`Self::scan`], and says which index it went through.
    pub fn scan_naming_index(&mut self, table: TableId, scan: &Scan) -> Result<(Vec<ScanUnit>, Option<String>)> {
        let (selection, projection, index) = self.plan(table, scan, true)?;
        Ok((units_of(&self.shared.reader, selection, projection, scan)?, index))
    }

    /// As [`Self::scan`] for each, with their substring indexes probed on every core.
    pub fn scan_each(&mut self, scans: &[(TableId, Scan)]) -> Result<Vec<Vec<ScanUnit>>> {
        /// Fewer scans than this are planned sooner than a thread starts.
        const SCANS_PER_THREAD: usize = 8;
        let plan = |(table, scan): &'_ (TableId, Scan)| self.plan(*table, scan, true);
        let (plans, reader) = (scans.iter().map(plan).collect::<Result<Vec<_>>>()?, &self.shared.reader);
        let planned =
            map_on_cores(plans.into_iter().zip(scans), scans.len() / SCANS_PER_THREAD, |(plan, (_, scan))| {
                let (selection, projection, _) = plan;
                units_of(reader, selection, projection, scan)
            });
        planned.into_iter().collect()
    }

    /// Scans in ascending key order, NULL first.
    pub fn scan_ordered(&mut self, table: TableId, scan: &Scan) -> Result<OrderedScan> {
        let (selection, projection, _) = self.plan(table, scan, false)?;
        OrderedScan::projected(&self.shared.reader, selection, projection, self.shared.options.merge_bytes)
    }

    /// The rows to read, what to give of them, and the index that found them.
    fn plan(
        &mut self,
        table: TableId,
        scan: &Scan,
        any_order: bool,
    ) -> Result<(Selection, Projection, Option<String>)> {
        self.require_on_rows(table, Rights::SELECT_ROW)?;
        if let Some(view) = self.view_table(table) {
            return self.select_in_view(&view, scan).map(|(selection, projection)| (selection, projection, None));
        }
        let (selection, index) = self.select(table, scan, any_order)?;
        let projection = Projection::new(&selection.table, scan)?;
        Ok((selection, projection, index))
    }

    /// With `any_order`, the selection may be of an index's entries.
    fn select(&mut self, table: TableId, scan: &Scan, any_order: bool) -> Result<(Selection, Option<String>)> {
        let Indexed { rows: state, indexes, .. } = self.current(table)?;
        scan.predicates.iter().try_for_each(|predicate| predicate.check(&state.table))?;
        if let (None, Some(keys)) = (&scan.index, predicate::listed_keys(&state.table, &scan.predicates)) {
            return Ok((self.rows_with(&state, [Ok(keys)], scan)?, None));
        }
        let (reader, ranges) = (&self.shared.reader.clone(), scan.key_ranges(&state.table));
        let Some(entries) = access::choose(reader, &state, &indexes, scan, &ranges)? else {
            self.reads.entry(table).or_default().add_ranges(ranges.iter().cloned());
            let selection = Selection::new(reader, &state, &ranges, &scan.predicates)?;
            self.shared.note_scan(&state, &selection);
            return Ok((selection, None));
        };
        let name = Some(entries.selection.table.name().to_owned());
        match self.snapshot.tables.get(&entries.selection.table.id) {
            Some(index) => {
                self.reads.entry(index.table.id).or_default().add_ranges(entries.ranges);
                self.shared.note_scan(index, &entries.selection);
                self.shared.note_lookups(index, &[]);
            }
            // No commit writes to an index that only this transaction has.
            None => self.reads.entry(table).or_default().add_ranges(ranges),
        }
        if entries.cover && any_order {
            return Ok((entries.selection, name));
        }
        Ok((self.rows_with(&state, access::keys_of(reader, &state, entries.selection)?, scan)?, name))
    }

    fn rows_with(
        &mut self,
        state: &TableState,
        keys: impl IntoIterator<Item = Result<Vec<Key>>>,
        scan: &Scan,
    ) -> Result<Selection> {
        let read = self.reads.entry(state.table.id).or_default();
        access::rows_with(&self.shared.reader, state, keys, &scan.range, |keys| {
            self.shared.note_lookups(state, &keys);
            read.add_keys(keys);
        })
    }
}

fn units_of(reader: &Reader, selection: Selection, projection: Projection, scan: &Scan) -> Result<Vec<ScanUnit>> {
    let in_order = selection.table.is_keyless() && !scan.columns.is_empty();
    selection.projected(reader, projection, in_order, scan.caching)
}
