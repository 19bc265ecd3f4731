//! Counts a large request against the server's memory, from its first bytes until its last reply.

use futures::StreamExt;
use http_body_util::{BodyStream, StreamBody};
use std::sync::{Arc, OnceLock};
use tonic::Status;
use tonic::body::Body;
use weir_engine::{Gate, Running};

/// The limit on running requests bounds these well enough.
const SMALL_BYTES: usize = 64 << 10;
/// What a compressed message is taken to grow by.
const INFLATION: usize = 8;

/// The request counts until the last clone is dropped.
#[derive(Clone, Default)]
pub struct Intake(Arc<OnceLock<Option<Running>>>);

impl Intake {
    /// The body of one message. It fails at once, as `ABORTED`, if there is no room for all of that.
    pub fn watch(&self, body: Body, gate: Arc<Gate>) -> Body {
        let Self(held) = self.clone();
        Body::new(StreamBody::new(BodyStream::new(body).map(move |frame| {
            let first = frame.as_ref().ok().and_then(|frame| frame.data_ref()).filter(|_| held.get().is_none());
            if let Some(first) = first.filter(|first| !first.is_empty()) {
                let bytes = match first.first_chunk::<5>() {
                    Some([0, length @ ..]) => u32::from_be_bytes(*length) as usize,
                    Some([_, length @ ..]) => u32::from_be_bytes(*length) as usize * INFLATION,
                    None => usize::MAX,
                };
                let room = (bytes > SMALL_BYTES).then(|| gate.take_in(bytes)).transpose();
                let _ = held.set(room.map_err(|full| Status::aborted(full.message))?);
            }
            frame
        })))
    }
}
