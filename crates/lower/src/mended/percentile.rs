//! The value at a fraction of the way up.

use arrow::array::{ArrayRef, AsArray, Float64Array};
use arrow::datatypes::{DataType, Float64Type};
use datafusion::common::utils::SingleRowListArrayBuilder;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::Accumulator;
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::physical_expr::expressions::Literal;
use std::collections::VecDeque;
use std::sync::Arc;

#[derive(Debug)]
pub struct Percentile {
    fraction: f64,
    is_distinct: bool,
    /// In the order in which they came, which is that in which they leave a sliding frame.
    values: VecDeque<f64>,
}

impl Percentile {
    pub fn new(args: &AccumulatorArgs) -> Option<Self> {
        let &ScalarValue::Float64(Some(fraction)) = args.exprs.get(1)?.downcast_ref::<Literal>()?.value() else {
            return None;
        };
        let descends = args.order_bys.first().is_some_and(|order| order.options.descending);
        (*args.return_field.data_type() == DataType::Float64).then(|| Self {
            fraction: if descends { 1.0 - fraction } else { fraction },
            is_distinct: args.is_distinct,
            values: VecDeque::new(),
        })
    }
}

impl Accumulator for Percentile {
    fn update_batch(&mut self, columns: &[ArrayRef]) -> Result<()> {
        self.values.extend(columns[0].as_primitive::<Float64Type>().iter().flatten());
        Ok(())
    }

    fn retract_batch(&mut self, columns: &[ArrayRef]) -> Result<()> {
        self.values.drain(..columns[0].len() - columns[0].null_count());
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        states[0].as_list::<i32>().iter().flatten().try_for_each(|values| self.update_batch(&[values]))
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        let values = Float64Array::from(Vec::from(std::mem::take(&mut self.values)));
        Ok(vec![SingleRowListArrayBuilder::new(Arc::new(values)).build_list_scalar()])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let mut values = Vec::from(self.values.clone());
        if self.is_distinct {
            values.sort_unstable_by(f64::total_cmp);
            values.dedup_by(|left, right| left == right || left.is_nan() && right.is_nan());
        }
        let Some(last) = values.len().checked_sub(1) else { return Ok(ScalarValue::Float64(None)) };
        let place = self.fraction * last as f64;
        let (_, &mut low, above) = values.select_nth_unstable_by(place as usize, f64::total_cmp);
        let (high, weight) = (above.iter().copied().min_by(f64::total_cmp).unwrap_or(low), place.fract());
        Ok(match high - low {
            _ if weight == 0.0 || low == high => low,
            gap if gap.is_finite() => low + gap * weight,
            _ => low * (1.0 - weight) + high * weight,
        }
        .into())
    }

    fn size(&self) -> usize {
        size_of_val(self) + self.values.capacity() * size_of::<f64>()
    }
}
