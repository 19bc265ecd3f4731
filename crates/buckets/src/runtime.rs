//! The threads that requests run on. They are apart from those of queries, so a busy query delays no response.

use futures::FutureExt;
use std::pin::{Pin, pin};
use std::sync::{Arc, LazyLock};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::Duration;
use tokio::runtime::Runtime;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio_util::task::AbortOnDropHandle;
use weir_types::{Error, Result};

/// Each holds a connection, and so a file descriptor.
pub(crate) const MAX_REQUESTS: usize = 128;
const CHECK_INTERVAL: Duration = Duration::from_millis(50);

pub(crate) static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    let threads = thread::available_parallelism().map_or(1, |cores| cores.get().div_ceil(2));
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    runtime.worker_threads(threads).thread_name("buckets").enable_all().build().expect("threads can be started")
});

/// Says whether to go on waiting.
pub type Check = Arc<dyn Fn() -> Result<()> + Send + Sync>;

/// Work that is under way. Dropping it ends the work.
pub struct Task<T>(AbortOnDropHandle<Result<T>>);

pub fn spawn<T: Send + 'static>(work: impl Future<Output = Result<T>> + Send + 'static) -> Task<T> {
    Task(AbortOnDropHandle::new(RUNTIME.spawn(work)))
}

impl<T> Future for Task<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<T>> {
        self.0.poll_unpin(context).map(|joined| joined.map_err(Error::internal)?)
    }
}

/// Leave to make one request.
pub(crate) async fn turn() -> SemaphorePermit<'static> {
    static TURNS: Semaphore = Semaphore::const_new(MAX_REQUESTS);
    TURNS.acquire().await.expect("it is never closed")
}

/// Blocks until the work is done or `check` fails.
pub fn wait<T>(check: &dyn Fn() -> Result<()>, work: impl Future<Output = Result<T>>) -> Result<T> {
    struct Unpark(Thread);
    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }
    // On a thread of a runtime, a spent budget would hold the work back until the thread yields, which it never does.
    let (waker, mut work) = (Waker::from(Arc::new(Unpark(thread::current()))), pin!(tokio::task::unconstrained(work)));
    loop {
        if let Poll::Ready(outcome) = work.as_mut().poll(&mut Context::from_waker(&waker)) {
            return outcome;
        }
        check()?;
        thread::park_timeout(CHECK_INTERVAL);
    }
}
