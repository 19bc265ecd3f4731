//! The YQL compiler: text in, typed statements out.
//!
//! [`compile`] parses and checks a whole script before any of it runs. Every conversion in the result is explicit,
//! so whoever executes it needs no type rules. Schemas come through [`Catalog`]; nothing here reads data.
//! Text that is nested or sized past the [`limits`] is refused, and no text causes a panic.

mod catalog;
mod check;
mod library;
pub mod limits;
mod plan;
mod syntax;

pub use catalog::{Catalog, ROW_NUMBER_COLUMN, TableKind, TableSchema, normalize_path};
pub use check::TypeClass;
pub use library::*;
pub use plan::*;
pub use syntax::{Place, count_file_sources, editing, shell, suggestion};

use weir_types::{Column, Result};

/// The defaults of the pragmas that differ between YDB's services.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub enum Dialect {
    /// `weir sql`: standard IN, RANGE frames, and aliases without AS.
    #[default]
    Query,
    /// `weir yql` and `weir table query execute`.
    Legacy,
    /// As `Legacy`, for a scheme query, which may create again a table that is there with the same columns and key.
    Scheme,
}

pub fn compile(text: &str, catalog: &dyn Catalog, dialect: Dialect) -> Result<Script> {
    compile_after(text, catalog, dialect, 0, &[])
}

/// The rest of a script whose first `ended` transactions have run, and show in `catalog`.
/// The parameters that are `given` need no DECLARE.
pub fn compile_after(
    text: &str,
    catalog: &dyn Catalog,
    dialect: Dialect,
    ended: usize,
    given: &[Column],
) -> Result<Script> {
    let script = syntax::parse(text, dialect)
        .and_then(|statements| check::script(text, &statements, catalog, dialect, ended, given));
    script.map_err(|fault| fault.into_error(text))
}

/// The text of a [`TransferChange::Lambda`](weir_types::topic::TransferChange), checked against the table it writes.
/// `catalog` is asked only to evaluate constants.
pub fn compile_transfer(text: &str, target: &TableSchema, catalog: &dyn Catalog) -> Result<Transformation> {
    check::transformation(text, target, catalog).map_err(|fault| fault.into_error(text))
}

/// The text of a view, reading from where `moved` says that each normalised path now is. All else stays as typed.
pub fn relocate_view(text: &str, moved: &dyn Fn(&str) -> Option<String>) -> Result<String> {
    check::relocate(text, moved).map_err(|fault| fault.into_error(text))
}
