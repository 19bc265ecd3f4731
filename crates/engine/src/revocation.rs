//! Ends running work once its caller has lost a right that it used, or the token that let it in was ended.

use crate::caller::Ticket;
use crate::{Caller, Cancel, Session};
use parking_lot::Mutex;
use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use weir_auth::token;
use weir_store::{Accounts, Pass, Store};
use weir_types::Result;

/// The sessions of callers whose rights can change.
#[derive(Default)]
pub struct Revocable {
    sessions: Mutex<HashMap<u64, Work>>,
    next_id: AtomicU64,
    checked_against: Mutex<Weak<Accounts>>,
}

#[derive(Clone)]
struct Work {
    pass: Pass,
    ticket: Option<Arc<Ticket>>,
    cancel: Cancel,
}

/// The rights that a session has used, for results that are kept after it.
pub struct UsedRights(Pass);

/// A session is watched until this is dropped.
pub struct Watched<'a>(&'a Revocable, u64);

impl Revocable {
    pub fn watch(&self, store: &Store, caller: &Caller, pass: &Pass, cancel: &Cancel) -> Option<Watched<'_>> {
        pass.is_revocable().then(|| {
            let id = self.next_id.fetch_add(1, Relaxed);
            let work = Work { pass: pass.clone(), ticket: caller.ticket.clone(), cancel: cancel.clone() };
            self.sessions.lock().insert(id, work.clone());
            // The caller may have been admitted long ago.
            work.review(store);
            Watched(self, id)
        })
    }

    /// Called after each change to the catalog.
    pub fn review(&self, store: &Store) {
        let accounts = Arc::downgrade(&store.accounts());
        if !accounts.ptr_eq(&std::mem::replace(&mut self.checked_against.lock(), accounts.clone())) {
            self.sessions.lock().values().for_each(|work| work.review(store));
        }
    }
}

impl Work {
    fn review(&self, store: &Store) {
        check(store, &self.pass, self.ticket.as_deref()).unwrap_or_else(|lost| self.cancel.cancel(lost));
    }
}

fn check(store: &Store, pass: &Pass, ticket: Option<&Ticket>) -> Result<()> {
    store.check_pass(pass)?;
    if ticket.is_some_and(|ticket| ticket.was_ended(&store.accounts())) { Err(token::refusal()) } else { Ok(()) }
}

impl Session<'_> {
    /// For short work, which may never look at its cancellation.
    pub(crate) fn check_caller(&self) -> Result<()> {
        check(&self.engine.store, &self.pass, self.caller.ticket.as_deref())
    }

    pub fn used_rights(&self) -> UsedRights {
        UsedRights(self.pass.clone())
    }

    /// Fails if one of them is gone.
    pub fn check_rights(&self, used: &UsedRights) -> Result<()> {
        self.engine.store.check_pass(&used.0)
    }
}

impl Drop for Watched<'_> {
    fn drop(&mut self) {
        self.0.sessions.lock().remove(&self.1);
    }
}
