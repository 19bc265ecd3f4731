//! Power lost, and requests failed, at every step.

use crate::support::*;
use weir_files::Loss;

/// The table before each of them, and after the last.
fn states() -> Vec<Rows> {
    let loads = [rows(0..1500, 0), rows(1200..2200, 1), rows(2190..2200, 2)];
    loads.into_iter().fold(vec![Rows::new()], |mut states, load| {
        states.push(states[states.len() - 1].clone().into_iter().chain(load).collect());
        states
    })
}

/// Loads, and then erases, until something fails. It gives the number of loads that were acknowledged.
fn work(db: &Db, states: &[Rows]) -> usize {
    let changes = |pair: &[Rows]| pair[1].clone().into_iter().filter(|(id, n)| pair[0].get(id) != Some(n)).collect();
    let acknowledged = states.windows(2).take_while(|pair| db.load(&changes(pair)).is_ok()).count();
    _ = db.erase();
    acknowledged
}

#[test]
fn power_loss_at_any_step_keeps_every_commit_and_leaves_no_garbage() {
    let states = states();
    for step in 0.. {
        let site = Site { budget_bytes: Some(10_000), ..Site::new(Some(URL)) };
        site.disk.fail_from(step);
        let db = site.open();
        let acknowledged = db.as_ref().map_or(0, |db| work(db, &states));
        for loss in Loss::ALL {
            let after = Site { disk: site.disk.reboot(loss), bucket: site.bucket.snapshot(), ..site.clone() };
            let db = after.open().unwrap();
            assert!(states[acknowledged..].iter().take(2).any(|rows| *rows == db.rows().unwrap()), "{step}, {loss:?}");
            let (stored_bytes, home) = (db.stored_bytes(), db.home());
            drop(db);
            assert!(bytes_of(&after.bucket.segments("")) <= stored_bytes, "{step}, {loss:?}");
            assert!(after.bucket.lock().objects.keys().all(|key| key.starts_with(&home)), "{step}, {loss:?}");
        }
        if site.disk.steps() < step {
            return assert_eq!(acknowledged, 3);
        }
    }
}

#[test]
fn a_failed_request_fails_its_commit_whole_and_the_database_goes_on() {
    let states = states();
    for (loses_answers, count) in [(false, 1), (true, 1), (true, 3)] {
        for step in 0.. {
            let site = Site::new(Some(URL));
            site.bucket.lock().failing = step..step + count;
            site.bucket.lock().loses_answers = loses_answers;
            let db = std::iter::repeat_with(|| site.open()).take(count + 1).find_map(Result::ok).unwrap();
            let acknowledged = work(&db, &states);
            site.bucket.lock().failing = 0..0;
            let is_last = site.bucket.lock().steps < step;
            assert_eq!(db.rows().unwrap(), states[acknowledged], "{step}");
            db.load(&states[3]).unwrap();
            db.check_no_garbage(&site.bucket);
            assert!(site.bucket.lock().objects.keys().all(|key| key.starts_with(&db.home())), "{step}");
            drop(db);
            assert_eq!(site.with_url(None).open().unwrap().rows().unwrap(), states[3], "{step}");
            if is_last {
                break;
            }
        }
    }
}

#[test]
fn a_move_that_is_cut_off_loses_nothing_and_can_be_finished() {
    let expected = rows(0..2500, 0);
    for start in [None, Some(URL)] {
        let original = Site::new(start);
        original.open().unwrap().load(&expected).unwrap();
        let fresh =
            |site: &Site, loss| Site { disk: site.disk.reboot(loss), bucket: site.bucket.snapshot(), ..site.clone() };
        for (step, is_of_disk) in (0..40).flat_map(|step| [(step, false), (step, true)]) {
            let site = fresh(&original, Loss::Unsynced).with_url(Some("s3://other"));
            if is_of_disk {
                site.disk.fail_from(step);
            } else {
                site.bucket.lock().failing = step..usize::MAX;
            }
            let was_whole = site.open().is_ok();
            assert!(was_whole || step < 39, "every step was tried");
            assert_eq!(fresh(&site, Loss::TornWrite).with_url(None).open().unwrap().rows().unwrap(), expected);
            let after = fresh(&site, Loss::Unsynced);
            let db = after.open().unwrap();
            assert_eq!(db.rows().unwrap(), expected);
            db.check_no_garbage(&after.bucket);
            assert!(after.bucket.lock().objects.keys().all(|key| key.starts_with(&db.home())), "{step}");
            assert!(after.files("/db/segments").is_empty());
        }
    }
}

#[test]
fn a_segment_that_is_written_again_after_a_crash_gets_another_name() {
    let site = Site::new(Some(URL));
    let db = site.open().unwrap();
    let staged = db.staging(&rows(0..3000, 0)).unwrap();
    let after = Site { disk: site.disk.reboot(Loss::Unsynced), bucket: site.bucket.snapshot(), ..site.clone() };
    staged.commit().unwrap().wait().unwrap();
    let again = after.open().unwrap();
    again.load(&rows(0..3000, 0)).unwrap();
    again.check_no_garbage(&after.bucket);
    assert!(after.bucket.segments("").iter().all(|name| !site.bucket.segments("").contains(name)));
}
