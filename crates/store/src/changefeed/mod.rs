//! Changefeeds: one message for each row that a write changed, committed with the write.
//!
//! Records are made at commit, from the table as it was before and after each write. So they hold what was really
//! stored, and those of one key are in the order of its commits.

mod json;

use crate::access;
use crate::cancel::Cancel;
use crate::catalog::ColumnId;
use crate::difference::Difference;
use crate::key::{KeyRange, Keys};
use crate::loader::WriteMode;
use crate::lookup::Place;
use crate::scan::Selection;
use crate::state::{Change, TableState};
use crate::step::Step;
use crate::store::Shared;
use crate::topics::{Changefeed, Messages, Piece, Topic, TopicEdit};
use arrow::array::{ArrayRef, RecordBatch};
use itertools::Itertools;
use json::Cell;
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::sync::Arc;
use weir_types::topic::ChangefeedMode;
use weir_types::{Result, text};

/// Staged records, each with its partition.
pub type Records = Vec<(u32, Vec<Piece>)>;

/// A change to a table that some feeds must hear of.
pub struct Capture {
    pub before: Arc<TableState>,
    pub after: Arc<TableState>,
    pub feeds: Vec<Arc<Topic>>,
}

/// What a record says was done to its row.
#[derive(Clone, Copy, PartialEq)]
enum Operation {
    Update,
    Reset,
    Erase,
    /// The row was there when the feed began.
    Scan,
}

/// Makes the records of one commit, or of one initial scan.
pub struct Recorder<'a> {
    shared: &'a Shared,
    cancel: &'a Cancel,
    commit: u64,
    time: i64,
}

/// Some rows of a capture, and what was done to them.
#[derive(Clone, Copy)]
struct Source<'a> {
    capture: &'a Capture,
    feed: &'a Topic,
    operation: Operation,
    /// The columns that the write gave, unless it gave all.
    given: Option<&'a [ColumnId]>,
    /// Rows that merely moved are among them, and must be passed over.
    may_have_moved: bool,
}

impl<'a> Recorder<'a> {
    pub fn new(shared: &'a Shared, cancel: &'a Cancel, commit: u64) -> Self {
        Self { shared, cancel, commit, time: shared.now() }
    }

    pub fn scan(&self, table: &Arc<TableState>, feed: &Topic) -> Result<Records> {
        let capture = &Capture { before: table.clone(), after: table.clone(), feeds: Vec::new() };
        let rows = Selection::new(&self.shared.reader, table, &[KeyRange::all()], &[])?;
        self.record(Source { capture, feed, operation: Operation::Scan, given: None, may_have_moved: false }, &rows)
    }

    /// The appends for a step, or without one for whatever has changed since an initial scan.
    pub fn changes(&self, capture: &Capture, step: Option<&Step>) -> Result<Vec<Change>> {
        let (Capture { before, after, feeds }, reader) = (capture, &self.shared.reader);
        let (mode, given) = match step {
            Some(Step::Rows { mode, given, .. } | Step::Segments { mode, given, .. }) => (*mode, given.as_deref()),
            Some(Step::DeleteRange(_)) => (WriteMode::Delete, None),
            Some(Step::Claim(..) | Step::Shelve(_) | Step::ClearView { .. }) => return Ok(Vec::new()),
            None => (WriteMode::Upsert, None),
        };
        let operation = match mode {
            WriteMode::Delete => Operation::Erase,
            WriteMode::Replace => Operation::Reset,
            WriteMode::Insert | WriteMode::Upsert | WriteMode::Update => Operation::Update,
        };
        let holder = if mode == WriteMode::Delete { before } else { after };
        let all = match step {
            Some(Step::Rows { keys, .. }) => {
                vec![(operation, access::rows_with(reader, holder, [Ok(keys.clone())], &KeyRange::all(), drop)?)]
            }
            _ => match (Difference::between(self.shared, before, after)?, step) {
                (Difference { removed, added }, None) => vec![(Operation::Erase, removed), (operation, added)],
                (Difference { removed, .. }, _) if mode == WriteMode::Delete => vec![(operation, removed)],
                (Difference { added, .. }, _) => vec![(operation, added)],
            },
        };
        let mut changes = Vec::new();
        for (feed, (operation, rows)) in feeds.iter().cartesian_product(&all) {
            let source = Source { capture, feed, operation: *operation, given, may_have_moved: step.is_none() };
            changes.extend(appends(feed, self.record(source, rows)?));
        }
        Ok(changes)
    }

    /// What follows the images of every record.
    fn ending(&self, feed: &Topic) -> Vec<u8> {
        let mut ending = Vec::new();
        if feed.feed.as_ref().is_some_and(|feed| feed.virtual_timestamps) {
            // The clock may step back, and a virtual timestamp must not.
            let latest = self.shared.latest();
            let partitions = latest.topics.by_id.get(&feed.id).into_iter().flat_map(|state| state.partitions.values());
            let time = partitions.filter_map(|partition| partition.extent.last_time).fold(self.time, i64::max);
            ending.extend(br#","ts":["#);
            text::push_i64(&mut ending, time / 1000);
            ending.push(b',');
            text::push_u64(&mut ending, self.commit);
            ending.push(b']');
        }
        ending.extend(b"}\n");
        ending
    }

    fn record(&self, source: Source, rows: &Selection) -> Result<Records> {
        let (table, ending) = (&source.capture.after.table, self.ending(source.feed));
        let is_needed = |id: &ColumnId| source.shows_own_values() || source.may_have_moved || table.key.contains(id);
        let columns = table.column_ids().into_iter().filter(is_needed).collect_vec();
        let staged = Mutex::new(BTreeMap::new());
        rows.for_each_chunk(self.shared, &columns, self.cancel, |ordinal, batches| {
            let mut output =
                Output { shared: self.shared, feed: source.feed, lines: BTreeMap::new(), bytes: 0, staged: Vec::new() };
            batches.iter().try_for_each(|batch| self.print(source, &columns, batch, &ending, &mut output))?;
            output.stage()?;
            staged.lock().insert(ordinal, output.staged);
            Ok(())
        })?;
        Ok(staged.into_inner().into_values().flatten().collect())
    }

    fn print(
        &self,
        source: Source,
        ids: &[ColumnId],
        batch: &RecordBatch,
        ending: &[u8],
        output: &mut Output,
    ) -> Result<()> {
        let Source { capture: Capture { before, after, .. }, feed, operation, given, may_have_moved } = source;
        let (table, reader, mode, is_erased) =
            (&after.table, &self.shared.reader, source.mode(), operation == Operation::Erase);
        let shows_old = matches!(mode, ChangefeedMode::OldImage | ChangefeedMode::NewAndOldImages);
        let shows_new = matches!(mode, ChangefeedMode::NewImage | ChangefeedMode::NewAndOldImages);
        let is_given = |id: ColumnId| given.is_none_or(|given| given.binary_search(&id).is_ok());
        let has_defaults = table.columns.iter().any(|column| column.has_default() && !is_given(column.id));

        // The rows with the same keys in the other version of the table, if anything depends on them.
        let is_write = matches!(operation, Operation::Update | Operation::Reset);
        let compares = may_have_moved || (is_write && (shows_old || (mode == ChangefeedMode::Updates && has_defaults)));
        let keys = (compares || feed.partitions > 1).then(|| Keys::of_columns(&table.key, ids, batch.columns()));
        let other = Some(if is_erased { after } else { before }).filter(|other| compares && !other.is_empty());
        let places: Vec<Option<Place>> = match other.zip(keys.as_ref()) {
            Some((other, keys)) => other.find(reader, &keys.to_vec())?,
            None => Vec::new(),
        };
        let all = table.column_ids();
        let reads_old = is_write && (shows_old || may_have_moved) && places.iter().any(Option::is_some);
        let old_arrays: Vec<ArrayRef> =
            if reads_old { reader.gather(&places, &table.typed(&all)?)? } else { Vec::new() };

        let (own, old) = (Cell::all(table, ids, batch.columns())?, Cell::all(table, &all, &old_arrays)?);
        let key = table.key.iter().filter_map(|id| own.iter().find(|cell| cell.column.id == *id)).collect_vec();
        let [own, old] =
            [&own, &old].map(|cells| cells.iter().filter(|cell| !table.key.contains(&cell.column.id)).collect_vec());
        let written = own.iter().copied().filter(|cell| is_given(cell.column.id)).collect_vec();
        let inserted =
            own.iter().copied().filter(|cell| is_given(cell.column.id) || cell.column.has_default()).collect_vec();

        for row in 0..batch.num_rows() {
            let has_other = places.get(row).is_some_and(Option::is_some);
            if may_have_moved
                && has_other
                && (is_erased || own.iter().zip(&old).all(|(own, old)| own.is_same(old, row)))
            {
                continue;
            }
            let partition = keys.as_ref().map_or(0, |keys| feed.partition_for(&keys.get(row)));
            let out = output.lines.entry(partition).or_default();
            let start = out.len();
            json::push_key(out, &key, row);
            let (name, updated): (&[u8], _) = match operation {
                Operation::Erase => (b"erase", &[][..]),
                Operation::Reset => (b"reset", &own[..]),
                _ => (b"update", if has_other { &written[..] } else { &inserted[..] }),
            };
            json::push_object(out, name, if mode == ChangefeedMode::Updates { updated } else { &[] }, row);
            if shows_new && !is_erased {
                json::push_object(out, b"newImage", &own, row);
            }
            if shows_old && (is_erased || (operation == Operation::Scan && !shows_new)) {
                json::push_object(out, b"oldImage", &own, row);
            } else if shows_old && has_other {
                json::push_object(out, b"oldImage", &old, row);
            }
            out.extend_from_slice(ending);
            output.bytes += out.len() - start;
            if output.bytes >= self.shared.options.segment_bytes / 4 {
                output.stage()?;
            }
        }
        Ok(())
    }
}

pub fn appends(feed: &Topic, records: Records) -> impl Iterator<Item = Change> {
    records.into_iter().map(|(partition, pieces)| Change::Topic(feed.id, TopicEdit::unattributed(partition, pieces)))
}

impl Source<'_> {
    fn mode(&self) -> ChangefeedMode {
        self.feed.feed.as_ref().map_or(ChangefeedMode::KeysOnly, |Changefeed { mode, .. }| *mode)
    }

    /// Whether the records show more of these rows than their keys.
    fn shows_own_values(&self) -> bool {
        match (self.mode(), self.operation) {
            (ChangefeedMode::KeysOnly, _) => false,
            (ChangefeedMode::OldImage, operation) => matches!(operation, Operation::Erase | Operation::Scan),
            (ChangefeedMode::Updates | ChangefeedMode::NewImage, operation) => operation != Operation::Erase,
            (ChangefeedMode::NewAndOldImages, _) => true,
        }
    }
}

/// Records on their way to a feed's partitions.
struct Output<'a> {
    shared: &'a Shared,
    feed: &'a Topic,
    lines: BTreeMap<u32, Vec<u8>>,
    bytes: usize,
    staged: Records,
}

impl Output<'_> {
    fn stage(&mut self) -> Result<()> {
        let (partitions, lines): (Vec<_>, Vec<_>) = std::mem::take(&mut self.lines).into_iter().unzip();
        let messages: Result<Vec<_>> = lines.into_iter().map(|lines| Messages::from_lines(lines.into())).collect();
        let messages = messages.map_err(|error| error.context(format_args!("changefeed `{}`", self.feed.path)))?;
        self.staged.extend(partitions.into_iter().zip(self.shared.stage_together(&messages, self.feed.own_codec())?));
        self.bytes = 0;
        Ok(())
    }
}
