//! Writing rows: in batches, by range and in bulk.

use super::Transaction;
use crate::catalog::{ColumnId, TableId};
use crate::key::{KeyRange, Keys};
use crate::loader::{Loader, WriteMode};
use crate::scan;
use crate::sort::sort_unique;
use crate::state::TableState;
use crate::step::Step;
use crate::views::Placing;
use arrow::array::{RecordBatch, UInt32Array, new_null_array};
use arrow::compute::take_record_batch;
use weir_types::access::Rights;
use weir_types::{Result, bail};

impl Transaction {
    /// Writes a batch whose columns are `columns`. Later rows win over earlier ones with the same key.
    ///
    /// Rows for a keyless table are appended, unless `columns` includes [`ColumnId::ROW_NUMBER`].
    /// A failure that depends on other rows, such as a conflict of [`WriteMode::Insert`], is reported by
    /// [`Self::check_writes`], the next read of the table or the commit, whichever comes first.
    pub fn write(&mut self, table: TableId, mode: WriteMode, columns: &[ColumnId], batch: &RecordBatch) -> Result<()> {
        self.require_on_rows(table, mode.right())?;
        if let Some(view) = self.view_table(table) {
            return self.write_in_view(view, mode, columns, batch);
        }
        let shared = self.shared.clone();
        self.draft(table)?.write(&shared, None, mode, columns, batch)
    }

    /// As [`Self::write`], and gives the columns `wanted` of the rows as they are now, or were before a deletion.
    pub fn write_returning(
        &mut self,
        table: TableId,
        mode: WriteMode,
        columns: &[ColumnId],
        batch: &RecordBatch,
        wanted: &[ColumnId],
    ) -> Result<RecordBatch> {
        self.require_on_rows(table, mode.right() | Rights::SELECT_ROW)?;
        let (shared, definition) = (self.shared.clone(), self.definition(table)?);
        let loader = match self.view_table(table) {
            Some(view) if mode.changes_rows() && columns.contains(&ColumnId::ROW_NUMBER) => {
                return self.rewrite_in_view(&view, mode, columns, batch, wanted);
            }
            Some(_) => Loader::new(shared, &TableState::new(definition.clone(), Vec::new()), mode),
            None => Loader::new(shared, self.state_of(table)?, mode),
        };
        let mut rows = loader.accept(columns, batch, Vec::new())?;
        // A partial write draws its own defaults, and the rows are read back.
        if !(mode.keeps_omitted() && definition.key.iter().all(|id| rows.ids.contains(id))) {
            rows = loader.with_defaults(rows)?;
        }
        let pick = |ids: &[ColumnId]| {
            let array = |(id, data_type)| match rows.ids.binary_search(&id) {
                Ok(at) => rows.arrays[at].clone(),
                Err(_) => new_null_array(&data_type, rows.rows()),
            };
            scan::batch(definition.schema(ids)?, definition.typed(ids)?.into_iter().map(array).collect(), rows.rows())
        };
        // Of rows with one key, the last stands for them all. Appended rows have no key yet.
        let keys = pick(&definition.key)?;
        let sorted =
            definition.key.iter().all(|id| rows.ids.contains(id)).then(|| sort_unique(&Keys::encode(keys.columns())));
        let distinct =
            sorted.filter(|sorted| sorted.repeated.is_some()).and_then(|sorted| sorted.order).map(UInt32Array::from);
        let once =
            |batch: RecordBatch| distinct.as_ref().map_or(Ok(batch.clone()), |rows| take_record_batch(&batch, rows));
        if mode == WriteMode::Delete {
            let deleted = self.get(table, wanted, once(keys)?.columns())?.rows;
            return self.write(table, mode, columns, batch).map(|()| deleted);
        }
        let given = loader.given(&rows);
        let written = given.as_ref().unwrap_or(&rows.ids);
        self.write(table, mode, written, &pick(written)?)?;
        match &given {
            Some(given) if wanted.iter().any(|id| !given.contains(id)) => {
                Ok(self.get(table, wanted, once(keys)?.columns())?.rows)
            }
            _ => Ok(once(pick(wanted)?)?),
        }
    }

    /// Reports now what [`Self::write`] would leave until later. After an error the transaction cannot commit.
    /// Unique indexes are checked only here and at commit, so a write of many batches may pass values from row to row.
    pub fn check_writes(&mut self) -> Result<()> {
        self.drafts.values_mut().try_for_each(|draft| draft.check(&self.shared))
    }

    /// Deletes whatever is in the range at commit, without reading it. [`KeyRange::all`] empties the table.
    pub fn delete_range(&mut self, table: TableId, range: KeyRange) -> Result<()> {
        self.require_on_rows(table, Rights::ERASE_ROW)?;
        match self.view_table(table) {
            Some(view) => {
                self.draft(view.physical)?.push(Ok(vec![Step::ClearView { view: table, range, is_dropped: false }]))
            }
            None => self.draft(table)?.push(Ok(vec![Step::DeleteRange(range)])),
        }
    }

    /// Starts a bulk write that many threads can feed. It takes effect where [`Self::finish_load`] is called.
    ///
    /// An import is `loader(table, Upsert)`, `stage` on every core, `delete_range(table, all)` if it
    /// overwrites, `finish_load` and `commit`. It reads nothing, so no data conflict can abort it, unless
    /// another writer gives a row one of the Serial keys that it drew.
    pub fn loader(&self, table: TableId, mode: WriteMode) -> Result<Loader> {
        self.require_on_rows(table, mode.right())?;
        let view = self.view_table(table);
        let state = self.state_of(view.as_ref().map_or(table, |view| view.physical))?;
        let loader = Loader::new(self.shared.clone(), state, mode).avoiding_taken_keys();
        Ok(loader.placed(view.map(|view| Placing::new(view, None))))
    }

    /// Adds a loader's rows to this transaction, which need not be the one that started it.
    pub fn finish_load(&mut self, loader: Loader) -> Result<()> {
        let id = loader.table().id;
        self.require_on_rows(id, loader.mode().right())?;
        if self.definition(id)?.columns != loader.table().columns && !self.is_physical(id) {
            bail!(Aborted, "table `{}` was altered during the import; run it again", loader.table().path);
        }
        let draft = self.draft(self.view_table(id).map_or(id, |view| view.physical))?;
        draft.close_loader()?;
        draft.push(loader.finish(draft.shape()))
    }

    /// Makes a Serial column of a table that this transaction creates count on from at least `last`.
    pub fn restore_serial(&mut self, table: TableId, column: ColumnId, last: i64) -> Result<()> {
        self.require_on_rows(table, Rights::UPDATE_ROW)?;
        let state = self.state_of(table)?;
        let range = state.table.column(column).filter(|column| column.is_serial()).and_then(|column| column.ty.range());
        if !range.is_some_and(|range| range.contains(&last.into())) {
            bail!(BadRequest, "`{}` has no such Serial column that can hold {last}", state.table.path);
        }
        state.raise_serial(column, last);
        Ok(())
    }
}
