//! The DataFusion session that YQL plans run in, and errors on their way through it.

use arrow::error::ArrowError;
use datafusion::error::DataFusionError;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::optimizer::{
    eliminate_cross_join::EliminateCrossJoin, eliminate_filter::EliminateFilter, eliminate_limit::EliminateLimit,
    eliminate_outer_join::EliminateOuterJoin, extract_equijoin_predicate::ExtractEquijoinPredicate,
    optimize_projections::OptimizeProjections, push_down_filter::PushDownFilter, push_down_limit::PushDownLimit,
};
use datafusion::physical_optimizer::optimizer::PhysicalOptimizer;
use datafusion::prelude::SessionConfig;
use std::error::Error as StdError;
use std::sync::Arc;
use weir_types::{Error, error};

/// A session with only the rules that move work without rewriting expressions: SQL's identities, such as `x = x`,
/// do not hold in YQL, and constants are folded already.
pub fn session_state(runtime: Arc<RuntimeEnv>, partitions: usize) -> SessionState {
    let mut config =
        SessionConfig::new().with_target_partitions(partitions).with_create_default_catalog_and_schema(false);
    let options = config.options_mut();
    options.optimizer.max_passes = 2;
    // Whether a column admits NULL is the YQL type's business, so Arrow's flags need not agree.
    options.execution.skip_physical_aggregate_schema_check = true;
    // Grouping twice pays only if the first pass removes most rows.
    options.execution.skip_partial_aggregation_probe_ratio_threshold = 0.35;
    // Filters have moved as far as they may. This rule would also move one that can fail above its guard.
    let mut physical_rules = PhysicalOptimizer::new().rules;
    physical_rules.retain(|rule| rule.name() != "FilterPushdown");
    SessionStateBuilder::new()
        .with_physical_optimizer_rules(physical_rules)
        .with_config(config)
        .with_runtime_env(runtime)
        .with_analyzer_rules(Vec::new())
        .with_optimizer_rules(vec![
            Arc::new(ExtractEquijoinPredicate::new()),
            Arc::new(EliminateFilter::new()),
            Arc::new(EliminateCrossJoin::new()),
            Arc::new(EliminateLimit::new()),
            Arc::new(EliminateOuterJoin::new()),
            Arc::new(PushDownLimit::new()),
            Arc::new(PushDownFilter::new()),
            Arc::new(OptimizeProjections::new()),
        ])
        .build()
}

/// Wraps an error so that [`from_datafusion`] gives it back unchanged.
pub fn to_datafusion(error: Error) -> DataFusionError {
    DataFusionError::External(Box::new(error))
}

pub fn from_datafusion(error: DataFusionError) -> Error {
    let mut causes = std::iter::successors(Some(&error as &dyn StdError), |cause| (*cause).source());
    if let Some(own) = causes.find_map(|cause| cause.downcast_ref::<Error>()) {
        return own.clone();
    }
    match error.find_root() {
        DataFusionError::ResourcesExhausted(detail) => {
            let detail = detail.lines().last().unwrap_or_default();
            error!(Overloaded, "the query needs more memory than `--memory-limit` allows: {detail}")
        }
        DataFusionError::IoError(cause) => Error::io("cannot use a spill file", cause.kind().into()),
        DataFusionError::ArrowError(cause, _) => match &**cause {
            ArrowError::IoError(_, cause) => Error::io("cannot use a spill file", cause.kind().into()),
            _ => error!(Internal, "{cause}"),
        },
        DataFusionError::NotImplemented(what) => error!(Unsupported, "this query is not supported: {what}"),
        DataFusionError::ExecutionJoin(task) if task.is_cancelled() => Error::cancelled(),
        root => error!(Internal, "{root}"),
    }
}
