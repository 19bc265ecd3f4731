//! Stopping a join whose condition refuses every pair.
//!
//! Such a join gives no rows and seldom reads any, so it would keep its thread long after its query had ended. Only
//! the condition runs all the while, so that is made to fail.

use crate::Cancel;
use arrow::array::RecordBatch;
use arrow::datatypes::{FieldRef, Schema};
use datafusion::common::Result;
use datafusion::logical_expr::ColumnarValue;
use datafusion::physical_plan::joins::utils::JoinFilter;
use datafusion::physical_plan::joins::{
    HashJoinExec, NestedLoopJoinExec, NestedLoopJoinExecBuilder, SortMergeJoinExec,
};
use datafusion::physical_plan::{ExecutionPlan, PhysicalExpr};
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::{Arc, Weak};
use weir_lower::to_datafusion;
use weir_types::Error;

/// The same join, but that it fails once `wanted` is cancelled or dropped. `None` if the step has no such condition.
pub fn stoppable_join(step: &Arc<dyn ExecutionPlan>, wanted: &Arc<Cancel>) -> Result<Option<Arc<dyn ExecutionPlan>>> {
    let watched = |filter: &JoinFilter| {
        let condition = Condition { inner: filter.expression().clone(), wanted: Arc::downgrade(wanted) };
        Some(JoinFilter::new(Arc::new(condition), filter.column_indices().into(), filter.schema().clone()))
    };
    if let Some(join) = step.downcast_ref::<NestedLoopJoinExec>()
        && let Some(filter) = join.filter()
    {
        Ok(Some(Arc::new(NestedLoopJoinExecBuilder::from(join).with_filter(watched(filter)).build()?)))
    } else if let Some(join) = step.downcast_ref::<HashJoinExec>()
        && let Some(filter) = join.filter()
    {
        join.builder().with_filter(watched(filter)).build_exec().map(Some)
    } else if let Some(join) = step.downcast_ref::<SortMergeJoinExec>()
        && let Some(filter) = join.filter()
    {
        let mut join = join.clone();
        join.filter = watched(filter);
        Ok(Some(Arc::new(join)))
    } else {
        Ok(None)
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
