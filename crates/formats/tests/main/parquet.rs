use crate::harness::{bytes, import};
use arrow::array::*;
use arrow::datatypes::{Int32Type, i256};
use parquet::arrow::arrow_writer::{ArrowWriter, ArrowWriterOptions};
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;
use rand::prelude::*;
use std::sync::Arc;

const PARQUET: &str = "'format':'parquet'";

fn file(array: impl Array + 'static) -> Vec<u8> {
    let batch = RecordBatch::try_from_iter([("v", Arc::new(array) as ArrayRef)]).unwrap();
    let properties = WriterProperties::builder()
        .set_data_page_row_count_limit(100)
        .set_write_batch_size(100)
        .set_compression(Compression::SNAPPY)
        .build();
    let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), Some(properties)).unwrap();
    writer.write(&batch).unwrap();
    writer.into_inner().unwrap()
}

#[track_caller]
fn check(ty: &str, array: impl Array + 'static, expected: &str) {
    import(&format!("v {ty}"), PARQUET).check(&[(file(array), expected)]);
}

#[test]
fn whatever_converts_exactly_loads() {
    check("Int64!", Int32Array::from(vec![Some(-1)]), "-1");
    check("Int32", Int64Array::from(vec![Some(7), None]), "7 | null");
    check("Double", Int64Array::from(vec![1 << 53, 10i64.pow(18)]), "9007199254740992 | 1000000000000000000");
    check("Int64", Float64Array::from(vec![2f64.powi(60)]), "1152921504606846976");
    check("Float", Float64Array::from(vec![0.1, f64::NAN]), "0.1 | \"nan\"");
    check("Float", Float64Array::from(vec![f64::from(0.1f32)]), "0.1");
    check("Decimal", Float64Array::from(vec![12.5]), "\"12.5\"");
    check("Decimal", Decimal128Array::from(vec![12_500]).with_precision_and_scale(9, 3).unwrap(), "\"12.5\"");
    check("Utf8", BinaryArray::from_vec(vec![b"a"]), "\"a\"");
    check("Utf8", DictionaryArray::<Int32Type>::from_iter(["a", "a"]), "\"a\" | \"a\"");
    check("Date", StringArray::from(vec!["2024-01-31"]), "\"2024-01-31\"");
    check("Json", ListArray::from_iter_primitive::<Int32Type, _, _>([Some([Some(1), None])]), "\"[1,null]\"");
    let second = "\"1970-01-01T00:00:01.000000Z\"";
    check("Timestamp", TimestampSecondArray::from(vec![1]), second);
    check("Timestamp", TimestampMillisecondArray::from(vec![1000]).with_timezone("+05:00"), second);
    check("Timestamp", TimestampNanosecondArray::from(vec![1_000_000_999]), second);
    check("Timestamp", Int64Array::from(vec![1_000_000]), second);
    check("Datetime", TimestampMicrosecondArray::from(vec![1_000_000]), "\"1970-01-01T00:00:01Z\"");
    check("Datetime", Date32Array::from(vec![1]), "\"1970-01-02T00:00:00Z\"");
    import("v Datetime", "'format':'parquet','timezone':'-01:00'").check(&[
        (file(TimestampMillisecondArray::from(vec![0])), "\"1970-01-01T01:00:00Z\""),
        (file(TimestampMillisecondArray::from(vec![0]).with_timezone_utc()), "\"1970-01-01T00:00:00Z\""),
    ]);
}

#[test]
fn what_does_not_fit_is_named_by_row() {
    check(
        "Uint16",
        Int32Array::from(vec![1, 70_000]),
        "error: in: row 2: column `v` needs Uint16, got \"70000\", which is out of range",
    );
    check("Uint64", Int64Array::from(vec![-1]), "error: out of range");
    check("Int32!", Int32Array::from(vec![Some(1), None]), "error: in: row 2: column `v` needs Int32 and is NOT NULL");
    check("Double", Int64Array::from(vec![(1 << 53) + 1]), "error: --allow-rounding");
    check("Float", Float64Array::from(vec![0.123_456_789_012]), "error: --allow-rounding");
    check("Datetime", TimestampMillisecondArray::from(vec![1500]), "error: --allow-rounding");
    check("Date", Date32Array::from(vec![-1]), "error: got \"1969-12-31\", which is out of range");
    check("Timestamp64", TimestampSecondArray::from(vec![i64::MAX]), "error: out of range");
    check("Utf8", BinaryArray::from_vec(vec![b"\xFF"]), "error: needs Utf8, got \"\\u00FF\"");
    let whole = file(Int32Array::from(vec![1]));
    import("w Int32", PARQUET).check(&[
        (&whole[..], "error: in: the table has no column `v`"),
        (&whole[..whole.len() - 1], "error: in: cannot be read as Parquet"),
        (b"", "error: in: cannot be read as Parquet"),
    ]);
    import("v Int32", "").check(&[(whole, "error: use `import file parquet`")]);
}

#[test]
fn one_row_group_is_shared_out_in_bounded_batches() {
    let mut import = import("v Uint16", "'format':'parquet','max_errors':1");
    import.chunk_bytes = 1000;
    let result = import.of(file(Int64Array::from_iter_values((0..5000).map(|row| if row == 4321 { -1 } else { row }))));
    assert_eq!(result, (0..5000).filter(|&row| row != 4321).map(|row| row.to_string()).collect::<Vec<_>>().join(" | "));
    let received = import.received.lock();
    assert!(received.batches.iter().all(|(.., batch)| batch.num_rows() <= 250));
    assert_eq!((received.rejected[0].line, &received.rejected[0].record[..]), (4322, &b"{\"v\":-1}"[..]));
}

#[test]
fn created_columns_hold_every_file() {
    let wide = |value| Decimal256Array::from(vec![i256::from_i128(value)]).with_precision_and_scale(50, 2).unwrap();
    for (files, ty) in [
        (vec![file(Int32Array::from(vec![1])), file(UInt32Array::from(vec![u32::MAX]))], "Int64"),
        (vec![file(Int64Array::from(vec![-1])), file(UInt64Array::from(vec![u64::MAX]))], "Decimal(35,0)"),
        (vec![file(NullArray::new(1)), file(Float32Array::from(vec![0.5]))], "Float"),
        (vec![file(Date32Array::from(vec![1])), file(Date32Array::from(vec![-1]))], "Date32"),
        (vec![file(BooleanArray::from(vec![true])), file(StringArray::from(vec!["x"]))], "Utf8"),
        (vec![file(wide(1))], "Decimal(35,2)"),
        (vec![file(wide(i128::MAX))], "Utf8"),
    ] {
        let import = import("", PARQUET);
        let summary = import.read(files.iter().map(bytes)).unwrap();
        assert_eq!((import.types(), summary.rows_stored), (format!("v {ty}"), files.len() as u64));
    }
}

#[test]
fn damage_anywhere_is_an_error_or_rows() {
    let whole = file(StringArray::from(vec![
        Some("alpha, beta, gamma, beta, delta, alpha, epsilon, zeta, gamma, eta, theta, beta, iota"),
        None,
    ]));
    for at in 0..whole.len().min(300) {
        let mut damaged = whole.clone();
        damaged[at] ^= 0x55;
        if let Err(error) = import("v Utf8", PARQUET).read([bytes(damaged)]) {
            assert_eq!(error.kind, weir_types::ErrorKind::BadRequest, "byte {at}: {error}");
        }
    }
}

#[test]
fn snappy_pages_of_every_texture_come_back_whole() {
    let mut random = StdRng::seed_from_u64(4);
    let mut text = |_| {
        let mut text: Vec<u8> = vec![b'a'];
        while text.len() < 1500 {
            let (longest, farthest) =
                (*[5, 40, 300].choose(&mut random).unwrap(), *[3, 40, 1500].choose(&mut random).unwrap());
            let (len, back) = (random.random_range(1..longest), random.random_range(1..=text.len().min(farthest)));
            let is_copy = random.random();
            (0..len).for_each(|_| {
                text.push(if is_copy { text[text.len() - back] } else { random.random_range(b'a'..=b'z') })
            });
        }
        String::from_utf8(text).unwrap()
    };
    let texts: Vec<_> = (0..100).map(&mut text).collect();
    let result = import("v Utf8", PARQUET).of(file(StringArray::from(texts.clone())));
    assert!(result == format!("\"{}\"", texts.join("\" | \"")));
}

#[test]
fn a_schema_may_be_deep_but_not_bottomless() {
    let nested = |depth| {
        let wrap = |inner: ArrayRef, _| -> ArrayRef { Arc::new(StructArray::try_from(vec![("a", inner)]).unwrap()) };
        let batch =
            RecordBatch::try_from_iter([("v", (0..depth).fold(Arc::new(Int32Array::from(vec![1])) as ArrayRef, wrap))])
                .unwrap();
        let options = ArrowWriterOptions::new().with_skip_arrow_metadata(true);
        let mut writer = ArrowWriter::try_new_with_options(Vec::new(), batch.schema(), options).unwrap();
        writer.write(&batch).unwrap();
        writer.into_inner().unwrap()
    };
    let [deep, too_deep] =
        std::thread::Builder::new().stack_size(32 << 20).spawn(move || [62, 63].map(nested)).unwrap().join().unwrap();
    assert!(import("", PARQUET).of(deep).ends_with("}}}\""));
    assert!(import("", PARQUET).of(too_deep).ends_with("more than 64 levels deep"));
}

#[test]
fn a_page_header_cannot_claim_an_endless_list() {
    // Field 20 is a list of two billion Booleans, and so is field 2 to a reader that takes field 1 for a number.
    let list = [0x09, 40, 0xF1, 0xFF, 0xFF, 0xFF, 0xFF, 0x07];
    for header in [list.repeat(20), [&[0x18, 80][..], &list.repeat(10), &[0]].concat()] {
        let mut forged = file(Int64Array::from_iter_values((0..100).map(|n| n * 0x1234_5678_9ABC)));
        forged[4..][..header.len()].copy_from_slice(&header);
        assert!(import("v Int64", PARQUET).of(forged).ends_with("a page's header is damaged"));
    }
}
