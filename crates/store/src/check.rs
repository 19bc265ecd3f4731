//! Finding damage: every stored byte that a read could use is read from its file and checked.
//!
//! Nothing is repaired but the log. The result is a snapshot without the rows and messages that are lost, so that the
//! rest can be saved.

use crate::catalog::TableId;
use crate::key::{self, KeyRange};
use crate::reader::Reader;
use crate::segment::{LiveSegment, Segment, row_set};
use crate::state::{Edit, State, TableState};
use crate::threads::map_on_cores;
use crate::transaction::Transaction;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use std::sync::Arc;
use weir_files::Cache;
use weir_types::{Error, ErrorKind, Result};

/// For one segment's index and footer.
const CACHE_BYTES: usize = 16 << 20;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Damage {
    /// Of the table or the topic. For the log it is empty.
    pub path: String,
    /// It names the file.
    pub cause: String,
    pub loss: String,
    pub is_mended: bool,
}

impl Damage {
    pub(crate) fn new(path: &str, cause: Error, loss: impl Into<String>) -> Self {
        Self { path: path.into(), cause: cause.message, loss: loss.into(), is_mended: false }
    }

    pub(crate) fn mended(cause: Error, how: &str) -> Self {
        Self { is_mended: true, ..Self::new("", cause, format!("nothing, since {how}")) }
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Findings {
    pub files: usize,
    pub damage: Vec<Damage>,
}

impl Transaction {
    /// Gives what it found, and a snapshot of the rest, which is only for reading. `count` is told the bytes as they
    /// are checked.
    pub fn check_files(self, count: impl Fn(u64) + Sync) -> Result<(Findings, Self)> {
        self.require_administrator("check the database")?;
        let (mut state, reader) = (State::clone(&self.snapshot), &self.shared.reader);
        let mut damage = Vec::from_iter(self.shared.check_log()?);
        let segments =
            self.snapshot.tables.values().flat_map(|table| table.segments.iter().map(move |own| (table, own)));
        let segments = segments.collect_vec();
        let outcomes = map_on_cores(segments.iter(), segments.len(), |(table, live)| {
            self.cancel.check()?;
            let found = lost_in(&reader.with_cache(Cache::new(CACHE_BYTES)), table, &live.segment);
            found.inspect(|_| count(live.segment.layout.file_bytes()))
        });
        for ((table, live), outcome) in segments.iter().zip(outcomes) {
            let Some((cause, lost_blocks)) = outcome? else { continue };
            damage.push(self.snapshot.describe(table, live, cause, &lost_blocks)?);
            let lost = lost_blocks.iter().map(|&block| row_set(live.segment.block_rows(block)));
            let dead = lost.fold((*live.dead).clone(), |dead, rows| dead | rows);
            let rest = LiveSegment::new(Arc::new(Segment { lost_blocks, ..Segment::clone(&live.segment) }), dead);
            let table = Arc::make_mut(&mut state.tables[&table.table.id]);
            table.apply(Edit::Remove(vec![live.segment.id]));
            table.apply(Edit::Add(vec![rest]));
        }

        let mut blocks = Vec::new();
        for topic in self.snapshot.topics.by_id.values() {
            for (&number, partition) in &topic.partitions {
                blocks.extend(partition.blocks.values().map(|block| (&topic.topic, number, partition, block)));
            }
        }
        let outcomes = map_on_cores(blocks.iter(), blocks.len(), |(.., block)| {
            self.cancel.check()?;
            as_damage(reader.block_bytes(block)).inspect(|_| count(block.place.bytes()))
        });
        for ((topic, number, partition, block), outcome) in blocks.into_iter().zip(outcomes) {
            let Some(cause) = outcome? else { continue };
            let (first, last) = (block.offset.max(partition.extent.start), block.end() - 1);
            damage.push(Damage::new(&topic.path, cause, format!("offsets {first} to {last} of partition {number}")));
            let topic = Arc::make_mut(&mut Arc::make_mut(&mut state.topics).by_id[&topic.id]);
            Arc::make_mut(&mut topic.partitions[&number]).blocks.remove(&block.end());
        }

        let findings = Findings { files: 1 + segments.len() + state.topics.files.0.len(), damage };
        let mut rest = Self::on(self.shared.clone(), self.pass.clone(), state.into());
        rest.cancel = self.cancel.clone();
        Ok((findings, rest))
    }
}

/// The first fault in a segment, and the blocks that cannot be read.
fn lost_in(reader: &Reader, state: &TableState, segment: &Segment) -> Result<Option<(Error, Vec<usize>)>> {
    let Some(cause) = as_damage(reader.file(segment).verify())? else { return Ok(None) };
    let (columns, mut lost) = (state.table.typed(&state.table.stored_columns())?, Vec::new());
    for block in 0..segment.blocks() {
        lost.extend(
            as_damage(reader.blocks(segment, &columns, &[block], weir_files::Form::Plain, false))?.map(|_| block),
        );
    }
    Ok(Some((cause, lost)))
}

/// A bucket that is out of reach, or a lack of rights, says nothing of the bytes.
fn as_damage<T>(outcome: Result<T>) -> Result<Option<Error>> {
    match outcome {
        Err(error) if error.kind == ErrorKind::Damaged => Ok(Some(error)),
        other => other.map(|_| None),
    }
}

impl State {
    fn describe(&self, state: &TableState, live: &LiveSegment, cause: Error, lost: &[usize]) -> Result<Damage> {
        let (table, segment) = (&state.table, &live.segment);
        if let Some((path, index)) = self.index_with_id(table.id) {
            return Ok(Damage::new(path, cause, format!("no rows; drop index `{index}` and add it again")));
        }
        let rows: u64 = lost.iter().map(|&block| (row_set(segment.block_rows(block)) - &*live.dead).len()).sum();
        let Some((&first, &last)) = lost.first().zip(lost.last()).filter(|_| rows > 0) else {
            return Ok(Damage::new(&table.path, cause, "no rows"));
        };
        let (first, last) = (&segment.fences[first], segment.fences.get(last + 1).unwrap_or(&segment.last_key));
        let place = if let Some(shelves) = &state.shelves {
            let span = KeyRange::spanning(first, last);
            let views = shelves.iter().filter(|(_, shelf)| !shelf.range().intersection(&span).is_empty());
            let views = views.filter_map(|((view, _), _)| Some(format!("`{}`", self.views.get(view)?.table.path)));
            format!(" of {}", views.dedup().join(", "))
        } else if table.is_keyless() {
            String::new()
        } else {
            format!(" between ({}) and ({})", key::describe(table, first)?, key::describe(table, last)?)
        };
        Ok(Damage::new(&table.path, cause, format!("up to {rows} rows{place}")))
    }

    /// The path of the table that has the index, and the index's name.
    fn index_with_id(&self, id: TableId) -> Option<(&str, &str)> {
        self.tables.values().find_map(|state| {
            let index = state.table.indexes.iter().find(|index| index.id == id)?;
            Some((&*state.table.path, &*index.name))
        })
    }
}
