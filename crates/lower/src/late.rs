//! Lets one plan serve many runs of a script.
//!
//! An expression that may differ from run to run is a hole in the plan. Before each run it is compiled again, with
//! that run's parameters as constants, so that it is folded and narrowed just as it would be in a plan of its own.

use crate::compile::{Bindings, Compiler, Kind, Node};
use crate::known::LastBatches;
use std::sync::Arc;
use weir_types::Result;
use weir_yql::{Expr, Relation};

pub struct Holes {
    pub(crate) holes: Vec<(Expr, Arc<Node>)>,
    pub(crate) subqueries: Vec<Relation>,
    pub(crate) batches: Arc<LastBatches>,
}

impl Holes {
    /// Fills them for a run, once the last has ended. False if these values need another plan.
    pub fn bind(&self, bindings: &Bindings) -> Result<bool> {
        self.batches.clear();
        let mut compiler = Compiler::new(bindings);
        compiler.subqueries.clone_from(&self.subqueries);
        for (expr, hole) in &self.holes {
            let node = compiler.compile(expr)?;
            let fits = node.slots.iter().all(|slot| hole.slots.contains(slot)) && node.is_fragile <= hole.is_fragile;
            match &hole.kind {
                Kind::Late(place) if fits => *place.lock() = Some(node),
                _ => return Ok(false),
            }
        }
        Ok(true)
    }
}
