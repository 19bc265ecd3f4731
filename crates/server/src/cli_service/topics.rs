//! The topic commands, and messages in the layout that a read asked for.

use super::inputs;
use super::link::Link;
use super::results::Destination;
use crate::protocol::{Layout, Outcome, Output, ReadNotice, Reply, TopicCommand};
use base64::prelude::{BASE64_STANDARD, Engine};
use std::io::Write;
use std::sync::Arc;
use weir_engine::Session;
use weir_engine::topics::{MessageBatch, MessageSink, Messages, message_columns};
use weir_formats::{OutputFormat, encoded};
use weir_types::topic::MessageField;
use weir_types::{Column, Error, Result};

/// A row may be a hundred times the size of its message, so only so many are encoded at a time.
const MAX_ROWS: usize = 8192;

pub fn run(session: &Session<'_>, command: TopicCommand, link: &Arc<Link>) -> Result<Outcome> {
    match command {
        TopicCommand::Create { path, changes } => session.create_topic(&path, &changes)?,
        TopicCommand::Alter { path, changes } => session.alter_topic(&path, &changes)?,
        TopicCommand::Drop { path } => session.drop_topic(&path)?,
        TopicCommand::Seek { path, consumer, partition, to } => session.seek(&path, &consumer, partition, to)?,
        TopicCommand::DropTransfer { path } => session.drop_transfer(&path)?,
        TopicCommand::WaitForTransfer { path, timeout } => session.wait_for_transfer(&path, timeout)?,
        TopicCommand::GetCursor { path, producer } => {
            return session.producer_cursor(&path, &producer).map(Outcome::Cursor);
        }
        TopicCommand::Write { options, input } => {
            let input = inputs::open(vec![input], link).next().expect("one was named")?;
            return session.write_topic(&options, input).map(Outcome::Counted);
        }
        TopicCommand::Read { options, layout, is_base64, output: Output { format, terminal_width, handle } } => {
            let destination = Destination::new(handle, link);
            let commits = options.commits;
            let mut printer = MessagePrinter { destination, link, layout, is_base64, format, terminal_width, commits };
            return match session.read_topic(&options, &mut printer) {
                Err(_) if printer.destination.reader_left() => Ok(Outcome::ReaderLeft),
                read => read.map(|()| Outcome::Finished),
            };
        }
    }
    Ok(Outcome::Finished)
}

struct MessagePrinter<'a> {
    destination: Destination<'a>,
    link: &'a Link,
    layout: Layout,
    is_base64: bool,
    format: OutputFormat,
    terminal_width: Option<usize>,
    commits: bool,
}

impl MessagePrinter<'_> {
    fn transformed(&self, batch: &MessageBatch) -> Result<Messages> {
        match self.is_base64 {
            true => Messages::from_bodies(batch.messages.bodies().map(|body| BASE64_STANDARD.encode(body))),
            false => Ok(batch.messages.clone()),
        }
    }

    /// A pipe may take only part of a write, so `written` counts the messages whose last byte it has.
    fn write_bodies(&mut self, batches: &[MessageBatch], written: &mut usize) -> Result<()> {
        let messages = batches.iter().map(|batch| self.transformed(batch)).collect::<Result<Vec<_>>>()?;
        let bodies = || messages.iter().flat_map(Messages::bodies);
        let is_lines = matches!(self.layout, Layout::Lines);
        let bytes = match &messages[..] {
            [one] if is_lines => one.lines(),
            _ if is_lines => messages.iter().map(Messages::lines).collect::<Vec<_>>().concat().into(),
            _ => bodies().collect::<Vec<_>>().concat().into(),
        };
        let mut sent = 0;
        while sent < bytes.len() {
            sent += self.destination.write(&bytes[sent..]).map_err(|error| {
                let mut left = if self.destination.is_direct() { sent } else { 0 };
                let is_out = |body: &&[u8]| {
                    left.checked_sub(body.len() + usize::from(is_lines)).map(|rest| left = rest).is_some()
                };
                *written = bodies().take_while(is_out).count();
                Error::io("cannot write the output", error)
            })?;
        }
        Ok(())
    }

    /// Writes so many rows at a time. Those before a message that the format cannot hold are still written.
    fn write_rows(
        &mut self,
        fields: &[(String, MessageField)],
        batches: &[MessageBatch],
        at_a_time: usize,
        written: &mut usize,
    ) -> Result<()> {
        for group in groups(batches, at_a_time) {
            match (self.encode_rows(fields, &group), count(&group)) {
                (Ok(rows), count) => {
                    self.destination.write_all(&rows)?;
                    self.confirm()?;
                    *written += count;
                }
                (Err(error), 0) => return Err(error),
                (Err(error), 1) => {
                    return Err(error.context(format!("partition {}, offset {}", group[0].partition, group[0].offset)));
                }
                (Err(_), count) => self.write_rows(fields, &group, count.div_ceil(2), written)?,
            }
        }
        Ok(())
    }

    /// What goes by way of the client is out once the client says so.
    fn confirm(&self) -> Result<()> {
        if self.commits && !self.destination.is_direct() { self.link.confirm() } else { Ok(()) }
    }

    fn encode_rows(&self, fields: &[(String, MessageField)], batches: &[MessageBatch]) -> Result<Vec<u8>> {
        let columns: Vec<_> = fields.iter().map(|(name, field)| Column::new(name, field.column().ty)).collect();
        let mut rows = message_columns(batches, &fields.iter().map(|(_, field)| *field).collect::<Vec<_>>())?;
        if self.is_base64 {
            rows = weir_engine::topics::with_base64_bodies(&rows)?;
        }
        encoded(self.format, &columns, rows, self.terminal_width)
    }
}

fn count(batches: &[MessageBatch]) -> usize {
    batches.iter().map(|batch| batch.messages.len()).sum()
}

/// At least one group, each of at most so many messages.
fn groups(batches: &[MessageBatch], most: usize) -> Vec<Vec<MessageBatch>> {
    let (mut groups, mut room) = (vec![Vec::new()], most);
    for batch in batches {
        let mut start = 0;
        while start < batch.messages.len() {
            if room == 0 {
                groups.push(Vec::new());
                room = most;
            }
            let end = batch.messages.len().min(start + room);
            groups.last_mut().expect("there is one from the start").push(batch.slice(start..end));
            (room, start) = (room - (end - start), end);
        }
    }
    groups
}

impl MessageSink for MessagePrinter<'_> {
    fn write(&mut self, batches: &[MessageBatch], written: &mut usize) -> Result<()> {
        if let Layout::Rows(fields) = &self.layout {
            return self.write_rows(&fields.clone(), batches, MAX_ROWS, written);
        }
        self.write_bodies(batches, written)?;
        self.confirm()?;
        *written = count(batches);
        Ok(())
    }

    fn note_start(&mut self, partition: u32, offset: u64) -> Result<()> {
        self.link.send(Reply::Read(ReadNotice::Started { partition, offset }))
    }

    fn note_expired(&mut self, partition: u32, messages: u64) -> Result<()> {
        self.link.send(Reply::Read(ReadNotice::Expired { partition, messages }))
    }

    fn check_open(&mut self) -> Result<()> {
        Ok(self.destination.check_open()?)
    }
}
