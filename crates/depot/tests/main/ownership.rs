//! Databases that share a prefix, and copies of one database.

use crate::support::*;
use weir_depot::Place;
use weir_files::Loss;

fn copy_of(site: &Site, inode: u64) -> Site {
    Site { disk: site.disk.reboot(Loss::Nothing), inode, ..site.clone() }
}

/// Each replaces all its rows and erases the old, and the other must not notice.
fn check_apart(bucket: &Bucket, first: &Db, second: &Db) {
    assert_ne!(first.home(), second.home());
    for (version, (own, other)) in (10..).zip([(first, second), (second, first)]) {
        let before = other.rows().unwrap();
        own.load(&rows(0..3000, version)).unwrap();
        own.check_no_garbage(bucket);
        assert_eq!((own.rows().unwrap(), other.rows().unwrap()), (rows(0..3000, version), before));
    }
}

#[test]
fn two_databases_on_one_prefix_keep_apart() {
    let site = Site::new(Some(URL));
    let other = Site { bucket: site.bucket.clone(), ..Site::new(Some(URL)) };
    let [first, second] = [&site, &other].map(|site| site.open().unwrap());
    [&first, &second].iter().for_each(|db| db.load(&rows(0..3000, 0)).unwrap());
    check_apart(&site.bucket, &first, &second);
}

#[test]
fn a_copy_is_refused_until_it_is_given_segments_of_its_own() {
    let site = Site::new(Some(URL));
    site.open().unwrap().load(&rows(0..3000, 0)).unwrap();
    let (copy, objects) = (copy_of(&site, 2), site.bucket.lock().objects.clone());
    assert!(copy.with_url(None).refusal().contains("`weir serve --segments s3://bucket/prefix/` gives it"));
    assert!(site.bucket.lock().objects == objects);
    let (second, first) = (copy.open().unwrap(), site.with_url(None).open().unwrap());
    assert_eq!(second.rows().unwrap(), rows(0..3000, 0));
    check_apart(&site.bucket, &first, &second);
    drop(second);
    copy.with_url(None).open().unwrap();
}

#[test]
fn a_copy_whose_move_failed_is_still_a_copy() {
    let site = Site::new(Some(URL));
    site.open().unwrap().load(&rows(0..3000, 0)).unwrap();
    let (copy, steps) = (copy_of(&site, 2), site.bucket.lock().steps);
    site.bucket.lock().failing = steps + 3..usize::MAX;
    assert!(copy.refusal().contains("the bucket is away"));
    site.bucket.lock().failing = 0..0;
    assert!(copy.with_url(None).refusal().contains("it is a copy"));
}

#[test]
fn a_backup_in_the_same_place_cannot_delete_what_came_after_it() {
    let site = Site::new(Some(URL));
    let first = site.open().unwrap();
    first.load(&rows(0..1000, 0)).unwrap();
    let backup = copy_of(&site, site.inode);
    first.load(&rows(1000..3000, 0)).unwrap();
    assert!(backup.with_url(None).refusal().contains("it is a copy or a backup"));
    let second = backup.open().unwrap();
    assert_eq!((first.rows().unwrap(), second.rows().unwrap()), (rows(0..3000, 0), rows(0..1000, 0)));
    check_apart(&site.bucket, &first, &second);
}

#[test]
fn a_backup_whose_segments_are_gone_names_one() {
    let site = Site::new(Some(URL));
    let db = site.open().unwrap();
    db.load(&rows(0..1000, 0)).unwrap();
    let backup = copy_of(&site, 2);
    db.load(&rows(0..1000, 1)).unwrap();
    db.erase().unwrap();
    let refusal = backup.refusal();
    assert!(refusal.contains(&db.home()) && refusal.contains("missing"), "{refusal}");
}

#[test]
fn of_two_perfect_clones_only_the_later_may_write_or_delete() {
    let site = Site::new(Some(URL));
    let first = site.open().unwrap();
    first.load(&rows(0..3000, 0)).unwrap();
    let second = copy_of(&site, site.inode).open().unwrap();
    let refusal = first.load(&rows(0..3000, 1)).unwrap_err().message;
    assert!(refusal.contains("a copy of this database has taken over"), "{refusal}");
    let mut transaction = first.store.begin();
    transaction.drop_table(transaction.table("t").unwrap().id).unwrap();
    transaction.commit().unwrap().wait().unwrap();
    assert!(first.erase().is_err());
    drop(first);
    assert_eq!(second.rows().unwrap(), rows(0..3000, 0));
    second.check_no_garbage(&site.bucket);
}

#[test]
fn a_clone_whose_segments_the_later_one_deleted_is_told_so() {
    let site = Site::new(Some(URL));
    let first = site.open().unwrap();
    first.load(&rows(0..3000, 0)).unwrap();
    let second = copy_of(&site, site.inode).open().unwrap();
    second.load(&rows(0..3000, 1)).unwrap();
    second.erase().unwrap();
    let refusal = first.rows().unwrap_err().message;
    assert!(refusal.contains("a copy of this database has taken over") && !refusal.contains("damaged"), "{refusal}");
}

#[test]
fn a_renamed_directory_is_the_same_and_its_successor_is_not() {
    let parent = tempfile::tempdir().unwrap();
    let [old, new] = ["old", "new"].map(|name| parent.path().join(name));
    std::fs::create_dir(&old).unwrap();
    let before = Place::of(&old).unwrap();
    std::fs::rename(&old, &new).unwrap();
    std::fs::create_dir(&old).unwrap();
    assert!(Place::of(&new).unwrap().continues(&before) && !Place::of(&old).unwrap().continues(&before));
}
