//! Numbers as people and spreadsheets write them.

use super::{Doubts, Problem};
use std::borrow::Cow;
use weir_types::YqlType;
use weir_types::text::{Digits, push_float};

/// Rewrites `1 234,5`, `1,234.5`, `(12)`, `12-` and `−12` in the notation of programs. Other text is returned
/// as it is, for the number parser to judge. `point` is the decimal separator, if the user named it.
pub(crate) fn plain_number<'a>(text: &'a str, point: Option<u8>, seen: &mut Doubts) -> Result<Cow<'a, str>, Problem> {
    let ascii: Cow<str> = if text.is_ascii() { text.into() } else { text.chars().map(ascii_form).collect() };
    let (sign, body) = match ascii.as_bytes() {
        [b'(', .., b')'] => ("-", &ascii[1..ascii.len() - 1]),
        [b'-' | b'+', ..] => ascii.split_at(1),
        [.., b'-'] => ("-", &ascii[..ascii.len() - 1]),
        _ => ("", &*ascii),
    };
    let (body, exponent) = body.split_at(body.find(['e', 'E']).unwrap_or(body.len()));
    if !body.bytes().all(|byte| byte.is_ascii_digit() || b"., '".contains(&byte)) {
        return Ok(text.into());
    }
    let point = match point {
        Some(point) => Some(point.into()),
        None => decimal_separator(body, exponent.is_empty(), seen)?,
    };
    let (whole, fraction) = match point.and_then(|point| body.split_once(point)) {
        Some((whole, fraction)) => (whole, Some(fraction)),
        None => (body, None),
    };
    let mut plain = String::with_capacity(text.len());
    plain += sign;
    match whole.chars().find(|character| !character.is_ascii_digit()) {
        None => plain += whole,
        Some(separator) if is_grouped(whole, separator) => plain.extend(whole.split(separator)),
        Some(_) => return Err(Problem::Malformed),
    }
    plain.extend(fraction.map(|fraction| [".", fraction]).into_iter().flatten().chain([exponent]));
    Ok(plain.into())
}

fn ascii_form(character: char) -> char {
    match character {
        '\u{2212}' | '\u{2013}' => '-',
        '\u{2019}' => '\'',
        '\u{A0}' | '\u{2009}' | '\u{202F}' => ' ',
        '\u{FF01}'..='\u{FF5E}' => char::from((u32::from(character) - 0xFEE0) as u8),
        other => other,
    }
}

/// The last point or comma, unless it repeats, which only a thousands separator does.
fn decimal_separator(body: &str, may_group: bool, seen: &mut Doubts) -> Result<Option<char>, Problem> {
    let Some(last) = body.chars().rfind(|character| matches!(character, '.' | ',')) else { return Ok(None) };
    if body.matches(last).count() > 1 {
        if last == '.' && is_grouped(body, last) {
            seen.decimal_comma = Some(body.to_owned());
        }
        return Ok(None);
    }
    match (last, may_group && is_grouped(body, last)) {
        (',', true) => return Err(Problem::AmbiguousNumber),
        (',', false) => seen.decimal_comma = Some(body.to_owned()),
        (_, grouped) => seen.could_be_thousands = grouped,
    }
    Ok(Some(last))
}

/// Whether the digits are in groups of three, or of two before the last as in India.
fn is_grouped(text: &str, separator: char) -> bool {
    let groups: Vec<_> = text.split(separator).collect();
    let [first, middle @ .., last] = &groups[..] else { return false };
    let all_of = |size| middle.iter().all(|group| group.len() == size) && (1..=size).contains(&first.len());
    groups.iter().all(|group| group.bytes().all(|byte| byte.is_ascii_digit()))
        && !first.starts_with('0')
        && last.len() == 3
        && (all_of(3) || all_of(2))
}

/// Whether `value`, the Float or Double nearest to `digits`, prints as the same number.
pub(crate) fn survives_as_float(digits: &Digits, value: f64, ty: &YqlType) -> bool {
    let mut printed = Vec::with_capacity(48);
    if *ty == YqlType::Float {
        push_float(&mut printed, value as f32)
    } else {
        push_float(&mut printed, value)
    }
    is_same_number(&printed, digits)
}

/// Whether `digits` is what `%.17g` or a shorter format prints for `value`, the Double nearest to it.
pub(crate) fn is_printed_double(digits: &Digits, value: f64) -> bool {
    let count = digits.significant().0.count();
    (1..=17).contains(&count) && is_same_number(format!("{value:.*e}", count - 1).as_bytes(), digits)
}

fn is_same_number(printed: &[u8], digits: &Digits) -> bool {
    Digits::parse(printed).is_some_and(|printed| {
        let ((ours, our_power), (theirs, their_power)) = (printed.significant(), digits.significant());
        our_power == their_power && ours.eq(theirs)
    })
}
