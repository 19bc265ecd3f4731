//! The database that the global flags choose.

use crate::args::Global;
use crate::failure::Failure;
use std::fmt;
use std::sync::Arc;
use weir_auth::{Connector, Credentials, Endpoint};
use weir_server::Role;
use weir_server::client::{self, Caller};
use weir_server::local::Directory;
use weir_server::network::Network;
use weir_server::protocol::{Command, Outcome, Settings, default_memory_limit_bytes};

#[derive(Clone)]
pub enum Database {
    Local(Local),
    Remote(Box<Connector>, Settings),
}

#[derive(Clone)]
pub struct Local {
    pub directory: Directory,
    pub settings: Settings,
}

impl Database {
    pub fn chosen_by(flags: &Global) -> Result<Self, Failure> {
        let connection = flags.connection()?;
        if let Some((path, source)) =
            connection.get("database").filter(|(path, _)| path.trim_end_matches('/') != weir_types::DATABASE)
        {
            return Err(Failure::Misuse(format!("{source} gives the database {path}, but Weir's is always /local")));
        }
        match connection.connector()? {
            Some(connector) => Ok(Self::Remote(connector.into(), settings(flags)?)),
            None => Local::chosen_by(flags).map(Self::Local),
        }
    }

    pub fn run(&self, command: &Command, caller: &mut dyn Caller) -> Result<Outcome, Failure> {
        Ok(self.call(command, caller)?)
    }

    pub fn call(&self, command: &Command, caller: &mut dyn Caller) -> weir_types::Result<Outcome> {
        match self {
            Self::Local(Local { directory, settings }) => client::run(directory, *settings, command, caller),
            Self::Remote(connector, settings) => client::run_remote(connector, *settings, command, caller),
        }
    }

    /// For speaking YDB's protocol.
    pub fn connector(&self) -> Connector {
        match self {
            Self::Remote(connector, _) => Connector::clone(connector),
            Self::Local(local) => {
                let Local { directory, settings } = local.clone();
                let open = move || directory.connect_or_start(settings);
                Connector::new(Endpoint::Local(Arc::new(open)), Credentials::None)
            }
        }
    }
}

impl fmt::Display for Database {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Local(local) => local.directory.path().display().fmt(f),
            Self::Remote(connector, _) => connector.endpoint().fmt(f),
        }
    }
}

impl Local {
    /// Whatever the connection settings say.
    pub fn chosen_by(flags: &Global) -> Result<Self, Failure> {
        let path = flags.data.clone().or_else(|| Some(dirs::data_dir()?.join("weir")));
        let path = path.ok_or_else(|| Failure::Misuse("there is no home directory; give --data DIR".into()))?;
        Ok(Self { directory: Directory::new(&path)?, settings: settings(flags)? })
    }

    pub fn serve(&self, role: Role, network: Network) -> Result<(), Failure> {
        crate::allocator::serve_within(self.settings.memory_limit_bytes.unwrap_or_else(default_memory_limit_bytes));
        Ok(weir_server::serve(&self.directory, self.settings, role, network)?)
    }

    pub fn stop(&self) -> Result<(), Failure> {
        Ok(client::stop(&self.directory)?)
    }
}

fn settings(flags: &Global) -> Result<Settings, Failure> {
    let memory_limit_bytes = flags.memory_limit.map(|size| size.as_u64());
    Ok(Settings { memory_limit_bytes, idle_exit: flags.idle_exit }.checked()?)
}
