use crate::sample::{change, open, picture, sample, values, write};
use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use tempfile::TempDir;
use weir_dump::{Context, DumpOptions, DumpSummary, RestoreOptions};
use weir_export::{CallerDisk, Staging, Threads};
use weir_files::{Loss, OsDisk, SimDisk};
use weir_formats::Progress;
use weir_store::{Store, Transaction};
use weir_types::{ErrorKind, Result, YqlType};

pub fn with_context<T>(store: &Store, threads: usize, work: impl FnOnce(Context) -> T) -> T {
    let (threads, cancel) = (Threads { count: threads, stack_bytes: 4 << 20 }, &AtomicBool::new(false));
    work(Context { store, threads, job_bytes: 9000, cancel, progress: &Progress::default() })
}

pub fn whole() -> DumpOptions {
    DumpOptions { path: ".".into(), exclude: Vec::new(), with_data: true, ordered: false, with_users: false }
}

pub fn plain() -> RestoreOptions {
    RestoreOptions {
        path: ".".into(),
        with_data: true,
        with_indexes: true,
        dry_run: false,
        replace: false,
        verify_existence: false,
        with_permissions: true,
        with_users: false,
    }
}

fn dump_as_of(store: &Store, snapshot: Transaction, options: DumpOptions) -> (TempDir, DumpSummary) {
    let directory = tempfile::tempdir().unwrap();
    let staging = Staging::new(Arc::new(CallerDisk { umask: 0o22, directory: None }), directory.path(), true, None);
    (
        directory,
        with_context(store, 3, |context| weir_dump::dump(context, snapshot, &options, staging.unwrap())).unwrap(),
    )
}

pub fn dump(store: &Store, options: DumpOptions) -> TempDir {
    dump_as_of(store, store.begin(), options).0
}

pub fn restore(store: &Store, directory: impl AsRef<Path>, options: RestoreOptions) -> Result<DumpSummary> {
    with_context(store, 1, |context| weir_dump::restore(context, store.begin(), &options, &OsDisk, directory.as_ref()))
}

#[test]
fn a_restored_database_is_the_snapshot_that_was_dumped() {
    for ordered in [false, true] {
        let store = sample();
        let (before, snapshot) = (picture(&store), store.begin());
        change(&store, |transaction| write(transaction, "shop/orders", 1, vec![values(&YqlType::Utf8, ["late"])]));
        change(&store, |transaction| transaction.drop_table(transaction.table("manifest.json").unwrap().id).unwrap());
        store.compact().unwrap();
        let (directory, summary) = dump_as_of(&store, snapshot, DumpOptions { ordered, ..whole() });
        assert_eq!((summary.objects, summary.rows, summary.messages), (6, 5005, 10));

        let disk = SimDisk::new();
        restore(&open(&disk), &directory, plain()).unwrap();
        assert_eq!(picture(&open(&disk.reboot(Loss::Unsynced))), before);
        restore(&store, &directory, RestoreOptions { replace: true, ..plain() }).unwrap();
        assert_eq!(picture(&store), before);
    }
}

#[test]
fn offsets_go_on_after_messages_that_retention_took() {
    let (store, copy) = (sample(), open(&SimDisk::new()));
    store.expire(std::time::SystemTime::now()).unwrap();
    restore(&copy, dump(&store, whole()), plain()).unwrap();
    assert_eq!(picture(&copy), picture(&store));
    let feed = copy.begin().topic("shop/orders/feed").unwrap();
    let kept = copy.begin().topic_reader(feed.id).unwrap().statistics(0).unwrap();
    assert_eq!((kept.start_offset, kept.end_offset), (4, 4));
}

#[test]
fn a_dump_of_version_1_restores() {
    let (directory, store) = (Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/version_1"), open(&SimDisk::new()));
    restore(&store, directory, plain()).unwrap();
    assert_eq!(picture(&store), picture(&sample()));
}

#[test]
fn a_restore_is_all_or_nothing_wherever_the_power_goes() {
    let (store, start) = (sample(), SimDisk::new());
    let (directory, all, nothing) = (dump(&store, whole()), picture(&store), picture(&open(&start)));
    for step in 0.. {
        let disk = start.reboot(Loss::Nothing);
        let target = open(&disk);
        disk.fail_from(disk.steps() + step);
        let is_done = restore(&target, &directory, plain()).is_ok();
        for loss in Loss::ALL {
            let found = picture(&open(&disk.reboot(loss)));
            assert!(found == all || !is_done && found == nothing, "step {step}, {loss:?}");
        }
        if is_done {
            break;
        }
    }
}

#[test]
fn damage_to_any_file_is_named_and_changes_nothing() {
    let (directory, store) = (dump(&sample(), whole()), open(&SimDisk::new()));
    let listing: serde_json::Value =
        serde_json::from_slice(&fs::read(directory.path().join(".weir-export")).unwrap()).unwrap();
    for name in listing["files"].as_array().unwrap().iter().map(|name| name.as_str().unwrap()) {
        let path = directory.path().join(name);
        let (good, mut flipped) = (fs::read(&path).unwrap(), fs::read(&path).unwrap());
        flipped[good.len() / 2] ^= 1;
        for bad in [Some(flipped), Some(good[..good.len() - 2].into()), Some([&good[..], b"x"].concat()), None] {
            bad.map_or_else(|| fs::remove_file(&path), |bytes| fs::write(&path, bytes)).unwrap();
            for dry_run in [true, false] {
                let message = restore(&store, &directory, RestoreOptions { dry_run, ..plain() }).unwrap_err().message;
                assert!(message.contains(name), "{name}: {message}");
            }
        }
        fs::write(path, good).unwrap();
    }
    restore(&store, &directory, RestoreOptions { dry_run: true, ..plain() }).unwrap();
    assert_eq!(store.begin().list(""), Some(Vec::new()));

    fs::write(directory.path().join("manifest.json"), r#"{"weir_dump": 3, "tables": []}"#).unwrap();
    assert_eq!(restore(&store, &directory, plain()).unwrap_err().kind, ErrorKind::Unsupported);
}

#[test]
fn a_part_restores_elsewhere_without_the_transfers_that_reach_outside_it() {
    let store = sample();
    let options = DumpOptions { path: "/local/shop".into(), exclude: vec!["^/local/.*feed$".into()], ..whole() };
    let (directory, summary) = dump_as_of(&store, store.begin(), options);
    assert_eq!(summary.notes, ["Transfer `shop/load` is left out, because the dump does not hold `types`."]);
    restore(&store, &directory, RestoreOptions { path: "a/b".into(), with_indexes: false, ..plain() }).unwrap();
    let transaction = store.begin();
    assert_eq!(transaction.list("a/b").unwrap().len(), 3);
    assert!(transaction.view("a/b/cheap").unwrap().text.contains("a/b/orders"));
    assert!(
        transaction.table("a/b/orders").unwrap().indexes.is_empty() && transaction.topic("a/b/orders/feed").is_none()
    );
}

#[test]
fn without_data_a_dump_or_a_restore_has_only_definitions() {
    let (store, one, other) = (sample(), open(&SimDisk::new()), open(&SimDisk::new()));
    restore(&one, dump(&store, DumpOptions { with_data: false, ..whole() }), plain()).unwrap();
    restore(&other, dump(&store, whole()), RestoreOptions { with_data: false, ..plain() }).unwrap();
    assert_eq!(picture(&one), picture(&other));
    let (_, summary) = dump_as_of(&one, one.begin(), whole());
    assert_eq!((summary.objects, summary.rows, summary.messages), (6, 0, 0));
}
