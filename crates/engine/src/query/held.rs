//! Results that wait for their transaction's commit, on disk if they are large.

use super::{Action, ResultSink, Rows};
use crate::Session;
use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use futures::{StreamExt, stream};
use std::fs::File;
use std::io::Seek;
use std::path::{Path, PathBuf};
use weir_types::{Column, Result};

/// A result set's batches stay in memory up to this size.
const IN_MEMORY_BYTES: usize = 4 << 20;
/// So many rows are worth releasing without waiting for more.
const FULL_ROWS: usize = 8192;

pub struct HeldResults {
    temp_dir: PathBuf,
    joins_sets: bool,
    sets: Vec<Set>,
    rows: usize,
}

struct Set {
    columns: Vec<Column>,
    first: Vec<RecordBatch>,
    /// An Arrow IPC stream.
    rest: Option<File>,
    /// It gives the rows, when their turn comes.
    action: Option<Action>,
}

impl HeldResults {
    pub fn new(temp_dir: &Path, joins_sets: bool) -> Self {
        Self { temp_dir: temp_dir.into(), joins_sets, sets: Vec::new(), rows: 0 }
    }

    pub fn is_full(&self) -> bool {
        self.rows >= FULL_ROWS
    }

    pub fn mark(&self) -> usize {
        self.sets.len()
    }

    pub fn forget_since(&mut self, mark: usize) {
        self.sets.truncate(mark);
    }

    /// With no `columns`, the action's rows are dropped.
    pub fn hold_action(&mut self, columns: &[Column], action: Action) {
        self.sets.push(Set { columns: columns.to_vec(), first: Vec::new(), rest: None, action: Some(action) });
    }

    pub fn release(&mut self, session: &Session<'_>, sink: &mut dyn ResultSink) -> Result<()> {
        self.rows = 0;
        let mut sets = std::mem::take(&mut self.sets).into_iter().peekable();
        while let Some(mut set) = sets.next() {
            if let Some(action) = set.action {
                let rows = Rows::of(session, action(session)?);
                (!set.columns.is_empty()).then(|| sink.result_set(&set.columns, rows)).transpose()?;
                continue;
            }
            let mut joined = 0;
            while let Some(next) = sets.next_if(|next| {
                self.joins_sets && set.rest.is_none() && next.action.is_none() && next.columns == set.columns
            }) {
                (set.rest, joined) = (next.rest, joined + 1);
                set.first.extend(next.first);
            }
            if let Some(batch) = set.first.first().filter(|_| joined > 0) {
                set.first = vec![concat_batches(&batch.schema(), &set.first)?];
            }
            let rest = set.rest.map(|file| StreamReader::try_new_buffered(file, None)).transpose()?;
            let batches = set.first.into_iter().map(Ok).chain(rest.into_iter().flatten().map(|batch| Ok(batch?)));
            sink.result_set(&set.columns, Rows::new(session, stream::iter(batches).boxed()))?;
        }
        Ok(())
    }
}

/// Holds results that are meant for the sink.
pub struct Holding<'a>(pub &'a mut HeldResults, pub &'a dyn ResultSink);

impl ResultSink for Holding<'_> {
    fn action(&mut self, columns: &[Column], action: Action) -> Result<()> {
        self.0.hold_action(columns, action);
        Ok(())
    }

    fn result_set(&mut self, columns: &[Column], rows: Rows) -> Result<()> {
        let Self(held, sink) = self;
        let checked = rows.map(|batch| batch.and_then(|batch| sink.check(columns, &batch).map(|()| batch)));
        let mut batches =
            checked.inspect(|batch| held.rows += batch.as_ref().map_or(0, RecordBatch::num_rows)).peekable();
        let (mut first, mut bytes, mut rest) = (Vec::new(), 0, None);
        while bytes < IN_MEMORY_BYTES
            && let Some(batch) = batches.next().transpose()?
        {
            bytes += batch.get_array_memory_size();
            first.push(batch);
        }
        if batches.peek().is_some() {
            let file = rest.insert(tempfile::tempfile_in(&held.temp_dir)?);
            let mut writer = StreamWriter::try_new_buffered(&*file, &first[0].schema())?;
            batches.try_for_each(|batch| Ok::<_, weir_types::Error>(writer.write(&batch?)?))?;
            writer.finish()?;
            writer.flush()?;
            drop(writer);
            file.rewind()?;
        }
        held.sets.push(Set { columns: columns.to_vec(), first, rest, action: None });
        Ok(())
    }
}
