//! Metadata that would keep the Parquet library in a loop, or have it ask for gigabytes.

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use bytes::Bytes;
use parquet::arrow::ArrowWriter;
use std::sync::Arc;
use weir_files::{Form, ParquetDecoder};

/// A count of two billion.
const VAST: [u8; 5] = [0xFF, 0xFF, 0xFF, 0xFF, 0x07];

/// Field 20, as a list of so many Booleans.
fn endless_list() -> Vec<u8> {
    [&[0x09, 40, 0xF1][..], &VAST].concat()
}

fn file() -> Bytes {
    let batch =
        RecordBatch::try_from_iter([("v", Arc::new(Int64Array::from_iter_values(0..100)) as ArrayRef)]).unwrap();
    let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), None).unwrap();
    writer.write(&batch).unwrap();
    writer.into_inner().unwrap().into()
}

fn decoder(file: &[u8]) -> ParquetDecoder {
    let footer = ParquetDecoder::footer_range(file.len() as u64, file).unwrap();
    ParquetDecoder::of_any_writer(&file[footer.start as usize..footer.end as usize], true).unwrap()
}

fn refusal(footer: &[&[u8]]) -> String {
    ParquetDecoder::of_any_writer(&footer.concat(), true).err().expect("it is refused").message
}

#[test]
fn a_footer_cannot_claim_what_it_lacks() {
    let list = &endless_list();
    let footers: [&[&[u8]]; 5] = [
        &[list, &[0]],
        // The version is bytes, whose length the library would take for the number.
        &[&[0x18, 8], list, &[0]],
        // The same, in a field that counts on from number -2.
        &[&[0x01, 3, 0x38, 8], list, &[0]],
        // The same in the type of a column.
        &[&[0x29, 0x1C, 0x18, 8], list, &[0, 0]],
        // A schema whose root has a billion children.
        &[&[0x29, 0x1C, 0x48, 1, b'a', 0x15, 0xFE], &VAST[1..], &[0, 0]],
    ];
    for footer in footers {
        assert_eq!(refusal(footer), "cannot be read as Parquet: its footer is damaged", "{footer:?}");
    }
}

#[test]
fn a_long_name_is_not_copied_for_every_column_under_it() {
    // A root of one group, which has a name of 2 MiB, and 200 columns.
    let root = [0x29, 0xFC, 0xCA, 0x01, 0x48, 0, 0x15, 2, 0];
    let group = [&[0x48, 0x80, 0x80, 0x80, 0x01][..], &[b'a'; 2 << 20], &[0x15, 0x90, 0x03, 0]].concat();
    let columns = [0x15, 2, 0x25, 0, 0x18, 1, b'v', 0].repeat(200);
    assert!(refusal(&[&root, &group, &columns, &[0]]).ends_with("names take over 256 MiB"));
}

#[test]
fn a_page_index_cannot_claim_what_it_lacks() {
    let file = file();
    let decoder = decoder(&file);
    let (range, chunk) = (decoder.page_index_range().unwrap(), decoder.metadata().row_group(0).column(0));
    let with_index = |file: &[u8]| {
        decoder.with_page_index(range.clone(), file[range.start as usize..range.end as usize].to_vec().into())
    };
    assert!(with_index(&file).unwrap().metadata().offset_index().is_some());
    let vast_offsets = [&[0x19, 0xFC][..], &VAST].concat();
    let hidden_list = [&[0x48, 8][..], &endless_list(), &[0]].concat();
    for (start, forgery) in [
        (chunk.column_index_offset(), endless_list()),
        (chunk.column_index_offset(), hidden_list),
        (chunk.offset_index_offset(), endless_list()),
        (chunk.offset_index_offset(), vast_offsets),
    ] {
        let mut forged = file.to_vec();
        forged[start.unwrap() as usize..][..forgery.len()].copy_from_slice(&forgery);
        assert!(with_index(&forged).err().unwrap().message.ends_with("its page index is damaged"), "{forgery:?}");
    }
}

#[test]
fn a_dictionary_cannot_claim_entries_that_it_lacks() {
    // A dictionary page of 8 bytes, and a billion entries.
    let header = [&[0x15, 4, 0x15, 16, 0x15, 16, 0x4C, 0x15, 0xFE][..], &VAST[1..], &[0x15, 0, 0, 0]].concat();
    let mut forged = file().to_vec();
    forged[4..][..header.len()].copy_from_slice(&header);
    let mut batches = decoder(&forged)
        .batches(Bytes::from(forged), 0, &[0], std::slice::from_ref(&(0..100)), 100, Form::Plain)
        .unwrap();
    assert!(batches.next().unwrap().unwrap_err().message.ends_with("lacks the entries that it declares"));
}
