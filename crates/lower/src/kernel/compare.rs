//! Comparing values, and finding them in lists. Floats compare as IEEE says: NaN equals nothing, and -0 equals 0.

use super::nested::{compact, span};
use super::{Call, Datum};
use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, DynComparator, ListArray, StructArray, make_comparator};
use arrow::buffer::NullBuffer;
use arrow::compute::{SortOptions, kernels::cmp};
use arrow::datatypes::{DataType, Float32Type, Float64Type};
use arrow::row::{RowConverter, Rows, SortField};
use foldhash::HashMap;
use std::{cmp::Ordering, ops::Range, sync::Arc};
use weir_types::room::check_shared;
use weir_types::{Result, plain_nans};
use weir_yql::Comparison::{self, *};

/// With 0 for -0, at any depth.
pub fn plain_zeros(array: &ArrayRef) -> ArrayRef {
    match array.data_type() {
        DataType::Float32 => Arc::new(array.as_primitive::<Float32Type>().unary::<_, Float32Type>(|own| own + 0.0)),
        DataType::Float64 => Arc::new(array.as_primitive::<Float64Type>().unary::<_, Float64Type>(|own| own + 0.0)),
        DataType::List(_) => {
            let (field, offsets, items, nulls) = array.as_list::<i32>().clone().into_parts();
            Arc::new(ListArray::new(field, offsets, plain_zeros(&items), nulls))
        }
        DataType::Struct(fields) if !fields.is_empty() => {
            let members = array.as_struct().columns().iter().map(plain_zeros).collect();
            Arc::new(StructArray::new(fields.clone(), members, array.nulls().cloned()))
        }
        _ => array.clone(),
    }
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
    if layout.is_null() {
        return call.each_bool(|_| None);
    } else if layout.is_nested() {
        let order = nested_order(&call.array(0)?, &call.array(1)?, matches!(comparison, Eq | Ne))?;
        return call.each_bool(|row| Some(order(row, row)?.map_or(comparison == Ne, |own| holds(comparison, own))));
    }
    Ok(Arc::new([cmp::eq, cmp::neq, cmp::lt, cmp::lt_eq, cmp::gt, cmp::gt_eq][comparison as usize](a, b)?))
}

/// `None` if a NULL decides, and `Some(None)` if a NaN does.
type NestedOrder = Box<dyn Fn(usize, usize) -> Option<Option<Ordering>>>;

/// Item by item. For equality, any difference counts before a NULL.
fn nested_order(a: &ArrayRef, b: &ArrayRef, is_equality: bool) -> Result<NestedOrder> {
    const EQUAL: Option<Option<Ordering>> = Some(Some(Ordering::Equal));
    let decide = move |items: &mut dyn Iterator<Item = Option<Option<Ordering>>>| {
        let mut unequal = items.filter(|own| *own != EQUAL);
        match unequal.next() {
            Some(None) if is_equality => unequal.flatten().next(),
            first => first.unwrap_or(EQUAL),
        }
    };
    let order: NestedOrder = match a.data_type() {
        DataType::List(_) => {
            let (a, b) = (a.as_list::<i32>().clone(), b.as_list::<i32>().clone());
            let items = nested_order(a.values(), b.values(), is_equality)?;
            Box::new(move |left, right| {
                let (left, right) = (span(&a, left), span(&b, right));
                let lengths = Some(Some(left.len().cmp(&right.len())));
                decide(&mut left.zip(right).map(|(left, right)| items(left, right)).chain([lengths]))
            })
        }
        DataType::Struct(_) => {
            let pairs = a.as_struct().columns().iter().zip(b.as_struct().columns());
            let members = pairs.map(|(a, b)| nested_order(a, b, is_equality)).collect::<Result<Vec<_>>>()?;
            Box::new(move |left, right| decide(&mut members.iter().map(|member| member(left, right))))
        }
        // Void, as the values of a set are.
        DataType::Null => return Ok(Box::new(|_, _| EQUAL)),
        layout if layout.is_floating() => {
            let (a, b) = (Datum::rows(a.clone()).reals()?.array, Datum::rows(b.clone()).reals()?.array);
            Box::new(move |left, right| Some(a.value(left).partial_cmp(&b.value(right))))
        }
        _ => {
            let order = make_comparator(a, b, Default::default())?;
            Box::new(move |left, right| Some(Some(order(left, right))))
        }
    };
    let (a, b) = (a.logical_nulls(), b.logical_nulls());
    let is_valid = |nulls: &Option<NullBuffer>, row| nulls.as_ref().is_none_or(|own| own.is_valid(row));
    Ok(Box::new(move |left, right| (is_valid(&a, left) && is_valid(&b, right)).then(|| order(left, right))?))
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
    check_shared(std::slice::from_ref(array))?;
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

/// The rows that can equal something: not NULL, not NaN, and with no such member or item.
fn comparable_rows(array: &ArrayRef) -> Result<Option<NullBuffer>> {
    let mut valid = array.logical_nulls();
    if array.data_type().is_floating() {
        let reals = Datum::rows(array.clone()).reals()?.array;
        valid = NullBuffer::union(valid.as_ref(), Some(&reals.values().iter().map(|value| !value.is_nan()).collect()));
    }
    for member in array.as_struct_opt().iter().flat_map(|members| members.columns()) {
        valid = NullBuffer::union(valid.as_ref(), comparable_rows(member)?.as_ref());
    }
    if let Some(lists) = array.as_list_opt::<i32>()
        && let Some(items) = comparable_rows(lists.values())?
    {
        let are_all_valid = (0..lists.len()).map(|row| span(lists, row).all(|item| items.is_valid(item)));
        valid = NullBuffer::union(valid.as_ref(), Some(&are_all_valid.collect()));
    }
    Ok(valid)
}

/// For the arguments `value, list`: the position of the first item that equals the value.
pub fn positions(call: &Call, nulls_match: bool) -> Result<Vec<Option<u32>>> {
    let values = call.array(0)?;
    let (wanted, valid) = (keys(&values)?, comparable_rows(&values)?.filter(|_| !nulls_match));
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
    let (found, values, mask) = (positions(call, false)?, call.array(0)?, call.args[1].mask());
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
