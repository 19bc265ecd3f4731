//! What Weir's own operators in DataFusion's plans have in common.

use crate::memory::limit_batches;
use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::EquivalenceProperties;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType, SchedulingType};
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    ChildrenPropertiesMode, ExecutionPlan, Partitioning, PlanProperties, ReplaceChildrenOptions,
};
use datafusion::prelude::SessionConfig;
use futures::Stream;
use parking_lot::Mutex;
use std::collections::HashMap;
use std::sync::Arc;
use weir_lower::without_added_zero;

/// Of an operator whose streams yield by themselves, and give rows in no known order.
pub fn properties(schema: SchemaRef, partitions: usize) -> Arc<PlanProperties> {
    let (rows, partitioning) = (EquivalenceProperties::new(schema), Partitioning::UnknownPartitioning(partitions));
    let properties = PlanProperties::new(rows, partitioning, EmissionType::Incremental, Boundedness::Bounded);
    properties.with_scheduling_type(SchedulingType::Cooperative).into()
}

pub fn with_input(operator: &Arc<dyn ExecutionPlan>, input: Arc<dyn ExecutionPlan>) -> Result<Arc<dyn ExecutionPlan>> {
    operator.clone().replace_children(vec![input], ReplaceChildrenOptions::new(ChildrenPropertiesMode::Recompute))
}

/// Which column of its input a column is, if the operator only picks rows and columns, or moves rows between threads.
/// A sort key of floats counts as the column that it is made from.
pub fn source_column(operator: &Arc<dyn ExecutionPlan>, column: usize) -> Option<usize> {
    match (operator.downcast_ref::<FilterExec>(), operator.downcast_ref::<ProjectionExec>()) {
        _ if operator.fetch().is_some() => None,
        (Some(filter), _) => Some(filter.projection().as_ref().map_or(column, |kept| kept[column])),
        (_, Some(projection)) => without_added_zero(&projection.expr()[column].expr).downcast_ref().map(Column::index),
        _ => operator.is::<RepartitionExec>().then_some(column),
    }
}

/// The methods of an operator that has no expressions, a field `properties`, and at most one input, in the named field.
/// One that is in a plan while that is optimised also names how it is made for another input.
macro_rules! plain_operator {
    ($name:literal) => {
        plain_operator!($name, [], |own, _| own);
    };
    ($name:literal, $input:ident) => {
        plain_operator!($name, [$input], |own, inputs| Arc::new(Self { $input: inputs[0].clone(), ..Self::clone(&own) }));
    };
    ($name:literal, $input:ident, $over:path) => {
        plain_operator!($name, [$input], |_, inputs| $over(inputs[0].clone()));
    };
    ($name:literal, [$($input:ident)?], $rebuild:expr) => {
        fn name(&self) -> &str {
            $name
        }

        fn properties(&self) -> &Arc<datafusion::physical_plan::PlanProperties> {
            &self.properties
        }

        fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
            vec![$(&self.$input)?]
        }

        fn with_new_children(
            self: Arc<Self>,
            inputs: Vec<Arc<dyn ExecutionPlan>>,
        ) -> datafusion::common::Result<Arc<dyn ExecutionPlan>> {
            let rebuild: fn(Arc<Self>, &[Arc<dyn ExecutionPlan>]) -> Arc<dyn ExecutionPlan> = $rebuild;
            Ok(rebuild(self, &inputs))
        }

        fn apply_expressions(
            &self,
            _: &mut dyn FnMut(
                &Arc<dyn datafusion::physical_expr::PhysicalExpr>,
            ) -> datafusion::common::Result<datafusion::common::tree_node::TreeNodeRecursion>,
        ) -> datafusion::common::Result<datafusion::common::tree_node::TreeNodeRecursion> {
            Ok(datafusion::common::tree_node::TreeNodeRecursion::Continue)
        }
    };
}

/// Makes an operator's `Display` its line in a plan. One that stands for another names the field that holds that one,
/// and one with nothing more to say is shown `by name`.
macro_rules! shown_in_plans {
    ($operator:ty, by name) => {
        shown_in_plans!($operator);

        impl std::fmt::Display for $operator {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str(ExecutionPlan::name(self))
            }
        }
    };
    ($operator:ty, as $replaced:ident) => {
        shown_in_plans!($operator);

        impl std::fmt::Display for $operator {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                self.$replaced.fmt_as(datafusion::physical_plan::DisplayFormatType::Default, f)
            }
        }
    };
    ($operator:ty) => {
        impl std::fmt::Debug for $operator {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                write!(f, "{self}")
            }
        }

        impl datafusion::physical_plan::DisplayAs for $operator {
            fn fmt_as(
                &self,
                _: datafusion::physical_plan::DisplayFormatType,
                f: &mut std::fmt::Formatter<'_>,
            ) -> std::fmt::Result {
                write!(f, "{self}")
            }
        }
    };
}

pub(crate) use {plain_operator, shown_in_plans};

/// Runs one partition of DataFusion's own operator, on the rows that one of Weir's has left.
pub fn continued(
    operator: &Arc<dyn ExecutionPlan>,
    rows: impl Stream<Item = Result<RecordBatch>> + Send + 'static,
    partition: usize,
    context: Arc<TaskContext>,
) -> Result<SendableRecordBatchStream> {
    let rows = Box::pin(RecordBatchStreamAdapter::new(operator.children()[0].schema(), rows));
    with_unread(operator, [(partition, rows as _)].into())?.execute(partition, context)
}

/// The operator, with what is left of its input's partitions in the place of that input.
pub fn with_unread(
    operator: &Arc<dyn ExecutionPlan>,
    partitions: HashMap<usize, SendableRecordBatchStream>,
) -> Result<Arc<dyn ExecutionPlan>> {
    let unread = Unread { partitions: partitions.into(), properties: operator.children()[0].properties().clone() };
    // With its properties kept, a heap goes on sharing its threshold with those of the other partitions.
    let options = ReplaceChildrenOptions::new(ChildrenPropertiesMode::Keep);
    operator.clone().replace_children(vec![Arc::new(unread)], options)
}

/// For an operator that is [`continued`]. It has no functions, which only planning needs.
pub fn context_with(config: SessionConfig, runtime: Arc<RuntimeEnv>) -> Arc<TaskContext> {
    Arc::new(TaskContext::new(None, String::new(), config, [].into(), [].into(), [].into(), [].into(), runtime))
}

/// The same, with batches of at most so many rows.
pub fn context_with_batches(
    mut config: SessionConfig,
    runtime: Arc<RuntimeEnv>,
    batch_rows: usize,
) -> Arc<TaskContext> {
    limit_batches(&mut config.options_mut().execution, batch_rows);
    context_with(config, runtime)
}

/// What is left of an input.
struct Unread {
    partitions: Mutex<HashMap<usize, SendableRecordBatchStream>>,
    properties: Arc<PlanProperties>,
}

shown_in_plans!(Unread, by name);

impl ExecutionPlan for Unread {
    plain_operator!("Unread");

    fn execute(&self, partition: usize, _: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        self.partitions.lock().remove(&partition).ok_or_else(|| internal_datafusion_err!("the rows were read before"))
    }
}
