//! A call's two streams, for the blocking threads of its command. Every wait ends on cancellation.

use crate::codec::{Message, Receiving};
use crate::local::{Handle, TrustedHandle};
use crate::protocol::{Reply, Upload};
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::{Mutex, mpsc};
use weir_engine::{Cancel, ImportObserver};
use weir_formats::{Progress, Rejected};
use weir_types::{Error, Result, bail};

/// Far more than flow control lets a client send before it has seen a question.
const MAX_EARLY_BYTES: usize = 256 << 20;

pub struct Link {
    replies: mpsc::Sender<Reply>,
    uploads: Mutex<Uploads>,
    runtime: tokio::runtime::Handle,
    pub is_local: bool,
    pub cancel: Cancel,
    pub progress: Arc<Progress>,
}

struct Uploads {
    stream: Receiving<Upload>,
    /// Input that was on its way when the client was asked something else. Flow control bounds it.
    early: VecDeque<Upload>,
}

impl Link {
    pub fn new(stream: Receiving<Upload>, replies: mpsc::Sender<Reply>, is_local: bool) -> Self {
        let uploads = Mutex::new(Uploads { stream, early: VecDeque::new() });
        let runtime = tokio::runtime::Handle::current();
        Self { replies, uploads, runtime, is_local, cancel: Cancel::default(), progress: Arc::default() }
    }

    /// A remote client's handle would name the server's own files.
    pub fn trusted(&self, handle: Option<Handle>) -> Option<TrustedHandle> {
        handle.filter(|_| self.is_local).map(TrustedHandle)
    }

    pub async fn client_left(&self) {
        self.replies.closed().await;
    }

    /// Only for a command that takes no other uploads.
    pub async fn interrupted(&self) {
        let _ = self.uploads.lock().await.stream.message().await;
    }

    pub fn send(&self, reply: Reply) -> Result<()> {
        self.runtime.block_on(self.cancel.guard(self.replies.send(reply)))?.map_err(|_| Error::cancelled())
    }

    pub fn send_if_room(&self, reply: Reply) {
        let _ = self.replies.try_send(reply);
    }

    /// The next upload, or `None` if it has not come within `patience`.
    pub fn receive(&self, patience: Duration) -> Result<Option<Upload>> {
        let mut uploads = self.uploads.blocking_lock();
        if let Some(upload) = uploads.early.pop_front() {
            return Ok(Some(upload));
        }
        let timed = async { tokio::time::timeout(patience, self.next(&mut uploads.stream)).await };
        self.runtime.block_on(timed).ok().transpose()
    }

    /// The next upload, however long it takes.
    pub fn wait(&self) -> Result<Upload> {
        self.runtime.block_on(self.next(&mut self.uploads.blocking_lock().stream))
    }

    /// Returns once the client has dealt with every reply so far.
    pub fn confirm(&self) -> Result<()> {
        let (mut uploads, mut early_bytes) = (self.uploads.blocking_lock(), 0);
        self.send(Reply::AboutToCommit)?;
        loop {
            match self.runtime.block_on(self.next(&mut uploads.stream))? {
                Upload::Proceed => return Ok(()),
                _ if early_bytes > MAX_EARLY_BYTES => bail!(BadRequest, "the client does not answer"),
                input => {
                    early_bytes += size_of::<Upload>() + input.as_raw().map_or(0, |bytes| bytes.len());
                    uploads.early.push_back(input);
                }
            }
        }
    }

    async fn next(&self, stream: &mut Receiving<Upload>) -> Result<Upload> {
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
