//! Reading parts of a dataset, in order: prune, take from the cache what is there, fetch and decode the rest.
//!
//! The bytes of a few row groups are fetched ahead, and each is decoded a block at a time as it is asked for.

use crate::conform::conform;
use crate::dataset::{Dataset, FILENAME, Part};
use crate::footer::Footer;
use crate::hive;
use crate::open::OpenFile;
use crate::prune::{Filter, Zones, blocks_passing, passing};
use crate::types::{Layout, folded};
use crate::visit::Visit;
use arrow::array::{Array, ArrayData, ArrayRef, AsArray, RecordBatch, UInt32Array, new_null_array};
use arrow::compute::take;
use arrow::datatypes::{DataType, Int32Type, SchemaRef};
use bytes::Bytes;
use foldhash::{HashMap, HashSet};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use itertools::Itertools;
use std::sync::Arc;
use tokio_util::task::AbortOnDropHandle;
use weir_files::{
    BLOCK_ROWS, CodedBatch, Coder, Fetched, Form, ParquetDecoder, as_coded, plain, without_unused_buffers,
};
use weir_types::footprint::unshared_bytes;
use weir_types::room::check_room;
use weir_types::{Error, Result, plain_nans};

/// A page index costs a read of its own, which pays only if there is much to skip.
const MIN_BLOCKS_TO_PRUNE: usize = 4;
const MAX_FETCHES_AHEAD: u64 = 32;
/// The part of the cache's size that one share may hold outside the cache, fetched or decoded ahead.
const AHEAD_DIVISOR: u64 = 32;

/// What a plan wants of a table. It holds nothing of any file, so one serves every dataset of that schema.
pub struct Scan {
    /// The folded name and the type of each of the table's columns.
    table: Arc<[(String, DataType)]>,
    pub(crate) layout: Layout,
    /// Positions in the table.
    pub(crate) wanted: Vec<usize>,
    pub(crate) filter: Filter,
    /// Of the batches.
    pub(crate) schema: SchemaRef,
}

/// Where a file has a column of the table.
enum Origin {
    Stored(usize),
    /// An array of one value.
    Constant(ArrayRef),
}

/// What the parts of one stream share.
struct Reader {
    scan: Arc<Scan>,
    visit: Arc<Visit>,
    has_filename: bool,
}

/// Some blocks of one row group.
struct Unit {
    file: Arc<OpenFile>,
    footer: Arc<Footer>,
    index: Option<Arc<ParquetDecoder>>,
    group: usize,
    blocks: Vec<usize>,
}

/// Where the blocks of a wanted column come from.
enum Supply {
    /// With as many rows as any block.
    Repeated(ArrayRef),
    Cached(Vec<ArrayRef>),
    /// The position in the file.
    Decoded(usize),
}

type Blocks = Box<dyn Iterator<Item = Result<CodedBatch>> + Send>;

/// What the decoded blocks of one unit have in common.
#[derive(Default)]
struct Shared {
    /// The addresses of the last block's buffers, which have been charged for.
    counted: HashSet<usize>,
    /// By position in the file.
    coders: HashMap<usize, Coder>,
}

impl Scan {
    /// `table` is a dataset's schema, and `schema` has the `wanted` columns in the layout, under any names.
    pub fn new(table: &SchemaRef, layout: Layout, wanted: Vec<usize>, filter: Filter, schema: SchemaRef) -> Self {
        let table = table.fields().iter().map(|field| (folded(field.name()), field.data_type().clone())).collect();
        Self { table, layout, wanted, filter, schema }
    }

    pub fn with_filter(&self, filter: Filter) -> Self {
        Self {
            table: self.table.clone(),
            layout: self.layout,
            wanted: self.wanted.clone(),
            filter,
            schema: self.schema.clone(),
        }
    }

    /// Divides into `most` shares the files that their paths do not rule out.
    pub fn shares(&self, dataset: &Dataset, most: usize) -> Vec<Vec<Part>> {
        let may_pass = |file: &&Arc<OpenFile>| {
            let by_path = &mut |column, test: &Filter| {
                let value = self.value_in_path(file, column, dataset.has_filename)?.ok()?;
                Some(Zones::of_constant(value).may_pass(test, self.layout))
            };
            file.found.partition.is_empty() && !dataset.has_filename || passing(&self.filter, 1, by_path)[0]
        };
        Dataset::divide(dataset.files.iter().filter(may_pass).cloned(), most)
    }

    /// The rows of some parts, in order, with strings that repeat left coded.
    /// With more than one of `threads`, later row groups are decoded meanwhile.
    pub fn read(
        self: &Arc<Self>,
        dataset: &Dataset,
        parts: Vec<Part>,
        threads: usize,
    ) -> BoxStream<'static, Result<CodedBatch>> {
        let reader =
            Arc::new(Reader { scan: self.clone(), visit: dataset.visit.clone(), has_filename: dataset.has_filename });
        let room = dataset.visit.reading.lake.cache.capacity_bytes() as u64 / AHEAD_DIVISOR;
        let remote = parts.iter().map(|part| &part.file).filter(|file| file.is_remote());
        let group_bytes = remote.map(|file| file.held.version.bytes / file.group_rows.len().max(1) as u64).max();
        let ahead = group_bytes.map_or(1, |bytes| (room / bytes.max(1)).clamp(2, MAX_FETCHES_AHEAD)) as usize;
        let (pruner, fetcher) = (reader.clone(), reader);
        let units = stream::iter(parts).map(move |part| {
            let (reader, name) = (pruner.clone(), part.file.found.name.clone());
            async move { reader.units(part).await.map_err(|error| error.context(name)) }
        });
        let units = units.buffered(ahead).map_ok(|units| stream::iter(units).map(Ok::<_, Error>)).try_flatten();
        let fetched = units.map_ok(move |unit: Unit| {
            let (reader, name) = (fetcher.clone(), unit.file.found.name.clone());
            async move {
                let (blocks, decodes) = reader.fetch(unit).await.map_err(|error| error.context(&name))?;
                let blocks = blocks.map(move |block| block.map_err(|error| error.context(&name)));
                Ok(if decodes && threads > 1 { in_background(blocks, room) } else { stream::iter(blocks).boxed() })
            }
        });
        // Asking for the next row group starts those after it, so they overlap with the reading of this one.
        fetched.try_buffered(ahead.max(threads)).try_flatten().boxed()
    }

    /// `None` unless the file's path gives the column.
    fn value_in_path(&self, file: &OpenFile, column: usize, has_filename: bool) -> Option<Result<ArrayRef>> {
        let (name, ty) = &self.table[column];
        let text = match has_filename && name == FILENAME {
            true => Some(&*file.found.name),
            false => hive::value_in(&file.found.partition, name)?,
        };
        Some(hive::typed(text, ty))
    }
}

impl Reader {
    fn origin(&self, file: &OpenFile, footer: &Footer, column: usize) -> Result<Origin> {
        let (name, ty) = &self.scan.table[column];
        Ok(match (self.scan.value_in_path(file, column, self.has_filename), footer.positions.get(name)) {
            (Some(value), _) => Origin::Constant(value?),
            (None, Some(&position)) => Origin::Stored(position),
            (None, None) => Origin::Constant(new_null_array(ty, 1)),
        })
    }

    async fn units(&self, Part { file, groups }: Part) -> Result<Vec<Unit>> {
        let (Scan { filter, layout, .. }, footer) = (&*self.scan, file.footer(&self.visit).await?);
        let mut tests_stored = false;
        let mut passing_with = |zones: usize, stored: &dyn Fn(usize, &Filter) -> Option<Vec<bool>>| {
            let passes = passing(filter, zones, &mut |column, test| match self.origin(&file, &footer, column).ok()? {
                Origin::Constant(value) => Some(Zones::of_constant(value).may_pass(test, *layout).repeat(zones)),
                Origin::Stored(position) => stored(position, test).inspect(|_| tests_stored = true),
            });
            (passes, tests_stored)
        };
        let (passes, has_statistics) = passing_with(footer.group_rows.len(), &|position, test| {
            let zones = footer.zones[position].get_or_init(|| Zones::of_row_groups(&footer, position));
            Some(zones.as_ref()?.may_pass(test, *layout))
        });
        let groups = groups.filter(|&group| passes[group]).collect_vec();
        let index = match has_statistics && groups.iter().any(|&group| footer.blocks(group) >= MIN_BLOCKS_TO_PRUNE) {
            true => file.page_index(&self.visit, &footer).await?,
            false => None,
        };
        let unit = |group: usize| {
            let by_pages =
                |position, test: &Filter| blocks_passing((&footer, index.as_ref()?), (position, group), test, *layout);
            let blocks = match index {
                Some(_) => {
                    passing_with(footer.blocks(group), &by_pages).0.into_iter().positions(|passes| passes).collect()
                }
                None => (0..footer.blocks(group)).collect_vec(),
            };
            (!blocks.is_empty()).then(|| Unit {
                file: file.clone(),
                footer: footer.clone(),
                index: index.clone(),
                group,
                blocks,
            })
        };
        Ok(groups.into_iter().filter_map(unit).collect())
    }

    /// Also says whether anything is left to decode.
    async fn fetch(self: Arc<Self>, unit: Unit) -> Result<(Blocks, bool)> {
        let (Unit { file, footer, group, blocks, .. }, lake) = (&unit, &self.visit.reading.lake);
        let supply = |(&column, field): (&usize, &arrow::datatypes::FieldRef)| {
            Ok::<_, Error>(match self.origin(file, footer, column)? {
                Origin::Constant(value) => {
                    let rows = UInt32Array::from_value(0, footer.rows(*group, blocks[0]).len());
                    Supply::Repeated(take(&conform(&value, field.data_type(), self.scan.layout)?, &rows, None)?)
                }
                Origin::Stored(position) => {
                    let cached = blocks.iter().map(|&block| lake.get(&file.held, footer.part(position, *group, block)));
                    cached.collect::<Option<_>>().map_or(Supply::Decoded(position), Supply::Cached)
                }
            })
        };
        let supplies: Vec<_> = self.scan.wanted.iter().zip(self.scan.schema.fields()).map(supply).try_collect()?;
        let absent = supplies.iter().filter_map(|own| if let Supply::Decoded(at) = own { Some(*at) } else { None });
        let absent = absent.sorted().dedup().collect_vec();
        let rows = blocks.iter().map(|&block| footer.rows(*group, block)).collect_vec();
        {
            let cached = supplies.iter().filter(|own| matches!(own, Supply::Cached(_))).count();
            let mut usage = self.visit.usage.lock();
            usage.cached_blocks += (cached * blocks.len()) as u64;
            usage.decoded_blocks += (absent.len() * blocks.len()) as u64;
            usage.scanned_rows += rows.iter().map(|rows| rows.len() as u64).sum::<u64>();
        }
        let mut decoded = None;
        if !absent.is_empty() {
            let decoder = unit.index.as_deref().unwrap_or(&footer.decoder);
            let ranges = decoder.byte_ranges(*group, &absent, &rows)?;
            let buffers = file.read(&self.visit, &ranges).await?;
            // Text that is not compressed is cached where it lies, and must not keep its neighbours' bytes alive.
            let chunks = decoder.metadata().row_group(*group).columns();
            let is_shared = file.is_remote()
                && chunks.iter().any(|own| own.compression() == parquet::basic::Compression::UNCOMPRESSED);
            let own = |bytes: Bytes| if is_shared { Bytes::copy_from_slice(&bytes) } else { bytes };
            let source = Fetched(ranges.iter().map(|range| range.start).zip(buffers.into_iter().map(own)).collect());
            decoded = Some(decoder.batches(source, *group, &absent, &rows, rows[0].len(), Form::Coded)?);
        }
        let (decodes, mut shared) = (decoded.is_some(), Shared::default());
        let block = move |at: usize| {
            let fresh = match decoded.as_mut().and_then(Iterator::next) {
                Some(batch) => self.keep(&unit, unit.blocks[at], &absent, &batch?, &mut shared)?,
                None => Vec::new(),
            };
            let rows = unit.footer.rows(unit.group, unit.blocks[at]).len();
            let column = |(supply, field): (&Supply, &arrow::datatypes::FieldRef)| {
                let array = match supply {
                    Supply::Repeated(array) => return Ok(array.slice(0, rows)),
                    Supply::Cached(arrays) => &arrays[at],
                    Supply::Decoded(position) => &fresh[absent.partition_point(|own| own < position)],
                };
                if as_coded(array).is_some_and(|coded| coded.values().data_type() == field.data_type()) {
                    return Ok(array.clone());
                }
                let name = field.name().split('#').next().unwrap_or_default();
                conform(&plain(array)?, field.data_type(), self.scan.layout)
                    .map_err(|error| error.context(format_args!("column `{name}`")))
            };
            let columns = supplies.iter().zip(self.scan.schema.fields()).map(column).try_collect()?;
            Ok(CodedBatch { columns, rows })
        };
        Ok((Box::new((0..rows.len()).map(block)), decodes))
    }

    /// Puts a decoded block into the cache, and gives its columns as they are kept.
    fn keep(
        &self,
        unit: &Unit,
        block: usize,
        columns: &[usize],
        batch: &RecordBatch,
        Shared { counted, coders }: &mut Shared,
    ) -> Result<Vec<ArrayRef>> {
        let before = std::mem::take(counted);
        let keep = |(&position, decoded): (&usize, &ArrayRef)| {
            let mut array = match decoded.as_dictionary_opt::<Int32Type>() {
                Some(decoded) => coders.entry(position).or_default().code(decoded)?,
                None => {
                    if decoded.data_type().is_nested() {
                        check_room(unshared_bytes(decoded))?;
                    }
                    let array = conform(decoded, unit.footer.schema.field(position).data_type(), Layout::Sql)?;
                    plain_nans(&without_unused_buffers(array))
                }
            };
            // The decoder leaves room for a whole block.
            if array.len() < BLOCK_ROWS / 2 && array.data_type().is_primitive() {
                array = take(&array, &UInt32Array::from_iter_values(0..array.len() as u32), None)?;
            }
            let (part, bytes) =
                (unit.footer.part(position, unit.group, block), new_bytes(&array.to_data(), &before, counted));
            self.visit.reading.lake.keep(&unit.file.held, part, array.clone(), bytes);
            Ok(array)
        };
        columns.iter().zip(batch.columns()).map(keep).collect()
    }
}

/// Decodes on another thread, until about `room` bytes wait to be read.
fn in_background(
    blocks: impl Iterator<Item = Result<CodedBatch>> + Send + 'static,
    room: u64,
) -> BoxStream<'static, Result<CodedBatch>> {
    const TYPICAL_BLOCK_BYTES: u64 = 1 << 20;
    let (sender, receiver) = tokio::sync::mpsc::channel((room / TYPICAL_BLOCK_BYTES).clamp(2, 128) as usize);
    let task = AbortOnDropHandle::new(tokio::spawn(async move {
        for block in blocks {
            let has_failed = block.is_err();
            if sender.send(block).await.is_err() || has_failed {
                break;
            }
            tokio::task::yield_now().await;
        }
    }));
    let next = |(mut receiver, task): (tokio::sync::mpsc::Receiver<_>, AbortOnDropHandle<()>)| async move {
        match receiver.recv().await {
            Some(block) => Ok(Some((block?, (receiver, task)))),
            None => task.await.map(|()| None).map_err(Error::internal),
        }
    };
    stream::try_unfold((receiver, task), next).boxed()
}

/// The memory of the buffers that the block before did not have too, as it has a dictionary or a page of text.
fn new_bytes(data: &ArrayData, before: &HashSet<usize>, now: &mut HashSet<usize>) -> usize {
    let buffers = data.buffers().iter().chain(data.nulls().map(|nulls| nulls.buffer()));
    let is_new = |at: usize, now: &mut HashSet<usize>| now.insert(at) && !before.contains(&at);
    let own = buffers.filter(|buffer| is_new(buffer.data_ptr().addr().get(), now));
    let own: usize = own.map(|buffer| buffer.capacity().max(buffer.len())).sum();
    own + data.child_data().iter().map(|child| new_bytes(child, before, now)).sum::<usize>()
}
