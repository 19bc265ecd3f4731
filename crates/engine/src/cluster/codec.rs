//! Weir's operators and functions inside the plans that go to workers.

use super::export::Feed;
use super::parts::PackedParts;
use super::units::PackedUnits;
use super::{PartScan, UnitScan};
use crate::query::Varying;
use datafusion::common::{Result, internal_datafusion_err, not_impl_err};
use datafusion::execution::TaskContext;
use datafusion::functions_aggregate::all_default_aggregate_functions;
use datafusion::functions_window::all_default_window_functions;
use datafusion::logical_expr::{AggregateUDF, ScalarUDF};
use datafusion::physical_expr::window::{PlainAggregateWindowExpr, SlidingAggregateWindowExpr, StandardWindowExpr};
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec, WindowUDFExpr};
use datafusion::physical_plan::{ExecutionPlan, WindowExpr};
use datafusion_distributed::DistributedCodec;
use datafusion_proto::bytes::physical_plan_to_bytes_with_proto_converter;
use datafusion_proto::physical_plan::{
    ComposedPhysicalExtensionCodec, DeduplicatingProtoConverter, PhysicalExtensionCodec,
    PhysicalProtoConverterExtension as Converter,
};
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::fmt;
use std::sync::Arc;
use weir_lower::{PackedFunction, Unpacker, own_aggregates, to_datafusion};

type Plan = Arc<dyn ExecutionPlan>;

/// As `datafusion-distributed` would, but that lets its own codec answer for every function, with only a name.
/// The positions of the two codecs are those that it decodes by.
pub fn encode(plan: Plan) -> Result<Vec<u8>> {
    let codecs = ComposedPhysicalExtensionCodec::new(vec![Arc::new(Boundaries), Arc::new(Codec::default())]);
    Ok(physical_plan_to_bytes_with_proto_converter(plan, &codecs, &DeduplicatingProtoConverter::default())?.into())
}

/// Whether a step has window functions that would not arrive as they are, so that its stage has to run on the primary.
pub fn must_stay(step: &Plan) -> bool {
    let windows = (step.downcast_ref::<WindowAggExec>().map(WindowAggExec::window_expr))
        .or_else(|| Some(step.downcast_ref::<BoundedWindowAggExec>()?.window_expr()));
    windows.is_some_and(|calls| !calls.iter().all(can_be_sent))
}

/// DataFusion sends only a window function's name, arguments and frame: no FILTER, IGNORE NULLS or direction.
fn can_be_sent(call: &Arc<dyn WindowExpr>) -> bool {
    const RANKINGS: [&str; 6] = ["row_number", "rank", "dense_rank", "percent_rank", "cume_dist", "ntile"];
    // The filter is private, and is the last field.
    let is_unfiltered = format!("{call:?}").ends_with("filter: None }");
    let call = call.as_any();
    let aggregate = (call.downcast_ref::<PlainAggregateWindowExpr>().map(|own| own.get_aggregate_expr()))
        .or_else(|| Some(call.downcast_ref::<SlidingAggregateWindowExpr>()?.get_aggregate_expr()));
    let standard = call.downcast_ref::<StandardWindowExpr>().map(|own| own.get_standard_func_expr().as_any());
    match (aggregate, standard.and_then(|own| own.downcast_ref::<WindowUDFExpr>())) {
        (Some(call), _) => {
            let is_plain = is_unfiltered && !call.is_reversed() && !call.ignore_nulls();
            is_plain
                && all_default_aggregate_functions().iter().chain(&own_aggregates()).any(|own| **own == *call.fun())
        }
        (_, call) => call.is_some_and(|call| {
            RANKINGS.contains(&call.fun().name()) && all_default_window_functions().contains(call.fun())
        }),
    }
}

#[derive(serde::Serialize, serde::Deserialize)]
enum Operator {
    Units(PackedUnits),
    Parts(PackedParts),
    Feed(u64),
    Varying,
}

/// One serves one task.
#[derive(Default)]
pub struct Codec(Unpacker);

impl fmt::Debug for Codec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Codec")
    }
}

impl PhysicalExtensionCodec for Codec {
    fn try_encode(&self, plan: Plan, out: &mut Vec<u8>, _: &dyn Converter) -> Result<()> {
        let operator = if let Some(scan) = plan.downcast_ref::<UnitScan>() {
            Operator::Units(scan.pack().map_err(to_datafusion)?)
        } else if let Some(scan) = plan.downcast_ref::<PartScan>() {
            Operator::Parts(scan.parts.clone())
        } else if let Some(feed) = plan.downcast_ref::<Feed>() {
            Operator::Feed(feed.export)
        } else if plan.is::<Varying>() {
            Operator::Varying
        } else {
            return not_impl_err!("{} cannot run on a worker", plan.name());
        };
        write(&operator, out)
    }

    fn try_decode(&self, bytes: &[u8], inputs: &[Plan], _: &TaskContext, _: &dyn Converter) -> Result<Plan> {
        Ok(match read(bytes)? {
            Operator::Units(units) => Arc::new(UnitScan::unpack(units, &self.0)),
            Operator::Parts(parts) => Arc::new(PartScan::new(parts)),
            Operator::Feed(export) => Arc::new(Feed::new(export, inputs[0].clone())),
            Operator::Varying => Varying::over(inputs[0].clone()),
        })
    }

    fn try_encode_udf(&self, function: &ScalarUDF, out: &mut Vec<u8>) -> Result<()> {
        let packed = PackedFunction::of(function).ok_or_else(|| internal_datafusion_err!("it goes by its name"))?;
        write(&packed.map_err(to_datafusion)?, out)
    }

    fn try_decode_udf(&self, _: &str, bytes: &[u8]) -> Result<Arc<ScalarUDF>> {
        Ok(read::<PackedFunction>(bytes)?.unpack(&self.0).into())
    }

    fn try_decode_udaf(&self, name: &str, _: &[u8]) -> Result<Arc<AggregateUDF>> {
        own_aggregates().into_iter().find(|own| own.name() == name).ok_or_else(|| internal_datafusion_err!("no {name}"))
    }
}

/// `datafusion-distributed`'s own operators, and the functions that go by name.
#[derive(Debug)]
struct Boundaries;

impl PhysicalExtensionCodec for Boundaries {
    fn try_encode(&self, plan: Plan, out: &mut Vec<u8>, converter: &dyn Converter) -> Result<()> {
        DistributedCodec.try_encode(plan, out, converter)
    }

    fn try_decode(&self, bytes: &[u8], inputs: &[Plan], task: &TaskContext, converter: &dyn Converter) -> Result<Plan> {
        DistributedCodec.try_decode(bytes, inputs, task, converter)
    }

    fn try_encode_udf(&self, function: &ScalarUDF, _: &mut Vec<u8>) -> Result<()> {
        if PackedFunction::is_for(function) { not_impl_err!("it is Weir's own") } else { Ok(()) }
    }

    fn try_encode_udaf(&self, function: &AggregateUDF, _: &mut Vec<u8>) -> Result<()> {
        if own_aggregates().iter().any(|own| **own == *function) { not_impl_err!("it is Weir's own") } else { Ok(()) }
    }
}

fn write(value: &impl Serialize, out: &mut Vec<u8>) -> Result<()> {
    postcard::to_io(value, out).map(drop).map_err(|cause| internal_datafusion_err!("{cause}"))
}

fn read<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    postcard::from_bytes(bytes).map_err(|cause| internal_datafusion_err!("{cause}"))
}
