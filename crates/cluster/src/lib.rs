//! The nodes of a cluster: who they are, how they talk, and which segments each holds.
//!
//! A worker joins the [`Primary`] and then keeps one conversation open, in which it reports and is told its share.
//! All that the primary knows of its workers comes from those conversations, so it stores nothing about them.

mod greeting;
mod links;
mod node;
pub mod placement;
mod primary;
mod talk;
pub mod tls;
mod worker;

pub use greeting::{Credentials, FIRST_BYTE};
pub use links::{Address, Links, Request, Response};
pub use node::{Node, Profile, Report, Shares, State, Status, Work};
pub use primary::{Database, Primary};
pub use talk::{Call, Inbox, Outbox, Talk, answer, pair};
pub use tonic::transport::Channel;
pub use worker::Worker;
