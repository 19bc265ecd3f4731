//! Load generators that speak YDB's protocol, so they measure what an application would see.

mod client;
pub mod kv;
mod report;
pub mod topic;

pub use report::{Latencies, Report};
