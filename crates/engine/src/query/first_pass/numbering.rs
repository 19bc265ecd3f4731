//! Numbers for the distinct pairs of a number and a value, counting from 0.
//!
//! One number never stands for two values, but a value may get two numbers, as the two zeros do. The second pass of
//! GROUP BY joins those.

use super::table::Table;
use arrow::array::{Array, ArrayRef, AsArray, BinaryViewArray};
use arrow::datatypes::{ArrowNativeType, DataType};
use foldhash::fast::RandomState;
use itertools::Itertools;
use std::hash::{BuildHasher, Hasher};
use std::hint::black_box;
use weir_files::fixed_bytes;

const INLINE_BYTES: u32 = 12;
/// So many strings are found, then touched, then compared, so that the waits for memory overlap.
const ROWS_AHEAD: usize = 256;

#[derive(Default)]
pub struct Numbering<Hashing = RandomState> {
    table: Table,
    /// A string that does not fit in a view is found by its hash, and then compared with the one that has the number.
    hashing: Hashing,
    /// Those strings, one after another, and where that of each number starts. The last start is their end.
    long: Vec<u8>,
    starts: Vec<usize>,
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
        self.table.bytes() + self.long.capacity() + size_of_val(&self.starts[..])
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
        let is_long = |&row: &usize| views[row] as u32 > INLINE_BYTES && values.is_valid(row);
        let long = (0..views.len()).filter(is_long).map(|row| (row, values.value(row))).collect_vec();
        let mut stand_ins = views.to_vec();
        for &(row, text) in &long {
            let mut hasher = self.hashing.build_hasher();
            hasher.write(text);
            stand_ins[row] = u128::from(hasher.finish()) << u64::BITS | u128::from(views[row] as u64);
        }
        self.starts.resize(self.count() + 1, self.long.len());
        let mut new_rows = self.table.refine(numbers, |row| stand_ins[row], values.nulls());
        for row in new_rows.iter().map(|&row| row as usize) {
            self.keep(if is_long(&row) { values.value(row) } else { &[] });
        }
        for long in long.chunks(ROWS_AHEAD) {
            black_box(long.iter().fold(0, |all, &(row, _)| all ^ self.long[self.starts[numbers[row]]]));
            for &(row, text) in long {
                if self.long[self.starts[numbers[row]]..][..text.len()] != *text {
                    numbers[row] = self.table.next_number() as usize;
                    new_rows.push(row as u32);
                    self.keep(text);
                }
            }
        }
        new_rows
    }

    fn keep(&mut self, text: &[u8]) {
        self.long.extend_from_slice(text);
        self.starts.push(self.long.len());
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use arrow::array::StringViewArray;
    use std::hash::BuildHasherDefault;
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
        assert_eq!(by_number.iter().filter(|&&text| text == one).count(), 1);
    }
}
