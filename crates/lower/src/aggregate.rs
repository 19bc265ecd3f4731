//! The plan's basic aggregates and window functions as DataFusion's own, whose grouped accumulators can spill.

use crate::list_memory::counted_list;
use crate::mended::{MENDED, mended};
use crate::window::{rank_by, without_repeats};
use datafusion::common::{Result, ScalarValue};
use datafusion::functions_aggregate as aggregates;
use datafusion::functions_window as windows;
use datafusion::logical_expr::expr::{AggregateFunction, NullTreatment, Sort, WindowFunction};
use datafusion::logical_expr::{
    Aggregate, AggregateUDF, Expr, LogicalPlan, LogicalPlanBuilder, WindowFrame, WindowFrameBound, WindowFrameUnits,
    lit, when,
};
use itertools::Itertools;
use std::sync::Arc;
use weir_types::YqlType;
use weir_yql::{self as yql, AggregateFn, WindowFn};

/// They take the places of DataFusion's functions of the same names.
pub fn own_aggregates() -> Vec<Arc<AggregateUDF>> {
    MENDED.iter().cloned().chain([counted_list()]).collect()
}

/// NULL is the smallest value.
pub fn sort_key(expr: Expr, descending: bool) -> Sort {
    Sort::new(expr, !descending, !descending)
}

/// The call whose expressions come next in `columns`.
pub fn aggregate_call(aggregate: &yql::Aggregate, columns: &mut impl Iterator<Item = Expr>) -> AggregateFunction {
    let (function, mut args, filter) = basic_aggregate(aggregate, columns);
    let descending = aggregate.function == AggregateFn::MaxBy;
    let order =
        args.pop_if(|_| descending || aggregate.function == AggregateFn::MinBy).map(|key| sort_key(key, descending));
    let distinct =
        aggregate.distinct && !matches!(aggregate.function, AggregateFn::Any | AggregateFn::Min | AggregateFn::Max);
    AggregateFunction::new_udf(function, args, distinct, filter, order.into_iter().collect(), None)
}

/// A plan, and the expressions over it that give each key and then each aggregate.
type Grouped = (LogicalPlan, Vec<Expr>);

/// DISTINCT becomes a grouping of its own where it can, since groups spill and an accumulator's set does not.
pub fn group(
    input: LogicalPlan,
    keys: Vec<Expr>,
    calls: Vec<AggregateFunction>,
    name: &mut dyn FnMut() -> String,
) -> Result<Grouped> {
    let subject = |call: &AggregateFunction| call.params.distinct.then(|| call.params.args[0].clone());
    let subjects = calls.iter().filter_map(subject).unique().collect_vec();
    let splits = |call: &AggregateFunction| match call.params.distinct {
        true => call.params.filter.is_none(),
        false => matches!(call.func.name(), "count" | "sum" | "min" | "max"),
    };
    match &subjects[..] {
        [subject] if calls.iter().all(splits) && !keys.contains(subject) => {
            group_twice(input, keys, subject, calls, name)
        }
        [_, .., last] if keys.is_empty() => {
            side_by_side(input, calls, |call| subject(call).as_ref() == Some(last), name)
        }
        // Apart, a count needs no rows and the extremes only a few.
        [] if keys.is_empty() && is_whole_table(&input) && is_count_with_extremes(&calls) => {
            side_by_side(input, calls, counts_rows, name)
        }
        _ => group_once(input, keys, calls, name),
    }
}

fn is_whole_table(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Projection(own) => {
            own.expr.iter().all(|expr| expr.clone().unalias().try_as_col().is_some()) && is_whole_table(&own.input)
        }
        other => matches!(other, LogicalPlan::TableScan(_)),
    }
}

fn counts_rows(call: &AggregateFunction) -> bool {
    call.func.name() == "count" && call.params.args[0].as_literal().is_some()
}

fn is_count_with_extremes(calls: &[AggregateFunction]) -> bool {
    let is_extreme = |call: &AggregateFunction| matches!(call.func.name(), "min" | "max");
    calls.iter().all(|call| call.params.filter.is_none() && (counts_rows(call) || is_extreme(call)))
        && calls.iter().any(counts_rows)
        && calls.iter().any(is_extreme)
}

/// Without keys: one row for the calls that are `apart`, beside one for all the others.
fn side_by_side(
    input: LogicalPlan,
    calls: Vec<AggregateFunction>,
    apart: impl Fn(&AggregateFunction) -> bool,
    name: &mut dyn FnMut() -> String,
) -> Result<Grouped> {
    let is_apart = calls.iter().map(&apart).collect_vec();
    let (own, others) = calls.into_iter().partition(apart);
    let (left, right) = (group(input.clone(), vec![], others, name)?, group(input, vec![], own, name)?);
    let mut outputs = [left.1.into_iter(), right.1.into_iter()];
    let outputs = is_apart.into_iter().filter_map(|is_apart| outputs[usize::from(is_apart)].next()).collect();
    Ok((LogicalPlanBuilder::new(left.0).cross_join(right.0)?.build()?, outputs))
}

fn group_once(
    input: LogicalPlan,
    keys: Vec<Expr>,
    calls: Vec<AggregateFunction>,
    name: &mut dyn FnMut() -> String,
) -> Result<Grouped> {
    let calls = calls.into_iter().map(|call| Expr::AggregateFunction(call).alias(name())).collect();
    let plan = LogicalPlan::Aggregate(Aggregate::try_new(Arc::new(input), keys, calls)?);
    let outputs = plan.schema().columns().into_iter().map(Expr::Column).collect();
    Ok((plan, outputs))
}

/// Groups by the keys and the subject of DISTINCT, then by the keys alone.
fn group_twice(
    input: LogicalPlan,
    keys: Vec<Expr>,
    subject: &Expr,
    calls: Vec<AggregateFunction>,
    name: &mut dyn FnMut() -> String,
) -> Result<Grouped> {
    let plain = calls.iter().filter(|call| !call.params.distinct).cloned().collect();
    let (inner, partials) = group_once(input, keys.iter().chain([subject]).cloned().collect(), plain, name)?;
    let mut partials = partials.into_iter().skip(keys.len() + 1);
    let is_plain_count = |call: &AggregateFunction| !call.params.distinct && call.func.name() == "count";
    let merge = |call: &AggregateFunction| {
        let function = if is_plain_count(call) { mended(aggregates::sum::sum_udaf()) } else { call.func.clone() };
        let args = if call.params.distinct { call.params.args.clone() } else { partials.next().into_iter().collect() };
        AggregateFunction::new_udf(function, args, false, None, vec![], None)
    };
    let (plan, mut outputs) = group_once(inner, keys.clone(), calls.iter().map(merge).collect(), name)?;
    for (total, _) in outputs[keys.len()..].iter_mut().zip(&calls).filter(|(_, call)| is_plain_count(call)) {
        *total = when(total.clone().is_null(), lit(0i64)).otherwise(total.clone())?;
    }
    Ok((plan, outputs))
}

/// The function, arguments and filter of an aggregate whose expressions come next in `columns`.
fn basic_aggregate(
    aggregate: &yql::Aggregate,
    columns: &mut impl Iterator<Item = Expr>,
) -> (Arc<AggregateUDF>, Vec<Expr>, Option<Box<Expr>>) {
    let mut args = columns.by_ref().take(aggregate.args.len()).collect_vec();
    let filter = aggregate.filter.as_ref().and_then(|_| columns.next()).map(Box::new);
    let function = match aggregate.function {
        AggregateFn::Count => {
            args.extend(args.is_empty().then(|| lit(1i64)));
            aggregates::count::count_udaf()
        }
        AggregateFn::Sum => aggregates::sum::sum_udaf(),
        AggregateFn::Avg => aggregates::average::avg_udaf(),
        AggregateFn::Min => aggregates::min_max::min_udaf(),
        AggregateFn::Max => aggregates::min_max::max_udaf(),
        AggregateFn::Any | AggregateFn::MinBy | AggregateFn::MaxBy => aggregates::first_last::first_value_udaf(),
        AggregateFn::List => counted_list(),
        AggregateFn::BitAnd => aggregates::bit_and_or_xor::bit_and_udaf(),
        AggregateFn::BitOr => aggregates::bit_and_or_xor::bit_or_udaf(),
        AggregateFn::BitXor => aggregates::bit_and_or_xor::bit_xor_udaf(),
        AggregateFn::SampleVariance => aggregates::variance::var_samp_udaf(),
        AggregateFn::PopulationVariance => aggregates::variance::var_pop_udaf(),
        AggregateFn::SampleCovariance => aggregates::covariance::covar_samp_udaf(),
        AggregateFn::PopulationCovariance => aggregates::covariance::covar_pop_udaf(),
        AggregateFn::Correlation => aggregates::correlation::corr_udaf(),
        AggregateFn::Percentile => {
            if let Some(yql::Value::Real(bits)) = aggregate.args[1].as_literal() {
                args[1] = lit(f64::from_bits(*bits));
            }
            aggregates::percentile_cont::percentile_cont_udaf()
        }
    };
    (mended(function), args, filter)
}

/// The call whose expressions come next in `columns`.
pub fn window_function(
    call: &yql::WindowCall,
    ty: &YqlType,
    columns: &mut impl Iterator<Item = Expr>,
) -> WindowFunction {
    let mut on_value = |function, more: Option<i64>| {
        WindowFunction::new(function, columns.next().into_iter().chain(more.map(lit)).collect())
    };
    let mut function = match &call.function {
        WindowFn::RowNumber => WindowFunction::new(windows::row_number::row_number_udwf(), vec![]),
        WindowFn::Rank => WindowFunction::new(windows::rank::rank_udwf(), vec![]),
        WindowFn::DenseRank => WindowFunction::new(windows::rank::dense_rank_udwf(), vec![]),
        WindowFn::PercentRank => WindowFunction::new(windows::rank::percent_rank_udwf(), vec![]),
        WindowFn::CumeDist => WindowFunction::new(windows::cume_dist::cume_dist_udwf(), vec![]),
        WindowFn::RankBy(basic, key) => on_value(rank_by(basic, &key.ty, ty), None),
        WindowFn::Ntile(parts) => WindowFunction::new(windows::ntile::ntile_udwf(), vec![lit(*parts)]),
        WindowFn::Shift(_, rows) if *rows < 0 => on_value(windows::lead_lag::lag_udwf(), Some(-rows)),
        WindowFn::Shift(_, rows) => on_value(windows::lead_lag::lead_udwf(), Some(*rows)),
        WindowFn::Nth { row: 1, .. } => on_value(windows::nth_value::first_value_udwf(), None),
        WindowFn::Nth { row: -1, .. } => on_value(windows::nth_value::last_value_udwf(), None),
        WindowFn::Nth { row, .. } => on_value(windows::nth_value::nth_value_udwf(), Some(*row)),
        WindowFn::Aggregate(aggregate) => {
            let (function, args, filter) = basic_aggregate(aggregate, columns);
            let knows_distinct =
                aggregate.distinct && matches!(aggregate.function, AggregateFn::Count | AggregateFn::Percentile);
            let function = match aggregate.distinct && !knows_distinct {
                true => without_repeats(function, aggregate, ty, call.window.start.is_some()),
                false => function,
            };
            let mut function = WindowFunction::new(function, args);
            (function.params.filter, function.params.distinct) = (filter, knows_distinct);
            function
        }
    };
    let (window, params) = (&call.window, &mut function.params);
    params.null_treatment =
        matches!(call.function, WindowFn::Nth { skip_nulls: true, .. }).then_some(NullTreatment::IgnoreNulls);
    params.partition_by = columns.by_ref().take(window.partition.len()).unique().collect();
    params.order_by = window.order.iter().zip(columns).map(|(key, column)| sort_key(column, key.descending)).collect();
    let bound = |rows: Option<i64>, unbounded: fn(ScalarValue) -> WindowFrameBound| match rows {
        None => unbounded(ScalarValue::UInt64(None)),
        Some(0) => WindowFrameBound::CurrentRow,
        Some(rows @ ..0) => WindowFrameBound::Preceding(rows.unsigned_abs().into()),
        Some(rows) => WindowFrameBound::Following(rows.unsigned_abs().into()),
    };
    let units = if window.by_peers { WindowFrameUnits::Range } else { WindowFrameUnits::Rows };
    params.window_frame = WindowFrame::new_bounds(
        units,
        bound(window.start, WindowFrameBound::Preceding),
        bound(window.end, WindowFrameBound::Following),
    );
    function
}
