//! The server process: takes a data directory, listens on its socket, and leaves it in order.
//!
//! One thread handles every connection, so that busy cores never delay a cancellation. Each command
//! has a thread of its own, and the engine has one per core.

use crate::cli_service::CliService;
use crate::client;
use crate::lifecycle::Lifecycle;
use crate::local::{Directory, LOCK, SOCKET, STORE, TEMP};
use crate::protocol::{Command, PIECE_BYTES, Settings, WINDOW_BYTES};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustix::fs::Mode;
use rustix::process::{Resource, Rlimit, Signal};
use std::fs::File;
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::task::TaskTracker;
use weir_engine::Engine;
use weir_types::Result;

const DEFAULT_IDLE_EXIT: Duration = Duration::from_secs(300);
const CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// How long an exiting server waits for clients to take their last replies.
const FAREWELL: Duration = Duration::from_secs(2);

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Role {
    /// Started by a client that holds the start lock, and waits for a report on standard output.
    Background,
    /// Started by `weir serve`.
    Foreground,
}

/// Serves the directory until told to stop or, in the background, until idle. It takes over the
/// process: the working directory, the umask and the handling of signals.
pub fn serve(directory: &Directory, flags: Settings, role: Role) -> Result<()> {
    let settings = flags.or(Settings {
        memory_limit_bytes: Some(weir_engine::default_memory_limit_bytes()),
        idle_exit: (role == Role::Background).then_some(DEFAULT_IDLE_EXIT),
    });
    let lifecycle = Arc::new(Lifecycle::new(role, settings));
    let opened = open(directory, settings, role);
    if role == Role::Background {
        // The starter may be gone, which changes nothing for the server.
        let _ = serde_json::to_writer(std::io::stdout(), &opened.as_ref().map(|_| ()));
        let _ = std::io::Write::flush(&mut std::io::stdout());
        rustix::stdio::dup2_stdout(std::io::stderr()).map_err(std::io::Error::from)?;
    }
    let Opened { engine, listener, _lock } = opened?;
    tracing::info!("serving {} as process {}", directory.path().display(), std::process::id());
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .thread_name("command")
        .thread_stack_size(weir_engine::STACK_BYTES)
        .build()?;
    runtime.block_on(listen(listener, CliService::new(engine.clone(), lifecycle.clone()), &lifecycle, &engine))?;
    tracing::info!("stopping");
    engine.close()
}

struct Opened {
    engine: Arc<Engine>,
    listener: UnixListener,
    _lock: File,
}

fn open(directory: &Directory, settings: Settings, role: Role) -> Result<Opened> {
    let _starting = match role {
        Role::Background => None,
        Role::Foreground => {
            let starting = directory.lock_start()?;
            client::dismiss(directory, &Command::MakeWay)?;
            Some(starting)
        }
    };
    let _lock = directory.lock(LOCK)?;
    // With relative paths, a server whose directory was deleted cannot harm a new one of that name.
    std::env::set_current_dir(directory.path()).map_err(|error| directory.failure("cannot enter", error))?;
    rustix::process::umask(Mode::RWXG | Mode::RWXO);
    let files = rustix::process::getrlimit(Resource::Nofile);
    // A refusal leaves the limit that the user has.
    let _ = rustix::process::setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files });

    // Both are left by a server that was killed, and absent otherwise.
    let _ = std::fs::remove_file(SOCKET);
    let _ = std::fs::remove_dir_all(TEMP);
    std::fs::create_dir_all(TEMP).map_err(|error| directory.failure("cannot write to", error))?;
    let memory_limit_bytes = settings.memory_limit_bytes.expect("the default was filled in");
    let engine = Engine::open(Path::new(STORE), Path::new(TEMP), memory_limit_bytes)
        .map_err(|error| error.context(format!("cannot open the database in {}", directory.path().display())))?;
    let listener = UnixListener::bind(SOCKET).map_err(|error| directory.failure("cannot listen in", error))?;
    Ok(Opened { engine, listener, _lock })
}

async fn listen(listener: UnixListener, service: CliService, lifecycle: &Lifecycle, engine: &Engine) -> Result<()> {
    listener.set_nonblocking(true)?;
    let listener = tokio::net::UnixListener::from_std(listener)?;
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    // Caught, the limit on file sizes fails one write instead of killing the server.
    let _too_large = signal(SignalKind::from_raw(Signal::XFSZ.as_raw()))?;
    let mut checks = tokio::time::interval_at(tokio::time::Instant::now() + CHECK_INTERVAL, CHECK_INTERVAL);
    let connections = TaskTracker::new();
    let mut http2 = hyper::server::conn::http2::Builder::new(TokioExecutor::new());
    http2.initial_stream_window_size(WINDOW_BYTES).initial_connection_window_size(WINDOW_BYTES);
    http2.max_frame_size(PIECE_BYTES as u32);
    loop {
        tokio::select! {
            biased;
            () = lifecycle.closing.cancelled() => break,
            _ = terminate.recv() => lifecycle.stop(),
            _ = interrupt.recv() => lifecycle.stop(),
            _ = checks.tick() => {
                // Without its socket, the directory was deleted and nobody can call again.
                if (lifecycle.has_idled_out() && !engine.has_transfer_work()) || !Path::new(SOCKET).exists() {
                    lifecycle.closing.cancel();
                }
            }
            accepted = listener.accept() => match accepted {
                Ok((socket, _)) => drop(connections.spawn(http2.serve_connection(TokioIo::new(socket), service.clone()))),
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    tokio::time::sleep(CHECK_INTERVAL).await;
                }
            },
        }
    }
    let _ = std::fs::remove_file(SOCKET);
    drop(listener);
    lifecycle.no_commands().await;
    connections.close();
    let _ = tokio::time::timeout(FAREWELL, connections.wait()).await;
    Ok(())
}
