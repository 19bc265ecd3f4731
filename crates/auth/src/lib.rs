//! Showing who is calling: passwords, tokens, service-account keys and TLS, and a client that uses them.
//!
//! Nothing here knows who the users are, or what they may do.

mod connector;
pub mod iam;
pub mod password;
pub mod service_key;
pub mod tls;
pub mod token;

pub use connector::{
    Channel, Connector, Credentials, DATABASE_HEADER, Endpoint, LOGIN_PATH, Stream, TICKET_HEADER, WINDOW_BYTES,
    failure_at,
};

use std::time::SystemTime;

fn seconds_of(time: SystemTime) -> u64 {
    time.duration_since(SystemTime::UNIX_EPOCH).map_or(0, |since| since.as_secs())
}
