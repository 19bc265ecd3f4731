//! One of DataFusion's expressions, evaluated on some rows of a coded batch.
//!
//! A function of one coded column is worked out once for each entry of the dictionary. That may only decline: an entry
//! that fails need not be in any row that is asked for.

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, UInt32Array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::take;
use arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_plan::PhysicalExpr;
use itertools::Itertools;
use std::cell::OnceCell;
use std::sync::Arc;
use weir_files::{Coded, CodedBatch, as_coded, look_up, plain};
use weir_lower::{ConstantTest, to_datafusion};

/// A dictionary serves several batches, so it may have this many entries for each row of the first.
const ENTRIES_PER_ROW: usize = 4;

pub struct Formula {
    /// Over `schema`, which has only the `columns` of the input.
    expr: Arc<dyn PhysicalExpr>,
    columns: Vec<usize>,
    schema: SchemaRef,
    is_function_of_one: bool,
    test: Option<ConstantTest>,
    last: Option<ByEntry>,
}

struct ByEntry {
    entries: ArrayRef,
    results: Option<ArrayRef>,
    truths: OnceCell<Vec<bool>>,
}

pub fn columns_of(expr: &Arc<dyn PhysicalExpr>) -> Vec<usize> {
    collect_columns(expr).iter().map(Column::index).sorted().dedup().collect()
}

impl Formula {
    pub fn new(expr: &Arc<dyn PhysicalExpr>, input: &Schema) -> Result<Self> {
        let columns = columns_of(expr);
        let renumbered = expr.clone().transform_up(|part| {
            let Some(column) = part.downcast_ref::<Column>() else { return Ok(Transformed::no(part)) };
            let position = columns.partition_point(|&other| other < column.index());
            Ok(Transformed::yes(Arc::new(Column::new(column.name(), position)) as _))
        })?;
        let is_function_of_one = columns.len() == 1 && !is_volatile(expr) && !expr.data_type(input)?.is_nested();
        let (schema, test) = (input.project(&columns)?.into(), ConstantTest::of(&**expr));
        Ok(Self { expr: renumbered.data, columns, schema, is_function_of_one, test, last: None })
    }

    /// Whether it reads only numbers and the like, or one column's codes.
    pub fn is_cheap(&self, batch: &CodedBatch) -> bool {
        let is_cheap = |array: &ArrayRef| {
            array.data_type().is_primitive() || (self.is_function_of_one && as_coded(array).is_some())
        };
        self.columns.iter().all(|&at| is_cheap(&batch.columns[at]))
    }

    /// Of the `picked` rows, or of all. The values may be coded.
    pub fn values(&mut self, batch: &CodedBatch, picked: Option<&UInt32Array>) -> Result<ArrayRef> {
        let mut own = self.inputs(batch, picked)?;
        if self.expr.is::<Column>() {
            return Ok(own.columns.swap_remove(0));
        }
        match self.by_entry(&own) {
            Some((coded, ByEntry { results: Some(results), .. })) => Ok(Arc::new(coded.with_values(results.clone()))),
            _ => self.evaluate(&own),
        }
    }

    pub fn plain_values(&mut self, batch: &CodedBatch) -> Result<ArrayRef> {
        plain(&self.values(batch, None)?).map_err(to_datafusion)
    }

    /// For which of the `picked` rows, or of all, a condition is true.
    pub fn truths(&mut self, batch: &CodedBatch, picked: Option<&UInt32Array>) -> Result<BooleanBuffer> {
        let own = self.inputs(batch, picked)?;
        if let Some((coded, ByEntry { results: Some(results), truths, .. })) = self.by_entry(&own) {
            let truths = truths.get_or_init(|| true_rows(results.as_boolean()).iter().collect());
            return Ok(look_up(truths, coded));
        }
        Ok(true_rows(self.evaluate(&own)?.as_boolean()))
    }

    fn inputs(&self, batch: &CodedBatch, picked: Option<&UInt32Array>) -> Result<CodedBatch> {
        let column = |array: &ArrayRef| picked.map_or_else(|| Ok(array.clone()), |rows| take(array, rows, None));
        let columns = self.columns.iter().map(|&at| column(&batch.columns[at])).try_collect()?;
        Ok(CodedBatch { columns, rows: picked.map_or(batch.rows, Array::len) })
    }

    fn evaluate(&self, own: &CodedBatch) -> Result<ArrayRef> {
        match self.test.as_ref().and_then(|test| test.evaluate(&own.columns[0])) {
            Some(results) => Ok(Arc::new(results)),
            None => self.expr.evaluate(&own.plain(self.schema.clone()).map_err(to_datafusion)?)?.into_array(own.rows),
        }
    }

    fn by_entry<'a>(&mut self, own: &'a CodedBatch) -> Option<(&'a Coded, &ByEntry)> {
        let coded = as_coded(own.columns.first().filter(|_| self.is_function_of_one)?)?;
        let entries = coded.values();
        if !self.last.as_ref().is_some_and(|last| Arc::ptr_eq(&last.entries, entries)) {
            (entries.len() <= ENTRIES_PER_ROW * own.rows).then_some(())?;
            let results = self.evaluate(&CodedBatch { columns: vec![entries.clone()], rows: entries.len() }).ok();
            self.last = Some(ByEntry { entries: entries.clone(), results, truths: OnceCell::new() });
        }
        Some((coded, self.last.as_ref()?))
    }
}

fn true_rows(results: &BooleanArray) -> BooleanBuffer {
    results.nulls().map_or_else(|| results.values().clone(), |nulls| results.values() & nulls.inner())
}
