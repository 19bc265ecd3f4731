//! A Parquet footer, with the mistakes of known writers put right.

use super::thrift::{self, Checker, Kind, Verdict};
use parquet::errors::{ParquetError, Result};
use parquet::file::FOOTER_SIZE;
use parquet::file::metadata::{
    FileMetaData, FooterTail, ParquetMetaData, ParquetMetaDataOptions, ParquetMetaDataReader, ParquetStatisticsPolicy,
};
use std::ops::Range;

/// Where the footer lies, by the last bytes of the file.
pub(super) fn range(file_bytes: u64, tail: &[u8]) -> Result<Range<u64>> {
    let not_parquet = || ParquetError::General("it has no footer, so it is cut off or in another format".into());
    let tail = FooterTail::try_new(tail.last_chunk().ok_or_else(not_parquet)?).map_err(|_| not_parquet())?;
    if tail.is_encrypted_footer() {
        return Err(ParquetError::General("it is encrypted".into()));
    }
    let end = file_bytes.checked_sub(FOOTER_SIZE as u64).ok_or_else(not_parquet)?;
    Ok(end.checked_sub(tail.metadata_length() as u64).ok_or_else(not_parquet)?..end)
}

pub(super) fn read(bytes: &[u8], keeps_statistics: bool) -> Result<ParquetMetaData> {
    let policy = if keeps_statistics { ParquetStatisticsPolicy::KeepAll } else { ParquetStatisticsPolicy::SkipAll };
    let options = ParquetMetaDataOptions::new().with_column_stats_policy(policy);
    let stored = ParquetMetaDataReader::decode_metadata_with_options(&vetted(bytes)?, Some(&options))?;

    // Some leave the file's row count at zero, or write zero for the offset of a dictionary that is not there.
    let (mut groups, mut rows) = (stored.row_groups().to_vec(), 0i64);
    for group in &mut groups {
        let sum = rows.checked_add(group.num_rows()).filter(|&sum| sum >= rows);
        rows = sum.ok_or_else(|| ParquetError::General("its row counts are impossible".into()))?;
        for chunk in group.columns_mut().iter_mut().filter(|chunk| chunk.dictionary_page_offset() == Some(0)) {
            *chunk = chunk.clone().into_builder().set_dictionary_page_offset(None).build()?;
        }
    }
    let own = stored.file_metadata();
    let (writer, pairs) = (own.created_by().map(Into::into), own.key_value_metadata().cloned());
    Ok(ParquetMetaData::new(
        FileMetaData::new(own.version(), rows, writer, pairs, own.schema_descr_ptr(), None),
        groups,
    ))
}

/// A copy of the footer that the library can decode. It recurses through the schema, so depth is checked first.
fn vetted(footer: &[u8]) -> Result<Vec<u8>> {
    let mut outline = Outline::default();
    let copy = thrift::copy_struct(footer, &mut outline);
    let copy = copy.ok_or_else(|| ParquetError::General("its footer is damaged".into()))?;
    // For each group that is open, how many of its children are still to come.
    let mut open: Vec<u64> = Vec::new();
    for count in outline.0 {
        open.last_mut().into_iter().for_each(|left| *left -= 1);
        open.push(count);
        if open.len() > MAX_SCHEMA_DEPTH {
            return Err(ParquetError::General(format!("its schema is more than {MAX_SCHEMA_DEPTH} levels deep")));
        }
        while open.pop_if(|left| *left == 0).is_some() {}
    }
    Ok(copy)
}

const MAX_SCHEMA_DEPTH: usize = 64;
/// Field numbers from the footer: row groups, columns, metadata, and a field that Parquet gave to an integer.
const BLOOM_FILTER_LENGTH: [u64; 4] = [4, 1, 3, 15];
const SCHEMA_NODE: u64 = 2;
const NODE_CHILDREN: u64 = 5;

/// How many children each node of the schema has, in depth-first order.
#[derive(Default)]
struct Outline(Vec<u64>);

impl Checker for Outline {
    fn value(&mut self, path: &[u64], kind: Kind) -> Verdict {
        match (path, kind) {
            // Dremio put a list there. It and all after it are optional.
            (_, Kind::List) if path == BLOOM_FILTER_LENGTH => return Verdict::EndsStruct,
            ([SCHEMA_NODE], Kind::Struct) => self.0.push(0),
            // The library steps over these without reading them, so it would lose its place.
            (_, Kind::ListedBoolean) => return Verdict::Damaged,
            _ => {}
        }
        Verdict::Fine
    }

    fn number(&mut self, path: &[u64], value: u64) {
        if let ([SCHEMA_NODE, NODE_CHILDREN], Some(children)) = (path, self.0.last_mut()) {
            *children = value;
        }
    }
}
