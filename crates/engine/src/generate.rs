//! Filling a table with sample rows, by the path that an import takes.

use crate::catalog::{column_ids, given_columns, key_positions};
use crate::import::loader_for;
use crate::{Session, threads};
use serde::{Deserialize, Serialize};
use std::sync::atomic::Ordering::Relaxed;
use weir_formats::Progress;
use weir_sample::Generator;
use weir_store::{ColumnId, WriteMode};
use weir_types::{ErrorKind, Result};
use weir_yql::normalize_path;

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GenerateOptions {
    pub table: String,
    pub partition: Option<String>,
    pub rows: u64,
    pub seed: u64,
}

impl Session<'_> {
    /// Adds all the rows or none, and replaces no row. Its keys count on from the number of rows in the table.
    pub fn generate(&self, options: &GenerateOptions, progress: &Progress) -> Result<()> {
        let (path, mut transaction) = (normalize_path("", &options.table)?, self.begin());
        let table = crate::catalog::existing_table(&transaction, &path)?;
        let mode = if key_positions(&table).is_empty() { WriteMode::Upsert } else { WriteMode::Insert };
        let loader = loader_for(&transaction, &table, options.partition.as_deref(), mode)?;
        let given = given_columns(&transaction, &table);
        let positions: Vec<_> = (0..given.len()).filter(|&at| !table.columns[at].is_serial()).collect();
        let ids = column_ids(&table, &positions);
        let unique = table.indexes.iter().filter(|index| index.is_unique).map(|index| &index.columns);
        // A key with a Serial column or a row number is unique by itself.
        let in_rows = |key: &Vec<ColumnId>| key.iter().map(|id| ids.iter().position(|own| own == id)).collect();
        let keys: Vec<_> = unique.chain([&table.key]).filter_map(in_rows).collect();
        let first = transaction.statistics(table.id)?.rows;
        drop(transaction);

        let columns = positions.iter().map(|&at| given[at].clone()).collect();
        let generator = Generator::new(columns, &keys, first..first.saturating_add(options.rows), options.seed)?;
        let stage = |number: u64| {
            self.cancel.check()?;
            let rows = generator.chunk(number)?;
            progress.rows.fetch_add(rows.num_rows() as u64, Relaxed);
            loader.stage(number, &ids, &rows)
        };
        let share = self.engine.memory.import_share(self.engine.cores);
        threads(share.threads).map_in_order(generator.chunks().map(Ok), stage, Ok)?;
        let mut transaction = self.begin();
        let committed = transaction.finish_load(loader).and_then(|()| transaction.commit());
        committed.and_then(|commit| commit.wait()).map_err(|error| match error.kind {
            ErrorKind::Precondition => {
                error.context("the sample rows clash with those in the table, so none was added")
            }
            _ => error,
        })
    }
}
