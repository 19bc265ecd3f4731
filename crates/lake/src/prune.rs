//! Which files, row groups and blocks cannot hold a row that passes a filter.
//!
//! Statistics are believed only where every known writer gets them right. They say nothing of NaN, so floats are never
//! ruled out by `!=`; and a maximum of text counts as a prefix, since some writers just cut it short.

use crate::conform::conform;
use crate::footer::Footer;
use crate::types::Layout;
use arrow::array::{Array, ArrayRef, AsArray, UInt64Array, make_comparator};
use arrow::compute::{SortOptions, cast};
use arrow::datatypes::{DataType, Float64Type};
use itertools::Itertools;
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::basic::Type as Physical;
use parquet::errors::ParquetError;
use parquet::file::statistics::Statistics;
use std::cmp::Ordering::{self, Equal, Greater, Less};
use weir_files::{ParquetDecoder, guarded};
use weir_types::lake::{Condition, Orders};

/// Columns are positions in the table. Each value is an array of one, not NULL, of its column's type.
/// Floats compare as IEEE says, so a test that a NaN could pass in any other way must be left out.
pub type Filter = Condition<usize, ArrayRef>;

/// What is known of one column in each of some runs of rows. What is NULL here is not known.
pub(crate) struct Zones {
    least: ArrayRef,
    greatest: ArrayRef,
    nulls: UInt64Array,
    rows: Vec<u64>,
    /// Whether the bounds are the one value that all rows have.
    is_constant: bool,
}

impl Zones {
    pub fn of_constant(value: ArrayRef) -> Self {
        let nulls = UInt64Array::from(vec![value.logical_null_count() as u64]);
        Self { least: value.clone(), greatest: value, nulls, rows: vec![1], is_constant: true }
    }

    pub fn of_row_groups(footer: &Footer, column: usize) -> Option<Self> {
        let (converter, groups) = (converter(footer, column)?, footer.decoder.metadata().row_groups());
        let read = || {
            let (least, greatest) = (converter.row_group_mins(groups)?, converter.row_group_maxes(groups)?);
            let (nulls, rows) = (converter.row_group_null_counts(groups)?, footer.group_rows.to_vec());
            Ok::<_, ParquetError>(Self { least, greatest, nulls, rows, is_constant: false })
        };
        guarded(read).ok()
    }

    fn of_pages(footer: &Footer, index: &ParquetDecoder, column: usize, group: usize) -> Option<Self> {
        let (converter, file) = (converter(footer, column)?, index.metadata());
        let (pages, offsets) = (file.column_index()?, file.offset_index()?);
        let read = || {
            let least = converter.data_page_mins(pages, offsets, [&group])?;
            let greatest = converter.data_page_maxes(pages, offsets, [&group])?;
            let nulls = converter.data_page_null_counts(pages, offsets, [&group])?;
            let rows = converter.data_page_row_counts(offsets, file.row_groups(), [&group])?;
            let rows = rows.map(|rows| rows.values().to_vec()).unwrap_or_default();
            Ok::<_, ParquetError>(Self { least, greatest, nulls, rows, is_constant: false })
        };
        let is_whole = |zones: &Self| {
            [zones.least.len(), zones.greatest.len(), zones.nulls.len()] == [zones.rows.len(); 3]
                && zones.rows.iter().try_fold(0u64, |sum, &rows| sum.checked_add(rows))
                    == Some(footer.group_rows[group])
        };
        guarded(read).ok().filter(is_whole)
    }

    /// Whether each run may have a row that passes one test.
    pub fn may_pass(&self, test: &Filter, layout: Layout) -> Vec<bool> {
        let nulls = |zone: usize| self.nulls.is_valid(zone).then(|| self.nulls.value(zone));
        let compared = match test {
            Condition::Compare(_, orders, value) => self.comparer(*orders, value, layout),
            _ => None,
        };
        let may_pass = |zone: usize| match test {
            Condition::IsNull(_) => nulls(zone) != Some(0),
            _ => nulls(zone) != Some(self.rows[zone]) && compared.as_ref().is_none_or(|compared| compared(zone)),
        };
        (0..self.rows.len()).map(may_pass).collect()
    }

    fn comparer(&self, orders: Orders, value: &ArrayRef, layout: Layout) -> Option<Box<dyn Fn(usize) -> bool>> {
        let (ty, is_constant) = (value.data_type(), self.is_constant);
        let is_text =
            |ty: &DataType| matches!(ty, DataType::Utf8View | DataType::BinaryView | DataType::Utf8 | DataType::Binary);
        if ty.is_nested()
            || is_text(ty) != is_text(self.least.data_type())
            || ty.is_floating() && orders == Orders::OTHER
        {
            return None;
        }
        let least = order_to(&conform(&self.least, ty, layout).ok()?, value, false)?;
        let greatest = order_to(&conform(&self.greatest, ty, layout).ok()?, value, !is_constant)?;
        Some(Box::new(move |zone| match (least(zone), greatest(zone)) {
            (Some(least), Some(greatest)) if least <= greatest => [Less, Equal, Greater]
                .into_iter()
                .any(|order| orders.allow(order) && (least..=greatest).contains(&order)),
            _ => true,
        }))
    }
}

type Order = Box<dyn Fn(usize) -> Option<Ordering>>;

/// How each bound compares with the value. A bound that `may_be_cut` stands for any text that starts with it.
fn order_to(bounds: &ArrayRef, value: &ArrayRef, may_be_cut: bool) -> Option<Order> {
    let both = |ty: &DataType| cast(bounds, ty).ok().zip(cast(value, ty).ok());
    let order: Order = match bounds.data_type() {
        ty if ty.is_floating() => {
            let (bounds, value) = both(&DataType::Float64)?;
            let value = value.as_primitive::<Float64Type>().value(0);
            Box::new(move |zone| bounds.as_primitive::<Float64Type>().value(zone).partial_cmp(&value))
        }
        DataType::Utf8View | DataType::BinaryView if may_be_cut => {
            let (bounds, value) = both(&DataType::BinaryView)?;
            Box::new(move |zone| {
                let (bound, value) = (bounds.as_binary_view().value(zone), value.as_binary_view().value(0));
                Some(if value.starts_with(bound) { Greater } else { bound.cmp(value) })
            })
        }
        _ => {
            let compare = make_comparator(bounds, value, SortOptions::default()).ok()?;
            Box::new(move |zone| Some(compare(zone, 0)))
        }
    };
    let nulls = bounds.logical_nulls();
    Some(Box::new(move |zone| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(zone)).then(|| order(zone))?))
}

/// `None` if the column's statistics cannot be believed.
fn converter(footer: &Footer, column: usize) -> Option<StatisticsConverter<'_>> {
    let (file, field) = (footer.decoder.metadata(), footer.decoder.schema().field(column));
    let schema = file.file_metadata().schema_descr();
    let leaf = (0..schema.num_columns()).find(|&leaf| schema.get_column_root_idx(leaf) == column)?;
    let (ty, physical) = (field.data_type(), schema.column(leaf).physical_type());
    // Old writers compared everything as signed.
    let is_signed =
        !matches!(physical, Physical::BYTE_ARRAY | Physical::FIXED_LEN_BYTE_ARRAY) && !ty.is_unsigned_integer();
    let is_old = |own: &Statistics| own.is_min_max_deprecated() && own.min_bytes_opt().is_some();
    let has_old = file.row_groups().iter().any(|group| group.column(leaf).statistics().is_some_and(is_old));
    let is_ordered =
        !ty.is_nested() && !matches!(ty, DataType::Interval(_) | DataType::Null) && physical != Physical::INT96;
    let converter = StatisticsConverter::from_column_index(leaf, field, schema).ok()?;
    (is_ordered && (is_signed || !has_old)).then(|| converter.with_missing_null_counts_as_zero(false))
}

/// Whether each block of a row group may have a row that passes one test, by the statistics of its pages.
pub(crate) fn blocks_passing(
    (footer, index): (&Footer, &ParquetDecoder),
    (column, group): (usize, usize),
    test: &Filter,
    layout: Layout,
) -> Option<Vec<bool>> {
    let pages = Zones::of_pages(footer, index, column, group)?;
    let (mut blocks, mut start) = (vec![false; footer.blocks(group)], 0);
    for (rows, passes) in pages.rows.iter().map(|&rows| rows as usize).zip_eq(pages.may_pass(test, layout)) {
        if passes && rows > 0 {
            blocks[start / footer.block_rows..(start + rows).div_ceil(footer.block_rows)].fill(true);
        }
        start += rows;
    }
    Some(blocks)
}

/// Combines what `test` says of each of `zones` runs of rows. Where it says nothing, any of them may pass.
pub(crate) fn passing(
    filter: &Filter,
    zones: usize,
    test: &mut dyn FnMut(usize, &Filter) -> Option<Vec<bool>>,
) -> Vec<bool> {
    let (parts, needs_all) = match filter {
        Condition::All(parts) => (parts, true),
        Condition::Any(parts) => (parts, false),
        leaf => return leaf.column().and_then(|&column| test(column, leaf)).unwrap_or_else(|| vec![true; zones]),
    };
    let mut combined = vec![needs_all; zones];
    for part in parts {
        let own = passing(part, zones, test);
        combined.iter_mut().zip(own).for_each(|(all, own)| *all = if needs_all { *all && own } else { *all || own });
    }
    combined
}

#[cfg(test)]
mod tests {
    use super::*;
    use arrow::array::StringViewArray;
    use std::sync::Arc;

    #[test]
    fn bounds_that_are_cut_short_or_missing_rule_out_no_row_that_passes() {
        let words = ["", "a", "ab", "abb", "b", "ba"];
        let array = |word: Option<&str>| Arc::new(StringViewArray::from(vec![word])) as ArrayRef;
        let all = [Orders::LESS, Orders::EQUAL, Orders::AT_MOST, Orders::GREATER, Orders::OTHER, Orders::AT_LEAST];
        let (runs, mut ruled_out) = (words.into_iter().combinations_with_replacement(2), 0);
        for (rows, kept, wanted, orders) in itertools::iproduct!(runs, [None, Some(1), Some(9)], words, all) {
            let [least, greatest] =
                [rows[0], rows[1]].map(|word| array(kept.map(|kept| &word[..word.len().min(kept)])));
            let zones = Zones { least, greatest, nulls: vec![None].into(), rows: vec![2], is_constant: false };
            let is_kept = zones.may_pass(&Filter::Compare(0, orders, array(Some(wanted))), Layout::Sql)[0];
            assert!(is_kept || !rows.iter().any(|row| orders.allow(row.cmp(&wanted))), "{rows:?} {orders:?} {wanted}");
            ruled_out += usize::from(!is_kept);
        }
        assert!(ruled_out > 100);
    }
}
