//! `array_agg`, with its strings counted against the memory limit.
//!
//! DataFusion counts only the 16 bytes of each view, so a list of long strings could take any amount. It would
//! also run a window backwards to save a sort, which reverses the lists.

use crate::to_datafusion;
use arrow::array::{ArrayRef, BooleanArray};
use arrow::datatypes::{DataType, FieldRef};
use datafusion::common::{Result, ScalarValue};
use datafusion::functions_aggregate::array_agg::ArrayAgg;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::{Accumulator, AggregateUDF, AggregateUDFImpl, EmitTo, GroupsAccumulator, Signature};
use std::cell::Cell;
use std::sync::Arc;
use weir_types::footprint::{unshared_bytes, value_bytes};
use weir_types::room::check_room;

thread_local!(static FRAMES_BYTES: Cell<usize> = const { Cell::new(0) });

/// How many rows are within a distance is not known beforehand, so the lists of sliding frames are added up as they are
/// made. A window makes those of one batch in one go, on the thread that has just called this.
pub fn start_counting_frames() {
    FRAMES_BYTES.set(0);
}

pub fn counted_list() -> Arc<AggregateUDF> {
    Arc::new(CountedList(ArrayAgg::default()).into())
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct CountedList(ArrayAgg);

impl AggregateUDFImpl for CountedList {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.0.return_type(types)
    }

    fn state_fields(&self, args: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        self.0.state_fields(args)
    }

    fn accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        // Distinct values are copied, and so counted.
        let is_counted = args.is_distinct;
        let inner = self.0.accumulator(args)?;
        Ok(if is_counted { inner } else { Box::new(Counted { inner, bytes: 0, groups: 1, slides: false }) })
    }

    fn create_sliding_accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(Counted { inner: self.0.accumulator(args)?, bytes: 0, groups: 1, slides: true }))
    }

    fn groups_accumulator_supported(&self, args: AccumulatorArgs) -> bool {
        self.0.groups_accumulator_supported(args)
    }

    fn create_groups_accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn GroupsAccumulator>> {
        Ok(Box::new(Counted { inner: self.0.create_groups_accumulator(args)?, bytes: 0, groups: 0, slides: false }))
    }
}

#[derive(Debug)]
struct Counted<Inner> {
    inner: Inner,
    bytes: usize,
    groups: usize,
    slides: bool,
}

impl<Inner> Counted<Inner> {
    fn taking(&mut self, values: &[ArrayRef], groups: usize) -> &mut Inner {
        self.bytes += values.iter().map(viewed_bytes).sum::<usize>();
        self.groups = groups;
        &mut self.inner
    }

    fn giving(&mut self, emit_to: EmitTo) -> &mut Inner {
        let left = if let EmitTo::First(count) = emit_to { self.groups - count } else { 0 };
        (self.bytes, self.groups) = (self.bytes / self.groups.max(1) * left, left);
        &mut self.inner
    }
}

fn viewed_bytes(array: &ArrayRef) -> usize {
    value_bytes(array) - unshared_bytes(array)
}

impl Accumulator for Counted<Box<dyn Accumulator>> {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.taking(values, 1).update_batch(values)
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.bytes = self.bytes.saturating_sub(values.iter().map(viewed_bytes).sum());
        self.inner.retract_batch(values)
    }

    fn supports_retract_batch(&self) -> bool {
        self.inner.supports_retract_batch()
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.taking(states, 1).merge_batch(states)
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let list = self.inner.evaluate()?;
        if self.slides {
            FRAMES_BYTES.set(FRAMES_BYTES.get() + value_bytes(&list.to_array()?));
            check_room(FRAMES_BYTES.get()).map_err(to_datafusion)?;
        }
        Ok(list)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        self.inner.state()
    }

    fn size(&self) -> usize {
        self.inner.size() + self.bytes
    }
}

impl GroupsAccumulator for Counted<Box<dyn GroupsAccumulator>> {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        at: &[usize],
        filter: Option<&BooleanArray>,
        groups: usize,
    ) -> Result<()> {
        self.taking(values, groups).update_batch(values, at, filter, groups)
    }

    fn merge_batch(&mut self, states: &[ArrayRef], at: &[usize], groups: usize) -> Result<()> {
        self.taking(states, groups).merge_batch(states, at, groups)
    }

    fn evaluate(&mut self, emit_to: EmitTo) -> Result<ArrayRef> {
        self.giving(emit_to).evaluate(emit_to)
    }

    fn state(&mut self, emit_to: EmitTo) -> Result<Vec<ArrayRef>> {
        self.giving(emit_to).state(emit_to)
    }

    fn convert_to_state(&self, values: &[ArrayRef], filter: Option<&BooleanArray>) -> Result<Vec<ArrayRef>> {
        self.inner.convert_to_state(values, filter)
    }

    fn size(&self) -> usize {
        self.inner.size() + self.bytes
    }
}
