//! Tests of the real binary, each with a database and a server of its own.

mod examples;
mod export;
mod pipes;
mod sandbox;
mod search;
mod server;
mod streams;
mod topics;
mod transactions;
mod transcripts;
mod transfers;
