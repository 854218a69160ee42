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

pub use self::consistency::Inconclusive;
pub use self::dropped::Dropped;
pub use member::{Request, Restored, restore};
pub use point::{Finder, Found, LogAfterBase, Purpose, RestorePoints};
pub use reading::{BadStructure, Reading, ReplayMismatch, Suspect};
pub use replay::OldRevisions;
