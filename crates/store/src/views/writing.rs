//! Turns rows for a view into rows of its physical table.

use super::{Shelf, ShelfName, ViewTable};
use crate::catalog::ColumnId;
use crate::columns::Columns;
use crate::state::TableState;
use arrow::array::{ArrayRef, AsArray, UInt32Array, UInt64Array};
use arrow::compute::take;
use itertools::Itertools;
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::sync::Arc;
use weir_types::footprint::value_bytes;
use weir_types::view_table::{DEFAULT_PARTITION, PARTITION_COLUMN};
use weir_types::{Result, bail};

/// Rows of more partitions than this are kept together, not cut into small segments.
const FEW_PARTITIONS: usize = 4;

/// Where a loader's rows go.
pub struct Placing {
    pub view: Arc<ViewTable>,
    /// The one that all the rows go to, if they are not to name their own.
    partition: Option<Arc<str>>,
    used: Mutex<BTreeMap<ShelfName, Shelf>>,
}

impl Placing {
    pub fn new(view: Arc<ViewTable>, partition: Option<&str>) -> Self {
        Self { view, partition: partition.map(Arc::from), used: Mutex::default() }
    }

    pub fn check(&self, columns: &[ColumnId]) -> Result<()> {
        let path = &self.view.table.path;
        match (columns.contains(&ColumnId::PARTITION), &self.partition) {
            (true, Some(name)) => {
                bail!(BadRequest, "rows for partition `{name}` of `{path}` cannot have a column `{PARTITION_COLUMN}`")
            }
            (true, None) if columns.contains(&ColumnId::ROW_NUMBER) => {
                bail!(Unsupported, "a load cannot move rows of `{path}` to another partition; use UPDATE")
            }
            _ => Ok(()),
        }
    }

    /// The shelves that rows were put on.
    pub fn used(&self) -> Vec<(ShelfName, Shelf)> {
        self.used.lock().clone().into_iter().collect()
    }

    /// Parts with the ids of fields. Each either has row numbers, or comes with the shelf to number it on.
    pub fn place(&self, physical: &TableState, mut rows: Columns) -> Result<Vec<(Columns, Option<Shelf>)>> {
        let names = rows.ids.pop_if(|id| *id == ColumnId::PARTITION).and_then(|_| rows.arrays.pop());
        if let (Some(names), true) = (&names, rows.ids.is_empty()) {
            let first = &self.view.table.columns[0];
            rows.insert(0, first.id, arrow::array::new_null_array(&first.ty.arrow_type(), names.len()));
        }
        let fields = rows.ids.iter().map(|&id| self.view.stored(id)).zip(rows.arrays);
        let (ids, arrays) = fields.sorted_by_key(|(id, _)| *id).unzip();
        let bytes = rows.bytes.saturating_sub(names.as_ref().map_or(0, value_bytes));
        let mut rows = Columns { ids, arrays, bytes, generated: Vec::new(), gaps: Vec::new() };
        if rows.ids[0] == ColumnId::ROW_NUMBER {
            return Ok(vec![(rows, None)]);
        }
        let Some(names) = names else {
            let shelf = self.shelf(physical, self.partition.as_deref().unwrap_or(DEFAULT_PARTITION))?;
            return Ok(vec![(rows, Some(shelf))]);
        };

        let (mut by_name, mut row) = (BTreeMap::<&str, Vec<u32>>::new(), 0);
        for (count, name) in names.as_string_view().iter().map(Option::unwrap_or_default).dedup_with_count() {
            by_name.entry(name).or_default().extend(row..row + count as u32);
            row += count as u32;
        }
        let shelves: Vec<_> = by_name.keys().map(|name| self.shelf(physical, name)).try_collect()?;
        if let [shelf] = shelves[..] {
            return Ok(vec![(rows, Some(shelf))]);
        } else if shelves.len() <= FEW_PARTITIONS {
            let part = |(picked, shelf): (Vec<u32>, Shelf)| {
                let picked = UInt32Array::from(picked);
                let arrays = rows.arrays.iter().map(|array| take(array, &picked, None)).try_collect()?;
                Ok((Columns::new(rows.ids.clone(), arrays), Some(shelf)))
            };
            return by_name.into_values().zip(shelves).map(part).collect();
        }
        let (first, mut numbers) = (physical.reserve_row_numbers(rows.rows())?, vec![0; rows.rows()]);
        for (picked, shelf) in by_name.into_values().zip(shelves) {
            picked.into_iter().for_each(|row| numbers[row as usize] = shelf.row_number(first + u64::from(row)));
        }
        rows.insert(0, ColumnId::ROW_NUMBER, Arc::new(UInt64Array::from(numbers)) as ArrayRef);
        Ok(vec![(rows, None)])
    }

    fn shelf(&self, physical: &TableState, partition: &str) -> Result<Shelf> {
        let name = (self.view.table.id, partition.into());
        physical.reserve_shelf(&name).inspect(|&shelf| _ = self.used.lock().insert(name, shelf))
    }
}
