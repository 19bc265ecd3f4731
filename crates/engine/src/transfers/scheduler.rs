//! Which transfer runs next. A few threads serve them all, and sleep until the store says that something changed.

use super::runner::{Next, Runner};
use crate::{Cancel, Engine, Principal, STACK_BYTES};
use parking_lot::{Condvar, Mutex, MutexGuard};
use std::collections::{BTreeSet, HashMap, VecDeque};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};
use tokio::sync::watch;
use weir_store::{Durability, Event, TopicId, TransferId};
use weir_types::{Error, Result, error};

/// How long a transfer with a backlog keeps its thread while others wait for one.
const TIME_SLICE: Duration = Duration::from_millis(100);
/// How long a commit waits for those of other transfers to share its sync.
const SYNC_INTERVAL: Duration = Duration::from_millis(50);
const RETRY_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Scheduler {
    schedule: Mutex<Schedule>,
    work_came: Condvar,
    threads: Mutex<Vec<JoinHandle<()>>>,
    stopping: Cancel,
    /// Changes whenever a transfer may have moved on or stopped.
    pub turns: watch::Sender<()>,
}

#[derive(Default)]
struct Schedule {
    is_stale: bool,
    slots: HashMap<TransferId, Slot>,
    readers: HashMap<TopicId, Vec<TransferId>>,
    ready: VecDeque<TransferId>,
    timers: BTreeSet<(Instant, TransferId)>,
    running: usize,
}

struct Slot {
    version: u64,
    /// `None` while it runs.
    runner: Option<Runner>,
    /// It is among the ready ones, or will be when its turn ends.
    is_due: bool,
    timer: Option<Instant>,
    /// A failure that is not the transfer's fault, such as a full disk.
    hindrance: Option<String>,
}

impl Schedule {
    fn wake(&mut self, id: TransferId) {
        if let Some(slot) = self.slots.get_mut(&id).filter(|slot| !slot.is_due) {
            slot.is_due = true;
            self.ready.extend(slot.runner.is_some().then_some(id));
        }
    }

    fn set_timer(&mut self, id: TransferId, timer: Option<Instant>) {
        if let Some(old) = self.slots.get_mut(&id).and_then(|slot| std::mem::replace(&mut slot.timer, timer)) {
            self.timers.remove(&(old, id));
        }
        self.timers.extend(timer.map(|time| (time, id)));
    }

    /// Takes in the transfers that were created, altered and dropped.
    fn refresh(&mut self, engine: &Engine) {
        let mut old = std::mem::take(&mut self.slots);
        self.readers.clear();
        for transfer in engine.store.begin().transfers() {
            let known = old.remove(&transfer.id);
            let is_changed = known.as_ref().is_none_or(|slot| slot.version != transfer.version);
            let new = || Slot {
                version: 0,
                runner: Some(Runner::new(&transfer)),
                is_due: false,
                timer: None,
                hindrance: None,
            };
            self.slots.insert(transfer.id, Slot { version: transfer.version, ..known.unwrap_or_else(new) });
            self.readers.entry(transfer.source).or_default().push(transfer.id);
            if is_changed {
                self.wake(transfer.id);
            }
        }
        self.timers.retain(|(_, id)| !old.contains_key(id));
        self.ready.retain(|id| !old.contains_key(id));
    }

    fn take_ready(&mut self, engine: &Engine) -> Option<(TransferId, Runner)> {
        if std::mem::take(&mut self.is_stale) {
            self.refresh(engine);
        }
        while let Some(&(_, id)) = self.timers.first().filter(|(time, _)| *time <= Instant::now()) {
            self.set_timer(id, None);
            self.wake(id);
        }
        let id = self.ready.pop_front()?;
        let slot = self.slots.get_mut(&id).expect("a dropped transfer leaves the queue");
        (slot.is_due, self.running) = (false, self.running + 1);
        Some((id, slot.runner.take().expect("a running transfer is not in the queue")))
    }

    fn put_back(&mut self, id: TransferId, runner: Runner, outcome: Result<Next>) {
        self.running -= 1;
        let Some(slot) = self.slots.get_mut(&id) else { return };
        let was_woken = std::mem::take(&mut slot.is_due);
        slot.runner = Some(runner);
        slot.hindrance = outcome.as_ref().err().map(|error| error.message.clone());
        let next = outcome.unwrap_or(Next::After(RETRY_INTERVAL));
        self.set_timer(id, if let Next::After(time) = next { Some(Instant::now() + time) } else { None });
        if was_woken || next == Next::Again {
            self.wake(id);
        }
    }
}

impl Scheduler {
    /// Two more threads than cores, so that a few large backlogs do not hold up every other transfer.
    pub fn start(&self, engine: &Arc<Engine>) -> Result<()> {
        self.schedule.lock().is_stale = true;
        for _ in 0..engine.cores + 2 {
            let (engine, thread) = (engine.clone(), std::thread::Builder::new().name("transfer".into()));
            self.threads.lock().push(thread.stack_size(STACK_BYTES).spawn(move || engine.transfers.serve(&engine))?);
        }
        Ok(())
    }

    pub fn stop(&self) {
        self.stopping.cancel(Error::cancelled());
        // A thread that has not seen the signal holds the lock until it sleeps.
        drop(self.schedule.lock());
        self.work_came.notify_all();
        self.threads.lock().drain(..).for_each(|thread| drop(thread.join()));
    }

    pub fn notice(&self, event: Event) {
        let mut schedule = self.schedule.lock();
        match event {
            Event::Catalog => {
                schedule.is_stale = true;
                self.turns.send_replace(());
            }
            Event::Messages(topic, _) | Event::Offset(topic, _) => {
                let Some(readers) = schedule.readers.get(&topic).cloned() else { return };
                readers.into_iter().for_each(|id| schedule.wake(id));
            }
        }
        drop(schedule);
        self.work_came.notify_one();
    }

    pub fn has_work(&self) -> bool {
        let schedule = self.schedule.lock();
        schedule.running > 0 || !schedule.ready.is_empty() || !schedule.timers.is_empty()
    }

    pub fn hindrance(&self, id: TransferId) -> Option<String> {
        self.schedule.lock().slots.get(&id)?.hindrance.clone()
    }

    fn serve(&self, engine: &Engine) {
        let session = engine.unattended_session(self.stopping.clone(), Principal::Administrator);
        let (mut schedule, mut unsynced) = (self.schedule.lock(), None::<(Instant, Durability)>);
        while self.stopping.check().is_ok() {
            let is_overdue = unsynced.as_ref().is_some_and(|(since, _)| since.elapsed() > SYNC_INTERVAL);
            if !is_overdue && let Some((id, mut runner)) = schedule.take_ready(engine) {
                // Another thread must watch the timers while this one is busy.
                if !schedule.ready.is_empty() || !schedule.timers.is_empty() {
                    self.work_came.notify_one();
                }
                let started = Instant::now();
                let must_yield = || started.elapsed() > TIME_SLICE && !self.schedule.lock().ready.is_empty();
                let outcome = MutexGuard::unlocked(&mut schedule, || {
                    let outcome = catch_unwind(AssertUnwindSafe(|| runner.turn(&session, &must_yield)));
                    outcome.unwrap_or_else(|_| {
                        runner.stop(&session, error!(Internal, "a bug in Weir; see the server's log"))
                    })
                });
                if let Some(commit) = runner.unsynced.take() {
                    unsynced = Some((unsynced.map_or(started, |(since, _)| since), commit));
                }
                schedule.put_back(id, runner, outcome);
                self.turns.send_replace(());
            } else if let Some((_, commit)) = unsynced.take() {
                // Whoever reads the rows waits for this sync too, and hears if it fails.
                let _ = MutexGuard::unlocked(&mut schedule, || commit.wait());
            } else if let Some(&(time, _)) = schedule.timers.first() {
                self.work_came.wait_until(&mut schedule, time);
            } else {
                self.work_came.wait(&mut schedule);
            }
        }
    }
}
