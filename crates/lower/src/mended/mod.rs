//! DataFusion's aggregates, but right where they go wrong. Both dialects use these.
//!
//! | Function | What DataFusion's does |
//! |---|---|
//! | `min`, `max` by group | Starts from the greatest finite float, and forgets the extreme at a NaN |
//! | `corr` by group | Subtracts sums of squares, and so loses the digits of large values |
//! | Sums, means and moments in a sliding frame | Subtracts the rows that leave, and so keeps their rounding errors and NaNs |
//! | Bitwise ones in a sliding frame | Fails, or gives 0 for a frame of NULLs |
//! | Distinct `bit_xor` by group | Fails |
//! | `percentile_cont` | Cuts the weight of its interpolation to six digits |

mod percentile;
mod sliding;

use arrow::array::ArrowNativeTypeOp;
use arrow::datatypes::{ArrowPrimitiveType, DataType, FieldRef, Float32Type, Float64Type};
use datafusion::common::{Result, ScalarValue};
use datafusion::functions_aggregate as aggregates;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, GroupsAccumulator, ReversedUDAF, Signature, StatisticsArgs,
};
use datafusion_functions_aggregate_common::aggregate::groups_accumulator::prim_op::PrimitiveGroupsAccumulator;
use percentile::Percentile;
pub use sliding::Call;
use sliding::Sliding;
use std::cmp::Ordering;
use std::sync::{Arc, LazyLock};

#[rustfmt::skip]
const SUBTRACTING: [&str; 17] = [
    "sum", "avg", "var", "var_pop", "stddev", "stddev_pop", "covar_samp", "covar_pop", "corr",
    "regr_slope", "regr_intercept", "regr_r2", "regr_avgx", "regr_avgy", "regr_sxx", "regr_syy", "regr_sxy",
];
const BITWISE: [&str; 3] = ["bit_and", "bit_or", "bit_xor"];
const OTHERS: [&str; 3] = ["min", "max", "percentile_cont"];

pub static MENDED: LazyLock<Vec<Arc<AggregateUDF>>> = LazyLock::new(|| {
    let all = aggregates::all_default_aggregate_functions().into_iter();
    let faulty = all.filter(|own| [&SUBTRACTING[..], &BITWISE, &OTHERS].concat().contains(&own.name()));
    faulty.map(|own| Arc::new(Mended(own).into())).collect()
});

/// DataFusion's own, from whose frames rows may leave in any order.
pub fn unmended(function: Arc<AggregateUDF>) -> Arc<AggregateUDF> {
    function.inner().downcast_ref::<Mended>().map_or(function.clone(), |own| own.0.clone())
}

/// Whether the function can take back any row of a frame, and be as if that had never come.
pub fn retracts_exactly(name: &str, result: &DataType) -> bool {
    !(BITWISE.contains(&name) || SUBTRACTING.contains(&name) && result.is_floating())
}

pub fn mended(function: Arc<AggregateUDF>) -> Arc<AggregateUDF> {
    MENDED.iter().find(|own| own.name() == function.name()).cloned().unwrap_or(function)
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Mended(Arc<AggregateUDF>);

impl Mended {
    fn percentile(&self, args: &AccumulatorArgs) -> Option<Percentile> {
        Percentile::new(args).filter(|_| self.name() == "percentile_cont")
    }
}

macro_rules! as_it_is {
    ($($method:ident($($arg:ident: $ty:ty),*) -> $result:ty;)*) => {
        $(fn $method(&self, $($arg: $ty),*) -> $result {
            self.0.inner().$method($($arg),*)
        })*
    };
}

impl AggregateUDFImpl for Mended {
    as_it_is! {
        name() -> &str;
        aliases() -> &[String];
        signature() -> &Signature;
        coerce_types(types: &[DataType]) -> Result<Vec<DataType>>;
        return_type(types: &[DataType]) -> Result<DataType>;
        state_fields(args: StateFieldsArgs) -> Result<Vec<FieldRef>>;
        order_sensitivity() -> AggregateOrderSensitivity;
        reverse_expr() -> ReversedUDAF;
        is_descending() -> Option<bool>;
        value_from_stats(statistics: &StatisticsArgs) -> Option<ScalarValue>;
        supports_within_group_clause() -> bool;
    }

    fn accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        let own = self.0.accumulator(args.clone())?;
        Ok(self.percentile(&args).map_or(own, |exact| Box::new(exact)))
    }

    fn create_sliding_accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        if !retracts_exactly(self.name(), args.return_field.data_type()) && !args.is_distinct {
            return Ok(Box::new(Sliding::new(self.0.clone(), &args)?));
        }
        let own = self.0.create_sliding_accumulator(args.clone())?;
        Ok(self.percentile(&args).map_or(own, |exact| Box::new(exact)))
    }

    fn groups_accumulator_supported(&self, args: AccumulatorArgs) -> bool {
        let is_faulty = self.name() == "corr" || self.name() == "bit_xor" && args.is_distinct;
        !is_faulty && self.percentile(&args).is_none() && self.0.groups_accumulator_supported(args)
    }

    fn create_groups_accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn GroupsAccumulator>> {
        Ok(match (self.is_descending(), args.return_field.data_type()) {
            (Some(is_max), DataType::Float32) => extremes::<Float32Type>(is_max),
            (Some(is_max), DataType::Float64) => extremes::<Float64Type>(is_max),
            _ => self.0.create_groups_accumulator(args)?,
        })
    }
}

fn extremes<T: ArrowPrimitiveType + Send>(is_max: bool) -> Box<dyn GroupsAccumulator> {
    let (better, worst) = match is_max {
        true => (Ordering::Greater, T::Native::MIN_TOTAL_ORDER),
        false => (Ordering::Less, T::Native::MAX_TOTAL_ORDER),
    };
    let keep_better = move |best: &mut T::Native, new: T::Native| {
        if new.compare(*best) == better {
            *best = new;
        }
    };
    Box::new(PrimitiveGroupsAccumulator::<T, _>::new(&T::DATA_TYPE, keep_better).with_starting_value(worst))
}
