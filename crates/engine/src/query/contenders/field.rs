//! The rows of one partition that may yet come first in their groups.

use crate::query::coded::Formula;
use crate::query::first_pass::Grouping;
use arrow::array::{Array, ArrayRef, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::Schema;
use arrow::row::{RowConverter, SortField};
use datafusion::common::Result;
use datafusion::physical_expr::PhysicalSortExpr;
use datafusion::physical_plan::windows::WindowExpr;
use itertools::{Itertools, izip};
use weir_files::{CodedBatch, plain};
use weir_lower::to_datafusion;
use weir_store::compacted;

/// Rows are looked at again once they have doubled, and grown by this many.
const SWEEP_ROWS: usize = 1 << 16;
/// After so many rows, keeping so large a percentage of them does not pay.
const TELLING: (usize, usize) = (1 << 20, 70);

/// The first bytes of a row's sort key. The row with the lower one comes first, and equal ones tell nothing.
type Start = u128;

pub struct Field {
    grouping: Grouping,
    order: Vec<Formula>,
    converter: RowConverter,
    places: usize,
    /// For each group, the lowest `places` starts, ascending.
    leaders: Vec<Start>,
    held: Vec<Held>,
    held_bytes: usize,
    held_rows: usize,
    sweep_at_rows: usize,
    seen_rows: usize,
    pub pays: bool,
}

struct Held {
    batch: CodedBatch,
    contenders: Vec<Contender>,
}

struct Contender {
    start: Start,
    row: u32,
    /// Where in `leaders` the start is that it must not exceed.
    bar: usize,
}

impl Field {
    pub fn new(window: &dyn WindowExpr, input: &Schema, places: usize) -> Result<Self> {
        let keys = window.order_by();
        let field = |key: &PhysicalSortExpr| Ok(SortField::new_with_options(key.expr.data_type(input)?, key.options));
        Ok(Self {
            grouping: Grouping::new(window.partition_by(), input)?,
            order: keys.iter().map(|key| Formula::new(&key.expr, input)).try_collect()?,
            converter: RowConverter::new(keys.iter().map(field).collect::<Result<_>>()?)?,
            places,
            leaders: Vec::new(),
            held: Vec::new(),
            held_bytes: 0,
            held_rows: 0,
            sweep_at_rows: SWEEP_ROWS,
            seen_rows: 0,
            pays: true,
        })
    }

    pub fn add(&mut self, batch: CodedBatch) -> Result<()> {
        self.grouping.number(&batch)?;
        self.leaders.resize(self.grouping.count * self.places, Start::MAX);
        let keys: Vec<_> = self.order.iter_mut().map(|key| key.plain_values(&batch)).try_collect()?;
        let (keys, mut contenders) = (self.converter.convert_columns(&keys)?, Vec::new());
        for (row, key, group) in izip!(0.., &keys, &self.grouping.numbers) {
            let (start, bar) = (start_of(key.data()), (group + 1) * self.places - 1);
            if start <= self.leaders[bar] {
                let leaders = &mut self.leaders[group * self.places..=bar];
                leaders.iter_mut().fold(start, |carried, own| std::mem::replace(own, carried.min(*own)).max(carried));
                contenders.push(Contender { start, row, bar });
            }
        }
        self.seen_rows += batch.rows;
        self.hold(Held { batch, contenders })?;
        if self.held_rows > self.sweep_at_rows {
            self.sweep()?;
        }
        Ok(())
    }

    /// Drops the rows that have been overtaken.
    fn sweep(&mut self) -> Result<()> {
        (self.held_rows, self.held_bytes) = (0, 0);
        std::mem::take(&mut self.held).into_iter().try_for_each(|held| self.hold(held))?;
        self.sweep_at_rows = 2 * self.held_rows + SWEEP_ROWS;
        self.pays = self.seen_rows < TELLING.0 || self.held_rows < self.seen_rows / 100 * TELLING.1;
        Ok(())
    }

    fn hold(&mut self, mut held: Held) -> Result<()> {
        held.contenders.retain(|own| own.start <= self.leaders[own.bar]);
        if held.contenders.is_empty() {
            return Ok(());
        } else if held.contenders.len() < held.batch.rows / 2 {
            held.thin()?;
        }
        let values = held.batch.columns.iter().map(|column| column.get_array_memory_size());
        self.held_bytes += values.sum::<usize>() + held.contenders.capacity() * size_of::<Contender>();
        self.held_rows += held.contenders.len();
        self.held.push(held);
        Ok(())
    }

    pub fn bytes(&self) -> usize {
        self.grouping.bytes() + self.leaders.capacity() * size_of::<Start>() + self.held_bytes
    }

    /// In the order in which they came.
    pub fn finish(mut self) -> Result<impl Iterator<Item = Result<CodedBatch>>> {
        self.sweep()?;
        Ok(self.held.into_iter().map(|mut held| held.thin().map(|()| held.batch)))
    }
}

impl Held {
    /// Leaves the batch with only its contenders.
    fn thin(&mut self) -> Result<()> {
        if self.contenders.len() < self.batch.rows {
            let rows = (0..).zip(&mut self.contenders).map(|(new, own)| std::mem::replace(&mut own.row, new));
            let rows = UInt32Array::from(rows.collect_vec());
            let picked = |column: &ArrayRef| compacted(&plain(&take(column, &rows, None)?)?);
            let columns = self.batch.columns.iter().map(picked).try_collect().map_err(to_datafusion)?;
            self.batch = CodedBatch { columns, rows: rows.len() };
            self.contenders.shrink_to_fit();
        }
        Ok(())
    }
}

fn start_of(key: &[u8]) -> Start {
    let half = |bytes: &[u8]| match bytes.first_chunk() {
        Some(whole) => u64::from_be_bytes(*whole),
        None => (0..).zip(bytes).fold(0, |all, (at, &byte)| all | u64::from(byte) << (56 - 8 * at)),
    };
    Start::from(half(key)) << u64::BITS | Start::from(half(key.get(8..).unwrap_or_default()))
}
