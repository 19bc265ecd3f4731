//! The signal that ends a session's work early.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use tokio_util::sync::CancellationToken;
use weir_types::{Error, ErrorKind, Result, error};

/// Clones share the signal. Threads poll the flag, and futures wait on the token.
#[derive(Clone, Default)]
pub struct Cancel(Arc<Signal>);

#[derive(Default)]
struct Signal {
    cause: OnceLock<Error>,
    flag: AtomicBool,
    token: CancellationToken,
}

impl Cancel {
    /// The first cause stands.
    pub fn cancel(&self, cause: Error) {
        self.0.cause.get_or_init(|| cause);
        self.0.flag.store(true, Ordering::Relaxed);
        self.0.token.cancel();
    }

    pub fn check(&self) -> Result<()> {
        if self.0.flag.load(Ordering::Relaxed) { Err(Error::cancelled()) } else { Ok(()) }
    }

    /// Gives up on `work` as soon as the signal comes.
    pub async fn guard<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        self.0.token.run_until_cancelled(work).await.ok_or_else(Error::cancelled)
    }

    /// Puts the cause into an error that says only that the work was cancelled, and keeps its context.
    pub fn explain(&self, error: Error) -> Error {
        match self.0.cause.get().filter(|_| error.kind == ErrorKind::Cancelled) {
            Some(cause) => Error::new(cause.kind, error.message.replace(&Error::cancelled().message, &cause.message)),
            None => error,
        }
    }

    pub(crate) fn flag(&self) -> &AtomicBool {
        &self.0.flag
    }
}

impl crate::Session<'_> {
    pub fn cancel(&self) -> &Cancel {
        &self.cancel
    }
}

/// Cancels work that runs too long. It has a thread of its own, since that work may keep all the engine's busy.
#[derive(Clone)]
pub struct Watchdog(mpsc::Sender<Duration>);

impl Watchdog {
    pub fn new(cancel: Cancel) -> Self {
        let (allowances, received) = mpsc::channel();
        std::thread::spawn(move || {
            let mut allowed = Ok(Duration::MAX);
            while let Ok(time) = allowed {
                allowed = received.recv_timeout(time);
            }
            if allowed == Err(RecvTimeoutError::Timeout) {
                cancel.cancel(error!(Timeout, "the query ran past its time limit"));
            }
        });
        Self(allowances)
    }

    /// Replaces the time that is left.
    pub fn allow(&self, time: Duration) {
        // The thread is gone only if it has already cancelled.
        let _ = self.0.send(time);
    }
}
