//! Looks inside snapshots and the change log, with no running etcd.

pub mod diff;
pub mod history;
mod objects;
mod open;
pub mod patch;
pub mod sums;

pub use self::objects::{BadValue, Objects};
pub use self::open::OpenKeyspace;
