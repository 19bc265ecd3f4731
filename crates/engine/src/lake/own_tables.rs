//! Weir's own tables and views as the WebSocket's SQL has them: with no hidden column, in lower case, and a Uuid as text.

use crate::query::StoredTable;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{DFSchema, Result};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, TableProviderFilterPushDown, TableType, ident};
use datafusion::physical_expr::expressions::Column as Position;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::projection::ProjectionExec;
use itertools::Itertools;
use std::sync::Arc;
use weir_sql::Table;
use weir_types::{Column, arrow_schema};
use weir_yql::TableSchema;

pub fn of_table(stored: StoredTable, schema: &TableSchema) -> Table {
    let positions = schema.shown();
    let shown = named_for_sql(positions.iter().map(|&at| &schema.columns[at]));
    let names = positions.iter().copied().zip(shown.iter().map(|column| column.name.to_lowercase()));
    Shown::table(Arc::new(stored.for_sql(names)), positions, &shown)
}

/// `plan` gives the `columns`.
pub fn of_view(plan: LogicalPlan, planner: SessionState, columns: &[Column]) -> Table {
    Shown::table(Arc::new(YqlView { plan, planner }), (0..columns.len()).collect(), &named_for_sql(columns))
}

fn named_for_sql<'a>(columns: impl IntoIterator<Item = &'a Column>) -> Vec<Column> {
    let mut names = weir_sql::Unique::default();
    columns.into_iter().map(|own| Column::new(names.name(&own.name), own.ty.clone())).collect()
}

fn is_uuid(field: &Field) -> bool {
    *field.data_type() == DataType::FixedSizeBinary(16)
}

/// Some columns of a table. A view would do the same, but is planned in a time that grows with the square of its columns.
#[derive(Debug)]
struct Shown {
    whole: Arc<dyn TableProvider>,
    positions: Vec<usize>,
    schema: SchemaRef,
}

impl Shown {
    fn table(whole: Arc<dyn TableProvider>, positions: Vec<usize>, columns: &[Column]) -> Table {
        let all = whole.schema();
        let field = |(&at, column): (&usize, &Column)| match all.field(at) {
            own if is_uuid(own) => Field::new(column.name.to_lowercase(), DataType::Utf8View, true),
            own => own.clone().with_name(column.name.to_lowercase()),
        };
        let schema = Schema::new(positions.iter().zip(columns).map(field).collect_vec()).into();
        Table { provider: Arc::new(Self { whole, positions, schema }), schema: arrow_schema(columns) }
    }
}

#[async_trait]
impl TableProvider for Shown {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        self.whole.supports_filters_pushdown(filters)
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let wanted = projection.cloned().unwrap_or_else(|| (0..self.positions.len()).collect());
        let positions = wanted.iter().map(|&at| self.positions[at]).collect();
        let input = self.whole.scan(session, Some(&positions), filters, limit).await?;
        let (read, shown) = (input.schema(), self.schema.project(&wanted)?);
        if *read == shown {
            return Ok(input);
        }
        let schema = DFSchema::try_from(read.clone())?;
        let mut outputs = Vec::new();
        for (at, (own, shown)) in read.fields().iter().zip(shown.fields()).enumerate() {
            let value = match is_uuid(own) {
                true => session.create_physical_expr(weir_sql::uuid_as_text(ident(own.name())), &schema)?,
                false => Arc::new(Position::new(own.name(), at)),
            };
            outputs.push((value, shown.name().clone()));
        }
        Ok(Arc::new(ProjectionExec::try_new(outputs, input)?))
    }
}

/// A view's plan is YQL's, which SQL's optimiser must not see into.
#[derive(Debug)]
struct YqlView {
    plan: LogicalPlan,
    planner: SessionState,
}

#[async_trait]
impl TableProvider for YqlView {
    fn schema(&self) -> SchemaRef {
        self.plan.schema().inner().clone()
    }

    fn table_type(&self) -> TableType {
        TableType::View
    }

    async fn scan(
        &self,
        whole: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let wanted = projection.cloned().unwrap_or_else(|| (0..self.plan.schema().fields().len()).collect());
        let planner = crate::cluster::planner_within(&self.planner, whole.config())?;
        let logical = planner.optimize(&LogicalPlanBuilder::new(self.plan.clone()).select(wanted)?.build()?)?;
        crate::query::physical_plan(&planner, &logical).await
    }
}
