//! Rows as the JSON of `DATA` messages.
//!
//! In the layout `rows` they are objects, as BoilingData sends them. In `columns` a message has parts, each an array
//! of values for each column: half the bytes, and a *shape* tells a reader with only doubles which strings are numbers.

use crate::request::{Binary, Layout};
use arrow::array::{Array, ArrayData, BinaryViewArray, RecordBatch, RecordBatchOptions, make_array};
use arrow::datatypes::DataType;
use axum::extract::ws::Message;
use serde_json::{Map, Value, json};
use std::io::Write;
use std::sync::Arc;
use weir_formats::{BinaryStrings, LineEncoder};
use weir_types::{Column, Result, YqlType, error};

/// Small enough to parse without stalling a page.
pub const MESSAGE_BYTES: usize = 512 << 10;
/// The size of these shows how many rows fill a message.
const FIRST_ROWS: usize = 128;
const BASE64_OPTION: &str = r#"the option `binary: "base64"`"#;

/// Items of a message's array, each followed by a comma.
#[derive(Default)]
pub struct Piece {
    pub rows: usize,
    pub json: Vec<u8>,
}

#[derive(Clone, Copy, Default)]
pub struct RowFormat {
    pub layout: Layout,
    pub binary: Binary,
}

impl RowFormat {
    pub fn encode(self, columns: &[Column], batch: &RecordBatch) -> Result<Vec<Piece>> {
        let (strings, batch) = match self.binary {
            Binary::Unicode => (BinaryStrings::Unicode, batch.clone()),
            Binary::Base64 => (BinaryStrings::Base64, batch.clone()),
            Binary::Escaped => {
                let arrays = batch.columns().iter().map(|array| escaped(array.to_data()).map(make_array));
                let size = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
                let batch = RecordBatch::try_new_with_options(batch.schema(), arrays.collect::<Result<_>>()?, &size)?;
                (BinaryStrings::Unicode, batch)
            }
        };
        let encoders = match self.layout {
            Layout::Rows => vec![LineEncoder::json_items(columns, strings, BASE64_OPTION)],
            Layout::Columns => {
                columns.iter().map(|own| LineEncoder::json_values(own, strings, BASE64_OPTION)).collect()
            }
        };
        let (mut pieces, mut start, mut count) = (Vec::new(), 0, FIRST_ROWS);
        while start < batch.num_rows() {
            let rows = batch.slice(start, count.min(batch.num_rows() - start));
            let json = match self.layout {
                Layout::Rows => encoders[0].encode(std::slice::from_ref(&rows))?,
                Layout::Columns => part(columns, &encoders, &rows)?,
            };
            (start, count) = (start + rows.num_rows(), (rows.num_rows() * MESSAGE_BYTES / json.len()).max(1));
            pieces.push(Piece { rows: rows.num_rows(), json });
        }
        Ok(pieces)
    }

    /// The last message of a query has its own serial as the total, and each earlier one promises one more.
    pub fn message(self, id: &str, serial: u64, is_last: bool, pieces: &[Piece]) -> Result<Message> {
        let (rows, total) = (pieces.iter().map(|piece| piece.rows).sum::<usize>(), serial + u64::from(!is_last));
        let mut text = Vec::with_capacity(pieces.iter().map(|piece| piece.json.len()).sum::<usize>() + 256);
        let (id, member) = (json!(id), if self.layout == Layout::Rows { "data" } else { "parts" });
        write!(text, r#"{{"messageType":"DATA","requestId":{id},"batchSerial":{serial},"totalBatches":{total},"#)?;
        write!(text, r#""numOfRecords":{rows},"{member}":["#)?;
        pieces.iter().for_each(|piece| text.extend_from_slice(&piece.json));
        close(&mut text, b"]}");
        String::from_utf8(text)
            .map(|text| Message::Text(text.into()))
            .map_err(|_| error!(Internal, "JSON is not UTF-8"))
    }
}

/// With `\xFF` in place of each byte that is not part of a character, at any depth.
fn escaped(data: ArrayData) -> Result<ArrayData> {
    if *data.data_type() != DataType::BinaryView {
        if data.child_data().is_empty() {
            return Ok(data);
        }
        let children = data.child_data().iter().cloned().map(escaped).collect::<Result<_>>()?;
        return Ok(data.into_builder().child_data(children).build()?);
    }
    let escape = |bytes: &[u8]| {
        let mut text = Vec::with_capacity(bytes.len());
        for chunk in bytes.utf8_chunks() {
            text.extend_from_slice(chunk.valid().as_bytes());
            chunk.invalid().iter().for_each(|byte| _ = write!(text, "\\x{byte:02X}"));
        }
        text
    };
    Ok(BinaryViewArray::from(data).iter().map(|value| value.map(escape)).collect::<BinaryViewArray>().into_data())
}

fn close(text: &mut Vec<u8>, closing: &[u8]) {
    text.pop_if(|last| *last == b',');
    text.extend_from_slice(closing);
}

fn part(columns: &[Column], encoders: &[LineEncoder], rows: &RecordBatch) -> Result<Vec<u8>> {
    let mut text = format!(r#"{{"rows":{},"columns":["#, rows.num_rows()).into_bytes();
    let size = RecordBatchOptions::new().with_row_count(Some(rows.num_rows()));
    for (index, (column, encoder)) in columns.iter().zip(encoders).enumerate() {
        let (schema, array) = (rows.schema_ref().project(&[index])?, rows.column(index).clone());
        write!(text, r#"{{"name":{},"shape":{},"values":["#, json!(column.name), shape(&column.ty))?;
        text.extend(encoder.encode(&[RecordBatch::try_new_with_options(Arc::new(schema), vec![array], &size)?])?);
        close(&mut text, b"]},");
    }
    close(&mut text, b"]},");
    Ok(text)
}

/// Where a value may have a string that stands for a number. Null if nowhere.
fn shape(ty: &YqlType) -> Value {
    let each = |item: Value| if item.is_null() { item } else { json!({ "items": item }) };
    let members = |shapes: &mut dyn Iterator<Item = (String, &YqlType)>| {
        let shapes: Map<_, _> = shapes.map(|(name, ty)| (name, shape(ty))).filter(|(_, own)| !own.is_null()).collect();
        if shapes.is_empty() { Value::Null } else { json!({ "members": shapes }) }
    };
    let numbered = |items: &[&YqlType]| members(&mut items.iter().enumerate().map(|(at, ty)| (at.to_string(), *ty)));
    match ty {
        YqlType::Optional(inner) => shape(inner),
        YqlType::Int64 | YqlType::Uint64 | YqlType::Interval | YqlType::Interval64 => "integer".into(),
        YqlType::Decimal { scale: 0, .. } => "integer".into(),
        YqlType::Decimal { .. } => "decimal".into(),
        YqlType::Float | YqlType::Double => "float".into(),
        YqlType::List(item) => each(shape(item)),
        YqlType::Dict(key, value) => each(numbered(&[key, value])),
        YqlType::Tuple(items) => numbered(&items.iter().collect::<Vec<_>>()),
        YqlType::Struct(columns) => members(&mut columns.iter().map(|column| (column.name.clone(), &column.ty))),
        _ => Value::Null,
    }
}
