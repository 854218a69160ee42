//! Getting data back out, as of a snapshot or of any point in the change log.

mod consistency;
mod digest;
mod dropped;
pub mod inspect;
pub mod local_etcd;
mod member;
mod moment;
pub mod new_cluster;
mod point;
mod reading;
pub mod recover;
mod replay;
pub mod resolve;
mod size_estimate;

use std::io;

pub use self::consistency::Inconclusive;
pub use self::dropped::Dropped;
pub use member::{Request, Restored, restore};
pub use point::{Finder, Found, LogAfterBase, Purpose, RestorePoints};
pub use reading::{BadStructure, Reading, ReplayMismatch, Suspect};
pub use replay::OldRevisions;
use tokio_util::sync::CancellationToken;

/// Fails once `stop` is cancelled. It is for work that blocks, and so cannot simply be dropped.
pub fn fail_if_stopped(stop: &CancellationToken) -> io::Result<()> {
    if stop.is_cancelled() { Err(io::Error::other("interrupted")) } else { Ok(()) }
}
