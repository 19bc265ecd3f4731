//! Names the version of the source, and links the binary at a fixed address on Linux.

use walkdir::WalkDir;
use xxhash_rust::xxh3::Xxh3;

fn main() {
    // Otherwise every start relocates over 100,000 pointers, which takes longer than a whole one-row
    // query. The heap, the stacks and the shared libraries are still placed at random.
    let is = |name, value| std::env::var(name).is_ok_and(|found| found == value);
    if is("CARGO_CFG_TARGET_OS", "linux") && is("CARGO_CFG_TARGET_ENV", "gnu") {
        println!("cargo::rustc-link-arg-bins=-no-pie");
    }
    println!("cargo::rustc-env=WEIR_SOURCE_VERSION={}+{:012x}", env!("CARGO_PKG_VERSION"), source_digest() >> 16);
}

/// Two builds with one version number may still disagree about what goes between nodes.
fn source_digest() -> u64 {
    let crates = WalkDir::new("..").min_depth(2).max_depth(2).sort_by_file_name().into_iter().flatten();
    let sources = crates.filter(|entry| entry.file_name() == "src").map(walkdir::DirEntry::into_path);
    let mut digest = Xxh3::new();
    for root in sources.chain(["../../Cargo.lock".into()]) {
        println!("cargo::rerun-if-changed={}", root.display());
        for file in WalkDir::new(root).sort_by_file_name().into_iter().flatten().filter(|own| own.file_type().is_file())
        {
            digest.update(&std::fs::read(file.path()).expect("the source can be read"));
        }
    }
    digest.digest()
}
