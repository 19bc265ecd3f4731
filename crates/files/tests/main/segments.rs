use arrow::array::*;
use arrow::buffer::NullBuffer;
use arrow::compute::{concat, nullif};
use arrow::datatypes::DataType;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use std::path::Path;
use std::sync::Arc;
use weir_files::{
    BLOCK_ROWS, Cache, Disk, Form, Rank, SegmentDirectory, SegmentLayout, SegmentReader, SimDisk, as_coded, plain,
    segment_path, write_segment,
};
use weir_types::{ErrorKind, YqlType};

struct Written {
    disk: SimDisk,
    source: SegmentDirectory,
    cache: Cache,
    layout: SegmentLayout,
}

impl Written {
    fn new(arrays: &[ArrayRef]) -> Self {
        let disk = SimDisk::new();
        let file = disk.create(&segment_path(Path::new("/"), 1)).unwrap();
        let layout = write_segment(
            &*file,
            arrays[0].len(),
            (0..).zip(arrays.iter().cloned().map(weir_files::ColumnData::Values)).map(Ok),
            || Ok(None),
        )
        .unwrap();
        assert_eq!(layout.file_bytes(), disk.used_bytes() as u64);
        let source = SegmentDirectory { disk: Arc::new(disk.clone()), path: "/".into() };
        Self { disk, source, cache: Cache::new(64 << 20), layout }
    }

    fn reader(&self) -> SegmentReader<'_> {
        SegmentReader { source: &self.source, cache: &self.cache, id: 1, layout: &self.layout }
    }
}

/// Random bits in the patterns that lead to each encoding.
fn patterns(rng: &mut StdRng, rows: usize) -> Vec<Vec<u64>> {
    let few: Vec<u64> = (0..20).map(|_| rng.random()).collect();
    let width = rng.random_range(1..64);
    vec![
        (0..rows).map(|_| rng.random()).collect(),
        (0..rows).map(|_| rng.random::<u64>() >> width).collect(),
        (0..rows).map(|_| few[rng.random_range(0..few.len())]).collect(),
        (0..rows as u64).map(|row| (row * 3).wrapping_sub(40)).collect(),
        (0..rows)
            .map(|_| [0, u64::MAX, 1 << 63, (1 << 63) - 1, 1 << 31, (1 << 31) - 1][rng.random_range(0..6)])
            .collect(),
    ]
}

fn every_type(bits: &[u64]) -> Vec<ArrayRef> {
    let each = || bits.iter().copied();
    let signed = || Int64Array::from_iter_values(each().map(|bits| bits as i64));
    let retyped = |array: &dyn Array, ty: YqlType| {
        make_array(array.to_data().into_builder().data_type(ty.arrow_type()).build().unwrap())
    };
    let decimals = |shift: u32| Decimal128Array::from_iter_values(each().map(|bits| i128::from(bits as i32) << shift));
    let narrow = Int32Array::from_iter_values(each().map(|bits| bits as i32));
    vec![
        Arc::new(BooleanArray::from_iter(each().map(|bits| Some(bits % 2 == 0)))),
        Arc::new(Int8Array::from_iter_values(each().map(|bits| bits as i8))),
        Arc::new(Int16Array::from_iter_values(each().map(|bits| bits as i16))),
        Arc::new(UInt8Array::from_iter_values(each().map(|bits| bits as u8))),
        Arc::new(UInt16Array::from_iter_values(each().map(|bits| bits as u16))),
        Arc::new(UInt32Array::from_iter_values(each().map(|bits| bits as u32))),
        Arc::new(UInt64Array::from_iter_values(each())),
        Arc::new(Float32Array::from_iter_values(each().map(|bits| f32::from_bits(bits as u32)))),
        Arc::new(Float64Array::from_iter_values(each().map(f64::from_bits))),
        Arc::new(Float32Array::from_iter_values(each().map(|bits| f32::from(bits as i16) / 10.0))),
        Arc::new(Float64Array::from_iter_values(each().map(|bits| f64::from(bits as i32) / 1000.0))),
        Arc::new(Float64Array::from_iter_values(each().map(|bits| bits as i64 as f64))),
        retyped(&decimals(0), YqlType::Decimal { precision: 22, scale: 9 }),
        retyped(&decimals(0), YqlType::Decimal { precision: 35, scale: 30 }),
        retyped(&decimals(70), YqlType::Decimal { precision: 35, scale: 0 }),
        retyped(&narrow, YqlType::Date32),
        retyped(&signed(), YqlType::Datetime64),
        retyped(&signed(), YqlType::Timestamp64),
        retyped(&signed(), YqlType::Interval64),
        Arc::new(narrow),
        Arc::new(signed()),
        Arc::new(FixedSizeBinaryArray::try_from_iter(each().map(|bits| bits.to_le_bytes().repeat(2))).unwrap()),
        Arc::new(StringViewArray::from_iter_values(each().map(|bits| format!("{bits:x}ж").repeat(bits as usize % 5)))),
        Arc::new(BinaryViewArray::from_iter_values(
            each().map(|bits| bits.to_le_bytes()[bits as usize % 9..].to_vec()),
        )),
    ]
}

fn check_round_trip(arrays: &[ArrayRef], rng: &mut StdRng) {
    let (written, rows) = (Written::new(arrays), arrays[0].len());
    let (reader, index) = (written.reader(), written.reader().index().unwrap());
    let blocks: Vec<_> = (0..rows.div_ceil(BLOCK_ROWS)).collect();
    for (number, array) in (0..).zip(arrays) {
        let (column, row) = ((number, array.data_type().clone()), rng.random_range(0..rows));
        let (start, page) = reader.page(&column, row).unwrap();
        assert!(page == array.slice(start, page.len()) && (start..start + page.len()).contains(&row), "{column:?}");

        let columns = [column];
        let some = row..rows.min(row + 100);
        assert!(reader.rows(&columns, some.clone()).unwrap() == [array.slice(row, some.len())], "{columns:?}");
        for form in [Form::Coded, Form::Plain] {
            let decoded = reader.blocks(&columns, &blocks, form, true).unwrap();
            let decoded: Vec<_> = decoded.iter().map(|block| plain(&block[0]).unwrap()).collect();
            let whole = concat(&decoded.iter().map(|block| &**block).collect::<Vec<_>>()).unwrap();
            assert!(&whole == array, "{columns:?} {form:?}");
        }

        for row in (0..rows).step_by(1 + rows / 200) {
            let statistics = index.statistics(number, row / BLOCK_ROWS);
            if array.is_null(row) {
                assert!(statistics.has_nulls);
            } else if let (Some(rank), (low, high)) = (Rank::of(array, row), statistics.bounds.unwrap()) {
                assert!(low <= rank && rank <= high, "{columns:?}");
            }
        }
    }
    let file = bytes::Bytes::from(written.disk.read(&segment_path(Path::new("/"), 1)).unwrap());
    let plain_reader = ParquetRecordBatchReaderBuilder::try_new(file).unwrap().build().unwrap();
    assert_eq!(plain_reader.map(|batch| batch.unwrap().num_rows()).sum::<usize>(), rows);
}

#[test]
fn repeated_strings_come_back_as_codes_into_one_dictionary() {
    // The second block is all NULL.
    let word = |row: usize| (row / BLOCK_ROWS != 1 && !row.is_multiple_of(7)).then(|| "word ".repeat(row % 5));
    let words: ArrayRef = Arc::new(StringViewArray::from_iter((0..4 * BLOCK_ROWS).map(word)));
    let written = Written::new(std::slice::from_ref(&words));
    let read =
        |blocks: &[usize]| written.reader().blocks(&[(0, words.data_type().clone())], blocks, Form::Coded, false);
    for blocks in [&[0, 1, 2, 3][..], &[1], &[1, 3]] {
        for (arrays, block) in read(blocks).unwrap().iter().zip(blocks) {
            assert!(as_coded(&arrays[0]).is_some());
            assert!(plain(&arrays[0]).unwrap() == words.slice(block * BLOCK_ROWS, BLOCK_ROWS));
        }
    }
    let blocks = read(&[0, 3]).unwrap();
    let [first, last] = [0, 1].map(|at| as_coded(&blocks[at][0]).unwrap().values());
    assert!(Arc::ptr_eq(first, last) && first.len() == 6);
}

#[test]
fn every_type_comes_back_bit_for_bit() {
    let rng = &mut StdRng::seed_from_u64(1);
    for rows in [1, 2, 65, 258, 1000, BLOCK_ROWS + 300] {
        for (bits, null_share) in
            patterns(rng, rows + 3).iter().zip([0.0, 0.5, 0.02, 0.0, 0.99].iter().cycle().skip(rows))
        {
            let is_null: BooleanArray = bits.iter().map(|_| Some(rng.random_bool(*null_share))).collect();
            let mut arrays: Vec<_> =
                every_type(bits).iter().map(|array| nullif(array, &is_null).unwrap().slice(3, rows)).collect();
            arrays.push(Arc::new(Int32Array::from(vec![7; rows])));
            check_round_trip(&arrays, rng);
        }
    }
}

#[test]
fn deltas_of_every_width_come_back() {
    let rng = &mut StdRng::seed_from_u64(2);
    let column =
        |shift| Arc::new(UInt64Array::from_iter_values((0..600).map(|_| rng.random::<u64>() >> shift))) as ArrayRef;
    let arrays: Vec<_> = (0..64).map(column).collect();
    check_round_trip(&arrays, rng);
}

#[test]
fn awkward_floats_and_uneven_pages_come_back() {
    let rows = 2 * BLOCK_ROWS + 1;
    let with_last = |last: f64| {
        Arc::new(Float64Array::from_iter_values((1..rows).map(|row| row as f64 / 4.0).chain([last]))) as ArrayRef
    };
    let mut arrays: Vec<_> = [-0.0, f64::NAN, f64::INFINITY, 0.1 + 0.2, 1e300, 5e-324, 0.001].map(with_last).into();
    let second_block = NullBuffer::from_iter((0..rows).map(|row| row / BLOCK_ROWS == 1));
    arrays.push(Arc::new(Int64Array::new((0..rows as i64).collect(), Some(second_block.clone()))));
    for text in [|row| format!("{row}"), |row| format!("{}", row % 3)] as [fn(usize) -> String; 2] {
        arrays.push(Arc::new(StringViewArray::from_iter(
            (0..rows).map(|row| second_block.is_valid(row).then(|| text(row))),
        )));
    }
    let lengths = (0..rows).map(|row| if row == 5000 { 3 << 20 } else { row % 40 });
    arrays.push(Arc::new(BinaryViewArray::from_iter_values(lengths.map(|len| vec![len as u8; len]))));
    check_round_trip(&arrays, &mut StdRng::seed_from_u64(3));
}

#[test]
fn columns_are_stored_compactly() {
    let (rng, rows) = (&mut StdRng::seed_from_u64(4), 20_000);
    let mut bytes_per_row = |make: &dyn Fn(&mut dyn Iterator<Item = u64>) -> ArrayRef| {
        Written::new(&[make(&mut (0..rows).map(|_| rng.random()))]).layout.file_bytes() as f64 / rows as f64
    };
    assert!(bytes_per_row(&|_| Arc::new(UInt64Array::from_iter_values(0..rows))) < 0.1);
    assert!(bytes_per_row(&|_| new_null_array(&DataType::Utf8View, rows as usize)) < 0.01);
    assert!(
        bytes_per_row(&|bits| Arc::new(Float64Array::from_iter_values(
            bits.map(|bits| (bits % 30_000) as f64 / 100.0)
        ))) < 2.2
    );
    assert!(
        bytes_per_row(&|bits| Arc::new(StringViewArray::from_iter_values(
            bits.map(|bits| format!("a long city name {}", bits % 200))
        ))) < 1.2
    );
    assert!(
        bytes_per_row(&|bits| Arc::new(StringViewArray::from_iter_values(bits.map(|bits| format!("{bits:016x}")))))
            < 9.0
    );
}

#[test]
fn a_flipped_byte_is_named_or_harmless() {
    let arrays = &every_type(&(0..70).collect::<Vec<_>>())[20..];
    let columns: Vec<_> = (0..).zip(arrays).map(|(number, array)| (number, array.data_type().clone())).collect();
    let (mut written, path) = (Written::new(arrays), segment_path(Path::new("/"), 1));
    for offset in 0..written.layout.file_bytes() as usize {
        written.cache = Cache::new(1 << 20);
        written.disk.tamper(&path, |bytes| bytes[offset] ^= 0x10).unwrap();
        match written.reader().rows(&columns, 0..70) {
            Ok(read) => assert!(offset < 4 && read == arrays),
            Err(error) => {
                assert!(error.kind == ErrorKind::Damaged && error.message.contains("00000001.parquet"), "{error}")
            }
        }
        written.disk.tamper(&path, |bytes| bytes[offset] ^= 0x10).unwrap();
    }
    written.disk.tamper(&path, |bytes| bytes.truncate(50)).unwrap();
    assert!(written.reader().rows(&columns, 0..70).unwrap_err().message.ends_with("is damaged: it is cut short"));
}
