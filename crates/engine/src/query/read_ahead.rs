//! Reading the next sets of parameters while the last ones run.

use crate::Cancel;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use weir_formats::{ParameterReader, ParameterSets};
use weir_types::Result;

const CANCEL_CHECK_INTERVAL: Duration = Duration::from_millis(50);

/// Gives each delivery of sets to `take`, until that says to stop. Only one is read ahead, so a fast
/// producer is still held back.
pub fn for_each_delivery(
    mut reader: ParameterReader,
    cancel: &Cancel,
    mut take: impl FnMut(ParameterSets) -> Result<bool>,
) -> Result<()> {
    let is_unwanted = &AtomicBool::new(false);
    std::thread::scope(|scope| {
        let _stop_reading = scopeguard::guard((), |()| is_unwanted.store(true, Ordering::Relaxed));
        let (sender, deliveries) = mpsc::sync_channel(0);
        scope.spawn(move || {
            std::iter::from_fn(|| reader.next(is_unwanted).transpose()).try_for_each(|sets| sender.send(sets).ok())
        });
        loop {
            cancel.check()?;
            let wants_more = match deliveries.recv_timeout(CANCEL_CHECK_INTERVAL) {
                Ok(sets) => take(sets?)?,
                Err(reason) => reason == RecvTimeoutError::Timeout,
            };
            if !wants_more {
                return Ok(());
            }
        }
    })
}
