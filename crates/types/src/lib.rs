//! YQL types, with their Arrow and text forms, and the error that every crate returns.
//!
//! A [`YqlType`] travels beside its Arrow array and is never guessed from it.

pub mod access;
mod arrow_form;
mod error;
pub mod footprint;
pub mod hive;
pub mod lake;
pub mod lists;
mod nans;
mod paths;
pub mod portable;
mod printable;
mod range;
pub mod room;
mod spelling;
pub mod text;
pub mod topic;
pub mod turns;
pub mod view_table;
mod yql_type;

pub use arrow_form::arrow_schema;
pub use error::{Cause, Error, ErrorKind, Position, Result};
pub use nans::plain_nans;
pub use paths::{DATABASE, backquoted, full_path};
pub use printable::{is_unprintable, printable};
pub use spelling::suggestion;
pub use yql_type::{Column, YqlType};
