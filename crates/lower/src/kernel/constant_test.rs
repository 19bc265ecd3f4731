//! Comparing a column of numbers or times with a constant, with the widest vectors that the processor has.

use arrow::array::{Array, ArrayRef, BooleanArray, downcast_primitive_array};
use arrow::buffer::BooleanBuffer;
use multiversion::multiversion;
use weir_yql::Comparison;

/// `None` for other types, and for NULL. Floats compare as IEEE says.
pub fn compare_with_constant(column: &ArrayRef, comparison: Comparison, constant: &ArrayRef) -> Option<BooleanArray> {
    if column.data_type() != constant.data_type() || constant.is_null(0) {
        return None;
    }
    let passing = downcast_primitive_array!(
        (column, constant) => compare(column.values(), comparison, constant.value(0)),
        _ => return None
    );
    Some(BooleanArray::new(passing, column.nulls().cloned()))
}

fn compare<T: Copy + PartialOrd>(values: &[T], comparison: Comparison, constant: T) -> BooleanBuffer {
    let words = match comparison {
        Comparison::Eq => bits(values, |value| value == constant),
        Comparison::Ne => bits(values, |value| value != constant),
        Comparison::Lt => bits(values, |value| value < constant),
        Comparison::Le => bits(values, |value| value <= constant),
        Comparison::Gt => bits(values, |value| value > constant),
        Comparison::Ge => bits(values, |value| value >= constant),
    };
    BooleanBuffer::new(words.into(), 0, values.len())
}

/// Words of 32 bits fill a vector's lanes better than those of 64.
#[multiversion(targets("x86_64+avx2"))]
fn bits<T: Copy, Test: Fn(T) -> bool>(values: &[T], test: Test) -> Vec<u32> {
    let (whole, rest) = values.as_chunks::<32>();
    let mut words = vec![0; whole.len() + 1];
    for (word, values) in words.iter_mut().zip(whole) {
        *word = word_of(values, &test);
    }
    words[whole.len()] = word_of(rest, &test);
    words
}

#[inline(always)]
fn word_of<T: Copy>(values: &[T], test: &impl Fn(T) -> bool) -> u32 {
    let mut word = 0;
    for (bit, &value) in values.iter().enumerate() {
        word |= u32::from(test(value)) << bit;
    }
    word.to_le()
}
