//! Functions on lists.

use super::{Function, Group, Rule::*, entries};
use crate::Expr;
use crate::check::{Arg, Call, Checker, TypeClass, implicit, optional_if};
use crate::syntax::{Result, fail, fault};
use serde::{Deserialize, Serialize};
use weir_types::YqlType::{self, *};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum ListFn {
    /// A list of the arguments.
    Make,
    Get,
    Length,
    /// For each item, its position.
    Positions,
    /// `list, lambda`
    Map,
    /// `list, first state, lambda of item and state`
    Fold,
    /// `list, a Bool for each item`
    Select,
    /// `list, a key for each item`
    Sort {
        descending: bool,
    },
    /// `list, a key for each item`: the first item of each key.
    Unique,
    Reverse,
    /// `list, items to skip, items to take`; NULL counts set no bound.
    Slice,
    /// `value, list`
    IndexOf,
    /// As `IndexOf`, but as keys are told apart: NULL is NULL.
    KeyIndex,
    Zip {
        longest: bool,
    },
    Flatten,
    Sum,
    /// `from, to, step`
    Range,
    DecimalMean,
}

#[rustfmt::skip]
pub(super) static LISTS: Group = Group {
    title: "Lists",
    introduction: "Positions count from 0, and `list[i]` is NULL past the end. `f` is a lambda or a function such as `String::Strip`.",
    entries: entries! {
        "AsList" "(T?, ...) -> List<T>" "A list, also written `[a, b]`" => Custom(make);
        "ListCreate" "(Type) -> List<Type>" "An empty list" => Custom(|_, call| Ok(Expr::call(ListFn::Make, [], list_of(call.exactly::<1>()?[0].ty()?))));
        "ListFromRange" "(from, to[, step]) -> List<T>" "Numbers or times from `from` up to, but not including, `to`" => Custom(range);
        "ListReplicate" "(T?, n) -> List<T>" "A value `n` times" => Formula("($value, $n) -> (ListMap(ListFromRange(0ul, CAST($n AS Uint64) ?? 0ul), ($_) -> ($value)))");
        "_Get" "" "" => Custom(get);
        "ListLength" "(List<T>) -> Uint64" "The number of items" => Custom(|_, call| Ok(like(call.exactly::<1>()?[0].list()?.0, ListFn::Length, [], Uint64)));
        "ListHasItems" "(List<T>) -> Bool" "Whether there are any" => Formula("($list) -> (ListLength($list) > 0)");
        "ListHead" "(List<T>) -> T?" "The first item" => Formula("($list) -> (_Get($list, 0))");
        "ListLast" "(List<T>) -> T?" "The last item" => Formula("($list) -> (_Get($list, ListLength($list) - 1))");
        "ListMap" "(List<T>, f) -> List" "`f` of each item" => Custom(|checker, call| call.exactly().and_then(|[list, function]| map(checker, list, function)));
        "ListFilter" "(List<T>, f) -> List<T>" "The items for which `f` is true" => Formula("($list, $f) -> (_Select($list, ListMap($list, $f)))");
        "_Select" "" "" => Custom(|checker, call| with_keys(checker, call, ListFn::Select));
        "ListFlatMap" "(List<T>, f) -> List" "The lists or optionals that `f` gives, joined" => Custom(flat_map);
        "ListFlatten" "(List<List<T>>) -> List<T>" "The inner lists, joined" => Custom(|_, call| flatten(call.exactly::<1>()?[0]));
        "ListExtend ListUnionAll" "(List<T>, ...) -> List<T>" "The lists, joined" => Custom(extend);
        "ListNotNull" "(List<T?>) -> List<T>" "The items that are not NULL" => Formula("($list) -> (ListMap(ListFilter($list, ($item) -> ($item IS NOT NULL)), ($item) -> (_Present($item))))");
        "_Present" "" "" => Custom(|_, call| call.args[0].value().map(|value| Expr::call(Function::Present, [value.clone()], value.ty.required().clone())));
        "ListFold" "(List<T>, state, f) -> state" "The state after `f(item, state)` has replaced it for each item" => Custom(fold);
        "ListTake" "(List<T>, n) -> List<T>" "The first `n` items" => Custom(|_, call| slice(call, false));
        "ListSkip" "(List<T>, n) -> List<T>" "All but the first `n`" => Custom(|_, call| slice(call, true));
        "ListTakeWhile" "(List<T>, f) -> List<T>" "The items before the first for which `f` is not true" => Formula("($list, $f) -> (ListTake($list, ListIndexOf(ListMap($list, ($item) -> ($f($item) ?? false)), false)))");
        "ListSkipWhile" "(List<T>, f) -> List<T>" "The items from that one on" => Formula("($list, $f) -> (ListSkip($list, ListLength(ListTakeWhile($list, $f))))");
        "ListSort ListSortAsc" "(List<T>[, f]) -> List<T>" "In ascending order of the items, or of `f` of them" => Custom(|checker, call| by_keys(checker, call, ListFn::Sort { descending: false }));
        "ListSortDesc" "(List<T>[, f]) -> List<T>" "In descending order" => Custom(|checker, call| by_keys(checker, call, ListFn::Sort { descending: true }));
        "ListUniq ListUniqStable" "(List<T>[, f]) -> List<T>" "The first of each run of equal items, wherever they are" => Custom(|checker, call| by_keys(checker, call, ListFn::Unique));
        "_Sort" "" "" => Custom(|checker, call| with_keys(checker, call, ListFn::Sort { descending: false }));
        "_SortDesc" "" "" => Custom(|checker, call| with_keys(checker, call, ListFn::Sort { descending: true }));
        "_Unique" "" "" => Custom(|checker, call| with_keys(checker, call, ListFn::Unique));
        "ListReverse" "(List<T>) -> List<T>" "In reverse order" => Custom(|_, call| call.exactly::<1>()?[0].list().map(|(list, _)| Expr::call(ListFn::Reverse, [list.clone()], list.ty.clone())));
        "ListHas" "(List<T>?, T?) -> Bool" "Whether an item equals the value" => Formula("($list, $value) -> (ListIndexOf($list, $value) IS NOT NULL)");
        "ListIndexOf" "(List<T>, T) -> Uint64?" "The position of the first such item" => Custom(|checker, call| index_of(checker, call, ListFn::IndexOf));
        "_KeyIndex" "" "" => Custom(|checker, call| index_of(checker, call, ListFn::KeyIndex));
        "ListEnumerate" "(List<T>[, first[, step]]) -> List<Tuple<Uint64,T>>" "Each item after its position" => Formula("($list, $first?, $step?) -> (ListZip(ListMap(_Positions($list), ($n) -> (BITCAST($n * ($step ?? 1) + ($first ?? 0) AS Uint64))), $list))");
        "_Positions" "" "" => Custom(|_, call| Ok(like(call.args[0].list()?.0, ListFn::Positions, [], list_of(Uint64))));
        "ListZip" "(List<T>, ...) -> List<Tuple>" "The items at each position, up to the end of the shortest list" => Custom(|_, call| zip(call, false));
        "ListZipAll" "(List<T>, ...) -> List<Tuple>" "The same up to the end of the longest, with NULL for what is missing" => Custom(|_, call| zip(call, true));
        "ListAny" "(List<Bool?>) -> Bool" "Whether any item is true" => Formula("($list) -> (ListHasItems(ListFilter($list, ($item) -> ($item))))");
        "ListAll" "(List<Bool?>) -> Bool" "Whether every item is true" => Formula("($list) -> (NOT ListHasItems(ListFilter($list, ($item) -> (NOT ($item ?? false)))))");
        "ListMin" "(List<T?>) -> T?" "The least item" => Formula("($list) -> (ListHead(ListSort(ListNotNull($list))))");
        "ListMax" "(List<T?>) -> T?" "The greatest item" => Formula("($list) -> (ListLast(ListSort(ListNotNull($list))))");
        "ListSum" "(List<T?>) -> T?" "The sum of the items, in their type" => Custom(sum);
        "ListAvg" "(List<T?>) -> Double?" "Their mean. That of Decimals or intervals keeps their type" => Custom(mean);
        "ListExtract" "(List<Struct>, name) -> List" "One member of each item" => Formula("($list, $name) -> (ListMap($list, ($item) -> ($item[$name])))");
        "ListConcat" "(List<Str?>[, Str]) -> Str?" "The strings joined, with a separator; NULL if there are none" => Custom(concat);
    },
};

pub(super) fn list_of(item: YqlType) -> YqlType {
    List(Box::new(item))
}

/// A call on `list` and more, whose result is optional if the list is.
pub(super) fn like<const N: usize>(list: Expr, function: impl Into<Function>, more: [Expr; N], ty: YqlType) -> Expr {
    let ty = optional_if(list.ty.is_nullable(), ty);
    Expr::call(function, [list].into_iter().chain(more).collect::<Vec<_>>(), ty)
}

fn make(checker: &mut Checker, call: &Call) -> Result<Expr> {
    let (items, ty) = checker.unify(&call.values(0)?)?;
    let ty = if items.is_empty() { EmptyList } else { list_of(ty) };
    Ok(Expr::call(ListFn::Make, items, ty))
}

fn get(_: &mut Checker, call: &Call) -> Result<Expr> {
    let (list, item) = call.args[0].list()?;
    if item == Void {
        fail!(call.span, "a set has no values to look up; use IN or DictContains");
    }
    let index = call.args[1].value_of("an integer", |ty| ty.is_integer() || *ty == Null)?;
    Ok(if item == Null { Expr::null(Null) } else { Expr::call(ListFn::Get, [list, index], Optional(Box::new(item))) })
}

fn map(checker: &mut Checker, list: &Arg, function: &Arg) -> Result<Expr> {
    let (list, item) = list.list()?;
    if *list.ty.required() == EmptyList {
        return Ok(list);
    }
    let lambda = checker.lambda(function, &[item])?;
    Ok(like(list, ListFn::Map, [lambda.clone()], list_of(lambda.ty.clone())))
}

fn flat_map(checker: &mut Checker, call: &Call) -> Result<Expr> {
    let [list, function] = call.exactly()?;
    let mapped = Arg::new(map(checker, list, function)?, call.span);
    match mapped.list()?.1.required() {
        List(_) | EmptyList => flatten(&mapped),
        _ => checker.invoke("ListNotNull", [mapped.value()?], call.span),
    }
}

fn flatten(arg: &Arg) -> Result<Expr> {
    let (list, item) = arg.list()?;
    match item.required() {
        inner @ (List(_) | EmptyList) => Ok(like(list, ListFn::Flatten, [], inner.clone())),
        _ if *list.ty.required() == EmptyList => Ok(list),
        _ => Err(arg.mismatch("a list of lists")),
    }
}

fn extend(checker: &mut Checker, call: &Call) -> Result<Expr> {
    call.arity(1, usize::MAX)?;
    call.args.iter().try_for_each(|arg| arg.list().map(drop))?;
    let lists = Arg::new(make(checker, call)?, call.span);
    if !lists.list()?.1.is_nullable() {
        return flatten(&lists);
    }
    checker.formula(
        "($all) -> (IF(ListLength(ListNotNull($all)) = ListLength($all), ListFlatten($all)))",
        vec![lists],
        call.span,
    )
}

fn fold(checker: &mut Checker, call: &Call) -> Result<Expr> {
    let [list, state, function] = call.exactly()?;
    let ((list, item), mut state) = (list.list()?, state.value()?);
    if *list.ty.required() == EmptyList {
        return if list.ty.is_nullable() { Ok(Expr::null(state.ty.clone())) } else { Ok(state) };
    }
    // The first state may be narrower than the later ones, as `0` is for a sum of Int64.
    let mut lambda = checker.lambda(function, &[item.clone(), state.ty.clone()])?;
    if let Some(wider) = implicit(&state, &lambda.ty).filter(|_| lambda.ty != state.ty) {
        lambda = checker.lambda(function, &[item, wider.ty.clone()])?;
        state = wider;
    }
    if lambda.ty != state.ty {
        fail!(function.span, "the state is {}, but the lambda gives {}", state.ty, lambda.ty);
    }
    Ok(like(list, ListFn::Fold, [state, lambda.clone()], lambda.ty.clone()))
}

fn slice(call: &Call, skips: bool) -> Result<Expr> {
    let [list, count] = call.exactly()?;
    let ((list, _), count, none) = (list.list()?, count.convert(&Uint64)?, Expr::null(Uint64));
    Ok(like(list.clone(), ListFn::Slice, if skips { [count, none] } else { [none, count] }, list.ty.clone()))
}

fn by_keys(checker: &mut Checker, call: &Call, function: ListFn) -> Result<Expr> {
    call.arity(1, 2)?;
    let formula = match function {
        _ if call.args.len() == 1 => return with_keys(checker, call, function),
        ListFn::Sort { descending: false } => "($list, $f) -> (_Sort($list, ListMap($list, $f)))",
        ListFn::Sort { descending: true } => "($list, $f) -> (_SortDesc($list, ListMap($list, $f)))",
        _ => "($list, $f) -> (_Unique($list, ListMap($list, $f)))",
    };
    checker.formula(formula, call.args.clone(), call.span)
}

/// A call on a list and, unless the items are their own keys, a list of keys.
fn with_keys(checker: &mut Checker, call: &Call, function: ListFn) -> Result<Expr> {
    let lists: Vec<_> = call.args.iter().map(Arg::list).collect::<Result<_>>()?;
    let key = &lists[lists.len() - 1].1;
    match function {
        ListFn::Select if !matches!(key.required(), Bool | Null) => {
            fail!(call.span, "the lambda must give Bool, not {key}")
        }
        _ => checker.check_key(key, matches!(function, ListFn::Sort { .. }), call.span)?,
    }
    let ty = lists[0].0.ty.clone();
    Ok(Expr::call(function, lists.into_iter().map(|(list, _)| list).collect::<Vec<_>>(), ty))
}

fn index_of(checker: &mut Checker, call: &Call, function: ListFn) -> Result<Expr> {
    let [list, value] = call.exactly()?;
    let (value, list) = checker.align_with_items(&value.value()?, &list.list()?.0, call.span)?;
    Ok(Expr::call(function, [value, list], Uint64.nullable()))
}

fn zip(call: &Call, longest: bool) -> Result<Expr> {
    call.arity(1, usize::MAX)?;
    let (lists, items): (Vec<_>, Vec<_>) = call.args.iter().map(Arg::list).collect::<Result<_>>()?;
    let item = Tuple(items.into_iter().map(|item| optional_if(longest, item)).collect());
    let ty = optional_if(lists.iter().any(|list: &Expr| list.ty.is_nullable()), list_of(item));
    Ok(Expr::call(ListFn::Zip { longest }, lists, ty))
}

fn sum(checker: &mut Checker, call: &Call) -> Result<Expr> {
    let [arg] = call.exactly()?;
    let (list, item) = arg.list()?;
    match item.required() {
        Null => Ok(Expr::null(Null)),
        ty if ty.rank().is_some() => Ok(Expr::call(ListFn::Sum, [list], item.nullable())),
        ty if ty.is_decimal() || ty.is_interval() => {
            let formula = "($list) -> { $items = ListNotNull($list); RETURN ListFold(ListSkip($items, 1), $items[0], ($a, $b) -> ($a + $b)) }";
            checker.formula(formula, call.args.clone(), call.span)
        }
        _ => Err(arg.mismatch("a list of numbers")),
    }
}

fn concat(checker: &mut Checker, call: &Call) -> Result<Expr> {
    call.arity(1, 2)?;
    let formula = "($list, $separator?) -> { $items = ListNotNull($list); RETURN IF(ListHasItems($items), String::JoinFromList($items, $separator ?? '')) }";
    let joined = checker.formula(formula, call.args.clone(), call.span)?;
    let is_text =
        *call.args[0].list()?.1.required() == Utf8 && call.args.get(1).is_none_or(|arg| arg.convert(&Utf8).is_ok());
    Ok(if is_text { Expr::call(Function::Cast, [joined], Utf8.nullable()) } else { joined })
}

fn mean(checker: &mut Checker, call: &Call) -> Result<Expr> {
    let (list, item) = call.exactly::<1>()?[0].list()?;
    let formula = match item.required() {
        // The sum of intervals could be out of range where their mean is not.
        ty if ty.is_interval() => {
            "($list) -> (CAST(CAST(ListAvg(CAST($list AS List<Int64?>)) AS Int64) AS TypeOf(ListSum($list))))"
        }
        ty if ty.is_decimal() => return Ok(Expr::call(ListFn::DecimalMean, [list], item.nullable())),
        _ => "($list) -> (ListSum(ListMap($list, ($item) -> ($item * 1.0))) / ListLength(ListNotNull($list)))",
    };
    checker.formula(formula, call.args.clone(), call.span)
}

fn range(checker: &mut Checker, call: &Call) -> Result<Expr> {
    call.arity(2, 3)?;
    let values = call.values(2)?;
    let is_time = values[0].0.ty.required().unit_micros().is_some();
    let with_step = !is_time && values.last().is_some_and(|(step, _)| step.ty.required().is_float());
    let (mut args, ty) = checker.unify(&values[..if with_step { values.len() } else { 2 }])?;
    let item = Some(ty.required().clone()).filter(|ty| ty.rank().is_some() || is_time && !ty.is_zoned());
    let item = item.ok_or_else(|| fault!(call.span, "ListFromRange takes numbers or times, not {ty}"))?;
    args.truncate(2);
    args.push(match (call.args.get(2), item.unit_micros()) {
        (Some(step), Some(_)) => step.convert(&Interval64)?,
        (None, Some(unit)) => Expr::int(unit, Interval64),
        (step, None) => step.unwrap_or(&Arg::new(Expr::int(1, Int32), call.span)).convert(if item.is_float() {
            &Double
        } else {
            &Int64
        })?,
    });
    let ty = optional_if(args.iter().any(|arg| arg.ty.is_nullable()), list_of(item));
    Ok(Expr::call(ListFn::Range, args, ty))
}
