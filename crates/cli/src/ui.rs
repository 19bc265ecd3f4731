//! `ui`: has the local server open the console, and sends a browser there.

use crate::database::Database;
use crate::failure::Failure;
use crate::streams::{note, print};
use weir_server::client::Caller;
use weir_server::operations::{ConsoleLinks, ConsoleOptions, OperationCommand};
use weir_server::protocol::Command;
use weir_types::{Error, Result, error};

#[derive(clap::Args)]
pub struct Ui {
    /// The port on 127.0.0.1 [default: any that is free]
    #[arg(long)]
    port: Option<u16>,
    /// Only print the link
    #[arg(long)]
    no_open: bool,
    /// Let the console's queries read and write under this directory or s3://bucket/prefix. It may repeat
    #[arg(long, value_name = "PREFIX")]
    allow_path: Vec<String>,
}

impl Ui {
    pub fn run(mut self, database: &Database) -> Result<(), Failure> {
        if let Database::Remote(..) = database {
            let advice = "`ui` opens a local database. A server's console is at the address of its --http listener";
            return Err(Failure::Misuse(advice.into()));
        }
        let allowed_paths = self.allow_path.iter().map(|prefix| full_path(prefix)).collect::<Result<_>>()?;
        let options = ConsoleOptions { port: self.port.unwrap_or(0), allowed_paths };
        database.run(&Command::Operation(OperationCommand::Console(options)), &mut self).map(drop)
    }
}

impl Caller for Ui {
    fn write_output(&mut self, bytes: &[u8]) -> Result<()> {
        let ConsoleLinks { to_print, to_launch } =
            serde_json::from_slice(bytes).map_err(|_| error!(Internal, "no link came"))?;
        if let Err(Failure::Refused(error)) = print(&format!("{to_print}\n")) {
            return Err(error);
        }
        note("This link opens the console once, within 10 minutes. Ctrl+C closes the console.");
        if !self.no_open && has_desktop() {
            // Some launchers return only when the browser exits.
            std::thread::spawn(move || {
                if webbrowser::open(&to_launch).is_err() {
                    note("No browser could be started, so open the link yourself.");
                }
            });
        }
        Ok(())
    }
}

/// The server has another current directory.
fn full_path(prefix: &str) -> Result<String> {
    if prefix.contains("://") {
        return Ok(prefix.into());
    }
    let path = std::path::absolute(prefix).map_err(|cause| Error::io(format_args!("--allow-path {prefix}"), cause))?;
    path.into_os_string().into_string().map_err(|_| error!(BadRequest, "the full path of {prefix} is not UTF-8"))
}

/// Without one, a browser for terminals would be started, which cannot show the page.
fn has_desktop() -> bool {
    let is_set = |name| std::env::var_os(name).is_some_and(|value| !value.is_empty());
    match cfg!(target_os = "macos") {
        true => !is_set("SSH_CONNECTION"),
        false => ["BROWSER", "DISPLAY", "WAYLAND_DISPLAY"].into_iter().any(is_set),
    }
}
