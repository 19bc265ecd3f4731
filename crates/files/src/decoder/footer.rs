//! A Parquet footer, with the mistakes of known writers put right.

use super::shapes::{self, Note};
use super::thrift;
use parquet::errors::{ParquetError, Result};
use parquet::file::FOOTER_SIZE;
use parquet::file::metadata::{
    FileMetaData, FooterTail, ParquetMetaData, ParquetMetaDataOptions, ParquetMetaDataReader, ParquetStatisticsPolicy,
};
use std::ops::Range;

const MAX_SCHEMA_DEPTH: usize = 64;
const MAX_PATHS_BYTES: u64 = 256 << 20;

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

/// A copy of the footer that the library can decode.
fn vetted(footer: &[u8]) -> Result<Vec<u8>> {
    let (mut nodes, mut node) = (Vec::new(), Node::default());
    let copy = thrift::copy_struct(footer, &shapes::FOOTER, |note, number| match note {
        Note::NameBytes => node.path_bytes = number,
        Note::Children => node.children = number,
        Note::Node => nodes.push(std::mem::take(&mut node)),
    });
    let copy = copy.ok_or_else(damaged)?;
    check_schema(nodes).map(|()| copy)
}

fn damaged() -> ParquetError {
    ParquetError::General("its footer is damaged".into())
}

#[derive(Default)]
struct Node {
    path_bytes: u64,
    children: u64,
}

/// The library recurses through the nodes, reserves room for the children that each claims, and copies the names of
/// its groups for each column.
fn check_schema(depth_first: Vec<Node>) -> Result<()> {
    // The groups that are open, each with the children that are still to come.
    let (mut open, mut paths_bytes) = (Vec::<Node>::new(), 0);
    for mut node in depth_first {
        if let Some(parent) = open.last_mut() {
            parent.children -= 1;
            node.path_bytes += parent.path_bytes + size_of::<String>() as u64;
        }
        paths_bytes += node.path_bytes;
        open.push(node);
        if open.len() > MAX_SCHEMA_DEPTH {
            return Err(ParquetError::General(format!("its schema is more than {MAX_SCHEMA_DEPTH} levels deep")));
        } else if paths_bytes > MAX_PATHS_BYTES {
            return Err(ParquetError::General(format!("its columns' names take over {} MiB", MAX_PATHS_BYTES >> 20)));
        }
        while open.pop_if(|group| group.children == 0).is_some() {}
    }
    if open.is_empty() { Ok(()) } else { Err(damaged()) }
}
