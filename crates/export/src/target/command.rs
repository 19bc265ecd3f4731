//! A shell command that reads the rows. A slow one holds the export back.
//!
//! It sees the end of its input only if it has been given every row. If the export fails, it is killed first.

use super::{Outlet, Staging};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, Signal, kill_process_group};
use std::ffi::OsString;
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, ChildStderr, ExitStatus, Stdio};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};
use weir_types::{Error, Result, bail, error};

const KEPT_STDERR_BYTES: usize = 4 << 10;
const LONGEST_WAIT: Duration = Duration::from_millis(20);
/// How long a command has to clean up between SIGTERM and SIGKILL.
const GRACE: Duration = Duration::from_secs(1);

/// What a command would get in the caller's own shell.
pub struct Shell<'a> {
    /// `None` if it has been deleted.
    pub directory: Option<&'a Path>,
    pub umask: u32,
    pub environment: &'a [(OsString, OsString)],
}

pub struct Command<'a> {
    child: Child,
    input: Option<PipeWriter>,
    /// The command's end of the pipe, which shows what it has left unread.
    unread: PipeReader,
    stderr: Option<ChildStderr>,
    said: Vec<u8>,
    has_succeeded: bool,
    cancel: &'a AtomicBool,
}

impl<'a> Command<'a> {
    pub fn start(text: &str, shell: &Shell, cancel: &'a AtomicBool) -> Result<Self> {
        let Some(directory) = shell.directory else {
            bail!(BadRequest, "the current directory is gone, so a command has nowhere to run");
        };
        let start = || {
            let (unread, input) = io::pipe()?;
            // A refusal costs only speed.
            #[cfg(target_os = "linux")]
            let _ = rustix::pipe::fcntl_setpipe_size(&input, 1 << 20);
            rustix::io::ioctl_fionbio(&input, true)?;
            let mut command = std::process::Command::new("/bin/sh");
            command.args(["-c", r#"umask "$1" && exec /bin/sh -c "$2""#, "sh", &format!("{:03o}", shell.umask), text]);
            command.current_dir(directory).env_clear().envs(shell.environment.iter().cloned()).process_group(0);
            let mut child = command.stdin(unread.try_clone()?).stdout(Stdio::null()).stderr(Stdio::piped()).spawn()?;
            let stderr = child.stderr.take();
            let started =
                Self { child, input: Some(input), unread, stderr, said: Vec::new(), has_succeeded: false, cancel };
            started.stderr.iter().try_for_each(|stderr| rustix::io::ioctl_fionbio(stderr, true))?;
            Ok(started)
        };
        start().map_err(|error| Error::io("cannot start the export's command", error))
    }

    /// Waits until the command can take more, says something or has had `patience`. Gives its status if it has ended.
    fn wait(&mut self, patience: Duration) -> Result<Option<ExitStatus>> {
        let input = self.input.iter().map(|input| PollFd::new(input, PollFlags::OUT));
        let mut ends: Vec<_> = input.chain(self.stderr.iter().map(|end| PollFd::new(end, PollFlags::IN))).collect();
        // Whatever ends the wait, the state is looked at afresh.
        let _ = poll(&mut ends, Some(&Timespec { tv_sec: 0, tv_nsec: patience.subsec_nanos().into() }));
        if self.cancel.load(Relaxed) {
            return Err(Error::cancelled());
        }
        let status = self.child.try_wait()?;
        self.listen();
        Ok(status)
    }

    /// Keeps the end of the command's standard error. It reads no more than a pipe holds, so a flood cannot keep it.
    fn listen(&mut self) {
        const PIPE_BYTES: usize = 128 << 10;
        let read = self.stderr.as_mut().map(|stderr| stderr.take(PIPE_BYTES as u64).read_to_end(&mut self.said));
        if let Some(Ok(..PIPE_BYTES)) = read {
            self.stderr = None;
        }
        self.said.drain(..self.said.len().saturating_sub(KEPT_STDERR_BYTES));
    }

    fn failure(&self, status: ExitStatus) -> Error {
        let said = String::from_utf8_lossy(&self.said);
        let said = said.trim().replace(|letter: char| letter.is_control() && !"\n\t".contains(letter), "\u{FFFD}");
        let what = match status.code() {
            Some(0) => "ended before it had read all the rows".into(),
            Some(code) => format!("failed with exit status {code}"),
            None => format!("was ended by {status}"),
        };
        error!(Query, "the export's command {what}{}{said}", if said.is_empty() { "" } else { ": " })
    }
}

impl Outlet for Command<'_> {
    fn append(&mut self, mut bytes: &[u8]) -> Result<()> {
        while !bytes.is_empty() {
            match self.input.as_mut().expect("the input is closed last").write(bytes) {
                Ok(written) => bytes = &bytes[written..],
                Err(error) if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) => {
                    if let Some(status) = self.wait(LONGEST_WAIT)? {
                        return Err(self.failure(status));
                    }
                }
                Err(error) => return Err(Error::io("cannot write to the export's command", error)),
            }
        }
        Ok(())
    }

    fn finish(mut self: Box<Self>) -> Result<Option<Staging>> {
        self.input = None;
        let mut patience = Duration::from_micros(200);
        let status = loop {
            match self.wait(patience)? {
                Some(status) => break status,
                None => patience = LONGEST_WAIT.min(patience * 2),
            }
        };
        self.has_succeeded =
            status.success() && rustix::io::ioctl_fionread(&self.unread).map_err(io::Error::from)? == 0;
        if self.has_succeeded { Ok(None) } else { Err(self.failure(status)) }
    }
}

impl Drop for Command<'_> {
    /// The group may be gone already, so no failure here matters.
    fn drop(&mut self) {
        if self.has_succeeded {
            return;
        }
        let (group, signalled) = (Pid::from_child(&self.child), Instant::now());
        if kill_process_group(group, Signal::TERM).is_ok() {
            while matches!(self.child.try_wait(), Ok(None)) && signalled.elapsed() < GRACE {
                std::thread::sleep(Duration::from_millis(2));
            }
            let _ = kill_process_group(group, Signal::KILL);
        }
        let _ = self.child.wait();
    }
}
