//! A relation evaluated for many sets of parameters at once, with the parameters as columns.
//!
//! It must give at most one row a set: one row of values, or the row with a key that the parameters fix.

use crate::compile::{Bindings, Compiler, Kind, Node, Slot};
use crate::evaluate::Frame;
use crate::kernel::{self, Datum};
use crate::narrow::widened;
use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions, UInt32Array, new_null_array};
use arrow::datatypes::{DataType, SchemaRef};
use itertools::Itertools;
use std::sync::Arc;
use weir_types::{Result, arrow_schema};
use weir_yql::{Comparison, Expr, Field, Function, Relation, Step, TableKind, TypeClass};

/// Named expressions are evaluated wherever they are used here, so their whole size counts.
const MAX_NODES: usize = 100_000;

pub struct PerSet {
    /// A row for each set.
    parameters: Frame,
    lookup: Option<Lookup>,
    /// The slots of the lookup's columns.
    inputs: Vec<Slot>,
    stages: Vec<Stage>,
    outputs: Vec<Slot>,
    schema: SchemaRef,
}

pub struct Lookup {
    pub path: String,
    /// Positions in the table's schema.
    pub columns: Vec<usize>,
    /// For each key column, a row for each set.
    pub keys: Vec<ArrayRef>,
}

enum Stage {
    Filter(Arc<Node>),
    Compute(Vec<(Slot, Arc<Node>)>),
}

impl PerSet {
    /// `fixed` has each declared parameter's one row, if it has the same in every set; `varying` has the
    /// others, each with `sets` rows. `None` if the relation is not of this simple kind.
    pub fn new(
        relation: &Relation,
        fixed: &[Option<ArrayRef>],
        varying: &[ArrayRef],
        sets: usize,
    ) -> Result<Option<Self>> {
        let unknown = new_null_array(&DataType::Null, 1);
        let bindings = Bindings::new(fixed.iter().map(|value| value.clone().unwrap_or(unknown.clone())).collect());
        let positions = fixed.iter().positions(Option::is_none).collect_vec();
        let mut compiler = Compiler::new(&bindings).with_varying(positions.clone());
        let mut parameters = Frame::new(sets);
        parameters
            .values
            .extend(positions.into_iter().map(Slot::Parameter).zip(varying.iter().cloned().map(Datum::rows)));

        let (mut source, mut stages) = (relation, Vec::new());
        while !source.step.exprs().into_iter().any(Expr::has_subquery) {
            let mut computed = |exprs: &[Expr]| {
                let nodes = exprs.iter().map(|expr| compiler.compile(expr));
                source.fields.iter().map(slot).zip(nodes).map(|(slot, node)| Ok((slot, node?))).collect::<Result<_>>()
            };
            match &source.step {
                Step::Values(rows) if rows.len() == 1 => stages.push(Stage::Compute(computed(&rows[0])?)),
                Step::Project { exprs, .. } => stages.push(Stage::Compute(computed(exprs)?)),
                Step::Filter { predicate, .. } => stages.push(Stage::Filter(compiler.compile(predicate)?)),
                Step::Scan { .. } => {}
                _ => break,
            }
            if let Some(input) = source.step.inputs().first() {
                source = input;
                continue;
            }
            stages.reverse();
            let mut budget = MAX_NODES;
            // A random value that reads no row has been computed once, and every set would share it.
            if compiler.has_folded_random || !stages.iter().flat_map(Stage::nodes).all(|node| fits(node, &mut budget)) {
                break;
            }
            let (outputs, schema) = (relation.fields.iter().map(slot).collect(), arrow_schema(&relation.columns()));
            return Self { parameters, lookup: None, inputs: Vec::new(), stages, outputs, schema }.reading(source);
        }
        Ok(None)
    }

    fn reading(mut self, source: &Relation) -> Result<Option<Self>> {
        let Step::Scan { path, schema, .. } = &source.step else { return Ok(Some(self)) };
        let (Some(Stage::Filter(filter)), TableKind::Table) = (self.stages.first(), schema.kind) else {
            return Ok(None);
        };
        let key =
            |&position: &usize| filter.conjuncts().iter().find_map(|test| fixed_value(test, &source.fields[position]));
        let Some(keys) = schema.key.iter().map(key).collect::<Option<Vec<_>>>() else { return Ok(None) };
        let keys = keys.iter().zip(&schema.key).map(|(value, &position)| {
            let values = value.evaluate(&self.parameters)?.expand(self.parameters.rows)?;
            // A value that the column cannot hold becomes NULL, and the filter drops whatever that finds.
            let (from, to) = (value.ty.required(), source.fields[position].ty.required());
            if from == to { Ok(values) } else { kernel::cast(&values, from, to) }
        });
        let keys = keys.try_collect()?;
        let read =
            self.stages.iter().flat_map(Stage::nodes).flat_map(|node| &node.slots).chain(&self.outputs).collect_vec();
        let columns = source.fields.iter().positions(|field| read.contains(&&slot(field))).collect_vec();
        self.inputs = columns.iter().map(|&position| slot(&source.fields[position])).collect();
        self.lookup = Some(Lookup { path: path.clone(), columns, keys });
        Ok(Some(self))
    }

    pub fn lookup(&self) -> Option<&Lookup> {
        self.lookup.as_ref()
    }

    /// Takes the rows that the lookup found with their sets, and gives the result's rows with theirs.
    pub fn evaluate(&self, found: Option<(&RecordBatch, Vec<u32>)>) -> Result<(RecordBatch, Vec<u32>)> {
        let pick = |frame: &Frame, rows: Vec<u32>| {
            frame.take(&frame.values.keys().copied().collect_vec(), &UInt32Array::from(rows))
        };
        let (mut frame, mut sets) = (self.parameters.clone(), (0..self.parameters.rows as u32).collect_vec());
        if let Some((rows, found_sets)) = found {
            (frame, sets) = (pick(&frame, found_sets.clone())?, found_sets);
            frame.values.extend(self.inputs.iter().copied().zip(rows.columns().iter().cloned().map(Datum::rows)));
        }
        for stage in &self.stages {
            match stage {
                Stage::Filter(predicate) => {
                    let passing = predicate.evaluate(&frame)?.truth(frame.rows)?.set_indices_u32().collect_vec();
                    sets = passing.iter().map(|&row| sets[row as usize]).collect();
                    frame = pick(&frame, passing)?;
                }
                Stage::Compute(outputs) => {
                    let values = outputs.iter().map(|(slot, node)| Ok((*slot, node.evaluate(&frame)?)));
                    let values = values.collect::<Result<Vec<_>>>()?;
                    frame.values.extend(values);
                }
            }
        }
        let columns = self.outputs.iter().map(|slot| frame.values[slot].expand(frame.rows)).try_collect()?;
        let options = RecordBatchOptions::new().with_row_count(Some(frame.rows));
        Ok((RecordBatch::try_new_with_options(self.schema.clone(), columns, &options)?, sets))
    }
}

impl Stage {
    fn nodes(&self) -> Vec<&Arc<Node>> {
        match self {
            Self::Filter(predicate) => vec![predicate],
            Self::Compute(outputs) => outputs.iter().map(|(_, node)| node).collect(),
        }
    }
}

fn slot(field: &Field) -> Slot {
    Slot::Column(field.id)
}

/// The other side of `field = ...`, if that reads only parameters and so fixes the field to one value.
fn fixed_value<'a>(test: &'a Node, field: &Field) -> Option<&'a Arc<Node>> {
    let (Function::Compare(Comparison::Eq), [left, right]) = test.as_call()? else { return None };
    [(left, right), (right, left)].into_iter().find_map(|(column, value)| {
        let is_field = matches!(widened(column).unwrap_or(column).kind, Kind::Slot(own) if own == slot(field));
        let is_fixed = value.slots.iter().all(|slot| matches!(slot, Slot::Parameter(_))) && !value.is_fragile;
        (is_field && is_fixed && !value.ty.required().is_float()).then_some(value)
    })
}

fn fits(node: &Node, budget: &mut usize) -> bool {
    let parts = match &node.kind {
        Kind::Let { value, body, .. } => vec![value, body],
        Kind::Lambda { body, .. } => vec![body],
        Kind::Call { args, .. } => args.iter().collect(),
        _ => vec![],
    };
    *budget = budget.saturating_sub(1);
    *budget > 0 && weir_yql::limits::with_stack(|| parts.into_iter().all(|part| fits(part, budget)))
}
