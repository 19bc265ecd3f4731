//! Typed relations as DataFusion logical plans.
//!
//! Whatever a step computes is first projected as a column with a name of its own, so that DataFusion never has to
//! tell two expressions apart by how they print.

use crate::aggregate::{aggregate_call, group, sort_key, window_function};
use crate::compile::{Bindings, Compiler, Node, Slot};
use crate::expr::{self, Inputs, MAX_OPERANDS};
use crate::known::LastBatches;
use crate::{Direct, Holes, from_datafusion, to_datafusion};
use datafusion::catalog::{MemTable, TableProvider};
use datafusion::common::{Column, NullEquality, Result, TableReference, UnnestOptions, internal_err};
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::expr::Sort;
use datafusion::logical_expr::{self as logical, Expr, JoinConstraint, JoinType, LogicalPlan, LogicalPlanBuilder};
use foldhash::HashMap;
use itertools::Itertools;
use std::sync::Arc;
use weir_types::YqlType;
use weir_yql::{self as yql, ColumnId, Comparison, Field, Function, JoinKind, Relation, Step, limits};

/// Gives the rows of the table at a path, with the Arrow schema of its `TableSchema::columns`.
pub type Tables<'a> = &'a dyn Fn(&str, &yql::TableSchema) -> weir_types::Result<Arc<dyn TableProvider>>;

/// The optimiser copies a column's expression into each filter that reads it. Past this size it may not.
const MAX_COPIED_SIZE: usize = 256;
/// A larger constant table is split, so that each partition has some.
const BATCH_ROWS: usize = 8192;

/// A plan for one run: constants, parameters and the clock are fixed in it.
pub fn logical_plan(relation: &Relation, bindings: &Bindings, tables: Tables) -> weir_types::Result<LogicalPlan> {
    Planner::new(bindings, tables, None).result(relation)
}

/// A plan for any run, given one to go by. `None` if some value of that run would be fixed in it, as a LIMIT is.
pub fn reusable_plan(
    relation: &Relation,
    bindings: &Bindings,
    tables: Tables,
) -> weir_types::Result<Option<(LogicalPlan, Holes)>> {
    let mut planner = Planner::new(bindings, tables, Some(Vec::new()));
    let plan = planner.result(relation)?;
    let Planner { holes, compiler: Compiler { subqueries, reads_run, .. }, batches, .. } = planner;
    Ok(holes.filter(|_| !reads_run).map(|holes| (plan, Holes { holes, subqueries, batches })))
}

struct Planner<'a> {
    compiler: Compiler<'a>,
    tables: Tables<'a>,
    subqueries: HashMap<usize, Expr>,
    names: usize,
    batches: Arc<LastBatches>,
    /// Present in a plan for many runs.
    holes: Option<Vec<(yql::Expr, Arc<Node>)>>,
}

/// A plan, which may have more columns than its relation.
struct Rows {
    plan: LogicalPlan,
    /// For each field, its column and the size of the expression behind that.
    columns: HashMap<ColumnId, (Column, usize)>,
}

impl Rows {
    /// The plan's columns are these fields, in order.
    fn new(plan: LogicalPlan, fields: &[Field]) -> Self {
        let columns =
            fields.iter().zip(plan.schema().columns()).map(|(field, column)| (field.id, (column, 1))).collect();
        Self { plan, columns }
    }

    fn column(&self, id: ColumnId) -> Result<&(Column, usize)> {
        self.columns.get(&id).map_or_else(|| internal_err!("{id:?} is not in the plan"), Ok)
    }

    fn change(&mut self, step: impl FnOnce(LogicalPlan) -> Result<LogicalPlan>) -> Result<()> {
        self.plan = step(std::mem::take(&mut self.plan))?;
        Ok(())
    }

    fn select(self, fields: &[Field], names: impl IntoIterator<Item = String>) -> Result<LogicalPlan> {
        let exprs = fields
            .iter()
            .zip(names)
            .map(|(field, name)| Ok(Expr::Column(self.column(field.id)?.0.clone()).alias(name)));
        project(exprs.collect::<Result<_>>()?, self.plan)
    }
}

fn project(exprs: Vec<Expr>, input: LogicalPlan) -> Result<LogicalPlan> {
    logical::Projection::try_new(exprs, Arc::new(input)).map(LogicalPlan::Projection)
}

fn filter(predicate: Expr, input: LogicalPlan) -> Result<LogicalPlan> {
    logical::Filter::try_new(predicate, Arc::new(input)).map(LogicalPlan::Filter)
}

impl<'a> Planner<'a> {
    fn new(bindings: &'a Bindings, tables: Tables<'a>, holes: Option<Vec<(yql::Expr, Arc<Node>)>>) -> Self {
        let compiler = Compiler::new(bindings);
        Self { compiler, tables, subqueries: HashMap::default(), names: 0, batches: Arc::default(), holes }
    }

    fn result(&mut self, relation: &Relation) -> weir_types::Result<LogicalPlan> {
        let names = relation.fields.iter().map(|field| field.name.clone()).collect_vec();
        self.plan(relation).and_then(|rows| rows.select(&relation.fields, names)).map_err(from_datafusion)
    }

    fn name(&mut self) -> String {
        self.names += 1;
        format!("#{}", self.names)
    }

    fn compile(&mut self, expr: &yql::Expr) -> Result<Arc<Node>> {
        let (node, reads_run) = self.compiler.watching(|compiler| compiler.compile(expr)).map_err(to_datafusion)?;
        let Some(holes) = self.holes.as_mut().filter(|_| reads_run) else { return Ok(node) };
        let hole = node.late();
        holes.push((expr.clone(), hole.clone()));
        Ok(hole)
    }

    /// Each operand of an AND is a hole of its own, so that each can move to its table.
    fn compile_predicate(&mut self, predicate: &yql::Expr) -> Result<Arc<Node>> {
        let (Some(_), yql::ExprKind::Call(Function::And, operands)) = (&self.holes, &predicate.kind) else {
            return self.compile(predicate);
        };
        let operands: Vec<_> = operands.iter().map(|operand| self.compile_predicate(operand)).try_collect()?;
        Ok(Node::call(
            Function::And,
            operands.iter().flat_map(Node::conjuncts).cloned().collect(),
            predicate.ty.clone(),
        ))
    }

    fn plan(&mut self, relation: &Relation) -> Result<Rows> {
        limits::with_stack(|| self.step(relation))
    }

    fn step(&mut self, relation: &Relation) -> Result<Rows> {
        let fields = &relation.fields;
        Ok(match &relation.step {
            Step::Scan { path, schema } => {
                self.scan((self.tables)(path, schema).map_err(to_datafusion)?, path, fields)?
            }
            Step::Values(rows) => self.values(relation, rows)?,
            Step::Filter { input, predicate } => self.filter(input, predicate)?,
            Step::Project { input, exprs } => {
                let input = self.plan(input)?;
                self.project(input, exprs, fields)?
            }
            Step::Flatten { input, .. }
                if input.fields.is_empty()
                    && let Some(rows) = self.constant(relation)? =>
            {
                rows
            }
            Step::Flatten { input, list } => {
                let (mut rows, list) = (self.plan(input)?, self.compile(list)?);
                let column = self.append(&mut rows, &list)?;
                let options = UnnestOptions::new().with_preserve_nulls(false);
                rows.change(|plan| {
                    LogicalPlanBuilder::new(plan).unnest_column_with_options(column.clone(), options)?.build()
                })?;
                rows.columns.insert(fields[fields.len() - 1].id, (column, 1));
                rows
            }
            Step::Join { left, right, kind, keys, nulls_match } => self.join(left, right, *kind, keys, *nulls_match)?,
            Step::Aggregate { input, keys, aggregates } => self.aggregate(input, keys, aggregates, fields)?,
            Step::Window { input, calls } => self.window(input, calls, &fields[input.fields.len()..])?,
            Step::Union(inputs) => {
                let inputs =
                    inputs.iter().map(|input| Ok((self.plan(input)?, &input.fields[..]))).collect::<Result<_>>()?;
                self.union(inputs, fields)?
            }
            Step::Sort { input, keys } => {
                let mut rows = self.plan(input)?;
                let expr = self.sort_keys(&mut rows, keys)?;
                rows.change(|plan| Ok(LogicalPlan::Sort(logical::Sort { expr, input: Arc::new(plan), fetch: None })))?;
                rows
            }
            Step::Limit { input, count, offset } => {
                let [count, offset] = [count, offset].map(|rows| self.compiler.row_count(rows).map_err(to_datafusion));
                let mut rows = self.plan(input)?;
                rows.change(|plan| LogicalPlanBuilder::new(plan).limit(offset?.unwrap_or(0), count?)?.build())?;
                rows
            }
        })
    }

    fn scan(&mut self, table: Arc<dyn TableProvider>, label: &str, fields: &[Field]) -> Result<Rows> {
        let name = TableReference::bare(format!("{label}{}", self.name()));
        Ok(Rows::new(LogicalPlanBuilder::scan(name, provider_as_source(table), None)?.build()?, fields))
    }

    /// A relation that reads no table, computed now, if it can be.
    fn constant(&mut self, relation: &Relation) -> Result<Option<Rows>> {
        let (direct, reads_run) =
            self.compiler.watching(|compiler| Direct::compile(relation, compiler)).map_err(to_datafusion)?;
        // One row, or one list, can be left to each run. Several would be a union, which keeps no order.
        if reads_run && self.holes.is_some() && !matches!(&relation.step, Step::Values(rows) if rows.len() > 1) {
            return Ok(None);
        }
        self.compiler.reads_run |= reads_run;
        let Some(direct) = direct.filter(|direct| direct.scan().is_none()) else { return Ok(None) };
        let batch = direct.evaluate(None).map_err(to_datafusion)?;
        let columns = batch.columns().iter().map(|column| (self.name(), column.clone(), true));
        let batch = arrow::array::RecordBatch::try_from_iter_with_nullable(columns)?;
        let starts = (0..batch.num_rows()).step_by(BATCH_ROWS);
        let batches = starts.map(|start| batch.slice(start, BATCH_ROWS.min(batch.num_rows() - start))).collect();
        self.scan(Arc::new(MemTable::try_new(batch.schema(), vec![batches])?), "values", &relation.fields).map(Some)
    }

    fn values(&mut self, relation: &Relation, rows: &[Vec<yql::Expr>]) -> Result<Rows> {
        let one_row = || LogicalPlanBuilder::empty(true).build().map(|plan| Rows::new(plan, &[]));
        if relation.fields.is_empty() {
            return LogicalPlanBuilder::empty(!rows.is_empty()).build().map(|plan| Rows::new(plan, &[]));
        }
        if let Some(rows) = self.constant(relation)? {
            return Ok(rows);
        }
        let parts = rows.iter().map(|row| Ok((self.project(one_row()?, row, &relation.fields)?, &relation.fields[..])));
        let parts = parts.collect::<Result<_>>()?;
        self.union(parts, &relation.fields)
    }

    fn union(&mut self, parts: Vec<(Rows, &[Field])>, fields: &[Field]) -> Result<Rows> {
        let names = fields.iter().map(|_| self.name()).collect_vec();
        let mut plans: Vec<_> = parts.into_iter().map(|(rows, own)| rows.select(own, names.clone())).try_collect()?;
        let plan = match plans.len() {
            1 => plans.remove(0),
            _ => {
                LogicalPlan::Union(logical::Union::try_new_with_loose_types(plans.into_iter().map(Arc::new).collect())?)
            }
        };
        Ok(Rows::new(plan, fields))
    }

    /// The expression, and its size once the optimiser has copied its inputs into it.
    fn lower(&mut self, rows: &Rows, node: &Arc<Node>) -> Result<(Expr, usize)> {
        let mut size = 0;
        let expr = expr::lower(
            node,
            &mut Inputs { batches: self.batches.clone(), read: &mut |slot| self.input(rows, slot, &mut size) },
            0,
        )?;
        if size <= MAX_COPIED_SIZE {
            return Ok((expr, size + usize::from(node.as_call().is_some())));
        }
        let mut inputs = Inputs { batches: self.batches.clone(), read: &mut |slot| self.input(rows, slot, &mut size) };
        Ok((expr::opaque(node, &mut inputs, true)?, 1))
    }

    fn input(&mut self, rows: &Rows, slot: Slot, size: &mut usize) -> Result<Expr> {
        match slot {
            Slot::Column(id) => rows.column(id).map(|(column, own)| {
                *size += own;
                Expr::Column(column.clone())
            }),
            Slot::Subquery(index) => {
                if !self.subqueries.contains_key(&index) {
                    let relation = self.compiler.subqueries[index].clone();
                    let plan = self.plan(&relation)?.select(&relation.fields, [self.name()])?;
                    let plan = LogicalPlanBuilder::new(plan).limit(0, Some(1))?.build()?;
                    self.subqueries.insert(index, logical::scalar_subquery(Arc::new(plan)));
                }
                Ok(self.subqueries[&index].clone())
            }
            Slot::Variable(_) | Slot::Parameter(_) => internal_err!("{slot:?} is outside its lambda"),
        }
    }

    fn project(&mut self, input: Rows, exprs: &[yql::Expr], fields: &[Field]) -> Result<Rows> {
        let (mut lowered, mut columns) = (Vec::new(), HashMap::default());
        for (expr, field) in exprs.iter().zip(fields) {
            let (node, name) = (self.compile(expr)?, self.name());
            let (expr, size) = self.lower(&input, &node)?;
            lowered.push(expr.alias(&name));
            columns.insert(field.id, (Column::new_unqualified(name), size));
        }
        Ok(Rows { plan: project(lowered, input.plan)?, columns })
    }

    /// Adds a column to the plan.
    fn append(&mut self, rows: &mut Rows, node: &Arc<Node>) -> Result<Column> {
        let (expr, name) = (self.lower(rows, node)?.0, self.name());
        let kept = rows.plan.schema().columns().into_iter().map(Expr::Column);
        let exprs = kept.chain([expr.alias(&name)]).collect();
        rows.change(|plan| project(exprs, plan))?;
        Ok(Column::new_unqualified(name))
    }

    /// Columns that hold the values of these expressions. Those that the plan lacks are added, in one projection.
    fn materialize<'e>(
        &mut self,
        rows: &mut Rows,
        exprs: impl IntoIterator<Item = &'e yql::Expr>,
    ) -> Result<Vec<Expr>> {
        let (mut columns, mut added) = (Vec::new(), Vec::<(&yql::Expr, Expr, Column)>::new());
        for expr in exprs {
            let column = match (&expr.kind, added.iter().find(|(own, ..)| *own == expr)) {
                (yql::ExprKind::Column(id), _) => rows.column(*id)?.0.clone(),
                (_, Some((.., column))) => column.clone(),
                _ => {
                    let (node, name) = (self.compile(expr)?, self.name());
                    added.push((expr, self.lower(rows, &node)?.0.alias(&name), Column::new_unqualified(&name)));
                    Column::new_unqualified(name)
                }
            };
            columns.push(Expr::Column(column));
        }
        if !added.is_empty() {
            let kept = rows.plan.schema().columns().into_iter().map(Expr::Column);
            let exprs = kept.chain(added.into_iter().map(|(_, expr, _)| expr)).collect();
            rows.change(|plan| project(exprs, plan))?;
        }
        Ok(columns)
    }

    fn sort_keys(&mut self, rows: &mut Rows, keys: &[yql::SortKey]) -> Result<Vec<Sort>> {
        let columns = self.materialize(rows, keys.iter().map(|key| &key.expr))?;
        Ok(columns.into_iter().zip(keys).map(|(column, key)| sort_key(column, key.descending)).collect())
    }

    fn filter(&mut self, input: &Relation, predicate: &yql::Expr) -> Result<Rows> {
        let (mut rows, predicate) = (self.plan(input)?, self.compile_predicate(predicate)?);
        let movable = predicate.conjuncts().iter().filter(|conjunct| !conjunct.is_fragile).take(MAX_OPERANDS);
        let movable: Vec<_> =
            movable.map(|conjunct| self.lower(&rows, conjunct).map(|(expr, _)| expr)).try_collect()?;
        let is_complete = movable.len() == predicate.conjuncts().len();
        if let Some(tests) = movable.into_iter().reduce(Expr::and) {
            rows.change(|plan| filter(tests, plan))?;
        }
        if !is_complete {
            // As a column of its own, what may fail stays above the filters and joins that guard it.
            let passes = self.append(&mut rows, &predicate)?;
            rows.change(|plan| filter(Expr::Column(passes), plan))?;
        }
        Ok(rows)
    }

    fn join(
        &mut self,
        left: &Relation,
        right: &Relation,
        kind: JoinKind,
        keys: &[(yql::Expr, yql::Expr)],
        nulls_match: bool,
    ) -> Result<Rows> {
        let (mut left, mut right) = (self.plan(left)?, self.plan(right)?);
        let left_keys = self.materialize(&mut left, keys.iter().map(|pair| &pair.0))?;
        let mut on =
            left_keys.into_iter().zip(self.materialize(&mut right, keys.iter().map(|pair| &pair.1))?).collect_vec();
        let may_be_unequal =
            |layout: arrow::datatypes::DataType| !nulls_match && (layout.is_floating() || layout.is_nested());
        for ((key, _), (column, _)) in
            keys.iter().zip(&mut on).filter(|((key, _), _)| may_be_unequal(key.ty.arrow_type()))
        {
            // NaN equals nothing, as NULL does, and so does a container that holds either.
            let (key, ty) = (self.compile(key)?, key.ty.clone().nullable());
            let can_match =
                Node::call(Function::Compare(Comparison::Eq), vec![key.clone(), key.clone()], YqlType::Bool.nullable());
            let null = Node::constant(arrow::array::new_null_array(&key.layout, 1), ty.clone());
            *column = Expr::Column(self.append(&mut left, &Node::call(Function::If, vec![key, can_match, null], ty))?);
        }
        let kind = match kind {
            JoinKind::Inner => JoinType::Inner,
            JoinKind::Left => JoinType::Left,
            JoinKind::Right => JoinType::Right,
            JoinKind::Full => JoinType::Full,
            JoinKind::LeftSemi => JoinType::LeftSemi,
            JoinKind::RightSemi => JoinType::RightSemi,
            JoinKind::LeftOnly => JoinType::LeftAnti,
            JoinKind::RightOnly => JoinType::RightAnti,
        };
        // A named subquery may be on both sides of a semi join, with the same ids.
        let columns = match kind {
            JoinType::LeftSemi | JoinType::LeftAnti => left.columns,
            _ => left.columns.into_iter().chain(right.columns).collect(),
        };
        let nulls = if nulls_match { NullEquality::NullEqualsNull } else { NullEquality::NullEqualsNothing };
        let join = logical::Join::try_new(
            Arc::new(left.plan),
            Arc::new(right.plan),
            on,
            None,
            kind,
            JoinConstraint::On,
            nulls,
            false,
        )?;
        Ok(Rows { plan: LogicalPlan::Join(join), columns })
    }

    fn aggregate(
        &mut self,
        input: &Relation,
        keys: &[yql::Expr],
        aggregates: &[yql::Aggregate],
        fields: &[Field],
    ) -> Result<Rows> {
        let mut rows = self.plan(input)?;
        let mut columns = self
            .materialize(&mut rows, keys.iter().chain(aggregates.iter().flat_map(yql::Aggregate::exprs)))?
            .into_iter();
        let keys = columns.by_ref().take(keys.len()).collect();
        let calls = aggregates.iter().map(|aggregate| aggregate_call(aggregate, &mut columns)).collect();
        let (plan, outputs) = group(rows.plan, keys, calls, &mut || self.name())?;
        let exprs = outputs.into_iter().map(|output| output.alias(self.name())).collect();
        Ok(Rows::new(project(exprs, plan)?, fields))
    }

    fn window(&mut self, input: &Relation, calls: &[yql::WindowCall], fields: &[Field]) -> Result<Rows> {
        let mut rows = self.plan(input)?;
        let mut columns = self.materialize(&mut rows, calls.iter().flat_map(yql::WindowCall::exprs))?.into_iter();
        // One node computes all the calls that need the same sort.
        let mut nodes: Vec<(_, Vec<Expr>)> = Vec::new();
        for (call, field) in calls.iter().zip(fields) {
            let (function, name) = (window_function(call, &field.ty, &mut columns), self.name());
            let sort = (function.params.partition_by.clone(), function.params.order_by.clone());
            let expr = Expr::from(function).alias(&name);
            match nodes.iter_mut().find(|(own, _)| *own == sort) {
                Some((_, exprs)) => exprs.push(expr),
                None => nodes.push((sort, vec![expr])),
            }
            rows.columns.insert(field.id, (Column::new_unqualified(name), 1));
        }
        for (_, exprs) in nodes {
            rows.change(|plan| logical::Window::try_new(exprs, Arc::new(plan)).map(LogicalPlan::Window))?;
        }
        Ok(rows)
    }
}
