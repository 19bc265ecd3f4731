//! Tables and topics with serializable transactions, on one log and immutable files.
//!
//! Start at [`Store::begin`] and [`Transaction`]. Every call is synchronous and may block on the disk.
//!
//! A table is a memtable over a set of segments. Each key is live in at most one segment, because
//! every segment has a bitmap of its superseded rows; a key in the memtable hides that one row.
//! So a scan reads each segment on its own, and merges only when key order is asked for.

mod access;
mod accounts;
mod alter;
mod cancel;
mod catalog;
mod cells;
mod changefeed;
mod check;
mod columns;
mod commit;
mod compacted;
mod compaction;
mod defaults;
mod difference;
mod draft;
mod erasure;
mod expiry;
mod files;
mod history;
mod indexes;
mod key;
mod key_filter;
mod loader;
mod log;
mod lookup;
mod maintenance;
mod maps;
mod merge;
mod partitions;
mod paths;
mod played;
mod predicate;
mod probing;
mod projection;
mod reader;
mod row;
mod scan;
mod search;
mod segment;
mod sharing;
mod slices;
mod sort;
mod state;
mod step;
mod store;
mod supersede;
mod syncer;
mod threads;
mod topics;
mod transaction;
mod views;

pub use accounts::{Accounts, Login, Pass, Principal, PublicKey, Role, RoleId};
pub use alter::Alteration;
pub use catalog::{
    AutoPartitioning, ColumnId, Index, InitialPartitions, SEARCH_INDEX, Table, TableColumn, TableId, TableSpec,
};
pub use check::{Damage, Findings};
pub use commit::Durability;
pub use compacted::{compacted, compacted_batch};
pub use expiry::{Ttl, TtlUnit};
pub use key::KeyRange;
pub use loader::{Loader, WriteMode};
pub use merge::OrderedScan;
pub use partitions::{PartitionStatistics, TableStatistics};
pub use paths::{Entry, View};
pub use predicate::{Comparison, Predicate};
pub use reader::Reader;
pub use scan::{Caching, Scan, ScanUnit, SegmentOutline, UnitBatches, WholeSegment};
pub use sort::ByteKeys;
pub use store::{Options, Store};
pub use topics::{
    Append, Attributes, Batch, Changefeed, Consumer, CursorMove, Event, Messages, Position, Producer, Receipt,
    Restored, Staged, Topic, TopicId, TopicReader, TopicScan, TopicStatistics, TopicUnit, Transfer, TransferFailure,
    TransferId, TransferStatus, Written, message_columns,
};
pub use transaction::{Found, Transaction};
pub use views::{ViewField, ViewTable};
pub use weir_search::Needle;
