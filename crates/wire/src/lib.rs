//! YDB's messages, as Weir's types and Arrow batches.
//!
//! Whatever a client sends is checked before it becomes an array: a value outside its type is refused, never wrapped.
//! Rows go out straight from their arrays, with no message built for each value.

mod arrow_in;
mod arrow_out;
mod decode;
mod encode;
pub mod messages;
mod primitive;
mod status;
pub mod topic;
mod types;

pub use arrow_in::{adopt_column, read_arrow};
pub use arrow_out::ArrowCompression;
pub use decode::{decode_columns, decode_rows, decode_tuple, decode_value};
pub use encode::{ResultFormat, ResultSetEncoder, typed_tuple, typed_value};
pub use status::{Failure, Outcome, StatusCode, check, operation, pack, unpack};
pub use types::{columns_to_wire, parameter_type, type_from_wire, type_of, type_to_wire};
pub use ydb_grpc::google_proto_workaround::protobuf;
pub use ydb_grpc::ydb_proto as proto;

use std::time::{Duration, SystemTime};

/// A negative one is zero.
pub fn duration_from_wire(duration: &protobuf::Duration) -> Duration {
    let (seconds, nanos) = (duration.seconds.max(0) as u64, duration.nanos.max(0) as u64);
    Duration::from_secs(seconds).saturating_add(Duration::from_nanos(nanos))
}

pub fn time_to_wire(time: SystemTime) -> protobuf::Timestamp {
    let since = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    protobuf::Timestamp { seconds: since.as_secs() as i64, nanos: since.subsec_nanos() as i32 }
}
