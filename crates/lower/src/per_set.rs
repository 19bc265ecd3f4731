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
use weir_types::{Result, YqlType, arrow_schema};
use weir_yql::{Comparison, Expr, Field, Function, Relation, Step, TableKind, TypeClass};

/// Named expressions are evaluated wherever they are used here, so their whole size counts.
const MAX_NODES: usize = 100_000;
const MAX_CONSTANT_BYTES: usize = 32 << 10;

pub struct PerSet {
    /// The positions of the parameters that differ from set to set.
    varying: Vec<usize>,
    lookup: Option<Lookup>,
    /// For each key column, its value and its type.
    keys: Vec<(Arc<Node>, YqlType)>,
    pub reads_clock: bool,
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
}

enum Stage {
    Filter(Arc<Node>),
    Compute(Vec<(Slot, Arc<Node>)>),
}

impl PerSet {
    /// `fixed` has each declared parameter's one row, if it has the same in every set. `None` if the relation
    /// is not of this simple kind.
    pub fn new(relation: &Relation, fixed: &[Option<ArrayRef>]) -> Result<Option<Self>> {
        let unknown = new_null_array(&DataType::Null, 1);
        let bindings = Bindings::new(fixed.iter().map(|value| value.clone().unwrap_or(unknown.clone())).collect());
        let varying = fixed.iter().positions(Option::is_none).collect_vec();
        let mut compiler = Compiler::new(&bindings).with_varying(varying.clone());
        let (mut source, mut stages, mut reads_clock) = (relation, Vec::new(), false);
        while !source.step.exprs().into_iter().any(Expr::has_subquery) {
            reads_clock |= source.step.exprs().into_iter().any(Expr::reads_clock);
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
            let (lookup, keys, inputs) = Default::default();
            return Ok(Self { varying, lookup, keys, reads_clock, inputs, stages, outputs, schema }.reading(source));
        }
        Ok(None)
    }

    fn reading(mut self, source: &Relation) -> Option<Self> {
        let Step::Scan { path, schema, .. } = &source.step else { return Some(self) };
        let (Some(Stage::Filter(filter)), TableKind::Table) = (self.stages.first(), schema.kind) else {
            return None;
        };
        let key = |&position: &usize| {
            let field = &source.fields[position];
            Some((filter.conjuncts().iter().find_map(|test| fixed_value(test, field))?.clone(), field.ty.clone()))
        };
        self.keys = schema.key.iter().map(key).collect::<Option<_>>()?;
        let read =
            self.stages.iter().flat_map(Stage::nodes).flat_map(|node| &node.slots).chain(&self.outputs).collect_vec();
        let columns = source.fields.iter().positions(|field| read.contains(&&slot(field))).collect_vec();
        self.inputs = columns.iter().map(|&position| slot(&source.fields[position])).collect();
        self.lookup = Some(Lookup { path: path.clone(), columns });
        Some(self)
    }

    pub fn lookup(&self) -> Option<&Lookup> {
        self.lookup.as_ref()
    }

    /// Whether it can be kept for later runs, and its work is bounded by the size of its inputs.
    pub fn is_light(&self) -> bool {
        !self.reads_clock && self.stages.iter().flat_map(Stage::nodes).all(|node| is_flat(node))
    }

    fn parameters(&self, varying: &[ArrayRef], sets: usize) -> Frame {
        let slots = self.varying.iter().copied().map(Slot::Parameter);
        Frame::of(sets, slots.zip(varying.iter().cloned().map(Datum::rows)).collect())
    }

    /// For each key column of the lookup, a row for each set. `varying` has the parameters that are not fixed.
    pub fn keys(&self, varying: &[ArrayRef], sets: usize) -> Result<Vec<ArrayRef>> {
        let parameters = self.parameters(varying, sets);
        let keys = self.keys.iter().map(|(value, ty)| {
            let values = value.evaluate(&parameters)?.expand(sets)?;
            // A value that the column cannot hold becomes NULL, and the filter drops whatever that finds.
            let (from, to) = (value.ty.required(), ty.required());
            if from == to { Ok(values) } else { kernel::cast(&values, from, to) }
        });
        keys.collect()
    }

    /// Takes the rows that the lookup found with their sets, and gives the result's rows with theirs.
    pub fn evaluate(
        &self,
        varying: &[ArrayRef],
        sets: usize,
        found: Option<(RecordBatch, Vec<u32>)>,
    ) -> Result<(RecordBatch, Vec<u32>)> {
        // The rows ascend, so as many as there are must be all of them.
        let pick = |frame: Frame, rows: &[u32]| match rows.len() == frame.rows {
            true => Ok(frame),
            false => frame.take(&frame.values.keys().copied().collect_vec(), &UInt32Array::from(rows.to_vec())),
        };
        let (mut frame, mut sets) = (self.parameters(varying, sets), (0..sets as u32).collect_vec());
        if let Some((rows, found_sets)) = found {
            (frame, sets) = (pick(frame, &found_sets)?, found_sets);
            frame.values.extend(self.inputs.iter().copied().zip(rows.columns().iter().cloned().map(Datum::rows)));
        }
        for stage in &self.stages {
            match stage {
                Stage::Filter(predicate) => {
                    let passing = predicate.evaluate(&frame)?.truth(frame.rows)?.set_indices_u32().collect_vec();
                    sets = passing.iter().map(|&row| sets[row as usize]).collect();
                    frame = pick(frame, &passing)?;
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

fn is_flat(node: &Node) -> bool {
    weir_yql::limits::with_stack(|| match &node.kind {
        Kind::Constant(value) => value.get_buffer_memory_size() <= MAX_CONSTANT_BYTES,
        Kind::Let { value, body, .. } => is_flat(value) && is_flat(body),
        Kind::Call { args, .. } => !node.layout.is_nested() && args.iter().all(|arg| is_flat(arg)),
        Kind::Failure(_) | Kind::Slot(_) => true,
        Kind::Lambda { .. } | Kind::Late(_) => false,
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
