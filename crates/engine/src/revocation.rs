//! Ends running work once its caller has lost a right that it used.

use crate::Cancel;
use parking_lot::Mutex;
use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use weir_store::{Accounts, Pass, Store};

/// The sessions of callers whose rights can change.
#[derive(Default)]
pub struct Revocable {
    sessions: Mutex<HashMap<u64, (Pass, Cancel)>>,
    next_id: AtomicU64,
    checked_against: Mutex<Weak<Accounts>>,
}

/// A session is watched until this is dropped.
pub struct Watched<'a>(&'a Revocable, u64);

impl Revocable {
    pub fn watch(&self, store: &Store, pass: &Pass, cancel: &Cancel) -> Option<Watched<'_>> {
        pass.is_revocable().then(|| {
            let id = self.next_id.fetch_add(1, Relaxed);
            self.sessions.lock().insert(id, (pass.clone(), cancel.clone()));
            // The caller may have been admitted long ago.
            store.check_pass(pass).unwrap_or_else(|lost| cancel.cancel(lost));
            Watched(self, id)
        })
    }

    /// Called after each change to the catalog.
    pub fn review(&self, store: &Store) {
        let accounts = Arc::downgrade(&store.accounts());
        if !accounts.ptr_eq(&std::mem::replace(&mut self.checked_against.lock(), accounts.clone())) {
            for (pass, cancel) in self.sessions.lock().values() {
                store.check_pass(pass).unwrap_or_else(|lost| cancel.cancel(lost));
            }
        }
    }
}

impl Drop for Watched<'_> {
    fn drop(&mut self) {
        self.0.sessions.lock().remove(&self.1);
    }
}
