//! Every type, in every format, survives export and import unchanged.

use crate::harness::Bench;
use arrow::array::{Array, ArrayRef, BinaryViewArray, RecordBatch};
use arrow::compute::concat_batches;
use parking_lot::Mutex;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use rand::prelude::*;
use std::collections::BTreeMap;
use std::sync::Arc;
use weir_formats::{Context, Input, Progress, ReadOptions, Rejected, Sink, Source, Target};
use weir_types::text::{self, parse_array};
use weir_types::{Column, Result, YqlType, arrow_schema};

#[rustfmt::skip]
const FRAGMENTS: [&str; 20] = [
    "", "NULL", "null", "\\N", "\"", "\"\"", ",", "|", "\t", "\n", "\r\n", "\r", " ", "\\", "\0", "é", "水", "\u{FEFF}", "\u{2028}",
    "a stretch of text that is longer than a slot",
];

fn random_text(ty: &YqlType, random: &mut StdRng) -> String {
    use YqlType::*;
    let printed = |print: &dyn Fn(&mut Vec<u8>)| {
        let mut out = Vec::new();
        print(&mut out);
        std::string::String::from_utf8(out).unwrap()
    };
    let (shift, is_extreme) = (random.random_range(0..64), random.random_ratio(1, 10));
    let mut between = |low: i128, high: i128| match is_extreme {
        true => [low, high][shift % 2],
        false => random.random_range(low..=high) >> shift,
    };
    let (day, last_day, wide_day) = (86_400i128, 49_672i128, 53_375_000i128);
    let days =
        if matches!(ty, Date32 | Datetime64 | Timestamp64 | Interval64) { -wide_day..wide_day } else { 0..last_day };
    let (seconds, micros) = (between(days.start * day, days.end * day) as i64, between(0, 999_999) as i64);
    match ty {
        Int8 | Int16 | Int32 | Int64 | Uint8 | Uint16 | Uint32 | Uint64 => {
            let values = 1i128 << (8 * ty.arrow_type().primitive_width().unwrap());
            let low = if ty.arrow_type().is_signed_integer() { -values / 2 } else { 0 };
            between(low, low + values - 1).to_string()
        }
        Decimal { precision, scale } => {
            let most = 10i128.pow((*precision).into()) - 1;
            let value = between(-most, most);
            printed(&|out| text::push_decimal(out, value, *scale))
        }
        DyNumber => format!("{}e{}", between(1, 1 << 100), between(-90, 90)),
        Bool => (shift % 2 == 0).to_string(),
        Float | Double if is_extreme => ["nan", "inf", "-inf", "-0", "0", "1.234"][shift % 6].into(),
        Float => f32::from_bits(random.next_u32() & !(1 << 23)).to_string(),
        Double if shift < 20 => (f64::from(random.random::<i32>()) / 100.0).to_string(),
        Double => format!("{:e}", f64::from_bits(random.next_u64() & !(1 << 52))),
        String | Utf8 | Yson => (0..shift % 5).map(|_| *FRAGMENTS.choose(random).unwrap()).collect(),
        Json | JsonDocument if is_extreme => ["null", "\"\"", " [1,\n 2.50] "][shift % 3].into(),
        Json | JsonDocument => serde_json::json!({ random_text(&Utf8, random): [seconds, null] }).to_string(),
        Uuid => {
            let bytes = random.random();
            printed(&|out| text::push_uuid(out, &bytes))
        }
        Date | Date32 => printed(&|out| text::push_date(out, (seconds / 86_400) as i32)),
        Datetime | Datetime64 => printed(&|out| text::push_datetime(out, seconds)) + "Z",
        Timestamp | Timestamp64 => printed(&|out| text::push_timestamp(out, seconds * 1_000_000 + micros)) + "Z",
        Interval | Interval64 => {
            printed(&|out| text::push_interval(out, (seconds * 1_000_000 + micros) * [1, -1][shift % 2]))
        }
        other => panic!("a table cannot store {other}"),
    }
}

/// A column of each type that a table can store. Few `distinct` values make Parquet use dictionaries.
fn random_table(random: &mut StdRng, rows: usize, distinct: usize, null_share: f64, has_raw_bytes: bool) -> Bench {
    let decimals = [(5, 2), (18, 0), (22, 9), (35, 35)].map(|(precision, scale)| YqlType::Decimal { precision, scale });
    let types = YqlType::PRIMITIVES.into_iter().filter(|ty| !ty.arrow_type().is_nested()).chain(decimals);
    let (mut columns, mut arrays) = (Vec::new(), Vec::<ArrayRef>::new());
    for (ty, at) in types.zip(0..) {
        let mut values: Vec<_> = (0..distinct).map(|_| random_text(&ty, random).into_bytes()).collect();
        if has_raw_bytes && ty == YqlType::String {
            values.iter_mut().for_each(|value| value.push(random.random()));
        }
        let picks =
            (0..rows).map(|_| values.choose(random).map(Vec::as_slice).filter(|_| !random.random_bool(null_share)));
        arrays.push(match ty {
            YqlType::String | YqlType::Yson => Arc::new(picks.collect::<BinaryViewArray>()),
            _ => parse_array(&ty, picks).unwrap_or_else(|error| panic!("{ty}: {error:?}")),
        });
        columns.push(Column::new(format!("c{at}"), if null_share > 0.0 || at % 2 == 0 { ty.nullable() } else { ty }));
    }
    let batch = RecordBatch::try_new(arrow_schema(&columns), arrays).unwrap();
    Bench { job_bytes: random.random_range(20_000..200_000), ..Bench::of_batch(columns, batch) }
}

#[derive(Default)]
struct Received(Mutex<BTreeMap<u64, RecordBatch>>);

impl Sink for Received {
    fn start(&self, _: &Target) -> Result<()> {
        unreachable!("the columns are given")
    }

    fn checkpoint(&self) -> Result<()> {
        unreachable!("no interval is given")
    }

    fn write(&self, ordinal: u64, _: &[usize], batch: RecordBatch) -> Result<()> {
        self.0.lock().insert(ordinal, batch);
        Ok(())
    }

    fn reject(&self, record: &Rejected) -> Result<()> {
        panic!("{}", record.json_line())
    }
}

fn whole<'a>(bench: &Bench, batches: impl IntoIterator<Item = &'a RecordBatch>) -> RecordBatch {
    concat_batches(&arrow_schema(&bench.shape.columns), batches.into_iter().filter(|batch| batch.num_rows() > 0))
        .unwrap()
}

#[test]
fn every_type_survives_every_format() {
    let ways = [
        ("separator=,&header=true", r#"{"header":true}"#, true),
        ("compression=gzip", r#"{"delimiter":"|","escapes":"none"}"#, true),
        ("format=tsv&header=true&compression=zstd", r#"{"format":"tsv","header":true}"#, true),
        (
            "separator=-&header=true&binarystrings=base64",
            r#"{"delimiter":"-","header":true,"binary_strings":"base64"}"#,
            true,
        ),
        ("header=true&tocharset=utf-16", r#"{"header":true}"#, false),
        ("header=true&tocharset=gb18030", r#"{"header":true,"encoding":"gb18030"}"#, false),
        ("format=json", r#"{"format":"json"}"#, false),
        ("format=json&binarystrings=base64&compression=gzip", r#"{"format":"json","binary_strings":"base64"}"#, true),
        ("format=parquet", r#"{"format":"parquet"}"#, true),
        ("format=parquet&compression=snappy", r#"{"format":"parquet"}"#, true),
    ];
    for (seed, (distinct, null_share)) in [(300, 0.0), (300, 0.2), (9, 0.0), (9, 0.5), (3, 1.0)].into_iter().enumerate()
    {
        for (way, (parameters, options, has_raw_bytes)) in ways.into_iter().enumerate() {
            let random = &mut StdRng::seed_from_u64((seed * 100 + way) as u64);
            let bench = random_table(random, 300, distinct, null_share, has_raw_bytes);
            let input = Input {
                name: "out".into(),
                source: Source::Stream(Box::new(std::io::Cursor::new(bench.bytes(parameters)))),
            };
            let options: ReadOptions = serde_json::from_str(options).unwrap();
            let target = Target { columns: bench.shape.columns.clone(), required: Vec::new(), defaulted: Vec::new() };
            let (received, progress, spool_dir) = (Received::default(), Progress::default(), bench.path(""));
            let context = Context {
                threads: 2,
                chunk_bytes: 1 << 16,
                spool_dir: &spool_dir,
                cancel: &bench.cancel,
                progress: &progress,
            };
            let read = weir_formats::read([Ok(input)].into_iter(), &options, &target, context, &received);
            read.unwrap_or_else(|error| panic!("{parameters}, seed {seed}: {error}"));
            let (sent, got) =
                (whole(&bench, bench.batches.iter().flatten()), whole(&bench, received.0.lock().values()));
            for ((sent, got), column) in sent.columns().iter().zip(got.columns()).zip(&target.columns) {
                assert_eq!(sent, got, "{} through {parameters}, seed {seed}", column.ty);
            }
        }
    }
}

#[test]
fn parquet_statistics_bound_the_values() {
    let mut bench = random_table(&mut StdRng::seed_from_u64(1), 200, 12, 0.2, true);
    bench.job_bytes = 1 << 20;
    let file = ParquetRecordBatchReaderBuilder::try_new(bytes::Bytes::from(bench.bytes("format=parquet"))).unwrap();
    let (metadata, schema) = (file.metadata().clone(), file.schema().clone());
    let (batch, mut bounded) = (file.build().unwrap().next().unwrap().unwrap(), 0);
    for (field, values) in schema.fields().iter().zip(batch.columns()) {
        let statistics =
            StatisticsConverter::try_new(field.name(), &schema, metadata.file_metadata().schema_descr()).unwrap();
        let groups = metadata.row_groups();
        assert_eq!(statistics.row_group_null_counts(groups).unwrap().value(0), values.null_count() as u64);
        let [low, high] = [statistics.row_group_mins(groups), statistics.row_group_maxes(groups)].map(Result::unwrap);
        if low.is_valid(0) {
            let sorted = arrow::compute::sort(values, None).unwrap();
            let ends = [sorted.slice(values.null_count(), 1), sorted.slice(values.len() - 1, 1)];
            assert_eq!([low, high], ends, "{field}");
            bounded += 1;
        }
    }
    assert!(bounded >= 20, "{bounded}");
}
