//! How early in an order a row has to come, to be among the first few of all that have been seen.

use arrow::array::ArrayRef;
use arrow::compute::SortOptions;
use arrow::datatypes::DataType;
use datafusion::functions_aggregate::min_max::{MaxAccumulator, MinAccumulator};
use datafusion::logical_expr::Accumulator;
use parking_lot::Mutex;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use weir_files::{BlockStatistics, Rank};

/// Never decreases along the order. Different values may have the same place.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Place {
    /// Of rows without statistics.
    Unknown,
    NullFirst,
    Ascending(Rank),
    Descending(Reverse<Rank>),
    NullLast,
}

pub struct Race {
    order: SortOptions,
    wanted: usize,
    /// Whether a row can beat another that has the same place.
    has_tie_break: bool,
    leaders: Mutex<Leaders>,
}

#[derive(Default)]
struct Leaders {
    /// So many rows have each place, or an earlier one. Without the last entry they would be too few.
    counts: BTreeMap<Place, usize>,
    total: usize,
}

impl Race {
    pub fn new(layout: &DataType, order: SortOptions, wanted: usize, has_later_keys: bool) -> Option<Self> {
        let has_tie_break = has_later_keys || !Rank::is_exact(layout);
        (!layout.is_nested()).then(|| Self { order, wanted, has_tie_break, leaders: Mutex::default() })
    }

    fn place(&self, rank: Rank) -> Place {
        if self.order.descending { Place::Descending(Reverse(rank)) } else { Place::Ascending(rank) }
    }

    fn null(&self) -> Place {
        if self.order.nulls_first { Place::NullFirst } else { Place::NullLast }
    }

    /// No row of the blocks comes earlier.
    pub fn best_of(&self, blocks: Option<Vec<BlockStatistics>>) -> Place {
        let places = blocks.into_iter().flatten().flat_map(|BlockStatistics { has_nulls, bounds }| {
            let best = bounds.map(|(low, high)| self.place(low).min(self.place(high)));
            best.into_iter().chain(has_nulls.then(|| self.null()))
        });
        places.min().unwrap_or(Place::Unknown)
    }

    /// Only the ends of a batch are looked at: one value has the best place, and the others at least the worst.
    pub fn note(&self, values: &ArrayRef) {
        let (layout, nulls) = (values.data_type(), values.logical_null_count());
        let end = |mut finder: Box<dyn Accumulator>| {
            finder.update_batch(std::slice::from_ref(values)).ok()?;
            let end = finder.evaluate().ok().filter(|end| !end.is_null())?;
            Some(self.place(Rank::of(&end.to_array().ok()?, 0)?))
        };
        let least = MinAccumulator::try_new(layout).ok().and_then(|finder| end(Box::new(finder)));
        let greatest = MaxAccumulator::try_new(layout).ok().and_then(|finder| end(Box::new(finder)));
        let (best, worst) = if self.order.descending { (greatest, least) } else { (least, greatest) };
        let others = (values.len() - nulls).saturating_sub(1);
        let Leaders { counts, total } = &mut *self.leaders.lock();
        for (place, count) in [(Some(self.null()), nulls), (best, 1), (worst, others)] {
            if let Some(place) = place {
                *counts.entry(place).or_default() += count;
                *total += count;
            }
        }
        while let Some(last) = counts.last_entry().filter(|last| *total - last.get() >= self.wanted) {
            *total -= last.remove();
        }
    }

    pub fn may_lead(&self, place: Place) -> bool {
        let Leaders { counts, total } = &*self.leaders.lock();
        let beats = |(&last, _): (&Place, _)| place < last || (place == last && self.has_tie_break);
        *total < self.wanted || counts.last_key_value().is_some_and(beats)
    }
}
