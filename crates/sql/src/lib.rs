//! DuckDB-flavoured SQL, read-only, on DataFusion's planner.
//!
//! [`Statement::parse`] finds what a statement reads, and [`Statement::plan`] plans it over tables that the caller
//! has opened for those sources. Parameters, keys and DuckDB's functions are replaced in the syntax tree, never in the
//! text. Names are planned in lower case, and results get their spelling back.

mod analysis;
mod branches;
mod correlated;
mod demand;
mod describe;
mod dialect;
mod exact;
mod filter;
mod guards;
mod hidden;
mod hint;
mod kernel;
mod macros;
mod mended;
mod misplanned;
mod names;
mod operators;
mod parameters;
mod plan;
mod room;
mod shared_columns;
mod sources;
mod statement;
mod windows;

pub use filter::filter_of;
pub use kernel::{CurrentKey, copies_for_each_item, kernels, uuid_as_text, without_added_zero};
pub use names::Unique;
pub use plan::{Planned, Table, from_datafusion, session_state};
pub use sources::Source;
pub use statement::{Statement, Wanted};

use datafusion::sql::sqlparser::ast;
use std::ops::ControlFlow;
use weir_types::{Error, Result};

/// How a visitor of the syntax tree fails.
fn flow(outcome: Result<()>) -> ControlFlow<Error> {
    outcome.map_or_else(ControlFlow::Break, ControlFlow::Continue)
}

fn outcome(flow: ControlFlow<Error>) -> Result<()> {
    flow.break_value().map_or(Ok(()), Err)
}

fn text_of(expr: &ast::Expr) -> Option<&str> {
    match expr {
        ast::Expr::Value(ast::ValueWithSpan { value: ast::Value::SingleQuotedString(text), .. }) => Some(text),
        _ => None,
    }
}

/// A name that is taken exactly as it is.
fn quoted(name: impl Into<String>) -> ast::Ident {
    ast::Ident::with_quote('"', name)
}
