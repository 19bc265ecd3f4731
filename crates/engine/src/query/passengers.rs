//! The strings that a window only passes on, which go round it.
//!
//! DataFusion's operator appends each batch to the rows that it still needs, and so keeps every string's buffer alive.

use super::coded::{columns_of, suits};
use arrow::array::{ArrayRef, BinaryViewArray, RecordBatch, StringViewArray, new_null_array};
use arrow::compute::concat_batches;
use arrow::datatypes::{DataType, Field};
use datafusion::common::Result;
use datafusion::physical_expr::window::{StandardWindowExpr, WindowExpr};
use datafusion::physical_plan::ExecutionPlan;
use itertools::Itertools;
use std::collections::VecDeque;
use std::iter::repeat_n;
use std::sync::Arc;

#[derive(Clone, Default)]
pub struct Passengers {
    columns: Vec<usize>,
    /// For the rows that the window has yet to give, which it does in order.
    waiting: VecDeque<RecordBatch>,
}

impl Passengers {
    pub fn of(window: &Arc<dyn ExecutionPlan>, calls: &[Arc<dyn WindowExpr>]) -> Self {
        let exprs = calls.iter().map(|call| call.all_expressions());
        let exprs =
            exprs.flat_map(|own| [own.args, own.partition_by_exprs, own.order_by_exprs]).flatten().collect_vec();
        if calls.iter().any(|call| may_have_filter(&**call)) || !suits(window, exprs.iter()) {
            return Self::default();
        }
        let (used, input) = (exprs.iter().flat_map(columns_of).collect_vec(), window.children()[0].schema());
        let columns = input.fields().iter().positions(|field| blank(field, 0).is_some());
        Self { columns: columns.filter(|at| !used.contains(at)).collect(), waiting: VecDeque::new() }
    }

    /// Leaves blanks in their place.
    pub fn take_from(&mut self, batch: RecordBatch) -> Result<RecordBatch> {
        if self.columns.is_empty() {
            return Ok(batch);
        }
        self.waiting.push_back(batch.project(&self.columns)?);
        let (schema, mut columns, rows) = batch.into_parts();
        for &at in &self.columns {
            columns[at] = blank(schema.field(at), rows).expect("it was chosen for having one");
        }
        Ok(RecordBatch::try_new(schema, columns)?)
    }

    pub fn put_in(&mut self, batch: RecordBatch) -> Result<RecordBatch> {
        if self.columns.is_empty() || batch.num_rows() == 0 {
            return Ok(batch);
        }
        let ((schema, mut columns, mut rows), mut parts) = (batch.into_parts(), Vec::new());
        while rows > 0 {
            let first = self.waiting.pop_front().expect("a window gives no more rows than it takes");
            let count = rows.min(first.num_rows());
            if count < first.num_rows() {
                self.waiting.push_front(first.slice(count, first.num_rows() - count));
            }
            parts.push(first.slice(0, count));
            rows -= count;
        }
        for (&at, values) in self.columns.iter().zip(concat_batches(parts[0].schema_ref(), &parts)?.columns()) {
            columns[at] = values.clone();
        }
        Ok(RecordBatch::try_new(schema, columns)?)
    }
}

/// `None` if the column has no strings, or no value without any.
fn blank(field: &Field, rows: usize) -> Option<ArrayRef> {
    match field.data_type() {
        DataType::Utf8View => Some(Arc::new(StringViewArray::from_iter_values(repeat_n("", rows)))),
        DataType::BinaryView => Some(Arc::new(BinaryViewArray::from_iter_values(repeat_n(b"", rows)))),
        layout => (layout.is_nested() && field.is_nullable()).then(|| new_null_array(layout, rows)),
    }
}

/// An aggregate's FILTER reads columns too, and DataFusion shows it nowhere else.
fn may_have_filter(call: &dyn WindowExpr) -> bool {
    !call.as_any().is::<StandardWindowExpr>() && !format!("{call:?}").ends_with("filter: None }")
}
