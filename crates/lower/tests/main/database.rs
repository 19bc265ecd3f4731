//! Just enough of an engine: tables are batches, and every write appends.

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, new_null_array};
use arrow::compute::concat_batches;
use datafusion::catalog::{MemTable, TableProvider};
use datafusion::logical_expr::LogicalPlan;
use itertools::Itertools;
use serde_json::Value;
use std::{collections::BTreeMap, sync::Arc};
use weir_lower::{Bindings, Direct, from_datafusion, logical_plan, session_state};
use weir_types::text::Formatter;
use weir_types::{Column, Result, YqlType, arrow_schema, bail};
use weir_yql::{Catalog, Dialect, Relation, Statement, TableSchema, TypeClass};

pub type Rows = Vec<Vec<Value>>;

#[derive(Default)]
pub struct Database {
    tables: BTreeMap<String, (Arc<TableSchema>, Vec<RecordBatch>)>,
    pub parameters: Vec<ArrayRef>,
}

impl Catalog for Database {
    fn table(&self, path: &str) -> Option<Arc<TableSchema>> {
        self.tables.get(path).map(|(schema, _)| schema.clone())
    }

    fn evaluate(&self, constant: &weir_yql::Expr) -> Option<weir_yql::Value> {
        weir_lower::constant_value(constant)
    }

    fn paths(&self) -> Vec<String> {
        self.tables.keys().cloned().collect()
    }
}

impl Database {
    pub fn add(&mut self, path: &str, schema: TableSchema, rows: RecordBatch) {
        self.tables.insert(path.into(), (Arc::new(schema), vec![rows]));
    }

    pub fn execute(&mut self, text: &str) -> Result<Vec<(Vec<Column>, Rows)>> {
        let (mut results, bindings) = (Vec::new(), Bindings::new(self.parameters.clone()));
        for statement in weir_yql::compile(text, self, Dialect::Query)?.statements {
            match statement {
                Statement::Select { relation, columns } => {
                    let rows = to_rows(&self.run(&relation, &bindings)?, &columns);
                    results.push((columns, rows));
                }
                Statement::CreateTable(table) => {
                    self.tables.insert(table.path, (Arc::new(TableSchema::new(table.columns, table.key)), Vec::new()));
                }
                Statement::Write(write) => {
                    let rows = self.run(&write.input, &bindings)?;
                    let (schema, batches) = self.tables.get_mut(&write.table).unwrap();
                    let columns = schema.columns.iter().enumerate().map(|(index, column)| {
                        let given = write.columns.iter().position(|target| *target == index);
                        given.map_or(new_null_array(&column.ty.arrow_type(), rows.num_rows()), |at| {
                            rows.column(at).clone()
                        })
                    });
                    batches.push(RecordBatch::try_new(arrow_schema(&schema.columns), columns.collect())?);
                }
                _ => bail!(Unsupported, "this statement needs a real engine"),
            }
        }
        Ok(results)
    }

    pub fn plan(&self, relation: &Relation, bindings: &Bindings) -> Result<LogicalPlan> {
        logical_plan(relation, bindings, &|path, _| {
            let (schema, batches) = &self.tables[path];
            let table =
                MemTable::try_new(arrow_schema(&schema.columns), vec![batches.clone()]).map_err(from_datafusion)?;
            Ok(Arc::new(table) as Arc<dyn TableProvider>)
        })
    }

    fn run(&self, relation: &Relation, bindings: &Bindings) -> Result<RecordBatch> {
        let planned = self.run_planned(relation, bindings);
        let direct = Direct::new(relation, bindings).transpose().map(|direct| {
            let direct = direct?;
            let rows = direct.scan().map(|scan| {
                let (schema, batches) = &self.tables[&scan.path];
                concat_batches(&arrow_schema(&schema.columns), batches).unwrap().project(&scan.columns).unwrap()
            });
            direct.evaluate(rows.as_ref())
        });
        if let Some(direct) = direct {
            let rows = |batch: &RecordBatch| to_rows(batch, &relation.columns());
            assert_eq!(direct.as_ref().map(rows), planned.as_ref().map(rows), "the two paths disagree");
        }
        planned
    }

    fn run_planned(&self, relation: &Relation, bindings: &Bindings) -> Result<RecordBatch> {
        let (plan, state) = (self.plan(relation, bindings)?, session_state(Arc::default(), 2));
        let batches = tokio::runtime::Builder::new_current_thread().build()?.block_on(async {
            datafusion::physical_plan::collect(state.create_physical_plan(&plan).await?, state.task_ctx()).await
        });
        let schema = arrow_schema(&relation.columns());
        let checked = |batch: RecordBatch| RecordBatch::try_new(schema.clone(), batch.columns().to_vec());
        let batches: Vec<_> = batches.map_err(from_datafusion)?.into_iter().map(checked).try_collect()?;
        Ok(concat_batches(&schema, &batches)?)
    }
}

pub fn to_rows(batch: &RecordBatch, columns: &[Column]) -> Rows {
    let row =
        |row| batch.columns().iter().zip(columns).map(|(array, column)| to_json(array, row, &column.ty)).collect();
    (0..batch.num_rows()).map(row).collect()
}

pub fn to_json(array: &ArrayRef, row: usize, ty: &YqlType) -> Value {
    if array.is_null(row) || array.data_type().is_null() {
        return Value::Null;
    }
    let member = |index: usize, ty| to_json(array.as_struct().column(index), row, ty);
    match (ty, ty.item()) {
        (YqlType::Optional(item), _) if item.is_nullable() => vec![member(0, item)].into(),
        (YqlType::Optional(item), _) => to_json(array, row, item),
        (YqlType::Tuple(items), _) => items.iter().enumerate().map(|(index, ty)| member(index, ty)).collect(),
        (YqlType::Struct(members), _) => {
            members.iter().enumerate().map(|(index, own)| (&own.name, member(index, &own.ty))).collect()
        }
        (_, Some(item)) => {
            let items = array.as_list::<i32>().value(row);
            (0..items.len()).map(|index| to_json(&items, index, &item)).collect()
        }
        _ => {
            let mut text = Vec::new();
            Formatter::new(ty, array).unwrap().push(&mut text, row);
            let bare = serde_json::from_slice(&text).ok().filter(|_| ty.rank().is_some() || *ty == YqlType::Bool);
            bare.unwrap_or_else(|| String::from_utf8_lossy(&text).into())
        }
    }
}
