//! The leaf that reads one node's units of a table, and scans that keep their order across nodes.

use super::{Cluster, Divisible, Division, Spread, Spreader, deal};
use crate::operator::{plain_operator, properties, shown_in_plans};
use crate::query::{Share, Unit, Widths, widths_of};
use arrow::array::{RecordBatch, UInt32Array};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::execution::{SendableRecordBatchStream, SessionState, TaskContext};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{PhysicalExpr, PhysicalSortExpr};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties, PlanProperties};
use futures::TryStreamExt;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use weir_lower::{Direct, PackedDirect, Unpacker, to_datafusion};
use weir_types::portable;

const POSITION: &str = "#unit";

pub struct UnitScan {
    /// With the position of each in the whole scan.
    units: Vec<(u32, Unit)>,
    manner: Manner<Arc<Direct>>,
    properties: Arc<PlanProperties>,
}

#[derive(Clone, Serialize, Deserialize)]
enum Manner<Steps> {
    Partitions(usize),
    /// As one partition, which is read and computed on every core. Positions are a last column.
    InOrder {
        steps: Option<Steps>,
        gives_positions: bool,
    },
}

#[derive(Serialize, Deserialize)]
pub struct PackedUnits {
    units: Vec<(u32, Unit)>,
    manner: Manner<PackedDirect>,
    #[serde(with = "portable::schema")]
    schema: SchemaRef,
}

impl UnitScan {
    fn new(units: Vec<(u32, Unit)>, manner: Manner<Arc<Direct>>, schema: SchemaRef) -> Self {
        let partitions = if let Manner::Partitions(count) = manner { count } else { 1 };
        Self { units, manner, properties: properties(schema, partitions) }
    }

    /// The units of a leaf, in its columns and partitions.
    pub fn like(leaf: &dyn ExecutionPlan, units: impl Iterator<Item = Unit>) -> Self {
        Self::new(
            (0..).zip(units).collect(),
            Manner::Partitions(leaf.output_partitioning().partition_count()),
            leaf.schema(),
        )
    }

    /// The rows that `steps` make of the units, each node's in their order.
    pub fn in_order(units: Vec<Unit>, steps: Arc<Direct>) -> Self {
        let schema = steps.schema().clone();
        Self::new((0..).zip(units).collect(), Manner::InOrder { steps: Some(steps), gives_positions: false }, schema)
    }

    pub fn widths(&self) -> Widths {
        widths_of(self.units.iter().map(|(_, unit)| unit))
    }

    /// `None` if it keeps its order.
    pub fn share(&self, partition: usize, context: &TaskContext) -> Result<Option<Share>> {
        let (Manner::Partitions(partitions), cluster) = (&self.manner, node(context)?) else { return Ok(None) };
        let hands = deal(self.units.iter().map(|(_, unit)| unit), |unit| unit.rows(), *partitions);
        let units = hands[partition].iter().copied().cloned().collect_vec().into_iter().inspect(counter(&cluster));
        Ok(Some(Share { units: Box::new(units), reader: cluster.reader.clone(), is_adaptive: false }))
    }

    pub fn pack(&self) -> weir_types::Result<PackedUnits> {
        let manner = match &self.manner {
            Manner::Partitions(count) => Manner::Partitions(*count),
            Manner::InOrder { steps, gives_positions } => Manner::InOrder {
                steps: steps.as_deref().map(PackedDirect::of).transpose()?,
                gives_positions: *gives_positions,
            },
        };
        Ok(PackedUnits { units: self.units.clone(), manner, schema: self.schema() })
    }

    pub fn unpack(PackedUnits { units, manner, schema }: PackedUnits, unpacker: &Unpacker) -> Self {
        let manner = match manner {
            Manner::Partitions(count) => Manner::Partitions(count),
            Manner::InOrder { steps, gives_positions } => {
                Manner::InOrder { steps: steps.map(|steps| steps.unpack(unpacker).into()), gives_positions }
            }
        };
        Self::new(units, manner, schema)
    }
}

fn node(context: &TaskContext) -> Result<Arc<Cluster>> {
    context.session_config().get_extension().ok_or_else(|| internal_datafusion_err!("this is no node"))
}

/// Adds a unit to the work that the node has done.
fn counter(cluster: &Arc<Cluster>) -> impl Fn(&Unit) + use<> {
    let cluster = cluster.clone();
    move |unit| _ = cluster.done.rows.fetch_add(unit.rows(), Relaxed)
}

impl Spreader {
    /// Takes from the end of a scan the units that are worth sharing out, and gives the plan for their rows, in order.
    /// If only some rows are `wanted`, the primary tries the first units by itself.
    pub fn spread_in_order(
        &self,
        planner: &SessionState,
        units: &mut Vec<Unit>,
        (steps, schema): (Option<Arc<Direct>>, &Schema),
        wanted: Option<usize>,
    ) -> Result<Spread> {
        let bytes_so_far = units.iter().scan(0, |bytes, unit| Some(std::mem::replace(bytes, *bytes + unit.bytes())));
        let kept = bytes_so_far.take_while(|bytes| wanted.is_some() && *bytes < self.min_bytes).count();
        let fields = schema.fields().iter().cloned().chain([Field::new(POSITION, DataType::UInt32, false).into()]);
        let (units, manner) = (units.split_off(kept), Manner::InOrder { steps, gives_positions: true });
        let scan = UnitScan::new((0..).zip(units).collect(), manner, Schema::new(fields.collect_vec()).into());
        let column = |at: usize, name: &str| Arc::new(Column::new(name, at)) as Arc<dyn PhysicalExpr>;
        let order = [PhysicalSortExpr::new_default(column(schema.fields().len(), POSITION))];
        let merged = SortPreservingMergeExec::new(order.into(), Arc::new(scan)).with_fetch(wanted);
        let shown = schema.fields().iter().enumerate().map(|(at, own)| (column(at, own.name()), own.name().clone()));
        Ok(self.of(Arc::new(ProjectionExec::try_new(shown, Arc::new(merged))?), planner))
    }
}

impl Divisible for UnitScan {
    fn shared_bytes(&self, _: &Division) -> u64 {
        self.units.iter().map(|(_, unit)| unit.bytes()).sum()
    }

    fn divide(&self, Division { shares, .. }: &Division) -> Vec<Arc<dyn ExecutionPlan>> {
        let mut held = vec![Vec::new(); shares.nodes.len()];
        for (position, unit) in &self.units {
            held[unit.segment().map_or(0, |name| shares.of_segment(name.id))].push((*position, unit.clone()));
        }
        held.into_iter().map(|units| Arc::new(Self::new(units, self.manner.clone(), self.schema())) as _).collect()
    }
}

shown_in_plans!(UnitScan);

impl fmt::Display for UnitScan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "UnitScan: rows={}", self.units.iter().map(|(_, unit)| unit.rows()).sum::<u64>())
    }
}

impl ExecutionPlan for UnitScan {
    plain_operator!("UnitScan");

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let Manner::InOrder { steps, gives_positions } = self.manner.clone() else {
            let share = self.share(partition, &context)?.expect("it has partitions");
            return Ok(share.plain(self.schema(), &context));
        };
        let (cluster, schema) = (node(&context)?, self.schema());
        let (positions, units): (Vec<_>, _) = self.units.iter().cloned().unzip();
        let convert = move |at: usize, batch| {
            let batch = if let Some(steps) = &steps { steps.evaluate_rows(&batch)? } else { batch };
            if !gives_positions {
                return Ok(batch);
            }
            let position = Arc::new(UInt32Array::from_value(positions[at], batch.num_rows())) as _;
            Ok(RecordBatch::try_new(schema.clone(), batch.columns().iter().cloned().chain([position]).collect())?)
        };
        let batches =
            cluster.threads.read_units(&cluster.reader, units, counter(&cluster), convert).map_err(to_datafusion);
        let batches = batches.try_filter(|batch| std::future::ready(batch.num_rows() > 0));
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }
}
