//! Rows as the memtable and the log hold them.
//!
//! A row is `column id: varint | length: varint | cell` for each value that is not NULL, in order of id.

use crate::catalog::{ColumnId, TypedColumn};
use crate::cells::{CellBuilder, Cells};
use arrow::array::ArrayRef;
use itertools::Itertools;
use std::sync::Arc;
use weir_files::put_varint;

pub type Row = Arc<[u8]>;

/// `columns` must be in order of id.
pub fn encode(
    columns: &[ColumnId],
    arrays: &[ArrayRef],
    rows: impl Iterator<Item = usize>,
) -> impl Iterator<Item = Row> {
    let columns = columns.iter().copied().zip(arrays.iter().map(Cells::new)).collect_vec();
    let mut buffer = Vec::new();
    rows.map(move |row| pack(&mut buffer, columns.iter().filter_map(|(id, cells)| Some((*id, cells.get(row)?)))))
}

/// The values that `new` has in the ascending columns `given`, and those of `rest`, which has none of them.
pub fn join(new: &[u8], given: &[ColumnId], rest: &[u8]) -> Row {
    let new = cells(new).filter(|(id, _)| given.binary_search(id).is_ok());
    pack(&mut Vec::new(), new.merge_by(cells(rest), |left, right| left.0 <= right.0))
}

/// The row with a value for a column that comes after all of its own.
pub fn extend(row: &[u8], column: ColumnId, cell: &[u8]) -> Row {
    pack(&mut Vec::new(), cells(row).chain([(column, cell)]))
}

fn pack<'a>(buffer: &mut Vec<u8>, cells: impl Iterator<Item = (ColumnId, &'a [u8])>) -> Row {
    buffer.clear();
    for (id, cell) in cells {
        put_varint(buffer, id.0.into());
        put_varint(buffer, cell.len() as u64);
        buffer.extend_from_slice(cell);
    }
    buffer[..].into()
}

pub fn cells(mut row: &[u8]) -> impl Iterator<Item = (ColumnId, &[u8])> {
    std::iter::from_fn(move || {
        let ((id, len), rest) = postcard::take_from_bytes::<(u32, usize)>(row).ok()?;
        let cell;
        (cell, row) = rest.split_at_checked(len)?;
        Some((ColumnId(id), cell))
    })
}

/// Builds some columns, asked for in any order, from rows.
pub struct ColumnBuilders {
    pub builders: Vec<CellBuilder>,
    /// Each column's id and the index of its builder, in order of id.
    by_id: Vec<(ColumnId, usize)>,
}

impl ColumnBuilders {
    pub fn new(columns: &[TypedColumn], rows: usize) -> Self {
        Self {
            builders: columns.iter().map(|(_, data_type)| CellBuilder::new(data_type, rows)).collect(),
            by_id: columns.iter().map(|(id, _)| *id).zip(0..).sorted().collect(),
        }
    }

    pub fn push(&mut self, row: &[u8]) {
        let mut cells = cells(row).peekable();
        for &(id, index) in &self.by_id {
            while cells.next_if(|(stored, _)| *stored < id).is_some() {}
            self.builders[index].push(cells.peek().filter(|(stored, _)| *stored == id).map(|(_, cell)| *cell));
        }
    }
}
