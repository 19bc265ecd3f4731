//! Typed expressions to trees that are ready to evaluate.
//!
//! Whatever reads no row is computed here, once. If that fails, the failure is kept for the first row that needs it.

use crate::Direct;
use crate::evaluate::Frame;
use crate::kernel::{self, Datum, Memo};
use crate::narrow::{as_membership, member_lists, narrow_comparison, narrow_items, needed_text, prefix_bounds};
use arrow::array::{Array, ArrayRef, AsArray, new_null_array};
use arrow::compute::{concat, filter, is_not_null};
use arrow::datatypes::DataType;
use foldhash::HashMap;
use itertools::Itertools;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use weir_types::turns::computing;
use weir_types::{Error, Result, YqlType, error, text};
use weir_yql::{
    BasicFn, ColumnId, Comparison, Expr, ExprKind, Function, ListFn, Relation, TypeClass, Value, VariableId, limits,
};

/// Bounds the search for a repeat among calls that differ only in their constants.
const MAX_CANDIDATES: usize = 64;

/// What one run of a script supplies to its expressions.
#[derive(Debug, Clone)]
pub struct Bindings {
    /// One row each, in the order of `Script::parameters`.
    pub parameters: Vec<ArrayRef>,
    pub now_micros: i64,
    /// Named values that are random, which every statement of the run must see the same.
    drawn: Arc<Mutex<HashMap<VariableId, ArrayRef>>>,
}

impl Bindings {
    /// Reads the clock.
    pub fn new(parameters: Vec<ArrayRef>) -> Self {
        Self { parameters, now_micros: chrono::Utc::now().timestamp_micros(), drawn: Arc::default() }
    }
}

/// A condition on one column that a scan can prune by. Its values have the column's layout and are not NULL.
#[derive(Debug, Clone)]
pub enum Test {
    /// With one value. Floats compare as IEEE says.
    Compare(Comparison, ArrayRef),
    In(ArrayRef),
    IsNull,
    IsNotNull,
    /// The value holds this text. Only with a field may the text be empty.
    Contains {
        text: Vec<u8>,
        ignore_case: bool,
        /// The value has the form of `ydbview_like`, and one of the values in it holds the text: that of `field`, if
        /// there is one. A join can pass either kind of test on to any column that is equal to the tested one.
        is_per_value: bool,
        field: Option<String>,
    },
}

/// An input of an expression.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Slot {
    Column(ColumnId),
    Variable(VariableId),
    /// A parameter that has a value for each row.
    Parameter(usize),
    /// A position in [`Compiler::subqueries`].
    Subquery(usize),
}

pub struct Node {
    pub kind: Kind,
    pub ty: YqlType,
    pub layout: DataType,
    /// What the whole tree reads, in order.
    pub slots: Vec<Slot>,
    /// Whether it must see only the rows that the query asks it of: it may fail on others, or it is random.
    pub is_fragile: bool,
    /// The value of a tree that reads only subqueries, once it is known.
    pub settled: OnceLock<Datum>,
    /// Whether the query computes it in several places, so that its value is worth keeping for a batch.
    pub is_repeated: AtomicBool,
    /// Whether it is or holds a [`Kind::Late`].
    pub is_late: bool,
}

pub enum Kind {
    /// One row.
    Constant(ArrayRef),
    Failure(Error),
    Slot(Slot),
    /// Compiled anew for each run of a plan. It reads at most this node's slots, and is fragile only if this is.
    Late(Mutex<Option<Arc<Node>>>),
    Let {
        variable: Slot,
        value: Arc<Node>,
        body: Arc<Node>,
    },
    Lambda {
        parameters: Vec<Slot>,
        body: Arc<Node>,
    },
    Call {
        function: Function,
        args: Vec<Arc<Node>>,
        memo: Memo,
    },
}

impl Node {
    /// `None` if it does not read the slot.
    pub fn layout_of(&self, slot: Slot) -> Option<DataType> {
        self.slots.contains(&slot).then_some(())?;
        match &self.kind {
            Kind::Slot(_) => Some(self.layout.clone()),
            Kind::Late(place) => place.lock().as_ref()?.layout_of(slot),
            Kind::Let { value, body, .. } => value.layout_of(slot).or_else(|| body.layout_of(slot)),
            Kind::Lambda { body, .. } => body.layout_of(slot),
            Kind::Call { args, .. } => args.iter().find_map(|arg| arg.layout_of(slot)),
            Kind::Constant(_) | Kind::Failure(_) => None,
        }
    }

    fn new(kind: Kind, ty: YqlType) -> Arc<Self> {
        let (parts, bound): (Vec<_>, &[Slot]) = match &kind {
            Kind::Constant(_) | Kind::Failure(_) | Kind::Slot(_) | Kind::Late(_) => (vec![], &[]),
            Kind::Let { variable, value, body } => (vec![value, body], std::slice::from_ref(variable)),
            Kind::Lambda { parameters, body } => (vec![body], parameters),
            Kind::Call { args, .. } => (args.iter().collect(), &[]),
        };
        let free = parts.iter().flat_map(|part| &part.slots).filter(|slot| !bound.contains(slot));
        let slots = if let Kind::Slot(slot) = kind { vec![slot] } else { free.copied().sorted().dedup().collect() };
        let is_fragile = match &kind {
            Kind::Failure(_) => true,
            Kind::Call { function, .. } if function.may_fail() || function.is_random() => true,
            _ => parts.iter().any(|part| part.is_fragile),
        };
        let is_late = parts.iter().any(|part| part.is_late);
        Arc::new(Self {
            layout: ty.arrow_type(),
            kind,
            ty,
            slots,
            is_fragile,
            settled: OnceLock::new(),
            is_repeated: false.into(),
            is_late,
        })
    }

    pub fn constant(value: ArrayRef, ty: YqlType) -> Arc<Self> {
        Self::new(Kind::Constant(value), ty)
    }

    pub fn call(function: Function, args: Vec<Arc<Self>>, ty: YqlType) -> Arc<Self> {
        Self::new(Kind::Call { function, args, memo: Memo::default() }, ty).folded()
    }

    /// A place for nodes like this one, with none in it yet.
    pub fn late(&self) -> Arc<Self> {
        Arc::new(Self {
            kind: Kind::Late(Mutex::default()),
            ty: self.ty.clone(),
            layout: self.layout.clone(),
            slots: self.slots.clone(),
            is_fragile: self.is_fragile,
            settled: OnceLock::new(),
            is_repeated: false.into(),
            is_late: true,
        })
    }

    fn folded(self: Arc<Self>) -> Arc<Self> {
        if !self.slots.is_empty() || self.is_late {
            return self;
        }
        let value = self.evaluate(&Frame::new(1));
        Self::new(value.map_or_else(Kind::Failure, |value| Kind::Constant(value.array)), self.ty.clone())
    }

    /// Whether it has one value for the whole query.
    pub fn is_settled(&self) -> bool {
        !self.is_late && self.slots.iter().all(|slot| matches!(slot, Slot::Subquery(_)))
    }

    fn is_same_leaf(&self, other: &Self) -> bool {
        match (&self.kind, &other.kind) {
            _ if self.ty != other.ty => false,
            (Kind::Slot(a), Kind::Slot(b)) => a == b,
            (Kind::Constant(a), Kind::Constant(b)) => a == b,
            _ => false,
        }
    }

    pub fn as_constant(&self) -> Option<&ArrayRef> {
        if let Kind::Constant(value) = &self.kind { Some(value) } else { None }
    }

    pub fn as_call(&self) -> Option<(Function, &[Arc<Self>])> {
        if let Kind::Call { function, args, .. } = &self.kind { Some((*function, args)) } else { None }
    }

    /// The operands of a top-level AND, or the node itself.
    pub fn conjuncts(self: &Arc<Self>) -> &[Arc<Self>] {
        match self.as_call() {
            Some((Function::And, args)) => args,
            _ => std::slice::from_ref(self),
        }
    }

    /// A test of one column that is true wherever this node is; but for `Contains`, nowhere else.
    pub fn as_test(&self) -> Option<(ColumnId, Test)> {
        let is_true = |value| Test::Compare(Comparison::Eq, Arc::new(arrow::array::BooleanArray::from(vec![value])));
        let (subject, test) = match self.as_call() {
            None => (self, is_true(true)),
            Some((Function::Compare(comparison), [subject, value])) => {
                let value = value.as_constant().filter(|value| value.logical_null_count() == 0)?;
                (&**subject, Test::Compare(comparison, value.clone()))
            }
            Some((Function::In { .. }, [subject, list])) => {
                let items = kernel::compact(list.as_constant()?).ok()?.values().clone();
                (&**subject, Test::In(filter(&items, &is_not_null(&items).ok()?).ok()?))
            }
            Some((Function::IsNull, [subject])) => (&**subject, Test::IsNull),
            Some((Function::String(function), args)) => (&*args[0], needed_text(function, args)?),
            Some((Function::Coalesce, [test, other])) if other.as_constant()?.as_boolean_opt()?.true_count() == 0 => {
                return test.as_test().filter(|(_, test)| matches!(test, Test::Contains { .. }));
            }
            Some((Function::Not, [inner])) => match inner.as_call() {
                Some((Function::IsNull, [subject])) => (&**subject, Test::IsNotNull),
                _ => (&**inner, is_true(false)),
            },
            _ => return None,
        };
        if let Kind::Slot(Slot::Column(id)) = subject.kind { Some((id, test)) } else { None }
    }
}

/// What a call reads, and the addresses of those of its arguments that are calls too.
type CallKey = (Vec<Slot>, Vec<usize>);

pub struct Compiler<'b> {
    bindings: &'b Bindings,
    /// Each with whether it [reads the run](Self::reads_run).
    shared: HashMap<VariableId, (Arc<Node>, bool)>,
    calls: HashMap<CallKey, Vec<Arc<Node>>>,
    pub subqueries: Vec<Relation>,
    /// The parameters that are columns, and not constants.
    varying: Vec<usize>,
    pub has_folded_random: bool,
    /// Set by whatever may be otherwise in another run: a parameter, the clock, a random value or a subquery.
    pub reads_run: bool,
}

impl<'b> Compiler<'b> {
    pub fn new(bindings: &'b Bindings) -> Self {
        Self {
            bindings,
            shared: HashMap::default(),
            calls: HashMap::default(),
            subqueries: Vec::new(),
            varying: Vec::new(),
            has_folded_random: false,
            reads_run: false,
        }
    }

    pub fn with_varying(self, varying: Vec<usize>) -> Self {
        Self { varying, ..self }
    }

    pub fn compile(&mut self, expr: &Expr) -> Result<Arc<Node>> {
        // It folds constants, each of which is held until the next is made of it.
        computing(|| limits::with_stack(|| self.node(expr)))
    }

    /// What `work` gives, and whether that [reads the run](Self::reads_run).
    pub fn watching<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<(T, bool)> {
        let before = std::mem::take(&mut self.reads_run);
        let outcome = work(self);
        let reads_run = std::mem::replace(&mut self.reads_run, before);
        outcome.map(|value| (value, reads_run))
    }

    fn node(&mut self, expr: &Expr) -> Result<Arc<Node>> {
        let ty = expr.ty.clone();
        self.reads_run |= match &expr.kind {
            ExprKind::Call(function, _) => function.is_random() || *function == Function::Basic(BasicFn::Now),
            ExprKind::Subquery(relation) => !relation.is_constant,
            other => matches!(other, ExprKind::Parameter(_)),
        };
        let kind = match &expr.kind {
            ExprKind::Literal(value) => Kind::Constant(values_array([value].into_iter(), &ty)?),
            ExprKind::Column(id) => Kind::Slot(Slot::Column(*id)),
            ExprKind::Variable(id) => Kind::Slot(Slot::Variable(*id)),
            ExprKind::Parameter(index) if self.varying.contains(index) => Kind::Slot(Slot::Parameter(*index)),
            ExprKind::Parameter(index) => {
                let value = self.bindings.parameters.get(*index).cloned();
                Kind::Constant(
                    value.ok_or_else(|| error!(BadRequest, "declared parameter {} has no value", index + 1))?,
                )
            }
            ExprKind::Subquery(relation) if relation.is_constant => {
                let rows = Direct::compile(relation, self)
                    .and_then(|direct| direct.map(|direct| direct.evaluate(None)).transpose());
                match rows {
                    Ok(Some(rows)) if rows.num_rows() > 0 => Kind::Constant(rows.column(0).slice(0, 1)),
                    Ok(_) => Kind::Constant(new_null_array(&ty.arrow_type(), 1)),
                    Err(error) => Kind::Failure(error),
                }
            }
            ExprKind::Subquery(relation) => {
                let known = self.subqueries.iter().position(|known| known == relation);
                self.subqueries.extend(known.is_none().then(|| relation.clone()));
                Kind::Slot(Slot::Subquery(known.unwrap_or(self.subqueries.len() - 1)))
            }
            ExprKind::Shared(shared) => {
                self.has_folded_random |= expr.is_random();
                if !self.shared.contains_key(&shared.id) {
                    let (mut node, reads_run) = self.watching(|compiler| compiler.compile(&shared.value))?;
                    if let Some(value) = node.as_constant().filter(|_| expr.is_random()) {
                        let mut drawn = self.bindings.drawn.lock();
                        node = Node::constant(drawn.entry(shared.id).or_insert_with(|| value.clone()).clone(), ty);
                    }
                    self.shared.insert(shared.id, (node, reads_run));
                }
                let (node, reads_run) = &self.shared[&shared.id];
                self.reads_run |= reads_run;
                return Ok(node.clone());
            }
            ExprKind::Let { variable, value, body } => {
                let (variable, body) = (Slot::Variable(*variable), self.compile(body)?);
                if !body.slots.contains(&variable) {
                    return Ok(body);
                }
                return Ok(Node::new(Kind::Let { variable, value: self.compile(value)?, body }, ty).folded());
            }
            ExprKind::Lambda { parameters, body } => Kind::Lambda {
                parameters: parameters.iter().copied().map(Slot::Variable).collect(),
                body: self.compile(body)?,
            },
            ExprKind::Call(Function::Basic(BasicFn::Now), _) => {
                Kind::Constant(values_array([&Value::Int(self.bindings.now_micros.into())].into_iter(), &ty)?)
            }
            ExprKind::Call(Function::List(ListFn::Make), items)
                if items.iter().all(|item| item.as_literal().is_some()) =>
            {
                let items = self.column(items.iter(), &ty.required().item().unwrap_or(YqlType::Null))?;
                Kind::Constant(kernel::list_of(&ty.arrow_type(), [items.len()], items, None)?)
            }
            ExprKind::Call(function, args) => {
                let args: Vec<_> = args.iter().map(|arg| self.compile(arg)).try_collect()?;
                let reads_a_row = |arg: &Arc<Node>| arg.slots.iter().any(|slot| !matches!(slot, Slot::Variable(_)));
                self.has_folded_random |= function.is_random() && !args.iter().any(reads_a_row);
                return Ok(self.first_alike(simplified_call(*function, args, ty)));
            }
        };
        Ok(Node::new(kind, ty))
    }

    /// The node, or an earlier one that computes the same.
    fn first_alike(&mut self, node: Arc<Node>) -> Arc<Node> {
        let Some((function, args)) = node.as_call().filter(|(function, _)| !function.is_random()) else { return node };
        let calls = args.iter().filter(|arg| arg.as_call().is_some()).map(|arg| Arc::as_ptr(arg).addr());
        let candidates = self.calls.entry((node.slots.clone(), calls.collect())).or_default();
        let is_alike = |other: &&Arc<Node>| {
            other.as_call().is_some_and(|(own, others)| {
                (own, &other.ty, others.len()) == (function, &node.ty, args.len())
                    && others.iter().zip(args).all(|(a, b)| Arc::ptr_eq(a, b) || a.is_same_leaf(b))
            })
        };
        if let Some(first) = candidates.iter().find(is_alike) {
            first.is_repeated.store(true, Ordering::Relaxed);
            return first.clone();
        }
        candidates.extend((candidates.len() < MAX_CANDIDATES).then(|| node.clone()));
        node
    }

    /// The values of expressions that read no row, as one array.
    pub fn column<'e>(&mut self, exprs: impl Iterator<Item = &'e Expr> + Clone, ty: &YqlType) -> Result<ArrayRef> {
        if exprs.clone().all(|expr| expr.as_literal().is_some()) {
            return values_array(exprs.filter_map(Expr::as_literal), ty);
        }
        let cells: Vec<_> =
            exprs.map(|expr| Ok::<_, Error>(self.compile(expr)?.evaluate(&Frame::new(1))?.array)).try_collect()?;
        Ok(concat(&cells.iter().map(AsRef::as_ref).collect_vec())?)
    }

    /// The value of LIMIT or OFFSET.
    pub fn row_count(&mut self, expr: &Expr) -> Result<Option<usize>> {
        let count = self.compile(expr)?.evaluate(&Frame::new(1))?;
        Ok(count.integers()?.get(0).map(|count| count.min(i64::MAX / 2) as usize))
    }
}

/// The array of values of a primitive type, or of NULLs of any.
pub fn values_array<'v>(values: impl Iterator<Item = &'v Value>, ty: &YqlType) -> Result<ArrayRef> {
    if !ty.required().is_primitive() {
        return Ok(new_null_array(&ty.arrow_type(), values.count()));
    }
    let mut values = values.map(|value| match value {
        Value::Null => None,
        Value::Bool(value) => Some(text::Value::Bool(*value)),
        Value::Int(value) => Some(text::Value::Integer(*value)),
        Value::Real(bits) => Some(text::Value::Float(f64::from_bits(*bits))),
        Value::Bytes(bytes) => Some(text::Value::Bytes((&**bytes).into())),
    });
    text::array_of(ty, &mut values)
}

/// What [`Catalog::evaluate`](weir_yql::Catalog::evaluate) asks for.
pub fn constant_value(constant: &Expr) -> Option<Value> {
    let value = Compiler::new(&Bindings::new(Vec::new())).compile(constant).ok()?.evaluate(&Frame::new(1)).ok()?;
    match constant.ty.required() {
        _ if value.array.is_null(0) => Some(Value::Null),
        YqlType::Bool => value.bools().get(0).map(Value::Bool),
        ty if ty.is_float() => value.reals().ok()?.get(0).map(|real| Value::Real(real.to_bits())),
        ty if ty.range().is_some() => Some(Value::Int(kernel::digits(&value.array).ok()?.value(0))),
        _ => value.bytes().get(0).map(|bytes| Value::Bytes(bytes.into())),
    }
}

fn simplified_call(function: Function, args: Vec<Arc<Node>>, ty: YqlType) -> Arc<Node> {
    match (function, &args[..]) {
        (Function::Cast, [value])
            if matches!(value.kind, Kind::Slot(_))
                && value.ty.required() == ty.required()
                && value.layout == ty.arrow_type() =>
        {
            Node::new(Kind::Slot(value.slots[0]), ty)
        }
        (Function::Compare(comparison), [left, right]) if left.slots.is_empty() && !right.slots.is_empty() => {
            simplified_call(Function::Compare(comparison.mirrored()), vec![right.clone(), left.clone()], ty)
        }
        (Function::Compare(comparison), [left, right]) => match narrow_comparison(comparison, left, right) {
            Some((comparison, args)) => Node::call(Function::Compare(comparison), args, ty),
            None => Node::call(function, args, ty),
        },
        (Function::In { .. }, [value, list]) => {
            // A tuple is in a list only if each member is in its column of it, which a scan can prune by.
            let mut tests = member_lists(value, list)
                .into_iter()
                .map(|args| simplified_call(function, args, ty.clone().nullable()))
                .collect_vec();
            tests.push(Node::call(function, narrow_items(value, list).unwrap_or(args), ty.clone()));
            connect(Function::And, tests, ty)
        }
        (Function::Or, _) if let Some(args) = as_membership(&args) => {
            Node::call(Function::In { standard: true }, args, ty)
        }
        (Function::And | Function::Or, _) => connect(function, args, ty),
        (Function::String(test), _) if let Some(mut bounds) = prefix_bounds(test, &args) => {
            bounds.push(Node::call(function, args, ty.clone()));
            connect(Function::And, bounds, ty)
        }
        _ => Node::call(function, args, ty),
    }
}

/// AND or OR, as one flat list without the constants that make no difference.
fn connect(function: Function, args: Vec<Arc<Node>>, ty: YqlType) -> Arc<Node> {
    let mut operands = Vec::new();
    for arg in &args {
        match (arg.as_constant().and_then(|value| value.as_boolean().iter().next()?), arg.as_call()) {
            (Some(value), _) if value == (function == Function::And) => {}
            (Some(_), _) if !operands.iter().any(|operand: &Arc<Node>| operand.is_fragile) => return arg.clone(),
            (_, Some((own, nested))) if own == function => operands.extend(nested.iter().cloned()),
            _ => operands.push(arg.clone()),
        }
    }
    if operands.len() == 1 { operands.remove(0) } else { Node::call(function, operands, ty) }
}
