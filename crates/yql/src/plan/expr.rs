//! Typed expressions. They form a graph: a named expression is one node, however often it is used.

use super::{ColumnId, Relation};
use crate::Function;
use serde::{Deserialize, Serialize};
use std::{ops::Deref, sync::Arc};
use weir_types::YqlType;

/// Cheap to clone.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Expr(Arc<ExprNode>);

#[derive(Debug, PartialEq, Eq)]
pub struct ExprNode {
    pub ty: YqlType,
    pub(crate) facts: Facts,
    pub kind: ExprKind,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ExprKind {
    Literal(Value),
    Column(ColumnId),
    /// A position in [`Script::parameters`](super::Script::parameters).
    Parameter(usize),
    Variable(VariableId),
    /// A value that reads no row and is computed once, wherever it is used. The number tells it from all others.
    Shared(Shared),
    Let {
        variable: VariableId,
        value: Expr,
        body: Expr,
    },
    /// Only ever an argument of a call. Its type is that of its body.
    Lambda {
        parameters: Vec<VariableId>,
        body: Expr,
    },
    Call(Function, Vec<Expr>),
    /// The one column of the relation in any one row, or NULL.
    Subquery(Relation),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct VariableId(pub u32);

#[derive(Debug, Clone, Eq)]
pub struct Shared {
    pub id: VariableId,
    pub value: Expr,
}

impl PartialEq for Shared {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

/// A primitive value, held as its type's Arrow layout holds it.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Value {
    Null,
    Bool(bool),
    /// An integer, a count of days, seconds or microseconds, or the digits of a Decimal.
    Int(i128),
    /// The bits of an `f64`.
    Real(u64),
    /// Text of any kind, or a Uuid.
    Bytes(Box<[u8]>),
}

/// What is known of a whole subtree, so that nothing has to walk it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Facts {
    pub depth: u32,
    pub size: u32,
    pub query_depth: u32,
    pub query_size: u32,
    /// Whether it reads a column or a variable.
    pub varies: bool,
    /// Whether it is there to fail the query on some values.
    pub may_fail: bool,
    pub is_random: bool,
    pub reads_clock: bool,
    /// Whether it holds a subquery that is not constant.
    pub needs_planner: bool,
}

impl Expr {
    pub(crate) fn new(kind: ExprKind, ty: YqlType) -> Self {
        let mut facts = Facts::default();
        let mut add = |part: &Expr| {
            facts.depth = facts.depth.max(part.facts.depth);
            facts.size = facts.size.saturating_add(part.facts.size);
            facts.query_depth = facts.query_depth.max(part.facts.query_depth);
            facts.query_size = facts.query_size.saturating_add(part.facts.query_size);
            facts.varies |= part.facts.varies;
            facts.may_fail |= part.facts.may_fail;
            facts.is_random |= part.facts.is_random;
            facts.reads_clock |= part.facts.reads_clock;
            facts.needs_planner |= part.facts.needs_planner;
        };
        match &kind {
            ExprKind::Literal(_) | ExprKind::Parameter(_) => {}
            ExprKind::Column(_) | ExprKind::Variable(_) => facts.varies = true,
            ExprKind::Shared(shared) => facts = Facts { size: 0, ..shared.value.facts },
            ExprKind::Let { value, body, .. } => [value, body].into_iter().for_each(add),
            ExprKind::Lambda { body, .. } => add(body),
            ExprKind::Call(function, args) => {
                args.iter().for_each(add);
                facts.may_fail |= function.may_fail();
                facts.is_random |= function.is_random();
                facts.reads_clock |= *function == Function::Basic(crate::BasicFn::Now);
            }
            ExprKind::Subquery(relation) => {
                (facts.query_depth, facts.query_size) = (relation.depth, relation.size);
                facts.needs_planner = !relation.is_constant;
            }
        }
        facts.depth += 1;
        facts.size = facts.size.saturating_add(1);
        Self(Arc::new(ExprNode { ty, facts, kind }))
    }

    pub(crate) fn literal(value: Value, ty: YqlType) -> Self {
        Self::new(ExprKind::Literal(value), ty)
    }

    pub(crate) fn call(function: impl Into<Function>, args: impl Into<Vec<Self>>, ty: YqlType) -> Self {
        Self::new(ExprKind::Call(function.into(), args.into()), ty)
    }

    pub(crate) fn null(ty: YqlType) -> Self {
        Self::literal(Value::Null, ty.nullable())
    }

    pub(crate) fn bool(value: bool) -> Self {
        Self::literal(Value::Bool(value), YqlType::Bool)
    }

    pub(crate) fn int(value: impl Into<i128>, ty: YqlType) -> Self {
        Self::literal(Value::Int(value.into()), ty)
    }

    pub(crate) fn string(value: impl AsRef<[u8]>) -> Self {
        Self::literal(Value::Bytes(value.as_ref().into()), YqlType::String)
    }

    pub fn as_literal(&self) -> Option<&Value> {
        match &self.kind {
            ExprKind::Literal(value) => Some(value),
            _ => None,
        }
    }

    pub fn is_random(&self) -> bool {
        self.facts.is_random
    }

    pub fn reads_clock(&self) -> bool {
        self.facts.reads_clock
    }

    /// Whether it holds a subquery other than a constant one.
    pub fn has_subquery(&self) -> bool {
        self.facts.needs_planner
    }
}

impl Deref for Expr {
    type Target = ExprNode;

    fn deref(&self) -> &ExprNode {
        &self.0
    }
}
