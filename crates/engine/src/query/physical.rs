//! A physical table as queries see it: the rows of all its views, with columns that are computed from theirs.

use super::source::{Unit, predicate};
use arrow::array::builder::make_view;
use arrow::array::{
    Array, ArrayRef, AsArray, BinaryViewArray, RecordBatch, RecordBatchOptions, StringViewArray, new_null_array,
};
use arrow::buffer::NullBuffer;
use arrow::datatypes::SchemaRef;
use serde::{Deserialize, Serialize};
use std::collections::HashMap;
use std::sync::Arc;
use weir_lower::Test;
use weir_search::Needle;
use weir_store::{Caching, ColumnId, Predicate, Scan, Table, TableColumn, Transaction, ViewTable};
use weir_types::access::Rights;
use weir_types::text::Formatter;
use weir_types::view_table::{LIKE_COLUMN, NAME_COLUMN, PARTITION_COLUMN, push_combined};
use weir_types::{Column, Result, YqlType, arrow_schema, portable};
use weir_yql::{Comparison, ROW_NUMBER_COLUMN};

pub struct Physical {
    views: Vec<Arc<ViewTable>>,
    /// Without the row number.
    pub columns: Vec<Column>,
}

/// Makes the physical table's columns from those of one view.
#[derive(Serialize, Deserialize)]
pub struct Composer {
    path: String,
    /// Positions in the view, for each column of the batches that it takes. The last position is the row number's.
    inputs: Vec<usize>,
    outputs: Vec<Output>,
    #[serde(with = "portable::schema")]
    schema: SchemaRef,
}

#[derive(Serialize, Deserialize)]
enum Output {
    Name,
    Combined(Vec<(usize, Column)>),
    Copy(usize),
    /// Of a column whose name other views give to another type.
    Text(usize, YqlType),
    Null,
}

/// The positions of the view's columns that the physical table shows.
pub fn combined(view: &ViewTable) -> impl Iterator<Item = usize> + Clone {
    (0..view.fields.len()).filter(|&at| view.fields[at].policy.is_combined())
}

/// The view's column that the physical table shows under this name.
fn shown_as(view: &ViewTable, name: &str) -> Option<usize> {
    match name {
        PARTITION_COLUMN => Some(view.fields.len()),
        ROW_NUMBER_COLUMN => Some(view.fields.len() + 1),
        _ => (combined(view).find(|&at| view.table.columns[at].name == name))
            .or_else(|| combined(view).find(|&at| view.fields[at].name == name)),
    }
}

impl Physical {
    pub fn of(transaction: &Transaction, table: &Table) -> Option<Self> {
        let views = transaction.views_of(table.id)?;
        let own = [(NAME_COLUMN, YqlType::Utf8), (LIKE_COLUMN, YqlType::String), (PARTITION_COLUMN, YqlType::Utf8)];
        let (mut columns, mut positions) = (Vec::from(own.map(|(name, ty)| Column::new(name, ty))), HashMap::new());
        let of_views = views.iter().flat_map(|view| combined(view).map(|at| &view.table.columns[at]));
        for TableColumn { name, ty, .. } in of_views.chain(&table.columns) {
            let at = *positions.entry(name.as_str()).or_insert(columns.len());
            if at == columns.len() {
                columns.push(Column::new(name, ty.clone().nullable()));
            } else if columns[at].ty.required() != ty.required() {
                columns[at].ty = YqlType::String.nullable();
            }
        }
        Some(Self { views, columns })
    }

    /// `columns` are those that `read` and `tests` count in: this table's, and then its row number.
    pub fn scan(
        &self,
        transaction: &mut Transaction,
        columns: &[Column],
        read: &[usize],
        tests: &[(usize, Test)],
        caching: Caching,
    ) -> Result<Vec<Unit>> {
        let needle = |test: &Test| match test {
            Test::Contains { text, ignore_case, .. } => Needle::new(text, *ignore_case).map(Some),
            _ => Ok(None),
        };
        let tests =
            tests.iter().map(|(at, test)| Ok((&columns[*at], test, needle(test)?))).collect::<Result<Vec<_>>>()?;
        let read: Vec<_> = read.iter().map(|&at| &columns[at]).collect();
        let (mut composers, mut scans) = (Vec::new(), Vec::new());
        let schema = arrow_schema(read.iter().copied());
        for view in self.views.iter().filter(|view| transaction.may(&view.table.path, Rights::SELECT_ROW)) {
            let Some(predicates) = predicates(view, &tests)? else { continue };
            let composer = Arc::new(Composer::new(view, &read, schema.clone()));
            let scan =
                Scan { predicates, caching, ..Scan::of(crate::catalog::column_ids(&view.table, &composer.inputs)) };
            scans.push((view.table.id, scan));
            composers.push(composer);
        }
        let composed = |(units, composer): (Vec<_>, Arc<Composer>)| {
            units.into_iter().map(move |unit| Unit::Composed(unit, composer.clone()))
        };
        Ok(transaction.scan_each(&scans)?.into_iter().zip(composers).flat_map(composed).collect())
    }
}

/// The tests in the view's own terms, or `None` if none of its rows can pass.
fn predicates(view: &ViewTable, tests: &[(&Column, &Test, Option<Needle>)]) -> Result<Option<Vec<Predicate>>> {
    let (table, mut predicates) = (&view.table, Vec::new());
    for (column, test, needle) in tests {
        match (column.name.as_str(), test, needle) {
            (NAME_COLUMN, Test::Compare(Comparison::Eq, names) | Test::In(names), _) => {
                if !names.as_string_view().iter().any(|name| name == Some(&table.path)) {
                    return Ok(None);
                }
            }
            (LIKE_COLUMN, Test::Contains { is_per_value: true, field, .. }, Some(needle)) => {
                let columns = combined(view).map(|at| &table.columns[at]);
                let ids: Vec<ColumnId> = columns
                    .filter(|own| field.as_ref().is_none_or(|name| *name == own.name))
                    .map(|own| own.id)
                    .collect();
                if ids.is_empty() {
                    return Ok(None);
                }
                predicates.push(Predicate::Contains(ids, needle.clone()));
            }
            (NAME_COLUMN | LIKE_COLUMN, ..) => {}
            (name, ..) => match shown_as(view, name) {
                None if matches!(test, Test::IsNull) => {}
                None => return Ok(None),
                Some(at) if needle.is_none() && is_text_of(view, at, column) => {}
                Some(at) => predicates.push(predicate(table, at, (*test).clone())?),
            },
        }
    }
    Ok(Some(predicates))
}

fn is_text_of(view: &ViewTable, at: usize, column: &Column) -> bool {
    view.table.columns.get(at).is_some_and(|own| own.ty.required() != column.ty.required())
}

impl Composer {
    fn new(view: &Arc<ViewTable>, columns: &[&Column], schema: SchemaRef) -> Self {
        let mut inputs = Vec::new();
        let mut input = |at: usize| {
            inputs.iter().position(|&own| own == at).unwrap_or_else(|| {
                inputs.push(at);
                inputs.len() - 1
            })
        };
        let output = |column: &&Column| match (column.name.as_str(), shown_as(view, &column.name)) {
            (NAME_COLUMN, _) => Output::Name,
            (LIKE_COLUMN, _) => {
                let own = |at: usize| Column::new(&view.table.columns[at].name, view.table.columns[at].ty.clone());
                Output::Combined(combined(view).map(|at| (input(at), own(at))).collect())
            }
            (_, Some(at)) if is_text_of(view, at, column) => Output::Text(input(at), view.table.columns[at].ty.clone()),
            (_, Some(at)) => Output::Copy(input(at)),
            (_, None) => Output::Null,
        };
        let outputs = columns.iter().map(output).collect();
        Self { path: view.table.path.clone(), inputs, outputs, schema }
    }

    /// Of its columns, from those of the view's.
    pub fn long_values(&self, inputs: &[(usize, usize)]) -> Vec<(usize, usize)> {
        let holds = |output: &Output, input: usize| match output {
            Output::Copy(own) | Output::Text(own, _) => *own == input,
            Output::Combined(parts) => parts.iter().any(|(own, _)| *own == input),
            Output::Name | Output::Null => false,
        };
        let pairs = inputs
            .iter()
            .flat_map(|&(input, bytes)| self.outputs.iter().enumerate().map(move |own| (own, input, bytes)));
        pairs.filter(|((_, output), input, _)| holds(output, *input)).map(|((at, _), _, bytes)| (at, bytes)).collect()
    }

    pub fn compose(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let rows = batch.num_rows();
        let formatter = |input: usize, ty: &YqlType| Formatter::new(ty.required(), batch.column(input));
        let array = |(output, field): (&Output, &arrow::datatypes::FieldRef)| -> Result<ArrayRef> {
            Ok(match output {
                Output::Name => Arc::new(repeated(&self.path, rows)),
                Output::Copy(input) => batch.column(*input).clone(),
                Output::Null => new_null_array(field.data_type(), rows),
                Output::Text(input, ty) => {
                    let (formatter, nulls) = (formatter(*input, ty)?, batch.column(*input).nulls());
                    Arc::new(texts(rows, nulls.cloned(), |text, row| formatter.push(text, row))?)
                }
                Output::Combined(inputs) => {
                    let part = |(input, own): &(usize, Column)| {
                        Ok((own.name.clone(), batch.column(*input).nulls(), formatter(*input, &own.ty)?))
                    };
                    let (parts, mut value) = (inputs.iter().map(part).collect::<Result<Vec<_>>>()?, Vec::new());
                    Arc::new(texts(rows, None, |text, row| {
                        let start = text.len();
                        for (name, _, formatter) in
                            parts.iter().filter(|(_, nulls, _)| nulls.is_none_or(|nulls| nulls.is_valid(row)))
                        {
                            value.clear();
                            formatter.push(&mut value, row);
                            push_combined(text, start, name, &value);
                        }
                    })?)
                }
            })
        };
        let arrays = self.outputs.iter().zip(self.schema.fields()).map(array).collect::<Result<_>>()?;
        Ok(RecordBatch::try_new_with_options(
            self.schema.clone(),
            arrays,
            &RecordBatchOptions::new().with_row_count(Some(rows)),
        )?)
    }
}

/// One copy of the text serves every row.
pub fn repeated(text: &str, rows: usize) -> StringViewArray {
    let mut builder =
        arrow::array::StringViewBuilder::with_capacity(rows).with_fixed_block_size(text.len().max(1) as u32);
    builder.try_append_value_n(text, rows).expect("a name is far shorter than a block may be");
    builder.finish()
}

/// A String for each row that is not NULL, as `write` appends it.
pub fn texts(
    rows: usize,
    nulls: Option<NullBuffer>,
    mut write: impl FnMut(&mut Vec<u8>, usize),
) -> Result<BinaryViewArray> {
    /// A view's offset has 32 bits.
    const BUFFER_BYTES: usize = 1 << 30;
    let (mut buffers, mut text) = (Vec::new(), Vec::new());
    let view = |row| {
        if text.len() > BUFFER_BYTES {
            buffers.push(std::mem::take(&mut text).into());
        }
        let start = text.len();
        if nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)) {
            write(&mut text, row);
        }
        make_view(&text[start..], buffers.len() as u32, start as u32)
    };
    let views = (0..rows).map(view).collect();
    buffers.push(text.into());
    Ok(BinaryViewArray::try_new(views, buffers, nulls)?)
}
