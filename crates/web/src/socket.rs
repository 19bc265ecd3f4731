//! One socket: its login, its queries, and its end.

use crate::login::{self, Visitor};
use crate::messages;
use crate::owner::Doorway;
use crate::query::{Answer, Controls, Line};
use crate::request::{self, Login, NO_ID, Query, Refusal, Request};
use axum::Extension;
use axum::extract::ws::{CloseFrame, Message, WebSocket, WebSocketUpgrade, close_code};
use axum::extract::{self, State};
use axum::http::HeaderMap;
use axum::response::Response;
use futures::stream::{SplitSink, SplitStream};
use futures::{SinkExt, StreamExt};
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::task::JoinSet;
use tokio::time::{Instant, MissedTickBehavior};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use weir_engine::{CacheEvent, CacheWatch, Gate, Peer};
use weir_types::{Error, Result, error};

const MAX_REQUEST_BYTES: usize = 16 << 20;
const MAX_RUNNING: usize = 32;
/// Those that run and those that wait.
const MAX_QUERIES: usize = 4096;
const MAX_QUERY_BYTES: usize = 4 * MAX_REQUEST_BYTES;
/// Sockets that have yet to log in, and the size of what they may ask.
const MAX_STRANGERS: usize = 128;
const MAX_STRANGER_BYTES: usize = 64 << 10;
const OUTBOX_MESSAGES: usize = 8;
const LOGIN_PATIENCE: Duration = Duration::from_secs(10);
const CLOSE_PATIENCE: Duration = Duration::from_secs(2);
/// Keeps proxies from closing a quiet socket, and makes the system notice a peer that has vanished.
const PING_INTERVAL: Duration = Duration::from_secs(30);

pub struct Sockets {
    pub gate: Arc<Gate>,
    /// Those that have yet to log in have room of their own, so they cannot crowd the others out.
    strangers: Arc<Semaphore>,
    guests: Arc<Semaphore>,
    /// Ends them all at once.
    pub closing: CancellationToken,
    /// Counts each socket, which outlives the connection that asked for it, until it has been closed.
    open: TaskTracker,
}

impl Sockets {
    pub fn new(gate: Arc<Gate>, open: TaskTracker) -> Self {
        Self {
            strangers: Semaphore::new(MAX_STRANGERS).into(),
            guests: Semaphore::new(gate.limits.sessions).into(),
            gate,
            closing: CancellationToken::new(),
            open,
        }
    }

    fn seat(&self, is_known: bool) -> Result<OwnedSemaphorePermit> {
        let full = |_| error!(Overloaded, "the server has as many sockets as it may; retry");
        if is_known { &self.guests } else { &self.strangers }.clone().try_acquire_owned().map_err(full)
    }
}

pub async fn upgrade(
    State(sockets): State<Arc<Sockets>>,
    Extension(peer): Extension<Peer>,
    doorway: Option<Extension<Doorway>>,
    extract::Query(mut url): extract::Query<HashMap<String, String>>,
    headers: HeaderMap,
    upgrade: WebSocketUpgrade,
) -> Response {
    let (gate, mut visitor) = (&sockets.gate, Visitor::new(peer, doorway.map(|Extension(doorway)| doorway)));
    let admitted = async {
        gate.enter()?;
        let mut warning = None;
        if url.contains_key("password") {
            return Err(error!(BadRequest, "a password does not belong in a URL; send a LOGIN message"));
        } else if let Some(login) = login::offered(&headers, url.remove("token"))? {
            warning = messages::fallback(&visitor.log_in(gate, login).await?);
        }
        let is_known = visitor.caller(gate).is_ok();
        Ok((sockets.seat(is_known)?, is_known, warning))
    };
    let (seat, is_known, warning) = match admitted.await {
        Ok(admitted) => admitted,
        Err(error) => return crate::refusal(error),
    };
    let (most, open) = (gate.limits.message_bytes.min(MAX_REQUEST_BYTES), sockets.open.token());
    upgrade.max_message_size(most).max_frame_size(most).on_upgrade(move |socket| async move {
        let ((sink, mut stream), (outbox, unsent)) = (socket.split(), mpsc::channel(OUTBOX_MESSAGES));
        let ((watch, datasets), gate) = (CacheWatch::new(), sockets.gate.clone());
        let socket = Socket {
            line: Line { gate, outbox, watch, turns: Semaphore::new(MAX_RUNNING).into() },
            login_due: (!is_known).then(|| Instant::now() + LOGIN_PATIENCE),
            sockets,
            visitor,
            seat,
            queries: JoinSet::new(),
            controls: HashMap::new(),
            query_bytes: 0,
        };
        if let Some(warning) = warning {
            _ = socket.send(warning).await;
        }
        let mut writing = std::pin::pin!(write(sink, unsent));
        tokio::select! {
            () = &mut writing => return,
            () = socket.serve(&mut stream, datasets) => {}
        }
        // Closing with the client's bytes unread would reset the connection, and lose the last messages.
        let ending = futures::future::join(writing, stream.take_while(|own| std::future::ready(own.is_ok())).count());
        _ = tokio::time::timeout(CLOSE_PATIENCE, ending).await;
        drop(open);
    })
}

/// Messages that are ready together leave in one write.
async fn write(mut sink: SplitSink<WebSocket, Message>, mut unsent: mpsc::Receiver<Message>) {
    _ = sink.send_all(&mut futures::stream::poll_fn(|context| unsent.poll_recv(context)).map(Ok)).await;
    _ = sink.close().await;
}

/// Dropping it stops its queries.
struct Socket {
    sockets: Arc<Sockets>,
    line: Line,
    visitor: Visitor,
    seat: OwnedSemaphorePermit,
    /// `None` once it has logged in.
    login_due: Option<Instant>,
    /// Each gives its id, the size of its request, and its last message.
    queries: JoinSet<(Option<String>, usize, Result<Message>)>,
    controls: HashMap<String, Controls>,
    query_bytes: usize,
}

impl Socket {
    async fn serve(mut self, stream: &mut SplitStream<WebSocket>, mut datasets: mpsc::UnboundedReceiver<CacheEvent>) {
        let (gate, login_due) = (self.line.gate.clone(), self.login_due.unwrap_or_else(Instant::now));
        let closing = self.sockets.closing.clone();
        let mut pings = tokio::time::interval_at(Instant::now() + PING_INTERVAL, PING_INTERVAL);
        pings.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (code, error) = loop {
            let outcome = tokio::select! {
                message = stream.next() => match message {
                    Some(Ok(Message::Text(text))) => self.take(text.as_bytes()).await,
                    Some(Ok(Message::Binary(bytes))) => self.take(&bytes).await,
                    Some(Ok(Message::Ping(_) | Message::Pong(_))) => Ok(()),
                    Some(Ok(Message::Close(_))) | None => return,
                    Some(Err(cause)) => break (close_code::PROTOCOL, error!(BadRequest, "cannot read a message: {cause}")),
                },
                Some(ended) = self.queries.join_next() => match ended {
                    Ok((id, bytes, last)) => self.end_query(id, bytes, last).await,
                    Err(panic) => break (close_code::ERROR, error!(Internal, "{panic}")),
                },
                Some(event) = datasets.recv() => self.send(messages::dataset(None, &event)).await,
                _ = pings.tick() => self.send(Message::Ping(Default::default())).await,
                () = tokio::time::sleep_until(login_due), if self.login_due.is_some() => {
                    Err(error!(Unauthenticated, "this server needs a login, and none came; send a LOGIN message"))
                }
                () = closing.cancelled() => break (close_code::AWAY, error!(Unavailable, "the console was closed")),
                () = gate.draining.cancelled(), if self.queries.is_empty() => {
                    break (close_code::AWAY, error!(Unavailable, "the server is stopping"));
                }
            };
            if let Err(error) = outcome {
                break (close_code::POLICY, error);
            }
        };
        self.queries.abort_all();
        let farewell = async {
            if code != close_code::AWAY {
                self.send(messages::error(None, None, &error)).await?;
            }
            let reason = &error.message[..error.message.floor_char_boundary(120)];
            self.send(Message::Close(Some(CloseFrame { code, reason: reason.into() }))).await
        };
        _ = tokio::time::timeout(CLOSE_PATIENCE, farewell).await;
    }

    /// An error closes the socket.
    async fn take(&mut self, text: &[u8]) -> Result<()> {
        if self.login_due.is_some() && text.len() > MAX_STRANGER_BYTES {
            return Err(error!(Unauthenticated, "this server needs a login first; send a LOGIN message"));
        }
        let (id, request) = request::parse(text);
        let controls = id.as_ref().and_then(|id| self.controls.get(id));
        match request {
            Ok(Request::Query(query)) => return self.start_query(id, text.len(), Ok(query)).await,
            Err(Refusal { error, is_query: true }) => return self.start_query(id, 0, Err(error)).await,
            Err(Refusal { error, .. }) => return self.send(messages::error(Some(NO_ID), None, &error)).await,
            Ok(Request::Login(login)) => return self.log_in(login).await,
            Ok(Request::Ping) => return self.send(messages::pong()).await,
            // These may cross a query's last message on the way.
            Ok(Request::Cancel) => controls.into_iter().for_each(|own| own.cancel.cancel()),
            Ok(Request::Ack(count)) => {
                let window = controls.and_then(|own| own.window.as_ref());
                window
                    .filter(|own| own.available_permits() < u16::MAX.into())
                    .into_iter()
                    .for_each(|own| own.add_permits(count));
            }
        }
        Ok(())
    }

    async fn log_in(&mut self, login: Login) -> Result<()> {
        let welcome = self.visitor.log_in(&self.line.gate, login).await?;
        if self.login_due.take().is_some() {
            self.seat = self.sockets.seat(true)?;
        }
        if let Some(warning) = messages::fallback(&welcome) {
            self.send(warning).await?;
        }
        self.send(messages::welcome(&welcome)).await
    }

    async fn start_query(&mut self, id: Option<String>, bytes: usize, query: Result<Box<Query>>) -> Result<()> {
        if let Some(id) = id.as_ref().filter(|id| self.controls.contains_key(*id)) {
            // Under its own id, the error would pass for the running query's.
            let error = error!(BadRequest, "a query with the requestId {id:?} is still running");
            return self.send(messages::error(Some(NO_ID), None, &error)).await;
        }
        let window = query.as_ref().ok().and_then(|query| query.window).map(|count| Semaphore::new(count).into());
        let controls = Controls { cancel: CancellationToken::new(), window };
        let answer = Answer::new(id.clone().unwrap_or(NO_ID.into()), self.line.clone(), controls.clone());
        let is_full = self.queries.len() >= MAX_QUERIES || self.query_bytes + bytes > MAX_QUERY_BYTES;
        let full = || {
            error!(
                Overloaded,
                "a socket may have {MAX_QUERIES} queries, of {} MiB in all; retry",
                MAX_QUERY_BYTES >> 20
            )
        };
        match self.visitor.caller(&self.line.gate).and_then(|caller| Ok((query?, caller))) {
            Ok(query) if !is_full => {
                self.controls.extend(id.clone().map(|id| (id, controls)));
                self.query_bytes += bytes;
                self.queries.spawn(async move { (id, bytes, answer.give(Ok(query)).await) });
                Ok(())
            }
            refused => self.send(answer.give(Err(refused.err().unwrap_or_else(full))).await?).await,
        }
    }

    /// The id is free again before the client hears that the query has ended.
    async fn end_query(&mut self, id: Option<String>, bytes: usize, last: Result<Message>) -> Result<()> {
        id.and_then(|id| self.controls.remove(&id));
        self.query_bytes -= bytes;
        self.send(last?).await
    }

    async fn send(&self, message: Message) -> Result<()> {
        self.line.outbox.send(message).await.map_err(|_| Error::cancelled())
    }
}
