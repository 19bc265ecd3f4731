//! Compiled trees on their way to another node.
//!
//! A tree is sent as it was compiled, with its constants folded, so every node sees one clock and one draw of each
//! named random value. A node of a tree goes by its address, so what is shared here is shared there.

use crate::compile::{Kind, Node, Slot};
use crate::known::LastBatches;
use arrow::array::ArrayRef;
use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use weir_types::{Error, Result, YqlType, bail, portable};
use weir_yql::{Function, limits};

pub(crate) type NodeId = usize;

/// Each node comes after its parts.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Trees {
    nodes: Vec<(NodeId, PackedNode)>,
    #[serde(skip)]
    added: HashSet<NodeId>,
}

#[derive(Serialize, Deserialize)]
struct PackedNode {
    kind: PackedKind,
    ty: YqlType,
    slots: Vec<Slot>,
    is_fragile: bool,
    is_repeated: bool,
}

#[derive(Serialize, Deserialize)]
enum PackedKind {
    Constant(#[serde(with = "portable::array")] ArrayRef),
    Failure(Error),
    Slot(Slot),
    Let(Slot, NodeId, NodeId),
    Lambda(Vec<Slot>, NodeId),
    Call(Function, Vec<NodeId>),
}

impl Trees {
    pub fn add(&mut self, node: &Arc<Node>) -> Result<NodeId> {
        let id = Arc::as_ptr(node).addr();
        if self.added.insert(id) {
            let (kind, is_repeated) = (limits::with_stack(|| self.kind_of(node))?, node.is_repeated.load(Relaxed));
            let (ty, slots) = (node.ty.clone(), node.slots.clone());
            self.nodes.push((id, PackedNode { kind, ty, slots, is_fragile: node.is_fragile, is_repeated }));
        }
        Ok(id)
    }

    fn kind_of(&mut self, node: &Node) -> Result<PackedKind> {
        Ok(match &node.kind {
            Kind::Constant(value) => PackedKind::Constant(value.clone()),
            Kind::Failure(error) => PackedKind::Failure(error.clone()),
            Kind::Slot(slot) => PackedKind::Slot(*slot),
            Kind::Let { variable, value, body } => PackedKind::Let(*variable, self.add(value)?, self.add(body)?),
            Kind::Lambda { parameters, body } => PackedKind::Lambda(parameters.clone(), self.add(body)?),
            Kind::Call { function, args, .. } => {
                PackedKind::Call(*function, args.iter().map(|arg| self.add(arg)).collect::<Result<_>>()?)
            }
            Kind::Late(_) => bail!(Internal, "a plan for many runs stays on the node that made it"),
        })
    }
}

/// Rebuilds the trees of one plan.
#[derive(Default)]
pub struct Unpacker {
    nodes: Mutex<HashMap<NodeId, Arc<Node>>>,
    pub(crate) batches: Arc<LastBatches>,
}

impl Unpacker {
    pub(crate) fn take(&self, trees: Trees) {
        let mut nodes = self.nodes.lock();
        for (id, PackedNode { kind, ty, slots, is_fragile, is_repeated }) in trees.nodes {
            let part = |id: NodeId| nodes[&id].clone();
            let kind = match kind {
                PackedKind::Constant(value) => Kind::Constant(value),
                PackedKind::Failure(error) => Kind::Failure(error),
                PackedKind::Slot(slot) => Kind::Slot(slot),
                PackedKind::Let(variable, value, body) => Kind::Let { variable, value: part(value), body: part(body) },
                PackedKind::Lambda(parameters, body) => Kind::Lambda { parameters, body: part(body) },
                PackedKind::Call(function, args) => {
                    Kind::Call { function, args: args.into_iter().map(part).collect(), memo: Default::default() }
                }
            };
            let (layout, settled, is_repeated) = (ty.arrow_type(), OnceLock::new(), is_repeated.into());
            let node = Node { kind, ty, layout, slots, is_fragile, settled, is_repeated, is_late: false };
            nodes.entry(id).or_insert(node.into());
        }
    }

    pub(crate) fn node(&self, id: NodeId) -> Arc<Node> {
        self.nodes.lock()[&id].clone()
    }
}
