//! Conversations: typed messages both ways, over one gRPC call or within a process.
//!
//! Every conversation has a last message of its own, so an end of the stream is always a failure. Both ends are one
//! version of Weir, so the messages need no stable form.

use crate::links::{Request, Response};
use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt, TryStreamExt};
use http::uri::PathAndQuery;
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::marker::PhantomData;
use tokio::sync::mpsc;
use tonic::transport::Channel;
use tonic::{Status, Streaming};
use tonic_prost::ProstCodec;
use weir_types::{Error, Result, error};

const MESSAGES_AHEAD: usize = 2;

pub trait Call: Sized + 'static {
    const PATH: &str;
    /// From the node that calls.
    type Up: Serialize + DeserializeOwned;
    type Down: Serialize + DeserializeOwned;

    fn open(channel: Channel) -> impl Future<Output = Result<Talk<Self::Up, Self::Down>>> + Send {
        async move {
            let (sender, sent) = queue();
            let mut grpc = tonic::client::Grpc::new(channel).max_decoding_message_size(usize::MAX);
            grpc.ready().await.map_err(|cause| failure(Status::from_error(cause.into())))?;
            let (path, codec) = (PathAndQuery::from_static(Self::PATH), ProstCodec::default());
            let answer = grpc.streaming(tonic::Request::new(sent), path, codec).await.map_err(failure)?;
            Ok(Talk::new(sender, answer.into_inner().map_err(failure).boxed()))
        }
    }
}

pub struct Talk<Out, In> {
    pub outbox: Outbox<Out>,
    pub inbox: Inbox<In>,
}

pub struct Outbox<T>(mpsc::Sender<Bytes>, PhantomData<fn(T)>);

pub struct Inbox<T>(BoxStream<'static, Result<Bytes>>, PhantomData<fn() -> T>);

impl<Out, In> Talk<Out, In> {
    fn new(sender: mpsc::Sender<Bytes>, received: BoxStream<'static, Result<Bytes>>) -> Self {
        Self { outbox: Outbox(sender, PhantomData), inbox: Inbox(received, PhantomData) }
    }
}

impl<Out: Serialize, In: DeserializeOwned> Talk<Out, In> {
    pub async fn ask(&mut self, message: &Out) -> Result<In> {
        // If the other end has gone, it may have said why.
        let _ = self.outbox.0.send(encode(Ok(message))?).await;
        self.inbox.receive().await
    }

    /// Has a task of the present runtime hold this end. If that fails, the other end receives the error.
    pub fn hand_to<Work>(self, handler: impl FnOnce(Self) -> Work)
    where
        Work: Future<Output = Result<()>> + Send + 'static,
    {
        let (sender, work) = (self.outbox.0.clone(), handler(self));
        tokio::spawn(async move {
            if let Err(error) = work.await
                && let Ok(message) = encode::<()>(Err(&error))
            {
                let _ = sender.send(message).await;
            }
        });
    }
}

impl<T: Serialize> Outbox<T> {
    pub fn send(&self, message: &T) -> impl Future<Output = Result<()>> + Send + use<'_, T> {
        let encoded = encode(Ok(message));
        async move { self.0.send(encoded?).await.map_err(|_| ended()) }
    }

    /// Returns once the other end has gone.
    pub async fn closed(&self) {
        self.0.closed().await;
    }
}

impl<T: DeserializeOwned> Inbox<T> {
    /// Dropping the future loses nothing.
    pub async fn receive(&mut self) -> Result<T> {
        let message = self.0.try_next().await?.ok_or_else(ended)?;
        postcard::from_bytes(&message).map_err(|cause| error!(Internal, "a node's message makes no sense: {cause}"))?
    }
}

/// Both ends of a conversation within one process.
pub fn pair<Up, Down>() -> (Talk<Up, Down>, Talk<Down, Up>) {
    let ((up, sent_up), (down, sent_down)) = (queue(), queue());
    (Talk::new(up, sent_down.map(Ok).boxed()), Talk::new(down, sent_up.map(Ok).boxed()))
}

/// Takes a call, as [`Talk::hand_to`] does.
pub fn answer<C: Call, Work: Future<Output = Result<()>> + Send + 'static>(
    request: Request,
    handler: impl FnOnce(Talk<C::Down, C::Up>) -> Work + Send + 'static,
) -> futures::future::BoxFuture<'static, Response> {
    let mut handler = Some(handler);
    let service = tower::service_fn(move |request: tonic::Request<Streaming<Bytes>>| {
        let (sender, sent) = queue();
        let talk = Talk::new(sender, request.into_inner().map_err(failure).boxed());
        talk.hand_to(handler.take().expect("a call is made once"));
        std::future::ready(Ok(tonic::Response::new(sent.map(Ok::<_, Status>))))
    });
    let mut grpc = tonic::server::Grpc::new(ProstCodec::default()).max_decoding_message_size(usize::MAX);
    async move { grpc.streaming(service, request).await }.boxed()
}

fn queue() -> (mpsc::Sender<Bytes>, BoxStream<'static, Bytes>) {
    let (sender, mut receiver) = mpsc::channel(MESSAGES_AHEAD);
    (sender, stream::poll_fn(move |context| receiver.poll_recv(context)).boxed())
}

fn encode<T: Serialize>(message: Result<&T, &Error>) -> Result<Bytes> {
    postcard::to_stdvec(&message).map(Bytes::from).map_err(|cause| error!(Internal, "cannot send a message: {cause}"))
}

fn ended() -> Error {
    error!(Unavailable, "its connection has closed")
}

/// A refusal in the greeting keeps its kind.
fn failure(status: Status) -> Error {
    let mut causes = std::iter::successors(std::error::Error::source(&status), |cause| (*cause).source());
    causes.find_map(|cause| cause.downcast_ref::<Error>().cloned()).unwrap_or_else(ended)
}
