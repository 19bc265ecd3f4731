//! Reading a table by its keys or by a range of them, with no query.

use super::relation::limited;
use super::source::Source;
use super::{Pending, ResultSink, Rows};
use crate::Session;
use crate::catalog::{column_ids, existing_table, schema_of};
use crate::tables::key_columns;
use arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use arrow::compute::take_arrays;
use arrow::row::{RowConverter, SortField};
use futures::{StreamExt, stream};
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use std::ops::Bound;
use weir_formats::BinaryStrings;
use weir_store::{KeyRange, Scan, ScanUnit, Table};
use weir_types::{Column, Result, bail, error};
use weir_yql::{TableKind, normalize_path};

/// Each bound is an array of one row for each of the key's first columns.
pub type KeyBounds = (Bound<Vec<ArrayRef>>, Bound<Vec<ArrayRef>>);

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TableRange {
    pub table: String,
    /// Each bound is a JSON array of the key's first columns.
    pub from: Bound<String>,
    pub to: Bound<String>,
    pub binary_strings: BinaryStrings,
    pub limit: Option<usize>,
}

impl Session<'_> {
    /// With no `names`, gives the columns of `*`. A limit takes the first rows in key order.
    pub fn read_table(
        &self,
        range: &TableRange,
        names: &[String],
        ordered: bool,
        sink: &mut dyn ResultSink,
    ) -> Result<()> {
        self.read_range(&range.table, |key| range.bounds(key), names, ordered, range.limit, sink)
    }

    /// As [`Self::read_table`]. `bounds` is given the columns of the key.
    pub fn read_range(
        &self,
        path: &str,
        bounds: impl FnOnce(&[Column]) -> Result<KeyBounds>,
        names: &[String],
        ordered: bool,
        limit: Option<usize>,
        sink: &mut dyn ResultSink,
    ) -> Result<()> {
        let mut transaction = self.begin();
        let table = existing_table(&transaction, &normalize_path("", path)?)?;
        let schema = schema_of(&transaction, &table);
        let declared = schema.declared();
        let position = |name: &String| schema.readable(&table.path, name);
        if let Some(name) = names.iter().duplicates().next() {
            bail!(BadRequest, "--columns names `{name}` twice");
        }
        let positions: Vec<_> =
            if names.is_empty() { schema.shown() } else { names.iter().map(position).collect::<Result<_>>()? };
        let scan = Scan { range: keys(&table, bounds)?, ..Scan::of(column_ids(&table, &positions)) };
        let batches = if schema.kind == TableKind::Physical {
            let source = Source::find(self, &transaction, &table.path)?;
            self.read_units(source.scan(&mut transaction, &positions, &[])?.units, Ok)
        } else if ordered || limit.is_some() {
            stream::iter(transaction.scan_ordered(table.id, &scan)?).boxed()
        } else {
            self.read_units(transaction.scan(table.id, &scan)?, Ok)
        };
        transaction.durability().wait()?;
        let columns: Vec<_> = positions.iter().map(|&position| declared[position].clone()).collect();
        sink.result_set(&columns, Rows::new(self, limited(batches, 0, limit)))
    }

    /// The rows with these keys, each once. `keys` is given the columns of the key, and gives an array for each.
    pub fn read_rows(
        &self,
        path: &str,
        names: &[String],
        keys: impl FnOnce(&[Column]) -> Result<Vec<ArrayRef>>,
    ) -> Result<(Vec<Column>, RecordBatch, Pending)> {
        let mut transaction = self.begin();
        let table = existing_table(&transaction, &normalize_path("", path)?)?;
        if table.is_keyless() || transaction.view_table(table.id).is_some() || transaction.is_physical(table.id) {
            bail!(Scheme, "`{}` has no primary key to read rows by", table.path);
        }
        let position = |name: &String| {
            let at = table.columns.iter().position(|column| column.name == *name);
            at.ok_or_else(|| error!(Scheme, "table `{}` has no column `{name}`", table.path))
        };
        let positions: Vec<_> = if names.is_empty() {
            (0..table.columns.len()).collect()
        } else {
            names.iter().map(position).collect::<Result<_>>()?
        };
        let found =
            transaction.get(table.id, &column_ids(&table, &positions), &distinct(keys(&key_columns(&table))?)?)?;
        let columns = positions.iter().map(|&at| Column::new(&table.columns[at].name, table.columns[at].ty.clone()));
        Ok((columns.collect(), found.rows, Pending(transaction.durability())))
    }

    pub fn count_rows(&self, range: &TableRange) -> Result<u64> {
        let mut transaction = self.begin();
        let table = existing_table(&transaction, &normalize_path("", &range.table)?)?;
        let units =
            transaction.scan(table.id, &Scan { range: keys(&table, |key| range.bounds(key))?, ..Scan::default() })?;
        transaction.durability().wait()?;
        Ok(units.iter().map(ScanUnit::rows).sum::<u64>().min(range.limit.map_or(u64::MAX, |limit| limit as u64)))
    }
}

/// The first of each key that repeats.
fn distinct(keys: Vec<ArrayRef>) -> Result<Vec<ArrayRef>> {
    if keys[0].len() < 2 {
        return Ok(keys);
    }
    let rows = RowConverter::new(keys.iter().map(|array| SortField::new(array.data_type().clone())).collect())?
        .convert_columns(&keys)?;
    let first = UInt32Array::from_iter_values((0..).zip(&rows).unique_by(|(_, row)| *row).map(|(at, _)| at));
    Ok(take_arrays(&keys, &first, None)?)
}

fn keys(table: &Table, bounds: impl FnOnce(&[Column]) -> Result<KeyBounds>) -> Result<KeyRange> {
    let (from, to) = bounds(&key_columns(table))?;
    KeyRange::new(table, from.as_ref().map(Vec::as_slice), to.as_ref().map(Vec::as_slice))
}

impl TableRange {
    fn bounds(&self, key: &[Column]) -> Result<KeyBounds> {
        let read =
            |json, flag| weir_formats::key_prefix(json, key, self.binary_strings).map_err(|error| error.context(flag));
        let prefix = |bound, flag| match bound {
            Bound::Included(json) => read(json, flag).map(Bound::Included),
            Bound::Excluded(json) => read(json, flag).map(Bound::Excluded),
            Bound::Unbounded => Ok(Bound::Unbounded),
        };
        Ok((
            prefix(self.from.as_ref().map(String::as_str), "--from")?,
            prefix(self.to.as_ref().map(String::as_str), "--to")?,
        ))
    }
}
