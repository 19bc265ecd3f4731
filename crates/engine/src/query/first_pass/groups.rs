//! The groups of one partition: their keys, and the states of their aggregates.

use super::grouping::Grouping;
use crate::query::coded::Formula;
use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::compute::{concat, take};
use arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::logical_expr::{EmitTo, GroupsAccumulator};
use datafusion::physical_plan::PhysicalExpr;
use datafusion::physical_plan::aggregates::AggregateExec;
use itertools::Itertools;
use std::sync::Arc;
use weir_files::{CodedBatch, plain};
use weir_lower::to_datafusion;
use weir_store::compacted;

const MAX_GROUPS: usize = 1 << 20;
/// After so many rows, so large a percentage with a group of their own shows that grouping twice does not pay.
const TELLING: [(usize, usize); 2] = [(1 << 14, 95), (1 << 18, 60)];

pub struct Groups {
    grouping: Grouping,
    /// For each key, its value in each group.
    keys: Vec<Vec<ArrayRef>>,
    aggregates: Vec<Aggregate>,
    rows: usize,
    key_bytes: usize,
}

struct Aggregate {
    arguments: Vec<Formula>,
    filter: Option<Formula>,
    accumulator: Box<dyn GroupsAccumulator>,
}

impl Groups {
    pub fn new(step: &AggregateExec) -> Result<Self> {
        let input = step.input().schema();
        let formula = |expr: &Arc<dyn PhysicalExpr>| Formula::new(expr, &input);
        let keys = step.group_expr().expr();
        let grouping = Grouping::new(keys.iter().map(|(expr, _)| expr), &input)?;
        let mut aggregates = Vec::new();
        for (call, filter) in step.aggr_expr().iter().zip(step.filter_expr()) {
            aggregates.push(Aggregate {
                arguments: call.expressions().iter().map(formula).try_collect()?,
                filter: filter.as_ref().map(formula).transpose()?,
                accumulator: call.create_groups_accumulator()?,
            });
        }
        Ok(Self { grouping, keys: vec![Vec::new(); keys.len()], aggregates, rows: 0, key_bytes: 0 })
    }

    pub fn add(&mut self, batch: &CodedBatch) -> Result<()> {
        let (columns, first_rows) = self.grouping.number(batch)?;
        self.rows += batch.rows;
        for (pieces, column) in self.keys.iter_mut().zip(&columns).filter(|_| !first_rows.is_empty()) {
            let piece =
                plain(&take(column, &first_rows, None)?).and_then(|own| compacted(&own)).map_err(to_datafusion)?;
            self.key_bytes += piece.get_array_memory_size();
            pieces.push(piece);
        }
        for Aggregate { arguments, filter, accumulator } in &mut self.aggregates {
            let values: Vec<_> = arguments.iter_mut().map(|argument| argument.plain_values(batch)).try_collect()?;
            let filter = filter.as_mut().map(|filter| filter.plain_values(batch)).transpose()?;
            let Grouping { numbers, count, .. } = &self.grouping;
            accumulator.update_batch(&values, numbers, filter.as_ref().map(AsArray::as_boolean), *count)?;
        }
        Ok(())
    }

    pub fn are_too_many(&self) -> bool {
        let count = self.grouping.count;
        let tells = |&(rows, percent): &(usize, usize)| self.rows >= rows && count > self.rows / 100 * percent;
        count > MAX_GROUPS || TELLING.iter().any(tells)
    }

    pub fn bytes(&self) -> usize {
        self.key_bytes + self.grouping.bytes() + self.aggregates.iter().map(|own| own.accumulator.size()).sum::<usize>()
    }

    /// Each batch has the strings of its own keys only, since DataFusion charges it for all that it keeps alive.
    pub fn finish(mut self, schema: SchemaRef, batch_rows: usize) -> Result<Vec<RecordBatch>> {
        if self.grouping.count == 0 {
            return Ok(Vec::new());
        }
        let states = self.aggregates.iter_mut().map(|own| own.accumulator.state(EmitTo::All));
        let states: Vec<_> = states.flatten_ok().try_collect()?;
        let sizes = self.keys[0].iter().enumerate().map(|(at, piece)| (at..at + 1, piece.len()));
        let runs = sizes.coalesce(|left, right| match left.1 + right.1 {
            rows if rows <= batch_rows => Ok((left.0.start..right.0.end, rows)),
            _ => Err((left, right)),
        });
        let (mut batches, mut start) = (Vec::new(), 0);
        for (run, rows) in runs {
            let joined = |pieces: &Vec<ArrayRef>| concat(&pieces[run.clone()].iter().map(AsRef::as_ref).collect_vec());
            let mut columns: Vec<_> = self.keys.iter().map(joined).try_collect()?;
            for state in &states {
                columns.push(compacted(&state.slice(start, rows)).map_err(to_datafusion)?);
            }
            batches.push(RecordBatch::try_new(schema.clone(), columns)?);
            start += rows;
        }
        Ok(batches)
    }
}
