//! Starting slow reads before their turn, on threads that spend most of their time waiting.

use parking_lot::Mutex;
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;

/// How far one sequence looks ahead at first, so that a reader who wants only its start wastes little, and at most.
const FIRST_DEPTH: usize = 2;
const MAX_DEPTH: usize = 32;

/// Bounds the reads that are running or unclaimed, over all the sequences that share it.
#[derive(Clone)]
pub struct ReadAhead {
    free: Arc<AtomicUsize>,
}

struct Permit(Arc<AtomicUsize>);

impl Drop for Permit {
    fn drop(&mut self) {
        self.0.fetch_add(1, Relaxed);
    }
}

type Turn<T> = Box<dyn FnOnce() -> T + Send>;

impl ReadAhead {
    pub fn new(most: usize) -> Self {
        Self { free: Arc::new(most.into()) }
    }

    /// For each item in order, a call that gives its result. It does the reading itself, unless that was started.
    pub fn over<Items, T, IsSlow, Read>(
        &self,
        items: Items,
        is_slow: IsSlow,
        read: Read,
    ) -> impl Iterator<Item = Turn<T>> + Send + use<Items, T, IsSlow, Read>
    where
        Items: Iterator<Item: Send + 'static> + Send,
        T: Send + 'static,
        IsSlow: Fn(&Items::Item) -> bool + Send,
        Read: Fn(Items::Item) -> T + Send + Sync + 'static,
    {
        let (free, read, mut items) = (self.free.clone(), Arc::new(read), items.peekable());
        let (mut turns, mut depth) = (VecDeque::<Turn<T>>::new(), FIRST_DEPTH);
        std::iter::from_fn(move || {
            while turns.len() < depth
                && let Some(item) = items.peek()
            {
                let is_early = !turns.is_empty() && is_slow(item);
                if is_early && free.fetch_update(Relaxed, Relaxed, |free| free.checked_sub(1)).is_err() {
                    break;
                }
                let (item, read) = (items.next()?, read.clone());
                let turn = Box::new(move || read(item));
                turns.push_back(if is_early { start(turn, Permit(free.clone())) } else { turn });
            }
            depth = MAX_DEPTH.min(depth * 2);
            turns.pop_front()
        })
    }
}

fn start<T: Send + 'static>(turn: Turn<T>, permit: Permit) -> Turn<T> {
    let unread = Arc::new(Mutex::new(Some(turn)));
    let shared = unread.clone();
    let read = move |unread: &Mutex<Option<Turn<T>>>| unread.lock().take().expect("it is read once")();
    match thread::Builder::new().name("weir-ahead".into()).spawn(move || (read(&shared), permit)) {
        Ok(thread) => Box::new(|| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)).0),
        Err(_) => Box::new(move || read(&unread)),
    }
}
