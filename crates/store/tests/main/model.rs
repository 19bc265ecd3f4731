//! Random workloads, checked against a `BTreeMap`.

use crate::support::*;
use crate::topic_support::feed;
use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use weir_store::{Alteration, ColumnId, Comparison, KeyRange, Options, Predicate, Scan, Transaction, WriteMode};
use weir_types::topic::{ChangefeedMode, ChangefeedSpec, TopicChange};
use weir_types::{Column, ErrorKind, Result, YqlType};

/// The table's rows. With `by_tag` its key is `(id, tag)`, otherwise `id`.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Model {
    by_tag: bool,
    default_n: Option<i64>,
    indexes: BTreeSet<String>,
    has_feed: bool,
    rows: BTreeMap<(Option<i64>, Option<String>), Row>,
}

pub enum Write {
    Rows {
        mode: WriteMode,
        columns: Vec<ColumnId>,
        rows: Vec<Row>,
    },
    Import {
        columns: Vec<ColumnId>,
        rows: Vec<Row>,
        chunk_rows: usize,
    },
    DeleteRange(i64, i64),
    Truncate,
    /// Adds this one of three indexes, or drops it if it is there.
    ToggleIndex(usize),
    /// Likewise for a changefeed that starts with the rows that are there.
    ToggleFeed,
    DefaultN(Option<i64>),
    /// Drops `n`, its indexes and the changefeed, and adds it again with this default.
    RenewN(Option<i64>),
}

impl Model {
    /// Of a table whose key is `id`. It checks that the indexes match the rows.
    pub fn of(db: &Db) -> Self {
        let transaction = db.store.begin();
        let table = transaction.table("t").unwrap();
        Self {
            by_tag: false,
            default_n: table.columns[2].default_value().unwrap().map(|n| n.as_primitive::<Int64Type>().value(0)),
            indexes: table.indexes.iter().map(|index| index.name.clone()).collect(),
            has_feed: transaction.topic("t/feed").is_some(),
            rows: db.dump().into_iter().map(|row| ((row.0, None), row)).collect(),
        }
    }

    pub fn rows(&self) -> Vec<Row> {
        self.rows.values().cloned().collect()
    }

    /// Whether the write is allowed. If not, the model is left half changed.
    pub fn apply(&mut self, write: &Write) -> bool {
        let (mode, columns, rows) = match write {
            Write::Rows { mode, columns, rows } => (*mode, columns, rows),
            Write::Import { columns, rows, .. } => (WriteMode::Upsert, columns, rows),
            Write::DeleteRange(start, end) => {
                self.rows.retain(|key, _| !(Some(*start)..Some(*end)).contains(&key.0));
                return true;
            }
            Write::Truncate => {
                self.rows.clear();
                return true;
            }
            Write::ToggleIndex(which) => {
                self.indexes = &self.indexes ^ &[which.to_string()].into();
                return true;
            }
            Write::ToggleFeed => {
                self.has_feed ^= true;
                return true;
            }
            Write::DefaultN(default) => {
                self.default_n = *default;
                return true;
            }
            Write::RenewN(default) => {
                (self.default_n, self.indexes, self.has_feed) = (*default, BTreeSet::new(), false);
                self.rows.values_mut().for_each(|row| row.2 = *default);
                return true;
            }
        };
        rows.iter().all(|row| {
            let key = (row.0, row.1.clone().filter(|_| self.by_tag));
            let old = self.rows.remove(&key);
            let allowed = mode != WriteMode::Insert || old.is_none();
            let old = old.filter(|_| mode == WriteMode::Upsert).unwrap_or((None, None, self.default_n));
            let tag = if columns.contains(&TAG) { row.1.clone() } else { old.1 };
            if mode != WriteMode::Delete {
                self.rows.insert(key, (row.0, tag, if columns.contains(&N) { row.2 } else { old.2 }));
            }
            allowed
        })
    }
}

impl Write {
    pub fn random(rng: &mut StdRng, by_tag: bool, ids: i64) -> Self {
        let tags = [None, Some(""), Some("a"), Some("a\0"), Some("red"), Some("a tag too long for a view to hold")];
        let count = *[1, 1, 2, 5, ids / 20, ids / 4].choose(rng).unwrap();
        let (first, spread) = (rng.random_range(-ids / 2..ids / 2), *[count * 2, ids].choose(rng).unwrap());
        let mut random_row = || {
            let id = (rng.random_range(0..ids) > 0).then(|| (first + rng.random_range(0..spread)) % (ids / 2));
            (id, tags.choose(rng).unwrap().map(String::from), rng.random_bool(0.9).then(|| rng.random_range(0..1000)))
        };
        let rows = (0..count).map(|_| random_row()).collect();
        let choices: [&[ColumnId]; 4] = [&ALL, &[N, ID, TAG], &[TAG, ID], if by_tag { &ALL } else { &[ID, N] }];
        let columns = choices.choose(rng).unwrap().to_vec();
        let mode = match rng.random_range(0..50) {
            47.. => return Self::ToggleFeed,
            40..45 => return Self::ToggleIndex(rng.random_range(0..3)),
            45 => return Self::DefaultN(rng.random_bool(0.7).then_some(count)),
            46 => return Self::RenewN(rng.random_bool(0.7).then_some(count)),
            0 => return Self::Truncate,
            1..4 => return Self::DeleteRange(first, first + count),
            4..12 => {
                return Self::Import { columns, rows, chunk_rows: rng.random_range(count / 8..=count).max(1) as usize };
            }
            12..18 => WriteMode::Insert,
            18..24 => WriteMode::Delete,
            24..28 => WriteMode::Replace,
            _ => WriteMode::Upsert,
        };
        Self::Rows { mode, columns, rows }
    }

    pub fn run(&self, db: &Db, transaction: &mut Transaction) -> Result<()> {
        let table = transaction.table("t").unwrap();
        let ids =
            |columns: &[ColumnId]| columns.iter().map(|id| table.columns[id.0 as usize - 1].id).collect::<Vec<_>>();
        let has_feed = transaction.topic("t/feed").is_some();
        if has_feed && matches!(self, Self::ToggleFeed | Self::RenewN(_)) {
            transaction.drop_changefeed(db.table, "feed")?;
        }
        let mut alter = |alteration| transaction.alter_table(db.table, &alteration).map(drop);
        match self {
            Self::ToggleIndex(which) => alter(match (which, which.to_string()) {
                (_, name) if table.indexes.iter().any(|index| index.name == name) => Alteration::DropIndex(name),
                (0, name) => index(&name, &["n"], &[], false),
                (1, name) => index(&name, &["tag"], &["n"], false),
                (_, name) => index(&name, &["n", "tag", "id"], &[], true),
            }),
            Self::ToggleFeed if has_feed => Ok(()),
            Self::ToggleFeed => {
                let changes = vec![TopicChange::Partitions(2)];
                let spec = ChangefeedSpec { initial_scan: true, changes, ..feed(ChangefeedMode::NewAndOldImages) };
                transaction.add_changefeed(db.table, &spec).map(drop)
            }
            Self::DefaultN(default) => alter(Alteration::SetDefault("n".into(), default.map(|n| ints([n])))),
            Self::RenewN(default) => {
                table.indexes.iter().try_for_each(|index| alter(Alteration::DropIndex(index.name.clone())))?;
                alter(Alteration::DropColumn("n".into()))?;
                let column = Column::new("n", YqlType::Int64.nullable());
                alter(Alteration::AddColumn { column, default: default.map(|n| ints([n])) })
            }
            Self::Rows { mode, columns, rows } => {
                transaction.write(db.table, *mode, &ids(columns), &batch(columns, rows))
            }
            Self::Import { columns, rows, chunk_rows } => {
                let loader = transaction.loader(db.table, WriteMode::Upsert)?;
                let mut chunks: Vec<_> = rows.chunks(*chunk_rows).zip(0..).collect();
                chunks.sort_by_key(|(_, ordinal)| ordinal % 3);
                chunks
                    .iter()
                    .try_for_each(|(chunk, ordinal)| loader.stage(*ordinal, &ids(columns), &batch(columns, chunk)))?;
                transaction.finish_load(loader)
            }
            Self::DeleteRange(start, end) => {
                let range =
                    KeyRange::new(&table, Bound::Included(&[ints([*start])]), Bound::Excluded(&[ints([*end])]))?;
                transaction.delete_range(db.table, range)
            }
            Self::Truncate => transaction.delete_range(db.table, KeyRange::all()),
        }
    }
}

fn check(db: &Db, transaction: &mut Transaction, model: &Model, rng: &mut StdRng, ids: i64) {
    let (expected, table) = (model.rows(), transaction.table("t").unwrap());
    let (all, column_n) = (table.column_ids(), table.columns[2].id);
    check_indexes(&db.store, transaction, &table);
    assert_eq!(rows_of(transaction.scan_ordered(db.table, &Scan::of(&all[..])).unwrap()).unwrap(), expected);
    assert_eq!(transaction.statistics(db.table).unwrap().rows, expected.len() as u64);

    let (id, n) = (rng.random_range(-ids / 2..ids / 2), rng.random_range(0..1000));
    type Condition<'a> = (Predicate, &'a dyn Fn(&Row) -> bool);
    let conditions: [Condition; 10] = [
        (Predicate::In(column_n, ints(n..n + 9)), &|row| row.2.is_some_and(|own| (n..n + 9).contains(&own))),
        (compare(ID, Comparison::Gt, id), &|row| row.0.is_some_and(|own| own > id)),
        (compare(ID, Comparison::LtEq, id), &|row| row.0.is_some_and(|own| own <= id)),
        (Predicate::In(ID, ints([id + 7, id, id + 1])), &|row| [id, id + 1, id + 7].map(Some).contains(&row.0)),
        (Predicate::IsNull(ID), &|row| row.0.is_none()),
        (Predicate::Compare(TAG, Comparison::Eq, text("red")), &|row| row.1.as_deref() == Some("red")),
        (Predicate::Compare(TAG, Comparison::Gt, text("a")), &|row| row.1.as_deref() > Some("a")),
        (compare(column_n, Comparison::Lt, n), &|row| row.2.is_some_and(|own| own < n)),
        (Predicate::IsNull(column_n), &|row| row.2.is_none()),
        (Predicate::IsNotNull(TAG), &|row| row.1.is_some()),
    ];
    let count = rng.random_range(0..3);
    let chosen: Vec<_> = conditions.sample(rng, count).collect();
    let holds = |row: &&Row| chosen.iter().all(|(_, holds)| holds(row));
    let predicates: Vec<_> = chosen.iter().map(|(predicate, _)| predicate.clone()).collect();
    let mut scanned = scan(&db.store, transaction, db.table, &predicates).unwrap();
    scanned.sort();
    assert!(scanned.iter().filter(holds).eq(expected.iter().filter(holds)), "{predicates:?}");

    let mut wanted: Vec<Row> = expected.sample(rng, 5).cloned().collect();
    wanted.push(row(id, "red", 0));
    let key = if model.by_tag { &[ID, TAG][..] } else { &[ID] };
    let found = transaction.get(db.table, &all, batch(key, &wanted).columns()).unwrap();
    let stored = |row: &Row| model.rows.get(&(row.0, row.1.clone().filter(|_| model.by_tag))).cloned();
    let expected: (Vec<u32>, Vec<Row>) = (0..).zip(&wanted).filter_map(|(at, row)| Some((at, stored(row)?))).unzip();
    assert_eq!((found.key_indices, rows_of([Ok(found.rows)]).unwrap()), expected);
}

fn run(seed: u64, options: &Options, ids: i64, rounds: usize) {
    let rng = &mut StdRng::seed_from_u64(seed);
    let by_tag = seed % 2 == 1;
    let mut db = Db::with(options.clone(), &spec("t", if by_tag { &["id", "tag"] } else { &["id"] }));
    let mut model = Model { by_tag, ..Model::default() };
    let mut earlier = (db.store.begin(), model.clone());
    for round in 0..rounds {
        let (mut transaction, mut changed) = (db.store.begin(), model.clone());
        let (mut allowed, mut outcome) = (true, Ok(()));
        for _ in 0..rng.random_range(1..4) {
            let write = Write::random(rng, by_tag, ids);
            allowed &= changed.apply(&write);
            outcome = outcome.and_then(|()| write.run(&db, &mut transaction));
            if allowed && rng.random_bool(0.15) {
                check(&db, &mut transaction, &changed, rng, ids);
            }
        }
        match rng.random_range(0..12) {
            0 | 1 => db.store.flush().unwrap(),
            2 => db.store.compact().unwrap(),
            3..6 => db.store.maintain().unwrap(),
            _ => {}
        }
        let outcome = outcome.and_then(|()| transaction.commit()?.wait()).map_err(|error| error.kind);
        assert_eq!(outcome, if allowed { Ok(()) } else { Err(ErrorKind::Precondition) }, "seed {seed}, round {round}");
        if allowed {
            model = changed;
        }
        if rng.random_bool(0.1) {
            check(&db, &mut earlier.0, &earlier.1, rng, ids);
            db = if rng.random() {
                db.reopened(options.clone())
            } else {
                Db::on(db.disk.reboot(weir_files::Loss::Unsynced), options.clone()).unwrap()
            };
            earlier = (db.store.begin(), model.clone());
        }
        check(&db, &mut db.store.begin(), &model, rng, ids);
        if round % 4 == 3 {
            db.check_feed();
        }
    }
}

/// `WEIR_SEEDS` asks for a longer search.
pub fn seeds(usual: u64) -> std::ops::Range<u64> {
    0..std::env::var("WEIR_SEEDS").map_or(usual, |count| count.parse().unwrap())
}

#[test]
fn random_workloads_match_a_map() {
    seeds(6).for_each(|seed| run(seed, &tiny(), 400, 40));
}

#[test]
fn random_workloads_match_a_map_with_background_threads() {
    seeds(2).for_each(|seed| run(1000 + seed, &Options { background: true, ..tiny() }, 400, 40));
}

#[test]
fn random_workloads_match_a_map_across_blocks() {
    let options = Options { segment_bytes: 2 << 20, merge_bytes: 1 << 20, ..roomy() };
    seeds(2).for_each(|seed| run(2000 + seed, &options, 50_000, 4));
}
