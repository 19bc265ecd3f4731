//! One write to a table, and the edits that it comes to on a given version of that table.

use crate::cancel::Cancel;
use crate::catalog::{ColumnId, Table, TableColumn, TableId};
use crate::defaults::{Drawn, FirstSerials};
use crate::history::KeySet;
use crate::key::{Key, KeyRange, Keys, conflict};
use crate::loader::WriteMode;
use crate::reader::Reader;
use crate::row::{self, Row};
use crate::segment::{LiveSegment, Segment, row_set};
use crate::state::{Edit, TableState, Version};
use crate::store::Shared;
use crate::supersede::supersede;
use crate::views::{PartitionNames, Shelf, ShelfName};
use arrow::array::{ArrayRef, BooleanArray};
use arrow::compute::kernels::zip::zip;
use itertools::Itertools;
use roaring::RoaringBitmap;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use weir_types::Result;

/// `given` lists the columns that the writer gave, if the others must be filled from older rows.
/// Rows may hold defaults in those, which stay where there is no older row.
pub enum Step {
    /// The keys ascend.
    Rows {
        mode: WriteMode,
        given: Option<Vec<ColumnId>>,
        keys: Vec<Key>,
        rows: Vec<Option<Row>>,
    },
    /// Later segments win over earlier ones.
    Segments {
        mode: WriteMode,
        given: Option<Vec<ColumnId>>,
        segments: Vec<Arc<Segment>>,
        /// Whether it is known that no two of them share a key.
        has_distinct_keys: bool,
    },
    DeleteRange(KeyRange),
    /// Fails if a row has one of the Serial values that the next steps drew for their keys.
    Claim(Drawn),
    /// Makes those of these partitions that the table lacks.
    Shelve(Vec<(ShelfName, Shelf)>),
    /// Deletes the range from every partition that the view has by then.
    ClearView {
        view: TableId,
        range: KeyRange,
        is_dropped: bool,
    },
}

impl Step {
    /// Adds the keys that this may change, as far as they do not depend on the version of the table.
    pub fn note_written(&self, written: &mut KeySet) {
        match self {
            Self::Rows { keys, .. } => written.add_keys(keys.iter().cloned()),
            Self::Segments { segments, .. } => written.add_ranges(segments.iter().map(|segment| segment.key_range())),
            Self::DeleteRange(range) => written.add_ranges([range.clone()]),
            Self::Claim(_) | Self::Shelve(_) | Self::ClearView { .. } => {}
        }
    }

    /// Whether it may change a row with one of the ascending keys.
    pub fn writes_any(&self, reader: &Reader, table: &Table, keys: &[Key]) -> Result<bool> {
        Ok(match self {
            Self::Rows { keys: own, .. } => keys.iter().any(|key| own.binary_search(key).is_ok()),
            Self::Segments { segments, .. } => {
                let (key, mut is_found) = (table.typed(&table.key)?, false);
                for segment in segments {
                    reader.locate(segment, &key, keys, |_, _| is_found = true)?;
                }
                is_found
            }
            Self::DeleteRange(range) | Self::ClearView { range, .. } => {
                keys.iter().any(|key| range.start <= *key && !range.ends_before(key))
            }
            Self::Claim(_) | Self::Shelve(_) => false,
        })
    }

    pub fn edits(&self, shared: &Shared, state: &TableState, cancel: &Cancel) -> Result<Vec<Edit>> {
        match self {
            Self::Rows { mode, given, keys, rows } => {
                if *mode == WriteMode::Insert
                    && let Some(taken) = state.find(&shared.reader, keys)?.iter().position(Option::is_some)
                {
                    return Err(conflict(&state.table, &keys[taken]));
                }
                let rows = match given {
                    Some(given) => {
                        let Older { ids, arrays, exists } = Older::read(shared, state, given, keys)?;
                        let rest = row::encode(&ids, &arrays, 0..keys.len()).zip(exists.values());
                        let join = |row: &Row, (rest, exists): (Row, bool)| {
                            if exists { row::join(row, given, &rest) } else { row.clone() }
                        };
                        rows.iter().zip(rest).map(|(row, rest)| Some(join(row.as_ref()?, rest))).collect()
                    }
                    None => rows.clone(),
                };
                let versions = rows.into_iter().map(|row| Version { number: state.last_version + 1, row });
                Ok(vec![Edit::Put(keys.iter().cloned().zip(versions).collect())])
            }
            Self::Segments { given: None, segments, has_distinct_keys: true, .. }
                if state.segments.is_empty() && state.memtable.is_empty() =>
            {
                let live = |segment: &Arc<Segment>| LiveSegment::new(segment.clone(), RoaringBitmap::new());
                Ok(vec![Edit::Add(segments.iter().map(live).collect())])
            }
            Self::Segments { mode, given, segments, .. } => {
                segment_edits(shared, state, *mode, given.as_deref(), segments, cancel)
            }
            Self::Claim(drawn) => state.check_unclaimed(shared, drawn).map(|()| Vec::new()),
            Self::DeleteRange(range) if range.is_empty() => Ok(Vec::new()),
            Self::DeleteRange(range) => deletion_edits(shared, state, vec![range.clone()]),
            Self::Shelve(shelves) => {
                let missing = shelves.iter().filter(|(name, _)| state.shelf(name).is_none()).cloned().collect_vec();
                Ok((!missing.is_empty()).then_some(Edit::Shelve(missing)).into_iter().collect())
            }
            Self::ClearView { view, range, is_dropped } => {
                let ranges = PartitionNames::of(state, *view, &[]).within(std::slice::from_ref(range));
                let mut edits = deletion_edits(shared, state, ranges)?;
                let names = state.shelves_of(*view).map(|(name, _)| (*view, name.clone()));
                edits.extend(is_dropped.then(|| Edit::Unshelve(names.collect())));
                Ok(edits)
            }
        }
    }
}

fn deletion_edits(shared: &Shared, state: &TableState, ranges: Vec<KeyRange>) -> Result<Vec<Edit>> {
    let (key, mut dead) = (state.table.typed(&state.table.key)?, BTreeMap::<_, RoaringBitmap>::new());
    for range in &ranges {
        for LiveSegment { segment, .. } in state.segments.overlapping(range) {
            *dead.entry(segment.id).or_default() |= row_set(shared.reader.rows_in(segment, &key, range)?);
        }
    }
    Ok(ranges.into_iter().map(Edit::ForgetRange).chain([Edit::Supersede(dead.into_iter().collect())]).collect())
}

fn segment_edits(
    shared: &Shared,
    state: &TableState,
    mode: WriteMode,
    given: Option<&[ColumnId]>,
    segments: &[Arc<Segment>],
    cancel: &Cancel,
) -> Result<Vec<Edit>> {
    let (table, reader) = (&state.table, &shared.reader);
    let key = table.typed(&table.key)?;
    let (dead_new, dead_old) = supersede(reader, &key, segments, &state.segments, shared.options.merge_bytes, cancel)?;
    let mut added =
        segments.iter().zip(dead_new).map(|(segment, dead)| LiveSegment::new(segment.clone(), dead)).collect_vec();
    let replaced = state.segments.iter().zip(dead_old).filter(|(_, rows)| !rows.is_empty()).collect_vec();

    let in_memtable = state.memtable.keys().cloned().collect_vec();
    let mut is_replaced = vec![false; in_memtable.len()];
    for segment in segments {
        reader.locate(segment, &key, &in_memtable, |index, _| is_replaced[index] = true)?;
    }
    let forgotten = in_memtable.into_iter().zip(is_replaced).filter_map(|(key, is)| is.then_some(key)).collect_vec();

    if mode == WriteMode::Insert {
        if let Some(key) = forgotten.iter().find(|&key| state.memtable[key].row.is_some()) {
            return Err(conflict(table, key));
        }
        let repeated = added.iter().map(|live| (&live.segment, &*live.dead, true));
        for (segment, rows, is_new) in repeated.chain(replaced.iter().map(|(old, rows)| (&old.segment, rows, false))) {
            for row in rows {
                let key = reader.key_at(segment, &key, row)?;
                if is_new || !state.memtable.contains_key(&key) {
                    return Err(conflict(table, &key));
                }
            }
        }
    }
    let first_serials = match given {
        Some(given) if mode == WriteMode::Upsert && added.iter().any(|live| !live.dead.is_empty()) => {
            FirstSerials::of(shared, state, given, segments, cancel)?
        }
        _ => None,
    };
    if let Some(given) = given
        && (lacking(table, given).is_some() || first_serials.is_some() || !replaced.is_empty() || !forgotten.is_empty())
    {
        let defaults = table.columns.iter().filter(|column| column.has_default()).map(|column| column.id);
        let staged = given.iter().copied().chain(defaults).sorted().dedup().collect_vec();
        added = shared.rewrite(state, &added, &staged, |columns, arrays| {
            cancel.check()?;
            let keys = Keys::of_columns(&table.key, columns, arrays).to_vec();
            first_serials.iter().try_for_each(|firsts| firsts.put_in(reader, &keys, columns, arrays))?;
            let older = Older::read(shared, state, given, &keys)?;
            for (id, values) in older.ids.into_iter().zip(older.arrays) {
                if let Ok(at) = staged.binary_search(&id) {
                    arrays[at] = zip(&older.exists, &values, &arrays[at])?;
                } else {
                    columns.push(id);
                    arrays.push(values);
                }
            }
            Ok(())
        })?;
    }
    state.live.wasted_searches.store(0, Ordering::Relaxed);
    let replaced = replaced.into_iter().map(|(old, rows)| (old.segment.id, rows)).collect();
    let mut edits = vec![Edit::Forget(forgotten), Edit::Supersede(replaced)];
    if mode != WriteMode::Delete {
        edits.push(Edit::Add(added));
    }
    Ok(edits)
}

/// A column that a new row cannot do without, and that is not `given`.
fn lacking<'a>(table: &'a Table, given: &[ColumnId]) -> Option<&'a TableColumn> {
    table
        .columns
        .iter()
        .find(|column| !column.ty.is_nullable() && !column.has_default() && given.binary_search(&column.id).is_err())
}

/// What the rows with some keys hold in the columns that a write omits: NULL where there is no row.
struct Older {
    ids: Vec<ColumnId>,
    arrays: Vec<ArrayRef>,
    exists: BooleanArray,
}

impl Older {
    fn read(shared: &Shared, state: &TableState, given: &[ColumnId], keys: &[Key]) -> Result<Self> {
        let (table, places) = (&state.table, state.find(&shared.reader, keys)?);
        if let Some(column) = lacking(table, given).filter(|_| places.iter().any(Option::is_none)) {
            return Err(table.null_refused(column));
        }
        let ids =
            table.columns.iter().map(|column| column.id).filter(|id| given.binary_search(id).is_err()).collect_vec();
        let arrays = shared.reader.gather(&places, &table.typed(&ids)?)?;
        Ok(Self { ids, arrays, exists: BooleanArray::new(places.iter().map(Option::is_some).collect(), None) })
    }
}
