//! Reads a segment file through the cache. No byte is decoded before its checksum has matched.

use super::encoded::EncodedColumn;
use super::{BLOCK_ROWS, Checked, SegmentIndex, SegmentLayout, SegmentName, SegmentSource, VERSION, Verify, numbers};
use crate::cache::{Cache, CacheKey, Part};
use crate::coded::{Coder, as_coded};
use crate::decoder::ParquetDecoder;
use arrow::array::{Array, ArrayRef, AsArray, GenericByteViewArray, RecordBatch, new_null_array};
use arrow::datatypes::{ByteViewType, DataType};
use bytes::Bytes;
use itertools::Itertools;
use std::ops::Range;
use std::slice;
use std::sync::Arc;
use weir_types::{Error, ErrorKind, Result, bail, error};

/// A column's number, and the type it was written with. One that the file lacks reads as NULL.
pub type WantedColumn = (u32, DataType);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Form {
    Plain,
    /// Strings that are stored with a dictionary stay [coded](crate::Coded).
    Coded,
}

/// It holds no open file and costs nothing to make.
pub struct SegmentReader<'a> {
    pub source: &'a dyn SegmentSource,
    pub cache: &'a Cache,
    pub id: u64,
    pub layout: &'a SegmentLayout,
}

impl SegmentReader<'_> {
    pub fn index(&self) -> Result<Arc<SegmentIndex>> {
        let load = || {
            let bytes = self.read_checked(self.layout.index_offset, self.layout.index)?;
            let Some((&VERSION, encoded)) = bytes.split_first() else {
                bail!(Unsupported, "its format is not version {VERSION}, which this Weir reads; upgrade Weir");
            };
            let damaged = |error| error!(Damaged, "{error}");
            let (mut index, rest) = postcard::take_from_bytes::<SegmentIndex>(encoded).map_err(damaged)?;
            index.attachment = (!rest.is_empty()).then(|| postcard::from_bytes(rest)).transpose().map_err(damaged)?;
            let blocks = index.columns.iter().map(|column| size_of_val(column) + size_of_val(&column.blocks[..]));
            let memory_bytes = blocks.sum::<usize>() + size_of_val(&index.pages[..]);
            Ok((index, memory_bytes))
        };
        self.cache.get_or_load(self.key(Part::Index), load).map_err(|error| self.blame(error))
    }

    /// Whether [`Self::index`] would have to wait for the network.
    pub fn is_index_far(&self) -> bool {
        self.source.is_far(self.name()) && self.cache.get::<SegmentIndex>(self.key(Part::Index)).is_none()
    }

    /// The columns of each of the ascending `blocks`. With `keep`, what had to be decoded is cached.
    pub fn blocks(
        &self,
        columns: &[WantedColumn],
        blocks: &[usize],
        form: Form,
        keep: bool,
    ) -> Result<Vec<Vec<ArrayRef>>> {
        let coded = if form == Form::Coded { self.coded_among(columns)? } else { Vec::new() };
        let form = if coded.is_empty() { Form::Plain } else { form };
        let key = |column: u32, block: usize| match block as u32 {
            block if coded.contains(&column) => self.key(Part::CodedBlock { column, block }),
            block => self.key(Part::Block { column, block }),
        };
        let cached = |column: &WantedColumn| -> Option<Vec<ArrayRef>> {
            blocks.iter().map(|&block| self.cached_array(key(column.0, block))).collect()
        };
        let mut found = columns.iter().map(cached).collect_vec();
        let missing = found.iter().positions(Option::is_none).collect_vec();
        if !missing.is_empty() {
            let wanted = missing.iter().map(|&at| columns[at].clone()).collect_vec();
            let rows = blocks.iter().map(|&block| self.span(block, BLOCK_ROWS)).collect_vec();
            for (at, arrays) in missing.into_iter().zip(self.decode(&wanted, &rows, form)?) {
                // The number of a column whose ALTER was rolled back may be given to one of another type.
                if keep && self.index()?.position(columns[at].0).is_some() {
                    let bytes = memory_bytes(&arrays) / arrays.len().max(1);
                    for (array, &block) in arrays.iter().zip(blocks) {
                        self.cache.insert(key(columns[at].0, block), Arc::new(array.clone()), bytes);
                    }
                }
                found[at] = Some(arrays);
            }
        }
        Ok((0..blocks.len())
            .map(|block| found.iter().flatten().map(|arrays| arrays[block].clone()).collect())
            .collect())
    }

    /// The columns of some consecutive rows. Nothing new is cached.
    pub fn rows(&self, columns: &[WantedColumn], rows: Range<usize>) -> Result<Vec<ArrayRef>> {
        let (block, start) = ((rows.start / BLOCK_ROWS) as u32, rows.start % BLOCK_ROWS);
        let cached = |&(column, _): &WantedColumn| {
            let array = self.cached_array(self.key(Part::Block { column, block }))?;
            (start + rows.len() <= array.len()).then(|| array.slice(start, rows.len()))
        };
        match columns.iter().map(cached).collect() {
            Some(arrays) => Ok(arrays),
            None => Ok(self.decode(columns, &[rows], Form::Plain)?.into_iter().flatten().collect()),
        }
    }

    /// Values of one column that include `row`'s, and the row of the first: its block if that
    /// is cached, or else its page, which then is.
    pub fn page(&self, column: &WantedColumn, row: usize) -> Result<(usize, ArrayRef)> {
        let block = row / BLOCK_ROWS;
        let of_block = self.key(Part::Block { column: column.0, block: block as u32 });
        if let Some(array) = self.cached_array(of_block) {
            return Ok((block * BLOCK_ROWS, array));
        }
        let index = self.index()?;
        let Some(position) = index.position(column.0) else { return Ok((row, new_null_array(&column.1, 1))) };
        let page_rows = index.columns[position].page_rows as usize;
        let of_page = self.key(Part::Page { column: column.0, page: (row / page_rows) as u32 });
        let rows = self.span(row / page_rows, page_rows);
        let array = self.cache.get_or_load(if page_rows == BLOCK_ROWS { of_block } else { of_page }, || {
            let mut arrays = self.rows(slice::from_ref(column), rows.clone())?;
            let bytes = memory_bytes(&arrays);
            Ok((arrays.swap_remove(0), bytes))
        })?;
        Ok((rows.start, ArrayRef::clone(&array)))
    }

    /// A column's checked pages, unless the file lacks it or has it as decimals.
    pub fn encoded(&self, (number, layout): &WantedColumn) -> Result<Option<EncodedColumn>> {
        let index = self.index()?;
        let Some(position) = index.position(*number) else { return Ok(None) };
        let read = || {
            let decoder = self.decoder(Form::Plain)?;
            if matches!(
                decoder.schema().field(position).data_type(),
                DataType::Decimal64(..) | DataType::Decimal128(..)
            ) {
                return Ok(None);
            }
            let chunk = decoder.metadata().row_group(0).column(position);
            let (start, bytes) = chunk.byte_range();
            let pages = self.read_pages(&index, slice::from_ref(&(start..start + bytes)))?.swap_remove(0);
            let (layout, index) = (layout.clone(), index.columns[position].clone());
            Ok(Some(EncodedColumn { layout, index, codec: chunk.compression(), pages }))
        };
        read().map_err(|error| self.blame(error))
    }

    /// Checks every byte that a read could use, and decodes no page.
    pub fn verify(&self) -> Result<()> {
        const PAGES_PER_READ: usize = 64;
        let index = self.index()?;
        let pages = index.pages.iter().map(|(offset, page)| *offset..offset + u64::from(page.len)).collect_vec();
        let verified = pages.chunks(PAGES_PER_READ).try_for_each(|pages| self.read_pages(&index, pages).map(drop));
        verified.and_then(|()| self.decoder(Form::Plain)).map_err(|error| self.blame(error))?;
        index.attachment.iter().try_for_each(|place| self.attachment_body(slice::from_ref(&place.whole())).map(drop))
    }

    pub(super) fn key(&self, part: Part) -> CacheKey {
        CacheKey { file: self.name().cached_as(), part }
    }

    fn name(&self) -> SegmentName {
        self.layout.name(self.id)
    }

    fn cached_array(&self, key: CacheKey) -> Option<ArrayRef> {
        self.cache.get::<ArrayRef>(key).as_deref().cloned()
    }

    fn span(&self, index: usize, rows: usize) -> Range<usize> {
        index * rows..((index + 1) * rows).min(self.layout.rows as usize)
    }

    /// The numbers of those that [`Form::Coded`] applies to.
    fn coded_among(&self, columns: &[WantedColumn]) -> Result<Vec<u32>> {
        let is_string = |(_, layout): &&WantedColumn| matches!(layout, DataType::Utf8View | DataType::BinaryView);
        let mut numbers = columns.iter().filter(is_string).map(|(number, _)| *number).collect_vec();
        if !numbers.is_empty() {
            let (index, decoder) = (self.index()?, self.decoder(Form::Coded).map_err(|error| self.blame(error))?);
            let is_coded = |at| matches!(decoder.schema().field(at).data_type(), DataType::Dictionary(..));
            numbers.retain(|&number| index.position(number).is_some_and(is_coded));
        }
        Ok(numbers)
    }

    /// For each column, an array for each span. Only the last span may be shorter than the others.
    fn decode(&self, columns: &[WantedColumn], spans: &[Range<usize>], form: Form) -> Result<Vec<Vec<ArrayRef>>> {
        let index = self.index()?;
        let decode = || {
            let stored =
                columns.iter().filter_map(|(number, _)| index.position(*number)).sorted().dedup().collect_vec();
            let batches = match spans.first().filter(|_| !stored.is_empty()) {
                Some(first) => {
                    let read = |ranges: &[Range<u64>]| self.read_pages(&index, ranges);
                    self.decoder(form)?.decode(0, stored.iter().copied(), spans.iter().cloned(), first.len(), read)?
                }
                None => Vec::new(),
            };
            let column = |(number, data_type): &WantedColumn| match index.position(*number) {
                Some(position) => {
                    let at = stored.partition_point(|&other| other < position);
                    let mut coder = Coder::default();
                    let restore = |batch: &RecordBatch| match as_coded(batch.column(at)) {
                        Some(decoded) => coder.code(decoded),
                        None => numbers::restore(batch.column(at).clone(), data_type).map(without_unused_buffers),
                    };
                    batches.iter().map(restore).collect()
                }
                None => Ok(spans.iter().map(|span| new_null_array(data_type, span.len())).collect()),
            };
            columns.iter().map(column).collect::<Result<_>>()
        };
        decode().map_err(|error| self.blame(error))
    }

    fn decoder(&self, form: Form) -> Result<Arc<ParquetDecoder>> {
        self.cache.get_or_load(self.key(if form == Form::Coded { Part::CodedFooter } else { Part::Footer }), || {
            let decoder = if form == Form::Coded {
                self.decoder(Form::Plain)?.with_dictionaries()?
            } else {
                let footer = self.read_checked(self.layout.footer_offset(), self.layout.footer)?;
                let nothing_else = |_: &[Range<u64>]| Err(error!(Damaged, "its footer points outside itself"));
                ParquetDecoder::new(self.layout.file_bytes(), footer.into(), nothing_else)?
            };
            let bytes = decoder.memory_bytes();
            Ok((decoder, bytes))
        })
    }

    pub(super) fn read(&self, ranges: &[Range<u64>], verify: Verify) -> Result<Vec<Vec<u8>>> {
        self.source.read(self.name(), ranges, verify)
    }

    fn read_checked(&self, offset: u64, expected: Checked) -> Result<Vec<u8>> {
        let range = offset..offset + u64::from(expected.len);
        Ok(self.read(slice::from_ref(&range), &|read| verify(offset, Some(&read[0]), expected))?.swap_remove(0))
    }

    fn read_pages(&self, index: &SegmentIndex, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let verify_pages = |buffers: &[Vec<u8>]| {
            for (range, bytes) in ranges.iter().zip(buffers) {
                let first = index.pages.partition_point(|(offset, _)| *offset < range.start);
                let mut rest = &bytes[..];
                for &(offset, page) in index.pages[first..].iter().take_while(|(offset, _)| *offset < range.end) {
                    verify(offset, rest.split_off(..page.len as usize), page)?;
                }
                assert!(rest.is_empty(), "the decoder asks for whole pages");
            }
            Ok(())
        };
        Ok(self.read(ranges, &verify_pages)?.into_iter().map(Bytes::from).collect())
    }

    pub(super) fn blame(&self, error: Error) -> Error {
        let state = if error.kind == ErrorKind::Damaged { "is damaged" } else { "cannot be read" };
        error.context(format_args!("segment {} {state}", self.source.locate(self.name())))
    }
}

fn verify(offset: u64, bytes: Option<&[u8]>, expected: Checked) -> Result<()> {
    if bytes.map(Checked::of) != Some(expected) {
        bail!(Damaged, "the checksum of the {} bytes at {offset} does not match", expected.len);
    }
    Ok(())
}

/// Short strings are whole in their views. Arrow's kernels are quicker when they can see that.
pub fn without_unused_buffers(array: ArrayRef) -> ArrayRef {
    fn strip<T: ByteViewType>(array: &GenericByteViewArray<T>) -> Option<ArrayRef> {
        array.lengths().all(|len| len <= 12).then(|| Arc::new(array.gc()) as ArrayRef)
    }
    let stripped = array.as_string_view_opt().and_then(strip).or_else(|| array.as_binary_view_opt().and_then(strip));
    stripped.unwrap_or(array)
}

/// Counts a buffer once, though several arrays share it, as they do a dictionary.
fn memory_bytes(arrays: &[ArrayRef]) -> usize {
    let data = arrays.iter().map(Array::to_data).collect_vec();
    let parts = data.iter().flat_map(|data| data.child_data().iter().chain([data]));
    let buffers = parts.flat_map(|data| data.buffers().iter().chain(data.nulls().map(|nulls| nulls.buffer())));
    buffers.unique_by(|buffer| buffer.data_ptr()).map(|buffer| buffer.capacity().max(buffer.len())).sum()
}
