//! Reads bytes into a table that a string describes, and shows the rows as `--format csv` would.

use arrow::array::RecordBatch;
use parking_lot::Mutex;
use std::io::{Cursor, Read};
use std::sync::atomic::AtomicBool;
use weir_formats::*;
use weir_types::{Column, Result, YqlType};

/// `id Int32!, v Utf8`: a `!` makes a column NOT NULL and required.
pub fn table(description: &str) -> Target {
    let column = |text: &str| {
        let (name, ty) = text.split_once(' ').unwrap();
        let name_of_type = ty.trim_end_matches('!');
        let mut known = YqlType::PRIMITIVES.into_iter().chain([YqlType::Decimal { precision: 22, scale: 2 }]);
        let found = known.find(|known| known.to_string().trim_end_matches("(22,2)") == name_of_type).expect(ty);
        Column::new(name, if ty.ends_with('!') { found } else { found.nullable() })
    };
    let columns: Vec<_> = description.split(", ").map(column).collect();
    Target {
        required: (0..columns.len()).filter(|&index| !columns[index].ty.is_nullable()).collect(),
        columns,
        defaulted: vec![],
    }
}

pub fn stream(reader: impl Read + Send + 'static) -> Input {
    Input { name: "in".into(), source: Source::Stream(Box::new(reader)) }
}

pub fn bytes(bytes: impl AsRef<[u8]>) -> Input {
    stream(Cursor::new(bytes.as_ref().to_vec()))
}

pub fn print(format: OutputFormat, columns: &[Column], batches: &[RecordBatch]) -> Result<Vec<u8>> {
    let (encoder, mut writer) = (Encoder::new(format, columns)?, Writer::new(Vec::new(), format, None));
    writer.begin(&encoder)?;
    batches.chunks(1).try_for_each(|batch| writer.write(encoder.encode(batch)?))?;
    writer.end()?;
    Ok(writer.into_inner())
}

#[derive(Default)]
pub struct Received {
    pub target: Target,
    pub starts: usize,
    pub batches: Vec<(u64, Vec<usize>, RecordBatch)>,
    pub rejected: Vec<Rejected>,
    /// How many rows had come at each checkpoint.
    pub checkpoints: Vec<usize>,
}

pub struct Import {
    pub options: ReadOptions,
    /// With none, the columns are inferred.
    pub table: Option<Target>,
    pub key: Vec<String>,
    pub threads: usize,
    pub chunk_bytes: usize,
    pub cancel: AtomicBool,
    pub received: Mutex<Received>,
}

impl Sink for Import {
    fn start(&self, target: &Target) -> Result<()> {
        let mut received = self.received.lock();
        *received = Received { target: target.clone(), starts: received.starts + 1, ..Received::default() };
        Ok(())
    }

    fn write(&self, ordinal: u64, columns: &[usize], batch: RecordBatch) -> Result<()> {
        batch.columns().iter().for_each(|array| array.to_data().validate_full().unwrap());
        self.received.lock().batches.push((ordinal, columns.to_vec(), batch));
        Ok(())
    }

    fn reject(&self, record: &Rejected) -> Result<()> {
        self.received.lock().rejected.push(record.clone());
        Ok(())
    }

    fn checkpoint(&self) -> Result<()> {
        let mut received = self.received.lock();
        let rows = received.batches.iter().map(|(.., batch)| batch.num_rows()).sum();
        received.checkpoints.push(rows);
        Ok(())
    }
}

/// `options` is the inside of a JSON object with single quotes. An empty `description` infers the columns.
pub fn import(description: &str, options: &str) -> Import {
    Import {
        options: serde_json::from_str(&format!("{{{}}}", options.replace('\'', "\""))).unwrap(),
        table: (!description.is_empty()).then(|| table(description)),
        key: Vec::new(),
        threads: 2,
        chunk_bytes: 1 << 16,
        cancel: AtomicBool::new(false),
        received: Mutex::default(),
    }
}

impl Import {
    pub fn with_context<T>(&self, action: impl FnOnce(Context) -> T) -> T {
        let (spool_dir, progress) = (&std::env::temp_dir(), &Progress::default());
        action(Context {
            threads: self.threads,
            chunk_bytes: self.chunk_bytes,
            spool_dir,
            cancel: &self.cancel,
            progress,
        })
    }

    pub fn read(&self, inputs: impl IntoIterator<Item = Input, IntoIter: Send>) -> Result<Summary> {
        *self.received.lock() = Received { target: self.table.clone().unwrap_or_default(), ..Received::default() };
        let inputs = inputs.into_iter().map(Ok);
        let summary = self.with_context(|context| match &self.table {
            Some(table) => read(inputs, &self.options, table, context, self),
            None => read_inferring(inputs, &self.options, &self.key, context, self),
        });
        self.received.lock().batches.sort_by_key(|(ordinal, ..)| *ordinal);
        summary
    }

    pub fn printed(&self, format: OutputFormat) -> String {
        let received = self.received.lock();
        let batches = received.batches.iter().flat_map(|(_, columns, batch)| {
            let columns: Vec<_> = columns.iter().map(|&index| received.target.columns[index].clone()).collect();
            print(format, &columns, std::slice::from_ref(batch)).unwrap()
        });
        String::from_utf8(batches.collect()).unwrap()
    }

    /// The rows joined by ` | `, or the error.
    pub fn of_all(&self, inputs: impl IntoIterator<Item = Input, IntoIter: Send>) -> String {
        match self.read(inputs) {
            Ok(_) => self.printed(OutputFormat::Csv).trim_end().replace('\n', " | "),
            Err(error) => format!("error: {error}"),
        }
    }

    pub fn of(&self, input: impl AsRef<[u8]>) -> String {
        self.of_all([bytes(input)])
    }

    pub fn types(&self) -> String {
        let columns = &self.received.lock().target.columns;
        columns.iter().map(|column| format!("{} {}", column.name, column.ty.required())).collect::<Vec<_>>().join(", ")
    }

    /// Checks each input at two chunk sizes. An expected error is `error: ` and a part of the message.
    #[track_caller]
    pub fn check<T: AsRef<[u8]>>(mut self, cases: &[(T, &str)]) {
        for chunk_bytes in [self.chunk_bytes, 5] {
            self.chunk_bytes = chunk_bytes;
            for (input, expected) in cases {
                let actual = self.of(input);
                let part = expected.strip_prefix("error: ").filter(|_| actual.starts_with("error: "));
                if part.is_none_or(|part| !actual.contains(part)) {
                    assert_eq!(actual, *expected, "{} in chunks of {chunk_bytes}", input.as_ref().escape_ascii());
                }
            }
        }
    }
}
