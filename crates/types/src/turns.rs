//! Large computations take turns, so that there are no more at once than there are cores, and [rooms](crate::room).
//!
//! Each command has a thread of its own. A computation waits for nothing else, so those with a turn always end.

use parking_lot::{Condvar, Mutex};
use std::cell::Cell;

#[derive(Clone, Copy, PartialEq)]
enum State {
    Outside,
    Small,
    HasTurn,
}

struct Turns {
    taken: usize,
    most: usize,
}

static TURNS: Mutex<Turns> = Mutex::new(Turns { taken: 0, most: usize::MAX });
static FREED: Condvar = Condvar::new();

thread_local!(static STATE: Cell<State> = const { Cell::new(State::Outside) });

pub fn set_turns(count: usize) {
    TURNS.lock().most = count;
}

/// `work` must only compute. If it asks for much room it waits for a turn, which it keeps to its end.
pub fn computing<T>(work: impl FnOnce() -> T) -> T {
    if STATE.get() != State::Outside {
        return work();
    }
    STATE.set(State::Small);
    scopeguard::defer! {
        if STATE.replace(State::Outside) == State::HasTurn {
            TURNS.lock().taken -= 1;
            FREED.notify_one();
        }
    }
    work()
}

pub(crate) fn wait_for_turn() {
    if STATE.get() == State::Small {
        let mut turns = TURNS.lock();
        FREED.wait_while(&mut turns, |turns| turns.taken >= turns.most);
        turns.taken += 1;
        STATE.set(State::HasTurn);
    }
}
