//! Tests of the real binary, each with a database and a server of its own.

mod examples;
mod export;
mod network;
mod pipes;
mod rights;
mod sandbox;
mod search;
mod served;
mod server;
mod streams;
mod topics;
mod transactions;
mod transcripts;
mod transfers;
