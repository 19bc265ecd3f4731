//! Aggregate and window functions, built from the plan's basic ones.

use super::{BasicFn, Function, Group, ListFn, Rule::*, entries};
use crate::check::{
    Aggregation, Arg, Checker, TypeClass, and, build_struct, build_tuple, key_form, member, not, optional_if,
};
use crate::syntax::{Result, fail};
use crate::{AggregateFn as Basic, Expr, Value, WindowFn};
use weir_types::YqlType::{self, *};

#[rustfmt::skip]
pub(super) static AGGREGATES: Group = Group {
    title: "Aggregates",
    introduction: "Aggregates skip NULL unless they say otherwise. Over no rows, counts give 0, lists are empty and the rest \
        give NULL. Each takes DISTINCT, as in `COUNT(DISTINCT x)`, or a window, as in `SUM(x) OVER w`.",
    entries: entries! {
        "COUNT" "(* | T?) -> Uint64" "The number of rows, or of values" => Aggregate(|checker, of| count(checker, of, of.call.arity(0, 1).and_then(|()| of.call.args.iter().map(Arg::value).collect())?, None));
        "COUNT_IF" "(Bool?) -> Uint64" "The number of rows where the condition is true" => Aggregate(|checker, of| count(checker, of, vec![], Some(of.call.exactly::<1>()?[0].condition()?)));
        "CountDistinctEstimate HyperLogLog HLL" "(T?) -> Uint64" "The number of distinct values, which here is exact" => Aggregate(|checker, of| count(checker, &Aggregation { distinct: true, ..of.clone() }, vec![only(of)?], None));
        "SUM" "(T) -> T" "The sum. Integers widen to 64 bits and then wrap; a Decimal widens to 35 digits" => Aggregate(|checker, of| total(checker, of, 1, false));
        "SUM_IF" "(T, Bool?) -> T?" "The sum where the condition is true" => Aggregate(|checker, of| total(checker, of, 2, false));
        "AVG" "(T) -> Double" "The mean. That of a Decimal or an interval keeps its type" => Aggregate(|checker, of| total(checker, of, 1, true));
        "AVG_IF" "(T, Bool?) -> Double?" "The mean where the condition is true" => Aggregate(|checker, of| total(checker, of, 2, true));
        "MIN" "(T) -> T" "The least value" => Aggregate(|checker, of| extreme(checker, of, Basic::Min));
        "MAX" "(T) -> T" "The greatest value" => Aggregate(|checker, of| extreme(checker, of, Basic::Max));
        "SOME" "(T) -> T" "Any one value" => Aggregate(some);
        "MIN_BY" "(T?, key[, n]) -> T" "The value in the row with the least key; with `n`, as BOTTOM_BY" => Aggregate(|checker, of| by_key(checker, of, Basic::MinBy, 2));
        "MAX_BY" "(T?, key[, n]) -> T" "The value in the row with the greatest key; with `n`, as TOP_BY" => Aggregate(|checker, of| by_key(checker, of, Basic::MaxBy, 2));
        "BOTTOM_BY" "(T?, key, n) -> List<T>" "The values in the `n` rows with the least keys" => Aggregate(|checker, of| by_key(checker, of, Basic::MinBy, 3));
        "TOP_BY" "(T?, key, n) -> List<T>" "The values in the `n` rows with the greatest keys" => Aggregate(|checker, of| by_key(checker, of, Basic::MaxBy, 3));
        "BOTTOM" "(T, n) -> List<T>" "The `n` least values, in order" => Aggregate(|checker, of| list(checker, of, 2, "($all, $n) -> (ListTake(ListSort($all), $n))"));
        "TOP" "(T, n) -> List<T>" "The `n` greatest values, in order" => Aggregate(|checker, of| list(checker, of, 2, "($all, $n) -> (ListTake(ListSortDesc($all), $n))"));
        "AGGREGATE_LIST AGG_LIST" "(T[, n]) -> List<T>" "The values, or `n` of them, in no order" => Aggregate(|checker, of| list(checker, of, 1, FIRST_FEW));
        "AGGREGATE_LIST_DISTINCT AGG_LIST_DISTINCT" "(T[, n]) -> List<T>" "The same, without repeats" => Aggregate(|checker, of| list(checker, of, 1, "($all, $n?) -> (ListTake(ListUniq($all), IF($n > 0, $n)))"));
        "BOOL_AND" "(Bool?) -> Bool?" "AND of all values, NULL among them" => Aggregate(|checker, of| logic(checker, &Aggregation { distinct: false, ..of.clone() }, "($rows, $known, $true) -> (IF($known > $true, false, IF($rows = $known AND $rows > 0, true)))"));
        "BOOL_OR" "(Bool?) -> Bool?" "OR of all values, NULL among them" => Aggregate(|checker, of| logic(checker, of, "($rows, $known, $true) -> (IF($true > 0, true, IF($rows = $known AND $rows > 0, false)))"));
        "BOOL_XOR" "(Bool?) -> Bool?" "XOR of all values, NULL among them" => Aggregate(|checker, of| logic(checker, of, "($rows, $known, $true) -> (IF($rows = $known AND $rows > 0, $true % 2 = 1))"));
        "BIT_AND" "(integer) -> integer" "The bits set in every value" => Aggregate(|checker, of| bits(checker, of, Basic::BitAnd));
        "BIT_OR" "(integer) -> integer" "The bits set in any value" => Aggregate(|checker, of| bits(checker, of, Basic::BitOr));
        "BIT_XOR" "(integer) -> integer" "The bits set in an odd number of values" => Aggregate(|checker, of| bits(checker, of, Basic::BitXor));
        "VARIANCE VARIANCE_SAMPLE VAR_SAMP" "(Double) -> Double?" "The variance of a sample; NULL for one value" => Aggregate(|checker, of| statistic(checker, of, Basic::SampleVariance, 1));
        "VARIANCE_POPULATION POPULATION_VARIANCE VAR_POP" "(Double) -> Double?" "The variance of a population" => Aggregate(|checker, of| statistic(checker, of, Basic::PopulationVariance, 1));
        "STDDEV STDDEV_SAMPLE STDDEV_SAMP" "(Double) -> Double?" "The standard deviation of a sample" => Aggregate(|checker, of| deviation(checker, of, Basic::SampleVariance));
        "STDDEV_POPULATION POPULATION_STDDEV STDDEV_POP" "(Double) -> Double?" "The standard deviation of a population" => Aggregate(|checker, of| deviation(checker, of, Basic::PopulationVariance));
        "COVARIANCE COVARIANCE_SAMPLE COVAR COVAR_SAMP" "(Double, Double) -> Double?" "The covariance of a sample" => Aggregate(|checker, of| statistic(checker, of, Basic::SampleCovariance, 2));
        "COVARIANCE_POPULATION COVAR_POP" "(Double, Double) -> Double?" "The covariance of a population" => Aggregate(|checker, of| statistic(checker, of, Basic::PopulationCovariance, 2));
        "CORRELATION CORR" "(Double, Double) -> Double?" "Pearson's coefficient" => Aggregate(|checker, of| statistic(checker, of, Basic::Correlation, 2));
        "PERCENTILE" "(Double, fraction) -> Double" "The value at a fraction from 0 to 1 of the way up, interpolated exactly. A tuple, list or struct of fractions gives one of values" => Aggregate(|checker, of| percentile(checker, of, 2));
        "MEDIAN" "(Double[, fraction]) -> Double" "PERCENTILE at 0.5" => Aggregate(|checker, of| percentile(checker, of, 1));
        "GROUPING" "(key, ...) -> Uint64" "A bit for each key, set in the rows of ROLLUP, CUBE or GROUPING SETS that are not grouped by it" => Custom(|checker, call| checker.grouping_bits(call));
    },
};

#[rustfmt::skip]
pub(super) static WINDOWS: Group = Group {
    title: "Windows",
    introduction: "These need `OVER w` or `OVER (...)`.",
    entries: entries! {
        "ROW_NUMBER" "() -> Uint64" "The row's number in its partition, from 1" => Window(|checker, of| of.call.arity(0, 0).and_then(|()| numbering(checker, of, WindowFn::RowNumber)));
        "RANK" "([key]) -> Uint64" "One more than the number of rows before the row's peers: its neighbours with the same `key`, or else the same ORDER BY" => Window(|checker, of| rank(checker, of, WindowFn::Rank));
        "DENSE_RANK" "([key]) -> Uint64" "The same, counting peers once" => Window(|checker, of| rank(checker, of, WindowFn::DenseRank));
        "PERCENT_RANK" "([key]) -> Double" "The rank, scaled from 0 to 1" => Window(|checker, of| rank(checker, of, WindowFn::PercentRank));
        "CUME_DIST" "() -> Double" "The share of rows up to the row's last peer" => Window(|checker, of| of.call.arity(0, 0).and_then(|()| numbering(checker, of, WindowFn::CumeDist)));
        "NTILE" "(n) -> Uint64" "Which of `n` equal parts the row is in, from 1" => Window(|checker, of| numbering(checker, of, WindowFn::Ntile(positive(checker, of.call.exactly::<1>()?[0])?)));
        "LAG" "(T[, n]) -> T?" "The value `n` rows back, 1 by default" => Window(|checker, of| shift(checker, of, -1));
        "LEAD" "(T[, n]) -> T?" "The value `n` rows ahead" => Window(|checker, of| shift(checker, of, 1));
        "FIRST_VALUE" "(T) -> T?" "The frame's first value. May be followed by IGNORE NULLS" => Window(|checker, of| nth(checker, of, only(of)?, 1));
        "LAST_VALUE" "(T) -> T?" "The frame's last value" => Window(|checker, of| nth(checker, of, only(of)?, -1));
        "NTH_VALUE" "(T, n) -> T?" "The frame's `n`th value, from 1" => Window(|checker, of| of.call.exactly().and_then(|[value, row]| nth(checker, of, value.value()?, positive(checker, row)?)));
    },
};

/// It takes over 10^12 such values to overflow 128 bits.
const NEVER_WRAPPING_DIGITS: u8 = 26;
const UNLESS_IT_MAY_WRAP: &str = "($sum, $least, $most, $count, $room) -> { \
    $reach = MAX_OF(-CAST($least AS Double), CAST($most AS Double)) * $count; \
    RETURN Ensure($sum, NOT (Math::IsFinite($reach) AND $reach > $room) ?? true, \
        'these Decimals are too many and too large to add up with DISTINCT; select the distinct ones in a subquery') }";
const FIRST_FEW: &str = "($all, $n?) -> (ListTake($all, IF($n > 0, $n)))";

fn only(of: &Aggregation) -> Result<Expr> {
    of.call.exactly::<1>()?[0].value()
}

/// A filter for the rows where none of the values is NULL.
fn present(values: &[&Expr]) -> Option<Expr> {
    let optional = values.iter().filter(|value| value.ty.is_nullable());
    let tests: Vec<_> = optional.map(|value| not(Expr::call(Function::IsNull, [(*value).clone()], Bool))).collect();
    (!tests.is_empty()).then(|| and(tests))
}

/// `value` as a `ty`, for a conversion that cannot fail.
fn to(value: Expr, ty: &YqlType) -> Expr {
    let ty = optional_if(value.ty.is_nullable(), ty.clone());
    if value.ty == ty { value } else { Expr::call(Function::Cast, [value], ty) }
}

fn count(checker: &mut Checker, of: &Aggregation, mut args: Vec<Expr>, filter: Option<Expr>) -> Result<Expr> {
    // A value that is never NULL need not be read to be counted.
    args.retain(|arg| of.distinct || arg.ty.is_nullable() || arg.facts.may_fail);
    args.extend(filter.clone().filter(|_| of.distinct && args.is_empty()));
    if of.distinct && args.is_empty() {
        fail!(of.call.span, "DISTINCT needs a value to tell rows apart");
    }
    Ok(Expr::call(Function::BitCast, [checker.accumulate(of, Basic::Count, args, filter, Int64)?], Uint64))
}

fn total(checker: &mut Checker, of: &Aggregation, arity: usize, mean: bool) -> Result<Expr> {
    of.call.arity(arity, arity)?;
    let is_quantity =
        |ty: &YqlType| ty.rank().is_some() || ty.is_decimal() || ty.is_interval() || *ty == Null || mean && *ty == Bool;
    let value = of.call.args[0].value_of("a number or an interval", is_quantity)?;
    let filter = of.call.args.get(1).map(Arg::condition).transpose()?;
    let (ty, is_checked) = (value.ty.required().clone(), checker.pragmas.checked_ops);
    let wide = if matches!(ty, Uint8 | Uint16 | Uint32 | Uint64) { Uint64 } else { Int64 };
    let mut add =
        |function, ty: &YqlType| checker.accumulate(of, function, [to(value.clone(), ty)], filter.clone(), ty.clone());
    let (digits, result) = match &ty {
        Decimal { scale, .. } => (ty.clone(), if mean { ty.clone() } else { Decimal { precision: 35, scale: *scale } }),
        _ if ty.is_interval() => (Int64, Decimal { precision: 35, scale: 0 }),
        _ if mean => return add(Basic::Avg, &Double),
        Float | Double | Null => return Ok(to(add(Basic::Sum, &Double)?, if ty == Float { &Float } else { &Double })),
        _ if is_checked => {
            let exact = add(Basic::Sum, &Decimal { precision: 35, scale: 0 })?;
            return Ok(Expr::call(Function::Cast, [exact], wide.nullable()));
        }
        _ => return add(Basic::Sum, &wide),
    };
    // Intervals are summed as Decimals, which have room for any number of them.
    let value = if ty.is_interval() { to(to(value.clone(), &digits), &result) } else { value.clone() };
    let mut add =
        |function, ty: &YqlType| checker.accumulate(of, function, [value.clone()], filter.clone(), ty.clone());
    let mut args = vec![add(Basic::Sum, &result)?, add(Basic::Min, &result)?, add(Basic::Max, &result)?];
    args.push(if mean { add(Basic::Count, &Int64)? } else { Expr::int(1, Int64) });
    match ty {
        Decimal { precision, .. } if precision <= NEVER_WRAPPING_DIGITS => {}
        // Decimals that differ may be the same Double, so no sum of those would tell how often this has wrapped.
        Decimal { scale, .. } if of.distinct => {
            let room = Expr::literal(Value::Real((i128::MAX as f64 / 10f64.powi(scale.into())).to_bits()), Double);
            let parts = args[..3].iter().cloned().chain([add(Basic::Count, &Int64)?, room]);
            args[0] = checker.formula(
                UNLESS_IT_MAY_WRAP,
                parts.map(|part| Arg::new(part, of.call.span)).collect(),
                of.call.span,
            )?;
        }
        Decimal { .. } => args.push(checker.accumulate(of, Basic::Sum, [to(value, &Double)], filter, Double)?),
        _ => {}
    }
    let total = Expr::call(BasicFn::DecimalTotal, args.clone(), optional_if(args[0].ty.is_nullable(), result));
    Ok(if ty.is_interval() { Expr::call(Function::Cast, [to(total, &Int64)], ty.nullable()) } else { total })
}

fn extreme(checker: &mut Checker, of: &Aggregation, function: Basic) -> Result<Expr> {
    let value = only(of)?;
    checker.check_key(&value.ty, true, of.call.span)?;
    if !value.ty.arrow_type().is_nested() {
        return checker.accumulate(of, function, [value.clone()], None, value.ty.clone());
    }
    // DataFusion's extremes misorder NULL inside a container, but its sorts do not.
    flat_in_window(of, &[&value])?;
    let by_itself = if function == Basic::Min { Basic::MinBy } else { Basic::MaxBy };
    checker.accumulate(
        &Aggregation { distinct: false, ..of.clone() },
        by_itself,
        [value.clone(), value.clone()],
        present(&[&value]),
        value.ty.clone(),
    )
}

fn flat_in_window(of: &Aggregation, values: &[&Expr]) -> Result<()> {
    match values.iter().find(|value| of.window.is_some() && value.ty.arrow_type().is_nested()) {
        Some(value) => Err(of.call.span.unsupported(format!("{} of {} over a window", of.call.entry.name(), value.ty))),
        None => Ok(()),
    }
}

fn some(checker: &mut Checker, of: &Aggregation) -> Result<Expr> {
    let value = only(of)?;
    let ty = optional_if(of.may_be_empty, value.ty.clone());
    match of.window {
        Some(_) => checker.over(of, WindowFn::Nth { value, row: 1, skip_nulls: true }, ty),
        None => checker.accumulate(of, Basic::Any, [value.clone()], present(&[&value]), ty),
    }
}

/// The values where the filter is true, as a list that is never NULL.
fn gather(checker: &mut Checker, of: &Aggregation, value: Expr, filter: Option<Expr>, item: YqlType) -> Result<Expr> {
    let ty = List(Box::new(item));
    // A frame that slides drops its oldest items, which only a list with all its repeats can follow.
    let dedups_later = of.distinct && of.window.is_some();
    let of = &Aggregation { distinct: of.distinct && !dedups_later, ..of.clone() };
    let mut list = checker.accumulate(of, Basic::List, [value], filter, ty.clone().nullable())?;
    if dedups_later {
        list = checker.invoke("ListUniq", [list], of.call.span)?;
    }
    Ok(Expr::call(Function::Coalesce, [list, Expr::call(ListFn::Make, [], ty.clone())], ty))
}

fn list(checker: &mut Checker, of: &Aggregation, least: usize, finish: &'static str) -> Result<Expr> {
    of.call.arity(least, 2)?;
    let (value, span) = (of.call.args[0].value()?, of.call.span);
    let item = value.ty.required().clone();
    let inner = if value.ty.is_nullable() {
        Expr::call(Function::Present, [value.clone()], item.clone())
    } else {
        value.clone()
    };
    let mut args = vec![Arg::new(gather(checker, of, inner, present(&[&value]), item)?, span)];
    args.extend(of.call.args.get(1).map(constant).transpose()?);
    checker.formula(finish, args, span)
}

fn constant(arg: &Arg) -> Result<Arg> {
    let count = arg.convert(&Uint64)?;
    if count.facts.varies {
        fail!(arg.span, "this count cannot depend on a column");
    }
    Ok(Arg::new(count, arg.span))
}

fn by_key(checker: &mut Checker, of: &Aggregation, function: Basic, least: usize) -> Result<Expr> {
    of.call.arity(least, 3)?;
    let (value, key, span) = (of.call.args[0].value()?, of.call.args[1].value()?, of.call.span);
    checker.check_key(&key.ty, true, span)?;
    if of.distinct {
        return Err(span.unsupported("DISTINCT with two values"));
    }
    let filter = present(&[&key]);
    let pair = build_tuple(vec![key.clone(), value.clone()]);
    let Some(count) = of.call.args.get(2) else {
        if of.window.is_none() {
            return checker.accumulate(of, function, [value.clone(), key], filter, value.ty.clone());
        }
        flat_in_window(of, &[&key, &value])?;
        // A frame cannot be ordered a second way, so take the extreme of whole pairs.
        let extreme = if function == Basic::MinBy { Basic::Min } else { Basic::Max };
        return Ok(member(&checker.accumulate(of, extreme, [pair.clone()], filter, pair.ty.clone())?, 1));
    };
    let pairs = Arg::new(gather(checker, of, pair.clone(), filter, pair.ty.clone())?, span);
    let finish = match function {
        Basic::MinBy => "($all, $n) -> (ListMap(ListTake(ListSort($all, ($p) -> ($p.0)), $n), ($p) -> ($p.1)))",
        _ => "($all, $n) -> (ListMap(ListTake(ListSortDesc($all, ($p) -> ($p.0)), $n), ($p) -> ($p.1)))",
    };
    checker.formula(finish, vec![pairs, constant(count)?], span)
}

fn logic(checker: &mut Checker, of: &Aggregation, finish: &'static str) -> Result<Expr> {
    let (value, span) = (of.call.exactly::<1>()?[0].condition()?, of.call.span);
    let every = &Aggregation { distinct: false, ..of.clone() };
    let counts = [(every, vec![], None), (every, vec![value.clone()], None), (of, vec![], Some(value.clone()))];
    let counts = counts.into_iter().map(|(of, args, filter)| Ok(Arg::new(count(checker, of, args, filter)?, span)));
    let counts = counts.collect::<Result<_>>()?;
    let result = checker.formula(finish, counts, span)?;
    Ok(if of.may_be_empty || value.ty.is_nullable() { result } else { Expr::call(Function::Present, [result], Bool) })
}

fn bits(checker: &mut Checker, of: &Aggregation, function: Basic) -> Result<Expr> {
    let value = of.call.exactly::<1>()?[0].value_of("an integer", YqlType::is_integer)?;
    let of = &Aggregation { distinct: of.distinct && function == Basic::BitXor, ..of.clone() };
    checker.accumulate(of, function, [value.clone()], None, value.ty.clone())
}

fn real(arg: &Arg) -> Result<Expr> {
    Ok(to(arg.value_of("a number", |ty| ty.rank().is_some() || ty.is_decimal() || *ty == Null)?, &Double))
}

fn statistic(checker: &mut Checker, of: &Aggregation, function: Basic, arity: usize) -> Result<Expr> {
    of.call.arity(arity, arity)?;
    if of.distinct && arity > 1 {
        return Err(of.call.span.unsupported("DISTINCT with two values"));
    }
    checker.accumulate(
        of,
        function,
        of.call.args.iter().map(real).collect::<Result<Vec<_>>>()?,
        None,
        Double.nullable(),
    )
}

fn deviation(checker: &mut Checker, of: &Aggregation, variance: Basic) -> Result<Expr> {
    let variance = statistic(checker, of, variance, 1)?;
    checker.invoke("Math::Sqrt", [variance], of.call.span)
}

fn percentile(checker: &mut Checker, of: &Aggregation, least: usize) -> Result<Expr> {
    of.call.arity(least, 2)?;
    let half = Expr::literal(Value::Real(0.5f64.to_bits()), Double);
    percentiles(checker, of, of.call.args.get(1).unwrap_or(&Arg::new(half, of.call.span)))
}

/// A value for a fraction, or a container of values for a container of fractions.
fn percentiles(checker: &mut Checker, of: &Aggregation, fractions: &Arg) -> Result<Expr> {
    let (given, span) = (fractions.value()?, fractions.span);
    let parts = match &given.ty {
        Struct(members) => Some((0..members.len()).map(|index| Arg::new(member(&given, index), span)).collect()),
        Tuple(_) | List(_) => Some(checker.constant_items(fractions)?),
        _ => None,
    };
    if let Some(parts) = parts {
        let values = parts.iter().map(|part| percentiles(checker, of, part)).collect::<Result<Vec<_>>>()?;
        return match &given.ty {
            Struct(members) => build_struct(members.iter().map(|own| own.name.clone()).zip(values).collect(), span),
            Tuple(_) => Ok(build_tuple(values)),
            _ => checker.invoke("AsList", values, span),
        };
    }
    let fraction = checker.constant(&Arg::new(fractions.convert(&Double)?, span)).value()?;
    if !matches!(fraction.as_literal(), Some(Value::Real(bits)) if (0.0..=1.0).contains(&f64::from_bits(*bits))) {
        fail!(span, "the fraction must be a constant from 0 to 1");
    }
    let value = of.call.args[0].value()?;
    if !value.ty.required().is_interval() {
        return checker.accumulate(of, Basic::Percentile, [real(&of.call.args[0])?, fraction], None, Double);
    }
    let micros = checker.accumulate(of, Basic::Percentile, [to(value.clone(), &Double), fraction], None, Double)?;
    Ok(to(to(micros, &Int64), value.ty.required()))
}

fn positive(checker: &Checker, arg: &Arg) -> Result<i64> {
    let number = checker.constant(arg).integer()?;
    if number < 1 {
        fail!(arg.span, "expected a number from 1 up");
    }
    Ok(number)
}

fn numbering(checker: &mut Checker, of: &Aggregation, function: WindowFn) -> Result<Expr> {
    let basic = if let WindowFn::RankBy(basic, _) = &function { basic } else { &function };
    let ty = if matches!(basic, WindowFn::PercentRank | WindowFn::CumeDist) { Double } else { Uint64 };
    checker.over(of, function, ty)
}

fn rank(checker: &mut Checker, of: &Aggregation, mut function: WindowFn) -> Result<Expr> {
    of.call.arity(0, 1)?;
    let mut keys: Vec<_> = of.window.iter().flat_map(|window| &window.order).map(|key| &key.expr).collect();
    let given = of.call.args.first().map(Arg::value).transpose()?.filter(|given| keys != [given]);
    if let Some(key) = &given {
        checker.check_key(&key.ty, false, of.call.span)?;
        (keys, function) = (vec![key], WindowFn::RankBy(Box::new(function), key_form(key)));
    }
    let Some(known) = present(&keys).filter(|_| !checker.pragmas.ansi_rank && keys.len() == 1) else {
        return numbering(checker, of, function);
    };
    // The rows that get no rank do not count for the others.
    let mut of = of.clone();
    of.window.iter_mut().for_each(|window| window.partition.push(known.clone()));
    let rank = numbering(checker, &of, function)?;
    checker.invoke("IF", [known, rank], of.call.span)
}

fn shift(checker: &mut Checker, of: &Aggregation, direction: i64) -> Result<Expr> {
    of.call.arity(1, 2)?;
    let (value, rows) =
        (of.call.args[0].value()?, of.call.args.get(1).map_or(Ok(1), |rows| checker.constant(rows).integer())?);
    checker.over(of, WindowFn::Shift(value.clone(), rows * direction), value.ty.clone().nullable())
}

fn nth(checker: &mut Checker, of: &Aggregation, value: Expr, row: i64) -> Result<Expr> {
    let ty = value.ty.clone().nullable();
    checker.over(of, WindowFn::Nth { value, row, skip_nulls: of.ignore_nulls }, ty)
}
