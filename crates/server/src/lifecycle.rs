//! When a server runs a command, gives way to another server, or exits.
//!
//! A background server is replaced only between commands. While it is busy it serves a newer
//! binary's commands too, since they may be the other half of a pipeline that it is waiting for.

use crate::Role;
use crate::protocol::{Build, Settings};
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use weir_types::{Result, bail};

/// How long a change of settings waits for commands that are about to end.
const GRACE: Duration = Duration::from_secs(1);

pub struct Lifecycle {
    role: Role,
    build: Build,
    /// Every setting that applies to this role has a value.
    settings: Settings,
    activity: watch::Sender<Activity>,
    /// No command starts once this is cancelled.
    pub closing: CancellationToken,
    /// The parent of every command's own token.
    pub stopping: CancellationToken,
}

struct Activity {
    running_commands: usize,
    changed: Instant,
}

pub enum Admission {
    Run(Running),
    Restart(Settings),
}

/// Keeps the server alive until dropped.
pub struct Running(Arc<Lifecycle>);

impl Lifecycle {
    pub fn new(role: Role, settings: Settings) -> Self {
        Self {
            role,
            build: Build::current(),
            settings,
            activity: watch::Sender::new(Activity { running_commands: 0, changed: Instant::now() }),
            closing: CancellationToken::new(),
            stopping: CancellationToken::new(),
        }
    }

    /// Decides for a client with this binary and these flags. All calls are on one thread, so
    /// nothing comes between seeing that the server is idle and closing it.
    pub async fn admit(self: &Arc<Self>, build: &Build, flags: Settings) -> Result<Admission> {
        let wanted = flags.or(self.settings);
        if wanted != self.settings && !self.closing.is_cancelled() {
            let flag = if wanted.idle_exit == self.settings.idle_exit { "--memory-limit" } else { "--idle-exit" };
            if self.role == Role::Foreground {
                bail!(BadRequest, "`weir serve` is running with another {flag}; restart it, or leave the flag out");
            }
            if tokio::time::timeout(GRACE, self.no_commands()).await.is_err() {
                bail!(
                    BadRequest,
                    "the server is running other commands with another {flag}; wait for them, or leave the flag out"
                );
            }
            self.closing.cancel();
        }
        if self.role == Role::Background && build.supersedes(&self.build) && self.idle_time().is_some() {
            self.closing.cancel();
        }
        if self.closing.is_cancelled() {
            return Ok(Admission::Restart(wanted));
        }
        self.record(|running| running + 1);
        Ok(Admission::Run(Running(self.clone())))
    }

    pub fn stop(&self) {
        self.closing.cancel();
        self.stopping.cancel();
    }

    pub async fn make_way(&self) -> Result<()> {
        if self.role == Role::Foreground {
            bail!(BadRequest, "`weir serve` is already running on this directory, as process {}", std::process::id());
        }
        self.no_commands().await;
        self.closing.cancel();
        Ok(())
    }

    pub fn has_idled_out(&self) -> bool {
        self.settings.idle_exit.zip(self.idle_time()).is_some_and(|(limit, idle)| idle >= limit)
    }

    pub async fn no_commands(&self) {
        // The sender is `self`'s, so the channel cannot close.
        let _ = self.activity.subscribe().wait_for(|activity| activity.running_commands == 0).await;
    }

    fn idle_time(&self) -> Option<Duration> {
        let activity = self.activity.borrow();
        (activity.running_commands == 0).then(|| activity.changed.elapsed())
    }

    fn record(&self, change: impl FnOnce(usize) -> usize) {
        self.activity.send_modify(|activity| {
            *activity = Activity { running_commands: change(activity.running_commands), changed: Instant::now() };
        });
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.0.record(|running| running - 1);
    }
}
