//! What a transfer writes: each chunk's rows are made and staged apart, and a batch of them commits together.

use super::backlog::Chunk;
use super::batching::MIN_MESSAGE_BYTES;
use super::program::{Output, Program, TableRows, is_unchanged};
use crate::Session;
use crate::catalog::key_positions;
use std::sync::Arc;
use weir_store::{Durability, Loader, Table, TransferFailure, WriteMode};
use weir_types::{Error, Result, error};

/// A larger chunk's rows are staged as an import's are.
const BULK_BYTES: usize = 256 << 10;

/// A chunk that is ready to commit. It keeps neither its messages nor the rows that are staged.
pub struct Prepared {
    pub messages: usize,
    /// How the consumer moves, as (partition, from, to).
    moves: Vec<(u32, u64, u64)>,
    writes: Vec<Write>,
    pub held_bytes: usize,
    dead_letters: u64,
    pub stop: Option<TransferFailure>,
}

enum Write {
    Staged(Arc<Table>, Box<Loader>),
    Held(TableRows),
}

impl Prepared {
    /// A message whose rows the table refused.
    pub fn rejected(program: &Program, chunk: &Chunk, cause: Error) -> Result<Self> {
        Self::new(chunk, program.reject(chunk, vec![(0, cause)])?, |rows| Ok(Write::Held(rows)))
    }

    fn new(chunk: &Chunk, output: Output, write: impl Fn(TableRows) -> Result<Write>) -> Result<Self> {
        let moves = chunk.moves(output.stop.as_ref().map_or(chunk.messages, |(index, _)| *index));
        let stop = output.stop.map(|(index, cause)| {
            let (batch, at) = chunk.locate(index);
            TransferFailure { message: cause.message, at: Some((batch.partition, batch.offset + at as u64)) }
        });
        let writes = output.tables.into_iter().map(write).collect::<Result<Vec<_>>>()?;
        let held_bytes = if writes.iter().any(|write| matches!(write, Write::Held(_))) { weight(chunk) } else { 0 };
        Ok(Self { messages: chunk.messages, moves, writes, held_bytes, dead_letters: output.dead_letters, stop })
    }
}

fn weight(chunk: &Chunk) -> usize {
    chunk.bytes.max(chunk.messages * MIN_MESSAGE_BYTES)
}

fn write_mode(table: &Table) -> WriteMode {
    if key_positions(table).is_empty() { WriteMode::Insert } else { WriteMode::Replace }
}

pub fn prepare(session: &Session<'_>, program: &Program, chunk: Chunk) -> Result<Prepared> {
    let transaction = session.begin();
    let output = program.apply(&transaction, &chunk, &session.cancel)?;
    Prepared::new(&chunk, output, |own| {
        if weight(&chunk) < BULK_BYTES || program.draws_serials() || !is_unchanged(&transaction, &own.table) {
            return Ok(Write::Held(own));
        }
        let loader = transaction.loader(own.table.id, write_mode(&own.table))?;
        loader.stage(0, &own.columns, &own.rows).map(|()| Write::Staged(own.table, loader.into()))
    })
}

/// Rows, dead letters, offsets and any failure: all or none.
pub fn commit(session: &Session<'_>, program: &Program, batch: Vec<Prepared>) -> Result<Durability> {
    let (transfer, mut transaction) = (&program.transfer, session.begin());
    transaction.advance_transfer(transfer, batch.iter().map(|prepared| prepared.dead_letters).sum())?;
    let mut moves = std::collections::BTreeMap::new();
    for prepared in batch {
        for write in prepared.writes {
            let (Write::Staged(table, _) | Write::Held(TableRows { table, .. })) = &write;
            if !is_unchanged(&transaction, table) {
                return Err(error!(Aborted, "table `{}` was altered", table.path));
            }
            match write {
                Write::Staged(_, loader) => transaction.finish_load(*loader)?,
                Write::Held(own) => transaction.write(own.table.id, write_mode(&own.table), &own.columns, &own.rows)?,
            }
        }
        for (partition, from, to) in prepared.moves {
            moves.entry(partition).or_insert((from, to)).1 = to;
        }
        prepared.stop.map_or(Ok(()), |failure| transaction.fail_transfer(transfer, failure))?;
    }
    for (partition, (from, to)) in moves {
        transaction.commit_offset(transfer.source, &transfer.consumer, partition, from, to)?;
    }
    transaction.commit()
}
