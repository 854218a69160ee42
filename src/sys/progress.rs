//! How long work reports its progress without knowing who watches.

use std::sync::Arc;

/// A callback that takes how many more bytes are done. Dropping the last clone ends the display.
pub type Meter = Arc<dyn Fn(usize) + Send + Sync>;

/// Receives the progress of long work.
pub trait Progress: Send + Sync {
    fn begin(&self, label: &str, total_bytes: u64) -> Meter;
}

/// A [`Progress`] that shows nothing.
pub struct Silent;

impl Progress for Silent {
    fn begin(&self, _label: &str, _total_bytes: u64) -> Meter {
        Arc::new(|_| {})
    }
}
