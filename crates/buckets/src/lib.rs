//! S3 buckets, AWS settings and the Glue catalog.
//!
//! Start at [`Aws::of`], which reads a caller's settings. Credentials always come from those settings: nothing here
//! asks a metadata address. Requests run on threads of their own, so any executor can await them, and [`wait`] blocks
//! on them. Dropping a future ends its requests.

mod address;
mod aws;
mod credentials;
mod glue;
mod listing;
mod manifest;
mod objects;
mod request;
mod runtime;
mod settings;
mod upload;

pub use address::{Address, SEGMENTS_NAME, is_segment_key, is_url};
pub use aws::{Aws, Bucket};
pub use glue::{GlueColumn, GluePartition, GlueTable};
pub use listing::{BucketName, Listed, Listing};
pub use manifest::{MANIFEST_NAME, Manifest, is_data_name};
pub use objects::{Download, Version, unless_missing};
pub use runtime::{Check, Task, spawn, wait};
pub use upload::{Expect, Upload};
