//! The database that the global flags choose.

use crate::args::Global;
use crate::failure::Failure;
use weir_server::Role;
use weir_server::client::{self, Caller};
use weir_server::local::Directory;
use weir_server::protocol::{Command, Outcome, Settings, default_memory_limit_bytes};

pub struct Database {
    directory: Directory,
    settings: Settings,
}

impl Database {
    pub fn chosen_by(flags: &Global) -> Result<Self, Failure> {
        let connection = flags.connection()?;
        if let Some((endpoint, source)) = connection.get("endpoint") {
            let advice = "remote servers are not supported; with no endpoint, the database is the local one";
            return Err(Failure::Misuse(format!("{source} gives the endpoint {endpoint}, but {advice}")));
        }
        if let Some((path, source)) =
            connection.get("database").filter(|(path, _)| path.trim_end_matches('/') != "/local")
        {
            return Err(Failure::Misuse(format!("{source} gives the database {path}, but the local one is /local")));
        }
        Self::local(flags)
    }

    /// Whatever the connection settings say.
    pub fn local(flags: &Global) -> Result<Self, Failure> {
        let path = flags.data.clone().or_else(|| Some(dirs::data_dir()?.join("weir")));
        let path = path.ok_or_else(|| Failure::Misuse("there is no home directory; give --data DIR".into()))?;
        let settings =
            Settings { memory_limit_bytes: flags.memory_limit.map(|size| size.as_u64()), idle_exit: flags.idle_exit };
        Ok(Self { directory: Directory::new(&path)?, settings: settings.checked()? })
    }

    pub fn run(&self, command: &Command, caller: &mut dyn Caller) -> Result<Outcome, Failure> {
        Ok(client::run(&self.directory, self.settings, command, caller)?)
    }

    pub fn serve(&self, role: Role) -> Result<(), Failure> {
        crate::allocator::serve_within(self.settings.memory_limit_bytes.unwrap_or_else(default_memory_limit_bytes));
        tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false).log_internal_errors(false).init();
        Ok(weir_server::serve(&self.directory, self.settings, role)?)
    }

    pub fn stop(&self) -> Result<(), Failure> {
        Ok(client::stop(&self.directory)?)
    }
}
