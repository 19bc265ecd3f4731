//! The window functions that DataFusion lacks.

use crate::mended::{Call, retracts_exactly, unmended};
use arrow::array::{ArrayRef, AsArray, BooleanArray, Float64Array, UInt64Array, make_comparator};
use arrow::compute::{filter, sort};
use arrow::datatypes::Float64Type;
use datafusion::common::{Result, ScalarValue, internal_err};
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, PartitionEvaluator, Volatility, WindowUDF, create_udaf, create_udwf,
};
use foldhash::HashMap;
use std::sync::Arc;
use weir_types::YqlType;
use weir_yql::{Aggregate, AggregateFn, WindowFn};

/// [`WindowFn::RankBy`]
pub fn rank_by(basic: &WindowFn, key: &YqlType, result: &YqlType) -> Arc<WindowUDF> {
    let (name, basic) = (format!("{basic:?}By"), basic.clone());
    let evaluator = Arc::new(move || Ok(Box::new(RankBy(basic.clone())) as _));
    Arc::new(create_udwf(&name, key.arrow_type(), Arc::new(result.arrow_type()), Volatility::Immutable, evaluator))
}

#[derive(Debug)]
struct RankBy(WindowFn);

impl PartitionEvaluator for RankBy {
    fn evaluate_all(&mut self, values: &[ArrayRef], rows: usize) -> Result<ArrayRef> {
        let order = make_comparator(&values[0], &values[0], Default::default())?;
        let ranks = (0..rows).scan(0, |rank, row| {
            if row == 0 || order(row - 1, row).is_ne() {
                *rank = 1 + if self.0 == WindowFn::DenseRank { *rank } else { row as u64 };
            }
            Some(*rank)
        });
        Ok(match self.0 {
            WindowFn::PercentRank => {
                Arc::new(Float64Array::from_iter_values(ranks.map(|rank| (rank - 1) as f64 / (rows.max(2) - 1) as f64)))
            }
            _ => Arc::new(UInt64Array::from_iter_values(ranks)),
        })
    }
}

/// `function` of the distinct values in a frame, which `slides` if rows leave it.
pub fn without_repeats(
    function: Arc<AggregateUDF>,
    call: &Aggregate,
    result: &YqlType,
    slides: bool,
) -> Arc<AggregateUDF> {
    if matches!(call.function, AggregateFn::Min | AggregateFn::Max) {
        return function;
    }
    let (name, args) = (format!("{}_distinct", function.name()), call.args.iter().map(|arg| arg.ty.arrow_type()));
    let (is_total, function) = (matches!(call.function, AggregateFn::Sum | AggregateFn::Avg), unmended(function));
    let accumulator = Arc::new(move |args: AccumulatorArgs| {
        let is_exact = retracts_exactly(function.name(), args.return_field.data_type());
        let anew = (slides && !is_exact).then(|| Call::new(function.clone(), &args));
        let inner = if slides { function.create_sliding_accumulator(args) } else { function.accumulator(args) }?;
        let sizes = is_total.then(Sizes::default);
        Ok(Box::new(Distinct { inner, anew, sizes, counts: HashMap::default(), bytes: 0 }) as _)
    });
    let result = Arc::new(result.arrow_type());
    Arc::new(create_udaf(&name, args.collect(), result, Volatility::Immutable, accumulator, Arc::default()))
}

/// Passes a value on when its first copy enters the frame, and takes it back when its last copy leaves.
#[derive(Debug)]
struct Distinct {
    inner: Box<dyn Accumulator>,
    /// Set if `inner` cannot always take a value back, and so may have to start again with those that stay.
    anew: Option<Call>,
    /// Set for a sum or a mean.
    sizes: Option<Sizes>,
    counts: HashMap<ScalarValue, i64>,
    bytes: usize,
}

/// The magnitudes of a frame's floats, added up: now, and at most since their sum was begun.
#[derive(Debug, Default)]
struct Sizes {
    now: f64,
    most: f64,
}

impl Sizes {
    fn add(&mut self, values: &ArrayRef, sign: f64) {
        let reals = values.as_primitive_opt::<Float64Type>().into_iter().flatten().flatten();
        self.now += sign * reals.map(f64::abs).sum::<f64>();
        self.most = self.most.max(self.now);
    }

    /// False once the values that left were so much larger that their rounding, or their NaN, would show.
    fn is_precise(&self) -> bool {
        self.now > self.most / 16.0
    }
}

impl Distinct {
    fn enter(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.sizes.iter_mut().for_each(|sizes| sizes.add(&values[0], 1.0));
        self.inner.update_batch(values)
    }

    /// The rows whose value comes or goes when each one's count changes by `step`.
    fn changed(&mut self, columns: &[ArrayRef], step: i64) -> Result<Vec<ArrayRef>> {
        let changes = (0..columns[0].len()).map(|row| {
            let value = ScalarValue::try_from_array(&columns[0], row)?;
            let (before, bytes) = (self.counts.remove(&value).unwrap_or(0), value.size());
            self.bytes = self.bytes + bytes * usize::from(before == 0) - bytes * usize::from(before + step == 0);
            self.counts.extend((before + step > 0).then_some((value, before + step)));
            Ok(Some(before == 0 || before + step == 0))
        });
        let changes = changes.collect::<Result<BooleanArray>>()?;
        columns.iter().map(|column| Ok(filter(column, &changes)?)).collect()
    }
}

impl Accumulator for Distinct {
    fn update_batch(&mut self, columns: &[ArrayRef]) -> Result<()> {
        self.changed(columns, 1).and_then(|entered| self.enter(&entered))
    }

    fn retract_batch(&mut self, columns: &[ArrayRef]) -> Result<()> {
        let left = self.changed(columns, -1)?;
        if left[0].is_empty() {
            return Ok(());
        }
        self.sizes.iter_mut().for_each(|sizes| sizes.add(&left[0], -1.0));
        let can_subtract = self.sizes.as_ref().is_some_and(Sizes::is_precise);
        let Some(call) = self.anew.as_ref().filter(|_| !can_subtract) else { return self.inner.retract_batch(&left) };
        (self.inner, self.sizes) = (call.sliding_accumulator()?, self.sizes.as_ref().map(|_| Sizes::default()));
        let staying = self.counts.keys().cloned().chain([ScalarValue::try_from(left[0].data_type())?]);
        // In any other order, the rounding would differ from run to run.
        self.enter(&[sort(&ScalarValue::iter_to_array(staying)?, None)?])
    }

    fn supports_retract_batch(&self) -> bool {
        self.inner.supports_retract_batch()
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        self.inner.evaluate()
    }

    fn size(&self) -> usize {
        self.inner.size() + self.bytes
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        internal_err!("a window is computed in one pass")
    }

    fn merge_batch(&mut self, _: &[ArrayRef]) -> Result<()> {
        internal_err!("a window is computed in one pass")
    }
}
