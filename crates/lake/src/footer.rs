//! What is cached of a file's footer: its decoder, its columns by name, and the numbers of its blocks.

use crate::prune::Zones;
use crate::types::{cached_type, folded};
use arrow::datatypes::{Field, Schema, SchemaRef};
use foldhash::HashMap;
use std::collections::hash_map::Entry;
use std::ops::Range;
use std::sync::{Arc, OnceLock};
use weir_files::{BLOCK_ROWS, ParquetDecoder};
use weir_types::room::LONG_VALUE_BYTES;
use weir_types::{Result, bail};

const BLOCK_BYTES: usize = 8 << 20;
/// A footer may claim any sizes, and a scan lists its blocks.
const MOST_SMALL_BLOCKS: usize = 1 << 16;

pub(crate) struct Footer {
    pub decoder: ParquetDecoder,
    /// In the types that are cached. No two names differ only in case.
    pub schema: SchemaRef,
    pub group_rows: Arc<[u64]>,
    /// By folded name.
    pub positions: HashMap<String, usize>,
    /// The columns that kept their names, where later ones differed from them only in case.
    pub elder_twins: Arc<[String]>,
    /// The columns whose values are long, by folded name, with their average size.
    pub long_values: Arc<[(String, usize)]>,
    /// Fewer than usual if a column's block would be very large.
    pub block_rows: usize,
    /// For each row group, the number of its first block within the file.
    first_blocks: Vec<u32>,
    /// For each column, what the statistics say of each row group.
    pub zones: Vec<OnceLock<Option<Zones>>>,
}

impl Footer {
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let decoder = ParquetDecoder::of_any_writer(bytes, true)?;
        let mut leaves = decoder.metadata().file_metadata().schema_descr().columns().iter();
        let (mut fields, mut positions) = (Vec::new(), HashMap::default());
        for (at, field) in decoder.schema().fields().iter().enumerate() {
            let own = if field.name().trim().is_empty() { &format!("column{at}") } else { field.name() };
            for name in [own.clone()].into_iter().chain((1..).map(|copy| format!("{own}_{copy}"))) {
                if let Entry::Vacant(free) = positions.entry(folded(&name)) {
                    free.insert(at);
                    fields.push(Field::new(name, cached_type(field.data_type(), &mut leaves), true));
                    break;
                }
            }
        }
        let names = decoder.schema().fields().iter().map(|own| own.name());
        let elder = |name: &String| {
            positions.get(&folded(name)).map(|&at| fields[at].name()).filter(|own| *own != name).cloned()
        };
        let elder_twins = names.filter_map(elder).collect();
        let group_rows: Arc<[u64]> = decoder.metadata().row_groups().iter().map(|own| own.num_rows() as u64).collect();
        let all_rows = group_rows.iter().fold(0usize, |sum, &rows| sum.saturating_add(rows as usize));
        let long = |(field, bytes): (&Field, usize)| (bytes >= LONG_VALUE_BYTES).then(|| (folded(field.name()), bytes));
        let long_values: Arc<[_]> = fields.iter().zip(value_bytes(&decoder, all_rows)).filter_map(long).collect();
        let longest = long_values.iter().map(|(_, bytes)| *bytes).max();
        let block_rows = (BLOCK_BYTES / longest.unwrap_or(1)).max(all_rows / MOST_SMALL_BLOCKS).clamp(1, BLOCK_ROWS);
        let (mut first_blocks, mut blocks) = (Vec::new(), 0u32);
        for (group, &rows) in decoder.metadata().row_groups().iter().zip(&*group_rows) {
            first_blocks.push(blocks);
            let more = u32::try_from(rows).ok().and_then(|rows| blocks.checked_add(rows.div_ceil(block_rows as u32)));
            match more.filter(|_| group.columns().iter().all(|chunk| chunk.num_values() >= group.num_rows())) {
                Some(more) => blocks = more,
                None => bail!(BadRequest, "cannot be read as Parquet: its row counts are impossible"),
            }
        }
        let zones = fields.iter().map(|_| OnceLock::new()).collect();
        Ok(Self {
            decoder,
            schema: Schema::new(fields).into(),
            group_rows,
            positions,
            elder_twins,
            long_values,
            block_rows,
            first_blocks,
            zones,
        })
    }

    pub fn memory_bytes(&self) -> usize {
        self.decoder.memory_bytes() + 2 * self.schema.fields().size() + size_of_val(&self.zones[..])
    }

    pub fn blocks(&self, group: usize) -> usize {
        (self.group_rows[group] as usize).div_ceil(self.block_rows)
    }

    /// The rows, within its row group, of a block of that group.
    pub fn rows(&self, group: usize, block: usize) -> Range<usize> {
        block * self.block_rows..((block + 1) * self.block_rows).min(self.group_rows[group] as usize)
    }

    pub fn part(&self, column: usize, group: usize, block: usize) -> weir_files::Part {
        weir_files::Part::Block { column: column as u32, block: self.first_blocks[group] + block as u32 }
    }
}

/// For each column, what a row takes on average before compression.
fn value_bytes(decoder: &ParquetDecoder, rows: usize) -> Vec<usize> {
    let (file, mut totals) = (decoder.metadata(), vec![0usize; decoder.schema().fields().len()]);
    for group in file.row_groups() {
        for (leaf, chunk) in group.columns().iter().enumerate() {
            let total = &mut totals[group.schema_descr().get_column_root_idx(leaf)];
            // The items of lists may be coded in a few bits each.
            let items_bytes =
                (chunk.num_values().saturating_sub(group.num_rows())).saturating_mul(size_of::<u64>() as i64);
            *total = total.saturating_add(chunk.uncompressed_size().max(items_bytes).try_into().unwrap_or(0));
        }
    }
    totals.into_iter().map(|bytes| bytes / rows.max(1)).collect()
}
