//! What a transaction does with view tables. Their rows are read and written as the physical table's.

use super::{PartitionNames, Placing, ViewTable, view_mark};
use crate::alter::Alteration;
use crate::catalog::{AutoPartitioning, ColumnId, Table, TableId};
use crate::draft::Draft;
use crate::key::{KeyRange, Keys};
use crate::loader::{Loader, WriteMode};
use crate::partitions::{PartitionStatistics, TableStatistics};
use crate::paths::Node;
use crate::projection::Projection;
use crate::scan::{self, Scan, Selection};
use crate::sort::sort_unique;
use crate::state::{Edit, TableState};
use crate::step::Step;
use crate::transaction::{Found, Transaction};
use arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch, UInt32Array, new_null_array};
use arrow::compute::kernels::cmp::distinct;
use arrow::compute::{filter, filter_record_batch, not, take, take_record_batch};
use arrow::datatypes::UInt64Type;
use itertools::Itertools;
use std::slice;
use std::sync::Arc;
use weir_types::access::Rights;
use weir_types::view_table::{Policy, ViewColumn};
use weir_types::{Result, bail, error};

impl Transaction {
    /// Makes the physical table too, if there is none at that path.
    pub fn create_view_table(
        &mut self,
        path: &str,
        physical_path: &str,
        default: Policy,
        columns: &[ViewColumn],
    ) -> Result<Arc<Table>> {
        if columns.is_empty() {
            bail!(Scheme, "view table `{path}` needs at least one column");
        }
        let empty = |path| Table::without_columns(TableId(self.shared.new_id()), path, AutoPartitioning::default());
        let (mut paths, mut made) = (self.paths.clone(), self.require_to_create(path, Rights::CREATE_TABLE)?);
        let mut physical = match self.table(physical_path) {
            Some(table) if self.is_physical(table.id) => {
                self.require(physical_path, Rights::ALTER_SCHEMA).map(|()| Table::clone(&table))?
            }
            Some(_) => bail!(Scheme, "`{physical_path}` is not a physical table, so it cannot hold `{path}`"),
            None => {
                made.extend(self.require_to_create(physical_path, Rights::CREATE_TABLE)?);
                let table = empty(physical_path);
                paths.insert(physical_path, Node::Table(table.id)).map(|()| table)?
            }
        };
        let mut view = ViewTable::new(empty(path), physical.id, default);
        paths.insert(path, Node::Table(view.table.id))?;
        let id = physical.id;
        view.add_columns(&mut physical, columns, |field| self.user_of(id, field))?;
        let table = self.define_view(view, physical)?;
        self.paths = paths;
        self.own(made);
        Ok(table)
    }

    /// The rows already there read NULL in it.
    pub fn add_view_column(&mut self, view: TableId, column: &ViewColumn) -> Result<Arc<Table>> {
        let mut view = ViewTable::clone(&*self.required_view(view)?);
        self.require(&view.table.path, Rights::ALTER_SCHEMA)?;
        if !column.column.ty.is_nullable() {
            bail!(
                Scheme,
                "a column added to `{}` cannot be NOT NULL: the rows already there have none",
                view.table.path
            );
        }
        let (id, mut physical) = (view.physical, Table::clone(&*self.definition(view.physical)?));
        view.add_columns(&mut physical, slice::from_ref(column), |field| self.user_of(id, field))?;
        self.define_view(view, physical)
    }

    /// `None` for any other kind of table.
    pub fn view_table(&self, table: TableId) -> Option<Arc<ViewTable>> {
        self.views.get(&table).inspect(|_| _ = self.path_reads.lock().views.insert(table)).cloned()
    }

    /// In order of path, or `None` unless it is a physical table. The answer is a read.
    pub fn views_of(&self, physical: TableId) -> Option<Vec<Arc<ViewTable>>> {
        Some(self.all_views_of(physical)?.into_iter().filter(|view| self.shows(&view.table.path)).collect())
    }

    /// With those that the principal cannot see.
    pub(crate) fn all_views_of(&self, physical: TableId) -> Option<Vec<Arc<ViewTable>>> {
        self.is_physical(physical).then(|| {
            self.path_reads.lock().physical.insert(physical);
            let views = self.views.values().filter(|view| view.physical == physical);
            views.cloned().sorted_by(|left, right| left.table.path.cmp(&right.table.path)).collect()
        })
    }

    pub fn is_physical(&self, table: TableId) -> bool {
        self.state_of(table).is_ok_and(|state| state.is_physical())
    }

    /// The partitions that have rows, in order of name, and how many.
    pub fn view_partitions(&mut self, view: TableId) -> Result<Vec<(String, u64)>> {
        let view = self.required_view(view)?;
        let state = self.current(view.physical)?.rows;
        self.note_view_read(&view, PartitionNames::of(&state, view.table.id, &[]).ranges());
        let count = |(name, shelf): (&Arc<str>, super::Shelf)| {
            Selection::new(&self.shared.reader, &state, &[shelf.range()], &[])
                .map(|rows| (name.to_string(), rows.rows()))
        };
        state.shelves_of(view.table.id).map(count).filter_ok(|(_, rows)| *rows > 0).collect()
    }

    /// As [`Self::loader`], for batches that leave the partition column out.
    pub fn partition_loader(&self, view: TableId, partition: &str) -> Result<Loader> {
        self.require_on_rows(view, Rights::UPDATE_ROW)?;
        let view = self.required_view(view)?;
        let loader = Loader::new(self.shared.clone(), self.state_of(view.physical)?, WriteMode::Upsert);
        Ok(loader.placed(Some(Placing::new(view, Some(partition)))))
    }

    /// Deletes whatever the partition holds at commit, without reading it.
    pub fn clear_partition(&mut self, view: TableId, partition: &str) -> Result<()> {
        self.require_on_rows(view, Rights::ERASE_ROW)?;
        let physical = self.required_view(view)?.physical;
        let draft = self.draft(physical)?;
        let shelf = draft.shape().reserve_shelf(&(view, partition.into()))?;
        draft.push(Ok(vec![Step::DeleteRange(shelf.range())]))
    }

    fn required_view(&self, table: TableId) -> Result<Arc<ViewTable>> {
        let path = &self.definition(table)?.path;
        self.view_table(table).ok_or_else(|| error!(Scheme, "`{path}` is not a view table"))
    }

    fn user_of(&self, physical: TableId, field: &str) -> Option<String> {
        let mut views = self.views.values().filter(|view| view.physical == physical && self.shows(&view.table.path));
        views.find_map(|view| Some(format!("column `{}` of `{}`", view.column_in(field)?.name, view.table.path)))
    }

    /// The physical table is redefined only if it has gained fields, which most views do not need.
    fn define_view(&mut self, view: ViewTable, physical: Table) -> Result<Arc<Table>> {
        let (shared, table) = (self.shared.clone(), view.table.clone());
        match self.definition(physical.id).ok() {
            Some(old) if old.last_column == physical.last_column => {}
            Some(_) => self.draft(physical.id)?.define(&shared, Arc::new(physical), true)?,
            None => {
                let mut state = TableState::new(Arc::new(physical), Vec::new());
                state.apply(Edit::Shelve(Vec::new()));
                self.drafts.insert(view.physical, Draft::of_new_table(state, &self.cancel));
            }
        }
        self.views.insert(table.id, Arc::new(view));
        Ok(table)
    }

    pub(crate) fn alter_view(&mut self, view: &ViewTable, alteration: &Alteration) -> Result<Arc<Table>> {
        match alteration {
            Alteration::AddColumn { column, default: None } => {
                self.add_view_column(view.table.id, &ViewColumn { column: column.clone(), policy: None, field: None })
            }
            Alteration::Rename(path) => {
                self.paths = self.paths.renamed(&view.table, path)?;
                let table = Arc::new(Table { path: path.clone(), ..Table::clone(&view.table) });
                self.views.insert(table.id, Arc::new(ViewTable { table: table.clone(), ..view.clone() }));
                Ok(table)
            }
            _ => bail!(
                Unsupported,
                "`{}` is a view table, which does not support {}",
                view.table.path,
                alteration.kind()
            ),
        }
    }

    pub(crate) fn drop_view_table(&mut self, view: &ViewTable) -> Result<()> {
        self.unlink(&view.table.path)?;
        self.views.remove(&view.table.id);
        self.draft(view.physical)?.push(Ok(vec![Step::ClearView {
            view: view.table.id,
            range: KeyRange::all(),
            is_dropped: true,
        }]))
    }

    fn note_view_read(&mut self, view: &ViewTable, ranges: Vec<KeyRange>) {
        let read = self.reads.entry(view.physical).or_default();
        read.add_keys([view_mark(view.table.id)]);
        read.add_ranges(ranges);
    }

    pub(crate) fn select_in_view(&mut self, view: &ViewTable, scan: &Scan) -> Result<(Selection, Projection)> {
        scan.predicates.iter().try_for_each(|predicate| predicate.check(&view.table))?;
        scan.index.iter().try_for_each(|name| view.table.index_position(name).map(drop))?;
        let state = self.current(view.physical)?.rows;
        let partitions = PartitionNames::of(&state, view.table.id, &scan.predicates);
        let predicates = view.stored_predicates(&scan.predicates);
        let stored = Scan { predicates, range: scan.range.clone(), ..Scan::default() };
        let ranges = partitions.within(&stored.key_ranges(&state.table));
        let selection = Selection::new(&self.shared.reader, &state, &ranges, &stored.predicates)?;
        self.shared.note_scan(&state, &selection);
        self.note_view_read(view, ranges);
        Ok((selection, Projection::of_view(view, partitions, scan)?))
    }

    pub(crate) fn view_statistics(&mut self, view: &ViewTable) -> Result<TableStatistics> {
        let (selection, _) = self.select_in_view(view, &Scan::default())?;
        let (rows, bytes) = (selection.rows(), selection.stored_bytes());
        let partitions = vec![PartitionStatistics { start: Vec::new(), end: Vec::new(), rows, bytes }];
        Ok(TableStatistics { rows, bytes, segments: selection.segments.len(), partitions })
    }

    /// Which of the row numbers are on the view's shelves.
    fn owned_rows(&mut self, view: &ViewTable, numbers: &ArrayRef) -> Result<BooleanArray> {
        let is_owned = |state: &TableState| -> BooleanArray {
            let partitions = PartitionNames::of(state, view.table.id, &[]);
            let numbers = numbers.as_primitive::<UInt64Type>().iter();
            numbers.map(|number| Some(number.is_some_and(|number| partitions.has_row(number)))).collect()
        };
        // Playing the writes so far would end the open loader, and only a new partition calls for that.
        let owned = is_owned(self.state_of(view.physical)?);
        Ok(if owned.has_false() { is_owned(&self.current(view.physical)?.rows) } else { owned })
    }

    pub(crate) fn get_in_view(&mut self, view: &ViewTable, columns: &[ColumnId], keys: &[ArrayRef]) -> Result<Found> {
        view.table.check_types(&view.table.key, keys)?;
        let owned = self.owned_rows(view, &keys[0])?;
        let partitions = PartitionNames::of(self.state_of(view.physical)?, view.table.id, &[]);
        let projection = Projection::of_view(view, partitions, &Scan::of(columns))?;
        let found = self.get_unchecked(view.physical, &projection.stored_ids(), &[filter(&keys[0], &owned)?])?;
        let positions = owned.values().set_indices_u32().collect_vec();
        let (_, arrays, rows) = found.rows.into_parts();
        let key_indices = found.key_indices.iter().map(|&at| positions[at as usize]).collect();
        Ok(Found { rows: projection.batch(arrays, rows)?, key_indices })
    }

    /// Row numbers that are not the view's are passed over.
    pub(crate) fn write_in_view(
        &mut self,
        view: Arc<ViewTable>,
        mode: WriteMode,
        columns: &[ColumnId],
        batch: &RecordBatch,
    ) -> Result<()> {
        view.table.check_types(columns, batch.columns())?;
        let owned = match columns.iter().position(|&id| id == ColumnId::ROW_NUMBER) {
            Some(_) if mode.changes_rows() && columns.contains(&ColumnId::PARTITION) => {
                return self.rewrite_in_view(&view, mode, columns, batch, &[]).map(drop);
            }
            Some(at) => &filter_record_batch(batch, &self.owned_rows(&view, batch.column(at))?)?,
            None => batch,
        };
        let shared = self.shared.clone();
        self.draft(view.physical)?.write(&shared, Some(view), mode, columns, owned)
    }

    /// Changes rows by number, and gives the columns `wanted` of the result. A row changes partition by being
    /// deleted and added again.
    pub(crate) fn rewrite_in_view(
        &mut self,
        view: &ViewTable,
        mode: WriteMode,
        columns: &[ColumnId],
        batch: &RecordBatch,
        wanted: &[ColumnId],
    ) -> Result<RecordBatch> {
        let (table, ids) = (&view.table, view.table.stored_columns());
        table.check_types(columns, batch.columns())?;
        let (schema, last) = (table.schema(wanted)?, ids.len() - 1);
        let position = |id: ColumnId| columns.iter().position(|&given| given == id);
        let numbers = |batch: &RecordBatch| position(ColumnId::ROW_NUMBER).map(|at| batch.column(at).clone());
        let order = sort_unique(&Keys::encode(numbers(batch).as_slice())).order.map(UInt32Array::from);
        let batch = order.map_or(Ok(batch.clone()), |order| take_record_batch(batch, &order))?;
        let Found { rows: old, key_indices } = self.get_in_view(view, &ids, numbers(&batch).as_slice())?;

        let found = UInt32Array::from(key_indices);
        let array = |(&id, old): (&ColumnId, &ArrayRef)| match position(id) {
            Some(at) => take(batch.column(at), &found, None),
            None if mode.keeps_omitted() || id == ColumnId::PARTITION => Ok(old.clone()),
            None => Ok(new_null_array(old.data_type(), old.len())),
        };
        let new = scan::batch(old.schema(), ids.iter().zip(old.columns()).map(array).try_collect()?, old.num_rows())?;
        let moves = distinct(old.column(last), new.column(last))?;
        let (moved, staying) = (filter_record_batch(&new, &moves)?, filter_record_batch(&new, &not(&moves)?)?);
        let writes = [
            (WriteMode::Insert, 1..last + 1, &moved),
            (WriteMode::Delete, 0..1, &moved),
            (WriteMode::Replace, 0..last, &staying),
        ];
        for (mode, part, rows) in writes.into_iter().filter(|(.., rows)| rows.num_rows() > 0) {
            self.write_in_view(view.clone().into(), mode, &ids[part.clone()], &rows.project(&part.collect_vec())?)?;
        }
        let arrays = wanted.iter().map(|id| new.column(ids.partition_point(|other| other < id)).clone());
        scan::batch(schema, arrays.collect(), new.num_rows())
    }
}
