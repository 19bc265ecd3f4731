//! The group of each row, as a number from 0. Equal keys may get two numbers, but one number never has two keys.

use super::codes::CodeMemo;
use super::numbering::{self, Numbering};
use crate::query::coded::Formula;
use arrow::array::{ArrayRef, UInt32Array};
use arrow::datatypes::Schema;
use datafusion::common::Result;
use datafusion::physical_plan::PhysicalExpr;
use itertools::Itertools;
use std::sync::Arc;
use weir_files::CodedBatch;
use weir_lower::to_datafusion;

pub struct Grouping {
    keys: Vec<Key>,
    /// The group of each row of the last batch.
    pub numbers: Vec<usize>,
    pub count: usize,
}

struct Key {
    formula: Formula,
    /// It numbers this key's values together with those of the keys before it.
    numbering: Numbering,
    memo: CodeMemo,
}

impl Grouping {
    pub fn takes(key: &Arc<dyn PhysicalExpr>, input: &Schema) -> bool {
        key.data_type(input).is_ok_and(|layout| numbering::takes(&layout))
    }

    pub fn new<'a>(keys: impl IntoIterator<Item = &'a Arc<dyn PhysicalExpr>>, input: &Schema) -> Result<Self> {
        let key = |formula| Key { formula, numbering: Default::default(), memo: Default::default() };
        let keys = keys.into_iter().map(|expr| Formula::new(expr, input).map(key)).try_collect()?;
        Ok(Self { keys, numbers: Vec::new(), count: 0 })
    }

    /// Gives the values of each key, which may be coded, and a row for each new group.
    pub fn number(&mut self, batch: &CodedBatch) -> Result<(Vec<ArrayRef>, UInt32Array)> {
        let columns: Vec<_> = self.keys.iter_mut().map(|key| key.formula.values(batch, None)).try_collect()?;
        self.numbers.clear();
        self.numbers.resize(batch.rows, 0);
        let (mut first_rows, mut priors) = (Vec::new(), 1);
        for (Key { numbering, memo, .. }, column) in self.keys.iter_mut().zip(&columns) {
            first_rows = memo.refine(numbering, &mut self.numbers, priors, column).map_err(to_datafusion)?;
            priors = numbering.count();
        }
        self.count = priors;
        Ok((columns, first_rows.into()))
    }

    pub fn bytes(&self) -> usize {
        self.keys.iter().map(|key| key.numbering.bytes() + key.memo.bytes()).sum()
    }
}
