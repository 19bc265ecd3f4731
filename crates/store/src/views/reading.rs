//! Turns a read of a view into one of its physical table.

use super::{Shelf, ViewTable};
use crate::catalog::{ColumnId, TableId};
use crate::key::KeyRange;
use crate::predicate::{Comparison, Predicate};
use crate::state::TableState;
use arrow::array::{Array, ArrayRef, AsArray, StringViewArray, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::UInt64Type;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use std::sync::Arc;
use weir_files::BLOCK_ROWS;
use weir_types::Result;

/// Some partitions of one view, in order of shelf.
#[derive(Default, Serialize, Deserialize)]
pub struct PartitionNames(Vec<(Shelf, Arc<str>)>);

impl PartitionNames {
    /// Those that the predicates allow.
    pub fn of(physical: &TableState, view: TableId, predicates: &[Predicate]) -> Self {
        let on_name = predicates.iter().filter(|predicate| predicate.columns() == [ColumnId::PARTITION]);
        let allowed = physical.shelves_of(view).filter(|(name, _)| on_name.clone().all(|test| allows(test, name)));
        Self(allowed.map(|(name, shelf)| (shelf, name.clone())).sorted().collect())
    }

    pub fn has_row(&self, row_number: u64) -> bool {
        self.position(row_number).is_some()
    }

    fn position(&self, row_number: u64) -> Option<usize> {
        self.0.binary_search_by_key(&Shelf::of(row_number), |(shelf, _)| *shelf).ok()
    }

    pub fn ranges(&self) -> Vec<KeyRange> {
        self.0.iter().map(|(shelf, _)| shelf.range()).collect()
    }

    /// The parts of the ascending `ranges` that are in these partitions.
    pub fn within(&self, ranges: &[KeyRange]) -> Vec<KeyRange> {
        let parts = self.ranges().into_iter().flat_map(|shelf| {
            let reached = ranges[ranges.partition_point(|range| range.ends_before(&shelf.start))..].iter();
            reached.map(move |range| range.intersection(&shelf)).take_while(|part| !part.is_empty())
        });
        parts.collect()
    }

    /// The partition of each row.
    pub fn names(&self, row_numbers: &dyn Array) -> Result<ArrayRef> {
        let numbers = row_numbers.as_primitive::<UInt64Type>().values().iter();
        let (mut names, mut positions) = (Vec::new(), Vec::with_capacity(numbers.len()));
        for (count, &number) in numbers.dedup_by_with_count(|left, right| Shelf::of(**left) == Shelf::of(**right)) {
            positions.resize(positions.len() + count, names.len() as u32);
            names.push(self.position(number).map(|at| &*self.0[at].1));
        }
        Ok(take(&StringViewArray::from(names), &UInt32Array::from(positions), None)?)
    }

    /// Roughly their rows, with no I/O.
    pub fn estimated_rows(&self, physical: &TableState) -> u64 {
        let in_range = |range: KeyRange| {
            let in_segments = physical.segments.overlapping(&range).map(|live| {
                let (segment, end) = (&live.segment, range.end.as_deref().unwrap_or_default());
                let blocks = segment.block_of(end) - segment.block_of(&range.start) + 1;
                live.live_share((blocks * BLOCK_ROWS).min(segment.rows()) as u64)
            });
            in_segments.sum::<u64>() + physical.memtable_range(&range).count() as u64
        };
        self.ranges().into_iter().map(in_range).sum()
    }
}

fn allows(predicate: &Predicate, name: &str) -> bool {
    match predicate {
        Predicate::Compare(_, comparison, value) => {
            value.as_string_view().iter().flatten().any(|value| match comparison {
                Comparison::Eq => name == value,
                Comparison::NotEq => name != value,
                Comparison::Lt => name < value,
                Comparison::LtEq => name <= value,
                Comparison::Gt => name > value,
                Comparison::GtEq => name >= value,
            })
        }
        Predicate::In(_, values) => values.as_string_view().iter().contains(&Some(name)),
        Predicate::IsNull(_) => false,
        Predicate::IsNotNull(_) => true,
        Predicate::Contains(_, needle) => needle.find(name.as_bytes()).is_some(),
    }
}

impl ViewTable {
    /// Those of the predicates that can skip keys and blocks of the physical table, as it names its columns.
    pub(super) fn stored_predicates(&self, predicates: &[Predicate]) -> Vec<Predicate> {
        let stored = |predicate: &Predicate| {
            let mut predicate = predicate.clone();
            match &mut predicate {
                Predicate::Contains(..) => return None,
                Predicate::Compare(column, ..)
                | Predicate::In(column, _)
                | Predicate::IsNull(column)
                | Predicate::IsNotNull(column) => {
                    *column = (*column != ColumnId::PARTITION).then(|| self.stored(*column))?
                }
            }
            Some(predicate)
        };
        predicates.iter().filter_map(stored).collect()
    }
}
