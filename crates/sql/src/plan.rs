//! A statement and its tables, as an optimised logical plan.

use crate::analysis::analyzer_rules;
use crate::branches::{self, Unions};
use crate::correlated::NamedKeys;
use crate::describe::description;
use crate::guards;
use crate::kernel::Kernel;
use crate::mended::MENDED;
use crate::misplanned::corrected;
use crate::names::{Spellings, Unique};
use crate::operators::DuckDb;
use crate::room::with_short_constants;
use crate::sources::position_of;
use crate::statement::{Statement, Wanted, read_only};
use arrow::datatypes::{DataType, SchemaRef};
use arrow::error::ArrowError;
use datafusion::catalog::{MemTable, TableFunctionArgs, TableProvider};
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, DataFusionError, Result as PlanResult, TableReference, plan_datafusion_err};
use datafusion::config::ConfigOptions;
use datafusion::datasource::{cte_worktable::CteWorkTable, provider_as_source};
use datafusion::execution::{SessionState, SessionStateBuilder, SessionStateDefaults};
use datafusion::logical_expr::planner::{ContextProvider, ExprPlanner, RelationPlanner, TypePlanner};
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{
    AggregateUDF, Expr, HigherOrderUDF, LogicalPlan, LogicalPlanBuilder, ScalarUDF, TableSource, WindowUDF,
};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::physical_optimizer::optimizer::PhysicalOptimizer;
use datafusion::prelude::SessionConfig;
use datafusion::sql::planner::SqlToRel;
use datafusion::sql::sqlparser::ast;
use std::sync::Arc;
use weir_types::{Error, Result, error};

/// What the caller has opened for a source.
#[derive(Clone)]
pub struct Table {
    /// Its columns are those of `schema`, in lower case.
    pub provider: Arc<dyn TableProvider>,
    pub schema: SchemaRef,
}

pub struct Planned {
    pub plan: LogicalPlan,
    /// Of the plan's columns. No two are the same.
    pub names: Vec<String>,
}

/// A session for this SQL, with the resources and the limits of `base`. It has no catalog, and so reaches no file.
/// `aggregates` take the places of those with the same names.
pub fn session_state(base: &SessionState, aggregates: Vec<Arc<AggregateUDF>>) -> SessionState {
    let mut config = SessionConfig::new().with_create_default_catalog_and_schema(false);
    let options = config.options_mut();
    options.execution = base.config_options().execution.clone();
    options.sql_parser.default_null_ordering = "nulls_last".into();
    options.sql_parser.enable_subquery_sort_elimination = false;
    // A plan serves many keys, and such a filter would carry one key's values into the next.
    options.optimizer.enable_dynamic_filter_pushdown = false;
    options.optimizer.enable_join_dynamic_filter_pushdown = false;
    options.optimizer.enable_topk_dynamic_filter_pushdown = false;
    options.optimizer.enable_aggregate_dynamic_filter_pushdown = false;
    let own: Arc<dyn ExprPlanner> = Arc::new(DuckDb);
    let mut functions = SessionStateDefaults::default_scalar_functions();
    // They reach layouts that no type of this SQL has, and that nothing measures.
    functions.retain(|own| !["arrow_cast", "arrow_try_cast"].contains(&own.name()));
    functions.extend(MENDED.values().cloned().chain([Arc::new(Kernel::Key.into())]));
    // It follows columns by their names, and so may move a filter to the wrong side of a join.
    let mut physical_rules = PhysicalOptimizer::new().rules;
    physical_rules.retain(|rule| rule.name() != "FilterPushdown");
    (SessionStateBuilder::new().with_config(config).with_runtime_env(base.runtime_env().clone()))
        .with_expr_planners([own].into_iter().chain(SessionStateDefaults::default_expr_planners()).collect())
        .with_analyzer_rules(analyzer_rules())
        .with_analyzer_rule(Arc::new(NamedKeys))
        .with_physical_optimizer_rules(physical_rules)
        .with_scalar_functions(functions)
        .with_higher_order_functions(SessionStateDefaults::default_higher_order_functions())
        .with_aggregate_functions(
            SessionStateDefaults::default_aggregate_functions().into_iter().chain(aggregates).collect(),
        )
        .with_window_functions(SessionStateDefaults::default_window_functions())
        .with_table_function_list(SessionStateDefaults::default_table_functions())
        .build()
}

impl Statement {
    /// `tables` has one for each source.
    pub fn plan(&self, session: &SessionState, tables: &[Table]) -> Result<Planned> {
        let (mut query, mut spellings) = (self.query.clone(), Spellings::default());
        tables.iter().flat_map(|table| table.schema.fields()).for_each(|field| spellings.add_column(field));
        spellings.fold(&mut query);
        branches::mark(&mut query);
        let planner = Planner { session, tables, relations: [Arc::new(Unions)] };
        let plan =
            SqlToRel::new(&planner).sql_statement_to_plan(ast::Statement::Query(query)).map_err(from_datafusion)?;
        let writes = |step: &LogicalPlan| {
            let writes = matches!(
                step,
                LogicalPlan::Ddl(_) | LogicalPlan::Dml(_) | LogicalPlan::Copy(_) | LogicalPlan::Statement(_)
            );
            Ok(if writes { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
        };
        if plan.apply_with_subqueries(writes).map_err(from_datafusion)? == TreeNodeRecursion::Stop {
            return Err(read_only());
        }
        let mut taken = Unique::default();
        let names: Vec<_> =
            plan.schema().fields().iter().map(|own| taken.name(spellings.spelling(own.name()))).collect();
        let plan = corrected(plan)
            .and_then(|plan| with_short_constants(|| session.optimize(&plan)))
            .and_then(guards::after_optimizing)
            .map_err(from_datafusion)?;
        if self.wanted != Wanted::Columns {
            return Ok(Planned { plan, names });
        }
        let rows = description(&names, plan.schema().fields().iter().map(|field| field.data_type()))?;
        let names = rows.schema().fields().iter().map(|field| field.name().clone()).collect();
        let table = MemTable::try_new(rows.schema(), vec![vec![rows]]).map_err(from_datafusion)?;
        let scan = LogicalPlanBuilder::scan("description", provider_as_source(Arc::new(table)), None);
        Ok(Planned { plan: scan.and_then(LogicalPlanBuilder::build).map_err(from_datafusion)?, names })
    }
}

/// Whatever DataFusion refuses is the statement's fault, unless it says otherwise.
pub fn from_datafusion(error: DataFusionError) -> Error {
    let mut causes = std::iter::successors(Some(&error as &dyn std::error::Error), |cause| (*cause).source());
    if let Some(own) = causes.find_map(|cause| cause.downcast_ref::<Error>()) {
        return own.clone();
    }
    match error.find_root() {
        DataFusionError::ResourcesExhausted(detail) => {
            let detail = detail.lines().last().unwrap_or_default();
            error!(Overloaded, "the query needs more memory than the server allows: {detail}")
        }
        DataFusionError::NotImplemented(what) if what.contains("<subquery>") || what.contains("OuterReference") => {
            error!(Unsupported, "this query is not supported: a subquery in this form or place; write it as a join")
        }
        DataFusionError::NotImplemented(what) => error!(Unsupported, "this query is not supported: {what}"),
        DataFusionError::ExecutionJoin(task) if task.is_cancelled() => Error::cancelled(),
        DataFusionError::IoError(cause) => Error::io("cannot use a spill file", cause.kind().into()),
        DataFusionError::ArrowError(cause, _) if let ArrowError::IoError(_, cause) = &**cause => {
            Error::io("cannot use a spill file", cause.kind().into())
        }
        DataFusionError::Internal(cause) => error!(Query, "this query cannot be planned: {cause}"),
        root => error!(Query, "{}", root.message().trim_end()),
    }
}

struct Planner<'a> {
    session: &'a SessionState,
    tables: &'a [Table],
    relations: [Arc<dyn RelationPlanner>; 1],
}

impl ContextProvider for Planner<'_> {
    fn get_table_source(&self, name: TableReference) -> PlanResult<Arc<dyn TableSource>> {
        let table = position_of(name.table()).and_then(|position| self.tables.get(position));
        Ok(provider_as_source(
            table.ok_or_else(|| plan_datafusion_err!("table {name} does not exist"))?.provider.clone(),
        ))
    }

    fn get_table_function_source(&self, name: &str, args: Vec<Expr>) -> PlanResult<Arc<dyn TableSource>> {
        let function = self.session.table_functions().get(&name.to_lowercase());
        let function = function.ok_or_else(|| plan_datafusion_err!("{name} cannot be used here"))?;
        let simplifier = ExprSimplifier::new(SimplifyContext::default());
        let constant = |arg| {
            let (no_columns, coerced) = (DFSchema::empty(), simplifier.coerce(arg, &DFSchema::empty())?);
            let guarded = coerced.transform_up(|part| Ok(guards::before_folding(part, &no_columns)))?.data;
            with_short_constants(|| simplifier.simplify(guarded))
        };
        let args = args.into_iter().map(constant).collect::<PlanResult<Vec<_>>>()?;
        Ok(provider_as_source(function.create_table_provider_with_args(TableFunctionArgs::new(&args, self.session))?))
    }

    fn create_cte_work_table(&self, name: &str, schema: SchemaRef) -> PlanResult<Arc<dyn TableSource>> {
        Ok(provider_as_source(Arc::new(CteWorkTable::new(name, schema))))
    }

    fn get_expr_planners(&self) -> &[Arc<dyn ExprPlanner>] {
        self.session.expr_planners()
    }

    fn get_relation_planners(&self) -> &[Arc<dyn RelationPlanner>] {
        &self.relations
    }

    fn get_type_planner(&self) -> Option<Arc<dyn TypePlanner>> {
        Some(Arc::new(DuckDb))
    }

    fn get_function_meta(&self, name: &str) -> Option<Arc<ScalarUDF>> {
        self.session.scalar_functions().get(name).cloned()
    }

    fn get_higher_order_meta(&self, name: &str) -> Option<Arc<HigherOrderUDF>> {
        self.session.higher_order_functions().get(name).cloned()
    }

    fn get_aggregate_meta(&self, name: &str) -> Option<Arc<AggregateUDF>> {
        self.session.aggregate_functions().get(name).cloned()
    }

    fn get_window_meta(&self, name: &str) -> Option<Arc<WindowUDF>> {
        self.session.window_functions().get(name).cloned()
    }

    fn get_variable_type(&self, _: &[String]) -> Option<DataType> {
        None
    }

    fn options(&self) -> &ConfigOptions {
        self.session.config_options()
    }

    fn udf_names(&self) -> Vec<String> {
        let own = self.session.scalar_functions().keys().filter(|name| !name.starts_with('#')).cloned();
        own.chain(crate::macros::names().map(Into::into)).collect()
    }

    fn higher_order_function_names(&self) -> Vec<String> {
        self.session.higher_order_functions().keys().cloned().collect()
    }

    fn udaf_names(&self) -> Vec<String> {
        self.session.aggregate_functions().keys().cloned().collect()
    }

    fn udwf_names(&self) -> Vec<String> {
        self.session.window_functions().keys().cloned().collect()
    }
}
