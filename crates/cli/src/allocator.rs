//! The allocator, tuned one way for a short client and another for a server.
//!
//! Page faults cost a server up to a quarter of an import, so it uses huge pages and keeps freed memory for
//! reuse. It gives up both when it nears its limit, and gives that memory back too when it has been quiet for a while.

use libmimalloc_sys::{mi_collect, mi_option_set, mi_option_t};
use std::time::{Duration, Instant};
use weir_types::room::set_crowded;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// mimalloc's `mi_option_purge_delay`, which its bindings do not name.
const PURGE_DELAY: mi_option_t = 15;
const KEEP_FREED_MEMORY: Duration = Duration::from_secs(30);
/// Under a smaller limit, the unused parts of huge pages are too large a share of it.
const MIN_LIMIT_FOR_HUGE_PAGES: u64 = 500_000_000;
/// How far a server may pass its limit before greedy queries fail, if half of the limit is less.
const MIN_LEEWAY_BYTES: u64 = 250_000_000;

pub fn serve_within(limit_bytes: u64) {
    allow_huge_pages(limit_bytes >= MIN_LIMIT_FOR_HUGE_PAGES);
    // SAFETY: no other thread has been started, and options may be set at any time.
    unsafe { mi_option_set(PURGE_DELAY, KEEP_FREED_MEMORY.as_millis() as _) };
    std::thread::spawn(move || watch_resident_size(limit_bytes));
}

fn resident_bytes() -> Option<u64> {
    memory_stats::memory_stats().map(|stats| stats.physical_mem as u64)
}

fn watch_resident_size(limit_bytes: u64) {
    let (mut last_size, mut changed) = (0, Instant::now());
    while let Some(size) = resident_bytes() {
        let is_changing = size != std::mem::replace(&mut last_size, size);
        let is_near = size > limit_bytes / 8 * 7;
        let is_due = if is_changing { is_near } else { changed.elapsed() > KEEP_FREED_MEMORY };
        if is_due {
            // The kernel would fill again what is given back of a huge page.
            allow_huge_pages(!is_near && limit_bytes >= MIN_LIMIT_FOR_HUGE_PAGES);
            // SAFETY: any thread may collect.
            unsafe { mi_collect(true) };
        }
        let is_far_past = |size: u64| size.saturating_sub(limit_bytes) > (limit_bytes / 2).max(MIN_LEEWAY_BYTES);
        set_crowded(is_far_past(size) && resident_bytes().is_some_and(is_far_past));
        if is_changing || is_due {
            changed = Instant::now();
        }
        let is_quiet = changed.elapsed() > Duration::from_secs(1);
        std::thread::sleep(Duration::from_millis(if is_quiet { 100 } else { 10 }));
    }
}

/// A client starts without huge pages, since clearing the first one would double its time. This runs
/// before `main`, because the runtime allocates before `main` does.
#[cfg(target_os = "linux")]
#[used]
#[unsafe(link_section = ".preinit_array")]
static START_WITH_SMALL_PAGES: extern "C" fn() = {
    extern "C" fn start() {
        allow_huge_pages(false);
    }
    start
};

#[cfg(target_os = "linux")]
fn allow_huge_pages(allowed: bool) {
    // SAFETY: this option takes only integers. A refusal costs nothing but speed.
    unsafe { libc::prctl(libc::PR_SET_THP_DISABLE, libc::c_ulong::from(!allowed), 0_u64, 0_u64, 0_u64) };
}

#[cfg(not(target_os = "linux"))]
fn allow_huge_pages(_allowed: bool) {}
