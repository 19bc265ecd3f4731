//! Runs typed YQL plans: as DataFusion plans, or directly over a batch.
//!
//! An expression is compiled once, to a tree with its constants folded, and one set of kernels evaluates that tree on
//! either path. DataFusion gets its own operators only where they mean what YQL's do, and never coerces a type.
//! Every array that comes out has exactly the layout of `YqlType::arrow_type`.

mod aggregate;
mod compile;
mod direct;
mod evaluate;
mod expr;
mod kernel;
mod known;
mod late;
mod list_memory;
mod mended;
mod narrow;
mod packing;
mod per_set;
mod plan;
mod session;
mod transform;
mod window;

pub use aggregate::own_aggregates;
pub use compile::{Bindings, Test, constant_value, values_array};
pub use direct::{Direct, DirectScan, PackedDirect};
pub use expr::{ConstantTest, PackedFunction, column_tests, may_test_columns, without_added_zero};
pub use late::Holes;
pub use list_memory::start_counting_frames;
pub use packing::Unpacker;
pub use per_set::{Lookup, PerSet};
pub use plan::{Tables, logical_plan, reusable_plan};
pub use session::{from_datafusion, session_state, to_datafusion};
pub use transform::{Transform, Transformed};
