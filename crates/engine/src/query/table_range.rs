//! Reading a range of a table's keys, with no query.

use super::relation::limited;
use super::source::Source;
use super::{ResultSink, Rows};
use crate::Session;
use crate::catalog::{column_ids, declared_columns, existing_table, key_positions, schema_of};
use futures::{StreamExt, stream};
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use std::ops::Bound;
use weir_formats::BinaryStrings;
use weir_store::{KeyRange, Scan, ScanUnit, Table};
use weir_types::{Result, bail};
use weir_yql::{TableKind, normalize_path};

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
        let mut transaction = self.begin();
        let table = existing_table(&transaction, &normalize_path("", &range.table)?)?;
        let schema = schema_of(&transaction, &table);
        let declared = schema.declared();
        let position = |name: &String| schema.readable(&table.path, name);
        if let Some(name) = names.iter().duplicates().next() {
            bail!(BadRequest, "--columns names `{name}` twice");
        }
        let positions: Vec<_> =
            if names.is_empty() { schema.shown() } else { names.iter().map(position).collect::<Result<_>>()? };
        let scan = Scan { range: range.keys(&table)?, ..Scan::of(column_ids(&table, &positions)) };
        let batches = if schema.kind == TableKind::Physical {
            let source = Source::find(self, &transaction, &table.path)?;
            self.read_units(source.scan(&mut transaction, &positions, &[])?.units, Ok)
        } else if ordered || range.limit.is_some() {
            stream::iter(transaction.scan_ordered(table.id, &scan)?).boxed()
        } else {
            self.read_units(transaction.scan(table.id, &scan)?, Ok)
        };
        transaction.durability().wait()?;
        let columns: Vec<_> = positions.iter().map(|&position| declared[position].clone()).collect();
        sink.result_set(&columns, Rows::new(self, limited(batches, 0, range.limit)))
    }

    pub fn count_rows(&self, range: &TableRange) -> Result<u64> {
        let mut transaction = self.begin();
        let table = existing_table(&transaction, &normalize_path("", &range.table)?)?;
        let units = transaction.scan(table.id, &Scan { range: range.keys(&table)?, ..Scan::default() })?;
        transaction.durability().wait()?;
        Ok(units.iter().map(ScanUnit::rows).sum::<u64>().min(range.limit.map_or(u64::MAX, |limit| limit as u64)))
    }
}

impl TableRange {
    fn keys(&self, table: &Table) -> Result<KeyRange> {
        let declared = declared_columns(table);
        let key: Vec<_> = key_positions(table).into_iter().map(|position| declared[position].clone()).collect();
        let read =
            |json, flag| weir_formats::key_prefix(json, &key, self.binary_strings).map_err(|error| error.context(flag));
        let prefix = |bound, flag| match bound {
            Bound::Included(json) => read(json, flag).map(Bound::Included),
            Bound::Excluded(json) => read(json, flag).map(Bound::Excluded),
            Bound::Unbounded => Ok(Bound::Unbounded),
        };
        let (from, to) = (
            prefix(self.from.as_ref().map(String::as_str), "--from")?,
            prefix(self.to.as_ref().map(String::as_str), "--to")?,
        );
        KeyRange::new(table, from.as_ref().map(Vec::as_slice), to.as_ref().map(Vec::as_slice))
    }
}
