//! Stopping a join whose condition refuses every pair.
//!
//! Such a join gives no rows and seldom reads any, so it would keep its thread long after its query had ended. Only
//! the condition runs all the while, so that is made to fail.

use super::few_groups::FewGroups;
use crate::Cancel;
use arrow::array::RecordBatch;
use arrow::datatypes::{FieldRef, Schema};
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::ColumnarValue;
use datafusion::physical_plan::joins::utils::JoinFilter;
use datafusion::physical_plan::joins::{
    HashJoinExec, NestedLoopJoinExec, NestedLoopJoinExecBuilder, SortMergeJoinExec,
};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{ExecutionPlan, PhysicalExpr, execute_stream};
use datafusion_distributed::NetworkBoundaryExt;
use futures::StreamExt;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::{Arc, Weak};
use weir_lower::to_datafusion;
use weir_types::Error;

/// A plan for one run, whose joins stop when that is cancelled or its rows are dropped.
///
/// Every plan becomes one on the node that runs it, so this is also where [`FewGroups`] comes in.
pub struct Stoppable {
    pub plan: Arc<dyn ExecutionPlan>,
    wanted: Arc<Cancel>,
}

impl Stoppable {
    pub fn new(plan: Arc<dyn ExecutionPlan>, cancel: &Cancel) -> Result<Self> {
        let wanted = Arc::new(cancel.clone());
        let watched = |filter: &JoinFilter| {
            let condition = Condition { inner: filter.expression().clone(), wanted: Arc::downgrade(&wanted) };
            Some(JoinFilter::new(Arc::new(condition), filter.column_indices().into(), filter.schema().clone()))
        };
        let rebuilt = plan.transform_down(|node| {
            // What is below is another stage, which is made stoppable where it runs.
            if node.is_network_boundary() {
                return Ok(Transformed::new(node, false, TreeNodeRecursion::Jump));
            }
            let rebuilt: Arc<dyn ExecutionPlan> = if let Some(join) = node.downcast_ref::<NestedLoopJoinExec>()
                && let Some(filter) = join.filter()
            {
                Arc::new(NestedLoopJoinExecBuilder::from(join).with_filter(watched(filter)).build()?)
            } else if let Some(join) = node.downcast_ref::<HashJoinExec>()
                && let Some(filter) = join.filter()
            {
                join.builder().with_filter(watched(filter)).build_exec()?
            } else if let Some(join) = node.downcast_ref::<SortMergeJoinExec>()
                && let Some(filter) = join.filter()
            {
                let mut join = join.clone();
                join.filter = watched(filter);
                Arc::new(join)
            } else if let Some(quicker) = FewGroups::in_place_of(&node) {
                quicker
            } else {
                return Ok(Transformed::no(node));
            };
            Ok(Transformed::yes(rebuilt))
        })?;
        Ok(Self { plan: rebuilt.data, wanted })
    }

    pub fn start(self, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let (batches, wanted) = (execute_stream(self.plan, context)?, self.wanted);
        // The stream owns the signal, which so goes with it.
        let (schema, holding) = (batches.schema(), batches.inspect(move |_| _ = Arc::as_ptr(&wanted)));
        Ok(Box::pin(RecordBatchStreamAdapter::new(schema, holding)))
    }
}

/// It shows as the condition that it wraps.
struct Condition {
    inner: Arc<dyn PhysicalExpr>,
    wanted: Weak<Cancel>,
}

impl PhysicalExpr for Condition {
    fn evaluate(&self, batch: &RecordBatch) -> Result<ColumnarValue> {
        self.wanted.upgrade().ok_or_else(Error::cancelled).and_then(|cancel| cancel.check()).map_err(to_datafusion)?;
        self.inner.evaluate(batch)
    }

    fn return_field(&self, schema: &Schema) -> Result<FieldRef> {
        self.inner.return_field(schema)
    }

    fn children(&self) -> Vec<&Arc<dyn PhysicalExpr>> {
        vec![&self.inner]
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Arc<dyn PhysicalExpr>>) -> Result<Arc<dyn PhysicalExpr>> {
        Ok(Arc::new(Self { inner: children[0].clone(), wanted: self.wanted.clone() }))
    }

    fn fmt_sql(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.fmt_sql(formatter)
    }
}

impl fmt::Display for Condition {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.inner, formatter)
    }
}

impl fmt::Debug for Condition {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.inner, formatter)
    }
}

impl PartialEq for Condition {
    fn eq(&self, other: &Self) -> bool {
        self.inner.eq(&other.inner)
    }
}

impl Eq for Condition {}

impl Hash for Condition {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.inner.hash(state);
    }
}
