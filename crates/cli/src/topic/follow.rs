//! `topic write --follow`: a log's lines, each exactly once.
//!
//! The place in the log is committed with the lines, as the producer's cursor. So after any break, of this process
//! or of the server, the topic itself says where to go on.

use super::tail::Tail;
use crate::database::Database;
use crate::failure::{Failure, unexpected};
use std::path::Path;
use std::time::Duration;
use weir_server::client::{Caller, OpenInput};
use weir_server::protocol::{Command, FileCursor, InputName, Outcome, TopicCommand, TopicWrite};
use weir_types::{Error, ErrorKind};

/// A quiet file is looked at less and less often, between these bounds.
const PAUSES: (Duration, Duration) = (Duration::from_millis(2), Duration::from_millis(100));
const RETRY_PAUSE: Duration = Duration::from_millis(200);
/// So many failures in a row are no passing restart of the server.
const MAX_RETRIES: usize = 10;

pub fn run(database: &Database, mut options: TopicWrite, path: &Path, to_end: bool) -> Result<(), Failure> {
    let unreadable = |error| Error::io(format!("cannot follow {}", path.display()), error);
    let directory = std::path::absolute(path).and_then(|path| path.parent().unwrap_or(&path).canonicalize());
    let path = directory.map_err(unreadable)?.join(path.file_name().unwrap_or_default());
    options.producer.get_or_insert_with(|| FileCursor::producer_for(&path, matches!(database, Database::Remote(..))));
    let mut retries = 0;
    loop {
        match resume(database, &options, &path, to_end, &mut retries) {
            Err(Failure::Refused(error)) if is_passing(&error) && retries < MAX_RETRIES => retries += 1,
            outcome => return outcome,
        }
        std::thread::sleep(RETRY_PAUSE);
    }
}

/// The server went away, or another follower of the same file got there first.
fn is_passing(error: &Error) -> bool {
    matches!(error.kind, ErrorKind::Aborted | ErrorKind::Unavailable | ErrorKind::Cancelled)
}

fn resume(
    database: &Database,
    options: &TopicWrite,
    path: &Path,
    to_end: bool,
    retries: &mut usize,
) -> Result<(), Failure> {
    let unreadable = |error| Failure::Misuse(format!("cannot follow {}: {error}", path.display()));
    let (topic, producer) = (options.topic.clone(), options.producer.clone().unwrap_or_default());
    let Outcome::Cursor(mut stored) =
        database.run(&Command::Topic(TopicCommand::GetCursor { path: topic, producer }), &mut ())?
    else {
        return Err(unexpected());
    };
    let (mut tail, mut pause) = (Tail::resume(path, stored.as_deref()).map_err(unreadable)?, PAUSES.0);
    tail.piece_bytes = options.shrunk(tail.piece_bytes);
    loop {
        // The first place is stored at once, since the log may be rotated before a first line is read.
        let lines = if stored.is_none() { Some(Vec::new()) } else { tail.next().map_err(unreadable)? };
        let Some(lines) = lines else {
            if to_end {
                return Ok(());
            }
            std::thread::sleep(pause);
            (pause, *retries) = ((pause + pause / 8).min(PAUSES.1), 0);
            continue;
        };
        let to = tail.cursor();
        let cursor = Some(FileCursor { from: stored.replace(to.clone()), to });
        let input = InputName { name: path.display().to_string(), handle: None };
        let command = TopicCommand::Write { options: TopicWrite { cursor, ..options.clone() }, input };
        database.run(&Command::Topic(command), &mut Lines(lines)).map_err(|failure| with_place(failure, &tail))?;
        (pause, *retries) = (PAUSES.0, 0);
    }
}

/// The server counts messages from the start of what it was sent.
fn with_place(mut failure: Failure, tail: &Tail) -> Failure {
    if let Failure::Refused(error) = &mut failure
        && let Some((number, cause)) = error.message.strip_prefix("message ").and_then(|rest| rest.split_once(": "))
        && let Some(place) = number.parse().ok().and_then(|number| tail.place_of(number).ok())
    {
        error.message = format!("{place}: {cause}");
    }
    failure
}

struct Lines(Vec<u8>);

impl Caller for Lines {
    fn input(&mut self, _index: usize) -> weir_types::Result<OpenInput> {
        let lines = std::mem::take(&mut self.0);
        Ok(Box::new(|| Ok(Box::new(std::io::Cursor::new(lines)))))
    }
}
