//! What the runs of one plan have found to be long, and whether the present one may still start again.

use super::fitted::Widths;
use parking_lot::Mutex;
use std::collections::BTreeMap;
use weir_types::{Result, bail};

#[derive(Default)]
pub struct FoundWidths(Mutex<Found>);

#[derive(Default)]
struct Found {
    /// By the number of the step that gives them.
    widths: BTreeMap<usize, Widths>,
    may_restart: bool,
    must_restart: bool,
}

impl FoundWidths {
    pub fn of(&self, step: usize) -> Widths {
        self.0.lock().widths.get(&step).cloned().unwrap_or_default()
    }

    pub fn allow_restart(&self) {
        self.0.lock().may_restart = true;
    }

    /// What the next run starts with, if this one was ended for that. If not, it no longer can be.
    pub fn settle_restart(&self) -> Option<Self> {
        let mut found = self.0.lock();
        found.may_restart = false;
        found.must_restart.then(|| Self(Found { widths: found.widths.clone(), ..Found::default() }.into()))
    }

    /// Ends the run, if another would do better.
    pub fn report(&self, step: usize, widths: Widths) -> Result<()> {
        let found = &mut *self.0.lock();
        let known = found.widths.entry(step).or_default();
        if found.may_restart && widths.values().sum::<usize>() > 2 * known.values().sum::<usize>() {
            (*known, found.must_restart) = (widths, true);
        }
        if found.must_restart {
            bail!(Internal, "the plan has to start again with smaller batches");
        }
        Ok(())
    }
}
