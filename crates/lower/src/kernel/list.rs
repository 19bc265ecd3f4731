//! Kernels on lists. They move positions, never values, and so serve items of any type.

use super::cast::{digits, from_digits};
use super::datum::collect;
use super::nested::{
    check_items, compact, item_field, just, list_of, parents, rearrange, span, struct_of, take, with_items,
};
use super::{Call, Datum, arithmetic, compare};
use arrow::array::{Array, ArrayRef, AsArray, Float64Array, ListArray, UInt32Array, UInt64Array, new_empty_array};
use arrow::buffer::NullBuffer;
use arrow::datatypes::DataType;
use foldhash::HashSet;
use itertools::Itertools;
use std::sync::Arc;
use weir_types::footprint::copy_bytes;
use weir_types::room::check_room;
use weir_types::{Result, YqlType, bail};
use weir_yql::{ListFn, TypeClass};

pub fn run(call: &Call, function: ListFn) -> Result<ArrayRef> {
    let lists = || compact(&call.array(0)?);
    // The list of keys, if it is not the list itself.
    let keys = |lists: &ListArray| if call.args.len() > 1 { compact(&call.array(1)?) } else { Ok(lists.clone()) };
    let positions = |lists: &ListArray, row| span(lists, row).map(|item| item as u32);
    match function {
        ListFn::Make => make(call),
        ListFn::Get => {
            let (lists, mask, indices) =
                (call.args[0].array.as_list::<i32>(), call.args[0].mask(), call.args[1].integers()?);
            let item = |row| Some(span(lists, row & mask).nth(indices.get(row)?.try_into().ok()?)? as u32);
            let items: UInt32Array = collect(call.rows, item);
            just(take(lists.values(), &items)?, call.ty, items.nulls().filter(|_| call.ty.is_nullable()).cloned())
        }
        ListFn::Length => {
            let lists = call.args[0].array.as_list::<i32>();
            let lengths = lists.offsets().lengths().map(|length| length as u64).collect_vec();
            Ok(Arc::new(UInt64Array::new(lengths.into(), lists.nulls().cloned())))
        }
        ListFn::Positions => {
            let lists = lists()?;
            let parents = parents(&lists);
            let positions =
                parents.values().iter().zip(0..).map(|(row, item)| item - lists.offsets()[*row as usize] as u64);
            with_items(call.layout, &lists, Arc::new(UInt64Array::from_iter_values(positions)))
        }
        ListFn::Select => {
            let lists = lists()?;
            let marks = arrow::compute::cast(keys(&lists)?.values(), &DataType::Boolean)?;
            let marks = Datum::rows(marks).truth(lists.values().len())?;
            if marks.count_set_bits() == marks.len() {
                return Ok(Arc::new(lists));
            }
            let mut kept_before = vec![0u32; marks.len() + 1];
            marks
                .iter()
                .enumerate()
                .for_each(|(item, is_kept)| kept_before[item + 1] = kept_before[item] + u32::from(is_kept));
            let lengths = lists
                .offsets()
                .windows(2)
                .map(|ends| (kept_before[ends[1] as usize] - kept_before[ends[0] as usize]) as usize);
            list_of(
                call.layout,
                lengths,
                arrow::compute::filter(lists.values(), &marks.clone().into())?,
                lists.nulls().cloned(),
            )
        }
        ListFn::Sort { descending } => {
            let lists = lists()?;
            let (sorter, mut entries) = (compare::Sorter::new(keys(&lists)?.values(), descending)?, Vec::new());
            rearrange(call.layout, &lists, lists.values(), |row, picked| {
                sorter.sort(span(&lists, row), &mut entries);
                picked.extend(entries.iter().map(|entry| *entry as u32));
            })
        }
        ListFn::Unique => {
            let lists = lists()?;
            let keys = keys(&lists)?.values().clone();
            let is_zoned = call.arg_type(call.args.len() - 1).item().is_some_and(|key| key.required().is_zoned());
            unique(call.layout, &lists, &if is_zoned { super::member(&keys, 0)? } else { keys })
        }
        ListFn::Reverse => {
            let lists = lists()?;
            rearrange(call.layout, &lists, lists.values(), |row, picked| picked.extend(positions(&lists, row).rev()))
        }
        ListFn::Slice => {
            let (lists, skipped, taken) = (lists()?, call.args[1].integers()?, call.args[2].integers()?);
            rearrange(call.layout, &lists, lists.values(), |row, picked| {
                picked.extend(
                    positions(&lists, row)
                        .skip(skipped.get(row).unwrap_or(0) as usize)
                        .take(taken.get(row).unwrap_or(i64::MAX) as usize),
                );
            })
        }
        ListFn::Flatten => {
            let outer = lists()?;
            let inner = outer.values().as_list::<i32>();
            rearrange(call.layout, &outer, inner.values(), |row, picked| {
                picked.extend(span(&outer, row).flat_map(|list| positions(inner, list)))
            })
        }
        ListFn::IndexOf | ListFn::KeyIndex => compare::positions(call, function == ListFn::KeyIndex)
            .and_then(|found| call.each_integer(|row| found[row].map(i64::from))),
        ListFn::Zip { longest } => zip(call, longest),
        ListFn::Sum => arithmetic::list_sum(call),
        ListFn::DecimalMean => arithmetic::list_decimal_mean(call),
        ListFn::Range => range(call),
        ListFn::Map | ListFn::Fold => bail!(Internal, "{function:?} has no kernel"),
    }
}

/// The first item of each key, in each of these compact lists.
pub fn unique(layout: &DataType, lists: &ListArray, keys: &ArrayRef) -> Result<ArrayRef> {
    let keys = compare::keys(keys)?;
    let mut seen = HashSet::default();
    rearrange(layout, lists, lists.values(), |row, picked| {
        seen.clear();
        picked.extend(span(lists, row).filter(|item| seen.insert(keys.row(*item))).map(|item| item as u32));
    })
}

fn make(call: &Call) -> Result<ArrayRef> {
    let width = call.args.len();
    check_items(width * call.rows)?;
    let copies = call.args.iter().filter(|arg| arg.array.data_type().is_nested()).map(|arg| {
        let bytes = copy_bytes(&arg.array);
        (0..call.rows).map(|row| bytes(row & arg.mask())).sum::<usize>()
    });
    check_room(copies.sum())?;
    let places =
        (0..call.rows).flat_map(|row| call.args.iter().enumerate().map(move |(index, arg)| (index, row & arg.mask())));
    let items = match width {
        0 => new_empty_array(item_field(call.layout)?.data_type()),
        1 => call.array(0)?,
        _ => arrow::compute::interleave(&call.args.iter().map(|arg| &*arg.array).collect_vec(), &places.collect_vec())?,
    };
    list_of(call.layout, vec![width; call.rows], items, None)
}

fn zip(call: &Call, longest: bool) -> Result<ArrayRef> {
    let all: Vec<_> = call.arrays()?.iter().map(compact).try_collect()?;
    let nulls = all.iter().fold(None, |nulls, lists| NullBuffer::union(nulls.as_ref(), lists.nulls()));
    if all.iter().all(|lists| lists.offsets() == all[0].offsets() && lists.nulls() == nulls.as_ref()) {
        let members = all.iter().map(|lists| lists.values().clone()).collect();
        let items = struct_of(item_field(call.layout)?.data_type(), members, None, all[0].values().len())?;
        return with_items(call.layout, &all[0], items);
    }
    let length = |row| {
        let lengths = all.iter().map(|lists| span(lists, row).len());
        if longest { lengths.max() } else { lengths.min() }.unwrap_or(0)
    };
    let lengths = (0..call.rows).map(length).collect_vec();
    let members = all.iter().map(|lists| {
        let padded = |(row, length): (usize, &usize)| {
            span(lists, row).map(|item| Some(item as u32)).pad_using(*length, |_| None).take(*length)
        };
        take(lists.values(), &lengths.iter().enumerate().flat_map(padded).collect())
    });
    let items = struct_of(item_field(call.layout)?.data_type(), members.try_collect()?, None, lengths.iter().sum())?;
    list_of(call.layout, lengths, items, nulls)
}

fn range(call: &Call) -> Result<ArrayRef> {
    let item = call.ty.item().unwrap_or(YqlType::Null);
    let nulls = call.arrays()?.iter().fold(None, |nulls, arg| NullBuffer::union(nulls.as_ref(), arg.nulls()));
    if item.is_float() {
        let args: Vec<_> = call.args.iter().map(Datum::reals).try_collect()?;
        let bounds = (0..call.rows)
            .map(|row| Some((args[0].get(row)?, args[1].get(row)?, args[2].get(row).filter(|step| *step != 0.0)?)));
        let runs = bounds.map(|bounds| {
            bounds.map_or((0.0, 0.0, 0), |(from, to, step)| {
                let count = ((to - from) / step).ceil() as usize;
                let last = from + step * (count as f64 - 1.0);
                let last = if item == YqlType::Float { f64::from(last as f32) } else { last };
                // Rounding may have brought the end itself in.
                (from, step, count.saturating_sub(usize::from((to - last) * step <= 0.0)))
            })
        });
        let runs = runs.collect_vec();
        check_items(runs.iter().fold(0, |sum: usize, run| sum.saturating_add(run.2)))?;
        let items =
            runs.iter().flat_map(|(from, step, count)| (0..*count).map(move |index| from + step * index as f64));
        let items = arrow::compute::cast(&Float64Array::from_iter_values(items), &item.arrow_type())?;
        return list_of(call.layout, runs.iter().map(|run| run.2), items, nulls);
    }
    let args: Vec<_> = call.args.iter().map(|arg| digits(&arg.array).map(|digits| arg.cells(digits))).try_collect()?;
    let unit = i128::from(item.unit_micros().unwrap_or(1));
    if (0..call.rows).any(|row| args[2].get(row).is_some_and(|step| step % unit != 0)) {
        bail!(Query, "ListFromRange of {item} needs a step that is a whole number of its units");
    }
    let run = |row| {
        let (from, to, step) =
            (args[0].get(row)?, args[1].get(row)?, Some(args[2].get(row)? / unit).filter(|step| *step != 0)?);
        Some((from, step, ((to - from + step - step.signum()) / step).clamp(0, u32::MAX.into())))
    };
    let runs = (0..call.rows).map(|row| run(row).unwrap_or_default()).collect_vec();
    check_items(runs.iter().map(|run| run.2 as usize).sum())?;
    let items = runs.iter().flat_map(|(from, step, count)| (0..*count).map(move |index| from + step * index));
    list_of(call.layout, runs.iter().map(|run| run.2 as usize), from_digits(items.collect_vec().into(), &item)?, nulls)
}
