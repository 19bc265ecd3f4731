//! Values as a changefeed spells them, which is not as a query's output does. No record holds a line break.

use crate::catalog::{ColumnId, Table, TableColumn};
use crate::cells::Cells;
use arrow::array::ArrayRef;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use weir_types::text::{self, Formatter, MICROS_PER_DAY, MICROS_PER_SECOND};
use weir_types::{Result, YqlType};

/// One column of some rows.
pub struct Cell<'a> {
    pub column: &'a TableColumn,
    /// `"name":`
    label: Vec<u8>,
    values: Formatter<'a>,
    raw: Cells,
}

impl<'a> Cell<'a> {
    pub fn all(table: &'a Table, ids: &[ColumnId], arrays: &'a [ArrayRef]) -> Result<Vec<Self>> {
        let cell = |(column, array): (&'a TableColumn, &'a ArrayRef)| {
            let mut label = Vec::new();
            push_string(&mut label, &column.name);
            label.push(b':');
            Ok(Self { column, label, values: Formatter::new(&column.ty, array)?, raw: Cells::new(array) })
        };
        ids.iter().filter_map(|&id| table.column(id)).zip(arrays).map(cell).collect()
    }

    pub fn is_same(&self, other: &Self, row: usize) -> bool {
        self.raw.get(row) == other.raw.get(row)
    }

    fn push(&self, out: &mut Vec<u8>, row: usize) {
        let Some(raw) = self.raw.get(row) else { return out.extend_from_slice(b"null") };
        let plain = |out: &mut Vec<u8>| self.values.push(out, row);
        let time = |out: &mut Vec<u8>, micros| {
            quoted(out, |out| {
                text::push_timestamp(out, micros);
                out.push(b'Z');
            })
        };
        match (&self.values, self.column.ty.required()) {
            (Formatter::Date(days), YqlType::Date) => time(out, i64::from(days[row]) * MICROS_PER_DAY),
            (Formatter::Datetime(seconds), YqlType::Datetime) => time(out, seconds[row] * MICROS_PER_SECOND),
            (Formatter::Timestamp(micros), YqlType::Timestamp) => time(out, micros[row]),
            (Formatter::Date(days), _) => text::push_i64(out, days[row].into()),
            (Formatter::Datetime(count) | Formatter::Timestamp(count) | Formatter::Interval(count), _) => {
                text::push_i64(out, count[row]);
            }
            (Formatter::Float(numbers), _) if !numbers[row].is_finite() => quoted(out, plain),
            (Formatter::Double(numbers), _) if !numbers[row].is_finite() => quoted(out, plain),
            (Formatter::Decimal(..) | Formatter::Uuid(_), _) => quoted(out, plain),
            (Formatter::Bytes(_), _) => quoted(out, |out| {
                let start = out.len();
                out.resize(start + raw.len().div_ceil(3) * 4, 0);
                STANDARD.encode_slice(raw, &mut out[start..]).expect("there is room");
            }),
            // In JSON a line break can only be layout.
            (_, YqlType::Json | YqlType::JsonDocument) => {
                out.extend(raw.iter().map(|&byte| if matches!(byte, b'\n' | b'\r') { b' ' } else { byte }));
            }
            (Formatter::Text(texts), _) => push_string(out, texts.value(row)),
            _ => plain(out),
        }
    }
}

fn quoted(out: &mut Vec<u8>, push: impl FnOnce(&mut Vec<u8>)) {
    out.push(b'"');
    push(out);
    out.push(b'"');
}

fn push_string(out: &mut Vec<u8>, text: &str) {
    serde_json::to_writer(out, text).expect("a buffer takes any text");
}

/// Opens a record.
pub fn push_key(out: &mut Vec<u8>, cells: &[&Cell], row: usize) {
    out.extend_from_slice(br#"{"key":["#);
    for cell in cells {
        cell.push(out, row);
        out.push(b',');
    }
    out.pop();
    out.push(b']');
}

/// Adds a member to an open record.
pub fn push_object(out: &mut Vec<u8>, name: &[u8], cells: &[&Cell], row: usize) {
    out.extend_from_slice(b",\"");
    out.extend_from_slice(name);
    out.extend_from_slice(b"\":{");
    for cell in cells {
        out.extend_from_slice(&cell.label);
        cell.push(out, row);
        out.push(b',');
    }
    out.pop_if(|last| *last == b',');
    out.push(b'}');
}
