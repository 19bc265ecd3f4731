//! Segments whose home is elsewhere, and their local copies.
//!
//! A [`Depot`] reads them, and keeps copies within a budget. A [`BucketKeeper`] also writes and deletes them, for the
//! database that they belong to. Every call is synchronous, and none needs or blocks on the caller's runtime.

mod claim;
mod depot;
mod home;
mod keeper;
mod ledger;
mod moving;
mod objects;
mod pieces;
mod place;

pub use depot::{Depot, Origin, default_budget};
pub use home::SegmentHome;
pub use keeper::{BucketKeeper, KeeperOptions};
pub use ledger::{Held, Keep};
pub use objects::{Objects, S3};
pub use place::Place;
pub use weir_buckets::Expect;
pub use weir_files::SegmentName;
