//! Guards on what DataFusion's optimiser would get wrong, in either dialect.
//!
//! They find its rules by name, and `tests/test_optimiser.py` has a query for each.

mod constants;
mod logical;
mod physical;

pub use constants::Varying;

use datafusion::execution::{SessionState, SessionStateBuilder};
use std::sync::Arc;

type Plan = Arc<dyn datafusion::physical_plan::ExecutionPlan>;

pub fn with_safe_rules(session: SessionState) -> SessionState {
    let logical = session.optimizers().iter().cloned().flat_map(logical::guarded).collect();
    let mut physical: Vec<_> = session.physical_optimizers().iter().cloned().map(physical::guarded).collect();
    physical.insert(0, Arc::new(constants::ForgetConstants));
    let builder = SessionStateBuilder::new_from_existing(session);
    builder.with_optimizer_rules(logical).with_physical_optimizer_rules(physical).build()
}
