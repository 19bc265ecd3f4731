//! Values for the columns that a write omits: constants, and the counters of Serial columns.
//!
//! A counter lives in memory, and every commit to its table logs how far it has got.
//! So a value that a commit stored is never issued again, whatever becomes of its row.

use crate::catalog::{ColumnId, TableColumn};
use crate::cells::repeated;
use crate::columns::Columns;
use crate::key;
use crate::state::TableState;
use arrow::array::{ArrayRef, AsArray, Int64Array};
use arrow::compute::{cast, interleave, max};
use arrow::datatypes::{DataType, Int64Type};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use weir_types::{Result, YqlType, bail};

/// The last value issued for each Serial column.
pub type Serials = BTreeMap<ColumnId, i64>;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) enum ColumnDefault {
    Cell(Vec<u8>),
    Serial,
}

impl TableColumn {
    pub fn is_serial(&self) -> bool {
        self.default == Some(ColumnDefault::Serial)
    }

    /// Whether a write that omits the column gives it a value: a constant, or the next of a Serial.
    pub fn has_default(&self) -> bool {
        self.default.is_some()
    }

    /// The constant, as a one-row array.
    pub fn default_value(&self) -> Result<Option<ArrayRef>> {
        self.default_cell().map(|cell| repeated(&self.ty.arrow_type(), cell, 1)).transpose()
    }

    pub(crate) fn default_cell(&self) -> Option<&[u8]> {
        if let Some(ColumnDefault::Cell(cell)) = &self.default { Some(cell) } else { None }
    }
}

impl TableState {
    /// Fills the gaps, and adds each column with a default that the rows lack. Ids are in order, before and after.
    pub fn add_defaults(&self, columns: &mut Columns) -> Result<()> {
        for column in self.table.columns.iter().filter(|column| column.has_default()) {
            let gaps = columns.gaps.iter().find(|(id, gaps)| *id == column.id && gaps.true_count() > 0);
            let place = columns.ids.binary_search(&column.id);
            if let (Ok(at), Some((_, gaps))) = (place, gaps) {
                let mut drawn = 0..;
                let pick = |(row, is_gap)| if is_gap { (1, drawn.next().unwrap_or_default()) } else { (0, row) };
                let picks: Vec<_> = gaps.values().iter().enumerate().map(pick).collect();
                columns.arrays[at] =
                    interleave(&[&columns.arrays[at], &self.defaults(column, gaps.true_count())?], &picks)?;
            } else if let Err(at) = place {
                columns.insert(at, column.id, self.defaults(column, columns.rows())?);
                columns.generated.extend((!self.table.key.contains(&column.id)).then_some(column.id));
            }
        }
        Ok(())
    }

    /// If the key starts with a Serial column, that and the greatest value that it may hold.
    pub fn greatest_serial_key(&self) -> Result<Option<(ColumnId, i64)>> {
        let Some(column) = self.table.column(self.table.key[0]).filter(|column| column.is_serial()) else {
            return Ok(None);
        };
        let in_memtable = self.memtable.iter().rev().find(|(_, version)| version.row.is_some()).map(|(key, _)| key);
        let last = self.segments.iter().map(|live| &live.segment.last_key).chain(in_memtable).max();
        let values = last.map(|key| key::decode(&self.table, key)).transpose()?;
        Ok(Some((column.id, values.map_or(Ok(0), |values| greatest(&values[0]))?)))
    }

    /// If the rows will draw values for the column, moves its counter past `taken` and past the values that they give.
    pub fn skip_taken(&self, rows: &Columns, column: ColumnId, taken: i64) -> Result<()> {
        let has_gaps = rows.gaps.iter().any(|(id, gaps)| *id == column && gaps.true_count() > 0);
        let given = match rows.ids.binary_search(&column) {
            Ok(_) if !has_gaps => return Ok(()),
            Ok(at) => greatest(&rows.arrays[at])?,
            Err(_) => 0,
        };
        let mut serials = self.live.serials.lock();
        let last = serials.entry(column).or_default();
        *last = given.max(taken).max(*last);
        Ok(())
    }

    pub fn defaults(&self, column: &TableColumn, rows: usize) -> Result<ArrayRef> {
        if let Some(cell) = column.default_cell() {
            return repeated(&column.ty.arrow_type(), cell, rows);
        }
        let most = match column.ty {
            YqlType::Int16 => i16::MAX.into(),
            YqlType::Int32 => i32::MAX.into(),
            _ => i64::MAX,
        };
        let mut serials = self.live.serials.lock();
        let last = serials.entry(column.id).or_default();
        if most - *last < rows as i64 {
            bail!(
                Precondition,
                "Serial column `{}` of `{}` has run out of values at {most}",
                column.name,
                self.table.path
            );
        }
        let issued = std::mem::replace(last, *last + rows as i64)..*last;
        drop(serials);
        Ok(cast(&Int64Array::from_iter_values(issued.map(|before| before + 1)), &column.ty.arrow_type())?)
    }
}

fn greatest(numbers: &ArrayRef) -> Result<i64> {
    Ok(max(cast(numbers, &DataType::Int64)?.as_primitive::<Int64Type>()).unwrap_or(0))
}
