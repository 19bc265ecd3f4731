//! Seeded sample rows that look like real ones. A column's name says what it means, and its type how that is stored.
//!
//! The same columns and seed give the same rows on any machine, and a longer run starts with a shorter one's.

mod meaning;
mod numbers;
mod texts;
mod words;

use arrow::array::{ArrayRef, RecordBatch};
use meaning::Meaning;
use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus as Random;
use std::ops::Range;
use weir_types::{Column, Result, YqlType, arrow_schema, bail};

/// A chunk has about this many values, which is several megabytes.
const CHUNK_VALUES: u64 = 1 << 19;
/// A column with fewer values does not count a key's rows alone, since rows added later would be counted another way.
const AMPLE_VALUES: u64 = 1 << 30;

pub struct Generator {
    columns: Vec<Column>,
    /// For each column, if it must tell rows apart.
    counters: Vec<Option<Counter>>,
    rows: Range<u64>,
    seed: u64,
}

/// One digit of a row's number.
#[derive(Clone, Copy)]
struct Counter {
    step: u64,
    base: u64,
}

impl Counter {
    fn at(self, row: u64) -> u64 {
        row / self.step % self.base
    }
}

impl Generator {
    /// `keys` are sets of columns, by position, in which no two rows may agree. Those count by the rows' numbers.
    pub fn new(columns: Vec<Column>, keys: &[Vec<usize>], rows: Range<u64>, seed: u64) -> Result<Self> {
        let mut counters = vec![None; columns.len()];
        for key in keys {
            let capacity = |at: &usize| numbers::capacity(columns[*at].ty.required());
            let alone = key.iter().find(|at| capacity(at) >= rows.end.max(AMPLE_VALUES));
            let mut step = 1u64;
            for at in alone.map_or(&key[..], std::slice::from_ref).iter().rev() {
                counters[*at] = Some(Counter { step, base: capacity(at) });
                step = step.saturating_mul(capacity(at));
            }
            if step < rows.end {
                let names = key.iter().map(|&at| columns[at].name.as_str()).collect::<Vec<_>>().join(", ");
                bail!(BadRequest, "({names}) must be unique, so there can be at most {step} sample rows");
            }
        }
        Ok(Self { columns, counters, rows, seed })
    }

    fn chunk_rows(&self) -> u64 {
        (CHUNK_VALUES / self.columns.len().max(1) as u64).clamp(1, 1 << 17)
    }

    pub fn chunks(&self) -> Range<u64> {
        0..(self.rows.end - self.rows.start).div_ceil(self.chunk_rows())
    }

    /// Chunks may be made in any order, on any thread.
    pub fn chunk(&self, number: u64) -> Result<RecordBatch> {
        let first = self.rows.start + number * self.chunk_rows();
        let rows = first..self.rows.end.min(first + self.chunk_rows());
        let arrays = (0..self.columns.len()).map(|at| self.column(at, rows.clone())).collect::<Result<_>>()?;
        Ok(RecordBatch::try_new(arrow_schema(&self.columns), arrays)?)
    }

    fn column(&self, at: usize, rows: Range<u64>) -> Result<ArrayRef> {
        let Column { name, ty } = &self.columns[at];
        // Each step scrambles the one before, so that neighbouring seeds, columns and chunks share nothing.
        let mixed = |seed: u64, part: u64| rand::Rng::next_u64(&mut Random::seed_from_u64(seed)) ^ part;
        let mut random = Random::seed_from_u64(mixed(mixed(self.seed, at as u64), rows.start));
        let (meaning, counter) = (Meaning::of(name), self.counters[at]);
        match ty.required() {
            YqlType::String
            | YqlType::Utf8
            | YqlType::Json
            | YqlType::JsonDocument
            | YqlType::Yson
            | YqlType::DyNumber => texts::column(ty.required(), meaning, counter, rows, &mut random),
            ty => numbers::column(ty, meaning, counter, rows, &mut random),
        }
    }
}

/// A number below `end`. It is made here from raw bits, which a new version of `rand` cannot change.
fn below(random: &mut Random, end: u64) -> u64 {
    ((u128::from(rand::Rng::next_u64(random)) * u128::from(end)) >> 64) as u64
}

/// As [`below`], but small numbers are the common ones.
fn skewed(random: &mut Random, end: u64) -> u64 {
    let bound = below(random, end) + 1;
    below(random, bound)
}
