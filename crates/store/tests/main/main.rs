//! Tests of the store, through its public interface.

mod catalog;
mod durability;
mod isolation;
mod loads;
mod maintenance;
mod model;
mod scans;
mod support;
