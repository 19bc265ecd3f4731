//! The types of CASE and UNION, settled as soon as they are planned.
//!
//! Until its coercions have run, DataFusion takes either to have the type of its first branch. What is planned by type
//! before that, such as arithmetic, would cast the other branches down to it.

use crate::analysis::analyzer_rules;
use crate::dialect::Grammar;
use crate::macros::{by_type, null};
use crate::quoted;
use datafusion::common::{DFSchema, Result as PlanResult};
use datafusion::logical_expr::planner::{PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning};
use datafusion::logical_expr::type_coercion::other::get_coerce_type_for_case_expression;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlanBuilder, cast};
use datafusion::optimizer::AnalyzerRule;
use datafusion::sql::sqlparser::ast::{self, SetExpr, TableFactor, VisitMut, VisitorMut};
use datafusion::sql::sqlparser::parser::Parser;
use std::convert::Infallible;
use std::mem::replace;
use std::ops::ControlFlow::{self, Continue};
use std::sync::{Arc, LazyLock};

pub const CASE: &str = "#case";
const UNION: &str = "#union";

/// Marks each CASE for [`settled_case`], and each UNION for [`Unions`].
pub fn mark(query: &mut ast::Query) {
    let Continue(()) = query.visit(&mut Marker);
}

/// The mark of a UNION, which takes the place of the inner query.
static WRAPPER: LazyLock<ast::Select> = LazyLock::new(|| {
    let text = format!("SELECT * FROM (SELECT 1) AS {}", quoted(UNION));
    Parser::new(&Grammar).try_with_sql(&text).and_then(|mut parser| parser.parse_select()).expect("it is well formed")
});

struct Marker;

impl VisitorMut for Marker {
    type Break = Infallible;

    fn post_visit_expr(&mut self, expr: &mut ast::Expr) -> ControlFlow<Infallible> {
        if let ast::Expr::Case { .. } = expr {
            *expr = by_type(CASE, replace(expr, null()), null());
        }
        Continue(())
    }

    fn post_visit_query(&mut self, query: &mut ast::Query) -> ControlFlow<Infallible> {
        // A recursion is known by the UNION at its top, and does have the types of its first branch.
        let recursive = query.with.iter_mut().filter(|with| with.recursive).flat_map(|with| &mut with.cte_tables);
        for named in recursive {
            let mentions = |table: &ast::ObjectName| {
                let is_own =
                    table.0[0].as_ident().is_some_and(|own| own.value.eq_ignore_ascii_case(&named.alias.name.value));
                if is_own { ControlFlow::Break(()) } else { Continue(()) }
            };
            if ast::visit_relations(&named.query, mentions).is_break()
                && let Some(union) = marked_union(&mut named.query.body)
            {
                named.query.body = union.body.clone();
            }
        }
        if let SetExpr::SetOperation { op: ast::SetOperator::Union, .. } = *query.body {
            let mut wrapper = SetExpr::Select(WRAPPER.clone().into());
            std::mem::swap(&mut marked_union(&mut wrapper).expect("it has the mark").body, &mut query.body);
            *query.body = wrapper;
        }
        Continue(())
    }
}

fn marked_union(body: &mut SetExpr) -> Option<&mut ast::Query> {
    let SetExpr::Select(select) = body else { return None };
    match &mut select.from.first_mut()?.relation {
        TableFactor::Derived { subquery, alias: Some(alias), .. } if alias.name.value == UNION => Some(subquery),
        _ => None,
    }
}

pub fn settled_case(case: Expr, schema: &DFSchema) -> Expr {
    let Expr::Case(mut own) = case else { return case };
    let branches = own.when_then_expr.iter_mut().map(|(_, value)| value).chain(&mut own.else_expr);
    let (texts, others): (Vec<_>, Vec<_>) =
        branches.partition(|value| value.as_literal().is_some_and(|own| own.data_type().is_string()));
    let types = others.iter().map(|value| value.get_type(schema).ok()).collect::<Option<Vec<_>>>();
    let common =
        types.filter(|types| !types.is_empty()).and_then(|types| get_coerce_type_for_case_expression(&types, None));
    let Some(ty) = common.filter(|ty| !ty.is_null()) else { return Expr::Case(own) };
    // A text literal takes the type of the other branches.
    texts.into_iter().for_each(|text| **text = cast(std::mem::take(&mut **text), ty.clone()));
    let case = Expr::Case(own);
    if case.get_type(schema).is_ok_and(|first| first == ty) { case } else { cast(case, ty) }
}

#[derive(Debug)]
pub struct Unions;

impl RelationPlanner for Unions {
    fn plan_relation(
        &self,
        mut relation: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> PlanResult<RelationPlanning> {
        let TableFactor::Derived { alias, .. } = &mut relation else {
            return Ok(RelationPlanning::Original(relation.into()));
        };
        if alias.take_if(|alias| alias.name.value == UNION).is_none() {
            return Ok(RelationPlanning::Original(relation.into()));
        }
        let mut plan = context.plan(relation)?;
        let coerce =
            |plan, rule: &Arc<dyn AnalyzerRule + Send + Sync>| rule.analyze(plan, context.context_provider().options());
        let (coerced, planned) = (analyzer_rules().iter().try_fold(plan.clone(), coerce)?, plan.schema().clone());
        let types = || coerced.schema().fields().iter().map(|field| field.data_type());
        if !types().eq(planned.fields().iter().map(|field| field.data_type())) {
            let columns =
                planned.iter().zip(types()).map(|(own, ty)| cast(Expr::from(own), ty.clone()).alias(own.1.name()));
            plan = LogicalPlanBuilder::from(plan).project(columns)?.build()?;
        }
        Ok(RelationPlanning::Planned(PlannedRelation::new(plan, None).into()))
    }
}
