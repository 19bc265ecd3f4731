//! A data directory, and how its server is found, started and waited for.
//!
//! The server holds `run/lock` for as long as it lives. Whoever starts or stops a server holds
//! `run/start.lock` meanwhile, so simultaneous first calls start one. Only the owner can enter `run`.

use crate::protocol::{Build, Settings};
use rustix::event::{PollFd, PollFlags, poll};
use std::fs::{DirBuilder, File};
use std::io::{self, Read};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, symlink};
use std::os::unix::net::{SocketAddr, UnixStream};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use weir_types::{Error, Result, error};

const RUN: &str = "run";
const START_LOCK: &str = "run/start.lock";
const LOG: &str = "run/server.log";
pub const LOCK: &str = "run/lock";
pub const SOCKET: &str = "run/socket";
/// Spilled and spooled data, which no later server needs.
pub const TEMP: &str = "run/temp";
pub const STORE: &str = "store";

const MAX_LOG_BYTES: u64 = 1 << 20;

#[derive(Debug, Clone)]
pub struct Directory(PathBuf);

impl Directory {
    pub fn new(path: &Path) -> Result<Self> {
        Ok(Self(std::path::absolute(path).map_err(|error| Error::io(format!("data directory {path:?}"), error))?))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub(crate) fn log_path(&self) -> PathBuf {
        self.0.join(LOG)
    }

    pub(crate) fn was_ever_served(&self) -> bool {
        self.0.join(RUN).exists()
    }

    /// A connection that a server has accepted, or `None` if there is no server.
    pub(crate) fn connect(&self) -> Result<Option<UnixStream>> {
        // A server speaks first. An exiting one drops its queue in silence, and has run nothing.
        let greeted = |socket: UnixStream| {
            rustix::io::retry_on_intr(|| poll(&mut [PollFd::new(&socket, PollFlags::IN)], None))?;
            Ok((rustix::io::ioctl_fionread(&socket)? > 0).then_some(socket))
        };
        use io::ErrorKind::{ConnectionRefused, ConnectionReset, NotFound};
        match self.open_socket().and_then(greeted) {
            Err(error) if matches!(error.kind(), NotFound | ConnectionRefused | ConnectionReset) => Ok(None),
            other => other.map_err(|error| self.failure("cannot reach the server of", error)),
        }
    }

    fn open_socket(&self) -> io::Result<UnixStream> {
        if let Ok(address) = SocketAddr::from_pathname(self.0.join(SOCKET)) {
            return UnixStream::connect_addr(&address);
        }
        // A socket address holds about 100 bytes, so a longer path goes through a short link.
        let short = tempfile::tempdir_in("/tmp")?;
        let link = short.path().join("data");
        symlink(&self.0, &link)?;
        UnixStream::connect(link.join(SOCKET))
    }

    pub fn connect_or_start(&self, settings: Settings) -> Result<UnixStream> {
        loop {
            if let Some(socket) = self.connect()? {
                return Ok(socket);
            }
            let _starting = self.lock_start()?;
            if let Some(socket) = self.connect()? {
                return Ok(socket);
            }
            self.start_server(settings)?;
        }
    }

    /// Creates the directory if need be, and keeps others from starting a server until dropped.
    pub(crate) fn lock_start(&self) -> Result<File> {
        let created = DirBuilder::new().recursive(true).mode(0o700).create(self.0.join(RUN));
        created.map_err(|error| self.failure("cannot create", error))?;
        self.lock(START_LOCK)
    }

    /// Waits until no other process holds the named lock, and takes it.
    pub(crate) fn lock(&self, name: &str) -> Result<File> {
        let locked = open_private(&self.0.join(name)).and_then(|file| file.lock().map(|()| file));
        locked.map_err(|error| self.failure("cannot lock", error))
    }

    /// Returns once the new server is listening.
    fn start_server(&self, settings: Settings) -> Result<()> {
        let mut report = String::new();
        self.spawn(settings)
            .and_then(|mut reports| reports.read_to_string(&mut report))
            .map_err(|error| self.failure("cannot start a server for", error))?;
        serde_json::from_str(&report)
            .map_err(|_| error!(Unavailable, "the server died as it started; see {}", self.log_path().display()))?
    }

    fn spawn(&self, settings: Settings) -> io::Result<io::PipeReader> {
        let log = open_private(&self.log_path())?;
        if log.metadata()?.len() > MAX_LOG_BYTES {
            log.set_len(0)?;
        }
        let (reports, report_writer) = io::pipe()?;
        let mut server = Command::new(Build::path().ok_or(io::ErrorKind::NotFound)?);
        server.arg0("weir").args(["serve", "--background", "--data"]).arg(&self.0);
        server.args(settings.memory_limit_bytes.map(|bytes| format!("--memory-limit={bytes}B")));
        server.args(settings.idle_exit.map(|idle| format!("--idle-exit={}ns", idle.as_nanos())));
        server.stdin(Stdio::null()).stdout(report_writer).stderr(log);
        // SAFETY: both calls are async-signal-safe, as code between fork and exec must be.
        unsafe {
            server.pre_exec(|| {
                // A pipe of the starter's, held open here, would never reach its end.
                close_fds::set_fds_cloexec(3, &[]);
                rustix::process::setsid()?;
                Ok(())
            });
        }
        server.spawn()?;
        Ok(reports)
    }

    pub(crate) fn failure(&self, doing: &str, error: io::Error) -> Error {
        Error::io(format!("{doing} the data directory {}", self.0.display()), error)
    }
}

fn open_private(path: &Path) -> io::Result<File> {
    File::options().create(true).append(true).mode(0o600).open(path)
}
