//! The server process: takes a data directory, listens on its socket and the network, and leaves it in order.
//!
//! Connections have threads of their own, so that busy cores never delay a cancellation. Each command
//! has a thread too, and the engine has one per core.

use crate::client;
use crate::connections::Connections;
use crate::lifecycle::Lifecycle;
use crate::local::{Directory, LOCK, SOCKET, STORE, TEMP};
use crate::network::{Listener, Network};
use crate::nodes::WORKER_STORE;
use crate::protocol::{Command, Settings};
use crate::site::Site;
use futures::FutureExt;
use futures::future::OptionFuture;
use rustix::fs::Mode;
use rustix::process::{Resource, Rlimit, Signal};
use std::fs::File;
use std::io::Write;
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;
use tokio::signal::unix::{SignalKind, signal};
use weir_engine::{Caller, Cancel, Checked, Engine, Gate, Policy, SegmentSettings};
use weir_formats::Progress;
use weir_types::Result;

const DEFAULT_IDLE_EXIT: Duration = Duration::from_secs(300);
const CHECK_INTERVAL: Duration = Duration::from_secs(1);
const DRAIN_CHECK_INTERVAL: Duration = Duration::from_millis(2);
/// How long an exiting server waits for clients to take their last replies.
const FAREWELL: Duration = Duration::from_secs(2);
/// For local commands, which no limit counts, and for work beside requests.
const SPARE_THREADS: usize = 512;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Role {
    /// Started by a client that holds the start lock, and waits for a report on standard output.
    Background,
    /// Started by `weir serve`.
    Foreground,
}

/// Serves the directory until told to stop or, in the background, until idle. It takes over the
/// process: the working directory, the umask and the handling of signals.
pub fn serve(directory: &Directory, flags: Settings, role: Role, network: Network) -> Result<()> {
    let settings = flags.or(Settings {
        memory_limit_bytes: Some(weir_engine::default_memory_limit_bytes()),
        idle_exit: (role == Role::Background).then_some(DEFAULT_IDLE_EXIT),
    });
    // These come first, so that a mistake in them leaves a background server running.
    let (listeners, site, context) = (network.bind()?, Site::of(&network)?, client::own_context());
    let (cache_bytes, is_worker) = (network.segment_cache_bytes, network.primary().is_some());
    let rights = || (network.allowances.clone(), context.clone());
    let candidate = network.node.as_ref().map(|node| node.prepare(&listeners, rights(), cache_bytes)).transpose()?;
    let opened = if is_worker {
        open(directory, settings, role, WORKER_STORE, SegmentSettings::default())
    } else {
        let (url, started_in) = (network.segments.clone(), context.directory.clone().unwrap_or_default());
        open(directory, settings, role, STORE, SegmentSettings { url, cache_bytes, directory: started_in.into() })
    };
    if role == Role::Background {
        // The starter may be gone, which changes nothing for the server.
        let _ = serde_json::to_writer(std::io::stdout(), &opened.as_ref().map(|_| ()));
        let _ = std::io::stdout().flush();
        rustix::stdio::dup2_stdout(std::io::stderr()).map_err(std::io::Error::from)?;
    }
    let Opened { engine, socket, _lock } = opened?;
    tracing::info!("serving {} as process {}", directory.path().display(), std::process::id());
    let Network { allows_anonymous, allowances, limits, drain_time, .. } = network;
    let gate = Gate::new(engine.clone(), Policy { allows_anonymous, allowances, limits, context });
    if !listeners.is_empty() && !is_worker && !gate.admits_anyone() {
        tracing::warn!("nobody can log in yet; `weir user create NAME --admin` makes the first administrator");
    }
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .enable_all()
        .thread_name("command")
        .thread_stack_size(weir_engine::STACK_BYTES)
        .max_blocking_threads(limits.requests + SPARE_THREADS)
        .build()?;
    let lifecycle = Arc::new(Lifecycle::new(role, settings, gate.clone()));
    let served = runtime.block_on(async {
        let nodes = candidate.map(|candidate| candidate.join(&engine)).transpose()?;
        let connections = Connections::new(gate.clone(), lifecycle.clone(), site, nodes);
        listen(&connections, socket, listeners, &lifecycle, drain_time).await
    });
    tracing::info!("stopping");
    drop(runtime);
    served.and(engine.close())
}

/// Checks a directory whose server cannot start, in this process.
pub fn check_unopened(directory: &Directory, settings: Settings, save: Option<&Path>) -> Result<Checked> {
    let (_starting, _lock) = (directory.lock_start()?, directory.lock(LOCK)?);
    let memory_limit_bytes = settings.memory_limit_bytes.unwrap_or_else(weir_engine::default_memory_limit_bytes);
    let engine = Engine::salvage(&directory.path().join(STORE), &directory.path().join(TEMP), memory_limit_bytes)?;
    engine.session(Cancel::default(), Caller::local(client::own_context())).check(save, &Progress::default())
}

struct Opened {
    engine: Arc<Engine>,
    socket: UnixListener,
    _lock: File,
}

fn open(
    directory: &Directory,
    settings: Settings,
    role: Role,
    store: &str,
    segments: SegmentSettings,
) -> Result<Opened> {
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
    let engine = Engine::open(Path::new(store), Path::new(TEMP), memory_limit_bytes, segments)
        .map_err(|error| error.context(format!("cannot open the database in {}", directory.path().display())))?;
    let socket = UnixListener::bind(SOCKET).map_err(|error| directory.failure("cannot listen in", error))?;
    Ok(Opened { engine, socket, _lock })
}

async fn listen(
    connections: &Arc<Connections>,
    socket: UnixListener,
    listeners: Vec<Listener>,
    lifecycle: &Lifecycle,
    drain_time: Duration,
) -> Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut signalled = async || tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} };
    // Caught, the limit on file sizes fails one write instead of killing the server.
    let _too_large = signal(SignalKind::from_raw(Signal::XFSZ.as_raw()))?;
    connections.accept_local(socket)?;
    for listener in listeners {
        // Whoever started the server may read these to learn the ports, or may have closed the pipe.
        let _ = writeln!(std::io::stdout(), "{}", listener.url()?);
        lifecycle.listeners.lock().push(listener.url()?);
        connections.accept(listener)?;
    }
    let gate = &lifecycle.gate;
    let watch = async {
        // Without its socket, the directory was deleted and nobody can call again.
        while !lifecycle.close_if_idle() && Path::new(SOCKET).exists() {
            tokio::time::sleep(CHECK_INTERVAL).await;
        }
    };
    // It ends before the server drains only if the cluster refuses this node.
    let staying = connections.nodes.clone().map(|nodes| tokio::spawn(nodes.stay(gate.clone())));
    let stayed = OptionFuture::from(staying).map(|stayed| stayed.and_then(Result::ok).unwrap_or(Ok(()))).shared();
    let patience = tokio::select! {
        Err(_) = stayed.clone() => Duration::ZERO,
        () = gate.draining.cancelled() => Duration::MAX,
        () = watch => Duration::MAX,
        () = signalled() => drain_time,
    };
    lifecycle.close();
    let _ = std::fs::remove_file(SOCKET);
    let drained = async || {
        let _ = stayed.clone().await;
        lifecycle.no_commands().await;
        while !gate.is_idle() {
            tokio::time::sleep(DRAIN_CHECK_INTERVAL).await;
        }
    };
    tokio::select! {
        _ = tokio::time::timeout(patience, drained()) => {}
        () = signalled() => {}
    }
    lifecycle.stop();
    lifecycle.no_commands().await;
    let stayed_well = stayed.clone().await;
    connections.nodes.iter().for_each(|nodes| nodes.closing.cancel());
    connections.open.close();
    let _ = tokio::time::timeout(FAREWELL, async { tokio::join!(drained(), connections.open.wait()) }).await;
    stayed_well
}
