//! View tables: tables with no storage of their own, whose rows lie in a physical table that they share.
//!
//! A physical table is a keyless table whose columns are fields, typed slots that each view maps its own columns to.
//! Its row number has a shelf in its high bits, one for each partition of each view. So a view is a set of key ranges,
//! and the log, the memtable, segments and compaction need know nothing of it.

mod definition;
mod reading;
mod shelves;
mod transaction;
mod writing;

pub use definition::{ViewField, ViewTable};
pub(crate) use reading::PartitionNames;
pub(crate) use shelves::{Shelf, ShelfName, Shelves, view_mark};
pub(crate) use writing::Placing;

use crate::catalog::TableId;
use std::sync::Arc;

pub(crate) type Views = imbl::OrdMap<TableId, Arc<ViewTable>>;
