//! A Parquet file as slices of row groups, each decoded on its own thread in batches of bounded size.

mod cast;
mod open;
mod print;

pub(super) use open::slices;

use super::feed::Deliver;
use super::ledger::{Bad, Failure, Outcome};
use super::names::Names;
use super::shape::{Shape, Shapes};
use super::{Target, Task};
use arrow::array::RecordBatch;
use open::ParquetFile;
use print::Printer;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use weir_files::Form;
use weir_types::Result;

pub(super) struct Slice {
    file: Arc<ParquetFile>,
    group: usize,
    rows: Range<usize>,
    batch_rows: usize,
    /// Its size as arrays. The first of a file weighs at least as much as the file.
    pub weight_bytes: usize,
    /// Its share of the file, if that is still to be counted as progress.
    file_bytes: u64,
}

impl Slice {
    /// Types come from the schema. Only times and wide decimals are decoded, to see how much range they need.
    pub fn survey(&self, task: &Task, outcome: &mut Outcome) -> Result<(), Failure> {
        let mut shapes: Vec<_> = self.file.types.iter().map(|types| Shape::declared(types[0].clone())).collect();
        let doubtful: Vec<_> = (0..shapes.len()).filter(|&field| self.file.types[field].len() > 1).collect();
        let mut rules = task.rules.clone();
        rules.allow_rounding = false;
        if !doubtful.is_empty() {
            self.decode(&doubtful, |batch| {
                task.check_cancelled()?;
                for (&field, array) in doubtful.iter().zip(batch.columns()) {
                    let (widest, narrower) = self.file.types[field].split_last().expect("a field has a type");
                    let ty = narrower.iter().find(|ty| cast::fits(array, ty, &rules)).unwrap_or(widest);
                    shapes[field].merge(&Shape::declared(ty.clone()));
                }
                Ok(true)
            })?;
        }
        outcome.shapes = Shapes(self.file.names.iter().cloned().zip(shapes).collect());
        (outcome.rows_stored, outcome.lines) = (self.rows.len() as u64, self.rows.len() as u64);
        Ok(())
    }

    pub fn load(&self, task: &Task, target: &Target, outcome: &mut Outcome, deliver: Deliver) -> Result<(), Failure> {
        let (names, options) = (&self.file.names, task.options);
        let bound = Names::new(target).bind(names, options.ignore_unknown_columns).map_err(Failure::in_input)?;
        let (fields, columns): (Vec<_>, Vec<_>) =
            bound.iter().enumerate().filter_map(|(field, column)| Some((field, (*column)?))).unzip();
        self.decode(&fields, |batch| {
            let (mut arrays, mut faults) = (Vec::new(), Vec::new());
            for ((&field, &index), array) in fields.iter().zip(&columns).zip(batch.columns()) {
                let source = Printer::new(array, self.file.has_uuids(field)).map_err(Failure::in_input)?;
                let converted = cast::convert(array, &source, &target.columns[index], &task.rules, &mut faults);
                arrays.push((index, converted.map_err(Failure::in_input)?));
            }
            faults.sort_by_key(|(row, _)| *row);
            faults.dedup_by_key(|(row, _)| *row);
            let dropped: Vec<_> = faults.iter().map(|(row, _)| *row).collect();
            for (row, reason) in faults {
                let record = print::row_as_json(&batch, row)?;
                outcome.bad.push(Bad { line: outcome.lines + row as u64, reason, record });
                if outcome.is_over_budget(options) {
                    return Ok(false);
                }
            }
            outcome.lines += batch.num_rows() as u64;
            let share = self.file_bytes as f64 * outcome.lines as f64 / self.rows.len() as f64;
            let before =
                self.file_bytes as f64 * (outcome.lines - batch.num_rows() as u64) as f64 / self.rows.len() as f64;
            task.context.progress.bytes.fetch_add(share.round() as u64 - before.round() as u64, Relaxed);
            drop(batch);
            outcome.rows_stored += deliver(arrays, &dropped)?;
            Ok(true)
        })
    }

    /// Calls `each` with the batches of some fields, for as long as it returns true.
    fn decode(
        &self,
        fields: &[usize],
        mut each: impl FnMut(RecordBatch) -> Result<bool, Failure>,
    ) -> Result<(), Failure> {
        if self.rows.is_empty() {
            return Ok(());
        }
        let (file, rows) = (&*self.file, std::slice::from_ref(&self.rows));
        let batches = file.decoder.batches(file.bytes.clone(), self.group, fields, rows, self.batch_rows, Form::Plain);
        for batch in batches.map_err(Failure::in_input)? {
            if !each(batch.map_err(Failure::in_input)?)? {
                break;
            }
        }
        Ok(())
    }
}
