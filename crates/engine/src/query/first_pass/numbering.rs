//! Numbers for the distinct pairs of a number and a value, counting from 0.
//!
//! One number never stands for two values, but a value may get two numbers, as the two zeros do. The second pass of
//! GROUP BY joins those.

use super::long_strings::LongStrings;
use super::table::Table;
use arrow::array::{Array, ArrayRef, AsArray, BinaryViewArray};
use arrow::datatypes::{ArrowNativeType, DataType};
use foldhash::fast::RandomState;
use itertools::Itertools;
use std::hash::BuildHasher;
use weir_files::fixed_bytes;

const INLINE_BYTES: u32 = 12;

#[derive(Default)]
pub struct Numbering<Hashing = RandomState> {
    /// It also counts the numbers of `long`.
    table: Table,
    long: LongStrings<Hashing>,
}

pub fn takes(layout: &DataType) -> bool {
    matches!(layout, DataType::Boolean | DataType::Utf8View | DataType::BinaryView)
        || layout.primitive_width().is_some_and(|width| width <= size_of::<u64>())
}

impl<Hashing: BuildHasher> Numbering<Hashing> {
    pub fn count(&self) -> usize {
        self.table.count()
    }

    pub fn bytes(&self) -> usize {
        self.table.bytes() + self.long.bytes()
    }

    /// Replaces each row's number with that of its pair. Gives a row for each number that is new, in their order.
    pub fn refine(&mut self, numbers: &mut [usize], values: &ArrayRef) -> Vec<u32> {
        let layout = values.data_type();
        match (layout, layout.primitive_width()) {
            (DataType::Utf8View, _) => self.strings(numbers, &values.as_string_view().clone().to_binary_view()),
            (DataType::BinaryView, _) => self.strings(numbers, values.as_binary_view()),
            (_, Some(1)) => self.fixed::<u8>(numbers, values),
            (_, Some(2)) => self.fixed::<u16>(numbers, values),
            (_, Some(4)) => self.fixed::<u32>(numbers, values),
            (_, Some(_)) => self.fixed::<u64>(numbers, values),
            (_, None) => {
                let flags = values.as_boolean();
                self.table.refine(numbers, |row| flags.value(row).into(), values.nulls())
            }
        }
    }

    fn fixed<T: ArrowNativeType + Into<u128>>(&mut self, numbers: &mut [usize], values: &ArrayRef) -> Vec<u32> {
        let bytes = fixed_bytes(values, size_of::<T>());
        let own = bytes.typed_data::<T>();
        self.table.refine(numbers, |row| own[row].into(), values.nulls())
    }

    fn strings(&mut self, numbers: &mut [usize], values: &BinaryViewArray) -> Vec<u32> {
        let views = &values.views()[..];
        if values.data_buffers().is_empty() {
            return self.table.refine(numbers, |row| views[row], values.nulls());
        }
        let is_long = |&row: &u32| views[row as usize] as u32 > INLINE_BYTES && values.is_valid(row as usize);
        let (long, short): (Vec<_>, Vec<_>) = (0..views.len() as u32).partition(is_long);
        let mut of_short = short.iter().map(|&row| numbers[row as usize]).collect_vec();
        let nulls = values.nulls().map(|nulls| short.iter().map(|&row| nulls.is_valid(row as usize)).collect());
        let new = self.table.refine(&mut of_short, |at| views[short[at] as usize], nulls.as_ref());
        short.iter().zip(of_short).for_each(|(&row, number)| numbers[row as usize] = number);

        let mut new_rows = new.into_iter().map(|at| short[at as usize]).collect_vec();
        let new_number = |row| {
            new_rows.push(row);
            self.table.next_number()
        };
        self.long.refine(numbers, &long, |row| values.value(row), new_number);
        new_rows
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use arrow::array::StringViewArray;
    use std::hash::{BuildHasherDefault, Hasher};
    use std::sync::Arc;

    #[derive(Default)]
    struct Colliding;

    impl Hasher for Colliding {
        fn finish(&self) -> u64 {
            0
        }

        fn write(&mut self, _: &[u8]) {}
    }

    #[test]
    fn strings_with_one_hash_never_share_a_number() {
        let mut numbering = Numbering::<BuildHasherDefault<Colliding>>::default();
        let mut by_number = Vec::new();
        let (one, two) = (Some("a long string, one"), Some("a long string, two"));
        for texts in [[Some("a"), None, Some("b"), Some("a")], [one, two, None, one], [two, Some("c"), one, two]] {
            let (mut numbers, values) = ([0; 4], Arc::new(StringViewArray::from(texts.to_vec())) as ArrayRef);
            by_number.extend(numbering.refine(&mut numbers, &values).iter().map(|&row| texts[row as usize]));
            assert_eq!(numbers.map(|number| by_number[number]), texts);
        }
        assert!(by_number.iter().all_unique());
    }
}
