//! A store on a simulated disk, with one table `t (id Int64?, tag Utf8?, n Int64?)`.

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, StringViewArray};
use arrow::datatypes::Int64Type;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use weir_files::{Disk, SimDisk};
use weir_store::{
    Alteration, ColumnId, Comparison, Options, Predicate, Scan, Store, TableId, TableSpec, Transaction, WriteMode,
};
use weir_types::{Column, Result, YqlType};

pub const ID: ColumnId = ColumnId(1);
pub const TAG: ColumnId = ColumnId(2);
pub const N: ColumnId = ColumnId(3);
pub const ALL: [ColumnId; 3] = [ID, TAG, N];

pub type Row = (Option<i64>, Option<String>, Option<i64>);

pub fn row(id: i64, tag: &str, n: i64) -> Row {
    (Some(id), Some(tag.into()), Some(n))
}

pub fn rows(ids: impl IntoIterator<Item = i64>, tag: &str) -> Vec<Row> {
    ids.into_iter().map(|id| row(id, tag, id)).collect()
}

/// `0..count` in a scattered order. `count` must not be a multiple of 7919.
pub fn shuffled(count: i64) -> impl Iterator<Item = i64> {
    (0..count).map(move |index| index * 7919 % count)
}

/// Thresholds so low that a few dozen rows make a segment.
pub fn tiny() -> Options {
    Options {
        cache_bytes: 1 << 20,
        memtable_bytes: 16 << 10,
        merge_bytes: 16 << 10,
        segment_bytes: 16 << 10,
        background: false,
        clock: None,
        salvage: false,
    }
}

pub fn roomy() -> Options {
    Options { background: false, ..Options::default() }
}

pub fn open(disk: &SimDisk, options: Options) -> Result<Store> {
    Store::open(Arc::new(disk.clone()), "/db", options)
}

pub fn segment_files(disk: &SimDisk) -> Vec<PathBuf> {
    disk.list(Path::new("/db/segments")).unwrap()
}

pub fn spec(path: &str, key: &[&str]) -> TableSpec {
    let columns = [("id", YqlType::Int64), ("tag", YqlType::Utf8), ("n", YqlType::Int64)];
    TableSpec {
        path: path.into(),
        columns: columns.map(|(name, ty)| Column::new(name, ty.nullable())).into(),
        key: key.iter().map(|name| name.to_string()).collect(),
        ..TableSpec::default()
    }
}

pub fn index(name: &str, columns: &[&str], cover: &[&str], is_unique: bool) -> Alteration {
    let names = |names: &[&str]| names.iter().map(|name| name.to_string()).collect();
    Alteration::AddIndex { name: name.into(), columns: names(columns), cover: names(cover), is_unique }
}

/// Checks that each index leads to exactly the rows that the table has.
pub fn check_indexes(store: &Store, transaction: &mut Transaction, table: &weir_store::Table) {
    let mut read = |scan: Scan| {
        let units = transaction.scan(table.id, &scan).unwrap();
        let mut rows = rows_of(units.iter().flat_map(|unit| unit.read(store.reader()))).unwrap();
        rows.sort();
        rows
    };
    let (columns, names) = (&table.column_ids()[..3], table.indexes.iter().map(|index| index.name.clone()));
    let expected = read(Scan::of(columns));
    names.for_each(|name| assert_eq!(read(Scan { index: Some(name), ..Scan::of(columns) }), expected));
}

pub fn ints(values: impl IntoIterator<Item = i64>) -> ArrayRef {
    Arc::new(Int64Array::from_iter_values(values))
}

pub fn text(value: &str) -> ArrayRef {
    Arc::new(StringViewArray::from_iter_values([value]))
}

pub fn compare(column: ColumnId, comparison: Comparison, value: i64) -> Predicate {
    Predicate::Compare(column, comparison, ints([value]))
}

pub fn batch_of(arrays: Vec<ArrayRef>) -> RecordBatch {
    RecordBatch::try_from_iter(arrays.into_iter().map(|array| ("", array))).unwrap()
}

pub fn batch(columns: &[ColumnId], rows: &[Row]) -> RecordBatch {
    let array = |&column: &ColumnId| -> ArrayRef {
        match column {
            ID => Arc::new(rows.iter().map(|row| row.0).collect::<Int64Array>()),
            TAG => Arc::new(rows.iter().map(|row| row.1.as_deref()).collect::<StringViewArray>()),
            _ => Arc::new(rows.iter().map(|row| row.2).collect::<Int64Array>()),
        }
    };
    batch_of(columns.iter().map(array).collect())
}

pub fn rows_of(batches: impl IntoIterator<Item = Result<RecordBatch>>) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for batch in batches {
        let batch = batch?;
        let number = |at: usize| batch.column(at).as_primitive::<Int64Type>();
        let tags = batch.column(1).as_string_view().iter().map(|tag| tag.map(String::from));
        rows.extend(itertools::izip!(number(0), tags, number(2)));
    }
    Ok(rows)
}

pub fn create(store: &Store, spec: &TableSpec) -> Result<TableId> {
    let mut transaction = store.begin();
    let table = transaction.create_table(spec)?;
    transaction.commit()?.wait().map(|()| table.id)
}

/// `ALL`, unless `n` was dropped and added again.
pub fn first_columns(transaction: &Transaction, table: TableId) -> Vec<ColumnId> {
    let table = transaction.tables().into_iter().find(|found| found.id == table);
    table.map_or(ALL.into(), |table| table.column_ids()[..3].into())
}

/// In the order of the units.
pub fn scan(
    store: &Store,
    transaction: &mut Transaction,
    table: TableId,
    predicates: &[Predicate],
) -> Result<Vec<Row>> {
    let columns = first_columns(transaction, table);
    let units = transaction.scan(table, &Scan { predicates: predicates.to_vec(), ..Scan::of(columns) })?;
    let rows = rows_of(units.iter().flat_map(|unit| unit.read(store.reader())))?;
    assert_eq!(units.iter().map(|unit| unit.rows()).sum::<u64>(), rows.len() as u64);
    Ok(rows)
}

pub struct Db {
    pub disk: SimDisk,
    pub store: Store,
    pub table: TableId,
}

impl Db {
    pub fn new(options: Options) -> Self {
        Self::with(options, &spec("t", &["id"]))
    }

    pub fn with(options: Options, spec: &TableSpec) -> Self {
        let disk = SimDisk::new();
        let store = open(&disk, options).unwrap();
        Self { table: create(&store, spec).unwrap(), disk, store }
    }

    pub fn on(disk: SimDisk, options: Options) -> Result<Self> {
        let store = open(&disk, options)?;
        Ok(Self { table: store.begin().table("t").expect("the table was created").id, disk, store })
    }

    pub fn reopened(self, options: Options) -> Self {
        self.store.close().unwrap();
        Self::on(self.disk, options).unwrap()
    }

    pub fn writing(&self, mode: WriteMode, columns: &[ColumnId], rows: &[Row]) -> Result<Transaction> {
        let mut transaction = self.store.begin();
        transaction.write(self.table, mode, columns, &batch(columns, rows))?;
        Ok(transaction)
    }

    pub fn write(&self, mode: WriteMode, columns: &[ColumnId], rows: &[Row]) -> Result<()> {
        self.writing(mode, columns, rows)?.commit()?.wait()
    }

    pub fn change<T>(&self, change: impl FnOnce(&mut Transaction) -> Result<T>) -> Result<()> {
        let mut transaction = self.store.begin();
        change(&mut transaction)?;
        transaction.commit()?.wait()
    }

    pub fn alter(&self, alteration: Alteration) -> Result<()> {
        self.change(|transaction| transaction.alter_table(self.table, &alteration))
    }

    pub fn upsert(&self, rows: &[Row]) {
        self.write(WriteMode::Upsert, &ALL, rows).unwrap();
    }

    /// Stages the chunks last first.
    pub fn loading(&self, columns: &[ColumnId], rows: &[Row], chunk_rows: usize) -> Result<Transaction> {
        let mut transaction = self.store.begin();
        let loader = transaction.loader(self.table, WriteMode::Upsert)?;
        for (ordinal, chunk) in rows.chunks(chunk_rows).enumerate().rev() {
            loader.stage(ordinal as u64, columns, &batch(columns, chunk))?;
        }
        transaction.finish_load(loader)?;
        Ok(transaction)
    }

    pub fn import(&self, rows: &[Row], chunk_rows: usize) -> Result<()> {
        self.loading(&ALL, rows, chunk_rows)?.commit()?.wait()
    }

    pub fn get(&self, transaction: &mut Transaction, id: i64) -> Option<Row> {
        rows_of([transaction.get(self.table, &ALL, &[ints([id])]).map(|found| found.rows)]).unwrap().pop()
    }

    /// Sorted.
    pub fn matching(&self, predicates: &[Predicate]) -> Result<Vec<Row>> {
        let mut rows = scan(&self.store, &mut self.store.begin(), self.table, predicates)?;
        rows.sort();
        Ok(rows)
    }

    pub fn dump(&self) -> Vec<Row> {
        let mut transaction = self.store.begin();
        if let Some(table) = transaction.table("t").filter(|table| !table.indexes.is_empty()) {
            check_indexes(&self.store, &mut transaction, &table);
        }
        self.matching(&[]).unwrap()
    }

    pub fn segments(&self) -> usize {
        self.store.begin().statistics(self.table).unwrap().segments
    }
}
