//! `export file`, `tools dump`, `tools restore` and `check`, as calls of a session.

use super::link::Link;
use super::results::Destination;
use crate::export_protocol::{ExportCommand, ExportOutcome};
use weir_engine::Session;
use weir_types::Result;

pub fn run(session: &Session<'_>, command: ExportCommand, link: &Link) -> Result<ExportOutcome> {
    match command {
        ExportCommand::File { export, output } => {
            let mut destination = Destination::new(output, link);
            match session.export(&export, &mut destination, &link.progress) {
                Err(_) if destination.reader_left() => Ok(ExportOutcome::ReaderLeft),
                exported => exported.map(ExportOutcome::Exported),
            }
        }
        ExportCommand::Dump { options, directory } => {
            session.dump(&options, directory.as_ref(), &link.progress).map(ExportOutcome::Copied)
        }
        ExportCommand::Restore { options, directory } => {
            session.restore(&options, directory.as_ref(), &link.progress).map(ExportOutcome::Copied)
        }
        ExportCommand::Check { save } => {
            session.check(save.as_ref().map(AsRef::as_ref), &link.progress).map(ExportOutcome::Checked)
        }
    }
}
