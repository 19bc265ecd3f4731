//! Rewrites tests against constants into the forms that a scan can prune by: `column < constant` and `column IN list`.
//!
//! The checker widens both sides of a comparison. Where one is a constant, narrowing it instead gives the same answers.

use crate::compile::{Kind, Node, Slot, Test, values_array};
use crate::kernel::{self, Datum};
use arrow::array::{Array, ArrayRef};
use arrow::compute::{concat, filter};
use itertools::Itertools;
use std::{cmp::Ordering, sync::Arc};
use weir_types::YqlType;
use weir_yql::{Comparison, Function, LikePiece, ListFn, StringFn, TypeClass, Value, like_pieces, split_field};

/// What was widened for a comparison, if widening keeps values apart and in order.
pub fn widened(node: &Node) -> Option<&Arc<Node>> {
    let (Function::Cast, [inner]) = node.as_call()? else { return None };
    let (from, to) = (inner.ty.required(), node.ty.required());
    let keeps_order = match (from, to) {
        (YqlType::Utf8, YqlType::String) | (YqlType::Float, YqlType::Double) => true,
        (_, YqlType::Double) => from.is_integer(),
        _ if from.is_time() => {
            to.is_time() && !from.is_zoned() && !to.is_zoned() && from.unit_micros() >= to.unit_micros()
        }
        _ if from.is_interval() => to.is_interval(),
        _ => (from.is_integer() && to.is_integer()) || (from.is_integer() || from.is_decimal()) && to.is_decimal(),
    };
    let holds_all = || match (from.range(), to.range()) {
        (Some(own), Some(other)) => {
            let scale = |ty: &YqlType| if let YqlType::Decimal { scale, .. } = ty { u32::from(*scale) } else { 0 };
            let step = scale(to).checked_sub(scale(from)).map(|digits| 10i128.pow(digits));
            step.is_some_and(|step| {
                [own.start(), own.end()].iter().all(|end| other.contains(&end.saturating_mul(step)))
            })
        }
        _ => true,
    };
    (keeps_order && holds_all()).then_some(inner)
}

/// Constants in the type of `narrow`, and how each then stands to what it was. NULL is one that has no such value.
fn narrowed(values: &ArrayRef, wide: &YqlType, narrow: &YqlType) -> Option<(ArrayRef, Vec<Option<Ordering>>)> {
    let (wide, narrow) = (wide.required(), narrow.required());
    if wide.is_float() {
        // Past 2^53 a Double stands for several integers, and NaN has no place in the order.
        let (reals, limit) =
            (Datum::rows(values.clone()).reals().ok()?, if narrow.is_float() { f64::MAX } else { 2f64.powi(53) });
        (0..values.len()).all(|row| reals.get(row).is_none_or(|real| real.abs() < limit)).then_some(())?;
    }
    let converted = kernel::cast(values, wide, narrow).ok()?;
    let restored = kernel::cast(&converted, narrow, wide).ok()?;
    let (restored, values) = (kernel::plain_zeros(&restored), kernel::plain_zeros(values));
    let compare = arrow::array::make_comparator(&restored, &values, Default::default()).ok()?;
    let orderings = (0..values.len()).map(|row| converted.is_valid(row).then(|| compare(row, row))).collect();
    Some((converted, orderings))
}

/// Turns `CAST(column) < constant` into `column < constant`, which is cheaper and which a scan can prune by.
pub fn narrow_comparison(comparison: Comparison, left: &Node, right: &Node) -> Option<(Comparison, Vec<Arc<Node>>)> {
    use Comparison::*;
    let (inner, value) = (widened(left)?, right.as_constant().filter(|value| value.is_valid(0))?);
    let (narrow, orderings) = narrowed(value, &right.ty, &inner.ty)?;
    let never = || {
        let least = *inner.ty.required().range().filter(|_| !inner.ty.required().is_decimal())?.start();
        let least = values_array([&Value::Int(least)].into_iter(), &inner.ty).ok()?;
        Some((if comparison == Eq { Lt } else { Ge }, least))
    };
    let (comparison, narrow) = match (orderings[0], comparison) {
        (Some(Ordering::Equal), _) => (comparison, narrow),
        (_, Eq | Ne) => never()?,
        (Some(Ordering::Less), Lt | Le) => (Le, narrow),
        (Some(Ordering::Less), Gt | Ge) => (Gt, narrow),
        (Some(Ordering::Greater), Lt | Le) => (Lt, narrow),
        (Some(Ordering::Greater), Gt | Ge) => (Ge, narrow),
        (None, _) => return None,
    };
    Some((comparison, vec![inner.clone(), Node::constant(narrow, inner.ty.clone())]))
}

/// The same for IN. Items that the narrow type cannot hold are dropped.
pub fn narrow_items(value: &Node, list: &Node) -> Option<Vec<Arc<Node>>> {
    let (inner, lists) = (widened(value)?, kernel::compact(list.as_constant().filter(|list| list.is_valid(0))?).ok()?);
    let (narrow, orderings) = narrowed(lists.values(), &value.ty, &inner.ty)?;
    let keep = orderings
        .iter()
        .enumerate()
        .map(|(row, ordering)| *ordering == Some(Ordering::Equal) || lists.values().is_null(row));
    let items = filter(&narrow, &keep.collect_vec().into()).ok()?;
    // With no items left, a NULL value would give false where it gave NULL.
    let items =
        Some(items).filter(|items| !items.is_empty() || !value.ty.is_nullable() || lists.values().is_empty())?;
    Some(vec![inner.clone(), constant_list(items, inner)?])
}

/// For a tuple that is written out and a constant list: each member, with the distinct values that the list has for it.
pub fn member_lists(value: &Node, list: &Node) -> Vec<Vec<Arc<Node>>> {
    let lists = list.as_constant().filter(|list| list.is_valid(0)).and_then(|list| kernel::compact(list).ok());
    let (Some((Function::Build, members)), Some(lists)) = (value.as_call(), lists) else { return Vec::new() };
    let with_list = |(index, member): (usize, &Arc<Node>)| {
        let list = constant_list(kernel::member(lists.values(), index).ok()?, member)?;
        let ty = list.ty.clone();
        Some(vec![member.clone(), Node::call(Function::List(ListFn::Unique), vec![list], ty)])
    };
    members
        .iter()
        .enumerate()
        .filter(|(_, member)| !member.is_fragile && !member.layout.is_nested())
        .filter_map(with_list)
        .collect()
}

/// `a = 1 OR a = 2` as the arguments of `a IN (1, 2)`.
pub fn as_membership(tests: &[Arc<Node>]) -> Option<Vec<Arc<Node>>> {
    let equalities = tests.iter().map(|test| match (test.as_call()?, test.as_test()?) {
        ((Function::Compare(Comparison::Eq), [column, _]), (id, Test::Compare(_, value))) => Some((id, column, value)),
        _ => None,
    });
    let equalities = equalities.collect::<Option<Vec<_>>>()?;
    let (_, column, _) = equalities.first().filter(|_| equalities.iter().map(|(id, ..)| id).all_equal())?;
    let items = concat(&equalities.iter().map(|(.., value)| &**value).collect_vec()).ok()?;
    Some(vec![Arc::clone(column), constant_list(items, column)?])
}

/// The range that a column must be in to start with a constant.
pub fn prefix_bounds(test: StringFn, args: &[Arc<Node>]) -> Option<Vec<Arc<Node>>> {
    let text = |index: usize| constant_text(&args[index]);
    let prefix = match test {
        StringFn::StartsWith => text(1)?,
        StringFn::Like { case_sensitive: true } => match like_pieces(&text(1)?, &text(2)?).ok()?.into_iter().next()? {
            LikePiece::Text(prefix) => prefix,
            _ => return None,
        },
        _ => return None,
    };
    let column = Some(&args[0]).filter(|column| matches!(column.kind, Kind::Slot(Slot::Column(_))))?;
    let (last, start) = prefix.split_last()?;
    let after = [start, &[last.checked_add(1)?]].concat();
    let bound = |(comparison, text): (Comparison, &Vec<u8>)| {
        let value = weir_types::text::parse_literal(&column.ty, text).ok()?;
        let args = vec![column.clone(), Node::constant(value, column.ty.clone())];
        Some(Node::call(Function::Compare(comparison), args, YqlType::Bool.nullable()))
    };
    Some([(Comparison::Ge, &prefix), (Comparison::Lt, &after)].into_iter().filter_map(bound).collect())
}

/// The longest text that a value must hold to match a constant pattern.
pub fn needed_text(test: StringFn, args: &[Arc<Node>]) -> Option<Test> {
    let (pattern, like) = match test {
        StringFn::Contains | StringFn::AnyValueContains => (constant_text(&args[1])?, None),
        StringFn::Like { case_sensitive } | StringFn::AnyValueLike { case_sensitive } => {
            (constant_text(&args[1])?, Some((constant_text(&args[2])?, case_sensitive)))
        }
        _ => return None,
    };
    let (field, pattern) =
        if matches!(test, StringFn::AnyValueLike { .. }) { split_field(&pattern) } else { (None, &pattern[..]) };
    let text = match &like {
        None => pattern.to_vec(),
        Some((escape, _)) => {
            let texts = like_pieces(pattern, escape).ok()?.into_iter();
            let texts = texts.filter_map(|piece| if let LikePiece::Text(text) = piece { Some(text) } else { None });
            texts.max_by_key(Vec::len).unwrap_or_default()
        }
    };
    let field = field.map(|field| str::from_utf8(field).map(str::to_owned)).transpose().ok()?;
    let ignore_case = like.is_some_and(|(_, case_sensitive)| !case_sensitive);
    let is_per_value = matches!(test, StringFn::AnyValueLike { .. } | StringFn::AnyValueContains);
    (!text.is_empty() || field.is_some()).then_some(Test::Contains { text, ignore_case, is_per_value, field })
}

fn constant_text(node: &Node) -> Option<Vec<u8>> {
    Some(Datum::scalar(node.as_constant()?.clone()).bytes().get(0)?.to_vec())
}

/// A list of values that have the type of `like`.
fn constant_list(items: ArrayRef, like: &Node) -> Option<Arc<Node>> {
    let ty = YqlType::List(Box::new(like.ty.clone().nullable()));
    Some(Node::constant(kernel::list_of(&ty.arrow_type(), [items.len()], items, None).ok()?, ty))
}
