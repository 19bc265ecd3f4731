//! Work on every core, with its results taken in order.
//!
//! Each thread takes a job, does it, waits for its turn and delivers the result itself. So no more jobs are held
//! than there are threads, and bytes are written from the cache of the core that made them.

use parking_lot::{Condvar, Mutex};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use weir_types::{Error, Result, error};

#[derive(Debug, Clone, Copy)]
pub struct Threads {
    /// With the calling one.
    pub count: usize,
    /// Enough to produce a job, which may run a query.
    pub stack_bytes: usize,
}

struct Turns<Deliver> {
    next: u64,
    deliver: Deliver,
    failure: Option<Error>,
}

impl Threads {
    /// Stops at the first error in the order of the jobs, and delivers nothing after it.
    pub fn map_in_order<Job, Done>(
        self,
        mut jobs: impl Iterator<Item = Result<Job>> + Send,
        work: impl Fn(Job) -> Result<Done> + Sync,
        deliver: impl FnMut(Done) -> Result<()> + Send,
    ) -> Result<()> {
        self.run(|_| jobs.next().transpose(), work, deliver, Ok)
    }

    /// The same, for jobs that may be long in coming: `take` is given a flag that says when to stop waiting.
    /// What `deliver` returns goes to `afterwards`, out of turn.
    pub fn run<Job, Done, Rest>(
        self,
        take: impl FnMut(&AtomicBool) -> Result<Option<Job>> + Send,
        work: impl Fn(Job) -> Result<Done> + Sync,
        deliver: impl FnMut(Done) -> Result<Rest> + Send,
        afterwards: impl Fn(Rest) -> Result<()> + Sync,
    ) -> Result<()> {
        let (source, turns) = (Mutex::new(Some((0, take))), Mutex::new(Turns { next: 0, deliver, failure: None }));
        let (turn_ended, has_failed) = (Condvar::new(), AtomicBool::new(false));
        let fail = |failure: &mut Option<Error>, error| {
            failure.get_or_insert(error);
            has_failed.store(true, Relaxed);
            turn_ended.notify_all();
        };
        let next_job = || {
            let mut source = source.lock();
            let (count, take) = source.as_mut().filter(|_| !has_failed.load(Relaxed))?;
            let (number, job) = (std::mem::replace(count, *count + 1), take(&has_failed).transpose());
            if !matches!(job, Some(Ok(_))) {
                *source = None;
            }
            Some((number, job?))
        };
        let run = || {
            scopeguard::defer_on_unwind!(fail(&mut turns.lock().failure, error!(Internal, "a thread panicked")));
            while let Some((number, job)) = next_job() {
                let done = job.and_then(&work);
                let mut turn = turns.lock();
                turn_ended.wait_while(&mut turn, |turns| turns.next != number && turns.failure.is_none());
                if turn.failure.is_some() {
                    return;
                }
                let rest = match done.and_then(&mut turn.deliver) {
                    Ok(rest) => rest,
                    Err(error) => return fail(&mut turn.failure, error),
                };
                turn.next += 1;
                drop(turn);
                turn_ended.notify_all();
                if let Err(error) = afterwards(rest) {
                    return fail(&mut turns.lock().failure, error);
                }
            }
        };
        std::thread::scope(|scope| {
            for _ in 1..self.count {
                // With fewer threads the work only takes longer.
                let _ = std::thread::Builder::new().stack_size(self.stack_bytes).spawn_scoped(scope, run);
            }
            run();
        });
        turns.into_inner().failure.map_or(Ok(()), Err)
    }
}
