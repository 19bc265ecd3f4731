//! What a [`Numbering`] has said of small codes, kept in an array so that it is asked only once for each.
//!
//! The codes are those of a coded column, or small integers themselves.

use super::numbering::Numbering;
use super::views::ViewMemo;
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
    /// For strings that are not coded.
    views: ViewMemo,
}

struct Question<'a> {
    numbering: &'a mut Numbering,
    numbers: &'a mut [usize],
    priors: usize,
    values: &'a ArrayRef,
}

impl CodeMemo {
    pub fn bytes(&self) -> usize {
        size_of_val(&self.cells[..]) + self.views.bytes()
    }

    /// As [`Numbering::refine`], but the values may be coded. Each of `numbers` is less than `priors`.
    pub fn refine(
        &mut self,
        numbering: &mut Numbering,
        numbers: &mut [usize],
        priors: usize,
        values: &ArrayRef,
    ) -> Result<Vec<u32>> {
        let asked = Question { numbering, numbers, priors, values };
        match (as_coded(values), values.data_type().primitive_width()) {
            (Some(coded), _) if self.make_room(Some(coded.values()), coded.values().len(), priors) => {
                self.by_codes(asked, coded.keys().values())
            }
            (_, Some(1)) => self.integers::<u8>(asked),
            (_, Some(2)) => self.integers::<u16>(asked),
            (_, Some(4)) => self.integers::<u32>(asked),
            (_, Some(_)) => self.integers::<u64>(asked),
            (_, None) => self.views.refine(asked.numbering, asked.numbers, &plain(values)?),
        }
    }

    fn integers<T: ArrowNativeType + BitOr<Output = T>>(&mut self, asked: Question) -> Result<Vec<u32>> {
        let bytes = fixed_bytes(asked.values, size_of::<T>());
        let codes = bytes.typed_data::<T>();
        if asked.values.null_count() == 0
            && let Some(widest @ ..MAX_CELLS) = codes.iter().fold(T::default(), |bits, &code| bits | code).to_usize()
            && self.make_room(None, (widest + 1).next_power_of_two(), asked.priors)
        {
            return self.by_codes(asked, codes);
        }
        Ok(asked.numbering.refine(asked.numbers, asked.values))
    }

    fn by_codes<T: ArrowNativeType>(&mut self, asked: Question, codes: &[T]) -> Result<Vec<u32>> {
        let Question { numbering, numbers, values, .. } = asked;
        let start = self.recall(numbers, codes);
        if start == codes.len() {
            return Ok(Vec::new());
        }
        // Every row is written, and the first of each unknown cell kept, so that there is no branch to mispredict.
        let (mut rows, mut len, cells, stride) = (vec![0; codes.len()], 0, &mut self.cells[..], self.stride);
        let cell_of = |row: usize| numbers[row] * stride + codes[row].as_usize();
        for row in start..codes.len() {
            let cell = &mut cells[cell_of(row)];
            rows[len] = row as u32;
            len += usize::from(*cell == UNKNOWN);
            *cell = ASKED.min(*cell);
        }
        rows.truncate(len);
        let rows = UInt32Array::from(rows);
        let mut answers = rows.values().iter().map(|&row| numbers[row as usize]).collect_vec();
        let new = numbering.refine(&mut answers, &plain(&take(values, &rows, None)?)?);
        rows.values().iter().zip(answers).for_each(|(&row, number)| cells[cell_of(row as usize)] = number as u32);
        self.recall(&mut numbers[start..], &codes[start..]);
        Ok(new.into_iter().map(|at| rows.value(at as usize)).collect())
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

    /// Replaces numbers for as long as their pairs are known. Gives how many that was.
    fn recall<T: ArrowNativeType>(&self, numbers: &mut [usize], codes: &[T]) -> usize {
        let (cells, stride) = (&self.cells[..], self.stride);
        for (row, (number, code)) in numbers.iter_mut().zip(codes).enumerate() {
            match cells[*number * stride + code.as_usize()] {
                UNKNOWN => return row,
                known => *number = known as usize,
            }
        }
        codes.len()
    }
}
