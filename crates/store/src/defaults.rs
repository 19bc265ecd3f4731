//! Values for the columns that a write omits: constants, and the counters of Serial columns.
//!
//! A counter lives in memory, and every commit to its table logs how far it has got.
//! So a value that a commit stored is never issued again, whatever becomes of its row.

use crate::cancel::Cancel;
use crate::catalog::{ColumnId, Table, TableColumn, TypedColumn};
use crate::cells::repeated;
use crate::columns::Columns;
use crate::key::Key;
use crate::predicate::{Comparison, Predicate};
use crate::reader::Reader;
use crate::scan::{Scan, Selection};
use crate::segment::{LiveSegment, Segment};
use crate::sort::sort_unique;
use crate::state::{Segments, TableState};
use crate::store::Shared;
use crate::supersede::supersede;
use arrow::array::{ArrayRef, AsArray, BooleanArray, Int64Array, UInt32Array};
use arrow::compute::{cast, interleave, max, take, take_arrays};
use arrow::datatypes::{DataType, Int64Type};
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, HashMap};
use std::ops::RangeInclusive;
use std::sync::Arc;
use weir_types::{Result, YqlType, bail};

/// The last value issued for each Serial column.
pub type Serials = BTreeMap<ColumnId, i64>;

/// The values that a write has drawn for each Serial column.
pub type Drawn = BTreeMap<ColumnId, Vec<RangeInclusive<i64>>>;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) enum ColumnDefault {
    Cell(Vec<u8>),
    Serial,
}

impl TableColumn {
    pub fn is_serial(&self) -> bool {
        self.default.as_deref() == Some(&ColumnDefault::Serial)
    }

    /// Whether a write that omits the column gives it a value: a constant, or the next of a Serial.
    pub fn has_default(&self) -> bool {
        self.default.is_some()
    }

    /// The constant, as a one-row array.
    pub fn default_value(&self) -> Result<Option<ArrayRef>> {
        self.default_cell().map(|cell| repeated(&self.ty.arrow_type(), cell, 1)).transpose()
    }

    pub(crate) fn default_cell(&self) -> Option<&[u8]> {
        if let Some(ColumnDefault::Cell(cell)) = self.default.as_deref() { Some(cell) } else { None }
    }
}

impl Columns {
    /// Gives a row that drew a Serial value the one that an earlier row with its key has: that made the row, which this changes.
    /// The parts share no key, and each lists as `generated` the columns in which all its rows have drawn.
    pub fn with_earlier_serials(mut self, table: &Table) -> Result<Vec<Self>> {
        let mut mixed = std::mem::take(&mut self.gaps);
        let is_serial = |id: &ColumnId| table.column(*id).is_some_and(TableColumn::is_serial);
        let all_drew = |id| (id, BooleanArray::from(vec![true; self.rows()]));
        let mut whole = self.generated.iter().copied().filter(is_serial).map(all_drew).collect_vec();
        if mixed.is_empty() && whole.is_empty() {
            return Ok(vec![self]);
        }
        let keys = self.keys(table);
        let sorted = sort_unique(&keys);
        for (id, drew) in mixed.iter_mut().chain(&mut whole).filter(|_| sorted.repeated.is_some()) {
            let mut latest = HashMap::new();
            let source = |(key, row): (Key, u32)| {
                *latest
                    .entry(key)
                    .and_modify(|own| *own = if drew.value(row as usize) { *own } else { row })
                    .or_insert(row)
            };
            let sources = UInt32Array::from_iter_values(keys.to_vec().into_iter().zip(0..).map(source));
            let at = self.ids.binary_search(id).expect("what was drawn is among the columns");
            self.arrays[at] = take(&self.arrays[at], &sources, None)?;
            *drew = take(drew, &sources, None)?.as_boolean().clone();
        }
        if mixed.is_empty() {
            return Ok(vec![self]);
        }
        let drawn_in =
            |&row: &u32| mixed.iter().filter(|(_, drew)| drew.value(row as usize)).map(|(id, _)| *id).collect_vec();
        let last_rows = sorted.order.unwrap_or_else(|| (0..self.rows() as u32).collect());
        let part = |(drawn, rows): (Vec<ColumnId>, Vec<u32>)| {
            let arrays = take_arrays(&self.arrays, &UInt32Array::from(rows), None)?;
            Ok(Self { generated: [&self.generated[..], &drawn].concat(), ..Self::new(self.ids.clone(), arrays) })
        };
        last_rows.into_iter().into_group_map_by(drawn_in).into_iter().sorted().map(part).collect()
    }
}

/// As [`Columns::with_earlier_serials`], for keys that are in several segments of one write.
pub struct FirstSerials {
    columns: Vec<TypedColumn>,
    /// Has the first row of each key.
    rows: TableState,
}

impl FirstSerials {
    /// `None` if no values were drawn. The writer gave the columns `given`.
    pub fn of(
        shared: &Shared,
        state: &TableState,
        given: &[ColumnId],
        segments: &[Arc<Segment>],
        cancel: &Cancel,
    ) -> Result<Option<Self>> {
        let table = &state.table;
        let drawn = table.columns.iter().filter(|column| column.is_serial() && !given.contains(&column.id));
        let columns = table.typed(&drawn.map(|column| column.id).collect_vec())?;
        if columns.is_empty() {
            return Ok(None);
        }
        let (key, reversed) = (table.typed(&table.key)?, segments.iter().rev().cloned().collect_vec());
        let (later, _) = supersede(&shared.reader, &key, &reversed, &[], shared.options.merge_bytes, cancel)?;
        let mut rows = TableState::new(table.clone(), Vec::new());
        rows.segments =
            Segments::new(reversed.into_iter().zip(later).map(|(segment, dead)| LiveSegment::new(segment, dead)));
        Ok(Some(Self { columns, rows }))
    }

    pub fn put_in(&self, reader: &Reader, keys: &[Key], ids: &[ColumnId], arrays: &mut [ArrayRef]) -> Result<()> {
        let firsts = reader.gather(&self.rows.find(reader, keys)?, &self.columns)?;
        for ((id, _), values) in self.columns.iter().zip(firsts) {
            arrays[ids.binary_search(id).expect("what was drawn is staged")] = values;
        }
        Ok(())
    }
}

/// What keeps an import's rows from meeting others that were given their Serial keys by hand.
#[derive(Default)]
pub struct SerialKeys {
    /// Has an entry for each Serial column of the key.
    pub drawn: Drawn,
    /// The greatest values that the input itself has given.
    given: Serials,
}

impl SerialKeys {
    pub fn of(table: &Table) -> Self {
        let serial = table.key.iter().filter(|&&id| table.column(id).is_some_and(TableColumn::is_serial));
        Self { drawn: serial.map(|&id| (id, Vec::new())).collect(), given: Serials::new() }
    }

    /// If the rows will draw values, moves the counters past those that the table and the input have.
    pub fn skip_taken(&mut self, shared: &Shared, state: &TableState, rows: &Columns) -> Result<()> {
        for (&column, drawn) in &self.drawn {
            let (place, most) = (rows.ids.binary_search(&column), self.given.entry(column).or_default());
            if let Ok(at) = place {
                let given = cast(&rows.arrays[at], &DataType::Int64)?;
                *most = greatest(&given)?.max(*most);
                let mut given = given.as_primitive::<Int64Type>().iter().flatten().take_while(|_| !drawn.is_empty());
                if let Some(value) = given.find(|&value| is_among(drawn, value)) {
                    bail!(
                        Precondition,
                        "a row gives the Serial value {value}, which an earlier row for `{}` has drawn; \
                         import the rows that give their values first",
                        state.table.path
                    );
                }
            }
            if place.is_err() || rows.gaps.iter().any(|(id, gaps)| *id == column && gaps.true_count() > 0) {
                if let Some(stored) = shared.latest().tables.get(&state.table.id).filter(|_| drawn.is_empty()) {
                    stored.skip_stored(shared, column)?;
                }
                state.raise_serial(column, *most);
            }
        }
        Ok(())
    }
}

impl TableState {
    /// Fills the gaps, and adds each column with a default that the rows lack. Ids are in order, before and after.
    pub fn add_defaults(&self, columns: &mut Columns, drawn: &mut Drawn) -> Result<()> {
        let mut defaults = |column: &TableColumn, rows: usize| {
            let values = self.defaults(column, rows)?;
            if let Some(ranges) = drawn.get_mut(&column.id).filter(|_| rows > 0) {
                let last = greatest(&values.slice(rows - 1, 1))?;
                ranges.push(last - (rows as i64 - 1)..=last);
            }
            Result::<_>::Ok(values)
        };
        let all_gaps = std::mem::take(&mut columns.gaps);
        for column in self.table.columns.iter().filter(|column| column.has_default()) {
            let gaps = all_gaps.iter().find(|(id, gaps)| *id == column.id && gaps.true_count() > 0);
            let is_key = self.table.key.contains(&column.id);
            let place = columns.ids.binary_search(&column.id);
            if let (Ok(at), Some((_, gaps))) = (place, gaps) {
                let mut next = 0..;
                let pick = |(row, is_gap)| if is_gap { (1, next.next().unwrap_or_default()) } else { (0, row) };
                let picks: Vec<_> = gaps.values().iter().enumerate().map(pick).collect();
                columns.arrays[at] = interleave(&[&columns.arrays[at], &defaults(column, gaps.true_count())?], &picks)?;
                // A Serial value names its row, so a record that replaces the row does not change it unasked.
                match gaps.false_count() {
                    _ if is_key || !column.is_serial() => {}
                    0 => columns.generated.push(column.id),
                    _ => columns.gaps.push((column.id, gaps.clone())),
                }
            } else if let Err(at) = place {
                columns.insert(at, column.id, defaults(column, columns.rows())?);
                columns.generated.extend((!is_key).then_some(column.id));
            }
        }
        Ok(())
    }

    /// Moves a Serial column's counter up to `last`.
    pub fn raise_serial(&self, column: ColumnId, last: i64) {
        let mut serials = self.live.serials.lock();
        let issued = serials.entry(column).or_default();
        *issued = last.max(*issued);
    }

    /// Gives `take` every value of an integer column that is over `floor`, and maybe others.
    fn visit_above(
        &self,
        shared: &Shared,
        column: ColumnId,
        floor: i64,
        mut take: impl FnMut(&[i64]) -> Result<()>,
    ) -> Result<()> {
        let floor = cast(&Int64Array::from(vec![floor]), &self.table.data_type(column)?)?;
        let scan = Scan { predicates: vec![Predicate::Compare(column, Comparison::Gt, floor)], ..Scan::of([column]) };
        let selection = Selection::new(&shared.reader, self, &scan.key_ranges(&self.table), &scan.predicates)?;
        shared.note_scan(self, &selection);
        let units = selection.into_units(&shared.reader, &scan.columns, false)?;
        let mut batches = units.iter().flat_map(|unit| unit.read(&shared.reader));
        batches
            .try_for_each(|batch| take(cast(batch?.column(0), &DataType::Int64)?.as_primitive::<Int64Type>().values()))
    }

    /// Moves a Serial column's counter past the values that rows were given by hand.
    fn skip_stored(&self, shared: &Shared, column: ColumnId) -> Result<()> {
        let issued = self.live.serials.lock().get(&column).copied().unwrap_or(0);
        self.visit_above(shared, column, issued, |values| {
            self.raise_serial(column, values.iter().copied().fold(0, i64::max));
            Ok(())
        })
    }

    /// The ranges of each column ascend.
    pub fn check_unclaimed(&self, shared: &Shared, drawn: &Drawn) -> Result<()> {
        for (&column, ranges) in drawn.iter().filter(|(_, ranges)| !ranges.is_empty()) {
            self.visit_above(shared, column, ranges[0].start() - 1, |values| match values.iter().find(|value| is_among(ranges, **value)) {
                Some(value) => bail!(
                    Aborted,
                    "a row of `{}` was given the Serial value {value} while an import drew it too; run the import again",
                    self.table.path
                ),
                None => Ok(()),
            })?;
        }
        Ok(())
    }

    pub fn defaults(&self, column: &TableColumn, rows: usize) -> Result<ArrayRef> {
        if let Some(cell) = column.default_cell() {
            return repeated(&column.ty.arrow_type(), cell, rows);
        }
        let most = match column.ty {
            YqlType::Int16 => i16::MAX.into(),
            YqlType::Int32 => i32::MAX.into(),
            _ => i64::MAX,
        };
        let mut serials = self.live.serials.lock();
        let last = serials.entry(column.id).or_default();
        if most - *last < rows as i64 {
            bail!(
                Precondition,
                "Serial column `{}` of `{}` has run out of values at {most}",
                column.name,
                self.table.path
            );
        }
        let issued = std::mem::replace(last, *last + rows as i64)..*last;
        drop(serials);
        Ok(cast(&Int64Array::from_iter_values(issued.map(|before| before + 1)), &column.ty.arrow_type())?)
    }
}

fn is_among(ascending: &[RangeInclusive<i64>], value: i64) -> bool {
    ascending.get(ascending.partition_point(|range| *range.end() < value)).is_some_and(|range| range.contains(&value))
}

fn greatest(numbers: &ArrayRef) -> Result<i64> {
    Ok(max(cast(numbers, &DataType::Int64)?.as_primitive::<Int64Type>()).unwrap_or(0))
}
