//! Comparing a column of numbers or times with a constant, with the widest vectors that the processor has.

use arrow::array::{Array, ArrayRef, BooleanArray, downcast_primitive_array};
use arrow::buffer::BooleanBuffer;
use multiversion::multiversion;
use weir_yql::Comparison;
use wide::u8x16;

const RUN: usize = 256;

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

/// It goes by way of a byte for each value: the compiler turns a loop that sets bits into slow gathers.
#[multiversion(targets("x86_64+avx2"))]
fn bits<T: Copy, Test: Fn(T) -> bool>(values: &[T], test: Test) -> Vec<u16> {
    let (mut words, mut bytes) = (Vec::with_capacity((values.len() + RUN) / 16), [0; RUN]);
    for run in values.chunks(RUN) {
        for (byte, &value) in bytes.iter_mut().zip(run) {
            *byte = if test(value) { u8::MAX } else { 0 };
        }
        words.extend(bytes.as_chunks().0.iter().map(|&own| (u8x16::from_array(own).to_bitmask() as u16).to_le()));
    }
    words
}
