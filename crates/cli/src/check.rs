//! `weir check`.

use crate::database::Database;
use crate::export::run_metered;
use crate::failure::{Failure, unexpected};
use crate::pretty::printable;
use crate::streams::{note, print};
use std::path::PathBuf;
use weir_server::export_protocol::{Checked, Damage, ExportCommand, ExportOutcome};
use weir_types::{ErrorKind, error};

#[derive(clap::Args)]
pub struct Check {
    /// Write all that is intact to this new or empty directory, as a dump
    #[arg(long, value_name = "DIR")]
    save: Option<PathBuf>,
}

impl Check {
    pub fn run(self, database: &Database) -> Result<(), Failure> {
        let Checked { findings, saved } = self.examine(database)?;
        for Damage { path, cause, loss, .. } in &findings.damage {
            let line = format!("{}: {cause}. Lost: {loss}.", weir_types::full_path(path));
            print(&(printable(&line) + "\n"))?;
        }
        note(&format!("Files checked: {}. Faults: {}.", findings.files, findings.damage.len()));
        let advice = match self.save.zip(saved) {
            Some((directory, summary)) => {
                let directory = directory.display();
                crate::dump::report(summary, &format!("Saved into {directory}"));
                format!(
                    "`weir --data NEW tools restore -p . -i {directory} --with-users` makes a new one of what was saved"
                )
            }
            None => "`weir check --save DIR` saves the rest".into(),
        };
        if findings.damage.iter().any(|damage| !damage.is_mended) {
            return Err(error!(Damaged, "the database has damage; {advice}").into());
        } else if !findings.damage.is_empty() {
            return Err(error!(Damaged, "the database is whole again, but its disk has changed a file").into());
        }
        Ok(())
    }

    fn examine(&self, database: &Database) -> Result<Checked, Failure> {
        if let Database::Local(local) = database
            && let Err(error) = local.directory.connect_or_start(local.settings)
            && error.kind == ErrorKind::Damaged
        {
            return Ok(weir_server::check_unopened(&local.directory, local.settings, self.save.as_deref())?);
        }
        match run_metered(database, ExportCommand::Check { save: self.save.clone().map(Into::into) }, true)? {
            (ExportOutcome::Checked(checked), _) => Ok(checked),
            _ => Err(unexpected()),
        }
    }
}
