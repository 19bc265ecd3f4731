//! YDB's sessions, and the transactions that are open on them. Query and Table share both.
//!
//! A session belongs to the principal that made it, and runs one request at a time. Whatever is left idle ends:
//! a transaction is rolled back, and a session that no stream holds is forgotten.

use crate::Shared;
use crate::call::Call;
use parking_lot::{Mutex, RwLock};
use std::collections::HashMap;
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;
use weir_engine::topics::TopicWork;
use weir_engine::{Limits, OpenTransaction, Principal};
use weir_wire::{Failure, Outcome, StatusCode};

/// A request that its client has given up on takes a moment to stop. The next one waits this long for it.
const PATIENCE: Duration = Duration::from_millis(100);
/// On one session. Beginning another ends the one that was used least lately.
const MAX_TRANSACTIONS: usize = 16;
/// The texts that one session has prepared. When they are forgotten, an SDK prepares them again.
const PREPARED_BYTES: usize = 1 << 20;

#[derive(Default)]
pub struct Sessions {
    all: RwLock<HashMap<String, Arc<Session>>>,
    reaper: OnceLock<()>,
}

pub struct Session {
    pub id: String,
    owner: Principal,
    /// Cancelled when the client deletes it.
    pub ended: CancellationToken,
    turn: Arc<Semaphore>,
    state: Mutex<State>,
}

struct State {
    used: Instant,
    is_attached: bool,
    transactions: Vec<Slot>,
    prepared: HashMap<String, Arc<str>>,
    prepared_bytes: usize,
}

struct Slot {
    id: String,
    used: Instant,
    stage: Stage,
    /// `None` if it cannot write.
    topics: Option<TopicWork>,
}

enum Stage {
    Idle(Box<OpenTransaction>),
    Running,
    /// It was rolled back for this reason. Its client may not know, and may roll it back too.
    Ended(&'static str),
}

fn new_id() -> String {
    uuid::Uuid::new_v4().simple().to_string()
}

impl Sessions {
    /// Its id.
    pub fn create(&self, call: &Call) -> Outcome<String> {
        let _running = call.gate().enter()?;
        self.reaper.get_or_init(|| drop(tokio::spawn(end_idle(Arc::downgrade(&call.shared)))));
        let (mut all, limit) = (self.all.write(), call.gate().limits.sessions);
        if all.len() >= limit {
            return Err(Failure::new(StatusCode::Overloaded, format!("the server has its limit of {limit} sessions")));
        }
        // Some SDKs read the node from a session's id.
        let id = format!("ydb://session/3?node_id={}&id={}", crate::NODE_ID, new_id());
        let (transactions, prepared) = Default::default();
        let session = Session {
            id: id.clone(),
            owner: call.caller.principal,
            ended: CancellationToken::new(),
            turn: Semaphore::new(1).into(),
            state: State { used: Instant::now(), is_attached: false, transactions, prepared, prepared_bytes: 0 }.into(),
        };
        all.insert(id.clone(), session.into());
        Ok(id)
    }

    /// Counts as a use of it.
    pub fn find(&self, call: &Call, id: &str) -> Outcome<Arc<Session>> {
        if id.is_empty() {
            return Err(Failure::new(StatusCode::BadRequest, "the request has no session id"));
        }
        let session = self.all.read().get(id).filter(|session| session.owner == call.caller.principal).cloned();
        let session = session.ok_or_else(|| Failure::new(StatusCode::BadSession, "Session not found"))?;
        session.state.lock().used = Instant::now();
        Ok(session)
    }

    /// Rolls back its transactions. A request that is running may finish.
    pub fn forget(&self, session: &Session) {
        self.all.write().remove(&session.id);
        session.state.lock().transactions.clear();
    }

    pub fn delete(&self, call: &Call, id: &str) -> Outcome<()> {
        let session = self.find(call, id)?;
        self.forget(&session);
        session.ended.cancel();
        Ok(())
    }

    /// The right to run a request on a session. Deleting the session then cancels the call.
    pub async fn turn(call: &mut Call, id: &str) -> Outcome<Turn> {
        let session = call.shared.sessions.find(call, id)?;
        let permit = match session.turn.clone().try_acquire_owned() {
            Ok(permit) => Some(permit),
            Err(_) => {
                tokio::time::timeout(PATIENCE, session.turn.clone().acquire_owned()).await.ok().and_then(Result::ok)
            }
        };
        let busy = || Failure::new(StatusCode::SessionBusy, "Pending previous query completion");
        call.end_with(session.ended.clone(), "the session was deleted while this request ran");
        Ok(Turn { session, _permit: permit.ok_or_else(busy)? })
    }

    /// Where the messages and offsets of an open transaction are gathered. It needs no turn.
    pub fn topic_work(&self, call: &Call, session: &str, transaction: &str) -> Outcome<TopicWork> {
        let session = self.find(call, session)?;
        let work = session.state.lock().slot(transaction)?.topics.clone();
        work.ok_or_else(|| {
            Failure::new(StatusCode::BadRequest, "a read only transaction cannot write messages or commit offsets")
        })
    }
}

impl Session {
    /// From now on it lasts as long as its stream.
    pub fn attach(&self) {
        self.state.lock().is_attached = true;
    }

    pub fn is_busy(&self) -> bool {
        self.turn.available_permits() == 0
    }

    /// The text's id.
    pub fn prepare(&self, text: &str) -> String {
        let state = &mut *self.state.lock();
        let known = state.prepared.iter().find(|(_, own)| ***own == *text);
        known.map(|(id, _)| id.clone()).unwrap_or_else(|| {
            let (id, bytes) = (new_id(), text.len() + 256);
            if state.prepared_bytes + bytes > PREPARED_BYTES {
                (state.prepared, state.prepared_bytes) = Default::default();
            }
            state.prepared_bytes += bytes;
            state.prepared.insert(id.clone(), text.into());
            id
        })
    }

    pub fn prepared(&self, id: &str) -> Outcome<String> {
        let text = self.state.lock().prepared.get(id).map(|text| text.to_string());
        text.ok_or_else(|| Failure::new(StatusCode::NotFound, format!("Query not found: {id}")))
    }
}

impl State {
    /// Of a transaction that has not ended. Counts as a use of it.
    fn slot(&mut self, id: &str) -> Outcome<&mut Slot> {
        let missing = |why: &str| Failure::new(StatusCode::NotFound, format!("Transaction not found: {id}{why}"));
        match self.transactions.iter_mut().find(|slot| slot.id == id) {
            None => Err(missing("")),
            Some(Slot { stage: Stage::Ended(why), .. }) => Err(missing(why)),
            Some(slot) => {
                slot.used = Instant::now();
                Ok(slot)
            }
        }
    }
}

pub struct Turn {
    pub session: Arc<Session>,
    _permit: OwnedSemaphorePermit,
}

impl Turn {
    pub fn begin(&self, is_read_only: bool) -> Lease {
        let (id, transaction) = (new_id(), Box::new(OpenTransaction::new(is_read_only)));
        let topics = (!is_read_only).then(|| transaction.topics().clone());
        let slots = &mut self.session.state.lock().transactions;
        if slots.len() >= MAX_TRANSACTIONS {
            slots.sort_by_key(|slot| (!matches!(slot.stage, Stage::Ended(_)), slot.used));
            slots.remove(0);
        }
        slots.push(Slot { id: id.clone(), used: Instant::now(), stage: Stage::Running, topics });
        Lease { session: self.session.clone(), id, transaction: Some(transaction) }
    }

    pub fn resume(&self, id: &str) -> Outcome<Lease> {
        let stage = std::mem::replace(&mut self.session.state.lock().slot(id)?.stage, Stage::Running);
        match stage {
            Stage::Idle(transaction) => {
                Ok(Lease { session: self.session.clone(), id: id.into(), transaction: Some(transaction) })
            }
            _ => Err(Failure::new(StatusCode::SessionBusy, "the transaction's last request is still stopping")),
        }
    }

    pub fn roll_back(&self, id: &str) -> Outcome<()> {
        let mut state = self.session.state.lock();
        let Some(at) = state.transactions.iter().position(|slot| slot.id == id) else {
            return state.slot(id).map(drop);
        };
        state.transactions.swap_remove(at);
        Ok(())
    }
}

/// An open transaction, while a request uses it. Unless it is kept, it is rolled back.
pub struct Lease {
    session: Arc<Session>,
    pub id: String,
    transaction: Option<Box<OpenTransaction>>,
}

impl Lease {
    pub fn transaction(&mut self) -> &mut OpenTransaction {
        self.transaction.as_mut().expect("it is there until the lease ends")
    }

    /// Leaves it open for the next request, and gives its id.
    pub fn keep(mut self) -> String {
        let transaction = self.transaction.take().expect("it is there until the lease ends");
        self.set(Stage::Idle(transaction));
        std::mem::take(&mut self.id)
    }

    /// It has been committed.
    pub fn forget(self) {
        self.session.state.lock().transactions.retain(|slot| slot.id != self.id);
    }

    fn set(&self, stage: Stage) {
        if let Ok(slot) = self.session.state.lock().slot(&self.id) {
            slot.stage = stage;
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if self.transaction.is_some() {
            self.set(Stage::Ended("; it was rolled back when a request in it failed"));
        }
    }
}

async fn end_idle(shared: Weak<Shared>) {
    while let Some(shared) = shared.upgrade() {
        let Limits { idle_transaction, idle_session, .. } = shared.gate.limits;
        shared.sessions.all.write().retain(|_, session| {
            // Otherwise a dropped user could hold every session that the server has.
            if !shared.gate.still_admits(session.owner) {
                session.ended.cancel();
                return false;
            }
            let state = &mut *session.state.lock();
            for slot in &mut state.transactions {
                if matches!(slot.stage, Stage::Idle(_)) && slot.used.elapsed() > idle_transaction {
                    slot.stage = Stage::Ended("; it was idle for too long, and was rolled back");
                }
            }
            if session.is_busy() {
                state.used = Instant::now();
            }
            state.is_attached || state.used.elapsed() < idle_session
        });
        drop(shared);
        tokio::time::sleep(
            (idle_transaction.min(idle_session) / 4).clamp(Duration::from_millis(10), Duration::from_secs(5)),
        )
        .await;
    }
}
