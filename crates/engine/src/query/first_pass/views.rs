//! What a [`Numbering`] has said of long strings that many rows share, as those from a Parquet dictionary do.
//!
//! Within one buffer, equal views are equal strings. So most rows need no look at their bytes.

use super::numbering::Numbering;
use super::table::Table;
use arrow::array::{ArrayRef, AsArray, BinaryViewArray, UInt32Array};
use arrow::buffer::Buffer;
use arrow::compute::take;
use itertools::Itertools;
use weir_types::Result;

/// It starts anew at this size, and so stays in the processor's cache.
const MAX_PAIRS: usize = 1 << 14;

#[derive(Default)]
pub struct ViewMemo {
    /// Held so that no other gets its address.
    buffer: Buffer,
    pairs: Table,
    /// By the number that `pairs` has given.
    answers: Vec<usize>,
}

impl ViewMemo {
    pub fn bytes(&self) -> usize {
        self.pairs.bytes() + size_of_val(&self.answers[..])
    }

    /// As [`Numbering::refine`].
    pub fn refine(&mut self, numbering: &mut Numbering, numbers: &mut [usize], values: &ArrayRef) -> Result<Vec<u32>> {
        let text = values.as_string_view_opt().map(|text| text.clone().to_binary_view());
        let strings = text.as_ref().or(values.as_binary_view_opt());
        let is_shared = |own: &&BinaryViewArray| matches!(own.data_buffers(), [only] if 2 * only.len() < own.total_buffer_bytes_used());
        let Some(strings) = strings.filter(is_shared) else { return Ok(numbering.refine(numbers, values)) };
        let buffer = &strings.data_buffers()[0];
        if self.answers.len() > MAX_PAIRS || !self.buffer.ptr_eq(buffer) {
            *self = Self { buffer: buffer.clone(), ..Self::default() };
        }
        let (priors, views) = (numbers.to_vec(), strings.views());
        let rows = UInt32Array::from(self.pairs.refine(numbers, |row| views[row], values.nulls()));
        let mut answers = rows.values().iter().map(|&row| priors[row as usize]).collect_vec();
        let new = numbering.refine(&mut answers, &take(values, &rows, None)?);
        self.answers.extend(answers);
        numbers.iter_mut().for_each(|number| *number = self.answers[*number]);
        Ok(new.into_iter().map(|at| rows.value(at as usize)).collect())
    }
}
