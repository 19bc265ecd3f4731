//! A piece of CSV or JSON: split a run at a time, and converted a column at a time while the run is in cache.

use super::cell::{Cell, PADDING, Run, Splitter, mark_nulls};
use super::convert::{Builder, Problem, Rules, quote, value_bytes};
use super::csv::{BlankRows, CsvSplitter, Layout, without_returns};
use super::feed::Deliver;
use super::json::{JsonSplitter, UnknownKeys};
use super::ledger::{Bad, Failure, Outcome};
use super::names::Names;
use super::shape::{Shape, Shapes};
use super::{Target, Task};
use arrow::array::BooleanArray;
use arrow::buffer::Buffer;
use memchr::{memchr, memchr_iter, memmem};
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use weir_types::{Column, Result, YqlType};

pub(super) struct Records {
    /// Whole records, and padding.
    pub data: Buffer,
    pub syntax: Syntax,
    pub is_first: bool,
}

pub(super) enum Syntax {
    Csv(Arc<Layout>),
    /// The objects, unless there is one on each line.
    Json(Option<Vec<Range<u32>>>),
}

/// A bad record of the current run, and why.
type Fault = (Range<u32>, String);

impl Records {
    pub fn len(&self) -> usize {
        self.data.len() - PADDING
    }

    fn layout(&self) -> Option<&Layout> {
        if let Syntax::Csv(layout) = &self.syntax { Some(layout) } else { None }
    }

    fn has_semicolons(&self) -> bool {
        self.layout().is_some_and(|layout| layout.dialect.delimiter == b';')
    }

    /// Finds the shapes of the first `max_rows` rows.
    pub fn survey(&self, task: &Task, max_rows: u64, outcome: &mut Outcome) {
        let mut splitter: Box<dyn Splitter> = match &self.syntax {
            Syntax::Csv(layout) => Box::new(CsvSplitter::new(layout, &self.data, BlankRows::None)),
            Syntax::Json(objects) => {
                Box::new(JsonSplitter::new(&self.data, objects.as_deref(), None, UnknownKeys::Add))
            }
        };
        let mut shapes = vec![Shape::empty(self.has_semicolons()); splitter.names().len()];
        let mut run = Run::default();
        while outcome.rows_stored < max_rows && self.advance(&mut *splitter, &mut run) {
            let rows = (max_rows - outcome.rows_stored).min(run.records.len() as u64);
            shapes.resize(splitter.names().len(), Shape::default());
            for (field, shape) in shapes.iter_mut().enumerate().filter(|(_, shape)| !shape.is_text()) {
                let cells = &mut splitter.cells(field)[..rows as usize];
                mark_nulls(cells, &self.data, &task.options.null_values);
                shape.absorb(cells, &self.data, &task.rules);
            }
            outcome.rows_stored += rows;
            let last = run.records.get(rows as usize).map_or(u32::MAX, |unwanted| unwanted.start);
            run.malformed.retain(|(record, _)| record.start < last);
            self.report(std::mem::take(&mut run.malformed), &run, task, outcome);
        }
        outcome.shapes = Shapes(splitter.names().iter().cloned().zip(shapes).collect());
    }

    pub fn load(&self, task: &Task, target: &Target, outcome: &mut Outcome, deliver: Deliver) -> Result<(), Failure> {
        let (options, names) = (task.options, Names::new(target));
        let (mut splitter, bound): (Box<dyn Splitter>, Vec<_>) = match &self.syntax {
            Syntax::Csv(layout) => {
                let bound = names.bind(&layout.names, options.ignore_unknown_columns);
                let bound =
                    bound.map_err(|error| Failure::in_header(error, layout.has_header && options.columns.is_none()))?;
                (Box::new(CsvSplitter::new(layout, &self.data, blank_rows(target, &bound))), bound)
            }
            Syntax::Json(objects) => {
                let unknown = if options.ignore_unknown_columns { UnknownKeys::Ignore } else { UnknownKeys::Refuse };
                let splitter = JsonSplitter::new(&self.data, objects.as_deref(), Some(&names), unknown);
                (Box::new(splitter), (0..target.columns.len()).map(Some).collect())
            }
        };

        let rules = Rules { semicolons: self.has_semicolons(), ..task.rules.clone() };
        let row_bytes: usize =
            bound.iter().flatten().map(|&index| value_bytes(&target.columns[index].ty.arrow_type())).sum();
        let max_rows = task.batch_bytes() / row_bytes.max(1);
        let mut run = Run::default();
        while run.end < self.len() {
            let builder =
                |&index: &usize| (&target.columns[index], Builder::new(&target.columns[index].ty, &rules, &self.data));
            let mut builders: Vec<_> = bound.iter().map(|index| index.as_ref().map(builder)).collect();
            let (mut rows, mut dropped) = (0, Vec::new());
            let defaulted = target.defaulted.iter().filter(|_| self.layout().is_none());
            let mut missing: BTreeMap<_, Vec<bool>> = defaulted.map(|&field| (field, Vec::new())).collect();
            while rows <= max_rows && self.advance(&mut *splitter, &mut run) {
                for (&field, missing) in &mut missing {
                    missing.extend(splitter.cells(field).iter().map(|&cell| cell == Cell::MISSING));
                }
                let faults = self.convert_run(task, &mut *splitter, &mut run, &mut builders, rows, &missing);
                let row_of =
                    |(record, _): &Fault| run.records.binary_search_by_key(&record.start, |other| other.start).ok();
                dropped.extend(faults.iter().filter_map(row_of).map(|row| rows + row));
                self.report(faults, &run, task, outcome);
                if outcome.is_over_budget(options) {
                    return Ok(());
                }
                if rows == 0 && !run.records.is_empty() {
                    let expected = (self.len() - run.start) as f64 / (run.end - run.start) as f64 * 1.1;
                    let factor = expected.min((max_rows / run.records.len() + 2) as f64);
                    builders.iter_mut().flatten().for_each(|(_, builder)| builder.reserve(factor));
                }
                rows += run.records.len();
            }
            let finished = bound.iter().flatten().zip(builders.into_iter().flatten());
            let arrays =
                finished.map(|(&index, (_, builder))| Ok((index, builder.finish(&self.data, &mut outcome.doubts)?)));
            let flags =
                |(field, missing)| Ok((target.columns.len() + field, Arc::new(BooleanArray::from(missing)) as _));
            let arrays = arrays.chain(missing.into_iter().map(flags)).collect::<Result<_>>()?;
            outcome.rows_stored += deliver(arrays, &dropped)?;
        }
        let guess = self.layout().and_then(|layout| layout.note).filter(|_| self.is_first);
        outcome.notes.extend(guess.or_else(|| self.unannounced_header(task, target)).map(Into::into));
        Ok(())
    }

    /// Splits the next run, if there is one.
    fn advance(&self, splitter: &mut dyn Splitter, run: &mut Run) -> bool {
        run.start = run.end;
        run.records.clear();
        if run.start < self.len() {
            splitter.advance(run);
        }
        run.start < self.len()
    }

    /// Returns the run's bad records in order, each with its first fault.
    fn convert_run(
        &self,
        task: &Task,
        splitter: &mut dyn Splitter,
        run: &mut Run,
        builders: &mut [Option<(&Column, Builder)>],
        first_row: usize,
        missing: &BTreeMap<usize, Vec<bool>>,
    ) -> Vec<Fault> {
        let (data, options) = (&*self.data, task.options);
        let is_utf8 = simdutf8::basic::from_utf8(&data[run.start..run.end]).is_ok();
        let mut faults = self.ambiguous_escapes(task, run);
        faults.append(&mut run.malformed);
        let mut scratch = Vec::new();
        for (field, builder) in builders.iter_mut().enumerate() {
            let is_unnamed = splitter.names()[field].trim().is_empty() && !options.ignore_unknown_columns;
            let cells = splitter.cells(field);
            let Some((column, builder)) = builder else {
                for (cell, record) in cells.iter().zip(&run.records) {
                    let (number, shown) = (field + 1, || quote(cell.raw(data)));
                    faults.push((record.clone(), match cell.text(data, &mut scratch) {
                        Err(_) => format!("field {number} is wrongly quoted: {}", shown()),
                        Ok(text) if is_unnamed && !text.trim_ascii().is_empty() => format!(
                            "field {number} has no name in the header but holds {}; pass --ignore-unknown-columns to leave it out",
                            shown()
                        ),
                        Ok(_) => continue,
                    }));
                }
                continue;
            };
            if column.ty.is_nullable() {
                mark_nulls(cells, data, &options.null_values);
            }
            let takes_default = |row: usize| missing.get(&field).is_some_and(|missing| missing[row]);
            for (row, problem) in builder.append(cells, is_utf8).filter(|(row, _)| !takes_default(*row)) {
                let (cell, record) = (cells[row - first_row], run.records[row - first_row].clone());
                let text = cell.text(data, &mut scratch).unwrap_or(cell.raw(data));
                let is_marker = ["null", "\\n", "na", "n/a", "none", "-"]
                    .iter()
                    .any(|word| word.as_bytes().eq_ignore_ascii_case(text));
                let mut reason = problem.describe(column, text);
                if is_marker && problem == Problem::Malformed && column.ty.is_nullable() && self.layout().is_some() {
                    reason += &format!("; if that means NULL, pass --null-value '{}'", String::from_utf8_lossy(text));
                }
                faults.push((record, reason));
            }
        }
        faults.sort_by_key(|(record, _)| record.start);
        faults.dedup_by_key(|(record, _)| record.start);
        for (_, reason) in faults.iter_mut().filter(|(record, _)| self.repeats_header(record)) {
            *reason += "; this line repeats the header, so give the files one by one instead of joining them";
        }
        let first_fault = faults.first_mut().filter(|(record, _)| record.start == 0);
        if let (Some((_, reason)), Some(table)) = (first_fault, task.table)
            && self.names_in_first_row(task, table) > 0
        {
            *reason += "; if this line is a header, pass --header";
        }
        faults
    }

    fn repeats_header(&self, record: &Range<u32>) -> bool {
        let Some(layout) = self.layout().filter(|layout| layout.has_header) else { return false };
        let fields =
            self.data[record.start as usize..record.end as usize].split(|&byte| byte == layout.dialect.delimiter);
        let is_name = |(field, name): (&[u8], &String)| {
            String::from_utf8_lossy(field).trim().trim_matches(['\u{FEFF}', '"']) == name.trim()
        };
        fields.zip(&layout.names).all(is_name)
    }

    /// Headerless rows that `--format csv` may have printed, and that would then mean something else.
    fn ambiguous_escapes(&self, task: &Task, run: &Run) -> Vec<Fault> {
        let is_suspect = |bytes: &[u8]| memchr(b'\\', bytes).is_some() || memmem::find(bytes, b"null").is_some();
        let layout = self.layout().filter(|layout| !layout.has_header && task.options.escapes.is_none());
        let Some(layout) = layout.filter(|_| is_suspect(&self.data[run.start..run.end])) else { return Vec::new() };
        let null_is_null = task.options.null_values.iter().any(|marker| marker == "null");
        let differs = |record: &&Range<u32>| {
            let bytes = &self.data[record.start as usize..record.end as usize];
            is_suspect(bytes) && layout.dialect.differs_with_backslashes(bytes, layout.names.len(), null_is_null)
        };
        let reason = "the row has a backslash escape or a bare null, which can be read in two ways; \
            pass --escapes backslash if `--format csv` or `tsv` printed it, or --escapes none for standard CSV";
        let records = run.records.iter().chain(run.malformed.iter().map(|(record, _)| record));
        records.filter(differs).map(|record| (record.clone(), reason.to_owned())).collect()
    }

    /// How many of the table's columns the first row of a headerless input names.
    fn names_in_first_row(&self, task: &Task, table: &Target) -> usize {
        let Some(layout) = self.layout().filter(|_| self.is_first && !task.options.header) else { return 0 };
        let (names, mut cells) = (Names::new(table), Vec::new());
        layout.dialect.split_record(&self.data, 0, &mut cells);
        let words = cells.iter().filter_map(|cell| str::from_utf8(cell.raw(&self.data)).ok());
        words.flat_map(|word| word.split([';', '\t', '|'])).filter_map(|word| names.find(word)).count()
    }

    fn unannounced_header(&self, task: &Task, target: &Target) -> Option<&'static str> {
        let is_header = self.names_in_first_row(task, task.table?) == target.columns.len();
        is_header
            .then_some("the first row repeats the column names and was read as data; if it is a header, pass --header")
    }

    /// Counts the lines of the run, and records its faults with theirs, as far as the budget could use them.
    fn report(&self, faults: Vec<Fault>, run: &Run, task: &Task, outcome: &mut Outcome) {
        let newline = self.layout().map_or(b'\n', |layout| layout.dialect.newline);
        let mut counted = run.start;
        let mut count_to = |end: usize, lines: &mut u64| {
            *lines += memchr_iter(newline, &self.data[std::mem::replace(&mut counted, end)..end]).count() as u64;
        };
        for (record, reason) in faults {
            let start = record.start as usize;
            count_to(start, &mut outcome.lines);
            if !outcome.is_over_budget(task.options) {
                let record = self.data[start..without_returns(&self.data, start, record.end as usize)].to_vec();
                outcome.bad.push(Bad { line: outcome.lines, reason, record });
            }
        }
        count_to(run.end, &mut outcome.lines);
    }
}

/// A row of empty fields is data only if the table could hold it.
fn blank_rows(target: &Target, bound: &[Option<usize>]) -> BlankRows {
    let is_text =
        |&index: &usize| matches!(target.columns[index].ty.required(), YqlType::Utf8 | YqlType::String | YqlType::Yson);
    match bound.iter().flatten().filter(|index| target.required.contains(index)).map(is_text).min() {
        None => BlankRows::None,
        Some(true) => BlankRows::Delimiters,
        Some(false) => BlankRows::Spaces,
    }
}
