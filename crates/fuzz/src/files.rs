//! CSV, JSON, Parquet and parameters. The first byte of a text chooses the options.

use crate::{accepted, check_array};
use arrow::array::RecordBatch;
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use weir_formats::*;
use weir_types::{Column, Result, YqlType};
use weir_yql::TypeClass;

pub fn csv(bytes: &[u8]) {
    let Some((&choice, text)) = bytes.split_first() else { return };
    let options = ReadOptions {
        format: if choice & 2 == 0 { InputFormat::Csv } else { InputFormat::Tsv },
        header: choice & 4 == 0,
        escapes: (choice & 8 != 0).then_some(Escapes::Backslash),
        ..ReadOptions::default()
    };
    import(text, options, choice);
}

pub fn json(bytes: &[u8]) {
    let Some((&choice, text)) = bytes.split_first() else { return };
    import(text, ReadOptions { format: InputFormat::Json, ..ReadOptions::default() }, choice);
}

pub fn parquet(bytes: &[u8]) {
    import(bytes, ReadOptions { format: InputFormat::Parquet, ..ReadOptions::default() }, 0);
}

pub fn parameters(bytes: &[u8]) {
    let Some((&choice, text)) = bytes.split_first() else { return };
    let formats = [ParameterFormat::Json, ParameterFormat::Csv, ParameterFormat::Tsv];
    let options = ParameterOptions {
        format: formats[usize::from(choice) % formats.len()],
        newline_delimited: choice & 4 == 0,
        ..ParameterOptions::default()
    };
    let mut declared = columns(choice);
    let pair = YqlType::Tuple(vec![YqlType::Int32.nullable().nullable(), YqlType::Struct(declared.clone())]);
    let nested = YqlType::Dict(YqlType::Utf8.into(), YqlType::List(pair.into()).into());
    declared.push(Column::new("d", nested.nullable()));
    let Some(mut reader) = accepted(ParameterReader::new(&declared, &options, Some(input(text)))) else { return };
    while let Some(sets) = accepted(reader.next(&AtomicBool::new(false))).flatten() {
        sets.arrays.iter().zip(&declared).for_each(|(array, column)| check_array(array, &column.ty));
    }
}

/// `a`, `b` and `c`, which between the choices have every type.
fn columns(choice: u8) -> Vec<Column> {
    let types = YqlType::PRIMITIVES.into_iter().chain([YqlType::Decimal { precision: 22, scale: 2 }]).cycle();
    let chosen = types.skip(usize::from(choice >> 4) * 3);
    ["a", "b", "c"].into_iter().zip(chosen).map(|(name, ty)| Column::new(name, ty.nullable())).collect()
}

fn input(text: &[u8]) -> Input {
    Input { name: "in".into(), source: Source::Stream(Box::new(std::io::Cursor::new(text.to_vec()))) }
}

/// The rows, or the first error, are the same however the input is cut.
fn import(text: &[u8], options: ReadOptions, choice: u8) {
    let [whole, cut] = [1 << 16, 24].map(|chunk_bytes| {
        let (sink, inputs, spool_dir) = (Printed::default(), [Ok(input(text))].into_iter(), &std::env::temp_dir());
        let (cancel, progress) = (&AtomicBool::new(false), &Progress::default());
        let context = Context { threads: 1, chunk_bytes, spool_dir, cancel, progress };
        let summary = if choice & 1 == 0 {
            read_inferring(inputs, &options, &[], context, &sink)
        } else {
            // No table has a time with a zone.
            let columns = columns(choice).into_iter().filter(|column| !column.ty.required().is_zoned()).collect();
            let target = Target { columns, ..Target::default() };
            sink.start(&target).and_then(|()| read(inputs, &options, &target, context, &sink))
        };
        let rows = summary.map(|_| sink.chunks.into_inner().into_values().flatten().collect::<Vec<_>>());
        accepted(rows.clone());
        // How much of the input an error quotes depends on how much had come.
        let unquoted = |error: weir_types::Error| error.message.split('"').next().map(String::from);
        rows.map(|rows| String::from_utf8(rows).expect("JSON is UTF-8")).map_err(unquoted)
    });
    let is_compressed = matches!(text, [0x1f, 0x8b, ..] | [0x28, 0xb5, ..] | [0x50, 0x2a, ..]);
    let may_differ = match options.format {
        // Small batches may never reach a fault that lies after the last row.
        InputFormat::Parquet => whole.is_err() || cut.is_err(),
        // A fault of compression may be named before an earlier one in a record, as may one of syntax while types are open.
        _ => (choice & 1 == 0 || is_compressed) && whole.is_err() && cut.is_err(),
    };
    assert!(whole == cut || may_differ, "{whole:?} is not {cut:?}");
}

#[derive(Default)]
struct Printed {
    columns: Mutex<Vec<Column>>,
    chunks: Mutex<BTreeMap<u64, Vec<u8>>>,
}

impl Sink for Printed {
    fn start(&self, target: &Target) -> Result<()> {
        *self.columns.lock() = target.columns.clone();
        self.chunks.lock().clear();
        Ok(())
    }

    fn write(&self, ordinal: u64, positions: &[usize], batch: RecordBatch) -> Result<()> {
        let columns: Vec<_> = positions.iter().map(|&at| self.columns.lock()[at].clone()).collect();
        batch.columns().iter().zip(&columns).for_each(|(array, column)| check_array(array, &column.ty));
        let lines = encoded(OutputFormat::JsonBase64, &columns, batch, None)?;
        self.chunks.lock().entry(ordinal).or_default().extend(lines);
        Ok(())
    }

    fn reject(&self, _: &Rejected) -> Result<()> {
        Ok(())
    }

    fn checkpoint(&self) -> Result<()> {
        unreachable!("no interval is set")
    }
}
