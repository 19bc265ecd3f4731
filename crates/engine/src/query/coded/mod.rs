//! Operators that keep strings [coded](weir_files::Coded) from the scan on.
//!
//! Whether a column is coded differs from batch to batch, which DataFusion's streams cannot say. So these operators take
//! their input from each other by [`batches`], and give any other reader plain rows.

mod conditions;
mod formula;
mod step;

pub use formula::{Formula, columns_of};
pub use step::CodedStep;

use super::leading::BestFirst;
use super::wide_rows::cut;
use super::{Share, TableScan};
use crate::cluster::{PartScan, UnitScan};
use crate::lake::LakeScan;
use arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::Result;
use datafusion::common::tree_node::TreeNode;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::expressions::LambdaExpr;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{ExecutionPlan, PhysicalExpr};
use futures::stream::BoxStream;
use futures::{FutureExt, Stream, StreamExt, TryStreamExt, stream};
use std::sync::Arc;
use weir_files::{BLOCK_ROWS, CodedBatch, Form};
use weir_lower::to_datafusion;

pub type CodedBatches = BoxStream<'static, Result<CodedBatch>>;

type Plan = Arc<dyn ExecutionPlan>;

/// One partition of any plan.
pub fn batches(plan: &Plan, partition: usize, context: Arc<TaskContext>, form: Form) -> Result<CodedBatches> {
    // When memory is short, a scan cuts its blocks into plain pieces.
    if form == Form::Coded && context.session_config().batch_size() >= BLOCK_ROWS {
        if let Some(step) = plan.downcast_ref::<CodedStep>() {
            return step.batches(partition, context, form);
        } else if let Some(scan) = plan.downcast_ref::<LakeScan>() {
            return scan.coded(partition, &context);
        } else if let Some(scan) = plan.downcast_ref::<PartScan>() {
            return scan.coded(partition, &context);
        } else if let Some(share) = share_of(plan, partition, &context)? {
            return Ok(share.coded());
        }
    }
    Ok(plan.execute(partition, context)?.map_ok(CodedBatch::from).boxed())
}

/// Of a table, by units.
pub fn is_scan(plan: &Plan) -> bool {
    plan.is::<TableScan>() || plan.is::<UnitScan>() || plan.is::<BestFirst>()
}

/// The units of one partition, if the plan is a scan that gives them in any order.
pub fn share_of(plan: &Plan, partition: usize, context: &TaskContext) -> Result<Option<Share>> {
    if let Some(scan) = plan.downcast_ref::<TableScan>() {
        Ok(Some(scan.share(partition)))
    } else if let Some(scan) = plan.downcast_ref::<UnitScan>() {
        scan.share(partition, context)
    } else {
        plan.downcast_ref::<BestFirst>().map_or(Ok(None), |scan| scan.share(partition, context))
    }
}

pub fn plain_stream(batches: CodedBatches, schema: SchemaRef) -> SendableRecordBatchStream {
    let own = schema.clone();
    let plain = batches.map(move |batch| batch?.plain(own.clone()).map_err(to_datafusion));
    Box::pin(RecordBatchStreamAdapter::new(schema, plain))
}

pub fn gives_codes(plan: &Plan) -> bool {
    is_scan(plan) || plan.is::<LakeScan>() || plan.is::<PartScan>()
}

/// It lets go of its thread now and then, which is when a query can be cancelled.
pub fn yielding<T: Send + 'static>(batches: impl Stream<Item = T> + Send + 'static) -> BoxStream<'static, T> {
    batches.then(|batch| tokio::task::consume_budget().map(|()| batch)).boxed()
}

/// A scan's blocks as plain rows, which are [`cut`] if memory is short.
pub fn in_pieces(blocks: CodedBatches, schema: SchemaRef, context: &TaskContext) -> SendableRecordBatchStream {
    let batch_rows = context.session_config().batch_size();
    let pieces = plain_stream(blocks, schema.clone())
        .map(move |batch| Result::<_>::Ok(stream::iter(cut(batch?, batch_rows)?).map(Ok)));
    Box::pin(RecordBatchStreamAdapter::new(schema, pieces.try_flatten()))
}

/// Whether an operator with one input, and these expressions, can work on coded batches. A dictionary of its own would be
/// taken for codes, and a lambda finds its parameters by their place after all of the input's columns.
pub fn suits<'a>(operator: &Plan, mut exprs: impl Iterator<Item = &'a Arc<dyn PhysicalExpr>>) -> bool {
    let is_dictionary = |layout: &DataType| matches!(layout, DataType::Dictionary(..));
    let has_dictionary = |plan: &Plan| plan.schema().fields().iter().any(|field| is_dictionary(field.data_type()));
    let has_lambda = |expr: &Arc<dyn PhysicalExpr>| expr.exists(|part| Ok(part.is::<LambdaExpr>())).unwrap_or(true);
    !(has_dictionary(operator) || has_dictionary(operator.children()[0]) || exprs.any(has_lambda))
}
