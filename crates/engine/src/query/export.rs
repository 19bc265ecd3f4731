//! `ParallelExport`: the plan operator that exports a node's rows, and the statement that runs it.
//!
//! The operator holds only a serialisable spec, and finds its node in the task's context. It gives its row once its
//! files are synced. Whoever runs the plan publishes them after every operator has done so.

use super::relation::{Batches, Run};
use super::{Action, ResultSink};
use crate::Session;
use crate::export::Site;
use arrow::array::{RecordBatch, StringViewArray};
use arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result as PlanResult, internal_datafusion_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties, execute_stream,
};
use datafusion::prelude::SessionConfig;
use futures::{TryStreamExt, stream};
use itertools::Itertools;
use parking_lot::Mutex;
use std::fmt;
use std::sync::Arc;
use tokio::runtime::Handle;
use weir_export::{ExportOptions, ExportSpec, Exported, ParameterValue, Shape};
use weir_formats::Progress;
use weir_lower::{from_datafusion, to_datafusion};
use weir_types::{Error, ErrorKind, Result, arrow_schema, error};
use weir_yql::{Export, ExportParameter, Value};

impl Run<'_> {
    pub(super) fn export(&self, export: &Export, sink: &mut dyn ResultSink) -> Result<()> {
        let spec = Arc::new(spec_of(export)?);
        self.recorder.note_step(|| format!("Export: {spec}"));
        let batches = Mutex::new(Some(self.rows(&export.input)?.into_stream()));
        if self.recorder.mode.only_plans() {
            return Ok(());
        }
        let schema = arrow_schema(&export.input.columns());
        let rows: Arc<dyn PartitionStream> = Arc::new(Started { schema: schema.clone(), batches });
        let input = StreamingTableExec::try_new(schema, vec![rows], None, [], false, None).map_err(from_datafusion)?;
        let plan = ExportExec::new(spec, Arc::new(input), arrow_schema([&export.result]));
        let action: Action = Box::new(|session| run_and_publish(session, Arc::new(plan)));
        sink.action(std::slice::from_ref(&export.result), action)
    }
}

/// Checks a statement's parameters, so that a script can be refused before any of it has run.
pub fn spec_of(export: &Export) -> Result<ExportSpec> {
    let mut options = ExportOptions::default();
    for ExportParameter { name, value, place } in &export.parameters {
        let value = match value {
            Value::Bool(is_on) => Some(ParameterValue::Bool(*is_on)),
            Value::Int(number) => Some(ParameterValue::Integer(*number)),
            Value::Bytes(bytes) => std::str::from_utf8(bytes).ok().map(|text| ParameterValue::Text(text.into())),
            Value::Null | Value::Real(_) => None,
        };
        let value = value.ok_or_else(|| error!(BadRequest, "`{name}` must be text, a whole number, true or false"));
        value
            .and_then(|value| options.set_parameter(name, value))
            .map_err(|error| place.error(error.kind, error.message))?;
    }
    let shape = Shape {
        columns: export.input.columns(),
        written: (0..export.columns.len()).collect(),
        partition_by: export.partition_by.clone(),
        quoted_by_hand: export.quoted_by_hand.iter().positions(|&is_quoted| is_quoted).collect(),
    };
    ExportSpec::new(options, shape).map_err(|error| export.place.error(error.kind, error.message))
}

fn run_and_publish(session: &Session<'_>, plan: Arc<dyn ExecutionPlan>) -> Result<Vec<RecordBatch>> {
    let node = Arc::new(ExportNode { site: Site::of(session), synced: Mutex::default() });
    let context = TaskContext::default().with_session_config(SessionConfig::new().with_extension(node.clone()));
    // The operator watches for cancellation itself, and returns only once it has cleaned up.
    let results = session.engine.runtime.block_on(async { execute_stream(plan, context.into())?.try_collect().await });
    let results = results.map_err(from_datafusion)?;
    node.synced.lock().drain(..).try_for_each(|exported| exported.publish().map(drop))?;
    Ok(results)
}

/// What a node lends to the operators that run on it, and what they leave for it to publish.
struct ExportNode {
    site: Site,
    synced: Mutex<Vec<Exported>>,
}

/// Takes every partition of its input, and gives one row. An input of one partition keeps its order.
#[derive(Debug, Clone)]
struct ExportExec {
    spec: Arc<ExportSpec>,
    input: Arc<dyn ExecutionPlan>,
    properties: Arc<PlanProperties>,
}

impl ExportExec {
    fn new(spec: Arc<ExportSpec>, input: Arc<dyn ExecutionPlan>, result: SchemaRef) -> Self {
        let (result, one) = (EquivalenceProperties::new(result), Partitioning::UnknownPartitioning(1));
        Self {
            spec,
            input,
            properties: PlanProperties::new(result, one, EmissionType::Final, Boundedness::Bounded).into(),
        }
    }
}

impl DisplayAs for ExportExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Export: {}", self.spec)
    }
}

impl ExecutionPlan for ExportExec {
    fn name(&self) -> &str {
        "Export"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn with_new_children(
        self: Arc<Self>,
        mut inputs: Vec<Arc<dyn ExecutionPlan>>,
    ) -> PlanResult<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self { input: inputs.swap_remove(0), ..Self::clone(&self) }))
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> PlanResult<TreeNodeRecursion>,
    ) -> PlanResult<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn execute(&self, _: usize, context: Arc<TaskContext>) -> PlanResult<SendableRecordBatchStream> {
        let node = context.session_config().get_extension::<ExportNode>();
        let node = node.ok_or_else(|| internal_datafusion_err!("this node runs no exports"))?;
        let (mut input, runtime) = (execute_stream(self.input.clone(), context)?, Handle::current());
        let (spec, schema) = (self.spec.clone(), self.schema());
        let export = move || {
            let Site { name, host_name, cancel, .. } = &node.site;
            let mut next = || runtime.block_on(cancel.guard(input.try_next()))?.map_err(from_datafusion);
            let batches = std::iter::from_fn(|| next().transpose());
            let exported = node.site.export(&spec, batches, None, &Progress::default())?;
            let line = format!("exported [{}] lines on node [{name}({host_name})]", exported.rows);
            node.synced.lock().push(exported);
            Ok(RecordBatch::try_new(schema, vec![Arc::new(StringViewArray::from(vec![line]))])?)
        };
        let result = async {
            let joined = tokio::task::spawn_blocking(export).await;
            joined
                .unwrap_or_else(|panic| Err(Error::new(ErrorKind::Internal, panic.to_string())))
                .map_err(to_datafusion)
        };
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), stream::once(result))))
    }
}

/// A relation that the engine has begun to run in its own way, as the input of a plan. It can be read once.
struct Started {
    schema: SchemaRef,
    batches: Mutex<Option<Batches>>,
}

impl fmt::Debug for Started {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Started")
    }
}

impl PartitionStream for Started {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let batches = self.batches.lock().take().expect("an export's plan runs once");
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), batches.map_err(to_datafusion)))
    }
}
