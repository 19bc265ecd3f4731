//! Walks sorted runs of rows together, one narrow slice of the key space at a time.
//!
//! All rows with one key come in the same slice, and a slice is small enough for the processor's
//! cache. Each run that the walk has reached keeps a window of rows in memory, or briefly two.

use crate::key::{Key, KeyRef, Keys};
use crate::segment::Segment;
use arrow::array::ArrayRef;
use itertools::Itertools;
use std::ops::Range;
use std::sync::Arc;
use weir_files::BLOCK_ROWS;
use weir_types::Result;

/// A slice costs a search in every open run. With more than this many, it must not stop at the end of each window.
const FEW_RUNS: usize = 4;

/// Some rows of a run, at least one.
pub struct Window {
    pub keys: Keys,
    pub arrays: Vec<ArrayRef>,
    pub first_row: u32,
}

/// Rows with ascending, distinct keys, none of them below `start`.
pub struct Run {
    pub start: Key,
    pub windows: Box<dyn Iterator<Item = Result<Window>> + Send>,
}

/// What one run has in a slice.
pub struct Piece {
    pub run: usize,
    pub window: Arc<Window>,
    pub rows: Range<usize>,
}

pub struct Slices {
    /// The next to open is last.
    unopened: Vec<(usize, Run)>,
    /// In the order of their runs.
    open: Vec<Cursor>,
    slice_rows: usize,
    least_step_rows: usize,
}

impl Slices {
    /// With very many runs a slice takes up to `least_step_rows` from each, even if that is more than `slice_rows`.
    pub fn new(runs: Vec<Run>, slice_rows: usize, least_step_rows: usize) -> Self {
        let unopened = runs.into_iter().enumerate().sorted_by(|left, right| right.1.start.cmp(&left.1.start));
        Self { unopened: unopened.collect(), open: Vec::new(), slice_rows, least_step_rows }
    }

    /// The pieces of the next slice, in the order of their runs; none at the end.
    pub fn next_slice(&mut self) -> Result<Vec<Piece>> {
        let (last_key, step) = loop {
            let step = (self.slice_rows / self.open.len().max(1)).max(self.least_step_rows);
            let wanted_rows = if self.open.len() > FEW_RUNS { step } else { 1 };
            self.open.iter_mut().try_for_each(|cursor| cursor.fill(wanted_rows))?;
            self.open.retain(|cursor| !cursor.unread.is_empty());
            let ends = self.open.iter().map(|cursor| cursor.key_within(step));
            let last_key = ends.min_by(|left, right| (**left).cmp(right)).map(|key| Key::from(&*key));
            let reached = match &last_key {
                Some(last_key) => self.unopened.partition_point(|(_, run)| run.start > *last_key),
                None if self.unopened.is_empty() => return Ok(Vec::new()),
                None => self.unopened.len() - 1,
            };
            if let Some(last_key) = last_key.filter(|_| reached == self.unopened.len()) {
                break (last_key, step);
            }
            let cursor = |(index, run)| Cursor { index, run, unread: Vec::new() };
            self.open.extend(self.unopened.drain(reached..).map(cursor));
            self.open.sort_by_key(|cursor| cursor.index);
        };
        let mut pieces = Vec::with_capacity(self.open.len());
        self.open.iter_mut().for_each(|cursor| cursor.take_through(&last_key, step, &mut pieces));
        Ok(pieces)
    }
}

struct Cursor {
    index: usize,
    run: Run,
    /// The rest of one window, and perhaps the next.
    unread: Vec<Piece>,
}

impl Cursor {
    fn fill(&mut self, wanted_rows: usize) -> Result<()> {
        while self.unread.len() < 2
            && self.unread.first().is_none_or(|rest| rest.rows.len() < wanted_rows)
            && let Some(window) = self.run.windows.next().transpose()?
        {
            self.unread.push(Piece { run: self.index, rows: 0..window.keys.len(), window: Arc::new(window) });
        }
        Ok(())
    }

    /// The last key in memory among the next `step`.
    fn key_within(&self, step: usize) -> KeyRef<'_> {
        let (piece, step) = match &self.unread[..] {
            [rest, next] if rest.rows.len() < step => (next, step - rest.rows.len()),
            unread => (&unread[0], step),
        };
        piece.window.keys.get(piece.reach(step).end - 1)
    }

    fn take_through(&mut self, last_key: &[u8], step: usize, pieces: &mut Vec<Piece>) {
        while let Some(rest) = self.unread.first_mut() {
            let end = rest.window.keys.search(rest.reach(step), last_key).map_or_else(|row| row, |row| row + 1);
            if end < rest.rows.end {
                let rows = std::mem::replace(&mut rest.rows.start, end)..end;
                pieces.extend((!rows.is_empty()).then(|| Piece { run: rest.run, window: rest.window.clone(), rows }));
                return;
            }
            pieces.push(self.unread.remove(0));
        }
    }
}

impl Piece {
    fn reach(&self, step: usize) -> Range<usize> {
        self.rows.start..self.rows.end.min(self.rows.start + step)
    }

    pub fn keys(&self) -> (&Keys, Range<usize>) {
        (&self.window.keys, self.rows.clone())
    }
}

/// The most segments whose key ranges have a key in common.
pub fn depth<'a>(segments: impl Iterator<Item = &'a Segment>) -> usize {
    let ends = segments.flat_map(|segment| [(segment.first_key(), false), (&segment.last_key, true)]).sorted();
    let depths = ends.scan(0, |depth, (_, is_last)| {
        *depth = if is_last { *depth - 1 } else { *depth + 1 };
        Some(*depth)
    });
    depths.max().unwrap_or(0)
}

/// The largest power of two, up to a block, of which two windows for each of `depth` runs fit in the budget.
pub fn window_rows(budget_bytes: usize, depth: usize, row_bytes: usize) -> u32 {
    1 << (budget_bytes / (2 * depth * row_bytes).max(1)).clamp(1, BLOCK_ROWS).ilog2()
}
