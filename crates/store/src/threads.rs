//! Sharing one piece of work among the cores.

use std::thread::{self, ScopedJoinHandle};

/// At least one, and no more than `most` or than there are cores. Counting those is slow, so small work does not.
pub fn threads_for(most: usize) -> usize {
    if most <= 1 { 1 } else { thread::available_parallelism().map_or(1, usize::from).min(most) }
}

/// A thread's result, or its panic.
pub fn joined<T>(thread: ScopedJoinHandle<T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
