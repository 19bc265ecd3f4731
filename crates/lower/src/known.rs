//! What has already been worked out about one batch of rows, so that nothing costly is worked out twice.

use crate::compile::{Node, Slot};
use crate::evaluate::Frame;
use crate::kernel::{self, Datum, JsonIndexes};
use arrow::array::UInt32Array;
use foldhash::HashMap;
use parking_lot::Mutex;
use std::sync::Arc;
use std::thread::{self, ThreadId};
use weir_types::Result;

#[derive(Default)]
pub struct Known {
    /// By the address of a node that is used in several places. Its tree outlives the batch.
    values: Mutex<HashMap<usize, Datum>>,
    pub json: Mutex<JsonIndexes>,
    /// What is known of the batch that these rows were picked from, and their positions there.
    origin: Option<(Arc<Known>, UInt32Array)>,
}

impl Known {
    pub fn picked(self: &Arc<Self>, rows: &UInt32Array) -> Arc<Self> {
        Arc::new(Self { origin: Some((self.clone(), rows.clone())), ..Self::default() })
    }

    pub fn value(&self, node: &Node, compute: impl FnOnce() -> Result<Datum>) -> Result<Datum> {
        let address = std::ptr::from_ref(node).addr();
        let value = self.find(address)?.map_or_else(compute, Ok)?;
        self.values.lock().insert(address, value.clone());
        Ok(value)
    }

    fn find(&self, address: usize) -> Result<Option<Datum>> {
        let own = self.values.lock().get(&address).cloned();
        let (None, Some((origin, rows))) = (&own, &self.origin) else { return Ok(own) };
        Ok(match origin.find(address)? {
            Some(value) if !value.is_scalar => Some(Datum::rows(kernel::take(&value.array, rows)?)),
            other => other,
        })
    }
}

/// DataFusion evaluates the expressions of a step one by one, on one thread. This lets them share what is known.
#[derive(Default)]
pub struct LastBatches(Mutex<HashMap<ThreadId, Frame>>);

impl LastBatches {
    pub fn clear(&self) {
        self.0.lock().clear();
    }

    /// The thread's last frame with these values added, unless it has other values for the same slots.
    pub fn frame(&self, rows: usize, values: Vec<(Slot, Datum)>) -> Frame {
        let mut frames = self.0.lock();
        let frame = frames.entry(thread::current().id()).or_insert_with(|| Frame::new(rows));
        let agrees = |(slot, value): &(Slot, Datum)| {
            frame
                .values
                .get(slot)
                .is_none_or(|own| Arc::ptr_eq(&own.array, &value.array) && own.is_scalar == value.is_scalar)
        };
        if frame.rows != rows || !values.iter().all(agrees) {
            *frame = Frame::new(rows);
        }
        frame.values.extend(values);
        frame.clone()
    }
}
