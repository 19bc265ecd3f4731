//! Everything that a caller can do with a database, behind one [`Session`].
//!
//! A session's calls block, and belong on a thread with [`STACK_BYTES`] of stack. The work itself
//! is spread over the engine's own threads. Nothing here knows how a call arrived.

mod accounts;
mod alter;
mod caller;
mod cancel;
mod catalog;
mod cluster;
mod dump;
mod engine;
mod export;
mod gate;
mod generate;
mod import;
mod lake;
mod memory;
mod operator;
mod overview;
mod properties;
mod query;
mod reach;
mod revocation;
mod running;
mod scheme;
mod system_tables;
mod tables;
pub mod topics;
mod transfers;
mod work_pool;

pub use accounts::{Identity, UserDescription};
pub use arrow::array::RecordBatch;
pub use caller::{Caller, CallerContext, ClientFiles};
pub use cancel::Cancel;
pub use cluster::{Cluster, Membership, NodeRole};
pub use dump::Checked;
use engine::threads;
pub use engine::{Engine, STACK_BYTES, SegmentSettings, Session};
pub use export::{ExportSource, ExportSummary, FileExport};
pub use gate::{Gate, Limits, Peer, Policy, Running};
pub use generate::GenerateOptions;
pub use import::{ImportObserver, ImportOptions, InferOptions};
pub use lake::{KeyReport, SqlAnswer, SqlEvent, SqlRequest};
pub use memory::{MIN_MEMORY_LIMIT_BYTES, default_memory_limit_bytes};
pub use overview::Overview;
pub use query::{Access, Mode, Outline, QueryOptions, Report, ResultSink, Rows, Search, TableAccess, TableRange};
pub use query::{KeyBounds, OpenTransaction, Pending, Prepared, Ran, Text, Within, zero_value};
pub use reach::{Allowances, Reach};
pub use revocation::UsedRights;
pub use running::{DURATION_BOUNDS, Interface, QueryCounts, RunningQuery, Work};
pub use scheme::{
    ColumnDescription, Entry, EntryKind, IndexDescription, PartitionDescription, PathDescription, TableDescription,
    ViewTableDescription,
};
pub use tables::{Object, ObjectKind, TableDefinition, TableMove};
pub use transfers::{TransferDescription, TransferState};
pub use weir_auth::token::Token;
pub use weir_buckets::is_url;
pub use weir_dump::{DumpOptions, DumpSummary, RestoreOptions};
pub use weir_lake::{CacheEvent, CacheState, CacheWatch, Usage};
pub use weir_store::Damage;
pub use weir_store::Principal;
