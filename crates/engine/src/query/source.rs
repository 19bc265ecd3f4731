//! What a query reads from: a table of any kind, a topic or a system table. A scan of any is a list of independent units.

use super::physical::{Composer, Physical};
use super::search::{self, HitFinder};
use crate::Session;
use crate::catalog::{column_id, column_ids, declared_columns, key_positions, scanned_table};
use crate::cluster::node_rows;
use crate::lake::status_rows;
use crate::system_tables::{ServerState, SystemTable};
use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int64Type, UInt64Type};
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use std::ops::Range;
use std::sync::Arc;
use weir_files::{BlockStatistics, CodedBatch, SegmentName};
use weir_lower::Test;
use weir_search::Needle;
use weir_store::{
    Caching, Predicate, Reader, Scan, ScanUnit, Table, Topic, TopicScan, TopicUnit, Transaction, message_columns,
};
use weir_types::topic::MessageField;
use weir_types::{Column, Result};
use weir_yql::{Comparison, TableSchema};

pub struct Source {
    /// Of an index, the path of its table.
    pub path: String,
    pub columns: Vec<Column>,
    caching: Caching,
    kind: Kind,
}

enum Kind {
    /// With the index that `VIEW` asked for.
    Table(Arc<Table>, Option<String>),
    Physical(Physical),
    Topic(Arc<Topic>),
    System(SystemTable, ServerState),
    Rows(RecordBatch),
}

/// One with a [segment](Self::segment) can go to another node.
#[derive(Clone, Serialize, Deserialize)]
pub enum Unit {
    Table(ScanUnit),
    /// Of a view, read as its physical table.
    Composed(ScanUnit, Arc<Composer>),
    Hits(Box<Unit>, Arc<HitFinder>),
    #[serde(skip)]
    Topic(TopicUnit, Arc<[MessageField]>),
    #[serde(skip)]
    Rows(RecordBatch),
}

/// A planned scan. Its rows include all that pass its tests, and perhaps others.
pub struct Scanned {
    pub units: Vec<Unit>,
    /// At most this many, and exactly so if nothing was tested.
    pub rows: u64,
    index: Option<String>,
    /// Positions of the columns that it reads, and of those that it was pruned by.
    read: Vec<usize>,
    tested: Vec<usize>,
}

impl Source {
    pub fn find(session: &Session<'_>, transaction: &Transaction, path: &str) -> Result<Self> {
        let missing = match scanned_table(transaction, path) {
            Ok((table, index)) => {
                let (path, key) = (table.path.clone(), key_positions(&table));
                let (declared, kind) = match Physical::of(transaction, &table) {
                    Some(physical) => (physical.columns.clone(), Kind::Physical(physical)),
                    None => (declared_columns(&table), Kind::Table(table, index)),
                };
                return Ok(Self {
                    path,
                    columns: TableSchema::new(declared, key).columns,
                    caching: Caching::Usual,
                    kind,
                });
            }
            Err(missing) => missing,
        };
        let (columns, kind) = match (transaction.topic(path), SystemTable::at(path)) {
            (Some(topic), _) => (MessageField::ALL.map(MessageField::column).into(), Kind::Topic(topic)),
            (_, Some(table @ SystemTable::Status)) => (table.columns(), Kind::Rows(status_rows(&session.reading())?)),
            (_, Some(table @ SystemTable::Nodes)) => {
                (table.columns(), Kind::Rows(table.batch(node_rows(session, transaction))?))
            }
            (_, Some(table)) => (table.columns(), Kind::System(table, ServerState::of(session.engine))),
            _ => return Err(missing),
        };
        Ok(Self { path: path.into(), columns, caching: Caching::Usual, kind })
    }

    pub fn with_caching(self, caching: Caching) -> Self {
        Self { caching, ..self }
    }

    /// Columns and tests go by position.
    pub fn scan(&self, transaction: &mut Transaction, read: &[usize], tests: &[(usize, Test)]) -> Result<Scanned> {
        let (mut index, mut tested) = (None, Vec::new());
        let units: Vec<_> = match &self.kind {
            Kind::Table(table, asked) => {
                tested.extend(tests.iter().map(|(at, _)| at));
                let predicates = tests.iter().map(|(at, test)| predicate(table, *at, test.clone())).try_collect()?;
                let scan = Scan {
                    predicates,
                    index: asked.clone(),
                    caching: self.caching,
                    ..Scan::of(column_ids(table, read))
                };
                let (units, used) = transaction.scan_naming_index(table.id, &scan)?;
                index = used;
                units.into_iter().map(Unit::Table).collect()
            }
            Kind::Topic(topic) => {
                let mut scan = TopicScan::default();
                for (at, test) in tests {
                    tested.extend(narrow(&mut scan, topic, MessageField::ALL[*at], test)?.then_some(*at));
                }
                let fields: Arc<[_]> = read.iter().map(|&at| MessageField::ALL[at]).collect();
                let units = transaction.topic_reader(topic.id)?.scan(&scan)?;
                units.into_iter().map(|unit| Unit::Topic(unit, fields.clone())).collect()
            }
            Kind::Physical(physical) => {
                tested.extend(tests.iter().map(|(at, _)| at));
                physical.scan(transaction, &self.columns, read, tests, self.caching)?
            }
            Kind::Rows(rows) => vec![Unit::Rows(rows.project(read)?)],
            Kind::System(SystemTable::Search, _) => search::scan(transaction, read, tests)?,
            Kind::System(table, server) => {
                let path = tests.iter().find_map(|(at, test)| match test {
                    Test::Compare(Comparison::Eq, path) if self.columns[*at].name == "path" => {
                        Some(path.as_string_view().value(0))
                    }
                    _ => None,
                });
                vec![Unit::Rows(table.read(server, transaction, path)?.project(read)?)]
            }
        };
        Ok(Scanned { rows: units.iter().map(Unit::rows).sum(), units, index, read: read.into(), tested })
    }

    /// A scan's line in a plan.
    pub fn describe(&self, scanned: &Scanned) -> String {
        let declared = |&at: &usize| Some(&self.columns[at].name).filter(|name| *name != weir_yql::ROW_NUMBER_COLUMN);
        let [read, tested] =
            [&scanned.read, &scanned.tested].map(|own| own.iter().filter_map(declared).unique().join(", "));
        let index = scanned.index.as_ref().map(|name| format!(", index={name}")).unwrap_or_default();
        format!("TableScan: {}{index}, columns=[{read}], pruned_by=[{tested}], rows={}", self.path, scanned.rows)
    }
}

impl From<ScanUnit> for Unit {
    fn from(unit: ScanUnit) -> Self {
        Self::Table(unit)
    }
}

impl Unit {
    pub fn rows(&self) -> u64 {
        match self {
            Self::Table(unit) | Self::Composed(unit, _) => unit.rows(),
            Self::Hits(unit, finder) => unit.rows() * finder.searched.len() as u64,
            Self::Topic(unit, _) => unit.rows(),
            Self::Rows(rows) => rows.num_rows() as u64,
        }
    }

    fn of_table(&self) -> Option<&ScanUnit> {
        match self {
            Self::Table(unit) | Self::Composed(unit, _) => Some(unit),
            Self::Hits(unit, _) => unit.of_table(),
            Self::Topic(..) | Self::Rows(_) => None,
        }
    }

    /// About how much of a segment it decodes.
    pub fn bytes(&self) -> u64 {
        self.of_table().map_or(0, ScanUnit::bytes)
    }

    /// As [`ScanUnit::long_values`].
    pub fn long_values(&self) -> Vec<(usize, usize)> {
        match self {
            Self::Table(unit) => unit.long_values().into(),
            Self::Composed(unit, composer) => composer.long_values(unit.long_values()),
            Self::Topic(unit, fields) => fields
                .iter()
                .positions(|own| *own == MessageField::Data)
                .map(|at| (at, unit.row_bytes() as usize))
                .collect(),
            Self::Hits(..) | Self::Rows(_) => Vec::new(),
        }
    }

    /// The one file that it reads, if it reads nothing else.
    pub fn segment(&self) -> Option<SegmentName> {
        self.of_table()?.segment()
    }

    /// As [`ScanUnit::statistics`].
    pub fn statistics(&self, reader: &Reader, column: usize) -> Option<Vec<BlockStatistics>> {
        if let Self::Table(unit) = self { unit.statistics(reader, column) } else { None }
    }

    pub fn into_blocks(self) -> Vec<Self> {
        if let Self::Table(unit) = self {
            unit.into_blocks().into_iter().map(Self::Table).collect()
        } else {
            vec![self]
        }
    }

    pub fn read_coded(self, reader: &Reader) -> Box<dyn Iterator<Item = Result<CodedBatch>> + Send> {
        match self {
            Self::Table(unit) => Box::new(std::iter::once(unit.read_coded(reader)).flatten_ok()),
            other => Box::new(other.read(reader).map_ok(CodedBatch::from)),
        }
    }

    pub fn read(self, reader: &Reader) -> Box<dyn Iterator<Item = Result<RecordBatch>> + Send> {
        /// As in a segment's batches, so that what is computed from one stays in the processor's cache.
        const BATCH_ROWS: usize = 8192;
        let whole = match self {
            Self::Table(unit) => return Box::new(unit.read(reader)),
            Self::Composed(unit, composer) => {
                return Box::new(unit.read(reader).map(move |batch| composer.compose(&batch?)));
            }
            Self::Hits(unit, finder) => return Box::new(unit.read(reader).map(move |batch| finder.find(&batch?))),
            Self::Topic(unit, fields) => unit.read(reader).and_then(|batches| message_columns(&batches, &fields)),
            Self::Rows(rows) => Ok(rows),
        };
        let slices = |rows: RecordBatch| {
            (0..rows.num_rows()).step_by(BATCH_ROWS).map(move |at| rows.slice(at, BATCH_ROWS.min(rows.num_rows() - at)))
        };
        Box::new(std::iter::once(whole.map(slices)).flatten_ok())
    }
}

pub fn predicate(table: &Table, position: usize, test: Test) -> Result<Predicate> {
    use weir_store::Comparison as Stored;
    let column = column_id(table, position);
    Ok(match test {
        // A stored copy of `ydbview_like` has its values escaped, so it need not hold the text as it is.
        Test::Contains { is_per_value: true, .. } => Predicate::IsNotNull(column),
        Test::Contains { text, ignore_case, .. } => Predicate::Contains(vec![column], Needle::new(&text, ignore_case)?),
        Test::In(values) => Predicate::In(column, values),
        Test::IsNull => Predicate::IsNull(column),
        Test::IsNotNull => Predicate::IsNotNull(column),
        Test::Compare(comparison, value) => {
            let comparison = match comparison {
                Comparison::Eq => Stored::Eq,
                Comparison::Ne => Stored::NotEq,
                Comparison::Lt => Stored::Lt,
                Comparison::Le => Stored::LtEq,
                Comparison::Gt => Stored::Gt,
                Comparison::Ge => Stored::GtEq,
            };
            Predicate::Compare(column, comparison, value)
        }
    })
}

/// Whether the test is one that a topic can be pruned by.
fn narrow(scan: &mut TopicScan, topic: &Topic, field: MessageField, test: &Test) -> Result<bool> {
    use MessageField::{Offset, Partition, WriteTimestamp};
    let (comparison, values) = match (field, test) {
        (Partition | Offset | WriteTimestamp, Test::Compare(comparison, value)) if *comparison != Comparison::Ne => {
            (*comparison, integers(value)?)
        }
        (Partition | Offset | WriteTimestamp, Test::In(values)) => (Comparison::Eq, integers(values)?),
        _ => return Ok(false),
    };
    let (least, greatest) = values.iter().copied().minmax().into_option().unwrap_or((0, -1));
    let passing = match comparison {
        Comparison::Lt => i128::MIN..least,
        Comparison::Le => i128::MIN..least + 1,
        Comparison::Gt => least + 1..i128::MAX,
        Comparison::Ge => least..i128::MAX,
        _ => least..greatest + 1,
    };
    match field {
        Offset => intersect(&mut scan.offsets, &passing),
        WriteTimestamp => intersect(&mut scan.write_times, &passing),
        _ => scan.partitions.get_or_insert_with(|| (0..topic.partitions).collect()).retain(|&partition| {
            passing.contains(&partition.into()) && (comparison != Comparison::Eq || values.contains(&partition.into()))
        }),
    }
    Ok(true)
}

fn integers(values: &ArrayRef) -> Result<Vec<i128>> {
    Ok(match values.as_primitive_opt::<UInt64Type>() {
        Some(values) => values.values().iter().map(|&value| value.into()).collect(),
        None => cast(values, &DataType::Int64)?
            .as_primitive::<Int64Type>()
            .values()
            .iter()
            .map(|&value| value.into())
            .collect(),
    })
}

fn intersect<T: Copy + Into<i128> + TryFrom<i128>>(range: &mut Range<T>, other: &Range<i128>) {
    let within = |value: i128| T::try_from(value.clamp(range.start.into(), range.end.into())).unwrap_or(range.end);
    *range = within(other.start)..within(other.end.max(other.start));
}
