//! The commands that show and cancel what a server is doing.

use crate::Role;
use crate::lifecycle::Lifecycle;
use crate::local::STORE;
use crate::operations::{Host, OperationCommand, OperationOutcome, Status};
use weir_engine::Session;
use weir_types::Result;

pub fn run(session: &Session<'_>, command: OperationCommand, lifecycle: &Lifecycle) -> Result<OperationOutcome> {
    Ok(match command {
        OperationCommand::Status { .. } => OperationOutcome::Status(Box::new(Status {
            version: env!("CARGO_PKG_VERSION").into(),
            started: lifecycle.gate.started,
            host: session.is_administrator().then(|| host(lifecycle)).transpose()?,
            overview: session.overview()?,
            queries: session.running_queries(),
        })),
        OperationCommand::ListQueries => OperationOutcome::Queries(session.running_queries()),
        OperationCommand::CancelQuery { id } => OperationOutcome::Cancelled { has_ended: session.cancel_query(id)? },
        OperationCommand::Console(_) => unreachable!("a console has no session of its own"),
    })
}

fn host(lifecycle: &Lifecycle) -> Result<Host> {
    // Files come and go during the walk.
    let files = walkdir::WalkDir::new(STORE).into_iter().filter_map(|entry| entry.ok()?.metadata().ok());
    Ok(Host {
        process: std::process::id(),
        is_background: lifecycle.role == Role::Background,
        listeners: lifecycle.listeners.lock().clone(),
        memory_limit_bytes: lifecycle.settings.memory_limit_bytes,
        directory: std::env::current_dir()?.display().to_string(),
        stored_bytes: files.filter(|own| own.is_file()).map(|file| file.len()).sum(),
        free_bytes: lifecycle.gate.engine.free_disk_bytes()?,
    })
}
