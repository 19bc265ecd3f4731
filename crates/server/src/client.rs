//! Runs one command on the server of a data directory, or on one that is reached over the network.
//!
//! A command runs at most once: it is sent again only when the server says that it ran nothing.

use crate::codec::{self, Receiving};
use crate::lent_files::Lender;
use crate::local::{Directory, LOCK};
use crate::protocol::*;
use crate::shell_protocol::TransactionId;
use bytes::Bytes;
use rustix::fs::Mode;
use std::io::{self, Read};
use std::os::unix::net::UnixStream;
use std::time::Duration;
use tokio::sync::mpsc;
use weir_auth::{Channel, Connector};
use weir_engine::CallerContext;
use weir_types::{Error, ErrorKind, Result, bail, error};

const IN_DOUBT: &str = "a write may or may not have been committed";
const INTERRUPTION_CHECK_INTERVAL: Duration = Duration::from_millis(20);

/// What the user now wants of a running command.
pub type Interruption = Box<dyn Fn() -> Wish + Send>;

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Wish {
    Wait,
    /// Ask the server to stop, and hear from it how the command ended.
    Cancel,
    /// Hang up, which is all that helps when the server is silent.
    Leave,
}

/// Opens an input, on the thread that will read it: opening a named pipe blocks.
pub type OpenInput = Box<dyn FnOnce() -> io::Result<Box<dyn Read + Send>> + Send>;

/// The client's side of a running command. A command uses only the parts that concern it.
pub trait Caller {
    fn write_output(&mut self, _bytes: &[u8]) -> Result<()> {
        bail!(Internal, "the server sent output for a command that has none")
    }

    fn input(&mut self, _index: usize) -> Result<OpenInput> {
        bail!(Internal, "the server asked for input to a command that has none")
    }

    fn keep_running(&mut self) {}

    fn progress(&mut self, _progress: Progress) {}

    fn rejected(&mut self, _json_lines: &str) -> Result<()> {
        bail!(Internal, "the server rejected records of a command that reads none")
    }

    fn forget_rejected(&mut self) -> Result<()> {
        Ok(())
    }

    fn read_notice(&mut self, _notice: ReadNotice) {}

    fn began(&mut self, _id: TransactionId) {}

    fn interruption(&self) -> Option<Interruption> {
        None
    }

    fn about_to_commit(&mut self) -> Result<()> {
        Ok(())
    }
}

/// For commands whose whole result is their [`Outcome`].
impl Caller for () {}

/// Runs `command`, first starting a server if there is none.
pub fn run(directory: &Directory, flags: Settings, command: &Command, caller: &mut dyn Caller) -> Result<Outcome> {
    // What a departing server hands down is for starting the next one. `weir serve` may take over with other settings.
    let mut settings = flags;
    loop {
        match call_local(directory, directory.connect_or_start(settings)?, flags, command, caller)? {
            Ending::Done(outcome) => return Ok(outcome),
            Ending::Restart(inherited) => settings = inherited,
        }
    }
}

/// The server learns nothing of the client's environment, and of its files only what the command names.
pub fn run_remote(
    connector: &Connector,
    settings: Settings,
    command: &Command,
    caller: &mut dyn Caller,
) -> Result<Outcome> {
    let (context, loan) = (own_context(), if let Command::Export(export) = command { export.loan() } else { None });
    let lender = loan.map(|(path, loan)| Lender::new(&context, path, loan)).transpose()?;
    let shown = CallerContext { directory: context.directory.filter(|_| lender.is_some()), ..Default::default() };
    let request = request(settings, shown, command)?;
    let lost = |cause: &str| format!("lost the connection to {} ({cause}), so {IN_DOUBT}", connector.endpoint());
    let interruption = caller.interruption();
    match attend(interruption, async { call(connector.connect().await?, request, lender, caller, &lost).await })? {
        Ending::Done(outcome) => Ok(outcome),
        Ending::Restart(_) => bail!(Unavailable, "the server is stopping"),
    }
}

/// Starts no thread, unless a name must be looked up.
pub fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work)
}

/// Runs a call to its end, unless the user leaves first.
fn attend(interruption: Option<Interruption>, call: impl Future<Output = Result<Ending>>) -> Result<Ending> {
    let Some(interruption) = interruption else { return block_on(call) };
    block_on(async {
        tokio::select! {
            biased;
            ending = call => ending,
            () = wished(interruption, Wish::Leave) => bail!(Unavailable, "stopped waiting for the server, so {IN_DOUBT}"),
        }
    })
}

async fn wished(interruption: Interruption, wish: Wish) {
    while interruption() < wish {
        tokio::time::sleep(INTERRUPTION_CHECK_INTERVAL).await;
    }
}

/// Stops the server, if there is one, and returns once the directory is free.
pub fn stop(directory: &Directory) -> Result<()> {
    if directory.was_ever_served() {
        let _stopping = directory.lock_start()?;
        dismiss(directory, &Command::Stop)?;
        directory.lock(LOCK)?;
    }
    Ok(())
}

/// Tells a running server to exit. The caller holds the start lock, so no other takes its place.
pub(crate) fn dismiss(directory: &Directory, how: &Command) -> Result<()> {
    if let Some(socket) = directory.connect()? {
        call_local(directory, socket, Settings::default(), how, &mut ())?;
    }
    Ok(())
}

enum Ending {
    Done(Outcome),
    Restart(Settings),
}

fn call_local(
    directory: &Directory,
    socket: UnixStream,
    settings: Settings,
    command: &Command,
    caller: &mut dyn Caller,
) -> Result<Ending> {
    let (request, log) = (request(settings, own_context(), command)?, directory.log_path());
    let lost =
        |cause: &str| format!("lost the connection to the server ({cause}), so {IN_DOUBT}; see {}", log.display());
    attend(caller.interruption(), async {
        call(Channel::over_local(socket).await?, request, None, caller, &lost).await
    })
}

fn request(settings: Settings, caller: CallerContext, command: &Command) -> Result<Request> {
    let command = serde_json::value::to_raw_value(command).map_err(|error| error!(BadRequest, "{error}"))?;
    if command.get().len() > MAX_MESSAGE_BYTES - PIECE_BYTES {
        bail!(BadRequest, "the command is larger than the limit of {} MiB; split it", MAX_MESSAGE_BYTES >> 20);
    }
    Ok(Request { build: Build::current(), settings, caller, command })
}

async fn call(
    channel: Channel,
    request: Request,
    mut lender: Option<Lender>,
    caller: &mut dyn Caller,
    lost: &dyn Fn(&str) -> String,
) -> Result<Ending> {
    let lost = |cause: &str| Error::new(ErrorKind::Unavailable, lost(cause));
    let (uploads, queued) = mpsc::channel(4);
    let _ = uploads.try_send(Upload::Request(request));
    let mut replies = Receiving::new(channel.stream(RUN_PATH, codec::sending(queued)).await?, usize::MAX);
    if let Some((interruption, uploads)) = caller.interruption().map(|own| (own, uploads.clone())) {
        tokio::spawn(async move {
            wished(interruption, Wish::Cancel).await;
            uploads.send(Upload::Interrupt).await.is_ok()
        });
    }
    let mut uploader = None;
    // If sending fails, the next reply says why.
    let send = async |upload| drop(uploads.send(upload).await);
    loop {
        match replies.message().await.map_err(|error| lost(&error.message))?.ok_or_else(|| lost("no reply"))? {
            Reply::Output(bytes) if lender.as_mut().is_some_and(|lender| lender.write(&bytes)) => {}
            Reply::Output(bytes) => caller.write_output(&bytes)?,
            Reply::KeepRunning => caller.keep_running(),
            Reply::SendInput(index) => {
                let _ = uploader.get_or_insert_with(|| start_uploader(uploads.clone())).send(caller.input(index)?);
            }
            Reply::Progress(progress) => caller.progress(progress),
            Reply::Rejected(json_lines) => caller.rejected(&json_lines)?,
            Reply::ForgetRejected => caller.forget_rejected()?,
            Reply::AboutToCommit => {
                caller.about_to_commit()?;
                send(Upload::Proceed).await;
            }
            Reply::Read(notice) => caller.read_notice(notice),
            Reply::Began(id) => caller.began(id),
            Reply::File(call) => {
                let Some(lender) = &mut lender else {
                    bail!(Internal, "the server asked for files that were not lent")
                };
                let Some((answer, bytes)) = lender.call(call) else { continue };
                let mut bytes = Bytes::from(bytes);
                while !bytes.is_empty() {
                    send(Upload::Input(bytes.split_to(bytes.len().min(PIECE_BYTES)))).await;
                }
                send(Upload::File(answer)).await;
            }
            Reply::Done(outcome) => return Ok(Ending::Done(outcome)),
            Reply::Restart(settings) => return Ok(Ending::Restart(settings)),
            Reply::Failed(error) => return Err(error),
        }
    }
}

pub(crate) fn own_context() -> CallerContext {
    // The mask can be read only by setting it. No other thread makes files meanwhile.
    let umask = rustix::process::umask(Mode::RWXG | Mode::RWXO);
    rustix::process::umask(umask);
    CallerContext {
        directory: std::env::current_dir().ok().map(Into::into),
        umask: umask.bits() as _,
        environment: std::env::vars_os().collect(),
    }
}

/// A thread that sends the inputs that it is given, one after another.
fn start_uploader(uploads: mpsc::Sender<Upload>) -> std::sync::mpsc::Sender<OpenInput> {
    let (inputs, waiting) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        let mut buffer = vec![0; PIECE_BYTES];
        waiting.into_iter().all(|open| {
            let ending = upload(open, &mut buffer, &uploads).map_err(Error::from);
            uploads.blocking_send(Upload::InputEnd(ending)).is_ok()
        })
    });
    inputs
}

/// Sends each piece as soon as it is read, so a slow producer's lines are not held back.
fn upload(open: OpenInput, buffer: &mut Vec<u8>, uploads: &mpsc::Sender<Upload>) -> io::Result<()> {
    let mut input = open()?;
    loop {
        let piece = match input.read(buffer)? {
            0 => return Ok(()),
            PIECE_BYTES => std::mem::replace(buffer, vec![0; PIECE_BYTES]).into(),
            length => Bytes::copy_from_slice(&buffer[..length]),
        };
        if uploads.blocking_send(Upload::Input(piece)).is_err() {
            return Ok(());
        }
    }
}
