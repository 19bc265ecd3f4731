//! Parquet files in directories and buckets, as tables.
//!
//! A [`Visit`] is one run of a statement. [`Dataset::open`] finds the files of a `parquet_scan` and joins their
//! schemas by name, and a [`Scan`] reads some of its parts, through the cache, past what statistics rule out.
//! Pruning only ever leaves out rows that cannot match; whoever scans still filters.
//!
//! Every path and URL goes through the caller's [`Reach`] before it is touched, on a hit in the cache too.

mod conform;
mod dataset;
mod find;
mod footer;
mod glue;
mod hive;
mod lent;
mod open;
mod prune;
mod scan;
mod types;
mod visit;
mod warm;

pub use conform::conform;
pub use dataset::{Dataset, Key, Part};
pub use find::{Object, find_objects, is_pattern, matching_keys};
pub use glue::{glue_keys, glue_name};
pub use lent::{LentFile, LentKeys, LentPart, LentScan};
pub use prune::Filter;
pub use scan::Scan;
pub use types::{Layout, sql_type, yql_type};
pub use visit::{Reach, Reading, Usage, Visit};
pub use warm::{CacheEvent, CacheState, CacheWatch, Change, FileStatus, Lake};
