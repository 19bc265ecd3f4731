//! Runs one command on the server of a data directory.
//!
//! A command runs at most once: it is sent again only when the server says that it ran nothing.

use crate::codec::Tagged;
use crate::local::{Directory, LOCK};
use crate::protocol::*;
use bytes::Bytes;
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustix::fs::Mode;
use std::io::{self, Read};
use std::os::unix::net::UnixStream;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use weir_engine::CallerContext;
use weir_types::{Error, Result, bail, error};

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

    fn about_to_commit(&mut self) -> Result<()> {
        Ok(())
    }
}

/// For commands whose whole result is their [`Outcome`].
impl Caller for () {}

/// Runs `command`, first starting a server if there is none.
pub fn run(
    directory: &Directory,
    mut settings: Settings,
    command: &Command,
    caller: &mut dyn Caller,
) -> Result<Outcome> {
    loop {
        match call(directory, directory.connect_or_start(settings)?, settings, command, caller)? {
            Ending::Done(outcome) => return Ok(outcome),
            Ending::Restart(inherited) => settings = inherited,
        }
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
        call(directory, socket, Settings::default(), how, &mut ())?;
    }
    Ok(())
}

enum Ending {
    Done(Outcome),
    Restart(Settings),
}

fn call(
    directory: &Directory,
    socket: UnixStream,
    settings: Settings,
    command: &Command,
    caller: &mut dyn Caller,
) -> Result<Ending> {
    let command = serde_json::value::to_raw_value(command).map_err(|error| error!(BadRequest, "{error}"))?;
    if command.get().len() > MAX_MESSAGE_BYTES - PIECE_BYTES {
        bail!(BadRequest, "the command is larger than the limit of {} MiB; split it", MAX_MESSAGE_BYTES >> 20);
    }
    let request = Request { build: Build::current(), settings, caller: own_context(), command };
    let lost = |cause: &str| {
        let log = directory.log_path();
        error!(
            Unavailable,
            "lost the connection to the server ({cause}), so a write may or may not have been committed; see {}",
            log.display()
        )
    };
    tokio::runtime::Builder::new_current_thread().enable_io().build()?.block_on(async {
        let (uploads, queued) = mpsc::channel(4);
        let _ = uploads.try_send(Upload::Request(request));
        let mut replies = open_call(socket, queued).await.map_err(|status| lost(status.message()))?;
        loop {
            match replies.message().await.map_err(|status| lost(status.message()))?.ok_or_else(|| lost("no reply"))? {
                Reply::Output(bytes) => caller.write_output(&bytes)?,
                Reply::KeepRunning => caller.keep_running(),
                Reply::SendInput(index) => {
                    let (open, uploads) = (caller.input(index)?, uploads.clone());
                    std::thread::spawn(move || {
                        let ending = upload(open, &uploads).map_err(Error::from);
                        uploads.blocking_send(Upload::InputEnd(ending)).is_ok()
                    });
                }
                Reply::Progress(progress) => caller.progress(progress),
                Reply::Rejected(json_lines) => caller.rejected(&json_lines)?,
                Reply::ForgetRejected => caller.forget_rejected()?,
                Reply::AboutToCommit => {
                    caller.about_to_commit()?;
                    // If this fails, the next reply says why.
                    let _ = uploads.send(Upload::Proceed).await;
                }
                Reply::Read(notice) => caller.read_notice(notice),
                Reply::Done(outcome) => return Ok(Ending::Done(outcome)),
                Reply::Restart(settings) => return Ok(Ending::Restart(settings)),
                Reply::Failed(error) => return Err(error),
            }
        }
    })
}

fn own_context() -> CallerContext {
    // The mask can be read only by setting it. No other thread makes files meanwhile.
    let umask = rustix::process::umask(Mode::RWXG | Mode::RWXO);
    rustix::process::umask(umask);
    CallerContext {
        directory: std::env::current_dir().ok().map(Into::into),
        umask: umask.bits() as _,
        environment: std::env::vars_os().collect(),
    }
}

async fn open_call(socket: UnixStream, uploads: mpsc::Receiver<Upload>) -> tonic::Result<tonic::Streaming<Reply>> {
    socket.set_nonblocking(true)?;
    let (sender, connection) = hyper::client::conn::http2::Builder::new(TokioExecutor::new())
        .initial_stream_window_size(WINDOW_BYTES)
        .initial_connection_window_size(WINDOW_BYTES)
        .max_frame_size(PIECE_BYTES as u32)
        .handshake(TokioIo::new(tokio::net::UnixStream::from_std(socket)?))
        .await
        .map_err(|error| tonic::Status::from_error(error.into()))?;
    tokio::spawn(connection);
    let service = tower::service_fn(move |request| sender.clone().send_request(request));
    let mut grpc = tonic::client::Grpc::with_origin(service, http::Uri::from_static("http://localhost"))
        .max_decoding_message_size(MAX_MESSAGE_BYTES);
    let path = http::uri::PathAndQuery::from_static(RUN_PATH);
    let uploads = tonic::Request::new(ReceiverStream::new(uploads));
    Ok(grpc.streaming(uploads, path, Tagged::<Upload, Reply>::default()).await?.into_inner())
}

/// Sends each piece as soon as it is read, so a slow producer's lines are not held back.
fn upload(open: OpenInput, uploads: &mpsc::Sender<Upload>) -> io::Result<()> {
    let (mut input, mut buffer) = (open()?, vec![0; PIECE_BYTES]);
    loop {
        let length = input.read(&mut buffer)?;
        if length == 0 || uploads.blocking_send(Upload::Input(Bytes::copy_from_slice(&buffer[..length]))).is_err() {
            return Ok(());
        }
    }
}
