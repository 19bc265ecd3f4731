//! The strings and lists that a window computes, each of which is a copy.
//!
//! `FIRST_VALUE` repeats one value for a whole partition, and gathered lists grow as the square of it. A result is taken to
//! be made of values as long as the longest that its partition has had.

use arrow::array::RecordBatch;
use arrow::buffer::BooleanBuffer;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::{WindowFrame, WindowFrameBound, WindowFrameUnits};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::window::{
    PlainAggregateWindowExpr, SlidingAggregateWindowExpr, StandardWindowExpr, WindowExpr,
};
use datafusion::physical_plan::windows::WindowUDFExpr;
use itertools::Itertools;
use std::ops::Range;
use std::sync::Arc;
use weir_lower::to_datafusion;
use weir_types::footprint::{is_copied_whole, may_be_long, row_bytes};
use weir_types::room::{ITEM_BYTES, check_room, room_bytes};

/// Only a guess. The lists of such frames are [counted](weir_lower::start_counting_frames) as they are made.
const USUAL_ROWS_IN_RANGE: usize = 64;

#[derive(Clone)]
pub struct WindowResults {
    calls: Vec<Call>,
    partition_rows: usize,
}

#[derive(Clone)]
struct Call {
    arguments: Vec<Arc<dyn PhysicalExpr>>,
    /// The most values in one result.
    values: usize,
    /// Whether no value counts after the first that is not NULL.
    is_first: bool,
    has_value: bool,
    longest_bytes: usize,
}

/// Rows whose results fit in memory together.
pub struct Portion {
    pub rows: Range<usize>,
    /// What the results of an earlier row of its first partition may take, if the window has yet to give them.
    pub earlier_row_bytes: usize,
}

impl WindowResults {
    pub fn of(calls: &[Arc<dyn WindowExpr>]) -> Self {
        Self { calls: calls.iter().filter_map(|call| Call::of(&**call)).collect(), partition_rows: 0 }
    }

    /// Of the next batch, whose partitions start at these rows.
    pub fn portions(&mut self, batch: &RecordBatch, starts: &BooleanBuffer) -> Result<Vec<Portion>> {
        if self.calls.is_empty() {
            return Ok(vec![Portion { rows: 0..batch.num_rows(), earlier_row_bytes: 0 }]);
        }
        let mut portions = vec![Portion { rows: 0..0, earlier_row_bytes: 0 }];
        // A portion's last partition so far, and those before it.
        let (mut last_rows, mut last_bytes, mut others_bytes, mut has_start) = (0, 0, 0, false);
        for (row, (bytes, is_start)) in self.row_bytes(batch, starts)?.into_iter().zip(starts).enumerate() {
            check_room(bytes).map_err(to_datafusion)?;
            if is_start {
                (last_rows, others_bytes) = (0, others_bytes + last_bytes);
            }
            if row > 0 && others_bytes + (last_rows + 1) * bytes > room_bytes() / 8 {
                portions.push(Portion { rows: row..row, earlier_row_bytes: 0 });
                (last_rows, others_bytes, has_start) = (0, 0, false);
            }
            (last_rows, last_bytes, has_start) = (last_rows + 1, (last_rows + 1) * bytes, has_start || is_start);
            let portion = portions.last_mut().expect("there is a first");
            portion.rows.end += 1;
            if !has_start {
                portion.earlier_row_bytes = bytes;
            }
        }
        Ok(portions)
    }

    fn row_bytes(&mut self, batch: &RecordBatch, starts: &BooleanBuffer) -> Result<Vec<usize>> {
        let next = |is_start| {
            self.partition_rows = if is_start { 1 } else { self.partition_rows + 1 };
            self.partition_rows
        };
        let (places, mut totals) = (starts.iter().map(next).collect_vec(), vec![0; batch.num_rows()]);
        for call in &mut self.calls {
            // A constant is one row.
            let arguments: Vec<_> =
                call.arguments.iter().map(|own| own.evaluate(batch)?.into_array(1)).try_collect()?;
            let measures = arguments.iter().map(|values| (row_bytes(values), values.len() - 1)).collect_vec();
            for (row, (total, &place)) in totals.iter_mut().zip(&places).enumerate() {
                if place == 1 || !(call.is_first && call.has_value) {
                    call.has_value = call.is_first && arguments[0].is_valid(row.min(measures[0].1));
                    let before = if place == 1 { ITEM_BYTES } else { call.longest_bytes };
                    call.longest_bytes = before.max(measures.iter().map(|(bytes, last)| bytes(row.min(*last))).sum());
                }
                *total += call.longest_bytes * call.values.min(place);
            }
        }
        Ok(totals)
    }
}

impl Call {
    /// `None` if its results take little.
    fn of(call: &dyn WindowExpr) -> Option<Self> {
        let (frame, result) = (call.get_window_frame(), call.field().ok()?.data_type().clone());
        let aggregate = (call.as_any().downcast_ref().map(PlainAggregateWindowExpr::get_aggregate_expr))
            .or_else(|| call.as_any().downcast_ref().map(SlidingAggregateWindowExpr::get_aggregate_expr));
        // The aggregate of a whole partition is computed once, and its views share their string.
        let is_whole = aggregate.is_some() && frame.start_bound.is_unbounded() && frame.end_bound.is_unbounded();
        if !may_be_long(&result) || is_whole && !is_copied_whole(&result) {
            return None;
        }
        let gathers = aggregate.is_some_and(|own| matches!(own.fun().name(), "array_agg" | "string_agg"));
        let function = call.as_any().downcast_ref().map(StandardWindowExpr::get_standard_func_expr);
        let function = function.and_then(|own| own.as_any().downcast_ref::<WindowUDFExpr>());
        let takes_first = |own: &WindowUDFExpr| own.fun().name() == "first_value";
        Some(Self {
            // `LAG` leaves its default out of its expressions.
            arguments: function.map_or_else(|| call.expressions(), |own| own.args().into()),
            values: if gathers { width(frame) } else { 1 },
            is_first: frame.start_bound.is_unbounded() && function.is_some_and(takes_first),
            has_value: false,
            longest_bytes: 0,
        })
    }
}

fn width(frame: &WindowFrame) -> usize {
    let reach = |bound: &WindowFrameBound| match bound {
        WindowFrameBound::CurrentRow => Some(0),
        WindowFrameBound::Preceding(ScalarValue::UInt64(rows)) => rows.map(|rows| -i128::from(rows)),
        WindowFrameBound::Following(ScalarValue::UInt64(rows)) => rows.map(i128::from),
        _ => None,
    };
    let ends = reach(&frame.start_bound).zip(reach(&frame.end_bound));
    match ends {
        Some((start, end)) if frame.units == WindowFrameUnits::Rows => (end - start + 1).try_into().unwrap_or(0),
        _ if !frame.start_bound.is_unbounded() && !frame.end_bound.is_unbounded() => USUAL_ROWS_IN_RANGE,
        _ => usize::MAX,
    }
}
