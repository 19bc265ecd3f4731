//! A Parquet footer, with the mistakes of known writers put right.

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
    let mut copier = ThriftCopier { rest: footer, out: Vec::new(), path: Vec::new(), children: Vec::new() };
    copier.value(STRUCT).ok_or_else(|| ParquetError::General("its footer is damaged".into()))?;
    // For each group that is open, how many of its children are still to come.
    let mut open: Vec<u64> = Vec::new();
    for count in copier.children {
        open.last_mut().into_iter().for_each(|left| *left -= 1);
        open.push(count);
        if open.len() > MAX_SCHEMA_DEPTH {
            return Err(ParquetError::General(format!("its schema is more than {MAX_SCHEMA_DEPTH} levels deep")));
        }
        while open.pop_if(|left| *left == 0).is_some() {}
    }
    Ok(copier.out)
}

const MAX_SCHEMA_DEPTH: usize = 64;
const LIST: u8 = 9;
const STRUCT: u8 = 12;
/// Field numbers from the footer to a column's metadata: row groups, columns, metadata.
const COLUMN_METADATA: [u64; 3] = [4, 1, 3];
const SCHEMA_NODE: [u64; 1] = [2];
const NODE_CHILDREN: [u64; 2] = [2, 5];
const MAX_DEPTH: usize = 16;

/// Copies a value in Thrift's compact protocol.
struct ThriftCopier<'a> {
    rest: &'a [u8],
    out: Vec<u8>,
    path: Vec<u64>,
    /// How many children each node of the schema has, in depth-first order.
    children: Vec<u64>,
}

impl ThriftCopier<'_> {
    fn bytes(&mut self, count: u64) -> Option<&[u8]> {
        let bytes = self.rest.split_off(..usize::try_from(count).ok()?)?;
        self.out.extend_from_slice(bytes);
        Some(bytes)
    }

    fn varint(&mut self) -> Option<u64> {
        let count = self.rest.iter().take(10).position(|byte| byte & 0x80 == 0)? + 1;
        Some(self.bytes(count as u64)?.iter().rfold(0, |number, byte| number << 7 | u64::from(byte & 0x7F)))
    }

    fn value(&mut self, ty: u8) -> Option<()> {
        match ty {
            1..=3 => self.bytes(1).map(drop),
            4..=6 if self.path == NODE_CHILDREN => {
                *self.children.last_mut()? = self.varint()? >> 1;
                Some(())
            }
            4..=6 => self.varint().map(drop),
            7 => self.bytes(8).map(drop),
            8 => self.varint().and_then(|len| self.bytes(len)).map(drop),
            LIST => {
                let header = self.bytes(1)?[0];
                let count = if header >> 4 == 15 { self.varint()? } else { (header >> 4).into() };
                // A footer has no list of lists, so only fields nest.
                (0..count).try_for_each(|_| self.value(Some(header & 15).filter(|&item| item != LIST)?))
            }
            STRUCT if self.path.len() < MAX_DEPTH => self.fields(),
            _ => None,
        }
    }

    fn fields(&mut self) -> Option<()> {
        let (mut number, mut cut) = (0u64, None);
        self.children.extend((self.path == SCHEMA_NODE).then_some(0));
        while *self.rest.first()? != 0 {
            let (start, header) = (self.out.len(), self.bytes(1)?[0]);
            number = if header >> 4 == 0 { self.varint()? >> 1 } else { number + u64::from(header >> 4) };
            // Dremio put a list in a field that Parquet later gave to an integer. It and all after it are optional.
            if self.path == COLUMN_METADATA && (number, header & 15) == (15, LIST) {
                cut = Some(start);
            }
            self.path.push(number);
            // A boolean field has its value in its header.
            if header & 15 > 2 {
                self.value(header & 15)?;
            }
            self.path.pop();
        }
        self.out.truncate(cut.unwrap_or(usize::MAX));
        self.bytes(1).map(drop)
    }
}
