//! Relations that run with no planning: a chain of simple steps over one scan, or over no table at all.

use crate::compile::{Bindings, Compiler, Kind, Node, Slot, Test};
use crate::evaluate::Frame;
use crate::kernel::{self, Datum};
use crate::packing::{NodeId, Trees, Unpacker};
use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::compute::{FilterBuilder, SortColumn, SortOptions, lexsort_to_indices};
use arrow::datatypes::{DataType, SchemaRef};
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use std::{collections::BTreeSet, sync::Arc};
use weir_types::room::check_crowding;
use weir_types::{Result, arrow_schema, bail, error, portable};
use weir_yql::{Relation, Step, TableKind};

/// A compiled relation. It computes only the columns that its result needs.
pub struct Direct {
    scan: Option<DirectScan>,
    /// The slots of the scan's columns.
    inputs: Vec<Slot>,
    stages: Vec<Stage>,
    outputs: Vec<Slot>,
    schema: SchemaRef,
}

#[derive(Debug, Clone)]
pub struct DirectScan {
    pub path: String,
    pub kind: TableKind,
    /// Positions in the table's schema, ascending.
    pub columns: Vec<usize>,
    /// What every row of the result passes, by position in the table's schema.
    pub tests: Vec<(usize, Test)>,
}

/// A step, with the slots that later steps read if it changes the rows.
enum Stage {
    Values(Frame),
    Filter(Arc<Node>, Vec<Slot>),
    Project(Vec<(Slot, Arc<Node>)>),
    Flatten {
        list: Arc<Node>,
        item: Slot,
        kept: Vec<Slot>,
    },
    /// One row, with the values of all as a list.
    Collect(Arc<Node>, Slot),
    Sort(Vec<(Arc<Node>, SortOptions)>, Vec<Slot>),
    Limit {
        offset: usize,
        count: Option<usize>,
        kept: Vec<Slot>,
    },
}

impl Direct {
    /// `None` if the relation needs a planner.
    pub fn new(relation: &Relation, bindings: &Bindings) -> Result<Option<Self>> {
        Self::compile(relation, &mut Compiler::new(bindings))
    }

    pub(crate) fn compile(relation: &Relation, compiler: &mut Compiler) -> Result<Option<Self>> {
        let chain =
            std::iter::successors(Some(relation), |relation| relation.step.inputs().first().copied()).collect_vec();
        // Reading files means waiting for them, which only a plan's streams can do.
        let reads_files = |step: &Step| matches!(step, Step::Scan { schema, .. } if schema.kind == TableKind::Files);
        if !chain.iter().all(|relation| relation.step.is_simple() && !reads_files(&relation.step)) {
            return Ok(None);
        }
        let outputs = slots(relation);
        let mut needed: BTreeSet<Slot> = outputs.iter().copied().collect();
        let mut direct = Self {
            scan: None,
            inputs: Vec::new(),
            stages: Vec::new(),
            outputs,
            schema: arrow_schema(&relation.columns()),
        };
        for relation in chain {
            direct.prepend(relation, &mut needed, compiler)?;
        }
        Ok(Some(direct))
    }

    /// Puts a step before those compiled so far. `needed` goes from what they read to what it reads.
    fn prepend(&mut self, relation: &Relation, needed: &mut BTreeSet<Slot>, compiler: &mut Compiler) -> Result<()> {
        let (kept, own) = (needed.iter().copied().collect_vec(), slots(relation));
        let wanted = own.iter().positions(|slot| needed.contains(slot)).collect_vec();
        if matches!(relation.step, Step::Project { .. } | Step::Aggregate { .. }) {
            needed.clear();
        }
        let mut compile = |expr| compiler.compile(expr).inspect(|node| needed.extend(&node.slots));
        let stage = match &relation.step {
            Step::Scan { path, schema } => {
                let filters = self
                    .stages
                    .iter()
                    .map_while(|stage| if let Stage::Filter(filter, _) = stage { Some(filter) } else { None });
                let tests = filters.flat_map(Node::conjuncts).filter_map(|conjunct| conjunct.as_test());
                let tests = tests
                    .filter_map(|(id, test)| Some((relation.fields.iter().position(|field| field.id == id)?, test)));
                self.inputs = wanted.iter().map(|index| own[*index]).collect();
                self.scan =
                    Some(DirectScan { path: path.clone(), kind: schema.kind, tests: tests.collect(), columns: wanted });
                return Ok(());
            }
            Step::Values(rows) => {
                let mut frame = Frame::new(rows.len());
                for index in wanted {
                    let column = compiler.column(rows.iter().map(|row| &row[index]), &relation.fields[index].ty)?;
                    frame.values.insert(own[index], Datum::rows(column));
                }
                Stage::Values(frame)
            }
            Step::Filter { predicate, .. } => Stage::Filter(compile(predicate)?, kept),
            Step::Project { exprs, .. } => Stage::Project(
                wanted.into_iter().map(|index| Ok((own[index], compile(&exprs[index])?))).collect::<Result<_>>()?,
            ),
            Step::Flatten { list, .. } => Stage::Flatten { list: compile(list)?, item: own[own.len() - 1], kept },
            Step::Aggregate { aggregates, .. } => Stage::Collect(compile(&aggregates[0].args[0])?, own[0]),
            Step::Sort { keys, .. } => {
                let options = |descending: bool| SortOptions { descending, nulls_first: !descending };
                Stage::Sort(
                    keys.iter().map(|key| Ok((compile(&key.expr)?, options(key.descending)))).collect::<Result<_>>()?,
                    kept,
                )
            }
            Step::Limit { count, offset, .. } => Stage::Limit {
                offset: compiler.row_count(offset)?.unwrap_or(0),
                count: compiler.row_count(count)?,
                kept,
            },
            _ => return Err(error!(Internal, "this step needs a planner")),
        };
        self.stages.insert(0, stage);
        Ok(())
    }

    pub fn scan(&self) -> Option<&DirectScan> {
        self.scan.as_ref()
    }

    /// Whether each batch of the scan can go through [`Self::evaluate_rows`] by itself, leaving only [`Self::limit`].
    pub fn is_row_wise(&self) -> bool {
        !self.row_stages().iter().any(|stage| matches!(stage, Stage::Sort(..) | Stage::Limit { .. }))
    }

    /// Whether [`Self::evaluate_rows`] does more than pick columns.
    pub fn computes(&self) -> bool {
        let picks = |(_, node): &(Slot, Arc<Node>)| matches!(node.kind, Kind::Slot(_) | Kind::Constant(_));
        !self.row_stages().iter().all(|stage| matches!(stage, Stage::Project(outputs) if outputs.iter().all(picks)))
    }

    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// The rows to skip and to keep at the very end.
    pub fn limit(&self) -> (usize, Option<usize>) {
        if let Some(Stage::Limit { offset, count, .. }) = self.stages.last() { (*offset, *count) } else { (0, None) }
    }

    fn row_stages(&self) -> &[Stage] {
        &self.stages[..self.stages.len() - usize::from(matches!(self.stages.last(), Some(Stage::Limit { .. })))]
    }

    /// The whole result, from all the rows of the scan that may pass its tests.
    pub fn evaluate(&self, rows: Option<&RecordBatch>) -> Result<RecordBatch> {
        self.run(
            &self.stages,
            rows.map_or(0, RecordBatch::num_rows),
            rows.iter().flat_map(|rows| rows.columns()).cloned(),
        )
    }

    /// The result for some of the rows of the scan, without the final limit.
    pub fn evaluate_rows(&self, rows: &RecordBatch) -> Result<RecordBatch> {
        self.evaluate_columns(rows.num_rows(), rows.columns().iter().cloned())
    }

    pub(crate) fn evaluate_columns(
        &self,
        rows: usize,
        columns: impl IntoIterator<Item = ArrayRef>,
    ) -> Result<RecordBatch> {
        self.run(self.row_stages(), rows, columns)
    }

    fn run(&self, stages: &[Stage], rows: usize, columns: impl IntoIterator<Item = ArrayRef>) -> Result<RecordBatch> {
        let mut frame = Frame::new(rows);
        frame.values.extend(self.inputs.iter().copied().zip(columns.into_iter().map(Datum::rows)));
        let frame = stages.iter().try_fold(frame, |frame, stage| stage.run(frame))?;
        let column =
            |slot| frame.values.get(slot).ok_or_else(|| error!(Internal, "{slot:?} has no value"))?.expand(frame.rows);
        let columns: Vec<ArrayRef> = self.outputs.iter().map(column).try_collect()?;
        let options = RecordBatchOptions::new().with_row_count(Some(frame.rows));
        Ok(RecordBatch::try_new_with_options(self.schema.clone(), columns, &options)?)
    }
}

/// What [`Direct::evaluate_rows`] needs, for another node.
#[derive(Serialize, Deserialize)]
pub struct PackedDirect {
    trees: Trees,
    inputs: Vec<Slot>,
    stages: Vec<PackedStage>,
    outputs: Vec<Slot>,
    #[serde(with = "portable::schema")]
    schema: SchemaRef,
}

#[derive(Serialize, Deserialize)]
enum PackedStage {
    Filter(NodeId, Vec<Slot>),
    Project(Vec<(Slot, NodeId)>),
    Flatten(NodeId, Slot, Vec<Slot>),
}

impl PackedDirect {
    pub fn of(direct: &Direct) -> Result<Self> {
        let mut trees = Trees::default();
        let pack = |stage: &Stage| {
            Ok(match stage {
                Stage::Filter(predicate, kept) => PackedStage::Filter(trees.add(predicate)?, kept.clone()),
                Stage::Project(outputs) => PackedStage::Project(
                    outputs.iter().map(|(slot, node)| Ok((*slot, trees.add(node)?))).collect::<Result<_>>()?,
                ),
                Stage::Flatten { list, item, kept } => PackedStage::Flatten(trees.add(list)?, *item, kept.clone()),
                _ => bail!(Internal, "a step that needs all the rows cannot be shared out"),
            })
        };
        let stages = direct.row_stages().iter().map(pack).collect::<Result<_>>()?;
        let (inputs, outputs) = (direct.inputs.clone(), direct.outputs.clone());
        Ok(Self { trees, inputs, stages, outputs, schema: direct.schema.clone() })
    }

    pub fn unpack(self, unpacker: &Unpacker) -> Direct {
        let Self { trees, inputs, stages, outputs, schema } = self;
        unpacker.take(trees);
        let unpack = |stage| match stage {
            PackedStage::Filter(predicate, kept) => Stage::Filter(unpacker.node(predicate), kept),
            PackedStage::Project(outputs) => {
                Stage::Project(outputs.into_iter().map(|(slot, node)| (slot, unpacker.node(node))).collect())
            }
            PackedStage::Flatten(list, item, kept) => Stage::Flatten { list: unpacker.node(list), item, kept },
        };
        Direct { scan: None, inputs, stages: stages.into_iter().map(unpack).collect(), outputs, schema }
    }
}

impl Stage {
    fn run(&self, frame: Frame) -> Result<Frame> {
        match self {
            Self::Values(values) => Ok(values.clone()),
            Self::Filter(predicate, kept) => {
                let passes = FilterBuilder::new(&predicate.evaluate(&frame)?.truth(frame.rows)?.into());
                let passes = if kept.len() > 1 { passes.optimize() } else { passes }.build();
                frame.map(kept, passes.count(), |array| Ok(passes.filter(array)?))
            }
            Self::Project(outputs) => {
                let values = outputs.iter().enumerate().map(|(done, (slot, node))| {
                    check_crowding(done * frame.rows * size_of::<u64>())?;
                    Ok((*slot, node.evaluate(&frame)?))
                });
                Ok(Frame::of(frame.rows, values.collect::<Result<_>>()?))
            }
            Self::Flatten { list, item, kept } => {
                let lists = kernel::compact(&list.evaluate(&frame)?.expand(frame.rows)?)?;
                let mut frame = frame.take(kept, &kernel::parents(&lists))?;
                frame.values.insert(*item, Datum::rows(lists.values().clone()));
                Ok(frame)
            }
            Self::Collect(value, slot) => {
                let (items, layout) =
                    (value.evaluate(&frame)?.expand(frame.rows)?, DataType::new_list(value.layout.clone(), true));
                let list = kernel::list_of(&layout, [frame.rows], items, Some(vec![frame.rows > 0].into()))?;
                Ok(Frame::of(1, [(*slot, Datum::rows(list))].into_iter().collect()))
            }
            Self::Sort(keys, kept) => {
                let column = |(key, options): &(Arc<Node>, SortOptions)| {
                    Ok(SortColumn { values: key.evaluate(&frame)?.expand(frame.rows)?, options: Some(*options) })
                };
                // The row number breaks ties, and lets types that Arrow cannot sort alone be sorted.
                let numbers = SortColumn {
                    values: Arc::new(arrow::array::UInt32Array::from_iter_values(0..frame.rows as u32)),
                    options: None,
                };
                let columns = keys.iter().map(column).chain([Ok(numbers)]).collect::<Result<Vec<_>>>()?;
                frame.take(kept, &lexsort_to_indices(&columns, None)?)
            }
            Self::Limit { offset, count, kept } => {
                let offset = frame.rows.min(*offset);
                let rows = (frame.rows - offset).min(count.unwrap_or(usize::MAX));
                frame.map(kept, rows, |array| Ok(array.slice(offset, rows)))
            }
        }
    }
}

fn slots(relation: &Relation) -> Vec<Slot> {
    relation.fields.iter().map(|field| Slot::Column(field.id)).collect()
}
