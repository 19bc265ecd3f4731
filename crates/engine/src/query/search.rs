//! Finding a text in every table and topic under a path. A hit is one value that holds it.

use super::physical::{combined, repeated, texts};
use super::relation::{followed_by, limited};
use super::source::Unit;
use super::{ResultSink, Rows};
use crate::Session;
use crate::catalog::{column_ids, declared_columns, key_positions};
use crate::scheme::is_under;
use arrow::array::{ArrayRef, AsArray, RecordBatch, RecordBatchOptions, StringViewArray, UInt32Array};
use arrow::compute::{interleave, take, take_record_batch};
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use std::sync::Arc;
use weir_formats::{OutputFormat, encoded};
use weir_lower::Test;
use weir_search::Needle;
use weir_store::{Predicate, Scan, Table, TopicScan, Transaction, compacted};
use weir_types::access::Rights;
use weir_types::text::Formatter;
use weir_types::topic::MessageField;
use weir_types::{Column, Result, YqlType, arrow_schema, bail, portable};
use weir_yql::{Comparison, normalize_path};

pub const SEARCH_TABLE: &str = ".sys/search";
/// The columns of a hit. Those after them are the arguments.
const HIT_COLUMNS: usize = 4;
/// What stands for the key of a table that has none.
const ROW: &str = "_row";

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Search {
    pub text: Vec<u8>,
    /// A directory, a table or a topic.
    pub path: String,
    pub ignore_case: bool,
    /// Only the columns of this name.
    pub field: Option<String>,
}

/// Makes hits of the rows of one table or topic.
#[derive(Serialize, Deserialize)]
pub struct HitFinder {
    needle: Needle,
    path: String,
    /// The batches that it takes have the key's columns, and then the searched ones.
    key: Vec<Column>,
    pub searched: Vec<Column>,
    /// Positions in [`columns`].
    read: Vec<usize>,
    /// A one-row array for each argument.
    arguments: Vec<portable::Array>,
}

pub fn columns() -> Vec<Column> {
    use YqlType::{Bool, Json, String, Utf8};
    let hit = [("path", Utf8), ("key", Json), ("column", Utf8), ("value", Utf8)];
    let arguments = [("_text", String), ("_path", Utf8), ("_ignore_case", Bool), ("_field", Utf8)];
    hit.into_iter().chain(arguments).map(|(name, ty)| Column::new(name, ty)).collect()
}

/// The scan behind `SEARCH(..)`, whose arguments come as tests.
pub fn scan(transaction: &mut Transaction, read: &[usize], tests: &[(usize, Test)]) -> Result<Vec<Unit>> {
    let argument = |position: usize| {
        tests.iter().find_map(|(at, test)| match test {
            Test::Compare(Comparison::Eq, value) if *at == position => Some(value.clone()),
            _ => None,
        })
    };
    let Some(arguments) = (HIT_COLUMNS..columns().len()).map(argument).collect::<Option<Vec<_>>>() else {
        bail!(Query, "an argument of SEARCH(..) failed to give a value, or `{SEARCH_TABLE}` was read without SEARCH");
    };
    let search = Search {
        text: arguments[0].as_binary_view().value(0).into(),
        path: arguments[1].as_string_view().value(0).into(),
        ignore_case: arguments[2].as_boolean().value(0),
        field: Some(arguments[3].as_string_view().value(0).to_owned()).filter(|name| !name.is_empty()),
    };
    search.units(transaction, read, &arguments)
}

impl Session<'_> {
    /// Hits come by path, and then in the order of a scan.
    pub fn search(&self, search: &Search, limit: Option<usize>, sink: &mut dyn ResultSink) -> Result<()> {
        let read: Vec<_> = (0..HIT_COLUMNS).collect();
        let mut units = self.read_catalog(|transaction| search.units(transaction, &read, &[]))?;
        let columns = &columns()[..HIT_COLUMNS];
        let rest = self.spread_units(&mut units, (None, &arrow_schema(columns)), limit)?;
        sink.result_set(columns, Rows::new(self, limited(followed_by(self.read_units(units, Ok), rest), 0, limit)))
    }
}

impl Search {
    pub fn needle(&self) -> Result<Needle> {
        if self.text.is_empty() {
            bail!(BadRequest, "the text to search for is empty");
        }
        Needle::new(&self.text, self.ignore_case)
    }

    fn units(&self, transaction: &mut Transaction, read: &[usize], arguments: &[ArrayRef]) -> Result<Vec<Unit>> {
        let (needle, root) = (self.needle()?, normalize_path("", &self.path)?);
        let finder = |path: &str, key, searched| {
            Arc::new(HitFinder {
                needle: needle.clone(),
                path: path.into(),
                key,
                searched,
                read: read.into(),
                arguments: arguments.iter().cloned().map(portable::Array).collect(),
            })
        };
        let is_wanted = |column: &Column| self.field.as_ref().is_none_or(|name| *name == column.name);
        // What was asked for by name is refused, not passed over.
        let is_read = |path: &str| path == root || transaction.may(path, Rights::SELECT_ROW);
        let mut tables = tables_under(transaction, &root)?;
        tables.retain(|table| is_read(&table.path));
        let topics =
            transaction.topics().into_iter().filter(|topic| is_under(&topic.path, &root) && is_read(&topic.path));
        let (topics, mut finders, mut scans) = (topics.collect_vec(), Vec::new(), Vec::new());
        for table in tables {
            let (declared, view) = (declared_columns(&table), transaction.view_table(table.id));
            let mut searched: Vec<_> =
                view.as_ref().map_or((0..declared.len()).collect(), |view| combined(view).collect());
            searched.retain(|&at| is_wanted(&declared[at]));
            if searched.is_empty() {
                continue;
            }
            let mut key = key_positions(&table);
            if key.is_empty() {
                key.extend(view.map(|view| view.fields.len()).into_iter().chain([declared.len()]));
            }
            let predicates = vec![Predicate::Contains(column_ids(&table, &searched), needle.clone())];
            let hit_columns = column_ids(&table, &searched);
            scans.push((table.id, Scan { predicates, hit_columns, ..Scan::of(column_ids(&table, &key)) }));
            let column = |&at: &usize| declared.get(at).cloned().unwrap_or_else(|| Column::new(ROW, YqlType::Uint64));
            finders.push(finder(&table.path, key.iter().map(column).collect(), searched.iter().map(column).collect()));
        }
        let units =
            transaction.scan_each(&scans)?.into_iter().map(|units| units.into_iter().map(Unit::Table).collect_vec());
        let mut found = finders.into_iter().zip(units).collect_vec();
        let fields = [MessageField::Partition, MessageField::Offset, MessageField::Data];
        let [partition, offset, data] = fields.map(MessageField::column);
        for topic in topics.iter().filter(|_| is_wanted(&data)) {
            let units = transaction.topic_reader(topic.id)?.scan(&TopicScan::default())?;
            let finder = finder(&topic.path, vec![partition.clone(), offset.clone()], vec![data.clone()]);
            found.push((finder, units.into_iter().map(|unit| Unit::Topic(unit, fields.into())).collect()));
        }
        if let Some(name) = self.field.as_ref().filter(|_| found.is_empty()) {
            bail!(Scheme, "nothing in `/local/{root}` has a column `{name}` that can be searched");
        }
        found.sort_by(|(left, _), (right, _)| left.path.cmp(&right.path));
        let hits = |(finder, units): (Arc<HitFinder>, Vec<Unit>)| {
            units.into_iter().map(move |unit| Unit::Hits(unit.into(), finder.clone()))
        };
        Ok(found.into_iter().flat_map(hits).collect())
    }
}

/// A physical table stands for its views, so that no row is found twice.
fn tables_under(transaction: &Transaction, root: &str) -> Result<Vec<Arc<Table>>> {
    if let Some(views) = transaction.table(root).and_then(|table| transaction.views_of(table.id)) {
        return Ok(views.iter().map(|view| view.table.clone()).collect());
    }
    if transaction.list(root).is_none() && transaction.topic(root).is_none() {
        crate::catalog::existing_table(transaction, root)
            .map_err(|error| error.context("a search takes a directory, a table or a topic"))?;
    }
    let is_searched = |table: &Arc<Table>| is_under(&table.path, root) && !transaction.is_physical(table.id);
    Ok(transaction.tables().into_iter().filter(is_searched).collect())
}

impl HitFinder {
    pub fn find(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let values = &batch.columns()[self.key.len()..];
        let mut hits: Vec<(u32, u32)> = Vec::new();
        for ((column, array), index) in self.searched.iter().zip(values).zip(0..) {
            if array.null_count() == array.len() {
                continue;
            }
            hits.extend(self.needle.matches(&column.ty, array)?.set_indices_u32().map(|row| (row, index)));
        }
        hits.sort_unstable();
        let array = |&position: &usize| -> Result<ArrayRef> {
            Ok(match position {
                0 => Arc::new(repeated(&self.path, hits.len())),
                1 => self.keys(batch, hits.iter().map(|(row, _)| *row).collect())?,
                2 => {
                    let names = StringViewArray::from_iter_values(self.searched.iter().map(|column| &column.name));
                    take(&names, &hits.iter().map(|(_, index)| *index).collect::<UInt32Array>(), None)?
                }
                3 => self.values(values, &hits)?,
                _ => take(&self.arguments[position - HIT_COLUMNS].0, &UInt32Array::from_value(0, hits.len()), None)?,
            })
        };
        let (columns, rows) = (columns(), RecordBatchOptions::new().with_row_count(Some(hits.len())));
        let schema = arrow_schema(self.read.iter().map(|&at| &columns[at]));
        Ok(RecordBatch::try_new_with_options(schema, self.read.iter().map(array).try_collect()?, &rows)?)
    }

    /// Each as a JSON object, which can be given to a query as its parameters.
    fn keys(&self, batch: &RecordBatch, rows: UInt32Array) -> Result<ArrayRef> {
        let keys = take_record_batch(&batch.project(&(0..self.key.len()).collect_vec())?, &rows)?;
        let encode = |format, keys| encoded(format, &self.key, keys, None);
        // A key whose bytes are no text is given as base64.
        let one = |row| {
            [OutputFormat::JsonUnicode, OutputFormat::JsonBase64]
                .map(|format| encode(format, keys.slice(row, 1)))
                .into_iter()
                .find_or_last(Result::is_ok)
        };
        let lines = encode(OutputFormat::JsonUnicode, keys.clone())
            .or_else(|_| (0..rows.len()).filter_map(one).flatten_ok().try_collect())?;
        let mut start = 0;
        let mut ends = memchr::memchr_iter(b'\n', &lines);
        let line = |text: &mut Vec<u8>, _| {
            let end = ends.next().unwrap_or(start);
            text.extend_from_slice(&lines[std::mem::replace(&mut start, end + 1)..end]);
        };
        Ok(Arc::new(texts(rows.len(), None, line)?.to_string_view()?))
    }

    fn values(&self, arrays: &[ArrayRef], hits: &[(u32, u32)]) -> Result<ArrayRef> {
        let formatters: Vec<_> = self
            .searched
            .iter()
            .zip(arrays)
            .map(|(column, array)| Formatter::new(column.ty.required(), array))
            .try_collect()?;
        // Texts may be large, so they are not copied if that can be helped.
        if hits.iter().all(|&(_, index)| matches!(formatters[index as usize], Formatter::Text(_))) {
            let none = StringViewArray::new_null(0);
            let sources = arrays.iter().map(|array| array.as_string_view_opt().unwrap_or(&none) as _).collect_vec();
            let places = hits.iter().map(|&(row, index)| (index as usize, row as usize)).collect_vec();
            return compacted(&interleave(&sources, &places)?);
        }
        let bytes =
            texts(hits.len(), None, |text, hit| formatters[hits[hit].1 as usize].push(text, hits[hit].0 as usize))?;
        let lossy = |_| StringViewArray::from_iter_values(bytes.bytes_iter().map(String::from_utf8_lossy));
        Ok(Arc::new(bytes.clone().to_string_view().unwrap_or_else(lossy)))
    }
}
