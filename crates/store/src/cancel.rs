//! How a caller interrupts long work.

use std::sync::Arc;
use weir_types::Result;

#[derive(Clone, Default)]
pub struct Cancel(pub Option<Arc<dyn Fn() -> Result<()> + Send + Sync>>);

impl Cancel {
    pub fn check(&self) -> Result<()> {
        self.0.as_ref().map_or(Ok(()), |check| check())
    }
}
