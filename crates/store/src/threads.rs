//! Sharing one piece of work among the cores.

use parking_lot::Mutex;
use std::thread::{self, ScopedJoinHandle};

/// At least one, and no more than `most` or than there are cores. Counting those is slow, so small work does not.
pub fn threads_for(most: usize) -> usize {
    if most <= 1 { 1 } else { thread::available_parallelism().map_or(1, usize::from).min(most) }
}

/// The results in the order of the items. This thread is one of at most `most_threads`.
pub fn map_on_cores<Item, T: Send>(
    items: impl Iterator<Item = Item> + Send,
    most_threads: usize,
    work: impl Fn(Item) -> T + Sync,
) -> Vec<T> {
    let left = Mutex::new(items.enumerate());
    let share = || std::iter::from_fn(|| left.lock().next()).map(|(at, item)| (at, work(item))).collect::<Vec<_>>();
    let mut done: Vec<_> = thread::scope(|scope| {
        let others: Vec<_> = (1..threads_for(most_threads)).map(|_| scope.spawn(share)).collect();
        share().into_iter().chain(others.into_iter().flat_map(joined)).collect()
    });
    done.sort_by_key(|(at, _)| *at);
    done.into_iter().map(|(_, result)| result).collect()
}

/// A thread's result, or its panic.
pub fn joined<T>(thread: ScopedJoinHandle<T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
