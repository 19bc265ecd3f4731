//! The leaf that reads a worker's files of a lake.

use super::Cluster;
use crate::operator::{plain_operator, properties, shown_in_plans};
use crate::query::cut;
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::coop::cooperative;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{ExecutionPlan, PlanProperties};
use futures::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use weir_lake::{LentPart, LentScan, Reading};
use weir_lower::to_datafusion;
use weir_types::{Error, ErrorKind, error};

const DECLINED: &str = "cannot read its share of the files";

#[derive(Clone, Serialize, Deserialize)]
pub struct PackedParts {
    pub scan: LentScan,
    /// One for each partition.
    pub hands: Vec<Vec<LentPart>>,
}

pub struct PartScan {
    pub(super) parts: PackedParts,
    properties: Arc<PlanProperties>,
}

impl PartScan {
    pub fn of(scan: LentScan, hands: Vec<Vec<LentPart>>) -> Self {
        Self::new(PackedParts { scan, hands })
    }

    pub(super) fn new(parts: PackedParts) -> Self {
        Self { properties: properties(parts.scan.schema.clone(), parts.hands.len()), parts }
    }

    /// The fault may be in the worker's disks or credentials, so the primary has to try for itself.
    pub(super) fn has_declined(error: &Error) -> bool {
        error.kind == ErrorKind::Precondition && error.message.contains(DECLINED)
    }
}

shown_in_plans!(PartScan);

impl fmt::Display for PartScan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("PartScan")
    }
}

impl ExecutionPlan for PartScan {
    plain_operator!("PartScan");

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let config = context.session_config();
        let own = config.get_extension::<Cluster>().zip(config.get_extension::<Reading>());
        let (cluster, reading) = own.ok_or_else(|| internal_datafusion_err!("this is no worker"))?;
        let (schema, batch_rows) = (self.schema(), config.batch_size());
        // Ending a visit tells the cache which files are warm.
        let visit = scopeguard::guard(reading.visit(None), |visit| drop(visit.finish()));
        let batches = self.parts.scan.clone().read(Arc::clone(&visit), self.parts.hands[partition].clone());
        let pieces = stream::once(batches).try_flatten().map(move |batch| {
            let _visit = &visit;
            let declined = |cause| to_datafusion(error!(Precondition, "node {} {DECLINED}: {cause}", cluster.name));
            let batch = batch.map_err(declined)?;
            cluster.done.rows.fetch_add(batch.num_rows() as u64, Relaxed);
            Result::<_>::Ok(stream::iter(cut(&batch, &schema, batch_rows)?).map(Ok))
        });
        Ok(Box::pin(cooperative(RecordBatchStreamAdapter::new(self.schema(), pieces.try_flatten().boxed()))))
    }
}
