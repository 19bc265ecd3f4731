//! Tests of the store, through its public interface.

mod alter;
mod catalog;
mod durability;
mod indexes;
mod isolation;
mod loads;
mod maintenance;
mod model;
mod scans;
mod support;
