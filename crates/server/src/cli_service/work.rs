//! How commands appear in the list of running queries.

use crate::export_protocol::{ExportCommand, ExportSource};
use crate::protocol::{Command, TopicCommand};
use std::sync::Arc;
use weir_engine::{Interface, Work};
use weir_formats::Progress;

/// `None` for one that only looks at the catalog or changes it, and so is over at once.
pub fn of(command: &Command, progress: &Arc<Progress>) -> Option<Work> {
    let plain = |kind, text: &str| Work::new(Interface::Cli, kind, text);
    let counted = |kind, text| plain(kind, text).with_progress(progress.clone());
    Some(match command {
        Command::Query(query) => plain(Work::QUERY, &query.text),
        Command::Shell(command) => plain(Work::QUERY, command.text()?),
        Command::ReadTable { range, .. } | Command::CountRows { range } => plain("table read", &range.table),
        Command::Import { options, .. } => counted("import", &options.table),
        Command::Infer { options, .. } => plain("infer", &options.table),
        // What is searched for is often somebody's name or number.
        Command::Search { search, .. } => plain("search", &search.path),
        Command::Generate(options) => counted("generate", &options.table),
        Command::Compact => plain("compact", weir_types::DATABASE),
        Command::Topic(TopicCommand::Write { options, .. }) => plain("topic write", &options.topic),
        Command::Topic(TopicCommand::Read { options, .. }) => plain("topic read", &options.topic),
        Command::Topic(TopicCommand::WaitForTransfer { path, .. }) => plain("transfer wait", path),
        Command::Export(command) => match &**command {
            ExportCommand::File { export, .. } => {
                let (ExportSource::Table { path: text, .. } | ExportSource::Query { text, .. }) = &export.source;
                counted("export", text)
            }
            ExportCommand::Dump { options, .. } => counted("dump", &options.path),
            ExportCommand::Restore { options, .. } => counted("restore", &options.path),
            ExportCommand::Check { .. } => counted("check", weir_types::DATABASE),
        },
        _ => return None,
    })
}
