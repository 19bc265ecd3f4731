//! Runs the `console` blocks of the manual, the examples and `tests/golden`, and compares what they print.
//!
//! A line that starts with `$ ` is a shell command, continued after `\`, `|` or on lines that start
//! with `> `. The lines after it are its standard output. A command may fail only if it ends in
//! `2>&1`, and in a golden script its exit status is then shown. The blocks of a page share a
//! directory and a database. With `WEIR_REGENERATE=1`, pages are rewritten for review as a diff.

use crate::sandbox::{Sandbox, repository, succeeded};
use crate::served::Served;
use regex::Regex;
use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

static TIMINGS: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"Elapsed: [\d.]+ s").unwrap());

#[test]
fn golden_scripts_print_what_they_show() {
    check_pages(pages_in("crates/cli/tests/golden"), true);
}

#[test]
fn golden_scripts_print_the_same_over_the_network() {
    /// These are about the local database itself, or name the server's files by relative paths.
    const LOCAL_PAGES: [&str; 3] = ["commands.md", "export.md", "profiles.md"];
    let pages = pages_in("crates/cli/tests/golden").filter(|page| !LOCAL_PAGES.iter().any(|own| page.ends_with(own)));
    let differences = pages.filter_map(|page| {
        let served = Served::new("--anonymous");
        served.run(&format!("weir config profile create there -e {}; weir config profile activate there", served.grpc));
        let written = fs::read_to_string(&page).unwrap().replace("$ weir stop", "$ true");
        first_difference(&page, &written, &replay(&served, &written, true))
    });
    assert_eq!(differences.collect::<Vec<_>>().join("\n"), "");
}

#[test]
fn golden_scripts_print_the_same_on_a_cluster() {
    /// These restart the server, or have rows that name the node.
    const LONE_PAGES: [&str; 3] = ["commands.md", "export.md", "profiles.md"];
    let pages = pages_in("crates/cli/tests/golden").filter(|page| !LONE_PAGES.iter().any(|own| page.ends_with(own)));
    let plans = Regex::new(r"(?m)^\$ (.*(?:explain|diagnostics).*)\n([^$`].*\n)*").unwrap();
    let differences = pages.filter_map(|page| {
        let sandbox = Sandbox::new();
        sandbox.run("umask 077; echo the key of this cluster > ../key");
        let primary = Served::within(sandbox, "--cluster-key-file ../key --distribute-above 0");
        let _workers = ["first", "second"].map(|name| primary.add_worker(name, "../key"));
        let written = fs::read_to_string(&page).unwrap().replace("$ weir stop", "$ true");
        // A plan in stages has no measurements.
        let written = written.replace("grep -c output_rows", "test -s");
        let written = plans.replace_all(&written, "$$ ($1) > /dev/null\n");
        let replayed = replay(&primary, &written, true);
        assert!(!primary.log().contains("by itself"), "{}", primary.log());
        first_difference(&page, &written, &replayed)
    });
    assert_eq!(differences.collect::<Vec<_>>().join("\n"), "");
}

#[test]
fn the_manual_prints_what_it_shows() {
    check_pages(pages_in("docs").chain([repository().join("README.md")]), false);
}

#[test]
fn the_examples_print_what_they_show() {
    let folders = fs::read_dir(repository().join("examples")).unwrap();
    check_pages(folders.map(|entry| entry.unwrap().path().join("README.md")).filter(|page| page.exists()), false);
}

fn pages_in(folder: &str) -> impl Iterator<Item = PathBuf> + use<> {
    let paths = fs::read_dir(repository().join(folder)).unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.extension().is_some_and(|extension| extension == "md"))
}

fn check_pages(pages: impl Iterator<Item = PathBuf>, show_status: bool) {
    let differences: Vec<_> = pages.map(|page| difference(&page, show_status)).collect();
    assert!(!differences.is_empty());
    let differences: Vec<_> = differences.into_iter().flatten().collect();
    assert!(differences.is_empty(), "{}\nRun with WEIR_REGENERATE=1 to see it all as a diff.", differences.join("\n"));
}

fn difference(page: &Path, show_status: bool) -> Option<String> {
    let written = fs::read_to_string(page).unwrap();
    let sandbox = Sandbox::new();
    if let Some(example) = page.parent().filter(|folder| folder.starts_with(repository().join("examples"))) {
        // An example runs in a copy of its folder, with the files that all of them share above it.
        succeeded(
            sandbox
                .command("sh")
                .args(["-c", r#"cp -R "$0"/../* .. && cp -R "$0"/* ."#])
                .arg(example)
                .output()
                .unwrap(),
        );
    }
    let replayed = replay(&sandbox, &written, show_status);
    let difference = first_difference(page, &written, &replayed)?;
    if std::env::var_os("WEIR_REGENERATE").is_some() {
        fs::write(page, &replayed).unwrap();
    }
    Some(difference)
}

fn first_difference(page: &Path, written: &str, replayed: &str) -> Option<String> {
    let untimed = |line| TIMINGS.replace(line, "");
    let mut pairs = written.lines().chain(["<end>"]).zip(replayed.lines().chain(["<end>"])).zip(1..);
    let ((expected, got), line) = pairs.find(|((a, b), _)| untimed(a.trim_end()) != untimed(b.trim_end()))?;
    Some(format!("{}:{line}\n  expected: {expected}\n  got:      {got}", page.display()))
}

/// The page, with each command's real output.
fn replay(sandbox: &Sandbox, page: &str, show_status: bool) -> String {
    let (mut replayed, mut in_block) = (String::new(), false);
    let mut lines = page.lines().peekable();
    while let Some(line) = lines.next() {
        if !in_block || line == "```" {
            in_block = line == "```console";
            writeln!(replayed, "{line}").unwrap();
        } else if let Some(first) = line.strip_prefix("$ ") {
            let mut command = first.to_owned();
            writeln!(replayed, "{line}").unwrap();
            while let Some(more) = lines.next_if(|next| command.ends_with(['\\', '|']) || next.starts_with("> ")) {
                write!(command, "\n{}", more.strip_prefix("> ").unwrap_or(more)).unwrap();
                writeln!(replayed, "{more}").unwrap();
            }
            replayed += &printed_by(sandbox, &command, show_status);
        }
    }
    replayed
}

fn printed_by(sandbox: &Sandbox, command: &str, show_status: bool) -> String {
    let output = sandbox.shell(command);
    let mut text: String = String::from_utf8_lossy(&output.stdout).lines().map(|line| format!("{line}\n")).collect();
    let may_fail = command.ends_with("2>&1");
    if !output.status.success() && (show_status || !may_fail) {
        writeln!(text, "{}[{}]", String::from_utf8_lossy(&output.stderr), output.status).unwrap();
    }
    text
}
