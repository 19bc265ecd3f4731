//! Relations: trees of steps over rows. Expressions name the columns of a step's input by [`ColumnId`].

use super::{Expr, ExprKind};
use crate::TableSchema;
use serde::{Deserialize, Serialize};
use std::{ops::Deref, sync::Arc};
use weir_types::{Column, YqlType};

/// Unique among the columns that any one step can see.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ColumnId(pub u32);

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Field {
    pub id: ColumnId,
    pub name: String,
    pub ty: YqlType,
}

impl Field {
    pub fn expr(&self) -> Expr {
        Expr::new(ExprKind::Column(self.id), self.ty.clone())
    }
}

/// Cheap to clone. Two are equal only if they are the same one.
#[derive(Debug, Clone)]
pub struct Relation(Arc<RelationNode>);

#[derive(Debug)]
pub struct RelationNode {
    pub step: Step,
    pub fields: Vec<Field>,
    /// Whether it reads no table, is not random, and has only steps that need no planner.
    pub is_constant: bool,
    pub(crate) depth: u32,
    pub(crate) size: u32,
}

#[derive(Debug)]
pub enum Step {
    /// One field for each column of the schema. For `table VIEW index`, the path is `table/index`.
    Scan {
        path: String,
        schema: Arc<TableSchema>,
    },
    /// Rows of expressions that read no column. A SELECT without FROM reads one row of none.
    Values(Vec<Vec<Expr>>),
    Filter {
        input: Relation,
        predicate: Expr,
    },
    /// One expression for each field.
    Project {
        input: Relation,
        exprs: Vec<Expr>,
    },
    /// The input's fields and one more: a row for each item of the list.
    Flatten {
        input: Relation,
        list: Expr,
    },
    /// The left fields, then the right ones, for the kinds that keep them.
    Join {
        left: Relation,
        right: Relation,
        kind: JoinKind,
        keys: Vec<(Expr, Expr)>,
        nulls_match: bool,
    },
    /// The keys, then the aggregates.
    Aggregate {
        input: Relation,
        keys: Vec<Expr>,
        aggregates: Vec<Aggregate>,
    },
    /// The input's fields, then one for each call.
    Window {
        input: Relation,
        calls: Vec<WindowCall>,
    },
    /// The rows of all inputs, whose types are the same, by position.
    Union(Vec<Relation>),
    Sort {
        input: Relation,
        keys: Vec<SortKey>,
    },
    /// Both are constant and `Uint64?`; NULL is no limit and no offset.
    Limit {
        input: Relation,
        count: Expr,
        offset: Expr,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum JoinKind {
    /// A cross join, if there are no keys.
    Inner,
    Left,
    Right,
    Full,
    LeftSemi,
    RightSemi,
    LeftOnly,
    RightOnly,
}

/// NULL is the smallest value.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SortKey {
    pub expr: Expr,
    pub descending: bool,
}

/// A basic aggregate; the checker builds the others from these. All but `Count` give NULL for no rows.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Aggregate {
    pub function: AggregateFn,
    pub args: Vec<Expr>,
    pub distinct: bool,
    pub filter: Option<Expr>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum AggregateFn {
    /// Of rows, or of values other than NULL, as Int64.
    Count,
    Sum,
    Avg,
    Min,
    Max,
    /// The value in any one row, NULL or not.
    Any,
    /// The first argument in the row where the second is least.
    MinBy,
    MaxBy,
    /// Every value, NULL too.
    List,
    BitAnd,
    BitOr,
    BitXor,
    SampleVariance,
    PopulationVariance,
    SampleCovariance,
    PopulationCovariance,
    Correlation,
    Percentile,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct WindowCall {
    pub function: WindowFn,
    pub window: Window,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum WindowFn {
    Aggregate(Aggregate),
    RowNumber,
    Rank,
    DenseRank,
    PercentRank,
    CumeDist,
    /// `Rank`, `DenseRank` or `PercentRank`, where the peers are the neighbours that have the same value.
    RankBy(Box<WindowFn>, Expr),
    Ntile(i64),
    /// The value so many rows ahead; behind, if negative.
    Shift(Expr, i64),
    /// The value in the frame's row of this number, from 1; -1 is the last row.
    Nth {
        value: Expr,
        row: i64,
        skip_nulls: bool,
    },
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Window {
    pub partition: Vec<Expr>,
    pub order: Vec<SortKey>,
    /// Whether the frame takes in the current row's peers (RANGE), or counts rows.
    pub by_peers: bool,
    /// Rows from the current one; `None` is unbounded.
    pub start: Option<i64>,
    pub end: Option<i64>,
}

impl Relation {
    pub(crate) fn new(step: Step, fields: Vec<Field>) -> Self {
        let step = super::lookup::narrow_join(step);
        let is_constant = !matches!(step, Step::Scan { .. })
            && step.is_simple()
            && step.inputs().iter().all(|input| input.is_constant)
            && !step.exprs().iter().any(|expr| expr.facts.is_random);
        let (mut depth, mut size) = (0, 1u32);
        let mut add = |part_depth: u32, part_size: u32| {
            depth = depth.max(part_depth);
            size = size.saturating_add(part_size);
        };
        step.inputs().iter().for_each(|input| add(input.depth, input.size));
        step.exprs().iter().for_each(|expr| add(expr.facts.query_depth, expr.facts.query_size));
        Self(Arc::new(RelationNode { step, fields, is_constant, depth: depth + 1, size }))
    }

    pub fn columns(&self) -> Vec<Column> {
        self.fields.iter().map(|field| Column::new(&field.name, field.ty.clone())).collect()
    }
}

impl Step {
    /// Whether it works on the rows of at most one input with nothing but expressions, a sort or a list of them all.
    pub fn is_simple(&self) -> bool {
        let has_simple_form = match self {
            Self::Join { .. } | Self::Window { .. } | Self::Union(_) => false,
            Self::Aggregate { input, keys, aggregates } => {
                input.is_constant
                    && keys.is_empty()
                    && matches!(
                        aggregates[..],
                        [Aggregate { function: AggregateFn::List, distinct: false, filter: None, .. }]
                    )
            }
            _ => true,
        };
        has_simple_form && !self.exprs().into_iter().any(Expr::has_subquery)
    }

    pub fn inputs(&self) -> Vec<&Relation> {
        match self {
            Self::Scan { .. } | Self::Values(_) => vec![],
            Self::Filter { input, .. }
            | Self::Project { input, .. }
            | Self::Flatten { input, .. }
            | Self::Aggregate { input, .. }
            | Self::Window { input, .. }
            | Self::Sort { input, .. }
            | Self::Limit { input, .. } => vec![input],
            Self::Join { left, right, .. } => vec![left, right],
            Self::Union(inputs) => inputs.iter().collect(),
        }
    }

    pub fn exprs(&self) -> Vec<&Expr> {
        match self {
            Self::Scan { .. } | Self::Union(_) => vec![],
            Self::Values(rows) => rows.iter().flatten().collect(),
            Self::Filter { predicate: expr, .. } | Self::Flatten { list: expr, .. } => vec![expr],
            Self::Project { exprs, .. } => exprs.iter().collect(),
            Self::Join { keys, .. } => keys.iter().flat_map(|(left, right)| [left, right]).collect(),
            Self::Aggregate { keys, aggregates, .. } => {
                keys.iter().chain(aggregates.iter().flat_map(Aggregate::exprs)).collect()
            }
            Self::Window { calls, .. } => calls.iter().flat_map(WindowCall::exprs).collect(),
            Self::Sort { keys, .. } => keys.iter().map(|key| &key.expr).collect(),
            Self::Limit { count, offset, .. } => vec![count, offset],
        }
    }
}

impl Aggregate {
    pub fn exprs(&self) -> impl Iterator<Item = &Expr> {
        self.args.iter().chain(&self.filter)
    }
}

impl WindowCall {
    pub fn exprs(&self) -> Vec<&Expr> {
        let mut exprs = match &self.function {
            WindowFn::Aggregate(aggregate) => aggregate.exprs().collect(),
            WindowFn::Shift(value, _) | WindowFn::RankBy(_, value) | WindowFn::Nth { value, .. } => vec![value],
            _ => vec![],
        };
        exprs.extend(self.window.partition.iter().chain(self.window.order.iter().map(|key| &key.expr)));
        exprs
    }
}

impl Deref for Relation {
    type Target = RelationNode;

    fn deref(&self) -> &RelationNode {
        &self.0
    }
}

impl PartialEq for Relation {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Relation {}
