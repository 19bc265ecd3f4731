//! Choosing how a scan finds its rows: by ranges of the table's key, by whole keys, or through an index.
//!
//! The entries that each index has for the predicates are counted exactly, which costs about two reads by key.

use crate::catalog::ColumnId;
use crate::key::{Key, KeyRange, Keys};
use crate::lookup::Place;
use crate::predicate::{self, Predicate};
use crate::reader::Reader;
use crate::scan::{Scan, Selection};
use crate::state::TableState;
use itertools::Itertools;
use roaring::RoaringBitmap;
use std::collections::BTreeMap;
use std::sync::Arc;
use weir_types::Result;

/// Finding a row by its key takes about as long as scanning this many.
const ROWS_PER_LOOKUP: u64 = 128;
/// So few lookups cost next to nothing, and spare the transaction a read of the whole table.
const FEW_LOOKUPS: u64 = 16;

/// Some entries of an index.
pub struct Entries {
    pub ranges: Vec<KeyRange>,
    pub selection: Selection,
    /// Whether they hold every column that the scan wants.
    pub cover: bool,
}

/// The entries to read instead of the table's `ranges`, if an index was asked for or is quicker.
pub fn choose(
    reader: &Reader,
    state: &TableState,
    indexes: &[Arc<TableState>],
    scan: &Scan,
    ranges: &[KeyRange],
) -> Result<Option<Entries>> {
    let entries = |index: &Arc<TableState>| {
        let held = index.table.stored_columns();
        let are_held = |columns: &[ColumnId]| columns.iter().all(|id| held.contains(id));
        let predicates =
            scan.predicates.iter().filter(|predicate| are_held(predicate.columns())).cloned().collect_vec();
        let ranges = predicate::key_ranges(&index.table, &predicates);
        let ranges = ranges.into_iter().filter(|range| !range.is_empty()).collect_vec();
        let selection = Selection::new(reader, index, &ranges, &predicates)?;
        // The entries of a keyless table are not in its order.
        let mut searched = scan.predicates.iter().filter(|predicate| matches!(predicate, Predicate::Contains(..)));
        let cover = are_held(&scan.columns)
            && are_held(&scan.hit_columns)
            && searched.all(|predicate| are_held(predicate.columns()))
            && !state.table.is_keyless();
        Ok(Entries { ranges, selection, cover: cover && scan.range == KeyRange::all() })
    };
    if let Some(name) = &scan.index {
        return entries(&indexes[state.table.index_position(name)?]).map(Some);
    }
    let is_narrowed = |index: &&Arc<TableState>| {
        let narrows = |predicate: &Predicate| predicate.columns() == &index.table.key[..1] && predicate.is_selective();
        scan.predicates.iter().any(narrows)
    };
    let cost = |entries: &Entries| entries.selection.rows() * if entries.cover { 2 } else { ROWS_PER_LOOKUP };
    let candidates: Vec<_> = indexes.iter().filter(is_narrowed).map(entries).collect::<Result<_>>()?;
    let Some(best) = candidates.into_iter().min_by_key(cost) else { return Ok(None) };
    let scan_cost = if ranges == [KeyRange::starting_with(&[])] {
        (state.segments.live_rows() + state.memtable.len() as u64).max(FEW_LOOKUPS * ROWS_PER_LOOKUP)
    } else {
        Selection::new(reader, state, ranges, &scan.predicates)?.rows()
    };
    Ok((cost(&best) <= scan_cost).then_some(best))
}

/// The primary keys of the rows that some entries stand for, a batch at a time.
pub fn keys_of(
    reader: &Reader,
    state: &TableState,
    entries: Selection,
) -> Result<impl Iterator<Item = Result<Vec<Key>>>> {
    let batches = entries.into_units(reader, &state.table.key, false)?.into_iter().flat_map(|unit| unit.read(reader));
    Ok(batches.map_ok(|batch| Keys::encode(batch.columns()).to_vec()))
}

/// The rows within `range` that have these distinct keys. `looked_up` is told of each batch.
pub fn rows_with(
    reader: &Reader,
    state: &TableState,
    keys: impl IntoIterator<Item = Result<Vec<Key>>>,
    range: &KeyRange,
    mut looked_up: impl FnMut(Vec<Key>),
) -> Result<Selection> {
    let (mut rows, mut memtable) = (BTreeMap::<_, RoaringBitmap>::new(), Vec::new());
    for keys in keys {
        let mut keys = keys?;
        keys.retain(|key| range.start <= *key && !range.ends_before(key));
        for (key, place) in keys.iter().zip(state.find(reader, &keys)?) {
            match place {
                None => {}
                Some(Place::Memtable(row)) => memtable.push((key.clone(), row.clone())),
                Some(Place::Segment(segment, row)) => _ = rows.entry(segment.id).or_default().insert(row),
            }
        }
        looked_up(keys);
    }
    memtable.sort_unstable();
    let count = rows.len();
    let segments =
        state.segments.iter().filter_map(|live| Some((live.segment.clone(), rows.remove(&live.segment.id)?)));
    Ok(Selection {
        table: state.table.clone(),
        segments: segments.take(count).collect(),
        memtable,
        memtable_entries: 0,
    })
}
