//! Links the binary at a fixed address on Linux.
//!
//! Otherwise every start relocates over 100,000 pointers, which takes longer than a whole one-row
//! query. The heap, the stacks and the shared libraries are still placed at random.

fn main() {
    let is = |name, value| std::env::var(name).is_ok_and(|found| found == value);
    if is("CARGO_CFG_TARGET_OS", "linux") && is("CARGO_CFG_TARGET_ENV", "gnu") {
        println!("cargo::rustc-link-arg-bins=-no-pie");
    }
    println!("cargo::rerun-if-changed=build.rs");
}
