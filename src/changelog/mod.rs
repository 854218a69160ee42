//! The change log as it is stored: what it holds, and which points it can reach.
//!
//! A *timeline* is what one node saw of one history, without a break. It is stored as *segments*,
//! whose names say what they cover. A segment is a row of *frames*, one for each flush. Old
//! segments are *merged* into larger ones, whose *parts* are then deleted.

mod batch;
mod clock_error;
mod coverage;
mod digest;
pub mod expiry;
mod failed_range;
mod fetch;
pub mod frame;
mod listing;
mod listings;
pub mod merge;
mod name;
mod overlap;
pub mod parts;
mod period;
mod plan;
mod progress;
mod range;
mod reader;
pub mod recorder;
mod refusal;
mod segment;
mod stored;
mod subfolder;
mod timeline;
mod writer;

#[cfg(test)]
mod tests;

use std::time::Duration;

pub use self::coverage::{Coverage, TimelineCoverage, lineage};
pub use self::failed_range::FailedRange;
pub use self::period::HistoryLog;
pub use self::plan::RestorePlan;
pub use self::range::LogRange;
pub use self::reader::SegmentReader;
pub use batch::{Batch, Lateness, Moment, OpenError};
pub use digest::{Digest, Digester};
#[cfg(any(test, feature = "fuzzing"))]
pub use listing::read_open;
pub use listing::{Listing, Place};
pub use listings::Listings;
pub use name::{LogPosition, SegmentName};
pub use overlap::Overlap;
pub use progress::{LogProgress, StoreProgress};
pub use refusal::Refusal;
pub use segment::{Data, Segment};
pub use stored::{Broken, Gone, Scratch, StoredLog};
pub use timeline::{BaseNeeded, Cause, Timeline};
pub use writer::{Flush, LogHead, Writer};

use crate::model::StoreName;
pub use crate::model::TimelineId;

pub const FOLDER: &str = ".changelog";
/// Beyond an idle log's own pace: for a restart, an election or a slow upload.
const GRACE: Duration = Duration::from_mins(1);

/// A job's `changelog` settings.
#[derive(Debug, Clone, Copy)]
pub struct Options {
    pub flush: Duration,
    pub upload: Duration,
    /// The segments of this much time are merged into one, before those of each hour are.
    pub merge: Duration,
    /// How far back from its newest revision the log reaches, if the snapshots do.
    pub window: Duration,
    /// etcd stalls its writers while a watch catches up, and the longer the further behind it is.
    pub max_backlog: u64,
}

impl Options {
    /// How old the log's newest point in `store` may get before it is overdue.
    pub fn allowed_lag(&self, store: &StoreName) -> Duration {
        GRACE + self.flush + self.upload * if store.is_local() { 2 } else { 10 }
    }
}

impl Default for Options {
    fn default() -> Self {
        Self {
            flush: Duration::from_secs(1),
            upload: Duration::from_secs(10),
            merge: Duration::from_mins(5),
            window: Duration::from_hours(48),
            max_backlog: 50_000,
        }
    }
}
