//! Guards on the rules that rewrite logical plans.

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, FunctionalDependencies, Result, ScalarValue};
use datafusion::logical_expr::{BinaryExpr, Distinct, Expr, FetchType, LogicalPlan, Operator, binary_expr, lit};
use datafusion::optimizer::eliminate_cross_join::EliminateCrossJoin;
use datafusion::optimizer::push_down_filter::PushDownFilter;
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};
use itertools::Itertools;
use std::sync::Arc;

type Rule = Arc<dyn OptimizerRule + Send + Sync>;

pub fn guarded(rule: Rule) -> Vec<Rule> {
    match rule.name() {
        "push_down_filter" => vec![Arc::new(SafePushDown)],
        "push_down_limit" => vec![Arc::new(LimitOffsets), rule],
        "eliminate_cross_join" => vec![Arc::new(SafeJoinOrder)],
        "optimize_projections" | "eliminate_duplicated_expr" | "replace_distinct_aggregate" | "eliminate_join" => {
            vec![Arc::new(ForgetKeys), rule]
        }
        _ => vec![rule],
    }
}

/// DataFusion takes columns to be unique after a join or an unnest has repeated them, and then drops keys of groups
/// and sorts.
#[derive(Debug)]
struct ForgetKeys;

impl OptimizerRule for ForgetKeys {
    fn name(&self) -> &str {
        "forget_keys"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::BottomUp)
    }

    fn rewrite(&self, mut plan: LogicalPlan, _: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        let schema = match &mut plan {
            own if own.schema().functional_dependencies().is_empty() => return Ok(Transformed::no(plan)),
            LogicalPlan::Projection(own) => &mut own.schema,
            LogicalPlan::Aggregate(own) => &mut own.schema,
            LogicalPlan::Window(own) => &mut own.schema,
            LogicalPlan::Join(own) => &mut own.schema,
            LogicalPlan::Unnest(own) => &mut own.schema,
            LogicalPlan::Union(own) => &mut own.schema,
            LogicalPlan::SubqueryAlias(own) => &mut own.schema,
            LogicalPlan::Distinct(Distinct::On(own)) => &mut own.schema,
            _ => return Ok(Transformed::no(plan)),
        };
        *schema = DFSchema::clone(schema).with_functional_dependencies(FunctionalDependencies::empty())?.into();
        Ok(Transformed::yes(plan))
    }
}

/// The sort below an OFFSET would be dropped if nothing else reads its keys, unless it has a limit too.
#[derive(Debug)]
struct LimitOffsets;

impl OptimizerRule for LimitOffsets {
    fn name(&self) -> &str {
        "limit_offsets"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::TopDown)
    }

    fn rewrite(&self, mut plan: LogicalPlan, _: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        const ALL_ROWS: i64 = 1 << 48;
        match &mut plan {
            LogicalPlan::Limit(own)
                if matches!(own.get_fetch_type()?, FetchType::Literal(None))
                    && own.input.exists(|step| Ok(matches!(step, LogicalPlan::Sort(_))))? =>
            {
                own.fetch = Some(lit(ALL_ROWS).into());
                Ok(Transformed::yes(plan))
            }
            _ => Ok(Transformed::no(plan)),
        }
    }
}

/// Reordering joins would lose an equality whose one side reads several tables, or none.
#[derive(Debug)]
struct SafeJoinOrder;

impl OptimizerRule for SafeJoinOrder {
    fn name(&self) -> &str {
        "eliminate_cross_join"
    }

    fn rewrite(&self, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        let may_span = |key: &Expr| {
            let columns = key.column_refs();
            let table = columns.iter().map(|column| &column.relation).all_equal_value();
            columns.len() != 1 && !table.is_ok_and(Option::is_some)
        };
        let search = plan.apply_with_subqueries(|step| {
            let spans =
                matches!(step, LogicalPlan::Join(own) if own.on.iter().any(|(a, b)| may_span(a) || may_span(b)));
            Ok(if spans { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
        });
        match search? {
            TreeNodeRecursion::Stop => Ok(Transformed::no(plan)),
            _ => EliminateCrossJoin::new().rewrite(plan, config),
        }
    }
}

/// A filter that reads no column would go below an aggregate that gives a row even for none.
#[derive(Debug)]
struct SafePushDown;

impl OptimizerRule for SafePushDown {
    fn name(&self) -> &str {
        "push_down_filter"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        PushDownFilter::new().apply_order()
    }

    fn rewrite(&self, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        let mut filtered = &plan;
        while let LogicalPlan::Filter(own) = filtered {
            filtered = &own.input;
        }
        match filtered {
            LogicalPlan::Aggregate(own) if matches!(own.group_expr[..], [] | [Expr::GroupingSet(_)]) => {
                Ok(Transformed::no(plan))
            }
            _ => with_plain_comparisons(plan)?.transform_data(|plan| PushDownFilter::new().rewrite(plan, config)),
        }
    }
}

/// The rule keeps only the strictest of a column's bounds. It takes NULL for the loosest, and misreads a constant that
/// is on the left.
fn with_plain_comparisons(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    use Operator::*;
    let plain = |test: Expr| match test {
        Expr::BinaryExpr(BinaryExpr { left, op: op @ (Eq | Lt | LtEq | Gt | GtEq), right }) => {
            let is_null = |side: &Expr| side.as_literal().is_some_and(ScalarValue::is_null);
            match (left.try_as_col(), right.try_as_col(), op.swap()) {
                (Some(_), ..) if is_null(&right) => Transformed::yes(lit(ScalarValue::Boolean(None))),
                (_, Some(_), _) if is_null(&left) => Transformed::yes(lit(ScalarValue::Boolean(None))),
                (_, Some(_), Some(swapped)) if left.as_literal().is_some() => {
                    Transformed::yes(binary_expr(*right, swapped, *left))
                }
                _ => Transformed::no(binary_expr(*left, op, *right)),
            }
        }
        other => Transformed::no(other),
    };
    if !matches!(plan, LogicalPlan::Filter(_)) {
        return Ok(Transformed::no(plan));
    }
    plan.map_expressions(|tests| tests.transform_up(|test| Ok(plain(test))))?
        .transform_data(|plan| plan.map_children(with_plain_comparisons))
}
