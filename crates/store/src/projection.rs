//! What a scan gives: its columns, where each is stored, and the needles that every row must hold.

use crate::catalog::{ColumnId, Table, TypedColumn};
use crate::predicate::Predicate;
use crate::scan::{self, Scan};
use crate::views::{PartitionNames, ViewTable};
use arrow::array::{ArrayRef, RecordBatch, new_null_array};
use arrow::datatypes::{DataType, SchemaRef};
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use std::sync::OnceLock;
use weir_search::Needle;
use weir_types::{Column, Result, YqlType, arrow_schema};

#[derive(Serialize, Deserialize)]
pub struct Projection {
    outputs: Vec<Output>,
    /// The position of the first output that is read only where it holds a needle.
    first_hit_output: usize,
    pub searches: Vec<(Vec<Output>, Needle)>,
    partitions: PartitionNames,
    /// See [`crate::ScanUnit::long_values`].
    pub long_values: Vec<(usize, usize)>,
    #[serde(skip)]
    schema: OnceLock<SchemaRef>,
}

#[derive(Serialize, Deserialize)]
pub struct Output {
    pub stored: ColumnId,
    pub column: Column,
    /// Whether it is a view's partition, which is worked out from the row number.
    is_partition: bool,
}

impl Output {
    pub fn typed(&self) -> TypedColumn {
        (self.stored, if self.is_partition { DataType::UInt64 } else { self.column.ty.arrow_type() })
    }
}

impl Projection {
    pub fn new(table: &Table, scan: &Scan) -> Result<Self> {
        Self::mapped(table, scan, |id| id)
    }

    pub fn of_view(view: &ViewTable, partitions: PartitionNames, scan: &Scan) -> Result<Self> {
        Ok(Self { partitions, ..Self::mapped(&view.table, scan, |id| view.stored(id))? })
    }

    fn mapped(table: &Table, scan: &Scan, stored: impl Fn(ColumnId) -> ColumnId) -> Result<Self> {
        let output = |&id: &ColumnId| {
            let column = match table.column(id) {
                Some(column) => Column::new(&column.name, column.ty.clone()),
                None => table.data_type(id).map(|_| Column::new("", YqlType::Uint64))?,
            };
            Result::<_>::Ok(Output { stored: stored(id), column, is_partition: id == ColumnId::PARTITION })
        };
        let mut searches = Vec::new();
        for predicate in &scan.predicates {
            if let Predicate::Contains(columns, needle) = predicate {
                let columns = columns.iter().map(output).filter_ok(|output| needle.may_be_in(&output.column.ty));
                searches.push((columns.try_collect()?, needle.clone()));
            }
        }
        let mut outputs: Vec<_> = scan.columns.iter().chain(&scan.hit_columns).map(output).try_collect()?;
        let first_hit_output = scan.columns.len();
        outputs[first_hit_output..]
            .iter_mut()
            .for_each(|output| output.column.ty = output.column.ty.clone().nullable());
        Ok(Self {
            outputs,
            first_hit_output,
            searches,
            partitions: PartitionNames::default(),
            long_values: Vec::new(),
            schema: OnceLock::new(),
        })
    }

    pub fn stored_ids(&self) -> Vec<ColumnId> {
        self.outputs.iter().map(|output| output.stored).collect()
    }

    /// The column that stores an output, if the output is exactly that.
    pub fn stored_as_is(&self, position: usize) -> Option<ColumnId> {
        self.outputs[..self.first_hit_output].get(position).filter(|output| !output.is_partition).map(|own| own.stored)
    }

    /// Those, and the ones that are only searched.
    pub fn read_ids(&self) -> Vec<ColumnId> {
        let searched = self.searches.iter().flat_map(|(outputs, _)| outputs);
        self.outputs.iter().chain(searched).map(|output| output.stored).sorted().dedup().collect()
    }

    fn is_read(&self, position: usize, holders: &[ColumnId]) -> bool {
        position < self.first_hit_output || holders.contains(&self.outputs[position].stored)
    }

    /// The stored columns, but for those that are wanted only for hits and are not among `holders`.
    pub fn columns_to_read(&self, holders: &[ColumnId]) -> Vec<TypedColumn> {
        (0..self.outputs.len()).filter(|&at| self.is_read(at, holders)).map(|at| self.outputs[at].typed()).collect()
    }

    /// The stored columns, if they are all that it gives and it searches none.
    pub fn columns_as_stored(&self) -> Option<Vec<TypedColumn>> {
        let is_plain = self.searches.is_empty() && self.first_hit_output == self.outputs.len();
        self.outputs
            .iter()
            .map(|output| (!output.is_partition).then(|| output.typed()))
            .collect::<Option<_>>()
            .filter(|_| is_plain)
    }

    /// From an array for each of [`Self::columns_to_read`].
    pub fn batch_of_read(&self, read: Vec<ArrayRef>, rows: usize, holders: &[ColumnId]) -> Result<RecordBatch> {
        if read.len() == self.outputs.len() {
            return self.batch(read, rows);
        }
        let mut read = read.into_iter();
        let array = |at: usize| {
            let stored = self.is_read(at, holders).then(|| read.next()).flatten();
            stored.unwrap_or_else(|| new_null_array(&self.outputs[at].typed().1, rows))
        };
        self.batch((0..self.outputs.len()).map(array).collect(), rows)
    }

    /// A column's values, from those of the column that stores it.
    pub fn values(&self, output: &Output, stored: ArrayRef) -> Result<ArrayRef> {
        if output.is_partition { self.partitions.names(&stored) } else { Ok(stored) }
    }

    /// From an array for each of [`Self::stored_ids`].
    pub fn batch(&self, stored: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
        let columns = || self.outputs.iter().map(|output| output.column.clone()).collect_vec();
        let arrays = self.outputs.iter().zip(stored).map(|(output, array)| self.values(output, array)).try_collect()?;
        scan::batch(self.schema.get_or_init(|| arrow_schema(&columns())).clone(), arrays, rows)
    }
}
