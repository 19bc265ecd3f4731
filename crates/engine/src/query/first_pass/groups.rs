//! The groups of one partition: their keys, and the states of their aggregates.

use super::codes::CodeMemo;
use super::numbering::Numbering;
use crate::query::coded::Formula;
use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, UInt32Array};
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
    keys: Vec<Key>,
    aggregates: Vec<Aggregate>,
    /// The group of each row of the last batch.
    numbers: Vec<usize>,
    count: usize,
    rows: usize,
    key_bytes: usize,
}

struct Key {
    formula: Formula,
    /// It numbers this key's values together with those of the keys before it.
    numbering: Numbering,
    memo: CodeMemo,
    /// Its value in each group.
    pieces: Vec<ArrayRef>,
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
        let key =
            |formula| Key { formula, numbering: Default::default(), memo: Default::default(), pieces: Vec::new() };
        let keys = step.group_expr().expr().iter().map(|(expr, _)| formula(expr).map(key)).try_collect()?;
        let mut aggregates = Vec::new();
        for (call, filter) in step.aggr_expr().iter().zip(step.filter_expr()) {
            aggregates.push(Aggregate {
                arguments: call.expressions().iter().map(formula).try_collect()?,
                filter: filter.as_ref().map(formula).transpose()?,
                accumulator: call.create_groups_accumulator()?,
            });
        }
        Ok(Self { keys, aggregates, numbers: Vec::new(), count: 0, rows: 0, key_bytes: 0 })
    }

    pub fn add(&mut self, batch: &CodedBatch) -> Result<()> {
        let columns: Vec<_> = self.keys.iter_mut().map(|key| key.formula.values(batch, None)).try_collect()?;
        self.numbers.clear();
        self.numbers.resize(batch.rows, 0);
        let (mut first_rows, mut priors) = (Vec::new(), 1);
        for (Key { numbering, memo, .. }, column) in self.keys.iter_mut().zip(&columns) {
            first_rows = memo.refine(numbering, &mut self.numbers, priors, column).map_err(to_datafusion)?;
            priors = numbering.count();
        }
        (self.count, self.rows) = (priors, self.rows + batch.rows);
        let first_rows = UInt32Array::from(first_rows);
        for (key, column) in self.keys.iter_mut().zip(&columns).filter(|_| !first_rows.is_empty()) {
            let piece =
                plain(&take(column, &first_rows, None)?).and_then(|own| compacted(&own)).map_err(to_datafusion)?;
            self.key_bytes += piece.get_array_memory_size();
            key.pieces.push(piece);
        }
        for Aggregate { arguments, filter, accumulator } in &mut self.aggregates {
            let values: Vec<_> = arguments.iter_mut().map(|argument| argument.plain_values(batch)).try_collect()?;
            let filter = filter.as_mut().map(|filter| filter.plain_values(batch)).transpose()?;
            accumulator.update_batch(&values, &self.numbers, filter.as_ref().map(AsArray::as_boolean), self.count)?;
        }
        Ok(())
    }

    pub fn are_too_many(&self) -> bool {
        let tells = |&(rows, percent): &(usize, usize)| self.rows >= rows && self.count > self.rows / 100 * percent;
        self.count > MAX_GROUPS || TELLING.iter().any(tells)
    }

    pub fn bytes(&self) -> usize {
        let keys = self.keys.iter().map(|key| key.numbering.bytes() + key.memo.bytes());
        self.key_bytes + keys.chain(self.aggregates.iter().map(|own| own.accumulator.size())).sum::<usize>()
    }

    /// Each batch has the strings of its own keys only, since DataFusion charges it for all that it keeps alive.
    pub fn finish(mut self, schema: SchemaRef, batch_rows: usize) -> Result<Vec<RecordBatch>> {
        if self.count == 0 {
            return Ok(Vec::new());
        }
        let states = self.aggregates.iter_mut().map(|own| own.accumulator.state(EmitTo::All));
        let states: Vec<_> = states.flatten_ok().try_collect()?;
        let sizes = self.keys[0].pieces.iter().enumerate().map(|(at, piece)| (at..at + 1, piece.len()));
        let runs = sizes.coalesce(|left, right| match left.1 + right.1 {
            rows if rows <= batch_rows => Ok((left.0.start..right.0.end, rows)),
            _ => Err((left, right)),
        });
        let (mut batches, mut start) = (Vec::new(), 0);
        for (run, rows) in runs {
            let joined = |key: &Key| concat(&key.pieces[run.clone()].iter().map(AsRef::as_ref).collect_vec());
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
