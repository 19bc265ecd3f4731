//! When a server runs a command, gives way to another server, or exits.
//!
//! A background server is replaced only between commands. While it is busy it serves a newer
//! binary's commands too, since they may be the other half of a pipeline that it is waiting for.

use crate::Role;
use crate::local::SOCKET;
use crate::protocol::{Build, Settings};
use parking_lot::Mutex;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::sync::{Notify, watch};
use weir_engine::Gate;
use weir_types::{Result, bail};

/// How long a change of settings waits for commands that are about to end.
const GRACE: Duration = Duration::from_secs(1);

pub struct Lifecycle {
    pub role: Role,
    build: Build,
    /// Every setting that applies to this role has a value.
    pub settings: Settings,
    activity: watch::Sender<Activity>,
    /// Held while a command starts or the server closes, so that nothing comes between looking and acting.
    deciding: Mutex<()>,
    pub gate: Arc<Gate>,
    /// The URLs of the network listeners.
    pub listeners: Mutex<Vec<String>>,
    /// Tells commands that would never end by themselves that `weir serve` is waiting.
    pub making_way: Notify,
}

struct Activity {
    running_commands: usize,
    /// Local connections that speak YDB's protocol.
    attached: usize,
    changed: Instant,
}

pub enum Admission {
    Run(Running),
    Restart(Settings),
}

/// Keeps the server alive until dropped.
pub struct Running(Arc<Lifecycle>, Counter);

type Counter = fn(&mut Activity) -> &mut usize;

impl Lifecycle {
    pub fn new(role: Role, settings: Settings, gate: Arc<Gate>) -> Self {
        let activity = watch::Sender::new(Activity { running_commands: 0, attached: 0, changed: Instant::now() });
        let (deciding, listeners, making_way) = Default::default();
        Self { role, build: Build::current(), settings, activity, deciding, gate, listeners, making_way }
    }

    /// Decides for a client with this binary and these flags.
    pub async fn admit(self: &Arc<Self>, build: &Build, flags: Settings) -> Result<Admission> {
        let wanted = flags.or(self.settings);
        if wanted != self.settings && !self.gate.draining.is_cancelled() {
            let flag = if wanted.idle_exit == self.settings.idle_exit { "--memory-limit" } else { "--idle-exit" };
            if self.role == Role::Foreground {
                bail!(BadRequest, "`weir serve` is running with another {flag}; restart it, or leave the flag out");
            }
            if tokio::time::timeout(GRACE, self.close_when_idle()).await.is_err() {
                bail!(
                    BadRequest,
                    "the server is running other commands with another {flag}; wait for them, or leave the flag out"
                );
            }
        }
        if self.role == Role::Background && build.supersedes(&self.build) {
            self.close_if(|_| true);
        }
        let _deciding = self.deciding.lock();
        if self.gate.draining.is_cancelled() {
            return Ok(Admission::Restart(wanted));
        }
        Ok(Admission::Run(self.count(|activity| &mut activity.running_commands)))
    }

    /// Unlike a command, this does not hold up a server that was told to exit.
    pub fn keep_alive(self: &Arc<Self>) -> Running {
        self.count(|activity| &mut activity.attached)
    }

    /// No command starts after this.
    pub fn close(&self) {
        let _deciding = self.deciding.lock();
        self.gate.draining.cancel();
    }

    pub fn stop(&self) {
        self.close();
        self.gate.stopping.cancel();
    }

    pub async fn make_way(&self) -> Result<()> {
        if self.role == Role::Foreground {
            bail!(BadRequest, "`weir serve` is already running on this directory, as process {}", std::process::id());
        }
        self.making_way.notify_waiters();
        self.close_when_idle().await;
        Ok(())
    }

    /// Closes a background server that has no other command to run.
    pub fn close_if_unused(&self) {
        if self.close_if(|_| self.role == Role::Background) {
            // So that the client can tell as soon as it has its answer.
            let _ = std::fs::remove_file(SOCKET);
        }
    }

    /// Whether it has now closed, having been idle for long enough.
    pub fn close_if_idle(&self) -> bool {
        let has_idled_out = |idle| self.settings.idle_exit.is_some_and(|limit| idle >= limit);
        self.close_if(|idle| has_idled_out(idle) && !self.gate.engine.has_transfer_work())
    }

    pub async fn no_commands(&self) {
        self.wait_for(|activity| activity.running_commands == 0).await;
    }

    async fn close_when_idle(&self) {
        while !self.close_if(|_| true) {
            self.wait_for(Activity::is_idle).await;
        }
    }

    /// Only an idle server closes. `is_due` is told how long it has been so.
    fn close_if(&self, is_due: impl FnOnce(Duration) -> bool) -> bool {
        let (_deciding, activity) = (self.deciding.lock(), self.activity.borrow());
        (activity.is_idle() && is_due(activity.changed.elapsed())).then(|| self.gate.draining.cancel()).is_some()
    }

    async fn wait_for(&self, is_so: impl FnMut(&Activity) -> bool) {
        // The sender is `self`'s, so the channel cannot close.
        let _ = self.activity.subscribe().wait_for(is_so).await;
    }

    fn count(self: &Arc<Self>, counter: Counter) -> Running {
        self.activity.send_modify(|activity| *counter(activity) += 1);
        Running(self.clone(), counter)
    }
}

impl Activity {
    fn is_idle(&self) -> bool {
        self.running_commands + self.attached == 0
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.0.activity.send_modify(|activity| {
            *self.1(activity) -= 1;
            activity.changed = Instant::now();
        });
    }
}
