//! A transfer's lambda, from a batch of messages to a batch of rows, with no planning.

use crate::{Bindings, Direct, constant_value};
use arrow::array::{Array, ArrayRef, AsArray, BinaryViewArray, RecordBatch, TimestampMicrosecondArray, UInt32Array};
use itertools::Itertools;
use std::sync::Arc;
use weir_types::topic::MessageField;
use weir_types::{Column, Result, YqlType, bail, error};
use weir_yql::{Catalog, Expr, TableSchema, Transformation, Value};

pub struct Transform {
    direct: Direct,
    fields: Vec<MessageField>,
    reads_clock: bool,
    positions: Vec<usize>,
    columns: Vec<Column>,
    names_tables: bool,
}

/// Strings may be views of the messages' buffers.
pub struct Transformed {
    /// In the order of their messages.
    pub rows: RecordBatch,
    /// For each row, the position of its message in the batch.
    pub messages: UInt32Array,
    /// For each row, its `__ydb_table`, if the lambda gives one.
    pub tables: Option<BinaryViewArray>,
}

impl Transform {
    /// `text` is that of a [`TransferChange::Lambda`](weir_types::topic::TransferChange).
    pub fn compile(text: &str, target: &TableSchema) -> Result<Self> {
        let Transformation { relation, columns, names_tables } = weir_yql::compile_transfer(text, target, &NoTables)?;
        let direct = Direct::new(&relation, &Bindings::new(Vec::new()))?;
        let direct = direct.ok_or_else(|| error!(Internal, "a transfer's lambda needs a planner"))?;
        let read = direct.scan().map_or(&[][..], |scan| &scan.columns);
        let fields = read.iter().filter_map(|position| MessageField::ALL.get(*position).copied()).collect();
        let (reads_clock, (positions, columns)) = (read.contains(&Transformation::CLOCK), columns.into_iter().unzip());
        Ok(Self { direct, fields, reads_clock, positions, columns, names_tables })
    }

    /// The columns of a batch of messages: those that the lambda uses.
    pub fn fields(&self) -> &[MessageField] {
        &self.fields
    }

    /// The columns of the rows, as ascending positions in the table's schema. Those left out have defaults.
    pub fn columns(&self) -> &[usize] {
        &self.positions
    }

    pub fn names_tables(&self) -> bool {
        self.names_tables
    }

    /// Fails if any one message does.
    pub fn apply(&self, messages: &RecordBatch) -> Result<Transformed> {
        let (count, mut inputs) = (messages.num_rows(), messages.columns().to_vec());
        inputs.push(Arc::new(UInt32Array::from_iter_values(0..count as u32)));
        inputs.extend(self.reads_clock.then(|| {
            let now = TimestampMicrosecondArray::from_value(chrono::Utc::now().timestamp_micros(), count);
            Arc::new(now.with_data_type(YqlType::Timestamp.arrow_type())) as ArrayRef
        }));
        let all = self.direct.evaluate_columns(count, inputs)?;
        for (column, values) in self.columns.iter().zip(all.columns()) {
            if values.null_count() > 0 && !column.ty.is_nullable() {
                bail!(Precondition, "the lambda gave NULL for column `{}`, which is NOT NULL", column.name);
            }
        }
        let width = self.columns.len();
        Ok(Transformed {
            rows: all.project(&(0..width).collect_vec())?,
            messages: all.column(width).as_primitive().clone(),
            tables: self.names_tables.then(|| all.column(width + 1).as_binary_view().clone()),
        })
    }
}

struct NoTables;

impl Catalog for NoTables {
    fn evaluate(&self, constant: &Expr) -> Option<Value> {
        constant_value(constant)
    }
}
