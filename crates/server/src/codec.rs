//! The gRPC messages of the command line's call: a tag byte, then raw bytes or JSON.
//!
//! Raw bytes go to the socket as they are, and are handed on in whatever pieces they arrive in, so bulk data is never
//! copied here; tonic's codecs would copy it at each end. Control messages stay readable across versions.

use crate::protocol::{Reply, Upload};
use bytes::{Buf, Bytes, BytesMut};
use http::{HeaderMap, HeaderValue};
use http_body_util::BodyExt;
use hyper::body::{Body, Frame, Incoming};
use serde::{Serialize, de::DeserializeOwned};
use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use tokio::sync::mpsc;
use weir_types::{Error, Result, bail, error};

pub const CONTENT_TYPE: HeaderValue = HeaderValue::from_static("application/grpc");

const JSON: u8 = 0;
const RAW: u8 = 1;
/// gRPC's flag for compression and its length, and then the tag, which that length counts.
const HEAD_BYTES: usize = 6;

/// An enum with one variant that holds raw bytes.
pub trait Message: Serialize + DeserializeOwned + Send + Unpin + 'static {
    /// Whether its stream ends with gRPC's status.
    const IS_REPLY: bool;

    fn from_raw(bytes: Bytes) -> Self;
    fn as_raw(&self) -> Option<&Bytes>;
}

impl Message for Upload {
    const IS_REPLY: bool = false;

    fn from_raw(bytes: Bytes) -> Self {
        Self::Input(bytes)
    }

    fn as_raw(&self) -> Option<&Bytes> {
        if let Self::Input(bytes) = self { Some(bytes) } else { None }
    }
}

impl Message for Reply {
    const IS_REPLY: bool = true;

    fn from_raw(bytes: Bytes) -> Self {
        Self::Output(bytes)
    }

    fn as_raw(&self) -> Option<&Bytes> {
        if let Self::Output(bytes) = self { Some(bytes) } else { None }
    }
}

/// A body of the messages that are put in a channel.
pub struct Sending<M> {
    queued: mpsc::Receiver<M>,
    /// It follows the head that was just given.
    raw: Option<Bytes>,
    has_ended: bool,
}

pub fn sending<M: Message>(queued: mpsc::Receiver<M>) -> tonic::body::Body {
    tonic::body::Body::new(Sending { queued, raw: None, has_ended: false })
}

impl<M: Message> Body for Sending<M> {
    type Data = Bytes;
    type Error = serde_json::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<serde_json::Result<Frame<Bytes>>>> {
        if let Some(raw) = self.raw.take() {
            return Poll::Ready(Some(Ok(Frame::data(raw))));
        }
        let Some(message) = ready!(self.queued.poll_recv(context)) else {
            let status = || HeaderMap::from_iter([(tonic::Status::GRPC_STATUS, HeaderValue::from_static("0"))]);
            let is_due = M::IS_REPLY && !std::mem::replace(&mut self.has_ended, true);
            return Poll::Ready(is_due.then(|| Ok(Frame::trailers(status()))));
        };
        self.raw = message.as_raw().cloned();
        let mut bytes = vec![0, 0, 0, 0, 0, if self.raw.is_some() { RAW } else { JSON }];
        if self.raw.is_none() {
            serde_json::to_writer(&mut bytes, &message)?;
        }
        let length = bytes.len() + self.raw.as_ref().map_or(0, Bytes::len) - (HEAD_BYTES - 1);
        bytes[1..HEAD_BYTES - 1].copy_from_slice(&(length as u32).to_be_bytes());
        Poll::Ready(Some(Ok(Frame::data(bytes.into()))))
    }
}

pub struct Receiving<M> {
    body: Incoming,
    max_json_bytes: usize,
    unread: Bytes,
    /// A head, or JSON, that has come in part.
    gathered: BytesMut,
    /// The tag of the present message, and its bytes that are still to come.
    within: Option<(u8, usize)>,
    message: PhantomData<fn() -> M>,
}

impl<M: Message> Receiving<M> {
    pub fn new(body: Incoming, max_json_bytes: usize) -> Self {
        let (unread, gathered, within, message) = Default::default();
        Self { body, max_json_bytes, unread, gathered, within, message }
    }

    /// `None` at the end. Dropping the future loses nothing.
    pub async fn message(&mut self) -> Result<Option<M>> {
        loop {
            if let Some(message) = self.take()? {
                return Ok(Some(message));
            }
            let Some(frame) = self.body.frame().await else { return Ok(None) };
            self.unread = frame.map_err(|cause| error!(Unavailable, "{cause}"))?.into_data().unwrap_or_default();
        }
    }

    /// Gives `None` once it needs more bytes.
    fn take(&mut self) -> Result<Option<M>> {
        while !self.unread.is_empty() {
            let (tag, wanted) =
                self.within.map_or_else(|| (None, HEAD_BYTES - self.gathered.len()), |(tag, left)| (Some(tag), left));
            let piece = self.unread.split_to(wanted.min(self.unread.len()));
            let left = wanted - piece.len();
            self.within = tag.zip((left > 0).then_some(left));
            if tag == Some(RAW) {
                return Ok(Some(M::from_raw(piece)));
            }
            self.gathered.extend_from_slice(&piece);
            match (tag, left) {
                (None, 0) => self.within = self.read_head()?,
                (_, 0) => return serde_json::from_slice(&std::mem::take(&mut self.gathered)).map_err(malformed),
                _ => {}
            }
        }
        Ok(None)
    }

    fn read_head(&mut self) -> Result<Option<(u8, usize)>> {
        let mut head = self.gathered.split();
        match (head.get_u8(), (head.get_u32() as usize).checked_sub(1), head.get_u8()) {
            (0, Some(length), JSON) if length > self.max_json_bytes => {
                bail!(BadRequest, "the command is too large: the server's limit is {} bytes", self.max_json_bytes)
            }
            (0, Some(length), tag @ (JSON | RAW)) => Ok((length > 0).then_some((tag, length))),
            _ => Err(malformed("it has no known tag")),
        }
    }
}

fn malformed(cause: impl std::fmt::Display) -> Error {
    error!(BadRequest, "a message makes no sense: {cause}")
}
