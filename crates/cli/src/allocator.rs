//! The allocator. Its huge pages save a server most of its page faults, but clearing the first one
//! would double the time of a short client.

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Runs before `main`, because the runtime allocates before `main` does.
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
pub fn allow_huge_pages(allowed: bool) {
    // SAFETY: this option takes only integers. A refusal costs nothing but speed.
    unsafe { libc::prctl(libc::PR_SET_THP_DISABLE, libc::c_ulong::from(!allowed), 0_u64, 0_u64, 0_u64) };
}

#[cfg(not(target_os = "linux"))]
pub fn allow_huge_pages(_allowed: bool) {}
