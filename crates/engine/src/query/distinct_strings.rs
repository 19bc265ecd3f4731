//! `COUNT(DISTINCT ..)` of strings in each group. DataFusion's set takes 40 kB even for one string.

use arrow::array::{ArrayRef, AsArray, BinaryViewBuilder};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use datafusion::common::utils::SingleRowListArrayBuilder;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::{Accumulator, Volatility, create_udaf};
use datafusion::physical_expr::aggregate::{AggregateExprBuilder, AggregateFunctionExpr};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::AggregateExec;
use foldhash::HashSet;
use itertools::Itertools;
use std::sync::Arc;

/// The same step with small sets, whose states are as DataFusion's. `None` if it has no such count.
pub fn with_small_sets(step: &Arc<dyn ExecutionPlan>) -> Result<Option<Arc<dyn ExecutionPlan>>> {
    let Some(step) = step.downcast_ref::<AggregateExec>().filter(|own| !own.group_expr().is_empty()) else {
        return Ok(None);
    };
    let schema = step.input_schema();
    let counted = |call: &Arc<AggregateFunctionExpr>| {
        let layout = call.expressions().into_iter().exactly_one().ok()?.data_type(&schema).ok()?;
        let is_string = layout.is_string() || layout.is_binary() && !matches!(layout, DataType::FixedSizeBinary(_));
        (call.is_distinct() && call.fun().name() == "count" && is_string).then_some(layout)
    };
    if step.aggr_expr().iter().all(|call| counted(call).is_none()) {
        return Ok(None);
    }
    let replaced = |call: &Arc<AggregateFunctionExpr>| {
        let Some(layout) = counted(call) else { return Ok(call.clone()) };
        let (inputs, state) = (vec![layout.clone()], vec![DataType::new_list(layout.clone(), true)]);
        let start = move || Box::new(Strings { layout: layout.clone(), seen: HashSet::default(), bytes: 0 });
        let (result, start) = (DataType::Int64.into(), Arc::new(move |_: AccumulatorArgs| Ok(start() as _)));
        let count = create_udaf("count", inputs, result, Volatility::Immutable, start, state.into());
        let builder = AggregateExprBuilder::new(count.into(), call.expressions()).schema(schema.clone());
        builder.alias(call.name()).build().map(Arc::new)
    };
    let calls: Vec<_> = step.aggr_expr().iter().map(replaced).try_collect()?;
    Ok(Some(Arc::new(step.with_new_aggr_exprs(calls))))
}

#[derive(Debug)]
struct Strings {
    layout: DataType,
    seen: HashSet<Box<[u8]>>,
    bytes: usize,
}

impl Accumulator for Strings {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        for value in cast(&values[0], &DataType::BinaryView)?.as_binary_view().iter().flatten() {
            if !self.seen.contains(value) {
                self.bytes += value.len();
                self.seen.insert(value.into());
            }
        }
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        states[0].as_list::<i32>().iter().flatten().try_for_each(|values| self.update_batch(&[values]))
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        Ok((self.seen.len() as i64).into())
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        // By default a builder would take 8 kB for its first long string.
        let mut values = BinaryViewBuilder::with_capacity(self.seen.len());
        values = values.with_fixed_block_size(self.bytes.clamp(1, 1 << 20) as u32);
        self.seen.iter().for_each(|value| values.append_value(value));
        Ok(vec![SingleRowListArrayBuilder::new(cast(&values.finish(), &self.layout)?).build_list_scalar()])
    }

    fn size(&self) -> usize {
        size_of::<Self>() + self.seen.capacity() * size_of::<Box<[u8]>>() + self.bytes
    }
}
