//! Tables with serializable transactions, on one log and immutable Parquet segments.
//!
//! Start at [`Store::begin`] and [`Transaction`]. Every call is synchronous and may block on the disk.
//!
//! A table is a memtable over a set of segments. Each key is live in at most one segment, because
//! every segment has a bitmap of its superseded rows; a key in the memtable hides that one row.
//! So a scan reads each segment on its own, and merges only when key order is asked for.

mod catalog;
mod cells;
mod columns;
mod commit;
mod compaction;
mod history;
mod key;
mod loader;
mod log;
mod lookup;
mod maintenance;
mod merge;
mod partitions;
mod predicate;
mod reader;
mod row;
mod scan;
mod segment;
mod slices;
mod sort;
mod state;
mod step;
mod store;
mod supersede;
mod transaction;

pub use catalog::{AutoPartitioning, ColumnId, Entry, InitialPartitions, Table, TableColumn, TableId, TableSpec};
pub use commit::Durability;
pub use key::KeyRange;
pub use loader::{Loader, WriteMode};
pub use merge::OrderedScan;
pub use partitions::{PartitionStatistics, TableStatistics};
pub use predicate::{Comparison, Predicate};
pub use reader::Reader;
pub use scan::{Scan, ScanUnit, UnitBatches};
pub use store::{Options, Store};
pub use transaction::{Found, Transaction};
