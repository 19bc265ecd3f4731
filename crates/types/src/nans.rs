//! One NaN for all, since Arrow orders a NaN by its sign bit and tells one from another.

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{Float32Type, Float64Type};
use std::sync::Arc;

/// So that they group together and sort last, whatever made them.
pub fn plain_nans(array: &ArrayRef) -> ArrayRef {
    macro_rules! unify {
        ($arrow:ty, $float:ty) => {
            if let Some(reals) = array.as_primitive_opt::<$arrow>()
                && reals.values().iter().fold(false, |any, real| any | real.is_nan())
            {
                return Arc::new(reals.unary::<_, $arrow>(|real| if real.is_nan() { <$float>::NAN } else { real }));
            }
        };
    }
    unify!(Float64Type, f64);
    unify!(Float32Type, f32);
    array.clone()
}
