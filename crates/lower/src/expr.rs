//! Compiled trees as DataFusion expressions.
//!
//! Logic and comparisons become DataFusion's own, so that its optimiser can move them and a scan can read them.
//! Any other subtree becomes one opaque function of the columns it reads.

use crate::compile::{Kind, Node, Slot, Test};
use crate::evaluate::Frame;
use crate::kernel::{self, Datum};
use crate::known::LastBatches;
use crate::packing::{NodeId, Trees, Unpacker};
use crate::to_datafusion;
use arrow::array::{Array, ArrayRef, BooleanArray};
use arrow::datatypes::DataType;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::{
    BinaryExpr, ColumnarValue, Expr, Operator, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
    binary_expr, lit,
};
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr, expressions as physical};
use itertools::Itertools;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;
use weir_yql::{Arithmetic, Comparison, Function};

/// Past these DataFusion plans slowly, or recurses too deeply.
const MAX_DEPTH: usize = 8;
pub const MAX_OPERANDS: usize = 32;

const OPERATORS: [(Comparison, Operator); 6] = [
    (Comparison::Eq, Operator::Eq),
    (Comparison::Ne, Operator::NotEq),
    (Comparison::Lt, Operator::Lt),
    (Comparison::Le, Operator::LtEq),
    (Comparison::Gt, Operator::Gt),
    (Comparison::Ge, Operator::GtEq),
];

pub struct Inputs<'a> {
    /// Gives the expression that reads a slot.
    pub read: &'a mut dyn FnMut(Slot) -> Result<Expr>,
    pub batches: Arc<LastBatches>,
}

pub fn lower(node: &Arc<Node>, inputs: &mut Inputs, depth: usize) -> Result<Expr> {
    let (function, args) = match &node.kind {
        Kind::Constant(value) if !node.layout.is_nested() => return Ok(lit(ScalarValue::try_from_array(value, 0)?)),
        // DataFusion would copy it for each row without asking whether that fits.
        Kind::Slot(Slot::Subquery(_)) if depth == 0 && node.layout.is_nested() => return opaque(node, inputs, false),
        Kind::Slot(slot) => return (inputs.read)(*slot),
        Kind::Call { function, args, .. } if !node.is_fragile && depth < MAX_DEPTH && args.len() <= MAX_OPERANDS => {
            (*function, args)
        }
        _ => return opaque(node, inputs, node.is_fragile),
    };
    // Arrow orders floats totally, so that NaN equals NaN.
    let compares_alike =
        args.first().is_some_and(|arg| !(arg.layout.is_floating() || arg.layout.is_nested() || arg.layout.is_null()));
    let mut operand = |index: usize| lower(&args[index], inputs, depth + 1);
    Ok(match function {
        Function::And | Function::Or => {
            let operator = if function == Function::And { Operator::And } else { Operator::Or };
            (1..args.len())
                .try_fold(operand(0)?, |left, index| operand(index).map(|right| binary_expr(left, operator, right)))?
        }
        Function::IsNull => operand(0)?.is_null(),
        Function::Not => match operand(0)? {
            Expr::IsNull(value) => Expr::IsNotNull(value),
            other => !other,
        },
        Function::Compare(comparison) if compares_alike => {
            binary_expr(operand(0)?, OPERATORS[comparison as usize].1, operand(1)?)
        }
        Function::In { .. } if compares_alike && args[1].as_constant().is_some() => {
            let lists = kernel::compact(&args[1].evaluate(&Frame::new(1)).map_err(to_datafusion)?.array)
                .map_err(to_datafusion)?;
            let items = lists.values();
            if !(1..=MAX_OPERANDS).contains(&items.len()) || items.null_count() > 0 {
                return opaque(node, inputs, false);
            }
            operand(0)?.in_list(
                (0..items.len()).map(|row| ScalarValue::try_from_array(items, row).map(lit)).try_collect()?,
                false,
            )
        }
        _ => return opaque(node, inputs, false),
    })
}

/// A `pinned` expression is neither moved nor copied by the optimiser.
pub fn opaque(node: &Arc<Node>, inputs: &mut Inputs, pinned: bool) -> Result<Expr> {
    let mut args: Vec<_> = node.slots.iter().map(|slot| (inputs.read)(*slot)).try_collect()?;
    args.extend(args.is_empty().then(|| lit(true)));
    Ok(function_of(node, inputs.batches.clone(), pinned).call(args))
}

fn function_of(node: &Arc<Node>, batches: Arc<LastBatches>, pinned: bool) -> ScalarUDF {
    let name = node.as_call().map_or("Value".to_owned(), |(function, _)| format!("{function:?}"));
    let volatility = if pinned { Volatility::Volatile } else { Volatility::Immutable };
    let signature = Signature::any(node.slots.len().max(1), volatility);
    ScalarUDF::new_from_impl(Fragment { node: node.clone(), name, signature, batches })
}

/// Reads one conjunct of a filter that was pushed down to a scan, as names of columns and their tests.
/// In a plan for many runs, they are those of the present run.
pub fn column_tests(expr: &Expr) -> Vec<(&str, Test)> {
    let Some((hole, place, args)) = as_hole(expr) else { return column_test(expr).into_iter().collect() };
    let node = place.lock().clone();
    let named = |(id, test)| {
        let position = hole.slots.iter().position(|slot| *slot == Slot::Column(id))?;
        Some((&*args[position].try_as_col()?.name, test))
    };
    node.iter().flat_map(Node::conjuncts).filter_map(|conjunct| named(conjunct.as_test()?)).collect()
}

/// Whether [`column_tests`] may find any, in some run.
pub fn may_test_columns(expr: &Expr) -> bool {
    as_hole(expr).is_some() || column_test(expr).is_some()
}

type Hole<'a> = (&'a Node, &'a Mutex<Option<Arc<Node>>>, &'a [Expr]);

fn as_hole(expr: &Expr) -> Option<Hole<'_>> {
    let Expr::ScalarFunction(call) = expr else { return None };
    let node = &call.func.inner().downcast_ref::<Fragment>()?.node;
    if let Kind::Late(place) = &node.kind { Some((node, place, &call.args)) } else { None }
}

fn column_test(expr: &Expr) -> Option<(&str, Test)> {
    let value = |expr: &Expr| expr.as_literal().filter(|value| !value.is_null()).cloned();
    let is = |value: bool| Some(Test::Compare(Comparison::Eq, ScalarValue::from(value).to_array().ok()?));
    let (subject, test) = match expr {
        Expr::Column(_) => (expr, is(true)?),
        Expr::Not(subject) => (&**subject, is(false)?),
        Expr::IsNull(subject) => (&**subject, Test::IsNull),
        Expr::IsNotNull(subject) => (&**subject, Test::IsNotNull),
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => {
            let (comparison, _) = OPERATORS.iter().find(|(_, operator)| operator == op)?;
            (&**left, Test::Compare(*comparison, value(right)?.to_array().ok()?))
        }
        Expr::InList(list) if !list.negated => {
            let items = list.list.iter().map(value).collect::<Option<Vec<_>>>()?;
            (&*list.expr, Test::In(ScalarValue::iter_to_array(items).ok()?))
        }
        Expr::ScalarFunction(call) => {
            (call.args.first()?, call.func.inner().downcast_ref::<Fragment>()?.node.as_test()?.1)
        }
        _ => return None,
    };
    Some((&subject.try_as_col()?.name, test))
}

/// What a sort key of floats is made from. It has zero added, so that -0 is 0.
pub fn without_added_zero(expr: &Arc<dyn PhysicalExpr>) -> &Arc<dyn PhysicalExpr> {
    let operand = || {
        let call = expr.downcast_ref::<ScalarFunctionExpr>()?;
        let node = &call.fun().inner().downcast_ref::<Fragment>()?.node;
        let (Function::Arithmetic(Arithmetic::Add), [value, added]) = node.as_call()? else { return None };
        let added = ScalarValue::try_from_array(added.as_constant()?, 0).ok()?;
        let is_zero = matches!(added, ScalarValue::Float32(Some(0.0)) | ScalarValue::Float64(Some(0.0)));
        call.args().first().filter(|_| is_zero && matches!(value.kind, Kind::Slot(_)) && value.layout == node.layout)
    };
    operand().unwrap_or(expr)
}

/// One of DataFusion's comparisons of a column with a constant, which Weir's kernel runs sooner.
pub struct ConstantTest(Comparison, ArrayRef);

impl ConstantTest {
    /// Not of floats, which DataFusion orders totally.
    pub fn of(expr: &dyn PhysicalExpr) -> Option<Self> {
        let binary = expr.downcast_ref::<physical::BinaryExpr>().filter(|own| own.left().is::<physical::Column>())?;
        let (comparison, _) = OPERATORS.iter().find(|(_, operator)| operator == binary.op())?;
        let constant = binary.right().downcast_ref::<physical::Literal>()?.value().to_array().ok()?;
        (!constant.data_type().is_floating()).then_some(Self(*comparison, constant))
    }

    pub fn evaluate(&self, column: &ArrayRef) -> Option<BooleanArray> {
        kernel::compare_with_constant(column, self.0, &self.1)
    }
}

/// A tree as a function of its slots.
struct Fragment {
    node: Arc<Node>,
    name: String,
    signature: Signature,
    batches: Arc<LastBatches>,
}

impl ScalarUDFImpl for Fragment {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.node.layout.clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let mut values = Vec::new();
        for (slot, arg) in self.node.slots.iter().zip(call.args) {
            // The optimiser tries an outer join's filter on such a NULL. If that fails, it leaves the filter alone.
            if arg.data_type().is_null() && self.node.layout_of(*slot).is_some_and(|layout| !layout.is_null()) {
                return datafusion::common::exec_err!("a NULL has no type");
            }
            let value = match arg {
                ColumnarValue::Array(array) => Datum::rows(array),
                ColumnarValue::Scalar(value) => Datum::scalar(value.to_array()?),
            };
            values.push((*slot, value));
        }
        let frame = self.batches.frame(call.number_rows, values);
        let value = self.node.evaluate(&frame).and_then(|value| value.expand(frame.rows));
        Ok(ColumnarValue::Array(value.map_err(to_datafusion)?))
    }
}

/// One of those functions, for another node.
#[derive(Serialize, Deserialize)]
pub struct PackedFunction {
    trees: Trees,
    root: NodeId,
    is_pinned: bool,
}

impl PackedFunction {
    pub fn is_for(function: &ScalarUDF) -> bool {
        function.inner().is::<Fragment>()
    }

    /// `None` for any other function.
    pub fn of(function: &ScalarUDF) -> Option<weir_types::Result<Self>> {
        let (fragment, mut trees) = (function.inner().downcast_ref::<Fragment>()?, Trees::default());
        let is_pinned = fragment.signature.volatility == Volatility::Volatile;
        Some(trees.add(&fragment.node).map(|root| Self { trees, root, is_pinned }))
    }

    pub fn unpack(self, unpacker: &Unpacker) -> ScalarUDF {
        unpacker.take(self.trees);
        function_of(&unpacker.node(self.root), unpacker.batches.clone(), self.is_pinned)
    }
}

impl fmt::Debug for Fragment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

impl PartialEq for Fragment {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.node, &other.node)
    }
}

impl Eq for Fragment {}

impl Hash for Fragment {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.node).hash(state);
    }
}
