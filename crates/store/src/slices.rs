//! Walks sorted runs of rows together, one narrow slice of the key space at a time.
//!
//! All rows with one key come in the same slice, and a slice is small enough for the processor's
//! cache. Each run that the walk has reached keeps one window of rows in memory.

use crate::key::{Key, Keys};
use crate::segment::Segment;
use arrow::array::ArrayRef;
use itertools::Itertools;
use std::ops::Range;
use std::sync::Arc;
use weir_files::BLOCK_ROWS;
use weir_types::Result;

/// With many runs, a slice may take this many rows from each, whatever that adds up to.
const MIN_STEP_ROWS: usize = 16;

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
    /// The unread rest of each open run's window, and the run.
    open: Vec<(Piece, Run)>,
    slice_rows: usize,
}

impl Slices {
    pub fn new(runs: Vec<Run>, slice_rows: usize) -> Self {
        let unopened = runs.into_iter().enumerate().sorted_by(|left, right| right.1.start.cmp(&left.1.start));
        Self { unopened: unopened.collect(), open: Vec::new(), slice_rows }
    }

    /// The pieces of the next slice, in the order of their runs; none at the end.
    pub fn next_slice(&mut self) -> Result<Vec<Piece>> {
        let spent = self.open.extract_if(.., |(rest, _)| rest.rows.is_empty()).collect_vec();
        spent.into_iter().try_for_each(|(rest, run)| self.advance(rest.run, run))?;
        let (last_key, step) = loop {
            let step = (self.slice_rows / self.open.len().max(1)).max(MIN_STEP_ROWS);
            let ends = self.open.iter().map(|(rest, _)| rest.window.keys.get(rest.reach(step).end - 1));
            let last_key = ends.min_by(|left, right| (**left).cmp(right)).map(|key| Key::from(&*key));
            let reached = match &last_key {
                Some(last_key) => self.unopened.partition_point(|(_, run)| run.start > *last_key),
                None if self.unopened.is_empty() => return Ok(Vec::new()),
                None => self.unopened.len() - 1,
            };
            match last_key {
                Some(last_key) if reached == self.unopened.len() => break (last_key, step),
                _ => self.unopened.split_off(reached).into_iter().try_for_each(|(at, run)| self.advance(at, run))?,
            }
        };
        let cut = |(rest, _): &mut (Piece, Run)| {
            let end = rest.window.keys.search(rest.reach(step), &last_key).map_or_else(|row| row, |row| row + 1);
            let rows = std::mem::replace(&mut rest.rows.start, end)..end;
            (!rows.is_empty()).then(|| Piece { run: rest.run, window: rest.window.clone(), rows })
        };
        Ok(self.open.iter_mut().filter_map(cut).collect())
    }

    fn advance(&mut self, index: usize, mut run: Run) -> Result<()> {
        if let Some(window) = run.windows.next().transpose()? {
            let at = self.open.partition_point(|(rest, _)| rest.run < index);
            self.open.insert(at, (Piece { run: index, rows: 0..window.keys.len(), window: Arc::new(window) }, run));
        }
        Ok(())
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

/// The largest power of two, up to a block, of which `depth` windows fit in the budget.
pub fn window_rows(budget_bytes: usize, depth: usize, row_bytes: usize) -> u32 {
    1 << (budget_bytes / (depth * row_bytes).max(1)).clamp(1, BLOCK_ROWS).ilog2()
}
