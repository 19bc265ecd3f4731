//! `array_agg`, with its strings counted against the memory limit.
//!
//! DataFusion counts only the 16 bytes of each view, so a list of long strings could take any amount. It would
//! also run a window backwards to save a sort, which reverses the lists.

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, make_array};
use arrow::datatypes::{DataType, FieldRef};
use datafusion::common::{Result, ScalarValue};
use datafusion::functions_aggregate::array_agg::ArrayAgg;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::{Accumulator, AggregateUDF, AggregateUDFImpl, EmitTo, GroupsAccumulator, Signature};
use std::sync::Arc;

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
        Ok(if is_counted { inner } else { Box::new(Counted { inner, bytes: 0, groups: 1 }) })
    }

    fn groups_accumulator_supported(&self, args: AccumulatorArgs) -> bool {
        self.0.groups_accumulator_supported(args)
    }

    fn create_groups_accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn GroupsAccumulator>> {
        Ok(Box::new(Counted { inner: self.0.create_groups_accumulator(args)?, bytes: 0, groups: 0 }))
    }
}

#[derive(Debug)]
struct Counted<Inner> {
    inner: Inner,
    bytes: usize,
    groups: usize,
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
    match array.data_type() {
        DataType::Utf8View => array.as_string_view().total_buffer_bytes_used(),
        DataType::BinaryView => array.as_binary_view().total_buffer_bytes_used(),
        DataType::List(_) => {
            let list = array.as_list::<i32>();
            let [start, end] = [0, list.len()].map(|at| list.value_offsets()[at] as usize);
            viewed_bytes(&list.values().slice(start, end - start))
        }
        _ => array.to_data().child_data().iter().map(|child| viewed_bytes(&make_array(child.clone()))).sum(),
    }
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
        self.inner.evaluate()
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
