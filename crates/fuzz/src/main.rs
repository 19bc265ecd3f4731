//! libFuzzer's entry. `$WEIR_FUZZ` names the target.
#![no_main]

use std::sync::LazyLock;
use weir_fuzz::{TARGETS, Target};

static TARGET: LazyLock<Target> = LazyLock::new(|| {
    // libFuzzer's hook would abort on a panic of the Parquet library that Weir catches. One that escapes still aborts.
    drop(std::panic::take_hook());
    let name = std::env::var("WEIR_FUZZ").unwrap_or_default();
    TARGETS.into_iter().find(|(own, _)| *own == name).expect("WEIR_FUZZ names a target").1
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| TARGET(bytes));
