//! The leaf that reads a worker's files of a lake, and the question whether it can.

use super::spread::as_divisible;
use super::{Cluster, Division, Spreader};
use crate::Cancel;
use crate::lake::LakeScan;
use crate::operator::{plain_operator, properties, shown_in_plans};
use crate::query::Widths;
use crate::query::coded::{self, CodedBatches};
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::{ExecutionPlan, PlanProperties};
use futures::future::join_all;
use futures::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use weir_cluster::{Call, Shares, Talk};
use weir_lake::{LentPart, LentScan, Reading};
use weir_lower::to_datafusion;
use weir_types::Error;

/// A worker opens these files, and says whether they are those that the primary has.
pub struct OpenCall;

impl Call for OpenCall {
    const PATH: &str = "/weir.Cluster/Open";
    type Up = Vec<PackedParts>;
    type Down = ();
}

impl Spreader {
    /// A worker's disks or credentials may differ from the primary's. Once there are rows it is too late to learn that.
    pub(super) async fn division_of(&self, plan: &Arc<dyn ExecutionPlan>, shares: &Arc<Shares>) -> Result<Division> {
        let hoped = Division { shares: shares.clone(), declining: Vec::new() };
        let mut lent = vec![Vec::new(); shares.nodes.len()];
        plan.apply(|step| {
            let scan = as_divisible(step).filter(|_| step.is::<LakeScan>());
            for (leaf, lent) in scan.into_iter().flat_map(|scan| scan.divide(&hoped)).zip(&mut lent) {
                let parts = leaf.downcast_ref::<PartScan>().map(|own| &own.parts);
                lent.extend(parts.filter(|own| own.hands.iter().any(|hand| !hand.is_empty())).cloned());
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
        let ask = async |(at, lent): (usize, Vec<PackedParts>)| {
            let node = &shares.nodes[at];
            let opened =
                async { OpenCall::open(self.primary.links.channel(&node.profile.address)).await?.ask(&lent).await };
            let refusal = tokio::select! { opened = opened => opened.err()?, loss = node.lost() => loss };
            tracing::debug!("the primary reads the files of node {}: {refusal}", node.name());
            Some(at)
        };
        let answers = join_all(lent.into_iter().enumerate().filter(|(_, lent)| !lent.is_empty()).map(ask)).await;
        Ok(Division { declining: answers.into_iter().flatten().collect(), ..hoped })
    }
}

impl Cluster {
    pub(super) async fn try_parts(self: Arc<Self>, mut talk: Talk<(), Vec<PackedParts>>) -> weir_types::Result<()> {
        let reading = self.engine()?.session(Cancel::default(), self.caller.clone()).reading();
        let visit = scopeguard::guard(reading.visit(None), |visit| drop(visit.finish()));
        for PackedParts { scan, hands, .. } in talk.inbox.receive().await? {
            drop(scan.read(Arc::clone(&visit), hands.concat()).await?);
        }
        talk.outbox.send(&()).await
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct PackedParts {
    pub scan: LentScan,
    pub widths: Widths,
    /// One for each partition.
    pub hands: Vec<Vec<LentPart>>,
}

pub struct PartScan {
    pub(super) parts: PackedParts,
    properties: Arc<PlanProperties>,
}

impl PartScan {
    pub fn of(scan: LentScan, widths: Widths, hands: Vec<Vec<LentPart>>) -> Self {
        Self::new(PackedParts { scan, widths, hands })
    }

    pub fn widths(&self) -> Widths {
        self.parts.widths.clone()
    }

    pub(super) fn new(parts: PackedParts) -> Self {
        Self { properties: properties(parts.scan.schema.clone(), parts.hands.len()), parts }
    }
}

shown_in_plans!(PartScan, by name);

impl ExecutionPlan for PartScan {
    plain_operator!("PartScan");

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        Ok(coded::in_pieces(self.coded(partition, &context)?, self.schema(), &context))
    }
}

impl PartScan {
    pub fn coded(&self, partition: usize, context: &TaskContext) -> Result<CodedBatches> {
        let config = context.session_config();
        let own = config.get_extension::<Cluster>().zip(config.get_extension::<Reading>());
        let (cluster, reading) = own.ok_or_else(|| internal_datafusion_err!("this is no worker"))?;
        // Ending a visit tells the cache which files are warm.
        let visit = scopeguard::guard(reading.visit(None), |visit| drop(visit.finish()));
        let batches = self.parts.scan.clone().read(Arc::clone(&visit), self.parts.hands[partition].clone());
        Ok(coded::yielding(stream::once(batches).try_flatten().map(move |batch| {
            let _visit = &visit;
            let batch =
                batch.map_err(|cause: Error| to_datafusion(cause.context(format_args!("node {}", cluster.name))))?;
            cluster.done.rows.fetch_add(batch.rows as u64, Relaxed);
            Ok(batch)
        })))
    }
}
