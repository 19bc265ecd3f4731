//! An admitted call, and the ways to do its work. The work is cancelled when the call is dropped or its time is up.

use crate::Shared;
use futures::Stream;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use weir_engine::{Caller, Cancel, Gate, Peer, Session};
use weir_types::{Cause, Error, Result, error};
use weir_wire::proto::operations::OperationParams;
use weir_wire::{Failure, Outcome, StatusCode, duration_from_wire};

/// How many replies may wait for a slow client.
const QUEUED_REPLIES: usize = 2;
const OFFSET_GAP: u32 = 2011;

#[derive(Clone)]
pub struct Call {
    pub shared: Arc<Shared>,
    pub caller: Caller,
    pub peer: Peer,
    /// With the status that says so.
    time_limit: (Duration, StatusCode),
    /// Such as the end of the YDB session that the call is on, with the words for it.
    end: Option<(CancellationToken, &'static str)>,
}

impl Call {
    pub fn new(shared: Arc<Shared>, caller: Caller, peer: Peer) -> Self {
        let time_limit = (shared.gate.limits.query_time, StatusCode::Timeout);
        Self { shared, caller, peer, time_limit, end: None }
    }

    pub fn gate(&self) -> &Arc<Gate> {
        &self.shared.gate
    }

    /// Shortens the time limit to what the request asks for.
    pub fn within(mut self, params: &Option<OperationParams>) -> Self {
        let Some(params) = params else { return self };
        for (time, status) in
            [(params.operation_timeout, StatusCode::Timeout), (params.cancel_after, StatusCode::Cancelled)]
        {
            let time =
                time.as_ref().map(duration_from_wire).filter(|time| !time.is_zero() && *time < self.time_limit.0);
            self.time_limit = time.map_or(self.time_limit, |time| (time, status));
        }
        self
    }

    pub fn end_with(&mut self, end: CancellationToken, why: &'static str) {
        self.end = Some((end, why));
    }

    /// For work that is known to take microseconds, on this thread.
    pub fn session(&self) -> Session<'_> {
        self.gate().engine.session(Cancel::default(), self.caller.clone())
    }

    /// Does work that may block, on a thread of its own. CANCELLED tells a client that the work stopped short, so it
    /// waits for the outcome. TIMEOUT leaves that open, and does not.
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Session<'_>) -> Result<T> + Send + 'static,
    ) -> Outcome<T> {
        let (time, status) = self.time_limit;
        let (end, why) = self.end.clone().unwrap_or_default();
        let overtime = || format!("the request ran past its time limit of {time:?}");
        let ending = async {
            tokio::select! {
                () = end.cancelled() => error!(Cancelled, "{why}"),
                () = tokio::time::sleep(time), if status == StatusCode::Cancelled => error!(Cancelled, "{}", overtime()),
            }
        };
        tokio::select! {
            biased;
            outcome = self.gate().run_until(self.caller.clone(), ending, work) => outcome.map_err(explained),
            () = tokio::time::sleep(time), if status == StatusCode::Timeout => Err(Failure::new(status, overtime())),
        }
    }

    /// As [`Self::run`], for work that gives a stream of replies. It waits for a client that reads slowly.
    /// The work may return a last reply, which no cancellation can turn into a failure.
    pub fn produce<T: Send + 'static>(
        self,
        work: impl FnOnce(&Session<'_>, &Outbox<T>) -> Result<Option<T>> + Send + 'static,
    ) -> impl Stream<Item = Outcome<T>> {
        let (sender, mut replies) = mpsc::channel(QUEUED_REPLIES);
        // A stream is not polled while its client is stalled, and the time limit must hold then too.
        let task = AbortOnDropHandle::new(tokio::spawn(async move {
            let own = sender.clone();
            let sent =
                self.run(move |session| work(session, &Outbox { sender: own, cancel: session.cancel().clone() }));
            if let Some(last) = sent.await.transpose() {
                // The client may have left.
                let _ = sender.send(last).await;
            }
        }));
        futures::stream::poll_fn(move |context| {
            let _ends_with_the_stream = &task;
            replies.poll_recv(context)
        })
    }
}

/// A failure, with the issue code for a topic's offsets if it is about those.
pub fn explained(error: Error) -> Failure {
    let is_gap = error.cause == Some(Cause::OffsetGap);
    if is_gap { Failure::from(error).with_code(OFFSET_GAP) } else { error.into() }
}

pub struct Outbox<T> {
    sender: mpsc::Sender<Outcome<T>>,
    cancel: Cancel,
}

impl<T> Outbox<T> {
    pub fn send(&self, reply: T) -> Result<()> {
        self.cancel.check()?;
        futures::executor::block_on(self.cancel.guard(self.sender.send(Ok(reply))))?.map_err(|_| Error::cancelled())
    }
}
