//! View tables: their definitions, what they share, and how their transactions meet.

use crate::durability::fixture;
use crate::support::*;
use crate::view_model::{PARTITION, Placed, create_view, placed_batch, view_rows};
use arrow::array::{AsArray, BooleanArray, StringViewArray};
use std::sync::Arc;
use weir_files::{Loss, SimDisk};
use weir_store::{
    Alteration, ColumnId, Comparison, KeyRange, Needle, Options, Predicate, Scan, Transaction, WriteMode,
};
use weir_types::view_table::{DEFAULT_PARTITION, Policy, ViewColumn};
use weir_types::{Column, ErrorKind, Result, YqlType};

/// Its table is the view `a`.
fn with_view(options: Options) -> Db {
    let disk = SimDisk::new();
    let store = open(&disk, options).unwrap();
    let mut transaction = store.begin();
    let table = create_view(&mut transaction, "a").unwrap();
    transaction.commit().unwrap().wait().unwrap();
    Db { disk, store, table }
}

fn column(name: &str, ty: YqlType, field: Option<&str>) -> ViewColumn {
    ViewColumn { column: Column::new(name, ty.nullable()), policy: None, field: field.map(String::from) }
}

fn placed(partition: &str, rows: Vec<Row>) -> Vec<Placed> {
    rows.into_iter().map(|row| (partition.into(), row)).collect()
}

fn adding(db: &Db, partition: &str, id: i64) -> Transaction {
    let (mut transaction, rows) = (db.store.begin(), placed_batch(&placed(partition, rows([id], "added"))));
    transaction.write(db.table, WriteMode::Insert, &[ID, TAG, N, PARTITION], &rows).unwrap();
    transaction
}

fn commit(transaction: Transaction) -> Result<(), ErrorKind> {
    transaction.commit().and_then(|committed| committed.wait()).map_err(|error| error.kind)
}

fn contents(db: &Db) -> Vec<Placed> {
    view_rows(&db.store, &mut db.store.begin(), db.table, Vec::new())
}

#[test]
fn fields_are_reused_across_views_and_never_within_one() {
    let db = with_view(roomy());
    let mut transaction = db.store.begin();
    let hidden = ViewColumn { policy: Some(Policy::CombineOnly), ..column("s", YqlType::String, None) };
    let columns = [column("x", YqlType::Int64, None), column("y", YqlType::Int64, Some("v_1_y_tlong_id")), hidden];
    let id = transaction.create_view_table("dir/b", "physical", Policy::FieldOnly, &columns).unwrap().id;
    transaction.add_view_column(id, &column("z", YqlType::Int64, None)).unwrap();
    let view = transaction.view_table(id).unwrap();
    let fields: Vec<_> = view.fields.iter().map(|field| format!("{} {}", field.name, field.policy.name())).collect();
    assert_eq!(
        fields,
        [
            "v_2_y_tlong_id fieldonly",
            "v_1_y_tlong_id fieldonly",
            "v_1_y_string_id combineonly",
            "v_3_y_tlong_id fieldonly"
        ]
    );
    assert_eq!(
        view.table.columns.iter().map(|column| &column.name).collect::<Vec<_>>(),
        ["x", "y", "s", "z", "ydbpartition"]
    );
    assert_eq!(transaction.table("physical").unwrap().columns.len(), 5);
    let paths = transaction.views_of(view.physical).unwrap().into_iter().map(|view| view.table.path.clone());
    assert_eq!(paths.collect::<Vec<_>>(), ["a", "dir/b"]);
    assert_eq!((transaction.views_of(id), transaction.catalog_version()), (None, None));
}

#[test]
fn what_cannot_be_done_is_refused_by_name() {
    let db = with_view(roomy());
    create(&db.store, &spec("plain", &["id"])).unwrap();
    let (mut transaction, view) = (db.store.begin(), db.table);
    let physical = transaction.table("physical").unwrap().id;
    let mut make =
        |physical, columns: &[ViewColumn]| transaction.create_view_table("v", physical, Policy::All, columns).map(drop);
    let (x, y) = (column("x", YqlType::Double, Some("f")), column("y", YqlType::Double, Some("f")));
    let required = ViewColumn { column: Column::new("r", YqlType::Int64), ..x.clone() };
    let outcomes = [
        (make("physical", &[x.clone(), y]), "columns `x` and `y` of `v` cannot both be in field `f`"),
        (make("physical", &[column("x", YqlType::Double, Some("v_2_y_tlong_id"))]), "is Int64 for column `n` of `a`"),
        (make("new", &[column("ydbpartion", YqlType::Utf8, None)]), "`ydbpartion` is built into"),
        (make("plain", std::slice::from_ref(&x)), "`plain` is not a physical table"),
        (make("v", &[x]), "`v` already exists"),
        (make("physical", &[]), "at least one column"),
        (
            transaction.add_view_column(view, &column("m", YqlType::Int64, Some("v_1_y_tlong_id"))).map(drop),
            "`id` and `m`",
        ),
        (transaction.add_view_column(view, &required).map(drop), "cannot be NOT NULL"),
        (
            transaction.alter_table(view, &index("i", &["n"], &[], false)).map(drop),
            "does not support secondary indexes",
        ),
        (transaction.alter_table(physical, &Alteration::ResetTtl).map(drop), "does not support TTL"),
        (transaction.drop_table(physical), "such as `a`; drop those first"),
        (
            transaction.write(physical, WriteMode::Insert, &[ID], &batch_of(vec![ints([1])])),
            "write to one of its views",
        ),
        (transaction.clear_partition(physical, "p"), "`physical` is not a view table"),
        (transaction.clear_partition(view, &"p".repeat(5000)), "at most 4096 bytes"),
        (
            transaction.partition_loader(view, "p").unwrap().stage(0, &[PARTITION], &batch_of(vec![text("q")])),
            "cannot have a column",
        ),
    ];
    for (outcome, expected) in outcomes {
        assert!(outcome.as_ref().is_err_and(|error| error.message.contains(expected)), "{expected}: {outcome:?}");
    }
    assert_eq!(transaction.tables().len(), 3);
    transaction.drop_table(view).and_then(|()| transaction.drop_table(physical)).unwrap();
    assert_eq!((commit(transaction), db.store.begin().tables().len()), (Ok(()), 1));
}

#[test]
fn a_view_keeps_its_order_its_duplicates_and_its_not_null() {
    let db = with_view(tiny());
    let all = [rows([3, 3, 1], "small"), rows(shuffled(200), "large"), rows([3], "small")];
    all.iter().for_each(|rows| db.import(rows, 50).unwrap());
    db.alter(Alteration::Rename("moved".into())).unwrap();
    db.change(|transaction| transaction.add_view_column(db.table, &column("more", YqlType::Int64, None))).unwrap();
    assert_eq!(scan(&db.store, &mut db.store.begin(), db.table, &[]).unwrap(), all.concat());
    assert_eq!(db.matching(&[Predicate::IsNull(ColumnId(4))]).unwrap().len(), 204);
    assert_eq!(db.store.begin().estimated_rows(db.table).unwrap(), 204);

    let mut transaction = db.store.begin();
    let required = ViewColumn { column: Column::new("r", YqlType::Int64), policy: None, field: None };
    let strict = transaction.create_view_table("strict", "physical", Policy::All, &[required]).unwrap().id;
    let refused = transaction.write(strict, WriteMode::Insert, &[PARTITION], &batch_of(vec![text("p")]));
    assert!(refused.unwrap_err().message.contains("column `r` of `strict` is NOT NULL"));
}

#[test]
fn a_row_that_names_no_partition_is_in_the_default_one() {
    let db = with_view(roomy());
    let mut transaction = db.store.begin();
    let loader = transaction.loader(db.table, WriteMode::Upsert).unwrap();
    let names = batch_of(vec![Arc::new(StringViewArray::from(vec![Some("p"), None]))]);
    loader.stage_with_gaps(0, &[PARTITION], &names, vec![(PARTITION, BooleanArray::from(vec![false, true]))]).unwrap();
    transaction.finish_load(loader).unwrap();
    let returned =
        transaction.write_returning(db.table, WriteMode::Insert, &[ID], &batch_of(vec![ints([1])]), &[PARTITION]);
    assert_eq!(returned.unwrap().column(0).as_string_view().value(0), DEFAULT_PARTITION);
    assert_eq!(transaction.view_partitions(db.table).unwrap(), [("p".into(), 1), (DEFAULT_PARTITION.into(), 2)]);
}

#[test]
fn the_row_numbers_of_one_view_reach_no_row_through_another() {
    let db = with_view(roomy());
    let mut transaction = adding(&db, "p", 1);
    let (other, key) = (create_view(&mut transaction, "b").unwrap(), [ColumnId::ROW_NUMBER]);
    let numbers = transaction.scan_ordered(db.table, &Scan::of(key)).unwrap().next().unwrap().unwrap();
    assert_eq!(transaction.get(other, &ALL, numbers.columns()).unwrap().key_indices, [] as [u32; 0]);
    transaction.write(other, WriteMode::Delete, &key, &numbers).unwrap();

    let change = batch_of(vec![numbers.column(0).clone(), text("q")]);
    let moved = transaction.write_returning(db.table, WriteMode::Update, &[key[0], PARTITION], &change, &[ID, TAG, N]);
    assert_eq!(rows_of([moved]).unwrap(), rows([1], "added"));
    assert_eq!((commit(transaction), contents(&db)), (Ok(()), placed("q", rows([1], "added"))));
}

#[test]
fn blind_writers_abort_neither_each_other_nor_for_new_fields() {
    let db = with_view(roomy());
    let (first, second, mut overwriting) = (adding(&db, "new", 1), adding(&db, "new", 2), db.store.begin());
    overwriting.clear_partition(db.table, "new").unwrap();
    db.change(|transaction| create_view(transaction, "c")).unwrap();
    assert_eq!([first, overwriting, second].map(commit), [Ok(()); 3]);
    assert_eq!(contents(&db), placed("new", rows([2], "added")));

    let mut emptying = db.store.begin();
    emptying.delete_range(db.table, KeyRange::all()).unwrap();
    assert_eq!([adding(&db, "newer", 3), emptying].map(commit), [Ok(()); 2]);
    assert_eq!(contents(&db), []);
}

#[test]
fn a_reader_aborts_only_for_what_it_could_have_seen() {
    let db = with_view(roomy());
    db.change(|transaction| create_view(transaction, "b")).unwrap();
    assert_eq!([adding(&db, "p", 1), adding(&db, "q", 1)].map(commit), [Ok(()); 2]);
    let other = db.store.begin().table("b").unwrap().id;
    let outcome = |partition: &str, interloper: Transaction| {
        let mut reader = adding(&db, "q", 9);
        view_rows(
            &db.store,
            &mut reader,
            db.table,
            vec![Predicate::Compare(PARTITION, Comparison::Eq, text(partition))],
        );
        commit(interloper).and_then(|()| commit(reader))
    };
    let emptying = |view| {
        let mut transaction = db.store.begin();
        transaction.delete_range(view, KeyRange::all()).map(|()| transaction).unwrap()
    };
    let mut elsewhere = db.store.begin();
    elsewhere.write(other, WriteMode::Insert, &ALL, &batch(&ALL, &rows([1], ""))).unwrap();
    assert_eq!(
        [outcome("p", elsewhere), outcome("p", adding(&db, "q", 2)), outcome("p", emptying(other))],
        [Ok(()); 3]
    );
    let aborted =
        [outcome("p", adding(&db, "p", 2)), outcome("r", adding(&db, "r", 2)), outcome("p", emptying(db.table))];
    assert_eq!(aborted, [Err(ErrorKind::Aborted); 3]);
}

#[test]
fn a_change_of_views_cannot_slip_past_a_transaction() {
    let db = with_view(roomy());
    let physical = db.store.begin().table("physical").unwrap().id;
    let (writing, mut listing) = (adding(&db, "p", 1), db.store.begin());
    listing.views_of(physical).and_then(|_| listing.create_directory("d").ok()).unwrap();
    db.change(|transaction| transaction.drop_table(db.table)).unwrap();
    let mut dropping = db.store.begin();
    dropping.drop_table(physical).unwrap();
    db.change(|transaction| create_view(transaction, "b")).unwrap();
    assert_eq!([writing, listing, dropping].map(commit), [Err(ErrorKind::Aborted); 3]);
    assert_eq!(db.store.begin().statistics(physical).unwrap().rows, 0);
}

#[test]
fn views_share_files_and_a_commit_logs_only_its_own_view() {
    let db = with_view(roomy());
    let mut logged = Vec::new();
    for number in 0..100 {
        let (before, mut transaction) = (db.disk.used_bytes(), db.store.begin());
        let view = create_view(&mut transaction, &format!("v{number:03}")).unwrap();
        transaction.write(view, WriteMode::Insert, &ALL, &batch(&ALL, &rows(0..10, "x"))).unwrap();
        commit(transaction).unwrap();
        logged.push(db.disk.used_bytes() - before);
    }
    assert!(logged[99] < logged[0] + 30, "{logged:?}");
    db.store.flush().unwrap();
    assert_eq!(segment_files(&db.disk).len(), 1);
    let store = open(&db.disk.reboot(Loss::Unsynced), roomy()).unwrap();
    assert_eq!(
        scan(&store, &mut store.begin(), store.begin().table("v042").unwrap().id, &[]).unwrap(),
        rows(0..10, "x")
    );
}

/// The files in `version_1_views` hold every kind of log record of views, and substring indexes. Never regenerate them.
#[test]
fn version_1_views_and_their_index_still_open() {
    let store = open(&fixture("version_1_views"), tiny()).unwrap();
    let mut transaction = store.begin();
    let (view, physical) = (transaction.table("b").unwrap().id, transaction.table("physical").unwrap().id);
    assert_eq!(transaction.views_of(physical).unwrap().len(), 1);
    assert_eq!(transaction.view_partitions(view).unwrap(), [("imported".into(), 60), ("logged".into(), 1)]);
    for (text, count) in [("ПЛОТИНА", 60), ("水坝 555", 60), ("5550142", 1), ("k9", 1), ("heron", 0)] {
        let holds = Predicate::Contains(ALL.into(), Needle::new(text.as_bytes(), true).unwrap());
        assert_eq!(view_rows(&store, &mut transaction, view, vec![holds]).len(), count, "{text}");
    }
    assert_eq!(transaction.statistics(transaction.table("split").unwrap().id).unwrap().partitions.len(), 2);
}
