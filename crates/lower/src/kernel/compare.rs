//! Comparing values, and finding them in lists. Floats compare as IEEE says: NaN equals nothing, and -0 equals 0.

use super::nested::{compact, span};
use super::{Call, Datum};
use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, DynComparator, ListArray, make_comparator};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::compute::{SortOptions, kernels::cmp};
use arrow::datatypes::{DataType, Float32Type, Float64Type};
use arrow::row::{RowConverter, Rows, SortField};
use foldhash::HashMap;
use std::{cmp::Ordering, ops::Range, sync::Arc};
use weir_types::{Result, plain_nans};
use weir_yql::Comparison::{self, *};

/// Applies a function to floats of either width, and leaves other arrays as they are.
fn map_floats(array: &ArrayRef, narrow: impl Fn(f32) -> f32, wide: impl Fn(f64) -> f64) -> ArrayRef {
    match array.data_type() {
        DataType::Float32 => Arc::new(array.as_primitive::<Float32Type>().unary::<_, Float32Type>(narrow)),
        DataType::Float64 => Arc::new(array.as_primitive::<Float64Type>().unary::<_, Float64Type>(wide)),
        _ => array.clone(),
    }
}

/// With 0 for -0.
pub fn plain_zeros(array: &ArrayRef) -> ArrayRef {
    map_floats(array, |value| value + 0.0, |value| value + 0.0)
}

pub fn holds(comparison: Comparison, ordering: Ordering) -> bool {
    match comparison {
        Eq => ordering.is_eq(),
        Ne => ordering.is_ne(),
        Lt => ordering.is_lt(),
        Le => ordering.is_le(),
        Gt => ordering.is_gt(),
        Ge => ordering.is_ge(),
    }
}

pub fn compare(call: &Call, comparison: Comparison) -> Result<ArrayRef> {
    let (a, b) = (&call.args[0], &call.args[1]);
    let layout = a.array.data_type();
    if b.is_scalar
        && !a.is_scalar
        && let Some(passes) = super::compare_with_constant(&a.array, comparison, &b.array)
    {
        return Ok(Arc::new(passes));
    }
    if layout.is_floating() {
        return compare_floats(call, comparison);
    }
    if layout.is_nested() || layout.is_null() {
        let (a, b) = (call.array(0)?, call.array(1)?);
        let order = make_comparator(&a, &b, Default::default())?;
        let values = BooleanBuffer::collect_bool(call.rows, |row| holds(comparison, order(row, row)));
        return Ok(Arc::new(BooleanArray::new(values, NullBuffer::union(a.nulls(), b.nulls()))));
    }
    Ok(Arc::new([cmp::eq, cmp::neq, cmp::lt, cmp::lt_eq, cmp::gt, cmp::gt_eq][comparison as usize](a, b)?))
}

fn compare_floats(call: &Call, comparison: Comparison) -> Result<ArrayRef> {
    let (a, b) = (Datum::rows(call.array(0)?).reals()?.array, Datum::rows(call.array(1)?).reals()?.array);
    // A loop for each operator, so that each is vectorised.
    macro_rules! test {
        ($operator:tt) => {
            BooleanArray::from_binary(&a, &b, |left, right| left $operator right)
        };
    }
    Ok(Arc::new(match comparison {
        Eq => test!(==),
        Ne => test!(!=),
        Lt => test!(<),
        Le => test!(<=),
        Gt => test!(>),
        Ge => test!(>=),
    }))
}

pub fn same(call: &Call) -> Result<ArrayRef> {
    let [a, b] = [call.array(0)?, call.array(1)?].map(|array| plain_nans(&plain_zeros(&array)));
    let order = make_comparator(&a, &b, Default::default())?;
    call.each_bool(|row| Some(order(row, row).is_eq()))
}

/// Values as bytes that are equal when the values are.
pub fn keys(array: &ArrayRef) -> Result<Rows> {
    let converter = RowConverter::new(vec![SortField::new(array.data_type().clone())])?;
    Ok(converter.convert_columns(&[plain_nans(&plain_zeros(array))])?)
}

/// Sorts runs of an array, mostly by comparing integers that hold the start of each value.
pub struct Sorter {
    starts: Vec<u64>,
    order: DynComparator,
}

impl Sorter {
    pub fn new(array: &ArrayRef, descending: bool) -> Result<Self> {
        let array = plain_nans(&plain_zeros(array));
        let mut starts: Vec<u64> = match array.data_type() {
            DataType::BinaryView | DataType::Utf8View => {
                let texts = super::datum::as_bytes(&array);
                let start = |(row, view): (usize, &u128)| match *view as u32 {
                    ..=12 => ((view >> 32) as u64).swap_bytes(),
                    _ => u64::from_be_bytes(super::views::padded(texts.value(row))),
                };
                texts.views().iter().enumerate().map(start).collect()
            }
            layout if layout.is_integer() || layout.is_temporal() => {
                super::datum::counts(&array)?.values().iter().map(|count| *count as u64 ^ 1 << 63).collect()
            }
            _ => vec![0; array.len()],
        };
        array
            .nulls()
            .iter()
            .flat_map(|nulls| nulls.iter().enumerate())
            .for_each(|(row, is_valid)| starts[row] *= u64::from(is_valid));
        starts.iter_mut().filter(|_| descending).for_each(|start| *start = !*start);
        Ok(Self {
            starts,
            order: make_comparator(&array, &array, SortOptions { descending, nulls_first: !descending })?,
        })
    }

    /// Fills `entries` with the positions of a run, in their low bits. Equal values keep their order.
    pub fn sort(&self, run: Range<usize>, entries: &mut Vec<u128>) {
        entries.clear();
        entries.extend(run.map(|item| u128::from(self.starts[item]) << 64 | item as u128));
        entries.sort_unstable();
        for ties in entries.chunk_by_mut(|a, b| a >> 64 == b >> 64).filter(|ties| ties.len() > 1) {
            ties.sort_by(|a, b| (self.order)(*a as u32 as usize, *b as u32 as usize));
        }
    }
}

/// The rows that can equal something: not NULL, not NaN, and with no such member.
fn comparable_rows(array: &ArrayRef) -> Result<Option<NullBuffer>> {
    let mut valid = array.logical_nulls();
    if array.data_type().is_floating() {
        let reals = Datum::rows(array.clone()).reals()?.array;
        valid = NullBuffer::union(valid.as_ref(), Some(&reals.values().iter().map(|value| !value.is_nan()).collect()));
    }
    for member in array.as_struct_opt().iter().flat_map(|members| members.columns()) {
        valid = NullBuffer::union(valid.as_ref(), comparable_rows(member)?.as_ref());
    }
    Ok(valid)
}

/// For the arguments `value, list`: the position of the first item that equals the value.
pub fn positions(call: &Call) -> Result<Vec<Option<u32>>> {
    let values = call.array(0)?;
    let (wanted, valid) = (keys(&values)?, comparable_rows(&values)?);
    let wanted = (0..call.rows)
        .map(|row| valid.as_ref().is_none_or(|valid| valid.is_valid(row)).then(|| wanted.row(row).data()));
    if call.args[1].is_scalar {
        let index = call.prepared(1, || {
            let items = keys(compact(&call.args[1].array)?.values())?;
            let firsts = (0..items.num_rows()).rev().map(|item| (items.row(item).data().into(), item as u32));
            Ok(firsts.collect::<HashMap<Box<[u8]>, u32>>())
        })?;
        return Ok(wanted.map(|key| index.get(key?).copied()).collect());
    }
    let lists = compact(&call.args[1].array)?;
    let items = keys(lists.values())?;
    let find =
        |(row, key): (usize, Option<&[u8]>)| span(&lists, row).position(|item| Some(items.row(item).data()) == key);
    Ok(wanted.enumerate().map(find).map(|position| position.map(|position| position as u32)).collect())
}

pub fn is_in(call: &Call, standard: bool) -> Result<ArrayRef> {
    let (found, values, mask) = (positions(call)?, call.array(0)?, call.args[1].mask());
    let lists: &ListArray = call.args[1].array.as_list();
    let (value_nulls, item_nulls) = (values.logical_nulls(), lists.values().logical_nulls());
    let has_null = |row: usize| {
        let items = span(lists, row);
        standard && item_nulls.as_ref().is_some_and(|nulls| nulls.slice(items.start, items.len()).null_count() > 0)
    };
    let (first_has_null, members) = (has_null(0), values.as_struct_opt().zip(lists.values().as_struct_opt()));
    let members =
        members.filter(|(a, b)| a.columns().iter().chain(b.columns()).any(|member| member.logical_null_count() > 0));
    let members = members.map(|(values, items)| {
        let pairs = values.columns().iter().zip(items.columns());
        pairs
            .map(|(a, b)| Ok((a.logical_nulls(), b.logical_nulls(), make_comparator(a, b, Default::default())?)))
            .collect::<Result<Vec<_>>>()
    });
    let members = members.transpose()?;
    let is_null = |nulls: &Option<NullBuffer>, row| nulls.as_ref().is_some_and(|nulls| nulls.is_null(row));
    // Two tuples are unequal only if some members are known to be.
    let may_equal = |row: usize, item: usize| {
        let mut members = members.iter().flatten().peekable();
        members.peek().is_some()
            && members.all(|(a, b, order)| is_null(a, row) || is_null(b, item) || order(row, item).is_eq())
    };
    call.each_bool(|row| match found[row] {
        Some(_) => Some(true),
        None if lists.is_null(row & mask) => None,
        None if is_null(&value_nulls, row) => (standard && span(lists, row & mask).is_empty()).then_some(false),
        None if standard && members.is_some() && span(lists, row & mask).any(|item| may_equal(row, item)) => None,
        None => (!if mask == 0 { first_has_null } else { has_null(row) }).then_some(false),
    })
}
