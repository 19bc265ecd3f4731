//! From an HTTP/2 request to a handler and back, in each of YDB's envelopes.
//!
//! A handler leaves the status out of its reply: SUCCESS is added here, and a failure takes the reply's place.

use crate::Shared;
use crate::call::Call;
use crate::intake::Intake;
use bytes::{Buf, BufMut, Bytes};
use futures::future::BoxFuture;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, Stream, StreamExt, TryFutureExt, TryStreamExt};
use http_body_util::BodyExt;
use prost::Message;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use tonic::body::Body;
use tonic::codec::{BufferSettings, CompressionEncoding, DecodeBuf, EncodeBuf};
use tonic::server::Grpc;
use tonic::{Code, Status, Streaming};
use weir_engine::Peer;
use weir_types::DATABASE;
use weir_types::{ErrorKind, error};
use weir_wire::messages::OperationResponse;
use weir_wire::proto::coordination::{SessionResponse, session_response};
use weir_wire::protobuf::Any;
use weir_wire::{Failure, Outcome, StatusCode};

/// Field 1 of a message, holding 400000.
const SUCCESS: [u8; 4] = [0x08, 0x80, 0xb5, 0x18];
/// Most messages are small, and a buffer grows to fit one that is not.
const BUFFER_BYTES: usize = 512;
const FRAME_BYTES: usize = 64 << 10;

pub type Reply = BoxFuture<'static, http::Response<Body>>;
/// What the client sends on a stream. It ends when the client closes its side, and fails if the connection does.
pub type Incoming<T> = BoxStream<'static, Outcome<T>>;
/// The `result` of an operation.
pub type Answer = Outcome<Option<Any>>;

pub fn answer(name: &str, result: &impl Message) -> Answer {
    Ok(Some(weir_wire::pack(name, result)))
}

pub struct Request {
    shared: Arc<Shared>,
    http: http::Request<Body>,
}

impl Request {
    pub fn new(shared: Arc<Shared>, http: http::Request<Body>) -> Self {
        Self { shared, http }
    }

    pub fn uri(&self) -> &http::Uri {
        self.http.uri()
    }

    /// A unary call whose reply is an operation.
    pub fn operation<In, Work>(self, handler: impl FnOnce(Call, In) -> Work + Send + 'static) -> Reply
    where
        In: Message + Default + 'static,
        Work: Future<Output = Answer> + Send + 'static,
    {
        self.unary_in(in_operation, handler)
    }

    /// A unary call whose reply has its status and issues at the top.
    pub fn unary<In, Out, Work>(self, handler: impl FnOnce(Call, In) -> Work + Send + 'static) -> Reply
    where
        In: Message + Default + 'static,
        Out: Message + 'static,
        Work: Future<Output = Outcome<Out>> + Send + 'static,
    {
        self.unary_in(at_top, handler)
    }

    /// A unary call, with the encoding of its outcome.
    pub fn unary_in<In, Out: 'static, Work>(
        self,
        envelope: fn(Outcome<Out>) -> Vec<u8>,
        handler: impl FnOnce(Call, In) -> Work + Send + 'static,
    ) -> Reply
    where
        In: Message + Default + 'static,
        Work: Future<Output = Outcome<Out>> + Send + 'static,
    {
        let replies = move |call: Outcome<Call>, request| {
            let reply = async move { handler(call?, decode(request)?).await };
            stream::once(reply.map(envelope)).boxed()
        };
        self.after_one_message(Box::new(replies))
    }

    /// One request and a stream of replies, which a failure ends.
    pub fn server_stream<In, Out, Work, Parts>(self, handler: impl FnOnce(Call, In) -> Work + Send + 'static) -> Reply
    where
        In: Message + Default + 'static,
        Out: Message + 'static,
        Work: Future<Output = Outcome<Parts>> + Send + 'static,
        Parts: Stream<Item = Outcome<Out>> + Send + 'static,
    {
        let replies = move |call: Outcome<Call>, request| {
            until_failure(async move { handler(call?, decode(request)?).await }.try_flatten_stream())
        };
        self.after_one_message(Box::new(replies))
    }

    /// A stream each way. A failure ends it.
    pub fn streaming<In, Out, Parts>(self, handler: impl FnOnce(Call, Incoming<In>) -> Parts + Send + 'static) -> Reply
    where
        In: Message + Default + 'static,
        Out: Message + 'static,
        Parts: Stream<Item = Outcome<Out>> + Send + 'static,
    {
        self.serve(move |call, requests| async move {
            let requests = requests.map_err(|status| refusal(&status)).map(|request| decode(request?)).boxed();
            let replies = call.map(|call| handler(call, requests));
            Ok(until_failure(std::future::ready(replies).try_flatten_stream()))
        })
    }

    /// SDKs retry gRPC's UNIMPLEMENTED for minutes, so a call of YDB's gets a status in the envelope that it expects.
    pub fn unsupported(self) -> Reply {
        let name = self.uri().path().trim_start_matches('/').to_owned();
        if !name.starts_with("Ydb.") {
            return std::future::ready(Status::unimplemented(name).into_http()).boxed();
        }
        let failure = Failure::new(StatusCode::Unsupported, format!("Weir does not support {name}"));
        let (service, method) = name.split_once('/').unwrap_or_default();
        let reply = if name == "Ydb.Coordination.V1.CoordinationService/Session" {
            let failure = session_response::Failure { status: failure.status, issues: failure.issues };
            SessionResponse { response: Some(session_response::Response::Failure(failure)) }.encode_to_vec()
        } else if method.starts_with("Stream")
            || ["Ydb.Query.", "Ydb.Operation."].iter().any(|own| service.starts_with(own))
        {
            failure.encode_to_vec()
        } else {
            in_operation(Err(failure))
        };
        self.serve(|_, _| async { Ok(stream::iter([reply]).boxed()) })
    }

    fn after_one_message(mut self, replies: Box<dyn FnOnce(Outcome<Call>, Bytes) -> Encoded + Send>) -> Reply {
        let intake = Intake::default();
        self.http = self.http.map(|body| intake.watch(body, self.shared.gate.clone()));
        self.serve(|call, mut requests| async move {
            match requests.message().await {
                Ok(Some(request)) => {
                    // A stream that is dropped before its end is reset.
                    requests.message().await?;
                    // The headers wait for the first reply, so that both go in one write.
                    let (first, rest) = replies(call, request).into_future().await;
                    Ok((stream::iter(first).chain(rest))
                        .inspect(move |_| {
                            let _until_the_last_reply = &intake;
                        })
                        .boxed())
                }
                Ok(None) => Err(Status::invalid_argument("the call has no request")),
                Err(status) if is_too_large(&status) || status.code() == Code::Aborted => {
                    Ok(replies(Err(refusal(&status)), Bytes::new()))
                }
                Err(status) => Err(status),
            }
        })
    }

    fn serve<Work>(self, handler: impl FnOnce(Outcome<Call>, Streaming<Bytes>) -> Work + Send + 'static) -> Reply
    where
        Work: Future<Output = Result<Encoded, Status>> + Send + 'static,
    {
        let call = match self.admit() {
            Err(error) if error.kind == ErrorKind::Unauthenticated => {
                return std::future::ready(Status::unauthenticated(error.message).into_http()).boxed();
            }
            call => call.map_err(Failure::from),
        };
        let Self { shared, http } = self;
        let service = Once(Some(Box::new(move |requests| {
            let replies = handler(call, requests);
            async move { Ok(tonic::Response::new(Replies(replies.await?))) }.boxed()
        })));
        let mut grpc = Grpc::new(Raw)
            .accept_compressed(CompressionEncoding::Gzip)
            .accept_compressed(CompressionEncoding::Deflate)
            .max_decoding_message_size(shared.gate.limits.message_bytes);
        async move {
            let response = grpc.streaming(service, http).await;
            if shared.gate.draining.is_cancelled() { response.map(with_closing_hint) } else { response }
        }
        .boxed()
    }

    fn admit(&self) -> weir_types::Result<Call> {
        let header = |name| self.http.headers().get(name).map(|value| String::from_utf8_lossy(value.as_bytes()));
        let peer = self.http.extensions().get::<Peer>().ok_or_else(|| error!(Internal, "a request has no peer"))?;
        let ticket = header("x-ydb-auth-ticket").filter(|ticket| !ticket.is_empty());
        let caller = self.shared.gate.admit(ticket.as_deref(), peer)?;
        header("x-ydb-database").map_or(Ok(()), |database| check_database(&database))?;
        Ok(Call::new(self.shared.clone(), caller, peer.clone()))
    }
}

/// A client may leave the name out.
pub fn check_database(name: &str) -> weir_types::Result<()> {
    let decoded = name.trim_start_matches("%2F").trim_matches('/');
    match decoded.is_empty() || decoded == &DATABASE[1..] {
        true => Ok(()),
        false => Err(error!(Scheme, "database `{name}` does not exist; this server has `{DATABASE}`")),
    }
}

type Encoded = BoxStream<'static, Vec<u8>>;

type Started = BoxFuture<'static, Result<tonic::Response<Replies>, Status>>;

/// A service that is made for one call.
struct Once(Option<Box<dyn FnOnce(Streaming<Bytes>) -> Started + Send>>);

impl tonic::server::StreamingService<Bytes> for Once {
    type Response = Vec<u8>;
    type ResponseStream = Replies;
    type Future = Started;

    fn call(&mut self, request: tonic::Request<Streaming<Bytes>>) -> Started {
        self.0.take().expect("it is called once")(request.into_inner())
    }
}

struct Replies(Encoded);

impl Stream for Replies {
    type Item = Result<Vec<u8>, Status>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.0.poll_next_unpin(context).map(|reply| reply.map(Ok))
    }
}

fn decode<T: Message + Default>(bytes: Bytes) -> Outcome<T> {
    T::decode(bytes).map_err(|cause| Failure::new(StatusCode::BadRequest, cause.to_string()))
}

pub fn in_operation(answer: Answer) -> Vec<u8> {
    OperationResponse { operation: Some(weir_wire::operation(answer)) }.encode_to_vec()
}

fn at_top(outcome: Outcome<impl Message>) -> Vec<u8> {
    outcome.map_or_else(
        |failure| failure.encode_to_vec(),
        |reply| {
            let mut bytes = Vec::with_capacity(SUCCESS.len() + reply.encoded_len());
            bytes.extend(SUCCESS);
            reply.encode(&mut bytes).expect("a vector grows as needed");
            bytes
        },
    )
}

fn until_failure(replies: impl Stream<Item = Outcome<impl Message + 'static>> + Send + 'static) -> Encoded {
    let next = |replies: Option<BoxStream<'static, _>>| async move {
        let mut replies = replies?;
        let reply: Outcome<_> = replies.next().await?;
        let rest = reply.is_ok().then_some(replies);
        Some((at_top(reply), rest))
    };
    stream::unfold(Some(replies.boxed()), next).boxed()
}

fn is_too_large(status: &Status) -> bool {
    matches!(status.code(), Code::OutOfRange | Code::ResourceExhausted)
}

fn refusal(status: &Status) -> Failure {
    let code = match status.code() {
        Code::Aborted => StatusCode::Overloaded,
        _ if is_too_large(status) => StatusCode::BadRequest,
        _ => StatusCode::Cancelled,
    };
    Failure::new(code, status.message())
}

/// Asks a client to retire its Table session.
fn with_closing_hint(body: Body) -> Body {
    Body::new(body.map_frame(|mut frame| {
        if let Some(trailers) = frame.trailers_mut() {
            trailers.insert("x-ydb-server-hints", http::HeaderValue::from_static("session-close"));
        }
        frame
    }))
}

/// Passes messages as bytes, so that tonic's code is built once and a large request is not copied.
struct Raw;

impl tonic::codec::Codec for Raw {
    type Encode = Vec<u8>;
    type Decode = Bytes;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl tonic::codec::Encoder for Raw {
    type Item = Vec<u8>;
    type Error = Status;

    fn encode(&mut self, message: Vec<u8>, body: &mut EncodeBuf<'_>) -> Result<(), Status> {
        body.put_slice(&message);
        Ok(())
    }

    fn buffer_settings(&self) -> BufferSettings {
        BufferSettings::new(BUFFER_BYTES, FRAME_BYTES)
    }
}

impl tonic::codec::Decoder for Raw {
    type Item = Bytes;
    type Error = Status;

    fn decode(&mut self, body: &mut DecodeBuf<'_>) -> Result<Option<Bytes>, Status> {
        Ok(Some(body.copy_to_bytes(body.remaining())))
    }

    fn buffer_settings(&self) -> BufferSettings {
        BufferSettings::new(BUFFER_BYTES, FRAME_BYTES)
    }
}
