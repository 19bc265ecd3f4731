//! The rows of a batch that pass a filter.
//!
//! Its cheap conditions come first, and the costly ones see only the rows that are left. If that order meets an error,
//! the filter runs as it was written.

use super::formula::{Formula, columns_of};
use arrow::array::UInt32Array;
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::Schema;
use datafusion::common::Result;
use datafusion::physical_expr::{conjunction, split_conjunction};
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_plan::PhysicalExpr;
use itertools::Itertools;
use std::sync::Arc;
use weir_files::CodedBatch;

/// Picking a row costs about as much as testing eight numbers.
const CHEAP_TESTS_PER_PICK: usize = 8;

/// For each byte, the positions of its set bits.
static SET_BITS: [[u32; 8]; 256] = {
    let (mut all, mut byte) = ([[0; 8]; 256], 1usize);
    while byte < all.len() {
        let highest = byte.ilog2();
        all[byte] = all[byte - (1 << highest)];
        all[byte][byte.count_ones() as usize - 1] = highest;
        byte += 1;
    }
    all
};

pub struct Conditions {
    whole: Formula,
    /// Empty if the filter cannot be divided.
    parts: Vec<Formula>,
}

impl Conditions {
    pub fn new(filter: &Arc<dyn PhysicalExpr>, input: &Schema) -> Result<Self> {
        let mut groups = Vec::<(Vec<usize>, Vec<_>)>::new();
        for part in if is_volatile(filter) { Vec::new() } else { split_conjunction(filter) } {
            // Tests of one string stay together, since they may share the work of parsing it.
            let columns = columns_of(part);
            let has_string = columns.iter().any(|&at| !input.field(at).data_type().is_primitive());
            match groups.iter_mut().find(|(own, _)| has_string && *own == columns) {
                Some((_, group)) => group.push(part.clone()),
                None => groups.push((columns, vec![part.clone()])),
            }
        }
        let groups = if groups.len() > 1 { groups } else { Vec::new() };
        let parts = groups.into_iter().map(|(_, group)| Formula::new(&conjunction(group), input)).try_collect()?;
        Ok(Self { whole: Formula::new(filter, input)?, parts })
    }

    /// `None` stands for all.
    pub fn passing(&mut self, batch: &CodedBatch) -> Result<Option<UInt32Array>> {
        if !self.parts.is_empty()
            && let Ok(passing) = self.by_parts(batch)
        {
            return Ok(passing);
        }
        Ok(narrowed(None, &self.whole.truths(batch, None)?))
    }

    fn by_parts(&mut self, batch: &CodedBatch) -> Result<Option<UInt32Array>> {
        let (mut picked, mut truths) = (None, BooleanBuffer::new_set(batch.rows));
        for part in self.parts.iter_mut().sorted_by_key(|part| !part.is_cheap(batch)) {
            let left = truths.count_set_bits();
            if left == 0 {
                break;
            } else if !part.is_cheap(batch) || left * CHEAP_TESTS_PER_PICK < truths.len() {
                picked = narrowed(picked, &truths);
                truths = part.truths(batch, picked.as_ref())?;
            } else {
                truths = &truths & &part.truths(batch, picked.as_ref())?;
            }
        }
        Ok(narrowed(picked, &truths))
    }
}

/// Those of the `picked` rows that have a set bit.
fn narrowed(picked: Option<UInt32Array>, truths: &BooleanBuffer) -> Option<UInt32Array> {
    let count = truths.count_set_bits();
    if count == truths.len() {
        return picked;
    }
    // Eight positions are written for each byte, and those that are wanted kept, so that there is no branch to mispredict.
    let (mut rows, mut len) = (vec![0; count + 8], 0);
    for (start, word) in (0u32..).step_by(64).zip(truths.bit_chunks().iter_padded()).filter(|(_, word)| *word != 0) {
        for (offset, byte) in (0..).zip(word.to_le_bytes()) {
            rows[len..len + 8].copy_from_slice(&SET_BITS[usize::from(byte)].map(|bit| start + offset * 8 + bit));
            len += byte.count_ones() as usize;
        }
    }
    rows.truncate(count);
    if let Some(picked) = picked {
        rows.iter_mut().for_each(|row| *row = picked.value(*row as usize));
    }
    Some(rows.into())
}
