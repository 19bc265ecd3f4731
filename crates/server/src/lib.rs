//! The server, and the client that reaches it.
//!
//! The command line is always a client. [`local::Directory`] finds or starts the server of a data
//! directory, [`client::run`] sends it one [`protocol::Command`], and [`serve`] is the other end.

pub mod access_protocol;
mod cli_service;
pub mod client;
mod codec;
mod connections;
pub mod export_protocol;
mod lent_files;
mod lifecycle;
pub mod local;
mod login_service;
pub mod network;
pub mod nodes;
pub mod operations;
pub mod protocol;
mod serve;
pub mod shell_protocol;
mod site;
mod topic_protocol;

pub use serve::{Role, check_unopened, serve};
