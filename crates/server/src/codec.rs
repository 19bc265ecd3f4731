//! The body of a gRPC message: a tag byte, then raw bytes or JSON.
//!
//! Data is never re-encoded, and control messages stay readable across versions.

use crate::protocol::{Reply, Upload};
use bytes::{Buf, BufMut, Bytes};
use serde::{Serialize, de::DeserializeOwned};
use std::marker::PhantomData;
use tonic::Status;
use tonic::codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder};

const JSON: u8 = 0;
const RAW: u8 = 1;

/// An enum with one variant that holds raw bytes.
pub trait Message: Serialize + DeserializeOwned + Send + 'static {
    fn from_raw(bytes: Bytes) -> Self;
    fn as_raw(&self) -> Option<&Bytes>;
}

impl Message for Upload {
    fn from_raw(bytes: Bytes) -> Self {
        Self::Input(bytes)
    }

    fn as_raw(&self) -> Option<&Bytes> {
        if let Self::Input(bytes) = self { Some(bytes) } else { None }
    }
}

impl Message for Reply {
    fn from_raw(bytes: Bytes) -> Self {
        Self::Output(bytes)
    }

    fn as_raw(&self) -> Option<&Bytes> {
        if let Self::Output(bytes) = self { Some(bytes) } else { None }
    }
}

pub struct Tagged<Sent, Received>(PhantomData<fn(Sent) -> Received>);

impl<Sent, Received> Default for Tagged<Sent, Received> {
    fn default() -> Self {
        Self(PhantomData)
    }
}

impl<Sent: Message, Received: Message> Codec for Tagged<Sent, Received> {
    type Encode = Sent;
    type Decode = Received;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self::default()
    }

    fn decoder(&mut self) -> Self {
        Self::default()
    }
}

impl<Sent: Message, Received> Encoder for Tagged<Sent, Received> {
    type Item = Sent;
    type Error = Status;

    fn encode(&mut self, message: Sent, body: &mut EncodeBuf<'_>) -> Result<(), Status> {
        if let Some(bytes) = message.as_raw() {
            body.put_u8(RAW);
            body.put_slice(bytes);
            return Ok(());
        }
        body.put_u8(JSON);
        serde_json::to_writer(body.writer(), &message).map_err(|error| Status::internal(error.to_string()))
    }
}

impl<Sent, Received: Message> Decoder for Tagged<Sent, Received> {
    type Item = Received;
    type Error = Status;

    fn decode(&mut self, body: &mut DecodeBuf<'_>) -> Result<Option<Received>, Status> {
        let tag = body.try_get_u8();
        let rest = body.copy_to_bytes(body.remaining());
        match tag {
            Ok(RAW) => Ok(Some(Received::from_raw(rest))),
            Ok(JSON) => serde_json::from_slice(&rest).map_err(|error| Status::invalid_argument(error.to_string())),
            _ => Err(Status::invalid_argument("a message has no known tag")),
        }
    }
}
