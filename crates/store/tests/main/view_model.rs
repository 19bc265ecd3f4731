//! Random work on views of one physical table, against lists of rows: with reopening, and with power loss.

use crate::support::*;
use arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch, StringViewArray};
use arrow::compute::{concat_batches, filter};
use rand::prelude::*;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;
use weir_files::{Loss, SimDisk};
use weir_store::{ColumnId, Comparison, KeyRange, Needle, Predicate, Scan, Store, TableId, Transaction, WriteMode};
use weir_types::Result;
use weir_types::view_table::{DEFAULT_PARTITION, Policy, ViewColumn};

pub const PARTITION: ColumnId = ColumnId::PARTITION;
const VIEWS: [&str; 3] = ["a", "b", "c"];
const PARTITIONS: [&str; 6] = [DEFAULT_PARTITION, "p1", "p2", "p3", "p4", "a partition with a long name"];

pub type Placed = (String, Row);

/// The columns of `spec`. In `b` the two numbers have each other's fields, and `c` has a field of its own.
pub fn create_view(transaction: &mut Transaction, path: &str) -> Result<TableId> {
    let field = |name: &str| match (path, name) {
        ("b", "n") => Some("v_1_y_tlong_id".to_owned()),
        ("c", "tag") => Some("own_y_utf8_id".to_owned()),
        _ => None,
    };
    let columns = spec(path, &[]).columns.into_iter();
    let columns: Vec<_> =
        columns.map(|column| ViewColumn { field: field(&column.name), column, policy: None }).collect();
    transaction.create_view_table(path, "physical", Policy::All, &columns).map(|table| table.id)
}

pub fn placed_batch(rows: &[Placed]) -> RecordBatch {
    let (names, rows): (Vec<_>, Vec<_>) = rows.iter().cloned().unzip();
    batch_of([batch(&ALL, &rows).columns(), &[Arc::new(StringViewArray::from(names)) as ArrayRef]].concat())
}

fn read(
    store: &Store,
    transaction: &mut Transaction,
    view: TableId,
    predicates: Vec<Predicate>,
) -> Result<RecordBatch> {
    let scan = Scan { predicates, ..Scan::of([ID, TAG, N, PARTITION, ColumnId::ROW_NUMBER]) };
    let schema = transaction.table_by_id(view).unwrap().schema(&scan.columns)?;
    let units = transaction.scan(view, &scan)?;
    let rows =
        concat_batches(&schema, &units.iter().flat_map(|unit| unit.read(store.reader())).collect::<Result<Vec<_>>>()?)?;
    let ordered = transaction.scan_ordered(view, &scan)?.collect::<Result<Vec<_>>>()?;
    assert_eq!(concat_batches(&schema, &ordered)?, rows);
    Ok(rows)
}

fn placed_rows(rows: &RecordBatch) -> Vec<Placed> {
    let names = rows.column(3).as_string_view().iter().map(|name| name.unwrap().to_owned());
    itertools::sorted(names.zip(rows_of([Ok(rows.clone())]).unwrap())).collect()
}

/// Sorted.
pub fn view_rows(
    store: &Store,
    transaction: &mut Transaction,
    view: TableId,
    predicates: Vec<Predicate>,
) -> Vec<Placed> {
    placed_rows(&read(store, transaction, view, predicates).unwrap())
}

#[derive(Debug)]
pub enum Change {
    Drop,
    Insert(Vec<Placed>),
    Import {
        partition: &'static str,
        rows: Vec<Row>,
        overwrites: bool,
    },
    /// These three take the rows whose `id` leaves this over from 5.
    Retag(i64, String),
    Move(i64, &'static str),
    Delete {
        over: i64,
        on_physical: bool,
    },
    Truncate,
}

#[derive(Debug, Default, Clone, PartialEq)]
pub struct Model(BTreeMap<&'static str, Vec<Placed>>);

fn random_tag(rng: &mut StdRng) -> String {
    format!("{} {}", ["heron", "Egret", "水坝", "Плотина"].choose(rng).unwrap(), rng.random_range(0..10_000_000))
}

pub fn random_change(rng: &mut StdRng) -> (&'static str, Change) {
    let (partition, over) = (*PARTITIONS.choose(rng).unwrap(), rng.random_range(0..5));
    let row =
        |rng: &mut StdRng| (Some(rng.random_range(0..50)), rng.random_ratio(9, 10).then(|| random_tag(rng)), Some(-1));
    let (count, spread) = (*[1, 2, 40, 90].choose(rng).unwrap(), *[1, 3, 6].choose(rng).unwrap());
    let change = match rng.random_range(0..20) {
        0 => Change::Drop,
        1 => Change::Truncate,
        2..8 => {
            Change::Insert((0..count).map(|_| (PARTITIONS[rng.random_range(0..spread)].into(), row(rng))).collect())
        }
        8..13 => Change::Import { partition, rows: (0..count).map(|_| row(rng)).collect(), overwrites: rng.random() },
        13..15 => Change::Retag(over, random_tag(rng)),
        15..17 => Change::Move(over, partition),
        _ => Change::Delete { over, on_physical: rng.random() },
    };
    (VIEWS.choose(rng).unwrap(), change)
}

impl Change {
    /// A view that is not there is made first.
    pub fn run(&self, store: &Store, transaction: &mut Transaction, path: &str) -> Result<()> {
        let view = transaction.table(path).map_or_else(|| create_view(transaction, path), |table| Ok(table.id))?;
        let mut set = |table, mode, over: i64, value: Option<(ColumnId, &str)>| {
            let rows = read(store, transaction, view, Vec::new())?;
            let is_taken: BooleanArray =
                rows_of([Ok(rows.clone())])?.iter().map(|row| Some(row.0? % 5 == over)).collect();
            let (mut ids, mut arrays) = (vec![ColumnId::ROW_NUMBER], vec![filter(rows.column(4), &is_taken)?]);
            if let Some((id, value)) = value {
                ids.push(id);
                arrays.push(Arc::new(StringViewArray::from(vec![value; is_taken.true_count()])));
            }
            transaction.write(table, mode, &ids, &batch_of(arrays))
        };
        match self {
            Self::Drop => transaction.drop_table(view),
            Self::Truncate => transaction.delete_range(view, KeyRange::all()),
            Self::Insert(rows) => {
                transaction.write(view, WriteMode::Insert, &[ID, TAG, N, PARTITION], &placed_batch(rows))
            }
            Self::Import { partition, rows, overwrites } => {
                let loader = transaction.partition_loader(view, partition)?;
                rows.chunks(40).zip(0..).try_for_each(|(rows, at)| loader.stage(at, &ALL, &batch(&ALL, rows)))?;
                overwrites.then(|| transaction.clear_partition(view, partition)).transpose()?;
                transaction.finish_load(loader)
            }
            Self::Retag(over, tag) => set(view, WriteMode::Update, *over, Some((TAG, tag))),
            Self::Move(over, partition) => set(view, WriteMode::Update, *over, Some((PARTITION, partition))),
            Self::Delete { over, on_physical } => {
                let physical = store.begin().table("physical").filter(|_| *on_physical);
                set(physical.map_or(view, |table| table.id), WriteMode::Delete, *over, None)
            }
        }
    }
}

impl Model {
    pub fn apply(&mut self, path: &'static str, change: &Change) {
        let rows = self.0.entry(path).or_default();
        let is_taken = |(_, row): &Placed, over: &i64| row.0.unwrap() % 5 == *over;
        match change {
            Change::Drop => return drop(self.0.remove(path)),
            Change::Truncate => rows.clear(),
            Change::Insert(added) => rows.extend_from_slice(added),
            Change::Import { partition, rows: added, overwrites } => {
                rows.retain(|(name, _)| !overwrites || name != partition);
                rows.extend(added.iter().map(|row| (partition.to_string(), row.clone())));
            }
            Change::Retag(over, tag) => {
                rows.iter_mut().filter(|row| is_taken(row, over)).for_each(|(_, row)| row.1 = Some(tag.clone()));
            }
            Change::Move(over, to) => {
                rows.iter_mut().filter(|row| is_taken(row, over)).for_each(|row| row.0 = to.to_string())
            }
            Change::Delete { over, .. } => rows.retain(|row| !is_taken(row, over)),
        }
        rows.sort();
    }

    pub fn of(store: &Store, transaction: &mut Transaction) -> Self {
        let mut rows =
            |path| transaction.table(path).map(|view| (path, view_rows(store, transaction, view.id, Vec::new())));
        let model = Self(VIEWS.into_iter().filter_map(&mut rows).collect());
        let stored = transaction.table("physical").map_or(0, |table| transaction.statistics(table.id).unwrap().rows);
        assert_eq!(stored, model.0.values().flatten().count() as u64);
        model
    }

    fn check_reads(&self, store: &Store, transaction: &mut Transaction, rng: &mut StdRng) {
        let Some((path, rows)) = self.0.iter().choose(rng) else { return };
        let (view, partition) = (transaction.table(path).unwrap().id, *PARTITIONS.choose(rng).unwrap());
        let counts = itertools::Itertools::dedup_with_count(rows.iter().map(|(name, _)| name.clone()));
        assert_eq!(
            transaction.view_partitions(view).unwrap(),
            counts.map(|(count, name)| (name, count as u64)).collect::<Vec<_>>()
        );
        assert_eq!(transaction.statistics(view).unwrap().rows, rows.len() as u64);

        let tag = rows.choose(rng).and_then(|(_, row)| row.1.clone()).unwrap_or("p".into());
        let part: String = tag.chars().skip(rng.random_range(0..9)).take(rng.random_range(1..9)).collect();
        let predicates = vec![
            Predicate::Compare(PARTITION, Comparison::LtEq, text(partition)),
            Predicate::Contains(vec![TAG, PARTITION], Needle::new(part.as_bytes(), false).unwrap()),
        ];
        let holds = |(name, row): &&Placed| row.1.iter().chain([name]).any(|text| text.contains(&part));
        let expected: Vec<_> = rows.iter().filter(|(name, _)| **name <= *partition).filter(holds).cloned().collect();
        assert_eq!(view_rows(store, transaction, view, predicates), expected);
    }
}

fn upkeep(store: &Store, rng: &mut StdRng) -> Result<()> {
    match rng.random_range(0..10) {
        0 => store.flush(),
        1 => store.maintain(),
        2 => store.compact(),
        3 => store.erase(Duration::ZERO, || Ok(())),
        _ => Ok(()),
    }
}

#[test]
fn random_work_on_views_matches_lists() {
    for seed in 0..std::env::var("WEIR_SEEDS").map_or(4, |seeds| seeds.parse().unwrap()) {
        let (rng, disk, mut model) = (&mut StdRng::seed_from_u64(seed), SimDisk::new(), Model::default());
        for _ in 0..3 {
            let store = open(&disk, tiny()).unwrap();
            for _ in 0..10 {
                let (mut transaction, mut changed) = (store.begin(), model.clone());
                for _ in 0..rng.random_range(1..4) {
                    let (path, change) = random_change(rng);
                    change.run(&store, &mut transaction, path).unwrap();
                    changed.apply(path, &change);
                }
                if rng.random() {
                    changed.check_reads(&store, &mut transaction, rng);
                }
                if rng.random_ratio(9, 10) {
                    transaction.commit().unwrap().wait().unwrap();
                    model = changed;
                } else {
                    drop(transaction);
                }
                upkeep(&store, rng).unwrap();
                assert_eq!(Model::of(&store, &mut store.begin()), model, "seed {seed}");
                model.check_reads(&store, &mut store.begin(), rng);
            }
        }
    }
}

/// Runs until the first error, and gives what the views may then hold.
fn run_until_error(disk: &SimDisk) -> [Model; 2] {
    let (rng, mut model) = (&mut StdRng::seed_from_u64(3), Model::default());
    let Ok(store) = open(disk, tiny()) else { return Default::default() };
    for round in 0..9 {
        let (acknowledged, (path, change), mut transaction) = (model.clone(), random_change(rng), store.begin());
        model.apply(path, &change);
        if change.run(&store, &mut transaction, path).and_then(|()| transaction.commit()?.wait()).is_err() {
            return [acknowledged, model];
        } else if round % 4 == 3 && store.erase(Duration::ZERO, || Ok(())).is_err() {
            break;
        }
    }
    [model.clone(), model]
}

#[test]
fn power_loss_at_any_step_keeps_views_with_their_rows() {
    let whole = SimDisk::new();
    assert!(run_until_error(&whole)[0].0.values().flatten().count() > 50);
    for step in 0..=whole.steps() {
        let disk = SimDisk::new();
        disk.fail_from(step);
        let allowed = run_until_error(&disk);
        let store = open(&disk.reboot(Loss::ALL[step % Loss::ALL.len()]), tiny()).unwrap();
        let mut recovered = Model::of(&store, &mut store.begin());
        assert!(allowed.contains(&recovered), "step {step}");

        // Neither a shelf nor a row number may be issued again.
        let (mut transaction, change) =
            (store.begin(), Change::Insert(["new", "p1"].map(|name| (name.into(), row(1, "", 1))).into()));
        change.run(&store, &mut transaction, "a").unwrap();
        recovered.apply("a", &change);
        assert_eq!(Model::of(&store, &mut transaction), recovered, "step {step}");
    }
}
