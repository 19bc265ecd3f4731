//! A call's two streams, for the blocking threads of its command. Every wait ends on cancellation.

use crate::protocol::{Reply, Upload};
use parking_lot::Mutex;
use std::collections::VecDeque;
use std::time::Duration;
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tonic::Streaming;
use weir_engine::{Cancel, ImportObserver};
use weir_formats::{Progress, Rejected};
use weir_types::{Error, Result};

pub struct Link {
    replies: mpsc::Sender<Reply>,
    uploads: Mutex<Uploads>,
    runtime: Handle,
    pub cancel: Cancel,
    pub progress: Progress,
}

struct Uploads {
    stream: Streaming<Upload>,
    /// Input that was on its way when the client was asked something else. Flow control bounds it.
    early: VecDeque<Upload>,
}

impl Link {
    pub fn new(stream: Streaming<Upload>, replies: mpsc::Sender<Reply>) -> Self {
        let uploads = Mutex::new(Uploads { stream, early: VecDeque::new() });
        Self { replies, uploads, runtime: Handle::current(), cancel: Cancel::default(), progress: Progress::default() }
    }

    pub async fn client_left(&self) {
        self.replies.closed().await;
    }

    pub fn send(&self, reply: Reply) -> Result<()> {
        self.runtime.block_on(self.cancel.guard(self.replies.send(reply)))?.map_err(|_| Error::cancelled())
    }

    pub fn send_if_room(&self, reply: Reply) {
        let _ = self.replies.try_send(reply);
    }

    /// The next upload, or `None` if it has not come within `patience`.
    pub fn receive(&self, patience: Duration) -> Result<Option<Upload>> {
        let mut uploads = self.uploads.lock();
        if let Some(upload) = uploads.early.pop_front() {
            return Ok(Some(upload));
        }
        let timed = async { tokio::time::timeout(patience, self.next(&mut uploads.stream)).await };
        self.runtime.block_on(timed).ok().transpose()
    }

    /// Returns once the client has dealt with every reply so far.
    pub fn confirm(&self) -> Result<()> {
        let mut uploads = self.uploads.lock();
        self.send(Reply::AboutToCommit)?;
        loop {
            match self.runtime.block_on(self.next(&mut uploads.stream))? {
                Upload::Proceed => return Ok(()),
                input => uploads.early.push_back(input),
            }
        }
    }

    async fn next(&self, stream: &mut Streaming<Upload>) -> Result<Upload> {
        self.cancel.guard(stream.message()).await?.ok().flatten().ok_or_else(Error::cancelled)
    }
}

impl ImportObserver for Link {
    fn progress(&self) -> &Progress {
        &self.progress
    }

    fn rejected(&self, record: &Rejected) -> Result<()> {
        self.send(Reply::Rejected(record.json_line()))
    }

    fn forget_rejected(&self) -> Result<()> {
        self.send(Reply::ForgetRejected)
    }

    fn about_to_commit(&self) -> Result<()> {
        self.confirm()
    }
}
