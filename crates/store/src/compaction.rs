//! Chooses segments to merge, and replaces them with the result.
//!
//! Overlap costs a scan nothing, so segments are left as they were imported unless there is a reason:
//! dead rows, many small files, very deep overlap, or reads by key that keep paying for it.

use crate::key::{Key, Keys};
use crate::segment::LiveSegment;
use crate::state::{Change, Edit, TableState};
use crate::store::{Options, Shared};
use itertools::Itertools;
use roaring::RoaringBitmap;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use weir_files::BLOCK_ROWS;
use weir_types::Result;

/// So many small segments, or small layers, are merged at once.
const SMALL_COUNT: usize = 8;
/// An idle table keeps at most this many layers; a busy one, the second number.
const IDLE_LAYERS: usize = 64;
const BUSY_LAYERS: usize = 1024;
const MAX_FAN_IN: usize = 64;
/// One search of a segment takes about as long as rewriting this many rows.
const ROWS_PER_SEARCH: u64 = 16;
const MIN_WASTED_SEARCHES: u64 = 10_000;

/// Segments that do not overlap, by first key.
type Layer<'a> = BTreeMap<&'a Key, &'a LiveSegment>;

fn live_bytes(live: &LiveSegment) -> u64 {
    live.live_share(live.segment.plain_bytes)
}

fn layer_bytes(layer: &Layer) -> u64 {
    layer.values().copied().map(live_bytes).sum()
}

/// Whether it is time to look again at what overlap costs reads by key.
pub fn has_waste_doubled(state: &TableState) -> bool {
    let wasted = state.live.wasted_searches.load(Ordering::Relaxed);
    wasted >= MIN_WASTED_SEARCHES
        && state.live.reported_searches.swap(wasted, Ordering::Relaxed).leading_zeros() != wasted.leading_zeros()
}

/// The segments to merge next. A store that is not `idle` only does what is cheap or overdue.
pub fn choose(state: &TableState, options: &Options, idle: bool) -> Option<Vec<LiveSegment>> {
    let segment_bytes = options.segment_bytes as u64;
    let dead_share = if idle { 4 } else { 2 };
    if let Some(live) = state.segments.iter().find(|live| live.dead.len() * dead_share > live.segment.rows() as u64) {
        return Some(vec![live.clone()]);
    }
    let layers = layers(state);
    let fan_in = fan_in(state, options);
    if layers.len() > if idle { IDLE_LAYERS } else { BUSY_LAYERS } {
        return shallowest_overlap(&layers, fan_in);
    }
    // No layer of the tier is much larger than those before it together, so a row is rewritten a logarithmic number of times.
    let totals = layers.iter().take(fan_in.max(SMALL_COUNT)).map(layer_bytes).scan(0, |total, bytes| {
        let is_alike = *total == 0 || bytes <= 2 * (*total).max(segment_bytes / 32);
        *total += bytes;
        is_alike.then_some(*total)
    });
    let totals = totals.collect_vec();
    let (tier, cheap) = (&layers[..totals.len()], totals.partition_point(|&total| total <= 2 * segment_bytes));
    let tier_rows: u64 = tier.iter().flat_map(Layer::values).map(|live| live.live_rows()).sum();
    let wasted = state.live.wasted_searches.load(Ordering::Relaxed);
    let has_paid = idle && wasted >= MIN_WASTED_SEARCHES.max(tier_rows / ROWS_PER_SEARCH);
    let is_small = |layer: &Layer| layer_bytes(layer) < segment_bytes / 8;
    let small = tier[..cheap].partition_point(is_small);
    let worthwhile = if has_paid {
        tier
    } else if small >= SMALL_COUNT {
        &tier[..small]
    } else {
        &[]
    };
    if let Some(group) = overlapping_group(worthwhile) {
        return Some(group);
    }
    layers.iter().find_map(|layer| {
        let neighbours = layer.values().copied().collect_vec();
        let is_small = |live: &LiveSegment| live_bytes(live) < segment_bytes / 32;
        let mut streaks = neighbours.chunk_by(|left, right| is_small(left) && is_small(right));
        streaks.find(|streak| streak.len() >= SMALL_COUNT).map(|streak| streak.iter().copied().cloned().collect())
    })
}

/// The segments to merge next on the way to no overlap and no dead rows.
pub fn choose_any(state: &TableState, options: &Options) -> Option<Vec<LiveSegment>> {
    let layers = layers(state);
    let with_dead_rows = || state.segments.iter().find(|live| !live.dead.is_empty()).map(|live| vec![live.clone()]);
    shallowest_overlap(&layers, fan_in(state, options)).or_else(with_dead_rows)
}

/// A segment that is not known to have the substring index that its table has asked for.
pub fn unindexed(state: &TableState) -> Option<&LiveSegment> {
    let may_lack = state.wants_substring_index() && !state.is_physical();
    state.segments.iter().take_while(|_| may_lack).find(|live| live.segment.is_indexed.get().is_none())
}

fn shallowest_overlap(layers: &[Layer], fan_in: usize) -> Option<Vec<LiveSegment>> {
    overlapping_group(&layers[..layers.len().min(fan_in)]).or_else(|| overlapping_group(layers))
}

/// How many layers can be merged at once, with a quarter of a block of each in memory.
fn fan_in(state: &TableState, options: &Options) -> usize {
    let window_bytes =
        |live: &LiveSegment| live.segment.plain_bytes as usize / live.segment.rows().div_ceil(BLOCK_ROWS / 4);
    (options.merge_bytes / 2 / state.segments.iter().map(window_bytes).max().unwrap_or(1).max(1)).clamp(4, MAX_FAN_IN)
}

/// Packs the segments into layers, the smallest layer first.
fn layers(state: &TableState) -> Vec<Layer<'_>> {
    let mut layers: Vec<Layer> = Vec::new();
    for live in state.segments.iter().sorted_by_cached_key(|live| Reverse(live_bytes(live))) {
        let (first, last) = (live.segment.first_key(), &live.segment.last_key);
        let has_room = |layer: &&mut Layer| {
            layer.range::<&Key, _>(..=last).next_back().is_none_or(|(_, before)| before.segment.last_key < *first)
        };
        match layers.iter_mut().find(has_room) {
            Some(layer) => _ = layer.insert(first, live),
            None => layers.push(Layer::from([(first, live)])),
        }
    }
    layers.sort_by_cached_key(layer_bytes);
    layers
}

/// The most numerous chain of overlapping segments in these layers.
fn overlapping_group(layers: &[Layer]) -> Option<Vec<LiveSegment>> {
    let mut groups: Vec<(&Key, Vec<LiveSegment>)> = Vec::new();
    for (first, &live) in layers.iter().flatten().sorted_by_key(|(first, _)| *first) {
        match groups.last_mut() {
            Some((reach, group)) if first <= reach => {
                *reach = (*reach).max(&live.segment.last_key);
                group.push(live.clone());
            }
            _ => groups.push((&live.segment.last_key, vec![live.clone()])),
        }
    }
    groups.into_iter().map(|(_, group)| group).filter(|group| group.len() > 1).max_by_key(Vec::len)
}

impl Shared {
    /// Rewrites a segment if it has no substring index.
    pub fn add_substring_index(
        self: &Arc<Self>,
        state: &TableState,
        live: &LiveSegment,
        pace: impl FnMut() -> Result<()>,
    ) -> Result<()> {
        if !self.reader.index(&live.segment)?.has_attachment() {
            return self.compact(state, std::slice::from_ref(live), pace);
        }
        _ = live.segment.is_indexed.set(());
        Ok(())
    }

    /// Writers go on meanwhile. Rows that they supersede in the inputs are then marked in the outputs.
    pub fn compact(
        self: &Arc<Self>,
        state: &TableState,
        inputs: &[LiveSegment],
        mut pace: impl FnMut() -> Result<()>,
    ) -> Result<()> {
        let table = &state.table;
        let mut outputs = self.rewrite(state, inputs, &table.stored_columns(), |_, _| pace())?;

        let lock = state.live.segments.lock();
        let Some(latest) = self.latest().tables.get(&table.id).cloned() else { return Ok(()) };
        let current: BTreeMap<_, _> = latest.segments.iter().map(|live| (live.segment.id, live)).collect();
        // The outputs lack the default of any column that was added meanwhile.
        let has_new_column = latest.table.last_column != table.last_column && !state.is_physical();
        if has_new_column || inputs.iter().all(|input| !current.contains_key(&input.segment.id)) {
            return Ok(());
        }
        let key = table.typed(&table.key)?;
        for input in inputs {
            let (segment, mut died) = input.selection();
            if let Some(now) = current.get(&segment.id) {
                died &= &*now.dead;
            }
            for (block, rows) in &died.iter().chunk_by(|&row| row as usize / BLOCK_ROWS) {
                let stored = Keys::encode(&self.reader.window(&segment, &key, segment.block_rows(block))?);
                let keys = rows.map(|row| stored.key(row as usize % BLOCK_ROWS)).collect_vec();
                for output in &mut outputs {
                    let dead: &mut RoaringBitmap = Arc::make_mut(&mut output.dead);
                    self.reader.locate(&output.segment, &key, &keys, |_, row| _ = dead.insert(row))?;
                }
            }
        }
        let edits = [Edit::Remove(inputs.iter().map(|input| input.segment.id).collect()), Edit::Add(outputs)];
        let committed = self.commit(edits.map(|edit| Change::Edit(table.id, edit)).into(), Vec::new(), |_| Ok(()))?;
        drop(lock);
        state.live.wasted_searches.store(0, Ordering::Relaxed);
        committed.wait()
    }
}
