//! What stands at the top of every stage, on every node.
//!
//! `datafusion-distributed` carries an error of Weir's as mere text, takes a task that has panicked for one that has
//! ended, and keeps an ended task's plan until some later query. So a [`Guard`] passes failures on, and only borrows
//! the plan, with its files and its memory, from a [`Lease`] that ends with the query.

use super::Cluster;
use crate::Cancel;
use crate::operator::{plain_operator, shown_in_plans, with_input};
use crate::query::Runnable;
use datafusion::common::{DataFusionError, Result};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{ExecutionPlan, PlanProperties};
use datafusion_distributed::BroadcastExec;
use futures::StreamExt;
use parking_lot::Mutex;
use std::collections::HashMap;
use std::error::Error as StdError;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Weak};
use weir_lower::to_datafusion;
use weir_types::{Error, error};

/// Starts the text of an error on its way, which goes on as JSON.
const ERROR_TAG: &str = "weir-error:";

type Plan = Arc<dyn ExecutionPlan>;

/// The plans of the stages on this node, by the number of their lease.
#[derive(Default)]
pub struct Leases(Mutex<HashMap<u64, Vec<Runnable>>>);

pub struct Lease {
    cluster: Arc<Cluster>,
    pub number: u64,
}

impl Lease {
    pub fn new(cluster: &Arc<Cluster>) -> Self {
        let number = rand::random();
        cluster.leases.0.lock().insert(number, Vec::new());
        Self { cluster: cluster.clone(), number }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let _plans = self.cluster.leases.0.lock().remove(&self.number);
    }
}

impl Leases {
    /// Whatever divides a stage's rows among its readers has to stay at the very top.
    pub fn guarded(&self, lease: u64, stage: Plan) -> Result<Plan> {
        let divides = stage.is::<RepartitionExec>() || stage.is::<BroadcastExec>();
        let input = Runnable::new(if divides { stage.children()[0] } else { &stage }.clone(), &Cancel::default())?;
        let guard = Arc::new(Guard { input: Arc::downgrade(&input.plan), properties: input.plan.properties().clone() });
        // A query can have all its rows, as under a LIMIT, before a stage's plan arrives. That is no failure.
        if let Some(plans) = self.0.lock().get_mut(&lease) {
            plans.push(input);
        }
        if divides { with_input(&stage, guard) } else { Ok(guard) }
    }
}

struct Guard {
    input: Weak<dyn ExecutionPlan>,
    properties: Arc<PlanProperties>,
}

shown_in_plans!(Guard, by name);

impl ExecutionPlan for Guard {
    plain_operator!("Guard");

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let batches = self.input.upgrade().ok_or_else(ended)?.execute(partition, context).map_err(departing)?;
        let panicked = |_| Err(to_datafusion(error!(Internal, "the query failed inside Weir; see the node's log")));
        let input = self.input.clone();
        let batches = AssertUnwindSafe(batches).catch_unwind().map(move |batch| match input.strong_count() {
            0 => Err(ended()),
            _ => batch.unwrap_or_else(panicked).map_err(departing),
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }
}

/// Only a query whose primary has lost this node can still be there to hear it.
fn ended() -> DataFusionError {
    departing(to_datafusion(error!(Unavailable, "a node has given up its part of the query")))
}

pub fn causes(error: &DataFusionError) -> impl Iterator<Item = &(dyn StdError + 'static)> {
    std::iter::successors(Some(error as &dyn StdError), |cause| (*cause).source())
}

pub fn own_error(error: &DataFusionError) -> Option<&Error> {
    causes(error).find_map(|cause| cause.downcast_ref())
}

pub fn departing(error: DataFusionError) -> DataFusionError {
    let text = own_error(&error).and_then(|own| serde_json::to_string(own).ok());
    text.map_or(error, |text| DataFusionError::External(format!("{ERROR_TAG}{text}").into()))
}

/// The reverse of `departing`.
pub fn arrived(error: DataFusionError) -> DataFusionError {
    let own = causes(&error).find_map(|cause| serde_json::from_str(cause.to_string().strip_prefix(ERROR_TAG)?).ok());
    own.map_or(error, to_datafusion)
}
