//! Getting data back out: a member's data directory, or the plain snapshot.

mod member;
pub mod plan;
mod reading;

pub use member::{Request, Restored, restore};
pub use reading::{BadStructure, Reading, Suspect};
