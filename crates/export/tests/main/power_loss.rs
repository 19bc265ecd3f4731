//! The power goes, or one operation fails, at every step of an export.

use crate::harness::{Bench, contents};
use crate::sim_tree::SimTree;
use std::collections::BTreeMap;
use std::sync::Arc;
use weir_files::{Disk, Loss, SimDisk};

type Files = BTreeMap<String, String>;

const LISTING: &str = "out/.weir-export";

struct Case {
    earlier: Option<&'static str>,
    parameters: &'static str,
    is_partitioned: bool,
    has_other_files: bool,
    can_exchange: bool,
}

const FILE: Case =
    Case { earlier: None, parameters: "path=out", is_partitioned: false, has_other_files: false, can_exchange: true };
const SET: Case = Case { parameters: "path=out&maxfilesize=20", is_partitioned: true, ..FILE };
const NEW_SET: Case =
    Case { earlier: Some(SET.parameters), parameters: "path=out&maxfilesize=25&overwrite=true", ..SET };

impl Case {
    /// Gives each state after a failure to `check`, with the states before and after a whole export.
    fn at_every_step(&self, check: impl Fn(&Files, &Files, &Files)) {
        let mut bench = Bench::of_texts(["old", "both", "old", "old", "both", "old"]);
        let (root, start) = (bench.path(""), SimTree::default());
        let visible = |disk: SimDisk| -> Files {
            let found = contents(&SimTree::on(disk, true), &root).into_iter();
            found.filter(|(name, _)| !name.contains(".weir-partial-") && !name.ends_with('/')).collect()
        };
        start.create_directory(&root).unwrap();
        bench.shape.partition_by.extend(self.is_partitioned.then_some(1));
        bench.tree = Arc::new(start.clone());
        self.earlier.inspect(|earlier| _ = bench.run(earlier).unwrap());
        if self.has_other_files {
            let notes = start.create(&root.join("out/v=old/notes")).unwrap();
            notes.write_at(0, b"mine").and(notes.sync()).and(start.sync_directory(&root.join("out/v=old"))).unwrap();
        }
        bench.batches = Bench::of_texts(["both", "new", "new", "new", "new", "new", "both"]).batches;
        let mut attempt = |disk: &SimDisk, failing| {
            let tree = SimTree::on(disk.reboot(Loss::Nothing), self.can_exchange);
            tree.fail(failing);
            bench.tree = Arc::new(tree.clone());
            (bench.run(self.parameters).is_ok(), tree)
        };
        let (old, (_, whole)) = (visible(start.disk.reboot(Loss::Unsynced)), attempt(&start.disk, 0..0));
        let new = visible(whole.disk.clone());
        assert_ne!(old, new);
        for step in 0..=whole.steps() {
            for failing in [step..usize::MAX, step..step + 1] {
                let (is_one_error, (is_done, tree)) = (failing.len() == 1, attempt(&start.disk, failing));
                assert!(!is_one_error || [&old, &new].contains(&&visible(tree.disk.clone())), "step {step}");
                for loss in Loss::ALL {
                    let found = visible(tree.disk.reboot(loss));
                    assert!(!is_done || found == new, "step {step}, {loss:?}: {found:?}");
                    check(&found, &old, &new);
                }
                // The next export repairs whatever was left.
                let (is_repaired, again) = attempt(&tree.disk.reboot(Loss::TornWrite), 0..0);
                assert_eq!(visible(again.disk.clone()), new, "step {step}");
                let left = contents(&again, &root).into_keys().find(|name| name.contains(".weir-partial-"));
                assert!(!is_repaired || left.is_none(), "step {step}: {left:?}");
            }
        }
    }
}

#[test]
fn a_file_or_a_directory_of_its_own_is_all_old_or_all_new() {
    let new_file = Case { earlier: Some("path=out"), parameters: "path=out&overwrite=true", ..FILE };
    for case in [FILE, new_file, Case { parameters: "path=made/on/the/way", ..FILE }, SET, NEW_SET] {
        case.at_every_step(|found, old, new| assert!(found == old || found == new, "{found:?}"));
    }
}

#[test]
fn a_set_that_is_replaced_file_by_file_is_never_mixed_and_says_when_it_is_not_whole() {
    for case in [Case { has_other_files: true, ..NEW_SET }, Case { can_exchange: false, ..NEW_SET }] {
        case.at_every_step(|found, old, new| {
            let is_part_of =
                |set: &Files| found.iter().all(|(name, text)| name == LISTING || set.get(name) == Some(text));
            assert!(is_part_of(old) || is_part_of(new), "{found:?}");
            assert_eq!(found.contains_key("out/v=old/notes"), case.has_other_files);
            let is_marked = found[LISTING].contains("\"complete\": false");
            assert!(found == old || found == new || is_marked, "{found:?}");
        });
    }
}

#[test]
fn a_full_disk_leaves_the_earlier_export() {
    let (mut bench, tree) = (Bench::of_texts(0..2000), SimTree::default());
    tree.create_directory(&bench.path("")).unwrap();
    bench.tree = Arc::new(tree.clone());
    bench.run("path=out").unwrap();
    let before = bench.found("");
    tree.disk.set_capacity(Some(tree.disk.used_bytes() + 5000));
    assert_eq!(bench.run("path=out&overwrite=true").unwrap_err().kind, weir_types::ErrorKind::Overloaded);
    assert_eq!(bench.found(""), before);
}
