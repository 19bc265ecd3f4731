//! What a [`Numbering`] has said of small codes, kept in an array so that it is asked only once for each.
//!
//! The codes are those of a coded column, or small integers themselves.

use super::numbering::Numbering;
use arrow::array::{Array, ArrayRef, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::ArrowNativeType;
use itertools::Itertools;
use std::ops::BitOr;
use std::sync::Arc;
use weir_files::{as_coded, fixed_bytes, plain};
use weir_types::Result;

const MAX_CELLS: usize = 1 << 16;
const UNKNOWN: u32 = u32::MAX;
const ASKED: u32 = UNKNOWN - 1;

#[derive(Default)]
pub struct CodeMemo {
    /// What the codes stand for, if not for themselves.
    entries: Option<ArrayRef>,
    /// Every code is less.
    stride: usize,
    /// By `prior * stride + code`.
    cells: Vec<u32>,
}

impl CodeMemo {
    pub fn bytes(&self) -> usize {
        size_of_val(&self.cells[..])
    }

    /// As [`Numbering::refine`], but the values may be coded. Each of `numbers` is less than `priors`.
    pub fn refine(
        &mut self,
        numbering: &mut Numbering,
        numbers: &mut [usize],
        priors: usize,
        values: &ArrayRef,
    ) -> Result<Vec<u32>> {
        let unknown = match (as_coded(values), values.data_type().primitive_width()) {
            (Some(coded), _) => (self.make_room(Some(coded.values()), coded.values().len(), priors))
                .then(|| self.recall(numbers, coded.keys().values())),
            (_, Some(1)) => self.integers::<u8>(numbers, priors, values),
            (_, Some(2)) => self.integers::<u16>(numbers, priors, values),
            (_, Some(4)) => self.integers::<u32>(numbers, priors, values),
            (_, Some(_)) => self.integers::<u64>(numbers, priors, values),
            (_, None) => None,
        };
        let Some(unknown) = unknown else { return Ok(numbering.refine(numbers, &plain(values)?)) };
        if unknown.is_empty() {
            return Ok(Vec::new());
        }
        let is_first = |(_, cell): &&(u32, u32)| std::mem::replace(&mut self.cells[*cell as usize], ASKED) == UNKNOWN;
        let (rows, cells): (Vec<u32>, Vec<u32>) = unknown.iter().filter(is_first).copied().unzip();
        let (mut answers, rows) =
            (rows.iter().map(|&row| numbers[row as usize]).collect_vec(), UInt32Array::from(rows));
        let new = numbering.refine(&mut answers, &plain(&take(values, &rows, None)?)?);
        cells.into_iter().zip(answers).for_each(|(cell, number)| self.cells[cell as usize] = number as u32);
        unknown.into_iter().for_each(|(row, cell)| numbers[row as usize] = self.cells[cell as usize] as usize);
        Ok(new.into_iter().map(|at| rows.value(at as usize)).collect())
    }

    fn integers<T>(&mut self, numbers: &mut [usize], priors: usize, values: &ArrayRef) -> Option<Vec<(u32, u32)>>
    where
        T: ArrowNativeType + BitOr<Output = T>,
    {
        let bytes = (values.null_count() == 0).then(|| fixed_bytes(values, size_of::<T>()))?;
        let codes = bytes.typed_data::<T>();
        let widest = codes.iter().fold(T::default(), |bits, &code| bits | code).to_usize()?;
        let stride = (widest < MAX_CELLS).then(|| (widest + 1).next_power_of_two())?;
        self.make_room(None, stride, priors).then(|| self.recall(numbers, codes))
    }

    /// False if there would be too many cells.
    fn make_room(&mut self, entries: Option<&ArrayRef>, stride: usize, priors: usize) -> bool {
        let address = |entries: Option<&ArrayRef>| entries.map(|own| Arc::as_ptr(own).addr());
        if address(entries) != address(self.entries.as_ref()) || stride > self.stride {
            (self.entries, self.stride) = (entries.cloned(), stride);
            self.cells.clear();
        }
        let fits = priors * self.stride <= MAX_CELLS;
        if fits {
            self.cells.resize(priors * self.stride, UNKNOWN);
        }
        fits
    }

    /// Replaces the numbers whose pairs are known. Gives the other rows, with their cells.
    fn recall<T: ArrowNativeType>(&self, numbers: &mut [usize], codes: &[T]) -> Vec<(u32, u32)> {
        let (mut unknown, cells, stride) = (Vec::new(), &self.cells[..], self.stride);
        for (row, (number, code)) in numbers.iter_mut().zip(codes).enumerate() {
            let cell = *number * stride + code.as_usize();
            match cells[cell] {
                UNKNOWN => note(&mut unknown, row, cell),
                known => *number = known as usize,
            }
        }
        unknown
    }
}

#[cold]
fn note(unknown: &mut Vec<(u32, u32)>, row: usize, cell: usize) {
    unknown.push((row as u32, cell as u32));
}
