//! Mathematical functions.

use super::{Function, Group, Rule, Rule::*, entries};
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[rustfmt::skip]
pub enum MathFn {
    Sqrt, Cbrt, Exp, Exp2, Log, Log2, Log10, Floor, Ceil, Trunc, Rint, Sin, Cos, Tan, Asin, Acos, Atan, Sinh, Cosh, Tanh,
    Pow, Atan2, Hypot, Round, Mod,
}

use MathFn::*;

const fn kernel(id: MathFn) -> Rule {
    Kernel(Function::Math(id))
}

#[rustfmt::skip]
pub(super) static MATH: Group = Group {
    title: "Math",
    introduction: "Outside its domain a function gives NaN or an infinity.",
    entries: entries! {
        "Math::Pi" "() -> Double" "π" => Formula("() -> (3.141592653589793)");
        "Math::E" "() -> Double" "e" => Formula("() -> (2.718281828459045)");
        "Math::Sqrt" "(Double) -> Double" "The square root" => kernel(Sqrt);
        "Math::Cbrt" "(Double) -> Double" "The cube root" => kernel(Cbrt);
        "Math::Pow" "(Double, Double) -> Double" "The first to the power of the second" => kernel(Pow);
        "Math::Hypot" "(Double, Double) -> Double" "The length of a vector" => kernel(Hypot);
        "Math::Exp" "(Double) -> Double" "e to a power" => kernel(Exp);
        "Math::Exp2" "(Double) -> Double" "2 to a power" => kernel(Exp2);
        "Math::Log" "(Double) -> Double" "The natural logarithm" => kernel(Log);
        "Math::Log2" "(Double) -> Double" "The logarithm to base 2" => kernel(Log2);
        "Math::Log10" "(Double) -> Double" "The logarithm to base 10" => kernel(Log10);
        "Math::Sigmoid" "(Double) -> Double" "The logistic function" => Formula("($x) -> (1 / (1 + Math::Exp(-1.0 * $x)))");
        "Math::Abs Math::Fabs" "(Double) -> Double" "The magnitude" => Formula("($x) -> (Abs(1.0 * $x))");
        "Math::Floor" "(Double) -> Double" "Rounded down" => kernel(Floor);
        "Math::Ceil" "(Double) -> Double" "Rounded up" => kernel(Ceil);
        "Math::Trunc" "(Double) -> Double" "Rounded toward zero" => kernel(Trunc);
        "Math::Rint" "(Double) -> Double" "Rounded to the nearest, ties to even" => kernel(Rint);
        "Math::Round" "(Double, Precision: Int32 = 0) -> Double" "Rounded to a multiple of 10 to the power `Precision`, so -2 keeps two decimals" => kernel(Round);
        "Math::Sin" "(Double) -> Double" "The sine of radians" => kernel(Sin);
        "Math::Cos" "(Double) -> Double" "The cosine" => kernel(Cos);
        "Math::Tan" "(Double) -> Double" "The tangent" => kernel(Tan);
        "Math::Asin" "(Double) -> Double" "The inverse sine" => kernel(Asin);
        "Math::Acos" "(Double) -> Double" "The inverse cosine" => kernel(Acos);
        "Math::Atan" "(Double) -> Double" "The inverse tangent" => kernel(Atan);
        "Math::Atan2" "(Double, Double) -> Double" "The angle of the point `(y, x)`" => kernel(Atan2);
        "Math::Sinh" "(Double) -> Double" "The hyperbolic sine" => kernel(Sinh);
        "Math::Cosh" "(Double) -> Double" "The hyperbolic cosine" => kernel(Cosh);
        "Math::Tanh" "(Double) -> Double" "The hyperbolic tangent" => kernel(Tanh);
        "Math::IsNaN" "(Double) -> Bool" "Whether it is NaN" => Formula("($x) -> (1.0 * $x != 1.0 * $x)");
        "Math::IsInf" "(Double) -> Bool" "Whether it is infinite" => Formula("($x) -> (Math::Abs($x) = Double('inf'))");
        "Math::IsFinite" "(Double) -> Bool" "Whether it is neither" => Formula("($x) -> (Math::Abs($x) < Double('inf'))");
        "Math::Fmod" "(Double, Double) -> Double" "The remainder of real division" => Formula("($a, $b) -> (1.0 * $a % $b)");
        "Math::Mod" "(Int64, Int64) -> Int64?" "The remainder with the sign of the divisor" => kernel(Mod);
        "Math::Rem" "(Int64, Int64) -> Int64?" "The remainder with the sign of the dividend" => Formula("($a, $b) -> (BITCAST($a AS Int64) % BITCAST($b AS Int64))");
    },
};
