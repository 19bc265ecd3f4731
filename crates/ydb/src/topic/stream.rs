//! What both streams share: replies that leave in order, each once what it tells of is durable.
//!
//! A stream goes on working while its earlier replies wait for a sync, so that many share one.

use crate::call::Call;
use crate::rpc::Incoming;
use futures::{FutureExt, Stream, StreamExt};
use std::time::Duration;
use tokio::sync::mpsc;
use weir_engine::Pending;
use weir_types::{Error, Result, bail, error};
use weir_wire::Outcome;
use weir_wire::topic::Frame;

const QUEUED_REPLIES: usize = 4;
/// Requests that are waiting are taken together, up to this size.
const GROUP_BYTES: usize = 4 << 20;
const GROUP_FRAMES: usize = 4096;
const INIT_PATIENCE: Duration = Duration::from_secs(60);

type Frames = Box<dyn FnOnce() -> Vec<Frame> + Send>;

pub struct Replies(mpsc::Sender<Outcome<(Option<Pending>, Frames)>>);

pub struct Requests(Incoming<Frame>, Option<Option<Outcome<Frame>>>);

/// Runs `serve` as a task, so that it need not wait for the client to read.
pub fn replies<Work>(
    call: Call,
    requests: Incoming<Frame>,
    serve: impl FnOnce(Call, Requests, Replies) -> Work,
) -> impl Stream<Item = Outcome<Frame>> + Send + 'static
where
    Work: Future<Output = Outcome<()>> + Send + 'static,
{
    let (sender, mut queued) = mpsc::channel(QUEUED_REPLIES);
    let limit = call.gate().limits.sessions;
    let room = call.shared.streams.clone().try_acquire_owned();
    let work = serve(call, Requests(requests, None), Replies(sender.clone()));
    let work = async move {
        let _room = room.map_err(|_| error!(Overloaded, "the server has its limit of {limit} topic streams"))?;
        work.await
    };
    tokio::spawn(async move {
        // Work comes first, so that what a client sent just before it left is still taken up.
        tokio::select! {
            biased;
            outcome = work => if let Err(failure) = outcome { _ = sender.send(Err(failure)).await },
            () = sender.closed() => {}
        }
    });
    let durable = futures::stream::poll_fn(move |context| queued.poll_recv(context)).then(|reply| async {
        let (durability, frames): (Option<Pending>, Frames) = reply?;
        if let Some(durability) = durability {
            durability.durable().await?;
        }
        Ok(futures::stream::iter(frames()).map(Ok))
    });
    futures::TryStreamExt::try_flatten(durable.map(|frames: Outcome<_>| frames))
}

impl Replies {
    pub async fn send(&self, message: &impl prost::Message) -> Result<()> {
        self.send_all(vec![Frame::of(message)]).await
    }

    pub async fn send_all(&self, frames: Vec<Frame>) -> Result<()> {
        self.send_after(None, || frames).await
    }

    pub async fn send_after(
        &self,
        durability: Option<Pending>,
        frames: impl FnOnce() -> Vec<Frame> + Send + 'static,
    ) -> Result<()> {
        self.0.send(Ok((durability, Box::new(frames)))).await.map_err(|_| Error::cancelled())
    }
}

impl Requests {
    pub async fn first(&mut self, call: &Call) -> Outcome<Frame> {
        let first = tokio::time::timeout(INIT_PATIENCE, self.next(call)).await.unwrap_or(Ok(None))?;
        Ok(first.ok_or_else(|| error!(BadRequest, "the stream sent no init_request"))?)
    }

    /// All that are waiting, and at least one. `None` once the client has closed its side.
    pub async fn group(&mut self, call: &Call) -> Outcome<Option<Vec<Frame>>> {
        let Some(first) = self.next(call).await? else { return Ok(None) };
        let (mut bytes, mut frames) = (first.0.len(), vec![first]);
        while bytes < GROUP_BYTES && frames.len() < GROUP_FRAMES {
            match self.0.next().now_or_never() {
                Some(Some(Ok(frame))) => {
                    bytes += frame.0.len();
                    frames.push(frame);
                }
                ending => {
                    self.1 = ending;
                    break;
                }
            }
        }
        Ok(Some(frames))
    }

    async fn next(&mut self, call: &Call) -> Outcome<Option<Frame>> {
        let next = match self.1.take() {
            Some(ending) => Some(ending),
            None => call.gate().draining.run_until_cancelled(self.0.next()).await,
        };
        next.ok_or_else(|| error!(Unavailable, "the server is stopping"))?.transpose()
    }
}

/// The status makes an SDK connect again, with the token that it has now.
pub fn check_token(call: &Call) -> Result<()> {
    if call.caller.has_expired() {
        bail!(Unavailable, "the stream's token has expired, and no newer one was sent");
    }
    Ok(())
}

/// From now on the stream has the rights of this token.
pub fn update_token(call: &mut Call, token: &str) -> Result<()> {
    call.gate().admit(Some(token), &call.peer).map(|caller| call.caller = caller)
}
