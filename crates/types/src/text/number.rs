//! Numbers read from text, digit for digit.

use super::Invalid;

/// A Decimal's infinity at every precision and scale; its negation is minus infinity.
pub const DECIMAL_INF: i128 = 10i128.pow(35);
pub const DECIMAL_NAN: i128 = DECIMAL_INF + 1;

/// A number as written: `[+-]digits[.digits][e[+-]digits]`.
#[derive(Debug, Clone, Copy)]
pub struct Digits<'a> {
    pub negative: bool,
    pub whole: &'a [u8],
    pub fraction: &'a [u8],
    pub exponent: i64,
}

impl<'a> Digits<'a> {
    pub fn parse(text: &'a [u8]) -> Option<Self> {
        let (negative, text) = split_sign(text);
        let (whole, rest) = split_digits(text);
        let (fraction, rest) = rest.strip_prefix(b".").map_or((&rest[..0], rest), split_digits);
        let exponent = match rest {
            [] => 0,
            [b'e' | b'E', exponent @ ..] => str::from_utf8(exponent).ok()?.parse::<i32>().ok()?.into(),
            _ => return None,
        };
        (whole.len() + fraction.len() > 0).then_some(Self { negative, whole, fraction, exponent })
    }

    /// The digits from the first to the last that is not zero, and the power of ten that multiplies `0.digits`.
    pub fn significant(&self) -> (impl Iterator<Item = u8> + Clone + use<'a>, i64) {
        let all = self.whole.iter().chain(self.fraction).copied();
        let leading = all.clone().take_while(|&digit| digit == b'0').count();
        let trailing = all.clone().rev().take_while(|&digit| digit == b'0').count();
        let count = (self.whole.len() + self.fraction.len()).saturating_sub(leading + trailing);
        let power = if count == 0 { 0 } else { self.whole.len() as i64 - leading as i64 + self.exponent };
        (all.skip(leading).take(count), power)
    }

    /// The number times `10^scale`, rounded half to even, and whether that is exact.
    pub fn scaled(&self, scale: u8) -> Result<(i128, bool), Invalid> {
        let (mut digits, power) = self.significant();
        let kept = power + i64::from(scale);
        if kept > 38 {
            return Err(Invalid::OutOfRange);
        }
        let mut value =
            (0..kept).fold(0, |value, _| value * 10 + digits.next().map_or(0, |digit| i128::from(digit - b'0')));
        let dropped = digits.next();
        let round_up = match dropped {
            Some(b'5') => digits.next().is_some() || value % 2 == 1,
            other => other > Some(b'5'),
        };
        value += i128::from(round_up && kept >= 0);
        Ok((if self.negative { -value } else { value }, dropped.is_none()))
    }
}

pub(super) fn split_sign(text: &[u8]) -> (bool, &[u8]) {
    match text {
        [sign @ (b'-' | b'+'), rest @ ..] => (*sign == b'-', rest),
        _ => (false, text),
    }
}

pub(super) fn split_digits(text: &[u8]) -> (&[u8], &[u8]) {
    text.split_at(text.iter().take_while(|byte| byte.is_ascii_digit()).count())
}

/// A Decimal's stored integer, rounded half to even, and whether that is exact. Also reads `inf`, `-inf` and `nan`.
pub fn parse_decimal(text: &[u8], precision: u8, scale: u8) -> Result<(i128, bool), Invalid> {
    let Some(digits) = Digits::parse(text) else {
        return match parse_float::<f64>(text)? {
            nan if nan.is_nan() => Ok((DECIMAL_NAN, true)),
            infinity if infinity.is_infinite() => Ok((infinity.signum() as i128 * DECIMAL_INF, true)),
            _ => Err(Invalid::OutOfRange),
        };
    };
    let (value, exact) = digits.scaled(scale)?;
    if value.abs() < 10i128.pow(precision.into()) { Ok((value, exact)) } else { Err(Invalid::OutOfRange) }
}

/// The nearest `f32` or `f64`. Digits too large for it are out of range, not infinite.
#[inline]
pub fn parse_float<F: fast_float2::FastFloat + Into<f64>>(text: &[u8]) -> Result<F, Invalid> {
    let value: F = fast_float2::parse(text).map_err(|_| Invalid::Malformed)?;
    if value.into().is_infinite() && text.iter().any(u8::is_ascii_digit) { Err(Invalid::OutOfRange) } else { Ok(value) }
}

/// The one spelling of a DyNumber, `.123e3`, so that equal numbers have equal text.
pub(super) fn normalize_dy_number(text: &[u8]) -> Result<Vec<u8>, Invalid> {
    let number = Digits::parse(text).ok_or(Invalid::Malformed)?;
    let (digits, power) = number.significant();
    match digits.clone().count() {
        0 => Ok(b"0".to_vec()),
        1..=38 if (-129..=126).contains(&power) => {
            let mut out = if number.negative { b"-.".to_vec() } else { b".".to_vec() };
            out.extend(digits);
            if power != 0 {
                out.push(b'e');
                super::push_i64(&mut out, power);
            }
            Ok(out)
        }
        _ => Err(Invalid::OutOfRange),
    }
}
