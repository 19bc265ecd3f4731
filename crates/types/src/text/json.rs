//! Json keeps its text; JsonDocument keeps only its meaning.

use super::{Invalid, JsonScanner};
use serde_json::Value;

/// Whether `text` is one JSON value, at any depth.
pub fn is_json(text: &[u8]) -> bool {
    let mut scanner = JsonScanner::new(text);
    scanner.value(scanner.skip_space(0)).is_some_and(|end| scanner.ends_at(end, text.len()))
}

/// The JsonDocument form: no layout, keys sorted, the last of equal keys kept. Integers of up to 64 bits
/// stay exact and other numbers become Double. Nesting is limited to 127 levels.
pub fn normalize_json(text: &[u8]) -> Result<Vec<u8>, Invalid> {
    let mut value: Value = serde_json::from_slice(text)
        .map_err(|_| if is_json(text) { Invalid::OutOfRange } else { Invalid::Malformed })?;
    value.sort_all_objects();
    let mut out = Vec::with_capacity(text.len());
    serde::Serialize::serialize(&value, &mut serde_json::Serializer::with_formatter(&mut out, Doubles))
        .map_err(|_| Invalid::Malformed)?;
    Ok(out)
}

/// Prints `1.0` as `1`, like every other Double.
struct Doubles;

impl serde_json::ser::Formatter for Doubles {
    fn write_f64<W: ?Sized + std::io::Write>(&mut self, writer: &mut W, value: f64) -> std::io::Result<()> {
        let mut text = Vec::new();
        super::push_float(&mut text, value);
        writer.write_all(&text)
    }
}
