//! Correlated subqueries, in the forms that DataFusion rightly turns into joins.
//!
//! It lifts each condition on the outer row to the top of the subquery, whatever lies between. What would change the
//! answer on that way is put otherwise, or else refused.

use crate::kernel::Kernel;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, Result, not_impl_err};
use datafusion::config::ConfigOptions;
use datafusion::functions_aggregate::count::count;
use datafusion::logical_expr::expr::{Exists, InSubquery, SetComparison};
use datafusion::logical_expr::utils::{conjunction, split_conjunction, split_conjunction_owned};
use datafusion::logical_expr::{
    Aggregate, BinaryExpr, Cast, Distinct, Expr, ExprSchemable, Filter, LogicalPlan, LogicalPlanBuilder, Operator,
    Subquery, lit, when,
};
use datafusion::optimizer::AnalyzerRule;
use itertools::Itertools;
use std::mem::replace;
use std::sync::Arc;

const ROWS: &str = "#rows";
const ITEM: &str = "#item";

#[derive(Clone, Copy, PartialEq)]
enum Use {
    /// EXISTS, IN, ANY or ALL
    Test,
    Value,
    Lateral,
}

/// Whether the step reads a row from outside. A LATERAL subquery within it reads one of the step's own.
pub fn is_correlated(step: &LogicalPlan) -> bool {
    !matches!(step, LogicalPlan::Subquery(_))
        && (step.contains_outer_reference() || step.inputs().into_iter().any(is_correlated))
}

/// Checks and mends the subqueries of one step.
pub fn with_sound_subqueries(step: LogicalPlan) -> Result<LogicalPlan> {
    let mend = |mut expr: Expr| {
        match &mut expr {
            // Its own LIMIT cannot matter, and is the only one that may be dropped.
            Expr::Exists(Exists { subquery, .. }) => match &*subquery.subquery {
                LogicalPlan::Limit(own) if own.skip.is_none() => check(&own.input, Use::Test)?,
                whole => check(whole, Use::Test)?,
            },
            Expr::InSubquery(InSubquery { subquery, .. }) => check(&subquery.subquery, Use::Test)?,
            // The value becomes a correlation, and would be taken for an inner column of the same table and name.
            Expr::SetComparison(SetComparison { expr: value, subquery, .. }) => {
                check(&subquery.subquery, Use::Test)?;
                check_names(&subquery.subquery, &value.column_refs().into_iter().collect_vec())?;
                if let [item] = &subquery.subquery.schema().columns()[..] {
                    let items = LogicalPlanBuilder::from(subquery.subquery.clone());
                    subquery.subquery = items.project([Expr::from(item.clone()).alias(ITEM)])?.build()?.into();
                }
            }
            Expr::ScalarSubquery(subquery) => mend_rows(subquery, Use::Value)?,
            _ => return Ok(Transformed::no(expr)),
        }
        Ok(Transformed::yes(expr))
    };
    let mut step = step.map_expressions(|expr| expr.transform_up(mend))?.data;
    if let LogicalPlan::Join(join) = &mut step {
        let right = match Arc::make_mut(&mut join.right) {
            LogicalPlan::SubqueryAlias(own) if matches!(*own.input, LogicalPlan::Subquery(_)) => {
                Arc::make_mut(&mut own.input)
            }
            right => right,
        };
        if let LogicalPlan::Subquery(lateral) = right {
            let is_far =
                |own: &Expr| matches!(own, Expr::OuterReferenceColumn(_, name) if !join.left.schema().has_column(name));
            if lateral.outer_ref_columns.iter().any(is_far) {
                return not_impl_err!("a LATERAL subquery that reads more than the left side of its join");
            }
            mend_rows(lateral, Use::Lateral)?;
        }
    }
    Ok(step)
}

/// Where an aggregate has no rows, the join fills in only the results that depend on it, and ignores most of HAVING.
/// So each result is made to depend on a count, and HAVING becomes a part of it.
fn mend_rows(subquery: &mut Subquery, used: Use) -> Result<()> {
    let LogicalPlan::Projection(results) = &*subquery.subquery else { return check(&subquery.subquery, used) };
    let (having, below) = match &*results.input {
        LogicalPlan::Filter(own) if used == Use::Value => (Some(own.predicate.clone()), &*own.input),
        below => (None, below),
    };
    let total = match below {
        LogicalPlan::Aggregate(own) if own.group_expr.is_empty() && is_correlated(below) => own,
        _ => return check(&subquery.subquery, used),
    };
    check(&total.input, used)?;
    let is_plain = |result: &Expr| matches!(result.clone().unalias_nested().data, Expr::Column(_));
    if having.is_none() && results.expr.iter().all(is_plain) {
        return Ok(());
    }
    let calls = total.aggr_expr.iter().cloned().chain([count(lit(true)).alias(ROWS)]).collect();
    let counted = LogicalPlan::Aggregate(Aggregate::try_new(total.input.clone(), Vec::new(), calls)?);
    let has_row = Kernel::Same.call(vec![Column::new_unqualified(ROWS).into()]).is_not_null();
    let has_row = having.into_iter().fold(has_row, Expr::and);
    let result = |(value, name): (&Expr, Column)| {
        Ok(when(has_row.clone(), value.clone().unalias()).end()?.alias_qualified(name.relation, name.name))
    };
    let results = results.expr.iter().zip(results.schema.columns()).map(result).collect::<Result<Vec<_>>>()?;
    subquery.subquery = LogicalPlanBuilder::from(counted).project(results)?.build()?.into();
    Ok(())
}

fn check(step: &LogicalPlan, used: Use) -> Result<()> {
    if !is_correlated(step) {
        return Ok(());
    }
    let outer = step.all_out_ref_exprs();
    let outer =
        outer.iter().filter_map(|own| if let Expr::OuterReferenceColumn(_, name) = own { Some(name) } else { None });
    check_names(step, &outer.collect_vec())?;
    match obstacle(step, used)? {
        Some(what) => not_impl_err!("a correlated subquery with {what}; write it as a join"),
        None => step.inputs().into_iter().try_for_each(|input| check(input, used)),
    }
}

/// Once a condition is lifted, only their names tell its outer columns from its inner ones.
fn check_names(step: &LogicalPlan, outer: &[&Column]) -> Result<()> {
    if !is_correlated(step) {
        return Ok(());
    }
    match outer.iter().find(|name| name.relation.is_some() && step.schema().has_column(name)) {
        Some(name) => not_impl_err!("a correlated subquery that has a column {name} of its own; use another alias"),
        None => step.inputs().into_iter().try_for_each(|input| check_names(input, outer)),
    }
}

/// What keeps a condition from being lifted over a correlated step.
fn obstacle(step: &LogicalPlan, used: Use) -> Result<Option<&'static str>> {
    Ok(Some(match step {
        LogicalPlan::Limit(_) => "LIMIT or OFFSET",
        LogicalPlan::Window(_) => "a window function",
        LogicalPlan::Union(_) => "UNION",
        LogicalPlan::Distinct(Distinct::On(_)) => "DISTINCT ON",
        LogicalPlan::Aggregate(own) if own.group_expr.is_empty() => "an aggregate without GROUP BY in this place",
        LogicalPlan::Aggregate(own) if matches!(own.group_expr[0], Expr::GroupingSet(_)) => "grouping sets",
        LogicalPlan::Aggregate(_) | LogicalPlan::Distinct(_) if used != Use::Test && !has_only_keys(step) => {
            "DISTINCT or GROUP BY, and another condition on the outer row than `=`"
        }
        LogicalPlan::Join(_) => "the outer row in a JOIN's condition or side, or in an EXCEPT or an INTERSECT",
        // Once a condition is on its way, any LIMIT that DataFusion meets is dropped.
        _ if step.inputs().into_iter().any(is_correlated) && has_subquery(step)? => {
            "another subquery after the WHERE that reads the outer row"
        }
        _ => return Ok(None),
    }))
}

fn has_subquery(step: &LogicalPlan) -> Result<bool> {
    Ok(step.apply_subqueries(|_| Ok(TreeNodeRecursion::Stop))? == TreeNodeRecursion::Stop)
}

fn has_only_keys(step: &LogicalPlan) -> bool {
    let tests = step.expressions();
    tests.iter().flat_map(split_conjunction).all(|test| !test.contains_outer() || is_key(test))
        && step.inputs().into_iter().filter(|input| is_correlated(input)).all(has_only_keys)
}

/// An equality of something of the subquery's row with something of the outer one.
fn is_key(test: &Expr) -> bool {
    let Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) = test else { return false };
    [(left, right), (right, left)].iter().any(|(own, outer)| !own.contains_outer() && !outer.any_column_refs())
}

/// Gives what is compared with the outer row a column of its own, once all casts are in the plan. DataFusion would
/// group by the column inside a cast, and mix up columns of one name from different tables.
#[derive(Debug)]
pub struct NamedKeys;

impl AnalyzerRule for NamedKeys {
    fn name(&self) -> &str {
        "named_keys"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        let mut named = 0;
        let rewritten = plan.transform_up_with_subqueries(|step| match step {
            LogicalPlan::Filter(own) if needs_names(&own)? => {
                with_named_keys(Arc::unwrap_or_clone(own.input), own.predicate, &mut named).map(Transformed::yes)
            }
            _ => Ok(Transformed::no(step)),
        });
        Ok(rewritten?.data)
    }
}

fn needs_names(filter: &Filter) -> Result<bool> {
    let input = filter.input.schema();
    let may_merge_values = |part: &Expr| match part {
        Expr::Cast(Cast { expr, field }) if expr.any_column_refs() => {
            Ok(!(expr.get_type(input)?.is_integer() && field.data_type().is_integer()))
        }
        _ => Ok(false),
    };
    let has_one_table = input.iter().map(|(table, _)| table).all_equal();
    for test in split_conjunction(&filter.predicate).into_iter().filter(|test| test.contains_outer()) {
        if !has_one_table || is_key(test) && test.exists(may_merge_values)? {
            return Ok(true);
        }
    }
    Ok(false)
}

fn with_named_keys(input: LogicalPlan, tests: Expr, named: &mut usize) -> Result<LogicalPlan> {
    let (lifted, staying): (Vec<_>, Vec<_>) =
        split_conjunction_owned(tests).into_iter().partition(Expr::contains_outer);
    let own_columns = input.schema().columns().into_iter().map(Expr::from);
    let mut columns: Vec<_> = own_columns.clone().collect();
    let mut with_names = |test: Expr| {
        let is_key = is_key(&test);
        let name_part = |mut part: Expr| {
            if !(matches!(part, Expr::Column(_)) || is_key && !part.contains_outer() && part.any_column_refs()) {
                return Ok(Transformed::no(part));
            }
            *named += 1;
            let name = format!("#key {named}");
            columns.push(replace(&mut part, Column::new_unqualified(&name).into()).alias(name));
            Ok(Transformed::yes(part))
        };
        Ok(test.transform_down(name_part)?.data)
    };
    let lifted = lifted.into_iter().map(&mut with_names).collect::<Result<Vec<_>>>()?;
    let filtered =
        |rows: LogicalPlanBuilder, tests| conjunction(tests).into_iter().try_fold(rows, |rows, all| rows.filter(all));
    let keyed = filtered(LogicalPlanBuilder::from(input), staying)?.project(columns)?;
    filtered(keyed, lifted)?.project(own_columns)?.build()
}
