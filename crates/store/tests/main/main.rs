//! Tests of the store, through its public interface.

mod accounts;
mod alter;
mod catalog;
mod changefeeds;
mod damage;
mod durability;
mod erasure;
mod indexes;
mod isolation;
mod loads;
mod maintenance;
mod model;
mod retention;
mod scans;
mod search;
mod simulation;
mod support;
mod topic_model;
mod topic_support;
mod topics;
mod transfers;
mod view_model;
mod views;
