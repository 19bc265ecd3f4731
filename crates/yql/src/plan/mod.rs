//! The typed plan: what a checked script means, with no syntax and no implicit conversion left.

mod expr;
mod lookup;
mod relation;
mod statement;

pub use expr::*;
pub use relation::*;
pub use statement::*;
