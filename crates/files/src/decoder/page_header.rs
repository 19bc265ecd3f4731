//! A source of pages whose headers are checked before the library reads them.

use super::{shapes, thrift};
use bytes::Bytes;
use parquet::errors::Result;
use parquet::file::reader::{ChunkReader, Length};
use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::sync::Arc;

/// Most headers are shorter.
const READ_BYTES: usize = 128;

/// The library reads either a header from a stream and then its page, or both as one range.
pub(super) struct CheckedHeaders<Source> {
    pub source: Arc<Source>,
    pub reads_whole_pages: bool,
}

impl<Source: ChunkReader> Length for CheckedHeaders<Source> {
    fn len(&self) -> u64 {
        self.source.len()
    }
}

impl<Source: ChunkReader> ChunkReader for CheckedHeaders<Source> {
    type T = Header<Source::T>;

    fn get_read(&self, start: u64) -> Result<Self::T> {
        Ok(Header { unread: Some(self.source.get_read(start)?), copy: Cursor::default() })
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes> {
        let bytes = self.source.get_bytes(start, length)?;
        if self.reads_whole_pages {
            checked(&bytes[..])?;
        }
        Ok(bytes)
    }
}

/// It is checked at the first read, because the library also opens streams where no header is.
pub(super) struct Header<Input> {
    unread: Option<Input>,
    copy: Cursor<Vec<u8>>,
}

impl<Input: Read> Read for Header<Input> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if let Some(input) = self.unread.take() {
            self.copy = Cursor::new(checked(BufReader::with_capacity(READ_BYTES, input))?);
        }
        self.copy.read(buffer)
    }
}

fn checked(input: impl BufRead) -> io::Result<Vec<u8>> {
    let copy = thrift::copy_struct(input, &shapes::PAGE_HEADER, |_, _| {});
    copy.ok_or_else(|| io::Error::other("a page's header is damaged"))
}
