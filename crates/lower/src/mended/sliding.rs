//! An aggregate of a sliding frame that never subtracts.
//!
//! The frame is a queue made of two stacks. Each of the older rows has the state of itself and the later ones of its
//! stack, so a row leaves by dropping its state, and the frame's value is that of two states merged.

use arrow::array::ArrayRef;
use arrow::datatypes::{FieldRef, Schema};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::{Accumulator, AggregateUDF};
use datafusion::physical_expr::PhysicalExpr;
use std::sync::Arc;

#[derive(Debug)]
pub struct Sliding {
    call: Call,
    /// The oldest row's is last.
    older: Vec<Vec<ScalarValue>>,
    newer_rows: Vec<Vec<ArrayRef>>,
    newer: Box<dyn Accumulator>,
}

/// What it takes to make an accumulator.
#[derive(Debug)]
pub struct Call {
    function: Arc<AggregateUDF>,
    result: FieldRef,
    schema: Schema,
    exprs: Vec<Arc<dyn PhysicalExpr>>,
    fields: Vec<FieldRef>,
}

impl Call {
    pub fn new(function: Arc<AggregateUDF>, args: &AccumulatorArgs) -> Self {
        let (result, schema) = (args.return_field.clone(), args.schema.clone());
        Self { function, result, schema, exprs: args.exprs.to_vec(), fields: args.expr_fields.to_vec() }
    }

    pub fn sliding_accumulator(&self) -> Result<Box<dyn Accumulator>> {
        self.function.create_sliding_accumulator(self.args())
    }

    fn accumulator(&self) -> Result<Box<dyn Accumulator>> {
        self.function.accumulator(self.args())
    }

    fn args(&self) -> AccumulatorArgs<'_> {
        AccumulatorArgs {
            return_field: self.result.clone(),
            schema: &self.schema,
            ignore_nulls: false,
            order_bys: &[],
            is_reversed: false,
            name: self.function.name(),
            is_distinct: false,
            exprs: &self.exprs,
            expr_fields: &self.fields,
        }
    }
}

impl Sliding {
    pub fn new(function: Arc<AggregateUDF>, args: &AccumulatorArgs) -> Result<Self> {
        let call = Call::new(function, args);
        Ok(Self { newer: call.accumulator()?, call, older: Vec::new(), newer_rows: Vec::new() })
    }

    fn age_rows(&mut self) -> Result<()> {
        let mut later = self.call.accumulator()?;
        for columns in self.newer_rows.drain(..).rev() {
            for row in (0..columns[0].len()).rev() {
                later.update_batch(&columns.iter().map(|column| column.slice(row, 1)).collect::<Vec<_>>())?;
                self.older.push(later.state()?);
            }
        }
        self.newer = self.call.accumulator()?;
        Ok(())
    }

    fn whole(&mut self) -> Result<Box<dyn Accumulator>> {
        let mut whole = self.call.accumulator()?;
        for state in self.older.last().into_iter().chain([&self.newer.state()?]) {
            whole.merge_batch(&state.iter().map(ScalarValue::to_array).collect::<Result<Vec<_>>>()?)?;
        }
        Ok(whole)
    }
}

impl Accumulator for Sliding {
    fn update_batch(&mut self, columns: &[ArrayRef]) -> Result<()> {
        self.newer_rows.push(columns.to_vec());
        self.newer.update_batch(columns)
    }

    fn retract_batch(&mut self, columns: &[ArrayRef]) -> Result<()> {
        for _ in 0..columns[0].len() {
            if self.older.is_empty() {
                self.age_rows()?;
            }
            self.older.pop();
        }
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        self.whole()?.evaluate()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        self.whole()?.state()
    }

    fn merge_batch(&mut self, _: &[ArrayRef]) -> Result<()> {
        datafusion::common::internal_err!("a frame takes only rows")
    }

    fn size(&self) -> usize {
        size_of_val(self) + self.older.len() * self.older.last().map_or(0, ScalarValue::size_of_vec)
    }
}
