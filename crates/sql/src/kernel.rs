//! The few scalar functions that DataFusion has no equal of.

use crate::demand::{as_arrays, copied_bytes};
use crate::mended::MENDED;
use crate::room::ask_for;
use arrow::array::{ArrayRef, AsArray, Datum, Int64Array, Scalar};
use arrow::compute::kernels::length::length;
use arrow::compute::{cast, kernels::numeric};
use arrow::datatypes::{
    DataType, Decimal128Type, DurationMicrosecondType, Float64Type, Int64Type, IntervalMonthDayNano,
    IntervalMonthDayNanoType, IntervalUnit, TimeUnit, TimestampMicrosecondType, UInt64Type,
};
use arrow::datatypes::{Field, FieldRef};
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{DataFusionError, Result, ScalarValue, exec_err};
use datafusion::config::{ConfigEntry, ConfigExtension, ExtensionOptions};
use datafusion::logical_expr::ReturnFieldArgs;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility, lit,
};
use datafusion::physical_expr::expressions::Literal;
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};
use itertools::Itertools;
use parking_lot::Mutex;
use std::any::Any;
use std::sync::{Arc, LazyLock};
use weir_lake::{Layout, conform};
use weir_types::footprint::copy_bytes;
use weir_types::lake::KEY;
use weir_types::plain_nans;
use weir_types::text::MICROS_PER_DAY;

pub(crate) const KEY_FUNCTION: &str = "#key";
/// Any 64-bit integer fits, and so does the sum of as many as there can be rows.
const WIDE: DataType = DataType::Decimal128(25, 0);
pub(crate) const INTERVAL: DataType = DataType::Interval(IntervalUnit::MonthDayNano);

/// The key that a plan is running for. A plan finds it among the options of the session that made it.
#[derive(Debug, Clone, Default)]
pub struct CurrentKey(pub Arc<Mutex<Arc<str>>>);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Kernel {
    /// These fail where DataFusion's operators would wrap, and their NaN is the one that sorts last.
    Add,
    Subtract,
    Multiply,
    /// Of floats.
    Divide,
    Widen,
    RoundToEven,
    /// A time in microseconds, to the nearest multiple of a constant. A half goes away from 1970.
    RoundTime,
    UuidText,
    /// Its argument. It hides that from the optimiser.
    Same,
    /// Its first argument, if there is room for each row to have a copy of all of them.
    RoomForRows,
    /// Its first argument, which is a list, if there is room for each item to have a copy of the others.
    RoomForItems,
    /// An interval's length, with 30 days to the month.
    Micros,
    /// A difference of times, as days and the rest.
    Span,
    /// A text with the current key in place of `s3://KEY`.
    Key,
}

/// A UUID column of one of Weir's own tables, as SQL has it.
pub fn uuid_as_text(column: Expr) -> Expr {
    Kernel::UuidText.call(vec![column])
}

/// A float whose -0 is 0, and whose NaN is the one that sorts last.
pub(crate) fn with_added_zero(real: Expr, ty: &DataType) -> Result<Expr> {
    Ok(Kernel::Add.call(vec![real, lit(ScalarValue::new_zero(ty)?)]))
}

/// What a sort key of floats is made from. It has zero added, so that -0 is 0.
pub fn without_added_zero(key: &Arc<dyn PhysicalExpr>) -> &Arc<dyn PhysicalExpr> {
    let is_zero =
        |added: &Literal| matches!(added.value(), ScalarValue::Float32(Some(0.0)) | ScalarValue::Float64(Some(0.0)));
    match Kernel::Add.called_by(key).map(ScalarFunctionExpr::args) {
        Some([value, added]) if added.downcast_ref().is_some_and(is_zero) => value,
        _ => key,
    }
}

/// Whether it has a lambda that uses a list or a string from outside.
pub fn copies_for_each_item(expr: &Arc<dyn PhysicalExpr>) -> Result<bool> {
    expr.exists(|part| Ok(Kernel::RoomForItems.called_by(part).is_some()))
}

/// For a node that gets a plan, and finds its functions by name.
pub fn kernels() -> impl Iterator<Item = Arc<ScalarUDF>> {
    use Kernel::*;
    let own = [
        Add,
        Subtract,
        Multiply,
        Divide,
        Widen,
        RoundToEven,
        RoundTime,
        UuidText,
        Same,
        RoomForRows,
        RoomForItems,
        Micros,
        Span,
    ];
    own.into_iter().map(|kernel| Arc::new(kernel.into())).chain(MENDED.values().cloned())
}

impl Kernel {
    pub fn call(self, args: Vec<Expr>) -> Expr {
        ScalarUDF::from(self).call(args)
    }

    fn called_by(self, expr: &Arc<dyn PhysicalExpr>) -> Option<&ScalarFunctionExpr> {
        expr.downcast_ref::<ScalarFunctionExpr>().filter(|call| call.fun().inner().downcast_ref() == Some(&self))
    }
}

impl ScalarUDFImpl for Kernel {
    fn name(&self) -> &str {
        match self {
            Self::Add => "add",
            Self::Subtract => "subtract",
            Self::Multiply => "multiply",
            Self::Divide => "divide",
            Self::Widen => "hugeint",
            Self::RoundToEven => "round_even",
            Self::RoundTime => "round_time",
            Self::UuidText => "uuid_text",
            Self::Same => "same",
            Self::RoomForRows => "room_for_rows",
            Self::RoomForItems => "room_for_items",
            Self::Micros => "micros",
            Self::Span => "span",
            Self::Key => KEY_FUNCTION,
        }
    }

    /// The key must not be taken for a constant.
    fn signature(&self) -> &Signature {
        static SIGNATURES: LazyLock<[Signature; 2]> =
            LazyLock::new(|| [Volatility::Immutable, Volatility::Volatile].map(Signature::variadic_any));
        &SIGNATURES[usize::from(*self == Self::Key)]
    }

    fn return_type(&self, args: &[DataType]) -> Result<DataType> {
        Ok(match self {
            Self::Widen => WIDE,
            Self::Micros => DataType::Int64,
            Self::Span => INTERVAL,
            Self::UuidText | Self::Key => DataType::Utf8View,
            _ => args[0].clone(),
        })
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs) -> Result<FieldRef> {
        let types = args.arg_fields.iter().map(|field| field.data_type().clone()).collect_vec();
        let is_nullable = !matches!(self, Self::RoomForRows | Self::RoomForItems) || args.arg_fields[0].is_nullable();
        Ok(Field::new(self.name(), self.return_type(&types)?, is_nullable).into())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let is_scalar = |value: &ColumnarValue| matches!(value, ColumnarValue::Scalar(_));
        let array = |at: usize| call.args[at].to_array(if is_scalar(&call.args[at]) { 1 } else { call.number_rows });
        let datum = |at: usize| -> Result<Box<dyn Datum>> {
            Ok(if is_scalar(&call.args[at]) { Box::new(Scalar::new(array(at)?)) } else { Box::new(array(at)?) })
        };
        let result: ArrayRef = match self {
            Self::Add => plain_nans(&numeric::add(&*datum(0)?, &*datum(1)?)?),
            Self::Subtract => plain_nans(&numeric::sub(&*datum(0)?, &*datum(1)?)?),
            Self::Multiply => plain_nans(&numeric::mul(&*datum(0)?, &*datum(1)?)?),
            Self::Divide => plain_nans(&numeric::div(&*datum(0)?, &*datum(1)?)?),
            Self::Widen => {
                let integers = array(0)?;
                let wide = match integers.as_primitive_opt::<Int64Type>() {
                    Some(signed) => signed.unary::<_, Decimal128Type>(i128::from),
                    None if *integers.data_type() == DataType::UInt64 => {
                        integers.as_primitive::<UInt64Type>().unary(i128::from)
                    }
                    None => cast(&integers, &WIDE)?.as_primitive().clone(),
                };
                Arc::new(wide.with_data_type(WIDE))
            }
            Self::RoundToEven => {
                Arc::new(array(0)?.as_primitive::<Float64Type>().unary::<_, Float64Type>(f64::round_ties_even))
            }
            Self::RoundTime => {
                let step = array(1)?.as_primitive::<Int64Type>().value(0);
                let round = |micros: i64| micros.saturating_add(micros.signum() * (step / 2)) / step * step;
                Arc::new(
                    array(0)?.as_primitive::<TimestampMicrosecondType>().unary::<_, TimestampMicrosecondType>(round),
                )
            }
            Self::Same => array(0)?,
            Self::RoomForRows => {
                ask_for(copied_bytes(&as_arrays(&call.args)?, call.number_rows))?;
                return Ok(call.args[0].clone());
            }
            Self::RoomForItems => {
                let args = as_arrays(&call.args)?;
                let items = cast(&length(&args[0])?, &DataType::UInt64)?;
                let items = items.as_primitive::<UInt64Type>().values();
                let copies = args[1..].iter().map(|captured| {
                    let bytes = copy_bytes(captured);
                    let of_row = |row: usize| items[row % items.len()] as usize * bytes(row % captured.len());
                    (0..call.number_rows).map(of_row).fold(0, usize::saturating_add)
                });
                ask_for(copies.fold(0, usize::saturating_add))?;
                return Ok(call.args[0].clone());
            }
            Self::Micros => Arc::new(micros(&array(0)?)?),
            Self::Span => Arc::new(micros(&array(0)?)?.unary::<_, IntervalMonthDayNanoType>(|micros| {
                IntervalMonthDayNano::new(0, (micros / MICROS_PER_DAY) as i32, micros % MICROS_PER_DAY * 1000)
            })),
            Self::UuidText => conform(&array(0)?, &DataType::Utf8View, Layout::Sql)
                .map_err(|error| DataFusionError::External(error.into()))?,
            Self::Key => {
                let (key, text) = (call.config_options.extensions.get::<CurrentKey>(), &call.args[0]);
                let (Some(key), ColumnarValue::Scalar(text)) = (key, text) else {
                    return exec_err!("{KEY} cannot be used here");
                };
                let text = text.try_as_str().flatten().map(|text| text.replace(KEY, &key.0.lock()));
                return Ok(ScalarValue::Utf8View(text).into());
            }
        };
        Ok(if call.args.iter().all(is_scalar) {
            ScalarValue::try_from_array(&result, 0)?.into()
        } else {
            result.into()
        })
    }
}

pub(crate) fn step_micros(unit: TimeUnit) -> i64 {
    match unit {
        TimeUnit::Second => 1_000_000,
        TimeUnit::Millisecond => 1000,
        TimeUnit::Microsecond | TimeUnit::Nanosecond => 1,
    }
}

pub(crate) fn micros(lengths: &ArrayRef) -> Result<Int64Array> {
    if let DataType::Duration(_) = lengths.data_type() {
        let micros = cast(lengths, &DataType::Duration(TimeUnit::Microsecond))?;
        return Ok(micros.as_primitive::<DurationMicrosecondType>().reinterpret_cast());
    }
    Ok(cast(lengths, &INTERVAL)?.as_primitive::<IntervalMonthDayNanoType>().unary(|own| {
        let days = i64::from(own.months) * 30 + i64::from(own.days);
        days.saturating_mul(MICROS_PER_DAY).saturating_add(own.nanoseconds / 1000)
    }))
}

impl ConfigExtension for CurrentKey {
    const PREFIX: &'static str = "key";
}

impl ExtensionOptions for CurrentKey {
    fn as_any(&self) -> &dyn Any {
        self
    }

    fn as_any_mut(&mut self) -> &mut dyn Any {
        self
    }

    fn cloned(&self) -> Box<dyn ExtensionOptions> {
        Box::new(self.clone())
    }

    fn set(&mut self, name: &str, _: &str) -> Result<()> {
        exec_err!("there is no option {name}")
    }

    fn entries(&self) -> Vec<ConfigEntry> {
        Vec::new()
    }
}
