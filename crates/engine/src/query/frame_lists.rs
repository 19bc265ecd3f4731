//! The lists and joined strings that a window gathers, which grow as the square of its partitions.

use arrow::buffer::BooleanBuffer;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{WindowFrame, WindowFrameBound, WindowFrameUnits};
use datafusion::physical_expr::window::{PlainAggregateWindowExpr, SlidingAggregateWindowExpr, WindowExpr};
use std::sync::Arc;
use weir_types::Result;
use weir_types::room::{ITEM_BYTES, check_room};

#[derive(Clone)]
pub struct FrameLists {
    /// The most rows in a frame, for each call that gathers them.
    widths: Vec<usize>,
    /// Whether no list is given before its partition has ended.
    holds_partitions: bool,
    partition_rows: usize,
}

impl FrameLists {
    /// `None` if the window gathers none.
    pub fn of(calls: &[Arc<dyn WindowExpr>], holds_partitions: bool) -> Option<Self> {
        let widths: Vec<_> =
            calls.iter().filter(|call| gathers(&***call)).map(|call| width(call.get_window_frame())).collect();
        (!widths.is_empty()).then_some(Self { widths, holds_partitions, partition_rows: 0 })
    }

    /// Fails if the lists would not fit with a batch more, whose partitions start at these rows.
    pub fn admit(&mut self, starts: &BooleanBuffer) -> Result<()> {
        let (mut items, mut most_held) = (0, 0);
        for is_start in starts {
            self.partition_rows = if is_start { 1 } else { self.partition_rows + 1 };
            let own: usize = self.widths.iter().map(|width| self.partition_rows.min(*width)).sum();
            (items, most_held) = (items + own, own.saturating_mul(self.partition_rows).max(most_held));
        }
        check_room(items.max(if self.holds_partitions { most_held } else { 0 }).saturating_mul(ITEM_BYTES))
    }
}

fn gathers(call: &dyn WindowExpr) -> bool {
    let aggregate = (call.as_any().downcast_ref().map(PlainAggregateWindowExpr::get_aggregate_expr))
        .or_else(|| call.as_any().downcast_ref().map(SlidingAggregateWindowExpr::get_aggregate_expr));
    aggregate.is_some_and(super::gathered::gathers)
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
        // How many peers are within a distance is not known.
        _ if !frame.start_bound.is_unbounded() && !frame.end_bound.is_unbounded() => 1,
        _ => usize::MAX,
    }
}
